#include "ir/stmt.h"

#include <utility>

namespace tw {

Stmt::Stmt(StmtNode node) : node_(std::make_shared<const StmtNode>(std::move(node))) {}

Stmt make_stmt(Span span, Let node) { return Stmt({std::move(node), span}); }
Stmt make_stmt(Span span, Alloc node) { return Stmt({std::move(node), span}); }
Stmt make_stmt(Span span, Store node) { return Stmt({std::move(node), span}); }
Stmt make_stmt(Span span, Eval node) { return Stmt({std::move(node), span}); }
Stmt make_stmt(Span span, If node) { return Stmt({std::move(node), span}); }
Stmt make_stmt(Span span, For node) { return Stmt({std::move(node), span}); }
Stmt make_stmt(Span span, Parallel node) { return Stmt({std::move(node), span}); }
Stmt make_stmt(Span span, While node) { return Stmt({std::move(node), span}); }
Stmt make_stmt(Span span, Kernel node) { return Stmt({std::move(node), span}); }

Stmt make_call(Span span, Op op, Exprs args, Attrs attrs) {
  return make_stmt(span, Eval{make_op(op, dtype::none, std::move(args), std::move(attrs))});
}

Block guarded(Span span, const Expr& condition, Block body) {
  if (body.empty() || is_int(condition, 0)) return {};
  if (is_int(condition, 1)) return body;
  return {make_stmt(span, If{condition, std::move(body), {}})};
}

Block nest(Span span, const Exprs& vars, const Exprs& extents, Block body, LoopKind innermost) {
  for (size_t i = vars.size(); i-- > 0;) {
    const LoopKind kind = i + 1 == vars.size() ? innermost : LoopKind::serial;
    body = {make_stmt(span, For{vars[i], extents[i], kind, std::move(body)})};
  }
  return body;
}

bool is_loop(const Stmt& stmt) { return stmt.as<For>() != nullptr || stmt.as<While>() != nullptr; }

Expr call_of(const Stmt& stmt, Op op) {
  const auto* eval = stmt.as<Eval>();
  return eval != nullptr && eval->call->op == op ? eval->call : Expr();
}

const Attrs& attrs_of(const Stmt& stmt) {
  static const Attrs none;
  if (const auto* eval = stmt.as<Eval>()) return eval->call->attrs;
  return std::visit(
      [](const auto& node) -> const Attrs& {
        if constexpr (requires { node.attrs; }) return node.attrs;
        return none;
      },
      stmt->data);
}

Stmt with_attr(const Stmt& stmt, const Attr& attr) {
  StmtNode changed = *stmt.get();
  if (auto* eval = std::get_if<Eval>(&changed.data))
    eval->call = make_op(eval->call->op, eval->call->type, eval->call->args, eval->call->attrs.with(attr));
  std::visit(
      [&](auto& node) {
        if constexpr (requires { node.attrs; }) node.attrs.set(attr);
      },
      changed.data);
  return Stmt(std::move(changed));
}

void append(Block& block, const Block& more) { block.insert(block.end(), more.begin(), more.end()); }

}  // namespace tw
