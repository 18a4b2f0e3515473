#include "backends/cuda/store_order.h"

#include <algorithm>

#include "analysis/effects.h"
#include "backends/cuda/gemm.h"
#include "ir/visit.h"

namespace tw::cuda {
namespace {

class RivalFinder {
 public:
  RivalFinder(const Kernel& kernel, const Buffer& tensor, const Block& stores)
      : kernel_(kernel), tensor_(tensor), stores_(stores) {}

  // False if the rivals in `block` cannot be ordered.
  bool search(const Block& block, Analyzer known, bool is_trip) {
    for (const Stmt& stmt : block) {
      const Effects effects = effects_of(stmt);
      if (effects.touches(tensor_) && !place(stmt, effects, known, is_trip)) return false;
      known.learn(stmt);
    }
    return true;
  }

  Block rivals;
  std::optional<ThreadRange> threads;

 private:
  bool is_store(const Stmt& stmt) const { return std::ranges::count(stores_, stmt) != 0; }

  bool place(const Stmt& stmt, const Effects& effects, const Analyzer& known, bool is_trip) {
    if (is_store(stmt) || !any_stmt({stmt}, [&](const Stmt& part) { return is_store(part); })) {
      const ThreadRange here = threads_at(kernel_, known);
      if (threads.value_or(here) != here) return false;
      threads = here;
      if (is_store(stmt)) return true;
      rivals.push_back(stmt);
      return !effects.jumps && effects.defines.empty() && !is_role(stmt, kernel_) &&
             (!is_trip || stmt.as<If>() != nullptr);
    }
    bool is_possible = true;
    for_each_access(stmt, [&](const Expr& access, Access, Op) { is_possible &= storage(access->buffer) != tensor_; });
    for_each_block(stmt, [&](const Block& inner) {
      const bool has_store = any_stmt(inner, [&](const Stmt& part) { return is_store(part); });
      is_possible = is_possible && search(inner, known.inside(stmt, inner), is_loop(stmt) || (is_trip && has_store));
    });
    return is_possible;
  }

  const Kernel& kernel_;
  const Buffer& tensor_;
  const Block& stores_;
};

}  // namespace

bool can_order_stores(const Kernel& kernel, ThreadRange threads, const Options& options) {
  if (threads.count == kernel.threads[0]) return true;
  return threads.made_of(warp_threads) && (threads.count == warp_threads || options.automatic_barriers);
}

std::optional<Block> find_rivals(const Kernel& kernel, const Analyzer& known, const Buffer& tensor, const Block& stores,
                                 const Options& options) {
  RivalFinder finder(kernel, tensor, stores);
  if (effects_of(kernel.body).escapes.has(tensor) || !finder.search(kernel.body, known, false) ||
      !can_order_stores(kernel, *finder.threads, options))
    return std::nullopt;
  return finder.rivals;
}

Block between_stores(const Block& rival, ThreadRange threads) {
  const Span span = rival.front().span();
  const bool is_warp = threads.count == warp_threads && threads.made_of(warp_threads);
  const Stmt barrier = make_call(span, is_warp ? Op::sync_warp : Op::sync_threads);
  Block result{wait_until_landed(span), barrier};
  append(result, rival);
  result.push_back(make_call(span, Op::fence_proxy_async, {}, {{"global", 1}}));
  result.push_back(barrier);
  return result;
}

}  // namespace tw::cuda
