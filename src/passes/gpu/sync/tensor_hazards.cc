#include "passes/gpu/sync/tensor_hazards.h"

#include <algorithm>

#include "ir/visit.h"

namespace tw::gpu {
namespace {

std::vector<Domain> threads_of(const Kernel& kernel) {
  std::vector<Domain> domains;
  for (size_t axis = 0; axis < 3; ++axis) domains.push_back({kernel.thread_vars[axis], 0, kernel.threads[axis]});
  return domains;
}

void find_outer_loops(const Block& block, Block& loops) {
  for (const Stmt& stmt : block) {
    if (is_loop(stmt)) {
      loops.push_back(stmt);
    } else {
      for_each_block(stmt, [&](const Block& inner) { find_outer_loops(inner, loops); });
    }
  }
}

}  // namespace

TensorHazards::TensorHazards(const Kernel& kernel, const Analyzer& known, const Uniformity& uniformity)
    : analyse_([threads = threads_of(kernel), known, &uniformity,
                written = effects_of(kernel.body).writes](const Block& code) {
        const auto is_common = [&uniformity, written](const Expr& value) {
          // Another role may store to memory while `code` runs.
          const auto may_change = [&](const Expr& part) {
            return part->buffer && part->buffer->scope != Scope::local && written.has(part->buffer);
          };
          return !uniformity.varies(value) && !contains(value, may_change);
        };
        return Overlaps(code, threads, {}, known, is_common, Scope::global);
      }),
      overlaps_(analyse_(kernel.body)) {
  find_outer_loops(kernel.body, outer_loops_);
  for (const AccessSite& site : overlaps_.sites()) {
    // An address goes to a tensor map, or to code that orders itself.
    if (site.by != Op::address_of && site.by != Op::prefetch) sites_.emplace(site.stmt, &site);
  }
}

const AccessSite* TensorHazards::site_of(const Stmt& stmt, const Expr& access, Access how) const {
  for (auto [entry, end] = sites_.equal_range(stmt.get()); entry != end; ++entry) {
    if (entry->second->how == how && same(entry->second->original, access)) return entry->second;
  }
  return nullptr;
}

bool TensorHazards::may_meet(const AccessSite& earlier, const AccessSite& later) const {
  const bool are_scalar = earlier.collective == nullptr && later.collective == nullptr;
  const auto is_atomic = [](Op op) { return op == Op::atomic || op == Op::atomic_load || op == Op::atomic_store; };
  if ((are_scalar && earlier.stmt == later.stmt) || (is_atomic(earlier.by) && is_atomic(later.by))) return false;
  const auto [answer, is_new] = answers_.try_emplace({&earlier, &later});
  if (!is_new) return answer->second;
  const Overlap overlap = overlaps_.between(earlier, later);
  if (overlap != Overlap::unknown) return answer->second = overlap != Overlap::disjoint;
  return answer->second = !are_scalar && !are_apart_in_their_loop(earlier, later);
}

// A variable that is set before a loop is unknown to the kernel as a whole, but the same in all the loop's iterations.
bool TensorHazards::are_apart_in_their_loop(const AccessSite& earlier, const AccessSite& later) const {
  const auto loop = std::ranges::find_if(outer_loops_, [&](const Stmt& outer) {
    bool has_earlier = false;
    walk({outer}, [&](const Stmt& stmt) { has_earlier |= stmt.get() == earlier.stmt; });
    return has_earlier;
  });
  if (loop == outer_loops_.end()) return false;
  const Overlaps inside = analyse_({*loop});
  // Null unless the access stands in this loop and nowhere else.
  const auto twin_of = [&](const AccessSite& site) -> const AccessSite* {
    const auto is_twin = [&](const AccessSite& other) {
      return other.stmt == site.stmt && other.how == site.how && same(other.original, site.original);
    };
    const auto twin = std::ranges::find_if(inside.sites(), is_twin);
    return twin != inside.sites().end() && std::ranges::count_if(overlaps_.sites(), is_twin) == 1 ? &*twin : nullptr;
  };
  const AccessSite *first = twin_of(earlier), *second = twin_of(later);
  return first != nullptr && second != nullptr && inside.between(*first, *second) == Overlap::disjoint;
}

}  // namespace tw::gpu
