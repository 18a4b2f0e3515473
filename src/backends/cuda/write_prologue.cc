#include <algorithm>

#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {

Function write_prologue(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](const Kernel& kernel) {
    Block prologue, setup;
    Exprs maps;
    Block body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc == nullptr || !alloc->attrs.has(attr::arrivals)) return std::nullopt;
      prologue.push_back(stmt);
      int64_t index = 0;
      for (const int64_t count : alloc->attrs.integers(attr::arrivals)) {
        setup.push_back(make_call(stmt.span(), Op::mbarrier_init,
                                  {element_region(alloc->buffer, {make_int(index++)}), make_int(count)}));
      }
      return Block{};
    });
    Block uniforms;
    body = rewrite_exprs(body, [&](const Expr& expr) {
      const auto is_this = [&](const Expr& other) { return same(other, expr); };
      if (expr->op == Op::tensor_map && std::ranges::none_of(maps, is_this)) maps.push_back(expr);
      const bool is_of_thread =
          expr->op == Op::warp_uniform && !contains(expr, [&](const Expr& part) {
            return part->buffer || (part->op == Op::var && std::ranges::count(kernel.thread_vars, part) == 0);
          });
      if (!is_of_thread) return expr;
      auto found = std::ranges::find_if(uniforms, [&](const Stmt& let) { return is_this(let.as<Let>()->value); });
      if (found == uniforms.end())
        found = uniforms.insert(found, make_stmt({}, Let{make_var("warp", expr->type), expr}));
      return found->as<Let>()->var;
    });
    for (const Stmt& let : uniforms) {
      prologue.push_back(let);
      prologue.push_back(
          make_call({}, Op::assume, {ThreadRange{0, context.target.max_threads}.has(let.as<Let>()->var)}));
    }
    if (!setup.empty()) {
      setup.push_back(make_call({}, Op::fence_barrier_init));
      for (const Expr& map : maps) setup.push_back(make_call({}, Op::tma_prefetch_map, {map}));
      const Expr number = kernel.thread_vars[0] + kernel.thread_vars[1] + kernel.thread_vars[2];
      append(prologue, guarded({}, equal(number, 0), setup));
      append(prologue, kernel.attrs.has(attr::cluster)
                           ? Block{make_call({}, Op::cluster_arrive), make_call({}, Op::cluster_wait)}
                           : Block{make_call({}, Op::sync_threads)});
    }
    Kernel result = kernel;
    result.body = prologue;
    append(result.body, body);
    // Without a bound on the blocks, ptxas ignores requests to move registers.
    if (has_op(body, Op::set_max_registers) && !kernel.attrs.has(attr::min_blocks))
      result.attrs.set({attr::min_blocks, 1});
    return result;
  });
}

}  // namespace tw::cuda
