#include "backends/cuda/emit/generate.h"

#include <algorithm>

#include "analysis/effects.h"
#include "arith/enumerate.h"
#include "backends/common/c_types.h"
#include "backends/common/diagnostics.h"
#include "backends/common/random.h"
#include "backends/cuda/emit/instructions.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

constexpr std::string_view device_helpers =
#include "backends/cuda/emit/embedded/device.h.inc"
    ;
constexpr std::string_view float8_helpers =
#include "backends/cuda/emit/embedded/float8.h.inc"
    ;
constexpr std::string_view hopper_helpers =
#include "backends/cuda/emit/embedded/hopper.h.inc"
    ;
constexpr std::string_view profile_helpers =
#include "backends/cuda/emit/embedded/profile.h.inc"
    ;
constexpr std::string_view foreign_text =
#include "backends/cuda/emit/embedded/foreign.h.inc"
    ;

constexpr std::string_view preamble =
    "#define TW_FN static __device__ __forceinline__\n#define TW_MEMBER __device__ __forceinline__\n"
    "#define TW_MEMCPY memcpy\n#define TW_MATH(name) name\n";
constexpr std::string_view own_names = "blockIdx threadIdx blockDim gridDim warpSize smem_base TensorMap";

constexpr DType any = dtype::none, f16 = dtype::f16, f32 = dtype::f32, f16x2 = dtype::f16.with_lanes(2);
constexpr DType bf16 = dtype::bf16, bf16x2 = dtype::bf16.with_lanes(2);

constexpr Spelling cuda_spellings[] = {
    {Op::add, "tw_add_half($0, $1)", f16},
    {Op::sub, "tw_sub_half($0, $1)", f16},
    {Op::mul, "tw_mul_half($0, $1)", f16},
    {Op::fma, "tw_fma_half($0, $1, $2)", f16},
    {Op::ieee_fma, "tw_fma_half($0, $1, $2)", f16},
    {Op::add, "tw_add_halves", f16x2},
    {Op::sub, "tw_sub_halves", f16x2},
    {Op::mul, "tw_mul_halves", f16x2},
    {Op::fma, "tw_fma_halves", f16x2},
    {Op::min, "tw_min_half($0, $1)", f16},
    {Op::max, "tw_max_half($0, $1)", f16},
    {Op::abs, "tw_abs_half($0)", f16},
    {Op::neg, "tw_neg_half($0)", f16},
    {Op::min, "tw_min_halves", f16x2},
    {Op::max, "tw_max_halves", f16x2},
    {Op::add, "tw_add_bfloat($0, $1)", bf16},
    {Op::sub, "tw_sub_bfloat($0, $1)", bf16},
    {Op::mul, "tw_mul_bfloat($0, $1)", bf16},
    {Op::min, "tw_min_bfloat($0, $1)", bf16},
    {Op::max, "tw_max_bfloat($0, $1)", bf16},
    {Op::abs, "tw_abs_bfloat($0)", bf16},
    {Op::neg, "tw_neg_bfloat($0)", bf16},
    {Op::mul, "tw_mul_bfloats", bf16x2},
    {Op::add, "tw_add_bfloats", bf16x2},
    {Op::sub, "tw_sub_bfloats", bf16x2},
    {Op::min, "tw_min_bfloats", bf16x2},
    {Op::max, "tw_max_bfloats", bf16x2},
    {Op::exp2, "tw_fast_exp2($0)", f32, "fast"},
    {Op::exp, "tw_fast_exp2(1.442695041f * ($0))", f32, "fast"},
    {Op::exp10, "__exp10f($0)", f32, "fast"},
    {Op::log, "__logf($0)", f32, "fast"},
    {Op::log2, "__log2f($0)", f32, "fast"},
    {Op::log10, "__log10f($0)", f32, "fast"},
    {Op::sin, "__sinf($0)", f32, "fast"},
    {Op::cos, "__cosf($0)", f32, "fast"},
    {Op::tan, "__tanf($0)", f32, "fast"},
    {Op::fast_rcp, "tw_fast_rcp($0)", f32},
    {Op::ieee_rsqrt, "__frsqrt_rn($0)", f32},
    {Op::ieee_rsqrt, "rsqrt($0)", dtype::f64},

    {Op::sync_vote, "__syncthreads_count($0)", any, "count"},
    {Op::sync_vote, "__syncthreads_and($0)", any, "and"},
    {Op::sync_vote, "__syncthreads_or($0)", any, "or"},
    {Op::barrier_arrive, "tw_barrier_arrive($0, $1)"},
    {Op::sync_grid, "tw_sync_grid()"},
    {Op::vote, "__any_sync($0, $1)", any, "any"},
    {Op::vote, "__all_sync($0, $1)", any, "all"},
    {Op::vote, "__ballot_sync($0, $1)", any, "ballot"},
    {Op::vote, "__match_any_sync($0, $1)", any, "match_any"},
    {Op::vote, "tw_match_all($0, $1)", any, "match_all"},
    {Op::active_mask, "__activemask()"},
    {Op::elect, "tw_elect()"},
    {Op::hidden, "tw_hidden($0)", dtype::i32},
    {Op::hidden, "tw_hidden64($0)", dtype::i64},
    {Op::warp_uniform, "__shfl_sync(~0u, $0, 0)", dtype::i32},
    {Op::warp_uniform, "__shfl_sync(~0u, $0, 0)", dtype::u32},

    {Op::cp_async_commit, "tw_cp_async_commit()"},
    {Op::cp_async_wait, "tw_cp_async_wait<$0>()"},
    {Op::cp_async_arrive, "tw_cp_async_arrive(@0)"},
    {Op::mbarrier_init, "tw_mbarrier_init(@0, $1)"},
    {Op::mbarrier_expect, "tw_mbarrier_arrive_expect(@0, $1)", any, attr::arrive},
    {Op::mbarrier_expect, "tw_mbarrier_expect(@0, $1)"},
    {Op::mbarrier_wait, "tw_mbarrier_wait(@0, $1)"},
    {Op::fence_barrier_init, "tw_fence_barrier_init()"},
    {Op::fence_proxy_async, "tw_fence_proxy_async_all()", any, attr::global},
    {Op::fence_proxy_async, "tw_fence_proxy_async()"},
    {Op::prefetch, "tw_prefetch_l1(&0)", any, "l1"},
    {Op::prefetch, "tw_prefetch_uniform(&0)", any, "uniform"},
    {Op::prefetch, "tw_prefetch_l2_normal(&0)", any, "evict_normal"},
    {Op::prefetch, "tw_prefetch_l2_last(&0)", any, "evict_last"},
    {Op::prefetch, "tw_prefetch_l2(&0)"},
    {Op::tma_prefetch_map, "tw_prefetch_map($0)"},
    {Op::bulk_commit, "tw_bulk_commit()"},
    {Op::bulk_wait, "tw_bulk_wait_read<$0>()", any, attr::read},
    {Op::bulk_wait, "tw_bulk_wait<$0>()"},
    {Op::wgmma_fence, "tw_wgmma_fence()"},
    {Op::assembler_fence, "tw_assembler_fence()"},
    {Op::wgmma_commit, "tw_wgmma_commit()"},
    {Op::wgmma_wait, "tw_wgmma_wait<$0>()"},
    {Op::set_max_registers, "tw_grow_registers<$0>()", any, attr::increase},
    {Op::set_max_registers, "tw_shrink_registers<$0>()"},
    {Op::cluster_rank, "tw_cluster_rank()"},
    {Op::cluster_arrive, "tw_cluster_arrive_relaxed()", any, attr::relaxed},
    {Op::cluster_arrive, "tw_cluster_arrive()"},
    {Op::cluster_wait, "tw_cluster_wait()"},
    {Op::pdl_trigger, "tw_pdl_trigger()"},
    {Op::pdl_sync, "tw_pdl_sync()"},
};

// Ops with optional operands: a spelling for each number of them.
constexpr std::pair<Op, std::array<std::string_view, 3>> by_operand_count[] = {
    {Op::sync_threads, {"__syncthreads()", "tw_barrier($0)", "tw_barrier_sync($0, $1)"}},
    {Op::sync_warp, {"__syncwarp()", "__syncwarp($0)"}},
    {Op::mbarrier_arrive, {"", "tw_mbarrier_arrive(@0)", "tw_mbarrier_arrive_at(@0, $1)"}},
};

// The intrinsics that round as asked, for float32 and float64, less the suffix.
struct Rounded {
  Op op;
  std::string_view single, twice;
};
constexpr Rounded rounded_ops[] = {{Op::ieee_add, "__fadd", "__dadd"},   {Op::ieee_sub, "__fsub", "__dsub"},
                                   {Op::ieee_mul, "__fmul", "__dmul"},   {Op::ieee_div, "__fdiv", "__ddiv"},
                                   {Op::ieee_fma, "__fmaf", "__fma"},    {Op::ieee_rcp, "__frcp", "__drcp"},
                                   {Op::ieee_sqrt, "__fsqrt", "__dsqrt"}};

bool has_instruction(const Target& target, Op op) {
  if (info(op).engine == Engine::tma) return target.has_tma;
  if (info(op).engine == Engine::wgmma) return target.has_wgmma;
  switch (op) {
    case Op::mbarrier_expect:
    case Op::mbarrier_wait:
    case Op::fence_barrier_init: return target.has_mbarriers;
    case Op::cluster_rank:
    case Op::cluster_arrive:
    case Op::cluster_wait:
    case Op::remote_store: return target.has_clusters;
    case Op::pdl_trigger:
    case Op::pdl_sync: return target.has_dependent_launch;
    case Op::stmatrix: return target.has_stmatrix;
    default: return true;
  }
}

// An instruction on 16-bit floats. Each operand is a parameter's letter, or the bits of a constant.
struct HalfOp {
  DType type;
  std::string_view name, instruction;
  std::array<std::string_view, 3> operands;
};

// As with float32, ptxas may fuse a float16 product with a sum. Before sm_90, bfloat16 has only the fused form.
constexpr HalfOp half_ops[] = {
    {f16, "add", "add", {"a", "b"}},
    {f16, "sub", "sub", {"a", "b"}},
    {f16, "mul", "mul", {"a", "b"}},
    {f16, "fma", "fma.rn", {"a", "b", "c"}},
    {f16, "min", "min", {"a", "b"}},
    {f16, "max", "max", {"a", "b"}},
    {f16, "abs", "abs", {"a"}},
    {f16, "neg", "neg", {"a"}},
    {bf16, "add", "fma.rn", {"a", "3F80", "b"}},  // a * 1 + b
    {bf16, "sub", "fma.rn", {"b", "BF80", "a"}},  // b * -1 + a
    {bf16, "mul", "fma.rn", {"a", "b", "8000"}},  // a * b + -0
    {bf16, "min", "min", {"a", "b"}},
    {bf16, "max", "max", {"a", "b"}},
    {bf16, "abs", "abs", {"a"}},
    {bf16, "neg", "neg", {"a"}},
};

void define_half_op(Library& library, const HalfOp& row, bool pair) {
  const std::string_view noun = row.type == bf16 ? (pair ? "bfloats" : "bfloat") : (pair ? "halves" : "half");
  const std::string name = format("tw_{}_{}", row.name, noun), tag = type_tag(row.type);
  const std::string type = pair ? "unsigned" : "tw_" + tag, bits = pair ? "unsigned" : "unsigned short";
  Asm call;
  std::vector<std::string> params, slots{call.output(pair ? "=r" : "=h", "result")};
  for (const std::string_view operand : row.operands) {
    if (operand.empty()) break;
    const bool is_param = operand.size() == 1;
    if (is_param) params.push_back(format("{} {}", type, operand));
    const std::string value = is_param ? std::string(operand) : format("0x{}{}", operand, pair ? operand : "");
    slots.push_back(call.input(pair ? "r" : "h", format("({}){}", bits, value)));
  }
  std::ranges::sort(params);
  const std::string text = call.pure(format("{}.{}{} {};", row.instruction, tag, pair ? "x2" : "", join(slots)));
  library.define(name, format("TW_FN {} {}({}) {{\n  {} result;\n  {}\n  return ({})result;\n}}\n", type, name,
                              join(params), bits, text, type));
}

Code shuffle(const Expr& expr, Emitter& emitter) {
  const std::string& kind = expr->attrs.text(attr::kind);
  const bool is_word = expr->type.lanes == 1 && expr->type.bits == 32;
  const std::string name = !is_word          ? "tw_shuffle_" + kind
                           : kind == "index" ? "__shfl_sync"
                                             : "__shfl_" + kind + "_sync";
  return {format("{}({})", name, emitter.texts(expr->args))};
}

// In the stages of a butterfly or a tree, unrolling turns each division into a shift.
bool has_few_divisors(const For& loop) {
  constexpr int64_t most_trips = 16;
  if (as_int(loop.extent).value_or(most_trips + 1) > most_trips) return false;
  bool divides = false;
  walk_exprs(loop.body, [&](const Expr& expr) {
    divides |= (expr->op == Op::floordiv || expr->op == Op::floormod) && uses(expr->args[1], loop.var) &&
               depends_only_on(expr->args[1], {loop.var});
  });
  return divides;
}

// Unrolling a loop that waits for its data gains nothing, and takes a quarter of a GEMM's compile time. But a local
// array stays in registers only if its indices become constants.
bool stays_rolled(const For& loop) {
  Exprs moving{loop.var};
  walk(loop.body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>(); let != nullptr && uses_any(let->value, moving)) moving.push_back(let->var);
  });
  bool indexes_registers = false;
  walk_accesses(loop.body, [&](const Expr& access, Access, Op) {
    indexes_registers = indexes_registers || (access->buffer->scope == Scope::local && uses_any(access, moving));
  });
  return has_op(loop.body, Op::mbarrier_wait) && !indexes_registers;
}

class Cuda final : public Dialect {
 public:
  explicit Cuda(const Target& target) : target_(target) {
    name = "CUDA";
    spellings = cuda_spellings;
    is_gpu = true;
  }

  std::optional<Code> spell(const Expr& expr, Emitter& emitter) const override {
    const Op op = expr->op;
    if (!has_instruction(target_, op)) {
      throw UserError(emitter.span(), "{} does not have the operation {}", target_.arch, op).hint("compile for sm_90a");
    }
    // Hints that mean nothing without the units that they are for.
    if ((op == Op::fence_proxy_async && !target_.has_tma) || (op == Op::tcgen05_fence && !target_.has_tensor_memory) ||
        (op == Op::set_max_registers && !target_.has_register_moves)) {
      return Code{};
    }
    for (const auto& [known, forms] : by_operand_count) {
      if (known == op) return Code{emitter.expand(forms.at(expr->args.size()), expr->args)};
    }
    for (const Rounded& row : rounded_ops) {
      if (row.op != op || is_narrow_float(expr->type)) continue;
      const std::string& rounding = expr->attrs.text(attr::rounding);
      return Code{format("{}_{}({})", expr->type.bits == 64 ? row.twice : row.single,
                         rounding.empty() ? "rn" : rounding, emitter.texts(expr->args))};
    }
    switch (op) {
      case Op::shuffle: return shuffle(expr, emitter);
      case Op::mbarrier_expect:
        if (expr->args.size() > 2) return Code{emitter.expand("tw_mbarrier_expect_at(@0, $1, $2)", expr->args)};
        break;
      case Op::cast:
        if (const DType from = expr->args[0]->type; expr->type == f32 && from.is_integer() && from.bits <= 16)
          return Code{format("tw_from_short({})", emitter.text(expr->args[0]))};
        // In float32, the instruction that takes the value applies the sign for nothing.
        if (const Expr& inner = expr->args[0];
            expr->type == f32 && inner->type == bf16 && (inner->op == Op::abs || inner->op == Op::neg))
          return emitter.code(make_op(inner->op, f32, {make_cast(f32, inner->args[0])}));
        break;
      case Op::check:
        return Code{format("tw_check({}, {})", emitter.text(expr->args[0]),
                           string_literal(failure_message(expr, emitter.span())))};
      default: break;
    }
    if (std::optional<Code> code = spell_packed_op(expr, target_.has_fp8_mma, emitter)) return code;
    for (const auto family : {spell_matrix_op, spell_tensor_op, spell_copy_op, spell_atomic_op}) {
      if (std::optional<Code> code = family(expr, emitter)) return code;
    }
    return std::nullopt;
  }

  std::string pair_conversion(DType element) const override {
    const bool has_float8 = target_.has_fp8_mma && (element == dtype::e4m3 || element == dtype::e5m2);
    return element == dtype::f16 || element == dtype::bf16 || has_float8 ? "tw_pack_" + type_tag(element) : "";
  }

  std::string loop_hint(const For& loop) const override {
    std::string unroll = unroll_pragma(loop);
    if (!unroll.empty()) return unroll;
    return stays_rolled(loop) ? "#pragma unroll 1" : has_few_divisors(loop) ? "#pragma unroll" : "";
  }

 private:
  const Target& target_;
};

std::string kernel_text(const DeviceKernel& device, Emitter& emitter) {
  const Kernel& kernel = device.kernel;
  std::vector<std::string> params;
  for (const KernelParam& param : device.params) params.push_back("\n    " + emitter.declare(param));
  emitter.bind_indices(kernel.block_vars, {"blockIdx.x", "blockIdx.y", "blockIdx.z"});
  emitter.bind_indices(kernel.thread_vars, {"threadIdx.x", "threadIdx.y", "threadIdx.z"});
  emitter.write(kernel.body);

  // ptxas moves registers between warps only if it knows how many each thread starts with.
  const int64_t min_blocks = kernel.attrs.integer(attr::min_blocks, has_op(kernel.body, Op::set_max_registers) ? 1 : 0);
  std::string traits = format("__launch_bounds__({}{})", kernel.threads[0] * kernel.threads[1] * kernel.threads[2],
                              min_blocks > 0 ? format(", {}", min_blocks) : "");
  if (const Ints& cluster = kernel.attrs.integers(attr::cluster); product(cluster) > 1) {
    traits += format(" __cluster_dims__({})", join(cluster));
  }
  // NVRTC learns nothing from the launch bounds, and would test each element of a layout that ends within a stride.
  const std::string bound = format("  __builtin_assume(threadIdx.x < {}u);\n", kernel.threads[0]);
  const bool needs_base = emitter.text().find("smem_base") != std::string::npos;
  return format("\nextern \"C\" __global__ void {} {}({}) {{\n{}{}{}}}\n", traits, device.name, join(params, ","),
                bound, needs_base ? "  const unsigned smem_base = (unsigned)__cvta_generic_to_shared(smem);\n" : "",
                emitter.text());
}

}  // namespace

std::string_view foreign_prelude() { return foreign_text; }

Generated generate(const Function& fn, PassContext& context) {
  const Target& target = context.target;
  SplitFunction split = split_kernels(rewrite_kernels(fn, [](const Kernel& kernel) {
    return lower_random(lower_prints(kernel, {kernel.thread_vars.begin(), kernel.thread_vars.end()}, "printf"));
  }));
  split.names.reserve_identifiers(own_names);
  split.names.reserve_identifiers(math_function_names());
  const bool is_foreign = split.calls_foreign_code || !split.sources.empty();
  if (is_foreign)
    split.names.reserve_identifiers(format("{} float2 float4 double2 int2 int4 uint2 uint4", foreign_text));

  Library library{portable_helpers(), device_helpers, profile_helpers, target.has_fp8_mma ? float8_helpers : "",
                  target.has_elect ? hopper_helpers : ""};
  for (const HalfOp& row : half_ops) {
    for (const bool pair : {false, true}) define_half_op(library, row, pair);
  }
  const Cuda dialect(target);
  Generated result{.host = std::move(split.host)};
  std::string kernels;
  bool has_maps = false, has_shared = false;
  for (const DeviceKernel& device : split.kernels) {
    if (std::ranges::count(result.kernels, device.name) == 0) result.kernels.push_back(device.name);
    if (device.kernel.attrs.has(attr::entry)) continue;
    Emitter emitter(dialect, library, context, device, split.names);
    kernels += kernel_text(device, emitter);
    has_shared = has_shared || emitter.text().find("(smem + ") != std::string::npos;
    for (const KernelParam& param : device.params) has_maps = has_maps || param.argument->op == Op::tensor_map;
  }

  std::string& source = result.source;
  if (is_foreign) source += foreign_text;
  for (const std::string& imported : split.sources) source += imported + "\n\n";
  source += preamble;
  if (has_maps) source += "struct alignas(64) TensorMap { unsigned long long opaque[16]; };\n";
  if (has_shared) source += "extern __shared__ __align__(1024) unsigned char smem[];\n";
  source += library.needed_by(kernels) + kernels;
  return result;
}

}  // namespace tw::cuda
