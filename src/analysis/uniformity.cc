// The queries of uniformity.h. uniformity_walker.cc records what they read.
#include "analysis/uniformity.h"

#include <algorithm>
#include <utility>

#include "analysis/uniformity_query.h"
#include "arith/enumerate.h"
#include "ir/visit.h"

namespace tw {
namespace {

constexpr int largest_formula = 64;  // in nodes; a chain of `x = x * x` would double at each step
constexpr int64_t least_warp = 32;
constexpr int most_changes_in_warps = 8;  // a formula with more counts as changing at every later thread

ThreadBits bits_of(ThreadRange range) {
  return range.count <= 0 ? ThreadBits() : ~ThreadBits() >> (ThreadBits().size() - range.count) << range.first;
}

bool is_integer_arithmetic(const Expr& expr) {
  return (expr->type.is_integer() || expr->type.is_bool()) && expr->type.lanes == 1 && !expr->args.empty() &&
         expr->args.size() <= 3 && info(expr->op).effect == Effect::pure && expr->op != Op::call_pure_extern;
}

// Whether what an op gives, or leaves in registers, follows from its operands.
bool follows_from_operands(const Expr& call) {
  if (call->op == Op::call_pure_extern) return call->attrs.flag(attr::helper);
  const Effect effect = info(call->op).effect;
  return (effect != Effect::thread && effect != Effect::sync && effect != Effect::opaque) ||
         info(call->op).deterministic;
}

}  // namespace

ThreadSet::ThreadSet(ThreadRange range)
    : members_(bits_of(range)), boundaries_(bits_of({range.first + 1, range.count - 1})), hull_(range) {}

ThreadSet::ThreadSet(const ThreadBits& members) : members_(members) {
  for (int64_t thread = 0, left = count(); left > 0; ++thread) {
    if (!members[thread]) continue;
    if (hull_.count == 0) hull_.first = thread;
    hull_.count = thread + 1 - hull_.first;
    --left;
  }
  boundaries_ = bits_of({hull_.first + 1, hull_.count - 1});
}

Dependence& Dependence::operator|=(const Dependence& other) {
  changes |= other.changes;
  evident |= other.evident;
  sources |= other.sources;
  return *this;
}

bool Uniformity::is_tracked(const Buffer& buffer) const {
  return buffer->scope == Scope::local || buffer->scope == Scope::fragment || per_row_.has(buffer);
}

Dependence Uniformity::per_thread(bool is_evident) const {
  const ThreadBits& all = everyone_.threads.boundaries();
  return {all, is_evident ? all : ThreadBits()};
}

// Of something that each group of `lanes` neighbours works out together from their `value`s.
Dependence Uniformity::by_groups(const Dependence& value, int64_t lanes) const {
  Dependence result{.sources = static_cast<uint16_t>((value.sources & ~Dependence::share) | Dependence::thread_state)};
  const bool is_aligned = kernel_.threads[0] % lanes == 0 || everyone_.rows.count() == 1;
  for (int64_t first = 1; first < kernel_.threads[0]; ++first)
    result.changes[first] = !is_aligned || first % lanes == 0;
  if (value.evident.any() && is_aligned) result.evident = result.changes;
  if (!is_aligned) result.sources |= Dependence::row;
  return result;
}

std::optional<int64_t> Uniformity::evaluate(const Expr& formula, int64_t thread) const {
  auto& [known, values] = evaluated_[formula->identity];
  if (!same(known, formula)) values.assign(kernel_.threads[0], std::nullopt);
  known = formula;
  if (!values[thread]) values[thread] = evaluate_at(formula, {kernel_.thread_vars[0]}, {thread});
  return values[thread];
}

void Uniformity::add_formula(const Expr& formula, const ThreadSet& among, Dependence& into) const {
  if ((among.boundaries() & ~into.evident).none() || !uses(formula, kernel_.thread_vars[0])) return;
  ThreadBits found;
  std::optional<int64_t> previous;
  const ThreadRange hull = among.hull();
  for (int64_t thread = hull.first, in_warps = 0; thread < hull.end(); ++thread) {
    if (!among.members()[thread]) continue;
    const std::optional<int64_t> value = evaluate(formula, thread);
    if (previous && value != previous) found[thread] = true, in_warps += thread % least_warp != 0 ? 1 : 0;
    if (!value || in_warps > most_changes_in_warps) {
      found |= bits_of({thread, hull.end() - thread}) & among.boundaries();
      break;
    }
    previous = value;
  }
  into |= {found, found};
}

// Returns `expr` as a formula in the x index if it is one, whose changes are then left to the caller.
Expr Uniformity::gather(const Expr& expr, const Query& query, Dependence& into) const {
  if (expr->op == Op::constant) return as_int(expr) ? expr : Expr();
  if (expr->op == Op::var) {
    const auto found = names_.find(expr);
    if (found == names_.end()) return {};
    into.sources |= found->second.dependence.sources;
    if (!found->second.formula) into |= found->second.dependence;
    return found->second.formula;
  }
  if (expr->buffer) return gather_access(expr, query, into);
  const auto add = [&](const Expr& operand, Dependence& to) {
    if (const Expr formula = gather(operand, query, to)) add_formula(formula, query.active.threads, to);
  };
  const bool in_parallel = query.active.guard.has(Dependence::iteration);
  switch (expr->op) {
    case Op::shuffle:
    case Op::warp_uniform: return gather_shuffle(expr, query, into);
    case Op::sync_vote: into.sources |= Dependence::block | Dependence::trip | Dependence::thread_state; return {};
    case Op::cluster_rank: into.sources |= Dependence::block; return {};
    case Op::ring_slot: into.sources |= Dependence::trip; return {};
    case Op::vote: {
      Dependence mask, value;
      add(expr->args[0], mask), add(expr->args[1], value);
      into |= mask;
      into |= by_groups(value, expr->attrs.text(attr::kind) == "match_any" ? 1 : least_warp);
      return {};
    }
    case Op::thread_allreduce: {
      Dependence value;
      add(expr->args[1], value);
      const int64_t dim = expr->attrs.integer(attr::dim);
      if (dim == 0) value.changes = value.evident = {};
      value.sources &= ~(dim == 0 ? Dependence::share : dim == 1 ? Dependence::y : Dependence::z);
      into |= value;
      return {};
    }
    default: break;
  }
  if (!is_integer_arithmetic(expr)) {
    for (const Expr& arg : expr->args) add(arg, into);
    if (follows_from_operands(expr)) return {};
    const bool is_own = expr->op == Op::atomic || expr->op == Op::rng_next || expr->op == Op::elect;
    into.sources |= Dependence::block | Dependence::trip | (in_parallel ? Dependence::iteration : 0);
    if (in_parallel) return {};
    into |= per_thread(is_own);
    if (is_own && everyone_.rows.count() > 1) into.sources |= Dependence::row;
    if (expr->op == Op::atomic || expr->op == Op::call_extern) into.sources |= Dependence::thread_state;
    return {};
  }
  std::array<Expr, 3> formulas;
  const auto end = std::ranges::transform(expr->args, formulas.begin(), [&](const Expr& arg) {
                     return gather(arg, query, into);
                   }).out;
  if (std::equal(formulas.begin(), end, expr->args.begin())) return expr;
  if (std::count(formulas.begin(), end, Expr()) == 0) return with_args(expr, {formulas.begin(), end});
  for (const Expr& formula : formulas) {
    if (formula) add_formula(formula, query.active.threads, into);
  }
  return {};
}

Expr Uniformity::gather_shuffle(const Expr& call, const Query& query, Dependence& into) const {
  const bool is_hint = call->op == Op::warp_uniform;
  const Value value = value_of(call->args[is_hint ? 0 : 1], query);
  const int64_t width = is_hint ? least_warp : as_int(call->args[3]).value_or(0);
  const Dependence by_warps = by_groups({}, std::max(width, least_warp));
  const bool spans_rows = by_warps.has(Dependence::row);
  if (spans_rows ? !query.active.differ_in(value.dependence)
                 : (value.dependence.changes & ~by_warps.changes & query.active.threads.boundaries()).none()) {
    into.sources |= value.dependence.sources;
    if (!value.formula) into |= value.dependence;
    return value.formula;
  }
  const std::string& kind = call->attrs.text(attr::kind);
  into |= by_groups(value.dependence, width > 0 && (is_hint || kind == "index") ? width : 1);
  if (kind == "xor") into.sources |= Dependence::mixed;
  if (!is_hint) into |= value_of(call->args[2], query).dependence;
  return {};
}

Expr Uniformity::gather_access(const Expr& access, const Query& query, Dependence& into) const {
  const Buffer& buffer = storage(access->buffer);
  for (const Expr& index : access->args) {
    if (const Expr formula = gather(index, query, into)) add_formula(formula, query.active.threads, into);
  }
  if (const auto pointer = pointers_.find(buffer); pointer != pointers_.end()) into |= pointer->second;
  if (buffer->scope == Scope::shared || (buffer->scope == Scope::global && effects_.writes.has(buffer)))
    into.sources |= Dependence::block | Dependence::trip;
  if (!is_tracked(buffer)) return {};
  const bool is_local = buffer->scope == Scope::local;
  if (!is_local) into.sources |= buffer->scope == Scope::fragment ? Dependence::fragment : 0;
  if (is_local && !per_iteration_.has(buffer)) into.sources |= Dependence::thread_state;
  // A pointer may be used to write it at any time.
  const bool escapes = is_local && effects_.escapes.has(buffer) && !per_iteration_.has(buffer);
  if (escapes) into |= per_thread(false);
  if (const auto loads = loads_.find(query.place); loads != loads_.end()) {
    for (const auto& [load, value] : loads->second) {
      if (load != access) continue;
      into.sources |= value.dependence.sources;
      if (value.formula && !escapes) return value.formula;
      into |= value.dependence;
      return {};
    }
  }
  into |= contents(buffer);
  return {};
}

Uniformity::Value Uniformity::value_of(const Expr& expr, const Query& query) const {
  Value value;
  value.formula = gather(expr, query, value.dependence);
  if (!value.formula) return value;
  add_formula(value.formula, query.active.threads, value.dependence);
  if (value.formula->tree_size > largest_formula && value.formula != expr) value.formula = {};
  return value;
}

Dependence Uniformity::of(const Expr& expr, const Stmt& stmt, const Active& active) const {
  return value_of(expr, {key_of(stmt), active}).dependence;
}

Dependence Uniformity::of(const Expr& expr) const { return value_of(expr, {nullptr, everyone_}).dependence; }

Dependence Uniformity::of_operands(const Stmt& stmt, const Active& active) const {
  Dependence result;
  const Query query{key_of(stmt), active};
  const auto add = [&](const Expr& operand) {
    if (const Expr formula = gather(operand, query, result)) add_formula(formula, active.threads, result);
  };
  const auto* eval = stmt.as<Eval>();
  if (eval == nullptr || !is_collective(stmt) || eval->call->op == Op::thread_allreduce) {
    for_each_operand(stmt, add);
    return result;
  }
  // What a tile operation overwrites is no input of it.
  const std::vector<Operand>& roles = info(eval->call->op).operands;
  for (size_t i = 0; i < eval->call->args.size(); ++i) {
    const Expr& arg = eval->call->args[i];
    const bool is_output = arg->op == Op::region && roles[std::min(i, roles.size() - 1)].access == Access::write;
    std::ranges::for_each(is_output ? arg->args : Exprs{arg}, add);
  }
  return result;
}

Dependence Uniformity::contents(const Buffer& buffer) const {
  if (const auto found = contents_.find(storage(buffer)); found != contents_.end()) return found->second;
  // One of the host, which no thread writes, or one that a pass has added since.
  if (effects_.reads.has(buffer) || buffer->scope != Scope::local) return {};
  Dependence unknown = per_thread(false);
  if (everyone_.rows.count() > 1) unknown.sources |= Dependence::row;
  return unknown;
}

Dependence Uniformity::of_jumps(const Block& block, std::initializer_list<Op> jumps, const Active& active) const {
  Dependence result;
  const auto search = [&](const auto& self, const Block& stmts, bool in_loop) -> bool {
    bool any = false;
    for (const Stmt& stmt : stmts) {
      const Op op = stmt.as<Eval>() != nullptr ? stmt.as<Eval>()->call->op : Op::constant;
      any |= std::ranges::count(jumps, op) != 0 && (!in_loop || op == Op::thread_return);
      bool found = false;
      for_each_block(stmt,
                     [&](const Block& inner) { found |= self(self, inner, in_loop || stmt.as<If>() == nullptr); });
      if (found) result |= stmt.as<If>() != nullptr ? of_operands(stmt, active) : control(stmt, active);
      any |= found;
    }
    return any;
  };
  search(search, block, false);
  return result;
}

Dependence Uniformity::control(const Stmt& stmt, const Active& active) const {
  Dependence result = of_operands(stmt, active);
  if (stmt.as<Parallel>() != nullptr) result.sources |= Dependence::iteration;
  if (is_loop(stmt)) {
    for_each_block(stmt, [&](const Block& body) {
      result |= of_jumps(body, {Op::break_loop, Op::continue_loop}, active);
    });
  }
  return result;
}

bool Uniformity::splits(const Stmt& stmt) const {
  if (stmt.as<Parallel>() != nullptr) return true;
  return (stmt.as<If>() != nullptr || is_loop(stmt)) && everyone_.differ_in(control(stmt, everyone_));
}

Active Uniformity::narrowed(Active active, const Stmt& branch, bool taken) const {
  const Expr& condition = branch.as<If>()->condition;
  // Those of `set` in which `test` has the value `taken`; nothing if that cannot be worked out.
  const auto where = [&](const ThreadSet& set, const Expr& test, bool by_rows) -> std::optional<ThreadSet> {
    ThreadBits members = set.members();
    const int64_t height = kernel_.threads[1];
    for (int64_t number = set.hull().first; number < set.hull().end(); ++number) {
      if (!members[number]) continue;
      const std::optional<int64_t> holds = by_rows ? evaluate_at(test, {kernel_.thread_vars[1], kernel_.thread_vars[2]},
                                                                 {number % height, number / height})
                                                   : evaluate(test, number);
      if (!holds) return std::nullopt;
      members[number] = (*holds != 0) == taken;
    }
    return ThreadSet(members);
  };
  for (const Expr& part : taken ? conjuncts(condition) : Exprs{condition}) {
    Dependence dependence;
    const Expr formula = gather(part, {key_of(branch), active}, dependence);
    if (formula && !uses(formula, kernel_.thread_vars[0])) continue;
    if (const std::optional<ThreadSet> threads = formula ? where(active.threads, formula, false) : std::nullopt) {
      active.threads = *threads;
    } else if (const auto rows = dependence.has(Dependence::row) ? where(active.rows, part, true) : std::nullopt) {
      active.rows = *rows;
    } else {
      if (formula) add_formula(formula, active.threads, dependence);
      active.guard |= dependence;
    }
  }
  return active;
}

Active Uniformity::inside(const Active& active, const Stmt& stmt, const Block& block) const {
  if (const auto* branch = stmt.as<If>()) return narrowed(active, stmt, &block == &branch->then);
  Active result = active;
  result.guard |= control(stmt, active);
  result.guard |= of_jumps(block, {Op::thread_return}, active);
  return result;
}

Active Uniformity::after(const Active& active, const Stmt& stmt) const {
  const auto* branch = stmt.as<If>();
  if ((branch == nullptr && !is_loop(stmt)) || !jumps_out({stmt})) return active;
  const bool always_jumps = branch != nullptr && !branch->then.empty() && is_jump(branch->then.back());
  Active result = always_jumps ? narrowed(active, stmt, false) : active;
  result.guard |= of_jumps(always_jumps ? branch->otherwise : Block{stmt},
                           {Op::break_loop, Op::continue_loop, Op::thread_return}, result);
  return result;
}

Expr Uniformity::exactly(const Expr& expr, const Stmt& stmt) const {
  if (expr->op == Op::logical_and) return logical_and(exactly(expr->args[0], stmt), exactly(expr->args[1], stmt));
  Dependence ignored;
  const Expr &thread = kernel_.thread_vars[0], formula = gather(expr, {key_of(stmt), everyone_}, ignored);
  return formula && uses(formula, thread) && depends_only_on(formula, {thread}) ? formula : expr;
}

void Uniformity::define(const Stmt& let) {
  names_[let.as<Let>()->var] = value_of(let.as<Let>()->value, {nullptr, everyone_});
}

void walk_with_threads(const Block& block, const Uniformity& uniformity, Active active,
                       FunctionRef<bool(const Stmt&, const Active&)> visit) {
  rewrite_with_threads(block, uniformity, active, [&](const Stmt& stmt, const Active& here) {
    return visit(stmt, here) ? std::nullopt : std::optional(Block{stmt});
  });
}

Block rewrite_with_threads(const Block& block, const Uniformity& uniformity, Active active,
                           FunctionRef<std::optional<Block>(const Stmt&, const Active&)> change) {
  Block result;
  for (const Stmt& stmt : block) {
    if (const std::optional<Block> replacement = change(stmt, active)) {
      append(result, *replacement);
    } else {
      result.push_back(map_blocks(stmt, [&](const Block& inner) {
        return inner.empty() ? inner
                             : rewrite_with_threads(inner, uniformity, uniformity.inside(active, stmt, inner), change);
      }));
    }
    active = uniformity.after(active, stmt);
  }
  return result;
}

}  // namespace tw
