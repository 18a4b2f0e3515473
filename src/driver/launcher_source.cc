#include "driver/launcher_source.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "backends/common/c_text.h"
#include "driver/architecture_choice.h"
#include "driver/overlap_source.h"
#include "ir/text.h"
#include "ir/visit.h"
#include "runtime/formula.h"
#include "runtime/host_plan.h"
#include "support/error.h"

namespace tw::driver {
namespace {

using runtime::HostPlan;
using runtime::HostStep;
using Kind = HostStep::Kind;
using Words = std::vector<std::string>;

constexpr std::string_view module_text =
#include "runtime/module.h.inc"
    ;
constexpr std::string_view support_text =
#include "runtime/embedded/launch_support.h.inc"
    ;
constexpr std::string_view gpu_text =
#include "runtime/embedded/gpu_module.h.inc"
    ;
constexpr std::string_view hip_text =
#include "runtime/embedded/hip_driver.h.inc"
#include "runtime/embedded/hip_module.h.inc"
    ;
constexpr std::string_view cuda_text =
#include "runtime/embedded/cuda_driver.h.inc"
#include "runtime/embedded/cuda_module.h.inc"
    ;
constexpr std::string_view cpu_text =
#include "runtime/embedded/thread_pool.h.inc"
// The pool comes first.
#include "runtime/embedded/cpu_module.h.inc"
    ;
constexpr std::string_view overlap_text =
#include "runtime/embedded/overlap.h.inc"
#include "runtime/embedded/overlap_races.h.inc"
    ;
constexpr std::string_view library_text =
#include "driver/embedded/library.h.inc"
    ;

// The class that launches for a target, and the headers that define it.
struct DeviceCode {
  std::string_view name, common_text, text;
};

DeviceCode device_code(const Target& target) {
  switch (target.kind) {
    case TargetKind::cuda: return {"CudaModule", gpu_text, cuda_text};
    case TargetKind::hip: return {"HipModule", gpu_text, hip_text};
    case TargetKind::cpu: return {"CpuModule", "", cpu_text};
    case TargetKind::metal: break;
  }
  throw Error(
      "Metal kernels are launched through torch, so they have no C++ launcher and cannot be exported as a library\n"
      "hint: get_kernel_source() gives the shader");
}

// Headers as one text: without the lines by which they refer to each other.
std::string joined(std::initializer_list<std::string_view> headers) {
  std::string result;
  for (std::string_view rest : headers) {
    while (!rest.empty()) {
      const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
      if (!line.starts_with("#pragma once") && !line.starts_with("#include \"")) result += line;
      rest.remove_prefix(line.size());
    }
  }
  return result;
}

// Floats narrower than `float` travel as one.
std::string c_type(DType type) {
  if (type == dtype::handle) return "void*";
  if (type.is_bool()) return "bool";
  if (type.is_float()) return type.bits == 64 ? "double" : "float";
  return format("{}int{}_t", type.is_signed() ? "" : "u", std::max<int>(type.bits, 8));
}

std::string format_literal(runtime::FloatFormat narrow) {
  return format("{{{}, {}, {}, {}, {}}}", narrow.exponent_bits, narrow.mantissa_bits, narrow.largest, narrow.saturates,
                narrow.is_fnuz);
}

std::string converted(DType type, const std::string& value) {
  if (const auto narrow = runtime::float_format(type))
    return format("float(narrow_float({}, {}))", value, format_literal(*narrow));
  if (type.is_integer() && type.bits < 8) throw UserError({}, "a launcher cannot compute with {}", type);
  return type == dtype::handle ? format("(void*)({})", value) : format("{}({})", c_type(type), value);
}

// The value of this type that the 64 bits of `word` hold.
std::string unpacked(DType type, const std::string& word) {
  return converted(type, type.is_float() ? format("std::bit_cast<double>({})", word) : word);
}

// Each {} stands for the next operand.
const char* spelling(const Expr& expr) {
  const bool is_float = expr->args[0]->type.is_float();
  constexpr std::pair<Op, const char*> spellings[] = {{Op::add, "{} + {}"},
                                                      {Op::sub, "{} - {}"},
                                                      {Op::mul, "{} * {}"},
                                                      {Op::div, "{} / {}"},
                                                      {Op::floordiv, "floor_div({}, {})"},
                                                      {Op::floormod, "floor_mod({}, {})"},
                                                      {Op::truncdiv, "{} / divisor({})"},
                                                      {Op::truncmod, "{} % divisor({})"},
                                                      {Op::neg, "-{}"},
                                                      {Op::abs, "magnitude({})"},
                                                      {Op::rsqrt, "1 / std::sqrt(double({}))"},
                                                      {Op::shift_left, "uint64_t({}) << ({} & 63)"},
                                                      {Op::shift_right, "{} >> {}"},
                                                      {Op::bit_and, "{} & {}"},
                                                      {Op::bit_or, "{} | {}"},
                                                      {Op::bit_xor, "{} ^ {}"},
                                                      {Op::eq, "{} == {}"},
                                                      {Op::ne, "{} != {}"},
                                                      {Op::lt, "{} < {}"},
                                                      {Op::le, "{} <= {}"},
                                                      {Op::logical_and, "{} && {}"},
                                                      {Op::logical_or, "{} || {}"},
                                                      {Op::logical_not, "!{}"},
                                                      {Op::select, "{} ? {} : {}"}};
  const bool skips_nan = is_float && !expr->attrs.flag(attr::propagate_nan);
  switch (expr->op) {
    case Op::min: return skips_nan ? "std::fmin({}, {})" : "lesser({}, {})";
    case Op::max: return skips_nan ? "std::fmax({}, {})" : "greater({}, {})";
    case Op::bit_not: return expr->type.is_bool() ? "!{}" : "~{}";
    case Op::cast:
    case Op::reinterpret: return expr->args[0]->type == dtype::handle ? "int64_t({})" : "{}";
    default: break;
  }
  const auto* found = std::ranges::find(spellings, expr->op, &std::pair<Op, const char*>::first);
  TW_CHECK(found != std::end(spellings));
  return found->second;
}

// Writes one function, whose parameters are a function's inputs.
class Writer {
 public:
  explicit Writer(const Exprs& inputs) {
    names_.reserve_identifiers(library_text);
    names_.reserve_identifiers(
        "module launch spec args device stream context call init restrict run run_0 run_1 run_2 run_3 TensorMapElement "
        "frame overlap_variant is_aligned overlaps "
        "narrow_float float_bits set_grid encode_tensor_map fail_launch Launch TensorMap Module CpuModule CudaModule "
        "CpuKernel cubin ptx std int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t");
    for (const Expr& input : inputs) {
      parameters.push_back(format("{} {}", c_type(input->type), name(input)));
      arguments.push_back(name(input));
    }
  }

  std::string value(const Expr& expr) {
    if (expr->op == Op::var) return name(expr);
    if (expr->op == Op::constant) return constant(expr);
    Words operands;
    for (const Expr& arg : expr->args) operands.push_back(value(arg));
    if (const char* function = runtime::math_function(expr->op)) {
      return converted(expr->type, format("std::{}(double({}))", function, join(operands, "), double(")));
    }
    std::string text = spelling(expr);
    size_t at = 0;
    for (const std::string& operand : operands) {
      at = text.find("{}", at);
      text.replace(at, 2, operand);
      at += operand.size();
    }
    return converted(expr->type, text);
  }

  // Writes the variable as this text from now on.
  void spell(const Expr& var, std::string text) { known_[var] = std::move(text); }

  std::string body(const HostPlan& plan) {
    if (plan.multiprocessors) declare(plan.multiprocessors, "module.multiprocessors(context.device)", "  ");
    write(plan.steps, "  ");
    return declarations_ + text_;
  }

  Words parameters, arguments;
  std::string undefinitions;  // of the names taken, since the system's headers define thousands of macros

 private:
  const std::string& name(const Expr& var) {
    if (!known_.contains(var)) undefinitions += format("#undef {}\n", known_[var] = names_.take(var->text));
    return known_[var];
  }

  static std::string constant(const Expr& expr) {
    if (expr->type == dtype::i32 && expr->integer >= 0) return text_of(expr->integer);
    if (!expr->type.is_float()) return converted(expr->type, format("{}u", static_cast<uint64_t>(expr->integer)));
    const double size = std::fabs(expr->real);
    const std::string digits = std::isnan(size)   ? "NAN"
                               : std::isinf(size) ? "INFINITY"
                               : size == 0        ? "0.0"
                                                  : text_of(size);
    return format("{}({}{})", c_type(expr->type), std::signbit(expr->real) ? "-" : "", digits);
  }

  void line(const std::string& indent, const std::string& text) { text_ += indent + text + "\n"; }

  void declare(const Expr& var, const std::string& value, const std::string& indent) {
    if (!known_.contains(var)) declarations_ += format("  {} {};\n", c_type(var->type), name(var));
    line(indent, format("{} = {};", name(var), value));
  }

  void write(const std::vector<HostStep>& steps, const std::string& indent) {
    for (const HostStep& step : steps) {
      const std::string operand = step.value ? value(step.value) : "";
      switch (step.kind) {
        case Kind::assign: declare(step.var, operand, indent); break;
        case Kind::scratch: declare(step.var, format("context.scratch({})", operand), indent); break;
        case Kind::leave: line(indent, "break;"); break;
        case Kind::repeat: line(indent, "continue;"); break;
        case Kind::check: line(indent, format("if (!{}) fail_launch({});", operand, string_literal(step.text))); break;
        case Kind::branch:
        case Kind::loop:
          line(indent, step.kind == Kind::loop ? "while (true) {" : format("if ({}) {{", operand));
          write(step.body, indent + "  ");
          if (!step.otherwise.empty()) line(indent, "} else {");
          write(step.otherwise, indent + "  ");
          line(indent, "}");
          break;
        case Kind::launch: write_launch(step, indent); break;
      }
    }
  }

  void write_launch(const HostStep& step, const std::string& indent) {
    const runtime::Launch& launch = step.launch;
    const std::string inner = indent + "  ";
    line(indent, format("// {}", comment_text(step.text)));
    line(indent, format("if (Launch launch{{.kernel = {}, .block = {{{}}}, .cluster = {{{}}}, .shared_bytes = {},",
                        launch.kernel, join(launch.block), join(launch.cluster),
                        step.value ? format("uint32_t({})", value(step.value)) : text_of(launch.shared_bytes)));
    line(indent,
         format("                  .cooperative = {}, .programmatic = {}}};", launch.cooperative, launch.programmatic));
    line(indent,
         format("    set_grid(launch, {}, {}, {})) {{", value(step.grid[0]), value(step.grid[1]), value(step.grid[2])));
    Words passed;
    for (const runtime::KernelArgument& argument : step.arguments) {
      const std::optional<runtime::FloatFormat> narrow = runtime::float_format(argument.value->type);
      const std::string scalar = value(argument.value);
      passed.push_back(argument.map ? tensor_map(argument, scalar, inner)
                       : narrow     ? format("float_bits({}, {})", scalar, format_literal(*narrow))
                                    : scalar);
    }
    passed.insert(passed.begin(), {"module", "launch"});
    line(inner, format("context.launch({});", join(passed)));
    line(indent, "}");
  }

  std::string tensor_map(const runtime::KernelArgument& argument, const std::string& base, const std::string& indent) {
    const runtime::TensorMapSpec& map = *argument.map;
    Words extents, strides = {"0"};
    for (int i = 0; i < std::ssize(argument.sizes); ++i) {
      (i < map.rank ? extents : strides).push_back(format("uint64_t({})", value(argument.sizes[i])));
    }
    std::string variable = names_.take("map");
    line(indent, format("TensorMap {};", variable));
    line(indent, format("encode_tensor_map(module, {{{}, TensorMapElement({}), {}, {{{}}}, {{{}}}, {{{}}}, {}, "
                        "context.device}}, {}, {});",
                        base, static_cast<int>(map.element), map.rank, join(extents), join(strides), join(map.box),
                        map.swizzle_bytes, argument.site, variable));
    return variable;
  }

  Names names_;
  std::unordered_map<Expr, std::string> known_;
  std::string declarations_, text_;
};

std::string variant_source(const Function& host, const Target& target, size_t variant) {
  const Words kernels = runtime::launched_kernels(host);
  std::string declarations, module;
  Words entries;
  if (target.is_gpu()) {
    for (const std::string& kernel : kernels) entries.push_back(string_literal(kernel));
    const std::string ptx = target.kind == TargetKind::cuda ? format("ptx({}), ", variant) : "";
    module = format("Device(binary({}), {}{}, {{{}}})", variant, ptx, string_literal(target.arch), join(entries));
  } else {
    // The label finds the kernel by its symbol, whatever types its definition spells.
    for (const std::string& kernel : kernels) {
      entries.push_back(format("tw_kernel_{}_{}", variant, entries.size()));
      declarations += format("extern \"C\" CpuKernel {} asm({});\n", entries.back(),
                             string_literal(kernel + variant_suffix(variant)));
    }
    module = format("CpuModule(std::vector<CpuKernel*>{{{}}})", join(entries));
  }
  const HostPlan plan = runtime::plan_host(host, kernels);
  Writer writer(plan.inputs);
  writer.parameters.insert(writer.parameters.begin(), "Context& context");
  const std::string body = writer.body(plan);
  return format("{}{}static void run_{}({}) {{\n  static Module& module = *new {};\n{}}}\n\n", writer.undefinitions,
                declarations, variant, join(writer.parameters), module, body);
}

// Each is true for arguments that meet one of `alignment_conditions`.
Exprs alignment_tests(const Function& fn) {
  Exprs tests;
  for (const auto& [param, size, divisor, is_one, strides] : alignment_conditions(fn)) {
    const Expr address = make_op(Op::address_of, dtype::handle, {whole_region(fn.params[param].buffer)});
    const Expr value = make_cast(dtype::i64, size ? size : address);
    tests.push_back(is_one ? equal(value, 1) : equal(value % divisor, 0));
    for (const Expr& stride : strides) tests.back() = logical_and(tests.back(), less_equal(0, stride));
  }
  return tests;
}

// A frame holds each float as the bits of a double.
std::string overlap_test(const runtime::OverlapPlan& plan) {
  Writer writer({});
  for (size_t slot = 0; slot < plan.slots.size(); ++slot) {
    const DType type = plan.slots[slot]->type;
    writer.spell(plan.slots[slot], unpacked(type, format("frame[{}]", slot)));
  }
  Words formulas;
  for (const Expr& formula : plan.formulas) formulas.push_back(writer.value(formula));
  return overlap_source(plan, formulas);
}

// Chooses the variant. Without one for them, the tensors with the bits `declared` may still overlap.
std::string dispatch_source(const std::vector<LibraryPart>& parts, bool tests_overlap, uint64_t declared) {
  const Function& fn = parts[0].hosts[0];
  const runtime::Inputs inputs(fn);
  Writer writer(inputs.vars());
  Words tests = {"true"}, frame;
  for (const Expr& test : alignment_tests(fn)) tests.push_back(writer.value(inputs.resolve(test)));
  for (const Expr& input : inputs.vars()) {
    const std::string value = writer.value(input);
    frame.push_back(input->type.is_float() ? format("std::bit_cast<int64_t>(double({}))", value)
                                           : format("int64_t({})", value));
  }
  writer.parameters.insert(writer.parameters.begin(), "Context&& context");
  writer.arguments.insert(writer.arguments.begin(), "context");
  std::string body = format("  const bool is_aligned = {};\n", join(tests, " &&\n      "));
  if (tests_overlap) body += format("  const int64_t frame[] = {{{}}};\n", join(frame));
  int64_t first_variant = 0;
  for (const LibraryPart& part : parts) {
    const VariantChoices& choices = part.choices;
    const auto run = [&](size_t index) {
      if (choices[index] >= 0)
        return format("return run_{}({});", first_variant + choices[index], join(writer.arguments));
      return format(
          "fail_launch(\"this library was built for tensors {}\");",
          index < 2 || choices[2] >= 0 ? "whose addresses and rows are aligned to 16 bytes" : "that do not overlap");
    };
    Words lines = {"if (is_aligned) " + run(0), run(1)};
    if (tests_overlap) {
      lines.insert(lines.begin(), {format("const bool overlaps = (overlap_variant(frame) & {}u) != 0;",
                                          choices[2] >= 0 ? any_overlap : ~declared),
                                   "if (overlaps && is_aligned) " + run(2), "if (overlaps) " + run(3)});
    }
    body += parts.size() == 1
                ? format("  {}\n", join(lines, "\n  "))
                : format("  if (tw::runtime::architecture(context.device) == {}) {{  // {}\n    {}\n  }}\n",
                         &part - parts.data(), part.target.arch, join(lines, "\n    "));
    first_variant += std::ssize(part.hosts);
  }
  return format("static void run({}) {{\n{}}}\n", join(writer.parameters), body);
}

std::string call_prototype(Words parameters, const Target& target, std::string_view prefix = "") {
  if (target.is_gpu()) parameters.emplace_back("void* stream");
  return format("int {}call({})", prefix, parameters.empty() ? "void" : join(parameters));
}

std::string entry_points(const Function& fn, const Target& target, bool chooses) {
  const Exprs inputs = runtime::Inputs(fn).vars();
  const Writer writer(inputs);
  const bool on_gpu = target.is_gpu();
  Words typed = {on_gpu ? "{Device::current_device(), stream}" : "{0, nullptr}"}, packed = {"{device, stream}"};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DType type = inputs[i]->type;
    typed.push_back(runtime::float_format(type) ? converted(type, writer.arguments[i]) : writer.arguments[i]);
    packed.push_back(unpacked(type, format("inputs[{}]", i)));
  }
  const std::string device = on_gpu ? "Device::current_device()" : "0";
  const std::string ready = chooses ? format("architecture({});", device) : device + ";";
  return format(R"(TW_EXPORT int init() {{
  using namespace tw::runtime;
  return guarded([] {{ {} }});
}}
TW_EXPORT {} {{
  using namespace tw::runtime;
  return guarded([&] {{ run({}); }});
}}
TW_EXPORT const char* get_last_error() {{ return tw::runtime::last_error.c_str(); }}

TW_EXPORT int tilewright_format() {{ return {}; }}
TW_EXPORT int tilewright_checks_overlap() {{ return 1; }}
TW_EXPORT const char* tilewright_target() {{ return {}; }}
TW_EXPORT const char* tilewright_function() {{ return {}; }}
TW_EXPORT int tilewright_call(const int64_t* inputs, int device, void* stream) {{
  using namespace tw::runtime;
  return guarded([&] {{ run({}); }});
}}
)",
                ready, call_prototype(writer.parameters, target), join(typed), library_format,
                string_literal(target.arch), string_literal(to_string(fn)), join(packed));
}

std::string describe(const Buffer& buffer) {
  const std::string strides = buffer->strides.empty() ? "contiguous" : format("strides ({})", join(buffer->strides));
  return format("{}: {} ({}), {}", buffer->name, buffer->type, join(buffer->shape), strides);
}

}  // namespace

std::string variant_suffix(size_t variant) { return variant == 0 ? "" : format("_variant{}", variant); }

std::string launcher_source(const Function& fn, const std::vector<LibraryPart>& parts) {
  const Target& target = parts.at(0).target;
  const Function& host = parts[0].hosts.at(0);
  const DeviceCode device = device_code(target);
  const runtime::OverlapPlan overlap = runtime::plan_overlap(fn, target, {}, runtime::OverlapDetail::accesses);
  std::string text =
      format("// The launcher of {}, in C++20. Its own code is at the end.\n\n", comment_text(host.name));
  text += joined({module_text, support_text, device.common_text, device.text, overlap.has_work() ? overlap_text : ""});
  text += format("namespace tw::runtime {{\nusing Device = {};\n}}\n", device.name);
  text += joined({library_text}) + "\nnamespace tw::runtime {\n\n";
  if (overlap.has_work()) text += overlap_test(overlap);
  std::vector<Target> targets;
  targets.reserve(parts.size());
  for (const LibraryPart& part : parts) targets.push_back(part.target);
  const bool chooses = parts.size() > 1 || !target.is_gpu();  // a GPU's driver refuses foreign code by itself
  if (chooses) text += architecture_choice_source(targets);
  size_t variant = 0;
  for (const LibraryPart& part : parts) {
    for (const Function& each : part.hosts) text += variant_source(each, part.target, variant++);
  }
  text += dispatch_source(parts, overlap.has_work(), declared_overlap(fn));
  return text + "\n}  // namespace tw::runtime\n\n" + entry_points(host, target, chooses);
}

std::string prefixed_entry_points(const Function& fn, const Target& target, const std::string& prefix) {
  Writer writer(runtime::Inputs(fn).vars());
  if (target.is_gpu()) writer.arguments.emplace_back("stream");
  return format(R"(
TW_EXPORT int {0}init() {{ return init(); }}
TW_EXPORT {1} {{ return call({2}); }}
TW_EXPORT const char* {0}get_last_error() {{ return get_last_error(); }}
)",
                prefix, call_prototype(writer.parameters, target, prefix), join(writer.arguments));
}

std::string launcher_header(const Function& fn, const std::vector<Target>& targets, const std::string& prefix) {
  const Target& target = targets.at(0);
  std::string tensors;
  for (const Param& param : fn.params) {
    if (param.buffer) tensors += format("//   {}\n", comment_text(describe(param.buffer)));
  }
  const char* where = target.is_gpu() ? "The work goes on `stream`, on the current device, and is not waited for."
                                      : "The work is done when it returns.";
  return format(R"(// The kernel {}, compiled for {} by Tilewright (library format {}).
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

// Checks that this machine can run the kernel. Like `{}call`, gives 0 on success.
int {}init(void);

// The caller allocates every tensor, outputs too; their sizes are not checked.
{}// {}
{};

// Why this thread's last call failed.
const char* {}get_last_error(void);

#ifdef __cplusplus
}}
#endif
)",
                comment_text(fn.name), arch_names(targets), library_format, prefix, prefix, tensors, where,
                call_prototype(Writer(runtime::Inputs(fn).vars()).parameters, target, prefix), prefix);
}

}  // namespace tw::driver
