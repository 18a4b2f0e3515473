#include "backends/cpu/exchanges.h"

#include <algorithm>

#include "analysis/threads.h"
#include "backends/cpu/loops.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw::cpu {
namespace {

constexpr int64_t warp_lanes = 32;

Expr is_true(const Expr& value) { return make_cast(dtype::boolean, value); }

// Lowers the exchanges of one statement, whose new first steps it collects.
class Exchanger {
 public:
  Exchanger(const Kernel& kernel, const Expr& thread, Span span)
      : kernel_(kernel),
        thread_(thread),
        lane_(thread % warp_lanes),
        span_(span),
        slots_(round_up(kernel.threads[0] * kernel.threads[1] * kernel.threads[2], warp_lanes)) {}

  Expr lower(const Expr& expr) {
    switch (expr->op) {
      case Op::elect: return equal(lane_, 0);
      case Op::shuffle: return shuffle(expr);
      case Op::active_mask: return make_cast(expr->type, ballot(make_int(-1, dtype::u32), make_bool(true)));
      case Op::vote: return make_cast(expr->type, vote(expr));
      case Op::sync_vote: return make_cast(expr->type, block_vote(expr));
      default: return expr;
    }
  }

  void all_reduce(const Expr& call) {
    const auto dim = static_cast<size_t>(call->attrs.integer(attr::dim));
    const int64_t stride = product({kernel_.threads.begin(), kernel_.threads.begin() + dim}),
                  count = kernel_.threads[dim];
    const Buffer values = post(call->args[1]), present = post(make_bool(true));
    const Expr first = thread_ - thread_ / stride % count * stride;
    const Variable total("total", values->type, span_), started("started", dtype::boolean, span_);
    append(steps, total.start_at(make_load(values, {thread_})));
    append(steps, started.start_at(make_bool(false)));
    steps.push_back(loop(span_, LoopKind::serial, "other", make_int(count), [&](const Expr& other) {
      const Expr at = first + other * stride, value = make_load(values, {at});
      const Expr both = rewrite(call->args[2], [&](const Expr& part) {
        return part->op != Op::axis ? part : is_int(part->args[0], 0) ? total.get() : value;
      });
      return guarded(span_, make_load(present, {at}),
                     {total.set(make_select(started.get(), both, value)), started.set(make_bool(true))});
    }));
    const Expr& result = call->args[0];
    steps.push_back(
        make_stmt(span_, Store{result->buffer, region_starts(result), make_cast(result->buffer->type, total.get())}));
  }

  Block steps;

 private:
  Expr named(const char* name, const Expr& value) {
    Expr var = make_var(name, value->type);
    steps.push_back(make_stmt(span_, Let{var, value}));
    return var;
  }

  // A buffer with each thread's `value`, and zero for the threads that are not here.
  Buffer post(const Expr& value) {
    Buffer slots = make_buffer("posted", value->type, Scope::shared, {make_int(slots_)});
    const Expr slot = make_var("slot"), zero({.op = Op::constant, .type = value->type});
    append(steps,
           {make_stmt(span_, Alloc{slots}),
            make_stmt(span_, Parallel{{slot}, {make_int(slots_)}, {make_stmt(span_, Store{slots, {slot}, zero})}}),
            make_stmt(span_, Store{slots, {thread_}, value})});
    return slots;
  }

  // As PTX's shfl.sync: a source outside the thread's group of `width` lanes stands for the thread itself.
  Expr shuffle(const Expr& call) {
    const std::string& kind = call->attrs.text(attr::kind);
    const Buffer values = post(call->args[1]);
    const Expr operand = named("operand", make_cast(dtype::i32, call->args[2]) % warp_lanes);
    const Expr width = named("width", make_cast(dtype::i32, call->args[3])), first = lane_ - lane_ % width;
    const Expr wanted = kind == "index" ? first + operand % width
                        : kind == "xor" ? lane_ ^ operand
                        : kind == "up"  ? lane_ - operand
                                        : lane_ + operand;
    const Expr is_valid = kind == "up" ? less_equal(first, wanted) : less(wanted, first + width);
    return make_load(values, {thread_ - lane_ + make_select(is_valid, wanted, lane_)});
  }

  // The lanes of `mask` that are here and pass `test`, which is given a thread's number.
  Expr lanes_where(const Expr& mask, FunctionRef<Expr(const Expr&)> test) {
    const Variable bits("bits", dtype::u32, span_);
    append(steps, bits.start_at(make_int(0, dtype::u32)));
    steps.push_back(loop(span_, LoopKind::serial, "other", make_int(warp_lanes), [&](const Expr& other) {
      const Expr bit = make_binary(Op::shift_left, make_cast(dtype::u32, test(thread_ - lane_ + other)),
                                   make_cast(dtype::u32, other));
      return Block{bits.set(make_binary(Op::bit_or, bits.get(), bit))};
    }));
    return make_binary(Op::bit_and, bits.get(), make_cast(dtype::u32, mask));
  }

  Expr ballot(const Expr& mask, const Expr& condition) {
    const Buffer votes = post(condition);
    return lanes_where(mask, [&](const Expr& other) { return make_load(votes, {other}); });
  }

  Expr vote(const Expr& call) {
    const std::string& kind = call->attrs.text(attr::kind);
    const Expr mask = named("mask", call->args[0]), &value = call->args[1];
    if (kind == "ballot") return ballot(mask, is_true(value));
    if (kind == "any") return not_equal(ballot(mask, is_true(value)), 0);
    if (kind == "all") return equal(ballot(mask, logical_not(is_true(value))), 0);
    const DType bits{TypeCode::uint, value->type.bits};
    const Buffer values = post(value->type.is_float() ? make_op(Op::reinterpret, bits, {value}) : value);
    const Expr present = ballot(mask, make_bool(true));
    Expr alike = lanes_where(
        present, [&](const Expr& other) { return equal(make_load(values, {other}), make_load(values, {thread_})); });
    if (kind == "match_any") return alike;
    return make_select(equal(alike, present), make_cast(dtype::u32, mask), make_int(0, dtype::u32));
  }

  Expr block_vote(const Expr& call) {
    const std::string& kind = call->attrs.text(attr::kind);
    const Buffer votes = post(kind == "and" ? logical_not(is_true(call->args[0])) : is_true(call->args[0]));
    const Variable count("count", dtype::i32, span_);
    append(steps, count.start_at(make_int(0)));
    steps.push_back(loop(span_, LoopKind::serial, "other", make_int(slots_), [&](const Expr& other) {
      return Block{count.set(count.get() + make_cast(dtype::i32, make_load(votes, {other})))};
    }));
    return kind == "count" ? count.get() : kind == "or" ? not_equal(count.get(), 0) : equal(count.get(), 0);
  }

  const Kernel& kernel_;
  Expr thread_, lane_;
  Span span_;
  int64_t slots_;
};

}  // namespace

std::optional<Block> one_iteration_a_thread(const Stmt& stmt, const Analyzer& known, const Kernel& kernel) {
  const auto* loop = stmt.as<Parallel>();
  if (loop == nullptr || !contains_expr(loop->body, &is_exchange)) return std::nullopt;
  const ThreadRange threads = threads_at(kernel, known);
  const std::optional<Ints> extents = as_ints(loop->extents);
  if (!extents || product(*extents) > threads.count || loop->map || jumps_out(loop->body)) {
    throw UserError({}, "this T.Parallel exchanges values between lanes, so its result depends on a GPU's layout")
        .hint("give it at most one iteration for each thread, or index by T.get_thread_binding()");
  }
  const Expr number = kernel.thread_vars[0] - threads.first;
  Expr rest = number;
  Substitution indices;
  for (size_t axis = extents->size(); axis-- > 0; rest = rest / (*extents)[axis])
    indices[loop->vars[axis]] = make_cast(loop->vars[axis]->type, rest % (*extents)[axis]);
  return guarded(stmt.span(), less(number, product(*extents)), substitute(loop->body, indices));
}

Block exchange_through_memory(const Block& body, const Kernel& kernel, const Expr& thread) {
  return rewrite(body, [&](const Stmt& original) {
    const Span span = original.span();
    Exchanger exchanger(kernel, thread, span);
    const Stmt stmt = map_operands(original, [&](const Expr& operand) {
      return rewrite(operand, [&](const Expr& expr) { return exchanger.lower(expr); });
    });
    Block& steps = exchanger.steps;
    if (const auto* repeat = stmt.as<While>(); repeat != nullptr && !steps.empty()) {
      append(steps, guarded(span, logical_not(repeat->condition), {make_call(span, Op::break_loop)}));
      append(steps, repeat->body);
      return Block{make_stmt(span, While{make_bool(true), steps})};
    }
    if (const Expr call = call_of(stmt, Op::thread_allreduce)) {
      exchanger.all_reduce(call);
    } else {
      steps.push_back(stmt);
    }
    return steps;
  });
}

}  // namespace tw::cpu
