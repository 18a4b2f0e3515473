// A CPU runs a few blocks at a time, so none can wait for the others. The end of a kernel is such a barrier, though:
//
//     kernel:                      kernel: x = A[b]; x_kept[b] = x
//       x = A[b]                   for k in range(n):
//       for k in range(n):    ->     kernel: x = x_kept[b]; A[b] += x
//         A[b] += x                  kernel: ...
//         sync_grid()
//         ...
//
// Loops and branches around a barrier move to the host, and what blocks and threads hold waits in scratch memory.
#include <algorithm>

#include "analysis/effects.h"
#include "arith/analyzer.h"
#include "backends/cpu/passes.h"
#include "ir/visit.h"
#include "passes/lower/expand_tiles.h"
#include "support/error.h"

namespace tw::cpu {
namespace {

bool has_barrier(const Block& block) { return has_op(block, Op::sync_grid) || has_op(block, Op::cluster_wait); }

[[noreturn]] void refuse(Span span, std::string_view obstacle) {
  throw UserError(span, "blocks cannot meet here on the CPU target: {}", obstacle)
      .hint("end the kernel there and start another, or run the GPU code with execution_backend=\"simulator\"");
}

// A statement that later pieces of the kernel need, and how they get its values back and leave them.
struct Declaration {
  Stmt again;
  Block restore, save;
};

class Splitter {
 public:
  Splitter(const Kernel& kernel, Span span) : kernel_(kernel), span_(span) {
    for (const auto& vars : {kernel.block_vars, kernel.thread_vars})
      own_vars_.insert(own_vars_.end(), vars.begin(), vars.end());
  }

  Block run() {
    if (has_op(kernel_.body, Op::thread_return) || has_op(kernel_.body, Op::rng_init))
      refuse(span_, "the kernel ends threads early, or draws random numbers");
    const Block pieces = split(kernel_.body, {});
    append(scratch_, pieces);
    return scratch_;
  }

 private:
  Block split(const Block& block, std::vector<Declaration> earlier) {
    Block host, piece;
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      if (!has_barrier({*stmt})) {
        piece.push_back(*stmt);
        continue;
      }
      finish(std::exchange(piece, {}), {stmt, block.end()}, earlier, host);
      if (stmt->as<Eval>() != nullptr) continue;
      bool is_same_for_all =
          stmt->as<If>() != nullptr || (stmt->as<For>() != nullptr && !effects_of(stmt->as<For>()->body).jumps);
      for_each_operand(
          *stmt, [&](const Expr& control) { is_same_for_all &= is_stable(control) && !uses_any(control, own_vars_); });
      if (!is_same_for_all) refuse(stmt->span(), "whether they do depends on more than the arguments");
      const Stmt outside = map_blocks(*stmt, [&](const Block& inner) { return split(inner, earlier); });
      const auto* loop = outside.as<For>();
      host.push_back(loop != nullptr
                         ? make_stmt(outside.span(), For{loop->var, loop->extent, LoopKind::serial, loop->body})
                         : outside);
    }
    finish(piece, {}, earlier, host);
    return host;
  }

  // Makes a kernel of `piece`, and adds to `earlier` what it declares for `later`.
  void finish(Block piece, const Block& later, std::vector<Declaration>& earlier, Block& host) {
    Effects effects = effects_of(piece), afterwards = effects_of(later);
    const BufferSet pointed_at = effects_of(kernel_.body).escapes;
    for (const Buffer& buffer : pointed_at) {
      effects.writes.add(buffer);
      afterwards.reads.add(buffer);
    }
    Block body, saves;
    for (const auto& [again, restore, save] : earlier) {
      const auto* alloc = again.as<Alloc>();
      body.push_back(again);
      if (alloc != nullptr && effects.touches(alloc->buffer)) append(body, restore);
      if (alloc != nullptr && effects.writes.has(alloc->buffer)) append(saves, save);
    }
    for (const Stmt& stmt : later.empty() ? Block{} : piece) {
      const auto* let = stmt.as<Let>();
      const auto* alloc = stmt.as<Alloc>();
      if (let != nullptr && is_stable(let->value) && !uses_any(let->value, own_vars_)) {
        host.push_back(stmt);
        std::erase(piece, stmt);
      } else if (let != nullptr) {
        own_vars_.push_back(let->var);
        earlier.push_back(is_stable(let->value) ? Declaration{stmt} : keep(*let, stmt.span(), saves));
      } else if (alloc != nullptr && !alloc->buffer->base && !alloc->pointer && afterwards.touches(alloc->buffer)) {
        earlier.push_back(keep(stmt));
        if (effects.writes.has(alloc->buffer)) append(saves, earlier.back().save);
      } else if (alloc != nullptr ||
                 (stmt.as<Eval>() != nullptr && info(stmt.as<Eval>()->call->op).effect == Effect::annotation &&
                  !call_of(stmt, Op::assume))) {
        if (alloc != nullptr && alloc->pointer && !is_stable(alloc->pointer))
          refuse(stmt.span(), "this address is read from memory");
        earlier.push_back({stmt});
      }
    }
    if (piece.empty()) return;
    Kernel part = kernel_;
    append(body, piece);
    append(body, saves);
    part.body = body;
    host.push_back(make_stmt(span_, part));
  }

  // The place in new scratch memory for something of `shape`, of this block or this thread.
  Expr scratch(const std::string& name, DType type, const Exprs& shape, bool per_thread) {
    Exprs sizes, starts, extents;
    for (int axis = 2; axis >= 0; --axis) {
      sizes.push_back(maximum(kernel_.grid[axis], 0));
      starts.push_back(kernel_.block_vars[axis]);
      if (!per_thread) continue;
      sizes.push_back(make_int(kernel_.threads[axis]));
      starts.push_back(kernel_.thread_vars[axis]);
    }
    extents.assign(sizes.size(), make_int(1));
    for (Exprs* all : {&sizes, &extents}) all->insert(all->end(), shape.begin(), shape.end());
    starts.resize(sizes.size(), make_int(0));
    const Buffer buffer = make_buffer(name + "_kept", type, Scope::global, sizes);
    scratch_.push_back(make_stmt(span_, Alloc{buffer}));
    return make_region(buffer, starts, extents);
  }

  Declaration keep(const Let& let, Span span, Block& saves) {
    const bool is_address = let.var->type == dtype::handle;
    const DType type = is_address ? dtype::i64 : let.var->type;
    const auto as = [&](DType wanted, const Expr& value) {
      return is_address ? make_op(Op::reinterpret, wanted, {value}) : value;
    };
    const Expr place = scratch(let.var->text, type, {}, true);
    saves.push_back(make_stmt(span, Store{place->buffer, region_starts(place), as(type, let.var)}));
    return {make_stmt(span, Let{let.var, as(dtype::handle, make_load(place->buffer, region_starts(place)))})};
  }

  Declaration keep(const Stmt& alloc) {
    const Buffer& buffer = alloc.as<Alloc>()->buffer;
    const Expr place = scratch(buffer->name, buffer->type, buffer->shape, buffer->scope == Scope::local);
    const auto copy = [&](const Expr& from, const Expr& to) {
      return expand_tile_op(make_call(alloc.span(), Op::copy, {from, to}), Analyzer()).value();
    };
    return {alloc, copy(place, whole_region(buffer)), copy(whole_region(buffer), place)};
  }

  const Kernel& kernel_;
  Span span_;
  Exprs own_vars_;  // that the host does not have
  Block scratch_;
};

// A barrier of the whole grid serves for that of a cluster, whose arrival is then of no account.
Kernel without_cluster(Kernel kernel) {
  const Ints sizes = kernel.attrs.integers(attr::cluster);
  Expr rank = make_int(0);
  for (size_t axis = sizes.size(); axis-- > 0;) rank = rank * sizes[axis] + kernel.block_vars[axis] % sizes[axis];
  kernel.body =
      rewrite_exprs(kernel.body, [&](const Expr& expr) { return expr->op == Op::cluster_rank ? rank : expr; });
  kernel.body = rewrite(kernel.body, [](const Stmt& stmt) {
    return call_of(stmt, Op::cluster_arrive) ? std::optional(Block{}) : std::nullopt;
  });
  return kernel;
}

}  // namespace

Function split_at_grid_barriers(const Function& fn, PassContext& context) {
  return rewrite(fn, [&](const Stmt& stmt) -> std::optional<Block> {
    if (stmt.as<Kernel>() == nullptr) return std::nullopt;
    const Kernel kernel = without_cluster(*stmt.as<Kernel>());
    if (!has_barrier(kernel.body)) return Block{make_stmt(stmt.span(), kernel)};
    context.chose(stmt.span(), "barriers", "the kernel is cut into several where its blocks wait for each other");
    return Splitter(kernel, stmt.span()).run();
  });
}

}  // namespace tw::cpu
