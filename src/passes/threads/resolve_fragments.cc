// A fragment is one tile for the threads that use it. Programs also use that name in three other ways:
//
//     with ws(0): gemm(a0, b, c)     Roles that each work on `c` get a fragment each.
//     with ws(1): gemm(a1, b, c)
//
//     if tx == 0: f[5] = 100         A store that some threads make for the others needs a single copy, so `f` moves
//     copy(f, Y)                     to shared memory.
//
//     total[0] += X[tx]              All threads store to one element, each its own value. As in TileLang, each then
//                                    has its own `total`.
#include <algorithm>

#include "analysis/overlap.h"
#include "analysis/threads.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "passes/lower/expand_tiles.h"
#include "passes/temporaries.h"
#include "support/format.h"

namespace tw {
namespace {

std::vector<Buffer> fragments_in(const Block& block) {
  std::vector<Buffer> result;
  walk(block, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc != nullptr && alloc->buffer->scope == Scope::fragment && !alloc->buffer->base)
      result.push_back(alloc->buffer);
  });
  return result;
}

// A statement, or just the header of one that has tile operations inside.
struct Use {
  ThreadSet threads;
  Effects effects;
  bool is_header = false;

  // Whether it can be repeated for a second copy of `fragment`.
  bool only_changes(const Buffer& fragment) const {
    return !is_header && !effects.is_fence() && effects.escapes.empty() && effects.defines.empty() &&
           effects.writes.size() == 1 && effects.writes.has(fragment);
  }
};

Effects effects_of_header(const Stmt& stmt) {
  return effects_of(map_blocks(stmt, [](const Block&) { return Block{}; }));
}

// The disjoint sets of threads that should each have their own `fragment`; fewer than two if it is one tile.
std::vector<ThreadSet> roles_of(const Buffer& fragment, std::vector<Use> uses) {
  std::erase_if(uses, [&](const Use& use) { return !use.effects.touches(fragment); });
  std::vector<ThreadSet> sets, roles;
  for (const Use& use : uses) {
    if (std::ranges::count(sets, use.threads) == 0) sets.push_back(use.threads);
  }
  const auto serves_several = [&](const Use& use) {
    return use.only_changes(fragment) && std::ranges::any_of(sets, [&](const ThreadSet& a) {
             return use.threads.contains(a) && std::ranges::any_of(sets, [&](const ThreadSet& b) {
                      return use.threads.contains(b) && !a.overlaps(b);
                    });
           });
  };
  const bool has_common_start = std::erase_if(uses, serves_several) > 0;
  for (const Use& use : uses) {
    ThreadBits members = use.threads.members();
    std::erase_if(roles, [&](const ThreadSet& role) {
      if (role.overlaps(use.threads)) members |= role.members();
      return role.overlaps(use.threads);
    });
    roles.emplace_back(members);
  }
  // After a common start, a role that only updates the fragment is handing it to another.
  const bool are_separate = std::ranges::all_of(roles, [&](const ThreadSet& role) {
    bool writes = false, has_result = !has_common_start;
    for (const Use& use : uses) {
      if (!role.contains(use.threads)) continue;
      writes |= use.effects.writes.has(fragment);
      has_result |= use.effects.reads.has(fragment) && !use.only_changes(fragment);
    }
    return writes && has_result;
  });
  return are_separate ? roles : std::vector<ThreadSet>();
}

class RoleSplitter {
 public:
  RoleSplitter(const Kernel& kernel, const Uniformity& uniformity) : kernel_(kernel), uniformity_(uniformity) {}

  Block run() {
    std::vector<Use> uses;
    walk_with_threads(kernel_.body, uniformity_, uniformity_.everyone(), [&](const Stmt& stmt, const Active& active) {
      if (stmt.as<Alloc>() != nullptr || active.threads.count() == 0) return false;
      const bool is_whole = is_one_team(stmt);
      uses.push_back({active.threads, is_whole ? effects_of(stmt) : effects_of_header(stmt), !is_whole});
      return !is_whole;
    });
    Replacements all;
    for (const Buffer& fragment : fragments_in(kernel_.body)) {
      const std::vector<ThreadSet> roles = roles_of(fragment, uses);
      if (roles.size() < 2) continue;
      for (const ThreadSet& role : roles) {
        const Copy& copy = copies_.emplace_back(Copy{role, with_views(kernel_.body, fragment, [](BufferNode&) {})});
        all.insert(all.end(), copy.buffers.begin(), copy.buffers.end());
      }
    }
    return all.empty() ? kernel_.body : replace_allocations(visit(kernel_.body, uniformity_.everyone()), all);
  }

 private:
  struct Copy {
    ThreadSet threads;
    Replacements buffers;

    Stmt applied_to(Stmt stmt) const {
      for (const auto& [old, replacement] : buffers) stmt = replace_buffer({stmt}, old, replacement).front();
      return stmt;
    }
  };

  Block visit(const Block& block, const Active& outer) const {
    return rewrite_with_threads(block, uniformity_, outer, [&](const Stmt& stmt, const Active& active) {
      Stmt result = stmt;
      if (!is_one_team(stmt)) {
        result =
            map_blocks(stmt, [&](const Block& inner) { return visit(inner, uniformity_.inside(active, stmt, inner)); });
      }
      if (active.threads.count() == 0 && stmt.as<Alloc>() == nullptr) return Block{};
      for (const Copy& copy : copies_) {
        if (copy.threads.contains(active.threads)) result = copy.applied_to(result);
      }
      // What still names the fragment is for several roles.
      Block repeated;
      for (const Copy& copy : is_one_team(stmt) ? copies_ : std::vector<Copy>()) {
        const bool is_for_copy = call_of(result, Op::annotate_fragment) ||
                                 (copy.threads.overlaps(active.threads) && stmt.as<Alloc>() == nullptr &&
                                  effects_of(result).writes.has(copy.buffers.front().first));
        if (const Stmt own = is_for_copy ? copy.applied_to(result) : result; own != result) repeated.push_back(own);
      }
      return repeated.empty() ? Block{result} : repeated;
    });
  }

  const Kernel& kernel_;
  const Uniformity& uniformity_;
  std::vector<Copy> copies_;
};

// What scalar code does to the fragments of a kernel.
class ScalarStores {
 public:
  ScalarStores(const Kernel& kernel, const Uniformity& uniformity, const Analyzer& known)
      : kernel_(kernel), uniformity_(uniformity), known_(known) {
    visit(kernel.body, uniformity.everyone(), {});
  }

  bool needs_one_copy(const Buffer& fragment) const {
    return !own_values_.has(fragment) && std::ranges::any_of(stores_, [&](const Write& write) {
      return write.fragment == fragment && std::ranges::any_of(loads_, [&](const Read& read) {
               return read.fragment == fragment && (read.is_collective || write.has_one_writer) &&
                      (write.is_partial || !write.threads.contains(read.threads));
             });
    });
  }
  bool differs_by_thread(const Buffer& fragment) const { return differing_.has(fragment); }

 private:
  struct Write {
    Buffer fragment;
    ThreadSet threads;
    bool is_partial;      // not all of those threads store to the element
    bool has_one_writer;  // for each element
  };
  // Of a fragment whose copies may have come to differ.
  struct Read {
    Buffer fragment;
    ThreadSet threads;
    bool is_collective;
  };

  void visit(const Block& block, const Active& outer, const Exprs& conditions) {
    walk_with_threads(block, uniformity_, outer, [&](const Stmt& stmt, const Active& active) {
      const bool is_scalar =
          !active.guard.has(Dependence::iteration) &&
          (!is_collective(stmt) || (stmt.as<Eval>() != nullptr && moves_one_element(stmt.as<Eval>()->call)));
      for_each_access(stmt, [&](const Expr& access, Access how, Op) {
        if (access->buffer->scope != Scope::fragment) return;
        if (reads(how)) note_load(stmt, access, active, !is_scalar);
        if (writes(how) && is_scalar) note_store(stmt, access, active, conditions);
      });
      for_each_block(stmt, [&](const Block& inner) {
        if (!inner.empty())
          visit(inner, uniformity_.inside(active, stmt, inner), conditions_inside(conditions, stmt, inner));
      });
      return false;
    });
  }

  void note_load(const Stmt& stmt, const Expr& access, const Active& active, bool is_collective) {
    const Dependence value = uniformity_.of(access, stmt, active);
    if (value.evident.any()) loads_.push_back({storage(access->buffer), active.threads, is_collective});
    if (!is_collective && value.changes.any() && written_apart_.has(access->buffer)) differing_.add(access->buffer);
  }

  // Whether threads store different values for a reason other than a fragment that may yet get a single copy.
  bool is_own_value(const Stmt& stmt, const Active& active) const {
    bool found = false;
    for_each_operand(stmt, [&](const Expr& operand) {
      const Expr rest = rewrite(operand, [&](const Expr& part) {
        const bool is_open = part->buffer && part->buffer->scope == Scope::fragment && !own_values_.has(part->buffer);
        return is_open ? make_op(Op::make_vector, part->type, part->args) : part;
      });
      found |= uniformity_.of(rest, stmt, active).differs(active.threads);
    });
    return found;
  }

  void note_store(const Stmt& stmt, const Expr& access, const Active& active, const Exprs& conditions) {
    const ThreadSet& threads = active.threads;
    Dependence place;
    for (const Expr& index : first_element(access)) place |= uniformity_.of(index, stmt, active);
    const bool is_guarded = active.guard.differs(threads), has_own_place = place.differs(threads);
    Overlap overlap = threads.count() > 1 ? Overlap::certain : Overlap::disjoint;
    if (threads.count() > 1 && (is_guarded || has_own_place)) {
      const Overlaps overlaps({stmt}, {{kernel_.thread_vars[0], threads.hull().first, threads.hull().count}},
                              conditions, known_,
                              [&](const Expr& value) { return !uniformity_.of(value).differs(threads); });
      const auto write =
          std::ranges::find_if(overlaps.sites(), [](const AccessSite& site) { return writes(site.how); });
      overlap = overlaps.between(*write, *write);
    }
    const bool differs = uniformity_.of_operands(stmt, active).differs(threads);
    if (!is_guarded && overlap >= Overlap::conditional && is_own_value(stmt, active)) own_values_.add(access->buffer);
    if (overlap != Overlap::disjoint && (differs || is_guarded)) differing_.add(access->buffer);
    if (threads != uniformity_.everyone().threads) written_apart_.add(access->buffer);
    const bool is_partial = active.guard.evidently_differs(threads) || place.evidently_differs(threads);
    stores_.push_back({storage(access->buffer), threads, is_partial, overlap == Overlap::disjoint});
  }

  const Kernel& kernel_;
  const Uniformity& uniformity_;
  const Analyzer& known_;
  std::vector<Write> stores_;
  std::vector<Read> loads_;
  BufferSet own_values_, differing_, written_apart_;
};

}  // namespace

Function resolve_fragments(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](Kernel kernel, const Analyzer& known) {
    if (!tells_threads_apart(kernel) || fragments_in(kernel.body).empty()) return kernel;
    Uniformity uniformity(kernel, Uniformity::Collectives::unchecked);
    if (Block body = RoleSplitter(kernel, uniformity).run(); body != kernel.body) {
      kernel.body = std::move(body);
      uniformity = Uniformity(kernel, Uniformity::Collectives::unchecked);
    }
    const BufferSet pointed_at = effects_of(kernel.body).escapes;
    // What is computed from a fragment that has moved no longer differs between threads.
    for (bool has_moved = true; has_moved;) {
      const ScalarStores stores(kernel, uniformity, known);
      const std::vector<Buffer> fragments = fragments_in(kernel.body);
      has_moved = false;
      for (const Buffer& fragment : fragments) {
        if (pointed_at.has(fragment) || !stores.needs_one_copy(fragment)) continue;
        context.declined(fragment->span, "layout",
                         format("{} lives in shared memory: some threads store to it for the others", fragment->name));
        kernel.body = with_fragment_in(kernel.body, fragment, Scope::shared);
        has_moved = true;
      }
      if (has_moved) uniformity = Uniformity(kernel, Uniformity::Collectives::unchecked);
      for (const Buffer& fragment : fragments) {
        if (!has_moved && stores.differs_by_thread(fragment))
          kernel.body = replace_allocations(kernel.body, {{fragment, fragment}}, {{attr::per_thread, true}});
      }
    }
    return kernel;
  });
}

}  // namespace tw
