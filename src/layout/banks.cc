#include "layout/banks.h"

#include <algorithm>
#include <array>
#include <set>

#include "ir/rounding.h"

namespace tw {

int64_t bank_turns(const Requests& requests, int64_t bytes) {
  constexpr int64_t banks = 32, word_bytes = 4;
  const int64_t words = ceil_div(bytes, word_bytes), group = std::max<int64_t>(banks / words, 1);
  std::set<std::array<int64_t, 2>> wanted;     // group, word
  std::multiset<std::array<int64_t, 2>> busy;  // group, bank
  size_t most = 1;
  for (const auto [lane, offset_bytes] : requests) {
    for (int64_t word = floor_div(offset_bytes, word_bytes), end = word + words; word < end; ++word) {
      if (!wanted.insert({lane / group, word}).second) continue;
      most = std::max(most, busy.count(*busy.insert({lane / group, floor_mod(word, banks)})));
    }
  }
  return static_cast<int64_t>(most);
}

int64_t count_pieces(const Requests& requests, int64_t piece_bytes) {
  std::set<int64_t> pieces;
  for (const Request& request : requests) pieces.insert(floor_div(request.offset_bytes, piece_bytes));
  return std::ssize(pieces);
}

}  // namespace tw
