#include "diagnose/estimate/hardware.h"

#include <charconv>

#include "support/error.h"

namespace tw::estimate {
namespace {

constexpr Card cards[] = {
    {"A100", 80, 108, 1.41e9, 312e12, 19.5e12, 2.039e12},  // SXM, 80 GB
    {"A10", 86, 72, 1.695e9, 125e12, 31.2e12, 0.6e12},    {"L40S", 89, 142, 2.52e9, 362e12, 91.6e12, 0.864e12},
    {"H200", 90, 132, 1.98e9, 989e12, 67e12, 4.8e12},   // SXM
    {"H100", 90, 132, 1.98e9, 989e12, 67e12, 3.35e12},  // SXM
    {"B200", 100, 148, 1.965e9, 2250e12, 75e12, 7.7e12},  {"RTX 5090", 120, 170, 2.41e9, 209.5e12, 104.8e12, 1.792e12},
};

}  // namespace

const Card& card_for(const Target& target, std::string_view name) {
  int version = 90;  // other vendors' targets are only compared with themselves
  if (target.kind == TargetKind::cuda) std::from_chars(&target.arch[3], &target.arch.back() + 1, version);
  const Card* nearest = cards;
  std::string names;
  for (const Card& card : cards) {
    if (card.name == name) return card;
    if (card.version <= version && card.version > nearest->version) nearest = &card;
    names += format("{}{}", names.empty() ? "" : ", ", card.name);
  }
  if (!name.empty()) throw ArgumentError("there are no figures for the card '{}'; the known ones are {}", name, names);
  return *nearest;
}

}  // namespace tw::estimate
