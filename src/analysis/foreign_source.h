// Whether a function of imported C++ only computes: it acts on what its arguments point to, and can neither wait for
// other threads nor tell how many there are.
//
// The proof is over tokens. Each name in the function, and in every definition that it reaches, must be declared there
// or be on a list of harmless ones; so must each instruction of inline assembly. Whatever is not understood is opaque.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tw {

class ForeignSource {
 public:
  explicit ForeignSource(std::string_view text);

  // `callee` is the text before a call's parentheses. Given `global_pointers`, a `while` could be a wait.
  bool only_computes(std::string_view callee, bool global_pointers) const;

 private:
  using Tokens = std::vector<std::string>;
  void add_definition(Tokens tokens);

  std::vector<Tokens> definitions_;
  std::unordered_multimap<std::string, size_t> by_name_;
  bool is_understood_ = true;
};

}  // namespace tw
