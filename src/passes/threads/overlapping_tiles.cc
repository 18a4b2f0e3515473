#include "passes/threads/overlapping_tiles.h"

#include <algorithm>

namespace tw {
namespace {

// `in_place` says that the operation can have the very same region on both sides.
bool may_clash(const Expr& a, const Expr& b, bool in_place, const Analyzer& known) {
  if (storage(a->buffer) != storage(b->buffer)) return false;
  if (a->buffer != b->buffer) return true;
  const Exprs a_sizes = region_extents(a), b_sizes = region_extents(b);
  bool is_same_or_apart = in_place;
  for (size_t axis = 0; axis < a_sizes.size(); ++axis) {
    const Expr distance = b->args[axis] - a->args[axis];
    if (known.proves(less_equal(a_sizes[axis], distance)) || known.proves(less_equal(distance + b_sizes[axis], 0)))
      return false;
    const int64_t size = as_int(a_sizes[axis]).value_or(0);
    is_same_or_apart = is_same_or_apart && same(a_sizes[axis], b_sizes[axis]) &&
                       (size > 0 ? known.divisible(distance, size) : known.proves(equal(distance, 0)));
  }
  return !is_same_or_apart;
}

// As memmove does, it starts at the end that the destination lies towards:
//
//     for step in 0..pieces:
//       piece = is_ahead ? pieces - 1 - step : step
//       parallel i: held[i] = X[source + piece * length + i]
//       sync_threads()
//       parallel i: X[destination + piece * length + i] = held[i]
Block move_in_pieces(const Expr& from, const Expr& to, Scope scope, int64_t length, Span span) {
  Block result;
  const auto settle = [&](Exprs values) {
    for (Expr& value : values) {
      if (is_stable(value)) continue;
      result.push_back(make_stmt(span, Let{make_var("bound", value->type), value}));
      value = result.back().as<Let>()->var;
    }
    return values;
  };
  const Exprs source = settle(region_starts(from)), destination = settle(region_starts(to));
  const Exprs extents = settle(region_extents(from));
  Expr count = make_int(1, dtype::i64), is_ahead = make_bool(false);
  for (size_t axis = extents.size(); axis-- > 0;) {
    count = count * maximum(extents[axis], 0);
    is_ahead = make_select(equal(source[axis], destination[axis]), is_ahead, less(source[axis], destination[axis]));
  }
  const Expr step = make_var("step", dtype::i64), pieces = (count + (length - 1)) / length;
  const Buffer held = make_buffer(from->buffer->name + "_before", from->buffer->type, scope, {make_int(length)}, span);
  const auto each = [&](const Exprs& start, bool stores) {
    const Expr i = make_var("i"), number = make_select(is_ahead, pieces - 1 - step, step) * length + i;
    Exprs element = start;
    Expr rest = number;
    for (size_t axis = extents.size(); axis-- > 0; rest = rest / maximum(extents[axis], 1)) {
      const DType type = (start[axis] + extents[axis])->type;
      element[axis] = start[axis] + make_cast(type, axis == 0 ? rest : rest % maximum(extents[axis], 1));
    }
    const Store move =
        stores ? Store{to->buffer, element, make_load(held, {i})} : Store{held, {i}, make_load(from->buffer, element)};
    const Block body = guarded(span, less(number, count), {make_stmt(span, move)});
    if (scope == Scope::local)
      return make_stmt(span, For{i, make_int(length), LoopKind::serial, body, {{attr::checked, true}}});
    return make_stmt(span, Parallel{{i}, {make_int(length)}, body, {}, {{attr::checked, true}}});
  };
  Block body{make_stmt(span, Alloc{held}), each(source, false), each(destination, true)};
  if (scope != Scope::local) body.insert(body.end() - 1, make_call(span, Op::sync_threads));
  result.push_back(make_stmt(span, For{step, pieces, LoopKind::serial, std::move(body)}));
  return result;
}

}  // namespace

Block without_overlap(const Stmt& stmt, Scope scope, const Analyzer& known) {
  const Expr& call = stmt.as<Eval>()->call;
  const size_t written = call->op == Op::fill || call->op == Op::atomic_tile ? 0 : call->op == Op::gemm ? 2 : 1;
  const bool in_place = call->op == Op::copy || call->op == Op::scan || call->op == Op::atomic_tile;
  Block steps;
  Exprs args = call->args;
  for (size_t i = 0; i < args.size(); ++i) {
    const Expr source = args[i];
    if (i == written || source->op != Op::region || !may_clash(source, args[written], in_place, known)) continue;
    const Exprs extents = region_extents(source);
    const bool is_global = source->buffer->scope == Scope::global;
    const int64_t longest = scope == Scope::local ? 1 : 2048;  // elements
    if (is_global && call->op == Op::copy && source->buffer == args[written]->buffer &&
        same(extents, region_extents(args[written])) &&
        product(as_ints(extents).value_or(Ints{longest + 1})) > longest) {
      return move_in_pieces(source, args[written], scope, longest, stmt.span());
    }
    Exprs shape = extents;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!as_int(shape[axis])) shape[axis] = source->buffer->shape[axis];
    }
    const Buffer before =
        make_buffer(source->buffer->name + "_before", source->buffer->type, scope, shape, stmt.span());
    args[i] = make_region(before, Exprs(shape.size(), make_int(0)), extents);
    append(steps, {make_stmt(stmt.span(), Alloc{before}), make_call(stmt.span(), Op::copy, {source, args[i]})});
    if (is_global && scope != Scope::local) steps.push_back(make_call(stmt.span(), Op::sync_threads));
  }
  steps.push_back(steps.empty() ? stmt : make_stmt(stmt.span(), Eval{with_args(call, std::move(args))}));
  return steps;
}

}  // namespace tw
