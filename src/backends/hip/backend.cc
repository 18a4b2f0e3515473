#include "backends/hip/backend.h"

#include <algorithm>

#include "backends/common/c_types.h"
#include "backends/common/diagnostics.h"
#include "backends/common/plain_gpu.h"
#include "backends/common/random.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw::hip {
namespace {

constexpr std::string_view preamble =
#include "backends/hip/embedded/preamble.h.inc"
    ;
constexpr std::string_view device_helpers =
#include "backends/hip/embedded/device.h.inc"
    ;
constexpr std::string_view foreign_text =
#include "backends/hip/embedded/foreign.h.inc"
    ;
constexpr std::string_view own_names = "blockIdx threadIdx blockDim gridDim warpSize";

constexpr DType f16 = dtype::f16, f32 = dtype::f32;

constexpr Spelling hip_spellings[] = {
    {Op::fma, "tw_fma_half($0, $1, $2)", f16},
    {Op::ieee_fma, "tw_fma_half($0, $1, $2)", f16},
    {Op::exp2, "__builtin_amdgcn_exp2f($0)", f32, "fast"},
    {Op::exp, "__builtin_amdgcn_exp2f(1.442695041f * ($0))", f32, "fast"},
    {Op::exp10, "__builtin_amdgcn_exp2f(3.321928095f * ($0))", f32, "fast"},
    {Op::log2, "__builtin_amdgcn_logf($0)", f32, "fast"},
    {Op::log, "(0.6931471806f * __builtin_amdgcn_logf($0))", f32, "fast"},
    {Op::log10, "(0.3010299957f * __builtin_amdgcn_logf($0))", f32, "fast"},
    {Op::rsqrt, "__builtin_amdgcn_rsqf($0)", f32, "fast"},
    {Op::rsqrt, "(1 / tw_sqrt_f32($0))", f32},
    {Op::rsqrt, "(1 / tw_sqrt_f64($0))", dtype::f64},
    {Op::ieee_rsqrt, "(float)(1 / tw_sqrt_f64($0))", f32},
    {Op::fast_rcp, "__builtin_amdgcn_rcpf($0)", f32},
};

// What any compiler turns into instructions by itself. The rest is in ROCm's device library, which hiprtc links.
constexpr std::string_view built_in[] = {"fabs",  "floor", "ceil", "trunc", "rint",
                                         "round", "fma",   "fmin", "fmax",  "copysign"};
// Clang has these at full precision from version 18 on, and then needs no library.
constexpr std::string_view built_in_lately[] = {"exp_f32",   "exp2_f32", "log_f32", "log2_f32",
                                                "log10_f32", "sqrt_f32", "sqrt_f64"};
constexpr std::string_view two_operands[] = {"pow", "fmod", "atan2", "hypot", "nextafter", "ldexp"};

std::string library_function(std::string_view function, DType type) {
  const std::string full = format("{}_f{}", function, +type.bits);
  const std::string_view c_type = scalar_c_type(type);
  const bool is_binary = std::ranges::count(two_operands, function) != 0;
  const std::string params =
      format("{} x{}", c_type, is_binary ? format(", {} y", function == "ldexp" ? "int" : c_type) : "");
  const auto calling = [&](const std::string& callee) {
    return format("TW_FN {} tw_{}({}) {{ return {}({}); }}\n", c_type, full, params, callee, is_binary ? "x, y" : "x");
  };
  std::string text =
      format("extern \"C\" __device__ {} __ocml_{}({});\n{}", c_type, full, params, calling("__ocml_" + full));
  if (std::ranges::count(built_in_lately, full) == 0) return text;
  return format("#if __clang_major__ >= 18\n{}#else\n{}#endif\n",
                calling(format("__builtin_{}{}", function, type.bits == 64 ? "" : "f")), text);
}

void declare_device_library(Library& library) {
  for_each_identifier(math_function_names(), [&](std::string_view function) {
    for (const DType type : {f32, dtype::f64}) {
      library.define(format("tw_{}_f{}", function, +type.bits), library_function(function, type));
    }
  });
}

// One instruction of 16 x 16 x k, and how it wants a lane's part of each input. See "Matrix Arithmetic Instructions"
// in AMD's CDNA guides.
struct Mfma {
  DType input;
  bool needs_gfx942;
  int64_t k;
  std::string_view name, operand;
};

constexpr Mfma instructions[] = {
    {f16, false, 16, "f32_16x16x16f16", "tw_halves"},    {dtype::bf16, false, 16, "f32_16x16x16bf16_1k", "tw_shorts"},
    {f32, false, 4, "f32_16x16x4f32", "float"},          {dtype::tf32, false, 4, "f32_16x16x4f32", "float"},
    {dtype::i8, true, 32, "i32_16x16x32_i8", "long"},    {dtype::i8, false, 16, "i32_16x16x16i8", "int"},
    {dtype::e4m3fnuz, true, 32, "f32_16x16x32", "long"}, {dtype::e5m2fnuz, true, 32, "f32_16x16x32", "long"},
};

class Hip final : public PlainGpu {
 public:
  explicit Hip(const Target& target) : target_(target) {
    name = "HIP";
    spellings = hip_spellings;
    math_prefix = "__builtin_";
  }

  std::optional<Code> spell(const Expr& expr, Emitter& emitter) const override {
    if (expr->op != Op::check) return PlainGpu::spell(expr, emitter);
    return Code{
        format("tw_check({}, {})", emitter.text(expr->args[0]), string_literal(failure_message(expr, emitter.span())))};
  }

  std::string math_function(std::string_view function, DType type) const override {
    const bool is_built_in = std::ranges::count(built_in, function) != 0;
    return is_built_in ? Dialect::math_function(function, type) : format("tw_{}_f{}", function, +type.bits);
  }

  std::string_view foreign_type(DType type) const override {
    return type.lanes == 1 && type.bits == 16 ? foreign_c_type(type) : std::string_view();
  }

 private:
  std::string native(const Atomic& atomic) const override {
    const auto& [action, type, scope, order] = atomic;
    std::string model = "__ATOMIC_" + std::string(order);
    std::ranges::transform(model, model.begin(), [](char c) { return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c; });
    const std::string_view among = scope == Scope::global ? "__HIP_MEMORY_SCOPE_AGENT" : "__HIP_MEMORY_SCOPE_WORKGROUP";
    if (type.lanes > 1 || type.bits < 32 || (type.is_float() && action != "add")) return {};
    if (action == "load") return format("__hip_atomic_load(at, {}, {})", model, among);
    if (action == "swap") {
      return format("__hip_atomic_compare_exchange_strong(at, &expected, value, {}, __ATOMIC_RELAXED, {})", model,
                    among);
    }
    return format("__hip_atomic_{}{}(at, value, {}, {})", action == "store" ? "" : "fetch_", action, model, among);
  }

  // The operands change places, which transposes the product: target/mma.cc says why.
  std::string multiply(const MmaTypes& types, int64_t k, Emitter& emitter) const override {
    const auto* row = std::ranges::find_if(instructions, [&](const Mfma& mfma) {
      return mfma.input == types.a && (target_.has_fp8_mma || !mfma.needs_gfx942);
    });
    TW_CHECK(row != std::end(instructions));
    const auto tag = [](DType type) {
      return type == dtype::e4m3fnuz ? "_fp8" : type == dtype::e5m2fnuz ? "_bf8" : "";
    };
    const bool is_narrow = is_narrow_float(types.c);
    const std::string_view widen = is_narrow ? "tw_from_f16" : "", narrow = is_narrow ? "tw_to_f16" : "";
    return format(
        "{} sum = {{{}(c[0]), {}(c[1]), {}(c[2]), {}(c[3])}};\n"
        "  for (int i = 0; i < {}; i += {}) {{\n"
        "    sum = __builtin_amdgcn_mfma_{}{}{}(tw_gather<{}>(b + i), tw_gather<{}>(a + i), sum, 0, 0, 0);\n"
        "  }}\n"
        "  for (int i = 0; i < 4; ++i) c[i] = ({}){}(sum[i]);",
        types.c.is_float() ? "tw_floats" : "tw_ints", widen, widen, widen, widen, k / 4, row->k / 4, row->name,
        tag(types.b), tag(types.a), row->operand, row->operand, emitter.type(types.c), narrow);
  }

  const Target& target_;
};

std::string kernel_text(const DeviceKernel& device, Emitter& emitter) {
  const Kernel& kernel = device.kernel;
  std::vector<std::string> params;
  params.reserve(device.params.size());
  for (const KernelParam& param : device.params) params.push_back("\n    " + emitter.declare(param));
  PlainGpu::write_body(
      kernel,
      {"__builtin_amdgcn_workgroup_id_x()", "__builtin_amdgcn_workgroup_id_y()", "__builtin_amdgcn_workgroup_id_z()"},
      {"__builtin_amdgcn_workitem_id_x()", "__builtin_amdgcn_workitem_id_y()", "__builtin_amdgcn_workitem_id_z()"},
      emitter);
  return format("\nextern \"C\" __global__ void __launch_bounds__({}) {}({}) {{\n{}}}\n",
                kernel.threads[0] * kernel.threads[1] * kernel.threads[2], device.name, join(params, ","),
                emitter.text());
}

Generated generate(const Function& fn, PassContext& context) {
  SplitFunction split = split_kernels(rewrite_kernels(fn, [](const Kernel& kernel) {
    return lower_random(lower_prints(kernel, {kernel.thread_vars.begin(), kernel.thread_vars.end()}, "tw_printf"));
  }));
  split.names.reserve_identifiers(own_names);
  std::string head(preamble);
  if (split.calls_foreign_code || !split.sources.empty()) {
    split.names.reserve_identifiers(foreign_text);
    head += foreign_text;
  }
  for (const std::string& imported : split.sources) head += imported + "\n\n";
  Library library{portable_helpers(), plain_gpu_helpers(), device_helpers};
  declare_device_library(library);
  Generated result = Hip(context.target).generate(std::move(split), library, context, &kernel_text);
  result.source.insert(0, head);
  return result;
}

}  // namespace

std::string foreign_prelude() { return std::string(preamble) + std::string(foreign_text); }

Backend backend() { return {plain_gpu_phases(), generate}; }

}  // namespace tw::hip
