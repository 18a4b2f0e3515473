// Gives accesses outside a global tensor their meaning. Each axis is checked against its own size, and only as far as
// the check cannot be proved.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/text.h"
#include "ir/visit.h"
#include "passes/bounds.h"
#include "passes/common.h"
#include "passes/operands.h"
#include "support/error.h"

namespace tw {
namespace {

// Whether one thread accesses the element that is this op's first operand, and may name one outside its tensor.
bool is_element_op(Op op) {
  const OpInfo& row = info(op);
  return row.effect == Effect::thread && !row.operands.empty() && !row.droppable &&
         (row.scope == SyncScope::grid || row.operands.back().name == "predicate");
}

// Whether its last operand switches the access off. Otherwise the whole call must be skipped.
bool has_predicate(Op op) { return info(op).operands.back().name == "predicate"; }

bool is_global(const Expr& access) { return access->buffer && access->buffer->scope == Scope::global; }

bool reads_global(const Expr& expr) {
  return contains(expr, [](const Expr& part) { return is_global(part); });
}

class Guard {
 public:
  explicit Guard(PassContext& context) : context_(context), enabled_(context.options.bounds_guards) {}

  Block block(const Block& stmts, Analyzer known) {
    Block result;
    for (const Stmt& original : stmts) {
      span_ = original.span();
      if (call_of(original, Op::annotate_safe_value)) continue;
      Block steps;
      steps.push_back(enabled_ && original.as<While>() == nullptr ? bind_effects(original, steps) : original);
      for (const Stmt& stmt : steps) {
        append(result, statement(stmt, known));
        known.learn(stmt);
      }
    }
    return result;
  }

  // An annotation holds for its whole kernel, or outside kernels for all of them.
  void read_safe_values(const Block& stmts) {
    for (const Stmt& stmt : stmts) {
      if (const Expr call = call_of(stmt, Op::annotate_safe_value)) {
        safe_values_[storage(call->args[0]->buffer)] = call->args[1];
      }
      if (stmt.as<Kernel>() == nullptr) for_each_block(stmt, [&](const Block& inner) { read_safe_values(inner); });
    }
  }

 private:
  Block statement(const Stmt& original, const Analyzer& known) {
    Stmt stmt = original;
    if (enabled_) {
      if (const auto* store = stmt.as<Store>()) return guard_store(*store, known);
      if (const auto* eval = stmt.as<Eval>()) return guard_call(eval->call, known);
      stmt = map_operands(stmt, [&](const Expr& operand) { return expr(operand, known); });
    }
    Guard inner = *this;
    inner.enabled_ = enabled_ || attrs_of(stmt).flag(attr::checked);
    if (const auto* kernel = stmt.as<Kernel>()) inner.read_safe_values(kernel->body);
    return {map_blocks(stmt, [&](const Block& body) { return inner.block(body, known.inside(original, body)); })};
  }

  // A guard repeats the indices and may skip the other operands, so their effects happen first, in Lets.
  Stmt bind_effects(const Stmt& stmt, Block& lets) const {
    const auto* store = stmt.as<Store>();
    const bool is_guarded = store != nullptr && store->buffer->scope == Scope::global;
    bool is_value = true;  // a store's first operand
    return map_operands(stmt, [&](const Expr& operand) {
      const bool is_index = !std::exchange(is_value, false) && is_guarded;
      const Expr rest = bind_effects(operand, is_guarded, lets);
      return has_effects(rest) ? rest : bind_gathers(rest, is_index, lets);
    });
  }

  // Each level of `A[B[C[i]]]` would triple the one inside it, so from the third on an index gets a name.
  Expr bind_gathers(const Expr& e, bool is_index, Block& lets) const {
    Exprs args = e->args;
    for (size_t i = 0; i < args.size() && !is_lazy_operand(e, i); ++i) {
      args[i] = bind_gathers(args[i], is_index || is_global(e), lets);
    }
    Expr result = with_args(e, std::move(args));
    if (!is_index || !is_global(e) || e->op != Op::load || std::ranges::none_of(result->args, reads_global))
      return result;
    Expr var = make_var("index", e->type);
    lets.push_back(make_stmt(span_, Let{var, result}));
    return var;
  }

  Expr bind_effects(const Expr& e, bool is_guarded, Block& lets) const {
    if (!has_effects(e)) return e;
    const bool guards_operands = is_global(e) || std::ranges::any_of(e->args, [](const Expr& arg) {
                                   return arg->op == Op::region && is_global(arg);
                                 });
    Exprs args = e->args;
    for (size_t i = 0; i < args.size() && !is_lazy_operand(e, i); ++i) {
      args[i] = bind_effects(args[i], guards_operands, lets);
    }
    Expr result = with_args(e, std::move(args));
    if (!is_guarded || e->op == Op::region || !has_effects(result)) return result;
    Expr var = make_var("value", e->type);
    lets.push_back(make_stmt(span_, Let{var, result}));
    return var;
  }

  Expr condition(const Buffer& buffer, const Exprs& indices, const Analyzer& known, int64_t count = 1) {
    if (buffer->scope != Scope::global) return make_bool(true);
    if (std::ranges::any_of(indices, has_effects)) {
      throw UserError(span_, "an index of {} has a side effect, in a place where it cannot be checked", buffer->name)
          .hint("assign the index to a name first");
    }
    Expr inside = in_bounds(buffer, indices, known, count);
    if (is_int(inside, 0)) {
      context_.declined(span_, "guard", format("an access here always lies outside {}", buffer->name));
    } else if (!is_int(inside, 1)) {
      context_.chose(
          span_, "guard",
          format("{} is checked against its shape ({}); sizes that the tiles divide, or T.assume, remove the check",
                 buffer->name, join(buffer->shape)));
    }
    return inside;
  }

  // Whether some of `count` neighbours may be inside the buffer while others are not.
  static bool may_straddle(const Buffer& buffer, const Exprs& indices, const Analyzer& known, int count) {
    if (count == 1 || buffer->scope != Scope::global || buffer->type.lanes != 1) return false;
    if (known.divisible(indices.back(), count) && known.divisible(buffer->shape.back(), count)) return false;
    return !same(in_bounds(buffer, indices, known, count), in_bounds(buffer, neighbour(indices, count - 1), known)) ||
           !same(in_bounds(buffer, indices, known, count), in_bounds(buffer, indices, known));
  }

  Expr safe_value(const Buffer& buffer, DType type) const {
    const auto found = safe_values_.find(storage(buffer));
    const bool applies = found != safe_values_.end() && storage(buffer)->type == buffer->type;
    return broadcast(applies ? found->second : make_constant(0, type.element()), type);
  }

  Exprs exprs(const Exprs& items, const Analyzer& known) {
    Exprs result;
    for (const Expr& item : items) result.push_back(expr(item, known));
    return result;
  }

  Expr expr(const Expr& original, const Analyzer& known) {
    if (!reads_global(original)) return original;
    Exprs args;
    for (size_t i = 0; i < original->args.size(); ++i) {
      args.push_back(expr(original->args[i], known_at_operand(original, i, known)));
    }
    Expr e = with_args(original, std::move(args));
    if (e->op == Op::load) return guard_load(e, known);
    if (!is_element_op(e->op) || (!has_predicate(e->op) && e->type.is_none())) return e;
    const Expr inside = element_condition(e, known);
    if (!has_predicate(e->op)) return make_select(inside, e, safe_value(e->args[0]->buffer, e->type));
    args = e->args;
    args.back() = logical_and(args.back(), inside);
    return with_args(e, std::move(args));
  }

  // Raw accesses are aligned, and are judged by their first element.
  Expr element_condition(const Expr& call, const Analyzer& known) {
    const Expr& element = call->args[0];
    const int count = call->op == Op::atomic ? std::max(call->args[1]->type.lanes / element->buffer->type.lanes, 1) : 1;
    return condition(element->buffer, region_starts(element), known, count);
  }

  Expr guard_load(const Expr& load, const Analyzer& known) {
    const Buffer& buffer = load->buffer;
    const int count = load->type.lanes / buffer->type.lanes;
    const Expr inside = condition(buffer, load->args, known, count);
    if (is_int(inside, 1)) return load;
    if (!may_straddle(buffer, load->args, known, count))
      return make_select(inside, load, safe_value(buffer, load->type));
    Exprs lanes;
    for (int lane = 0; lane < count; ++lane) {
      lanes.push_back(guard_load(make_load(buffer, neighbour(load->args, lane)), known));
    }
    return make_select(inside, load, make_op(Op::make_vector, load->type, std::move(lanes)));
  }

  Block guard_store(const Store& store, const Analyzer& known) {
    const Buffer& buffer = store.buffer;
    const int count = store.value->type.lanes / buffer->type.lanes;
    const Exprs indices = exprs(store.indices, known);
    const Expr inside = condition(buffer, indices, known, count);
    Analyzer within = known;
    within.assume(inside);
    const Block whole{make_stmt(span_, Store{buffer, indices, expr(store.value, within)})};
    if (is_int(inside, 1) || !may_straddle(buffer, indices, known, count)) return guarded(span_, inside, whole);
    return {make_stmt(span_, If{inside, whole, block(store_by_lanes(store, span_), known)})};
  }

  Block guard_call(const Expr& original, const Analyzer& known) {
    if (info(original->op).effect == Effect::annotation) return {make_stmt(span_, Eval{original})};
    const auto guard_operands = [&](const Analyzer& facts) {
      return with_args(original, exprs(original->args, facts));
    };
    Expr inside = make_bool(true);
    if (is_element_op(original->op) && !has_predicate(original->op)) {
      inside = element_condition(guard_operands(known), known);
    } else if (original->op == Op::call_extern || original->op == Op::move_bytes) {
      // Foreign code is given pointers to elements, and programs rely on the call being skipped past the edge.
      for (const Expr& arg : original->args) {
        const Expr& region = arg->op == Op::address_of ? arg->args[0] : arg;
        if (region->op != Op::region || is_whole(region)) continue;
        inside = logical_and(inside, condition(region->buffer, exprs(region_starts(region), known), known));
      }
    } else {
      return {make_stmt(span_, Eval{expr(original, known)})};
    }
    Analyzer within = known;
    within.assume(inside);
    const Block whole{make_stmt(span_, Eval{guard_operands(within)})};
    if (original->op != Op::atomic || is_int(inside, 1)) return guarded(span_, inside, whole);

    const Expr &element = original->args[0], &value = original->args[1];
    const Exprs first = region_starts(element);
    if (!may_straddle(element->buffer, first, known, value->type.lanes)) return guarded(span_, inside, whole);
    return {make_stmt(span_, If{inside, whole, block(atomic_by_lanes(original, span_), known)})};
  }

  PassContext& context_;
  bool enabled_;
  Span span_;
  std::unordered_map<Buffer, Expr> safe_values_;
};

}  // namespace

Function guard_accesses(const Function& fn, PassContext& context) {
  Guard guard(context);
  guard.read_safe_values(fn.body);
  Function result = fn;
  result.body = guard.block(fn.body, Analyzer(fn));
  return result;
}

}  // namespace tw
