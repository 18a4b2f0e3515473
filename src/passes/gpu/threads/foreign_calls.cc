// A foreign function may do anything, so nothing moves across a call, and its block gets no more threads and no other
// indices. Most are a few lines of arithmetic, though, and where that is proved the call acts only on what its
// arguments point to.
#include <algorithm>
#include <map>

#include "analysis/foreign_source.h"
#include "ir/visit.h"
#include "passes/gpu/passes.h"
#include "support/format.h"

namespace tw::gpu {

Function contain_foreign_calls(const Function& fn, PassContext& context) {
  if (!has_op(fn.body, Op::call_extern) && !has_op(fn.body, Op::call_pure_extern)) return fn;
  return rewrite_kernels(fn, [&](Kernel kernel) {
    const ForeignSource source(kernel.attrs.text(attr::source));
    std::map<std::pair<std::string, bool>, bool> verdicts;
    const auto contain = [&](const Expr& call, Span span) {
      if (call->op != Op::call_extern && call->op != Op::call_pure_extern) return call;
      const std::string& name = call->attrs.text(attr::name);
      bool has_raw_pointer = false, has_global_pointer = false;
      for (const Expr& arg : call->args) {
        has_raw_pointer |= arg->type == dtype::handle && arg->op != Op::address_of && arg->op != Op::string;
        has_global_pointer |=
            arg->op == Op::address_of ? arg->args[0]->buffer->scope == Scope::global : arg->type.bits == 64;
      }
      const auto [verdict, is_new] = verdicts.try_emplace({name, has_global_pointer});
      if (is_new) verdict->second = source.only_computes(name, has_global_pointer);
      if (verdict->second && !has_raw_pointer)
        return make_op(call->op, call->type, call->args, call->attrs.with({attr::contained, true}));
      context.declined(span, "pipeline",
                       format("{} is not proved to be plain arithmetic, so the block gets no producer", name));
      return call;
    };
    kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) {
      return Block{map_operands(stmt, [&](const Expr& operand) {
        return rewrite(operand, [&](const Expr& call) { return contain(call, stmt.span()); });
      })};
    });
    return kernel;
  });
}

}  // namespace tw::gpu
