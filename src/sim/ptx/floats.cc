// Floating-point arithmetic and conversions. Values are worked out in double precision and rounded once more, which
// for sums, products, quotients and roots of narrower types gives the correctly rounded result. The approximate
// instructions come out more exact than on the GPU.
#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <map>

#include "sim/ptx/decoder.h"

namespace tw::sim {
namespace {

using Function = double (*)(double a, double b, double c);

double maximum(double a, double b, double /*unused*/) { return a == b ? (std::signbit(a) ? b : a) : std::fmax(a, b); }
double minimum(double a, double b, double /*unused*/) { return -maximum(-a, -b, 0); }
double fused(double a, double b, double c) { return std::fma(a, b, c); }
double fused_single(double a, double b, double c) {
  return std::fmaf(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
}
// div.approx multiplies by the reciprocal, which flushes to zero for the largest divisors.
double divide_approximately(double a, double b, double /*unused*/) {
  return std::fabs(b) > 0x1p126 ? a * std::copysign(0.0, b) : a / b;
}

const std::map<std::string_view, std::pair<size_t, Function>> functions = {
    {"add", {2, [](double a, double b, double) { return a + b; }}},
    {"sub", {2, [](double a, double b, double) { return a - b; }}},
    {"mul", {2, [](double a, double b, double) { return a * b; }}},
    {"div", {2, [](double a, double b, double) { return a / b; }}},
    {"fma", {3, fused}},
    {"mad", {3, fused}},
    {"min", {2, minimum}},
    {"max", {2, maximum}},
    {"abs", {1, [](double a, double, double) { return std::fabs(a); }}},
    {"neg", {1, [](double a, double, double) { return -a; }}},
    {"rcp", {1, [](double a, double, double) { return 1 / a; }}},
    {"sqrt", {1, [](double a, double, double) { return std::sqrt(a); }}},
    {"rsqrt", {1, [](double a, double, double) { return 1 / std::sqrt(a); }}},
    {"ex2", {1, [](double a, double, double) { return std::exp2(a); }}},
    {"lg2", {1, [](double a, double, double) { return std::log2(a); }}},
    {"sin", {1, [](double a, double, double) { return std::sin(a); }}},
    {"cos", {1, [](double a, double, double) { return std::cos(a); }}},
    {"tanh", {1, [](double a, double, double) { return std::tanh(a); }}},
};

// Two roundings in the same direction are as good as one.
template <class Work>
double with_host_rounding(Rounding rounding, Work work) {
  if (rounding == Rounding::nearest_even) return work();
  constexpr std::array modes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD, FE_TONEAREST};
  std::fesetround(modes[static_cast<int>(rounding)]);
  const volatile double result = work();
  std::fesetround(FE_TONEAREST);
  return result;
}

// The qualifiers that shape a result.
struct Finish {
  Rounding rounding;
  bool flush, to_unit, relu, saturate;

  static Finish read(Decoder& in) {
    return {in.rounding().value_or(Rounding::nearest_even), in.take("ftz"), in.take("sat"), in.take("relu"),
            in.take("satfinite")};
  }
  double input(const Type& type, uint64_t bits) const {
    return flush ? type.flush_subnormal(type.decode(bits)) : type.decode(bits);
  }
  uint64_t output(const Type& type, double value) const {
    if (to_unit) value = value > 0 ? std::min(value, 1.0) : 0;
    if (relu && value <= 0) value = 0;
    const uint64_t bits = type.encode(value, rounding, saturate);
    return flush && input(type, bits) == 0 ? bits & uint64_t{1} << (type.bits - 1) : bits;
  }
};

Action decode_arithmetic(Decoder& in, size_t operands, Function function) {
  const Type& type = in.type();
  // With a second type, all sources but the last have that one.
  const Type& first_type = type.name == "f32" && in.peek_type() && in.peek_type()->bits == 16 ? in.type() : type;
  if (in.size() == 4 && (function == minimum || function == maximum)) {
    operands = 3;
    function = in.is("min") ? [](double a, double b, double c) { return minimum(minimum(a, b, 0), c, 0); }
                            : [](double a, double b, double c) { return maximum(maximum(a, b, 0), c, 0); };
    in.needs(100);
  }
  if (type.name == "f32x2" || &first_type != &type) in.needs(100);
  if (type.name.starts_with("bf16"))
    in.needs(in.is("add") || in.is("sub") || in.is("mul") || in.is("ex2") || in.is("tanh") ? 90 : 80);
  const Finish finish = Finish::read(in);
  const bool keep_nan = in.take("NaN"), magnitudes = operands == 3 && in.take("abs");
  if (in.choose({"approx", "full"}) == 0 && in.is("div")) function = divide_approximately;
  if (function == fused && type.bits == 32) function = fused_single;
  return [=, &type, &first_type, d = in.reg(0), a = in.reg(1), b = in.reg(std::min<size_t>(2, operands)),
          c = in.reg(operands)](Frame& f) {
    uint64_t packed = 0;
    for (int i = 0; i < type.count; ++i) {
      const auto value = [&](Reg reg, size_t position) {
        if (position > operands) return 0.0;
        const Type& own = position < operands ? first_type : type;
        const double number = finish.input(own, own.element(f[reg], i));
        return magnitudes ? std::fabs(number) : number;
      };
      const double x = value(a, 1), y = value(b, 2), z = value(c, 3);
      const double result = with_host_rounding(finish.rounding, [&] { return function(x, y, z); });
      packed |= finish.output(type, keep_nan && (std::isunordered(x, y) || std::isnan(z)) ? x + y + z : result)
                << i * type.bits;
    }
    f[d] = packed;
  };
}

Action decode_test(Decoder& in) {
  const int test = in.choose({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  if (test < 0) in.unknown();
  return [test, &type = in.type(), d = in.reg(0), a = in.reg(1)](Frame& f) {
    const double x = type.decode(f[a]);
    const bool subnormal = std::isfinite(x) && type.flush_subnormal(x) != x;
    f[d] = std::array{std::isfinite(x), std::isinf(x), !std::isnan(x), std::isnan(x), std::isfinite(x) && !subnormal,
                      subnormal}[test];
  };
}

__int128_t integer_value(const Type& type, uint64_t bits) {
  return type.is_signed() ? __int128_t{type.extend(bits)} : __int128_t{type.truncate(bits)};
}

uint64_t clamp_to(const Type& type, __int128_t value) {
  const __int128_t limit = __int128_t{1} << (type.bits - type.is_signed());
  return std::clamp(value, type.is_signed() ? -limit : 0, limit - 1);
}

// A double has too few bits for every integer. Folding the lowest into one keeps a later rounding right.
double to_double(__int128_t value, const Type& goal, Rounding rounding) {
  const volatile __int128_t exact = value;
  if (goal.bits == 64)
    return with_host_rounding(rounding, [&] { return static_cast<double>(static_cast<long double>(exact)); });
  if (value >> 53 != 0 && value >> 53 != -1 && (value & 2047) != 0) value = (value & ~2047) | 2048;
  return static_cast<double>(value);
}

uint64_t converted_nan(const Type& to, const Type& from, uint64_t nan) {
  const uint64_t sign = nan >> (from.bits - 1) & 1, quiet = from.bits == 64 ? uint64_t{1} << 63 : 0;
  const uint64_t fraction = (nan << (64 - from.fraction_bits) | quiet) >> (64 - to.fraction_bits);
  return sign << (to.bits - 1) | to.encode(HUGE_VAL) | fraction << (to.bits - 1 - to.exponent_bits - to.fraction_bits);
}

// The fraction in [0, 1) that `cvt.rs` adds for the result at `place`. The PTX manual gives two 8-bit or 4-bit results
// 16 bits together. That the second reads them backwards is our guess.
double random_fraction(const Type& to, uint32_t bits, int place) {
  if (to.count == 2) {
    const int width = 23 - to.fraction_bits;
    return std::ldexp(bits >> 16 * place & ((1U << width) - 1), -width);
  }
  const uint32_t bytes = bits >> place / 2 * 8;
  const uint32_t pair = to.bits == 4 ? (bytes & 0xff) | (bytes >> 8 & 0xff00) : bits >> place / 2 * 16;
  double fraction = 0;
  for (int bit = 0; bit < 16; ++bit) fraction += std::ldexp(pair >> bit & 1, place % 2 == 0 ? bit - 16 : -1 - bit);
  return fraction;
}

Action decode_stochastic_rounding(Decoder& in) {
  in.needs_family({100});
  const Finish finish = Finish::read(in);
  const Type &to = in.type(), &from = in.type();
  if (to.count == 1 || from.name != "f32") in.unknown();
  const std::vector<Reg> sources = to.count == 2 ? std::vector{in.reg(1), in.reg(2)} : in.regs(1, 4);
  return [=, &to, &from, d = in.reg(0), bits = in.reg(in.size() - 1)](Frame& f) {
    uint64_t packed = 0;
    for (int place = 0; place < to.count; ++place) {
      const double value = from.decode(f[sources[to.count - 1 - place]]), size = std::fabs(value);
      const double below = to.decode(to.encode(size, Rounding::toward_zero));
      const double step = to.decode(to.encode(size, Rounding::up, finish.saturate)) - below;
      const bool carries = size - below + random_fraction(to, f[bits], place) * step >= step;
      Finish directed = finish;
      directed.rounding = !carries ? Rounding::toward_zero : value < 0 ? Rounding::down : Rounding::up;
      packed |= directed.output(to, value) << place * to.bits;
    }
    f[d] = packed;
  };
}

}  // namespace

Action decode_floats(Decoder& in) {
  if (!in.peek_type() || !in.peek_type()->is_float()) return {};
  if (in.is("testp")) return decode_test(in);
  if (in.is("copysign")) {
    return [sign = uint64_t{1} << (in.type().bits - 1), d = in.reg(0), a = in.reg(1), b = in.reg(2)](Frame& f) {
      f[d] = (f[a] & sign) | (f[b] & (sign - 1));
    };
  }
  const auto row = functions.find(in.opcode());
  return row == functions.end() ? Action() : decode_arithmetic(in, row->second.first, row->second.second);
}

Action decode_conversions(Decoder& in) {
  if (!in.is("cvt")) return {};
  if (in.take("rs")) return decode_stochastic_rounding(in);
  const int to_whole = in.choose({"rni", "rzi", "rmi", "rpi"});
  const Finish finish = Finish::read(in);
  const Type &to = in.type(), &from = in.type();
  const Reg d = in.reg(0), a = in.reg(1);
  if ((to.is_float() && to.bits == 8) || (from.is_float() && from.bits == 8)) in.needs(89);
  for (const Type* type : {&to, &from})
    if (type->is_float() && (type->bits < 8 || type->fraction_bits == 0)) in.needs_blackwell_features();

  if (!from.is_float()) {
    return [=, &to, &from](Frame& f) {
      const __int128_t value = integer_value(from, f[a]);
      f[d] = to.is_float() ? finish.output(to, to_double(value, to, finish.rounding))
                           : to.extend(finish.to_unit ? clamp_to(to, value) : static_cast<uint64_t>(value));
    };
  }
  const auto read = [=, &from](uint64_t bits) {
    const double value = from.bits == 32 ? finish.input(from, bits) : from.decode(bits);
    return to_whole < 0 ? value : round_to_integer(value, static_cast<Rounding>(to_whole));
  };
  if (!to.is_float()) {
    if (to_whole < 0) in.unknown();
    // A NaN gives zero, unless either side is 64 bits wide.
    const uint64_t for_nan = from.bits == 64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0;
    return [=, &to](Frame& f) {
      const double value = read(f[a]);
      f[d] = to.extend(std::isnan(value) ? for_nan
                                         : clamp_to(to, static_cast<__int128_t>(std::clamp(value, -0x1p65, 0x1p65))));
    };
  }
  // A few conversions keep a NaN's sign and the top of its fraction.
  const bool keeps_nan =
      from.bits == 64 || (from.name == "bf16" && to.name == "f32") || finish.rounding == Rounding::nearest_away;
  Finish narrow = finish;
  narrow.flush &= to.bits == 32;
  // Of two separate sources, the first goes to the upper half.
  const std::array sources = {to.count > from.count ? in.reg(2) : a, a};
  return [=, &to, &from](Frame& f) {
    if (keeps_nan && std::isnan(from.decode(f[a]))) {
      f[d] = converted_nan(to, from, f[a]);
      return;
    }
    uint64_t packed = 0;
    for (int i = 0; i < to.count; ++i)
      packed |= narrow.output(to, read(from.element(f[sources[i]], i % from.count))) << i * to.slot_bits();
    f[d] = packed;
  };
}

}  // namespace tw::sim
