// The instruction for stochastic rounding takes 32 random bits for two or four values. Neighbours that are given the
// same bits therefore take a place each in it, and so round independently. A value with bits of its own has the first
// place.
#include <algorithm>

#include "analysis/effects.h"
#include "arith/analyzer.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"

namespace tw::cuda {
namespace {

// Whether `bits` is the same in each aligned run of `count` iterations.
bool is_shared(const Expr& bits, const Expr& index, int64_t count, const Block& body) {
  const Effects effects = effects_of(body);
  Exprs bound;
  walk(body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) bound.push_back(let->var);
  });
  const auto is_written = [&](const Expr& part) { return part->buffer && effects.writes.has(storage(part->buffer)); };
  if (has_effects(bits) || uses_any(bits, bound) || contains(bits, is_written)) return false;
  const Expr run = make_var("run", index->type);
  Analyzer known;
  known.bind_range(run, make_int(1 << 24, index->type));
  const auto at = [&](int64_t place) { return known.simplify(substitute(bits, {{index, run * count + place}})); };
  for (int64_t place = 1; place < count; ++place) {
    if (!same(at(place), at(0))) return false;
  }
  return true;
}

// The variable along which a loop's neighbours lie; null if its iterations are in order, or it holds another loop.
Expr lane_of(const Stmt& stmt) {
  const auto* parallel = stmt.as<Parallel>();
  const auto* loop = stmt.as<For>();
  if (parallel == nullptr && (loop == nullptr || loop->kind != LoopKind::vectorized)) return {};
  if (any_stmt(parallel != nullptr ? parallel->body : loop->body, &is_loop)) return {};
  return parallel != nullptr ? parallel->vars.back() : loop->var;
}

}  // namespace

Function share_random_bits(const Function& fn, PassContext& /*context*/) {
  if (!has_op(fn.body, Op::round_randomly)) return fn;
  return rewrite(fn, [](const Stmt& stmt) -> std::optional<Block> {
    const Expr index = lane_of(stmt);
    if (!index) return std::nullopt;
    return Block{map_blocks(stmt, [&](const Block& body) {
      return rewrite_exprs(body, [&](const Expr& call) {
        if (call->op != Op::round_randomly) return call;
        int64_t count = call->type.bits == 16 ? 2 : 4;
        while (count > 1 && !is_shared(call->args[1], index, count, body)) count /= 2;
        return with_args(call, {call->args[0], call->args[1], make_cast(dtype::i32, index % count)});
      });
    })};
  });
}

}  // namespace tw::cuda
