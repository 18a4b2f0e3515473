// Not every tile operation is shared among threads. One that has a local buffer, or whose place depends on the thread,
// is done whole by each thread that reaches it:
//
//     if tx < n:                          if tx < n:
//       copy(A[tx, 0:4], row)      ->       for i in 0..4: row[i] = A[tx, i]
//
// So is a parallel loop that stores to nothing but local arrays and reads no fragment, as in TileLang.
// As plain loops these may stand under any condition, and no later pass takes them for collectives.
#include <algorithm>

#include "analysis/threads.h"
#include "ir/reduction.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "passes/lower/expand_tiles.h"
#include "passes/threads/overlapping_tiles.h"
#include "support/error.h"

namespace tw {
namespace {

// A reduction or a scan in one thread.
Block sweep(const Expr& call, Span span) {
  const Expr &source = call->args[0], &result = call->args[1];
  const Reduction reduction(call->attrs, result->buffer->type);
  const Exprs extents = region_extents(source);
  const auto dim = static_cast<size_t>(call->attrs.integer(attr::dim));
  const bool is_scan = call->op == Op::scan, drops_axis = result->args.size() < source->args.size();
  Exprs vars, from = region_starts(source), to = region_starts(result);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const Expr& var = vars.emplace_back(make_var("i", extents[axis]->type));
    const Expr offset = axis == dim && call->attrs.flag(attr::reverse) ? extents[axis] - 1 - var : var;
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
  const Expr start = is_scan || call->attrs.flag(attr::clear) ? reduction.identity() : make_load(result->buffer, to);
  Block body{make_stmt(span, Alloc{running}), set(start), along(dim, step)};
  if (!is_scan) body.push_back(write);
  for (size_t axis = extents.size(); axis-- > 0;) {
    if (axis != dim) body = {along(axis, body)};
  }
  return body;
}

// A variable is not such an array: a loop that stores to one is shared out, and leaves each thread its own part.
Block with_local_loops_in_thread(const Block& body) {
  BufferSet arrays;
  walk(body, [&](const Stmt& stmt) {
    if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->attrs.flag(attr::array))
      arrays.add(alloc->buffer);
  });
  if (arrays.empty()) return body;
  return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* loop = stmt.as<Parallel>();
    if (loop == nullptr || loop->map) return std::nullopt;
    BufferSet inner;
    walk(loop->body, [&](const Stmt& part) {
      if (const auto* alloc = part.as<Alloc>(); alloc != nullptr && !alloc->buffer->base) inner.add(alloc->buffer);
    });
    bool stores = false, is_local = true;
    walk_accesses({stmt}, [&](const Expr& access, Access how, Op) {
      stores |= writes(how) && !inner.has(access->buffer);
      is_local &= writes(how) ? arrays.has(access->buffer) : access->buffer->scope != Scope::fragment;
    });
    return stores && is_local ? std::optional(nest(stmt.span(), loop->vars, loop->extents, loop->body)) : std::nullopt;
  });
}

class Sorter {
 public:
  Sorter(const Kernel& kernel, PassContext& context)
      : thread_(kernel.thread_vars[0]),
        context_(context),
        uniformity_(kernel, Uniformity::Collectives::unchecked),
        has_threads_(context.target.is_gpu() || tells_threads_apart(kernel)) {}

  Block run(const Block& body, const Analyzer& known) { return visit(body, uniformity_.everyone(), known); }

 private:
  Block visit(const Block& block, Active active, Analyzer known) {
    Block result;
    for (const Stmt& stmt : block) {
      if (stmt.as<Eval>() != nullptr) {
        append(result, sort(stmt, active, known));
      } else if (stmt.as<Parallel>() != nullptr || !has_collective({stmt})) {
        result.push_back(stmt);
      } else {
        result.push_back(map_blocks(stmt, [&](const Block& inner) {
          return visit(inner, uniformity_.inside(active, stmt, inner), known.inside(stmt, inner));
        }));
      }
      active = uniformity_.after(active, stmt);
      known.learn(stmt);
    }
    return result;
  }

  Block sort(const Stmt& stmt, const Active& active, const Analyzer& known) {
    const Expr& call = stmt.as<Eval>()->call;
    const bool sweeps = call->op == Op::reduce || call->op == Op::scan, multiplies = call->op == Op::gemm;
    if (!(is_elementwise_tile_op(call->op) || sweeps || multiplies) || call->attrs.flag(attr::unawaited)) return {stmt};
    const bool is_own = (works_on_local_buffer(call) && !multiplies) || is_at_own_place(stmt, active);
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

  // A place that only may differ is left for `converge_tile_ops` to test.
  bool is_at_own_place(const Stmt& stmt, const Active& active) const {
    const Expr& call = stmt.as<Eval>()->call;
    const auto differs = [&](const Expr& value) {
      return has_threads_ && uniformity_.of(value, stmt, active).evidently_differs(active.threads);
    };
    const auto place = std::ranges::find_if(call->args, [&](const Expr& arg) {
      return arg->op == Op::region ? std::ranges::any_of(arg->args, differs) : call->op == Op::gemm && differs(arg);
    });
    if (place == call->args.end()) return false;
    const auto is_spread = [](const Expr& arg) {
      return arg->op == Op::region && arg->buffer->scope == Scope::fragment &&
             as_ints(region_extents(arg)) != Ints(arg->buffer->shape.size(), 1);
    };
    if (std::ranges::any_of(call->args, is_spread) || !is_elementwise_tile_op(call->op)) {
      const auto is_formula = [&](const Expr& value) { return uses(uniformity_.exactly(value, stmt), thread_); };
      if (std::ranges::none_of((*place)->op == Op::region ? (*place)->args : Exprs{*place}, is_formula)) return false;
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
  Uniformity uniformity_;
  bool has_threads_;
};

}  // namespace

Function expand_own_tiles(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](Kernel kernel, const Analyzer& known) {
    kernel.body = with_local_loops_in_thread(kernel.body);
    kernel.body = Sorter(kernel, context).run(kernel.body, known);
    return kernel;
  });
}

}  // namespace tw
