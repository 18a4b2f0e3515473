#include "ir/op.h"

#include <algorithm>

namespace tw {
namespace {

Operand parse_operand(std::string_view word) {
  const size_t mark = word.find_first_of(":|");
  const char use = mark == std::string_view::npos ? ' ' : word[mark + 1];
  return {.name = word.substr(0, word.find_first_of(":|?.")),
          .access = use == 'r'   ? Access::read
                    : use == 'w' ? Access::write
                    : use == 'u' ? Access::update
                                 : Access::none,
          .optional = word.ends_with('?'),
          .repeated = word.ends_with("..."),
          .may_be_scalar = use != ' ' && word[mark] == '|',
          .access_by_attribute = use == 'a'};
}

struct Row {
  std::string_view name;
  Effect effect;
  std::string_view operands;
  OpTraits traits;
};

constexpr Row rows[] = {
#define TW_OP(name, effect, operands, ...) {#name, Effect::effect, operands, {__VA_ARGS__}},
#include "ir/ops.def"
#undef TW_OP
};

const std::vector<OpInfo>& table() {
  static const std::vector<OpInfo> parsed = [] {
    std::vector<OpInfo> result;
    for (auto [name, effect, words, traits] : rows) {
      result.push_back({traits, name, effect, {}});
      while (!words.empty()) {
        const size_t end = std::min(words.find(' '), words.size());
        result.back().operands.push_back(parse_operand(words.substr(0, end)));
        words.remove_prefix(std::min(end + 1, words.size()));
      }
    }
    return result;
  }();
  return parsed;
}

}  // namespace

const OpInfo& info(Op op) { return table()[static_cast<size_t>(op)]; }

std::optional<Op> parse_op(std::string_view name) {
  const auto* row = std::ranges::find(rows, name, &Row::name);
  if (row == std::end(rows)) return std::nullopt;
  return static_cast<Op>(row - std::begin(rows));
}

std::string to_string(Op op) { return std::string(info(op).name); }

}  // namespace tw
