#include "diagnose/estimate/sampling.h"

#include <algorithm>
#include <cmath>

namespace tw::estimate {
namespace {

constexpr int64_t enough_blocks = 12, enough_steps = 400'000;  // together
constexpr int64_t enough_equal_blocks = 6;

using Replay = FunctionRef<Demand(const Ints&)>;

double difference(const Demand& a, const Demand& b) {
  const double apart = std::abs(a.cycles[schedulers] - b.cycles[schedulers]);
  return apart <= 0.01 * a.cycles[schedulers] ? 0 : apart;
}

// The blocks on one side of some point take one tile more. Halving finds that point.
std::vector<Sample> by_halving(int64_t blocks, int64_t most, Replay replay) {
  std::map<int64_t, Demand> seen;
  for (const int64_t end : {int64_t{0}, blocks - 1}) seen[end] = replay({end, 0, 0});
  while (std::ssize(seen) < most) {
    std::pair<double, int64_t> worst;  // the doubt between two neighbours, and the block between them
    for (auto low = seen.begin(), high = std::next(low); high != seen.end(); low = high++) {
      const double doubt = (high->first - low->first - 1) * difference(low->second, high->second);
      worst = std::max(worst, {doubt, (low->first + high->first) / 2});
    }
    if (worst.first == 0) break;
    seen[worst.second] = replay({worst.second, 0, 0});
  }
  std::vector<Sample> samples;
  for (auto one = seen.begin(); one != seen.end(); ++one) {
    const int64_t low = one == seen.begin() ? -1 : std::prev(one)->first;
    const int64_t high = std::next(one) == seen.end() ? blocks : std::next(one)->first;
    samples.push_back({std::move(one->second), (high - low) / 2.0 / blocks});
  }
  return samples;
}

}  // namespace

std::vector<Sample> sample_blocks(const Ints& grid, bool is_persistent, int64_t most, Replay replay) {
  const double blocks = static_cast<double>(grid[0]) * grid[1] * grid[2];
  if (is_persistent && blocks > enough_blocks && blocks == grid[0])
    return by_halving(grid[0], std::min(most, enough_blocks), replay);
  // Pairs of blocks from opposite ends, so that work which grows evenly along the grid is counted exactly.
  constexpr double steps[] = {0.8191725134, 0.6710436067, 0.5497004779};  // whose multiples spread evenly
  std::vector<Sample> samples;
  for (int64_t number = 0, steps_taken = 0;
       number < std::min<double>(blocks <= enough_blocks ? blocks : HUGE_VAL, most); ++number) {
    Ints block;
    for (int64_t axis = 0, rest = number; axis < 3; rest /= grid[axis++]) {
      const auto near = static_cast<int64_t>(std::fmod(steps[axis] * std::floor(number / 2.0), 1) * grid[axis]);
      block.push_back(blocks <= enough_blocks && blocks <= most ? rest % grid[axis]
                      : number % 2 == 0                         ? near
                                                                : grid[axis] - 1 - near);
    }
    samples.push_back({replay(block)});
    const auto is_like_first = [&](const Sample& one) { return difference(one.demand, samples[0].demand) == 0; };
    if (blocks <= enough_blocks) continue;
    if (number + 1 == enough_equal_blocks && std::ranges::all_of(samples, is_like_first)) break;
    steps_taken += samples.back().demand.steps;
    if (number % 2 == 1 && number + 1 >= enough_blocks && steps_taken >= enough_steps) break;
  }
  for (Sample& one : samples) one.share = 1.0 / samples.size();
  return samples;
}

}  // namespace tw::estimate
