// Two warpgroups that share a gemm of 64 rows each read all of A from shared memory, and with few columns that takes
// longer than the multiplying. They must also meet for each reduction along a row. So the first does such a gemm alone,
// with all the work on its result, as in the scores and the softmax of latent attention. Both still share the others.
//
// The tensor cores then idle while the first works on the result, so the second must not hold it up: the first starts
// its next gemm while the second still runs its part of the last one.
#include <algorithm>

#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/thread_use.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t team_rows = 64, most_columns = 64, least_depth = 256;

BufferSet fragments_in(const Stmt& stmt) {
  BufferSet found;
  walk_accesses({stmt}, [&](const Expr& access, Access, Op) {
    if (access->buffer->scope == Scope::fragment) found.add(storage(access->buffer));
  });
  return found;
}

// The first gemm of a pipelined loop that one warpgroup does quicker than two.
std::optional<Stmt> find_narrow_gemm(const Kernel& kernel, const Target& target) {
  std::optional<Stmt> found;
  walk(kernel.body, [&](const Stmt& loop) {
    for (const Stmt& stmt : stages_of(loop) > 0 ? loop.as<For>()->body : Block{}) {
      if (found || !call_of(stmt, Op::gemm)) continue;
      const Gemm gemm(stmt.as<Eval>()->call);
      if (gemm.m == team_rows && gemm.n <= most_columns && gemm.k >= least_depth && !gemm.a.in_registers() &&
          !gemm.b.in_registers() && warpgroup_instruction(gemm.types(), target))
        found = stmt;
    }
  });
  return found;
}

// The fragments that the first warpgroup then holds: `result`, and all that meet it in a statement, apart from the
// other accumulators. Those may only read short vectors of it. Empty if the work does not divide so.
BufferSet narrow_fragments(const Kernel& kernel, const Buffer& result, BufferSet& wide) {
  Block statements;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (is_collective(stmt)) statements.push_back(stmt);
    if (const Expr call = call_of(stmt, Op::gemm); call && Gemm(call).c != result) wide.add(fragments_in(stmt));
  });
  BufferSet narrow;
  narrow.add(result);
  for (size_t known = 0; known != narrow.size();) {
    known = narrow.size();
    for (const Stmt& stmt : statements) {
      if (const BufferSet used = fragments_in(stmt); used.meets(narrow) && !used.meets(wide)) narrow.add(used);
    }
  }
  const auto stays_apart = [&](const Stmt& stmt) {
    const BufferSet used = fragments_in(stmt);
    const auto is_tile = [&](const Buffer& buffer) {
      return narrow.has(buffer) && product(static_shape(buffer)) > team_rows;
    };
    return !used.meets(wide) || (!effects_of(stmt).writes.meets(narrow) && std::ranges::none_of(used, is_tile));
  };
  return !wide.empty() && std::ranges::all_of(statements, stays_apart) ? narrow : BufferSet();
}

bool is_narrow(const Stmt& stmt, const BufferSet& narrow, const BufferSet& wide) {
  const BufferSet used = is_collective(stmt) ? fragments_in(stmt) : BufferSet();
  return used.meets(narrow) && !used.meets(wide);
}

// Narrow work in registers that the rest of the iteration does not need, such as a running sum, goes to its end. There
// it overlaps the last gemm.
Block with_idle_work_last(const Block& body, const BufferSet& narrow, const BufferSet& wide) {
  Block needed, last;
  for (auto stmt = body.rbegin(); stmt != body.rend(); ++stmt) {
    const Effects effects = effects_of(*stmt);
    const auto is_narrow_fragment = [&](const Buffer& buffer) { return narrow.has(buffer); };
    const bool can_wait = is_narrow(*stmt, narrow, wide) && std::ranges::all_of(effects.reads, is_narrow_fragment) &&
                          std::ranges::all_of(effects.writes, is_narrow_fragment) && !effects_of(needed).is_fence() &&
                          !conflict(effects, effects_of(needed));
    Block& part = can_wait ? last : needed;
    part.insert(part.begin(), *stmt);
  }
  append(needed, last);
  return needed;
}

Block in_first_group(const Block& block, const BufferSet& narrow, const BufferSet& wide, const Expr& is_member) {
  Block result, run;
  const auto end_run = [&] {
    if (!run.empty()) result.push_back(make_stmt(run[0].span(), If{is_member, run, {}}));
    run.clear();
  };
  for (const Stmt& stmt : block) {
    const auto* alloc = stmt.as<Alloc>();
    if (is_narrow(stmt, narrow, wide)) {
      run.push_back(stmt);
      // The barrier that guards the tiles which the rest writes then stands after the gemm, and not before it.
      if (has_op(run, Op::gemm) && !call_of(stmt, Op::gemm)) end_run();
      continue;
    }
    if (alloc == nullptr || !narrow.has(alloc->buffer)) end_run();
    const auto inside = [&](const Block& inner) {
      return in_first_group(stages_of(stmt) > 0 ? with_idle_work_last(inner, narrow, wide) : inner, narrow, wide,
                            is_member);
    };
    result.push_back(is_collective(stmt) ? stmt : map_blocks(stmt, inside));
  }
  end_run();
  return result;
}

}  // namespace

Function narrow_teams(const Function& fn, PassContext& context) {
  if (!context.target.has_wgmma || !context.options.wgmma || !context.options.narrow_teams ||
      !context.options.automatic_barriers || !context.options.warp_specialization)
    return fn;
  return rewrite_kernels(fn, [&](Kernel kernel) {
    const bool has_two_groups = kernel.threads == std::array<int64_t, 3>{2 * warpgroup_threads, 1, 1};
    const std::optional<Stmt> gemm = has_two_groups ? find_narrow_gemm(kernel, context.target) : std::nullopt;
    if (!gemm || sees_threads(kernel)) return kernel;
    const Buffer result = Gemm(gemm->as<Eval>()->call).c;
    BufferSet wide;
    const BufferSet narrow = narrow_fragments(kernel, result, wide);
    if (narrow.empty()) return kernel;
    context.chose(gemm->span(), "threads",
                  format("one warpgroup computes {} and all that follows from it", result->name));
    kernel.body = in_first_group(kernel.body, narrow, wide, less(kernel.thread_vars[0], warpgroup_threads));
    return kernel;
  });
}

}  // namespace tw::cuda
