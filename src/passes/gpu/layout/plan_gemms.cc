#include "passes/gpu/layout/plan_gemms.h"

#include <algorithm>
#include <numeric>

#include "ir/rounding.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/passes.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

enum Policy : uint8_t { square, full_row, full_column };

Block multiply_in_loops(Span span, const Gemm& gemm) {
  const auto clear = [&](const Exprs& at) {
    return Block{make_store(span, gemm.c, at, make_constant(0, gemm.c->type))};
  };
  const auto add_term = [&](const Exprs& at, const Expr& k) {
    const auto factor = [&](const GemmOperand& operand, const Expr& row) {
      return make_cast(gemm.c->type, make_load(operand.buffer(), operand.element(row, k)));
    };
    return Block{make_store(span, gemm.c, at, make_load(gemm.c, at) + factor(gemm.a, at[0]) * factor(gemm.b, at[1]))};
  };
  const Ints tile{gemm.m, gemm.n};
  if (gemm.a.in_registers() || gemm.b.in_registers()) {
    // One parallel loop, so that an operand moves between threads at most once.
    return {make_parallel(span, tile, [&](const Exprs& at) {
      Block body = guarded(span, gemm.clear, clear(at));
      body.push_back(
          make_loop(span, "k", make_int(gemm.k), LoopKind::serial, [&](const Expr& k) { return add_term(at, k); }));
      return body;
    })};
  }
  // With K outside, a thread's sums share their loads, and the device's compiler need not unroll K to find that out.
  Block result = guarded(span, gemm.clear, {make_parallel(span, tile, clear)});
  const int64_t run = std::gcd(gemm.k, gemm.a.buffer()->type.bits == 64 ? 2 : 4);  // neighbours that load as one
  result.push_back(make_loop(span, "k", make_int(gemm.k / run), LoopKind::serial, [&](const Expr& k) {
    return Block{make_unrolled(span, "term", run, [&](const Expr& term) {
      return Block{make_parallel(span, tile, [&](const Exprs& at) { return add_term(at, k * run + term); })};
    })};
  }));
  return result;
}

// An operand in registers would need whole rows in each thread, so it goes through shared memory if there is `room`.
Block multiply_without_unit(Span span, const Expr& call, int64_t room) {
  Block result;
  Exprs args = call->args;
  for (size_t i = 0; i < 2; ++i) {
    const Buffer buffer = args[i]->buffer;
    if (buffer->scope != Scope::fragment || size_bytes(buffer) > room) continue;
    room -= size_bytes(buffer);
    args[i] = whole_region(add_shared_twin(result, span, buffer));
    result.push_back(make_copy_loop(span, call->args[i], args[i]));
  }
  append(result, multiply_in_loops(span, Gemm(with_args(call, args))));
  return result;
}

// A gemm with block scales has no slower way to fall back on.
void check_scales(const Gemm& gemm, ThreadRange threads, const Target& target) {
  if (!target.has_scaled_mma) {
    throw UserError({}, "{} cannot add a block-scaled product into the fragment {}", target.arch, gemm.c->name)
        .hint("allocate it with T.alloc_tmem, or compile for sm_120a");
  }
  const std::optional<MatrixInstruction> instruction = warp_instruction(gemm.types(), target);
  const Ints& blocks = gemm.attrs.integers(attr::scale_blocks);
  const auto is_block = [&](int64_t block) {
    return block == instruction->types.scale_block || block % instruction->k() == 0;
  };
  if (!instruction || gemm.k % instruction->k() != 0 || !std::ranges::all_of(blocks, is_block) ||
      !threads.made_of(target.warp_lanes)) {
    throw UserError({}, "no instruction multiplies K = {} of {} by {} into {}, with a scale for each {} elements",
                    gemm.k, gemm.types().a, gemm.types().b, gemm.c->type, join(blocks, " and "))
        .hint("use whole warps, float32 sums, and 8-bit floats in blocks of 32 or float4_e2m1fn in blocks of 16 or 32");
  }
  for (const auto& [scales, rows] : {std::pair(gemm.scales[0], gemm.m), std::pair(gemm.scales[1], gemm.n)}) {
    const Ints extents = as_ints(region_extents(scales)).value_or(Ints{});
    const int64_t chunk = gemm.attrs.flag(attr::scales_in_chunks) ? 128 : 1;
    if (scales->buffer->type.total_bits() != 32 || !scales->buffer->type.is_integer() || extents.size() < 2 ||
        extents.end()[-2] != rows || product(extents) != rows * extents.back() || rows % chunk != 0) {
      throw UserError({}, "the scales {} must be {} rows of uint32{}", scales->buffer->name, rows,
                      chunk > 1 ? ", in chunks of 128 rows" : "");
    }
  }
}

}  // namespace

GemmPlanner::GemmPlanner(const Kernel& kernel, PassContext& context)
    : kernel_(kernel), context_(context), allocations_(allocations_in(kernel.body)) {
  // Whole rows in one warp keep reductions inside it, and let one product feed the next from registers.
  prefers_rows_ = contains_expr(kernel.body, [](const Expr& call) {
    return call->op == Op::reduce || (call->op == Op::gemm && call->args[0]->buffer->scope == Scope::fragment);
  });
}

Kernel GemmPlanner::run(const Analyzer& outside) {
  const Block body =
      rewrite_with_facts(kernel_.body, outside, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
        const Expr call = call_of(stmt, Op::gemm);
        if (!call || call->args[2]->buffer->scope == Scope::tensor) return std::nullopt;
        const Gemm gemm(call);
        const ThreadRange threads = threads_at(kernel_, known);
        if (!gemm.scales.empty()) check_scales(gemm, threads, context_.target);
        std::optional<Attrs> plan = plan_for_groups(stmt.span(), gemm, threads, known);
        if (!plan) plan = plan_for_warps(stmt.span(), gemm, threads);
        if (plan) return with_layouts(stmt.span(), make_op(Op::gemm, dtype::none, call->args, *plan));
        if (gemm.places) {
          throw UserError(stmt.span(), "T.gemm_sp stands under a condition that leaves it only part of a warp")
              .hint("branch on whole warps, such as `tx < 64`");
        }
        // Later passes may want shared memory too.
        const int64_t room = context_.target.device.shared_bytes_per_block / 2 -
                             least_shared_bytes(kernel_, context_.options.shared_reuse);
        return multiply_without_unit(stmt.span(), call, room);
      });
  Kernel result = kernel_;
  result.body = with_allocations(body, allocations_);
  return result;
}

bool GemmPlanner::accepts(const Buffer& fragment, const Fragment& layout) {
  const Attrs& attrs = allocation(fragment);
  if (attrs.has(attr::layout)) return layout_of(attrs) == layout;
  const Ints& holders = attrs.integers(attr::threads);
  return ThreadRange{holders[0], holders[1]}.contains(layout.threads());
}

Attrs GemmPlanner::with_warps(const Gemm& gemm, std::string_view unit, const MatrixInstruction& instruction,
                              ThreadRange threads) {
  const int64_t together = instruction.warps;
  const int64_t teams = threads.count / context_.target.warp_lanes / together;
  const int64_t steps_m = ceil_div(gemm.m, instruction.m() * together), steps_n = ceil_div(gemm.n, instruction.n());
  auto policy = static_cast<Policy>(gemm.attrs.integer(attr::policy));
  if (policy == square && (together > 1 || prefers_rows_)) policy = full_row;
  WarpGrid best{};
  std::array<int64_t, 3> best_score{-1};
  for (int64_t rows = teams; rows >= 1; --rows) {
    if (teams % rows != 0 || steps_m % rows != 0) continue;
    const WarpGrid warps{rows * together, std::gcd(teams / rows, steps_n), threads};
    const int64_t perimeter = steps_m / rows * instruction.m() + steps_n / warps.columns * instruction.n();
    const std::array<int64_t, 3> score{accepts(gemm.c, instruction.c_tile(gemm.m, gemm.n, warps)) ? 1 : 0,
                                       rows * warps.columns,
                                       policy == square     ? -perimeter
                                       : policy == full_row ? rows
                                                            : -rows};
    if (score > best_score) best = warps, best_score = score;
  }
  return gemm.attrs.with({attr::unit, unit})
      .with({attr::warps, Ints{best.rows, best.columns, threads.first, threads.count}});
}

std::optional<Attrs> GemmPlanner::plan_for_warps(Span span, Gemm gemm, ThreadRange threads) {
  const Target& target = context_.target;
  const std::optional<MatrixInstruction> instruction = warp_instruction(gemm.types(), target);
  if (!instruction || !threads.made_of(target.warp_lanes) || kernel_.threads[0] % target.warp_lanes != 0) {
    context_.declined(span, "gemm",
                      format("not {}: {}", warp_instruction({dtype::f16, dtype::f16, dtype::f32}, target).value().name,
                             instruction ? "the threads are not whole warps" : "it does not take these types"));
    return std::nullopt;
  }
  if (const int64_t packed = gemm.instruction(target).k(); packed != instruction->k()) {
    const bool in_registers = gemm.a.in_registers() || gemm.b.in_registers();
    if (in_registers || gemm.k % packed != 0) {
      context_.declined(span, "gemm",
                        in_registers ? "k_pack is for operands in shared memory"
                                     : format("k_pack needs K to be a multiple of {}", packed));
      gemm.attrs = gemm.attrs.without(attr::k_pack);
    }
  }
  return with_warps(gemm, "mma", *instruction, threads);
}

// The planned `call`, between copies of those of its fragments that cannot take the instruction's layout.
Block GemmPlanner::with_layouts(Span span, const Expr& call) {
  const Gemm gemm(call);
  const WarpGrid warps = gemm.warps();
  const MatrixInstruction instruction = gemm.instruction(context_.target);
  context_.chose(span, "gemm", format("{} on {} x {} warps", instruction.name, warps.rows, warps.columns));

  Block before, after;
  Exprs args = call->args;
  const auto require = [&](size_t i, const std::optional<Fragment>& layout) {
    const Buffer buffer = args[i]->buffer;
    if (layout && accepts(buffer, *layout)) return allocation(buffer).set(layout_attr(*layout));
    if (i == 2 && gemm.attrs.flag(attr::unawaited)) {
      throw UserError(span, "T.wgmma_gemm needs {} in another layout than its other uses give it", buffer->name)
          .hint("accumulate into a fragment of its own, and copy it after the wait");
    }
    args[i] = whole_region(layout ? add_fragment(before, span, buffer->name + "_mma", buffer->type, *layout)
                                  : add_shared_twin(before, span, buffer));
    before.push_back(make_copy_loop(span, call->args[i], args[i]));
    if (i == 2) after.push_back(make_copy_loop(span, args[i], call->args[i]));
  };
  require(2, instruction.c_tile(gemm.m, gemm.n, warps));
  // An operand that needs padding or converting is read from shared memory.
  const bool is_exact = gemm.k % instruction.k() == 0 && instruction.types.a.bits == gemm.types().a.bits &&
                        instruction.types.b.bits == gemm.types().b.bits;
  if (gemm.a.in_registers()) {
    require(0,
            is_exact ? std::optional(gemm.a.stored(instruction.a_tile(gemm.m, gemm.kept_k(), warps))) : std::nullopt);
  }
  if (gemm.places) require(4, instruction.places_tile(gemm.m, static_shape(gemm.places)[1], warps));
  if (gemm.b.in_registers()) {
    require(1, is_exact ? std::optional(gemm.b.stored(instruction.b_tile(gemm.n, gemm.k, warps))) : std::nullopt);
  }
  before.push_back(make_call(span, Op::gemm, args, call->attrs));
  append(before, after);
  return before;
}

Function plan_gemms(const Function& fn, PassContext& context) {
  return rewrite_kernels(
      fn, [&](const Kernel& kernel, const Analyzer& known) { return GemmPlanner(kernel, context).run(known); });
}

}  // namespace tw::gpu
