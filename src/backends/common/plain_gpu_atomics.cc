// Atomics: one operation where the hardware has it, else a compare-and-swap loop on the word around the element.
#include <algorithm>

#include "backends/common/c_types.h"
#include "backends/common/plain_gpu.h"
#include "ir/reduction.h"
#include "support/error.h"

namespace tw {

Code PlainGpu::atomic(const Expr& call, Emitter& emitter) const {
  check_atomic(call, emitter.context().target);
  const bool loads = call->op == Op::atomic_load;
  const std::string& order = call->attrs.text(attr::order);
  const Atomic atomic{loads                          ? "load"
                      : call->op == Op::atomic_store ? "store"
                                                     : std::string_view(call->attrs.text(attr::kind)),
                      loads ? call->type : call->args[1]->type, call->args[0]->buffer->scope,
                      order.empty() ? "relaxed" : std::string_view(order)};
  return {atomic_helper(atomic, emitter) + emitter.expand(loads ? "(&0)" : "(&0, $1)", call->args)};
}

// The name of `T helper(void* address, T value)`, which gives the old value. A load takes no value.
std::string PlainGpu::atomic_helper(const Atomic& atomic, Emitter& emitter) const {
  const auto& [action, type, scope, order] = atomic;
  const std::string helper = format("tw_atomic_{}_{}_{}_{}", action, type_tag(type), order, scope);
  const std::string c_type = emitter.type(type), bytes = emitter.pointer_type(scope, "char");
  const std::string params = format("const {} address{}", emitter.pointer_type(scope, "void"),
                                    action == "load" ? "" : format(", {} value", c_type));
  return emitter.define_helper(action == "store" ? "void" : c_type, helper, params, [&]() -> std::string {
    if (const std::string operation = native(atomic); !operation.empty()) {
      return format("const auto at = ({})address;\n  return {};", emitter.pointer_type(atomic.scope, c_type),
                    operation);
    }
    if (atomic.type.lanes == 1 || atomic.type.total_bits() <= 32) return by_swapping(atomic, emitter);
    Atomic part = atomic;
    part.type = atomic.type.element();
    return format(
        "struct Lanes {{ {} v[{}]; }} lanes = tw_bit_cast<Lanes>(value);\n"
        "  for (int i = 0; i < {}; ++i) lanes.v[i] = {}(({})address + i * {}, lanes.v[i]);\n"
        "  return tw_bit_cast<{}>(lanes);",
        emitter.type(part.type), atomic.type.lanes, atomic.type.lanes, atomic_helper(part, emitter), bytes,
        part.type.bytes(), c_type);
  });
}

std::string PlainGpu::by_swapping(const Atomic& atomic, Emitter& emitter) const {
  const auto& [action, type, scope, order] = atomic;
  const DType own = unsigned_of(type.total_bits()), word = unsigned_of(std::max(32, type.total_bits()));
  const std::string access = native({action == "load" ? "load" : "swap", word, scope, order});
  if (access.empty()) {
    throw UserError(emitter.span(), "{} has no atomic {} on {} in {} memory with the order \"{}\"", name, action, type,
                    scope, order);
  }
  const std::string word_type = emitter.type(word), own_type = emitter.type(own);
  const std::string start = format("const int shift = {};\n  const auto at = ({})(({})address - shift / 8);\n  ",
                                   own == word ? "0" : "8 * ((unsigned long long)address & 3)",
                                   emitter.pointer_type(scope, word_type), emitter.pointer_type(scope, "char"));
  const auto element_in = [&](const std::string& bits) {
    return emitter.bit_cast(atomic.type, own, {format("({})({} >> shift)", own_type, bits), Binding::prefix}).text;
  };
  if (action == "load") return format("{}return {};", start, element_in(access));

  std::string wanted = "operand";
  if (action != "store") {
    wanted = emitter.define_function(format("tw_{}_of_{}", action, type_tag(type)),
                                     combination(action, make_var("a", type), make_var("b", type))) +
             "(old, operand)";
  }
  // The first guess is zero: a wrong one costs what a load would.
  return format(
      "{}const auto operand = value;\n"
      "  for ({} expected = 0;;) {{\n"
      "    const auto old = {};\n"
      "    const {} value = expected ^ ({})(({})(expected >> shift) ^ {}) << shift;\n"
      "    if ({}) return{};\n"
      "  }}",
      start, word_type, element_in("expected"), word_type, word_type, own_type,
      emitter.bit_cast(own, type, {wanted}).at(Binding::prefix), access, action == "store" ? "" : " old");
}

}  // namespace tw
