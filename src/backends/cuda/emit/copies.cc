// Instructions that move data, and the builder of `asm` statements that all families use.
#include <algorithm>

#include "backends/common/c_types.h"
#include "backends/cuda/emit/instructions.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

// What createpolicy.fractional gives for a fraction of 1.
constexpr std::pair<std::string_view, std::string_view> cache_policies[] = {{"evict_first", "0x12F0000000000000ull"},
                                                                            {"evict_last", "0x14F0000000000000ull"}};

std::string_view cache_policy(const Expr& expr) {
  for (const auto& [name, bits] : cache_policies) {
    if (expr->attrs.text(attr::eviction_policy) == name) return bits;
  }
  return {};
}

Code remote_store(const Expr& expr, Emitter& emitter) {
  const int bits = expr->args[1]->type.bits;
  const std::string name = format("tw_remote_store{}", bits);
  const char* word = bits == 64 ? "unsigned long long" : "unsigned";
  emitter.define_helper("void", name, format("unsigned address, {} value", word), [&] {
    Asm call;
    const std::string address = call.input("r", "address"), value = call.input(bits == 64 ? "l" : "r", "value");
    return call.statement(format("st.shared::cluster.b{} [{}], {};", bits, address, value));
  });
  return {name + emitter.expand("(tw_address_in(@0, $2), $1)", expr->args)};
}

// NVRTC splits a vector store into words, and does not always join them again.
Code whole_store(const Expr& move, Emitter& emitter) {
  emitter.define_helper("void", "tw_store_words", "void* at, const void* source", [&] {
    Asm call;
    const std::string at = call.input("l", "at"), words = call.list("r", "words.v", 4);
    return format("const {} words = *(const {}*)source;\n  {}", emitter.type(dtype::u32.with_lanes(4)),
                  emitter.type(dtype::u32.with_lanes(4)), call.statement(format("st.v4.b32 [{}], {};", at, words)));
  });
  return {emitter.expand("tw_store_words(&1, &0)", move->args)};
}

Code cp_async(const Expr& expr, Emitter& emitter) {
  const int64_t bytes = expr->attrs.integer(attr::bytes);
  const bool guarded = !is_int(expr->args[2], 1);
  const std::string name = format("tw_cp_async{}{}", bytes, guarded ? "_if" : "");
  emitter.define_helper("void", name, format("unsigned dst, const void* src{}", guarded ? ", bool inside" : ""), [&] {
    Asm call;
    const std::string dst = call.input("r", "dst"), src = call.input("l", "src");
    const std::string size = guarded ? ", " + call.input("r", format("inside ? {} : 0", bytes)) : "";
    return call.statement(
        format("cp.async.{}.shared.global [{}], [{}], {}{};", bytes == 16 ? "cg" : "ca", dst, src, bytes, size));
  });
  return {name + emitter.expand(guarded ? "(@1, &0, $2)" : "(@1, &0)", expr->args)};
}

Code tma(const Expr& expr, Emitter& emitter) {
  const bool loads = expr->op == Op::tma_load;
  const Exprs coordinates(expr->args.begin() + (loads ? 3 : 2), expr->args.end());
  const int64_t multicast = expr->attrs.integer(attr::multicast);
  const std::string& reduce = expr->attrs.text(attr::reduce);
  const std::string_view policy = cache_policy(expr);
  const bool is_paired = expr->attrs.flag(attr::paired), has_four_rows = expr->attrs.flag(attr::four_rows);
  const std::string_view rows = loads ? "gather4" : "scatter4";

  std::string name = has_four_rows ? format("tw_tma_{}", rows) : format("tw_{}_{}d", expr->op, coordinates.size());
  if (is_paired) name += "_paired";
  std::string params =
      loads ? "const TensorMap& map, unsigned tile, unsigned barrier" : "const TensorMap& map, unsigned tile";
  std::string args = emitter.expand(loads ? "$0, @1, @2, " : "$0, @1, ", expr->args) + emitter.texts(coordinates);
  for (size_t axis = 0; axis < coordinates.size(); ++axis) params += format(", int c{}", axis);
  if (multicast != 0) name += "_multicast", params += ", unsigned short ranks", args += format(", {}", multicast);
  if (!reduce.empty()) name += '_' + reduce;
  if (!policy.empty()) name += '_' + expr->attrs.text(attr::eviction_policy);

  emitter.define_helper("void", name, params, [&] {
    Asm call;
    const std::string map = call.input("l", "&map"), tile = call.input("r", "tile");
    std::vector<std::string> slots;
    for (size_t axis = 0; axis < coordinates.size(); ++axis) slots.push_back(call.input("r", format("c{}", axis)));
    const std::string box = format("[{}, {{{}}}]", map, join(slots));
    std::string head =
        format("cp.{}async.bulk.tensor.{}d.", reduce.empty() ? "" : "reduce.", has_four_rows ? 2 : coordinates.size());
    const std::string mode = has_four_rows ? format("tile::{}.", rows) : "";
    std::string operands;
    if (loads) {
      // On sm_120, the form that may reach other blocks calls into the driver, which reserves much memory for that.
      const bool is_own = emitter.context().target.has_own_tma_loads && multicast == 0 && !is_paired;
      head += format("shared::{}.global.{}mbarrier::complete_tx::bytes", is_own ? "cta" : "cluster", mode);
      operands =
          format("[{}], {}, [{}]", tile, box, call.input("r", is_paired ? "tw_address_in(barrier, 0)" : "barrier"));
    } else {
      head += format("global.shared::cta.{}{}bulk_group", reduce.empty() ? "" : reduce + '.', mode);
      operands = format("{}, [{}]", box, tile);
    }
    if (multicast != 0) head += ".multicast::cluster", operands += ", " + call.input("h", "ranks");
    if (is_paired) head += ".cta_group::2";
    if (!policy.empty()) head += ".L2::cache_hint", operands += ", " + call.input("l", std::string(policy));
    return call.statement(format("{} {};", head, operands));
  });
  return {format("{}({})", name, args)};
}

Code read_only_load(const Expr& expr, Emitter& emitter) {
  const DType words = words_for(expr->type.bytes());
  const std::string name = "tw_load_read_only_" + type_tag(words), type = emitter.type(words);
  emitter.define_helper(type, name, "const void* from", [&] {
    Asm call;
    const bool is_short = words.bits < 32;
    const std::string value =
        words.lanes > 1 ? call.list("=r", "value.v", words.lanes) : call.output(is_short ? "=h" : "=r", "value");
    const std::string shape = words.lanes > 1 ? format("v{}.u32", words.lanes) : type_tag(words);
    const std::string load = format("ld.global.nc.{} {}, [{}];", shape, value, call.input("l", "from"));
    return format("{} value;\n  {}\n  return value;", is_short ? "unsigned short" : type, call.statement(load, false));
  });
  return emitter.bit_cast(expr->type, words, {name + emitter.expand("(&0)", expr->args)});
}

// NVRTC would make two accesses of these.
std::optional<Code> access_of_32_bytes(const Expr& expr, Emitter& emitter) {
  const bool loads = expr->op == Op::load_bits;
  const DType words = dtype::u32.with_lanes(8);
  if ((loads ? expr->type : expr->args[1]->type) != words || expr->args[0]->buffer->scope != Scope::global ||
      !emitter.context().target.has_32_byte_accesses)
    return std::nullopt;
  const std::string type = emitter.type(words), name = loads ? "tw_load_32_bytes" : "tw_store_32_bytes";
  const std::string params = loads ? "const void* at, bool applies" : format("void* at, {} value, bool applies", type);
  emitter.define_helper(loads ? type : "void", name, params, [&] {
    Asm call;
    const std::string value = call.list(loads ? "=r" : "r", "value.v", 8), at = call.input("l", "at");
    if (!loads) return "if (applies) " + call.statement(format("st.global.v8.b32 [{}], {};", at, value));
    return format("{} value = {{}};\n  if (applies) {}\n  return value;", type,
                  call.statement(format("ld.global.v8.b32 {}, [{}];", value, at)));
  });
  return Code{name + emitter.expand(loads ? "(&0, $1)" : "(&0, $1, $2)", expr->args)};
}

}  // namespace

std::string Asm::output(std::string_view constraint, const std::string& value) {
  TW_CHECK(inputs_.empty());
  outputs_.push_back(format("\"{}\"({})", constraint, value));
  return format("%{}", outputs_.size() - 1);
}

std::string Asm::input(std::string_view constraint, const std::string& value) {
  inputs_.push_back(format("\"{}\"({})", constraint, value));
  return format("%{}", outputs_.size() + inputs_.size() - 1);
}

std::string Asm::list(std::string_view constraint, std::string_view array, int64_t count) {
  std::vector<std::string> slots;
  for (int64_t i = 0; i < count; ++i) {
    const std::string value = format("{}[{}]", array, i);
    slots.push_back(constraint.size() > 1 ? output(constraint, value) : input(constraint, value));
  }
  return format("{{{}}}", join(slots));
}

std::string Asm::statement(const std::string& instruction, bool touches_memory) const {
  return format("asm volatile(\"{}\"\n      : {} : {}{});", instruction, join(outputs_), join(inputs_),
                touches_memory ? " : \"memory\"" : "");
}

std::string Asm::pure(const std::string& instruction) const {
  return format("asm(\"{}\" : {} : {});", instruction, join(outputs_), join(inputs_));
}

std::optional<Code> spell_copy_op(const Expr& expr, Emitter& emitter) {
  switch (expr->op) {
    case Op::cp_async: return cp_async(expr, emitter);
    case Op::move_bytes:
      return expr->attrs.flag(attr::whole) ? std::optional(whole_store(expr, emitter)) : std::nullopt;
    case Op::remote_store: return remote_store(expr, emitter);
    case Op::tma_load:
    case Op::tma_store: return tma(expr, emitter);
    case Op::store_bits: return access_of_32_bytes(expr, emitter);
    case Op::load_bits: {
      if (std::optional<Code> wide = access_of_32_bytes(expr, emitter)) return wide;
      const bool is_global = expr->args[0]->buffer->scope == Scope::global;
      if (!expr->attrs.flag(attr::read_only) || !is_global || expr->type.total_bits() < 8) return std::nullopt;
      const Code value = read_only_load(expr, emitter);
      if (is_int(expr->args[1], 1)) return value;
      return Code{format("({}) ? {} : {}", emitter.text(expr->args[1]), value.text,
                         emitter.text(Expr({.op = Op::constant, .type = expr->type}))),
                  Binding::choice};
    }
    default: return std::nullopt;
  }
}

}  // namespace tw::cuda
