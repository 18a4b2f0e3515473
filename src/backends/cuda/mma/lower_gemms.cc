#include <algorithm>

#include "backends/cuda/mma/descriptors.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

const Attrs collective{{attr::collective, true}};
constexpr int64_t most_accumulator_registers = 224;  // of a thread's 255

Block lower_wgmma(Span span, const Gemm& gemm, const MatrixInstruction& instruction, const Kernel& kernel,
                  const Allocations& allocations) {
  const WarpGrid warps = gemm.warps();
  const int64_t groups_m = warps.rows / 4, columns = gemm.n / warps.columns, width = gemm.attrs.integer(attr::n);
  const Expr group = make_op(Op::warp_uniform, dtype::i32, {kernel.thread_vars[0] / warpgroup_threads}) -
                     warps.threads.first / warpgroup_threads;
  Block result;
  const auto describe = [&](const GemmOperand& operand, const Expr& first_row) {
    return Descriptor(span, Engine::wgmma, operand, first_row,
                      allocations.at(operand.buffer()).integer(attr::swizzle_bytes), result);
  };
  const std::optional<Descriptor> a =
      gemm.a.in_registers() ? std::nullopt : std::optional(describe(gemm.a, group % groups_m * 64));
  const Descriptor b = describe(gemm.b, group / groups_m % warps.columns * columns);
  Attrs attrs = type_attrs(instruction.types)
                    .with({attr::n, width})
                    .with({attr::b_high, b.high()})
                    .with({attr::b_mn_major, !gemm.b.k_major});
  if (a) attrs = attrs.with({attr::a_high, a->high()}).with({attr::a_mn_major, !gemm.a.k_major});

  Expr keeps = logical_not(gemm.clear);
  if (!as_int(keeps)) {
    result.push_back(make_stmt(span, Let{make_var("accumulates", dtype::boolean), keeps}));
    keeps = result.back().as<Let>()->var;
  }
  result.push_back(make_call(span, Op::pin_registers, {whole_region(gemm.c)}));
  if (!a) result.push_back(make_call(span, Op::pin_registers, {gemm.a.region}));
  if (gemm.places) result.push_back(make_call(span, Op::pin_registers, {whole_region(gemm.places)}));
  result.push_back(make_call(span, Op::wgmma_fence));
  const auto multiply = [&](const Expr& step, const Expr& m, const Expr& n) {
    const Expr row = m * (64 * groups_m), kept = step * instruction.kept_k();
    Exprs args{a ? a->low(row, kept) : gemm.a.registers_at(row, kept), b.low(n * width, step * instruction.k()),
               element_region(gemm.c, {row, n * width}), logical_or(less(0, step), keeps)};
    std::ranges::copy(gemm.sparse_operands(instruction, row, step), std::back_inserter(args));
    return make_call(span, Op::wgmma, args, attrs);
  };
  const auto each_part = [&](FunctionRef<Stmt(const Expr& m, const Expr& n)> body, const Attrs& outer) {
    const auto each_column = [&](const Expr& m) {
      return Block{make_unrolled(span, "n", columns / width, [&](const Expr& n) { return Block{body(m, n)}; })};
    };
    return make_unrolled(span, "m", gemm.m / (64 * groups_m), each_column, outer);
  };
  const auto each_step = [&](FunctionRef<Stmt(const Expr& step)> body, const Attrs& outer) {
    return make_unrolled(
        span, "k", gemm.k / instruction.k(), [&](const Expr& k) { return Block{body(k)}; }, outer);
  };
  // Parts of the accumulator take turns, so that an instruction need not wait for the one before it. If they do not all
  // fit in registers, each turn would fetch one from memory, so each is finished before the next.
  const auto whole_part = [&](const Expr& m, const Expr& n) {
    return each_step([&](const Expr& step) { return multiply(step, m, n); }, {});
  };
  const auto whole_step = [&](const Expr& step) {
    return each_part([&](const Expr& m, const Expr& n) { return multiply(step, m, n); }, {});
  };
  const bool spills = gemm.m * gemm.n * gemm.c->type.bits / 32 / warps.threads.count > most_accumulator_registers;
  result.push_back(spills ? each_part(whole_part, collective) : each_step(whole_step, collective));
  result.push_back(make_call(span, Op::wgmma_commit));
  return result;
}

}  // namespace

Function lower_gemms(const Function& fn, PassContext& context) {
  const Allocations allocations = allocations_in(fn.body);
  const auto lower = [&](const Stmt& stmt, const Analyzer&, const Kernel& kernel) -> std::optional<Block> {
    if (!is_wgmma(stmt)) return std::nullopt;
    const Gemm gemm(call_of(stmt, Op::gemm));
    return lower_wgmma(stmt.span(), gemm, gemm.instruction(context.target), kernel, allocations);
  };
  return gpu::lower_gemms(rewrite_in_kernels(fn, lower), context);
}

}  // namespace tw::cuda
