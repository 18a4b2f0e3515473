// libFuzzer's entry. $PARSER names the parser.
#include <algorithm>
#include <cstdint>
#include <random>

#include "ir/syntax.h"
#include "properties.h"
#include "support/error.h"
#include "support/files.h"

namespace {

constexpr std::string_view ops[] = {
#define TW_OP(name, ...) #name,
#include "ir/ops.def"
#undef TW_OP
};
constexpr std::string_view types[] = {"void",           "handle",  "bool",    "int4",      "uint8",
                                      "int64",          "uint64",  "float16", "float32x4", "int32x2",
                                      "float8_e8m0fnu", "float64", "boolx256"};
constexpr std::string_view values[] = {
    "0",  "-1", "2147483648", "9223372036854775807", "-9223372036854775808", "1e+308", "-nan", "true", "\"\"",
    "[]", "",   "int64(1)"};

// The word at or after `at`; with `whole`, also the brackets that follow it.
std::string_view word_at(std::string_view text, size_t at, bool whole) {
  using tw::syntax::is_word_char;
  while (at < text.size() && !is_word_char(text[at])) ++at;
  size_t end = at;
  while (at > 0 && is_word_char(text[at - 1])) --at;
  for (int depth = 0; end < text.size(); ++end) {
    if (whole && (text[end] == '(' || text[end] == '[')) {
      ++depth;
    } else if (depth > 0) {
      depth -= text[end] == ')' || text[end] == ']' ? 1 : 0;
    } else if (!is_word_char(text[end])) {
      break;
    }
  }
  return text.substr(at, end - at);
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

// Most changes of single bytes end in the lexer, so most mutations replace a word, a call or an access.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  if (size == 0 || random() % 3 == 0) return LLVMFuzzerMutate(data, size, room);
  std::string text(data, data + size);
  const auto one_of = [&](const auto& words) { return std::string(words[random() % std::size(words)]); };
  const auto any_word = [&] { return word_at(text, random() % size, random() % 2 == 0); };
  const std::string_view old = any_word();
  const std::string choices[] = {
      one_of(ops),
      one_of(types),
      one_of(values),
      std::string(any_word()),
      tw::format("{}({})", one_of(random() % 2 == 0 ? std::span<const std::string_view>(ops) : types), old),
      tw::format("{} {} {}", old, tw::syntax::infixes[random() % std::size(tw::syntax::infixes)].symbol, any_word())};
  text.replace(old.data() - text.data(), old.size(), one_of(choices));
  return text.copy(reinterpret_cast<char*>(data), room);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tw;
  static const auto parser = std::ranges::find(fuzz::parsers(), environment("PARSER"), &fuzz::Parser::name);
  TW_CHECK(parser != fuzz::parsers().end());
  parser->check({reinterpret_cast<const char*>(data), size});
  return 0;
}
