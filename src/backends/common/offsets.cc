#include "backends/common/offsets.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "arith/enumerate.h"

namespace tw {
namespace {

constexpr int64_t int32_limit = std::numeric_limits<int32_t>::max();

// factor * value
struct Term {
  Expr value;
  int64_t factor;
};

void add_terms(const Expr& expr, int64_t factor, std::vector<Term>& terms) {
  const std::optional<int64_t> scale = expr->op == Op::mul ? as_int(expr->args[1]) : std::nullopt;
  if (expr->op == Op::add || expr->op == Op::sub) {
    add_terms(expr->args[0], factor, terms);
    add_terms(expr->args[1], expr->op == Op::add ? factor : -factor, terms);
  } else if (int64_t scaled = 0; scale && !__builtin_mul_overflow(factor, *scale, &scaled)) {
    add_terms(expr->args[0], scaled, terms);
  } else if (!is_int(expr, 0)) {
    terms.push_back({expr, factor});
  }
}

Expr widened(const Expr& value) { return make_cast(dtype::i64, value); }

Expr plus(const Expr& sum, const Term& term, DType type) {
  const Expr value = make_cast(type, term.value);
  if (term.factor < 0 && !is_int(sum, 0)) return sum - value * make_int(-term.factor, type);
  return sum + value * make_int(term.factor, type);
}

// The largest magnitude of the term, if that fits int32.
std::optional<int64_t> reach(const Term& term, const Analyzer& known) {
  const Interval range = known.range(term.value);
  if (term.value->type != dtype::i32 || range.low < -int32_limit || range.high > int32_limit) return std::nullopt;
  if (std::abs(term.factor) > int32_limit) return std::nullopt;
  return std::max(std::abs(range.low), std::abs(range.high)) * std::abs(term.factor);
}

}  // namespace

bool may_be_huge(const Buffer& buffer) {
  if (buffer->scope != Scope::global) return false;
  const std::optional<Ints> shape = as_ints(buffer->shape), strides = as_ints(wide_strides(buffer));
  if (!shape || !strides) return true;
  double span = 0;
  for (size_t axis = 0; axis < shape->size(); ++axis) {
    span += static_cast<double>((*shape)[axis] - 1) * std::abs(static_cast<double>((*strides)[axis]));
  }
  return span * buffer->type.lanes >= static_cast<double>(int32_limit);
}

Expr flat_offset(const Buffer& buffer, const Exprs& indices, const Analyzer& known, OffsetWidth width,
                 const Exprs& counters) {
  const auto signed_index = [](const Expr& index) {
    return make_cast(index->type.bits < 32 || index->type == dtype::i32 ? dtype::i32 : dtype::i64, index);
  };
  Expr narrow = make_int(0);
  if (width == OffsetWidth::narrow || (width == OffsetWidth::wide && !may_be_huge(buffer))) {
    const Exprs strides = strides_of(buffer);
    for (size_t axis = 0; axis < indices.size(); ++axis) narrow = narrow + signed_index(indices[axis]) * strides[axis];
    narrow = known.simplify(narrow);
    if (width == OffsetWidth::narrow) return narrow;
    std::vector<Term> terms;
    add_terms(narrow, 1, terms);
    Expr wide = make_int(0, dtype::i64);
    for (const Term& term : terms) wide = plus(wide, term, dtype::i64);
    return wide;
  }

  const Exprs strides = wide_strides(buffer);
  Expr wide = make_int(0, dtype::i64), counted = make_int(0), counted_rows = make_int(0, dtype::i64);
  int64_t room = width == OffsetWidth::mixed ? int32_limit : -1;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Expr index = known.simplify(signed_index(indices[axis]));
    const std::optional<int64_t> stride = as_int(strides[axis]);
    std::vector<Term> terms;
    add_terms(index, stride.value_or(1), terms);
    const auto is_counted = [&](const Term& term) {
      return depends_only_on(term.value, counters) && reach(term, known).value_or(int32_limit) <= room / 4;
    };
    if (!stride && width == OffsetWidth::mixed) {
      Expr rows = make_int(0);
      for (const Term& term : terms) rows = is_counted(term) ? plus(rows, term, dtype::i32) : rows;
      // The index is a valid one, but what is left of it without these terms is known to fit only if they raise it.
      if (known.range(rows).low < 0 || as_int(rows)) rows = make_int(0);
      wide = wide + widened(known.simplify(index - rows)) * widened(strides[axis]);
      counted_rows = counted_rows + widened(rows) * widened(strides[axis]);
      continue;
    }
    Expr along = make_int(0, dtype::i64);
    for (const Term& term : terms) {
      // No term may take most of the room: the ones that differ between threads are small, and may come last.
      if (const std::optional<int64_t> size = reach(term, known); size && *size <= room / 4) {
        Expr& sum = is_counted(term) ? counted : narrow;
        room -= *size;
        sum = plus(sum, term, dtype::i32);
      } else {
        along = plus(along, term, dtype::i64);
      }
    }
    wide = wide + (stride ? along : along * widened(strides[axis]));
  }
  if (is_int(wide, 0) && is_int(counted_rows, 0)) return known.simplify(narrow + counted);
  return wide + known.simplify(narrow) + counted_rows + known.simplify(counted);
}

}  // namespace tw
