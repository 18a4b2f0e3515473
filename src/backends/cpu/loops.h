// Small helpers for the CPU's passes.
#pragma once

#include "analysis/effects.h"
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

// The buffers whose layout the user has given.
inline BufferSet laid_out_in(const Block& body) {
  BufferSet buffers;
  walk(body, [&](const Stmt& stmt) {
    if (const Expr call = call_of(stmt, Op::annotate_layout)) buffers.add(call->args[0]->buffer);
  });
  return buffers;
}

}  // namespace tw::cpu
