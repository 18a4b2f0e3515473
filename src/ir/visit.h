// Walking and rewriting the IR. A rewrite that changes nothing returns the nodes it was given.
#pragma once

#include <optional>
#include <unordered_map>

#include "ir/stmt.h"
#include "support/function_ref.h"

namespace tw {

// ---- One level ----
// A statement's own expressions: not the variables it binds, nor anything in its blocks.
void for_each_operand(const Stmt& stmt, FunctionRef<void(const Expr&)> visit);
void for_each_block(const Stmt& stmt, FunctionRef<void(const Block&)> visit);
Stmt map_operands(const Stmt& stmt, FunctionRef<Expr(const Expr&)> change);
// `stmt`, after a variable called `name` for each operand that `is_chosen`.
Block with_operands_bound(const Stmt& stmt, const char* name, FunctionRef<bool(const Expr&)> is_chosen);
Stmt map_blocks(const Stmt& stmt, FunctionRef<Block(const Block&)> change);

// ---- Everything inside, parents first ----
void walk(const Expr& expr, FunctionRef<void(const Expr&)> visit);
void walk(const Block& block, FunctionRef<void(const Stmt&)> visit);
void walk_exprs(const Block& block, FunctionRef<void(const Expr&)> visit);
bool contains(const Expr& expr, FunctionRef<bool(const Expr&)> test);
bool contains_expr(const Block& block, FunctionRef<bool(const Expr&)> test);
bool uses(const Expr& expr, const Expr& var);
bool uses_any(const Expr& expr, const Exprs& vars);
bool has_op(const Block& block, Op op);

// ---- Everything inside, children first ----
Expr rewrite(const Expr& expr, FunctionRef<Expr(const Expr&)> change);
Block rewrite_exprs(const Block& block, FunctionRef<Expr(const Expr&)> change);
// `change` gives the statements that replace one, or nothing to keep it. A UserError gets the statement's place.
Block rewrite(const Block& block, FunctionRef<std::optional<Block>(const Stmt&)> change);
Function rewrite(const Function& fn, FunctionRef<std::optional<Block>(const Stmt&)> change);
Function rewrite_kernels(const Function& fn, FunctionRef<Kernel(const Kernel&)> change);

// Rewrites each load and region, and each store's target (shown as a load, with `stored` set).
Block rewrite_accesses(const Block& block, FunctionRef<Expr(const Expr& access, bool stored)> change);
Block replace_buffer(const Block& block, const Buffer& from, const Buffer& to);

using Substitution = std::unordered_map<Expr, Expr>;
Expr substitute(const Expr& expr, const Substitution& values);
Exprs substitute(const Exprs& exprs, const Substitution& values);
Block substitute(const Block& block, const Substitution& values);

}  // namespace tw
