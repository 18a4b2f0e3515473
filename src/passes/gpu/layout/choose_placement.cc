#include "passes/gpu/layout/choose_placement.h"

#include <algorithm>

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

BufferSet misfits(const Placement& placement, const Layouts& layouts, const Expr& thread, const Addresses& addresses,
                  const Analyzer& known) {
  BufferSet result;
  const bool must_run_once = placement.layout.copies() > 1 && cannot_repeat(placement.loop.body, addresses);
  for (const FragmentUse& use : fragment_uses(placement.loop.body)) {
    if (result.has(use.buffer)) continue;
    if ((must_run_once && use.writes && !use.is_partial) ||
        !is_local(placement, use, layouts.at(use.buffer), thread, known))
      result.add(use.buffer);
  }
  return result;
}

}  // namespace

PlacementChoice choose_placement(const Parallel& loop, const Layouts& layouts, const Kernel& kernel,
                                 const Addresses& addresses, const Analyzer& known) {
  const ThreadRange threads = threads_at(kernel, known);
  std::vector<FragmentUse> uses = fragment_uses(loop.body);
  std::ranges::stable_sort(uses, std::greater(), [&](const FragmentUse& use) {
    return std::pair(use.writes && !use.is_partial, product(layouts.at(use.buffer).shape));
  });

  std::optional<Placement> best;
  BufferSet foreign;
  int64_t best_cost = Interval().high;
  const auto consider = [&](std::optional<Placement> candidate) {
    if (!candidate || !threads.contains(candidate->layout.threads())) return;
    const BufferSet found = misfits(*candidate, layouts, kernel.thread_vars[0], addresses, known);
    int64_t cost = 0;
    for (const Buffer& buffer : found) cost += 1 + size_bytes(buffer);
    if (cost < best_cost) best = std::move(candidate), foreign = found, best_cost = cost;
  };
  const auto follow = [&](FunctionRef<bool(const FragmentUse&, const Fragment&)> wanted) {
    for (const FragmentUse& use : uses) {
      const Fragment& layout = layouts.at(use.buffer);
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

  return {*std::move(best), foreign};
}

BufferSet foreign_to_scalars(const Block& code, const Layouts& layouts, const Kernel& kernel, const Analyzer& known) {
  const BufferSet escapes = effects_of(code).escapes;
  const Placement everywhere{{}, replicated_fragment({}, threads_at(kernel, known))};
  BufferSet foreign;
  for (FragmentUse use : fragment_uses(code)) {
    use.writes = false;
    if (!escapes.has(use.buffer) && !is_local(everywhere, use, layouts.at(use.buffer), kernel.thread_vars[0], known))
      foreign.add(use.buffer);
  }
  return foreign;
}

}  // namespace tw::gpu
