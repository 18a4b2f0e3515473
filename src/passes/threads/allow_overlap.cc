#include "passes/threads/allow_overlap.h"

#include <algorithm>
#include <bit>

#include "analysis/effects.h"
#include "analysis/signals.h"
#include "ir/visit.h"

namespace tw {
namespace {

bool takes_memory(const Param& param) { return param.buffer || param.var->type == dtype::handle; }

// What statements do to the tensors that may overlap.
struct Touches {
  BufferSet reads, writes;

  void add(const Touches& more) { reads.add(more.reads), writes.add(more.writes); }
};

bool have_different_names(const BufferSet& a, const BufferSet& b) {
  return !a.empty() && !b.empty() && (a.size() > 1 || b.size() > 1 || !a.meets(b));
}

bool meet(const Touches& a, const Touches& b) {
  return have_different_names(a.writes, b.reads) || have_different_names(a.writes, b.writes) ||
         have_different_names(a.reads, b.writes);
}

// Its roles run side by side, and a barrier between them would never be reached.
bool synchronises_by_hand(const Block& body) {
  return awaits_flag(body) || contains_expr(body, [](const Expr& expr) {
           return expr->op == Op::mbarrier_wait || expr->op == Op::barrier_arrive ||
                  (expr->op == Op::sync_threads && !expr->args.empty());
         });
}

class Orderer {
 public:
  explicit Orderer(const BufferSet& tensors) : tensors_(tensors) {}

  Touches touches_of(const Block& block) const {
    Touches found;
    walk_accesses(block, [&](const Expr& access, Access how, Op) {
      if (tensors_.has(access->buffer) && reads(how)) found.reads.add(access->buffer);
      if (tensors_.has(access->buffer) && writes(how)) found.writes.add(access->buffer);
    });
    return found;
  }

  // `pending` is what was touched since the last barrier.
  Block order(const Block& block, Touches& pending) const {
    Block result;
    for (const Stmt& stmt : block) {
      const Touches own = touches_of({stmt});
      if (call_of(stmt, Op::sync_threads)) pending = {};
      if (stmt.as<Store>() != nullptr && have_different_names(own.reads, own.writes)) {
        // Every thread loads before any stores.
        const auto loads = [&](const Expr& operand) { return !is_stable(operand); };
        for (const Stmt& step : with_operands_bound(stmt, "value", loads)) add(step, pending, result);
      } else if (is_collective(stmt) || !has_collective({stmt})) {
        add(stmt, pending, result);
      } else {
        const Stmt header = map_blocks(stmt, [](const Block&) { return Block{}; });
        await(header, pending, result);
        const Touches before = pending;
        result.push_back(map_blocks(stmt, [&](const Block& body) {
          Touches inside = before;
          if (is_loop(stmt)) inside.add(own);
          Block ordered = order(body, inside);
          pending.add(is_loop(stmt) ? own : inside);
          return ordered;
        }));
      }
    }
    return result;
  }

 private:
  void await(const Stmt& stmt, Touches& pending, Block& out) const {
    const Touches own = touches_of({stmt});
    if (meet(pending, own)) {
      out.push_back(make_call(stmt.span(), Op::sync_threads));
      pending = {};
    }
    pending.add(own);
  }

  void add(const Stmt& stmt, Touches& pending, Block& out) const {
    await(stmt, pending, out);
    out.push_back(stmt);
  }

  const BufferSet& tensors_;
};

}  // namespace

uint64_t overlap_bit(const Function& fn, size_t param) {
  const auto number = std::count_if(fn.params.begin(), fn.params.begin() + static_cast<int>(param), takes_memory);
  return uint64_t{1} << (std::popcount(any_alignment) + number % std::popcount(any_overlap));
}

uint64_t declared_overlap(const Function& fn) {
  uint64_t declared = 0, others = 0;
  for (size_t i = 0; i < fn.params.size(); ++i) {
    const bool is_declared = std::ranges::count(fn.attrs.integers(attr::may_alias), static_cast<int64_t>(i)) != 0;
    if (takes_memory(fn.params[i])) (is_declared ? declared : others) |= overlap_bit(fn, i);
  }
  return declared & ~others;
}

Function allow_overlap(const Function& fn, PassContext& context) {
  if ((context.options.unaligned & any_overlap) == 0) return fn;
  Function result = fn;
  Ints may_alias = fn.attrs.integers(attr::may_alias);
  BufferSet tensors;
  for (size_t i = 0; i < fn.params.size(); ++i) {
    const Param& param = fn.params[i];
    if (!takes_memory(param) || (context.options.unaligned & overlap_bit(fn, i)) == 0) continue;
    if (param.buffer) {
      tensors.add(param.buffer);
      if (std::ranges::count(may_alias, static_cast<int64_t>(i)) == 0) may_alias.push_back(static_cast<int64_t>(i));
      continue;
    }
    result.attrs.set({attr::pointers_may_alias, true});
    walk(fn.body, [&](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc != nullptr && alloc->pointer && alloc->buffer->scope == Scope::global) tensors.add(alloc->buffer);
    });
  }
  const Orderer orderer(tensors);
  const auto meets_itself = [&](const Stmt& stmt) {
    const Touches own = orderer.touches_of({stmt});
    return meet(own, own);
  };
  if (std::ranges::none_of(fn.body, meets_itself)) return fn;
  result.attrs.set({attr::may_alias, std::move(may_alias)});

  // Told that a loop's iterations are independent, the host's compiler also reorders the accesses within one.
  const auto mixes_names = [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    return (is_collective(stmt) || (loop != nullptr && loop->kind == LoopKind::vectorized)) && meets_itself(stmt);
  };
  if (!context.target.is_gpu() && any_stmt(fn.body, mixes_names)) context.options.vectorize = false;

  return rewrite_kernels(result, [&](Kernel kernel) {
    Touches pending;
    if (context.options.automatic_barriers && !synchronises_by_hand(kernel.body))
      kernel.body = orderer.order(kernel.body, pending);
    return kernel;
  });
}

}  // namespace tw
