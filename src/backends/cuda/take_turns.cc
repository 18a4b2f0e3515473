// Two warpgroups that await the same tiles fall into step: both use the tensor cores, and then both take exponentials.
// A group that leaves no WGMMA running under its exponentials needs the other to fill that gap. So the two take turns
// at the part of the loop that leads up to them:
//
//     for k:
//       wait for the tiles; await my turn; gemm; wait; maxima; pass the turn on; exponentials; ...
//
// A turn has no wait for the other group or for the producer in it, so it always ends.
#include <algorithm>

#include "arith/enumerate.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t groups = 2, barrier_ids = 16, long_chain = 32, chains = 4;
constexpr int64_t exponential_cycles = 8;  // for a warp
constexpr int64_t least_cycles = 1024;     // of exponentials; in a shorter iteration the barriers cost what they gain

// What the units spend on one warp's share of some statements.
struct Cycles {
  int64_t exponentials = 0, products = 0;
};

Cycles cycles_of(const Block& block) {
  Cycles sum;
  for (const Stmt& stmt : block) {
    if (const Expr wgmma = call_of(stmt, Op::wgmma)) sum.products += wgmma->attrs.integer(attr::n) / 2;
    for_each_operand(stmt, [&](const Expr& operand) {
      walk(operand, [&](const Expr& part) {
        if (part->op == Op::exp || part->op == Op::exp2) sum.exponentials += exponential_cycles;
      });
    });
    const int64_t trips = stmt.as<For>() != nullptr ? as_int(stmt.as<For>()->extent).value_or(1) : 1;
    Cycles longest;
    for_each_block(stmt, [&](const Block& inner) {
      const Cycles part = cycles_of(inner);
      longest = {std::max(longest.exponentials, part.exponentials), std::max(longest.products, part.products)};
    });
    sum = {sum.exponentials + trips * longest.exponentials, sum.products + trips * longest.products};
  }
  return sum;
}

bool awaits_others(const Stmt& stmt) {
  return contains_expr({stmt}, [](const Expr& call) {
    return call->op == Op::ring_wait || call->op == Op::ring_acquire || call->op == Op::ring_drain ||
           call->op == Op::sync_threads || call->op == Op::sync_vote;
  });
}

constexpr auto joins_groups = [](const Expr& call) {
  return call->op == Op::sync_vote ||
         (call->op == Op::sync_threads && (call->args.size() < 2 || !is_int(call->args[1], warpgroup_threads)));
};

constexpr auto is_loop_of_gemms = [](const Stmt& stmt) { return is_loop(stmt) && has_op({stmt}, Op::wgmma_commit); };

// The other group may be waiting while a thread takes a maximum, each step of which needs the one before. Several
// chains of steps give the same result sooner.
std::optional<Block> in_several_chains(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  const auto* store = loop != nullptr && loop->body.size() == 1 ? loop->body[0].as<Store>() : nullptr;
  if (store == nullptr || loop->kind != LoopKind::unrolled || loop->attrs.has(attr::factor)) return std::nullopt;
  const Buffer& peaks = store->buffer;
  const Expr& step = store->value;
  if (peaks->scope != Scope::local || peaks->base || peaks->shape.size() != 1 || step->type != peaks->type ||
      (step->op != Op::max && step->op != Op::min) || !same(step->args[0], make_load(peaks, store->indices)) ||
      !depends_only_on(store->indices[0], {loop->var}) || has_effects(step) ||
      contains(step->args[1], [&](const Expr& part) { return part->buffer && storage(part->buffer) == peaks; })) {
    return std::nullopt;
  }
  const int64_t slots = static_shape(peaks)[0];
  if (as_int(loop->extent).value_or(0) < slots * long_chain) return std::nullopt;
  const Span span = stmt.span();
  Block result;
  const Buffer parts =
      add_temporary(result, span, peaks->name + "_chains", peaks->type, Scope::local, {slots * chains});
  const auto each_part = [&](FunctionRef<Stmt(const Expr& part, const Expr& peak)> body) {
    return make_unrolled(span, "part", slots * chains,
                         [&](const Expr& part) { return Block{body(part, part / chains)}; });
  };
  const auto update = [&](const Buffer& array, const Expr& index, const Expr& term) {
    return make_store(span, array, {index}, with_args(step, {make_load(array, {index}), term}));
  };
  // An accumulator's registers hold two columns of one row, and then two of another.
  const Expr chain = loop->var % 2 + loop->var / 4 % (chains / 2) * 2;
  For split = *loop;
  split.body = {update(parts, store->indices[0] * chains + chain, step->args[1])};
  result.push_back(each_part(
      [&](const Expr& part, const Expr& peak) { return make_store(span, parts, {part}, make_load(peaks, {peak})); }));
  result.push_back(make_stmt(span, split));
  result.push_back(
      each_part([&](const Expr& part, const Expr& peak) { return update(peaks, peak, make_load(parts, {part})); }));
  return result;
}

class Turns {
 public:
  Turns(const Kernel& kernel, int64_t first_id, PassContext& context)
      : group_(make_op(Op::warp_uniform, dtype::i32, {kernel.thread_vars[0] / warpgroup_threads})),
        first_id_(first_id),
        uniformity_(kernel),
        context_(context) {}

  // The first group is given the first turn, and takes the one that is left over at the end.
  Block run(const Block& body) {
    Block out;
    for (const Stmt& stmt : body) {
      const Stmt changed = visit(stmt);
      if (changed != stmt) append(out, guarded(stmt.span(), equal(group_, 1), {pass_on(stmt.span())}));
      out.push_back(changed);
      if (changed != stmt) append(out, guarded(stmt.span(), equal(group_, 0), {await(stmt.span())}));
    }
    return out;
  }

 private:
  Stmt meet(Span span, Op op, const Expr& group) const {
    return make_call(span, op, {group + first_id_, make_int(groups * warpgroup_threads)});
  }
  Stmt await(Span span) const { return meet(span, Op::sync_threads, group_); }
  Stmt pass_on(Span span) const { return meet(span, Op::barrier_arrive, 1 - group_); }

  // Only loops that both groups run equally often.
  Stmt visit(const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    const Expr control = loop != nullptr ? loop->extent : stmt.as<If>() != nullptr ? stmt.as<If>()->condition : Expr();
    if (!control || !has_op({stmt}, Op::wgmma_commit) || uniformity_.varies(control)) return stmt;
    return map_blocks(stmt, [&](Block body) {
      if (loop != nullptr && !any_stmt(body, is_loop_of_gemms) && add_turn(stmt.span(), body)) return body;
      for (Stmt& inner : body) inner = visit(inner);
      return body;
    });
  }

  bool add_turn(Span span, Block& body) {
    // Where the exponentials go straight into a WGMMA's registers, ptxas overlaps the two, and turns measured slower.
    const auto reads_registers = [](const Expr& call) {
      return call->op == Op::wgmma && call->args[0]->op == Op::region;
    };
    if (contains_expr(body, reads_registers)) return false;
    const Cycles cycles = cycles_of(body);
    if (cycles.exponentials < std::max(cycles.products, least_cycles) || contains_expr(body, joins_groups))
      return false;
    const auto first = std::ranges::find_if(body, [](const Stmt& stmt) { return has_op({stmt}, Op::wgmma_fence); });
    const auto last =
        std::find_if(first, body.end(), [](const Stmt& stmt) { return cycles_of({stmt}).exponentials > 0; });
    const auto drains = [](const Stmt& stmt) {
      const Expr wait = call_of(stmt, Op::wgmma_wait);
      return wait && is_int(wait->args[0], 0);
    };
    const auto drained = std::find_if(first, last, drains);
    if (last == body.end() || drained == last || has_op(Block(drained, last), Op::wgmma) ||
        std::any_of(first, last, awaits_others)) {
      return false;
    }
    Block result(body.begin(), first);
    result.push_back(await(span));
    append(result, rewrite(Block(first, last), [](const Stmt& stmt) { return in_several_chains(stmt); }));
    result.push_back(pass_on(span));
    result.insert(result.end(), last, body.end());
    body = std::move(result);
    context_.chose(span, "schedule",
                   "the warpgroups take turns, so that one multiplies while the other takes exponentials");
    return true;
  }

  Expr group_;
  int64_t first_id_;
  Uniformity uniformity_;
  PassContext& context_;
};

// The id after the highest that a barrier of the kernel may have.
int64_t first_free_id(const Kernel& kernel, const Analyzer& known) {
  int64_t highest = 0;
  walk_with_facts(kernel.body, known, [&](const Stmt& stmt, const Analyzer& here) {
    const Expr call = call_of(stmt, Op::sync_threads);
    if (call && !call->args.empty()) highest = std::max(highest, here.range(call->args[0]).high);
    return true;
  });
  return std::min(highest, barrier_ids) + 1;
}

}  // namespace

Function take_turns(const Function& fn, PassContext& context) {
  if (!context.options.loop_rotation) return fn;
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    if (!kernel.attrs.has(attr::roles) || kernel.threads != std::array<int64_t, 3>{groups * warpgroup_threads, 1, 1} ||
        cycles_of(kernel.body).exponentials < least_cycles) {
      return kernel;
    }
    const auto is_foreign = [](const Expr& call) {
      return info(call->op).hands_over || call->op == Op::thread_return || call->op == Op::break_loop ||
             call->op == Op::continue_loop || call->op == Op::sync_grid;
    };
    const int64_t first_id = first_free_id(kernel, known);
    if (first_id + groups > barrier_ids || contains_expr(kernel.body, is_foreign) || effects_of(kernel.body).opaque)
      return kernel;
    Kernel result = kernel;
    result.body = Turns(kernel, first_id, context).run(kernel.body);
    return result;
  });
}

}  // namespace tw::cuda
