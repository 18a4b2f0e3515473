#include "passes/gpu/sync/shared_hazards.h"

#include <algorithm>

namespace tw::gpu {
namespace {

constexpr size_t most_questions = 256;  // each enumerates the block's accesses, so the rest are left unproved

}  // namespace

SharedHazards::SharedHazards(const Kernel& kernel, const Analyzer& known, const Uniformity& uniformity,
                             int64_t warp_lanes)
    : overlaps_(
          kernel.body, {{kernel.thread_vars[0], 0, kernel.threads[0]}}, {}, known,
          [&](const Expr& value) { return !uniformity.varies(value); }, Scope::shared),
      warp_lanes_(warp_lanes) {
  for (const AccessSite& site : overlaps_.sites()) {
    constexpr Op by_elements[] = {Op::load, Op::move_bytes, Op::cp_async, Op::ldmatrix, Op::stmatrix};
    if (std::ranges::count(by_elements, site.by) != 0) sites_.emplace(site.stmt, &site);
  }
}

const AccessSite* SharedHazards::site_of(const Stmt& stmt, const Expr& access, Access how) const {
  const AccessSite* found = nullptr;
  for (auto [entry, end] = sites_.equal_range(stmt.get()); entry != end; ++entry) {
    if (entry->second->how != how || !same(entry->second->original, access)) continue;
    if (found != nullptr) return nullptr;  // it stands in two places, perhaps under different conditions
    found = entry->second;
  }
  return found;
}

Overlap SharedHazards::between_warps(const AccessSite& a, const AccessSite& b) const {
  const std::pair<const AccessSite*, const AccessSite*> pair = std::minmax({&a, &b});
  if (const auto answer = answers_.find(pair); answer != answers_.end()) return answer->second;
  if (answers_.size() >= most_questions) return Overlap::unknown;
  return answers_[pair] = overlaps_.between(a, b, warp_lanes_);
}

}  // namespace tw::gpu
