#include "backends/cuda/copy/tma.h"

#include <algorithm>

#include "backends/cuda/mma/gemm.h"
#include "ir/visit.h"
#include "layout/swizzle.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

constexpr int64_t longest_side = 256, most_boxes = 64, far_outside = -(int64_t{1} << 30);

// Whether an index keeps its meaning as a coordinate, which is an int32.
Expr is_coordinate(const Expr& index) {
  if (index->type != dtype::i64) return make_bool(true);
  return logical_and(less_equal(far_outside, index), less_equal(index, INT32_MAX));
}

int64_t elements_in(int64_t bytes, const Buffer& tile) { return bytes * 8 / tile->type.bits; }

// A copy cut into boxes of rows x columns. Other axes are stepped through, one box each.
struct Boxes {
  Expr global, shared;
  std::vector<size_t> global_axes, shared_axes;  // those that pair up
  Ints extents, box;                             // on them

  Boxes(Expr global_region, Expr shared_region, int64_t span_bytes)
      : global(std::move(global_region)), shared(std::move(shared_region)) {
    for (auto [region, axes] : {std::pair(&global, &global_axes), std::pair(&shared, &shared_axes)}) {
      const Exprs sizes = region_extents(*region);
      for (size_t axis = 0; axis < sizes.size(); ++axis) {
        if (!is_int(sizes[axis], 1)) axes->push_back(axis);
      }
    }
    for (const size_t axis : shared_axes) extents.push_back(region_extents(shared)[axis]->integer);
    box.assign(extents.size(), 1);
    if (extents.empty()) return;
    const Ints shape = static_shape(shared->buffer);
    box.back() = span_bytes != 0 ? elements_in(span_bytes, shared->buffer)
                                 : largest_side(extents.back(), elements_in(128, shared->buffer));
    const bool rows_are_dense = span_bytes != 0 || box.back() == shape.back();
    if (box.size() > 1 && rows_are_dense && shared_axes.end()[-2] + 2 == shape.size())
      box.end()[-2] = largest_side(extents.end()[-2], 8);
  }

  static int64_t largest_side(int64_t extent, int64_t multiple) {
    if (extent <= longest_side) return extent;
    int64_t side = longest_side;
    while (side > 1 && (extent % side != 0 || side % multiple != 0)) --side;
    return side;
  }

  int64_t count() const { return product(extents) / product(box); }

  Exprs corner(const Expr& region, const std::vector<size_t>& axes, int64_t number) const {
    Exprs at = region_starts(region);
    for (size_t i = axes.size(); i-- > 0; number /= extents[i] / box[i])
      at[axes[i]] = at[axes[i]] + number % (extents[i] / box[i]) * box[i];
    return at;
  }

  // An axis of one element is left out of the map, whatever its stride.
  bool is_mapped(size_t axis) const {
    return !is_int(global->buffer->shape[axis], 1) || !is_int(global->args[axis], 0) ||
           std::ranges::count(global_axes, axis) != 0;
  }
};

}  // namespace

Tma::Tma(const Function& fn) : addresses_(fn), allocations_(gpu::allocations_in(fn.body)) {
  walk_exprs(fn.body, [&](const Expr& call) {
    if (call->op == Op::annotate_layout) with_layout_.add(call->args[0]->buffer);
    if (call->op == Op::annotate_safe_value) with_safe_value_.add(call->args[0]->buffer);
  });
}

std::string Tma::obstacle(const Expr& source, const Expr& destination, const Analyzer& known) const {
  const bool stores = destination->buffer->scope == Scope::global;
  const Expr &global = stores ? destination : source, &shared = stores ? source : destination;
  const Buffer &tensor = global->buffer, &tile = shared->buffer;
  if (tensor->scope != Scope::global || tile->scope != Scope::shared)
    return "it is not between global and shared memory";
  const bool pads = !stores && tensor->type == dtype::e2m1 && tile->type == dtype::e2m1_padded;
  if (tensor->type != tile->type && !pads) return "it converts";
  if ((tile->type.bits < 8 && tile->type.bits != 4) || tile->type.lanes > 1)
    return format("it cannot move {}", tile->type);
  if (!as_ints(tile->shape) || !as_ints(region_extents(shared)) || region_bytes(shared) <= 0)
    return "its size is not static";
  if (with_layout_.has(tensor) || with_layout_.has(tile)) return "a layout is annotated";
  if (allocations_.contains(tile) && allocations_.at(tile).flag(attr::folded))
    return "the tile is laid out for transposing";
  if (!stores && with_safe_value_.has(tensor))
    return format("{} has a safe value, and TMA fills with zeros", tensor->name);
  if (addresses_.is_raw(tensor) || addresses_.is_raw(tile) || !addresses_.is_aligned(tensor))
    return format("the address of {} is not known to be a multiple of 16", tensor->name);

  const int64_t chunk = pads ? 128 : elements_in(16, tile),
                span_bytes = allocations_.at(tile).integer(attr::swizzle_bytes);
  if (pads && (span_bytes != 128 || !known.divisible(tensor->shape.back(), chunk)))
    return "it pads 4-bit floats only in runs of 128";
  if (tile->type.bits == 4 && !known.divisible(tensor->shape.back(), 2))
    return format("a row of {} may end within a byte", tensor->name);
  const Boxes boxes(global, shared, span_bytes);
  const Exprs strides = strides_of(tensor);
  const Ints shape = static_shape(tile);
  if (boxes.extents.empty() || boxes.global_axes.back() + 1 != strides.size() ||
      boxes.shared_axes.back() + 1 != shape.size() || !known.proves(equal(strides.back(), 1))) {
    return "it does not run along the last axis";
  }
  int rank = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!boxes.is_mapped(axis)) continue;
    ++rank;
    if (axis + 1 < strides.size() && !known.divisible(strides[axis], chunk))
      return format("a stride of {} is no multiple of 16 bytes", tensor->name);
    if (stores && !known.proves(less_equal(0, global->args[axis]))) return "it may start at a negative index";
    if (as_int(tensor->shape[axis]).value_or(1) >= int64_t{1} << 31)
      return format("an axis of {} is too long", tensor->name);
  }
  if (rank > 5) return format("{} has more than 5 axes", tensor->name);
  if (!known.divisible(region_starts(global).back(), chunk)) return "its first column may be no multiple of 16 bytes";
  // A store is clipped only in pieces of 16 bytes, and would overwrite what follows such a row.
  if (stores && !known.divisible(tensor->shape.back(), chunk))
    return format("a row of {} may end within 16 bytes", tensor->name);
  if (boxes.box.back() % chunk != 0 || boxes.extents.back() % boxes.box.back() != 0)
    return "its rows are no multiple of 16 bytes, or of the swizzle";
  if (boxes.count() > most_boxes) return "it would take too many boxes";
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr& start = shared->args[axis];
    if (!known.proves(
            logical_and(less_equal(0, start), less_equal(start + region_extents(shared)[axis], shape[axis])))) {
      return format("it may overhang {}", tile->name);
    }
  }
  for (int64_t number = 0; number < boxes.count(); ++number) {
    const Exprs corner = boxes.corner(shared, boxes.shared_axes, number);
    const bool is_aligned =
        span_bytes != 0
            ? known.divisible(corner.back(), elements_in(span_bytes, tile)) && known.divisible(corner.end()[-2], 8)
            : known.divisible(gpu::element_offset(tile, corner), elements_in(128, tile));
    if (!is_aligned) return format("this part of {} is not aligned to 128 bytes", tile->name);
  }
  return "";
}

std::string Tma::obstacle(const Expr& copy, const Analyzer& known, const PassContext& context) const {
  const std::string& preferred = copy->attrs.text(attr::prefer_instruction);
  if (!context.options.tma || copy->attrs.flag(attr::disable_tma) || (!preferred.empty() && preferred != "tma"))
    return "it is switched off";
  // A pipeline may yet give the tile several slots, and each must start at a multiple of 128 bytes.
  const Buffer& tile = copy->args[copy->args[0]->buffer->scope == Scope::shared ? 0 : 1]->buffer;
  const std::string found = obstacle(copy->args[0], copy->args[1], known);
  return found.empty() && size_bytes(tile) % 128 != 0 ? format("{} is no multiple of 128 bytes", tile->name) : found;
}

Block Tma::issue(Span span, const Expr& source, const Expr& destination, const Expr& barrier,
                 const Attrs& attrs) const {
  const bool stores = destination->buffer->scope == Scope::global;
  const Expr &global = stores ? destination : source, &shared = stores ? source : destination;
  const Buffer& tensor = global->buffer;
  const int64_t span_bytes = allocations_.at(shared->buffer).integer(attr::swizzle_bytes);
  const Boxes boxes(global, shared, span_bytes);

  std::vector<size_t> axes;
  Ints box;
  const Attrs access{{attr::access, static_cast<int>(stores ? Access::write : Access::read)}};
  Exprs sizes{make_op(Op::address_of, dtype::handle,
                      {element_region(storage(tensor), Exprs(storage(tensor)->shape.size(), make_int(0)))}, access)};
  for (size_t axis = tensor->shape.size(); axis-- > 0;) {
    if (!boxes.is_mapped(axis)) continue;
    const auto paired = std::ranges::find(boxes.global_axes, axis);
    axes.push_back(axis);
    box.push_back(paired == boxes.global_axes.end() ? 1 : boxes.box[paired - boxes.global_axes.begin()]);
    sizes.push_back(tensor->shape[axis]);
  }
  // Packed 4-bit elements move as bytes.
  const bool is_packed = shared->buffer->type.bits == 4;
  if (is_packed) box[0] /= 2, sizes[1] = sizes[1] / 2;
  BufferNode wide = *tensor;
  for (Expr& extent : wide.shape) extent = make_cast(dtype::i64, extent);
  const Exprs strides = strides_of(std::make_shared<const BufferNode>(wide));
  for (size_t i = 1; i < axes.size(); ++i)
    sizes.push_back(make_cast(dtype::i64, strides[axes[i]]) * tensor->type.bytes() / (tensor->type.bits < 8 ? 2 : 1));
  const Expr map = make_op(Op::tensor_map, dtype::handle, sizes,
                           {{attr::box, box},
                            {attr::swizzle_bytes, span_bytes > 16 ? span_bytes : 0},
                            {attr::element, to_string(is_packed ? dtype::u8 : shared->buffer->type)}});

  Block result;
  for (int64_t number = 0; number < boxes.count(); ++number) {
    Exprs args{map, element_region(shared->buffer, boxes.corner(shared, boxes.shared_axes, number))};
    if (!stores) args.push_back(barrier);
    Exprs corner = boxes.corner(global, boxes.global_axes, number);
    if (is_packed) corner.back() = corner.back() / 2;
    // A box that no coordinate reaches is outside the tensor. Its load must still fill the tile and tell the barrier.
    Expr is_reached = make_bool(true);
    for (const size_t axis : axes) {
      const Expr at = make_cast(dtype::i32, corner[axis]), fits = is_coordinate(corner[axis]);
      args.push_back(stores ? at : make_select(fits, at, make_int(far_outside)));
      if (stores) is_reached = logical_and(is_reached, fits);
    }
    append(result, guarded(span, is_reached, {make_call(span, stores ? Op::tma_store : Op::tma_load, args, attrs)}));
  }
  return result;
}

int64_t region_bytes(const Expr& region) {
  return product(*as_ints(region_extents(region))) * region->buffer->type.total_bits() / 8;
}

Expr warp_index(const Kernel& kernel) {
  return make_op(Op::warp_uniform, dtype::i32, {kernel.thread_vars[0] / warp_threads});
}

Expr is_leader(const Kernel& kernel, ThreadRange threads) {
  if (!threads.made_of(warp_threads) || kernel.threads[0] % warp_threads != 0)
    return equal(kernel.thread_vars[0], threads.first);
  return logical_and(equal(warp_index(kernel), threads.first / warp_threads), make_op(Op::elect, dtype::boolean));
}

}  // namespace tw::cuda
