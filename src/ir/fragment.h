// How a tile, or the iterations of a parallel loop, are spread over threads and their registers.
//
// Write the thread number and the register number in mixed radix, least significant digit first. Each digit steps along
// one axis of the tile by its stride, or along none, which replicates. The accumulator of one 16 x 8 MMA is
//
//     thread:    4 x (axis 1, stride 2),  8 x (axis 0, stride 1)
//     register:  2 x (axis 1, stride 1),  2 x (axis 0, stride 8)
//
// so register 3 = (1, 1) of thread 6 = (2, 1) holds row 1*1 + 1*8 = 9, column 2*2 + 1*1 = 5. Summing each row turns the
// thread digit of axis 1 into a replicating one and drops the register digit: four neighbouring threads hold each sum.
//
// On each axis the digits, sorted by stride, count densely. They may count past the shape; such slots hold nothing.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/expr.h"
#include "support/function_ref.h"

namespace tw {

struct Digit {
  static constexpr int replicates = -1;

  int64_t extent = 1;
  int axis = replicates;
  int64_t stride = 0;

  bool operator==(const Digit&) const = default;
};
using Digits = std::vector<Digit>;

// Threads first <= x < first + count.
struct ThreadRange {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool contains(ThreadRange other) const { return first <= other.first && other.end() <= end(); }
  bool overlaps(ThreadRange other) const { return first < other.end() && other.first < end(); }
  bool made_of(int64_t group) const { return first % group == 0 && count % group == 0; }
  Expr has(const Expr& thread) const;
  bool operator==(const ThreadRange&) const = default;
};

// Thread numbers given to the members count from the start of the block, not from `first_thread`.
struct Fragment {
  Ints shape;
  Digits thread;
  Digits reg;
  int64_t first_thread = 0;

  ThreadRange threads() const;
  int64_t registers() const;
  int64_t copies() const;  // of each element
  bool is_valid() const;
  bool is_ragged() const;
  bool spreads(int axis) const;  // over more than one thread

  Ints element(int64_t thread_number, int64_t register_number) const;
  Exprs element(const Expr& thread_number, const Expr& register_number) const;
  Expr in_shape(const Exprs& element) const;
  // The register that holds an element, in each thread that has it.
  Expr slot(const Exprs& element) const;
  Expr owns(const Expr& thread_number, const Exprs& element) const;
  // True in one of the threads that hold the same elements.
  Expr is_first_copy(const Expr& thread_number) const;
  // Whether threads that hold the same elements here also do in `other`.
  bool copies_agree_in(const Fragment& other) const;

  // Without unit digits, and with neighbours merged: equal layouts then compare equal.
  Fragment normalized() const;
  // What is left after reducing an axis to extent 1.
  Fragment reduced(int axis) const;
  // The layout of any aligned run of `extent` positions on an axis, if all such runs lie in the same threads.
  std::optional<Fragment> prefix(int axis, int64_t extent) const;
  // With more registers for the part of the shape that the digits do not reach; nothing if they overlap or leave gaps.
  std::optional<Fragment> completed() const;
  bool operator==(const Fragment&) const = default;
};

Fragment replicated_fragment(const Ints& shape, ThreadRange threads);

// Digits that give the same offsets as `element` on 0 <= n < count, if there are any.
std::optional<Digits> fit_digits(int64_t count, FunctionRef<Ints(int64_t)> element);

// "64x8 from 0 thread 4@1*2 8@0*1 2 register 2@1*1": extent@axis*stride, or a bare extent that replicates.
std::string to_string(const Fragment& fragment);
Fragment parse_fragment(std::string_view text);  // a UserError for any other text

}  // namespace tw
