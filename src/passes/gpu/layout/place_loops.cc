// Gives each parallel loop the layout that suits most of its fragments. A fragment that it does not suit is copied to
// shared memory for the length of that loop, where any thread can reach any element. So every program has a placement.
#include <algorithm>
#include <span>

#include "ir/visit.h"
#include "layout/swizzle.h"
#include "passes/gpu/layout/choose_placement.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/passes.h"
#include "passes/jumps.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

// Copies that are made before a loop hold their shared memory through all of it, so they may take only this much.
constexpr int64_t most_hoisted_bytes = 16384;

// Adds `work` for the threads that are members. If the block ends in a branch for them, the work joins that, as early
// as it can, where ptxas interleaves it with the rest.
void add_for_team(Block& block, const Expr& is_member, const Block& allocations, const Block& work) {
  const If* last = block.empty() ? nullptr : block.back().as<If>();
  const bool joins = last != nullptr && last->otherwise.empty() && same(last->condition, is_member);
  If branch = joins ? *last : If{is_member, {}, {}};
  const Span span = joins ? block.back().span() : work.back().span();
  if (joins) block.pop_back();
  const Effects effects = effects_of(work);
  const auto holds_back = [&](const Stmt& stmt) { return conflict(effects_of(stmt), effects); };
  branch.then.insert(std::find_if(branch.then.rbegin(), branch.then.rend(), holds_back).base(), work.begin(),
                     work.end());
  append(block, allocations);
  block.push_back(make_stmt(span, branch));
}

class Placer {
 public:
  Placer(const Kernel& kernel, const Addresses& addresses, PassContext& context)
      : kernel_(kernel), addresses_(addresses), context_(context), layouts_(layouts_in(kernel.body)) {}

  Block run(const Analyzer& known) {
    const size_t remarks = context_.remarks.size();
    const int64_t spare = context_.target.device.shared_bytes_per_block - least_shared_bytes(kernel_, true);
    Block body;
    do {
      context_.remarks.resize(remarks);
      room_ = std::min(most_hoisted_bytes, spare / 4);
      body = place(kernel_.body, known);
    } while (std::exchange(widened_reducer_, false));
    Allocations allocations = allocations_in(body);
    for (const auto& [buffer, layout] : layouts_) allocations[buffer].set(layout_attr(layout));
    return with_allocations(body, allocations);
  }

 private:
  Block place(const Block& block, Analyzer known) {
    Block result;
    for (const Stmt& stmt : block) {
      if (const auto* loop = stmt.as<Parallel>()) {
        place_loop(stmt.span(), *loop, known, result);
      } else if (is_collective(stmt)) {
        result.push_back(stmt);
      } else if (has_collective({stmt}) || (effects_of(stmt).syncs && stmt.as<Eval>() == nullptr)) {
        Stmt inner = map_blocks(stmt, [&](const Block& body) { return place(body, known.inside(stmt, body)); });
        if (is_loop(stmt)) inner = hoist_copies(inner, result);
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
    const BufferSet foreign = foreign_to_scalars(own, layouts_, kernel_, known);
    if (foreign.empty()) return {stmt};
    for (const Buffer& buffer : foreign) {
      if (!effects.writes.has(buffer) || !allocations_in(kernel_.body)[buffer].flag(attr::per_thread)) continue;
      throw UserError(stmt.span(), "each thread stores its own values in {}, which is spread over threads as one tile",
                      buffer->name)
          .hint("keep the threads' own values in a buffer from T.alloc_local");
    }
    if (!with_blocks && stmt.as<While>() != nullptr) {
      throw UserError(stmt.span(), "this loop's condition reads {}, which is spread over threads",
                      (*foreign.begin())->name)
          .hint("copy the value into a T.alloc_var at the end of each iteration");
    }
    // The fragments must be copied back before the statement is left.
    if (effects.jumps && effects.writes.meets(foreign)) return place(with_jumps_last(stmt), known);
    return through_shared(own.front(), foreign, [&](const Stmt& staged) {
      std::vector<Block> blocks;
      for_each_block(with_blocks ? staged : stmt, [&](const Block& inner) { blocks.push_back(inner); });
      auto next = blocks.begin();
      return Block{map_blocks(staged, [&](const Block&) { return *next++; })};
    });
  }

  // The shared copy of a fragment that a loop does not change is made once, before the loop.
  Stmt hoist_copies(const Stmt& loop, Block& before) {
    const BufferSet written = effects_of(loop).writes;
    const Allocations own = allocations_in({loop});
    return map_blocks(loop, [&](const Block& body) {
      Block rest;
      for (const Stmt& stmt : body) {
        const auto copied = copied_.find(stmt.get());
        const bool stays = copied == copied_.end() || written.has(copied->second) || own.contains(copied->second);
        (stays ? rest : before).push_back(stmt);
      }
      return rest;
    });
  }

  void place_loop(Span span, const Parallel& loop, const Analyzer& known, Block& out) {
    auto [best, foreign] = choose_placement(loop, layouts_, kernel_, addresses_, known);
    for (const FragmentUse& use : fragment_uses(loop.body)) {
      if (use.is_partial && foreign.has(use.buffer)) return widen_reducer(span, use.buffer, threads_at(kernel_, known));
    }
    const std::optional<ThreadRange> team = self_sufficient_team(best, foreign, known);
    if (!foreign.empty() && !team) {
      return append(out, through_shared(make_stmt(span, loop), foreign, [&](const Stmt& staged) {
                      Block placed;
                      place_loop(span, *staged.as<Parallel>(), known, placed);
                      return placed;
                    }));
    }
    best.loop.map = {};
    best.loop.attrs.set(layout_attr(best.layout));
    const Stmt placed = make_stmt(span, best.loop);
    if (!team) return out.push_back(placed);

    // Under a branch, each thread still runs the iterations that the layout gives it.
    const Expr& thread = kernel_.thread_vars[0];
    const Expr is_member =
        team->first == best.layout.first_thread ? less(thread, team->end()) : less_equal(team->first, thread);
    Block allocations, work, for_others;
    const auto set_aside = [&](const Stmt& staged) {
      for_others = guarded(span, logical_not(is_member), instantiate({staged}, {}));
      return Block{placed};
    };
    for (const Stmt& stmt : through_shared(placed, foreign, set_aside))
      (stmt.as<Alloc>() != nullptr ? allocations : work).push_back(stmt);
    add_for_team(out, is_member, allocations, work);
    append(out, for_others);
  }

  // The loop's first or last warps, if they alone hold the `foreign` fragments and have the elements that their own
  // iterations read. They then need not wait for the exchange.
  std::optional<ThreadRange> self_sufficient_team(const Placement& placement, const BufferSet& foreign,
                                                  const Analyzer& known) const {
    if (foreign.empty() || !context_.target.has_wgmma) return std::nullopt;
    const ThreadRange all = placement.layout.threads(), team = layouts_.at(*foreign.begin()).threads();
    const int64_t lanes = context_.target.warp_lanes;
    const bool is_an_end = all.contains(team) && (team.first == all.first) != (team.end() == all.end());
    if (!is_an_end || !team.made_of(lanes) || !all.made_of(lanes) || kernel_.threads[1] * kernel_.threads[2] > 1)
      return std::nullopt;
    // Branches in the user's roles get no barrier between them.
    if (!context_.options.automatic_barriers || hands_over(kernel_.body)) return std::nullopt;
    const Effects effects = effects_of(placement.loop.body);
    const auto is_fragment = [](const Buffer& buffer) { return buffer->scope == Scope::fragment; };
    if (effects.is_fence() || effects.writes.meets(foreign) || !std::ranges::all_of(effects.writes, is_fragment) ||
        !std::ranges::all_of(effects.reads, is_fragment))
      return std::nullopt;
    const Expr& thread = kernel_.thread_vars[0];
    for (FragmentUse use : fragment_uses(placement.loop.body)) {
      if (!foreign.has(use.buffer)) continue;
      use.conditions.push_back(team.has(thread));
      const Fragment& layout = layouts_.at(use.buffer);
      if (layout.threads() != team || !is_local(placement, use, layout, thread, known)) return std::nullopt;
    }
    return team;
  }

  // With a whole copy in each thread, a reducer takes updates from any loop.
  void widen_reducer(Span span, const Buffer& reducer, ThreadRange threads) {
    const Fragment whole = replicated_fragment(static_shape(reducer), threads);
    if (layouts_[reducer].copies() >= threads.count) {
      throw UserError(span, "the reducer {} is updated by threads that do not hold it", reducer->name)
          .hint("initialise, update and finalise it in one set of threads");
    }
    layouts_[reducer] = whole;
    widened_reducer_ = true;
  }

  // The lanes of an accumulator's warp hold short runs of eight rows, which would all start in one bank.
  int64_t swizzle_for(const Buffer& fragment) const {
    const Fragment& layout = layouts_.at(fragment);
    const bool spans_rows = layout.shape.size() == 2 && layout.thread.size() > 1 && layout.thread[0].axis == 1 &&
                            layout.thread[0].extent <= 4 && layout.thread[1].axis == 0;
    const int64_t span_bytes = spans_rows ? widest_span_bytes(layout.shape, fragment->type.total_bits()) : 0;
    return span_bytes >= 64 ? span_bytes : 0;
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
      if (const int64_t span_bytes = swizzle_for(fragment); span_bytes != 0 && !effects.escapes.has(fragment))
        before.back() = with_attr(before.back(), {attr::swizzle_bytes, span_bytes});
      if (!overwrites(stmt, fragment))
        before.push_back(make_copy_loop(span, whole_region(fragment), whole_region(copy), attrs));
      if (effects.writes.has(fragment)) {
        after.push_back(make_copy_loop(span, whole_region(copy), whole_region(fragment), attrs));
      } else if (size_bytes(copy) <= room_) {
        room_ -= size_bytes(copy);
        for (const Stmt& part : std::span(before).last(2)) copied_[kept_.emplace_back(part).get()] = fragment;
      }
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
  std::unordered_map<const StmtNode*, Buffer> copied_;  // statements that only copy a fragment to shared memory
  Block kept_;                                          // the same, so that no other takes their address
  int64_t room_ = 0;                                    // in bytes, for more of those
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
