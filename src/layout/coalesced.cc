#include "layout/coalesced.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/rounding.h"

namespace tw {
namespace {

// Tries each way of factoring the threads over the axes, last axis first.
class Search {
 public:
  Search(Ints vectors, CoalescingHints hints) : vectors_(std::move(vectors)), hints_(hints) {}

  Ints best(int64_t threads) {
    current_.assign(vectors_.size(), 1);
    visit(static_cast<int>(vectors_.size()) - 1, threads);
    return best_;
  }

 private:
  // The vectors of each thread, made dearer when fewer than 8 threads share a cache line's worth of a row.
  double cost() const {
    double work = 1;
    for (size_t axis = 0; axis < vectors_.size(); ++axis)
      work *= static_cast<double>(ceil_div(vectors_[axis], current_[axis]));
    const double scatter =
        static_cast<double>(std::min<int64_t>(vectors_.back(), 8)) / static_cast<double>(current_.back());
    return work * std::sqrt(std::max(scatter, 1.0)) * (current_.back() > hints_.row_threads ? 1.001 : 1) *
           (current_.back() > hints_.most_row_threads ? 2 : 1);
  }

  void visit(int axis, int64_t threads) {
    if (axis < 0) {
      if (cost() < best_cost_) best_cost_ = cost(), best_ = current_;
      return;
    }
    int64_t enough = std::min(vectors_[axis], threads);
    while (threads % enough != 0) ++enough;
    for (int64_t share = enough; share >= 1; --share) {
      if (threads % share != 0) continue;
      current_[axis] = share;
      visit(axis - 1, threads / share);
      if (axis == 0) break;
    }
  }

  Ints vectors_, current_, best_;
  CoalescingHints hints_;
  double best_cost_ = std::numeric_limits<double>::infinity();
};

}  // namespace

Fragment coalesced_fragment(const Ints& shape, ThreadRange threads, CoalescingHints hints) {
  if (product(shape) <= 1) return replicated_fragment(shape, threads);
  const int last = static_cast<int>(shape.size()) - 1;
  int64_t vector = std::max<int64_t>(hints.vector, 1);
  const auto leaves_threads_idle = [&] {
    return vector > hints.least_vector && product(shape) / vector < threads.count;
  };
  while (vector > 1 && (shape[last] % vector != 0 || leaves_threads_idle())) vector /= 2;

  Ints vectors = shape;
  vectors[last] /= vector;
  const Ints shares = Search(vectors, hints).best(threads.count);

  Fragment result{shape, {}, {{vector, last, 1}}, threads.first};
  for (int axis = last; axis >= 0; --axis) {
    const int64_t stride = axis == last ? vector : 1;
    result.thread.push_back({shares[axis], axis, stride});
    result.reg.push_back({ceil_div(vectors[axis], shares[axis]), axis, stride * shares[axis]});
  }
  result.thread.push_back({threads.count / product(shares)});
  return result.normalized();
}

}  // namespace tw
