// The test for overlapping arguments, in this process.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ir/stmt.h"
#include "runtime/formula.h"
#include "target/target.h"

namespace tw::runtime {

class OverlapCheck {
 public:
  virtual ~OverlapCheck() = default;
  // The bits (passes/threads/allow_overlap.h) of the variant that these inputs need. An ArgumentError if none would be
  // right.
  virtual uint64_t variant(std::span<const Value> inputs) = 0;
};

// Null if no arguments of `fn` could overlap to any effect. The parameters in `outputs` are allocated for each call.
std::shared_ptr<OverlapCheck> make_overlap_check(const Function& fn, const Target& target, std::vector<int> outputs);

}  // namespace tw::runtime
