#include "analysis/foreign_source.h"

#include <algorithm>
#include <cctype>
#include <unordered_set>
#include <utility>

namespace tw {
namespace {

using Tokens = std::vector<std::string>;
using Names = std::unordered_set<std::string>;

// Each list has a space before and after every word.
constexpr std::string_view types =
    " void bool char short int long unsigned signed float double auto size_t uint uchar ushort uintptr_t int8_t"
    " uint8_t int16_t uint16_t int32_t uint32_t int64_t uint64_t half half2 half_t __half __half2 __half_raw "
    "__half2_raw"
    " _Float16 bfloat16_t nv_bfloat16 nv_bfloat162 __nv_bfloat16 __nv_bfloat162 __nv_bfloat16_raw __nv_bfloat162_raw"
    " fp8_e4_t fp8_e5_t __nv_fp8_e4m3 __nv_fp8_e5m2 __nv_fp8x2_e4m3 __nv_fp8x2_e5m2 __nv_fp8x4_e4m3 __nv_fp8x4_e5m2"
    " __nv_fp8_storage_t __nv_fp8x2_storage_t char2 char4 uchar2 uchar4 short2 short4 ushort2 ushort4 int2 int3 int4"
    " uint2 uint3 uint4 float2 float3 float4 double2 longlong2 ulonglong2 ";
constexpr std::string_view qualifiers = " const constexpr __restrict__ __restrict * & thread device threadgroup ";
constexpr std::string_view type_introducers = " typename class struct union enum using ";
constexpr std::string_view keywords =
    " if else for switch case default break continue return true false nullptr NULL sizeof alignof alignas __align__"
    " static inline template typedef public private this operator decltype noexcept static_assert static_cast"
    " reinterpret_cast const_cast as_type __device__ __host__ __forceinline__ __noinline__ __inline__ TL_DEVICE"
    " __constant__ __attribute__ always_inline aligned std is_same is_same_v threadIdx warpSize INFINITY NAN FLT_MAX "
    "INT_MAX"
    " __NV_E4M3 __NV_E5M2 __NV_SATFINITE __NV_NOSAT ";
constexpr std::string_view loops = " while do goto ";
constexpr std::string_view members = " x y z w __x value ";
constexpr std::string_view functions =
    " min max abs memcpy __builtin_memcpy __builtin_bit_cast printf clock clock64 __ldg __byte_perm __brev __clz "
    "__clzll"
    " __popc __popcll __ffs __ffsll __funnelshift_l __funnelshift_r __mulhi __umulhi __mul24 __umul24 __dp4a __dp2a_lo"
    " __dp2a_hi __vadd2 __vadd4 __vsub2 __vsub4 __vsubss4 __vaddss4 __vcmpeq4 __vcmpne4 __vmaxs4 __vmins4 __vabs4"
    " __expf __exp10f __logf __log2f __log10f __sinf __cosf __tanf __tanhf __powf __fdividef __saturatef __pack_half2"
    " __pack_nv_bfloat162 __hadd __hsub __hmul __hdiv __hfma __hneg __habs __hmax __hmin __hadd2 __hsub2 __hmul2 "
    "__h2div"
    " __hfma2 __hneg2 __habs2 __hmax2 __hmin2 hexp hexp2 h2exp h2exp2 hlog hsqrt hrsqrt hrcp __shfl_sync "
    "__shfl_xor_sync"
    " __shfl_up_sync __shfl_down_sync __ballot_sync __any_sync __all_sync __match_any_sync __match_all_sync"
    " __nv_cvt_fp8_to_halfraw __nv_cvt_fp8x2_to_halfraw2 __nv_cvt_float_to_fp8 __nv_cvt_float2_to_fp8x2 ";
// These also go with an `f` after them.
constexpr std::string_view mathematics =
    " exp exp2 exp10 expm1 log log2 log10 log1p pow sqrt rsqrt cbrt sin cos tan asin acos atan atan2 sinh cosh tanh erf"
    " erfc fabs fmin fmax fma fmod floor ceil trunc round rint nearbyint copysign ldexp frexp isnan isinf isfinite ";
// These also go with a rounding mode after them.
constexpr std::string_view rounded = " __fadd __fsub __fmul __fdiv __fmaf __frcp __fsqrt __frsqrt ";
// The parts of the names of conversions, such as __float2half_rn and __uint_as_float.
constexpr std::string_view converted =
    " float float2 floats double half half2 halves bfloat16 bfloat162 int uint short ushort ll ull longlong low high"
    " lows highs ";
constexpr std::string_view instructions =
    " mov cvt add sub mul mad fma div rem abs neg min max and or xor not lop3 shl shr shf prmt bfe bfi bfind brev clz"
    " popc dp4a dp2a sad selp set setp slct copysign rcp sqrt rsqrt ex2 lg2 sin cos tanh vadd4 vsub4 vadd2 vsub2 shfl ";
constexpr std::string_view headers =
    " stdint.h cstdint stddef.h cstddef math.h cmath float.h string.h cstring stdio.h cstdio type_traits cuda.h"
    " cuda_runtime.h cuda_fp16.h cuda_bf16.h cuda_fp8.h hip/hip_runtime.h hip/hip_fp16.h metal_stdlib ";

bool is_in(std::string_view list, std::string_view word) {
  return !word.empty() && list.find(" " + std::string(word) + " ") != std::string_view::npos;
}

bool is_letter(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c < 0; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name(std::string_view token) { return !token.empty() && is_letter(token[0]) && !is_digit(token[0]); }

bool is_harmless_function(std::string_view name) {
  if (is_in(functions, name) || is_in(mathematics, name)) return true;
  if (name.ends_with('f') && is_in(mathematics, name.substr(0, name.size() - 1))) return true;
  if (name.starts_with("make_")) return is_in(types, name.substr(5)) || name == "make_bfloat162";
  if (name.size() > 3 && is_in(" _rn _rz _ru _rd ", name.substr(name.size() - 3))) name.remove_suffix(3);
  if (is_in(rounded, name)) return true;
  for (size_t i = 2; name.starts_with("__") && i < name.size(); ++i) {
    const size_t joint = name[i] == '2' ? 1 : name.substr(i).starts_with("_as_") ? 4 : 0;
    if (joint != 0 && is_in(converted, name.substr(2, i - 2)) && is_in(converted, name.substr(i + joint))) return true;
  }
  return false;
}

// A directive starts with "#" and ends with "\n"; other line breaks and comments are dropped.
Tokens tokens_of(std::string text) {
  std::erase(text, '\r');
  for (size_t at = 0; (at = text.find("\\\n", at)) != std::string::npos;) text.erase(at, 2);
  text += '\n';
  Tokens tokens;
  bool in_directive = false;
  for (size_t i = 0, end = 1; i < text.size(); i = end, end = i + 1) {
    const char c = text[i];
    const std::string_view pair = std::string_view(text).substr(i, 2);
    if (pair == "//" || pair == "/*") {
      end = pair == "//" ? text.find('\n', i) : std::min(text.find("*/", i + 2), text.size()) + 2;
      continue;
    }
    if (std::isspace(static_cast<unsigned char>(c)) != 0 && !(c == '\n' && std::exchange(in_directive, false)))
      continue;
    in_directive |= c == '#';
    if (c == '"' || c == '\'') {
      while (end < text.size() && text[end] != c) end += text[end] == '\\' ? 2 : 1;
      ++end;
    } else if (is_letter(c)) {
      while (is_letter(text[end]) || (is_digit(c) && (text[end] == '.' || text[end] == '\''))) ++end;
    } else if (pair == "::" || pair == "->" || pair == "##") {
      ++end;
    }
    tokens.push_back(text.substr(i, end - i));
  }
  return tokens;
}

// PTX that only computes on registers. `%0` is an operand, but `%ctaid.x` is a special register.
bool is_harmless_assembly(std::string text) {
  for (size_t at = 0; (at = text.find('\\', at)) != std::string::npos;) {
    if (at + 1 == text.size() || (text[at + 1] != 'n' && text[at + 1] != 't')) return false;
    text.replace(at, 2, " ");
  }
  for (size_t at = 0; (at = text.find('%', at)) != std::string::npos; ++at) {
    if (!is_digit(text[at + 1])) return false;
  }
  for (size_t at = 0; (at = text.find_first_not_of(" \t;{}", at)) != std::string::npos;) {
    if (text[at] == '@') {
      at = text.find_first_of(" \t", at);
      continue;
    }
    const std::string opcode = text.substr(at, text.find_first_of(" \t.;", at + 1) - at);
    if (opcode != ".reg" && !is_in(instructions, opcode)) return false;
    at = text.find(';', at);
  }
  return text.find_first_of("[/") == std::string::npos;
}

int depth_change(const std::string& token) { return is_in(" ( [ { ", token) ? 1 : is_in(" ) ] } ", token) ? -1 : 0; }

// The name that a top-level definition introduces.
std::string name_of(const Tokens& tokens) {
  if (tokens[0] == "#") return tokens.size() > 2 ? tokens[2] : "";
  if (std::ranges::count(tokens, "operator") != 0 && std::ranges::count(tokens, "struct") == 0) return "operator";
  std::string name;
  int depth = 0, angles = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string& token = tokens[i];
    const bool is_attribute = i > 0 && is_in(" __attribute__ __align__ alignas ", tokens[i - 1]);
    if (depth == 0 && angles == 0 && is_in(" ( [ { = ; : ", token) && !is_attribute) break;
    depth += depth_change(token);
    if (depth == 0) angles += token == "<" ? 1 : token == ">" ? -1 : 0;
    if (depth == 0 && angles == 0 && is_name(token) && !is_in(keywords, token)) name = token;
  }
  const bool names_struct = tokens[0] == "typedef" && tokens.size() > 2 && std::ranges::count(tokens, "{") != 0;
  return names_struct ? tokens[tokens.size() - 2] : name;
}

// Checks the tokens of one definition. The names of other definitions go to `reached`.
class Checker {
 public:
  Checker(const Tokens& tokens, const Names& defined, const Names& defined_types, bool allows_while)
      : tokens_(tokens), defined_(defined), types_(defined_types), allows_while_(allows_while) {}

  bool run(Names& reached) {
    note_declarations();
    for (size_t i = 0; i < tokens_.size(); ++i) {
      const std::string& token = tokens_[i];
      if (token == "##" || (token == "#" && i > 0)) return false;
      if (!is_name(token)) continue;
      if (defined_.contains(token)) {
        reached.insert(token);
      } else if (is_in(" asm __asm __asm__ ", token)) {
        if (!skip_assembly(i)) return false;
      } else if (!is_allowed(i)) {
        return false;
      }
    }
    return true;
  }

  const Names& variables() const { return variables_; }
  void add_members(const Names& names) { members_.insert(names.begin(), names.end()); }
  void note_declarations() {
    if (tokens_[0] == "#") {
      for (size_t i = 4; at(3) == "(" && i < tokens_.size() && at(i) != ")"; ++i) variables_.insert(at(i));
      variables_.insert("define");
    }
    std::vector<bool> in_declaration{false};  // at each depth
    bool follows_type = false, names_type = false, in_typedef = false;
    for (size_t i = 0; i < tokens_.size(); ++i) {
      const std::string& token = tokens_[i];
      if (is_in(qualifiers, token)) continue;
      const bool is_type = is_in(types, token) || types_.contains(token);
      if (is_name(token) && !is_type && !is_in(keywords, token) && (follows_type || names_type)) {
        const bool is_lambda = at(i + 1) == "=" && at(i + 2) == "[";
        const bool is_method = at(i + 1) == "(" && has_body(i + 1);
        (names_type || in_typedef ? types_ : is_lambda || is_method ? callable_ : variables_).insert(token);
        in_declaration.back() = !names_type && !is_method;
      }
      if (token == ";") in_declaration.back() = in_typedef = false;
      if (depth_change(token) > 0) in_declaration.push_back(false);
      if (depth_change(token) < 0 && in_declaration.size() > 1) in_declaration.pop_back();
      follows_type = is_type || (token == "," && in_declaration.back()) ||
                     (token == "}" && is_name(at(i + 1)) && at(i + 2) == ";");
      names_type = is_in(type_introducers, token);
      in_typedef |= token == "typedef";
    }
  }

 private:
  const std::string& at(size_t i) const {
    static const std::string none;
    return i < tokens_.size() ? tokens_[i] : none;
  }

  // Whether the parentheses that open at `i` are those of a function's definition.
  bool has_body(size_t i) const {
    for (int depth = 0; i < tokens_.size() && (depth += depth_change(at(i))) > 0;) ++i;
    return at(i + 1) == "{" || (at(i + 1) == "const" && at(i + 2) == "{");
  }

  bool is_allowed(size_t i) const {
    const std::string& name = tokens_[i];
    if (is_in(loops, name) || (name == "for" && at(i + 2) == ";")) return allows_while_;
    // A static variable would be shared between threads.
    if (name == "static")
      return i == 0 || is_in(" const constexpr __device__ inline __forceinline__ TL_DEVICE ", at(i + 1)) ||
             at(i - 1) == ">";
    if (is_in(" volatile __volatile__ __shared__ extern ", name)) return false;
    if (is_in(keywords, name) || is_in(qualifiers, name) || is_in(type_introducers, name) || is_in(types, name) ||
        types_.contains(name) || callable_.contains(name) || is_harmless_function(name))
      return true;
    const bool is_member = i > 0 && (at(i - 1) == "." || at(i - 1) == "->");
    if (is_member && (is_in(members, name) || members_.contains(name))) return true;
    return variables_.contains(name) && at(i + 1) != "(";
  }

  // Moves `i` to the end of the instructions. The operands after them are ordinary C++.
  bool skip_assembly(size_t& i) const {
    if (is_in(" volatile __volatile__ ", at(i + 1))) ++i;
    if (at(++i) != "(") return false;
    std::string text;
    for (; at(i + 1).starts_with('"'); ++i) text += at(i + 1).substr(1, at(i + 1).size() - 2);
    return is_in(" : :: ) ", at(i + 1)) && is_harmless_assembly(text);
  }

  const Tokens& tokens_;
  const Names& defined_;
  Names types_, variables_, callable_, members_;
  bool allows_while_;
};

// Where a definition's parameters, body or value start.
Tokens::const_iterator end_of_head(const Tokens& tokens) {
  int angles = 0;
  return std::ranges::find_if(tokens, [&](const std::string& token) {
    angles += token == "<" ? 1 : token == ">" ? -1 : 0;
    return angles <= 0 && is_in(" ( { = ", token);
  });
}

bool defines_type(const Tokens& tokens) {
  const auto end = end_of_head(tokens);
  return std::any_of(tokens.begin(), end,
                     [](const std::string& token) { return is_in(" typedef using struct union enum ", token); });
}

// A variable outside any function can be written by other threads, and a declaration hides its definition.
bool is_self_contained(const Tokens& tokens) {
  const auto end = end_of_head(tokens);
  const auto is_constant = [](const std::string& token) { return is_in(" const constexpr __constant__ ", token); };
  if (tokens[0] == "#" || defines_type(tokens)) return true;
  if (end != tokens.end() && *end == "(") return tokens.back() == "}";
  return end != tokens.end() && std::any_of(tokens.begin(), end, is_constant) &&
         std::find(tokens.begin(), end, "*") == end;
}

}  // namespace

ForeignSource::ForeignSource(std::string_view text) {
  const Tokens tokens = tokens_of(std::string(text));
  Tokens current;
  int depth = 0;
  for (auto token = tokens.begin(); token != tokens.end(); ++token) {
    if (*token == "#") {
      const auto end = std::find(token, tokens.end(), "\n");
      const Tokens line(token, end);
      const std::string kind = line.size() > 1 ? line[1] : "";
      std::string file;
      for (size_t i = 3; i + 1 < line.size(); ++i) file += line[i];
      if (kind == "define") add_definition(line);
      is_understood_ &=
          is_in(" define pragma if ifdef ifndef elif else endif ", kind) || (kind == "include" && is_in(headers, file));
      if ((token = end) == tokens.end()) break;
      continue;
    }
    // A raw string would hide what follows it.
    is_understood_ &= !(token->ends_with('R') && token + 1 != tokens.end() && token[1].starts_with('"'));
    if (depth == 0 && current.empty() && (*token == "}" || *token == ";")) continue;
    if (depth == 0 && *token == "\"C\"" && current == Tokens{"extern"}) {
      current.clear();
      continue;
    }
    if (depth == 0 && *token == "{" && (current.empty() || current[0] == "namespace")) {
      for (const std::string& name : current) by_name_.emplace(name, SIZE_MAX);
      current.clear();
      continue;
    }
    current.push_back(*token);
    depth += depth_change(*token);
    const bool ends_function =
        *token == "}" && !defines_type(current) && (token + 1 == tokens.end() || token[1] != ",");
    if (depth == 0 && (*token == ";" || ends_function)) add_definition(std::exchange(current, {}));
  }
  is_understood_ &= current.empty();
}

void ForeignSource::add_definition(Tokens tokens) {
  by_name_.emplace(name_of(tokens), definitions_.size());
  definitions_.push_back(std::move(tokens));
}

bool ForeignSource::only_computes(std::string_view callee, bool global_pointers) const {
  const Tokens call = tokens_of(std::string(callee) + "()");
  Names defined, defined_types, members_of_types, reached{"operator"}, checked;
  for (const auto& [name, index] : by_name_) {
    defined.insert(name);
    if (index != SIZE_MAX && defines_type(definitions_[index])) defined_types.insert(name);
  }
  for (const Tokens& tokens : definitions_) {
    Checker type(tokens, defined, defined_types, true);
    if (defines_type(tokens)) type.note_declarations();
    members_of_types.insert(type.variables().begin(), type.variables().end());
  }
  if (!Checker(call, defined, defined_types, false).run(reached) || !is_understood_) return false;
  while (checked.size() < reached.size()) {
    const std::string name =
        *std::ranges::find_if(reached, [&](const std::string& one) { return !checked.contains(one); });
    checked.insert(name);
    for (auto [entry, end] = by_name_.equal_range(name); entry != end; ++entry) {
      if (entry->second == SIZE_MAX) continue;  // a namespace
      const Tokens& tokens = definitions_[entry->second];
      Checker checker(tokens, defined, defined_types, !global_pointers);
      checker.add_members(members_of_types);
      if (!is_self_contained(tokens) || !checker.run(reached)) return false;
    }
  }
  return true;
}

}  // namespace tw
