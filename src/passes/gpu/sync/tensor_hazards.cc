#include "passes/gpu/sync/tensor_hazards.h"

#include <algorithm>

namespace tw::gpu {
namespace {

std::vector<Domain> threads_of(const Kernel& kernel) {
  std::vector<Domain> domains;
  for (size_t axis = 0; axis < 3; ++axis) domains.push_back({kernel.thread_vars[axis], 0, kernel.threads[axis]});
  return domains;
}

}  // namespace

TensorHazards::TensorHazards(const Kernel& kernel, const Analyzer& known, const Uniformity& uniformity)
    : overlaps_(
          kernel.body, threads_of(kernel), {}, known, [&](const Expr& value) { return !uniformity.varies(value); },
          Scope::global) {
  for (const AccessSite& site : overlaps_.sites()) {
    // An address goes to a tensor map, or to code that orders itself.
    if (site.by != Op::address_of && site.by != Op::prefetch) sites_.emplace(site.stmt, &site);
  }
}

const AccessSite* TensorHazards::site_of(const Stmt& stmt, const Expr& access, Access how) const {
  for (auto [entry, end] = sites_.equal_range(stmt.get()); entry != end; ++entry) {
    if (entry->second->how == how && same(entry->second->original, access)) return entry->second;
  }
  return nullptr;
}

bool TensorHazards::may_meet(const AccessSite& earlier, const AccessSite& later) const {
  const bool are_scalar = earlier.collective == nullptr && later.collective == nullptr;
  const auto is_atomic = [](Op op) { return op == Op::atomic || op == Op::atomic_load || op == Op::atomic_store; };
  if ((are_scalar && earlier.stmt == later.stmt) || (is_atomic(earlier.by) && is_atomic(later.by))) return false;
  const auto [answer, is_new] = answers_.try_emplace({&earlier, &later});
  if (!is_new) return answer->second;
  const bool scatters = earlier.collective == later.collective;
  return answer->second = overlaps_.between(earlier, later) > (scatters ? Overlap::unknown : Overlap::disjoint);
}

}  // namespace tw::gpu
