// Layouts spread from anchors. A loop follows a fragment that has a layout, largest loops first, and its other
// fragments follow it. When nothing more can spread, the largest loop left is laid out for its memory accesses, and
// spreads in turn. Nothing here needs to be right: `place_loops` converts wherever layouts disagree.
#include <algorithm>

#include "ir/limits.h"
#include "ir/visit.h"
#include "layout/coalesced.h"
#include "layout/inferred.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/placement.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

// Scalar code reaches a larger fragment through shared memory, not through a copy in every thread.
constexpr int64_t largest_replicated = 256;
constexpr int64_t overriding_weight = 1 << 24;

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

  Block run(PassContext& context) {
    while (reduce() || spread() || seed()) {
    }
    walk(kernel_.body, [&](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc == nullptr || alloc->buffer->scope != Scope::fragment) return;
      const Buffer& buffer = alloc->buffer;
      if (!layouts_.contains(buffer)) layouts_[buffer] = coalesced_fragment(static_shape(buffer), holders(buffer));
      reduce();
      const Fragment& layout = layouts_[buffer];
      if (layout.registers() > limits::fragment_elements.most) {
        limits::fragment_elements.refuse(
            buffer->span, format("{} needs {} elements in each thread, but ", buffer->name, layout.registers()));
      }
      allocations_[buffer].set(layout_attr(layout));
      context.chose(buffer->span, "layout", describe(buffer->name, layout));
    });
    return with_allocations(kernel_.body, allocations_);
  }

 private:
  ThreadRange holders(const Buffer& buffer) const {
    const Ints& threads = allocations_.at(buffer).integers("threads");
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
          {call->args[0]->buffer, call->args[1]->buffer, static_cast<int>(call->attrs.integer("dim"))});
    }
    for_each_access(stmt, [&](const Expr& access, Access, Op by) {
      const Buffer& buffer = access->buffer;
      if (buffer->scope != Scope::fragment || by != Op::load) return;
      if (product(static_shape(buffer)) > largest_replicated && !allocations_.at(buffer).flag("per_thread")) return;
      layouts_.emplace(buffer, replicated_fragment(static_shape(buffer), holders(buffer)));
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

  bool seed() {
    if (sites_.empty()) return false;
    const Site& site = sites_.front();
    ThreadRange threads = site.threads;
    for (const FragmentUse& use : site.uses) {
      if (threads.contains(holders(use.buffer))) threads = holders(use.buffer);
    }
    const bool reduces_rows = std::ranges::any_of(reductions_, [](const ReductionSite& reduction) {
      return reduction.dim + 1 == std::ssize(reduction.source->shape);
    });
    const std::optional<Placement> partial = follow_known(site, false);
    settle(0, partial ? *partial : follow_memory(*site.loop, threads, site.known, {reduces_rows, stepped_axes(site)}));
    return true;
  }

  const Kernel& kernel_;
  Allocations allocations_;
  Layouts layouts_;
  std::vector<Site> sites_;
  std::vector<ReductionSite> reductions_;
  BufferSet reducers_;
};

}  // namespace

Function infer_layouts(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    Kernel result = kernel;
    result.body = Inference(kernel, known).run(context);
    return result;
  });
}

}  // namespace tw::gpu
