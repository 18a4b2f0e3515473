// NVRTC compiles five forms of correct source wrongly. They are rewritten for every version, and `tilelang check` has
// a kernel for each.
//
//  - In a loop that walks along neighbouring elements, as an insertion sort does, an access under a condition may get
//    another trip's address. Keeping the loop rolled is not enough, so the indices are hidden from the compiler.
//  - ptxas may turn `(-x >> k) + c` into one instruction that rounds the other way. `~((x - 1) >> k)` is the same
//    number.
//  - ptxas fuses `max(min(x, n), 0) == n` into one VIMNMX.RELU, whose predicate compares the result with x, whichever
//    operand was meant. It does the same with any 16-bit minimum or maximum. So such a value is compared by
//    `(unsigned)(a ^ b) < 1`, with the 1 hidden, and narrow integers are compared in 32 bits.
//  - ptxas negates a 16-bit integer in 32 bits and may not wrap the result, so that -(-32768) widens to 32768. What is
//    narrowed is therefore hidden, and the compiler forms no 16-bit negation.
//  - ptxas may reuse what it computed from an accumulator before a WGMMA changed it: see `mma/stale_accumulators.h`.
#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <unordered_set>

#include "analysis/effects.h"
#include "analysis/threads.h"
#include "arith/enumerate.h"
#include "backends/cuda/mma/stale_accumulators.h"
#include "backends/cuda/passes.h"
#include "ir/text.h"
#include "ir/visit.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

bool is_negative_constant(const Expr& expr) { return as_int(expr).value_or(0) < 0; }

bool is_fully_unrolled(const For& loop) {
  return (loop.kind == LoopKind::unrolled || loop.kind == LoopKind::vectorized) && as_int(loop.extent) &&
         !loop.attrs.has(attr::factor);
}

// Calls `visit` on each term of a sum, without its constant factor, and says whether it is subtracted.
void for_each_term(const Expr& sum, bool is_negated, FunctionRef<void(const Expr&, bool is_negated)> visit) {
  const Exprs& args = sum->args;
  if (sum->op == Op::add || sum->op == Op::sub) {
    for_each_term(args[0], is_negated, visit);
    for_each_term(args[1], is_negated != (sum->op == Op::sub), visit);
  } else if (sum->op == Op::mul && (as_int(args[0]) || as_int(args[1]))) {
    const bool is_first = as_int(args[0]).has_value();
    for_each_term(args[is_first ? 1 : 0], is_negated != is_negative_constant(args[is_first ? 0 : 1]), visit);
  } else if (sum->op == Op::neg || sum->op == Op::cast || (sum->op == Op::shift_left && as_int(args[1]))) {
    for_each_term(args[0], is_negated != (sum->op == Op::neg), visit);
  } else {
    visit(sum, is_negated);
  }
}

// The indices of one loop.
class Walk {
 public:
  explicit Walk(const Stmt& loop) : written_(effects_of(loop).writes) {
    if (const auto* counted = loop.as<For>()) moving_.insert(counted->var);
    walk({loop}, [&](const Stmt& stmt) {
      if (const auto* inner = stmt.as<For>()) bound_.insert(inner->var);
      if (const auto* let = stmt.as<Let>()) {
        bound_.insert(let->var);
        if (moves(let->value)) moving_.insert(let->var);
      }
    });
  }

  // Whether it may take equal steps from trip to trip.
  bool moves(const Expr& index) const {
    bool found = false;
    for_each_term(index, false,
                  [&](const Expr& term, bool) { found = found || moving_.contains(term) || is_variable(term); });
    return found;
  }

  // The terms that come from outside the loop. Accesses that agree in them may be at a fixed distance.
  std::set<std::string> origin(const Expr& access) const {
    std::set<std::string> terms;
    for (const Expr& index : access->args) {
      for_each_term(index, false, [&](const Expr& term, bool) {
        if (!as_int(term) && !bound_.contains(term) && !is_variable(term)) terms.insert(format("{}", term));
      });
    }
    return terms;
  }

 private:
  bool is_variable(const Expr& term) const {
    return term->op == Op::load && term->buffer->scope == Scope::local && written_.has(term->buffer);
  }

  BufferSet written_;
  std::unordered_set<Expr> bound_, moving_;
};

Stmt hide_indices_of_neighbours(const Stmt& loop) {
  const bool has_condition =
      any_stmt({loop}, [](const Stmt& stmt) { return stmt.as<If>() != nullptr; }) ||
      contains_expr({loop}, [](const Expr& expr) {
        return expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
      });
  if (!has_condition) return loop;
  const Walk indices(loop);
  const auto moves = [&](const Expr& access) {
    return access->op == Op::load && access->buffer->scope != Scope::local &&
           std::ranges::any_of(access->args, [&](const Expr& index) { return indices.moves(index); });
  };
  const auto place_of = [&](const Expr& access) {
    return std::pair(storage(access->buffer).get(), indices.origin(access));
  };
  using Place = decltype(place_of({}));
  std::map<Place, Expr> first;
  std::set<Place> crowded;
  walk_accesses({loop}, [&](const Expr& access, Access, Op) {
    if (moves(access) && !same(first.emplace(place_of(access), access).first->second, access))
      crowded.insert(place_of(access));
  });
  if (crowded.empty()) return loop;
  const auto hide = [&](const Expr& access, bool) {
    if (!moves(access) || !crowded.contains(place_of(access))) return access;
    Exprs args = access->args;
    for (Expr& index : args) {
      const DType type = index->type == dtype::i32 ? dtype::i32 : dtype::i64;
      if (indices.moves(index)) index = make_op(Op::hidden, type, {make_cast(type, index)});
    }
    return with_args(access, args);
  };
  return rewrite_accesses({loop}, hide).front();
}

// Whether `sum` has only subtracted terms, at least in one trip of the loops that are unrolled.
bool may_be_negation(const Expr& sum, const Exprs& unrolled_vars) {
  bool subtracts = false, adds = false, has_constant = false, has_counter = false;
  for_each_term(sum, false, [&](const Expr& term, bool is_negated) {
    if (as_int(term)) {
      has_constant = has_constant || !is_int(term, 0);
    } else if (depends_only_on(term, unrolled_vars)) {
      has_counter = true;
    } else {
      (is_negated ? subtracts : adds) = true;
    }
  });
  return subtracts && !adds && (has_counter || !has_constant);
}

Expr without_shifted_negation(const Expr& expr, const Exprs& unrolled_vars) {
  if ((expr->op != Op::floordiv && expr->op != Op::shift_right) || expr->type != dtype::i32) return expr;
  const int64_t by = as_int(expr->args[1]).value_or(0);
  const bool shifts = by > 0 && (expr->op == Op::shift_right || std::has_single_bit(static_cast<uint64_t>(by)));
  if (!shifts || !may_be_negation(expr->args[0], unrolled_vars)) return expr;
  const Expr inverse = Analyzer().simplify(make_int(-1) - expr->args[0]);
  return make_op(Op::bit_not, dtype::i32, {with_args(expr, {inverse, expr->args[1]})});
}

// The integers that the vendor's compiler may trace back to a minimum or a maximum, however that is spelled. It sees
// through names, and through a store that a load follows.
class Clamps {
 public:
  explicit Clamps(const Block& body) {
    for (size_t before = SIZE_MAX; before != vars_.size() + buffers_.size();) {
      before = vars_.size() + buffers_.size();
      follow(body, false);
    }
  }

  bool reach(const Expr& value) const {
    if (!value->type.is_integer()) return false;
    if (value->op == Op::load) return buffers_.has(value->buffer);
    const bool chooses = value->op == Op::min || value->op == Op::max ||
                         (value->op == Op::select &&
                          (compares(value->args[0], value->args[1]) || compares(value->args[0], value->args[2])));
    return chooses || vars_.contains(value) ||
           std::ranges::any_of(value->args, [&](const Expr& operand) { return reach(operand); });
  }

 private:
  // Whether `condition` may order `value` against something. A named condition is taken to.
  static bool compares(const Expr& condition, const Expr& value) {
    if (as_int(value)) return false;
    return contains(condition, [&](const Expr& part) {
      const auto has_value = [&](const Expr& side) { return same(side, value); };
      return part->op == Op::var ? part->type.is_bool()
                                 : (part->op == Op::lt || part->op == Op::le) && contains(part, has_value);
    });
  }

  void follow(const Block& block, bool is_conditional) {
    for (const Stmt& stmt : block) {
      if (const auto* let = stmt.as<Let>(); let != nullptr && reach(let->value)) vars_.insert(let->var);
      if (const auto* store = stmt.as<Store>()) {
        const bool chooses = is_conditional && store->buffer->scope == Scope::local;
        if (chooses || reach(store->value)) buffers_.add(store->buffer);
      }
      const auto* branch = stmt.as<If>();
      for_each_block(stmt,
                     [&](const Block& inner) { follow(inner, branch != nullptr && sets_what_it_tests(*branch)); });
    }
  }

  // As in `if v > n: v = n`, or `if x < n: v = x`.
  static bool sets_what_it_tests(const If& branch) {
    const auto is_tested = [&](const Stmt& stmt) {
      const auto* store = stmt.as<Store>();
      return store != nullptr && (compares(branch.condition, store->value) ||
                                  compares(branch.condition, make_load(store->buffer, store->indices)));
    };
    return std::ranges::any_of(branch.then, is_tested) || std::ranges::any_of(branch.otherwise, is_tested);
  }

  std::unordered_set<Expr> vars_;
  BufferSet buffers_;
};

Expr without_fused_equality(const Expr& expr, const Clamps& clamps) {
  if ((expr->op != Op::eq && expr->op != Op::ne) || expr->type.lanes > 1) return expr;
  const Expr &a = expr->args[0], &b = expr->args[1];
  if (!clamps.reach(a) && !clamps.reach(b)) return expr;
  const DType type = a->type.bits > 32 ? dtype::u64 : dtype::u32;
  const Expr one = make_op(Op::hidden, dtype::i32, {make_int(1)});
  const Expr is_equal = less(make_cast(type, a) ^ make_cast(type, b), make_cast(type, one));
  return expr->op == Op::eq ? is_equal : logical_not(is_equal);
}

Expr without_narrow_extremum(const Expr& expr) {
  const DType type = expr->type;
  if ((expr->op != Op::min && expr->op != Op::max) || !type.is_integer() || type.bits >= 32 || type.lanes > 1)
    return expr;
  const Expr a = make_op(Op::hidden, dtype::i32, {make_cast(dtype::i32, expr->args[0])});
  return make_cast(type, make_binary(expr->op, a, make_cast(dtype::i32, expr->args[1])));
}

Expr without_narrow_negation(const Expr& expr) {
  if (expr->op != Op::cast || !expr->type.is_integer() || expr->type.bits >= 32 || expr->type.lanes > 1) return expr;
  const Expr& full = expr->args[0];
  const bool may_negate =
      full->type.is_integer() && full->type.bits >= 32 && contains(full, [](const Expr& part) {
        return part->op == Op::neg || part->op == Op::sub || part->op == Op::mul || part->op == Op::bit_not;
      });
  return may_negate ? make_cast(expr->type, make_op(Op::hidden, dtype::i32, {make_cast(dtype::i32, full)})) : expr;
}

}  // namespace

Function avoid_nvrtc_faults(const Function& fn, PassContext& /*context*/) {
  return rewrite_kernels(fn, [](Kernel kernel) {
    Exprs unrolled_vars;
    kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* counted = stmt.as<For>();
      if (counted != nullptr && is_fully_unrolled(*counted)) {
        unrolled_vars.push_back(counted->var);
      } else if (is_loop(stmt)) {
        return Block{hide_indices_of_neighbours(stmt)};
      }
      return std::nullopt;
    });
    const Clamps clamps(kernel.body);
    kernel.body = rewrite_exprs(kernel.body, [&](const Expr& expr) {
      return without_fused_equality(
          without_narrow_extremum(without_narrow_negation(without_shifted_negation(expr, unrolled_vars))), clamps);
    });
    kernel.body = fence_stale_accumulators(kernel.body);
    return kernel;
  });
}

}  // namespace tw::cuda
