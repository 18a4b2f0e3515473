// Whether the tensors of a call share memory. The tables are made by runtime/overlap_plan.h.
//
// A formula is a number that an `Evaluate`, called as evaluate(formula, frame), turns into a value. The frame holds the
// call's inputs, and after them the indices of loops.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

namespace tw::runtime::overlap {

using Formula = int;

// An argument, or a view of one. Its sizes are in elements.
struct Tensor {
  std::string name;
  Formula address;
  int bits;
  std::vector<Formula> extents, strides;  // no strides means contiguous
  uint64_t variant_bit;
  Formula is_used, is_written;  // false if the call's scalars switch off every access, or every plain store
};

// Two arguments that one kernel uses, of which it writes the first.
struct Pair {
  int written, other;
  bool may_be_identical;  // the usual code is right then
};

struct Loop {
  int slot;
  Formula extent;
};

// A load or a store whose conditions the launcher can evaluate.
struct Access {
  int argument, view;  // tensors
  bool writes, is_atomic;
  bool is_indirect;  // an index comes from memory, and a loop over its whole axis stands for it
  std::string place;
  int kernel;
  bool blocks_talk;  // by flags or barriers, so that they may have an order
  int statement;     // within one, lanes have no order; -1 if they have
  int vector_loop;   // likewise, for the iterations of a T.vectorized
  std::vector<Loop> loops;
  std::vector<Formula> conditions, indices;
  std::vector<Formula> block, iteration, lane;  // who makes it; `iteration` is of the serial loops around the statement
  Formula vector_lane;
};

struct Table {
  std::string function;
  int inputs, slots;  // of a frame
  int arguments;      // the first tensors; views follow
  std::vector<Tensor> tensors;
  std::vector<Pair> pairs;
  std::vector<Access> accesses;
  std::vector<int> scalars;  // the inputs that accesses depend on, but for addresses
};

// In bytes.
struct Range {
  int64_t begin, end;

  bool meets(Range other) const { return std::max(begin, other.begin) < std::min(end, other.end); }
};

// `is_ordered` is cleared unless each stride steps over all the axes after it.
template <class Evaluate>
Range range_of(const Tensor& tensor, const Evaluate& evaluate, const int64_t* frame, bool& is_ordered) {
  const int64_t address = evaluate(tensor.address, frame);
  if (address == 0) return {0, 0};
  if (tensor.strides.empty()) {
    uint64_t bits = tensor.bits;
    for (const Formula extent : tensor.extents) bits *= std::max<int64_t>(evaluate(extent, frame), 0);
    return {address, address + static_cast<int64_t>((bits + 7) >> 3)};
  }
  int64_t low = 0, high = 0;
  for (size_t axis = tensor.extents.size(); axis-- > 0;) {
    const int64_t extent = evaluate(tensor.extents[axis], frame), stride = evaluate(tensor.strides[axis], frame);
    if (extent <= 0) return {0, 0};
    is_ordered &= extent == 1 || std::abs(stride) > high - low;
    (stride < 0 ? low : high) += (extent - 1) * stride;
  }
  return {address + (low * tensor.bits >> 3), address + (((high + 1) * tensor.bits + 7) >> 3)};
}

// The test of every launch. `ranges` has room for each argument.
template <class Evaluate>
bool may_overlap(const Table& table, const Evaluate& evaluate, const int64_t* frame, Range* ranges) {
  bool found = false;
  for (int i = 0; i < table.arguments; ++i) {
    bool is_ordered = true;
    ranges[i] = range_of(table.tensors[i], evaluate, frame, is_ordered);
    found |= !is_ordered && evaluate(table.tensors[i].is_written, frame) != 0;
  }
  for (const Pair& pair : table.pairs) found |= ranges[pair.written].meets(ranges[pair.other]);
  return found;
}

// Decides whether a sum of steps, each taken from 0 to `most` times, can lie in an interval. For the columns 0:64 and
// 64:128 of one matrix with rows of 128, it asks whether 128 * (row - row') + (column - column') can be 64.
class StepSum {
 public:
  enum class Answer : uint8_t { no, yes, unknown };

  // A step that is taken from `least` to `most` times.
  void add(int64_t step, int64_t least, int64_t most) {
    start_ += step * (step < 0 ? most : least);
    if (step == 0 || least == most) return;
    Term* const end = terms_ + count_;
    Term* at = std::find_if(terms_, end, [&](const Term& term) { return term.step <= std::abs(step); });
    if (at == end || at->step != std::abs(step)) {
      std::move_backward(at, end, end + 1);
      *at = {std::abs(step), 0};
      ++count_;
    }
    at->most += most - least;
  }

  Answer reaches(int64_t low, int64_t high) {
    for (int i = count_; i-- > 0;) {
      const Term next = i + 1 < count_ ? terms_[i + 1] : Term{};
      terms_[i].rest = next.rest + next.step * next.most;
      terms_[i].divisor = std::gcd(terms_[i].step, next.divisor);
    }
    const bool found = search(0, low - start_, high - start_);
    return found ? Answer::yes : tries_left_ < 0 ? Answer::unknown : Answer::no;
  }

 private:
  struct Term {
    int64_t step, most;
    int64_t rest, divisor;  // the most that later terms add; what divides this and all of those
  };

  bool search(int at, int64_t low, int64_t high) {
    if (high < 0) return false;
    if (low <= 0 || at == count_) return low <= 0;
    const Term& term = terms_[at];
    if (high / term.divisor * term.divisor < low) return false;
    const int64_t least = low > term.rest ? (low - term.rest + term.step - 1) / term.step : 0;
    for (int64_t times = std::min(term.most, high / term.step); times >= least && --tries_left_ >= 0; --times) {
      if (search(at + 1, low - times * term.step, high - times * term.step)) return true;
    }
    return false;
  }

  Term terms_[64];  // the longest step first; two tensors have no more axes
  int count_ = 0, tries_left_ = 4096;
  int64_t start_ = 0;
};

// A tensor with its formulas evaluated. Its steps are in bits.
struct Layout {
  static constexpr int max_rank = 32;
  int64_t address;
  int bits, rank;
  int64_t extents[max_rank], steps[max_rank];

  template <class Evaluate>
  Layout(const Tensor& tensor, const Evaluate& evaluate, const int64_t* frame)
      : address(evaluate(tensor.address, frame)), bits(tensor.bits), rank(static_cast<int>(tensor.extents.size())) {
    int64_t dense = 1;
    for (int axis = rank; axis-- > 0; dense *= extents[axis]) {
      extents[axis] = evaluate(tensor.extents[axis], frame);
      steps[axis] = bits * (tensor.strides.empty() ? dense : evaluate(tensor.strides[axis], frame));
    }
  }

  bool is_identical(const Layout& other) const {
    bool is_same = address == other.address && bits == other.bits && rank == other.rank;
    for (int axis = 0; is_same && axis < rank; ++axis)
      is_same = extents[axis] == other.extents[axis] && (extents[axis] == 1 || steps[axis] == other.steps[axis]);
    return is_same;
  }

  // For tensors whose ranges meet.
  bool may_share_memory(const Layout& other) const {
    StepSum sum;
    for (int axis = 0; axis < rank; ++axis) sum.add(steps[axis], 0, extents[axis] - 1);
    for (int axis = 0; axis < other.rank; ++axis) sum.add(-other.steps[axis], 0, other.extents[axis] - 1);
    const int64_t distance = (other.address - address) * 8;
    return sum.reaches(distance - bits + 1, distance + other.bits - 1) != StepSum::Answer::no;
  }

  // Whether two elements are known to have one address. They differ first on some axis.
  bool overlaps_itself() const {
    for (int first = 0; first < rank; ++first) {
      if (extents[first] == 1) continue;
      StepSum sum;
      sum.add(steps[first], 1, extents[first] - 1);
      for (int axis = first + 1; axis < rank; ++axis) sum.add(steps[axis], 1 - extents[axis], extents[axis] - 1);
      if (sum.reaches(0, 0) == StepSum::Answer::yes) return true;
    }
    return false;
  }
};

}  // namespace tw::runtime::overlap
