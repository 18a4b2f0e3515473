#include <algorithm>

#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

Block meeting(const Kernel& kernel) {
  return kernel.attrs.has(attr::cluster) ? Block{make_call({}, Op::cluster_arrive), make_call({}, Op::cluster_wait)}
                                         : Block{make_call({}, Op::sync_threads)};
}

}  // namespace

Function write_prologue(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](const Kernel& kernel) {
    Block prologue, setup;
    Exprs maps;
    Block allocation;  // of tensor memory, whose tiles become offsets from its first column
    Expr first_column;
    const Expr tensor_base = make_var("tensor_memory", dtype::u32);
    Block body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* alloc = stmt.as<Alloc>();
      if (const Expr call = call_of(stmt, Op::tcgen05_alloc)) {
        first_column = make_load(call->args[0]->buffer, {make_int(0)});
        allocation = guarded({}, less(kernel.thread_vars[0], 32), {stmt});
        return Block{};
      }
      if (alloc != nullptr && alloc->buffer->scope == Scope::tensor) return Block{};
      if (alloc != nullptr && alloc->attrs.has(attr::first_column)) return prologue.push_back(stmt), Block{};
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
      if (expr->op == Op::tmem_address) return tensor_base + make_cast(dtype::u32, expr->args[1]);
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
    }
    // Two blocks allocate together, so each must know that the other has started.
    if (first_column && kernel.attrs.flag(attr::paired)) append(prologue, meeting(kernel));
    append(prologue, allocation);
    if (!setup.empty() || first_column) append(prologue, meeting(kernel));
    if (first_column) prologue.push_back(make_stmt({}, Let{tensor_base, first_column}));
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
