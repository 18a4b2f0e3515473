#include "analysis/overlap.h"

#include <algorithm>
#include <numeric>

#include "ir/rounding.h"
#include "ir/visit.h"

namespace tw {
namespace {

constexpr int64_t most_points = int64_t{1} << 16;  // beyond which loop variables count as unknown
constexpr int largest_formula = 200;               // in nodes

void add_terms(const Expr& sum, int64_t factor, std::vector<std::pair<Expr, int64_t>>& terms) {
  const bool is_exact = sum->type == dtype::i32 || sum->type == dtype::i64;
  if (is_exact && (sum->op == Op::add || sum->op == Op::sub)) {
    add_terms(sum->args[0], factor, terms);
    add_terms(sum->args[1], sum->op == Op::add ? factor : -factor, terms);
  } else if (sum->op == Op::cast && sum->type == dtype::i64 && sum->args[0]->type == dtype::i32) {
    add_terms(sum->args[0], factor, terms);
  } else {
    terms.emplace_back(sum, factor);
  }
}

// The offset of `S[i // 100, i % 100]` is `i`. Simplifying each index has hidden that, by dropping multiples of 100.
Expr with_remainders_joined(const Expr& offset, const Analyzer& known) {
  Exprs quotients;
  walk(offset, [&](const Expr& part) {
    if (part->op == Op::floordiv && as_int(part->args[1]) > 0 && is_stable(part)) quotients.push_back(part);
  });
  return rewrite(offset, [&](const Expr& part) {
    for (const Expr& quotient : quotients) {
      const Expr &dividend = quotient->args[0], &divisor = quotient->args[1];
      if (part->op == Op::floormod && same(part->args[1], divisor) && is_stable(part) &&
          known.divisible(known.simplify(dividend - part->args[0]), *as_int(divisor)))
        return dividend - quotient * divisor;
    }
    return part;
  });
}

// Adds the conditions under which `expr` evaluates `access`. Returns whether it has it.
bool add_conditions(const Expr& expr, const Expr& access, Exprs& conditions) {
  if (expr == access) return true;
  const auto has = [&](const Expr& arg) { return contains(arg, [&](const Expr& part) { return part == access; }); };
  const auto arg = std::ranges::find_if(expr->args, has);
  if (arg == expr->args.end()) return false;
  if (std::any_of(arg + 1, expr->args.end(), has)) return true;
  const auto position = arg - expr->args.begin();
  if (position > 0 && (expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or)) {
    const Exprs more =
        conjuncts(position == 2 || expr->op == Op::logical_or ? logical_not(expr->args[0]) : expr->args[0]);
    conditions.insert(conditions.end(), more.begin(), more.end());
  }
  return add_conditions(*arg, access, conditions);
}

// From an element that is the op's operand; 0 if that is not known.
int64_t bits_moved(const Expr& call) {
  switch (call->op) {
    case Op::atomic_load:
    case Op::load_bits: return call->type.total_bits();
    case Op::atomic:
    case Op::atomic_store:
    case Op::store_bits: return call->args[1]->type.total_bits();
    case Op::move_bytes:
    case Op::cp_async: return call->attrs.integer(attr::bytes) * 8;
    case Op::ldmatrix:
    case Op::stmatrix: return 128;  // a row, for the warp of the thread that names it
    default: return 0;
  }
}

// How many elements an access covers on each axis; a null expression where that is not known.
Exprs widths_of(const AccessSite& site) {
  const Expr& access = site.access;
  Exprs widths(first_element(access).size(), make_int(1));
  if (site.by == Op::address_of) return Exprs(widths.size());
  if (info(site.by).effect == Effect::tile) return region_extents(access);
  if (access->op == Op::region) widths = region_extents(access);
  if (widths.empty()) return widths;
  if (access->op == Op::load) widths.back() = make_int(access->type.lanes / access->buffer->type.lanes);
  if (access->op == Op::region)
    widths.back() = site.bits == 0 ? Expr() : make_int(ceil_div(site.bits, access->buffer->type.total_bits()));
  return widths;
}

// A wide access is aligned to its width, and may go on into the next row unless the rows are multiples of that too. Its
// indices then name only its first element, and only its offsets tell the others.
bool may_leave_its_row(const AccessSite& site, const Analyzer& known) {
  const Exprs& shape = site.access->buffer->shape;
  if (shape.size() < 2 || info(site.by).effect == Effect::tile) return false;
  const Expr width = widths_of(site).back();
  return !width || !known.divisible(shape.back(), as_int(width).value_or(1));
}

}  // namespace

struct Overlaps::Index {
  Expr formula = make_int(0, dtype::i64);
  std::vector<std::pair<Expr, int64_t>> common;
  int64_t modulus = 0;  // divides the unknown terms; 0 if there are none
};

struct Overlaps::Side {
  std::vector<Domain> domains;  // the agents first
  std::vector<Index> indices;
  Exprs tests;
  bool has_other_tests = false;
};

Overlaps::Overlaps(const Block& code, std::vector<Domain> agents, const Exprs& conditions, Analyzer known,
                   std::function<bool(const Expr&)> is_common, std::optional<Scope> only)
    : agents_(std::move(agents)),
      known_(std::move(known)),
      is_common_(std::move(is_common)),
      only_(only),
      written_(effects_of(code).writes) {
  for (const Domain& agent : agents_) {
    bound_.push_back(agent.var);
    known_.assume(logical_and(less_equal(agent.first, agent.var), less(agent.var, agent.first + agent.count)));
  }
  Substitution formulas;
  collect(code, {.conditions = conditions}, formulas);
}

void Overlaps::collect(const Block& block, AccessSite around, Substitution& formulas) {
  for (const Stmt& stmt : block) {
    for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
      const Scope scope = access->buffer->scope;
      if (scope == Scope::local || scope != only_.value_or(scope) || !written_.has(access->buffer)) return;
      AccessSite site = around;
      site.access = substitute(access, formulas), site.original = access;
      site.how = how, site.by = by, site.stmt = stmt.get();
      for_each_operand(stmt, [&](const Expr& operand) {
        walk(operand, [&](const Expr& call) {
          const bool is_own_op = call->op == by && by != Op::load && std::ranges::count(call->args, access) != 0;
          if (is_own_op) site.bits = bits_moved(call);
        });
      });
      Exprs lazy;
      int operands = 0;
      for_each_operand(stmt, [&](const Expr& operand) { operands += add_conditions(operand, access, lazy) ? 1 : 0; });
      if (operands == 1) site.conditions.insert(site.conditions.end(), lazy.begin(), lazy.end());
      site.conditions = substitute(site.conditions, formulas);
      sites_.push_back(std::move(site));
    });
    if (const auto* let = stmt.as<Let>()) {
      const Expr value = substitute(let->value, formulas);
      if (is_stable(value) && value->tree_size <= largest_formula) formulas[let->var] = value;
      bound_.push_back(let->var);
    }
    for_each_block(stmt, [&](const Block& inner) {
      AccessSite inside = around;
      inside.conditions = conditions_inside(around.conditions, stmt, inner);
      inside.in_loop |= stmt.as<If>() == nullptr;
      if (is_collective(stmt)) inside.collective = stmt.get();
      const auto enter = [&](const Expr& var, const Expr& extent) {
        bound_.push_back(var);
        inside.loop_vars.push_back(var);
        inside.loop_extents.push_back(substitute(extent, formulas));
        inside.conditions.push_back(less(var, extent));
      };
      if (const auto* loop = stmt.as<For>()) enter(loop->var, loop->extent);
      if (const auto* loop = stmt.as<Parallel>()) {
        for (size_t axis = 0; axis < loop->vars.size(); ++axis) enter(loop->vars[axis], loop->extents[axis]);
      }
      if (stmt.as<While>() != nullptr) inside.conditions.push_back(make_var("repeats", dtype::boolean));
      collect(inner, std::move(inside), formulas);
    });
    if (jumps_out({stmt})) around.conditions.push_back(make_var("goes_on", dtype::boolean));
  }
}

// Whether `expr` has one value for all agents throughout the code.
bool Overlaps::is_fixed(const Expr& expr) const {
  const auto changes = [&](const Expr& part) { return part->buffer && written_.has(part->buffer); };
  return !has_effects(expr) && !uses_any(expr, bound_) && !contains(expr, changes) && is_common_(expr);
}

// With `flat` there is one index, the offset. With `unrolls`, short loops are enumerated.
Overlaps::Side Overlaps::side_of(const AccessSite& site, bool flat, bool unrolls) const {
  Side side{agents_};
  Analyzer known = known_;
  int64_t points = 1;
  for (const Domain& agent : agents_) points = std::min(points * agent.count, most_points + 1);
  const auto add_loop = [&](const Expr& var, const Expr& extent, bool is_enumerated) {
    known.bind_range(var, extent);
    const int64_t count = std::max<int64_t>(known.range(extent).high, 1);
    if (!is_enumerated || count > most_points / points) return;
    side.domains.push_back({var, 0, count});
    points *= count;
  };
  Exprs at = first_element(site.access), offsets;
  const Exprs widths = widths_of(site);
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (widths[axis] && is_int(widths[axis], 1)) continue;
    const Expr offset = offsets.emplace_back(make_var("offset"));
    if (widths[axis]) add_loop(offset, widths[axis], true);
    at[axis] = at[axis] + offset;
  }
  for (size_t i = 0; i < site.loop_vars.size(); ++i) {
    add_loop(site.loop_vars[i], site.loop_extents[i], unrolls && uses(site.access, site.loop_vars[i]));
  }
  if (flat) {
    const Exprs strides = strides_of(site.access->buffer);
    at = {with_remainders_joined(std::inner_product(at.begin(), at.end(), strides.begin(), make_int(0)), known)};
  }
  Exprs vars;
  for (const Domain& domain : side.domains) vars.push_back(domain.var);
  for (const Expr& position : at) {
    Index& index = side.indices.emplace_back();
    std::vector<std::pair<Expr, int64_t>> terms;
    add_terms(has_effects(position) ? position : known.simplify(position), 1, terms);
    for (const auto& [term, sign] : terms) {
      if (depends_only_on(term, vars)) {
        index.formula = index.formula + make_cast(dtype::i64, term) * sign;
      } else if (!uses_any(term, offsets) && is_fixed(term)) {
        index.common.emplace_back(term, sign);
      } else {
        index.modulus = std::gcd(index.modulus, has_effects(term) ? 1 : known.divisor(term));
      }
    }
  }
  for (const Expr& test : site.conditions) {
    if (depends_only_on(test, vars)) {
      side.tests.push_back(test);
    } else {
      side.has_other_tests |= !is_stable(test) || !known.proves(test);
    }
  }
  return side;
}

Overlap Overlaps::enumerate(Side a, Side b, int64_t group) const {
  Ints moduli;
  for (size_t axis = 0; axis < a.indices.size(); ++axis) {
    Index &first = a.indices[axis], &second = b.indices[axis];
    int64_t modulus = std::gcd(first.modulus, second.modulus);
    for (const auto& term : first.common) {
      const auto twin = std::ranges::find_if(second.common, [&](const auto& other) {
        return other.second == term.second && same(other.first, term.first);
      });
      if (twin == second.common.end()) {
        modulus = std::gcd(modulus, known_.divisor(term.first));
      } else {
        second.common.erase(twin);
      }
    }
    for (const auto& term : second.common) modulus = std::gcd(modulus, known_.divisor(term.first));
    moduli.push_back(modulus);
  }
  int64_t agents = 1;
  for (const Domain& agent : agents_) agents = std::min(agents * agent.count, most_points + 1);
  if (agents > most_points) return Overlap::unknown;

  // Each element as a hash, with the agent that touches it. Two elements with one hash only add to the overlap.
  using Touches = std::vector<std::pair<uint64_t, int64_t>>;
  bool is_evaluated = true;
  const auto touches_of = [&](const Side& side) {
    Touches touches;
    Exprs vars;
    int64_t points = 1;
    for (const Domain& domain : side.domains) vars.push_back(domain.var), points *= domain.count;
    Ints at(vars.size());
    for (int64_t point = 0; point < points; ++point) {
      for (int64_t i = 0, rest = point; i < std::ssize(at); rest /= side.domains[i++].count)
        at[i] = side.domains[i].first + rest % side.domains[i].count;
      if (std::ranges::any_of(side.tests, [&](const Expr& test) { return evaluate_at(test, vars, at) == 0; })) continue;
      uint64_t element = 0;
      for (size_t axis = 0; axis < moduli.size(); ++axis) {
        const std::optional<int64_t> index = moduli[axis] == 1 ? 0 : evaluate_at(side.indices[axis].formula, vars, at);
        is_evaluated &= index.has_value();
        const int64_t value = index.value_or(0), modulus = moduli[axis];
        element = element * 0x9E3779B97F4A7C15 + (modulus == 0 ? value : value - floor_div(value, modulus) * modulus);
      }
      touches.emplace_back(element, (agents_[0].first + point % agents) / group);
    }
    return touches;
  };
  Touches first = touches_of(a);
  std::ranges::sort(first);
  const bool meet = std::ranges::any_of(touches_of(b), [&](const auto& touch) {
    const auto [begin, end] = std::equal_range(first.begin(), first.end(), touch,
                                               [](const auto& x, const auto& y) { return x.first < y.first; });
    return begin != end && (begin->second != touch.second || end[-1].second != touch.second);
  });
  if (!is_evaluated) return Overlap::unknown;
  if (!meet) return Overlap::disjoint;
  if (std::ranges::any_of(moduli, [](int64_t modulus) { return modulus != 0; })) return Overlap::unknown;
  return a.has_other_tests || b.has_other_tests ? Overlap::conditional : Overlap::certain;
}

// By algebra, which can use conditions such as `tx < stride`.
bool Overlaps::is_proved_apart(const AccessSite& a, const AccessSite& b) const {
  Substitution others;  // the second agent's variables
  const auto of_other = [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& part) {
      if (part->op != Op::var || is_fixed(part)) return part;
      return others.try_emplace(part, make_var(part->text, part->type)).first->second;
    });
  };
  Analyzer known = known_;
  Expr is_one_agent = make_bool(true);
  for (const auto& [var, first, count] : agents_) {
    known.assume(logical_and(less_equal(first, of_other(var)), less(of_other(var), first + count)));
    if (count > 1) is_one_agent = logical_and(is_one_agent, equal(var, of_other(var)));
  }
  for (const Expr& var : a.loop_vars) known.assume(less_equal(0, var));
  for (const Expr& var : b.loop_vars) known.assume(less_equal(0, of_other(var)));
  for (const Expr& test : a.conditions) known.assume(test);
  for (const Expr& test : b.conditions) known.assume(of_other(test));
  const Exprs first = first_element(a.access), second = first_element(b.access);
  const Exprs first_widths = widths_of(a), second_widths = widths_of(b);
  for (size_t axis = 0; axis < first.size(); ++axis) {
    const auto is_plain = [&](const Exprs& at, const Exprs& widths) {
      return is_stable(at[axis]) && widths[axis] && is_int(widths[axis], 1) &&
             (at[axis]->type == dtype::i32 || at[axis]->type == dtype::i64);
    };
    if (!is_plain(first, first_widths) || !is_plain(second, second_widths)) continue;
    const Expr &x = first[axis], y = of_other(second[axis]);
    if (known.proves(less(x, y)) || known.proves(less(y, x)) || known.proves(not_equal(x, y))) return true;
    known.assume(equal(x, y));
  }
  return known.proves(is_one_agent);
}

Overlap Overlaps::between(const AccessSite& a, const AccessSite& b, int64_t group) const {
  const Buffer &first = a.access->buffer, &second = b.access->buffer;
  if (storage(first) != storage(second)) return Overlap::disjoint;
  if (first->type.total_bits() != second->type.total_bits()) return Overlap::unknown;
  const bool by_axes = first == second && !may_leave_its_row(a, known_) && !may_leave_its_row(b, known_);
  Overlap result = Overlap::unknown;
  for (const bool unrolls : {false, true}) {
    for (const bool flat : {false, true}) {
      const bool is_new = (!unrolls || !a.loop_vars.empty() || !b.loop_vars.empty()) &&
                          (flat ? first != second || first->shape.size() > 1 : by_axes);
      if (is_new && result == Overlap::unknown)
        result = enumerate(side_of(a, flat, unrolls), side_of(b, flat, unrolls), group);
    }
  }
  if (result == Overlap::disjoint || result == Overlap::certain) return result;
  return by_axes && is_proved_apart(a, b) ? Overlap::disjoint : result;
}

Exprs conditions_inside(Exprs conditions, const Stmt& stmt, const Block& block) {
  if (const auto* branch = stmt.as<If>()) {
    const Exprs more = conjuncts(&block == &branch->then ? branch->condition : logical_not(branch->condition));
    conditions.insert(conditions.end(), more.begin(), more.end());
  }
  return conditions;
}

}  // namespace tw
