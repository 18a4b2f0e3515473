// The CPU's spelling: C++ for GCC and Clang, with their built-in functions and vector extensions.
#include <algorithm>

#include "backends/common/c_types.h"
#include "backends/common/diagnostics.h"
#include "backends/common/emitter.h"
#include "backends/cpu/passes.h"
#include "ir/reduction.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw::cpu {
namespace {

constexpr std::string_view cpu_helpers =
#include "backends/cpu/embedded/gemm.h.inc"
#include "backends/cpu/embedded/math.h.inc"
#include "backends/cpu/embedded/simd.h.inc"
#include "backends/cpu/embedded/system.h.inc"
    ;
constexpr std::string_view foreign_text =
#include "backends/cpu/embedded/foreign.h.inc"
    ;
constexpr std::string_view preamble =
    "#define TW_FN static inline __attribute__((always_inline))\n#define TW_MEMCPY __builtin_memcpy\n"
    "#define TW_MEMBER\n#define TW_MATH(name) __builtin_##name\n";
constexpr std::string_view own_names = "block_x block_y block_z fesetround fegetround fflush";

constexpr DType f32 = dtype::f32, f64 = dtype::f64;

// The C library's versions of these would keep a loop from being vectorised.
constexpr Spelling cpu_spellings[] = {
    {Op::exp, "tw_exp($0)", f32},
    {Op::exp2, "tw_exp2($0)", f32},
    {Op::log, "tw_log($0)", f32},
    {Op::log2, "tw_log2($0)", f32},
    {Op::tanh, "tw_tanh($0)", f32},
    {Op::min, "tw_float_min($0, $1)", f32},
    {Op::min, "tw_float_min($0, $1)", f64},
    {Op::max, "tw_float_max($0, $1)", f32},
    {Op::max, "tw_float_max($0, $1)", f64},
    {Op::rsqrt, "(1 / __builtin_sqrtf($0))", f32},
    {Op::rsqrt, "(1 / __builtin_sqrt($0))", f64},
    {Op::ieee_rsqrt, "(float)(1 / __builtin_sqrt($0))", f32},
    {Op::ieee_rsqrt, "(1 / __builtin_sqrt($0))", f64},
    {Op::exp10, "__builtin_powf(10, $0)", f32},
    {Op::exp10, "__builtin_pow(10, $0)", f64},
    {Op::prefetch, "__builtin_prefetch(&0, 1)", dtype::none, attr::write},
    {Op::prefetch, "__builtin_prefetch(&0)"},
};

constexpr std::pair<Op, std::string_view> rounded_ops[] = {
    {Op::ieee_add, "a + b"}, {Op::ieee_sub, "a - b"},           {Op::ieee_mul, "a * b"},      {Op::ieee_div, "a / b"},
    {Op::ieee_rcp, "1 / a"}, {Op::ieee_fma, "tw_fma(a, b, c)"}, {Op::ieee_sqrt, "tw_sqrt(a)"}};

// The micro-kernel keeps rows x vectors sums in registers, beside one row of B and one element of A.
struct RegisterBlock {
  int rows, vectors;
};
RegisterBlock register_block(const Target& target) { return {6, target.vector_registers >= 32 ? 4 : 2}; }

Code gemm(const Expr& call, Emitter& emitter) {
  const auto from_end = [](const Exprs& values, size_t back) {
    return as_int(values[values.size() - back]).value_or(0);
  };
  const auto pitch = [&](size_t operand) { return from_end(strides_of(call->args[operand]->buffer), 2); };
  const bool a_turned = call->attrs.flag(attr::transpose_a);
  const Exprs a = region_extents(call->args[0]), c = region_extents(call->args[2]);
  const DType type = call->args[2]->buffer->type;
  const Target& target = emitter.context().target;
  const auto [rows, vectors] = register_block(target);
  return {format("tw_gemm<{}, {}, {}, {}, /*A steps*/ {}, {}, /*C pitch*/ {}>::run<{}, {}, {}, /*B*/ {}, {}>{}",
                 emitter.type(type), target.vector_bytes / type.bytes(), rows, vectors, a_turned ? 1 : pitch(0),
                 a_turned ? pitch(0) : 1, pitch(2), from_end(c, 2), from_end(c, 1), from_end(a, a_turned ? 2 : 1),
                 pitch(1), call->attrs.flag(attr::transpose_b), emitter.expand("(&0, &1, &2, $3)", call->args))};
}

Code atomic(const Expr& call, Emitter& emitter) {
  check_atomic(call, emitter.context().target);
  const std::string& order = call->attrs.text(attr::order);
  const std::string_view model = order.empty() || order == "relaxed" ? "__ATOMIC_RELAXED" : "__ATOMIC_SEQ_CST";
  if (call->op == Op::atomic_load) return {format("tw_atomic_load<{}>{}", model, emitter.expand("(&0)", call->args))};
  const std::string operands = emitter.expand("&0, $1", call->args);
  if (call->op == Op::atomic_store) return {format("tw_atomic_store<{}>({})", model, operands)};
  const std::string& kind = call->attrs.text(attr::kind);
  const DType type = call->args[1]->type, lane = type.element();
  const bool is_contested = call->args[0]->buffer->scope == Scope::global;
  if (is_contested && type == lane && type.is_integer() && (kind == "add" || kind == "or")) {
    return {format("__atomic_fetch_{}({}, {})", kind, operands, model)};
  }
  const std::string combine = emitter.define_function(format("tw_{}_of_{}", kind, type_tag(lane)),
                                                      combination(kind, make_var("a", lane), make_var("b", lane)));
  return {format("tw_atomic<{}, {}, {}, {}>({})", emitter.type(lane), combine, is_contested, model, operands)};
}

class Cpu final : public Dialect {
 public:
  Cpu() {
    name = "the CPU";
    spellings = cpu_spellings;
    math_prefix = "__builtin_";
    signed_overflow_wraps = true;
  }

  std::optional<Code> spell(const Expr& expr, Emitter& emitter) const override {
    for (const auto& [op, formula] : rounded_ops) {
      if (op != expr->op || is_narrow_float(expr->type)) continue;
      const std::string& rounding = expr->attrs.text(attr::rounding);
      return Code{format("tw_rounded<{}, '{}'>([](auto a, auto b, auto c) {{ return {}; }}, {})",
                         emitter.type(expr->type), rounding.empty() ? 'n' : rounding.back(), formula,
                         emitter.texts(expr->args))};
    }
    switch (expr->op) {
      case Op::gemm: return gemm(expr, emitter);
      case Op::atomic:
      case Op::atomic_load:
      case Op::atomic_store: return atomic(expr, emitter);
      case Op::check:
        return Code{format("if (!({})) return tw_fail(smem, {})", emitter.text(expr->args[0]),
                           string_literal(failure_message(expr, emitter.span())))};
      default: return std::nullopt;
    }
  }

  std::string loop_hint(const For& loop) const override {
    if (loop.kind == LoopKind::vectorized) return "#pragma omp simd";
    const int64_t factor = loop.kind == LoopKind::unrolled ? loop.attrs.integer(attr::factor) : 0;
    return factor > 0 ? format("#pragma GCC unroll {}", std::min<int64_t>(factor, 256)) : "";
  }
};

// A block is a function of its own, so that `return` ends it and `__restrict__` holds throughout.
std::string kernel_text(const DeviceKernel& device, Emitter& emitter) {
  if (device.kernel.attrs.has(attr::entry)) {
    throw UserError(device.span, "the CPU target cannot run the CUDA kernel {}", device.name)
        .hint("run it on this machine with execution_backend=\"simulator\"");
  }
  std::string params, args;
  for (size_t i = 0; i < device.params.size(); ++i) {
    params += format("\n    {},", emitter.declare(device.params[i]));
    args += format("tw_argument{{args[{}]}}, ", i);
  }
  emitter.bind_indices(device.kernel.block_vars, {"block_x", "block_y", "block_z"});
  emitter.write(device.kernel.body);
  return format(R"(
static __attribute__((noinline)) void tw_block_of_{}({}
    int block_x, int block_y, int block_z, unsigned char* __restrict__ smem) {{
{}}}

extern "C" void {}(void** args, long long first, long long end, const unsigned* grid, void* workspace) {{
  for (long long block = first; block < end && !*(const char**)workspace; ++block) {{
    const long long row = block / grid[0];
    tw_block_of_{}({}block % grid[0], row % grid[1], row / grid[1], (unsigned char*)workspace);
  }}
}}
)",
                device.name, params, emitter.text(), device.name, device.name, args);
}

}  // namespace

Generated generate(const Function& fn, PassContext& context) {
  SplitFunction split = split_kernels(fn);
  split.names.reserve_identifiers(own_names);
  const bool is_foreign = split.calls_foreign_code || !split.sources.empty();
  if (is_foreign) split.names.reserve_identifiers(foreign_text);
  Library library{portable_helpers(), cpu_helpers};
  const Cpu dialect;
  Generated result{.host = std::move(split.host)};
  std::string kernels;
  for (const DeviceKernel& device : split.kernels) {
    Emitter emitter(dialect, library, context, device, split.names);
    kernels += kernel_text(device, emitter);
    result.kernels.push_back(device.name);
  }
  std::string foreign(is_foreign ? foreign_text : "");
  result.source = std::string(preamble) + library.needed_by(foreign + kernels) + foreign;
  for (const std::string& imported : split.sources) result.source += imported + "\n\n";
  result.source += kernels;
  return result;
}

}  // namespace tw::cpu
