// The integers that the threads of one block compute: enough to follow its branches and loops, and find its addresses.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "ir/stmt.h"

namespace tw::estimate {

// What is known of a call, by name.
struct Arguments {
  std::map<std::string, int64_t> scalars;  // symbolic sizes and integer parameters
  std::map<std::string, Ints> tensors;     // the elements of integer tensors, in row-major order
};

// One integer for each thread. What depends on unknown data is a guess, which is equal where the data is.
struct Values {
  int64_t common = 0;
  Ints each;  // empty if all threads have `common`
  bool is_guess = false;

  int64_t operator[](int64_t thread) const { return each.empty() ? common : each[thread]; }
};

// The threads that run a statement.
struct Active {
  Ints threads;  // ascending
  Ints warps;    // likewise

  static Active of(Ints threads, int64_t warp_lanes);
};

class ThreadValues {
 public:
  ThreadValues(const Arguments& arguments, int64_t multiprocessors, int64_t warp_lanes)
      : arguments_(&arguments), multiprocessors_(multiprocessors), warp_lanes_(warp_lanes) {}

  void enter(const Kernel& kernel, const Ints& block);
  void bind(const Expr& var, Values values) { vars_[var] = std::move(values); }
  // Does what a Let, an Alloc, a Store or a call does to integers.
  void execute(const Stmt& stmt, const Active& active);

  Values of(const Expr& expr) const { return of(expr, 0, threads_); }
  // Of `count` threads, numbered from `first`.
  Values of(const Expr& expr, int64_t first, int64_t count) const;
  // In elements, from the start of the buffer. Without `strided`, as if it were contiguous.
  Values offset(const Buffer& buffer, const Exprs& indices, int64_t first, int64_t count, bool strided = true) const;

 private:
  Values loaded(const Expr& load, int64_t first, int64_t count) const;
  void store(const Store& store, const Active& active);

  const Arguments* arguments_;
  int64_t multiprocessors_, warp_lanes_;
  int64_t threads_ = 1;
  std::unordered_map<Expr, Values> vars_;
  std::unordered_map<Buffer, std::unordered_map<int64_t, Values>> memory_;  // what was stored, by offset
};

inline int64_t threads_of(const Kernel& kernel) { return kernel.threads[0] * kernel.threads[1] * kernel.threads[2]; }

// Mixes two numbers into one that looks random.
inline uint64_t mix(uint64_t a, uint64_t b) {
  const uint64_t x = (a ^ (a >> 31)) * 0x9E3779B97F4A7C15 + b + 1;
  return (x ^ (x >> 29)) * 0xBF58476D1CE4E5B9;
}

}  // namespace tw::estimate
