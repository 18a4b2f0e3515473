#include "passes/jumps.h"

#include "ir/visit.h"
#include "passes/temporaries.h"

namespace tw {
namespace {

Stmt with_body(const Stmt& loop, const Block& body) {
  return map_blocks(loop, [&](const Block&) { return body; });
}

// Puts what follows a changed statement under `goes_on`. `change` sees each statement with its blocks untouched.
Block skip_after(const Block& block, const Expr& goes_on, FunctionRef<Block(const Stmt&)> change) {
  Block result;
  for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
    const Block changed = change(*stmt);
    append(result, changed);
    if (changed == Block{*stmt}) continue;
    append(result, guarded(stmt->span(), goes_on, skip_after({stmt + 1, block.end()}, goes_on, change)));
    break;
  }
  return result;
}

Block flag_returns(const Block& block, const Variable& returned) {
  return skip_after(block, logical_not(returned.get()), [&](const Stmt& stmt) -> Block {
    if (call_of(stmt, Op::thread_return)) return {returned.set(make_bool(true))};
    return {map_blocks(stmt, [&](const Block& inner) {
      Block body = flag_returns(inner, returned);
      if (is_loop(stmt) && body != inner)
        append(body, guarded(stmt.span(), returned.get(), {make_call(stmt.span(), Op::break_loop)}));
      return body;
    })};
  });
}

// `skips` is set by both jumps, `stops` by break.
Block flag_jumps(const Block& block, const Variable& skips, const Variable& stops) {
  return skip_after(block, logical_not(skips.get()), [&](const Stmt& stmt) -> Block {
    if (call_of(stmt, Op::continue_loop)) return {skips.set(make_bool(true))};
    if (call_of(stmt, Op::break_loop)) return {skips.set(make_bool(true)), stops.set(make_bool(true))};
    if (stmt.as<If>() == nullptr) return {stmt};
    return {map_blocks(stmt, [&](const Block& inner) { return flag_jumps(inner, skips, stops); })};
  });
}

}  // namespace

Block without_returns(const Block& body, bool returns_at_end) {
  if (!has_op(body, Op::thread_return)) return body;
  const Span span = body.front().span();
  const Variable returned("returned", dtype::boolean, span);
  Block result = returned.start_at(make_bool(false));
  append(result, flag_returns(body, returned));
  if (returns_at_end) append(result, guarded(span, returned.get(), {make_call(span, Op::thread_return)}));
  return result;
}

Block with_jumps_last(const Stmt& stmt) {
  const Span span = stmt.span();
  if (has_op({stmt}, Op::thread_return)) return without_returns({stmt}, true);
  const Variable skips("skips", dtype::boolean, span), stops("stops", dtype::boolean, span);
  Block result = skips.start_at(make_bool(false));
  append(result, stops.start_at(make_bool(false)));
  append(result, flag_jumps({stmt}, skips, stops));
  append(result, guarded(span, stops.get(), {make_call(span, Op::break_loop)}));
  append(result, guarded(span, skips.get(), {make_call(span, Op::continue_loop)}));
  return result;
}

Block without_jumps(const Stmt& loop) {
  const Span span = loop.span();
  const Variable skips("skips", dtype::boolean, span), stops("stops", dtype::boolean, span);
  const auto* repeat = loop.as<While>();
  const Block& body = repeat != nullptr ? repeat->body : loop.as<For>()->body;
  const Block flagged = flag_jumps(body, skips, stops);
  if (flagged == body) return {loop};
  Block result = stops.start_at(make_bool(false)), round = skips.start_at(make_bool(false));
  append(round, flagged);
  const Expr goes_on = logical_not(stops.get());
  result.push_back(repeat != nullptr ? make_stmt(span, While{logical_and(goes_on, repeat->condition), round})
                                     : with_body(loop, guarded(span, goes_on, round)));
  return result;
}

}  // namespace tw
