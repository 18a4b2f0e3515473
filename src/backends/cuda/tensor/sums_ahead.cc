#include "backends/cuda/tensor/sums_ahead.h"

#include <algorithm>

#include "backends/cuda/tensor/tiles.h"

namespace tw::cuda {
namespace {

// The call with this op that `stmt` delegates to `role`, if any.
Expr delegated_call(const Stmt& stmt, int64_t role, Op op) {
  return delegated_to(stmt) == role ? call_of(stmt.as<If>()->then.front(), op) : Expr();
}

bool has_several_slots(const Expr& ring_op) { return static_shape(ring_op->args[0]->buffer)[0] > 2; }

// The producer must get through the next iteration's loads without a slot that this iteration holds.
bool loads_run_ahead(const Block& body, int64_t role) {
  return std::ranges::all_of(body, [&](const Stmt& stmt) {
    if (delegated_to(stmt) == role) return true;
    return !any_stmt({stmt}, [&](const Stmt& part) {
      const Expr acquire = call_of(part, Op::ring_acquire);
      return delegated_to(stmt) == 0 ? delegated_to(part) != 0 && delegated_to(part) != role
                                     : acquire && !has_several_slots(acquire);
    });
  });
}

BufferSet read_by_gemms(const Block& block) {
  BufferSet found;
  walk(block, [&](const Stmt& stmt) { found.add(is_tensor_gemm(stmt) ? effects_of(stmt).reads : BufferSet()); });
  return found;
}

}  // namespace

Block with_sums_ahead(const Stmt& stmt, int64_t role) {
  const For& loop = *stmt.as<For>();
  const auto starts = [&](const Stmt& part) { return static_cast<bool>(delegated_call(part, role, Op::ring_acquire)); };
  const auto first = std::ranges::find_if(loop.body, starts);
  const auto last = std::find_if(first, loop.body.end(), [&](const Stmt& part) {
    return static_cast<bool>(delegated_call(part, role, Op::ring_commit));
  });
  if (last == loop.body.end() || !has_several_slots(delegated_call(*first, role, Op::ring_acquire)) ||
      !is_stable(loop.extent) || jumps_out(loop.body) || !loads_run_ahead(loop.body, role))
    return {};
  const Block stretch(first, last + 1);
  const auto is_nested = [&](const Stmt& part) { return delegated_to(part) != role && has_op({part}, Op::gemm); };
  if (std::ranges::any_of(stretch, is_nested)) return {};

  // The stretch takes along its turns on the rings that it reads, which no other gemm may then share.
  const BufferSet operands = read_by_gemms(stretch);
  BufferSet moved;
  Block early, rest;
  for (auto part = loop.body.begin(); part != loop.body.end(); ++part) {
    const bool is_turn = delegated_call(*part, role, Op::ring_wait) || delegated_call(*part, role, Op::ring_release);
    const bool goes = is_turn ? effects_of(*part).writes.meets(operands)
                              : delegated_to(*part) == role && first <= part && part <= last;
    if (goes && is_turn) moved.add(effects_of(*part).writes);
    (goes ? early : rest).push_back(*part);
  }
  const Effects others = effects_of(rest);
  const auto is_of_iteration = [&](const Expr& part) {
    return part->op == Op::load || std::ranges::count(others.defines, part) != 0;
  };
  if (!has_op(rest, Op::gemm) || moved.meets(read_by_gemms(rest)) || contains_expr(early, is_of_iteration)) return {};

  const Span span = stmt.span();
  For rotated = loop;
  rotated.body = guarded(span, less(loop.var + 1, loop.extent), substitute(early, {{loop.var, loop.var + 1}}));
  append(rotated.body, rest);
  Block result = guarded(span, less(0, loop.extent), substitute(early, {{loop.var, make_int(0, loop.var->type)}}));
  result.push_back(make_stmt(span, rotated));
  return result;
}

}  // namespace tw::cuda
