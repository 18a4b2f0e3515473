#include "passes/normalize/alignment.h"

#include <algorithm>
#include <numeric>

#include "analysis/effects.h"
#include "arith/analyzer.h"
#include "ir/visit.h"
#include "passes/bounds.h"

namespace tw {
namespace {

Expr fact_of(const AlignmentCondition& condition) {
  return condition.is_one ? equal(condition.value, 1) : equal(condition.value % condition.divisor, 0);
}

// The condition on one variable, the innermost that will do, that makes `stride` a multiple of `elements`.
std::optional<AlignmentCondition> align(int param, const Expr& stride, int64_t elements, const Analyzer& known) {
  const int64_t missing = elements / std::gcd(elements, known.divisor(stride));
  std::optional<AlignmentCondition> found;
  walk(stride, [&](const Expr& var) {
    if (missing == 1 || found || var->op != Op::var) return;
    const AlignmentCondition condition{param, var, known.divisor(var) * missing};
    Analyzer trial = known;
    trial.assume(fact_of(condition));
    if (trial.divisible(stride, elements)) found = condition;
  });
  return found;
}

// The user's own vectors, on tensors that may start anywhere, go lane by lane.
Block without_vectors(const Block& body, const BufferSet& tensors) {
  const auto is_split = [&](const Buffer& buffer, DType type) {
    return tensors.has(buffer) && buffer->type.lanes == 1 && type.lanes > 1;
  };
  const Block loaded = rewrite_exprs(body, [&](const Expr& load) {
    if (load->op != Op::load || !is_split(load->buffer, load->type) || has_effects(load)) return load;
    Exprs lanes;
    for (int lane = 0; lane < load->type.lanes; ++lane)
      lanes.push_back(make_load(load->buffer, neighbour(load->args, lane)));
    return make_op(Op::make_vector, load->type, std::move(lanes));
  });
  return rewrite(loaded, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* store = stmt.as<Store>();
    if (store != nullptr && is_split(store->buffer, store->value->type)) return store_by_lanes(*store, stmt.span());
    const Expr atomic = call_of(stmt, Op::atomic);
    if (atomic && is_split(atomic->args[0]->buffer, atomic->args[1]->type)) return atomic_by_lanes(atomic, stmt.span());
    return std::nullopt;
  });
}

}  // namespace

std::vector<AlignmentCondition> alignment_conditions(const Function& fn) {
  std::vector<AlignmentCondition> conditions;
  Analyzer known;
  const auto add = [&](const AlignmentCondition& condition) {
    conditions.push_back(condition);
    known.assume(fact_of(condition));
  };
  for (int param = 0; param < std::ssize(fn.params); ++param) {
    const Buffer& buffer = fn.params[param].buffer;
    if (!buffer) continue;
    conditions.push_back({param, {}, alignment_bytes});
    for (size_t axis = 0; axis + 1 < buffer->strides.size(); ++axis) {
      if (!as_int(buffer->strides[axis])) conditions.back().strides.push_back(buffer->strides[axis]);
    }
    const Exprs strides = strides_of(buffer);
    if (strides.empty()) continue;
    if (known.simplify(strides.back())->op == Op::var) add({param, strides.back(), 1, true});
    const int64_t elements = alignment_bytes * 8 / std::gcd<int64_t>(alignment_bytes * 8, buffer->type.total_bits());
    for (size_t axis = strides.size() - 1; axis-- > 0;) {
      if (const std::optional<AlignmentCondition> condition = align(param, strides[axis], elements, known))
        add(*condition);
    }
  }
  return conditions;
}

Function assume_alignment(const Function& fn, PassContext& context) {
  Function result = fn;
  result.body.clear();
  Ints aligned;
  const std::vector<AlignmentCondition> conditions = alignment_conditions(fn);
  for (size_t i = 0; i < conditions.size(); ++i) {
    if ((context.options.unaligned & alignment_bit(i)) != 0) continue;
    if (conditions[i].value) {
      result.body.push_back(make_call(fn.span, Op::assume, {fact_of(conditions[i])}));
    } else if (std::ranges::none_of(fn.params[conditions[i].param].buffer->strides,
                                    [](const Expr& stride) { return as_int(stride).value_or(0) < 0; })) {
      aligned.push_back(conditions[i].param);
    }
  }
  BufferSet others;
  for (int64_t i = 0; i < std::ssize(fn.params); ++i) {
    if (fn.params[i].buffer && std::ranges::count(aligned, i) == 0) others.add(fn.params[i].buffer);
  }
  append(result.body, others.empty() ? fn.body : without_vectors(fn.body, others));
  result.attrs.set({attr::aligned, std::move(aligned)});
  return result;
}

}  // namespace tw
