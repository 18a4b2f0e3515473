#include "ir/expr.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "ir/limits.h"
#include "ir/rounding.h"
#include "support/error.h"

namespace tw {
namespace {

uint64_t mix(uint64_t seed, uint64_t value) {
  seed = (seed ^ value) * 0x9E3779B97F4A7C15ULL;
  return seed ^ (seed >> 29);
}

void summarize(ExprNode& node) {
  constexpr int64_t countless = int64_t{1} << 40;
  node.hash = mix(static_cast<uint64_t>(node.op) + 1, static_cast<uint64_t>(node.integer));
  node.hash = mix(node.hash, std::bit_cast<uint64_t>(node.real));
  for (const char c : node.buffer ? node.buffer->name : node.text) node.hash = mix(node.hash, static_cast<uint8_t>(c));
  const void* named = node.op == Op::var ? static_cast<const void*>(&node) : node.buffer.get();
  node.identity = mix(node.hash, std::bit_cast<uintptr_t>(named));
  node.tree_size = node.depth = 1;
  node.has_effects = info(node.op).effect != Effect::pure && node.op != Op::multiprocessor_count;
  node.is_stable = !node.has_effects && !node.buffer && node.op != Op::call_pure_extern;
  for (const Expr& arg : node.args) {
    node.hash = mix(node.hash, arg->hash);
    node.identity = mix(node.identity, arg->identity);
    node.tree_size = std::min(node.tree_size + arg->tree_size, countless);
    node.depth = std::max(node.depth, arg->depth + 1);
    node.has_effects |= arg->has_effects;
    node.is_stable &= arg->is_stable;
  }
}

}  // namespace

Expr::Expr(ExprNode node) {
  auto made = std::make_shared<ExprNode>(std::move(node));
  summarize(*made);
  // Even freeing an expression recurses, so one that is too deep must never exist.
  limits::expression_depth.check(made->depth, {});
  node_ = std::move(made);
}

Expr make_int(int64_t value, DType type) {
  return Expr({.op = Op::constant, .type = type, .integer = wrap_integer(value, type)});
}

Expr make_int_like(int64_t value, DType type) {
  if (type.is_float()) return make_float(static_cast<double>(value), type);
  return make_int(value, type == dtype::i32 && !std::in_range<int32_t>(value) ? dtype::i64 : type);
}

Expr make_bool(bool value) { return make_int(value ? 1 : 0, dtype::boolean); }

Expr make_float(double value, DType type) {
  return Expr({.op = Op::constant, .type = type, .real = round_float(value, type)});
}

Expr make_constant(double value, DType type) {
  return type.is_float() ? make_float(value, type) : make_int(static_cast<int64_t>(value), type);
}

Expr make_var(std::string name, DType type) { return Expr({.op = Op::var, .type = type, .text = std::move(name)}); }

Expr make_string(std::string text) { return Expr({.op = Op::string, .type = dtype::handle, .text = std::move(text)}); }

Exprs make_ints(const Ints& values) {
  Exprs result;
  for (const int64_t value : values) result.push_back(make_int_like(value, dtype::i32));
  return result;
}

Expr make_op(Op op, DType type, Exprs args, Attrs attrs) {
  return Expr({.op = op, .type = type, .args = std::move(args), .attrs = std::move(attrs)});
}

Expr with_args(const Expr& expr, Exprs args) {
  return args == expr->args ? expr : with_buffer(expr, expr->buffer, std::move(args));
}

Expr with_buffer(const Expr& access, Buffer buffer, Exprs args) {
  return Expr({access->op, access->type, std::move(args), std::move(buffer), access->attrs});
}

std::optional<int64_t> as_int(const Expr& expr) {
  if (expr->op != Op::constant || expr->type.is_float()) return std::nullopt;
  return expr->integer;
}

bool is_zero(const Expr& expr) {
  return expr->op == Op::constant && expr->integer == 0 && std::bit_cast<uint64_t>(expr->real) == 0;
}

std::optional<Ints> as_ints(const Exprs& exprs) {
  Ints result;
  for (const Expr& expr : exprs) {
    const std::optional<int64_t> value = as_int(expr);
    if (!value) return std::nullopt;
    result.push_back(*value);
  }
  return result;
}

bool same(const Expr& a, const Expr& b) {
  if (a == b) return true;
  if (!a || !b || a->identity != b->identity || a->op != b->op || a->op == Op::var) return false;
  require_walkable(a);
  return a->type == b->type && a->integer == b->integer && a->buffer == b->buffer && a->text == b->text &&
         std::bit_cast<uint64_t>(a->real) == std::bit_cast<uint64_t>(b->real) && a->attrs == b->attrs &&
         same(a->args, b->args);
}

bool same(const Exprs& a, const Exprs& b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return same(x, y); });
}

Buffer make_buffer(std::string name, DType type, Scope scope, Exprs shape, Span span) {
  return std::make_shared<const BufferNode>(BufferNode{std::move(name), type, scope, std::move(shape), {}, {}, span});
}

Exprs strides_of(const Buffer& buffer) {
  if (!buffer->strides.empty()) return buffer->strides;
  Exprs strides(buffer->shape.size(), make_int(1));
  for (size_t axis = strides.size(); axis-- > 1;) {
    const std::optional<Ints> factors = as_ints({strides[axis], buffer->shape[axis]});
    strides[axis - 1] = factors ? make_int_like(product(*factors), dtype::i32) : strides[axis] * buffer->shape[axis];
  }
  return strides;
}

Exprs wide_strides(const Buffer& buffer) {
  Exprs strides = buffer->strides;
  if (strides.empty()) {
    strides.assign(buffer->shape.size(), make_int(1));
    for (size_t axis = strides.size(); axis-- > 1;)
      strides[axis - 1] = make_cast(dtype::i64, strides[axis]) * buffer->shape[axis];
  }
  return strides;
}

Ints static_shape(const Buffer& buffer) {
  std::optional<Ints> shape = as_ints(buffer->shape);
  if (!shape) {
    throw UserError(buffer->span, "the shape of {} must be known when the kernel is compiled", buffer->name)
        .hint("allocate the largest size that can occur, and loop over the part in use");
  }
  return *std::move(shape);
}

int64_t size_bytes(const Buffer& buffer) {
  return ceil_div(product({product(static_shape(buffer)), buffer->type.total_bits()}), 8);
}

int64_t product(const Ints& values) {
  int64_t result = 1;
  for (const int64_t value : values) {
    if (__builtin_mul_overflow(result, value, &result))
      throw UserError({}, "the size {} overflows", join(values, " x "));
  }
  return result;
}

std::string to_string(Scope scope) {
  constexpr const char* names[] = {"global", "shared", "fragment", "local", "tensor"};
  return names[static_cast<int>(scope)];
}

Expr make_load(const Buffer& buffer, Exprs indices, int lanes) {
  return Expr({Op::load, lanes == 0 ? buffer->type : buffer->type.with_lanes(lanes), std::move(indices), buffer});
}

Expr make_region(const Buffer& buffer, Exprs starts, const Exprs& extents) {
  starts.insert(starts.end(), extents.begin(), extents.end());
  return Expr({Op::region, dtype::handle, std::move(starts), buffer});
}

Expr whole_region(const Buffer& buffer) {
  return make_region(buffer, Exprs(buffer->shape.size(), make_int(0)), buffer->shape);
}

Expr element_region(const Buffer& buffer, Exprs indices) {
  const Exprs ones(indices.size(), make_int(1));
  return make_region(buffer, std::move(indices), ones);
}

Exprs region_starts(const Expr& region) {
  return {region->args.begin(), region->args.begin() + std::ssize(region->args) / 2};
}

Exprs region_extents(const Expr& region) {
  return {region->args.begin() + std::ssize(region->args) / 2, region->args.end()};
}

bool is_whole(const Expr& region) {
  return std::ranges::all_of(region_starts(region), is_zero) && same(region_extents(region), region->buffer->shape);
}

}  // namespace tw
