// Where the threads of a block meet in a tensor, as in `copy(S, G); copy(G, F)`.
//
// Which thread handles which element of a tile is our choice, so an access by a tile operation is ordered against the
// block's other accesses, unless each element is proved to stay with one thread. That includes its own accesses in
// other iterations of a loop. Scalar code on both sides is ordered where its indices are seen to meet.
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
  bool are_apart_in_their_loop(const AccessSite& earlier, const AccessSite& later) const;

  std::function<Overlaps(const Block&)> analyse_;
  Overlaps overlaps_;
  Block outer_loops_;
  std::unordered_multimap<const StmtNode*, const AccessSite*> sites_;
  mutable std::map<std::pair<const AccessSite*, const AccessSite*>, bool> answers_;
};

}  // namespace tw::gpu
