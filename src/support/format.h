// Text from a pattern with `{}` for each argument, by {fmt}. `{{` and `}}` stand for braces. Patterns are checked at
// compile time. This header is not installed, so the public API's headers must not include it.
#pragma once

// A namespace of our own keeps this copy apart from any other {fmt} in the program that links us.
#define FMT_BEGIN_NAMESPACE \
  namespace fmt {           \
  inline namespace tilewright {
#define FMT_END_NAMESPACE \
  }                       \
  }
#define FMT_USE_LOCALE 0
#include <fmt/base.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace tw {

// The shortest text that reads back as the same number. {fmt} would write 1e+05 as 100000.
std::string float_text(double value);

// Other types join in by declaring `to_string` in their own namespace.
template <class T>
std::string text_of(const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    return std::string(std::string_view(value));
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_same_v<T, char>) {
    return std::string(1, value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return float_text(value);
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else {
    return to_string(value);
  }
}

// What {fmt} is given for an argument: integers and strings as they are, and anything else as its text.
template <class T>
using FormatArgument =
    std::conditional_t<std::is_integral_v<T>, T,
                       std::conditional_t<std::is_convertible_v<T, std::string_view>, std::string_view, std::string>>;

template <class T>
FormatArgument<T> format_argument(const T& value) {
  if constexpr (std::is_same_v<FormatArgument<T>, std::string>) {
    return text_of(value);
  } else {
    return value;
  }
}

// A function that passes a pattern on takes a `Pattern<Args...>`. support/exceptions.h names it without {fmt}.
template <class... Args>
struct PatternFor {
  using type = fmt::format_string<FormatArgument<Args>...>;
};
template <class... Args>
using Pattern = typename PatternFor<Args...>::type;

std::string format_erased(fmt::string_view pattern, fmt::format_args args);

struct Formatter {
  template <class... Args>
  std::string operator()(Pattern<Args...> pattern, const Args&... args) const {
    return converted(pattern.get(), format_argument(args)...);
  }

 private:
  template <class... Args>
  static std::string converted(fmt::string_view pattern, const Args&... args) {
    return format_erased(pattern, fmt::make_format_args(args...));
  }
};
// An object, since a call of a function would also find std::format wherever a newer library's headers bring it in.
inline constexpr Formatter format;

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string result;
  bool first = true;
  for (const auto& item : items) {
    if (!first) result += separator;
    result += text_of(item);
    first = false;
  }
  return result;
}

}  // namespace tw
