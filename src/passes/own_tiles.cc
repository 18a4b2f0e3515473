// Not every tile operation is shared among threads. One that has a local buffer, or whose place depends on the thread,
// is done whole by each thread that reaches it:
//
//     if tx < n:                          if tx < n:
//       copy(A[tx, 0:4], row)      ->       for i in 0..4: row[i] = A[tx, i]
//
// As plain loops these may stand under any condition, and no later pass takes them for collectives.
#include <algorithm>
#include <numeric>

#include "analysis/thread_values.h"
#include "analysis/threads.h"
#include "arith/enumerate.h"
#include "ir/reduction.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "passes/expand_tiles.h"
#include "passes/overlaps.h"
#include "support/error.h"

namespace tw {
namespace {

// A reduction or a scan in one thread.
Block sweep(const Expr& call, Span span) {
  const Expr &source = call->args[0], &result = call->args[1];
  const Reduction reduction(call->attrs, result->buffer->type);
  const Exprs extents = region_extents(source);
  const auto dim = static_cast<size_t>(call->attrs.integer("dim"));
  const bool is_scan = call->op == Op::scan, drops_axis = result->args.size() < source->args.size();
  Exprs vars, from = region_starts(source), to = region_starts(result);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const Expr& var = vars.emplace_back(make_var("i", extents[axis]->type));
    const Expr offset = axis == dim && call->attrs.flag("reverse") ? extents[axis] - 1 - var : var;
    from[axis] = from[axis] + offset;
    if (axis == dim && !is_scan) continue;
    Expr& index = to[axis - (drops_axis && axis > dim ? 1 : 0)];
    index = index + offset;
  }
  const auto along = [&](size_t axis, Block body) {
    const LoopKind kind = as_int(extents[axis]) ? LoopKind::unrolled : LoopKind::serial;
    return make_stmt(span, For{vars[axis], extents[axis], kind, std::move(body)});
  };
  const Buffer running = make_buffer("running", result->buffer->type, Scope::local, {make_int(1)}, span);
  const Expr total = make_load(running, {make_int(0)});
  const auto set = [&](const Expr& value) { return make_stmt(span, Store{running, total->args, value}); };
  const Stmt write = make_stmt(span, Store{result->buffer, to, total});
  Block step{set(reduction.combine(total, reduction.term(make_load(source->buffer, from))))};
  if (is_scan) step.push_back(write);
  const Expr start = is_scan || call->attrs.flag("clear") ? reduction.identity() : make_load(result->buffer, to);
  Block body{make_stmt(span, Alloc{running}), set(start), along(dim, step)};
  if (!is_scan) body.push_back(write);
  for (size_t axis = extents.size(); axis-- > 0;) {
    if (axis != dim) body = {along(axis, body)};
  }
  return body;
}

class Sorter {
 public:
  Sorter(const Kernel& kernel, PassContext& context) : thread_(kernel.thread_vars[0]), context_(context) {}

  // `threads` has the x indices that may reach `block`.
  Block visit(const Block& block, Ints threads, Analyzer known, ThreadValues values) {
    Block result;
    for (const Stmt& stmt : block) {
      const auto* branch = stmt.as<If>();
      const Expr condition = branch != nullptr ? values.exactly(branch->condition) : make_bool(true);
      const auto is_different = [&](const Expr& value) { return differs(values.origin(value), threads, known); };
      if (stmt.as<Eval>() != nullptr) {
        append(result, sort(stmt, is_different, known));
        values.learn(stmt);
      } else {
        const Expr doubt = doubtful_header(stmt, values, is_different);
        values.learn(stmt);
        const auto inside = [&](const Block& inner) {
          const bool is_taken = branch == nullptr || &inner == &branch->then;
          return visit(inner, where(threads, condition, is_taken), known.inside(stmt, inner), values);
        };
        result.push_back(stmt.as<Parallel>() != nullptr ? stmt : map_blocks(stmt, inside));
        if (doubt && has_collective({result.back()})) warn(stmt.span(), doubt);
      }
      if (branch != nullptr && !branch->then.empty() && branch->then.back().as<Eval>() != nullptr &&
          jumps_out({branch->then.back()}))
        threads = where(threads, condition, false);
      known.learn(stmt);
    }
    return result;
  }

 private:
  using Test = FunctionRef<bool(const Expr&)>;

  Ints where(Ints threads, const Expr& condition, bool value) const {
    for (const Expr& part : conjuncts(value ? condition : logical_not(condition))) {
      if (!uses(part, thread_)) continue;
      std::erase_if(threads, [&](int64_t thread) { return evaluate_at(part, {thread_}, {thread}) == 0; });
    }
    return threads;
  }

  // A name in a condition or an extent that each thread has read from a place of its own.
  Expr doubtful_header(const Stmt& stmt, const ThreadValues& values, Test is_different) const {
    Expr found;
    if (stmt.as<If>() == nullptr && !is_loop(stmt)) return found;
    for_each_operand(stmt, [&](const Expr& header) {
      for (const Expr& part : conjuncts(is_loop(stmt) ? header : values.exactly(header))) {
        if (uses(part, thread_) || !is_different(part)) continue;
        walk(part,
             [&](const Expr& name) { found = !found && name->args.size() < 2 && is_different(name) ? name : found; });
      }
    });
    return found;
  }

  void warn(Span span, const Expr& name) {
    context_.declined(span, "divergence",
                      format("{} may differ between threads, but they share the tile operations or parallel loops "
                             "under it; the result is wrong unless all take the same way",
                             name->buffer ? name->buffer->name : name->text));
  }

  // A shuffle or an atomic may well give all threads one value.
  bool differs(const Expr& value, const Ints& threads, const Analyzer& known) const {
    if (threads.size() < 2 || has_effects(value) || !uses(value, thread_)) return false;
    const auto in = [&](int64_t thread) { return known.simplify(substitute(value, {{thread_, make_int(thread)}})); };
    const Expr first = in(threads[0]);
    return std::ranges::any_of(threads, [&](int64_t thread) { return !same(first, in(thread)); });
  }

  Block sort(const Stmt& stmt, Test is_different, const Analyzer& known) {
    const Expr& call = stmt.as<Eval>()->call;
    const bool sweeps = call->op == Op::reduce || call->op == Op::scan, multiplies = call->op == Op::gemm;
    if (!(is_elementwise_tile_op(call->op) || sweeps || multiplies) || call->attrs.flag("unawaited")) return {stmt};
    const bool is_own = (works_on_local_buffer(call) && !multiplies) || is_at_own_place(stmt, is_different);
    Block result;
    for (const Stmt& step : without_overlap(stmt, is_own ? Scope::local : Scope::fragment, known)) {
      const auto* eval = step.as<Eval>();
      if (!is_own || eval == nullptr) {
        result.push_back(step);
      } else if (is_elementwise_tile_op(eval->call->op)) {
        append(result, expand_in_thread(step, known));
      } else {
        append(result, context_.target.is_gpu() ? sweep(eval->call, step.span()) : Block{step});
      }
    }
    return result;
  }

  bool is_at_own_place(const Stmt& stmt, Test is_different) const {
    const Expr& call = stmt.as<Eval>()->call;
    const auto place = std::ranges::find_if(call->args, [&](const Expr& arg) {
      return (arg->op == Op::region || call->op == Op::gemm) && is_different(arg);
    });
    if (place == call->args.end()) return false;
    const auto is_spread = [](const Expr& arg) {
      return arg->op == Op::region && arg->buffer->scope == Scope::fragment &&
             as_ints(region_extents(arg)) != Ints(arg->buffer->shape.size(), 1);
    };
    if (std::ranges::any_of(call->args, is_spread) || !is_elementwise_tile_op(call->op)) {
      throw UserError(stmt.span(), "this {} is shared among threads, but {} differs between them", call->op,
                      (*place)->op == Op::region ? "its part of " + (*place)->buffer->name : "clear_accum")
          .hint("give all threads the same tile, or work on each thread's own in a buffer from T.alloc_local");
    }
    context_.declined(stmt.span(), "threads",
                      format("each thread does all of this {}: its part of {} depends on the thread", call->op,
                             (*place)->buffer->name));
    return true;
  }

  Expr thread_;
  PassContext& context_;
};

}  // namespace

Function expand_own_tiles(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](Kernel kernel, const Analyzer& known) {
    Ints threads(kernel.threads[0]);
    std::iota(threads.begin(), threads.end(), 0);
    kernel.body =
        Sorter(kernel, context).visit(kernel.body, std::move(threads), known, {kernel, context.target.warp_lanes});
    return kernel;
  });
}

}  // namespace tw
