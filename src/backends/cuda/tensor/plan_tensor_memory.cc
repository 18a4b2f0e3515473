// Decides how each tile lies in tensor memory, the instruction of each gemm into one, and the shape of each copy. That
// shape gives the copy's fragment its layout, as an MMA gives one to its sums.
#include <algorithm>

#include "backends/cuda/passes.h"
#include "backends/cuda/tensor/tiles.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

using namespace gpu;

struct TileUses {
  BufferSet sums;
  BufferSet in_one_part;  // these must keep each row in one lane
};

TileUses find_uses(const Block& body) {
  TileUses found;
  walk(body, [&](const Stmt& stmt) {
    for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
      if (!in_tensor_memory(access)) return;
      const Buffer& buffer = access->buffer;
      const bool is_sum = by == Op::gemm && writes(how);
      const bool has_whole_rows = same(access->args.back(), buffer->shape.back());
      if (is_sum) found.sums.add(buffer);
      if (buffer->base || !has_whole_rows || (by != Op::tmem_copy && !is_sum) ||
          (is_sum && in_tensor_memory(stmt.as<Eval>()->call->args[0])))
        found.in_one_part.add(buffer);
    });
  });
  return found;
}

// Cut into parts, a tile of few rows fills all the lanes, and its MMAs use all of the tensor cores.
void organise(const Buffer& buffer, const TileUses& uses, bool is_paired, Attrs& attrs) {
  const Ints shape = static_shape(buffer);
  const int64_t rows = shape.end()[-2], width = shape.back();
  if (uses.sums.has(buffer)) attrs.set({attr::cell_bits, 32});
  const int64_t cell_bits = tile_of(buffer, attrs).cell_bits;
  if ((rows % 64 != 0 && rows != 32) || cell_bits > 32 || cell_bits < 8 || width * cell_bits % 32 != 0) {
    throw UserError(buffer->span, "{} is {} x {} of {}, which tensor memory cannot hold", buffer->name, rows, width,
                    buffer->type)
        .hint("give it 32 rows or a multiple of 64, each of whole words, and elements of 8 to 32 bits");
  }
  if (rows % tensor_lanes == 0) return;
  const bool must_be_cut = rows == 32 || (is_paired && uses.sums.has(buffer));
  const bool can_be_cut = !uses.in_one_part.has(buffer) && width * cell_bits % 128 == 0;
  if (must_be_cut && (!can_be_cut || (is_paired && rows == 32))) {
    throw UserError(buffer->span, "{} has too few rows to be used in this way", buffer->name)
        .hint("give it 128 rows, or use it only as a whole, and with both operands of its gemms in shared memory");
  }
  if (must_be_cut || (can_be_cut && (width == 64 || width == 128 || width == 256)))
    attrs.set({attr::parts, rows == 32 ? 4 : 2});
}

void check_view(const Buffer& view, const Attrs& allocation, const TileUses& uses) {
  const TensorTile base = tile_of(view->base, allocation), own = tile_of(view, allocation);
  const bool is_padded = uses.sums.has(view) && (view->base->type.bits != 32);
  if (is_padded || own.shape.end()[-2] != base.shape.end()[-2] ||
      own.shape.back() * view->type.total_bits() != base.shape.back() * view->base->type.total_bits() ||
      view->type.total_bits() > 32 || view->type.total_bits() < 8) {
    throw UserError(view->span, "{} shows {} with other rows, which tensor memory cannot do", view->name,
                    view->base->name)
        .hint("change only the dtype, and the last axis to match");
  }
}

class Planner {
 public:
  Planner(const Kernel& kernel, PassContext& context)
      : kernel_(kernel), context_(context), allocations_(allocations_in(kernel.body)) {}

  Block run(const Analyzer& outside) {
    const TileUses uses = find_uses(kernel_.body);
    walk(kernel_.body, [&](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc == nullptr || alloc->buffer->scope != Scope::tensor || alloc->attrs.flag(attr::internal)) return;
      Attrs& attrs = allocations_[storage(alloc->buffer)];
      if (alloc->buffer->base) return check_view(alloc->buffer, attrs, uses);
      organise(alloc->buffer, uses, kernel_.attrs.flag(attr::paired), attrs);
      if (alloc->buffer->type.bits == 32) attrs = attrs.without(attr::cell_bits);
    });
    const Block body =
        rewrite_with_facts(kernel_.body, outside, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
          if (const Expr copy = call_of(stmt, Op::tmem_copy)) return plan_copy(stmt.span(), copy, known);
          if (const Expr copy = call_of(stmt, Op::tmem_copy_scales)) check_scales(copy, known);
          return is_tensor_gemm(stmt) ? std::optional(plan_gemm(stmt.span(), stmt.as<Eval>()->call, known))
                                      : std::nullopt;
        });
    return with_allocations(body, allocations_);
  }

 private:
  TensorTile tile(const Buffer& buffer) { return tile_of(buffer, allocations_[storage(buffer)]); }

  static void check_inside(const Expr& region, const Analyzer& known) {
    const Exprs extents = region_extents(region);
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const Expr& start = region->args[axis];
      if (known.proves(less(start, 0)) || known.proves(less(region->buffer->shape[axis], start + extents[axis])))
        throw UserError({}, "this tile leaves {}, and tensor memory has no bounds", region->buffer->name);
    }
  }

  void check_scales(const Expr& copy, const Analyzer& known) {
    const Expr &source = copy->args[0], &destination = copy->args[1];
    const int64_t words = product(as_ints(region_extents(source)).value_or(Ints{0}));
    if (source->buffer->scope != Scope::shared || source->buffer->type.total_bits() != 32 || words == 0 ||
        words % tensor_lanes != 0 || !is_int(source->args.back(), words) ||
        !known.divisible(region_starts(source).back(), 4) || !known.divisible(source->buffer->shape.back(), 4) ||
        allocations_[storage(source->buffer)].flag(attr::user_layout))
      throw UserError({}, "{} must be a run of 32-bit words in shared memory, a multiple of 128 long",
                      source->buffer->name);
    if (!in_tensor_memory(destination) || destination->buffer->type.total_bits() != 32 ||
        tile(destination->buffer).band() != tensor_lanes || as_int(destination->args.back()) < words / 32)
      throw UserError({}, "{} must be 128 rows of {} words in tensor memory", destination->buffer->name, words / 32);
    check_inside(destination, known);
  }

  Block plan_gemm(Span span, const Expr& call, const Analyzer& known) {
    const Gemm gemm(call);
    const TensorTile sums = tile(gemm.c);
    const TensorGemm plan(gemm, sums, allocations_, known, context_.target);
    if (!plan.obstacle.empty()) throw UserError(span, "tcgen05 cannot do this gemm: {}", plan.obstacle);
    context_.chose(span, "gemm",
                   format("tcgen05 in pieces of {} x {}, into tensor memory",
                          sums.band() * (gemm.attrs.flag(attr::paired) ? 2 : 1), plan.columns));
    Block block;
    Exprs args = call->args;
    for (const auto& [i, span_bytes] : {std::pair(0, plan.a_span_bytes), std::pair(1, plan.b_span_bytes)}) {
      if (args[i]->buffer->scope == Scope::fragment) {
        args[i] = whole_region(add_shared_twin(block, span, args[i]->buffer));
        // If its MMAs get a role of their own, they read it for longer than the planner of loads can see.
        allocations_[args[i]->buffer] = block.back().as<Alloc>()->attrs.with({attr::lifetime, "always"});
        block.push_back(make_copy_loop(span, call->args[i], args[i]));
      }
      Attrs& attrs = allocations_[storage(args[i]->buffer)];
      if (span_bytes != 0) attrs.set({attr::swizzle_bytes, span_bytes});
    }
    const ThreadRange threads = threads_at(kernel_, known);
    block.push_back(make_call(span, Op::gemm, args,
                              call->attrs.with({attr::unit, "tcgen05"})
                                  .with({attr::n, plan.columns})
                                  .with({attr::warps, Ints{1, 1, threads.first, threads.count}})));
    return block;
  }

  Block plan_copy(Span span, const Expr& call, const Analyzer& known) {
    const bool loads = in_tensor_memory(call->args[0]);
    const Expr& region = call->args[loads ? 0 : 1];
    const Buffer& fragment = call->args[loads ? 1 : 0]->buffer;
    const TensorTile place = tile(region->buffer);
    const ThreadRange threads = threads_at(kernel_, known);
    if (!threads.made_of(warpgroup_threads)) {
      throw UserError(span, "a copy of {} needs whole groups of 128 threads, but threads {} to {} reach it",
                      region->buffer->name, threads.first, threads.end() - 1)
          .hint("each warp of a group reaches a quarter of tensor memory");
    }
    check_inside(region, known);
    const Ints shape = static_shape(fragment);
    const Exprs start = region_starts(region);
    const bool is_aligned = shape.end()[-2] % place.band() == 0 && known.divisible(start.end()[-2], place.band()) &&
                            known.divisible(start.back(), 32 / place.cell_bits);
    const std::vector<TensorAccess> ways = is_aligned ? place.accesses(shape, threads) : std::vector<TensorAccess>();
    if (ways.empty()) {
      throw UserError(span, "this part of {} cannot be copied", region->buffer->name)
          .hint("copy multiples of {} rows and of 32 bytes, from such a place", place.band());
    }

    Attrs& attrs = allocations_[fragment];
    const bool is_ours = allocations_[storage(region->buffer)].flag(attr::internal);
    const auto given =
        attrs.has(attr::layout) ? std::ranges::find(ways, layout_of(attrs), &TensorAccess::layout) : ways.end();
    // Other passes know the layout of mma.sync best, and users expect a row in each thread.
    const Fragment& layout = (given != ways.end() ? *given : is_ours ? ways.back() : ways.front()).layout;
    const Ints& holders = attrs.integers(attr::threads);
    const bool accepts =
        attrs.has(attr::layout) ? given != ways.end() : ThreadRange{holders[0], holders[1]}.contains(layout.threads());
    const bool is_padded = place.cell_bits != fragment->type.total_bits();
    if (accepts) attrs.set(layout_attr(layout));
    if (accepts && !is_padded) return {make_stmt(span, Eval{call})};

    Block block;
    const Buffer words =
        add_fragment(block, span, fragment->name + "_words", is_padded ? dtype::u32 : fragment->type, layout);
    const Stmt conversion = make_parallel(span, shape, [&](const Exprs& at) {
      Expr value = make_load(loads ? words : fragment, at);
      if (is_padded) {
        value = loads ? make_op(Op::reinterpret, fragment->type, {make_cast(dtype::u16, value)})
                      : make_op(Op::reinterpret, dtype::u16, {value});
      }
      return Block{make_store(span, loads ? fragment : words, at, value)};
    });
    const Expr own = whole_region(words);
    append(block, loads ? Block{make_call(span, Op::tmem_copy, {region, own}), conversion}
                        : Block{conversion, make_call(span, Op::tmem_copy, {own, region})});
    return block;
  }

  const Kernel& kernel_;
  PassContext& context_;
  Allocations allocations_;
};

BufferSet shared_inputs_in_flight(const Block& block) {
  BufferSet found;
  walk(block, [&](const Stmt& stmt) {
    if (!(is_tensor_gemm(stmt) && attrs_of(stmt).flag(attr::unawaited)) && !call_of(stmt, Op::tmem_copy_scales)) return;
    for (const Buffer& buffer : effects_of(stmt).reads) {
      if (buffer->scope == Scope::shared) found.add(buffer);
    }
  });
  return found;
}

// The user's MMAs read their tiles until a wait on the barrier of the next arrival. After a loop or a role, only a
// later barrier may tell that the last of them has ended, so the tiles keep their storage until the next such wait.
Block with_ends_of_mmas(const Block& body) {
  BufferSet awaited, open;
  walk(body, [&](const Stmt& stmt) {
    if (const Expr wait = call_of(stmt, Op::mbarrier_wait)) awaited.add(wait->args[0]->buffer);
  });
  std::unordered_map<Buffer, BufferSet> announced;
  walk(body, [&](const Stmt& stmt) {
    if (stmt.as<Eval>() != nullptr) open.add(shared_inputs_in_flight({stmt}));
    if (const Expr arrive = call_of(stmt, Op::mma_arrive); arrive && awaited.has(arrive->args[0]->buffer))
      announced[storage(arrive->args[0]->buffer)].add(std::exchange(open, {}));
  });

  Block result;
  for (const Stmt& outer : body) {
    bool waits = false;
    append(result, rewrite({outer}, [&](const Stmt& stmt) -> std::optional<Block> {
             const Expr wait = call_of(stmt, Op::mbarrier_wait);
             const auto tiles = wait ? announced.find(storage(wait->args[0]->buffer)) : announced.end();
             if (tiles == announced.end()) return std::nullopt;
             waits = true;
             Block block{stmt};
             for (const Buffer& tile : tiles->second) block.push_back(make_async_done(stmt.span(), tile, Access::read));
             return block;
           }));
    for (const Buffer& tile : waits ? std::exchange(open, {}) : BufferSet())
      result.push_back(make_async_done(outer.span(), tile, Access::none));
    open.add(shared_inputs_in_flight({outer}));
  }
  return with_allocations_first(result, shared_inputs_in_flight(body));
}

}  // namespace

Function plan_tensor_memory(const Function& fn, PassContext& context) {
  if (!context.target.has_tensor_memory) return fn;
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    Kernel result = kernel;
    result.body = with_ends_of_mmas(Planner(kernel, context).run(known));
    return result;
  });
}

}  // namespace tw::cuda
