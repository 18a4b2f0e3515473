#include "passes/lower/synchronous.h"

namespace tw {
namespace {

Block as_plain_copy(const Expr& copy, Span span) {
  const Expr &source = copy->args[0], &target = copy->args[1];
  const int64_t bytes = copy->attrs.integer(attr::bytes);
  const Stmt move = make_call(span, Op::move_bytes, {source, target}, {{attr::bytes, bytes}});
  const Expr zeros({.op = Op::constant, .type = dtype::u32.with_lanes(static_cast<int>(bytes / 4))});
  return {
      make_stmt(span, If{copy->args[2], {move}, {make_call(span, Op::store_bits, {target, zeros, make_bool(true)})}})};
}

}  // namespace

std::optional<Block> done_at_once(const Stmt& stmt) {
  const auto* eval = stmt.as<Eval>();
  if (eval == nullptr) return std::nullopt;
  const Expr& call = eval->call;
  if (info(call->op).droppable) return Block{};
  if (call->op == Op::cp_async) return as_plain_copy(call, stmt.span());
  if (call->op == Op::tma_copy && call->args.size() == 2) return Block{make_call(stmt.span(), Op::copy, call->args)};
  if (!call->attrs.flag(attr::unawaited)) return std::nullopt;
  return Block{make_call(stmt.span(), call->op, call->args, call->attrs.without(attr::unawaited))};
}

}  // namespace tw
