#include "analysis/slice.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "analysis/effects.h"
#include "ir/visit.h"

namespace tw {
namespace {

// Filters the block from its end, again and again, each time keeping what the last round turned out to need.
class Slicer {
 public:
  explicit Slicer(const SliceRules& rules) : rules_(rules) {}

  std::optional<Block> run(const Block& block) {
    Block result;
    while (std::exchange(grew_, false) && !failed_) {
      loops_.clear();
      result = filter(block, false);
    }
    return failed_ ? std::nullopt : std::optional(result);
  }

 private:
  void need(const Buffer& buffer) {
    grew_ |= !buffers_.has(buffer);
    buffers_.add(buffer);
  }

  void need_operands(const Stmt& stmt, bool is_root) {
    for_each_operand(stmt, [&](const Expr& operand) {
      walk(operand, [&](const Expr& expr) {
        if (expr->op == Op::var) {
          grew_ |= vars_.insert(expr).second;
          failed_ |= std::ranges::count(rules_.forbidden, expr) != 0;
        }
        const OpInfo& row = info(expr->op);
        const bool is_replayable =
            row.effect == Effect::pure || row.effect == Effect::jump || row.effect == Effect::host;
        failed_ |= !is_replayable && !(is_root && (expr == operand || row.deterministic));
      });
    });
    for_each_access(stmt, [&](const Expr& access, Access how, Op) {
      if (!reads(how)) return;
      const bool replayed = rules_.replays_locals && access->buffer->scope == Scope::local;
      failed_ |= !replayed && !rules_.is_stable(access->buffer);
      if (replayed || access->buffer->scope == Scope::global) need(access->buffer);
    });
  }

  bool is_needed(const Stmt& stmt) const {
    if (const auto* let = stmt.as<Let>()) return vars_.contains(let->var);
    if (const auto* alloc = stmt.as<Alloc>()) return buffers_.has(alloc->buffer);
    bool found = false;
    for_each_access(stmt, [&](const Expr& access, Access how, Op) {
      found |= writes(how) && access->buffer->scope == Scope::local && buffers_.has(access->buffer);
    });
    return found;
  }

  // A loop that stays keeps its jumps. Filtering twice to find that out must not double the work at each level.
  Block filter_loop(const Block& body) {
    if (const auto known = loops_.find(&body); known != loops_.end()) return known->second;
    Block kept = filter(body, false);
    if (!kept.empty() && jumps_out(body)) kept = filter(body, true);
    return loops_[&body] = kept;
  }

  Block filter(const Block& block, bool keep_jumps) {
    Block result;
    for (auto next = block.rbegin(); next != block.rend(); ++next) {
      const Stmt& stmt = *next;
      if (rules_.is_root(stmt)) {
        walk({stmt}, [&](const Stmt& part) { need_operands(part, true); });
        result.push_back(stmt);
        continue;
      }
      const auto* eval = stmt.as<Eval>();
      const bool is_jump = eval != nullptr && info(eval->call->op).effect == Effect::jump;
      bool keep = is_needed(stmt) || (is_jump && keep_jumps);
      const Stmt thinned = map_blocks(stmt, [&](const Block& inner) {
        Block kept = is_loop(stmt) ? filter_loop(inner) : filter(inner, keep_jumps);
        keep |= !kept.empty();
        return kept;
      });
      if (!keep) continue;
      failed_ |= is_collective(stmt);
      need_operands(stmt, false);
      result.push_back(thinned);
    }
    std::ranges::reverse(result);
    return result;
  }

  const SliceRules& rules_;
  std::unordered_set<Expr> vars_;
  BufferSet buffers_;
  std::unordered_map<const Block*, Block> loops_;  // the bodies filtered in this round
  bool grew_ = true;
  bool failed_ = false;
};

}  // namespace

std::optional<Block> slice(const Block& block, const SliceRules& rules) { return Slicer(rules).run(block); }

}  // namespace tw
