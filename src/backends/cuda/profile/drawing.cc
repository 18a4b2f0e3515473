#include "backends/cuda/profile/drawing.h"

#include <algorithm>
#include <map>

#include "analysis/effects.h"
#include "analysis/threads.h"
#include "ir/visit.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

// The groups of asynchronous work that a thread has started and not yet awaited.
class InFlight {
 public:
  void start(const Expr& call) {
    const OpInfo& op = info(call->op);
    if (op.is_asynchronous() && op.completion != Completion::mbarrier) groups_[op.engine].is_open = true;
  }

  void commit_or_await(const Expr& call) {
    Groups& groups = groups_[info(call->op).engine];
    switch (call->op) {
      case Op::cp_async_commit:
      case Op::wgmma_commit:
      case Op::bulk_commit: groups.committed.push_back(std::exchange(groups.is_open, false)); break;
      case Op::cp_async_arrive: groups.is_open = false; break;
      case Op::cp_async_wait:
      case Op::wgmma_wait:
      case Op::bulk_wait:
        while (std::ssize(groups.committed) > std::max<int64_t>(as_int(call->args.at(0)).value_or(0), 0))
          groups.committed.erase(groups.committed.begin());
        break;
      default: break;
    }
  }

  std::vector<std::string> units() const {
    std::vector<std::string> names;
    for (const auto& [engine, groups] : groups_) {
      if (groups.is_open || std::ranges::count(groups.committed, true) != 0)
        names.emplace_back(engine == Engine::wgmma ? "MMA" : engine == Engine::tma ? "TMA store" : "cp.async");
    }
    return names;
  }

 private:
  struct Groups {
    bool is_open = false;
    std::vector<bool> committed;  // whether each holds any work, the oldest first
  };
  std::map<Engine, Groups> groups_;
};

class Drawer {
 public:
  Drawer(const Stmt& kernel, const Analyzer& known) : outline_(outline_of(kernel, known)), span_(kernel.span()) {
    find_rings(kernel.as<Kernel>()->body);
    add_rows(outline_.steps, 0);
  }

  Drawing drawing() const {
    Drawing result{span_, rings_};
    add_columns(0, 0, result.roles);
    return result;
  }

 private:
  // The compiler's rings have numbers. Of the user's, each is known by the barriers that its loads signal.
  void find_rings(const Block& body) {
    std::map<int64_t, size_t> by_number;
    const auto add_tile = [&](size_t ring, const Buffer& tile) {
      std::vector<std::string>& tiles = rings_[ring].tiles;
      if (std::ranges::count(tiles, storage(tile)->name) == 0) tiles.push_back(storage(tile)->name);
    };
    walk(body, [&](const Stmt& stmt) {
      if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->attrs.has(attr::ring)) {
        const auto [ring, is_new] = by_number.try_emplace(alloc->attrs.integer(attr::ring), rings_.size());
        if (is_new) rings_.emplace_back();
        if (!alloc->attrs.has(attr::arrivals)) return add_tile(ring->second, alloc->buffer);
        rings_[ring->second].slots = std::ssize(alloc->attrs.integers(attr::arrivals)) / 2;
        ring_of_[alloc->buffer] = ring->second;
        own_barriers_.add(alloc->buffer);
      } else if (const Expr load = call_of(stmt, Op::tma_load)) {
        const Buffer& barriers = landing_barrier(load)->buffer;
        const auto [ring, is_new] = ring_of_.try_emplace(barriers, rings_.size());
        if (is_new) rings_.push_back({.slots = product(static_shape(barriers))});
        add_tile(ring->second, load->args[1]->buffer);
      }
    });
  }

  // With no text, the step is left out.
  DrawnRow row_of(const Step& step) const {
    DrawnRow row{.activity = step.activity, .lines = {step.span}};
    Expr barrier, last;
    if (!step.awaited) {
      walk_exprs({step.stmt}, [&](const Expr& call) {
        const bool names_barrier = call->op == Op::mbarrier_wait || call->op == Op::mbarrier_arrive;
        if (const Expr named = names_barrier ? call->args[0] : landing_barrier(call)) barrier = named, last = call;
      });
    }
    if (const auto ring = barrier ? ring_of_.find(barrier->buffer) : ring_of_.end(); ring != ring_of_.end())
      row.ring = static_cast<int>(ring->second);
    const auto has = [&](Op op) { return !step.awaited && has_op({step.stmt}, op); };
    const std::string name = barrier && row.ring < 0 ? " " + barrier->buffer->name : "";
    switch (step.activity) {
      case Activity::mixed: row.text = "load and work"; break;
      case Activity::load: row.text = step.reads_global ? "load" : "wait for the load"; break;
      case Activity::mma:
        row.text = has(Op::wgmma) || has(Op::tcgen05_mma) ? "start the MMA"
                   : has(Op::wgmma_fence)                 ? ""
                                                          : "wait for the MMA";
        break;
      case Activity::barrier: row.text = barrier ? "wait at" + name : "wait at a barrier"; break;
      case Activity::slot: row.text = "wait for a free slot" + (name.empty() ? "" : " at" + name); break;
      case Activity::store: row.text = "wait for the store"; break;
      case Activity::work:
        if (has(Op::tma_load) || has(Op::cp_async)) {
          row.text = "start the load";
        } else if (has(Op::tma_store)) {
          row.text = "start the store";
        } else if (step.is_worth_timing()) {
          row.text = "work";
          row.ring = -1;
        } else if (last && last->op == Op::mbarrier_arrive) {
          row.text = own_barriers_.has(barrier->buffer) ? "free the slot" : "arrive at" + name;
        }
    }
    return row;
  }

  void add_rows(const std::vector<Step>& steps, int depth) {
    for (const Step& step : steps) {
      if (step.blocks.empty()) {
        add_step(step, depth);
      } else if (is_loop(step.stmt)) {
        // The second trip is drawn, since it has what the first has left in flight.
        const auto before = std::ssize(rows_);
        add_rows(step.blocks[0], depth + 1);
        rows_.erase(rows_.begin() + before, rows_.end());
        const auto* loop = step.stmt.as<For>();
        const std::optional<int64_t> trips = loop != nullptr ? as_int(loop->extent) : std::nullopt;
        rows_.emplace_back(step.role, DrawnRow{.depth = depth,
                                               .text = step.span == span_ ? "for each tile"
                                                       : trips            ? format("repeat {} times", *trips)
                                                                          : "repeat",
                                               .is_loop = true,
                                               .lines = {step.span},
                                               .in_flight = in_flight_.units()});
        add_rows(step.blocks[0], depth + 1);
      } else {
        const InFlight before = in_flight_;
        for (const std::vector<Step>& side : step.blocks) {
          if (!side.empty()) in_flight_ = before;
          add_rows(side, depth);
        }
        if (!step.blocks[0].empty() && step.blocks[0].front().role != step.role) in_flight_ = before;
      }
    }
  }

  void add_step(const Step& step, int depth) {
    const Block own = step.awaited ? Block{} : Block{step.stmt};
    DrawnRow row = row_of(step);
    row.depth = depth;
    walk_exprs(own, [&](const Expr& call) { in_flight_.start(call); });
    row.in_flight = in_flight_.units();
    walk_exprs(own, [&](const Expr& call) { in_flight_.commit_or_await(call); });
    if (row.text.empty() || step.span == span_) return;
    const auto key = [](const DrawnRow& of) { return std::tie(of.depth, of.text, of.ring, of.in_flight); };
    if (rows_.empty() || rows_.back().first != step.role || key(rows_.back().second) != key(row)) {
      rows_.emplace_back(step.role, std::move(row));
    } else if (std::vector<Span>& lines = rows_.back().second.lines;
               std::ranges::count(lines, step.span.line, &Span::line) == 0) {
      lines.push_back(step.span);
    }
  }

  bool is_within(int role, int outer) const {
    return role == outer || (role != 0 && is_within(outline_.roles[role].parent, outer));
  }

  // A branch that has no other beside it stays in the column of the role around it, which is `column`.
  void add_columns(int role, int column, std::vector<DrawnRole>& columns) const {
    std::vector<int> inner;
    for (int child = 1; child < std::ssize(outline_.roles); ++child) {
      const auto is_its = [&](const auto& row) { return is_within(row.first, child); };
      if (outline_.roles[child].parent == role && std::ranges::any_of(rows_, is_its)) inner.push_back(child);
    }
    for (const int child : inner) add_columns(child, inner.size() > 1 ? child : column, columns);
    if (!inner.empty()) return;
    DrawnRole& drawn = columns.emplace_back(DrawnRole{outline_.roles[column].span, outline_.roles[column].is_taken});
    for (const auto& [owner, row] : rows_) {
      if (is_within(role, owner)) drawn.rows.push_back(row);
    }
  }

  Outline outline_;
  Span span_;
  std::vector<DrawnRing> rings_;
  std::map<Buffer, size_t> ring_of_;  // by its barriers
  BufferSet own_barriers_;            // of the compiler's rings
  InFlight in_flight_;
  std::vector<std::pair<int, DrawnRow>> rows_;  // each with its role
};

}  // namespace

std::vector<Drawing> draw_plans(const Function& fn) {
  std::vector<Drawing> drawings;
  walk_with_facts(fn.body, Analyzer(fn), [&](const Stmt& stmt, const Analyzer& known) {
    const auto* kernel = stmt.as<Kernel>();
    if (kernel != nullptr) drawings.push_back(Drawer(stmt, known.inside(stmt, kernel->body)).drawing());
    return kernel == nullptr;
  });
  return drawings;
}

}  // namespace tw::cuda
