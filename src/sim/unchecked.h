// What a launch could not be checked for, with the first example of each. Several workers may add to it at once.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>

namespace tw::sim {

class Unchecked {
 public:
  enum class Kind : uint8_t { raw_address, previous_launch, reverse_order };

  // `words` is called only for the first example.
  template <class Words>
  void note(Kind kind, Words words) {
    std::call_once(once_[static_cast<int>(kind)], [&] { notes_[static_cast<int>(kind)] = words(); });
  }
  // One for each kind, and empty if it has no example.
  const std::array<std::string, 3>& notes() const { return notes_; }

 private:
  std::array<std::once_flag, 3> once_;
  std::array<std::string, 3> notes_;
};

}  // namespace tw::sim
