#include "backends/cuda/schedule/cycles.h"

#include <algorithm>

#include "backends/cuda/mma/gemm.h"
#include "passes/gpu/schedule/loaded_tiles.h"

namespace tw::cuda {
namespace {

constexpr double schedulers = 4, shared_bytes_per_cycle = 128, global_latency = 400, slowest_matrix_rate = 1024;

double real(int64_t number) { return static_cast<double>(number); }

bool is_special(const Expr& expr) {
  return expr->type.is_float() && !expr->buffer && !expr->args.empty() && info(expr->op).slots > 2;
}

// Indices are left out: most of their arithmetic folds once loops are unrolled.
double slots_of(const Expr& expr) {
  if (expr->buffer) return expr->buffer->scope == Scope::shared || expr->buffer->scope == Scope::global ? 1 : 0;
  if (expr->args.empty() || (is_stable(expr) && !expr->type.is_float())) return 0;
  double slots = is_special(expr) ? 1 : info(expr->op).slots;
  // Many multiplications fuse with an addition, and conversions go in pairs.
  if (expr->op == Op::mul || expr->op == Op::cast) slots /= 2;
  for (const Expr& operand : expr->args) slots += slots_of(operand);
  return slots;
}

Cycles of_gemm(const Gemm& gemm, const Target& target) {
  if (gemm.in_tensor_memory())
    return {.issue = real(gemm.m * gemm.n * gemm.k * gemm.types().a.bits) / 8 / slowest_matrix_rate};
  const double bytes = real(gemm.instruction(target).types.a.bits) / 8, kept = gemm.places ? 0.5 : 1;
  const double rate = std::max(real(target.device.matrix_flops_per_cycle), slowest_matrix_rate) * 2 / bytes;
  const WarpGrid warps = gemm.warps();
  // Each WGMMA of 64 rows reads all of its B, and each warp that uses mma.sync does.
  const double b_reads = gemm.is_wgmma() ? real(gemm.m) / 64 : real(warps.rows);
  const double a_rows = gemm.a.in_registers() ? 0 : real(gemm.m * warps.columns) * kept;
  const double reading = (a_rows + real(gemm.n) * b_reads) * real(gemm.k) * bytes / shared_bytes_per_cycle;
  const double busy = std::max(2 * real(gemm.m) * real(gemm.n) * real(gemm.k) * kept / rate, reading);
  return gemm.is_wgmma() ? Cycles{.tensor = busy} : Cycles{.issue = busy};
}

}  // namespace

Cycles cycles_of(const Block& block, const Kernel& kernel, const Target& target) {
  const double warps = std::max(real(kernel.threads[0]) / warp_threads / schedulers, 1.0);  // on each scheduler
  Cycles total;
  for (const Stmt& stmt : block) {
    if (delegated_to(stmt) != 0 || gpu::loaded_buffer(stmt) || attrs_of(stmt).flag(attr::async)) continue;
    Cycles own;
    double repeats = stmt.as<If>() != nullptr ? 0.5 : 1;
    if (const Expr gemm = call_of(stmt, Op::gemm)) {
      own = of_gemm(Gemm(gemm), target);
    } else if (const Expr copy = call_of(stmt, Op::copy); copy && as_ints(region_extents(copy->args[0]))) {
      own.issue = real(product(*as_ints(region_extents(copy->args[0])))) / shared_bytes_per_cycle * 4;
    } else if (stmt.as<Eval>() == nullptr || !is_collective(stmt)) {
      const auto* store = stmt.as<Store>();
      if (store != nullptr) own.issue = slots_of(make_load(store->buffer, store->indices)) * warps;
      for_each_operand(stmt, [&](const Expr& operand) {
        if (store == nullptr || operand == store->value) own.issue += slots_of(operand) * warps;
        walk(operand, [&](const Expr& part) { own.special += is_special(part) ? info(part->op).slots * warps : 0; });
      });
      for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
        if (by == Op::load && reads(how) && access->buffer->scope == Scope::global) own.latency = global_latency;
      });
    }
    if (const auto* loop = stmt.as<For>())
      repeats = as_int(loop->extent) ? real(*as_int(loop->extent)) : usual_iterations;
    if (stmt.as<Parallel>() != nullptr && attrs_of(stmt).has(attr::layout))
      repeats = real(gpu::layout_of(attrs_of(stmt)).registers());
    for_each_block(stmt, [&](const Block& inner) {
      const Cycles once = cycles_of(inner, kernel, target);
      own = {own.tensor + once.tensor * repeats, own.issue + once.issue * repeats, own.special + once.special * repeats,
             std::max(own.latency, once.latency)};
    });
    total = {total.tensor + own.tensor, total.issue + own.issue, total.special + own.special,
             std::max(total.latency, own.latency)};
  }
  return total;
}

}  // namespace tw::cuda
