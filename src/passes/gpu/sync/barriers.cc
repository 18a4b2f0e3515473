// Walks the kernel with the shared accesses made since the last barrier, and puts a barrier before a statement that
// conflicts with one of them: overlapping bytes, and a write on either side. A loop is walked twice, the second time
// with what its first trip leaves behind.
//
// A barrier must be reached by all its threads. Under a branch on a range of whole warps it is a named one for that
// range. Where the target has none, or tile operations run on some other range, it is marked [widen]. Rows of threads
// are treated alike. Any other statement at which threads may part is walked as if all of them ran it, and if that
// places a barrier, both are marked [converge]. `fit_control_flow` then makes the marks come true.
//
// Starting an asynchronous copy is checked as a write but not remembered; its `async_done` is remembered but not
// checked.
//
// Where a conflict is proved to stay inside warps, each warp gets a barrier of its own instead. So does each
// warpgroup, for a tile of which it has its own rows.
//
// With automatic barriers off, two hazards are still ordered. One is a tile operation that reads what a tile operation
// of its own threads wrote: which thread handles which element is our choice, so the user cannot know that it is one.
// The other is a tile operation that is seen to overwrite what another warp has read.
#include <algorithm>

#include "analysis/exchanges.h"
#include "analysis/hazards.h"
#include "arith/enumerate.h"
#include "ir/visit.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/sync/group_tiles.h"
#include "passes/gpu/sync/shared_hazards.h"
#include "passes/gpu/sync/synchronize.h"
#include "passes/gpu/sync/tensor_hazards.h"
#include "passes/gpu/tiles.h"
#include "passes/threads/tensor_updates.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

constexpr int64_t first_reserved_id = 12;  // of the named barriers, in a kernel whose own ids are not known

struct Who {
  ThreadRange threads;
  ThreadSet rows;
  bool in_role = false;
  bool may_lack_rows = false;  // some of `rows` may be elsewhere

  bool operator==(const Who&) const = default;
  bool contains(const Who& other) const { return threads.contains(other.threads) && rows.contains(other.rows); }
  bool overlaps(const Who& other) const { return threads.overlaps(other.threads) && rows.overlaps(other.rows); }
  int64_t count() const { return threads.count * rows.count(); }
  Active active() const { return {ThreadSet(threads), rows}; }
};

struct Touch {
  Buffer buffer;
  Who who;
  bool writes = false, atomic = false, checked = true, remembered = true;
  Expr own;               // the element, if each thread has another
  ThreadRange met{0, 0};  // the threads that have passed a barrier since; the others know nothing of it
  bool by_tile = false;   // made by a tile operation with automatic barriers off, and no barrier of the user's follows
  const AccessSite* site = nullptr;   // in a tensor, of which only some accesses conflict
  const AccessSite* place = nullptr;  // in shared memory, if its elements are known
  bool warps_met = false;             // each warp has passed a barrier of its own since
  bool groups_met = false;            // and each warpgroup
  Exprs signalled;                    // the mbarriers at which its threads have arrived since

  bool operator==(const Touch& other) const {
    return buffer == other.buffer && who == other.who && writes == other.writes && atomic == other.atomic &&
           checked == other.checked && remembered == other.remembered && met == other.met && by_tile == other.by_tile &&
           site == other.site && place == other.place && warps_met == other.warps_met &&
           groups_met == other.groups_met && same(signalled, other.signalled) && same(own, other.own);
  }
};
using Touches = std::vector<Touch>;

void merge(Touches& into, const Touches& more) {
  for (const Touch& touch : more) {
    if (std::ranges::count(into, touch) == 0) into.push_back(touch);
  }
}

// Whether the threads have parted on the way to a statement, and where.
enum class Parted : uint8_t { nowhere, at_a_branch, at_a_loop };

struct Walk {
  Stmt loop, result;
  Who who;
  Parted parted;
  Touches before, after;
};

class Inserter {
 public:
  Inserter(const Kernel& kernel, const Analyzer& known, const PassContext& context)
      : kernel_(kernel),
        thread_(kernel.thread_vars[0]),
        context_(context),
        allocations_(allocations_in(kernel.body)),
        uniformity_(kernel),
        tensors_(ordered_tensors(kernel.body)),
        siblings_have_barriers_(branches_have_own_barriers(kernel, known)),
        branches_meet_(!context.options.automatic_barriers && siblings_have_barriers_) {
    if (context.options.automatic_barriers) hazards_.emplace(kernel, known, uniformity_);
    // Signals and imported code may count on the barriers between tile operations for more than we can see.
    const bool is_plain = rows() == 1 && !hands_over(kernel.body) && !effects_of(kernel.body).opaque;
    if (context.target.has_named_barriers && is_plain)
      shared_.emplace(kernel, known, uniformity_, context.target.warp_lanes);
    if (shared_ && context.options.automatic_barriers) group_tiles_ = tiles_of_groups(kernel, known);
    // Such a kernel has no barriers of its own, so the groups get the ids from 1 on.
    for (int64_t first = 0; !group_tiles_.empty() && first < kernel.threads[0]; first += group_threads)
      named_.push_back({{first, group_threads}, uniformity_.everyone().rows});
    walk_with_facts(kernel.body, known, [&](const Stmt& stmt, const Analyzer& here) {
      const Expr call =
          call_of(stmt, Op::sync_threads) ? call_of(stmt, Op::sync_threads) : call_of(stmt, Op::barrier_arrive);
      const Interval ids =
          call && !call->args.empty() ? here.range(uniformity_.exactly(call->args[0], stmt)) : Interval{0, 0};
      const bool is_known = ids.low >= 0 && ids.high < 16;
      std::erase_if(free_ids_,
                    [&](int64_t id) { return is_known ? ids.low <= id && id <= ids.high : id < first_reserved_id; });
      if (!is_known) unknown_ids_.push_back(stmt);
      return true;
    });
    // A block reserves all barriers up to its highest id, which limits how many blocks are resident. But imported code
    // may have barriers that we cannot see, and those are most likely low ones.
    if (effects_of(kernel.body).opaque || !unknown_ids_.empty()) std::ranges::reverse(free_ids_);
  }

  Block run() {
    if (branches_meet_ && !context_.target.has_named_barriers) {
      throw UserError({}, "a barrier joins threads in different branches, which {} cannot do", context_.target.arch)
          .hint("move the barrier out of the branches");
    }
    Touches pending;
    Block body = visit(kernel_.body, {{0, kernel_.threads[0]}, uniformity_.everyone().rows}, pending);
    if (named_.empty() || unknown_ids_.empty()) return body;
    return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (std::ranges::count(unknown_ids_, stmt) == 0) return std::nullopt;
      const int64_t limit = free_ids_[named_.size() - 1];
      const std::string message = format("barrier ids from {} on are taken by the barriers that were inserted", limit);
      return Block{
          make_call(stmt.span(), Op::check, {less(stmt.as<Eval>()->call->args[0], limit)}, {{attr::message, message}}),
          stmt};
    });
  }

 private:
  int64_t rows() const { return kernel_.threads[1] * kernel_.threads[2]; }
  bool has_all_rows(const Who& who) const { return who.rows.count() == rows() && !who.may_lack_rows; }
  bool is_block(const Who& who) const { return who.threads.count == kernel_.threads[0] && has_all_rows(who); }

  bool can_meet(const Who& who) const {
    const int64_t lanes = context_.target.warp_lanes;
    if (is_block(who) || !context_.target.has_named_barriers) return true;
    if (who.may_lack_rows) return false;
    if (who.threads.made_of(lanes)) return rows() == 1 || kernel_.threads[0] % lanes == 0;
    return rows() == 1 && who.threads.first / lanes == (who.threads.end() - 1) / lanes;
  }

  Block barrier(Span span, const Who& who) {
    const int64_t lanes = context_.target.warp_lanes;
    const ThreadRange threads = who.threads;
    if (is_block(who)) return {make_call(span, Op::sync_threads)};
    if (who.count() <= 1) return {};
    if (!context_.target.has_named_barriers || !can_meet(who)) {
      if (threads.count == lanes && threads.made_of(lanes) && rows() == 1) return {make_call(span, Op::sync_warp)};
      if (who.in_role) {
        throw UserError(span, "the threads that come here need a barrier, which they cannot hold inside their role")
            .hint("branch on whole warps that are known when the kernel is compiled");
      }
      return {make_call(span, Op::sync_threads, make_ints({0, who.count()}), {{attr::widen, true}})};
    }
    if (who.count() <= lanes) {
      return {make_call(span, Op::sync_warp,
                        {make_int(((int64_t{1} << threads.count) - 1) << (threads.first % lanes), dtype::u32)})};
    }
    const Who members{threads, who.rows};
    auto named = std::ranges::find(named_, members);
    if (named == named_.end()) named = named_.insert(named, members);
    if (named - named_.begin() >= std::ssize(free_ids_)) {
      throw UserError(span, "the kernel needs more than the 16 barriers that a block has")
          .hint("use fewer barrier ids, or fewer distinct ranges of threads");
    }
    return {make_call(span, Op::sync_threads, make_ints({free_ids_[named - named_.begin()], who.count()}))};
  }

  // Whether the whole block may pass through this branch.
  bool may_widen(const Stmt& branch, const Who& outer) const {
    if (outer.in_role || branches_meet_ || is_role(branch)) return false;
    const bool asks = !siblings_have_barriers_ && has_op({branch}, Op::sync_threads) && !effects_of(branch).jumps;
    return asks || has_collective({branch});
  }

  // Who runs a block of `stmt`; nothing if they cannot hold a barrier among themselves.
  std::optional<Who> who_runs(const Stmt& stmt, const Block& block, const Who& outer) const {
    const auto* branch = stmt.as<If>();
    Who who = outer;
    if (branch != nullptr && uses(branch->condition, thread_)) {
      Expr by_thread = make_bool(true);
      for (const Expr& part : conjuncts(branch->condition)) {
        if (depends_only_on(part, {thread_})) {
          by_thread = logical_and(by_thread, part);
        } else if (&block == &branch->otherwise || uses(part, thread_)) {
          return std::nullopt;
        }
      }
      const std::optional<ThreadRange> threads =
          threads_where(kernel_, by_thread, &block == &branch->then, outer.threads);
      if (!threads) return std::nullopt;
      who.threads = *threads;
    }
    Active inner = who.active();
    if (branch != nullptr) inner = uniformity_.inside(inner, stmt, block);
    if (branch == nullptr) inner.guard = uniformity_.control(stmt, inner);
    const bool is_range = inner.threads.count() == who.threads.count && !inner.guard.differs(inner.threads);
    who.rows = inner.rows;
    who.may_lack_rows |= inner.differ_by_row(inner.guard);
    if ((!is_range || who.may_lack_rows != outer.may_lack_rows) && !has_collective({stmt})) return std::nullopt;
    if (who == outer) return who;
    if (!can_meet(who) && !may_widen(stmt, outer)) return std::nullopt;
    who.in_role |= context_.target.has_named_barriers && who.count() >= context_.target.warp_lanes && is_role(stmt);
    return who;
  }

  void collect(const Stmt& stmt, const Who& who, bool deep, Touches& touches, bool in_async_loop = false,
               bool in_tile = false) const {
    if (delegated_to(stmt) != 0) return;
    in_tile |= is_collective(stmt);
    for_each_use(stmt, in_async_loop, [&](const MemoryUse& use) {
      const auto& [access, how, by, proxy, moment] = use;
      // Each thread copies only its own part of our tiles in tensor memory, and their gemms bring their own barriers.
      const bool is_users_tensor_tile =
          access->buffer->scope == Scope::tensor && !allocations_.at(use.buffer()).flag(attr::internal);
      const bool is_ordered = access->buffer->scope == Scope::shared || is_users_tensor_tile ||
                              (tensors_.has(access->buffer) && by == Op::load);
      const AccessSite* site = !is_ordered && hazards_ ? hazards_->site_of(stmt, access, how) : nullptr;
      if (!is_ordered && site == nullptr) return;
      const bool is_started = moment == Moment::starts;
      Touch touch{use.buffer(), who, writes(how), by == Op::atomic, moment != Moment::ends, !is_started};
      if (access->op == Op::load && access->type.lanes == 1 && rows() == 1 &&
          std::ranges::all_of(access->args, [&](const Expr& index) { return depends_only_on(index, {thread_}); }) &&
          std::ranges::any_of(access->args, [&](const Expr& index) { return index == thread_; })) {
        touch.own = access;
      }
      touch.by_tile =
          !context_.options.automatic_barriers && (in_tile || by == Op::tma_store) && moment == Moment::at_once;
      if (site != nullptr) touch.site = site, touch.remembered = true;
      if (shared_ && (context_.options.automatic_barriers ? !is_started : in_tile || !writes(how)))
        touch.place = shared_->site_of(stmt, access, how);
      merge(touches, {touch});
    });
    if (!deep || attrs_of(stmt).flag(attr::ordered)) return;
    for_each_block(stmt, [&](const Block& block) {
      const bool keeps_team = is_collective(stmt) || block.empty() || parted_ != Parted::nowhere;
      const Who inner = keeps_team ? who : who_runs(stmt, block, who).value_or(who);
      for (const Stmt& part : block)
        collect(part, inner, true, touches, in_async_loop || attrs_of(stmt).flag(attr::async), in_tile);
    });
  }

  bool conflicts(const Touch& a, const Touch& b) const {
    if ((!a.writes && !b.writes) || (a.who.count() == 1 && b.who.count() == 1 && a.who.overlaps(b.who))) return false;
    if (!a.who.overlaps(b.who) && (a.who.in_role || b.who.in_role)) return false;
    if (a.buffer->scope == Scope::global || b.buffer->scope == Scope::global)
      return a.buffer == b.buffer && !(a.own && same(a.own, b.own)) &&
             (a.site == nullptr || b.site == nullptr || hazards_->may_meet(*a.site, *b.site));
    if (a.buffer != b.buffer && (a.buffer->scope == Scope::tensor || b.buffer->scope == Scope::tensor)) return false;
    const Attrs &first = allocations_.at(a.buffer), &second = allocations_.at(b.buffer);
    if (a.buffer != b.buffer) return bytes_of(a.buffer, first).overlaps(bytes_of(b.buffer, second));
    if (first.flag(attr::self_ordered) || (a.atomic && b.atomic) || (a.own && same(a.own, b.own))) return false;
    const bool reads_own_tile =
        a.by_tile && b.by_tile && a.writes && !b.writes && a.who.threads.contains(b.who.threads);
    if (context_.options.automatic_barriers || first.flag(attr::internal) || reads_own_tile) return true;
    return !a.writes && between_warps(a, b) > Overlap::unknown;
  }

  Overlap between_warps(const Touch& a, const Touch& b) const {
    const bool are_known = a.place != nullptr && b.place != nullptr && a.buffer == b.buffer;
    return are_known ? shared_->between_warps(*a.place, *b.place) : Overlap::unknown;
  }

  // Conflicts inside one role are left to the walk of that role, so that other roles need not stop for them. That needs
  // a statement whose inside `is_walked`.
  void order(Span span, const Touches& next, const Who& who, bool is_walked, Touches& pending, Block& out) {
    bool orders_warps = false, orders_groups = false;
    for (const Touch& earlier : pending) {
      for (const Touch& later : next) {
        const bool left_to_role = is_walked && later.who.in_role && later.who != who && later.who.contains(earlier.who);
        if (!later.checked || left_to_role || earlier.met.contains(later.who.threads) || !who.contains(earlier.who) ||
            !conflicts(earlier, later))
          continue;
        if (context_.options.automatic_barriers && (parted_ == Parted::nowhere || earlier.warps_met) &&
            who.threads.made_of(context_.target.warp_lanes) && between_warps(earlier, later) == Overlap::disjoint) {
          orders_warps |= !earlier.warps_met;
          continue;
        }
        if (parted_ == Parted::nowhere && is_block(who) && earlier.buffer == later.buffer &&
            group_tiles_.has(later.buffer)) {
          orders_groups |= !earlier.groups_met;
          continue;
        }
        for (const Stmt& ours : reached_by_all(barrier(span, who)))
          out.push_back(with_attr(ours, {attr::inserted, true}));
        forget(who.threads, pending);
        return;
      }
    }
    if (orders_groups) {
      out.push_back(group_barrier(span));
      return follow_group_barrier(pending);
    }
    if (!orders_warps) return;
    out.push_back(make_call(span, Op::sync_warp, {}, {{attr::inserted, true}}));
    follow_warp_barrier(who.threads, pending);
  }

  Stmt group_barrier(Span span) const {
    const Expr group = make_op(Op::warp_uniform, dtype::i32, {thread_ / group_threads});
    return make_call(span, Op::sync_threads, {group + 1, make_int(group_threads)}, {{attr::inserted, true}});
  }

  void follow_group_barrier(Touches& pending) const {
    follow_warp_barrier({0, kernel_.threads[0]}, pending);
    for (Touch touch : std::exchange(pending, {})) {
      touch.groups_met = group_tiles_.has(touch.buffer);
      merge(pending, {touch});
    }
  }

  static void follow_warp_barrier(ThreadRange threads, Touches& pending) {
    for (Touch touch : std::exchange(pending, {})) {
      touch.warps_met |= touch.place != nullptr && threads.contains(touch.who.threads);
      merge(pending, {touch});
    }
  }

  void forget(ThreadRange threads, Touches& pending) const {
    if (threads.count == kernel_.threads[0]) return pending.clear();
    for (Touch touch : std::exchange(pending, {})) {
      if (threads.contains(touch.who.threads) && !touch.met.contains(threads)) touch.met = threads;
      merge(pending, {touch});
    }
  }

  // Threads have also met once they pass a barrier for more than themselves, or await an mbarrier that they signalled.
  void follow_users_barrier(const Stmt& stmt, ThreadRange threads, Touches& pending) const {
    const Expr sync = call_of(stmt, Op::sync_threads), arrive = call_of(stmt, Op::mbarrier_arrive);
    const Expr wait = call_of(stmt, Op::mbarrier_wait);
    if (!sync && !arrive && !wait) return;
    const bool is_wider = sync && sync->args.size() == 2 && as_int(sync->args[1]) > threads.count * rows();
    for (Touch touch : std::exchange(pending, {})) {
      const auto has_signalled = [&](const Expr& call) {
        return std::ranges::any_of(touch.signalled, [&](const Expr& barrier) { return same(barrier, call->args[0]); });
      };
      if (touch.by_tile && touch.writes && threads.contains(touch.who.threads)) {
        if (arrive && !has_signalled(arrive)) touch.signalled.push_back(arrive->args[0]);
        touch.by_tile = !is_wider && !(wait && has_signalled(wait));
      }
      merge(pending, {touch});
    }
  }

  static void remember(Touches touches, Touches& pending) {
    std::erase_if(touches, [](const Touch& touch) { return !touch.remembered; });
    merge(pending, touches);
  }

  // Whether `stmt` is a barrier for all of these threads.
  bool is_barrier(const Stmt& stmt, const Who& who) const {
    const Expr sync = call_of(stmt, Op::sync_threads), in_warp = call_of(stmt, Op::sync_warp);
    if (sync) return sync->args.size() < 2 || is_int(sync->args[1], who.count());
    const int64_t lanes = context_.target.warp_lanes, first = who.threads.first;
    bool found = in_warp && first / lanes == (who.threads.end() - 1) / lanes && rows() == 1;
    if (found && !in_warp->args.empty() && context_.target.has_named_barriers) {
      const int64_t wanted = ((int64_t{1} << who.threads.count) - 1) << first % lanes;
      found = (as_int(in_warp->args[0]).value_or(0) & wanted) == wanted;
    }
    for_each_operand(
        stmt, [&](const Expr& operand) { found |= operand->op == Op::sync_vote || operand->op == Op::sync_grid; });
    return found;
  }

  Block reached_by_all(Block barrier) const {
    for (Stmt& stmt : barrier) stmt = parted_ == Parted::nowhere ? stmt : with_attr(stmt, {attr::converge, true});
    return barrier;
  }

  // Whether the threads that run each block of `stmt` can hold a barrier among themselves.
  bool stays_together(const Stmt& stmt, const Who& who) const {
    bool result = parted_ == Parted::nowhere;
    for_each_block(stmt, [&](const Block& inner) { result = result && (inner.empty() || who_runs(stmt, inner, who)); });
    return result;
  }

  Block visit(const Block& block, const Who& who, Touches& pending) {
    Block out;
    for (const Stmt& stmt : block) {
      const bool is_whole = (stmt.as<If>() == nullptr && !is_loop(stmt)) || is_collective(stmt) ||
                            attrs_of(stmt).flag(attr::is_private) || delegated_to(stmt) != 0;
      const bool is_walked = !is_whole && stays_together(stmt, who);
      Touches touches;
      collect(stmt, who, true, touches);
      order(stmt.span(), touches, who, is_walked, pending, out);
      if (is_walked) {
        const bool parts_rows = rows() > 1 && uniformity_.control(stmt, who.active()).has(Dependence::row);
        Touches before = parts_rows ? pending : Touches();
        out.push_back(visit_once(stmt, who, pending));
        // The other rows have passed none of the barriers inside.
        if (parts_rows) pending = std::move(before), remember(touches, pending);
        continue;
      }
      if (const std::optional<Stmt> converged = is_whole ? std::nullopt : converge(stmt, who, pending)) {
        out.push_back(*converged);
        continue;
      }
      if (!is_whole && stmt.as<While>() == nullptr && header_conflicts(stmt, who)) {
        const Block bound = with_operands_bound(stmt, "header", [](const Expr&) { return true; });
        uniformity_.define(bound.front());
        append(out, visit(bound, who, pending));
        continue;
      }
      remember(touches, pending);
      if (jumps_out({stmt})) merge(jumped_, pending);
      if (is_barrier(stmt, who)) forget(who.threads, pending);
      if (const Expr sync = call_of(stmt, Op::sync_threads);
          sync && !group_tiles_.empty() && same(sync, group_barrier({}).as<Eval>()->call))
        follow_group_barrier(pending);
      if (const Expr in_warp = call_of(stmt, Op::sync_warp);
          in_warp && in_warp->args.empty() && parted_ == Parted::nowhere)
        follow_warp_barrier(who.threads, pending);
      if (!context_.options.automatic_barriers) follow_users_barrier(stmt, who.threads, pending);
      append(out, for_those_present(stmt, who));
    }
    return out;
  }

  // A plain barrier under a branch on the thread index is for the threads that reach it.
  Block for_those_present(const Stmt& stmt, const Who& who) {
    const Expr sync = call_of(stmt, Op::sync_threads);
    if (!sync || !sync->args.empty() || sync->attrs.flag(attr::inserted)) return {stmt};
    const bool is_for_some =
        !branches_meet_ && (who.threads.count != kernel_.threads[0] || context_.options.automatic_barriers);
    if ((is_for_some || sync->attrs.flag(attr::for_team)) && !is_block(who))
      return reached_by_all(barrier(stmt.span(), who));
    return parted_ == Parted::at_a_loop ? reached_by_all({stmt}) : Block{stmt};
  }

  // `stmt`, at which threads may part, with the barriers that it needs inside. Nothing if it needs none or can have
  // none.
  std::optional<Stmt> converge(const Stmt& stmt, const Who& who, Touches& pending) {
    const bool is_outermost = parted_ == Parted::nowhere, is_open = !has_fixed_iterations(stmt);
    const bool runs_beside = context_.target.has_named_barriers && is_role(stmt);
    if ((runs_beside && !has_collective({stmt})) || (is_open && orders_itself(stmt))) return std::nullopt;
    const Parted outer = std::exchange(parted_, std::max(parted_, is_open ? Parted::at_a_loop : Parted::at_a_branch));
    const Touches jumped = jumped_;
    Touches inside = pending;
    const Stmt result = stmt.as<If>() != nullptr ? visit_sides_in_turn(stmt, who, inside, is_outermost && !runs_beside)
                                                 : visit_once(stmt, who, inside);
    parted_ = outer;
    const bool needs_all = any_stmt({result}, [](const Stmt& part) { return attrs_of(part).flag(attr::converge); });
    if (needs_all && runs_beside) {
      throw UserError(stmt.span(),
                      "the tile operations under this branch need a barrier, which its threads cannot hold")
          .hint("branch on whole warps, such as `tx < 64`");
    }
    if (is_outermost && !needs_all && result == stmt) {
      jumped_ = jumped;
      return std::nullopt;
    }
    pending = std::move(inside);
    return is_outermost && needs_all ? with_attr(result, {attr::converge, true}) : result;
  }

  // As in `if tx < 64 and n > 0`, a range of threads may run the tile operations of one side and hold their barriers.
  Stmt visit_sides_in_turn(const Stmt& stmt, const Who& who, Touches& pending, bool may_have_team) {
    Touches header;
    collect(stmt, who, false, header);
    remember(header, pending);
    return map_blocks(stmt, [&](const Block& side) {
      const Touches before = pending;
      const std::optional<Who> team = may_have_team && has_collective(side) ? who_runs(stmt, side, who) : std::nullopt;
      const Parted outer = std::exchange(parted_, team ? Parted::nowhere : parted_);
      Block result = visit(side, team.value_or(who), pending);
      parted_ = outer;
      merge(pending, before);
      return result;
    });
  }

  // Walking each loop twice would double the work at every level of a nest, but most of those walks are repeats.
  Stmt visit_once(const Stmt& stmt, const Who& who, Touches& pending) {
    if (!is_loop(stmt)) return visit_inside(stmt, who, pending);
    std::vector<Walk>& earlier = walks_[stmt.get()];
    for (const Walk& walk : earlier) {
      if (walk.who != who || walk.parted != parted_ || walk.before != pending) continue;
      pending = walk.after;
      return walk.result;
    }
    Touches before = pending;
    Stmt result = visit_inside(stmt, who, pending);
    earlier.push_back({stmt, result, who, parted_, std::move(before), pending});
    return result;
  }

  Stmt visit_inside(const Stmt& stmt, const Who& who, Touches& pending) {
    Touches header;
    collect(stmt, who, false, header);
    remember(header, pending);
    const Touches before = pending;
    if (const auto* branch = stmt.as<If>()) {
      if (!uses(branch->condition, thread_)) pending.clear();
      return map_blocks(stmt, [&](const Block& block) {
        Touches inside = before;
        Block result = block.empty() ? block : visit(block, *who_runs(stmt, block, who), inside);
        merge(pending, inside);
        return result;
      });
    }
    const Touches outer_jumped = std::exchange(jumped_, {});
    Stmt result = stmt;
    Who inner = who;
    if (parted_ == Parted::nowhere)
      for_each_block(stmt, [&](const Block& body) { inner = who_runs(stmt, body, who).value_or(who); });
    for (int trip = 0; trip < 2; ++trip) {
      const Touches entry = pending;
      result = map_blocks(result, [&](const Block& body) {
        Block visited = visit(body, inner, pending);
        if (stmt.as<While>() != nullptr) order(stmt.span(), header, inner, false, pending, visited);
        return visited;
      });
      merge(pending, jumped_);
      if (trip == 0) merge(pending, entry);
    }
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || as_int(loop->extent).value_or(0) < 1) merge(pending, before);
    jumped_ = outer_jumped;
    return result;
  }

  // Whether a condition or an extent reads what the statement's own blocks may write in another thread.
  bool header_conflicts(const Stmt& stmt, const Who& who) const {
    Touches header, all;
    collect(stmt, who, false, header);
    if (header.empty()) return false;
    collect(stmt, who, true, all);
    return std::ranges::find_first_of(header, all, [&](const Touch& a, const Touch& b) { return conflicts(a, b); }) !=
           header.end();
  }

  const Kernel& kernel_;
  Expr thread_;
  const PassContext& context_;
  Allocations allocations_;
  Uniformity uniformity_;
  BufferSet tensors_;  // that are ordered as shared memory is
  std::optional<TensorHazards> hazards_;
  std::optional<SharedHazards> shared_;
  BufferSet group_tiles_;
  bool siblings_have_barriers_, branches_meet_;
  Ints free_ids_{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Block unknown_ids_;  // the user's barriers whose ids may be any
  std::vector<Who> named_;
  Touches jumped_;
  Parted parted_ = Parted::nowhere;
  std::unordered_map<const StmtNode*, std::vector<Walk>> walks_;
};

}  // namespace

Block with_barriers(const Kernel& kernel, const Analyzer& known, const PassContext& context) {
  return Inserter(kernel, known, context).run();
}

}  // namespace tw::gpu
