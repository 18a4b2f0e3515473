#include "runtime/tensor_accesses.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/signals.h"
#include "ir/visit.h"
#include "runtime/formula.h"

namespace tw::runtime {
namespace {

// A race that a GPU of this size has counts, whatever this one's size is.
constexpr int some_multiprocessors = 128;

bool is_division(const Expr& expr) { return expr->op == Op::floordiv || expr->op == Op::truncdiv; }
bool is_remainder(const Expr& expr) { return expr->op == Op::floormod || expr->op == Op::truncmod; }

bool lets_blocks_talk(const Block& body) {
  return awaits_flag(body) || contains_expr(body, [](const Expr& expr) {
           const bool is_exchange = expr->op == Op::atomic && (!expr->type.is_none() || expr->attrs.has(attr::order));
           return is_exchange || expr->op == Op::atomic_load || expr->op == Op::sync_grid ||
                  expr->op == Op::cluster_wait || expr->op == Op::call_extern;
         });
}

bool ends_in_jump(const Block& block) {
  return !block.empty() && block.back().as<Eval>() != nullptr && jumps_out({block.back()});
}

class Collector {
 public:
  Collector(const Exprs& inputs, const Target& target) : inputs_(inputs), target_(target) {}

  // `around` describes an access at this point, but for its tensor and its indices.
  void visit(const Block& block, TensorAccess around, bool is_in_statement) {
    for (const Stmt& stmt : block) {
      TensorAccess here = around;
      here.span = stmt.span();
      const bool starts_statement =
          kernel_ != nullptr && !is_in_statement && (is_collective(stmt) || !has_collective({stmt}));
      if (starts_statement) start_statement(stmt, here);
      if (kernel_ != nullptr) note_accesses(stmt, here);
      if (const auto* let = stmt.as<Let>(); let != nullptr && is_data(let->value)) data_.push_back(let->var);
      enter(stmt, here, is_in_statement || starts_statement);
      const auto* branch = stmt.as<If>();
      if (branch != nullptr && ends_in_jump(branch->then) && !jumps_out(branch->otherwise)) {
        require(logical_not(branch->condition), around);
      } else if (jumps_out({stmt})) {
        around.is_known = false;
      }
    }
  }

  std::vector<TensorAccess> found;

 private:
  Exprs vars_of(const TensorAccess& place) const {
    Exprs vars = inputs_;
    for (const auto& loop : place.loops) vars.push_back(loop.var);
    return vars;
  }

  void require(const Expr& condition, TensorAccess& place) const {
    if (condition->op == Op::logical_and) {
      for (const Expr& part : condition->args) require(part, place);
    } else if (is_computable(condition, vars_of(place))) {
      place.conditions.push_back(condition);
    } else {
      place.is_known = false;
    }
  }

  void add_loop(const Expr& var, const Expr& extent, TensorAccess& place) const {
    place.is_known &= is_computable(extent, vars_of(place));
    if (is_computable(extent, inputs_) && !as_int(extent)) place.conditions.push_back(less(0, extent));
    place.loops.push_back({var, extent});
  }

  // The variant for overlapping tensors has a barrier between two statements, and inside a lone store.
  void start_statement(const Stmt& stmt, TensorAccess& place) {
    const Exprs threads(kernel_->thread_vars.begin(), kernel_->thread_vars.end());
    const bool names_threads =
        contains_expr({stmt}, [&](const Expr& part) { return std::ranges::count(threads, part) != 0; });
    const bool syncs = contains_expr({stmt}, [](const Expr& part) { return info(part->op).effect == Effect::sync; });
    if (stmt.as<Store>() != nullptr || syncs) return;
    place.statement = statement_count_++;
    if (is_collective(stmt)) {
      if (target_.is_gpu()) place.lane = {threads[1], threads[2]};  // each row of threads repeats it
      return;
    }
    // Threads that all do the same go in step within a warp, and on the CPU are one.
    if (names_threads) place.lane = threads;
    if (!names_threads && target_.is_gpu()) place.lane = {threads[0] / target_.warp_lanes};
  }

  void enter(const Stmt& stmt, TensorAccess place, bool is_in_statement) {
    if (const auto* kernel = stmt.as<Kernel>()) {
      place.kernel = kernel_count_++;
      place.blocks_talk = lets_blocks_talk(kernel->body);
      for (size_t axis = 0; axis < 3; ++axis) {
        add_loop(kernel->block_vars[axis], kernel->grid[axis], place);
        add_loop(kernel->thread_vars[axis], make_int(kernel->threads[axis]), place);
        place.block.push_back(kernel->block_vars[axis]);
      }
      kernel_ = kernel;
      visit(kernel->body, place, false);
      kernel_ = nullptr;
    } else if (const auto* branch = stmt.as<If>()) {
      for (const bool is_taken : {true, false}) {
        TensorAccess side = place;
        require(is_taken ? branch->condition : logical_not(branch->condition), side);
        visit(is_taken ? branch->then : branch->otherwise, side, is_in_statement);
      }
    } else if (const auto* loop = stmt.as<For>()) {
      // Of a loop on the host, only the first launch counts.
      add_loop(loop->var, kernel_ != nullptr ? loop->extent : minimum(loop->extent, 1), place);
      if (!is_in_statement) place.iteration.push_back(loop->var);
      if (is_in_statement && loop->kind == LoopKind::vectorized) {
        place.vector_loop = statement_count_++;
        place.vector_lane = loop->var;
      }
      visit(loop->body, place, is_in_statement);
    } else if (const auto* parallel = stmt.as<Parallel>()) {
      for (size_t i = 0; i < parallel->vars.size(); ++i) {
        add_loop(parallel->vars[i], parallel->extents[i], place);
        place.lane.push_back(parallel->vars[i]);
      }
      visit(parallel->body, place, is_in_statement);
    } else if (const auto* repeated = stmt.as<While>()) {
      require(repeated->condition, place);
      visit(repeated->body, place, is_in_statement);
    }
  }

  void note_accesses(const Stmt& stmt, const TensorAccess& place) {
    // A load in an arm of a select is made only under its condition.
    std::vector<std::pair<Expr, Expr>> guards;
    const auto find_guards = [&](const auto& self, const Expr& expr, const Expr& path) -> void {
      if (expr->buffer) guards.emplace_back(expr, path);
      const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
      for (size_t i = 0; i < expr->args.size(); ++i) {
        const bool if_false = expr->op == Op::logical_or || i == 2;
        self(self, expr->args[i],
             is_lazy && i > 0 ? logical_and(path, if_false ? logical_not(expr->args[0]) : expr->args[0]) : path);
      }
    };
    for_each_operand(stmt, [&](const Expr& operand) { find_guards(find_guards, operand, make_bool(true)); });
    for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
      if (access->buffer->scope != Scope::global || by == Op::prefetch) return;
      TensorAccess one = place;
      Expr guard;
      for (const auto& [guarded, path] : guards)
        guard = guarded != access ? guard : guard ? logical_or(guard, path) : path;
      if (guard && !is_int(guard, 1)) require(guard, one);
      one.buffer = access->buffer;
      one.writes = writes(how);
      one.is_atomic = by == Op::atomic || by == Op::atomic_tile || by == Op::atomic_load || by == Op::atomic_store;
      // Of the other operations, some have a predicate, and some take only an address.
      one.is_known &= by == Op::load || one.is_atomic || info(by).effect == Effect::tile;
      if (one.is_known) add_indices(access, one);
      if (one.is_known) split_divided_loops(one);
      found.push_back(std::move(one));
    });
  }

  // Whether a value comes from memory, and from no index but through that.
  bool is_data(const Expr& value) const {
    if (value->op == Op::load) return value->buffer->scope != Scope::local;
    if (value->op == Op::var) return std::ranges::count(data_, value) != 0;
    bool has_data = false;
    for (const Expr& arg : value->args) {
      if (is_computable(arg, inputs_)) continue;
      if (!is_data(arg)) return false;
      has_data = true;
    }
    return has_data;
  }

  void add_indices(const Expr& access, TensorAccess& one) const {
    one.indices = first_element(access);
    for (size_t axis = 0; axis < one.indices.size(); ++axis) {
      Expr& index = one.indices[axis];
      const Expr offset = make_var("offset", dtype::i64);
      if (is_data(index)) {
        one.is_indirect = true;
        add_loop(index = offset, access->buffer->shape[axis], one);
      } else if (access->op == Op::region) {
        add_loop(offset, region_extents(access)[axis], one);
        index = make_cast(dtype::i64, index) + offset;
      }
      one.is_known &= is_computable(index, vars_of(one));
    }
  }

  // The search solves only linear indices. So a loop over b, beside `b / 4` or `b % 4`, becomes one over each of those.
  void split_divided_loops(TensorAccess& one) {
    const auto is_simple = [&](const Expr& part) {
      return (is_division(part) || is_remainder(part)) && is_computable(part->args[1], inputs_) &&
             std::ranges::count(one.loops, part->args[0], &TensorAccess::Loop::var) != 0;
    };
    for (Expr chosen;; chosen = {}) {
      for (const Expr& index : one.indices)
        walk(index, [&](const Expr& part) { chosen = !chosen && is_simple(part) ? part : chosen; });
      if (!chosen) return;
      const Expr var = chosen->args[0], divisor = chosen->args[1];
      const Expr quotient = make_var("quotient", var->type), remainder = make_var("remainder", var->type);
      const Expr whole = quotient * divisor + remainder;
      const auto change = [&](Expr& expr) {
        expr = substitute(rewrite(expr,
                                  [&](const Expr& part) {
                                    const bool matches = (is_division(part) || is_remainder(part)) &&
                                                         part->args[0] == var && same(part->args[1], divisor);
                                    return !matches ? part : is_division(part) ? quotient : remainder;
                                  }),
                          {{var, whole}});
      };
      for (Exprs* list : {&one.conditions, &one.indices, &one.block, &one.iteration, &one.lane})
        std::ranges::for_each(*list, change);
      for (auto& loop : one.loops) change(loop.extent);
      change(one.vector_lane);
      const auto loop = std::ranges::find(one.loops, var, &TensorAccess::Loop::var);
      one.conditions.insert(one.conditions.begin(), less(whole, loop->extent));
      const Expr count = (loop->extent + divisor - 1) / divisor;
      *loop = {remainder, divisor};
      one.loops.insert(loop, {quotient, count});
    }
  }

  const Exprs& inputs_;
  const Target& target_;
  const Kernel* kernel_ = nullptr;
  int kernel_count_ = 0, statement_count_ = 0;
  Exprs data_;  // names for values from memory
};

}  // namespace

bool is_computable(const Expr& expr, const Exprs& vars) {
  return !contains(expr, [&](const Expr& part) {
    const bool is_narrow = part->type.is_integer() && part->type.bits < 8;  // an exported launcher has no such type
    return part->op == Op::var ? std::ranges::count(vars, part) == 0 : is_narrow || part->buffer || !has_formula(part);
  });
}

std::vector<TensorAccess> tensor_accesses(const Function& fn, const Exprs& inputs, const Target& target) {
  const Block body = rewrite_exprs(fn.body, [](const Expr& expr) {
    return expr->op == Op::multiprocessor_count ? make_int(some_multiprocessors, expr->type) : expr;
  });
  Collector collector(inputs, target);
  collector.visit(body, {}, false);
  return std::move(collector.found);
}

}  // namespace tw::runtime
