// WGMMA, which the planner in passes/gpu/layout/plan_gemms.h tries first.
#include "passes/gpu/layout/plan_gemms.h"

#include <algorithm>

#include "backends/cuda/mma/descriptors.h"
#include "backends/cuda/passes.h"
#include "passes/gpu/schedule/registers.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

using namespace gpu;

class Planner final : public GemmPlanner {
 public:
  Planner(const Kernel& kernel, PassContext& context)
      : GemmPlanner(kernel, context), spills_(estimate_registers(kernel) > 288) {}

 private:
  // The columns of one instruction. ptxas refuses one whose accumulators alone crowd the registers that a thread starts
  // with.
  int64_t instruction_columns(const Gemm& gemm, const WarpGrid& warps) const {
    const int64_t columns = gemm.n / warps.columns;
    const int64_t entry_registers = context_.target.device.register_file / (kernel_.threads[0] + warpgroup_threads);
    const int64_t widest = std::clamp<int64_t>((entry_registers - 32) * 2, 8, spills_ ? 64 : 256);
    for (int64_t n = std::min(columns, widest / 8 * 8);; n -= 8) {
      if (columns % n == 0 && (gemm.c->type.is_float() || n <= 24 || n % 16 == 0)) return n;
    }
  }

  // Sets the call's plan and gives "", or says why WGMMA cannot do it.
  std::string try_wgmma(const Gemm& gemm, ThreadRange threads, const Analyzer& known, Attrs& plan) {
    const std::optional<MatrixInstruction> instruction = warpgroup_instruction(gemm.types(), context_.target);
    if (!context_.target.has_wgmma) return "the target has none";
    if (!context_.options.wgmma && !gemm.attrs.flag(attr::unawaited)) return "it is switched off";
    if (!instruction || !gemm.scales.empty()) return "it does not take these types";
    // Roles written by hand may have a lone warp beside their groups.
    const bool may_have_spare = gemm.attrs.flag(attr::unawaited) && kernel_.threads[1] * kernel_.threads[2] == 1;
    if (!threads.made_of(warpgroup_threads) || (kernel_.threads[0] % warpgroup_threads != 0 && !may_have_spare))
      return "the threads are not whole groups of 128";
    if (instruction->reads_shared && gemm.b.in_registers())
      return format("{} is not in shared memory", gemm.b.buffer()->name);
    const int64_t m = instruction->m() * instruction->warps;
    if (gemm.m % m != 0 || gemm.n % instruction->n() != 0 || gemm.k % instruction->k() != 0) {
      return format("M, N and K are not multiples of {}, {} and {}", m, instruction->n(), instruction->k());
    }
    Gemm planned = gemm;
    planned.attrs = with_warps(gemm, "wgmma", *instruction, threads);
    const int64_t columns = instruction_columns(gemm, planned.warps());
    const std::array pieces{std::tuple(&gemm.a, m, instruction->kept_k()),
                            std::tuple(&gemm.b, columns, instruction->k())};
    for (const auto& [operand, rows, depth] : pieces) {
      if (operand->in_registers()) continue;
      if (!operand->k_major && !instruction->takes_mn_major)
        return format("K must be the last axis of {} for this type", operand->buffer()->name);
      if (span_for(*operand, allocation(operand->buffer()), rows, depth, known) == 0)
        return format("{} cannot be swizzled, or this part of it is not aligned", operand->buffer()->name);
    }
    for (const auto& [operand, rows, depth] : pieces) {
      if (operand->in_registers()) continue;
      Attrs& attrs = allocation(operand->buffer());
      attrs.set({attr::swizzle_bytes, span_for(*operand, attrs, rows, depth, known)});
    }
    plan = planned.attrs.with({attr::n, columns}).with({attr::clears_for_free, true});
    return "";
  }

  std::optional<Attrs> plan_for_groups(Span span, const Gemm& gemm, ThreadRange threads,
                                       const Analyzer& known) override {
    Attrs plan;
    const std::string obstacle = try_wgmma(gemm, threads, known, plan);
    if (obstacle.empty()) return plan;
    if (gemm.attrs.flag(attr::unawaited)) {
      throw UserError(span, "T.wgmma_gemm cannot use WGMMA: {}", obstacle).hint("use T.gemm, which takes any shape");
    }
    if (context_.target.has_wgmma) context_.declined(span, "gemm", "not WGMMA: " + obstacle);
    return std::nullopt;
  }

  bool spills_;  // whatever is done; narrow instructions then leave ptxas more freedom
};

}  // namespace

Function plan_gemms(const Function& fn, PassContext& context) {
  return rewrite_kernels(
      fn, [&](const Kernel& kernel, const Analyzer& known) { return Planner(kernel, context).run(known); });
}

}  // namespace tw::cuda
