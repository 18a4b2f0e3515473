// An accumulator that is narrowed to 8 bits does not lie in the threads that a WGMMA wants its left operand from, so it
// passes through shared memory. The WGMMA can as well read it there. That takes a barrier, but frees the operand's
// registers, which pays where the loop could otherwise leave no WGMMA in flight.
#include <algorithm>

#include "analysis/liveness.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/schedule/occupancy.h"
#include "layout/swizzle.h"
#include "passes/gpu/layout/choose_placement.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t groups = 2;    // more of them fill each other's waits
constexpr int64_t reserve = 40;  // registers for addresses, counters and the statistics of rows

class Sharer {
 public:
  Sharer(const Kernel& kernel, const Addresses& addresses, const Device& device)
      : kernel_(kernel),
        addresses_(addresses),
        budget_(register_budget(kernel, device)),
        layouts_(layouts_in(kernel.body)),
        liveness_(kernel.body) {}

  // Adds the operands of this loop's gemms that had better be shared tiles.
  void search(const Block& body, const Analyzer& known, BufferSet& found) const {
    if (registers_in_flight(body) + reserve <= budget_) return;
    for (auto stmt = body.begin(); stmt != body.end(); ++stmt) {
      if (!is_wgmma(*stmt)) continue;
      const Gemm gemm(call_of(*stmt, Op::gemm));
      const auto converts = [&](const Stmt& earlier) {
        return fills_from_other_threads(earlier, gemm.a.buffer(), known);
      };
      // A sum that only the WGMMAs touch holds nothing up, and there the operand measured quicker in registers.
      const auto scales_sum = [&](const Stmt& other) {
        return !is_wgmma(other) && effects_of(other).writes.has(gemm.c);
      };
      if (could_be_shared(gemm) && std::ranges::any_of(body, scales_sum) && std::any_of(body.begin(), stmt, converts))
        found.add(gemm.a.buffer());
    }
  }

 private:
  // Those of all the WGMMAs in `body`.
  int64_t registers_in_flight(const Block& body) const {
    BufferSet fragments;
    for (const Stmt& stmt : body) {
      if (!is_wgmma(stmt)) continue;
      const Gemm gemm(call_of(stmt, Op::gemm));
      fragments.add(gemm.c);
      if (gemm.a.in_registers()) fragments.add(gemm.a.buffer());
    }
    int64_t bits = 0;
    for (const Buffer& fragment : fragments) bits += layouts_.at(fragment).registers() * fragment->type.bits;
    return bits / 32;
  }

  bool could_be_shared(const Gemm& gemm) const {
    const Buffer& operand = gemm.a.buffer();
    return gemm.a.in_registers() && gemm.a.k_major && !gemm.places && !gemm.attrs.flag(attr::unawaited) &&
           !operand->base && operand->shape.size() == 2 && is_whole(gemm.a.region) &&
           layouts_.at(operand).copies() == 1 && liveness_.count_accesses(operand) == 2 &&
           widest_span_bytes(static_shape(operand), operand->type.bits) >= 64;
  }

  bool fills_from_other_threads(const Stmt& stmt, const Buffer& operand, const Analyzer& known) const {
    const auto* loop = stmt.as<Parallel>();
    return loop != nullptr && overwrites(stmt, operand) &&
           choose_placement(*loop, layouts_, kernel_, addresses_, known).foreign.has(operand);
  }

  const Kernel& kernel_;
  const Addresses& addresses_;
  int64_t budget_;
  Layouts layouts_;
  Liveness liveness_;
};

Block with_shared(const Block& body, const Buffer& fragment) {
  const Buffer tile = make_buffer(fragment->name, fragment->type, Scope::shared, fragment->shape, fragment->span);
  const Attrs attrs{{attr::swizzle_bytes, widest_span_bytes(static_shape(tile), tile->type.bits)}};
  return rewrite(replace_buffer(body, fragment, tile), [&](const Stmt& stmt) {
    const bool is_it = stmt.as<Alloc>() != nullptr && stmt.as<Alloc>()->buffer == fragment;
    return is_it ? std::optional(Block{make_stmt(stmt.span(), Alloc{tile, {}, attrs})}) : std::nullopt;
  });
}

}  // namespace

Function share_operands(const Function& fn, PassContext& context) {
  const Options& options = context.options;
  if (!context.target.has_wgmma || !options.operand_forwarding || !options.automatic_barriers || !options.loop_rotation)
    return fn;
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    if (kernel.threads != std::array<int64_t, 3>{groups * warpgroup_threads, 1, 1} || !has_op(kernel.body, Op::gemm) ||
        hands_over(kernel.body)) {
      return kernel;
    }
    const Sharer sharer(kernel, addresses, context.target.device);
    BufferSet operands;
    walk_with_facts(kernel.body, known, [&](const Stmt& stmt, const Analyzer& here) {
      const auto* loop = stmt.as<For>();
      if (loop != nullptr && threads_at(kernel, here).count == kernel.threads[0])
        sharer.search(loop->body, here.inside(stmt, loop->body), operands);
      return true;
    });
    Kernel result = kernel;
    for (const Buffer& operand : operands) {
      result.body = with_shared(result.body, operand);
      context.chose(operand->span, "layout",
                    format("{} is kept in shared memory, which it must pass through anyway", operand->name));
    }
    return result;
  });
}

}  // namespace tw::cuda
