// Integer arithmetic, logic, comparison and moves.
#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "sim/ptx/decoder.h"

namespace tw::sim {
namespace {

using Wide = __int128_t;
using Function = uint64_t (*)(const Type&, Wide a, Wide b, Wide c, Wide d);

Wide widen(const Type& type, uint64_t value) {
  return type.is_signed() ? Wide{type.extend(value)} : Wide{type.truncate(value)};
}

uint64_t low_bits(Wide count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

uint64_t extract_field(const Type& type, Wide value, Wide position, Wide length, Wide /*unused*/) {
  length &= 255;
  const uint64_t field = static_cast<uint64_t>(value >> std::min<Wide>(position & 255, 64)) & low_bits(length);
  const bool negative = type.is_signed() && length > 0 && field >> std::min<Wide>(length - 1, 63) & 1;
  return negative ? field | ~low_bits(length) : field;
}

uint64_t insert_field(const Type& /*type*/, Wide field, Wide value, Wide position, Wide length) {
  if ((position &= 255) >= 64) return value;
  const uint64_t mask = low_bits(length & 255) << position;
  return (value & ~mask) | (static_cast<uint64_t>(field) << position & mask);
}

uint64_t permute_bytes(const Type& /*type*/, Wide a, Wide b, Wide selector, Wide /*unused*/) {
  uint64_t result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const uint64_t byte = (b << 32 | a) >> 8 * (selector & 7) & 255;
    result |= (selector & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}

uint64_t look_up_bits(const Type& /*type*/, Wide a, Wide b, Wide c, Wide table) {
  uint64_t result = 0;
  for (int row = 0; row < 8; ++row)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

uint64_t reverse_bits(const Type& type, Wide a, Wide, Wide, Wide) {
  uint64_t result = 0;
  for (int i = 0; i < type.bits; ++i) result = result << 1 | (a >> i & 1);
  return result;
}

int width_of(Wide value) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(value))); }
Wide shift_count(Wide count) { return std::min<uint32_t>(count, 64); }

#define TW_ROW(name, operands, result)                                                            \
  {                                                                                               \
    name, {                                                                                       \
      operands,                                                                                   \
          []([[maybe_unused]] const Type& type, [[maybe_unused]] Wide a, [[maybe_unused]] Wide b, \
             [[maybe_unused]] Wide c, Wide) -> uint64_t { return result; }                        \
    }                                                                                             \
  }
const std::map<std::string_view, std::pair<size_t, Function>> functions = {
    TW_ROW("add", 2, a + b),
    TW_ROW("sub", 2, a - b),
    TW_ROW("div", 2, b ? a / b : -1),
    TW_ROW("rem", 2, b ? a % b : -1),
    TW_ROW("abs", 1, a < 0 ? -a : a),
    TW_ROW("neg", 1, -a),
    TW_ROW("min", 2, std::min(a, b)),
    TW_ROW("max", 2, std::max(a, b)),
    TW_ROW("and", 2, a& b),
    TW_ROW("or", 2, a | b),
    TW_ROW("xor", 2, a ^ b),
    TW_ROW("not", 1, ~a),
    TW_ROW("cnot", 1, !a),
    TW_ROW("shl", 2, static_cast<__uint128_t>(a) << shift_count(b)),
    TW_ROW("shr", 2, a >> shift_count(b)),
    TW_ROW("popc", 1, std::popcount(static_cast<uint64_t>(a))),
    TW_ROW("clz", 1, type.bits - width_of(a)),
    TW_ROW("bfind", 1, width_of(a < 0 ? ~a : a) - 1),
    TW_ROW("sad", 3, c + (a < b ? b - a : a - b)),
    TW_ROW("selp", 3, c ? a : b),
    {"brev", {1, reverse_bits}},
    {"bfe", {3, extract_field}},
    {"bfi", {4, insert_field}},
    {"prmt", {3, permute_bytes}},
    {"lop3", {4, look_up_bits}},
};
#undef TW_ROW

Action decode_function(Decoder& in, size_t operands, Function function) {
  const Type& type = in.type();
  std::array<Reg, 4> sources{};
  for (size_t i = 0; i < sources.size(); ++i) sources[i] = in.reg(std::min(i + 1, operands));
  return [&type, function, sources, result = in.reg(0)](Frame& f) {
    const auto value = [&](int i) { return widen(type, f[sources[i]]); };
    f[result] = type.truncate(function(type, value(0), value(1), value(2), value(3)));
  };
}

Action decode_multiply(Decoder& in) {
  enum : uint8_t { low, high, wide };
  const int part = in.choose({"lo", "hi", "wide"});
  if (part < 0) in.unknown();
  const Type& type = in.type();
  return [&type, part, d = in.reg(0), a = in.reg(1), b = in.reg(2), c = in.is("mad") ? in.reg(3) : -1](Frame& f) {
    const __uint128_t product = static_cast<__uint128_t>(widen(type, f[a])) * widen(type, f[b]);
    const uint64_t sum = static_cast<uint64_t>(part == high ? product >> type.bits : product) + (c < 0 ? 0 : f[c]);
    f[d] = part == wide ? sum : type.truncate(sum);
  };
}

Action decode_funnel_shift(Decoder& in) {
  const int direction = in.choose({"l", "r"}), mode = in.choose({"wrap", "clamp"});
  if (direction < 0 || mode < 0) in.unknown();
  in.require({"b32"});
  return [=, d = in.reg(0), low = in.reg(1), high = in.reg(2), count = in.reg(3)](Frame& f) {
    const uint64_t pair = f[high] << 32 | static_cast<uint32_t>(f[low]);
    const uint32_t shift = mode == 0 ? f[count] & 31 : std::min<uint32_t>(f[count], 32);
    f[d] = static_cast<uint32_t>(direction == 0 ? pair << shift >> 32 : pair >> shift);
  };
}

Action decode_dot_product(Decoder& in) {
  const bool pairs = in.is("dp2a");
  const int first = pairs && in.choose({"lo", "hi"}) == 1 ? 2 : 0;
  const Type& left = *find_type(format("{}{}", in.type().name[0], pairs ? 16 : 8));
  const Type& right = *find_type(in.type().is_signed() ? "s8" : "u8");
  return [&left, &right, first, d = in.reg(0), a = in.reg(1), b = in.reg(2), c = in.reg(3)](Frame& f) {
    uint64_t sum = f[c];
    for (int i = 0; i < 32 / left.bits; ++i)
      sum += left.extend(left.element(f[a], i)) * right.extend(right.element(f[b], first + i));
    f[d] = static_cast<uint32_t>(sum);
  };
}

// Each comparison is the set of outcomes for which it holds.
enum Outcome : uint8_t { less = 1, equal = 2, greater = 4, unordered = 8 };

Outcome compare(const Type& type, uint64_t a, uint64_t b, bool flush) {
  if (!type.is_float())
    return widen(type, a) < widen(type, b) ? less : widen(type, a) == widen(type, b) ? equal : greater;
  const auto number = [&](uint64_t bits) {
    return flush ? type.flush_subnormal(type.decode(bits)) : type.decode(bits);
  };
  const double x = number(a), y = number(b);
  return x < y ? less : x == y ? equal : x > y ? greater : unordered;
}

Action decode_comparison(Decoder& in) {
  int outcomes =
      1 + in.choose({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (!outcomes) outcomes = 1 + in.choose({"lo", "", "ls", "hi", "", "hs"});
  if (!outcomes) in.unknown();
  const int logic = in.choose({"and", "or", "xor"});
  const bool flush = in.take("ftz");
  const Type* result = in.is("set") ? &in.type() : nullptr;
  const Type& type = in.type();
  return [=, &type, d = in.regs(0), a = in.reg(1), b = in.reg(2), c = logic < 0 ? 0 : in.reg(3)](Frame& f) {
    const auto holds = [&](int element, bool negate) {
      const bool p =
          negate != !!(outcomes & compare(type, type.element(f[a], element), type.element(f[b], element), flush));
      return logic < 0 ? p : logic == 0 ? p && f[c] : logic == 1 ? p || f[c] : p != !!f[c];
    };
    const std::array both = {holds(0, false), type.count > 1 ? holds(1, false) : holds(0, true)};
    if (!result) {
      for (size_t i = 0; i < std::min(d.size(), both.size()); ++i) f[d[i]] = both[i];
      return;
    }
    const int bits = type.count > 1 ? 16 : result->bits;
    uint64_t packed = 0;
    for (int i = 0; i < type.count; ++i)
      if (both[i]) packed |= (result->is_float() ? result->encode(1) : low_bits(bits)) << i * bits;
    f[d[0]] = packed;
  };
}

// Also packs a vector into one register, or unpacks it.
Action decode_move(Decoder& in) {
  if (in.take("b128")) {
    return [to = in.regs(0, 2), from = in.regs(1, 2)](Frame& f) {
      std::tie(f[to[0]], f[to[1]]) = std::pair(f[from[0]], f[from[1]]);
    };
  }
  const Type& type = in.type();
  return [&type, to = in.regs(0), from = in.regs(1)](Frame& f) {
    const size_t total = type.bits * type.count, from_bits = total / from.size(), to_bits = total / to.size();
    uint64_t value = 0;
    for (size_t i = 0; i < from.size(); ++i) value |= (f[from[i]] & low_bits(from_bits)) << i * from_bits;
    for (size_t i = 0; i < to.size(); ++i) f[to[i]] = value >> i * to_bits & low_bits(to_bits);
  };
}

}  // namespace

Action decode_integers(Decoder& in) {
  if (const auto row = functions.find(in.opcode()); row != functions.end())
    return decode_function(in, row->second.first, row->second.second);
  if (in.is("mul") || in.is("mad")) return decode_multiply(in);
  if (in.is("shf")) return decode_funnel_shift(in);
  if (in.is("dp4a") || in.is("dp2a")) return decode_dot_product(in);
  if (in.is("setp") || in.is("set")) return decode_comparison(in);
  if (in.is("mov")) return decode_move(in);
  return {};
}

}  // namespace tw::sim
