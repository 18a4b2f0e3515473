#include "layout/user_map.h"

#include <algorithm>
#include <map>

#include "arith/enumerate.h"
#include "ir/visit.h"

namespace tw {

std::optional<Fragment> fragment_from_map(const Expr& map, const Ints& shape, ThreadRange threads) {
  Ints extents = shape;
  extents.push_back(map->attrs.integer(attr::replicas, 1));
  Exprs vars;
  for (size_t axis = 0; axis < extents.size(); ++axis) vars.push_back(make_var("axis"));
  const Expr bound =
      rewrite(map, [&](const Expr& expr) { return expr->op == Op::axis ? vars.at(expr->args[0]->integer) : expr; });

  std::map<int64_t, std::map<int64_t, Ints>> held;  // by thread, then by slot
  Ints point(extents.size());
  for (int64_t number = 0; number < product(extents); ++number) {
    int64_t rest = number;
    for (size_t axis = extents.size(); axis-- > 0; rest /= extents[axis]) point[axis] = rest % extents[axis];
    const std::optional<int64_t> thread = evaluate_at(bound->args[0], vars, point);
    const std::optional<int64_t> slot = bound->args.size() > 1 ? evaluate_at(bound->args[1], vars, point) : number;
    if (!thread || !slot || !held[*thread].emplace(*slot, Ints(point.begin(), point.end() - 1)).second)
      return std::nullopt;
  }
  if (held.empty()) return std::nullopt;

  ThreadRange used{held.begin()->first, std::ssize(held)};
  std::vector<std::vector<Ints>> table;
  for (const auto& [thread, slots] : held) {
    if (thread != used.first + std::ssize(table) || slots.size() != held.begin()->second.size()) return std::nullopt;
    table.emplace_back();
    for (const auto& [slot, element] : slots) table.back().push_back(element);
  }
  if (!threads.contains(used)) used.first += threads.first;
  const auto by_thread = fit_digits(used.count, [&](int64_t thread) { return table[thread][0]; });
  const auto by_slot = fit_digits(std::ssize(table[0]), [&](int64_t slot) { return table[0][slot]; });
  if (!threads.contains(used) || !by_thread || !by_slot) return std::nullopt;

  const Fragment result{shape, *by_thread, *by_slot, used.first};
  for (int64_t thread = 0; thread < used.count; ++thread) {
    for (int64_t slot = 0; slot < result.registers(); ++slot) {
      if (result.element(used.first + thread, slot) != table[thread][slot]) return std::nullopt;
    }
  }
  return result.is_valid() ? std::optional(result.normalized()) : std::nullopt;
}

}  // namespace tw
