// An accumulator gives each thread two neighbouring elements, so storing it directly makes many small writes. Instead
// each warp moves its own 16 rows, a panel at a time, through two small shared tiles and lets TMA store them. No warp
// waits for another, and the tiles are small enough to sit beside a ring that is already loading the next block's data.
#include <algorithm>
#include <functional>
#include <unordered_set>

#include "analysis/iteration_overlap.h"
#include "analysis/liveness.h"
#include "arith/quantify.h"
#include "backends/cuda/copy/accumulators.h"
#include "backends/cuda/copy/tma.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/schedule/steps.h"
#include "backends/cuda/schedule/store_order.h"
#include "backends/cuda/schedule/store_role.h"
#include "ir/visit.h"
#include "passes/gpu/schedule/loaded_tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t smallest_bulk_bytes = 2048;
const Attrs as_addition{{attr::reduce, "add"}};

// What the last statement of a loop writes, if it is a store or a plain addition.
struct Write {
  Store store;
  Attrs attrs;  // of the TMA store that would do it
};

std::optional<Write> last_write(const Parallel& loop) {
  if (loop.body.empty()) return std::nullopt;
  if (const auto* store = loop.body.back().as<Store>()) return Write{*store};
  const Expr atomic = call_of(loop.body.back(), Op::atomic);
  if (!is_plain_addition(atomic) || atomic->args[0]->buffer->scope != Scope::global) return std::nullopt;
  return Write{{atomic->args[0]->buffer, region_starts(atomic->args[0]), atomic->args[1]}, as_addition};
}

// A copy as it is, and a plain addition of one region to another as the copy that moves the same data.
Expr as_copy(const Stmt& stmt) {
  const Expr add = call_of(stmt, Op::atomic_tile);
  if (!is_plain_addition(add) || add->args[1]->op != Op::region) return call_of(stmt, Op::copy);
  return make_op(Op::copy, dtype::none, {add->args[1], add->args[0]});
}

// The region that a loop's store fills, if the loop's variables run along two of its axes in order.
Expr stored_region(const Parallel& loop, const Store& store, const Analyzer& known) {
  Exprs starts, extents;
  size_t next = 0;
  const BufferSet written = effects_of(loop.body).writes;
  const auto may_vary = [&](const Expr& part) {
    return part->buffer && (part->buffer->scope == Scope::fragment || written.has(storage(part->buffer)));
  };
  for (const Expr& index : store.indices) {
    const auto affine = known.affine(index, loop.vars);
    if (!affine || has_effects(affine->rest) || contains(affine->rest, may_vary)) return {};
    starts.push_back(affine->rest);
    extents.push_back(make_int(1));
    if (affine->coefficients == Ints{0, 0}) continue;
    if (next == 2 || affine->coefficients != (next == 0 ? Ints{1, 0} : Ints{0, 1})) return {};
    extents.back() = loop.extents[next++];
  }
  const bool uses_bindings = any_stmt(loop.body, [&](const Stmt& stmt) {
    return stmt.as<Let>() != nullptr &&
           std::ranges::any_of(starts, [&](const Expr& start) { return uses(start, stmt.as<Let>()->var); });
  });
  return next == 2 && !uses_bindings ? make_region(store.buffer, starts, extents) : Expr();
}

// Takes the guard off a loop such as `if first + i < length: Out[...] = ...`, and gives the condition under which it
// holds for the whole tile.
Expr remove_guard(Parallel& loop, const Analyzer& known) {
  const auto* guard = loop.body.size() == 1 ? loop.body[0].as<If>() : nullptr;
  if (guard == nullptr || !guard->otherwise.empty() || !is_stable(guard->condition)) return make_bool(true);
  Expr holds = throughout(guard->condition, true, loop.vars, *as_ints(loop.extents), known);
  if (is_int(holds, 0)) return make_bool(true);
  loop.body = Block(guard->then);
  return holds;
}

// A TMA store faults at a negative coordinate. Where one cannot be ruled out, as with an offset loaded from memory, a
// branch leaves that case to the threads. So it does for a tile that is not `whole`.
struct Corner {
  Block lets;
  Expr region, is_inside;
  Analyzer known;  // in the branch

  Corner(Span span, const Expr& written, const Analyzer& outside, Expr whole = make_bool(true))
      : is_inside(std::move(whole)), known(outside) {
    Exprs starts = region_starts(written);
    for (Expr& start : starts) {
      if (known.proves(less_equal(0, start))) continue;
      if (!is_stable(start)) {
        known.learn(lets.emplace_back(make_stmt(span, Let{make_var("start", start->type), start})));
        start = lets.back().as<Let>()->var;
      }
      is_inside = logical_and(is_inside, less_equal(0, start));
    }
    known.assume(is_inside);
    region = make_region(written->buffer, starts, region_extents(written));
  }

  bool needs_branch() const { return !is_int(is_inside, 1); }

  Block choose(Span span, const Block& by_tma, const Block& by_threads) const {
    if (!needs_branch()) return by_tma;
    Block result = lets;
    result.push_back(make_stmt(span, If{is_inside, by_tma, by_threads}));
    return result;
  }
};

// Whether the threads that run `stmt`, somewhere in `block`, may pass a barrier or send a signal afterwards.
bool syncs_after(const Block& block, const Stmt& stmt) {
  const auto holder = std::ranges::find_if(
      block, [&](const Stmt& outer) { return any_stmt({outer}, [&](const Stmt& part) { return part == stmt; }); });
  if (holder == block.end()) return false;
  bool found = effects_of(Block(is_loop(*holder) ? holder : holder + 1, block.end())).syncs;
  for_each_block(*holder, [&](const Block& inner) { found = found || syncs_after(inner, stmt); });
  return found;
}

// Plain stores drain under the next tile's products if those last long enough, while a wait for TMA would delay them.
bool has_long_products(const Block& block) {
  constexpr int64_t few_trips = 4;
  return any_stmt(block, [](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    const auto has_products = [](const Stmt& inner) { return is_loop(inner) && has_op({inner}, Op::gemm); };
    return loop != nullptr && has_products(stmt) && !any_stmt(loop->body, has_products) &&
           as_int(loop->extent).value_or(few_trips + 1) > few_trips;
  });
}

class Stager {
 public:
  Stager(const Kernel& kernel, Tma& tma, PassContext& context, Stores stores)
      : kernel_(kernel), liveness_(kernel.body), tma_(tma), context_(context), stores_(stores) {
    walk(kernel.body, [&](const Stmt& stmt) {
      has_roles_ = has_roles_ || is_role(stmt);
      for_each_access(stmt, [&](const Expr& access, Access how, Op) {
        if (access->buffer->scope == Scope::global) uses_.insert({storage(access->buffer), {stmt, how}});
      });
    });
  }

  Block run(const Analyzer& known) {
    find_ordered_stores(known);
    Block result;
    if (tells_other_roles_) is_storing_ = add_variable(result, {}, "is_storing", make_bool(false));
    const Block body = visit(kernel_.body, known, {});
    append(result, panels_);
    append(result, rings_);
    append(result, is_storing_ ? landing_before_signals(body, is_storing_) : body);
    if (!panels_.empty())
      result.push_back(make_call({}, Op::bulk_wait, {make_int(0)}, {{attr::read, true}, {attr::at_exit, true}}));
    for (const Stmt& alloc : panels_) result.push_back(make_async_done({}, alloc.as<Alloc>()->buffer, Access::none));
    return result;
  }

 private:
  struct Use {
    Stmt stmt;
    Access how;
  };

  // Whether `tensor` may be written before `stmt`, which no fence would order before a TMA store; or touched by another
  // role, which may run later wherever it stands. Two roles that write it last of all have no order to keep.
  bool has_rival(const Stmt& stmt, const Buffer& tensor) const {
    const auto [first, last] = uses_.equal_range(tensor);
    return std::any_of(first, last, [&](const auto& entry) {
      const Use& other = entry.second;
      if (any_stmt({stmt}, [&](const Stmt& part) { return part == other.stmt; })) return false;
      const bool may_be_told =
          has_roles_ && (reads(other.how) || syncs_after(kernel_.body, stmt) || syncs_after(kernel_.body, other.stmt));
      return may_be_told || (writes(other.how) && liveness_.is_touched_after(other.stmt, tensor));
    });
  }

  // Only a later trip of the same store waits for a TMA store to land, so nothing else may touch its tensor afterwards.
  // Additions may land in any order among themselves.
  bool may_land_late(const Stmt& stmt, const Expr& region, const Block& loops, bool adds) const {
    if (adds) {
      const Block others = rewrite(kernel_.body, [](const Stmt& other) {
        const bool is_addition =
            is_plain_addition(call_of(other, Op::atomic)) || is_plain_addition(call_of(other, Op::atomic_tile));
        return is_addition ? std::optional(Block{}) : std::nullopt;
      });
      return !effects_of(others).touches(region->buffer) && !tma_.addresses().may_overlap(region->buffer);
    }
    const bool moves_on = std::ranges::all_of(
        loops, [&](const Stmt& loop) { return loop.as<For>() != nullptr && uses(region, loop.as<For>()->var); });
    return moves_on && !liveness_.is_touched_after(stmt, storage(region->buffer)) &&
           !tma_.addresses().may_overlap(region->buffer) && !has_rival(stmt, storage(region->buffer));
  }

  // Where other statements use the tensor too, a copy still gets TMA if they can be ordered with it. That takes a wait
  // and a fence, which pay only for a store that is repeated or left to a few threads.
  void find_ordered_stores(const Analyzer& outside) {
    std::unordered_map<Buffer, Block> stores;
    const std::function<void(const Block&, Analyzer, const Block&)> search = [&](const Block& block, Analyzer known,
                                                                                 const Block& loops) {
      for (const Stmt& stmt : block) {
        const Expr copy = call_of(stmt, Op::copy);
        if (is_copy_between(copy, Scope::shared, Scope::global) && !may_land_late(stmt, copy->args[1], loops, false) &&
            (!loops.empty() || threads_at(kernel_, known).count < kernel_.threads[0]) &&
            !tma_.addresses().may_overlap(copy->args[1]->buffer) && is_bulk(copy)) {
          const Corner corner(stmt.span(), copy->args[1], known);
          if (tma_.obstacle(with_args(copy, {copy->args[0], corner.region}), corner.known, context_).empty())
            stores[storage(copy->args[1]->buffer)].push_back(stmt);
        } else if (!is_collective(stmt)) {
          Block inner_loops = loops;
          if (is_loop(stmt)) inner_loops.push_back(stmt);
          for_each_block(stmt, [&](const Block& inner) { search(inner, known.inside(stmt, inner), inner_loops); });
        }
        known.learn(stmt);
      }
    };
    search(kernel_.body, outside, {});
    for (const auto& [tensor, copies] : stores) {
      const std::optional<Rivals> rivals = find_rivals(kernel_, outside, tensor, copies);
      if (!rivals || (rivals->in_other_roles && has_long_products(kernel_.body))) continue;
      for (const Stmt& copy : copies) ordered_.insert(copy.get());
      for (const Stmt& rival : rivals->statements) rivals_.insert(rival.get());
      tells_other_roles_ |= rivals->in_other_roles;
    }
  }

  static bool is_bulk(const Expr& copy) {
    return as_ints(region_extents(copy->args[0])) && region_bytes(copy->args[0]) >= smallest_bulk_bytes;
  }

  Block visit(const Block& block, Analyzer known, const Block& loops) {
    Block result;
    std::vector<size_t> merged;
    for (size_t i = 0; i < block.size(); known.learn(block[i++])) {
      const Stmt& stmt = block[i];
      std::optional<Block> replacement;
      if (std::ranges::count(merged, i) != 0) continue;
      if (stmt.as<Parallel>() != nullptr) {
        if (stores_ != Stores::by_threads && !attrs_of(stmt).flag(attr::async))
          replacement = store_accumulator(block, i, known, loops, merged);
      } else if (is_copy_between(call_of(stmt, Op::copy), Scope::shared, Scope::global)) {
        replacement = store_tile(stmt, call_of(stmt, Op::copy), {}, known, loops);
      } else if (const Expr add = call_of(stmt, Op::atomic_tile);
                 is_plain_addition(add) && add->args[1]->op == Op::region) {
        replacement = add_tile(stmt, add, known, loops);
      } else {
        Block inner_loops = loops;
        if (is_loop(stmt)) inner_loops.push_back(stmt);
        replacement = {
            map_blocks(stmt, [&](const Block& inner) { return visit(inner, known.inside(stmt, inner), inner_loops); })};
      }
      const Block changed = replacement.value_or(Block{stmt});
      append(result, rivals_.contains(stmt.get()) ? between_stores(changed) : changed);
    }
    return result;
  }

  // The thread that starts a TMA store waits until the tile has been read. In a loop that holds up the next trip, while
  // the threads' own additions of four floats are not waited for.
  std::optional<Block> add_tile(const Stmt& stmt, const Expr& add, const Analyzer& known, const Block& loops) {
    if (!loops.empty() && add->args[0]->buffer->type == dtype::f32 && !add->attrs.flag(attr::use_tma)) {
      context_.declined(stmt.span(), "copy", "not TMA: each iteration would wait for it; use_tma=True insists");
      return std::nullopt;
    }
    return store_tile(stmt, as_copy(stmt), as_addition, known, loops);
  }

  std::optional<Block> store_tile(const Stmt& stmt, const Expr& copy, const Attrs& attrs, const Analyzer& known,
                                  const Block& loops) {
    const Span span = stmt.span();
    const bool is_ordered = ordered_.contains(stmt.get());
    if (!is_bulk(copy)) return std::nullopt;
    if (!is_ordered && !may_land_late(stmt, copy->args[1], loops, !attrs.empty())) return std::nullopt;
    const Corner corner(span, copy->args[1], known);
    const ThreadRange threads = threads_at(kernel_, known);
    const bool may_meet =
        is_ordered || (attrs.empty() && how_trips_meet(copy->args[1], loops, known) != Meeting::never);
    std::string obstacle = tma_.obstacle(with_args(copy, {copy->args[0], corner.region}), corner.known, context_);
    if (obstacle.empty() && corner.needs_branch() && may_meet && !can_order_stores(kernel_, threads))
      obstacle = "it may start at a negative index";
    if (!obstacle.empty()) {
      context_.declined(span, "copy", "not TMA: " + obstacle);
      return std::nullopt;
    }
    context_.chose(span, "copy", "TMA store");
    Block body;
    if (may_meet) body.push_back(wait_until_landed(span));
    append(body, tma_.issue(span, copy->args[0], corner.region, {}, attrs));
    body.push_back(make_call(span, Op::bulk_commit));
    body.push_back(make_call(span, Op::bulk_wait, {make_int(0)}, {{attr::read, true}}));
    if (is_ordered && is_storing_) body.push_back(assign(span, is_storing_, make_bool(true)));
    return corner.choose(span, guarded(span, is_leader(kernel_, threads), body),
                         may_meet ? between_stores({stmt}) : Block{stmt});
  }

  // The copy or addition that takes a shared tile, just filled by block[i], to global memory and is its only reader.
  std::optional<size_t> only_reader(const Block& block, size_t i, const Buffer& tile) const {
    size_t next = i + 1;
    while (next < block.size() && !effects_of(block[next]).touches(tile)) ++next;
    const Expr copy = next < block.size() ? as_copy(block[next]) : Expr();
    if (!is_copy_between(copy, Scope::shared, Scope::global) || copy->attrs.flag(attr::disable_tma) ||
        !overwrites(block[i], tile))
      return std::nullopt;
    if (copy->args[0]->buffer != tile || !is_whole(copy->args[0]) || copy->args[1]->buffer->type != tile->type)
      return std::nullopt;
    const Effects between =
        effects_of(Block(block.begin() + static_cast<int>(i) + 1, block.begin() + static_cast<int>(next)));
    if (conflict(between, effects_of(block[next])) || liveness_.is_live_after(block[next], tile)) return std::nullopt;
    return next;
  }

  std::optional<Block> store_accumulator(const Block& block, size_t i, const Analyzer& known, const Block& loops,
                                         std::vector<size_t>& merged) {
    Parallel loop = *block[i].as<Parallel>();
    const Expr whole = remove_guard(loop, known);
    const auto is_let = [](const Stmt& stmt) { return stmt.as<Let>() != nullptr; };
    std::optional<Write> write = last_write(loop);
    const Store* store = write ? &write->store : nullptr;
    std::optional<WarpGrid> warps = warps_of(layout_of(loop.attrs));
    if (!warps && context_.target.has_tensor_memory) warps = warps_of(with_dealt_rows(layout_of(loop.attrs)));
    if (store == nullptr || !warps || store->value->type.lanes > 1 ||
        !std::all_of(loop.body.begin(), loop.body.end() - 1, is_let))
      return std::nullopt;
    if (threads_at(kernel_, known) != warps->threads) return std::nullopt;

    if (!is_int(whole, 1) && Uniformity(kernel_).varies(whole)) return std::nullopt;

    size_t storing = i;
    Expr region = stored_region(loop, *store, known);
    if (region && store->buffer->scope == Scope::shared && is_whole(region)) {
      storing = only_reader(block, i, store->buffer).value_or(i);
      if (storing != i) region = as_copy(block[storing])->args[1];
      if (storing != i && call_of(block[storing], Op::atomic_tile)) write->attrs = as_addition;
    }
    if (!region || region->buffer->scope != Scope::global ||
        (write->attrs.empty() && effects_of(loop.body).reads.has(region->buffer)))
      return std::nullopt;
    if (!may_land_late(block[storing], region, loops, !write->attrs.empty())) return std::nullopt;
    const Meeting meeting = write->attrs.empty() ? how_trips_meet(region, loops, known) : Meeting::never;
    if (meeting == Meeting::in_part) {
      context_.declined(block[i].span(), "copy",
                        "not staged for TMA: another warp may store there in a later iteration");
      return std::nullopt;
    }
    const Corner corner(block[i].span(), region, known, whole);
    if (corner.needs_branch() && (storing != i || meeting != Meeting::never)) {
      if (storing == i)
        context_.declined(block[i].span(), "copy",
                          "not staged for TMA: it may be masked, or start at a negative index");
      return std::nullopt;
    }
    const Span span = block[i].span();
    std::optional<Block> result;
    if (stores_ == Stores::by_role && meeting == Meeting::never && !loops.empty() && stages_of(loops.back()) > 0 &&
        warps->threads.count == kernel_.threads[0])
      result = stored_by_role(span, loop, store->value, corner.region, write->attrs, corner.known, tma_, rings_);
    if (result) context_.chose(span, "copy", "a role of its own stores it by TMA");
    if (!result)
      result = through_panels(span, loop, *write, corner.region, *warps, meeting == Meeting::as_a_whole, corner.known);
    if (!result) return std::nullopt;
    if (storing != i) merged.push_back(storing);
    return corner.choose(block[i].span(), *result, {block[i]});
  }

  std::optional<Block> through_panels(Span span, const Parallel& loop, const Write& write, const Expr& region,
                                      const WarpGrid& warps, bool may_repeat, const Analyzer& known) {
    const Ints shape = *as_ints(loop.extents);
    const DType type = region->buffer->type;
    const int64_t count = warps.rows * warps.columns, columns = shape[1] / warps.columns;
    int64_t span_bytes = 128;
    while (span_bytes >= 32 && columns * type.bits % (span_bytes * 8) != 0) span_bytes /= 2;
    const int64_t width = span_bytes * 8 / type.bits, across = columns / width,
                  steps = shape[0] / warp_rows / warps.rows * across;
    if (span_bytes < 32 || width < 8) return std::nullopt;

    const Alloc fresh{
        make_buffer(region->buffer->name + "_panels", type, Scope::shared,
                    make_ints({count, std::min<int64_t>(steps, 2), warp_rows, width}), span),
        {},
        {{attr::swizzle_bytes, span_bytes}, {attr::self_ordered, true}, {attr::first_thread, warps.threads.first}}};
    const auto earlier = std::ranges::find_if(panels_, [&](const Stmt& stmt) {
      const Alloc& other = *stmt.as<Alloc>();
      return other.buffer->type == type && same(other.buffer->shape, fresh.buffer->shape) && other.attrs == fresh.attrs;
    });
    const Buffer panels = earlier != panels_.end() ? earlier->as<Alloc>()->buffer : fresh.buffer;
    tma_.add(fresh);

    // Where a warp's panel of one step lies in the tile, and that panel on both sides of its copy.
    const bool is_dealt = warps_of(layout_of(loop.attrs)).has_value();
    const auto corner = [&](const Expr& warp, const Expr& step) {
      const Expr run = step / across * warps.rows + warp % warps.rows;
      return Exprs{(is_dealt ? run : undealt_run(run)) * warp_rows,
                   warp / warps.rows * columns + step % across * width};
    };
    const auto source = [&](const Expr& warp, const Expr& step) {
      return make_region(panels, {warp, step % 2, make_int(0), make_int(0)}, make_ints({1, 1, warp_rows, width}));
    };
    const auto destination = [&](const Expr& warp, const Expr& step) {
      Exprs starts = region_starts(region), extents = region_extents(region);
      for (size_t axis = 0, next = 0; axis < starts.size(); ++axis) {
        if (is_int(extents[axis], 1)) continue;
        starts[axis] = starts[axis] + corner(warp, step)[next];
        extents[axis] = make_int(next++ == 0 ? warp_rows : width);
      }
      return make_region(region->buffer, starts, extents);
    };
    if (const std::string obstacle =
            tma_.obstacle(source(make_int(0), make_int(0)), destination(make_int(0), make_int(0)), known);
        !obstacle.empty()) {
      context_.declined(span, "copy", "not staged for TMA: " + obstacle);
      return std::nullopt;
    }
    context_.chose(span, "copy", "each warp stores its rows through shared memory and TMA");
    if (earlier == panels_.end()) panels_.push_back(make_stmt(span, fresh));

    const Fragment layout = Fragment{{count, warp_rows, width},
                                     {{4, 2, 2}, {8, 1, 1}, {count, 0, 1}},
                                     {{2, 2, 1}, {2, 1, 8}, {width / 8, 2, 8}},
                                     warps.threads.first}
                                .normalized();
    const auto store_panel = [&](const Expr& step) {
      const auto wait = [&](int pending) {
        return Block{make_call(span, Op::bulk_wait, {make_int(pending)}, {{attr::read, true}})};
      };
      const auto fill = [&](const Exprs& at) {
        Block body(loop.body.begin(), loop.body.end() - 1);
        body.push_back(make_store(span, panels, {at[0], step % 2, at[1], at[2]}, write.store.value));
        const Exprs first = corner(at[0], step);
        return substitute(body, {{loop.vars[0], first[0] + at[1]}, {loop.vars[1], first[1] + at[2]}});
      };
      const Expr warp = warp_index(kernel_) - warps.threads.first / warp_threads;
      Block send = tma_.issue(span, source(warp, step), destination(warp, step), {}, write.attrs);
      send.push_back(make_call(span, Op::bulk_commit));
      return Block{make_stmt(span, If{equal(step, 0), may_repeat ? Block{wait_until_landed(span)} : wait(0), wait(1)}),
                   make_call(span, Op::sync_warp),
                   make_parallel(span, layout.shape, fill, {layout_attr(layout)}),
                   make_call(span, Op::fence_proxy_async),
                   make_call(span, Op::sync_warp),
                   make_stmt(span, If{make_op(Op::elect, dtype::boolean), send, {}})};
    };
    return Block{
        make_unrolled(span, "panel", steps, store_panel, {{attr::collective, true}, {attr::self_ordered, true}})};
  }

  const Kernel& kernel_;
  Liveness liveness_;
  Tma& tma_;
  PassContext& context_;
  Stores stores_;
  Block panels_, rings_;
  std::unordered_multimap<Buffer, Use> uses_;  // of tensors
  bool has_roles_ = false, tells_other_roles_ = false;
  Expr is_storing_;
  std::unordered_set<const StmtNode*> ordered_, rivals_;  // stores whose tensors have other users, and those
};

// Whether other threads may be told, in some way, that a store is done.
bool publishes_stores(const Kernel& kernel) {
  return contains_expr(kernel.body, [](const Expr& call) {
    if ((call->op == Op::atomic && is_plain_addition(call)) || call->attrs.flag(attr::contained)) return false;
    const bool is_remote_arrival = call->op == Op::mbarrier_arrive && call->args.size() > 1;
    const OpInfo& row = info(call->op);
    return (row.signals && row.scope > SyncScope::block) || is_remote_arrival || call->op == Op::thread_return;
  });
}

// Our groups of stores would upset the counts in the user's waits.
bool counts_stores(const Kernel& kernel) {
  return contains_expr(kernel.body, [](const Expr& call) {
    const OpInfo& row = info(call->op);
    return row.completion == Completion::bulk_group;
  });
}

}  // namespace

Kernel with_staged_stores(const Kernel& kernel, Stores stores, const Surroundings& around, PassContext& context) {
  if (!context.target.has_tma || !context.options.tma || kernel.threads[1] * kernel.threads[2] > 1 ||
      publishes_stores(kernel) || counts_stores(kernel))
    return kernel;
  Kernel result = kernel;
  result.body = Stager(kernel, around.tma, context, stores).run(around.known);
  return result;
}

}  // namespace tw::cuda
