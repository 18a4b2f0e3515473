// The GPUs that can be simulated, and what sets their languages apart.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tw::sim {

enum class Language : uint8_t { cuda, hip, metal };

struct Dialect {
  Language language;
  std::string_view name, source_file;
  std::string_view warp;  // its word for one
  int lanes;
  int narrowest_atomic_bits;
  std::string_view race_hint;
};

struct Arch {
  std::string name;
  const Dialect* dialect;
  uint32_t shared_bytes;  // for a block
  // "sm_90a" is 90 with its specific features. Parts of every prelude are written in PTX, so the others count as 90.
  int number = 90;
  bool specific = false;
  bool family = false;  // it has the features of its family, as "sm_100f" and "sm_100a" do

  static Arch parse(const std::string& name);
  bool is(Language language) const { return dialect->language == language; }
};

}  // namespace tw::sim
