// What must stand between two accesses of one buffer, and a walk that carries accesses forward until it has.
//
//     earlier                     later                  remedy
//     a WGMMA's accumulator       any use of it          a wait for the WGMMA
//     a thread's store            another thread's load  a barrier
//     a thread's store or load    TMA or WGMMA           a proxy fence in that thread, before the barrier
//
// The traits in ops.def decide which applies. Waits are placed while tiles are still whole, since they decide how long
// a tile needs its storage. Barriers and fences are placed once it is known which tiles share storage.
#pragma once

#include <utility>

#include "analysis/effects.h"
#include "ir/visit.h"

namespace tw {

// An asynchronous write is seen twice: where it starts, and at the `async_done` or the ring wait that ends it.
enum class Moment : uint8_t { at_once, starts, ends };

struct MemoryUse {
  Expr access;  // a load, a region, or the target of a store
  Access how;
  Op by;
  Proxy proxy;
  Moment moment;

  const Buffer& buffer() const { return storage(access->buffer); }
};

// Of the statement's own operands. The stores of an [async] loop only start. An op that merely names a tile has no use.
void for_each_use(const Stmt& stmt, bool in_async_loop, FunctionRef<void(const MemoryUse&)> visit);
// Also of the statements inside it, but not of those that are delegated to an added role.
void walk_uses(const Stmt& stmt, FunctionRef<void(const MemoryUse&)> visit, bool in_async_loop = false);

// Whether another thread may learn at this call how far the calling thread has come.
bool is_signal(const Expr& call);

// Carries a state through branches and loops in program order. `State` has `==`, and `merge` for paths that join.
template <class State>
class ForwardWalk {
 public:
  virtual ~ForwardWalk() = default;

  Block visit(const Block& block, State& state) {
    Block out;
    for (const Stmt& stmt : block) step(stmt, state, out);
    return out;
  }

 protected:
  // Appends what takes the place of `stmt`, and moves `state` past it.
  virtual void step(const Stmt& stmt, State& state, Block& out) = 0;

  // For `step`: takes `state` through the blocks of `stmt`, or along its jump. A loop is walked until nothing changes.
  Stmt pass(const Stmt& stmt, State& state) {
    if (call_of(stmt, Op::break_loop) || call_of(stmt, Op::continue_loop)) join(jumped_, state);
    if (stmt.as<If>() != nullptr) {
      std::optional<State> after;
      Stmt result = map_blocks(stmt, [&](const Block& side) {
        State inside = state;
        Block visited = visit(side, inside);
        join(after, inside);
        return visited;
      });
      state = *after;
      return result;
    }
    if (!is_loop(stmt)) return stmt;
    std::optional<State> outer = std::exchange(jumped_, std::nullopt);
    for (State entry = state;;) {
      State exit = entry;
      Stmt result = map_blocks(stmt, [&](const Block& body) { return visit(body, exit); });
      if (jumped_) exit.merge(*jumped_);
      const State before = entry;
      entry.merge(exit);
      if (entry != before) continue;
      const bool runs = stmt.as<For>() != nullptr && as_int(stmt.as<For>()->extent).value_or(0) > 0;
      state = runs ? exit : entry;
      jumped_ = std::move(outer);
      return result;
    }
  }

 private:
  static void join(std::optional<State>& into, const State& state) {
    if (into) return into->merge(state);
    into = state;
  }

  std::optional<State> jumped_;  // at the breaks and continues of the innermost loop
};

}  // namespace tw
