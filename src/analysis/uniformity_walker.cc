// Builds a Uniformity: one walk over the kernel records what each name, load and buffer depends on.
#include <algorithm>
#include <utility>

#include "analysis/uniformity_query.h"
#include "arith/enumerate.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

constexpr size_t most_elements = 16;  // of one buffer, that are followed one by one

}  // namespace

// Returns whether anything changed.
bool Uniformity::Value::join(const Value& other) {
  const Dependence before = dependence;
  dependence |= other.dependence;
  const bool loses_formula = formula && !same(formula, other.formula);
  if (loses_formula) formula = {};
  return loses_formula || dependence != before;
}

// Follows the contents of registers through the kernel in program order, until no loop carries anything new. A value
// describes the threads that are active, so the condition of a branch joins it only where they meet the others again.
class Uniformity::Walker {
 public:
  explicit Walker(Uniformity& result) : result_(result) {
    while (std::exchange(grew_, false)) {
      state_.clear(), log_.clear();
      visit(result_.kernel_.body, result_.everyone_);
    }
  }

 private:
  struct Contents {
    Value all;
    std::vector<std::pair<Ints, Value>> elements;  // those that are known better than `all`
    int64_t scalar_write = 0;                      // when scalar code last wrote it

    bool join(const Contents& other) {
      bool changed = all.join(other.all);
      changed |= 0 < std::erase_if(elements, [&](const auto& own) { return other.find(own.first) == nullptr; });
      for (auto& [at, value] : elements) changed |= value.join(*other.find(at));
      scalar_write = std::max(scalar_write, other.scalar_write);
      return changed;
    }
    const Value* find(const Ints& at) const {
      const auto found = std::ranges::find(elements, at, &std::pair<Ints, Value>::first);
      return found == elements.end() ? nullptr : &found->second;
    }
    void add(const Dependence& more) {
      all.dependence |= more;
      for (auto& element : elements) element.second.dependence |= more;
    }
  };
  using State = std::unordered_map<Buffer, Contents>;
  struct Loop {
    size_t log_size;
    State at_jumps;
  };

  static std::optional<Ints> element_of(const Expr& access) {
    const bool is_one = access->op == Op::load && !access->buffer->base && access->type == access->buffer->type;
    return is_one ? as_ints(access->args) : std::nullopt;
  }

  static bool join_into(State& state, const Buffer& buffer, const Contents& contents) {
    const auto [entry, is_new] = state.try_emplace(buffer, contents);
    return is_new || entry->second.join(contents);
  }

  void set(const Buffer& buffer, Contents contents) {
    result_.contents_[buffer] |= contents.all.dependence;
    log_.emplace_back(buffer, std::exchange(state_[buffer], std::move(contents)));
  }

  // What `block` leaves in the buffers that it writes. The state goes back to what it was.
  State changes_by(const Block& block, const Active& active) {
    const size_t log_size = log_.size();
    visit(block, active);
    State changes;
    for (; log_.size() > log_size; log_.pop_back()) {
      auto& [buffer, before] = log_.back();
      changes.try_emplace(buffer, std::exchange(state_[buffer], std::move(before)));
    }
    return changes;
  }

  // A tile operation leaves one value in a fragment, whichever threads of a row took part.
  static void add_control(const Buffer& buffer, Contents& contents, Dependence control, int64_t since) {
    if (buffer->scope != Scope::local) {
      control.sources &= ~(Dependence::iteration | Dependence::thread_state);
      if (buffer->scope == Scope::shared || contents.scalar_write <= since)
        control = {.sources = static_cast<uint16_t>(control.sources & ~Dependence::share)};
    }
    contents.add(control);
  }

  void record_loads(const Stmt& stmt) {
    for_each_operand(stmt, [&](const Expr& operand) {
      walk(operand, [&](const Expr& access) {
        if (!access->buffer || !result_.is_tracked(access->buffer)) return;
        const Contents& contents = state_[storage(access->buffer)];
        const std::optional<Ints> element = element_of(access);
        const Value* known = element ? contents.find(*element) : nullptr;
        auto& loads = result_.loads_[key_of(stmt)];
        const auto seen = std::ranges::find(loads, access, &std::pair<Expr, Value>::first);
        if (seen == loads.end()) {
          loads.emplace_back(access, known != nullptr ? *known : contents.all);
        } else {
          seen->second.join(known != nullptr ? *known : contents.all);
        }
      });
    });
  }

  void name(const Expr& var, const Value& value) {
    if (const auto [entry, is_new] = result_.names_.try_emplace(var, value); !is_new) entry->second.join(value);
  }

  void write(const Stmt& stmt, const Expr& access, const Active& active) {
    const Buffer& buffer = storage(access->buffer);
    const auto* store = stmt.as<Store>();
    const std::optional<Ints> element = store != nullptr ? element_of(access) : std::nullopt;
    const bool is_one = product(as_ints(buffer->shape).value_or(Ints{0})) == 1;
    const bool is_scalar = !active.guard.has(Dependence::iteration) && (!is_collective(stmt) || is_one);
    const Expr reduce = call_of(stmt, Op::reduce);
    const bool restarts = reduce && reduce->attrs.flag(attr::clear);
    Value value = element
                      ? result_.value_of(store->value, {key_of(stmt), active})
                      : Value{restarts ? result_.of(reduce->args[0], stmt, active) : result_.of_operands(stmt, active)};
    Dependence& dependence = value.dependence;
    if (buffer->scope != Scope::local) {
      if (buffer->scope == Scope::shared || (!is_scalar && dependence.has(Dependence::share)))
        dependence = {.sources = static_cast<uint16_t>(dependence.sources & ~Dependence::share)};
      dependence.sources &= ~(Dependence::iteration | Dependence::thread_state);
      value.formula = {};
    }
    Contents contents = state_[buffer];
    const bool is_whole_region = access->op == Op::region && is_whole(access) && !access->buffer->base;
    const bool replaces = (element && is_one) || (is_whole_region && (restarts || overwrites(stmt, buffer))) ||
                          (is_one && call_of(stmt, Op::thread_allreduce));
    if (replaces) contents.all = {};
    contents.all.dependence |= dependence;
    std::erase_if(contents.elements, [&](const auto& known) { return !element || known.first == *element; });
    if (element && contents.elements.size() < most_elements) contents.elements.emplace_back(*element, value);
    if (is_scalar && !is_collective(stmt)) contents.scalar_write = ++clock_;
    set(buffer, std::move(contents));
  }

  void visit_branch(const Stmt& stmt, const If& branch, const Active& active) {
    const int64_t since = clock_;
    State taken = changes_by(branch.then, result_.inside(active, stmt, branch.then)), other;
    if (!branch.otherwise.empty()) other = changes_by(branch.otherwise, result_.inside(active, stmt, branch.otherwise));
    for (const auto& entry : other) taken.try_emplace(entry.first, state_[entry.first]);
    if (taken.empty()) return;
    const Dependence control = control_of(stmt, active);
    for (auto& [buffer, contents] : taken) {
      contents.join(other.contains(buffer) ? other.at(buffer) : state_[buffer]);
      add_control(buffer, contents, control, since);
      set(buffer, std::move(contents));
    }
  }

  void visit_loop(const Stmt& stmt, const Block& body, const Active& active) {
    const int64_t since = clock_;
    const bool is_parallel = stmt.as<Parallel>() != nullptr;
    for (const auto& [buffer, carried] : carried_[stmt.get()]) {
      Contents contents = state_[buffer];
      contents.join(carried);
      set(buffer, std::move(contents));
    }
    if (stmt.as<While>() != nullptr) visit_operands(stmt, active);
    Active inside = active;
    if (is_parallel) inside.guard.sources |= Dependence::iteration;
    loops_.push_back({log_.size()});
    State changes = changes_by(body, inside);
    for (const auto& [buffer, contents] : loops_.back().at_jumps) join_into(changes, buffer, contents);
    loops_.pop_back();
    if (changes.empty()) return;
    const Dependence control = control_of(stmt, active);
    const bool skips = jumps_out(body);
    for (auto& [buffer, contents] : changes) {
      if (is_parallel && buffer->scope == Scope::local) {
        const bool by_share = contents.all.dependence.has(Dependence::iteration | Dependence::trip);
        contents.all.dependence.sources &= ~Dependence::iteration;
        contents.elements.clear();
        contents.add(result_.per_thread(by_share));
        if (by_share) contents.all.dependence.sources |= Dependence::share;
      }
      Contents carried = contents;
      carried.add({.sources = Dependence::trip});
      if (skips) add_control(buffer, carried, control, since);
      grew_ |= join_into(carried_[stmt.get()], buffer, carried);
      const Dependence old = state_[buffer].all.dependence;
      if (is_parallel && buffer->scope == Scope::fragment && (old.changes.any() || old.has(Dependence::row)) &&
          overwrites(stmt, buffer)) {
        contents = {{overwritten_by(body, buffer, inside)}};
      } else {
        contents.join(state_[buffer]);
      }
      if (!is_parallel) add_control(buffer, contents, control, since);
      set(buffer, std::move(contents));
    }
  }

  // What `block` alone puts in `buffer`.
  Dependence overwritten_by(const Block& block, const Buffer& buffer, const Active& active) {
    set(buffer, {});
    loops_.push_back({log_.size()});
    const State changes = changes_by(block, active);
    loops_.pop_back();
    return changes.at(buffer).all.dependence;
  }

  Dependence control_of(const Stmt& stmt, const Active& active) const {
    Dependence control = result_.control(stmt, active);
    if (result_.collectives_ == Collectives::unchecked || !control.differs(active.threads) || is_collective(stmt) ||
        !has_collective({stmt}))
      return control;
    control.changes = control.evident = {};
    for (const Expr& part : stmt.as<If>() != nullptr ? conjuncts(stmt.as<If>()->condition) : Exprs{}) {
      if (const Value value = result_.value_of(part, {key_of(stmt), active}); value.formula)
        control |= value.dependence;
    }
    return control;
  }

  void visit_operands(const Stmt& stmt, const Active& active) {
    record_loads(stmt);
    if (const auto* let = stmt.as<Let>()) name(let->var, result_.value_of(let->value, {key_of(stmt), active}));
    for_each_access(stmt, [&](const Expr& access, Access how, Op) {
      if (writes(how) && result_.is_tracked(access->buffer)) write(stmt, access, active);
    });
  }

  void allocate(const Stmt& stmt, const Alloc& alloc, const Active& active) {
    const Buffer& buffer = alloc.buffer;
    if (buffer->base) return;
    if (alloc.pointer) result_.pointers_[buffer] |= result_.of(alloc.pointer, stmt, active);
    if (alloc.attrs.flag(attr::per_row)) result_.per_row_.add(buffer);
    if (active.guard.has(Dependence::iteration)) result_.per_iteration_.add(buffer);
    if (result_.is_tracked(buffer)) set(buffer, {});
  }

  void visit(const Block& block, Active active) {
    for (const Stmt& stmt : block) {
      visit_operands(stmt, active);
      if (const auto* alloc = stmt.as<Alloc>()) {
        allocate(stmt, *alloc, active);
      } else if (const auto* branch = stmt.as<If>()) {
        visit_branch(stmt, *branch, active);
        if (!branch->then.empty() && is_jump(branch->then.back())) active = result_.narrowed(active, stmt, false);
      } else if (const auto* counted = stmt.as<For>()) {
        name(counted->var, {{.sources = Dependence::trip}});
        visit_loop(stmt, counted->body, active);
      } else if (const auto* parallel = stmt.as<Parallel>()) {
        for (const Expr& var : parallel->vars) name(var, {{.sources = Dependence::iteration}});
        visit_loop(stmt, parallel->body, active);
      } else if (const auto* repeat = stmt.as<While>()) {
        visit_loop(stmt, repeat->body, active);
      } else if (is_jump(stmt) && !loops_.empty()) {
        for (size_t i = loops_.back().log_size; i < log_.size(); ++i)
          join_into(loops_.back().at_jumps, log_[i].first, state_[log_[i].first]);
      }
    }
  }

  Uniformity& result_;
  State state_;
  std::vector<std::pair<Buffer, Contents>> log_;  // what each write replaced
  std::vector<Loop> loops_;
  std::unordered_map<const StmtNode*, State> carried_;  // from one iteration of each loop to the next
  int64_t clock_ = 0;
  bool grew_ = true;
};

Uniformity::Uniformity(const Kernel& kernel, Collectives collectives)
    : kernel_(kernel), collectives_(collectives), effects_(effects_of(kernel.body)) {
  const int64_t rows = kernel.threads[1] * kernel.threads[2];
  TW_CHECK(std::cmp_less_equal(std::max(kernel.threads[0], rows), ThreadBits().size()));
  everyone_ = {ThreadSet(ThreadRange{0, kernel.threads[0]}), ThreadSet(ThreadRange{0, rows})};
  for (const Expr& var : kernel.block_vars) names_[var] = {{.sources = Dependence::block}};
  const auto& [x, y, z] = kernel.thread_vars;
  for (const Expr& var : {x, y, z}) names_[var] = {{.sources = Dependence::thread_state}};
  names_[x].formula = x;
  if (kernel.threads[1] > 1) names_[y].dependence.sources |= Dependence::y;
  if (kernel.threads[2] > 1) names_[z].dependence.sources |= Dependence::z;
  const Walker walker(*this);
}

}  // namespace tw
