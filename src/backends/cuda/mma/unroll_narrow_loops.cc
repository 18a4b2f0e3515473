// A WGMMA of few columns is over so soon that a loop around it runs at the pace at which the threads issue
// instructions. Unrolled, the iterations share the arithmetic of their addresses, and the slots of rings become
// constants.
#include "backends/cuda/passes.h"
#include "ir/visit.h"

namespace tw::cuda {
namespace {

constexpr int64_t factor = 4, most_columns = 32, most_instructions = 16, least_trips = 2 * factor;

// Whether all that the tensor cores do in `body` is one short batch of narrow WGMMAs, whose operands the threads make.
bool has_one_narrow_batch(const Block& body) {
  int64_t batches = 0, instructions = 0;
  bool is_narrow = true;
  const auto count = [&](const auto& self, const Block& block, int64_t copies) -> void {
    for (const Stmt& stmt : block) {
      if (call_of(stmt, Op::wgmma_commit)) batches += copies;
      if (const Expr call = call_of(stmt, Op::wgmma)) {
        instructions += copies;
        is_narrow &= call->attrs.integer(attr::n) <= most_columns && call->args[0]->op == Op::region;
      }
      const auto* loop = stmt.as<For>();
      const bool is_unrolled = loop != nullptr && loop->kind == LoopKind::unrolled && !loop->attrs.has(attr::factor);
      if (is_loop(stmt) && !is_unrolled) is_narrow = false;
      const int64_t trips = is_unrolled ? as_int(loop->extent).value_or(1) : 1;
      for_each_block(stmt, [&](const Block& inner) { self(self, inner, copies * trips); });
    }
  };
  count(count, body, 1);
  return is_narrow && batches == 1 && instructions <= most_instructions;
}

}  // namespace

Function unroll_narrow_loops(const Function& fn, PassContext& context) {
  if (!context.options.vectorize) return fn;
  return rewrite_kernels(fn, [&](Kernel kernel) {
    // Without a fixed budget, ptxas takes more registers for the longer body, and fewer blocks are resident.
    if (!has_op(kernel.body, Op::set_max_registers)) return kernel;
    kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* loop = stmt.as<For>();
      if (loop == nullptr || loop->kind == LoopKind::unrolled || as_int(loop->extent).value_or(0) < least_trips ||
          !has_op(loop->body, Op::mbarrier_wait) || !has_one_narrow_batch(loop->body)) {
        return std::nullopt;
      }
      context.chose(stmt.span(), "schedule", "unrolled four times, since its GEMM is narrow");
      For unrolled = *loop;
      unrolled.kind = LoopKind::unrolled;
      unrolled.attrs.set({attr::factor, factor});
      return Block{make_stmt(stmt.span(), unrolled)};
    });
    return kernel;
  });
}

}  // namespace tw::cuda
