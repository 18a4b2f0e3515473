// What a call whose tensors overlap may do: run the usual code, run a variant, or nothing.
//
// It is refused if two accesses that have no order meet. For `Y[b * 128 + i] = X[b * 128 + i]` with Y one element after
// X, the search tries b = 0, i = 127 in the store, solves the load's index for that address, and finds b = 1, i = 0:
// another block. Points are sampled, so a race may be missed, but what is found has been evaluated exactly.
#pragma once

#include <atomic>
#include <exception>
#include <string>
#include <vector>

#include "runtime/embedded/overlap.h"

namespace tw::runtime::overlap {

inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15 + 1;
  return (hash ^ hash >> 32) * 0xD6E8FEB86659FD93 ^ hash >> 29;
}

// Looks for a point of `sampled` and one of `solved` that race.
template <class Evaluate>
class RaceSearch {
 public:
  RaceSearch(const Table& table, const Evaluate& evaluate, const int64_t* inputs, const Access& sampled,
             const Access& solved)
      : table_(table), evaluate_(evaluate), a_(side(sampled, inputs)), b_(side(solved, inputs)) {}

  // Describes the race; empty if none was found.
  std::string run() {
    constexpr uint64_t samples = 48;
    if (!find_steps()) return "";
    for (uint64_t sample = 0; sample < samples; ++sample) {
      choose_point(sample);
      if (!is_made(a_)) continue;
      // The indices that do not move the address are tried as `sampled` has them, at zero, and each at its end.
      for (const Step& step : steps_) b_.frame[step.slot] = std::min(a_.frame[step.slot], step.last);
      if (!solve()) continue;
      if (races()) return description();
      for (const Step& step : steps_) b_.frame[step.slot] *= step.bits != 0;
      if (races()) return description();
      for (const Step& step : steps_) {
        if (step.bits != 0) continue;
        b_.frame[step.slot] = step.last;
        if (races()) return description();
        b_.frame[step.slot] = 0;
      }
    }
    return "";
  }

 private:
  struct Side {
    const Access& access;
    Layout layout;
    std::vector<int64_t> frame;
  };
  // How far an index of `solved` moves its address.
  struct Step {
    int slot;
    int64_t bits, last;
  };

  Side side(const Access& access, const int64_t* inputs) const {
    Side result{access, Layout(table_.tensors[access.view], evaluate_, inputs), {inputs, inputs + table_.inputs}};
    result.frame.resize(table_.slots);
    return result;
  }

  int64_t value(const Side& side, Formula formula) const { return evaluate_(formula, side.frame.data()); }

  // In bits, from the address of `solved`.
  int64_t offset(const Side& side) const {
    int64_t bits = (side.layout.address - b_.layout.address) * 8;
    for (int axis = 0; axis < side.layout.rank; ++axis)
      bits += value(side, side.access.indices[axis]) * side.layout.steps[axis];
    return bits;
  }

  bool is_made(const Side& side) const {
    const Access& access = side.access;
    for (const Loop& loop : access.loops) {
      if (side.frame[loop.slot] < 0 || side.frame[loop.slot] >= value(side, loop.extent)) return false;
    }
    for (const Formula condition : access.conditions) {
      if (value(side, condition) == 0) return false;
    }
    for (int axis = 0; axis < side.layout.rank; ++axis) {
      const int64_t index = value(side, access.indices[axis]);
      if (index < 0 || index >= side.layout.extents[axis]) return false;
    }
    return true;
  }

  bool find_steps() {
    for (const Loop& loop : b_.access.loops) {
      const int64_t last = b_.frame[loop.slot] = value(b_, loop.extent) - 1;
      if (last < 0) return false;
      if (last > 0) steps_.push_back({loop.slot, 0, last});
    }
    for (const Step& step : steps_) b_.frame[step.slot] = 0;
    const int64_t origin = lowest_ = offset(b_);
    for (Step& step : steps_) {
      b_.frame[step.slot] = 1;
      step.bits = offset(b_) - origin;
      b_.frame[step.slot] = 0;
      lowest_ += std::min<int64_t>(step.bits, 0) * step.last;
    }
    std::stable_sort(steps_.begin(), steps_.end(),
                     [](const Step& x, const Step& y) { return std::abs(x.bits) > std::abs(y.bits); });
    return true;
  }

  // The first point, the last one, and then mixtures of ends and of what lies between.
  void choose_point(uint64_t sample) {
    for (const Loop& loop : a_.access.loops) {
      const int64_t last = std::max<int64_t>(value(a_, loop.extent) - 1, 0);
      const uint64_t chance = mix(mix(sample, 0), loop.slot), kind = sample < 2 ? sample : chance % 3;
      a_.frame[loop.slot] = kind == 0 ? 0 : kind == 1 ? last : static_cast<int64_t>((chance >> 8) % (last + 1));
    }
  }

  // Takes the longest steps first, as one finds the digits of a number.
  bool solve() {
    int64_t left = offset(a_) - lowest_;
    if (left <= -a_.layout.bits) return false;
    left = std::max<int64_t>(left, 0);
    for (const Step& step : steps_) {
      if (step.bits == 0) break;
      const int64_t times = std::min(left / std::abs(step.bits), step.last);
      left -= times * std::abs(step.bits);
      b_.frame[step.slot] = step.bits > 0 ? times : step.last - times;
    }
    return left < b_.layout.bits;
  }

  bool agree(std::vector<Formula> Access::*part) const {
    for (size_t i = 0; i < (a_.access.*part).size(); ++i) {
      if (value(a_, (a_.access.*part)[i]) != value(b_, (b_.access.*part)[i])) return false;
    }
    return true;
  }

  // Different iterations of one run of a vectorized loop.
  bool are_vector_lanes() const {
    if (a_.access.vector_loop < 0 || a_.access.vector_loop != b_.access.vector_loop) return false;
    int differences = 0;
    for (const Loop& loop : a_.access.loops) differences += a_.frame[loop.slot] != b_.frame[loop.slot] ? 1 : 0;
    return differences == 1 && value(a_, a_.access.vector_lane) != value(b_, b_.access.vector_lane);
  }

  bool races() const {
    const bool is_one_statement = a_.access.statement >= 0 && a_.access.statement == b_.access.statement;
    const bool has_no_order = agree(&Access::block) ? is_one_statement && agree(&Access::iteration) &&
                                                          (!agree(&Access::lane) || are_vector_lanes())
                                                    : !a_.access.blocks_talk;
    if (!has_no_order || !is_made(b_)) return false;
    const int64_t distance = offset(a_) - offset(b_);
    return distance > -a_.layout.bits && distance < b_.layout.bits;
  }

  std::string element(const Side& side) const {
    std::string text = table_.tensors[side.access.view].name + "[";
    for (const Formula& index : side.access.indices)
      text += (&index == side.access.indices.data() ? "" : ", ") + std::to_string(value(side, index));
    return text + "]" + (side.access.place.empty() ? "" : " (at " + side.access.place + ")");
  }

  std::string description() const {
    const auto verb = [](const Access& access) {
      return std::string(access.is_indirect ? " may " : " ") + (access.writes ? "write" : "read") +
             (access.is_indirect ? " " : "s ");
    };
    const std::string who = agree(&Access::block) ? "thread or parallel iteration" : "block";
    return "one " + who + verb(a_.access) + element(a_) + ", and another" + verb(b_.access) + "the same memory as " +
           element(b_);
  }

  const Table& table_;
  const Evaluate& evaluate_;
  Side a_, b_;
  std::vector<Step> steps_;
  int64_t lowest_ = 0;
};

// For a call that `may_overlap`. Any number of threads may use one.
class Judge {
 public:
  struct Verdict {
    uint64_t variant = 0;  // the bits of the tensors that overlap; 0 if the usual code will do
    std::string refusal;
  };

  // `ranges` are the arguments'.
  template <class Evaluate>
  Verdict operator()(const Table& table, const Evaluate& evaluate, const int64_t* inputs, const Range* ranges) {
    Verdict verdict;
    for (int i = 0; i < table.arguments; ++i) {
      const Tensor& tensor = table.tensors[i];
      if (tensor.strides.empty() || ranges[i].begin == ranges[i].end || evaluate(tensor.is_written, inputs) == 0 ||
          !Layout(tensor, evaluate, inputs).overlaps_itself()) {
        continue;
      }
      verdict.refusal = "kernel " + table.function + " writes " + tensor.name +
                        ", but several of its elements have one address, as in an expanded tensor\nhint: pass a tensor "
                        "in which each element has memory of its own";
      return verdict;
    }
    for (const Pair& pair : table.pairs) {
      const Tensor &written = table.tensors[pair.written], &other = table.tensors[pair.other];
      if (!ranges[pair.written].meets(ranges[pair.other])) continue;
      const Layout first(written, evaluate, inputs), second(other, evaluate, inputs);
      const bool is_identical = first.is_identical(second);
      if ((is_identical ? pair.may_be_identical : !first.may_share_memory(second)) ||
          evaluate(written.is_used, inputs) == 0 || evaluate(other.is_used, inputs) == 0) {
        continue;
      }
      verdict.variant |= written.variant_bit | other.variant_bit;

      uint64_t key = mix(&pair - table.pairs.data(), first.address - second.address);
      for (const int slot : table.scalars) key = mix(key, inputs[slot]);
      std::atomic<uint64_t>& entry = searched_[key % std::size(searched_)];
      if (entry.load(std::memory_order_relaxed) == key) continue;
      if (const std::string race = find_race(table, evaluate, inputs, pair, ranges); !race.empty()) {
        verdict.refusal = "kernel " + table.function + " was given tensors that overlap for " + other.name + " and " +
                          written.name + ": " + race + "\nhint: pass a separate tensor for " + written.name +
                          ", or a copy for " + other.name;
        return verdict;
      }
      entry.store(key, std::memory_order_relaxed);
    }
    return verdict;
  }

 private:
  template <class Evaluate>
  static std::string find_race(const Table& table, const Evaluate& evaluate, const int64_t* inputs, const Pair& pair,
                               const Range* ranges) {
    for (const Access& a : table.accesses) {
      const int partner = a.argument == pair.written ? pair.other : a.argument == pair.other ? pair.written : -1;
      for (const Access& b : table.accesses) {
        if (b.argument != partner || a.kernel != b.kernel || a.is_indirect) continue;
        const Range &mine = ranges[a.argument], &theirs = ranges[b.argument];
        // One tensor may be passed for several results that nobody wants.
        const bool is_harmless = a.writes == b.writes && (!a.writes || mine.begin == theirs.begin);
        // An index from memory may well avoid a part of its tensor.
        const bool may_miss = b.is_indirect && (theirs.begin < mine.begin || theirs.end > mine.end);
        if (is_harmless || may_miss || (a.is_atomic && b.is_atomic)) continue;
        try {
          if (std::string race = RaceSearch<Evaluate>(table, evaluate, inputs, a, b).run(); !race.empty()) return race;
        } catch (const std::exception&) {
          continue;  // a division by zero, at a point that the kernel need not reach
        }
      }
    }
    return "";
  }

  std::atomic<uint64_t> searched_[1024] = {};  // hashes of the cases in which no race was found
};

}  // namespace tw::runtime::overlap
