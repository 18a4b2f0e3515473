// Instructions that work on several narrow values in one register.
#include "arith/analyzer.h"
#include "backends/common/c_types.h"
#include "backends/cuda/emit/instructions.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using dtype::bf16, dtype::e4m3, dtype::f16, dtype::f32;

bool is_in_registers(const Expr& load) {
  const Buffer& array = load->buffer;
  return load->op == Op::load && array->scope == Scope::local && !array->base && array->shape.size() == 1 &&
         as_int(array->shape[0]).value_or(1) % 2 == 0 && is_stable(load->args[0]);
}

Expr pair_at(const Buffer& array, const Expr& index) {
  return make_op(Op::load_bits, unsigned_of(2 * array->type.bits), {element_region(array, {index}), make_bool(true)});
}

// An element of a local array of narrow floats, converted to `wide` as one half of a pair. The pair's other half then
// shares the conversion, and neither needs moving to a register of its own first.
std::optional<Code> from_pair(const Expr& load, DType wide, bool has_float8, Emitter& emitter) {
  const DType type = load->type;
  const bool has_helper = type == bf16 ? wide == f32 : has_float8 && type == e4m3 && (wide == f32 || wide == f16);
  if (!has_helper || !is_in_registers(load) || static_shape(load->buffer)[0] % 4 != 0) return std::nullopt;
  const Expr& index = load->args[0];
  return Code{format("tw_{}from_{}_half({})", wide == f16 ? "f16_" : "", type_tag(type),
                     emitter.texts({pair_at(load->buffer, index / 2 * 2), index % 2}))};
}

// Two 16-bit floats that are both converted from 8-bit ones.
std::optional<Code> widened_pair(const Expr& vector, Emitter& emitter) {
  const auto widens = [](const Expr& lane) { return lane->op == Op::cast && lane->args[0]->type == e4m3; };
  const DType wide = vector->type.element();
  if (vector->type.lanes != 2 || (wide != f16 && wide != bf16) || !widens(vector->args[0]) || !widens(vector->args[1]))
    return std::nullopt;
  const Expr &low = vector->args[0]->args[0], &high = vector->args[1]->args[0];
  const Analyzer known;
  const bool is_whole = is_in_registers(low) && high->op == Op::load && high->buffer == low->buffer &&
                        known.divisible(low->args[0], 2) && is_int(known.simplify(high->args[0] - low->args[0]), 1);
  const Expr bits =
      is_whole ? pair_at(low->buffer, low->args[0])
               : make_op(Op::reinterpret, dtype::u16, {make_op(Op::make_vector, e4m3.with_lanes(2), {low, high})});
  return Code{
      format("{}{{{{tw_{}x2_from_e4m3({})}}}}", emitter.type(vector->type), type_tag(wide), emitter.text(bits))};
}

// ptxas would take an instruction for each of the two constants.
std::optional<Code> masked_and_flipped(const Expr& expr, Emitter& emitter) {
  const Expr &masked = expr->args[0], &flips = expr->args[1];
  if (expr->type != dtype::u32 || !as_int(flips) || masked->op != Op::bit_and || !as_int(masked->args[1]))
    return std::nullopt;
  return Code{format("tw_and_xor({}, {})", emitter.texts(masked->args), emitter.text(flips))};
}

// A byte that a shift chooses, in both halves of a word: `(x >> 8 * n & 255) * 0x10001`.
std::optional<Code> doubled_byte(const Expr& expr, Emitter& emitter) {
  const Expr& byte = expr->args[0];
  if (expr->type != dtype::u32 || !is_int(expr->args[1], 0x10001) || byte->op != Op::bit_and ||
      !is_int(byte->args[1], 0xff)) {
    return std::nullopt;
  }
  const Expr& shifted = byte->args[0]->op == Op::cast ? byte->args[0]->args[0] : byte->args[0];
  if (shifted->op != Op::shift_right || shifted->type.bits > 32) return std::nullopt;
  const bool is_unsigned = shifted->args[1]->op == Op::cast && shifted->args[1]->type == dtype::u32;
  const Expr& distance = is_unsigned ? shifted->args[1]->args[0] : shifted->args[1];
  if (distance->type != dtype::i32 || !Analyzer().divisible(distance, 8)) return std::nullopt;
  const Expr selector = distance / 8 * 0x101 + 0x4040;
  return Code{format("__byte_perm({}, 0u, {})", emitter.text(make_cast(dtype::u32, shifted->args[0])),
                     emitter.text(Analyzer().simplify(selector)))};
}

// The value goes to every place of the instruction, and one result is kept.
Code rounded_randomly(const Expr& call, Emitter& emitter) {
  const DType type = call->type;
  const std::string tag = type_tag(type), result = emitter.type(type);
  const std::string name =
      emitter.define_helper(result, "tw_round_randomly_to_" + tag, "float x, unsigned bits, int place", [&] {
        Asm cvt;
        const std::string packed = cvt.output(type.bits == 4 ? "=h" : "=r", "packed"), x = cvt.input("f", "x");
        // For float16, the three upper bits of each half must be zero.
        const std::string bits = cvt.input("r", type == f16 ? "bits & 0x1fff1fff" : "bits");
        const std::string sources = type.bits == 16 ? format("{0}, {0}", x) : format("{{{0}, {0}, {0}, {0}}}", x);
        return format("unsigned{} packed;\n  {}\n  return ({})(packed >> place * {} & {});",
                      type.bits == 4 ? " short" : "",
                      cvt.pure(format("cvt.rs.satfinite.{}x{}.f32 {}, {}, {};", tag, type.bits == 16 ? 2 : 4, packed,
                                      sources, bits)),
                      result, type.bits, (1 << type.bits) - 1);
      });
  return {format("{}({})", name, emitter.texts(call->args))};
}

}  // namespace

std::optional<Code> spell_packed_op(const Expr& expr, bool has_float8, Emitter& emitter) {
  switch (expr->op) {
    case Op::cast: return from_pair(expr->args[0], expr->type, has_float8, emitter);
    case Op::make_vector: return has_float8 ? widened_pair(expr, emitter) : std::nullopt;
    case Op::bit_xor: return masked_and_flipped(expr, emitter);
    case Op::mul: return doubled_byte(expr, emitter);
    case Op::round_randomly: return rounded_randomly(expr, emitter);
    default: return std::nullopt;
  }
}

}  // namespace tw::cuda
