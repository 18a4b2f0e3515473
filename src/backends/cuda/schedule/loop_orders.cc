// Rewrites loops in their planned orders. With A the statements that keep their iteration, and D the delayed ones,
//
//     for k: A(k) D(k)    becomes    A(0);  for k from 1: A(k) and D(k - 1), interleaved;  D(last)
//
// A WGMMA that is carried into the next iteration gets one more wait, after the loop.
#include "backends/cuda/schedule/loop_orders.h"

#include <algorithm>
#include <deque>

#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/schedule/steps.h"
#include "ir/visit.h"
#include "passes/gpu/schedule/loaded_tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

bool is_static_allocation(const Stmt& stmt) {
  const auto* alloc = stmt.as<Alloc>();
  return alloc != nullptr && !alloc->pointer && !alloc->buffer->base && as_ints(alloc->buffer->shape);
}

class Orderer {
 public:
  Orderer(const Kernel& kernel, const std::vector<LoopOrder>& orders, const Addresses& addresses)
      : kernel_(kernel), addresses_(addresses), loops_(loops_with_mmas(kernel.body)), orders_(orders) {}

  Block visit(const Block& block) {
    if (!any_stmt(block, [](const Stmt& stmt) { return is_ours(stmt); })) return block;
    Block result;
    for (const Stmt& stmt : block) {
      const LoopOrder* order = nullptr;
      if (next_ < orders_.size() && stmt == loops_[next_]) order = &orders_[next_++];
      if (order != nullptr && !order->order.empty()) {
        append(result, in_order(stmt.span(), *stmt.as<For>(), *order));
      } else {
        result.push_back(visit_inside(stmt));
      }
    }
    if (std::ranges::none_of(result, is_ours)) return result;
    const Sequence sequence(result, addresses_);
    return write_straight(sequence, sequence.as_written(), [&](int node) { return sequence.graph().statements(node); });
  }

 private:
  using Source = FunctionRef<Block(int node)>;

  Stmt visit_inside(const Stmt& stmt) {
    return is_collective(stmt) ? stmt : map_blocks(stmt, [&](const Block& inner) { return visit(inner); });
  }

  // What follows the wait for a WGMMA. An accumulator that a younger one is using is left alone.
  static void retire(const Stmt& mma, bool is_still_in_use, Block& out) {
    const Gemm gemm(mma.as<Eval>()->call);
    const auto pin = [&](const Expr& region) { out.push_back(make_call(mma.span(), Op::pin_registers, {region})); };
    if (!is_still_in_use) pin(whole_region(gemm.c));
    if (gemm.places) pin(whole_region(gemm.places));
    for (const GemmOperand* operand : {&gemm.a, &gemm.b}) {
      if (operand->in_registers()) {
        pin(as_ints(operand->region->args) ? operand->region : whole_region(operand->buffer()));
      } else {
        out.push_back(make_async_done(mma.span(), operand->buffer(), Access::read));
      }
    }
  }

  // Node n gets the token `first_token + n`. `has_previous` holds in every iteration but the first.
  Block write(const Sequence& sequence, const std::vector<Step>& steps, Source source, int64_t first_token,
              const Expr& has_previous) {
    Block out;
    const auto accumulator = [&](int node) {
      return sequence.graph().statements(node).back().as<Eval>()->call->args[2]->buffer;
    };
    std::deque<int> pending;  // oldest first
    for (const Step& step : steps) {
      if (step.kind == Step::Kind::retire && step.is_carried) pending.push_back(step.node);
    }
    for (const Step& step : steps) {
      const Stmt& stmt = sequence.graph().statements(step.node).back();
      const Attr token{attr::token, first_token + step.node};
      if (step.kind == Step::Kind::wait) {
        const bool is_overtaken = std::ranges::count(pending, step.node) > 1;
        out.push_back(
            make_call(stmt.span(), Op::wgmma_wait, {}, is_overtaken ? Attrs{token, {attr::back, 1}} : Attrs{token}));
      } else if (step.kind == Step::Kind::retire) {
        if (!pending.empty()) pending.pop_front();
        retire(stmt, std::ranges::count(pending, accumulator(step.node), accumulator) != 0, out);
      } else if (sequence.kind(step.node) == Sequence::Kind::mma) {
        out.push_back(with_attr(source(step.node).back(), token));
        pending.push_back(step.node);
      } else if (sequence.kind(step.node) == Sequence::Kind::ring_release) {
        const Stmt release = step.lags ? with_attr(stmt, {attr::lag, true}) : stmt;
        append(out, step.is_carried ? guarded(stmt.span(), has_previous, {release}) : Block{release});
      } else {
        append(out, source(step.node));
      }
    }
    return out;
  }

  int64_t take_tokens(const Sequence& sequence) { return std::exchange(tokens_, tokens_ + sequence.size()); }

  Block write_straight(const Sequence& sequence, std::vector<int> order, Source source) {
    const Steps steps = place_waits(sequence, {.order = std::move(order)}).value();
    return write(sequence, steps.each, source, take_tokens(sequence), {});
  }

  Block with_nested_waits(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) result.push_back(visit_inside(stmt));
    return result;
  }

  Block in_order(Span span, const For& loop, const LoopOrder& order) {
    const Iteration iteration(loop, order, kernel_);
    const Sequence sequence(with_nested_waits(iteration.statements), addresses_, iteration.alternating);
    const auto as_it_is = [&](int node) { return sequence.graph().statements(node); };
    Block result = iteration.allocations;
    if (order.delayed.empty() && order.carry == Carry::none && !order.is_unrolled) {
      append(result, write_straight(sequence, order.order, as_it_is));
      return {make_stmt(span, For{loop.var, loop.extent, loop.kind, result, loop.attrs})};
    }
    const Expr trips = make_var("trips", loop.extent->type);
    result.push_back(make_stmt(span, Let{trips, loop.extent}));
    const Expr rounds = order.is_unrolled ? trips / 2 : trips;
    // The last wait stays inside the test: ptxas serialises a loop whose accumulators meet others while in flight.
    append(result, guarded(span, less(0, rounds),
                           order.delayed.empty() ? carrying(span, loop.var, rounds, sequence, order)
                                                 : rotated(span, loop.var, rounds, sequence, order)));
    if (!order.is_unrolled) return result;
    const Block last = instantiate(Iteration(loop, {}, kernel_).statements, {{loop.var, trips - 1}});
    append(result, guarded(span, logical_and(less(0, trips), equal(trips % 2, 1)), visit(last)));
    return result;
  }

  static Stmt rolled(Span span, const Expr& var, const Expr& extent, Block body) {
    return make_stmt(span, For{var, extent, LoopKind::serial, std::move(body), {{attr::factor, 1}}});
  }

  Block carrying(Span span, const Expr& var, const Expr& rounds, const Sequence& sequence, const LoopOrder& order) {
    const auto as_it_is = [&](int node) { return sequence.graph().statements(node); };
    const Steps steps = place_waits(sequence, order).value();
    const int64_t tokens = take_tokens(sequence);
    Block result{rolled(span, var, rounds, write(sequence, steps.each, as_it_is, tokens, less(0, var)))};
    append(result, write(sequence, steps.after, as_it_is, tokens, {}));
    return result;
  }

  Block rotated(Span span, const Expr& var, const Expr& rounds, const Sequence& sequence, const LoopOrder& order) {
    const auto is_delayed = [&](int node) { return std::ranges::count(order.delayed, node) != 0; };
    // A null iteration leaves those statements out.
    const auto part = [&](const Expr& current, const Expr& previous) {
      std::vector<int> nodes;
      std::ranges::copy_if(order.order, std::back_inserter(nodes),
                           [&](int node) { return static_cast<bool>(is_delayed(node) ? previous : current); });
      const auto source = [&](int node) {
        return substitute(sequence.graph().statements(node), {{var, is_delayed(node) ? previous : current}});
      };
      return instantiate(write_straight(sequence, nodes, source), {});
    };
    const Expr earlier = make_var(var->text, var->type);
    Block result = part(make_int(0, var->type), {});
    result.push_back(rolled(span, earlier, rounds - 1, part(earlier + 1, earlier)));
    append(result, part({}, rounds - 1));
    return result;
  }

  const Kernel& kernel_;
  const Addresses& addresses_;
  Block loops_;
  const std::vector<LoopOrder>& orders_;  // for the first of those loops
  size_t next_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace

Block loops_with_mmas(const Block& block) {
  Block loops;
  for (const Stmt& stmt : block) {
    const size_t before = loops.size();
    for_each_block(stmt, [&](const Block& inner) { append(loops, loops_with_mmas(inner)); });
    const auto* loop = stmt.as<For>();
    if (loops.size() == before && loop != nullptr && loop->kind == LoopKind::pipelined &&
        std::ranges::any_of(loop->body, is_ours))
      loops.push_back(stmt);
  }
  return loops;
}

Iteration::Iteration(const For& loop, const LoopOrder& order, const Kernel& kernel) {
  for (const Stmt& stmt : loop.body) (is_static_allocation(stmt) ? allocations : statements).push_back(stmt);
  Block odd = statements;
  for (const Buffer& buffer : order.doubled) {
    const Buffer other =
        order.is_unrolled ? make_buffer(buffer->name + "_odd", buffer->type, buffer->scope, buffer->shape, buffer->span)
                          : with_slots(buffer, 2);
    const Attrs attrs = allocations_in(kernel.body).at(buffer);
    allocations.push_back(make_stmt(
        buffer->span, Alloc{other, {}, buffer->scope == Scope::shared ? attrs.with({attr::internal, true}) : attrs}));
    if (order.is_unrolled) {
      odd = replace_buffer(odd, buffer, other);
    } else {
      statements = with_leading_index(statements, buffer, other, loop.var % 2);
    }
    if (!order.is_unrolled) alternating.add(other);
  }
  if (!order.is_unrolled) return;
  statements = instantiate(statements, {{loop.var, loop.var * 2}});
  append(statements, instantiate(odd, {{loop.var, loop.var * 2 + 1}}));
}

Kernel with_loop_orders(const Kernel& kernel, const std::vector<LoopOrder>& orders, const Surroundings& around) {
  Kernel result = kernel;
  result.body = Orderer(kernel, orders, around.tma.addresses()).visit(kernel.body);
  return result;
}

}  // namespace tw::cuda
