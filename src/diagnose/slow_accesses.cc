#include "diagnose/slow_accesses.h"

#include <algorithm>

#include "analysis/effects.h"
#include "arith/analyzer.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "layout/banks.h"
#include "support/format.h"

namespace tw::gpu {
namespace {

constexpr int64_t warp_lanes = 32, warpgroup_threads = 128;
constexpr int64_t typical_size = 4096;
// Less than this is usual where a thread takes neighbouring elements one after the other, and the cache hides it.
constexpr int64_t least_reported_waste = 4;

struct Lane {
  int64_t number;
  Analyzer known;  // with the thread's indices as constants
};
using Lanes = std::vector<Lane>;

// What each lane moves, in bytes; 0 where the access is not made by lanes.
int64_t lane_bytes(const Stmt& stmt, const Expr& access, Op by) {
  if (access->op == Op::load) return access->type.bytes();
  if (by == Op::ldmatrix || by == Op::stmatrix) return 16;
  if (by == Op::cp_async || by == Op::move_bytes) return stmt.as<Eval>()->call->attrs.integer(attr::bytes);
  return 0;
}

// Empty if the lanes' addresses do not differ by constants.
Requests requests_of(const Expr& access, const Lanes& lanes) {
  const Exprs indices = first_element(access), strides = strides_of(access->buffer);
  Expr offset = make_int(0, dtype::i64);
  for (size_t axis = 0; axis < indices.size(); ++axis)
    offset = offset + make_cast(dtype::i64, indices[axis]) * strides[axis];
  const Expr first = lanes[0].known.simplify(offset);
  Requests requests;
  for (const Lane& lane : lanes) {
    const std::optional<int64_t> apart = as_int(Analyzer().simplify(lane.known.simplify(offset) - first));
    if (!apart) return {};
    requests.push_back(
        {lane.number, floor_div((as_int(first).value_or(0) + *apart) * access->buffer->type.total_bits(), 8)});
  }
  return requests;
}

// How many times more sectors are moved than would hold the data.
int64_t sector_waste(const Requests& requests, int64_t bytes) {
  const int64_t needed = std::max<int64_t>(ceil_div(count_pieces(requests, 1) * bytes, sector_bytes), 1);
  const int64_t waste = count_pieces(requests, sector_bytes) / needed;
  return waste < least_reported_waste ? 1 : waste;
}

struct Finding {
  Span span;
  Buffer buffer;
  bool is_write;
  int64_t factor;
};

void note(std::vector<Finding>& findings, const Finding& found) {
  for (Finding& old : findings) {
    if (old.span != found.span || old.buffer != found.buffer || old.is_write != found.is_write) continue;
    old.factor = std::max(old.factor, found.factor);
    return;
  }
  if (found.factor > 1) findings.push_back(found);
}

void visit(const Block& block, Lanes lanes, std::vector<Finding>& findings) {
  if (lanes.empty()) return;
  for (const Stmt& stmt : block) {
    for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
      const Scope scope = access->buffer->scope;
      const int64_t bytes = scope == Scope::shared || scope == Scope::global ? lane_bytes(stmt, access, by) : 0;
      if (bytes == 0) return;
      Requests requests = requests_of(access, lanes);
      if (by == Op::ldmatrix || by == Op::stmatrix) {
        const int64_t rows = stmt.as<Eval>()->call->attrs.integer(attr::count) * 8;
        std::erase_if(requests, [&](const Request& request) { return request.lane >= rows; });
      }
      const int64_t factor = scope == Scope::shared ? bank_turns(requests, bytes) : sector_waste(requests, bytes);
      note(findings, {stmt.span(), storage(access->buffer), writes(how), factor});
    });
    for_each_block(stmt, [&](const Block& inner) {
      Lanes inside = lanes;
      if (const auto* branch = stmt.as<If>()) {
        const int64_t skipped = &inner == &branch->then ? 0 : 1;
        std::erase_if(inside,
                      [&](const Lane& lane) { return is_int(lane.known.simplify(branch->condition), skipped); });
      } else if (const auto* loop = stmt.as<For>()) {
        for (Lane& lane : inside) lane.known.bind_value(loop->var, make_int(0, loop->var->type));
      }
      visit(inner, std::move(inside), findings);
    });
    if (stmt.as<Let>() == nullptr) continue;
    for (Lane& lane : lanes) lane.known.learn(stmt);
  }
}

Analyzer with_typical_sizes(const Function& fn) {
  Analyzer known;
  for (const Param& param : fn.params) {
    if (!param.buffer) continue;
    for (const Exprs* sizes : {&param.buffer->shape, &param.buffer->strides}) {
      for (const Expr& size : *sizes) {
        const bool is_innermost_stride = sizes == &param.buffer->strides && &size == &sizes->back();
        if (size->op == Op::var) known.bind_value(size, make_int(is_innermost_stride ? 1 : typical_size, size->type));
      }
    }
  }
  return known;
}

Lanes warp_at(const Kernel& kernel, int64_t first_thread, const Analyzer& outside) {
  Lanes lanes;
  const int64_t threads = kernel.threads[0] * kernel.threads[1] * kernel.threads[2];
  for (int64_t number = 0; number < warp_lanes && first_thread + number < threads; ++number) {
    Analyzer known = outside;
    int64_t rest = first_thread + number;
    for (size_t axis = 0; axis < 3; rest /= kernel.threads[axis++]) {
      known.bind_value(kernel.block_vars[axis], make_int(0, kernel.block_vars[axis]->type));
      known.bind_value(kernel.thread_vars[axis], make_int(rest % kernel.threads[axis], kernel.thread_vars[axis]->type));
    }
    lanes.push_back({number, known});
  }
  return lanes;
}

const char* remedy(const Buffer& tile, const Function& traced) {
  const bool is_operand = contains_expr(traced.body, [&](const Expr& call) {
    return (call->op == Op::gemm || call->op == Op::gemm_sparse) &&
           std::ranges::any_of(call->args, [&](const Expr& operand) { return operand->buffer == tile; });
  });
  if (is_operand) return "it is laid out for its T.gemm, so neighbouring threads should take neighbours in a row";
  if (tile->shape.size() == 1) return "neighbouring threads should take neighbouring elements";
  return "pad its rows, or give it a swizzle with T.annotate_layout";
}

Remark describe(const Finding& found, const Function& traced) {
  const std::string what = format("{} {}", found.is_write ? "writing" : "reading", found.buffer->name);
  if (found.buffer->scope == Scope::global) {
    return {found.span, "coalescing",
            format("{} moves {} times the bytes that a warp uses; neighbouring threads should take neighbours on its "
                   "last axis, in rows of a multiple of 16 bytes",
                   what, found.factor),
            true};
  }
  Buffer tile;
  walk(traced.body, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc != nullptr && alloc->buffer->name == found.buffer->name) tile = alloc->buffer;
  });
  if (!tile || tile->scope != Scope::shared) {
    return {found.span, "banks",
            format("the data passes through shared memory, with a {}-way bank conflict", found.factor), true};
  }
  return {found.span, "banks", format("{} has a {}-way bank conflict; {}", what, found.factor, remedy(tile, traced)),
          true};
}

// Loads of shared tiles, in a loop, of which no pass had anything to say.
// `stages` is the most that a loop around the block asks for, or -1 outside all loops.
void find_waiting_loads(const Block& block, int64_t stages, const std::vector<Remark>& made,
                        std::vector<Remark>& found) {
  for (const Stmt& stmt : block) {
    const int64_t inside = is_loop(stmt) ? std::max(stages, attrs_of(stmt).integer(attr::stages)) : stages;
    for_each_block(stmt, [&](const Block& inner) { find_waiting_loads(inner, inside, made, found); });
    const Expr copy = call_of(stmt, Op::copy);
    if (!copy || stages < 0 || copy->attrs.flag(attr::unawaited)) continue;
    if (copy->args[0]->buffer->scope != Scope::global || copy->args[1]->buffer->scope != Scope::shared) continue;
    const auto covers = [&](const Remark& one) {
      return one.span == stmt.span() && (one.topic == "copy" || one.topic == "pipeline");
    };
    if (std::ranges::any_of(made, covers)) continue;
    const char* advice = stages < 2 ? "; in T.Pipelined with num_stages of 2 or more they can run ahead" : "";
    found.push_back({stmt.span(), "copy", format("plain loads, which the threads wait for{}", advice), true});
  }
}

// Calls of T.async_copy that did not become cp.async.
void find_blocking_copies(const Function& traced, const Function& lowered, std::vector<Remark>& found) {
  walk(traced.body, [&](const Stmt& stmt) {
    const Expr copy = call_of(stmt, Op::copy);
    if (!copy || !copy->attrs.flag(attr::unawaited)) return;
    const auto starts_it = [&](const Stmt& one) { return one.span() == stmt.span() && call_of(one, Op::cp_async); };
    if (any_stmt(lowered.body, starts_it)) return;
    found.push_back({stmt.span(), "copy",
                     "not cp.async, which moves aligned runs of 4, 8 or 16 bytes unchanged from a tensor to shared "
                     "memory; the threads wait here",
                     true});
  });
}

}  // namespace

std::vector<Remark> find_slow_accesses(const Function& traced, const Function& lowered,
                                       const std::vector<Remark>& made) {
  std::vector<Finding> findings;
  walk(lowered.body, [&](const Stmt& stmt) {
    const auto* kernel = stmt.as<Kernel>();
    for (int64_t first = 0; kernel != nullptr && first < kernel->threads[0]; first += warpgroup_threads) {
      visit(kernel->body, warp_at(*kernel, first, with_typical_sizes(lowered)), findings);
    }
  });
  std::vector<Remark> remarks;
  find_waiting_loads(traced.body, -1, made, remarks);
  find_blocking_copies(traced, lowered, remarks);
  for (const Finding& found : findings) remarks.push_back(describe(found, traced));
  return remarks;
}

}  // namespace tw::gpu
