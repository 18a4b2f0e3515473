#include "builder/tiles.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "builder/scalars.h"
#include "ir/text.h"
#include "support/error.h"

namespace tw::build {
namespace {

bool is_point(const Expr& operand) { return operand->op == Op::load; }
bool is_unit(const Expr& extent) { return is_int(extent, 1); }
const std::string& name_of(const Expr& operand) { return operand->buffer->name; }
Expr as_region(const Expr& operand) {
  return is_point(operand) ? element_region(operand->buffer, operand->args) : operand;
}
std::string extents_text(const Expr& region) { return format("({})", join(region_extents(region))); }

Exprs without_units(Exprs extents) {
  std::erase_if(extents, is_unit);
  return extents;
}

bool provably_equal(const Builder& b, const Exprs& x, const Exprs& y) {
  return std::ranges::equal(x, y, [&](const Expr& p, const Expr& q) { return b.proves(equal(p, q)); });
}

// ---- The extents of a copy ----

// `region`, with `extents` on its trailing axes and 1 on the others.
Expr spread(const Expr& region, const Expr& other) {
  Exprs extents = region_extents(other);
  const size_t rank = region->buffer->shape.size();
  while (extents.size() > rank) {
    const auto unit = std::ranges::find_if(extents, is_unit);
    if (unit == extents.end()) {
      throw UserError({}, "a tile of {} cannot start at an element of {}, which has {} axes: its extents are {}",
                      name_of(other), name_of(region), rank, extents_text(other));
    }
    extents.erase(unit);
  }
  extents.insert(extents.begin(), rank - extents.size(), make_int(1));
  return make_region(region->buffer, region_starts(region), extents);
}

// `region`, with the extents of `decider` on the axes that are not 1.
Expr follow(const Expr& region, const Expr& decider) {
  const Exprs decided = without_units(region_extents(decider));
  Exprs extents = region_extents(region);
  auto next = decided.begin();
  for (Expr& extent : extents) {
    if (!is_unit(extent)) extent = *next++;
  }
  return make_region(region->buffer, region_starts(region), extents);
}

// `src`, less what would land beyond the end of the slice `dst`. What lands outside the buffer is dropped anyway, so a
// slice that ends with its buffer leaves the extents as they are, which are often constants.
Expr cut_to_slice(const Builder& b, const Expr& src, const Expr& dst) {
  Exprs extents = region_extents(src);
  const Exprs room = region_extents(dst);
  auto extent = extents.begin();
  for (size_t axis = 0; axis < room.size(); ++axis) {
    if (is_unit(room[axis])) continue;
    extent = std::find_if_not(extent, extents.end(), is_unit);
    const Expr to_edge = dst->buffer->shape[axis] - dst->args[axis];
    if (!same(*extent, room[axis]) && !b.proves(less_equal(minimum(*extent, to_edge), room[axis])))
      *extent = b.simplify(minimum(*extent, room[axis]));
    ++extent;
  }
  return make_region(src->buffer, region_starts(src), extents);
}

// A whole buffer's axes of size 1 stand in for longer ones of the other side, whose excess is then out of bounds.
Expr stretch(const Expr& region, const Expr& other) {
  Exprs extents = region_extents(region);
  const Exprs theirs = region_extents(other);
  for (size_t back = 1; back <= std::min(extents.size(), theirs.size()); ++back) {
    Expr& extent = extents[extents.size() - back];
    if (is_unit(extent)) extent = theirs[theirs.size() - back];
  }
  return make_region(region->buffer, region_starts(region), extents);
}

// Two regions with as many axes longer than 1.
std::pair<Expr, Expr> pair_axes(const Expr& from, const Expr& to) {
  Expr src = as_region(from), dst = as_region(to);
  if (is_point(from)) return {spread(src, dst), dst};
  if (is_point(to)) return {src, spread(dst, src)};
  const auto axes = [](const Expr& region) { return without_units(region_extents(region)).size(); };
  if (axes(src) < axes(dst) && is_whole(src)) src = stretch(src, dst);
  if (axes(dst) < axes(src) && is_whole(dst)) dst = stretch(dst, src);
  if (axes(src) != axes(dst)) {
    throw UserError({}, "the extents {} of {} do not pair with the extents {} of {}", extents_text(from), name_of(from),
                    extents_text(to), name_of(to))
        .hint("axes of extent 1 are dropped, but nothing is reshaped or broadcast; T.reshape gives another shape");
  }
  return {src, dst};
}

int depth_of(const Expr& region) {
  const Scope scope = region->buffer->scope;
  return scope == Scope::global ? 0 : scope == Scope::shared ? 1 : 2;
}

// `region` as the lowest of the cluster's ranks in `mask` sees it, in the blocks that the mask includes.
Expr as_multicast(const Builder& b, const Expr& region, int64_t mask) {
  const Ints& cluster = b.kernel_attrs().integers(attr::cluster);
  if (mask < 0 || mask >> product(cluster) != 0)
    throw UserError({}, "cluster_mask={} names ranks outside the cluster of {} blocks", mask, product(cluster));
  const Expr bit = make_binary(Op::shift_right, make_int(mask), make_op(Op::cluster_rank, dtype::i32)) % 2;
  int64_t lowest = std::countr_zero(static_cast<uint64_t>(mask));
  Substitution blocks;
  for (size_t axis = 0; axis < cluster.size(); lowest /= cluster[axis++]) {
    const Expr& own = b.kernel().block_vars[axis];
    blocks[own] = own + bit * (lowest % cluster[axis] - own % cluster[axis]);
  }
  return substitute(b.expanded(region), blocks);
}

// ---- Matrices ----

struct Matrix {
  int64_t rows, columns;
};

Matrix matrix_of(const Expr& operand, bool transposed) {
  const Expr region = as_region(operand);
  const std::optional<Ints> extents = as_ints(region_extents(region));
  if (!extents) throw UserError({}, "T.gemm needs static sizes, but {} has {}", name_of(region), extents_text(region));
  const size_t rank = extents->size();
  if (is_point(operand) || rank < 2 || product(*extents) != (*extents)[rank - 2] * (*extents)[rank - 1]) {
    throw UserError({}, "T.gemm needs matrices, but {} has the extents {}", name_of(region), extents_text(region))
        .hint("pick one matrix on the last two axes, as in {}[k, :, :]", name_of(region));
  }
  const int64_t rows = (*extents)[rank - 2], columns = (*extents)[rank - 1];
  return transposed ? Matrix{columns, rows} : Matrix{rows, columns};
}

void check_gemm_types(const Buffer& a, const Buffer& b, const Buffer& c) {
  const auto stored_as = [](DType type) { return type == dtype::tf32 ? dtype::f32 : type; };
  if (stored_as(a->type) != stored_as(b->type) && !(a->type.is_float8() && b->type.is_float8())) {
    throw UserError({}, "T.gemm needs the same dtype on both sides, but {} is {} and {} is {}", a->name, a->type,
                    b->name, b->type)
        .hint("T.copy one of them into a tile of the other's dtype");
  }
  if (a->type.is_float() && !c->type.is_float())
    throw UserError({}, "T.gemm cannot accumulate products of {} in {}, which is {}", a->type, c->name, c->type);
}

// Only copies and fills stop at the edge of an on-chip buffer.
void check_inside(const Builder& b, std::string_view op, std::initializer_list<Expr> regions) {
  for (const Expr& region : regions) {
    const Buffer& buffer = region->buffer;
    const Exprs extents = region_extents(region);
    for (size_t axis = 0; axis < extents.size() && buffer->scope != Scope::global; ++axis) {
      const Expr &start = region->args[axis], stop = start + extents[axis];
      if (!b.proves(less(start, 0)) && !b.proves(less(buffer->shape[axis], stop))) continue;
      throw UserError(b.span(), "{} needs tiles inside their buffers, but {}:{} leaves {}, whose shape is ({})", op,
                      start, b.simplify(stop), buffer->name, join(buffer->shape));
    }
  }
}

// Makes [dim] an axis of `region`, and returns it.
int64_t normalize_dim(Attrs& attrs, const Expr& region) {
  const int64_t rank = std::ssize(region->buffer->shape), dim = attrs.integer(attr::dim);
  if (dim < -rank || dim >= rank)
    throw UserError({}, "dim={} is out of bounds for {}, which has {} axes", dim, name_of(region), rank);
  attrs.set({attr::dim, dim < 0 ? dim + rank : dim});
  return attrs.integer(attr::dim);
}

}  // namespace

void copy(Builder& b, Op op, const Expr& src, const Expr& dst, const Exprs& more, Attrs attrs) {
  if (op == Op::copy && is_point(src) && is_point(dst) && !attrs.flag(attr::unawaited)) {
    b.store(dst, src);
    return;
  }
  auto [from, to] = pair_axes(src, dst);
  if (depth_of(to) > depth_of(from)) {
    const Exprs had = without_units(region_extents(from)), has = without_units(region_extents(to));
    for (size_t axis = 0; axis < had.size(); ++axis) {
      if (!b.proves(less(has[axis], had[axis]))) continue;
      throw UserError(b.span(), "the extents {} of {} do not fit the extents {} of {}", extents_text(from),
                      name_of(from), extents_text(to), name_of(to))
          .hint("slice the source to the size of the destination");
    }
    from = follow(from, to);
  } else {
    from = cut_to_slice(b, from, to);
    to = follow(to, from);
  }
  if (op == Op::copy && attrs.integer(attr::cluster_mask) != 0)
    from = as_multicast(b, from, attrs.integer(attr::cluster_mask));
  Exprs args{from, to};
  args.insert(args.end(), more.begin(), more.end());
  b.call(op, std::move(args), std::move(attrs));
}

void check_same_shape(const Builder& b, const Buffer& src, const Buffer& dst) {
  if (provably_equal(b, without_units(src->shape), without_units(dst->shape))) return;
  throw UserError(b.span(), "two whole buffers must have the same shape, but {} is ({}) and {} is ({})", src->name,
                  join(src->shape), dst->name, join(dst->shape))
      .hint("slice the larger one, or give the element where the tile starts");
}

void transpose(Builder& b, const Expr& src, const Expr& dst) {
  const Expr from = as_region(src), to = as_region(dst);
  Exprs turned = region_extents(from);
  if (turned.size() >= 2) std::swap(turned[turned.size() - 2], turned.back());
  if (turned.size() < 2 || !provably_equal(b, without_units(turned), without_units(region_extents(to)))) {
    throw UserError(b.span(), "T.transpose swaps the last two axes, so {} of {} cannot become {} of {}",
                    extents_text(from), name_of(from), extents_text(to), name_of(to));
  }
  b.call(Op::transpose, {from, to});
}

void fill(Builder& b, const Expr& dst, const Expr& value) {
  const Buffer& buffer = dst->buffer;
  if (b.is_reducer(buffer) && !is_point(dst) && is_whole(dst)) {
    b.init_reducer(buffer, value);
    return;
  }
  if (is_point(dst) && (b.in_parallel() || buffer->scope == Scope::local)) {
    b.store(dst, value);
    return;
  }
  const Expr region = as_region(dst);
  const Exprs extents = region_extents(region);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (!is_int(less(buffer->shape[axis], extents[axis]), 1)) continue;
    throw UserError(b.span(), "the extents {} exceed the shape ({}) of {}", extents_text(region), join(buffer->shape),
                    buffer->name);
  }
  b.call(Op::fill, {region, cast(buffer->type, is_stable(value) ? value : b.snapshot(value))});
}

void atomic_tile(Builder& b, const Expr& dst, const Expr& value, Attrs attrs) {
  if (!value->buffer) {
    b.call(Op::atomic_tile, {as_region(dst), cast(dst->buffer->type, b.once(value))}, std::move(attrs));
    return;
  }
  const auto [from, to] = pair_axes(value, dst);
  // With a local value, threads that each name their own tile each add all of it. One tile is added to once.
  const auto is_common = [&](const Expr& start) { return b.is_same_in_block(start); };
  if (from->buffer->scope == Scope::local && to->buffer->scope != Scope::local &&
      std::ranges::all_of(region_starts(to), is_common))
    attrs.set({attr::shared_out, true});
  b.call(Op::atomic_tile, {to, follow(from, to)}, std::move(attrs));
}

void gemm(Builder& b, const Expr& a, const Expr& rhs, const Expr& c, const Expr& clear, const Expr& metadata,
          Attrs attrs, const Exprs& scales) {
  const Matrix left = matrix_of(a, attrs.flag(attr::transpose_a));
  Matrix right = matrix_of(rhs, attrs.flag(attr::transpose_b));
  if (attrs.flag(attr::paired)) right.columns *= 2;  // each block holds half of B
  const Matrix result = matrix_of(c, false);
  const int64_t k = metadata ? left.columns * 2 : left.columns;
  if (k != right.rows) {
    const UserError error(b.span(), "T.gemm needs the same K on both sides, but {} has {} and {} has {}", name_of(a), k,
                          name_of(rhs), right.rows);
    if (k != right.columns) throw UserError(error);
    throw attrs.flag(attr::transpose_b) ? error.hint("if {} is stored as (K, N), leave out transpose_B", name_of(rhs))
                                        : error.hint("if {} is stored as (N, K), pass transpose_B=True", name_of(rhs));
  }
  if (result.rows != left.rows || result.columns != right.columns) {
    throw UserError(b.span(), "the product of {} and {} is ({}, {}), but {} is ({}, {})", name_of(a), name_of(rhs),
                    left.rows, right.columns, name_of(c), result.rows, result.columns);
  }
  check_inside(b, "T.gemm", {a, rhs, c});
  check_gemm_types(a->buffer, rhs->buffer, c->buffer);
  Exprs args{a, rhs, c, truth(is_stable(clear) ? clear : b.let("clear", clear))};
  if (metadata) args.push_back(as_region(metadata));
  for (const Expr& scale : scales) args.push_back(scale->op == Op::region ? scale : b.let("first_k", scale));
  b.call(metadata ? Op::gemm_sparse : Op::gemm, std::move(args), std::move(attrs));
}

void reduce(Builder& b, const Expr& src, const Expr& dst, Attrs attrs) {
  const Expr from = as_region(src), to = as_region(dst);
  const int64_t dim = normalize_dim(attrs, from);
  Exprs kept = region_extents(from), dropped = kept;
  kept[dim] = make_int(1);
  dropped.erase(dropped.begin() + dim);
  if (!provably_equal(b, region_extents(to), kept) && !provably_equal(b, region_extents(to), dropped)) {
    throw UserError(b.span(), "reducing {} {} over dim={} gives ({}), but {} is {}", name_of(from), extents_text(from),
                    dim, join(dropped.empty() ? kept : dropped), name_of(to), extents_text(to));
  }
  if (attrs.text(attr::kind).starts_with("bit") && to->buffer->type.is_float()) {
    throw UserError(b.span(), "reduce_{} needs an integer or bool result, but {} is {}", attrs.text(attr::kind),
                    name_of(to), to->buffer->type);
  }
  check_inside(b, "a reduction", {from, to});
  b.call(Op::reduce, {from, to}, std::move(attrs));
}

void scan(Builder& b, const Expr& src, const Expr& dst, Attrs attrs) {
  const Expr from = as_region(src), to = as_region(dst);
  normalize_dim(attrs, from);
  if (!provably_equal(b, region_extents(from), region_extents(to))) {
    throw UserError(b.span(), "a scan needs the same shape on both sides, but {} is {} and {} is {}", name_of(from),
                    extents_text(from), name_of(to), extents_text(to));
  }
  check_inside(b, "a scan", {from, to});
  b.call(Op::scan, {from, to}, std::move(attrs));
}

}  // namespace tw::build
