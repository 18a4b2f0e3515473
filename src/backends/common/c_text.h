// Users' text as pieces of C source. Whatever it holds, it stays text.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "support/function_ref.h"

namespace tw {

std::string string_literal(std::string_view text);
// Safe in a `//` comment: it neither ends the line nor joins the next one to it.
std::string comment_text(std::string_view text);

void for_each_identifier(std::string_view source, FunctionRef<void(std::string_view)> visit);

// Hands out identifiers: each one once, and none that C++, its headers or our helpers (`tw_...`) claim.
class Names {
 public:
  Names();
  void reserve_identifiers(std::string_view source);
  // As close to `wanted` as possible: `acc`, then `acc_1`.
  std::string take(std::string_view wanted);
  // Likewise. A variable may hide a function of the C library, but an `extern "C"` function may not.
  std::string take_for_function(std::string_view wanted);

 private:
  std::unordered_map<std::string, int> taken_;  // each with the last number that was put after it
};

}  // namespace tw
