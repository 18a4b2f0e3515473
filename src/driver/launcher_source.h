// The host side of a function as C++ that stands alone, for libraries that run without us. It exports:
//
//   int init(void)                      optional: reports early what `call` would find missing
//   int call(inputs..., [void* stream]) the inputs are listed in runtime/host_plan.h; 0 means success
//   const char* get_last_error(void)    of this thread
//
// and, for loading it back, `tilewright_format`, `tilewright_target`, `tilewright_function` and `tilewright_call`.
// `tilewright_target` names the first of the library's architectures, which are all of one kind.
// A library without `tilewright_checks_overlap` has no code for tensors that overlap, and does not test for them.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "ir/stmt.h"
#include "passes/threads/allow_overlap.h"
#include "target/target.h"

namespace tw::driver {

inline constexpr int library_format = 1;

// What an exported library may be called with: aligned and separate tensors, tensors of any alignment, tensors that
// overlap, and both. These are the variants' bits.
inline constexpr std::array<uint64_t, 4> library_cases = {0, any_alignment, any_overlap, any_alignment | any_overlap};
// For each of those, the number of the variant that serves it; -1 if it is refused.
using VariantChoices = std::array<int, 4>;

// Ends the names of a variant's CPU kernels, which share one library with the others'.
std::string variant_suffix(size_t variant);

// A library's code for one architecture.
struct LibraryPart {
  Target target;
  std::vector<Function> hosts;  // of its variants, the usual one first
  VariantChoices choices;
};

// `fn` is the function as traced. The library numbers the variants of all its parts in order.
std::string launcher_source(const Function& fn, const std::vector<LibraryPart>& parts);

// Goes after a launcher, and exports its three functions again under names that start with `prefix`, a C identifier.
std::string prefixed_entry_points(const Function& fn, const Target& target, const std::string& prefix);

// The C header that declares the three functions.
std::string launcher_header(const Function& fn, const std::vector<Target>& targets, const std::string& prefix);

}  // namespace tw::driver
