// Keeps the tensor cores busy. A wgmma runs until something needs its result or its operands, and only then is awaited.
//
// A loop whose last product depends on scalar work after its first is rotated, so that this work has something to run
// under. With A the statements up to the first product, C the last product and B what lies between,
//
//     for k: A(k) B(k) C(k)    becomes    A(0) B(0);  for k from 1: A(k) C(k-1) B(k);  C(last)
//
// if A(k) and C(k-1) are independent. The part of B that needs C's result goes to the end of B.
#include <algorithm>

#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/mma/pending_wgmma.h"
#include "backends/cuda/occupancy.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/schedule/registers.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

// Puts the waits into straight-line code. Releases sink to the wait that frees their tiles.
class WaitPlacer {
 public:
  Block run(const Block& block) {
    for (const Stmt& stmt : block) {
      Effects effects = effects_of(stmt);
      // These order only their own copies.
      if (call_of(stmt, Op::cp_async_commit) ||
          (stmt.as<For>() != nullptr && stmt.as<For>()->attrs.flag(attr::self_ordered)))
        effects.syncs = false;
      const bool is_ordered = any_stmt({stmt}, [](const Stmt& part) {
        return part.as<Parallel>() != nullptr && part.as<Parallel>()->attrs.flag(attr::ordered);
      });
      const size_t needed = is_ordered && !has_op({stmt}, Op::gemm) ? 0 : count_to_retire(stmt, effects);
      if (is_release(stmt) && needed > 0) {
        pending_[needed - 1].releases.push_back(stmt);
        continue;
      }
      wait_for(needed);
      out_.push_back(is_ours(stmt) ? with_flag(stmt, attr::unawaited) : stmt);
      if (is_ours(stmt)) pending_.push_back({stmt, effects, {}});
    }
    wait_for(pending_.size());
    return out_;
  }

 private:
  struct PendingMma {
    Stmt product;
    Effects effects;
    Block releases;
  };

  // How many of the oldest products must finish before `stmt`.
  size_t count_to_retire(const Stmt& stmt, const Effects& effects) const {
    const bool is_complex = !is_wgmma(stmt) && (has_op({stmt}, Op::gemm) || has_op({stmt}, Op::check) ||
                                                (!is_fill(stmt) && has_op({stmt}, Op::ring_fill)));
    for (size_t count = pending_.size(); count > 0; --count) {
      const PendingMma& mma = pending_[count - 1];
      const bool depends = conflict(mma.effects, effects) && !continues(mma.product, stmt);
      if (is_complex || depends ||
          (!mma.releases.empty() && !is_release(stmt) && conflict(effects_of(mma.releases), effects)))
        return count;
    }
    return 0;
  }

  void wait_for(size_t count) {
    if (count == 0) return;
    const auto end = pending_.begin() + static_cast<int>(count);
    const Span span = end[-1].product.span();
    out_.push_back(make_call(span, Op::wgmma_wait, {make_int(pending_.end() - end)}));
    for (auto mma = pending_.begin(); mma != end; ++mma) {
      retire(mma->product, out_);
      append(out_, mma->releases);
    }
    pending_.erase(pending_.begin(), end);
  }

  Block out_;
  std::vector<PendingMma> pending_;
};

struct Rotation {
  Block allocations, head, middle, tail;
};

// Splits a loop's body into A, B and C, or says why not.
std::string split_for_rotation(const Block& body, Rotation& parts) {
  Block rest;
  for (const Stmt& stmt : body)
    (stmt.as<Alloc>() != nullptr && !stmt.as<Alloc>()->pointer ? parts.allocations : rest).push_back(stmt);
  while (is_release(rest.back())) parts.tail.insert(parts.tail.begin(), rest.back()), rest.pop_back();
  if (!is_ours(rest.back())) return "its last statement is not a product";
  parts.tail.insert(parts.tail.begin(), rest.back());
  rest.pop_back();

  // A load that only the last product uses goes with it.
  for (size_t i = rest.size(); i-- > 0;) {
    if (!is_fill(rest[i]) || !conflict(effects_of(rest[i]), effects_of(parts.tail))) continue;
    if (conflict(effects_of(rest[i]), effects_of(Block(rest.begin() + static_cast<int>(i) + 1, rest.end())))) break;
    parts.tail.insert(parts.tail.begin(), rest[i]);
    rest.erase(rest.begin() + static_cast<int>(i));
  }
  auto boundary = std::ranges::find_if(rest, [](const Stmt& stmt) { return is_ours(stmt); });
  while (boundary != rest.end() && (is_ours(*boundary) || is_release(*boundary) || is_fill(*boundary))) ++boundary;
  parts.head.assign(rest.begin(), boundary);
  const Effects tail = effects_of(parts.tail);
  if (boundary == rest.end() || has_op(Block(boundary, rest.end()), Op::gemm))
    return "it has no scalar work between just two stages of products";
  if (conflict(effects_of(parts.head), tail)) return "its first product depends on the last one of the trip before";
  const Exprs bound = effects_of(rest).defines;
  if (std::ranges::find_first_of(bound, tail.needs) != bound.end())
    return "its last product uses a value bound in the trip";

  Block late;
  for (auto stmt = boundary; stmt != rest.end(); ++stmt) {
    const Effects effects = effects_of(*stmt);
    (conflict(effects, tail) || conflict(effects, effects_of(late)) ? late : parts.middle).push_back(*stmt);
  }
  append(parts.middle, late);
  return "";
}

class Scheduler {
 public:
  Scheduler(Kernel kernel, PassContext& context) : kernel_(std::move(kernel)), context_(context) {}

  Block visit(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<For>();
      std::optional<Block> scheduled;
      if (loop != nullptr && loop->kind == LoopKind::pipelined && context_.options.loop_rotation &&
          std::ranges::any_of(loop->body, is_ours)) {
        scheduled = keep_in_flight(stmt.span(), *loop);
        if (scheduled) context_.chose(stmt.span(), "schedule", "one trip's products stay in flight during the next");
        if (!scheduled && kernel_.attrs.flag(attr::producer)) scheduled = overlap_preparation(stmt, *loop);
        if (!scheduled && std::ranges::count_if(loop->body, is_ours) > 1) scheduled = rotate(stmt, *loop);
      }
      const auto inside = [&](const Block& inner) { return visit(inner); };
      append(result, scheduled ? *scheduled : Block{is_collective(stmt) ? stmt : map_blocks(stmt, inside)});
    }
    return WaitPlacer().run(result);
  }

 private:
  Kernel with_replaced(const Stmt& stmt, const Block& replacement) const {
    Kernel changed = kernel_;
    changed.body = rewrite(
        kernel_.body, [&](const Stmt& other) { return other == stmt ? std::optional(replacement) : std::nullopt; });
    return changed;
  }

  std::optional<Block> overlap_preparation(const Stmt& stmt, const For& loop) {
    std::optional<Block> result = prepare_in_flight(stmt.span(), loop, kernel_);
    if (!result) return std::nullopt;
    const Kernel changed = with_replaced(stmt, *result);
    if (resident_blocks(changed, context_) < resident_blocks(kernel_, context_) ||
        estimate_registers(changed) + 8 > register_budget(kernel_, context_.target.device)) {
      context_.declined(stmt.span(), "schedule",
                        "operands are not prepared under the previous trip's products: there is no room for both");
      return std::nullopt;
    }
    context_.chose(stmt.span(), "schedule", "operands are prepared under the previous trip's products");
    kernel_ = changed;  // the next loop has less room
    return result;
  }

  std::optional<Block> rotate(const Stmt& stmt, const For& loop) {
    const Span span = stmt.span();
    Rotation parts;
    std::string obstacle = effects_of(loop.body).is_fence() ? "it has barriers, jumps or cp.async loads"
                                                            : split_for_rotation(loop.body, parts);
    if (obstacle.empty()) {
      const Expr trips = make_var("trips", loop.extent->type);
      const auto trip = [&](const Expr& number, const Block& between) {
        Block block = parts.head;
        append(block, between);
        append(block, parts.middle);
        return instantiate(block, {{loop.var, number}});
      };
      Block body = trip(make_int(0, trips->type), {});
      body.push_back(make_loop(span, loop.var->text, trips - 1, LoopKind::serial,
                               [&](const Expr& earlier) {
                                 return trip(earlier + 1, substitute(parts.tail, {{loop.var, earlier}}));
                               },
                               {{attr::factor, 1}}));
      append(body, substitute(parts.tail, {{loop.var, trips - 1}}));
      Block result = parts.allocations;
      result.push_back(make_stmt(span, Let{trips, loop.extent}));
      result.push_back(make_stmt(span, If{less(0, trips), body, {}}));

      if (estimate_registers(with_replaced(stmt, result)) + 8 <= register_budget(kernel_, context_.target.device)) {
        context_.chose(span, "schedule", "rotated: scalar work runs under the previous trip's last product");
        result.back() = make_stmt(span, If{less(0, trips), visit(body), {}});
        return result;
      }
      obstacle = "that would take too many registers";
    }
    context_.declined(span, "schedule", "not rotated: " + obstacle);
    return std::nullopt;
  }

  Kernel kernel_;
  PassContext& context_;
};

}  // namespace

Function schedule_wgmma(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](const Kernel& kernel) {
    if (!any_stmt(kernel.body, [](const Stmt& stmt) { return is_ours(stmt); })) return kernel;
    Kernel result = kernel;
    result.body = Scheduler(kernel, context).visit(kernel.body);
    return result;
  });
}

}  // namespace tw::cuda
