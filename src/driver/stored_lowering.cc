#include "driver/stored_lowering.h"

#include <charconv>

#include "ir/text.h"
#include "support/error.h"

namespace tw::driver {
namespace {

using toolchain::Fields;

constexpr int leading_fields = 4, remark_fields = 6;

int number_in(const std::string& field) {
  int value = 0;
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  if (error != std::errc() || end != field.data() + field.size()) throw UserError({}, "a field is not a number");
  return value;
}

}  // namespace

Fields to_fields(const std::string& description, const Lowered& lowered) {
  const auto& [source, kernels, host] = lowered.generated;
  Fields fields = {description, source, to_string(host, {.spans = true}), text_of(kernels.size())};
  fields.insert(fields.end(), kernels.begin(), kernels.end());
  for (const auto& [span, topic, text, declined] : lowered.remarks) {
    fields.insert(fields.end(),
                  {span ? *span.file : "", text_of(span.line), text_of(span.column), topic, text, text_of(declined)});
  }
  return fields;
}

std::optional<Lowered> from_fields(const Fields& fields) {
  const int64_t others = std::ssize(fields) - leading_fields;
  if (others < 0) return std::nullopt;
  try {
    const int count = number_in(fields[3]);
    if (count < 0 || count > others || (others - count) % remark_fields != 0) return std::nullopt;
    const auto kernels = fields.begin() + leading_fields, remarks = kernels + count;
    Lowered lowered{.generated = {fields[1], {kernels, remarks}, parse_function(fields[2])}};
    for (auto at = remarks; at != fields.end(); at += remark_fields) {
      const Span span = at[0].empty() ? Span() : Span::at(at[0], number_in(at[1]), number_in(at[2]));
      lowered.remarks.push_back({span, at[3], at[4], at[5] == text_of(true)});
    }
    return lowered;
  } catch (const UserError&) {
    return std::nullopt;
  }
}

}  // namespace tw::driver
