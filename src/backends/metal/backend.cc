// The source follows Apple's "Metal Shading Language Specification", and torch.mps's way of passing arguments.
#include "backends/metal/backend.h"

#include <algorithm>

#include "analysis/threads.h"
#include "backends/common/c_types.h"
#include "backends/common/plain_gpu.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw::metal {
namespace {

constexpr std::string_view device_helpers =
#include "backends/metal/embedded/device.h.inc"
    ;
// Safe math, which torch asks for, fuses operations only within a statement.
constexpr std::string_view preamble =
    "#include <metal_stdlib>\nusing namespace metal;\n#define TW_FN static inline __attribute__((always_inline))\n"
    "#define TW_UNFUSED\n";

constexpr std::string_view own_names = R"(
  blockIdx threadIdx metal main kernel vertex fragment device constant thread threadgroup threadgroup_imageblock ray_data
  object_data visible patch tensor as_type half bfloat uchar ushort uint ulong size_t ptrdiff_t uint3 uint4 float2 float4 int2
  int4 uint2 MAXHALF HUGE_VALH HALF_MAX HALF_MIN M_PI_F M_E_F M_PI_H M_E_H M_LN2_F M_LOG2E_F M_SQRT2_F)";

constexpr size_t most_buffers = 31;

constexpr DType f16 = dtype::f16, f32 = dtype::f32;

constexpr Spelling metal_spellings[] = {
    {Op::fma, "tw_fma_half($0, $1, $2)", f16},
    {Op::ieee_fma, "tw_fma_half($0, $1, $2)", f16},
    // `%` is undefined for a negative operand.
    {Op::truncmod, "tw_truncmod<signed char>($0, $1)", dtype::i4},
    {Op::truncmod, "tw_truncmod<signed char>($0, $1)", dtype::i8},
    {Op::truncmod, "tw_truncmod<short>($0, $1)", dtype::i16},
    {Op::truncmod, "tw_truncmod<int>($0, $1)", dtype::i32},
    {Op::truncmod, "tw_truncmod<long>($0, $1)", dtype::i64},
    {Op::exp, "metal::fast::exp($0)", f32, "fast"},
    {Op::exp2, "metal::fast::exp2($0)", f32, "fast"},
    {Op::exp10, "metal::fast::exp10($0)", f32, "fast"},
    {Op::log, "metal::fast::log($0)", f32, "fast"},
    {Op::log2, "metal::fast::log2($0)", f32, "fast"},
    {Op::log10, "metal::fast::log10($0)", f32, "fast"},
    {Op::sin, "metal::fast::sin($0)", f32, "fast"},
    {Op::cos, "metal::fast::cos($0)", f32, "fast"},
    {Op::tan, "metal::fast::tan($0)", f32, "fast"},
    {Op::ieee_rsqrt, "metal::precise::rsqrt($0)", f32},
};

constexpr std::string_view exact_functions[] = {"fabs", "floor", "ceil", "trunc",    "rint", "round",
                                                "fma",  "fmin",  "fmax", "copysign", "ldexp"};
constexpr std::string_view missing_functions[] = {"erf", "log1p", "hypot", "nextafter"};

struct Lack {
  Op op;
  std::string_view what, way_out;
};

constexpr std::string_view other_target = "debug the kernel with target=\"cpu\"";
constexpr Lack lacks[] = {{Op::print, "T.print", other_target},
                          {Op::check, "assertions in kernels", other_target},
                          {Op::rng_init, "cuRAND generators", "pass a tensor of random numbers"},
                          {Op::rng_next, "cuRAND generators", "pass a tensor of random numbers"}};

void refuse_type(DType type, std::string_view owner) {
  if (type.element() == dtype::f64) throw UserError({}, "Metal has no float64, which {} is", owner).hint("use float32");
  if (type == dtype::handle) {
    throw UserError({}, "Metal has no pointers without an address space, which {} is", owner).hint("pass a tensor");
  }
}

// Changes nothing. It runs before planning, so that the message names what the user wrote.
Function refuse_what_metal_lacks(const Function& fn, PassContext& /*context*/) {
  rewrite_in_kernels(fn, [](const Stmt& stmt, const Analyzer&, const Kernel&) {
    if (const auto* store = stmt.as<Store>()) refuse_type(store->buffer->type, store->buffer->name);
    if (const auto* let = stmt.as<Let>()) refuse_type(let->var->type, let->var->text);
    if (const auto* alloc = stmt.as<Alloc>()) {
      refuse_type(alloc->buffer->type, alloc->buffer->name);
      const Expr& pointer = alloc->pointer;
      if (pointer && (pointer->op != Op::address_of || pointer->args[0]->buffer->scope != alloc->buffer->scope)) {
        refuse_type(dtype::handle, "the base of " + alloc->buffer->name);
      }
    }
    for_each_operand(stmt, [](const Expr& operand) {
      walk(operand, [](const Expr& expr) {
        for (const auto& [op, what, way_out] : lacks) {
          if (op == expr->op) throw UserError({}, "Metal has no {}", what).hint("{}", way_out);
        }
        if (expr->buffer) return refuse_type(expr->buffer->type, expr->buffer->name);
        const bool computes_pointer = expr->op == Op::var || expr->op == Op::cast || expr->op == Op::reinterpret;
        if (expr->type != dtype::handle || computes_pointer) {
          refuse_type(expr->type, expr->op == Op::var ? expr->text : "a value on this line");
        }
      });
    });
    return std::nullopt;
  });
  return fn;
}

class Metal final : public PlainGpu {
 public:
  Metal() {
    name = "Metal";
    spellings = metal_spellings;
    widest_float = f32;
    address_spaces = {"device ", "threadgroup ", "thread ", "thread "};
  }

  std::string math_function(std::string_view function, DType /*type*/) const override {
    if (std::ranges::count(missing_functions, function) != 0) return format("tw_{}", function);
    return format("metal::{}{}", std::ranges::count(exact_functions, function) != 0 ? "" : "precise::", function);
  }

  std::string_view foreign_type(DType type) const override {
    return type == f16 ? "half" : type == dtype::bf16 ? "bfloat" : type.lanes > 1 ? foreign_c_type(type) : "";
  }

 private:
  // Only words have atomics, and only with the relaxed order. Floats can be added in device memory.
  std::string native(const Atomic& atomic) const override {
    const auto& [action, type, scope, order] = atomic;
    const bool adds_float = type == f32 && action == "add" && scope == Scope::global;
    if ((type != dtype::i32 && type != dtype::u32 && !adds_float) || order != "relaxed") return {};
    const std::string at = format("({}metal::atomic_{}*)at", address_spaces[static_cast<size_t>(scope)],
                                  adds_float           ? "float"
                                  : type == dtype::i32 ? "int"
                                                       : "uint");
    constexpr std::string_view relaxed = "metal::memory_order_relaxed";
    if (action == "load") return format("metal::atomic_load_explicit({}, {})", at, relaxed);
    if (action == "swap") {
      return format("metal::atomic_compare_exchange_weak_explicit({}, &expected, value, {}, {})", at, relaxed, relaxed);
    }
    return format("metal::atomic_{}{}_explicit({}, value, {})", action == "store" ? "" : "fetch_", action, at, relaxed);
  }

  // The specification has products only of matrices of one type, and the sum needs float32.
  std::string multiply(const MmaTypes& types, int64_t /*k*/, Emitter& /*emitter*/) const override {
    const auto convert = [](std::string_view way, DType type) {
      return is_narrow_float(type) ? format("tw_{}_{}", way, type_tag(type)) : "";
    };
    return format(
        "metal::simdgroup_matrix<float, 8, 8> left, right, sum;\n"
        "  for (int i = 0; i < 2; ++i) {{\n"
        "    left.thread_elements()[i] = {}(a[i]);\n"
        "    right.thread_elements()[i] = {}(b[i]);\n"
        "    sum.thread_elements()[i] = {}(c[i]);\n"
        "  }}\n"
        "  metal::simdgroup_multiply_accumulate(sum, left, right, sum);\n"
        "  for (int i = 0; i < 2; ++i) c[i] = {}(sum.thread_elements()[i]);",
        convert("from", types.a), convert("from", types.b), convert("from", types.c), convert("to", types.c));
  }
};

// torch binds a Python number as a 64-bit integer or a float.
DType passed_as(DType scalar) { return scalar.is_float() ? f32 : dtype::i64; }

std::optional<Block> as_torch_passes_them(const Stmt& stmt) {
  const Expr launch = call_of(stmt, Op::launch);
  if (!launch) return std::nullopt;
  Exprs args = launch->args;
  for (auto arg = args.begin() + 3; arg != args.end(); ++arg) {
    if ((*arg)->type != dtype::handle) *arg = make_cast(passed_as((*arg)->type), *arg);
  }
  return Block{make_stmt(stmt.span(), Eval{with_args(launch, args)})};
}

std::string kernel_text(const DeviceKernel& device, Emitter& emitter) {
  if (device.params.size() > most_buffers) {
    throw UserError(device.span, "the kernel takes {} tensors, scalars and sizes, and Metal allows {}",
                    device.params.size(), most_buffers)
        .hint("make some sizes static, or split the kernel");
  }
  std::string params;
  for (size_t i = 0; i < device.params.size(); ++i) {
    const KernelParam& param = device.params[i];
    std::string declaration = emitter.declare(param);
    if (param.var) {
      const Expr passed = make_var(format("tw_argument{}", i), passed_as(param.var->type));
      const Expr conversion = make_op(Op::cast, param.var->type, {passed});
      const std::string convert =
          emitter.define_function(format("tw_{}_argument", type_tag(param.var->type)), conversion);
      emitter.line(format("const {} = {}({});", declaration, convert, passed->text));
      declaration = format("constant {}& {}", emitter.type(passed->type), passed->text);
    }
    params += format("\n    {} [[buffer({})]],", declaration, i);
  }
  const Kernel& kernel = device.kernel;
  if (kernel.attrs.integer(attr::shared_bytes) > 0) {
    emitter.line(format("threadgroup uint4 tw_shared[{}];", ceil_div(kernel.attrs.integer(attr::shared_bytes), 16)));
    emitter.line("threadgroup unsigned char* const smem = (threadgroup unsigned char*)tw_shared;");
  }
  PlainGpu::write_body(kernel, {"blockIdx.x", "blockIdx.y", "blockIdx.z"},
                       {"threadIdx.x", "threadIdx.y", "threadIdx.z"}, emitter);
  return format(
      "\n[[max_total_threads_per_threadgroup({})]] kernel void {}({}\n"
      "    uint3 blockIdx [[threadgroup_position_in_grid]], uint3 threadIdx [[thread_position_in_threadgroup]]) "
      "{{\n{}}}\n",
      kernel.threads[0] * kernel.threads[1] * kernel.threads[2], device.name, params, emitter.text());
}

// Metal's `long` has 64 bits, and it has no `long long`. Comments and directives, which may hold users' text, are kept.
std::string with_single_longs(std::string_view source) {
  std::string result;
  bool is_code = true;
  for (size_t at = 0; at < source.size();) {
    const size_t end = std::min(source.find_first_of(" \n(){}[]<>,;:*&|^+-=?/%!~", at), source.size());
    std::string_view word = source.substr(at, std::max<size_t>(end - at, 1));
    is_code = word == "\n" || (is_code && word[0] != '#' && !source.substr(at).starts_with("//"));
    at += word.size();
    if (is_code && word == "long" && result.ends_with("long ")) {
      result.pop_back();
      continue;
    }
    if (is_code && word[0] >= '0' && word[0] <= '9' && word.ends_with("ll")) word.remove_suffix(1);
    result += word;
  }
  return result;
}

Generated generate(const Function& fn, PassContext& context) {
  SplitFunction split = split_kernels(fn);
  split.names.reserve_identifiers(own_names);
  std::string head(preamble);
  for (const std::string& imported : split.sources) head += imported + "\n\n";
  Library library{portable_helpers(), plain_gpu_helpers(), device_helpers};
  Generated result = Metal().generate(std::move(split), library, context, &kernel_text);
  result.host = rewrite(result.host, [](const Stmt& stmt) { return as_torch_passes_them(stmt); });
  result.source = head + with_single_longs(result.source);
  return result;
}

}  // namespace

Backend backend() {
  std::vector<Phase> phases = plain_gpu_phases();
  std::vector<Pass>& first = phases.front().passes;
  first.insert(first.begin(), {"RefuseWhatMetalLacks", refuse_what_metal_lacks});
  return {std::move(phases), generate};
}

}  // namespace tw::metal
