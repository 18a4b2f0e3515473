// Helpers that any C++ compiler takes, written without branches so that loops over them vectorise.
// A dialect replaces those that its hardware has an instruction for. library.h says how this file is read.

template <class To, class From>
TW_FN To tw_bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "the sizes of the two types differ");
  To to;
  TW_MEMCPY(&to, &from, sizeof(To));
  return to;
}

TW_FN unsigned tw_bits(float x) { return tw_bit_cast<unsigned>(x); }

TW_FN float tw_float(unsigned bits) { return tw_bit_cast<float>(bits); }

TW_FN float tw_infinity() { return tw_float(0x7f800000u); }

TW_FN float tw_nan() { return tw_float(0x7fffffffu); }

// ---- Integers ----

template <class T>
TW_FN T tw_min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TW_FN T tw_max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
TW_FN T tw_abs(T a) {
  return a < 0 ? (T)(0ull - a) : a;
}

template <class T>
TW_FN T tw_truncdiv(T a, T b) {
  return a / b;
}

template <class T>
TW_FN T tw_truncmod(T a, T b) {
  return a - tw_truncdiv(a, b) * b;
}

template <class T>
TW_FN T tw_floordiv(T a, T b) {
  return tw_truncdiv(a, b) - (tw_truncmod(a, b) != 0 && (a ^ b) < 0);
}

template <class T>
TW_FN T tw_floormod(T a, T b) {
  const T rest = tw_truncmod(a, b);
  return rest != 0 && (a ^ b) < 0 ? rest + b : rest;
}

// As PTX shifts: a count of the width or more, or a negative one, moves every bit out. C leaves that open.
template <class T, class Unsigned>
TW_FN T tw_shift_left(T a, Unsigned count) {
  return count < 8 * sizeof(T) ? (T)((Unsigned)a << count) : 0;
}

template <class T, class Unsigned>
TW_FN T tw_shift_right(T a, Unsigned count) {
  return count < 8 * sizeof(T) ? a >> count : a >> (8 * sizeof(T) - 1) >> 1;
}

// To an integer of the second argument's type. C leaves the result open outside its range.
template <class To, class From>
TW_FN To tw_truncate(From x, To) {
  return (To)x;
}

TW_FN int tw_clz32(unsigned x) { return x ? __builtin_clz(x) : 32; }

TW_FN int tw_clz64(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }

TW_FN int tw_popcount32(unsigned x) { return __builtin_popcount(x); }

TW_FN int tw_popcount64(unsigned long long x) { return __builtin_popcountll(x); }

TW_FN int tw_ffs32(unsigned x) { return __builtin_ffs(x); }

TW_FN int tw_ffs64(unsigned long long x) { return __builtin_ffsll(x); }

TW_FN signed char tw_wrap_s4(unsigned x) { return (int)(x << 28) >> 28; }

TW_FN unsigned char tw_wrap_u4(unsigned x) { return x & 15; }

template <class Offset>
TW_FN unsigned char tw_load_nibble(const unsigned char* bytes, Offset at) {
  return bytes[at >> 1] >> (at & 1) * 4 & 15;
}

template <class Offset>
TW_FN void tw_store_nibble(unsigned char* bytes, Offset at, unsigned value) {
  const int shift = (at & 1) * 4;
  bytes[at >> 1] = (bytes[at >> 1] & ~(15 << shift)) | (value & 15) << shift;
}

template <class Lanes>
TW_FN int tw_dp4a(Lanes a, Lanes b, int sum) {
  const unsigned x = tw_bit_cast<unsigned>(a), y = tw_bit_cast<unsigned>(b);
  for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(x >> shift) * (signed char)(y >> shift);
  return sum;
}

// ---- Floats ----

template <class T>
TW_FN bool tw_is_nan(T x) {
  return x != x;
}

template <class T>
TW_FN bool tw_is_infinite(T x) {
  return (x == (T)tw_infinity()) | (x == -(T)tw_infinity());
}

template <class T>
TW_FN bool tw_is_finite(T x) {
  return (x < (T)tw_infinity()) & (x > -(T)tw_infinity());
}

template <class T>
TW_FN T tw_min_or_nan(T a, T b) {
  return (a < b) | (a != a) ? a : b;
}

template <class T>
TW_FN T tw_max_or_nan(T a, T b) {
  return (a > b) | (a != a) ? a : b;
}

// ---- Narrow floats ----

enum class tw_f16 : unsigned short {};

enum class tw_bf16 : unsigned short {};

enum class tw_e4m3 : unsigned char {};

enum class tw_e5m2 : unsigned char {};

enum class tw_e4m3fnuz : unsigned char {};

enum class tw_e5m2fnuz : unsigned char {};

enum class tw_e8m0 : unsigned char {};

enum class tw_e2m1 : unsigned char {};

// An inexact result gets an odd last digit, so that rounding it again gives what one rounding would have.
TW_FN float tw_round_to_odd(double x) {
  const float near = (float)x;
  const bool too_far = x < 0 ? near < x : near > x;
  return near == x || x != x ? near : tw_float((tw_bits(near) - too_far) | 1);
}

// The bits of the magnitude `x` in a format with this many mantissa bits and this bias, to nearest even.
template <int Mantissa, int Bias>
TW_FN unsigned tw_narrow(unsigned x) {
  constexpr int drop = 23 - Mantissa;
  // Adding a number whose last digit is worth the smallest subnormal lets the hardware round.
  constexpr unsigned unit = (128u - Bias + drop) << 23;
  const unsigned small = tw_bits(tw_float(x) + tw_float(unit)) - unit;
  const unsigned normal = (x - ((127u - Bias) << 23) + (1u << (drop - 1)) - 1 + (x >> drop & 1)) >> drop;
  return x < (128u - Bias) << 23 ? small : normal;
}

// The inverse, for finite magnitudes. No operand is subnormal, which would be slow, or be flushed to zero.
template <int Mantissa, int Bias>
TW_FN unsigned tw_widen(unsigned x) {
  constexpr unsigned lowest = (128u - Bias) << 23;
  const unsigned moved = x << (23 - Mantissa);
  return x >> Mantissa ? moved + ((127u - Bias) << 23) : tw_bits(tw_float(moved + lowest) - tw_float(lowest));
}

TW_FN float tw_from_f16(tw_f16 value) {
  const unsigned bits = (unsigned)value, x = bits & 0x7fff;
  return tw_float((bits ^ x) << 16 | tw_widen<10, 15>(x) | (x >= 0x7c00 ? 0x7f800000u : 0));
}

TW_FN tw_f16 tw_to_f16(float value) {
  const unsigned bits = tw_bits(value), x = bits & 0x7fffffff;
  return (tw_f16)((bits ^ x) >> 16 | (x > 0x7f800000 ? 0x7fff : tw_min(tw_narrow<10, 15>(x), 0x7c00u)));
}

TW_FN float tw_from_bf16(tw_bf16 value) { return tw_float((unsigned)value << 16); }

TW_FN tw_bf16 tw_to_bf16(float value) {
  const unsigned bits = tw_bits(value);
  return (tw_bf16)(value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

TW_FN float tw_from_e4m3(tw_e4m3 value) {
  const unsigned bits = (unsigned)value, x = bits & 0x7f;
  return tw_float(x == 0x7f ? 0x7fffffff : (bits ^ x) << 24 | tw_widen<3, 7>(x));
}

TW_FN tw_e4m3 tw_to_e4m3(float value) {
  const unsigned bits = tw_bits(value), x = bits & 0x7fffffff;
  return (tw_e4m3)(x > 0x7f800000 ? 0x7f : (bits ^ x) >> 24 | tw_min(tw_narrow<3, 7>(x), 0x7eu));
}

TW_FN float tw_from_e5m2(tw_e5m2 value) { return tw_from_f16((tw_f16)((unsigned)value << 8)); }

TW_FN tw_e5m2 tw_to_e5m2(float value) {
  const unsigned bits = tw_bits(value), x = bits & 0x7fffffff;
  return (tw_e5m2)(x > 0x7f800000 ? 0x7f : (bits ^ x) >> 24 | tw_min(tw_narrow<2, 15>(x), 0x7bu));
}

template <int Mantissa, int Bias>
TW_FN float tw_from_fnuz(unsigned bits) {
  return tw_float(bits == 0x80 ? 0x7fffffff : (bits & 0x80) << 24 | tw_widen<Mantissa, Bias>(bits & 0x7f));
}

template <int Mantissa, int Bias>
TW_FN unsigned tw_to_fnuz(float value) {
  const unsigned bits = tw_bits(value), x = bits & 0x7fffffff, magnitude = tw_min(tw_narrow<Mantissa, Bias>(x), 0x7fu);
  return x > 0x7f800000 ? 0x80 : magnitude == 0 ? 0 : (bits ^ x) >> 24 | magnitude;
}

TW_FN float tw_from_e4m3fnuz(tw_e4m3fnuz value) { return tw_from_fnuz<3, 8>((unsigned)value); }

TW_FN tw_e4m3fnuz tw_to_e4m3fnuz(float value) { return (tw_e4m3fnuz)tw_to_fnuz<3, 8>(value); }

TW_FN float tw_from_e5m2fnuz(tw_e5m2fnuz value) { return tw_from_fnuz<2, 16>((unsigned)value); }

TW_FN tw_e5m2fnuz tw_to_e5m2fnuz(float value) { return (tw_e5m2fnuz)tw_to_fnuz<2, 16>(value); }

TW_FN float tw_from_e8m0(tw_e8m0 value) {
  const unsigned x = (unsigned)value;
  return tw_float(x == 0 ? 0x400000 : x == 0xff ? 0x7fffffff : x << 23);
}

// The nearest power of two; 1.5 goes up. The format has neither a sign nor a zero.
TW_FN tw_e8m0 tw_to_e8m0(float value) {
  const unsigned x = tw_bits(value) & 0x7fffffff;
  return (tw_e8m0)(x > 0x7f800000 ? 0xff : x < 0x600000 ? 0 : tw_min((x + 0x400000) >> 23, 0xfeu));
}

TW_FN float tw_from_e2m1(tw_e2m1 value) {
  return tw_float(((unsigned)value & 8) << 28 | tw_widen<1, 1>((unsigned)value & 7));
}

TW_FN tw_e2m1 tw_to_e2m1(float value) {
  const unsigned bits = tw_bits(value), x = bits & 0x7fffffff;
  return (tw_e2m1)(x > 0x7f800000 ? 7 : (bits ^ x) >> 28 | tw_min(tw_narrow<1, 1>(x), 7u));
}

// Neighbouring magnitudes have neighbouring bits. `Nan` is the least magnitude that is a NaN; where it is the sign bit
// itself, the format is one of AMD's, which has that NaN in the place of -0.
template <unsigned Sign, unsigned Nan, class T>
TW_FN T tw_next_after(T x, T goal) {
  const unsigned from = (unsigned)x, to = (unsigned)goal;
  if (Nan == Sign ? from == Sign : (from & ~Sign) >= Nan) return x;
  if (Nan == Sign ? to == Sign : (to & ~Sign) >= Nan) return goal;
  const int here = from & Sign ? (int)(Sign - from) : (int)from, there = to & Sign ? (int)(Sign - to) : (int)to;
  if (here == there) return goal;
  const int next = here < there ? here + 1 : here - 1;
  return (T)(next < 0 || (here < 0 && Nan != Sign) ? Sign - next : (unsigned)next);
}
