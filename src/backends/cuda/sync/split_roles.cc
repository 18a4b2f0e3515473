// The consumers keep the kernel as it is, with a wait in place of each ring_fill. The producer runs the slice of it
// that leads to the fills. Each side counts its own way round each ring, so trip counts, conditions and outer loops
// need no care: both sides meet the same fills in the same order.
#include <map>

#include "analysis/slice.h"
#include "backends/cuda/copy/tma.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

using namespace gpu;

// One side's position in a ring. It starts one step before the first slot.
struct Cursor {
  Buffer barriers, slot, phase;
  int64_t depth;

  static Expr get(const Buffer& scalar) { return make_load(scalar, {make_int(0)}); }
  static Stmt set(Span span, const Buffer& scalar, const Expr& value) {
    return make_store(span, scalar, {make_int(0)}, value);
  }

  Expr current() const { return depth == 1 ? make_int(0) : get(slot); }
  Expr full() const { return element_region(barriers, {current()}); }
  Expr empty(bool previous = false) const {
    return element_region(
        barriers, {(previous ? make_select(equal(current(), 0), make_int(depth), current()) - 1 : current()) + depth});
  }
  Block advance(Span span) const {
    const Stmt flip = set(span, phase, get(phase) ^ 1);
    if (depth == 1) return {flip};
    return {set(span, slot, get(slot) + 1),
            make_stmt(span, If{equal(get(slot), depth), {set(span, slot, make_int(0)), flip}, {}})};
  }
};

class Side {
 public:
  explicit Side(const Block& storage) {
    for (const Stmt& stmt : storage) {
      const Alloc& alloc = *stmt.as<Alloc>();
      if (!alloc.attrs.has(attr::arrivals)) continue;
      const std::string name = alloc.buffer->name.substr(0, alloc.buffer->name.rfind('_'));
      const int64_t depth = std::ssize(alloc.attrs.integers(attr::arrivals)) / 2;
      const auto scalar = [&](const char* suffix, int64_t value) {
        Buffer buffer = add_temporary(body_, {}, name + suffix, dtype::i32, Scope::local, {1});
        body_.push_back(Cursor::set({}, buffer, make_int(value)));
        return buffer;
      };
      cursors_[alloc.attrs.integer(attr::ring)] = {alloc.buffer, depth > 1 ? scalar("_slot", depth - 1) : Buffer(),
                                                   scalar("_phase", 1), depth};
    }
  }

  Block lower(const Block& block, FunctionRef<std::optional<Block>(Span, const Expr&, const Cursor&)> change) {
    const Block lowered = rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* eval = stmt.as<Eval>();
      if (eval == nullptr || !eval->call->attrs.has(attr::ring)) return std::nullopt;
      return change(stmt.span(), eval->call, cursors_.at(eval->call->attrs.integer(attr::ring)));
    });
    append(body_, rewrite_exprs(lowered, [&](const Expr& expr) {
             return expr->op == Op::ring_slot ? cursors_.at(expr->attrs.integer(attr::ring)).current() : expr;
           }));
    return body_;
  }

 private:
  std::map<int64_t, Cursor> cursors_;
  Block body_;
};

Block make_producer(const Block& storage, const Block& body, const Tma& tma) {
  const auto is_root = [](const Stmt& stmt) { return call_of(stmt, Op::ring_fill) || call_of(stmt, Op::pdl_sync); };
  const auto is_stable = [](const Buffer& buffer) { return buffer->scope == Scope::global; };
  const std::optional<Block> control = slice(body, {is_root, is_stable, true});
  TW_CHECK(control.has_value());
  return Side(storage).lower(*control, [&](Span span, const Expr& fill, const Cursor& ring) {
    Block block;
    if (const int64_t bytes = fill->attrs.integer(attr::slot_bytes); bytes != 0) {
      block = ring.advance(span);
      block.push_back(make_call(span, Op::mbarrier_wait, {ring.empty(), Cursor::get(ring.phase) ^ 1}));
      block.push_back(make_call(span, Op::mbarrier_expect, {ring.full(), make_int(bytes)}, {{attr::arrive, true}}));
    }
    Attrs attrs;
    if (const Attr* policy = fill->attrs.find(attr::eviction_policy)) attrs.set(*policy);
    append(block, tma.issue(span, fill->args[0], fill->args[1], ring.full(), attrs));
    return block;
  });
}

Block make_consumers(const Block& storage, const Block& body, const Kernel& kernel) {
  const Block among_consumers = rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    const Expr sync = call_of(stmt, Op::sync_threads);
    if (!sync || !sync->args.empty()) return std::nullopt;
    return Block{make_call(stmt.span(), Op::sync_threads, make_ints({0, kernel.threads[0]}))};
  });
  return Side(storage).lower(among_consumers, [&](Span span, const Expr& call, const Cursor& ring) {
    Block block;
    if (call->op == Op::ring_release) {
      if (call->attrs.flag(attr::by_threads)) block.push_back(make_call(span, Op::sync_warp));
      append(block, guarded(span, equal(kernel.thread_vars[0] % warp_threads, 0),
                            {make_call(span, Op::mbarrier_arrive, {ring.empty(call->attrs.flag(attr::lag))})}));
    } else if (call->attrs.flag(attr::closes)) {
      block = ring.advance(span);
      block.push_back(make_call(span, Op::mbarrier_wait, {ring.full(), Cursor::get(ring.phase)}));
    }
    return block;
  });
}

}  // namespace

Function split_roles(const Function& fn, PassContext& /*context*/) {
  const Tma tma(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel) {
    if (!kernel.attrs.flag(attr::producer)) return kernel;
    Kernel result = kernel;
    result.body.clear();
    result.threads[0] += warpgroup_threads;
    result.attrs = kernel.attrs.without(attr::producer);
    const Block body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (stmt.as<Alloc>() == nullptr || !stmt.as<Alloc>()->attrs.has(attr::ring)) return std::nullopt;
      result.body.push_back(stmt);
      return Block{};
    });
    Block producer =
        guarded({}, is_leader(kernel, {kernel.threads[0], warp_threads}), make_producer(result.body, body, tma));
    Block consumers = make_consumers(result.body, body, kernel);
    if (const int64_t registers = kernel.attrs.integer(attr::consumer_registers); registers != 0) {
      producer.insert(producer.begin(),
                      make_call({}, Op::set_max_registers, {make_int(kernel.attrs.integer(attr::producer_registers))}));
      consumers.insert(consumers.begin(),
                       make_call({}, Op::set_max_registers, {make_int(registers)}, {{attr::increase, true}}));
    }
    consumers.insert(consumers.begin(), make_call({}, Op::assume, {less(kernel.thread_vars[0], kernel.threads[0])}));
    result.body.push_back(
        make_stmt({}, If{less_equal(kernel.threads[0] / warp_threads, warp_index(kernel)), producer, consumers}));
    return result;
  });
}

}  // namespace tw::cuda
