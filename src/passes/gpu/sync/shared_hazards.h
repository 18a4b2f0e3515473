// Whether different warps meet in an element of shared memory. If they cannot, each warp needs only its own barrier.
#pragma once

#include <map>

#include "analysis/overlap.h"
#include "analysis/uniformity.h"

namespace tw::gpu {

class SharedHazards {
 public:
  // Needs: distributed loops, and one row of threads.
  SharedHazards(const Kernel& kernel, const Analyzer& known, const Uniformity& uniformity, int64_t warp_lanes);

  // Null unless this is a plain load, store or cp.async of `stmt`, which touches only the elements that it names.
  const AccessSite* site_of(const Stmt& stmt, const Expr& access, Access how) const;
  Overlap between_warps(const AccessSite& a, const AccessSite& b) const;

 private:
  Overlaps overlaps_;
  int64_t warp_lanes_;
  std::unordered_multimap<const StmtNode*, const AccessSite*> sites_;
  mutable std::map<std::pair<const AccessSite*, const AccessSite*>, Overlap> answers_;
};

}  // namespace tw::gpu
