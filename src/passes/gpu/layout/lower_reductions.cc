// Each thread first combines what it holds. The thread digits along the reduced axis then say which threads must meet:
// those inside a warp exchange by shuffles, the others through shared memory.
#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/reduction.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

const Attrs collective{{attr::collective, true}};

// Threads `weight` apart, `extent` of them.
struct Peers {
  int64_t weight, extent;
};

// Values that each thread holds, and how two of them combine.
struct Partials {
  Buffer buffer;
  int64_t count;
  FunctionRef<Exprs(const Expr&)> indices;
  FunctionRef<Expr(const Expr&, const Expr&)> combine;
};

// The threads that take part, numbered from zero.
struct Team {
  Expr member, number;
  int64_t size;
  bool whole_warps;
  bool is_in_row = true;  // each row of threads has such a team
  int64_t present = -1;   // the lanes that a warp has
};

Expr make_shuffle(const char* kind, const Expr& value, const Expr& lane, int64_t lanes, int64_t present = -1) {
  return make_op(Op::shuffle, value->type, {make_int(present, dtype::u32), value, lane, make_int(lanes)},
                 {{attr::kind, kind}});
}

Block combine_across(Span span, const Partials& partials, const Team& team, const std::vector<Peers>& peers,
                     int64_t lanes) {
  const auto value = [&](const Expr& slot) { return make_load(partials.buffer, partials.indices(slot)); };
  const auto update = [&](const Expr& slot, const Expr& other) {
    return make_store(span, partials.buffer, partials.indices(slot), partials.combine(value(slot), other));
  };
  const auto each_slot = [&](const Expr& condition, FunctionRef<Block(const Expr&)> body) {
    return make_unrolled(
        span, "slot", partials.count, [&](const Expr& slot) { return guarded(span, condition, body(slot)); },
        collective);
  };

  Ints masks;
  std::vector<Peers> distant;
  for (auto [weight, extent] : peers) {
    const bool in_warp = team.whole_warps && std::has_single_bit(static_cast<uint64_t>(weight));
    for (; in_warp && weight < lanes && extent % 2 == 0; weight *= 2, extent /= 2) masks.push_back(weight);
    if (extent > 1) distant.push_back({weight, extent});
  }
  Block result;
  if (!masks.empty()) {
    result.push_back(each_slot(team.member, [&](const Expr& slot) {
      Block steps;
      for (auto mask = masks.rbegin(); mask != masks.rend(); ++mask) {
        steps.push_back(update(slot, make_shuffle("xor", value(slot), make_int(*mask), lanes, team.present)));
      }
      return steps;
    }));
  }
  if (distant.empty()) return result;

  // Lanes that have just exchanged agree, so they share one entry, which the first of them writes.
  const auto entry = [&](Expr number) {
    for (auto mask = masks.rbegin(); mask != masks.rend(); ++mask)
      number = number / (*mask * 2) * *mask + number % *mask;
    return number;
  };
  Expr writes = team.member;
  for (const int64_t mask : masks) writes = logical_and(writes, equal(team.number / mask % 2, 0));
  const Buffer meeting =
      add_temporary(result, span, partials.buffer->name + "_partials", partials.buffer->type, Scope::shared,
                    {partials.count, team.size >> masks.size()}, {{attr::per_row, team.is_in_row}});
  result.push_back(each_slot(writes, [&](const Expr& slot) {
    return Block{make_store(span, meeting, {slot, entry(team.number)}, value(slot))};
  }));
  Expr first = entry(team.number);
  int64_t count = 1;
  for (Peers& group : distant) {
    group.weight >>= std::ranges::count_if(masks, [&](int64_t mask) { return mask < group.weight; });
    first = first - entry(team.number) / group.weight % group.extent * group.weight;
    count *= group.extent;
  }
  const auto partial = [&](const Expr& slot, Expr peer) {
    Expr index = first;
    for (const auto& [weight, extent] : distant) index = index + peer % extent * weight, peer = peer / extent;
    return make_load(meeting, {slot, index});
  };
  result.push_back(each_slot(team.member, [&](const Expr& slot) {
    return Block{make_store(span, partials.buffer, partials.indices(slot), partial(slot, make_int(0))),
                 make_loop(span, "peer", make_int(count - 1), count <= 32 ? LoopKind::unrolled : LoopKind::serial,
                           [&](const Expr& peer) { return Block{update(slot, partial(slot, peer + 1))}; })};
  }));
  return result;
}

class Lowering {
 public:
  Lowering(const Kernel& kernel, const Target& target)
      : kernel_(kernel), thread_(kernel.thread_vars[0]), lanes_(target.warp_lanes), layouts_(layouts_in(kernel.body)) {
    walk_exprs(kernel.body, [&](const Expr& call) {
      const bool names_kind =
          call->op == Op::reducer_init || call->op == Op::reducer_update || call->op == Op::reducer_finalize;
      if (names_kind && call->attrs.has(attr::kind)) reducer_kinds_[call->args[0]->buffer] = call->attrs;
    });
  }

  std::optional<Block> lower(const Stmt& stmt, const Analyzer& known) const {
    const Span span = stmt.span();
    if (const auto* loop = stmt.as<Parallel>(); loop != nullptr && has_op(loop->body, Op::reducer_update))
      return updates(span, *loop);
    const auto* eval = stmt.as<Eval>();
    switch (eval != nullptr ? eval->call->op : Op::constant) {
      case Op::reduce: return reduce(span, eval->call);
      case Op::scan: return scan(span, eval->call, threads_at(kernel_, known));
      case Op::thread_allreduce: return allreduce(span, eval->call);
      case Op::reducer_init: return start_reducer(span, eval->call);
      case Op::reducer_finalize: {
        const Buffer& reducer = eval->call->args[0]->buffer;
        return across(span, reducer, layouts_.at(reducer), Digit::replicates, reducer_arithmetic(reducer));
      }
      default: return std::nullopt;
    }
  }

 private:
  Reduction reducer_arithmetic(const Buffer& reducer) const { return {reducer_kinds_.at(reducer), reducer->type}; }
  bool whole_warps(ThreadRange threads) const {
    return threads.made_of(lanes_) && (rows() == 1 || kernel_.threads[0] % lanes_ == 0);
  }
  int64_t rows() const { return kernel_.threads[1] * kernel_.threads[2]; }

  Stmt fill(Span span, const Buffer& fragment, const Expr& value) const {
    const Fragment& layout = layouts_.at(fragment);
    return make_parallel(span, layout.shape,
                         [&](const Exprs& at) { return Block{make_store(span, fragment, at, value)}; },
                         {layout_attr(layout)});
  }

  // Combines `fragment` over the threads that differ in `source`'s digits of one axis.
  Block across(Span span, const Buffer& fragment, const Fragment& source, int axis, const Reduction& reduction) const {
    std::vector<Peers> peers;
    int64_t weight = 1;
    for (const Digit& digit : source.thread) {
      if (digit.axis == axis) peers.push_back({weight, digit.extent});
      weight *= digit.extent;
    }
    const Fragment& layout = layouts_.at(fragment);
    const ThreadRange threads = layout.threads();
    const auto indices = [&](const Expr& slot) { return layout.element(make_int(threads.first), slot); };
    const auto combine = [&](const Expr& a, const Expr& b) { return reduction.combine(a, b); };
    return combine_across(span, {fragment, layout.registers(), indices, combine},
                          {threads.has(thread_), thread_ - threads.first, threads.count, whole_warps(threads)}, peers,
                          lanes_);
  }

  Block reduce(Span span, const Expr& call) const {
    const Buffer &source = call->args[0]->buffer, &total = call->args[1]->buffer;
    const Fragment& layout = layouts_.at(source);
    const int dim = static_cast<int>(call->attrs.integer(attr::dim));
    const Reduction reduction(call->attrs, total->type);
    const auto accumulate = [&](const Exprs& element) {
      Exprs at = element;
      at[dim] = make_int(0);
      return Block{make_store(span, total, at,
                              reduction.combine(make_load(total, at), reduction.term(make_load(source, element))))};
    };
    Block result{fill(span, total, reduction.identity()),
                 make_parallel(span, layout.shape, accumulate, {layout_attr(layout)})};
    append(result, across(span, total, layout, dim, reduction));
    return result;
  }

  Block start_reducer(Span span, const Expr& call) const {
    const Buffer& reducer = call->args[0]->buffer;
    const Expr identity = reducer_arithmetic(reducer).identity();
    if (call->args.size() == 1) return {fill(span, reducer, identity)};
    return {fill(
        span, reducer,
        make_select(layouts_.at(reducer).is_first_copy(thread_), make_cast(reducer->type, call->args[1]), identity))};
  }

  Block updates(Span span, Parallel loop) const {
    const Expr once = layout_of(loop.attrs).is_first_copy(thread_);
    loop.body = rewrite(loop.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const Expr call = call_of(stmt, Op::reducer_update);
      if (!call) return std::nullopt;
      const Buffer& reducer = call->args[0]->buffer;
      const Reduction reduction = reducer_arithmetic(reducer);
      const Exprs at = region_starts(call->args[0]);
      const Expr value = reduction.combine(make_load(reducer, at), reduction.term(call->args[1]));
      return guarded(stmt.span(), once, {make_store(stmt.span(), reducer, at, value)});
    });
    return {make_stmt(span, loop)};
  }

  Block allreduce(Span span, const Expr& call) const {
    Block result;
    const Buffer value = add_temporary(result, span, "partial", call->args[1]->type, Scope::local, {1});
    result.push_back(make_store(span, value, {make_int(0)}, call->args[1]));
    const auto indices = [](const Expr& slot) { return Exprs{slot}; };
    const auto combine = [&](const Expr& a, const Expr& b) {
      return rewrite(call->args[2], [&](const Expr& part) {
        return part->op != Op::axis ? part : is_int(part->args[0], 0) ? a : b;
      });
    };
    const int64_t dim = call->attrs.integer(attr::dim), size = kernel_.threads[0] * rows();
    const int64_t weight = product(Ints(kernel_.threads.begin(), kernel_.threads.begin() + dim));
    // A block that is smaller than a warp shuffles too, so that its values combine as a tree whatever their number.
    Team team{make_bool(true), row_of(kernel_) * kernel_.threads[0] + thread_, size, size % lanes_ == 0 || size < 32,
              false};
    if (size < 32) team.present = (int64_t{1} << size) - 1;
    append(result, combine_across(span, {value, 1, indices, combine}, team, {{weight, kernel_.threads[dim]}}, lanes_));
    result.push_back(
        make_store(span, call->args[0]->buffer, region_starts(call->args[0]), make_load(value, {make_int(0)})));
    return result;
  }

  // A thread takes each line if there are many side by side; else a warp does, a lane an element.
  Block scan(Span span, const Expr& call, ThreadRange threads) const {
    const Expr &source = call->args[0], &destination = call->args[1];
    const DType type = destination->buffer->type;
    const Reduction reduction(call->attrs, type);
    const Exprs extents = region_extents(source);
    const auto dim = static_cast<size_t>(call->attrs.integer(attr::dim));
    Expr lines = make_int(1);
    for (size_t axis = 0; axis < extents.size(); ++axis) lines = axis == dim ? lines : lines * extents[axis];
    const Expr& length = extents[dim];
    const auto element = [&](const Expr& region, Expr line, const Expr& step) {
      Exprs at(extents.size());
      for (size_t axis = at.size(); axis-- > 0;) {
        at[axis] = axis != dim ? line % extents[axis] : call->attrs.flag(attr::reverse) ? length - 1 - step : step;
        if (axis != dim) line = line / extents[axis];
      }
      return element_at(region, at);
    };
    const bool by_warps = whole_warps(threads) && (dim + 1 == extents.size() || as_int(lines).value_or(0) < lanes_);
    const int64_t width = by_warps ? lanes_ : 1, teams = threads.count / width;
    const Expr number = thread_ - threads.first, lane = number % width;

    const auto scan_line = [&](const Expr& round) {
      const Expr line = round * teams + number / width;
      Block body;
      const Buffer state = add_temporary(body, span, "scan", type, Scope::local, {2});
      const Exprs carry{make_int(0)}, running{make_int(1)};
      const Expr value = make_load(state, running);
      body.push_back(make_store(span, state, carry, reduction.identity()));
      body.push_back(make_loop(span, "chunk", (length + (width - 1)) / width, LoopKind::serial, [&](const Expr& chunk) {
        const Expr step = chunk * width + lane, inside = less(step, length);
        const Expr term = reduction.term(make_load(source->buffer, element(source, line, step)));
        Block steps{make_store(span, state, running, make_select(inside, term, reduction.identity()))};
        for (int64_t distance = 1; distance < width; distance *= 2) {
          const Expr below = make_var("below", type);
          steps.push_back(make_stmt(span, Let{below, make_shuffle("up", value, make_int(distance), lanes_)}));
          append(steps, guarded(span, less_equal(distance, lane),
                                {make_store(span, state, running, reduction.combine(below, value))}));
        }
        steps.push_back(make_store(span, state, running, reduction.combine(make_load(state, carry), value)));
        append(steps,
               guarded(span, inside, {make_store(span, destination->buffer, element(destination, line, step), value)}));
        steps.push_back(make_store(span, state, carry,
                                   by_warps ? make_shuffle("index", value, make_int(width - 1), lanes_) : value));
        return steps;
      }));
      return guarded(span, less(line, lines), body);
    };
    return {make_loop(span, "round", (lines + (teams - 1)) / teams, LoopKind::unrolled, scan_line,
                      collective.with({attr::factor, 1}))};
  }

  const Kernel& kernel_;
  Expr thread_;
  int64_t lanes_;
  Layouts layouts_;
  std::unordered_map<Buffer, Attrs> reducer_kinds_;
};

}  // namespace

Function lower_reductions(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& outside) {
    const Lowering lowering(kernel, context.target);
    Kernel result = kernel;
    result.body = rewrite_with_facts(
        kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) { return lowering.lower(stmt, known); });
    return result;
  });
}

}  // namespace tw::gpu
