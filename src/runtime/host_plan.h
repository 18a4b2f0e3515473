// The host side of a function, reduced to scalar steps: tensors have become addresses, and all loops have one form.
// Both launchers start from here, the one that runs in this process and the one that is printed as C++.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "ir/stmt.h"
#include "runtime/module.h"

namespace tw::runtime {

// The values that a call provides, in the order of an exported library's `call`: each parameter (a tensor as its
// address), then the symbols of the extents as they first appear, then those of the strides.
class Inputs {
 public:
  explicit Inputs(const Function& fn);
  const Exprs& vars() const { return vars_; }
  // `expr` with arithmetic on addresses in place of each address_of.
  Expr resolve(const Expr& expr) const;
  void add_buffer(const Buffer& buffer, const Expr& address) { addresses_.emplace_back(buffer, address); }

 private:
  Expr address(const Expr& region) const;

  Exprs vars_;
  std::vector<std::pair<Buffer, Expr>> addresses_;
};

struct KernelArgument {
  Expr value;                        // a scalar, or the base of the tensor map
  std::optional<TensorMapSpec> map;  // with its constant fields set
  Exprs sizes;                       // of the map: the extents, then the strides in bytes (one fewer)
  int site = 0;                      // of the map: its number in the function
};

struct HostStep {
  enum class Kind : uint8_t {
    assign,   // var = value
    branch,   // body if value, else otherwise
    loop,     // repeats body until `leave`
    leave,    // the innermost loop
    repeat,   // starts the innermost loop's body again
    check,    // fails with text unless value
    scratch,  // var = the address of value bytes, for the tensor named text
    launch,
  };
  Kind kind;
  Expr var;
  Expr value;
  std::string text;
  int element_bits = 0;  // of scratch
  std::vector<HostStep> body, otherwise;

  Launch launch;             // with its constant fields set
  std::array<Expr, 3> grid;  // `value`, if it is set, is the launch's shared bytes
  std::vector<KernelArgument> arguments;
};

struct HostPlan {
  Exprs inputs;
  Expr multiprocessors;  // a variable for the device's count; null if no step asks
  std::vector<HostStep> steps;
  std::vector<bool> input_is_used;
};

// `host` and `kernel_names` are what a back end generated.
HostPlan plan_host(const Function& host, const std::vector<std::string>& kernel_names);

// The names of the kernels that `host` launches, in order of appearance.
std::vector<std::string> launched_kernels(const Function& host);

// The bytes from a buffer's first element to the end of its last.
Expr span_bytes(const Buffer& buffer);

}  // namespace tw::runtime
