#include "ir/visit.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "ir/limits.h"
#include "support/error.h"

namespace tw {
namespace {

// Calls `visit` on each non-null operand of a statement's data, which may be const or not.
template <class Data, class Visit>
void operands(Data& data, const Visit& visit) {
  if (auto* let = std::get_if<Let>(&data)) {
    visit(let->value);
  } else if (auto* alloc = std::get_if<Alloc>(&data)) {
    if (alloc->pointer) visit(alloc->pointer);
  } else if (auto* store = std::get_if<Store>(&data)) {
    visit(store->value);
    for (auto& index : store->indices) visit(index);
  } else if (auto* eval = std::get_if<Eval>(&data)) {
    visit(eval->call);
  } else if (auto* branch = std::get_if<If>(&data)) {
    visit(branch->condition);
  } else if (auto* loop = std::get_if<For>(&data)) {
    visit(loop->extent);
  } else if (auto* parallel = std::get_if<Parallel>(&data)) {
    for (auto& extent : parallel->extents) visit(extent);
  } else if (auto* repeat = std::get_if<While>(&data)) {
    visit(repeat->condition);
  } else if (auto* kernel = std::get_if<Kernel>(&data)) {
    for (auto& extent : kernel->grid) visit(extent);
  }
}

template <class Data, class Visit>
void blocks(Data& data, const Visit& visit) {
  std::visit(
      [&](auto& node) {
        if constexpr (requires { node.body; }) {
          visit(node.body);
        } else if constexpr (requires { node.then; }) {
          visit(node.then);
          visit(node.otherwise);
        }
      },
      data);
}

}  // namespace

void for_each_operand(const Stmt& stmt, FunctionRef<void(const Expr&)> visit) { operands(stmt->data, visit); }

void for_each_block(const Stmt& stmt, FunctionRef<void(const Block&)> visit) { blocks(stmt->data, visit); }

Stmt map_operands(const Stmt& stmt, FunctionRef<Expr(const Expr&)> change) {
  Exprs results;
  bool changed = false;
  operands(stmt->data, [&](const Expr& expr) { changed |= results.emplace_back(change(expr)) != expr; });
  if (!changed) return stmt;
  StmtNode node = *stmt.get();
  auto next = results.begin();
  operands(node.data, [&](Expr& expr) { expr = *next++; });
  return Stmt(std::move(node));
}

Block with_operands_bound(const Stmt& stmt, const char* name, FunctionRef<bool(const Expr&)> is_chosen) {
  Block block;
  const Stmt rest = map_operands(stmt, [&](const Expr& operand) {
    if (!is_chosen(operand)) return operand;
    block.push_back(make_stmt(stmt.span(), Let{make_var(name, operand->type), operand}));
    return block.back().as<Let>()->var;
  });
  block.push_back(rest);
  return block;
}

Stmt map_blocks(const Stmt& stmt, FunctionRef<Block(const Block&)> change) {
  std::vector<Block> results;
  bool changed = false;
  blocks(stmt->data, [&](const Block& block) { changed |= results.emplace_back(change(block)) != block; });
  if (!changed) return stmt;
  StmtNode node = *stmt.get();
  auto next = results.begin();
  blocks(node.data, [&](Block& block) { block = std::move(*next++); });
  return Stmt(std::move(node));
}

void walk(const Expr& expr, FunctionRef<void(const Expr&)> visit) {
  require_walkable(expr);
  visit(expr);
  for (const Expr& arg : expr->args) walk(arg, visit);
}

void walk(const Block& block, FunctionRef<void(const Stmt&)> visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    for_each_block(stmt, [&](const Block& inner) { walk(inner, visit); });
  }
}

void walk_exprs(const Block& block, FunctionRef<void(const Expr&)> visit) {
  walk(block, [&](const Stmt& stmt) { for_each_operand(stmt, [&](const Expr& expr) { walk(expr, visit); }); });
}

bool contains(const Expr& expr, FunctionRef<bool(const Expr&)> test) {
  require_walkable(expr);
  return test(expr) || std::ranges::any_of(expr->args, [&](const Expr& arg) { return contains(arg, test); });
}

bool contains_expr(const Block& block, FunctionRef<bool(const Expr&)> test) {
  bool found = false;
  for (auto stmt = block.begin(); stmt != block.end() && !found; ++stmt) {
    for_each_operand(*stmt, [&](const Expr& expr) { found = found || contains(expr, test); });
    for_each_block(*stmt, [&](const Block& inner) { found = found || contains_expr(inner, test); });
  }
  return found;
}

bool uses(const Expr& expr, const Expr& var) {
  return contains(expr, [&](const Expr& part) { return part == var; });
}

bool uses_any(const Expr& expr, const Exprs& vars) {
  return contains(expr, [&](const Expr& part) { return part->op == Op::var && std::ranges::count(vars, part) != 0; });
}

bool has_op(const Block& block, Op op) {
  return contains_expr(block, [&](const Expr& expr) { return expr->op == op; });
}

Expr rewrite(const Expr& expr, FunctionRef<Expr(const Expr&)> change) {
  if (expr->args.empty()) return change(expr);
  require_walkable(expr);
  Exprs args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(rewrite(arg, change));
  return change(with_args(expr, std::move(args)));
}

Block rewrite_exprs(const Block& block, FunctionRef<Expr(const Expr&)> change) {
  return rewrite(block, [&](const Stmt& stmt) {
    return Block{map_operands(stmt, [&](const Expr& expr) { return rewrite(expr, change); })};
  });
}

Block rewrite(const Block& block, FunctionRef<std::optional<Block>(const Stmt&)> change) {
  Block result;
  result.reserve(block.size());
  for (const Stmt& original : block) {
    try {
      const Stmt stmt = map_blocks(original, [&](const Block& inner) { return rewrite(inner, change); });
      if (const std::optional<Block> replacement = change(stmt)) {
        append(result, *replacement);
      } else {
        result.push_back(stmt);
      }
    } catch (const UserError& error) {
      throw error.located(original.span());
    }
  }
  return result;
}

Function rewrite(const Function& fn, FunctionRef<std::optional<Block>(const Stmt&)> change) {
  Function result = fn;
  result.body = rewrite(fn.body, change);
  return result;
}

Function rewrite_kernels(const Function& fn, FunctionRef<Kernel(const Kernel&)> change) {
  return rewrite(fn, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* kernel = stmt.as<Kernel>();
    if (kernel == nullptr) return std::nullopt;
    return Block{make_stmt(stmt.span(), change(*kernel))};
  });
}

Block rewrite_accesses(const Block& block, FunctionRef<Expr(const Expr& access, bool stored)> change) {
  const auto in_expr = [&](const Expr& expr) { return expr->buffer ? change(expr, false) : expr; };
  return rewrite(block, [&](const Stmt& original) {
    const Stmt stmt = map_operands(original, [&](const Expr& expr) { return rewrite(expr, in_expr); });
    const auto* store = stmt.as<Store>();
    if (store == nullptr) return Block{stmt};
    const Expr before = make_load(store->buffer, store->indices, store->value->type.lanes);
    const Expr after = change(before, true);
    if (after == before) return Block{stmt};
    return Block{make_stmt(stmt.span(), Store{after->buffer, after->args, store->value})};
  });
}

Block replace_buffer(const Block& block, const Buffer& from, const Buffer& to) {
  return rewrite_accesses(block, [&](const Expr& access, bool) {
    return access->buffer == from ? with_buffer(access, to, access->args) : access;
  });
}

Expr substitute(const Expr& expr, const Substitution& values) {
  return rewrite(expr, [&](const Expr& part) {
    if (part->op != Op::var) return part;
    const auto found = values.find(part);
    return found == values.end() ? part : found->second;
  });
}

Exprs substitute(const Exprs& exprs, const Substitution& values) {
  Exprs result;
  for (const Expr& expr : exprs) result.push_back(substitute(expr, values));
  return result;
}

Block substitute(const Block& block, const Substitution& values) {
  return rewrite(block, [&](const Stmt& stmt) {
    return Block{map_operands(stmt, [&](const Expr& expr) { return substitute(expr, values); })};
  });
}

}  // namespace tw
