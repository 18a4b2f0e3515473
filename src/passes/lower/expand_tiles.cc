#include "passes/lower/expand_tiles.h"

#include <algorithm>

#include "ir/reduction.h"
#include "ir/text.h"
#include "ir/visit.h"
#include "passes/bounds.h"
#include "support/error.h"

namespace tw {
namespace {

// A local array stays in registers only if its indices become constants.
constexpr int64_t most_unrolled = 512;

Expr zero_of(DType type) { return broadcast(make_constant(0, type.element()), type); }

class Expansion {
 public:
  Expansion(const Stmt& stmt, const Analyzer& known, bool in_thread)
      : call_(stmt.as<Eval>()->call),
        span_(stmt.span()),
        known_(known),
        in_thread_(in_thread),
        active_(make_bool(true)) {
    Exprs args;
    for (const Expr& arg : call_->args) {
      args.push_back(arg->op == Op::region ? settle_bounds(arg) : settle(arg));
      if (arg->op == Op::region) buffers_.push_back(arg->buffer);
    }
    call_ = with_args(call_, std::move(args));
  }

  Block run() {
    const bool has_source = call_->op != Op::fill && call_->op != Op::atomic_tile;
    const Expr &dst = call_->args[has_source ? 1 : 0], &source = call_->args[has_source ? 0 : 1];
    make_indices(dst);
    const Exprs target = indices_in(dst, vars_);
    const Expr inside = logical_and(active_, checked(dst->buffer, target));
    known_.assume(inside);
    const Expr value = broadcast(element_of(source, dst), dst->buffer->type);
    append(before_, loops_around(guarded(span_, inside, {write(dst->buffer, target, value)})));
    return before_;
  }

 private:
  bool involves(Scope scope) const { return std::ranges::count(buffers_, scope, &BufferNode::scope) != 0; }

  Stmt write(const Buffer& buffer, const Exprs& at, const Expr& value) const {
    if (call_->op != Op::atomic_tile) return make_stmt(span_, Store{buffer, at, value});
    if (buffer->scope == Scope::global || buffer->scope == Scope::shared)
      return make_call(span_, Op::atomic, {element_region(buffer, at), value}, call_->attrs.without(attr::use_tma));
    // No other thread can reach a register.
    return make_stmt(span_,
                     Store{buffer, at, combination(call_->attrs.text(attr::kind), make_load(buffer, at), value)});
  }

  // A tile op evaluates its operands once, before it writes anything.
  Expr settle(const Expr& expr) {
    if (expr->op == Op::fragment_map || is_stable(expr)) return expr;
    for (const Stmt& earlier : before_) {
      if (!has_effects(expr) && same(earlier.as<Let>()->value, expr)) return earlier.as<Let>()->var;
    }
    Expr var = make_var(expr->buffer ? expr->buffer->name + "_value" : "value", expr->type);
    known_.learn(before_.emplace_back(make_stmt(span_, Let{var, expr})));
    return var;
  }

  Expr settle_bounds(const Expr& region) {
    Exprs bounds;
    for (const Expr& bound : region->args) bounds.push_back(settle(bound));
    return with_args(region, std::move(bounds));
  }

  void make_indices(const Expr& dst) {
    for (const Expr& extent : region_extents(dst)) {
      if (is_int(extent, 1) && call_->op != Op::im2col) continue;
      const size_t axis = vars_.size();
      vars_.push_back(make_var(axis < 4 ? std::string(1, "ijkl"[axis]) : format("i{}", axis), extent->type));
      extents_.push_back(known_.simplify(extent));
    }
    // A fragment is spread over threads by constant extents, so loop over all of it and skip what is not wanted.
    for (const Expr& region : call_->args) {
      if (region->op != Op::region || region->buffer->scope != Scope::fragment) continue;
      const std::vector<size_t> axes = axes_of(region);
      for (size_t i = 0; i < axes.size(); ++i) {
        if (as_int(extents_[i])) continue;
        active_ = logical_and(active_, less(vars_[i], extents_[i]));
        const int64_t most = std::min(known_.range(extents_[i]).high, static_shape(region->buffer)[axes[i]]);
        extents_[i] = make_int(most, vars_[i]->type);
      }
    }
    for (size_t i = 0; i < vars_.size(); ++i) known_.bind_range(vars_[i], extents_[i]);
  }

  // The axes of `region` along which the loop's indices run, in their order.
  std::vector<size_t> axes_of(const Expr& region) const {
    const Exprs extents = region_extents(region);
    std::vector<size_t> axes(extents.size());
    for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis] = axis;
    if (call_->op == Op::transpose && region == call_->args[0] && axes.size() >= 2) {
      std::swap(axes[axes.size() - 2], axes.back());
    }
    if (call_->op != Op::im2col) std::erase_if(axes, [&](size_t axis) { return is_int(extents[axis], 1); });
    if (axes.size() != vars_.size()) throw InternalError("the regions of {} do not agree", call_);
    return axes;
  }

  Exprs indices_in(const Expr& region, const Exprs& offsets) const {
    Exprs indices = region_starts(region);
    const std::vector<size_t> axes = axes_of(region);
    for (size_t i = 0; i < axes.size(); ++i) indices[axes[i]] = indices[axes[i]] + offsets[i];
    return indices;
  }

  // Only the axes that the loop runs along are checked: an element of an on-chip buffer is the user's business.
  Expr checked(const Buffer& buffer, Exprs indices) const {
    if (buffer->scope == Scope::global) return make_bool(true);
    for (Expr& index : indices) {
      if (!uses_any(index, vars_)) index = make_int(0);
    }
    return in_bounds(buffer, indices, known_);
  }

  Expr element_of(const Expr& source, const Expr& dst) const {
    if (source->op != Op::region) return source;
    if (call_->op == Op::im2col) return image_element(source, dst);
    const Exprs indices = indices_in(source, vars_);
    return make_select(checked(source->buffer, indices), make_load(source->buffer, indices),
                       zero_of(source->buffer->type));
  }

  // Rows run over (n, out_h, out_w) and columns over (kh, kw, c).
  Expr image_element(const Expr& image, const Expr& dst) const {
    const Exprs size = region_extents(image), start = region_starts(image), tile = region_extents(dst);
    TW_CHECK(size.size() == 4 && tile.size() >= 2);
    const Attrs& attrs = call_->attrs;
    const int64_t kernel = attrs.integer(attr::kernel, 1), stride = attrs.integer(attr::stride, 1);
    const int64_t dilation = attrs.integer(attr::dilation, 1), pad = attrs.integer(attr::pad);
    const auto outputs = [&](const Expr& inputs) {
      return (inputs + (2 * pad - dilation * (kernel - 1) - 1)) / stride + 1;
    };
    const Expr out_h = outputs(size[1]), out_w = outputs(size[2]);
    const Expr row = call_->args[2] * tile[tile.size() - 2] + vars_[vars_.size() - 2];
    const Expr column = call_->args[3] * tile.back() + vars_.back();
    const Expr kh = column / size[3] / kernel, kw = column / size[3] % kernel;
    const Exprs at{row / out_w / out_h, row / out_w % out_h * stride + kh * dilation - pad,
                   row % out_w * stride + kw * dilation - pad, column % size[3]};
    Exprs indices;
    for (size_t axis = 0; axis < 4; ++axis) indices.push_back(known_.simplify(start[axis] + at[axis]));
    const Buffer window = make_buffer("window", image->buffer->type, Scope::global, size);
    const Expr inside = logical_and(known_.simplify(less(kh, kernel)), in_bounds(window, at, known_));
    return make_select(inside, make_load(image->buffer, indices), zero_of(image->buffer->type));
  }

  Block loops_around(Block body) const {
    if (body.empty()) return body;
    Attrs attrs;
    if (involves(Scope::global)) attrs.set({attr::checked, true});
    if (in_thread_) {
      const std::optional<Ints> sizes = as_ints(extents_);
      const LoopKind outer = sizes && product(*sizes) <= most_unrolled ? LoopKind::unrolled : LoopKind::serial;
      const bool is_independent =
          call_->op != Op::atomic_tile && (buffers_.size() == 1 || storage(buffers_[0]) != storage(buffers_[1]));
      for (size_t i = vars_.size(); i-- > 0;) {
        const bool is_vector = i + 1 == vars_.size() && is_independent && as_int(extents_[i]);
        body = {make_stmt(span_, For{vars_[i], extents_[i], is_vector ? LoopKind::vectorized : outer, body, attrs})};
      }
      return body;
    }
    if (const Attr* width = call_->attrs.find(attr::coalesced_width)) attrs.set(*width);
    const Expr map = call_->args.back()->op == Op::fragment_map ? call_->args.back() : Expr();
    if (!vars_.empty()) return {make_stmt(span_, Parallel{vars_, extents_, std::move(body), map, attrs})};
    // Every thread may store the one element, but only one may add to it. Global memory has no barriers, so that same
    // thread fills it.
    if (call_->op != Op::atomic_tile && !(call_->op == Op::fill && involves(Scope::global))) return body;
    return {make_stmt(span_, Parallel{{make_var("i")}, {make_int(1)}, std::move(body), {}, attrs})};
  }

  Expr call_;
  Span span_;
  Analyzer known_;
  bool in_thread_;
  std::vector<Buffer> buffers_;
  Block before_;
  Exprs vars_, extents_;
  Expr active_;  // false in iterations that were added to make the extents constant
};

}  // namespace

bool is_elementwise_tile_op(Op op) {
  constexpr Op elementwise[] = {Op::copy, Op::fill, Op::transpose, Op::im2col, Op::atomic_tile};
  return std::ranges::count(elementwise, op) != 0;
}

bool moves_one_element(const Expr& call) {
  return (call->op == Op::copy || call->op == Op::fill) && std::ranges::all_of(call->args, [](const Expr& arg) {
           return arg->op != Op::region ||
                  std::ranges::all_of(region_extents(arg), [](const Expr& e) { return is_int(e, 1); });
         });
}

bool works_on_local_buffer(const Expr& call) {
  const auto is_local = [](const Expr& arg) { return arg->op == Op::region && arg->buffer->scope == Scope::local; };
  return std::ranges::any_of(call->args, is_local) && !call->attrs.flag(attr::shared_out);
}

Block expand_in_thread(const Stmt& stmt, const Analyzer& known) { return Expansion(stmt, known, true).run(); }

std::optional<Block> expand_tile_op(const Stmt& stmt, const Analyzer& known) {
  const auto* eval = stmt.as<Eval>();
  if (eval == nullptr || !is_elementwise_tile_op(eval->call->op)) return std::nullopt;
  return Expansion(stmt, known, works_on_local_buffer(eval->call)).run();
}

Function expand_tiles(const Function& fn, PassContext&) {
  return rewrite_with_facts(fn, [](const Stmt& stmt, const Analyzer& known) { return expand_tile_op(stmt, known); });
}

}  // namespace tw
