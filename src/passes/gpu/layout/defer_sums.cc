// A loop that only adds up its row sums need not exchange them between warps in each iteration. Each thread keeps its
// own share of the sum, and the shares meet once, after the loop:
//
//     for k:                                   total = total in the first thread of each row, and 0 in the others
//       part = sum(x, across threads)    ->    for k: part = sum(own part of x); total = total * shrink + part
//       total = total * shrink + part          total = sum(total, across threads)
//
// That holds for any fragment that the loop computes from such shares by a linear formula. A factor needs fast math,
// since an infinite one turns a share of zero into NaN.
#include <algorithm>

#include "analysis/liveness.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

const Attrs as_sum{{attr::kind, "sum"}};

// The fragments that hold shares in a loop's body, if one of its reductions leaves them.
class Shares {
 public:
  Shares(const Stmt& reduction, const Layouts& layouts, FunctionRef<bool(const Expr&)> may_scale_by)
      : reduction_(reduction), layouts_(layouts), may_scale_by_(may_scale_by) {
    fragments.add(reduction.as<Eval>()->call->args[1]->buffer);
  }

  // Whether everything that `body` does with the sums can be done with their shares.
  bool follow(const Block& body) {
    for (size_t known = 0; known != fragments.size();) {
      known = fragments.size();
      walk(body, [&](const Stmt& stmt) {
        if (const auto* store = stmt.as<Store>(); store != nullptr && has_share(store->value))
          fragments.add(store->buffer);
      });
    }
    const auto lies_alike = [&](const Buffer& buffer) {
      return buffer->type == dtype::f32 && layouts_.contains(buffer) && has_same_copies(layouts_.at(buffer));
    };
    return std::ranges::all_of(fragments, lies_alike) && allows(body, false);
  }

  BufferSet fragments;

 private:
  bool has_share(const Expr& expr) const {
    return contains(expr, [&](const Expr& part) { return part->buffer && fragments.has(storage(part->buffer)); });
  }

  bool has_same_copies(const Fragment& layout) const {
    const Fragment& sums = layouts_.at(*fragments.begin());
    return layout.threads() == sums.threads() && layout.copies_agree_in(sums) && sums.copies_agree_in(layout);
  }

  bool is_linear(const Expr& value) const {
    const auto is_scaled = [&](const Expr& term, const Expr& factor) {
      return is_linear(term) && !has_share(factor) && may_scale_by_(factor);
    };
    const Exprs& args = value->args;
    switch (value->op) {
      case Op::load: return fragments.has(value->buffer) && value->type.lanes == 1;
      case Op::add:
      case Op::sub: return is_linear(args[0]) && is_linear(args[1]);
      case Op::mul: return is_scaled(args[0], args[1]) || is_scaled(args[1], args[0]);
      default: return is_zero(value);
    }
  }

  // `in_copies` tells that the threads with the shares of one sum run the block alike.
  bool allows(const Block& block, bool in_copies) const {
    return std::ranges::all_of(block, [&](const Stmt& stmt) {
      if (stmt == reduction_) return !has_share(stmt.as<Eval>()->call->args[0]);
      const auto* store = stmt.as<Store>();
      if (store != nullptr && fragments.has(store->buffer))
        return in_copies && is_linear(store->value) &&
               std::ranges::none_of(store->indices, [&](const Expr& index) { return has_share(index); });
      bool is_allowed = true;
      for_each_operand(stmt, [&](const Expr& operand) { is_allowed &= !has_share(operand); });
      const bool is_inside = stmt.as<Parallel>() != nullptr ? has_same_copies(layout_of(attrs_of(stmt))) : in_copies;
      for_each_block(stmt, [&](const Block& inner) { is_allowed = is_allowed && allows(inner, is_inside); });
      return is_allowed;
    });
  }

  Stmt reduction_;
  const Layouts& layouts_;
  FunctionRef<bool(const Expr&)> may_scale_by_;
};

// Shuffles alone cost too little to be worth deferring.
bool crosses_warps(const Fragment& layout, int64_t axis, int64_t lanes) {
  int64_t threads = 1;
  return std::ranges::any_of(
      layout.thread, [&](const Digit& digit) { return (threads *= digit.extent) > lanes && digit.axis == axis; });
}

// The reduction without its exchange.
Block sum_of_own_part(const Stmt& reduction, const Layouts& layouts) {
  const Expr& call = reduction.as<Eval>()->call;
  const Buffer &source = call->args[0]->buffer, &sums = call->args[1]->buffer;
  const auto add = [&](const Exprs& element) {
    Exprs at = element;
    at[call->attrs.integer(attr::dim)] = make_int(0);
    const Expr term = make_cast(sums->type, make_load(source, element));
    return Block{make_call(reduction.span(), Op::reducer_update, {element_region(sums, at), term}, as_sum)};
  };
  const Fragment& layout = layouts.at(source);
  return {make_call(reduction.span(), Op::reducer_init, {call->args[1]}, as_sum),
          make_parallel(reduction.span(), layout.shape, add, {layout_attr(layout)})};
}

Stmt keep_in_first_copy(Span span, const Buffer& fragment, const Fragment& layout, const Expr& thread) {
  const auto keep = [&](const Exprs& at) {
    const Expr share = make_select(layout.is_first_copy(thread), make_load(fragment, at), make_float(0));
    return Block{make_store(span, fragment, at, share)};
  };
  return make_parallel(span, layout.shape, keep, {layout_attr(layout)});
}

class Deferrer {
 public:
  Deferrer(const Kernel& kernel, PassContext& context)
      : kernel_(kernel), context_(context), layouts_(layouts_in(kernel.body)), liveness_(kernel.body) {}

  Block visit(const Block& block, Analyzer known) {
    Block result;
    for (const Stmt& stmt : block) {
      Block after;
      Stmt changed = stmt;
      if (!is_collective(stmt) && has_op({stmt}, Op::reduce)) {
        changed = map_blocks(stmt, [&](const Block& inner) { return visit(inner, known.inside(stmt, inner)); });
        const auto* loop = stmt.as<For>();
        if (loop != nullptr && as_int(loop->extent).value_or(2) > 1)
          changed = map_blocks(changed, [&](const Block& body) { return defer(stmt, body, known, result, after); });
      }
      result.push_back(changed);
      append(result, after);
      known.learn(stmt);
    }
    return result;
  }

 private:
  Block defer(const Stmt& loop, const Block& body, const Analyzer& known, Block& before, Block& after) {
    Block result;
    BufferSet uneven = own_values_;
    for (const Stmt& stmt : body) {
      const std::optional<BufferSet> shares = shares_of(stmt, body, threads_at(kernel_, known), uneven);
      append(result, shares ? sum_of_own_part(stmt, layouts_) : Block{stmt});
      if (!shares) continue;
      uneven.add(*shares);
      context_.chose(stmt.span(), "reduce", "each thread keeps its share of this sum, and they meet after the loop");
      const Allocations own = allocations_in(body);
      for (const Buffer& fragment : *shares) {
        if (own.contains(fragment)) continue;
        const auto first =
            std::ranges::find_if(body, [&](const Stmt& use) { return effects_of(use).touches(fragment); });
        const bool is_result = liveness_.is_live_after(loop, fragment);
        if (is_result || !overwrites(*first, fragment))
          before.push_back(keep_in_first_copy(stmt.span(), fragment, layouts_.at(fragment), kernel_.thread_vars[0]));
        const Expr all = whole_region(fragment);
        if (is_result) after.push_back(make_call(stmt.span(), Op::reducer_finalize, {all, all}, as_sum));
      }
    }
    return result;
  }

  // The copies of the `uneven` fragments differ.
  std::optional<BufferSet> shares_of(const Stmt& stmt, const Block& body, ThreadRange threads,
                                     const BufferSet& uneven) const {
    const Expr call = call_of(stmt, Op::reduce);
    if (!call || call->attrs.text(attr::kind) != "sum") return std::nullopt;
    const Fragment &source = layouts_.at(call->args[0]->buffer), &sums = layouts_.at(call->args[1]->buffer);
    if (!crosses_warps(source, call->attrs.integer(attr::dim), context_.target.warp_lanes) || sums.threads() != threads)
      return std::nullopt;
    const auto may_differ = [&](const Expr& part) {
      return part == kernel_.thread_vars[0] ||
             (part->buffer && (part->buffer->scope == Scope::local || uneven.has(part->buffer)));
    };
    const auto may_scale_by = [&](const Expr& factor) {
      return context_.options.fast_math && !has_effects(factor) && !contains(factor, may_differ);
    };
    Shares shares(stmt, layouts_, may_scale_by);
    const auto is_exposed = [&](const Buffer& fragment) { return liveness_.escapes(fragment) || uneven.has(fragment); };
    if (!shares.follow(body) || std::ranges::any_of(shares.fragments, is_exposed)) return std::nullopt;
    return shares.fragments;
  }

  // Reducers, and fragments in which each thread has values of its own, have copies that differ already.
  static BufferSet with_own_values(const Block& body) {
    BufferSet found;
    for (const auto& [buffer, attrs] : allocations_in(body)) {
      if (attrs.flag(attr::per_thread)) found.add(buffer);
    }
    walk_accesses(body, [&](const Expr& access, Access, Op by) {
      if (by == Op::reducer_update) found.add(access->buffer);
    });
    return found;
  }

  const Kernel& kernel_;
  PassContext& context_;
  Layouts layouts_;
  Liveness liveness_;
  BufferSet own_values_ = with_own_values(kernel_.body);
};

}  // namespace

Function defer_sums(const Function& fn, PassContext& context) {
  if (!context.options.deferred_sums) return fn;
  return rewrite_kernels(fn, [&](Kernel kernel, const Analyzer& known) {
    if (has_op(kernel.body, Op::reduce)) kernel.body = Deferrer(kernel, context).visit(kernel.body, known);
    return kernel;
  });
}

}  // namespace tw::gpu
