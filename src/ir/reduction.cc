#include "ir/reduction.h"

#include <algorithm>
#include <limits>

#include "ir/rounding.h"
#include "support/error.h"

namespace tw {
namespace {

struct Kind {
  std::string_view name;
  Op op;
  Op on_bools;
};

constexpr Kind kinds[] = {{"sum", Op::add, Op::bit_or},      {"abssum", Op::add, Op::bit_or},
                          {"max", Op::max, Op::bit_or},      {"absmax", Op::max, Op::bit_or},
                          {"min", Op::min, Op::bit_and},     {"bitand", Op::bit_and, Op::bit_and},
                          {"bitor", Op::bit_or, Op::bit_or}, {"bitxor", Op::bit_xor, Op::bit_xor},
                          {"add", Op::add, Op::bit_or},      {"or", Op::bit_or, Op::bit_or}};

}  // namespace

Reduction::Reduction(const Attrs& attrs, DType type)
    : type_(type), absolute_(attrs.text(attr::kind).starts_with("abs")) {
  const auto* kind = std::ranges::find(kinds, attrs.text(attr::kind), &Kind::name);
  TW_CHECK(kind != std::end(kinds));
  op_ = type.is_bool() ? kind->on_bools : kind->op;
  if (attrs.flag(attr::propagate_nan) && type.is_float() && op_ != Op::add) attrs_.set({attr::propagate_nan, true});
}

Expr Reduction::identity() const {
  if (op_ == Op::bit_and) return make_int(-1, type_);
  if (absolute_ || (op_ != Op::min && op_ != Op::max)) return make_constant(0, type_);
  if (type_.is_float()) {
    const double top = type_.bits > 8 ? std::numeric_limits<double>::infinity() : largest_float(type_);
    return make_float(op_ == Op::min ? top : -top, type_);
  }
  const uint64_t lowest = type_.is_signed() ? uint64_t{1} << (type_.bits - 1) : 0;
  return make_int(static_cast<int64_t>(op_ == Op::min ? lowest - 1 : lowest), type_);
}

Expr Reduction::term(const Expr& element) const {
  const Expr value = make_cast(type_, element);
  return absolute_ && (type_.is_float() || type_.is_signed()) ? make_op(Op::abs, type_, {value}) : value;
}

Expr Reduction::combine(const Expr& a, const Expr& b) const { return make_op(op_, type_, {a, b}, attrs_); }

Expr combination(std::string_view kind, const Expr& a, const Expr& b) {
  return Reduction({{attr::kind, kind}}, a->type).combine(a, b);
}

}  // namespace tw
