#include "diagnose/users_words.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "ir/visit.h"

namespace tw {
namespace {

using Names = std::set<std::string, std::less<>>;

Names buffer_names(const Function& fn) {
  Names names;
  for (const Param& param : fn.params) {
    if (param.buffer) names.insert(param.buffer->name);
  }
  walk(fn.body, [&](const Stmt& stmt) {
    if (const auto* alloc = stmt.as<Alloc>()) names.insert(alloc->buffer->name);
  });
  return names;
}

// The longest of `names` that `word` extends by suffixes; empty if there is none.
std::string_view stem_of(std::string_view word, const Names& names) {
  for (size_t end = word.rfind('_'); end != std::string_view::npos && end > 0; end = word.rfind('_', end - 1)) {
    if (names.contains(word.substr(0, end))) return word.substr(0, end);
  }
  return {};
}

bool is_in_word(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_' || letter >= 128; }

}  // namespace

std::vector<Remark> in_users_words(const Function& traced, const Function& lowered, std::vector<Remark> remarks) {
  const Names users = buffer_names(traced), all = buffer_names(lowered);
  std::vector<Remark> kept;
  for (Remark& remark : remarks) {
    std::string text;
    bool is_about_ours = false;
    for (auto at = remark.text.begin(), end = at; at != remark.text.end(); at = end) {
      end = std::max(std::find_if_not(at, remark.text.end(), is_in_word), at + 1);
      const std::string_view word(at, end), stem = stem_of(word, users);
      // A remark on a layout begins with the buffer, even if a later pass did away with it.
      const bool is_subject = text.empty() && remark.topic == "layout" && (!stem.empty() || all.contains(word));
      const bool is_ours = !users.contains(word) && (is_subject || (!stem.empty() && all.contains(word)));
      is_about_ours |= is_ours && is_subject;
      text += !is_ours ? std::string(word) : stem.empty() ? "a temporary" : "a working copy of " + std::string(stem);
    }
    remark.text = std::move(text);
    if (remark.declined || !is_about_ours) kept.push_back(std::move(remark));
  }
  return kept;
}

}  // namespace tw
