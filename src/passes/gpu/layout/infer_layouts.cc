// Layouts spread from anchors. A loop follows a fragment that has a layout, largest loops first, and its other
// fragments follow it. When nothing more can spread, the largest loop left is laid out for its memory accesses, and
// spreads in turn. Nothing here needs to be right: `place_loops` converts wherever layouts disagree.
//
// That first answer is usually free of waste. Where the cost model finds some, the wasteful loops get to choose first,
// or a rule of thumb is switched off, and the cheapest answer is kept.
#include <algorithm>

#include "ir/limits.h"
#include "ir/visit.h"
#include "layout/coalesced.h"
#include "layout/inferred.h"
#include "passes/gpu/layout/layout_cost.h"
#include "passes/gpu/layout/placement.h"
#include "passes/gpu/passes.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

// Scalar code reaches a larger fragment through shared memory, not through a copy in every thread.
constexpr int64_t largest_replicated = 256;
constexpr int64_t overriding_weight = 1 << 24;
// The model is rough, so waste and gains below this share of the cost are not acted on.
constexpr double least_gain = 0.1;
constexpr size_t most_seeds = 4;
constexpr int64_t least_reported_repetitions = 8;

// The choices that spreading leaves open.
struct Strategy {
  std::vector<const Parallel*> seeds;  // loops that are laid out for their own accesses before anything spreads
  bool follows_partly = true;          // a loop may follow a fragment whose indices leave out some of its variables
  bool replicates_for_scalars = true;  // every thread holds a small fragment that scalar code uses
  int64_t row_threads = 32;            // that share a row which is reduced: fewer need fewer shuffles
};

struct Site {
  const Parallel* loop;
  Analyzer known;
  ThreadRange threads;
  std::vector<FragmentUse> uses;
  bool touches_memory;
};

struct ReductionSite {
  Buffer source, total;
  int dim;
};

class Inference {
 public:
  Inference(const Kernel& kernel, const Analyzer& known)
      : kernel_(kernel), allocations_(allocations_in(kernel.body)), layouts_(layouts_in(kernel.body)) {
    walk_with_facts(kernel.body, known, [&](const Stmt& stmt, const Analyzer& here) { return note(stmt, here); });
    std::ranges::stable_sort(sites_, std::greater(), [](const Site& site) {
      return product(*as_ints(site.loop->extents)) * 2 + (site.touches_memory ? 1 : 0);
    });
  }

  // Works on a copy, so that the sites are found once for all strategies.
  Layouts with(const Strategy& strategy) const { return Inference(*this).run(strategy); }

 private:
  Layouts run(const Strategy& strategy) {
    row_threads_ = strategy.row_threads;
    for (const auto& [buffer, is_written] : used_by_scalars_) {
      if (is_written || strategy.replicates_for_scalars || product(static_shape(buffer)) == 1)
        layouts_.emplace(buffer, replicated_fragment(static_shape(buffer), holders(buffer)));
    }
    for (const Parallel* loop : strategy.seeds) {
      const auto site = std::ranges::find(sites_, loop, &Site::loop);
      if (site != sites_.end()) seed(site - sites_.begin(), false);
    }
    while (reduce() || spread() || (!sites_.empty() && seed(0, strategy.follows_partly))) {
    }
    walk(kernel_.body, [&](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc == nullptr || alloc->buffer->scope != Scope::fragment) return;
      const Buffer& buffer = alloc->buffer;
      if (!layouts_.contains(buffer)) layouts_[buffer] = coalesced_fragment(static_shape(buffer), holders(buffer));
      reduce();
    });
    return std::move(layouts_);
  }

  ThreadRange holders(const Buffer& buffer) const {
    const Ints& threads = allocations_.at(buffer).integers(attr::threads);
    return threads.empty() ? layouts_.at(buffer).threads() : ThreadRange{threads[0], threads[1]};
  }

  bool note(const Stmt& stmt, const Analyzer& known) {
    if (const auto* loop = stmt.as<Parallel>()) {
      const bool touches_memory = contains_memory(loop->body);
      Site site{loop, known, threads_at(kernel_, known), fragment_uses(loop->body), touches_memory};
      for (const FragmentUse& use : site.uses) {
        if (use.is_partial) reducers_.add(use.buffer);
      }
      if (!site.uses.empty()) sites_.push_back(std::move(site));
      return false;
    }
    if (const Expr call = call_of(stmt, Op::reduce)) {
      reductions_.push_back(
          {call->args[0]->buffer, call->args[1]->buffer, static_cast<int>(call->attrs.integer(attr::dim))});
    }
    for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
      const Buffer& buffer = access->buffer;
      if (buffer->scope != Scope::fragment || by != Op::load) return;
      if (product(static_shape(buffer)) > largest_replicated && !allocations_.at(buffer).flag(attr::per_thread)) return;
      used_by_scalars_.emplace_back(buffer, writes(how) || allocations_.at(buffer).flag(attr::per_thread));
    });
    return true;
  }

  static bool contains_memory(const Block& body) {
    bool found = false;
    walk_accesses(body, [&](const Expr& access, Access, Op) { found |= access->buffer->scope == Scope::global; });
    return found;
  }

  bool is_total(const Buffer& buffer) const {
    return std::ranges::count(reductions_, buffer, &ReductionSite::total) != 0;
  }

  bool reduce() {
    bool changed = false;
    for (const auto& [source, total, dim] : reductions_) {
      if (layouts_.contains(source) && !layouts_.contains(total)) {
        layouts_[total] = layouts_.at(source).reduced(dim);
        changed = true;
      }
    }
    return changed;
  }

  void settle(size_t index, const Placement& placement) {
    for (const FragmentUse& use : fragment_uses(placement.loop.body)) {
      const Buffer& buffer = use.buffer;
      if (layouts_.contains(buffer) || is_total(buffer) || reducers_.has(buffer) != use.is_partial) continue;
      if (!holders(buffer).contains(placement.layout.threads())) continue;
      // Many threads may repeat a loop, but a fragment too large to repeat is reached through shared memory.
      std::optional<Fragment> layout = follow_loop(placement, use);
      if (layout && layout->registers() <= limits::fragment_elements.most) layouts_[buffer] = *std::move(layout);
    }
    sites_.erase(sites_.begin() + static_cast<int>(index));
  }

  // Follows the fragment that the loop writes, else the largest that it reads.
  std::optional<Placement> follow_known(const Site& site, bool must_cover) const {
    std::optional<Placement> best;
    int64_t best_weight = -1;
    for (const FragmentUse& use : site.uses) {
      const auto found = layouts_.find(use.buffer);
      if (found == layouts_.end() || (must_cover && !covers(*site.loop, use))) continue;
      const Fragment& layout = found->second;
      const bool is_everywhere = layout.copies() == layout.threads().count && product(*as_ints(site.loop->extents)) > 1;
      const bool must_follow = use.writes && !use.is_partial;
      const int64_t weight = product(layout.shape) + (must_follow ? overriding_weight : 0);
      if ((is_everywhere && !must_follow) || weight <= best_weight) continue;
      if (std::optional<Placement> placement = follow_fragment(*site.loop, use, layout, site.known)) {
        best = std::move(placement);
        best_weight = weight;
      }
    }
    return best;
  }

  bool spread() {
    for (size_t index = 0; index < sites_.size(); ++index) {
      const Site& site = sites_[index];
      std::optional<Placement> placement = follow_user(*site.loop, site.threads);
      if (!placement) placement = follow_known(site, true);
      if (!placement) continue;
      settle(index, *placement);
      return true;
    }
    return false;
  }

  // The loop's variables that run along an axis which some loop indexes without a parallel variable.
  Exprs stepped_axes(const Site& site) const {
    Exprs vars;
    for (const Site& other : sites_) {
      for (const FragmentUse& stepping : other.uses) {
        for (const FragmentUse& own : site.uses) {
          for (size_t axis = 0; own.buffer == stepping.buffer && axis < own.indices.size(); ++axis) {
            if (!uses_any(stepping.indices[axis], other.loop->vars)) vars.push_back(own.indices[axis]);
          }
        }
      }
    }
    return vars;
  }

  bool seed(size_t index, bool follows_partly) {
    const Site& site = sites_[index];
    ThreadRange threads = site.threads;
    for (const FragmentUse& use : site.uses) {
      if (threads.contains(holders(use.buffer))) threads = holders(use.buffer);
    }
    const bool reduces_rows = std::ranges::any_of(reductions_, [](const ReductionSite& reduction) {
      return reduction.dim + 1 == std::ssize(reduction.source->shape);
    });
    const std::optional<Placement> partial =
        follows_partly ? follow_known(site, false) : follow_user(*site.loop, site.threads);
    settle(index, partial ? *partial
                          : follow_memory(*site.loop, threads, site.known,
                                          {reduces_rows ? row_threads_ : 0, stepped_axes(site)}));
    return true;
  }

  const Kernel& kernel_;
  Allocations allocations_;
  Layouts layouts_;
  std::vector<Site> sites_;
  std::vector<ReductionSite> reductions_;
  std::vector<std::pair<Buffer, bool>> used_by_scalars_;  // and whether they write it
  BufferSet reducers_;
  int64_t row_threads_ = 0;
};

struct Candidate {
  Strategy strategy;
  Layouts layouts;
  LayoutCost cost;

  bool is_wasteful() const {
    double avoidable = 0;
    for (const StatementCost& statement : cost.statements) avoidable += statement.avoidable;
    return avoidable > least_gain * cost.work;
  }
};

Candidate cheapest_layouts(const Kernel& kernel, const Addresses& addresses, const Analyzer& known,
                           const Device& device) {
  const Inference inference(kernel, known);
  CostModel model(kernel, addresses, known, device);
  Candidate best{.layouts = inference.with({})};
  best.cost = model.estimate(best.layouts);
  const auto consider = [&](FunctionRef<void(Strategy&)> change) {
    if (!best.is_wasteful()) return;
    Candidate other{best.strategy};
    change(other.strategy);
    other.layouts = inference.with(other.strategy);
    other.cost = model.estimate(other.layouts);
    if (other.cost.total < (1 - least_gain) * best.cost.total) best = std::move(other);
  };
  consider([](Strategy& strategy) { strategy.follows_partly = false; });
  consider([](Strategy& strategy) { strategy.replicates_for_scalars = false; });
  consider([](Strategy& strategy) { strategy.row_threads = 8; });
  for (std::vector<const Parallel*> tried; tried.size() < most_seeds;) {
    const auto worst = std::ranges::find_if(best.cost.statements, [&](const StatementCost& statement) {
      const auto* loop = statement.stmt.as<Parallel>();
      return loop != nullptr && std::ranges::count(tried, loop) == 0;
    });
    if (worst == best.cost.statements.end() || worst->avoidable < least_gain / 2 * best.cost.work) break;
    tried.push_back(worst->stmt.as<Parallel>());
    consider([&](Strategy& strategy) { strategy.seeds.push_back(tried.back()); });
  }
  return best;
}

void report(const Kernel& kernel, const Candidate& chosen, PassContext& context) {
  walk(kernel.body, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || alloc->buffer->scope != Scope::fragment) return;
    const Buffer& buffer = alloc->buffer;
    const Fragment& layout = chosen.layouts.at(buffer);
    if (layout.registers() > limits::fragment_elements.most) {
      limits::fragment_elements.refuse(
          buffer->span, format("{} needs {} elements in each thread, but ", buffer->name, layout.registers()));
    }
    context.chose(buffer->span, "layout", describe(buffer->name, layout));
  });
  for (const StatementCost& statement : chosen.cost.statements) {
    if (statement.repetitions < least_reported_repetitions || statement.avoidable < 2 * least_gain * chosen.cost.work)
      continue;
    context.declined(statement.stmt.span(), "layout",
                     format("each thread runs {} times its share of this loop, because threads hold copies of its "
                            "fragments or have no part in it",
                            statement.repetitions));
  }
}

}  // namespace

Function infer_layouts(const Function& fn, PassContext& context) {
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    const Candidate chosen = cheapest_layouts(kernel, addresses, known, context.target.device);
    report(kernel, chosen, context);
    Allocations allocations = allocations_in(kernel.body);
    for (const auto& [buffer, layout] : chosen.layouts) allocations[buffer].set(layout_attr(layout));
    Kernel result = kernel;
    result.body = with_allocations(kernel.body, allocations);
    return result;
  });
}

}  // namespace tw::gpu
