// A barrier cannot stand in a loop that threads leave at different times. Where such a loop hands shared memory from
// one thread to another, all threads therefore go round until the last is done, and those that have finished sit out:
//
//     for k in range(n[tx]):          running = true
//       S[tx] = x                     while true:
//       x = S[tx ^ 1]          ->       running = running and k < n[tx]
//                                       leave if no thread is running
//                                       if running: S[tx] = x
//                                       if running: x = S[tx ^ 1]
//
// The usual barriers then fit between the statements. Most such loops, like one that strides over a tile, keep each
// thread to elements of its own, and are left alone. So is one with barriers of the user's.
//
// Nor can a barrier stand inside a statement. So `S[tx] += S[tx - 1]`, or `S[0] += x` in every thread, becomes two: all
// threads read, and then all write.
#include <algorithm>
#include <map>

#include "arith/enumerate.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

// Index patterns repeat, so the first trips of each loop stand for the rest.
constexpr int64_t trips_tried = 64, points_tried = 256;
// Likewise these values stand for each variable that all threads agree on.
constexpr int64_t values_tried[] = {0, 1, 2};

// `conditions`, and what holds besides in one of the blocks of `stmt`.
Exprs inside(Exprs conditions, const Stmt& stmt, const Block& block) {
  if (const auto* branch = stmt.as<If>()) {
    const Exprs more = conjuncts(&block == &branch->then ? branch->condition : logical_not(branch->condition));
    conditions.insert(conditions.end(), more.begin(), more.end());
  }
  return conditions;
}

struct SharedAccess {
  Expr access;
  bool writes, atomic;
  Exprs conditions;  // that hold where it is made
  Exprs loop_vars;
};

class HandOvers {
 public:
  HandOvers(const Kernel& kernel, const Divergence& divergence, ThreadRange threads)
      : kernel_(kernel), divergence_(divergence), threads_(threads) {}

  // Whether, in `stmt`, one thread may touch a shared element that another writes.
  bool found_in(const Stmt& stmt, const Exprs& conditions) {
    accesses_.clear();
    collect({stmt}, conditions, {});
    // Where all threads make the same trips, a store must also wait for the others' stores of the trip before.
    const bool meets_itself = is_loop(stmt) && !divergence_.splits(stmt);
    for (const SharedAccess& write : accesses_) {
      for (const SharedAccess& other : accesses_) {
        if (!write.writes || (&write == &other && !meets_itself) || (write.atomic && other.atomic)) continue;
        if (std::ranges::any_of(values_tried, [&](int64_t value) { return may_meet(write, other, value); }))
          return true;
      }
    }
    return false;
  }

 private:
  void collect(Block block, const Exprs& conditions, const Exprs& loop_vars) {
    for (size_t i = 0; i < block.size(); ++i) {
      const Stmt stmt = block[i];
      for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
        if (access->buffer->scope == Scope::shared)
          accesses_.push_back({access, writes(how), by == Op::atomic, conditions, loop_vars});
      });
      if (const auto* let = stmt.as<Let>(); let != nullptr && is_formula(let->value, loop_vars))
        block = substitute(block, {{let->var, let->value}});
      for_each_block(stmt, [&](const Block& inner) {
        Exprs holds = inside(conditions, stmt, inner), vars = loop_vars;
        if (const auto* loop = stmt.as<For>()) {
          holds.push_back(less(loop->var, loop->extent));
          vars.push_back(loop->var);
        }
        collect(inner, holds, vars);
      });
    }
  }

  Exprs with_threads(Exprs vars) const {
    vars.insert(vars.begin(), kernel_.thread_vars.begin(), kernel_.thread_vars.end());
    return vars;
  }

  bool is_formula(const Expr& expr, const Exprs& loop_vars) const {
    return depends_only_on(expr, with_threads(loop_vars));
  }

  Expr without_uniform_terms(const Expr& index, const Exprs& loop_vars, int64_t value) const {
    return rewrite(index, [&](const Expr& part) {
      const bool is_uniform = part->op == Op::var && !is_formula(part, loop_vars) && !divergence_.varies(part);
      return is_uniform && part->type.is_integer() ? make_int(value, part->type) : part;
    });
  }

  // The threads that reach each combination of `indices`: one's number, or -1 for several.
  std::map<Ints, int64_t> owners(const SharedAccess& use, const Exprs& indices, int64_t value) const {
    const Exprs vars = with_threads(use.loop_vars);
    // A test such as `tx < stride` matters where the stride is in an index too. Else it is taken to hold.
    Exprs tests;
    for (const Expr& test : use.conditions) {
      const bool is_related =
          uses_any(test, vars) && contains(test, [&](const Expr& part) {
            return part->op == Op::var && !is_formula(part, use.loop_vars) &&
                   std::ranges::any_of(accesses_, [&](const SharedAccess& any) { return uses(any.access, part); });
          });
      tests.push_back(is_related ? without_uniform_terms(test, use.loop_vars, value) : test);
    }
    int64_t trips = trips_tried;
    while (trips > 2 && product(Ints(use.loop_vars.size(), trips)) > points_tried) trips /= 2;
    const int64_t points = use.loop_vars.size() > 8 ? points_tried : product(Ints(use.loop_vars.size(), trips));
    std::map<Ints, int64_t> result;
    for (int64_t thread = 0; thread < threads_.count * kernel_.threads[1] * kernel_.threads[2]; ++thread) {
      const int64_t plane = thread / threads_.count;
      for (int64_t point = 0; point < points; ++point) {
        Ints at{threads_.first + thread % threads_.count, plane % kernel_.threads[1], plane / kernel_.threads[1]};
        for (int64_t rest = point; at.size() < vars.size(); rest /= trips) at.push_back(rest % trips);
        if (std::ranges::any_of(tests, [&](const Expr& test) { return evaluate_at(test, vars, at) == 0; })) continue;
        Ints element;
        for (const Expr& index : indices) element.push_back(evaluate_at(index, vars, at).value_or(0));
        int64_t& owner = result.emplace(std::move(element), thread).first->second;
        if (owner != thread) owner = -1;
      }
    }
    return result;
  }

  static bool is_one_wide(const Expr& access, size_t axis) {
    if (access->op == Op::region) return is_int(region_extents(access)[axis], 1);
    return axis + 1 < access->args.size() || access->type.lanes == access->buffer->type.lanes;
  }

  // Axes whose indices are not formulas are taken to agree, unless both accesses are the very same and such an index
  // differs between threads.
  bool may_meet(const SharedAccess& a, const SharedAccess& b, int64_t value) const {
    if (storage(a.access->buffer) != storage(b.access->buffer)) return false;
    const Exprs first = first_element(a.access), second = first_element(b.access);
    Exprs known_first, known_second;
    bool is_own = false;
    for (size_t axis = 0; a.access->buffer == b.access->buffer && axis < first.size(); ++axis) {
      const Expr x = without_uniform_terms(first[axis], a.loop_vars, value);
      const Expr y = without_uniform_terms(second[axis], b.loop_vars, value);
      // Two indices that all threads agree on are equal for some values of their variables, if not for those tried.
      const bool may_be_equal = (x != first[axis] || y != second[axis]) && !divergence_.varies(first[axis]) &&
                                !divergence_.varies(second[axis]) &&
                                !Analyzer().proves(not_equal(first[axis], second[axis]));
      if (may_be_equal || !is_formula(x, a.loop_vars) || !is_formula(y, b.loop_vars) || !is_one_wide(a.access, axis) ||
          !is_one_wide(b.access, axis)) {
        is_own = is_own || divergence_.varies(first[axis]);
        continue;
      }
      known_first.push_back(x);
      known_second.push_back(y);
    }
    if (is_own && same(a.access, b.access)) return false;
    const std::map<Ints, int64_t> writers = owners(a, known_first, value);
    return std::ranges::any_of(owners(b, known_second, value), [&](const auto& entry) {
      const auto writer = writers.find(entry.first);
      return writer != writers.end() && (writer->second != entry.second || entry.second < 0);
    });
  }

  const Kernel& kernel_;
  const Divergence& divergence_;
  ThreadRange threads_;
  std::vector<SharedAccess> accesses_;
};

class Stepper {
 public:
  Stepper(const Kernel& kernel, PassContext& context)
      : kernel_(kernel), context_(context), divergence_(kernel), once_lowered_(kernel, true) {}

  // Parts each store from its reads, where those may be of what another thread stores.
  Block read_first(const Block& block, const Exprs& conditions) const {
    Block out;
    for (const Stmt& stmt : block) {
      const auto* store = stmt.as<Store>();
      const auto is_own_buffer = [&](const Expr& part) {
        return part->buffer && storage(part->buffer) == storage(store->buffer);
      };
      const auto reads_own_buffer = [&](const Expr& operand) { return contains(operand, is_own_buffer); };
      if (store != nullptr && store->buffer->scope == Scope::shared &&
          (reads_own_buffer(store->value) || std::ranges::any_of(store->indices, reads_own_buffer)) &&
          HandOvers(kernel_, divergence_, {0, kernel_.threads[0]}).found_in(stmt, conditions)) {
        const Stmt parted = map_operands(stmt, [&](const Expr& operand) {
          return reads_own_buffer(operand) ? add_variable(out, stmt.span(), store->buffer->name + "_next", operand)
                                           : operand;
        });
        out.push_back(parted);
      } else {
        out.push_back(is_collective(stmt) ? stmt : map_blocks(stmt, [&](const Block& inner) {
          return read_first(inner, inside(conditions, stmt, inner));
        }));
      }
    }
    return out;
  }

  // All of `threads` run `block` together.
  Block together(const Block& block, ThreadRange threads) {
    Block out;
    for (const Stmt& stmt : block) {
      const bool has_loop = !is_collective(stmt) && any_stmt({stmt}, [](const Stmt& part) { return is_loop(part); });
      if (has_loop && (!once_lowered_.splits(stmt) || has_collective({stmt}) || is_for_warps(stmt, threads))) {
        out.push_back(map_blocks(stmt, [&](const Block& inner) {
          const auto* branch = stmt.as<If>();
          const std::optional<ThreadRange> some =
              branch != nullptr ? threads_where(kernel_, branch->condition, &inner == &branch->then, threads) : threads;
          return together(inner, some.value_or(threads));
        }));
      } else if (has_loop && needs_steps(stmt, threads, {})) {
        if (has_op({stmt}, Op::thread_return)) {
          throw UserError(stmt.span(), "threads exchange shared memory in this loop, so none may return inside it")
              .hint("leave the loop with `break`, and return after it");
        }
        context_.chose(stmt.span(), "barriers",
                       "threads exchange shared memory in a loop, so they go round it in step");
        append(out, in_step({stmt}, make_bool(true), {}));
      } else {
        out.push_back(stmt);
      }
    }
    return out;
  }

 private:
  // Whether a branch only picks runs of threads that can hold a barrier among themselves.
  bool is_for_warps(const Stmt& stmt, ThreadRange threads) const {
    const auto* branch = stmt.as<If>();
    const int64_t lanes = context_.target.warp_lanes;
    const auto can_meet = [&](bool taken) {
      const std::optional<ThreadRange> some = threads_where(kernel_, branch->condition, taken, threads);
      return some && (some->made_of(lanes) || some->first / lanes == (some->end() - 1) / lanes);
    };
    return branch != nullptr && kernel_.threads[1] * kernel_.threads[2] == 1 && can_meet(true) &&
           (branch->otherwise.empty() || can_meet(false));
  }

  // Barriers reach a loop of fixed length under any branch without our help.
  bool needs_steps(const Stmt& stmt, ThreadRange threads, const Exprs& conditions) const {
    if (effects_of(stmt).syncs) return false;
    const auto* counted = stmt.as<For>();
    if (is_loop(stmt) && (counted == nullptr || !as_int(counted->extent) || effects_of(counted->body).jumps))
      return HandOvers(kernel_, divergence_, threads).found_in(stmt, conditions);
    bool found = false;
    for_each_block(stmt, [&](const Block& inner) {
      const Exprs holds = inside(conditions, stmt, inner);
      found = found || std::ranges::any_of(inner, [&](const Stmt& part) { return needs_steps(part, threads, holds); });
    });
    return found;
  }

  // The same statements for the threads that are `active`, with all threads passing between them.
  Block in_step(Block block, const Expr& active, const LoopFlags& jumps) const {
    Block out;
    for (size_t i = 0; i < block.size(); ++i) {
      const Stmt stmt = block[i];
      const Span span = stmt.span();
      const auto kept = [&](const std::string& name, const Expr& value) {
        Expr variable = add_variable(out, span, name, Expr({.op = Op::constant, .type = value->type}));
        append(out, guarded(span, active, {assign(span, variable, value)}));
        return variable;
      };
      if (const auto* let = stmt.as<Let>()) {
        block = substitute(block, {{let->var, kept(let->var->text, let->value)}});
      } else if (const auto* branch = stmt.as<If>()) {
        const Expr taken = kept("taken", branch->condition);
        append(out, in_step(branch->then, logical_and(active, taken), jumps));
        append(out, in_step(branch->otherwise, logical_and(active, logical_not(taken)), jumps));
      } else if (const auto* counted = stmt.as<For>()) {
        const Expr extent = kept("trips", counted->extent),
                   trip = add_variable(out, span, "trip", make_int(-1, extent->type));
        append(out, rounds(span, {assign(span, trip, trip + 1)}, less(trip, extent),
                           substitute(counted->body, {{counted->var, trip}}), active));
      } else if (const auto* repeat = stmt.as<While>()) {
        append(out, rounds(span, {}, repeat->condition, repeat->body, active));
      } else if (jumps.running && (call_of(stmt, Op::break_loop) || call_of(stmt, Op::continue_loop))) {
        append(out, guarded(span, active, jumps.cleared_by(stmt)));
      } else {
        append(out, stmt.as<Alloc>() != nullptr ? Block{stmt} : guarded(span, active, {stmt}));
      }
    }
    return out;
  }

  Block rounds(Span span, Block round, const Expr& goes_on, const Block& body, const Expr& active) const {
    Block out;
    const Expr running = add_variable(out, span, "running", active);
    const Expr in_trip = add_variable(round, span, "in_trip", logical_and(running, goes_on));
    round.push_back(assign(span, running, in_trip));
    const Expr anyone = add_variable(round, span, "anyone_running", make_int(0), Scope::shared);
    append(round, guarded(span, running, {assign(span, anyone, make_int(1))}));
    const Expr is_over = make_var("is_over", dtype::boolean);
    round.push_back(make_stmt(span, Let{is_over, equal(anyone, 0)}));
    append(round, guarded(span, is_over, {make_call(span, Op::break_loop)}));
    append(round, in_step(body, in_trip, {running, in_trip}));
    out.push_back(make_stmt(span, While{make_bool(true), std::move(round)}));
    return out;
  }

  const Kernel& kernel_;
  PassContext& context_;
  Divergence divergence_;
  Divergence once_lowered_;  // as the pass that inserts barriers will see it
};

}  // namespace

Block put_in_step(const Block& block, const Kernel& kernel, ThreadRange threads, PassContext& context) {
  Kernel whole = kernel;
  const Block parted = Stepper(kernel, context).read_first(block, {});
  append(whole.body, parted);  // so that its new variables are judged too
  return Stepper(whole, context).together(parted, threads);
}

Function put_loops_in_step(const Function& fn, PassContext& context) {
  if (!context.options.automatic_barriers) return fn;
  return rewrite_kernels(fn, [&](Kernel kernel) {
    kernel.body = Stepper(kernel, context).read_first(kernel.body, {});
    kernel.body = Stepper(kernel, context).together(kernel.body, {0, kernel.threads[0]});
    return kernel;
  });
}

}  // namespace tw::gpu
