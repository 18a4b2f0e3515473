#include "support/error.h"

namespace tw {

UserError UserError::located(Span span) const {
  UserError result = *this;
  if (!span_) result.span_ = span;
  result.compose();
  return result;
}

UserError UserError::with_hint(std::string hint) const {
  UserError result = *this;
  result.hint_ = std::move(hint);
  result.compose();
  return result;
}

void UserError::compose() {
  text_ = span_ ? format("{}: {}", span_, message_) : message_;
  if (!hint_.empty()) text_ += "\nhint: " + hint_;
}

void fail_check(const char* condition, const char* file, int line) {
  const std::string_view path(file);
  throw InternalError("`{}` does not hold at {}:{}", condition, path.substr(path.rfind('/') + 1), line);
}

}  // namespace tw
