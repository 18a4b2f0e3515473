// Reductions and scans as loops whose innermost iterations are independent.
//
// Along the last axis, a row is folded into a few vectors of partial results, and those by halves. Along any other
// axis, whole rows are combined element by element.
#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>

#include "analysis/threads.h"
#include "backends/common/c_types.h"
#include "backends/common/emitter.h"
#include "backends/cpu/loops.h"
#include "backends/cpu/passes.h"
#include "ir/reduction.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw::cpu {
namespace {

constexpr int vectors_in_flight = 4;  // hides the latency of an addition

class Combiner {
 public:
  // Narrow floats are combined in float32, and rounded once.
  Combiner(const Expr& call, DType result, Span span)
      : type(is_narrow_float(result) ? dtype::f32 : result),
        reduction_(call->attrs, type),
        keeps_nan_(call->attrs.flag(attr::propagate_nan)),
        result_(result),
        span_(span) {}

  Expr identity() const { return reduction_.identity(); }
  Expr term(const Expr& element) const { return reduction_.term(make_cast(result_, element)); }
  Expr operator()(const Expr& a, const Expr& b) const { return reduction_.combine(a, b); }

  // A partial result that began as the identity is never NaN, so a bare comparison already skips NaNs.
  Expr after(const Expr& partial, const Expr& value) const {
    Expr result = (*this)(partial, value);
    if (!type.is_float() || keeps_nan_ || result->op == Op::add) return result;
    return make_op(Op::call_pure_extern, type, {partial, value},
                   {{attr::name, format("tw_{}", result->op)}, {attr::helper, true}});
  }
  Stmt add_to(const Buffer& partial, const Exprs& at, const Expr& value) const {
    return make_stmt(span_, Store{partial, at, after(make_load(partial, at), value)});
  }

  DType type;

 private:
  Reduction reduction_;
  bool keeps_nan_;
  DType result_;
  Span span_;
};

// Partial results side by side, for `count` terms.
class Lanes {
 public:
  Lanes(const Combiner& combine, int64_t count, const Target& target, Span span) : combine_(combine), span_(span) {
    const int64_t most = vectors_in_flight * target.vector_bytes / std::max(4, combine.type.bytes());
    width = std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count))), 1, most);
    partial = make_buffer("partial", combine.type, Scope::local, {make_int(width)});
  }

  Block start() const {
    return {make_stmt(span_, Alloc{partial}), each(width, [&](const Expr& lane) {
              return make_stmt(span_, Store{partial, {lane}, combine_.identity()});
            })};
  }

  // Calls `body` with each term's number and its lane.
  Block over(int64_t count, FunctionRef<Block(const Expr&, const Expr&)> body) const {
    const auto run = [&](const Expr& first, int64_t lanes) {
      return loop(span_, LoopKind::vectorized, "lane", make_int(lanes),
                  [&](const Expr& lane) { return body(first + lane, lane); });
    };
    const Stmt whole = loop(span_, LoopKind::serial, "chunk", make_int(count / width),
                            [&](const Expr& chunk) { return Block{run(chunk * width, width)}; });
    return {whole, run(make_int(count - count % width), count % width)};
  }

  // Leaves the total in lane 0.
  Block fold() const {
    Block steps;
    for (int64_t half = width / 2; half > 0; half /= 2) {
      steps.push_back(each(
          half, [&](const Expr& lane) { return combine_.add_to(partial, {lane}, make_load(partial, {lane + half})); }));
    }
    return steps;
  }
  Expr total() const { return make_load(partial, {make_int(0)}); }

  int64_t width;
  Buffer partial;

 private:
  Stmt each(int64_t count, FunctionRef<Stmt(const Expr&)> body) const {
    return loop(span_, LoopKind::vectorized, "lane", make_int(count),
                [&](const Expr& lane) { return Block{body(lane)}; });
  }

  const Combiner& combine_;
  Span span_;
};

// The axes of a reduction's or a scan's source: those before the one it runs along, and those after.
class Sweep {
 public:
  Sweep(const Expr& call, Span span, const Target& target)
      : call_(call),
        source_(call->args[0]),
        result_(call->args[1]),
        span_(span),
        target_(target),
        combine_(call, result_->buffer->type, span) {
    const Exprs extents = region_extents(source_);
    dim_ = static_cast<size_t>((call->attrs.integer(attr::dim) + std::ssize(extents)) % std::ssize(extents));
    length_ = extents[dim_];
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const bool moves = axis != dim_ && !is_int(extents[axis], 1);
      offsets_.push_back(moves ? make_var(axis < dim_ ? "i" : "j", extents[axis]->type) : make_int(0));
      if (!moves) continue;
      (axis < dim_ ? outer_ : inner_).push_back(offsets_.back());
      (axis < dim_ ? outer_extents_ : inner_extents_).push_back(extents[axis]);
      if (axis > dim_) row_shape_.push_back(as_int(extents[axis]) ? extents[axis] : source_->buffer->shape[axis]);
    }
  }

  Block reduce() const {
    const auto finish = [&](const Expr& total) {
      const Exprs at = result_indices();
      const Expr old = make_cast(combine_.type, make_load(result_->buffer, at));
      return store_result(at, call_->attrs.flag(attr::clear) ? total : combine_(old, total));
    };
    const std::optional<int64_t> count = as_int(length_);
    if (!inner_.empty() || !count) {
      const Buffer row = make_row();
      Block body = sweep(row, [](const Expr&) { return Block{}; });
      append(body, across({finish(make_load(row, row_index()))}));
      return for_each_outer(body);
    }
    const Lanes lanes(combine_, *count, target_, span_);
    Block body = lanes.start();
    append(body, lanes.over(*count, [&](const Expr& position, const Expr& lane) {
      return Block{combine_.add_to(lanes.partial, {lane}, term_at(position))};
    }));
    append(body, lanes.fold());
    body.push_back(finish(lanes.total()));
    return for_each_outer(body);
  }

  Block scan() const {
    const bool fills_vectors =
        combine_.type.bits >= 32 && combine_.type.lanes == 1 && as_int(source_->buffer->shape[dim_]);
    if (inner_.empty() && fills_vectors) return for_each_outer(scan_in_vectors());
    const Buffer row = make_row();
    return for_each_outer(sweep(row, [&](const Expr& position) {
      return Block{store_result(indices_in(result_, position), make_load(row, row_index()))};
    }));
  }

 private:
  Exprs indices_in(const Expr& region, const Expr& position) const {
    Exprs indices = region_starts(region);
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      indices[axis] = indices[axis] + (axis == dim_ ? position : offsets_[axis]);
    }
    return indices;
  }

  // The result's axes whose extent is not 1 are the source's other such axes, in order.
  Exprs result_indices() const {
    Exprs indices = region_starts(result_), vars = outer_;
    vars.insert(vars.end(), inner_.begin(), inner_.end());
    const Exprs extents = region_extents(result_);
    size_t next = 0;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (!is_int(extents[axis], 1)) indices[axis] = indices[axis] + vars.at(next++);
    }
    return indices;
  }

  Expr term_at(const Expr& position) const {
    return combine_.term(make_load(source_->buffer, indices_in(source_, position)));
  }
  Stmt store_result(const Exprs& at, const Expr& value) const {
    return make_stmt(span_, Store{result_->buffer, at, make_cast(result_->buffer->type, value)});
  }
  Buffer make_row() const {
    return make_buffer("running", combine_.type, Scope::local, inner_.empty() ? Exprs{make_int(1)} : row_shape_, span_);
  }
  Expr position_of(const Expr& step) const { return call_->attrs.flag(attr::reverse) ? length_ - 1 - step : step; }
  Exprs row_index() const { return inner_.empty() ? Exprs{make_int(0)} : inner_; }
  Block across(Block body) const { return nest(span_, inner_, inner_extents_, std::move(body), LoopKind::vectorized); }

  // Combines each slice along the axis into `row`, and then runs `after` on the same element.
  Block sweep(const Buffer& row, FunctionRef<Block(const Expr&)> after) const {
    Block body{make_stmt(span_, Alloc{row})};
    append(body, across({make_stmt(span_, Store{row, row_index(), combine_.identity()})}));
    body.push_back(loop(span_, LoopKind::serial, "step", length_, [&](const Expr& step) {
      const Expr position = position_of(step);
      Block element{combine_.add_to(row, row_index(), term_at(position))};
      append(element, after(position));
      return across(element);
    }));
    return body;
  }

  // Lays the terms out in the order of the scan, for the helper that shifts vectors across their lanes.
  Block scan_in_vectors() const {
    const int lanes = target_.vector_bytes / combine_.type.bytes();
    const int64_t most = as_int(length_).value_or(as_int(source_->buffer->shape[dim_]).value_or(0));
    const Buffer row = make_buffer("running", combine_.type, Scope::local, {make_int(round_up(most, lanes))}, span_);
    const auto along = [&](FunctionRef<Stmt(const Expr&, const Expr&)> body) {
      return loop(span_, LoopKind::vectorized, "step", length_,
                  [&](const Expr& step) { return Block{body(step, position_of(step))}; });
    };
    const std::string helper =
        format("tw_scan<{}, {}, {}>::run", scalar_c_type(combine_.type), lanes, call_->attrs.text(attr::kind) == "max");
    const Expr start = make_op(Op::address_of, dtype::handle, {whole_region(row)});
    return {make_stmt(span_, Alloc{row}), along([&](const Expr& step, const Expr& position) {
              return make_stmt(span_, Store{row, {step}, combine_.after(combine_.identity(), term_at(position))});
            }),
            make_call(span_, Op::call_extern, {start, length_, combine_.identity()},
                      {{attr::name, helper}, {attr::helper, true}}),
            along([&](const Expr& step, const Expr& position) {
              return store_result(indices_in(result_, position), make_load(row, {step}));
            })};
  }

  // Each thread has its own local buffers; anything else is done once for all of them.
  Block for_each_outer(const Block& body) const {
    if (result_->buffer->scope == Scope::local) return nest(span_, outer_, outer_extents_, body, LoopKind::serial);
    if (outer_.empty()) return {make_stmt(span_, Parallel{{make_var("once")}, {make_int(1)}, body})};
    return {make_stmt(span_, Parallel{outer_, outer_extents_, body})};
  }

  Expr call_, source_, result_;
  Span span_;
  const Target& target_;
  Combiner combine_;
  size_t dim_;
  Expr length_;
  Exprs offsets_, outer_, outer_extents_, inner_, inner_extents_, row_shape_;
};

Stmt update_in_place(const Expr& update, const Expr& value, Span span) {
  const Buffer& reducer = update->args[0]->buffer;
  const Exprs at = region_starts(update->args[0]);
  const Combiner combine(update, reducer->type, span);
  const Expr old = make_cast(combine.type, make_load(reducer, at));
  return make_stmt(span, Store{reducer, at, make_cast(reducer->type, combine(old, make_cast(combine.type, value)))});
}

// Where the last index of a Parallel loop keeps updating the same elements of reducers, it gathers them in lanes.
std::optional<Block> gather_updates(const Parallel& parallel, Span span, const Target& target) {
  Exprs moving{parallel.vars.back()}, updates;
  walk(parallel.body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) moving.push_back(let->var);
    if (const auto* inner = stmt.as<For>()) moving.push_back(inner->var);
    const Expr update = call_of(stmt, Op::reducer_update);
    if (update && !uses_any(update->args[0], moving) &&
        !contains(update->args[0], [](const Expr& part) { return part->op == Op::load; })) {
      updates.push_back(update);
    }
  });
  const std::optional<int64_t> count = as_int(parallel.extents.back());
  if (updates.empty() || !count || parallel.vars.back()->type != dtype::i32) return std::nullopt;

  std::deque<Combiner> combiners;
  std::vector<Lanes> lanes;
  Block body;
  for (const Expr& update : updates) {
    lanes.emplace_back(combiners.emplace_back(update, update->args[0]->buffer->type, span), *count, target, span);
    if (lanes.back().width != lanes[0].width) return std::nullopt;
    append(body, lanes.back().start());
  }
  append(body, lanes[0].over(*count, [&](const Expr& position, const Expr& lane) {
    const Block redirected = rewrite(parallel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto found = std::ranges::find(updates, call_of(stmt, Op::reducer_update));
      if (found == updates.end()) return std::nullopt;
      const size_t i = found - updates.begin();
      return Block{combiners[i].add_to(lanes[i].partial, {lane}, combiners[i].term((*found)->args[1]))};
    });
    return substitute(redirected, {{parallel.vars.back(), position}});
  }));
  for (size_t i = 0; i < updates.size(); ++i) {
    append(body, lanes[i].fold());
    body.push_back(update_in_place(updates[i], lanes[i].total(), span));
  }
  Parallel rest = parallel;
  rest.extents.back() = make_int(1);
  rest.body = std::move(body);
  return Block{make_stmt(span, std::move(rest))};
}

std::optional<Block> lower(const Stmt& stmt, const Target& target) {
  const auto* eval = stmt.as<Eval>();
  if (eval == nullptr) return std::nullopt;
  const Expr& call = eval->call;
  const Span span = stmt.span();
  switch (call->op) {
    case Op::reduce: return Sweep(call, span, target).reduce();
    case Op::scan: return Sweep(call, span, target).scan();
    case Op::reducer_update: return Block{update_in_place(call, call->args[1], span)};
    case Op::reducer_init: {
      const DType type = call->args[0]->buffer->type;
      const Expr start = call->args.size() > 1 ? call->args[1] : Combiner(call, type, span).identity();
      if (start->op == Op::region) return Block{make_call(span, Op::copy, {start, call->args[0]})};
      return Block{make_call(span, Op::fill, {call->args[0], make_cast(type, start)})};
    }
    case Op::reducer_finalize:
      return same(call->args[0], call->args[1]) ? Block{} : Block{make_call(span, Op::copy, call->args)};
    default: return std::nullopt;
  }
}

}  // namespace

Function lower_reductions(const Function& fn, PassContext& context) {
  const Function gathered = rewrite(fn, [&](const Stmt& stmt) {
    const auto* parallel = stmt.as<Parallel>();
    return parallel != nullptr ? gather_updates(*parallel, stmt.span(), context.target) : std::nullopt;
  });
  return rewrite(gathered, [&](const Stmt& stmt) { return lower(stmt, context.target); });
}

}  // namespace tw::cpu
