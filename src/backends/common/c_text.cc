#include "backends/common/c_text.h"

#include <algorithm>

#include "support/format.h"

namespace tw {
namespace {

// Keywords, then the macros without arguments that compilers and the C library define.
constexpr std::string_view reserved_words = R"(
  alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class co_await
  co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
  double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace
  new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
  return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
  typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq defined
  linux unix i386 errno stdin stdout stderr math_errhandling NULL EOF BUFSIZ NAN INFINITY HUGE_VAL HUGE_VALF MAXFLOAT
  CHAR_BIT CHAR_MAX CHAR_MIN SHRT_MAX SHRT_MIN INT_MAX INT_MIN UINT_MAX LONG_MAX LONG_MIN SIZE_MAX RAND_MAX FLT_MAX
  FLT_MIN FLT_EPSILON DBL_MAX DBL_MIN DBL_EPSILON M_E M_PI M_PI_2 M_PI_4 M_LN2 M_LN10 M_LOG2E M_LOG10E M_SQRT2
  BIG_ENDIAN LITTLE_ENDIAN BYTE_ORDER PDP_ENDIAN FD_SETSIZE NFDBITS NZERO PIPE_BUF MAX_CANON MAX_INPUT WCONTINUED WEXITED WNOHANG
  WNOWAIT WSTOPPED WUNTRACED NDEBUG printf smem)";

// What device and host compilers declare without being asked. Those of <math.h> also come with the suffixes f and l.
constexpr std::string_view library_functions = R"(
  main abs labs llabs min max umin umax llmin llmax ullmin ullmax div malloc free memcpy memset memmove memcmp clock clock64
  time exit abort assert rand select index read write signal acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos
  cosh cospi erf erfc erfcinv erfcx erfinv exp exp10 exp2 expm1 fabs fdim fdivide floor fma fmax fmin fmod frexp gamma hypot
  ilogb isfinite isinf isnan j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint
  nextafter norm norm3d norm4d normcdf normcdfinv pow rcbrt remainder remquo rhypot rint rnorm round rsqrt saturate scalbln
  scalbn signbit sin sincos sincospi sinh sinpi sqrt tan tanh tgamma trunc y0 y1 yn
  std size_t ptrdiff_t dim3 threadIdx blockIdx blockDim gridDim warpSize half int2 int4 uint2 uint3 uint4 float2 float4 double2
  TensorMap)";

// Our helpers' names, and whole families of macros in the headers that imported C++ gets.
constexpr std::string_view claimed_prefixes[] = {
    "tw_",  "TW_",   "CUDA_", "CUDART", "CU_",      "NV_",  "FP_",      "M_1_",  "M_2_", "M_Ef",    "M_El",
    "M_LN", "M_LOG", "M_PI",  "M_SQRT", "HUGE_VAL", "SNAN", "MATH_ERR", "EXIT_", "NL_",  "PTHREAD_"};
constexpr std::string_view claimed_suffixes[] = {"_MAX", "_MIN", "_WIDTH", "_BIT"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_char(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }

// Leading and doubled underscores belong to the implementation.
std::string identifier_like(std::string_view wanted) {
  constexpr size_t longest = 96;
  std::string name;
  for (const char c : wanted.substr(0, longest)) {
    if (is_word_char(c) && c != '_') {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  if (name.empty()) return "v";
  const bool claimed =
      name == "tw" || (name.starts_with("cuda") && name[4] >= 'A' && name[4] <= 'Z') ||
      std::ranges::any_of(claimed_prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); }) ||
      std::ranges::any_of(claimed_suffixes, [&](std::string_view suffix) { return name.ends_with(suffix); });
  return claimed || is_digit(name[0]) ? "v_" + name : name;
}

}  // namespace

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\' || (c == '?' && literal.ends_with('?'))) {
      literal += {'\\', c};
    } else if (c == '\n') {
      literal += "\\n";
    } else if (is_control(c) || byte > 127) {
      literal += format("\\{}{}{}", byte >> 6, (byte >> 3) & 7, byte & 7);
    } else {
      literal += c;
    }
  }
  return literal + '"';
}

std::string comment_text(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, is_control, ' ');
  while (result.ends_with(' ')) result.pop_back();
  if (result.ends_with('\\') || result.ends_with("?\?/")) result += '.';
  return result;
}

void for_each_identifier(std::string_view source, FunctionRef<void(std::string_view)> visit) {
  for (size_t begin = 0; begin < source.size();) {
    size_t end = begin;
    while (end < source.size() && is_word_char(source[end])) ++end;
    if (end > begin && !is_digit(source[begin])) visit(source.substr(begin, end - begin));
    begin = end + 1;
  }
}

Names::Names() { reserve_identifiers(reserved_words); }

void Names::reserve_identifiers(std::string_view source) {
  for_each_identifier(source, [&](std::string_view name) { taken_.emplace(name, 0); });
}

std::string Names::take_for_function(std::string_view wanted) {
  const std::string name = identifier_like(wanted);
  bool is_declared = false;
  for_each_identifier(library_functions, [&](std::string_view known) {
    is_declared = is_declared || name == known || name == std::string(known) + 'f' || name == std::string(known) + 'l';
  });
  return take(is_declared ? name + "_kernel" : name);
}

std::string Names::take(std::string_view wanted) {
  std::string base = identifier_like(wanted);
  const auto [entry, is_free] = taken_.try_emplace(base);
  if (is_free) return base;
  for (int& number = entry->second;;) {
    std::string name = base + '_' + std::to_string(++number);
    if (taken_.try_emplace(name).second) return name;
  }
}

}  // namespace tw
