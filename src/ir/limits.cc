#include "ir/limits.h"

#include <algorithm>

#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

void count(const Block& block, int64_t depth, SizeCounter& counter) {
  for (const Stmt& stmt : block) {
    counter.add(stmt, depth);
    for_each_block(stmt, [&](const Block& inner) { count(inner, depth + 1, counter); });
  }
}

int64_t copies_of_body(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  if (loop == nullptr || (loop->kind != LoopKind::unrolled && loop->kind != LoopKind::vectorized)) return 1;
  const int64_t factor = loop->attrs.integer(attr::factor);
  const int64_t trips = as_int(loop->extent).value_or(factor);
  return std::clamp<int64_t>(factor > 0 ? std::min(factor, trips) : trips, 1, limits::unrolled_statements.most + 1);
}

int64_t unrolled_size(const Block& block) {
  int64_t total = 0;
  for (const Stmt& stmt : block) {
    int64_t inside = 0;
    for_each_block(stmt, [&](const Block& inner) { inside += unrolled_size(inner); });
    total += std::max<int64_t>(inside, 1) * copies_of_body(stmt);
    limits::unrolled_statements.check(total, stmt.span());
  }
  return total;
}

}  // namespace

void Limit::refuse(Span span, std::string_view lead) const {
  throw UserError(span, "{}{}", lead, format(fmt::runtime(excess), most)).hint("{}", hint);
}

void SizeCounter::add(const Stmt& stmt, int64_t depth) {
  limits::statements.check(++statements_, stmt.span());
  limits::block_depth.check(depth, stmt.span());
  for_each_operand(stmt, [&](const Expr& operand) { add(operand, stmt.span()); });
}

void SizeCounter::add(const Expr& operand, Span span) {
  limits::statement_depth.check(operand->depth, span);
  limits::operations.check(operations_ += operand->tree_size, span);
}

void check_size(const Function& fn) {
  SizeCounter counter;
  count(fn.body, 0, counter);
}

void check_unrolling(const Function& fn) { unrolled_size(fn.body); }

}  // namespace tw
