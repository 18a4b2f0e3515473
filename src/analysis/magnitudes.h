// How large a function's integers would grow if they did not wrap. The analyzer cannot say, since it assumes that they
// fit their types.
#pragma once

#include <optional>
#include <unordered_map>

#include "ir/stmt.h"

namespace tw {

class Magnitudes {
 public:
  explicit Magnitudes(const Function& fn);

  // Whether int32 arithmetic in `expr`, or behind its names, leaves int32 for some block, thread or trip. Never true of
  // a hash, which is meant to wrap, nor on account of a number from memory or an int32 argument.
  bool outgrows_int32(const Expr& expr) { return of(expr).outgrows; }
  // `replacement` has the value that `original` would have without wrapping.
  void equate(const Expr& replacement, const Expr& original) { known_[replacement] = of(original); }

 private:
  struct Bound {
    std::optional<double> magnitude;
    bool outgrows = false, is_hash = false;
  };
  Bound of(const Expr& expr);
  Bound of_arithmetic(const Expr& expr);
  void bind_below(const Expr& var, const Expr& extent);

  std::unordered_map<Expr, Bound> known_;
};

}  // namespace tw
