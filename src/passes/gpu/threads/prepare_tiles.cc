// Brings tile operations into the few forms that planning knows, by copying awkward operands through temporaries. Such
// a copy costs nothing where the layouts turn out to agree.
#include <algorithm>

#include "analysis/addressing.h"
#include "ir/reduction.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "passes/lower/expand_tiles.h"
#include "passes/views.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

// Longer axes of run-time extent are walked in chunks.
constexpr int64_t longest_padded_axis = 1024;

Ints static_extents(const Expr& region) {
  std::optional<Ints> extents = as_ints(region_extents(region));
  if (!extents) throw UserError({}, "this operation needs a part of {} whose size is static", region->buffer->name);
  return *std::move(extents);
}

// The statements around one operation, as its operands are replaced.
class Staging {
 public:
  explicit Staging(Span span) : span_(span) {}

  // The last `rank` axes of `region`, in a new buffer.
  Expr through(const Expr& region, Scope scope, size_t rank, Access access) {
    Ints shape = static_extents(region);
    shape.erase(shape.begin(), shape.end() - static_cast<int>(rank));
    const Buffer& buffer = region->buffer;
    const Attrs attrs = scope == Scope::shared ? Attrs{{attr::per_row, true}} : Attrs();
    Expr copy = whole_region(add_temporary(before_, span_, buffer->name + "_part", buffer->type, scope, shape, attrs));
    if (reads(access)) before_.push_back(make_copy_loop(span_, region, copy));
    if (writes(access)) after_.push_back(make_copy_loop(span_, copy, region));
    return copy;
  }

  Expr as_fragment(const Expr& region, size_t rank, Access access) {
    const Buffer& buffer = region->buffer;
    const bool fits =
        buffer->scope == Scope::fragment && !buffer->base && buffer->shape.size() == rank && is_whole(region);
    return fits ? region : through(region, Scope::fragment, rank, access);
  }

  Block around(const Block& middle) {
    append(before_, middle);
    append(before_, after_);
    return before_;
  }

 private:
  Span span_;
  Block before_, after_;
};

// The element of a reduction's destination for an element of its source.
Exprs reduced_element(const Expr& call, Exprs element) {
  const auto dim = static_cast<size_t>(call->attrs.integer(attr::dim));
  element[dim] = make_int(0);
  if (call->args[1]->args.size() < call->args[0]->args.size()) element.erase(element.begin() + static_cast<int>(dim));
  return element_at(call->args[1], element);
}

// Reduces into a fragment of our own, which takes whatever layout the source gives it.
Block prepare_reduce(Span span, const Expr& call) {
  const Buffer& destination = call->args[1]->buffer;
  Staging staging(span);
  const Expr source = staging.as_fragment(call->args[0], call->args[0]->buffer->shape.size(), Access::read);
  Ints shape = static_extents(source);
  shape[call->attrs.integer(attr::dim)] = 1;
  Block block;
  const Buffer total =
      add_temporary(block, span, destination->name + "_new", destination->type, Scope::fragment, shape);
  block.push_back(make_call(span, Op::reduce, {source, whole_region(total)}, call->attrs.with({attr::clear, true})));
  block.push_back(make_parallel(span, shape, [&](const Exprs& element) {
    const Exprs at = reduced_element(call, element);
    Expr value = make_load(total, element);
    if (!call->attrs.flag(attr::clear))
      value = Reduction(call->attrs, total->type).combine(make_load(destination, at), value);
    return Block{make_store(span, destination, at, value)};
  }));
  return staging.around(block);
}

Block prepare_gemm(Span span, const Expr& call) {
  Staging staging(span);
  Exprs args = call->args;
  for (size_t i = 0; i < args.size(); ++i) {
    if (args[i]->op != Op::region) continue;
    const Scope scope = args[i]->buffer->scope;
    if (scope == Scope::local) {
      throw UserError(span, "T.gemm cannot use the local buffer {}", args[i]->buffer->name)
          .hint("allocate it with T.alloc_fragment or T.alloc_shared");
    }
    if (scope == Scope::tensor) continue;
    if (i > 2 && call->attrs.has(attr::scale_blocks)) {
      if (scope != Scope::shared)
        args[i] = staging.through(args[i], Scope::shared, std::min<size_t>(args[i]->args.size() / 2, 2), Access::read);
    } else if (i >= 2 || scope == Scope::fragment) {
      args[i] = staging.as_fragment(args[i], 2, i == 2 ? Access::update : Access::read);
    } else if (scope == Scope::global) {
      args[i] = staging.through(args[i], Scope::shared, 2, Access::read);
    }
  }
  if (call->attrs.flag(attr::unawaited) && args[2] != call->args[2]) {
    // The accumulator is copied in and out, so neither this product nor an earlier one can stay in flight.
    Block block{make_call(span, Op::wgmma_wait, {make_int(0)})};
    append(block, staging.around({make_stmt(span, Eval{with_args(call, args)}), block[0]}));
    return block;
  }
  return staging.around({make_stmt(span, Eval{with_args(call, args)})});
}

Block prepare_scan(Span span, const Expr& call) {
  Staging staging(span);
  Exprs args = call->args;
  const auto stage = [&](const Expr& region, Access access) {
    const bool is_spread = region->buffer->scope == Scope::fragment;
    return is_spread ? staging.through(region, Scope::shared, region->args.size() / 2, access) : region;
  };
  const bool in_place = same(args[0], args[1]);
  args[0] = stage(args[0], in_place ? Access::update : Access::read);
  args[1] = in_place ? args[0] : stage(args[1], Access::write);
  return staging.around({make_stmt(span, Eval{with_args(call, args)})});
}

Block prepare_finalize(Span span, const Expr& call) {
  Block block{make_stmt(span, Eval{with_args(call, {call->args[0], call->args[0]})})};
  if (call->args[0]->buffer != call->args[1]->buffer)
    block.push_back(make_copy_loop(span, call->args[0], call->args[1]));
  return block;
}

std::optional<Block> prepare_op(const Stmt& stmt, const Analyzer& known) {
  const auto* eval = stmt.as<Eval>();
  if (eval == nullptr) return std::nullopt;
  const Expr& call = eval->call;
  switch (call->op) {
    case Op::reduce: return prepare_reduce(stmt.span(), call);
    case Op::gemm: return prepare_gemm(stmt.span(), call);
    case Op::scan: return prepare_scan(stmt.span(), call);
    case Op::reducer_finalize: return prepare_finalize(stmt.span(), call);
    default: break;
  }
  const bool is_bulk = call->op == Op::copy && (is_copy_between(call, Scope::global, Scope::shared) ||
                                                is_copy_between(call, Scope::shared, Scope::global));
  const bool adds_tile = call->op == Op::atomic_tile && call->args[1]->op == Op::region &&
                         is_copy_between(call, Scope::global, Scope::shared);
  // The user may count on which thread copies what, so nothing but threads may do it.
  const bool is_by_hand = call->op == Op::copy && call->args.size() > 2 && !call->attrs.flag(attr::unawaited);
  if ((is_bulk || adds_tile) && !is_by_hand && as_ints(region_extents(call->args[0]))) return std::nullopt;
  return expand_counted(stmt, known);
}

// The extent of a fragment's axis that `var` indexes, which it therefore cannot pass.
int64_t bound_from_fragments(const Parallel& loop, const Expr& var, int64_t bound) {
  walk_accesses(loop.body, [&](const Expr& access, Access, Op) {
    if (access->buffer->scope != Scope::fragment) return;
    for (size_t axis = 0; axis < access->buffer->shape.size(); ++axis) {
      if (access->args[axis] == var) bound = std::min(bound, static_shape(access->buffer)[axis]);
    }
  });
  return bound;
}

// A run-time extent is padded to a static one, or walked in static chunks by a serial loop outside.
Block with_static_extents(Span span, Parallel loop, const Analyzer& known, const Kernel& kernel) {
  Block lets;
  std::vector<For> chunk_loops;
  int64_t wanted = threads_at(kernel, known).count * 4;
  for (size_t axis = loop.vars.size(); axis-- > 0;) {
    const Expr var = loop.vars[axis];
    Expr extent = loop.extents[axis];
    if (!as_int(extent)) {
      constexpr int64_t unbounded = Interval().high;
      const int64_t of_fragments = bound_from_fragments(loop, var, unbounded);
      int64_t size = std::max<int64_t>(std::min(of_fragments, known.range(extent).high), 1);
      if (contains(extent, [](const Expr& part) { return part->op == Op::load; })) {
        lets.push_back(make_stmt(span, Let{make_var("extent", extent->type), extent}));
        extent = lets.back().as<Let>()->var;
      }
      loop.vars[axis] = make_var(var->text);
      Expr index = make_cast(var->type, loop.vars[axis]);
      if (size > longest_padded_axis && of_fragments == unbounded) {
        size = std::max<int64_t>(wanted, 1);
        chunk_loops.push_back({make_var(var->text + "_chunk", extent->type), (extent + (size - 1)) / size});
        index = make_cast(var->type, chunk_loops.back().var * size) + index;
      }
      loop.extents[axis] = make_int(size);
      loop.body = guarded(span, less(index, extent), substitute(loop.body, {{var, index}}));
    }
    wanted = ceil_div(wanted, std::max<int64_t>(*as_int(loop.extents[axis]), 1));
  }
  Block result{make_stmt(span, std::move(loop))};
  for (For& outer : chunk_loops) {
    outer.body = result;
    result = {make_stmt(span, outer)};
  }
  append(lets, result);
  return lets;
}

Exprs indices_in_base(const Buffer& view, const Exprs& indices) {
  return indices_at(element_offset(view, indices), view->base->shape);
}

bool is_plain_view(const Buffer& buffer) {
  return buffer->scope == Scope::fragment && buffer->base &&
         buffer->type.total_bits() == buffer->base->type.total_bits();
}

Expr reinterpreted(const Expr& value, DType type) {
  return value->type == type ? value : make_op(Op::reinterpret, type, {value});
}

// Neighbours in a fragment need not be neighbours in registers, so its vectors are taken lane by lane.
Expr scalar_fragment_access(const Expr& expr) {
  const Buffer& buffer = expr->buffer;
  if (!buffer || buffer->scope != Scope::fragment) return expr;
  if (expr->op == Op::load && expr->type.lanes > buffer->type.lanes) {
    Exprs lanes, at = expr->args;
    for (int lane = 0; lane < expr->type.lanes; ++lane, at.back() = at.back() + 1) {
      lanes.push_back(scalar_fragment_access(make_load(buffer, at)));
    }
    return make_op(Op::make_vector, expr->type, lanes);
  }
  if (!is_plain_view(buffer)) return expr;
  const Exprs at = indices_in_base(buffer, first_element(expr));
  return expr->op == Op::region ? element_region(buffer->base, at)
                                : reinterpreted(make_load(buffer->base, at), buffer->type);
}

Block scalar_fragment_store(Span span, const Store& store) {
  const Buffer& buffer = store.buffer;
  if (store.value->type.lanes > buffer->type.lanes) {
    const Expr vector = make_var("vector", store.value->type);
    Block block{make_stmt(span, Let{vector, store.value})};
    Exprs at = store.indices;
    for (int lane = 0; lane < vector->type.lanes; ++lane, at.back() = at.back() + 1) {
      append(block, scalar_fragment_store(
                        span, {buffer, at, make_op(Op::extract_lane, buffer->type, {vector, make_int(lane)})}));
    }
    return block;
  }
  if (!is_plain_view(buffer)) return {make_stmt(span, store)};
  return {make_stmt(span, Store{buffer->base, indices_in_base(buffer, store.indices),
                                reinterpreted(store.value, buffer->base->type)})};
}

std::optional<Block> prepare_scalars(const Stmt& original, const Analyzer& known, const Kernel& kernel) {
  const Span span = original.span();
  if (const auto* alloc = original.as<Alloc>(); alloc != nullptr && is_plain_view(alloc->buffer)) return Block{};
  if (const auto* loop = original.as<Parallel>(); loop != nullptr && !as_ints(loop->extents)) {
    return with_static_extents(span, *loop, known, kernel);
  }
  const Stmt stmt = map_operands(original, [](const Expr& operand) {
    return rewrite(operand, [](const Expr& expr) { return scalar_fragment_access(expr); });
  });
  const auto* store = stmt.as<Store>();
  return store != nullptr && store->buffer->scope == Scope::fragment ? scalar_fragment_store(span, *store)
                                                                     : Block{stmt};
}

}  // namespace

Function prepare_tiles(const Function& fn, PassContext& /*context*/) {
  const Function prepared = rewrite_in_kernels(
      fn, [](const Stmt& stmt, const Analyzer& known, const Kernel&) { return prepare_op(stmt, known); });
  return rewrite_in_kernels(prepared, [](const Stmt& stmt, const Analyzer& known, const Kernel& kernel) {
    return prepare_scalars(stmt, known, kernel);
  });
}

}  // namespace tw::gpu
