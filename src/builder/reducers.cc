// The builder's reducers. The user's buffer stands for two: the partial results, which the reducer_* ops work on, and
// a plain fragment that exists only if the reducer is finalized in place.
#include <utility>

#include "builder/builder.h"
#include "builder/scalars.h"
#include "ir/text.h"
#include "support/error.h"

namespace tw::build {
namespace {

constexpr std::pair<std::string_view, Op> combiners[] = {
    {"sum", Op::add},        {"max", Op::max},      {"min", Op::min},
    {"bitand", Op::bit_and}, {"bitor", Op::bit_or}, {"bitxor", Op::bit_xor},
};

Op combiner_of(const std::string& kind) {
  for (const auto& [name, op] : combiners) {
    if (name == kind) return op;
  }
  throw UserError({}, "a reducer's op is sum, max, min, bitand, bitor or bitxor, not \"{}\"", kind);
}

Expr without_cast(const Expr& value) { return value->op == Op::cast ? value->args[0] : value; }

}  // namespace

Buffer Builder::alloc_reducer(const std::string& name, DType type, const Exprs& shape, const std::string& kind) {
  combiner_of(kind);
  if (kind.starts_with("bit") && type.is_float())
    throw UserError(span_, "a {} reducer needs an integer dtype, but {} is {}", kind, name, type);
  Buffer result = alloc(name, type, Scope::fragment, shape);
  reducers_[result.get()] = {alloc(name + "_partial", type, Scope::fragment, shape), kind};
  return result;
}

Builder::Reducer& Builder::reducer_of(const Buffer& buffer) {
  if (!is_reducer(buffer))
    throw UserError(span_, "{} is not a reducer", buffer->name).hint("allocate it with T.alloc_reducer");
  return reducers_.at(buffer.get());
}

void Builder::init_reducer(const Buffer& buffer, const Expr& init) {
  Reducer& reducer = reducer_of(buffer);
  if (reducer.state == Reducer::State::accumulating)
    throw UserError(span_, "the reducer {} is initialised again before T.finalize_reducer", buffer->name);
  Exprs args{whole_region(reducer.partials)};
  if (init) args.push_back(let("init", cast(buffer->type, init)));
  call(Op::reducer_init, std::move(args), {{attr::kind, reducer.kind}});
  reducer.state = Reducer::State::accumulating;
  reducer.loop = innermost_loop();
}

void Builder::update_reducer(const Expr& element, const Expr& value) {
  const Reducer& reducer = reducer_of(element->buffer);
  if (reducer.state != Reducer::State::accumulating)
    throw UserError(span_, "the reducer {} is updated without a T.reducer_init before it", element->buffer->name);
  if (!in_parallel())
    throw UserError(span_, "the reducer {} can only be updated inside T.Parallel", element->buffer->name);
  call(Op::reducer_update, {element_region(reducer.partials, element->args), cast(element->type, value)},
       {{attr::kind, reducer.kind}});
}

// `r[i] += x` and `r[i] = T.max(r[i], x)` are the older spelling of an update.
bool Builder::store_to_reducer(const Expr& element, const Expr& value) {
  if (!is_reducer(element->buffer)) return false;
  const Reducer& reducer = reducer_of(element->buffer);
  const Expr combined = without_cast(value);
  if (reducer.state != Reducer::State::accumulating || combined->op != combiner_of(reducer.kind)) return false;
  for (const size_t side : {0, 1}) {
    if (!same(without_cast(combined->args[side]), element)) continue;
    update_reducer(element, combined->args[1 - side]);
    return true;
  }
  return false;
}

void Builder::finalize_reducer(const Buffer& buffer, const Buffer& dst) {
  Reducer& reducer = reducer_of(buffer);
  if (reducer.state != Reducer::State::accumulating)
    throw UserError(span_, "the reducer {} is finalized without a T.reducer_init before it", buffer->name);
  if (reducer.loop != innermost_loop()) {
    throw UserError(span_, "the reducer {} must be finalized in the same loop as its T.reducer_init", buffer->name)
        .hint("each pass through T.finalize_reducer needs a start of its own");
  }
  const Buffer& result = dst ? dst : buffer;
  if (result->scope != Scope::fragment || result->type != buffer->type || !same(result->shape, buffer->shape)) {
    throw UserError(span_, "the result of {} must be a fragment of shape ({}) and dtype {}, but {} is {}, ({}) of {}",
                    buffer->name, join(buffer->shape), buffer->type, result->name, result->scope, join(result->shape),
                    result->type);
  }
  reducer.state = result == buffer ? Reducer::State::readable : Reducer::State::idle;
  reducer.ever_readable |= result == buffer;
  call(Op::reducer_finalize, {whole_region(reducer.partials), whole_region(result)}, {{attr::kind, reducer.kind}});
}

// Both sides of a branch start from the same state. A step that either takes counts.
void Builder::join_reducers(const Frame& branch) {
  for (const auto& [name, before] : branch.before) {
    Reducer::State& state = reducers_.at(name).state;
    if (state == before.state) state = branch.after_then.at(name).state;
  }
}

Block Builder::finish_reducers(const Block& body) const {
  if (reducers_.empty()) return body;
  return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || !is_reducer(alloc->buffer)) return std::nullopt;
    const Reducer& reducer = reducers_.at(alloc->buffer.get());
    // One that a trace-time condition leaves with nothing but its start loses nothing.
    const auto updates = [&](const Expr& call) {
      return call->op == Op::reducer_update && call->args[0]->buffer == reducer.partials;
    };
    if (reducer.state == Reducer::State::accumulating && contains_expr(body, updates))
      throw UserError(stmt.span(), "the reducer {} is missing its T.finalize_reducer", alloc->buffer->name);
    return reducer.ever_readable ? std::nullopt : std::optional(Block());
  });
}

}  // namespace tw::build
