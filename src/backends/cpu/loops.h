// Small helpers for loops, for the CPU's passes.
#pragma once

#include "ir/stmt.h"
#include "ir/visit.h"
#include "passes/temporaries.h"
#include "support/function_ref.h"

namespace tw::cpu {

inline constexpr int64_t line_bytes = 64;  // of the caches

inline Stmt loop(Span span, LoopKind kind, const char* name, const Expr& extent, FunctionRef<Block(const Expr&)> body) {
  const Expr var = make_var(name, extent->type);
  return make_stmt(span, For{var, extent, kind, body(var)});
}

inline Exprs bound_in(const Block& body) {
  Exprs vars;
  walk(body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) vars.push_back(let->var);
    if (const auto* inner = stmt.as<For>()) vars.push_back(inner->var);
  });
  return vars;
}

}  // namespace tw::cpu
