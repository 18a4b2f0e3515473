#include <algorithm>

#include "analysis/threads.h"
#include "backends/cpu/passes.h"
#include "ir/visit.h"
#include "passes/lower/synchronous.h"
#include "support/error.h"

namespace tw::cpu {
namespace {

struct Refusal {
  std::initializer_list<Op> ops;
  std::string_view reason;
  std::string_view way_out;
};

constexpr std::string_view simulate = "run the GPU code on this machine with execution_backend=\"simulator\"";

const Refusal refusals[] = {
    {{Op::mbarrier_wait, Op::barrier_arrive},
     "joins groups of threads that run side by side, and a CPU block runs its threads in step",
     "use T.copy and T.Pipelined"},
    {{Op::cluster_copy, Op::tma_copy, Op::mbarrier_arrive},
     "reaches into another block, and a CPU runs a few blocks at a time",
     "go through global memory"},
    {{Op::ldmatrix, Op::stmatrix, Op::mma, Op::wgmma, Op::tma_load, Op::tma_store},
     "is an instruction of NVIDIA GPUs",
     "use T.copy and T.gemm"},
};

void refuse_gpu_op(const Expr& expr) {
  for (const auto& [ops, reason, way_out] : refusals) {
    if (std::ranges::count(ops, expr->op) == 0) continue;
    throw UserError({}, "{} cannot run on the CPU target: it {}", expr->op, reason)
        .hint("{}, or {}", way_out, simulate);
  }
}

[[noreturn]] void refuse_meeting() {
  throw UserError({}, "a barrier joins threads in different branches, which the CPU target runs one after the other")
      .hint("move the barrier out of the branches, or {}", simulate);
}

// A barrier that counts more threads than reach it also waits for some in another branch.
void check_named_barrier(const Expr& barrier, const Analyzer& known, const Kernel& kernel) {
  const int64_t present = threads_at(kernel, known).count * kernel.threads[1] * kernel.threads[2];
  if (barrier->args.size() >= 2 && known.range(barrier->args[1]).low > present) refuse_meeting();
}

// An on-chip buffer's layout shows only through a pointer.
bool is_hint(const Expr& annotation, const Kernel& kernel) {
  const Buffer& buffer = annotation->args[0]->buffer;
  return annotation->args.size() < 2 ||
         (buffer->scope != Scope::global && !effects_of(kernel.body).escapes.has(buffer));
}

// Threads run in step and copies end at once, so all that a wait could await has happened when the block reaches it.
// That does not hold under a branch on the thread, whose other side may be the one to arrive: such a wait stays.
Block without_mbarriers(const Block& block, const Uniformity& uniformity, bool apart) {
  Block result;
  for (const Stmt& stmt : block) {
    const Expr wait = call_of(stmt, Op::mbarrier_wait), arrive = call_of(stmt, Op::mbarrier_arrive);
    const Expr load = call_of(stmt, Op::tma_copy);
    if (wait && !apart && !uniformity.varies(wait->args[0]) && !uniformity.varies(wait->args[1])) {
      result.push_back(make_call(stmt.span(), Op::sync_threads));
    } else if (load && load->attrs.integer(attr::cluster_mask) == 0) {
      result.push_back(make_call(stmt.span(), Op::copy, {load->args[0], load->args[1]}));
    } else if (!(arrive && arrive->args.size() == 1) && !call_of(stmt, Op::mbarrier_init) &&
               !call_of(stmt, Op::mbarrier_expect) && !call_of(stmt, Op::cp_async_arrive)) {
      result.push_back(map_blocks(stmt, [&](const Block& inner) {
        return without_mbarriers(inner, uniformity, apart || uniformity.splits(stmt));
      }));
    }
  }
  return result;
}

}  // namespace

Function drop_gpu_details(const Function& fn, PassContext& context) {
  const Function in_order = rewrite_kernels(fn, [&](Kernel kernel, const Analyzer& known) {
    if (!context.options.automatic_barriers && branches_have_own_barriers(kernel, known)) refuse_meeting();
    kernel.body = without_mbarriers(kernel.body, Uniformity(kernel), false);
    return kernel;
  });
  return rewrite_in_kernels(
      in_order, [](const Stmt& stmt, const Analyzer& known, const Kernel& kernel) -> std::optional<Block> {
        if (const auto* eval = stmt.as<Eval>()) {
          const Expr& call = eval->call;
          if (call->op == Op::annotate_fragment) return Block{};
          if (call->op == Op::annotate_layout && is_hint(call, kernel)) return Block{};
          if (call->op == Op::sync_threads) check_named_barrier(call, known, kernel);
          if (std::optional<Block> plain = done_at_once(stmt)) return plain;
        }
        for_each_operand(stmt,
                         [](const Expr& operand) { walk(operand, [](const Expr& expr) { refuse_gpu_op(expr); }); });
        return std::nullopt;
      });
}

}  // namespace tw::cpu
