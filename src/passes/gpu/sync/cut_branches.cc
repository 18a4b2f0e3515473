#include "passes/gpu/sync/cut_branches.h"

#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

// Mentions the thread index, which marks the branch as one that splits.
Expr varying(const Expr& condition, const Expr& thread) {
  return make_op(Op::select, dtype::boolean, {less_equal(0, thread), condition, make_bool(false)});
}

}  // namespace

Block with_else_apart(const Stmt& stmt, const Expr& thread) {
  const If& branch = *stmt.as<If>();
  Block block;
  const Expr taken = add_variable(block, stmt.span(), "taken", branch.condition);
  append(block, guarded(stmt.span(), branch.condition, branch.then));
  append(block, guarded(stmt.span(), varying(logical_not(taken), thread), branch.otherwise));
  return block;
}

Block predicated(Block block, const Expr& condition, const Expr& thread) {
  Block out;
  for (size_t i = 0; i < block.size(); ++i) {
    const Stmt stmt = block[i];
    const Span span = stmt.span();
    const auto* loop = stmt.as<For>();
    const auto keep = [&](const std::string& name, const Expr& value, const Expr& otherwise) {
      Expr kept = make_load(add_temporary(out, span, name, value->type, Scope::local, {1}), {make_int(0)});
      if (otherwise) out.push_back(make_store(span, kept->buffer, kept->args, otherwise));
      append(out, guarded(span, condition, {make_store(span, kept->buffer, kept->args, value)}));
      return kept;
    };
    if (const auto* let = stmt.as<Let>()) {
      block = substitute(block, {{let->var, keep(let->var->text, let->value, {})}});
    } else if (const auto* branch = stmt.as<If>()) {
      const Expr taken = keep("taken", branch->condition, make_bool(false));
      append(out, predicated(branch->then, varying(taken, thread), thread));
      append(out, predicated(branch->otherwise, varying(logical_and(condition, logical_not(taken)), thread), thread));
    } else if (loop != nullptr && !is_collective(stmt) && as_int(loop->extent) && !effects_of(loop->body).jumps) {
      out.push_back(map_blocks(stmt, [&](const Block& body) { return predicated(body, condition, thread); }));
    } else {
      const bool is_for_all = stmt.as<Alloc>() != nullptr ||
                              (call_of(stmt, Op::sync_threads) && call_of(stmt, Op::sync_threads)->args.empty());
      append(out, is_for_all ? Block{stmt} : guarded(span, condition, {stmt}));
    }
  }
  return out;
}

}  // namespace tw::gpu
