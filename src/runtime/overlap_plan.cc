#include "runtime/overlap_plan.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "analysis/effects.h"
#include "analysis/threads.h"
#include "ir/visit.h"
#include "passes/in_place_arguments.h"
#include "passes/threads/allow_overlap.h"
#include "runtime/tensor_accesses.h"
#include "support/format.h"

namespace tw::runtime {
namespace {

using overlap::Formula;

// Of each tensor's loads, and of its stores. It bounds the time of a search.
constexpr int most_accesses = 8;

class Planner {
 public:
  Planner(const Function& fn, std::span<const int> fresh) : fn_(fn), inputs_(Inputs(fn).vars()) {
    plan.slots = inputs_;
    plan.table.function = fn.name;
    plan.table.inputs = static_cast<int>(inputs_.size());
    for (size_t i = 0; i < fn.params.size(); ++i) {
      if (std::ranges::count(fresh, static_cast<int>(i)) != 0) continue;
      if (fn.params[i].buffer) add_argument(fn.params[i].buffer, inputs_[i], i);
      if (fn.params[i].buffer || inputs_[i]->type != dtype::handle) continue;
      walk(fn.body, [&](const Stmt& stmt) {
        const auto* alloc = stmt.as<Alloc>();
        if (alloc != nullptr && alloc->pointer && uses(alloc->pointer, inputs_[i]) && !numbers_.contains(alloc->buffer))
          add_argument(alloc->buffer, alloc->pointer, i);
      });
    }
    plan.table.arguments = static_cast<int>(buffers_.size());
    find_pairs();
    plan.table.slots = static_cast<int>(plan.slots.size());
  }

  void add_detail(const Target& target) {
    const Function plain = with_plain_accesses(fn_);
    for (overlap::Pair& pair : plan.table.pairs) pair.may_be_identical = true;
    walk_with_facts(plain.body, Analyzer(plain), [&](const Stmt& stmt, const Analyzer& known) {
      if (stmt.as<Kernel>() == nullptr) return true;
      const Effects effects = effects_of(stmt);
      for (overlap::Pair& pair : plan.table.pairs) {
        const Buffer &written = buffers_[pair.written], &other = buffers_[pair.other];
        if (!pair.may_be_identical || !effects.touches(written) || !effects.touches(other)) continue;
        pair.may_be_identical = written->type.total_bits() == other->type.total_bits() &&
                                written->shape.size() == other->shape.size() && !laid_out_.has(written) &&
                                !laid_out_.has(other) && is_elementwise_in_place(stmt, known, written, other);
      }
      return false;
    });
    add_accesses(tensor_accesses(plain, inputs_, target));
    for (size_t slot = 0; slot < inputs_.size(); ++slot) {
      const auto needs_it = [&](const Expr& formula) { return uses(formula, inputs_[slot]); };
      if (inputs_[slot]->type != dtype::handle && std::ranges::any_of(plan.formulas, needs_it))
        plan.table.scalars.push_back(static_cast<int>(slot));
    }
    plan.table.slots = static_cast<int>(plan.slots.size());
  }

  OverlapPlan plan;

 private:
  Formula formula(const Expr& expr) {
    const auto [first, last] = known_formulas_.equal_range(expr->identity);
    for (auto entry = first; entry != last; ++entry) {
      if (same(plan.formulas[entry->second], expr)) return entry->second;
    }
    plan.formulas.push_back(expr);
    return known_formulas_.emplace(expr->identity, static_cast<Formula>(plan.formulas.size() - 1))->second;
  }

  std::vector<Formula> formulas(const Exprs& exprs) {
    std::vector<Formula> result;
    for (const Expr& expr : exprs) result.push_back(formula(expr));
    return result;
  }

  // False if the launcher cannot tell where the tensor lies.
  bool add_tensor(const Buffer& buffer, const Expr& address, uint64_t bit) {
    const auto is_known = [&](const Expr& expr) { return is_computable(expr, inputs_); };
    if (!is_known(address) || !std::ranges::all_of(buffer->shape, is_known) ||
        !std::ranges::all_of(buffer->strides, is_known) || buffer->shape.size() > overlap::Layout::max_rank) {
      return false;
    }
    numbers_[buffer] = static_cast<int>(buffers_.size());
    buffers_.push_back(buffer);
    plan.table.tensors.push_back({buffer->name, formula(address), buffer->type.total_bits(), formulas(buffer->shape),
                                  formulas(buffer->strides), bit, formula(make_bool(true)), formula(make_bool(false))});
    return true;
  }

  void add_argument(const Buffer& buffer, const Expr& address, size_t param) {
    if (add_tensor(buffer, address, overlap_bit(fn_, param))) params_.push_back(param);
  }

  void find_pairs() {
    std::vector<Block> kernels;
    walk(fn_.body, [&](const Stmt& stmt) {
      if (stmt.as<Kernel>() != nullptr) kernels.push_back({stmt});
      if (const Expr layout = call_of(stmt, Op::annotate_layout)) laid_out_.add(layout->args[0]->buffer);
    });
    if (kernels.empty()) kernels.push_back(fn_.body);
    const size_t count = buffers_.size();
    std::vector<bool> are_paired(count * count);
    for (const Block& kernel : kernels) {
      std::vector<bool> is_used(count), is_written(count);
      walk_accesses(kernel, [&](const Expr& access, Access how, Op by) {
        const auto number = numbers_.find(storage(access->buffer));
        if (number == numbers_.end() || by == Op::prefetch) return;
        is_used[number->second] = true;
        if (!writes(how)) return;
        is_written[number->second] = true;
        plan.table.tensors[number->second].is_written = formula(make_bool(true));
      });
      for (size_t i = 0; i < count; ++i) {
        for (size_t j = 0; is_written[i] && j < count; ++j) {
          if (!is_used[j] || params_[i] == params_[j] || are_paired[i * count + j]) continue;
          are_paired[i * count + j] = are_paired[j * count + i] = true;
          plan.table.pairs.push_back({static_cast<int>(i), static_cast<int>(j), false});
        }
      }
    }
  }

  void add_accesses(const std::vector<TensorAccess>& accesses) {
    Exprs is_used(plan.table.arguments, make_bool(false)), is_written = is_used;
    std::map<std::tuple<int, int, bool>, int> counts;
    for (const TensorAccess& access : accesses) {
      const auto number = numbers_.find(storage(access.buffer));
      if (number == numbers_.end()) continue;
      const int argument = number->second;
      widen(is_used[argument], access);
      if (access.writes && !access.is_atomic) widen(is_written[argument], access);
      if (access.is_known && !laid_out_.has(access.buffer) &&
          ++counts[{access.kernel, argument, access.writes}] <= most_accesses) {
        add_access(access, argument);
      }
    }
    for (int i = 0; i < plan.table.arguments; ++i) {
      plan.table.tensors[i].is_used = formula(is_used[i]);
      plan.table.tensors[i].is_written = formula(is_written[i]);
    }
  }

  // Makes `condition` true in the calls whose scalars allow the access.
  void widen(Expr& condition, const TensorAccess& access) const {
    constexpr int64_t longest = 100;  // nodes
    Expr allowed = make_bool(true);
    for (const Expr& part : access.conditions) {
      const bool may_fail = contains(part, [](const Expr& inner) {
        const bool divides = inner->op == Op::floordiv || inner->op == Op::floormod || inner->op == Op::truncdiv ||
                             inner->op == Op::truncmod;
        return divides && as_int(inner->args[1]).value_or(0) == 0;
      });
      if (!may_fail && is_computable(part, inputs_)) allowed = logical_and(allowed, part);
    }
    if (!same(condition, allowed)) condition = logical_or(condition, allowed);
    if (condition->tree_size > longest) condition = make_bool(true);
  }

  void add_access(const TensorAccess& access, int argument) {
    const Expr address = plan.formulas[plan.table.tensors[argument].address];
    if (!numbers_.contains(access.buffer) && !add_tensor(access.buffer, address, 0)) return;
    std::vector<overlap::Loop> loops;
    for (const auto& [var, extent] : access.loops) {
      const auto slot = static_cast<int>(std::ranges::find(plan.slots, var) - plan.slots.begin());
      if (slot == std::ssize(plan.slots)) plan.slots.push_back(var);
      loops.push_back({slot, formula(extent)});
    }
    plan.table.accesses.push_back(
        {argument, numbers_.at(access.buffer), access.writes, access.is_atomic, access.is_indirect,
         access.span ? format("{}:{}", *access.span.file, access.span.line) : "", access.kernel, access.blocks_talk,
         access.statement, access.vector_loop, std::move(loops), formulas(access.conditions), formulas(access.indices),
         formulas(access.block), formulas(access.iteration), formulas(access.lane), formula(access.vector_lane)});
  }

  const Function& fn_;
  Exprs inputs_;
  std::vector<Buffer> buffers_;  // of the tensors
  std::vector<size_t> params_;   // of the arguments
  std::unordered_map<Buffer, int> numbers_;
  std::unordered_multimap<uint64_t, Formula> known_formulas_;
  BufferSet laid_out_;  // their elements are not where the strides say
};

}  // namespace

bool OverlapPlan::has_work() const {
  return !table.pairs.empty() || std::ranges::any_of(table.tensors, [&](const overlap::Tensor& tensor) {
    return !tensor.strides.empty() && !is_int(formulas[tensor.is_written], 0);
  });
}

OverlapPlan plan_overlap(const Function& fn, const Target& target, std::span<const int> fresh, OverlapDetail detail) {
  Planner planner(fn, fresh);
  if (detail == OverlapDetail::accesses && planner.plan.has_work()) planner.add_detail(target);
  return std::move(planner.plan);
}

}  // namespace tw::runtime
