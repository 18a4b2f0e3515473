#include "diagnose/warnings.h"

#include <algorithm>
#include <map>

#include "analysis/threads.h"
#include "arith/enumerate.h"
#include "ir/text.h"
#include "ir/visit.h"
#include "passes/bounds.h"
#include "passes/common.h"
#include "passes/operands.h"
#include "support/format.h"

namespace tw {
namespace {

constexpr int64_t most_iterations = 4096, most_trips = 4;
constexpr int64_t some_size = 1021;  // for every parameter and symbol

// With whole indices, and one level of parallel loops.
Function inlined(const Function& fn) {
  PassContext context;
  return inline_indices(fn, context);
}

// Runs the addresses of one parallel loop.
class RaceFinder {
 public:
  RaceFinder(const Parallel& loop, const Exprs& indices_outside) : loop_(loop), written_(effects_of(loop.body).writes) {
    walk_exprs(loop.body, [&](const Expr& expr) { note_variable(expr, indices_outside); });
    for (const Expr& extent : loop.extents)
      walk(extent, [&](const Expr& expr) { note_variable(expr, indices_outside); });
    for (const Expr& var : loop.vars) note_variable(var, indices_outside);
    walk(loop.body, [&](const Stmt& stmt) {
      if (const auto* inner = stmt.as<For>()) note_variable(inner->var, indices_outside);
    });
  }

  std::optional<Remark> run() {
    // Each axis gets its share of the iterations.
    Ints extents;
    for (const Expr& extent : loop_.extents)
      extents.push_back(std::clamp<int64_t>(value_of(extent).value_or(2), 0, 4096));
    while (product(extents) > most_iterations) *std::ranges::max_element(extents) /= 2;
    for (iteration_ = 0; iteration_ < product(extents) && !race_; ++iteration_) {
      int64_t rest = iteration_;
      for (size_t axis = extents.size(); axis-- > 0; rest /= extents[axis]) set(loop_.vars[axis], rest % extents[axis]);
      visit(loop_.body, most_trips);
    }
    return race_;
  }

 private:
  struct Use {
    int64_t iteration;
    bool writes, is_uniform;  // the latter stores what every iteration would
  };

  void note_variable(const Expr& expr, const Exprs& indices_outside) {
    if (expr->op != Op::var || !expr->type.is_integer() || std::ranges::count(vars_, expr) != 0) return;
    if (any_stmt(loop_.body,
                 [&](const Stmt& stmt) { return stmt.as<Let>() != nullptr && stmt.as<Let>()->var == expr; }))
      return;
    vars_.push_back(expr);
    values_.push_back(std::ranges::count(indices_outside, expr) != 0 ? 0 : some_size);
  }

  void set(const Expr& var, int64_t value) { values_[std::ranges::find(vars_, var) - vars_.begin()] = value; }
  std::optional<int64_t> value_of(const Expr& expr) const { return evaluate_at(expr, vars_, values_); }

  void visit(const Block& block, int64_t trips) {
    for (const Stmt& stmt : block) {
      const auto* store = stmt.as<Store>();
      const auto varies = [&](const Expr& part) {
        const bool is_bound_inside = part->op == Op::var && std::ranges::count(vars_, part) == 0;
        return part->buffer || is_bound_inside || std::ranges::count(loop_.vars, part) != 0;
      };
      for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
        const bool is_in_memory = access->buffer->scope == Scope::global || access->buffer->scope == Scope::shared;
        if (by == Op::load && written_.has(access->buffer) && is_in_memory)
          touch(stmt.span(), access, {iteration_, writes(how), writes(how) && !contains(store->value, varies)});
      });
      if (const auto* branch = stmt.as<If>()) {
        visit(value_of(branch->condition).value_or(1) != 0 ? branch->then : branch->otherwise, trips);
      } else if (const auto* inner = stmt.as<For>()) {
        for (int64_t trip = 0; trip < std::min(value_of(inner->extent).value_or(1), trips); ++trip) {
          set(inner->var, trip);
          visit(inner->body, std::max<int64_t>(trips / 2, 1));
        }
      }
    }
  }

  void touch(Span span, const Expr& access, Use use) {
    const Buffer& buffer = access->buffer;
    if (race_) return;
    Ints element;
    for (const Expr& index : access->args) {
      const std::optional<int64_t> at = value_of(index);
      if (!at || *at < 0 || *at >= value_of(buffer->shape[element.size()]).value_or(*at + 1)) return;
      element.push_back(*at);
    }
    std::vector<Use>& uses = uses_[{buffer.get(), element}];
    for (const Use& other : uses) {
      if (other.iteration == use.iteration || !(other.writes || use.writes) || (other.is_uniform && use.is_uniform))
        continue;
      race_ = {span, "race",
               format("data race: an iteration of T.Parallel writes {}[{}], which another {}; use T.atomic_add, a "
                      "reduction or a serial loop",
                      buffer->name, join(element), other.writes && use.writes ? "writes too" : "reads")};
    }
    // The first use of a kind stands for the later ones.
    const auto is_alike = [&](const Use& other) {
      return other.writes == use.writes && other.is_uniform == use.is_uniform;
    };
    if (std::ranges::none_of(uses, is_alike)) uses.push_back(use);
  }

  const Parallel& loop_;
  BufferSet written_;
  Exprs vars_;
  Ints values_;
  int64_t iteration_ = 0;
  std::map<std::pair<const BufferNode*, Ints>, std::vector<Use>> uses_;
  std::optional<Remark> race_;
};

void note_unproved(Span span, const Expr& expr, const Analyzer& known, std::vector<Remark>& found) {
  for (size_t i = 0; i < expr->args.size(); ++i)
    note_unproved(span, expr->args[i], known_at_operand(expr, i, known), found);
  if (expr->op != Op::load || expr->buffer->scope == Scope::global) return;
  const Buffer& buffer = expr->buffer;
  if (is_int(in_bounds(buffer, expr->args, known, expr->type.lanes / buffer->type.lanes), 1)) return;
  Remark remark{span, "bounds",
                format("the index [{}] may lie outside {}, whose shape is ({})", join(expr->args), buffer->name,
                       join(buffer->shape))};
  if (found.empty() || found.back().text != remark.text) found.push_back(std::move(remark));
}

}  // namespace

std::vector<Remark> find_parallel_races(const Function& fn) {
  std::vector<Remark> found;
  Exprs indices;
  const Function plain = inlined(fn);
  walk(plain.body, [&](const Stmt& stmt) {
    if (const auto* kernel = stmt.as<Kernel>()) {
      indices.insert(indices.end(), kernel->block_vars.begin(), kernel->block_vars.end());
      indices.insert(indices.end(), kernel->thread_vars.begin(), kernel->thread_vars.end());
    } else if (const auto* outer = stmt.as<For>()) {
      indices.push_back(outer->var);
    } else if (const auto* loop = stmt.as<Parallel>()) {
      if (std::optional<Remark> race = RaceFinder(*loop, indices).run()) found.push_back(*std::move(race));
    }
  });
  return found;
}

std::vector<Remark> find_unproved_indices(const Function& fn) {
  std::vector<Remark> found;
  const Function plain = inlined(fn);
  walk_with_facts(plain.body, Analyzer(plain), [&](const Stmt& stmt, const Analyzer& known) {
    for_each_operand(stmt, [&](const Expr& operand) { note_unproved(stmt.span(), operand, known, found); });
    if (const auto* store = stmt.as<Store>())
      note_unproved(stmt.span(), make_load(store->buffer, store->indices, store->value->type.lanes), known, found);
    return true;
  });
  return found;
}

}  // namespace tw
