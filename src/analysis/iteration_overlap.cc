#include "analysis/iteration_overlap.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <unordered_set>

#include "analysis/effects.h"
#include "ir/visit.h"

namespace tw {
namespace {

class Trips {
 public:
  Trips(const Block& loops, const Analyzer& known) : known_(known), written_(effects_of(loops.front()).writes) {
    for (const Stmt& loop : loops) {
      if (const auto* counted = loop.as<For>()) counters_.push_back(counted->var);
    }
    walk({loops.front()}, [&](const Stmt& stmt) {
      if (const auto* let = stmt.as<Let>()) bound_.insert(let->var);
    });
  }

  bool varies(const Expr& expr) const {
    return uses_any(expr, counters_) || contains(expr, [&](const Expr& part) {
             return bound_.contains(part) || (part->buffer != nullptr && written_.has(storage(part->buffer)));
           });
  }

  // The counters that must be equal in two trips whose stretches of `extent` from `start` overlap: all that `start`
  // uses if they act as the digits of a number, else none.
  Exprs counters_fixed_by(const Expr& start, int64_t extent) const {
    const auto affine = known_.affine(start, counters_);
    if (!affine || varies(affine->rest)) return {};
    std::vector<size_t> order(counters_.size());
    std::iota(order.begin(), order.end(), 0);
    const auto step = [&](size_t i) { return std::abs(affine->coefficients[i]); };
    std::ranges::sort(order, {}, step);

    constexpr int64_t unbounded = int64_t{1} << 62, largest_factor = int64_t{1} << 30;
    Exprs fixed;
    int64_t covered = extent;
    for (const size_t i : order) {
      if (step(i) == 0) continue;
      if (step(i) < covered) return {};
      const int64_t last = known_.range(counters_[i]).high;
      covered = std::max(last, step(i)) > largest_factor ? unbounded : covered + step(i) * last;
      fixed.push_back(counters_[i]);
    }
    return fixed;
  }

 private:
  const Analyzer& known_;
  BufferSet written_;
  Exprs counters_;
  std::unordered_set<Expr> bound_;
};

}  // namespace

Meeting how_trips_meet(const Expr& region, const Block& loops, const Analyzer& known) {
  if (loops.empty()) return Meeting::never;
  const std::optional<Ints> extents = as_ints(region_extents(region));
  if (!extents) return Meeting::in_part;

  const Trips trips(loops, known);
  const Exprs starts = region_starts(region);
  std::unordered_set<Expr> fixed;
  bool on_a_grid = true;
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    const int64_t extent = (*extents)[axis];
    for (const Expr& counter : trips.counters_fixed_by(starts[axis], extent)) fixed.insert(counter);
    on_a_grid = on_a_grid && (!trips.varies(starts[axis]) || known.divisible(starts[axis], extent));
  }
  if (fixed.size() == loops.size()) return Meeting::never;
  return on_a_grid ? Meeting::as_a_whole : Meeting::in_part;
}

}  // namespace tw
