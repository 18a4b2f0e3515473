// Hand-written loops often give each thread its own elements of a shared tile, as in `S[i * 128 + tx] = ...`. To
// `insert_barriers` every trip of such a loop conflicts with the last, so those in which none does are marked.
#include <algorithm>

#include "analysis/exchanges.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "passes/threads/tensor_updates.h"

namespace tw::gpu {

Function find_private_loops(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& outside) {
    std::optional<Uniformity> uniformity;
    const auto is_shared = [](const Buffer& buffer) { return buffer->scope == Scope::shared; };
    Exprs in_collectives;  // the variables of loops that get no barriers anyway
    walk(kernel.body, [&](const Stmt& outer) {
      if (!is_collective(outer)) return;
      walk({outer}, [&](const Stmt& stmt) {
        if (const auto* loop = stmt.as<For>()) in_collectives.push_back(loop->var);
      });
    });
    Kernel result = kernel;
    result.body = rewrite_with_facts(kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) {
      if (stmt.as<For>() == nullptr || has_collective({stmt})) return Block{stmt};
      For loop = *stmt.as<For>();
      if (std::ranges::count(in_collectives, loop.var) != 0) return Block{stmt};
      const Effects effects = effects_of(stmt);
      const bool is_vector = loop.kind == LoopKind::vectorized;
      const auto exchange = [&] {
        if (!uniformity) uniformity.emplace(kernel);
        const Active active{ThreadSet(threads_at(kernel, known)), uniformity->everyone().rows};
        return find_exchange({stmt}, *uniformity, active, {}, known, 1, is_shared);
      };
      if (is_vector) {
        // Its iterations have no order, so threads can only meet in a tile that it both reads and writes.
        const bool updates =
            context.options.automatic_barriers && std::ranges::any_of(effects.writes, [&](const Buffer& buffer) {
              return is_shared(buffer) && effects.reads.has(buffer);
            });
        if (updates && exchange() == Exchange::possible) loop.kind = LoopKind::unrolled;
        if (loop.kind == LoopKind::vectorized) loop.attrs.set({attr::is_private, true});
        return Block{make_stmt(stmt.span(), std::move(loop))};
      }
      const bool allocates =
          std::ranges::any_of(allocations_in({stmt}), [&](const auto& entry) { return is_shared(entry.first); });
      if (std::ranges::none_of(effects.writes, is_shared) || effects.syncs || allocates ||
          !ordered_tensors({stmt}).empty() || exchange() != Exchange::none)
        return Block{stmt};
      loop.attrs.set({attr::is_private, true});
      return Block{make_stmt(stmt.span(), std::move(loop))};
    });
    return result;
  });
}

}  // namespace tw::gpu
