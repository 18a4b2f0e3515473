// Where the threads of a block meet in a tensor, as in `copy(S, G); copy(G, F)`.
//
// Which thread handles which element of a tile is our choice, so an access by a tile operation is ordered against the
// block's other accesses, unless each element is proved to stay with one thread. Scalar code on both sides, and one
// tile operation against itself in a loop, which is how kernels write their results, are ordered where their indices
// are seen to meet.
#pragma once

#include <map>

#include "analysis/overlap.h"
#include "analysis/uniformity.h"

namespace tw::gpu {

class TensorHazards {
 public:
  // Needs: distributed loops.
  TensorHazards(const Kernel& kernel, const Analyzer& known, const Uniformity& uniformity);

  // Null if this access of `stmt` can meet no other.
  const AccessSite* site_of(const Stmt& stmt, const Expr& access, Access how) const;
  bool may_meet(const AccessSite& earlier, const AccessSite& later) const;

 private:
  Overlaps overlaps_;
  std::unordered_multimap<const StmtNode*, const AccessSite*> sites_;
  mutable std::map<std::pair<const AccessSite*, const AccessSite*>, bool> answers_;
};

}  // namespace tw::gpu
