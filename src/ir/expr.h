// Expressions and buffers. Nodes are immutable and shared; `==` on handles tests identity, which is also what makes two
// variables or two buffers the same.
//
// Evaluation rules, the same in the constant folder and on every target:
//   - Operands are evaluated left to right; only select, logical_and and logical_or skip one.
//   - Integer arithmetic wraps in the type of its result. Analyses assume that int32 and int64 arithmetic in indices,
//     extents and conditions does not overflow.
//   - floordiv and floormod round as Python does. Division by zero is undefined.
//   - A float narrows to the nearest even value (8-bit floats saturate), and becomes an integer by truncation.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/attrs.h"
#include "ir/dtype.h"
#include "ir/op.h"
#include "support/span.h"

namespace tw {

struct ExprNode;
struct BufferNode;
using Buffer = std::shared_ptr<const BufferNode>;

class Expr {
 public:
  Expr() = default;
  explicit Expr(ExprNode node);
  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode* get() const { return node_.get(); }
  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Expr&) const = default;

 private:
  std::shared_ptr<const ExprNode> node_;
};
using Exprs = std::vector<Expr>;

struct ExprNode {
  Op op = Op::constant;
  DType type;
  Exprs args;
  Buffer buffer;  // of a load or a region
  Attrs attrs;
  int64_t integer = 0;  // of an integer or bool constant; a uint64 keeps its bits
  double real = 0;      // of a float constant, already rounded to its type
  std::string text;     // the name of a variable, or a string

  // The rest is set by Expr, so that these questions need no walk.
  uint64_t hash = 0;         // equal for expressions that are `same`, and in every process
  uint64_t identity = 0;     // likewise, but built from addresses, so it tells apart things of one name
  int64_t tree_size = 1;     // in nodes, with a shared operand counted each time; it saturates
  int depth = 1;             // in nodes
  bool has_effects = false;  // evaluating it does more than give a value, so it may not be dropped, repeated or moved
  bool is_stable = true;  // it has no effects and reads no memory: it has one value wherever its variables are in scope
};

enum class Scope : uint8_t {
  global,
  shared,
  fragment,  // one tile for a set of threads, spread over their registers
  local,     // private to each thread; a mutable scalar is a local buffer of one element
  tensor,    // Blackwell's tensor memory, which only gemms and copies of tiles reach
};

struct BufferNode {
  std::string name;
  DType type;
  Scope scope = Scope::global;
  Exprs shape;
  Exprs strides;  // in elements; empty means contiguous and row-major
  Buffer base;    // of a view: the buffer (never itself a view) whose bits this one shows in row-major order
  Span span;
};

// ---- Leaves ----
Expr make_int(int64_t value, DType type = dtype::i32);  // wraps into the type
Expr make_bool(bool value);
Expr make_float(double value, DType type = dtype::f32);  // rounds into the type
Expr make_constant(double value, DType type);            // of any scalar type
Expr make_var(std::string name, DType type = dtype::i32);
Expr make_string(std::string text);
Exprs make_ints(const Ints& values);

// ---- Any operation, as given: no promotion and no folding ----
Expr make_op(Op op, DType type, Exprs args = {}, Attrs attrs = {});
Expr with_args(const Expr& expr, Exprs args);

// ---- Arithmetic for passes. Integer operands of unequal width are widened; integer constants and identities fold.
// ----
Expr make_binary(Op op, Expr a, Expr b);
Expr make_cast(DType type, const Expr& value);
Expr make_select(const Expr& condition, const Expr& then, const Expr& otherwise);
Expr logical_not(const Expr& a);
#define TW_BINARY(name, op)                                                                                \
  inline Expr name(const Expr& a, const Expr& b) { return make_binary(Op::op, a, b); }                     \
  inline Expr name(const Expr& a, int64_t b) { return make_binary(Op::op, a, make_int_like(b, a->type)); } \
  inline Expr name(int64_t a, const Expr& b) { return make_binary(Op::op, make_int_like(a, b->type), b); }
Expr make_int_like(int64_t value, DType type);  // int64 instead, if int32 cannot hold the value
TW_BINARY(operator+, add)
TW_BINARY(operator-, sub)
TW_BINARY(operator*, mul)
TW_BINARY(operator/, floordiv)
TW_BINARY(operator%, floormod)
TW_BINARY(operator^, bit_xor)
TW_BINARY(minimum, min)
TW_BINARY(maximum, max)
TW_BINARY(equal, eq)
TW_BINARY(not_equal, ne)
TW_BINARY(less, lt)
TW_BINARY(less_equal, le)
#undef TW_BINARY
inline Expr logical_and(const Expr& a, const Expr& b) { return make_binary(Op::logical_and, a, b); }
inline Expr logical_or(const Expr& a, const Expr& b) { return make_binary(Op::logical_or, a, b); }

// ---- Questions ----
std::optional<int64_t> as_int(const Expr& expr);  // of an integer or bool constant
inline bool is_int(const Expr& expr, int64_t value) { return as_int(expr) == value; }
bool is_zero(const Expr& expr);  // a constant whose bits are all zero
std::optional<Ints> as_ints(const Exprs& exprs);
bool same(const Expr& a, const Expr& b);  // structurally, with variables and buffers by identity
bool same(const Exprs& a, const Exprs& b);
inline bool has_effects(const Expr& expr) { return expr->has_effects; }
inline bool is_stable(const Expr& expr) { return expr->is_stable; }

// ---- Buffers and regions ----
Buffer make_buffer(std::string name, DType type, Scope scope, Exprs shape, Span span = {});
inline const Buffer& storage(const Buffer& buffer) { return buffer->base ? buffer->base : buffer; }
Exprs strides_of(const Buffer& buffer);    // the declared ones, or row-major
Exprs wide_strides(const Buffer& buffer);  // likewise, with the products in 64 bits
Ints static_shape(const Buffer& buffer);   // a UserError if an extent is not a constant
int64_t size_bytes(const Buffer& buffer);  // of a buffer with a static shape
int64_t product(const Ints& values);
std::string to_string(Scope scope);

Expr make_load(const Buffer& buffer, Exprs indices, int lanes = 0);  // 0: the buffer's own type
Expr make_region(const Buffer& buffer, Exprs starts, const Exprs& extents);
Expr whole_region(const Buffer& buffer);
Expr element_region(const Buffer& buffer, Exprs indices);
Exprs region_starts(const Expr& region);
Exprs region_extents(const Expr& region);
bool is_whole(const Expr& region);
// The same load or region, on another buffer with these operands.
Expr with_buffer(const Expr& access, Buffer buffer, Exprs args);

}  // namespace tw

template <>
struct std::hash<tw::Expr> {
  size_t operator()(const tw::Expr& expr) const noexcept { return std::hash<const void*>()(expr.get()); }
};
