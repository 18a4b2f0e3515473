// Gives each parallel loop the layout that suits most of its fragments. A fragment that it does not suit is copied to
// shared memory for the length of that loop, where any thread can reach any element. So every program has a placement.
#include <algorithm>

#include "ir/visit.h"
#include "passes/gpu/addressing.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/placement.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

// Whether running an iteration in several threads could change what some of them see.
bool cannot_repeat(const Block& body, const Addresses& addresses) {
  const Effects effects = effects_of(body);
  const auto is_memory = [&](const Buffer& buffer) {
    return (buffer->scope == Scope::global || buffer->scope == Scope::shared) && addresses.may_change(buffer, effects);
  };
  return std::ranges::any_of(effects.reads, is_memory) || has_op(body, Op::call_extern) || has_op(body, Op::rng_next);
}

class Placer {
 public:
  Placer(const Kernel& kernel, const Addresses& addresses, PassContext& context)
      : kernel_(kernel), addresses_(addresses), context_(context), layouts_(layouts_in(kernel.body)) {}

  Block run(const Analyzer& known) {
    const size_t remarks = context_.remarks.size();
    Block body = place(kernel_.body, known);
    while (std::exchange(widened_reducer_, false)) {
      context_.remarks.resize(remarks);
      body = place(kernel_.body, known);
    }
    Allocations allocations = allocations_in(body);
    for (const auto& [buffer, layout] : layouts_) allocations[buffer].set(layout_attr(layout));
    return with_allocations(body, allocations);
  }

 private:
  Block place(const Block& block, Analyzer known) {
    Block result;
    for (const Stmt& stmt : block) {
      if (const auto* loop = stmt.as<Parallel>()) {
        append(result, place_loop(stmt.span(), *loop, known));
      } else if (is_collective(stmt)) {
        result.push_back(stmt);
      } else if (has_collective({stmt}) || (effects_of(stmt).syncs && stmt.as<Eval>() == nullptr)) {
        const Stmt inner = map_blocks(stmt, [&](const Block& body) { return place(body, known.inside(stmt, body)); });
        append(result, place_scalars(inner, false, known));
      } else {
        append(result, place_scalars(stmt, true, known));
      }
      known.learn(stmt);
    }
    return result;
  }

  // Scalar code is a loop of one iteration that every thread runs. A pointer to a fragment is to the thread's own part.
  Block place_scalars(const Stmt& stmt, bool with_blocks, const Analyzer& known) {
    const Block own{with_blocks ? stmt : map_blocks(stmt, [](const Block&) { return Block{}; })};
    const Effects effects = effects_of(own);
    const Placement everywhere{{}, replicated_fragment({}, threads_at(kernel_, known))};
    BufferSet foreign;
    for (FragmentUse use : fragment_uses(own)) {
      use.writes = false;
      if (!effects.escapes.has(use.buffer) && !suits(everywhere, use, known)) foreign.add(use.buffer);
    }
    if (foreign.empty()) return {stmt};
    for (const Buffer& buffer : foreign) {
      if (!effects.writes.has(buffer) || !allocations_in(kernel_.body)[buffer].flag("per_thread")) continue;
      throw UserError(stmt.span(), "each thread stores its own values in {}, which is spread over threads as one tile",
                      buffer->name)
          .hint("keep the threads' own values in a buffer from T.alloc_local");
    }
    if (!with_blocks && stmt.as<While>() != nullptr) {
      throw UserError(stmt.span(), "this loop's condition reads {}, which is spread over threads",
                      (*foreign.begin())->name)
          .hint("copy the value into a T.alloc_var at the end of each iteration");
    }
    return through_shared(own.front(), foreign, [&](const Stmt& staged) {
      // Threads now update one copy, so none may run ahead of the others.
      if (with_blocks && effects.writes.meets(foreign)) {
        return put_in_step({staged}, kernel_, threads_at(kernel_, known), known, context_);
      }
      std::vector<Block> blocks;
      for_each_block(with_blocks ? staged : stmt, [&](const Block& inner) { blocks.push_back(inner); });
      auto next = blocks.begin();
      return Block{map_blocks(staged, [&](const Block&) { return *next++; })};
    });
  }

  bool suits(const Placement& placement, const FragmentUse& use, const Analyzer& known) const {
    return is_local(placement, use, layouts_.at(use.buffer), kernel_.thread_vars[0], known);
  }

  BufferSet misfits(const Placement& placement, const Analyzer& known) const {
    BufferSet result;
    const bool must_run_once = placement.layout.copies() > 1 && cannot_repeat(placement.loop.body, addresses_);
    for (const FragmentUse& use : fragment_uses(placement.loop.body)) {
      if (result.has(use.buffer)) continue;
      if ((must_run_once && use.writes && !use.is_partial) || !suits(placement, use, known)) result.add(use.buffer);
    }
    return result;
  }

  Block place_loop(Span span, const Parallel& loop, const Analyzer& known) {
    const ThreadRange threads = threads_at(kernel_, known);
    std::vector<FragmentUse> uses = fragment_uses(loop.body);
    std::ranges::stable_sort(uses, std::greater(), [&](const FragmentUse& use) {
      return std::pair(use.writes && !use.is_partial, product(layouts_.at(use.buffer).shape));
    });

    std::optional<Placement> best;
    BufferSet foreign;
    int64_t best_cost = Interval().high;
    const auto consider = [&](std::optional<Placement> candidate) {
      if (!candidate || !threads.contains(candidate->layout.threads())) return;
      const BufferSet found = misfits(*candidate, known);
      int64_t cost = 0;
      for (const Buffer& buffer : found) cost += 1 + size_bytes(buffer);
      if (cost < best_cost) best = std::move(candidate), foreign = found, best_cost = cost;
    };
    const auto follow = [&](FunctionRef<bool(const FragmentUse&, const Fragment&)> wanted) {
      for (const FragmentUse& use : uses) {
        const Fragment& layout = layouts_.at(use.buffer);
        if (best_cost > 0 && wanted(use, layout)) consider(follow_fragment(loop, use, layout, known));
      }
    };
    const auto is_spread = [](const Fragment& layout) { return layout.copies() < layout.threads().count; };

    consider(follow_user(loop, threads));
    // Iterations that write one element take turns in the threads that hold it, as a serial loop would.
    if (!best)
      follow(
          [&](const FragmentUse& use, const Fragment&) { return use.writes && !use.is_partial && !covers(loop, use); });
    if (!best) {
      follow([&](const FragmentUse& use, const Fragment& layout) {
        return covers(loop, use) && (use.writes || is_spread(layout));
      });
      if (best_cost > 0) consider(follow_memory(loop, threads, known));
      follow([&](const FragmentUse& use, const Fragment&) { return !covers(loop, use); });
    }

    for (const FragmentUse& use : uses) {
      if (use.is_partial && foreign.has(use.buffer)) return widen_reducer(span, use.buffer, threads);
    }
    if (foreign.empty()) {
      best->loop.map = {};
      best->loop.attrs.set(layout_attr(best->layout));
      return {make_stmt(span, best->loop)};
    }
    return through_shared(make_stmt(span, loop), foreign,
                          [&](const Stmt& staged) { return place_loop(span, *staged.as<Parallel>(), known); });
  }

  // With a whole copy in each thread, a reducer takes updates from any loop.
  Block widen_reducer(Span span, const Buffer& reducer, ThreadRange threads) {
    const Fragment whole = replicated_fragment(static_shape(reducer), threads);
    if (layouts_[reducer].copies() >= threads.count) {
      throw UserError(span, "the reducer {} is updated by threads that do not hold it", reducer->name)
          .hint("initialise, update and finalise it in one set of threads");
    }
    layouts_[reducer] = whole;
    widened_reducer_ = true;
    return {};
  }

  Block through_shared(Stmt stmt, const BufferSet& fragments, FunctionRef<Block(const Stmt&)> finish) {
    const Span span = stmt.span();
    const Effects effects = effects_of(stmt);
    Block before, after;
    for (const Buffer& fragment : fragments) {
      context_.declined(span, "layout",
                        format("{} goes through shared memory here: other threads hold the elements", fragment->name));
      const Attrs attrs{layout_attr(layouts_.at(fragment))};
      const Buffer copy = add_shared_twin(before, span, fragment);
      if (!overwrites(stmt, fragment))
        before.push_back(make_copy_loop(span, whole_region(fragment), whole_region(copy), attrs));
      if (effects.writes.has(fragment))
        after.push_back(make_copy_loop(span, whole_region(copy), whole_region(fragment), attrs));
      stmt = replace_buffer({stmt}, fragment, copy).front();
    }
    if (effects.jumps && !after.empty()) {
      throw UserError(span, "this statement both writes {} and leaves its loop", (*fragments.begin())->name)
          .hint("write the fragment in a T.Parallel loop of its own");
    }
    append(before, finish(stmt));
    append(before, after);
    return before;
  }

  const Kernel& kernel_;
  const Addresses& addresses_;
  PassContext& context_;
  Layouts layouts_;
  bool widened_reducer_ = false;
};

}  // namespace

Function place_loops(const Function& fn, PassContext& context) {
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    Kernel result = kernel;
    result.body = Placer(kernel, addresses, context).run(known);
    return result;
  });
}

}  // namespace tw::gpu
