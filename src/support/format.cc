#include "support/format.h"

// The rest of {fmt} is compiled here alone.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include <array>
#include <charconv>

namespace tw {

std::string float_text(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

std::string format_erased(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

}  // namespace tw
