// While one block waits for its loads, a multiprocessor runs another. A grid too small to give it two leaves it idle,
// and leaves its shared memory unused. There, a T.Pipelined loop of products that does not say how many stages it wants
// gets two, and what its parallel loops read of a tensor is first copied to a tile, so that it can run ahead as well.
#include <algorithm>

#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/addressing.h"
#include "passes/gpu/loaded_tiles.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t stages = 2, fewest_trips = 4, multiprocessors = 132;

// The box that `load` reads in `loop`, if the loop's axes step along the tensor's, in order and up to its last.
Expr box_read_by(const Expr& load, const Parallel& loop, const Analyzer& known) {
  Exprs starts, extents;
  size_t next = 0;
  for (const Expr& index : load->args) {
    const std::optional<Analyzer::Affine> form = known.affine(index, loop.vars);
    if (!form || !is_stable(form->rest)) return {};
    Ints expected(loop.vars.size(), 0);
    const bool moves = form->coefficients != expected;
    if (moves && next < expected.size()) expected[next] = 1;
    if (form->coefficients != expected) return {};
    starts.push_back(form->rest);
    extents.push_back(moves ? loop.extents[next++] : make_int(1));
  }
  return next == loop.vars.size() && !is_int(extents.back(), 1) ? make_region(load->buffer, starts, extents) : Expr();
}

// `stmt`, after copies of the boxes that it is sure to read from the tensors that `is_fixed` accepts.
Block with_loads_apart(const Stmt& stmt, const Analyzer& known, FunctionRef<bool(const Buffer&)> is_fixed) {
  const auto* loop = stmt.as<Parallel>();
  const auto is_store = [](const Stmt& part) { return part.as<Store>() != nullptr; };
  const auto chooses = [](const Expr& expr) { return expr->op == Op::select || expr->type.is_bool(); };
  if (loop == nullptr || loop->vars.size() < 2 || !as_ints(loop->extents) || loaded_buffer(stmt) ||
      !std::ranges::all_of(loop->body, is_store) || contains_expr(loop->body, chooses))
    return {stmt};
  Block result;
  const Block changed = rewrite_accesses({stmt}, [&](const Expr& access, bool stored) {
    const Buffer& tensor = access->buffer;
    if (stored || access->op != Op::load || access->type.lanes > 1 || access->type.bits < 8 || !is_fixed(tensor))
      return access;
    const Expr box = box_read_by(access, *loop, known);
    if (!box) return access;
    const Buffer tile = add_temporary(result, stmt.span(), tensor->name + "_tile", tensor->type, Scope::shared,
                                      *as_ints(loop->extents));
    result.push_back(make_call(stmt.span(), Op::copy, {box, whole_region(tile)}));
    return make_load(tile, loop->vars);
  });
  append(result, changed);
  return result;
}

int64_t shared_bytes_in(const Block& block) {
  int64_t bytes = 0;
  for (const auto& [buffer, attrs] : allocations_in(block))
    bytes += buffer->scope == Scope::shared && !buffer->base && as_ints(buffer->shape) ? size_bytes(buffer) : 0;
  return bytes;
}

// A loop may have to reach the fragments that it reads and writes through shared memory.
int64_t room_for_two_fragments(const Block& block) {
  Ints sizes{0, 0};
  for (const auto& [buffer, attrs] : allocations_in(block)) {
    if (buffer->scope == Scope::fragment && !buffer->base) sizes.push_back(size_bytes(buffer));
  }
  std::ranges::sort(sizes, std::greater());
  return sizes[0] + sizes[1];
}

bool is_open(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return loop != nullptr && loop->kind == LoopKind::pipelined && !loop->attrs.has("stages") && stages_of(stmt) == 0 &&
         as_int(loop->extent).value_or(fewest_trips) >= fewest_trips && has_op(loop->body, Op::gemm);
}

}  // namespace

Function choose_stages(const Function& fn, PassContext& context) {
  if (!context.options.async_copy || !context.options.automatic_barriers) return fn;
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& outside) {
    Span span;
    bool has_open_loop = false, is_scheduled = kernel.attrs.flag("hand_scheduled");
    walk(kernel.body, [&](const Stmt& stmt) {
      is_scheduled |= stages_of(stmt) > 0;
      if (is_open(stmt)) has_open_loop = true, span = stmt.span();
    });
    if (!has_open_loop || is_scheduled || has_op(kernel.body, Op::cp_async_commit)) return kernel;
    const std::optional<Ints> grid = as_ints(Exprs(kernel.grid.begin(), kernel.grid.end()));
    if (!grid || product(*grid) > multiprocessors) {
      context.declined(span, "pipeline",
                       "no stages: other blocks may need the shared memory; num_stages asks for them");
      return kernel;
    }

    const Effects effects = effects_of(kernel.body);
    const auto is_fixed = [&](const Buffer& buffer) {
      return buffer->scope == Scope::global && addresses.is_aligned(buffer) && !addresses.may_change(buffer, effects);
    };
    Kernel result = kernel;
    result.body = rewrite_with_facts(kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) {
      const auto is_staged = [](const Stmt& inner) { return stages_of(inner) > 0; };
      if (!is_open(stmt) || any_stmt({stmt}, is_staged)) return std::optional<Block>();
      For loop = *stmt.as<For>();
      const Analyzer inside = known.inside(stmt, stmt.as<For>()->body);
      loop.attrs.set({"stages", stages});
      loop.body.clear();
      for (const Stmt& part : stmt.as<For>()->body) append(loop.body, with_loads_apart(part, inside, is_fixed));
      return std::optional(Block{make_stmt(stmt.span(), loop)});
    });
    // Later passes give up stages that do not fit, but could not take back our tiles.
    const int64_t bytes = shared_bytes_in(result.body), most = context.target.shared_bytes_per_block;
    const bool has_our_tiles = bytes > shared_bytes_in(kernel.body);
    if (bytes > most * 2 / 3 || (has_our_tiles && bytes + room_for_two_fragments(kernel.body) > most)) {
      context.declined(span, "pipeline", "no stages: shared memory is nearly full");
      return kernel;
    }
    context.chose(span, "pipeline", format("{} stages, since each block has a multiprocessor to itself", stages));
    return result;
  });
}

}  // namespace tw::cuda
