#include "diagnose/estimate/thread_values.h"

#include <utility>

#include "ir/evaluate.h"

namespace tw::estimate {
namespace {

bool is_followed(DType type) { return type.lanes == 1 && (type.is_integer() || type.is_bool()); }

// Scattered, as the rows of a gather would be.
int64_t guess_at(int64_t offset) { return static_cast<int64_t>(mix(7, offset) >> 54); }

template <class F>
Values combined(Values a, const Values& b, F function) {
  a.is_guess |= b.is_guess;
  if (a.each.empty() && !b.each.empty()) a.each.assign(b.each.size(), a.common);
  if (a.each.empty()) a.common = function(a.common, b.common);
  int64_t* values = a.each.data();
  for (int64_t i = 0, count = std::ssize(a.each); i < count; ++i) values[i] = function(values[i], b[i]);
  return a;
}

Values arithmetic(Op op, DType type, Values a, const Values& b) {
  // One known side may decide.
  if (op == Op::logical_and || op == Op::logical_or) {
    for (const Values* side : {&std::as_const(a), &b}) {
      if (!side->is_guess && side->each.empty() && (side->common != 0) == (op == Op::logical_or)) return *side;
    }
  }
  a.is_guess |= !evaluate_integers(op, type, 1, 1);
  return combined(std::move(a), b, [&](int64_t x, int64_t y) { return evaluate_integers(op, type, x, y).value_or(0); });
}

Values window(const Values& all, int64_t first, int64_t count) {
  if (all.each.empty() || count == 1) return {all[first], {}, all.is_guess};
  return {0, Ints(all.each.begin() + first, all.each.begin() + first + count), all.is_guess};
}

// Stores one number if all threads agree.
Values compact(Values values) {
  if (values.each.empty() || std::ranges::count(values.each, values.each[0]) < std::ssize(values.each)) return values;
  return {values.each[0], {}, values.is_guess};
}

}  // namespace

Active Active::of(Ints threads, int64_t warp_lanes) {
  Active active{std::move(threads), {}};
  int64_t end = 0;
  for (const int64_t thread : active.threads) {
    if (thread >= end) end = (active.warps.emplace_back(thread / warp_lanes) + 1) * warp_lanes;
  }
  return active;
}

void ThreadValues::enter(const Kernel& kernel, const Ints& block) {
  threads_ = threads_of(kernel);
  for (int64_t axis = 0, below = 1; axis < 3; below *= kernel.threads[axis++]) {
    Values index;
    for (int64_t thread = 0; thread < threads_; ++thread) index.each.push_back(thread / below % kernel.threads[axis]);
    bind(kernel.thread_vars[axis], compact(std::move(index)));
    bind(kernel.block_vars[axis], {block[axis]});
  }
}

Values ThreadValues::of(const Expr& expr, int64_t first, int64_t count) const {
  if (!is_followed(expr->type)) return {0, {}, true};
  const auto operand = [&](size_t number) { return of(expr->args[number], first, count); };
  switch (expr->op) {
    case Op::constant: return {expr->integer};
    case Op::var: {
      if (const auto found = vars_.find(expr); found != vars_.end()) return window(found->second, first, count);
      const auto given = arguments_->scalars.find(expr->text);
      return given != arguments_->scalars.end() ? Values{given->second} : Values{1, {}, true};
    }
    case Op::load: return loaded(expr, first, count);
    case Op::multiprocessor_count: return {multiprocessors_};
    case Op::warp_lanes: return {warp_lanes_};
    case Op::cluster_rank: return {0};
    case Op::shuffle: return operand(1);  // one lane's value is as typical as another's
    case Op::cast:
      if (expr->type.is_bool()) return arithmetic(Op::ne, dtype::i64, operand(0), {0});
      return operand(0);
    case Op::warp_uniform:
    case Op::hidden: return operand(0);
    case Op::elect: {
      Values elected;
      for (int64_t i = 0; i < count; ++i) elected.each.push_back((first + i) % warp_lanes_ == 0 ? 1 : 0);
      return elected;
    }
    case Op::select: {
      Values chosen = operand(0);
      if (chosen.each.empty() && !chosen.is_guess) return operand(chosen.common != 0 ? 1 : 2);
      const Values then = operand(1), otherwise = operand(2);
      Values result{0, Ints(count), chosen.is_guess || then.is_guess || otherwise.is_guess};
      for (int64_t i = 0; i < count; ++i) result.each[i] = chosen.is_guess || chosen[i] != 0 ? then[i] : otherwise[i];
      return compact(std::move(result));
    }
    default:
      if (expr->args.empty() || info(expr->op).effect != Effect::pure) return {0, {}, true};
      return arithmetic(expr->op, expr->args[0]->type, operand(0), expr->args.size() > 1 ? operand(1) : Values{});
  }
}

Values ThreadValues::offset(const Buffer& buffer, const Exprs& indices, int64_t first, int64_t count,
                            bool strided) const {
  Values sum;
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    Values index = of(indices[axis], first, count);
    if (strided && !buffer->strides.empty()) {
      index = arithmetic(Op::mul, dtype::i64, std::move(index), of(buffer->strides[axis], first, 1));
    } else if (axis > 0) {
      sum = arithmetic(Op::mul, dtype::i64, std::move(sum), of(buffer->shape[axis], first, 1));
    }
    sum = axis == 0 ? std::move(index) : arithmetic(Op::add, dtype::i64, std::move(sum), index);
  }
  return sum;
}

Values ThreadValues::loaded(const Expr& load, int64_t first, int64_t count) const {
  const Buffer& buffer = load->buffer;
  Values result = compact(offset(buffer, load->args, first, count, false));
  const auto stored = memory_.find(buffer);
  const auto given = buffer->scope == Scope::global && storage(buffer)->type == buffer->type
                         ? arguments_->tensors.find(storage(buffer)->name)
                         : arguments_->tensors.end();
  const auto find = [&](int64_t at) -> const Values* {
    if (stored == memory_.end()) return nullptr;
    const auto found = stored->second.find(at);
    return found == stored->second.end() ? nullptr : &found->second;
  };
  const auto element = [&](int64_t at, int64_t thread) -> int64_t {
    if (given != arguments_->tensors.end()) return at >= 0 && at < std::ssize(given->second) ? given->second[at] : 0;
    const Values* found = find(at);
    result.is_guess |= found == nullptr || found->is_guess;
    return found != nullptr ? (*found)[thread] : guess_at(at);
  };
  if (const Values* found = result.each.empty() && !result.is_guess ? find(result.common) : nullptr) {
    return window(*found, first, count);
  }
  if (result.each.empty()) result.common = element(result.common, first);
  for (int64_t i = 0; i < std::ssize(result.each); ++i) result.each[i] = element(result.each[i], first + i);
  return result;
}

void ThreadValues::store(const Store& store, const Active& active) {
  auto& elements = memory_[store.buffer];
  const Values at = compact(offset(store.buffer, store.indices, 0, threads_, false));
  Values value = of(store.value);
  if (store.buffer->scope != Scope::local) {
    for (const int64_t thread : active.threads) elements[at[thread]] = {value[thread], {}, value.is_guess};
    return;
  }
  if (!at.each.empty() || at.is_guess || store.value->type.lanes > 1) return elements.clear();
  const auto old = elements.find(at.common);
  const bool is_everyones = std::ssize(active.threads) == threads_;
  if (!is_everyones && old != elements.end()) {
    Values merged{0, Ints(threads_), value.is_guess || old->second.is_guess};
    for (int64_t thread = 0; thread < threads_; ++thread) merged.each[thread] = old->second[thread];
    for (const int64_t thread : active.threads) merged.each[thread] = value[thread];
    value = std::move(merged);
  }
  elements[at.common] = compact(std::move(value));
}

void ThreadValues::execute(const Stmt& stmt, const Active& active) {
  if (const auto* let = stmt.as<Let>()) {
    if (is_followed(let->var->type)) bind(let->var, compact(of(let->value)));
  } else if (const auto* alloc = stmt.as<Alloc>()) {
    memory_.erase(alloc->buffer);
  } else if (const auto* assignment = stmt.as<Store>()) {
    const Buffer& buffer = assignment->buffer;
    // Narrow integers are data, not indices.
    const bool is_index = buffer->type.is_bool() || buffer->type.bits >= 32;
    if (buffer->scope != Scope::global && is_followed(buffer->type) && is_index) store(*assignment, active);
  } else if (const auto* eval = stmt.as<Eval>()) {
    const std::vector<Operand>& operands = info(eval->call->op).operands;
    for (size_t i = 0; i < std::min(operands.size(), eval->call->args.size()); ++i) {
      if (writes(operands[i].access)) memory_.erase(eval->call->args[i]->buffer);
    }
  }
}

}  // namespace tw::estimate
