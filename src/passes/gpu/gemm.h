// A gemm call, read once.
#pragma once

#include "ir/stmt.h"
#include "target/mma.h"

namespace tw::gpu {

// One input, seen as (rows, k) whichever way it is stored.
struct GemmOperand {
  Expr region;
  bool k_major;  // k is the last axis

  const Buffer& buffer() const { return region->buffer; }
  bool in_registers() const { return buffer()->scope == Scope::fragment; }
  Exprs element(const Expr& row, const Expr& k) const;
  // The registers of an instruction are named by the element that the first thread holds first.
  Expr registers_at(const Expr& row, const Expr& k) const { return element_region(buffer(), element(row, k)); }
  Fragment stored(const Fragment& by_row_and_k) const { return k_major ? by_row_and_k : transposed(by_row_and_k); }
};

struct Gemm {
  explicit Gemm(const Expr& call);

  MmaTypes types() const;

  int64_t kept_k() const { return places ? k / 2 : k; }

  // As planned.
  WarpGrid warps() const;
  bool is_wgmma() const { return attrs.text(attr::unit) == "wgmma"; }
  bool in_tensor_memory() const { return c->scope == Scope::tensor; }
  MatrixInstruction instruction(const Target& target) const;  // of a gemm into registers
  // The last operands of the instruction for this row and this step along k: none, or its places and their selector.
  Exprs sparse_operands(const MatrixInstruction& instruction, const Expr& row, const Expr& step) const;

  GemmOperand a, b;
  Buffer c, places;  // the second is null unless A is sparse
  Expr sums;         // the region of c, which is all of a fragment
  Expr clear;
  Exprs scales;  // none, or the regions for A and for B
  Expr first_k;  // with scales: the place of this tile along the whole product's k
  Attrs attrs;
  int64_t m, n, k;  // k counts the zeros of a sparse A too
};

// The attributes of an mma or a wgmma that name its types.
Attrs type_attrs(const MmaTypes& types);

}  // namespace tw::gpu
