#include "passes/gpu/schedule/in_place_loops.h"

#include <algorithm>

#include "analysis/overlap.h"
#include "analysis/uniformity.h"
#include "passes/gpu/schedule/loaded_tiles.h"

namespace tw::gpu {
namespace {

constexpr int64_t most_iterations = 4096;

// A load is certain to have ended only once its tile is used, so that use must not come after the tensor is written.
bool loads_end_before_writes(const Block& body, const Buffer& tensor) {
  const auto first_write =
      std::ranges::find_if(body, [&](const Stmt& stmt) { return effects_of(stmt).writes.has(tensor); });
  for (auto stmt = body.begin(); stmt != body.end(); ++stmt) {
    if (!effects_of(*stmt).reads.has(tensor)) continue;
    const Buffer tile = loaded_buffer(*stmt);
    if (!tile || stmt >= first_write || !effects_of(Block(stmt + 1, first_write + 1)).reads.has(storage(tile)))
      return false;
  }
  return true;
}

bool iterations_stay_apart(const Overlaps& overlaps, const Buffer& tensor) {
  for (const AccessSite& write : overlaps.sites()) {
    if (!writes(write.how) || storage(write.access->buffer) != tensor) continue;
    for (const AccessSite& read : overlaps.sites()) {
      if (reads(read.how) && overlaps.between(write, read) != Overlap::disjoint) return false;
    }
  }
  return true;
}

}  // namespace

BufferSet updated_in_place(const For& loop, const Kernel& kernel, const Analyzer& known, const Addresses& addresses) {
  const Effects effects = effects_of(loop.body);
  const int64_t iterations = known.range(loop.extent).high;
  if (effects.is_fence() || iterations < 2 || iterations > most_iterations) return {};
  BufferSet candidates;
  for (const Stmt& stmt : loop.body) {
    for (const Buffer& tensor : loaded_buffer(stmt) ? effects_of(stmt).reads : BufferSet()) {
      if (tensor->scope == Scope::global && effects.writes.has(tensor) && !addresses.may_overlap(tensor) &&
          loads_end_before_writes(loop.body, tensor))
        candidates.add(tensor);
    }
  }
  if (candidates.empty()) return {};
  const Uniformity uniformity(kernel);
  const Overlaps overlaps(
      loop.body, {{loop.var, 0, iterations}}, {}, known, [&](const Expr& value) { return !uniformity.varies(value); },
      Scope::global);
  BufferSet tensors;
  for (const Buffer& tensor : candidates) {
    if (iterations_stay_apart(overlaps, tensor)) tensors.add(tensor);
  }
  return tensors;
}

}  // namespace tw::gpu
