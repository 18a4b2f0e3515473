// A barrier with a vote, as a count in shared memory between plain barriers.
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "passes/operands.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

bool has_vote(const Expr& expr) {
  return contains(expr, [](const Expr& part) { return part->op == Op::sync_vote; });
}

// `expr`, with each vote taken by statements that are added to `out`.
Expr take_votes(const Expr& expr, const Kernel& kernel, Span span, Block& out) {
  if (!has_vote(expr)) return expr;
  Exprs args;
  for (const Expr& arg : expr->args) {
    if (is_lazy_operand(expr, args.size()) && has_vote(arg)) {
      throw UserError(span, "a block-wide vote stands in an operand that may be skipped")
          .hint("assign the vote to a variable first");
    }
    args.push_back(take_votes(arg, kernel, span, out));
  }
  if (expr->op != Op::sync_vote) return with_args(expr, args);

  // All agree if none objects.
  const std::string& kind = expr->attrs.text(attr::kind);
  const Exprs at{make_int(0)};
  const Buffer votes = add_temporary(out, span, "votes", dtype::i32, Scope::shared, {1});
  const auto& [x, y, z] = kernel.thread_vars;
  const Stmt barrier = make_call(span, Op::sync_threads);
  append(out, guarded(span, logical_and(equal(x, 0), equal(y + z, 0)), {make_store(span, votes, at, make_int(0))}));
  out.push_back(barrier);
  append(out, guarded(span, kind == "and" ? logical_not(args[0]) : args[0],
                      {make_call(span, Op::atomic, {element_region(votes, at), make_int(1)}, {{attr::kind, "add"}})}));
  const Expr count = make_var("count");
  append(out, {barrier, make_stmt(span, Let{count, make_load(votes, at)})});
  return make_cast(expr->type, kind == "count" ? count : kind == "and" ? equal(count, 0) : not_equal(count, 0));
}

}  // namespace

Function expand_block_votes(const Function& fn, PassContext& /*context*/) {
  if (!has_op(fn.body, Op::sync_vote)) return fn;
  return rewrite_in_kernels(fn, [](const Stmt& stmt, const Analyzer&, const Kernel& kernel) {
    const Span span = stmt.span();
    Block block;
    const Stmt rest = map_operands(stmt, [&](const Expr& operand) { return take_votes(operand, kernel, span, block); });
    if (const auto* loop = rest.as<While>(); loop != nullptr && !block.empty()) {
      append(block, guarded(span, logical_not(loop->condition), {make_call(span, Op::break_loop)}));
      append(block, loop->body);
      return Block{make_stmt(span, While{make_bool(true), block})};
    }
    block.push_back(rest);
    return block;
  });
}

}  // namespace tw::gpu
