// Tile operations as users write them. An operand is a region, or a load that stands for a point: where a tile starts.
// These work out the extents that the op table asks for, and refuse shapes and types that do not fit.
#pragma once

#include "builder/builder.h"

namespace tw::build {

// `op` is copy, tma_copy or cluster_copy, and `more` its operands after the two regions.
//
// A point takes the other side's extents on its trailing axes. Axes of extent 1 are then dropped and the rest paired in
// order. Where a pair differs, the side in the innermost scope decides, and the other gives only its start. With S a
// shared (64, 32) tile, copy(Q[b, r:r+64, h, :], S) pairs axes 1 and 3 of Q with those of S.
void copy(Builder& b, Op op, const Expr& src, const Expr& dst, const Exprs& more = {}, Attrs attrs = {});
// Two whole buffers leave nothing to decide, so their shapes must agree.
void check_same_shape(const Builder& b, const Buffer& src, const Buffer& dst);

void transpose(Builder& b, const Expr& src, const Expr& dst);
void fill(Builder& b, const Expr& dst, const Expr& value);
// `value` is a region, a point or a scalar.
void atomic_tile(Builder& b, const Expr& dst, const Expr& value, Attrs attrs);

// With `metadata`, `a` is 2:4 sparse. `scales` are the operands that go with [scale_blocks].
void gemm(Builder& b, const Expr& a, const Expr& rhs, const Expr& c, const Expr& clear, const Expr& metadata,
          Attrs attrs, const Exprs& scales = {});
// A negative [dim] counts from the end.
void reduce(Builder& b, const Expr& src, const Expr& dst, Attrs attrs);
void scan(Builder& b, const Expr& src, const Expr& dst, Attrs attrs);

}  // namespace tw::build
