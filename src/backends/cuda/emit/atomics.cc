// Atomics: one instruction where PTX has it, else a compare-and-swap loop on the word around the element.
#include <algorithm>

#include "backends/common/c_types.h"
#include "backends/cuda/emit/instructions.h"
#include "ir/reduction.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

struct NativeAtomic {
  std::string_view kind;
  DType type;
  std::string_view spelling;
  bool Target::*needs = nullptr;
  bool global_only = false;
};

constexpr NativeAtomic native_atomics[] = {
    {"add", dtype::i32, "add.u32"},  // only the unsigned form of an increment is summed over the warp first
    {"add", dtype::u32, "add.u32"},
    {"add", dtype::i64, "add.u64"},
    {"add", dtype::u64, "add.u64"},
    {"add", dtype::f32, "add.f32"},
    {"add", dtype::tf32, "add.f32"},
    {"add", dtype::f64, "add.f64"},
    {"add", dtype::f16, "add.noftz.f16"},
    {"add", dtype::f16.with_lanes(2), "add.noftz.f16x2"},
    {"add", dtype::bf16, "add.noftz.bf16", &Target::has_bfloat16_atomics},
    {"add", dtype::bf16.with_lanes(2), "add.noftz.bf16x2", &Target::has_bfloat16_atomics},
    {"add", dtype::f32.with_lanes(2), "add.v2.f32", &Target::has_wide_atomics, true},
    {"add", dtype::f32.with_lanes(4), "add.v4.f32", &Target::has_wide_atomics, true},
    {"min", dtype::i32, "min.s32"},
    {"min", dtype::u32, "min.u32"},
    {"min", dtype::i64, "min.s64"},
    {"min", dtype::u64, "min.u64"},
    {"max", dtype::i32, "max.s32"},
    {"max", dtype::u32, "max.u32"},
    {"max", dtype::i64, "max.s64"},
    {"max", dtype::u64, "max.u64"},
    {"or", dtype::i32, "or.b32"},
    {"or", dtype::u32, "or.b32"},
    {"or", dtype::i64, "or.b64"},
    {"or", dtype::u64, "or.b64"},
};

// PTX has no sequentially consistent access: one is a fence, then the strongest access there is.
struct Order {
  std::string_view name;
  std::string_view semantics;
  std::string_view fence;
};

Order order_of(const Expr& expr) {
  const std::string& order = expr->attrs.text(attr::order);
  if (order.empty()) return {"relaxed", "relaxed", ""};
  if (order != "seq_cst") return {order, order == "consume" ? std::string_view("acquire") : order, ""};
  const std::string_view strongest = expr->op == Op::atomic        ? "acq_rel"
                                     : expr->op == Op::atomic_load ? "acquire"
                                                                   : "release";
  return {order, strongest, "asm volatile(\"fence.sc.gpu;\" ::: \"memory\");\n  "};
}

// The type in which a value stands in an `asm` statement, and its constraint.
std::pair<DType, std::string> register_of(DType type) {
  if (type.element() == dtype::f32 || type == dtype::tf32) return {type, "f"};
  if (type == dtype::f64) return {type, "d"};
  const int bits = std::max(16, type.total_bits());
  return {unsigned_of(bits), bits == 16 ? "h" : bits == 32 ? "r" : "l"};
}

class AtomicHelpers {
 public:
  AtomicHelpers(const Expr& expr, Emitter& emitter)
      : emitter_(emitter),
        kind_(expr->attrs.text(attr::kind)),
        order_(order_of(expr)),
        is_global_(expr->args[0]->buffer->scope == Scope::global),
        returns_(!expr->type.is_none()) {}

  // The name of `T helper(void* at, T value)`, whose result is void if the old value is not wanted.
  std::string update(DType type) {
    const std::string name = format("tw_atomic_{}_{}_{}{}{}", kind_, type_tag(type), order_.name,
                                    is_global_ ? "" : "_shared", returns_ ? "_fetch" : "");
    const std::string c_type = emitter_.type(type);
    return emitter_.define_helper(returns_ ? c_type : "void", name, format("void* at, {} value", c_type), [&] {
      const auto* row = std::ranges::find_if(native_atomics, [&](const NativeAtomic& native) {
        return native.kind == kind_ && native.type == type && (is_global_ || !native.global_only) &&
               (native.needs == nullptr || emitter_.context().target.*native.needs);
      });
      if (row != std::end(native_atomics)) return std::string(order_.fence) + instruction(*row);
      return type.lanes > 1 ? in_halves(type) : std::string(order_.fence) + swap_loop(type);
    });
  }

  std::string access(DType type, bool loads) {
    const std::string name = format("tw_atomic_{}_{}_{}", loads ? "load" : "store", type_tag(type), order_.name);
    const std::string c_type = emitter_.type(type),
                      params = loads ? "const void* at" : format("void* at, {} value", c_type);
    const DType bits = unsigned_of(type.total_bits());
    const std::pair<DType, std::string> held = register_of(bits);
    return emitter_.define_helper(loads ? c_type : "void", name, params, [&] {
      Asm call;
      const std::string suffix = format("{}.gpu.u{}", order_.semantics, bits.bits);
      if (loads) {
        const std::string value = call.output('=' + held.second, "bits");
        const std::string load = call.statement(format("ld.{} {}, [{}];", suffix, value, call.input("l", "at")));
        return format("{}{} bits;\n  {}\n  return {};", order_.fence, emitter_.type(held.first), load,
                      emitter_.bit_cast(type, bits, {format("({})bits", emitter_.type(bits)), Binding::prefix}).text);
      }
      const std::string at = call.input("l", "at");
      const std::string value =
          format("({}){}", emitter_.type(held.first), emitter_.bit_cast(bits, type, {"value"}).text);
      return std::string(order_.fence) +
             call.statement(format("st.{} [{}], {};", suffix, at, call.input(held.second, value)));
    });
  }

 private:
  std::string instruction(const NativeAtomic& row) {
    const auto [held, constraint] = register_of(row.type);
    // `red` cannot acquire.
    const bool fetches = returns_ || (order_.semantics != "relaxed" && order_.semantics != "release");
    Asm call;
    std::string old;
    if (fetches)
      old = (held.lanes > 1 ? call.list("=f", "old.v", held.lanes) : call.output('=' + constraint, "old")) + ", ";
    const std::string at =
        is_global_ ? call.input("l", "at") : call.input("r", "(unsigned)__cvta_generic_to_shared(at)");
    const std::string value = held.lanes > 1
                                  ? call.list("f", "value.v", held.lanes)
                                  : call.input(constraint, emitter_.bit_cast(held, row.type, {"value"}).text);
    std::string body = call.statement(format("{}.{}.gpu.{}.{} {}[{}], {};", fetches ? "atom" : "red", order_.semantics,
                                             is_global_ ? "global" : "shared", row.spelling, old, at, value));
    if (fetches) body = format("{} old;\n  {}", emitter_.type(held), body);
    return returns_ ? format("{}\n  return {};", body, emitter_.bit_cast(row.type, held, {"old"}).text) : body;
  }

  std::string in_halves(DType type) {
    const int count = type.lanes % 2 == 0 ? 2 : type.lanes;
    const DType part = type.with_lanes(type.lanes / count);
    const std::string parts =
        format("struct Parts {{ {} v[{}]; }} parts = tw_bit_cast<Parts>(value);", emitter_.type(part), count);
    return format("{}\n  for (int i = 0; i < {}; ++i) {}{}((char*)at + i * {}, parts.v[i]);{}", parts, count,
                  returns_ ? "parts.v[i] = " : "", update(part), part.bytes(),
                  returns_ ? format("\n  return tw_bit_cast<{}>(parts);", emitter_.type(type)) : "");
  }

  std::string swap_loop(DType type) {
    const DType own = unsigned_of(type.bits), word = unsigned_of(std::max<int>(16, type.bits));
    const std::string word_type = emitter_.type(word), constraint = register_of(word).second;
    const std::string combine = emitter_.define_function(format("tw_{}_of_{}", kind_, type_tag(type)),
                                                         combination(kind_, make_var("a", type), make_var("b", type)));
    Asm call;
    const std::string seen = call.output('=' + constraint, "seen"), at = call.input("l", "(char*)at - within");
    const std::string expected = call.input(constraint, "expected"), wanted = call.input(constraint, "wanted");
    const std::string swap = call.statement(
        format("atom.{}.gpu.cas.b{} {}, [{}], {}, {};", order_.semantics, word.bits, seen, at, expected, wanted));
    const Code old_bits{format("({})(expected >> 8 * within)", emitter_.type(own)), Binding::prefix};
    const Code new_bits = emitter_.bit_cast(own, type, {format("{}(old, value)", combine)});
    // The first guess is zero: a wrong one costs what a load would.
    return format(
        "const int within = {};\n"
        "  for ({} expected = 0, seen;; expected = seen) {{\n"
        "    const {} old = {};\n"
        "    const {} wanted = expected ^ ({})({} ^ {}) << 8 * within;\n"
        "    {}\n"
        "    if (seen == expected) return{};\n"
        "  }}",
        own == word ? "0" : "(unsigned long long)at & 1", word_type, emitter_.type(type),
        emitter_.bit_cast(type, own, old_bits).text, word_type, word_type, old_bits.text, new_bits.at(Binding::prefix),
        swap, returns_ ? " old" : "");
  }

  Emitter& emitter_;
  std::string kind_;
  Order order_;
  bool is_global_;
  bool returns_;
};

}  // namespace

std::optional<Code> spell_atomic_op(const Expr& expr, Emitter& emitter) {
  if (expr->op != Op::atomic && expr->op != Op::atomic_load && expr->op != Op::atomic_store) return std::nullopt;
  check_atomic(expr, emitter.context().target);
  AtomicHelpers helpers(expr, emitter);
  if (expr->op == Op::atomic_load) return Code{helpers.access(expr->type, true) + emitter.expand("(&0)", expr->args)};
  const DType type = expr->args[1]->type;
  const std::string name = expr->op == Op::atomic ? helpers.update(type) : helpers.access(type, false);
  return Code{name + emitter.expand("(&0, $1)", expr->args)};
}

}  // namespace tw::cuda
