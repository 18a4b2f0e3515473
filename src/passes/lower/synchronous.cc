#include "passes/lower/synchronous.h"

#include <algorithm>

namespace tw {
namespace {

constexpr Op idle_ops[] = {Op::cp_async_commit, Op::cp_async_wait,    Op::fence_proxy_async, Op::fence_barrier_init,
                           Op::bulk_commit,     Op::bulk_wait,        Op::wgmma_fence,       Op::wgmma_commit,
                           Op::wgmma_wait,      Op::pin_registers,    Op::set_max_registers, Op::pdl_trigger,
                           Op::pdl_sync,        Op::tma_prefetch_map, Op::prefetch};

Block as_plain_copy(const Expr& copy, Span span) {
  const Expr &source = copy->args[0], &target = copy->args[1];
  const int64_t bytes = copy->attrs.integer("bytes");
  const Stmt move = make_call(span, Op::move_bytes, {source, target}, {{"bytes", bytes}});
  const Expr zeros({.op = Op::constant, .type = dtype::u32.with_lanes(static_cast<int>(bytes / 4))});
  return {
      make_stmt(span, If{copy->args[2], {move}, {make_call(span, Op::store_bits, {target, zeros, make_bool(true)})}})};
}

}  // namespace

std::optional<Block> done_at_once(const Stmt& stmt) {
  const auto* eval = stmt.as<Eval>();
  if (eval == nullptr) return std::nullopt;
  const Expr& call = eval->call;
  if (std::ranges::count(idle_ops, call->op) != 0) return Block{};
  if (call->op == Op::cp_async) return as_plain_copy(call, stmt.span());
  if (call->op == Op::tma_copy && call->args.size() == 2) return Block{make_call(stmt.span(), Op::copy, call->args)};
  if (!call->attrs.flag("unawaited")) return std::nullopt;
  return Block{make_call(stmt.span(), call->op, call->args, call->attrs.without("unawaited"))};
}

}  // namespace tw
