#include "passes/gpu/lower/bit_fields.h"

#include <algorithm>
#include <bit>

#include "arith/enumerate.h"
#include "ir/rounding.h"
#include "ir/visit.h"

namespace tw::gpu {
namespace {

// A bit of `source`, or with no source a zero; inverted if `flipped`.
struct Bit {
  Expr source;
  int index = 0;
  bool flipped = false;

  bool operator==(const Bit& other) const {
    return flipped == other.flipped && index == other.index &&
           (source && other.source ? same(source, other.source) : source == other.source);
  }
};
using Bits = std::vector<Bit>;

// The number ((source >> first) % 2^width ^ flips) + offset. A signed field has its top bit flipped.
struct Field {
  Expr source;
  int first = 0, width = 0;
  int64_t flips = 0, offset = 0;

  bool fits(DType type) const {
    const int64_t highest = offset + (int64_t{1} << width) - 1;
    return wrap_integer(offset, type) == offset && wrap_integer(highest, type) == highest &&
           (type.is_signed() || offset >= 0);
  }
};

constexpr int widest_field = 8;
constexpr int64_t largest_field = 256;  // in nodes
constexpr int64_t too_large = 1024;     // for the offset of a field

// The distance of a shift as an int32, if it was made from one.
Expr distance_of(const Expr& shift) {
  const Expr& distance = shift->args[1];
  return distance->op == Op::cast && distance->type == dtype::u32 ? distance->args[0] : distance;
}

class Reader {
 public:
  Reader(const Expr& member, int number, const Analyzer& known) : member_(member), number_(number), known_(known) {}

  std::optional<Field> field_of(const Expr& expr) const {
    if (!expr->type.is_integer()) return std::nullopt;
    const bool is_sum = expr->op == Op::add || expr->op == Op::sub;
    const int64_t term = is_sum ? constant(expr->args[1]).value_or(too_large) : 0;
    if (expr->op == Op::cast || (is_sum && term > -too_large && term < too_large)) {
      if (std::optional<Field> field = field_of(expr->args[0])) {
        field->offset += expr->op == Op::sub ? -term : term;
        if (field->fits(expr->type)) return field;
      }
    }
    const Bits bits = bits_of(expr);
    if (!bits[0].source) return std::nullopt;
    Field field{bits[0].source, bits[0].index};
    auto rest = bits.begin();
    for (; rest != bits.end() && *rest == Bit{field.source, field.first + field.width, rest->flipped}; ++rest) {
      if (field.width == widest_field) return std::nullopt;
      field.flips |= int64_t{rest->flipped} << field.width++;
    }
    const auto rest_is = [&](const Bit& bit) { return std::count(rest, bits.end(), bit) == bits.end() - rest; };
    if (expr->type.is_signed() && rest_is(rest[-1])) {
      field.offset = -(int64_t{1} << (field.width - 1));
      field.flips ^= -field.offset;
      return field;
    }
    return rest_is({}) ? std::optional(field) : std::nullopt;
  }

 private:
  // With the integer arithmetic inside any narrower casts in canonical form.
  Expr at(const Expr& expr, int number) const {
    return rewrite(substitute(expr, {{member_, make_int(number)}}),
                   [&](const Expr& part) { return part->type == dtype::i32 ? known_.simplify(part) : part; });
  }
  std::optional<int64_t> constant(const Expr& expr) const { return evaluate_at(at(expr, number_), {}, {}); }

  static Bits whole(const Expr& source) {
    Bits bits;
    for (int index = 0; index < source->type.bits; ++index) bits.push_back({source, index});
    return bits;
  }

  static Bits moved_down(const Bits& bits, int64_t distance, DType from, DType to) {
    Bits result;
    for (int64_t index = distance; index < distance + to.bits; ++index) {
      result.push_back(index < 0 ? Bit{} : index < from.bits ? bits[index] : from.is_signed() ? bits.back() : Bit{});
    }
    return result;
  }

  static Bits combined(Op op, Bits bits, int64_t mask) {
    for (size_t index = 0; index < bits.size(); ++index) {
      const bool is_set = (mask >> index & 1) != 0;
      if (op == Op::bit_xor) bits[index].flipped ^= is_set;
      if (op == (is_set ? Op::bit_or : Op::bit_and)) bits[index] = {.flipped = is_set};
    }
    return bits;
  }

  Bits bits_of(const Expr& expr) const {
    const Op op = expr->op;
    const DType type = expr->type;
    if (expr->buffer || expr->args.empty() || !expr->args[0]->type.is_integer() || expr->args[0]->type.lanes > 1) {
      return whole(at(expr, number_));
    }
    const Expr& operand = expr->args[0];
    if (op == Op::cast || op == Op::reinterpret) return moved_down(bits_of(operand), 0, operand->type, type);
    if (const std::optional<int64_t> right = expr->args.size() == 2 ? constant(expr->args[1]) : std::nullopt) {
      const bool is_distance = *right >= 0 && *right < 64;
      const bool is_power = *right > 0 && std::has_single_bit(static_cast<uint64_t>(*right));
      if (op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor) return combined(op, bits_of(operand), *right);
      if (op == Op::floormod && is_power) return combined(Op::bit_and, bits_of(operand), *right - 1);
      if (op == Op::shift_left && is_distance) return moved_down(bits_of(operand), -*right, type, type);
      if (op == Op::shift_right && is_distance) return moved_down(bits_of(operand), *right, type, type);
    } else if (op == Op::shift_right) {
      // A distance that the first member's falls short of by a constant.
      const Expr first = at(distance_of(expr), 0);
      const int64_t more = as_int(known_.simplify(at(distance_of(expr), number_) - first)).value_or(-1);
      const Expr shifted = with_args(expr, {at(operand, number_), make_cast(expr->args[1]->type, first)});
      if (first->type == dtype::i32 && more >= 0 && more < type.bits)
        return moved_down(whole(shifted), more, type, type);
    }
    return whole(at(expr, number_));
  }

  Expr member_;
  int number_;
  const Analyzer& known_;
};

Expr word(int64_t value) { return make_int(value, dtype::u32); }

// `value` at every `stride` bits.
Expr repeated(int64_t value, int stride) {
  int64_t bits = 0;
  for (int shift = 0; shift < 32; shift += stride) bits |= value << shift;
  return word(bits);
}

// Two bytes that are neighbours in registers, as one source: the compiler would part them only to join them again.
void join_bytes(std::vector<Field>& fields, const Analyzer& known) {
  const Expr low = fields.front().source, high = fields.back().source;
  if (low->op != Op::load || high->op != Op::load || low->buffer != high->buffer || low->type.total_bits() != 8 ||
      low->buffer->scope != Scope::local || low->args.size() != 1 || !known.divisible(low->args[0], 2) ||
      !is_int(known.simplify(high->args[0] - low->args[0]), 1)) {
    return;
  }
  const Expr both = make_op(Op::reinterpret, dtype::u16, {make_load(low->buffer, low->args, 2)});
  for (Field& field : fields) {
    if (same(field.source, high)) field.first += 8;
    if (same(field.source, high) || same(field.source, low)) field.source = both;
  }
}

// The fields side by side in the low bits of a word. Null if they are in more than two pieces, which gains nothing.
Expr side_by_side(const std::vector<Field>& fields) {
  Expr joined;
  for (size_t first = 0, end = 0, pieces = 0; first < fields.size(); first = end) {
    const Field& start = fields[first];
    const auto bits_to = [&](size_t index) { return static_cast<int64_t>(index - first) * start.width; };
    while (end < fields.size() && same(fields[end].source, start.source) &&
           fields[end].first == start.first + bits_to(end)) {
      ++end;
    }
    if (++pieces > 2) return {};
    const DType wide = start.source->type.bits > 32 ? dtype::u64 : dtype::u32;
    Expr piece = make_binary(Op::shift_right, make_cast(wide, start.source), make_int(start.first, wide));
    piece = make_binary(Op::bit_and, make_cast(dtype::u32, piece), word((int64_t{1} << bits_to(end)) - 1));
    piece = make_binary(Op::shift_left, piece, word(static_cast<int64_t>(first) * start.width));
    joined = joined ? make_binary(Op::bit_or, joined, piece) : piece;
  }
  return joined;
}

Expr with_name(Span span, const Expr& fields, Block& lets) {
  return lets.emplace_back(make_stmt(span, Let{make_var("fields", dtype::u32), fields})).as<Let>()->var;
}

// Each field in a lane of its own: the upper half of them moves up, then the upper half of each half.
Expr spread(Span span, Expr fields, int count, int64_t width, Block& lets) {
  for (int half = count / 2; half >= 1; half /= 2) {
    const int stride = 32 / count * half;
    const Expr named = with_name(span, fields, lets);
    // Where the two copies do not overlap, one multiplication makes both.
    const int64_t shift = stride - half * width;
    const Expr doubled = count == 2 && shift >= 2 * width
                             ? named * word((int64_t{1} << shift) + 1)
                             : make_binary(Op::bit_or, named, make_binary(Op::shift_left, named, word(shift)));
    fields = make_binary(Op::bit_and, doubled, repeated((int64_t{1} << half * width) - 1, stride));
  }
  return fields;
}

// The fields that share a register, if they have one width and one meaning.
std::vector<Field> like_fields(const Expr& value, const Expr& member, const Analyzer& known) {
  const DType type = value->type;
  const int count = 32 / type.bits;
  std::vector<Field> fields;
  for (int number = 0; number < count; ++number) {
    const std::optional<Field> field = Reader(member, number, known).field_of(type.is_float() ? value->args[0] : value);
    if (!field) return {};
    const Field& first = fields.empty() ? *field : fields[0];
    if (field->width != first.width || field->flips != first.flips || field->offset != first.offset) return {};
    fields.push_back(*field);
  }
  return fields;
}

bool are_in_chosen_byte(const Field& low, const Field& high, const Analyzer& known) {
  const Expr& shifted = low.source;
  return shifted->op == Op::shift_right && shifted->type.bits <= 32 && same(shifted, high.source) &&
         known.divisible(distance_of(shifted), 8) && std::max(low.first, high.first) + low.width <= 8;
}

// Two float16s from fields in the lowest byte of a shifted word. One instruction puts that byte in both halves of a
// register, and each half keeps its own field where it lies, under an exponent that makes the field's last bit worth 1.
Expr from_chosen_byte(const Field& low, const Field& high) {
  int64_t mask = 0, flips = 0;
  Exprs shifts;
  for (const Field* field : {&low, &high}) {
    const int place = 16 * static_cast<int>(shifts.size());
    mask |= ((int64_t{1} << field->width) - 1) << field->first << place;
    flips |= (field->flips << field->first | (0x6400 - (field->first << 10))) << place;
    shifts.push_back(make_float(static_cast<double>(field->offset - (1024 >> field->first)), dtype::f16));
  }
  const Expr doubled = make_binary(Op::bit_and, make_cast(dtype::u32, low.source), word(0xff)) * word(0x10001);
  const DType pair = dtype::f16.with_lanes(2);
  const Expr raised = make_op(Op::reinterpret, pair, {make_binary(Op::bit_and, doubled, word(mask)) ^ word(flips)});
  return make_op(Op::add, pair, {raised, make_op(Op::make_vector, pair, shifts)});
}

}  // namespace

int unpacked_per_register(const Expr& value) {
  const DType type = value->type;
  const bool is_converted = value->op == Op::cast && value->args[0]->type.is_integer();
  if (is_converted && (type == dtype::f16 || type == dtype::bf16)) return 2;
  const bool is_byte = type == dtype::i8 || type == dtype::u8;
  return is_byte && contains(value, [](const Expr& part) { return part->op == Op::shift_right; }) ? 4 : 1;
}

Block with_fields_inlined(const Block& body, const Addresses& addresses) {
  Block rest;
  for (auto stmt = body.rbegin(); stmt != body.rend(); ++stmt) {
    const auto* let = stmt->as<Let>();
    if (let != nullptr && let->var->type.is_integer() && !has_effects(let->value)) {
      const Substitution value{{let->var, let->value}};
      const bool is_unpacked = contains_expr(rest, [&](const Expr& part) {
        return part->type.bits <= 16 && part->tree_size <= largest_field && !part->buffer && uses(part, let->var) &&
               !contains(part, [&](const Expr& load) { return load->buffer && uses(load, let->var); }) &&
               unpacked_per_register(substitute(part, value)) > 1;
      });
      const Effects later = is_unpacked ? effects_of(rest) : Effects();
      const auto changes = [&](const Buffer& buffer) { return addresses.may_change(buffer, later); };
      if (is_unpacked && !later.is_fence() && std::ranges::none_of(effects_of(*stmt).reads, changes)) {
        rest = substitute(rest, value);
        continue;
      }
    }
    rest.insert(rest.begin(),
                map_blocks(*stmt, [&](const Block& inner) { return with_fields_inlined(inner, addresses); }));
  }
  return rest;
}

bool unpacks_chosen_byte(const Expr& value, const Expr& member, const Analyzer& known) {
  const std::vector<Field> fields = like_fields(value, member, known);
  return !fields.empty() && are_in_chosen_byte(fields[0], fields[1], known);
}

Expr unpack_together(Span span, const Expr& value, const Expr& member, const Analyzer& known, Block& lets) {
  const DType type = value->type;
  const int count = 32 / type.bits;
  std::vector<Field> fields = like_fields(value, member, known);
  if (fields.empty()) return {};
  join_bytes(fields, known);
  const Field& field = fields[0];
  // In a float of this size, whose last digit is worth 1, the field can stand for the low digits.
  const int64_t base = type == dtype::f16 ? 1024 : 128, base_bits = type == dtype::f16 ? 0x6400 : 0x4300;
  const auto shift = static_cast<double>(field.offset - base);
  const bool has_room =
      type.is_float() ? (1 << field.width) <= base && round_float(shift, type) == shift : field.width <= 4;
  if (has_room && type == dtype::f16 && are_in_chosen_byte(field, fields[1], known))
    return from_chosen_byte(field, fields[1]);
  const Expr joined = has_room ? side_by_side(fields) : Expr();
  if (!joined) return {};

  const auto as_lanes = [&](const Expr& bits) { return make_op(Op::reinterpret, type.with_lanes(count), {bits}); };
  const Expr lanes = spread(span, joined, count, field.width, lets);
  if (type.is_float()) {
    const Expr shifts = make_op(Op::make_vector, type.with_lanes(2), Exprs(2, make_float(shift, type)));
    return make_op(Op::add, shifts->type, {as_lanes(lanes ^ repeated(field.flips | base_bits, 16)), shifts});
  }
  // A multiple of a signed field's top bit fills the bits above it.
  if (const int64_t top = int64_t{1} << (field.width - 1); field.flips == top && field.offset == -top) {
    const Expr named = with_name(span, lanes, lets);
    return as_lanes(named + make_binary(Op::bit_and, named, repeated(top, 8)) * word(256 / top - 2));
  }
  // Each sum stays within its byte if a signed one is raised by 128, which its top bit then takes back.
  const int64_t raised = field.offset < 0 ? 128 : 0;
  return as_lanes(((lanes ^ repeated(field.flips, 8)) + repeated(field.offset + raised, 8)) ^ repeated(raised, 8));
}

}  // namespace tw::gpu
