// Finds where the scalar code of different threads meets in shared memory, which the barriers' own test by whole
// buffers cannot tell.
//
// Hand-written loops often give each thread its own elements, as in `S[i * 128 + tx] = ...`. Such a loop is marked
// [private], and gets no barrier inside.
//
// No barrier can stand inside a statement. So `S[tx] += S[tx - 1]`, or `S[0] += x` in every thread, becomes two
// statements: all threads read, and then all write.
#include <algorithm>
#include <numeric>
#include <span>

#include "analysis/exchanges.h"
#include "analysis/overlap.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "passes/threads/tensor_updates.h"

namespace tw::gpu {
namespace {

// The last value that the `earlier` statements store in a variable, if that is a formula.
Expr value_before(std::span<const Stmt> earlier, const Buffer& variable) {
  for (auto stmt = earlier.rbegin(); stmt != earlier.rend(); ++stmt) {
    if (!effects_of(*stmt).writes.has(variable)) continue;
    const auto* store = stmt->as<Store>();
    return store != nullptr && store->buffer == variable && is_stable(store->value) ? store->value : Expr();
  }
  return {};
}

// `loop` as the overlap test should see it: a variable that only goes up or down in steps, as in `i += 128`, is its
// first value plus some multiple of the step.
Block with_counters_solved(const Stmt& loop, std::span<const Stmt> earlier, const Analyzer& known) {
  const Effects effects = effects_of(loop);
  Block code{loop};
  for (const Buffer& variable : effects.writes) {
    if (variable->scope != Scope::local || variable->type != dtype::i32 || as_ints(variable->shape) != Ints{1})
      continue;
    const Expr first = value_before(earlier, variable), load = make_load(variable, {make_int(0)});
    int64_t step = 0;
    walk({loop}, [&](const Stmt& stmt) {
      for_each_access(stmt, [&](const Expr& access, Access how, Op) {
        if (!writes(how) || storage(access->buffer) != variable) return;
        const Expr value = stmt.as<Store>() != nullptr && access->buffer == variable ? stmt.as<Store>()->value : Expr();
        const bool steps = value && (value->op == Op::add || value->op == Op::sub) && same(value->args[0], load) &&
                           !has_effects(value);
        step = std::gcd(step, steps ? known.divisor(value->args[1]) : 1);
      });
    });
    if (!first || step == 0 || effects.escapes.has(variable)) continue;
    // It is bound as if by a load, since nothing is known of it, not even its sign.
    const Expr steps = make_var("steps");
    code = rewrite_exprs(code, [&](const Expr& part) { return same(part, load) ? first + steps * step : part; });
    code.insert(code.begin(), make_stmt(loop.span(), Let{steps, load}));
  }
  return code;
}

bool is_shared(const Buffer& buffer) { return buffer->scope == Scope::shared; }

// Who runs a statement, and under which conditions.
struct Place {
  Active active;
  Exprs conditions;
  bool has_parted = false;  // at a statement around it, whose threads cannot hold a barrier
};

class Finder {
 public:
  Finder(const Kernel& kernel, PassContext& context)
      : kernel_(kernel), context_(context), uniformity_(kernel), tensors_(ordered_tensors(kernel.body)) {
    for (const auto& [buffer, attrs] : allocations_in(kernel.body)) {
      if (!attrs.flag(attr::internal)) by_user_.add(buffer);
    }
  }

  Block run(const Analyzer& known) { return visit(kernel_.body, {uniformity_.everyone()}, known); }

 private:
  Block visit(const Block& block, Place place, Analyzer known) {
    Block out;
    for (const Stmt& stmt : block) {
      if (stmt.as<Store>() != nullptr) {
        append(out, read_first(stmt, place, known));
      } else if (is_collective(stmt) || delegated_to(stmt) != 0) {
        out.push_back(stmt);
      } else {
        out.push_back(visit_inside(stmt, {block.data(), &stmt}, place, known));
      }
      place.active = uniformity_.after(place.active, stmt);
      known.learn(stmt);
    }
    return out;
  }

  Stmt visit_inside(const Stmt& stmt, std::span<const Stmt> earlier, const Place& place, const Analyzer& known) {
    if (stmt.as<If>() == nullptr && !is_loop(stmt)) return stmt;
    const bool is_scalar = !has_collective({stmt});
    const bool has_parted = place.has_parted || (is_scalar && parts_threads(stmt, place.active));
    Stmt result = map_blocks(stmt, [&](const Block& inner) {
      if (inner.empty()) return inner;
      const Place inside{uniformity_.inside(place.active, stmt, inner),
                         conditions_inside(place.conditions, stmt, inner), has_parted};
      return visit(inner, inside, known.inside(stmt, inner));
    });
    if (!is_scalar) return result;
    const auto marked = [&] { return with_attr(result, {attr::is_private, true}); };
    const bool is_open = is_loop(stmt) ? !has_fixed_iterations(stmt) : has_op({stmt}, Op::thread_return);
    if (has_parted && is_open) {
      if (orders_itself(stmt) || !may_exchange(with_counters_solved(stmt, earlier, known), place, known))
        return marked();
      context_.chose(stmt.span(), "barriers", "threads may exchange shared memory here, so they go through it in step");
      return result;
    }
    if (stmt.as<For>() == nullptr) return result;

    const Effects effects = effects_of(stmt);
    const auto exchange = [&] {
      const Active active{ThreadSet(threads_at(kernel_, known)), uniformity_.everyone().rows};
      return find_exchange({stmt}, uniformity_, active, {}, known, 1, &is_shared);
    };
    if (stmt.as<For>()->kind == LoopKind::vectorized) {
      // Its iterations have no order, so threads can only meet in a tile that it both reads and writes.
      const auto is_updated = [&](const Buffer& buffer) { return is_shared(buffer) && effects.reads.has(buffer); };
      const bool updates = context_.options.automatic_barriers && std::ranges::any_of(effects.writes, is_updated);
      if (!updates || exchange() != Exchange::possible) return marked();
      For loop = *result.as<For>();
      loop.kind = LoopKind::unrolled;
      return make_stmt(stmt.span(), std::move(loop));
    }
    const bool allocates =
        std::ranges::any_of(allocations_in({stmt}), [&](const auto& entry) { return is_shared(entry.first); });
    const bool may_be_private = std::ranges::any_of(effects.writes, is_shared) && !effects.syncs && !allocates &&
                                ordered_tensors({stmt}).empty();
    return may_be_private && exchange() == Exchange::none ? marked() : result;
  }

  // Parts a store from its reads, if those may be of what another thread stores.
  Block read_first(const Stmt& stmt, const Place& place, const Analyzer& known) const {
    const Store& store = *stmt.as<Store>();
    const auto reads_own_buffer = [&](const Expr& operand) {
      return contains(operand,
                      [&](const Expr& part) { return part->buffer && storage(part->buffer) == storage(store.buffer); });
    };
    if (!is_ordered(store.buffer) ||
        (!reads_own_buffer(store.value) && std::ranges::none_of(store.indices, reads_own_buffer)) ||
        !may_exchange({stmt}, place, known))
      return {stmt};
    Block out;
    const Stmt parted = map_operands(stmt, [&](const Expr& operand) {
      return reads_own_buffer(operand) ? add_variable(out, stmt.span(), store.buffer->name + "_next", operand)
                                       : operand;
    });
    out.push_back(parted);
    return out;
  }

  bool is_ordered(const Buffer& buffer) const {
    return tensors_.has(buffer) ||
           (is_shared(buffer) && (context_.options.automatic_barriers || !by_user_.has(buffer)));
  }

  bool may_exchange(const Block& code, const Place& place, const Analyzer& known) const {
    // The lanes of a warp that has barriers of its own are the user's to order.
    const int64_t group = has_op(code, Op::sync_warp) ? context_.target.warp_lanes : 1;
    return find_exchange(code, uniformity_, place.active, place.conditions, known, group,
                         [&](const Buffer& buffer) { return is_ordered(buffer); }) == Exchange::possible;
  }

  // Whether threads may part at `stmt`, other than into runs that can hold a barrier among themselves.
  bool parts_threads(const Stmt& stmt, const Active& active) const {
    if (!active.differ_in(uniformity_.control(stmt, active))) return false;
    const auto* branch = stmt.as<If>();
    const int64_t lanes = context_.target.warp_lanes;
    const auto can_meet = [&](bool taken) {
      const std::optional<ThreadRange> some = threads_where(kernel_, branch->condition, taken, active.threads.hull());
      return some && (some->made_of(lanes) || some->first / lanes == (some->end() - 1) / lanes);
    };
    return branch == nullptr || kernel_.threads[1] * kernel_.threads[2] > 1 || !can_meet(true) ||
           (!branch->otherwise.empty() && !can_meet(false));
  }

  const Kernel& kernel_;
  PassContext& context_;
  Uniformity uniformity_;
  BufferSet tensors_;  // that are ordered as shared memory is
  BufferSet by_user_;  // whose barriers can be switched off
};

bool has_scalar_code(const Block& block) {
  return std::ranges::any_of(block, [](const Stmt& stmt) {
    if (is_collective(stmt) || delegated_to(stmt) != 0) return false;
    bool found = is_loop(stmt) && !has_collective({stmt});
    if (const auto* store = stmt.as<Store>()) found = store->buffer->scope != Scope::local;
    for_each_block(stmt, [&](const Block& inner) { found = found || has_scalar_code(inner); });
    return found;
  });
}

}  // namespace

Function find_exchanges(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    Kernel result = kernel;
    if (has_scalar_code(kernel.body)) result.body = Finder(kernel, context).run(known);
    return result;
  });
}

}  // namespace tw::gpu
