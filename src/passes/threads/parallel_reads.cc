// The iterations of a parallel loop have no order, so one that reads what another writes gets the value from before
// the loop:
//
//     parallel i, j:                       parallel i: first[i] = S[i, 0]
//       S[i, j] -= S[i, 0]          ->     parallel i, j: S[i, j] -= first[i]
//
// A fragment is copied whole, which costs nothing where the reader holds the element. Iterations that update one
// element of memory, as in `S[i] += A[i, j]`, take turns in one thread.
#include <algorithm>

#include "analysis/overlap.h"
#include "analysis/threads.h"
#include "ir/visit.h"
#include "passes/bounds.h"
#include "passes/common.h"
#include "passes/temporaries.h"
#include "support/error.h"

namespace tw {
namespace {

constexpr int largest_index = 200;  // in nodes, of one that is computed again before the loop

// Loads from buffers that the loop stores to, with other indices than those of any store.
Exprs reads_of_other_elements(const Parallel& loop) {
  Exprs loads, stores;
  walk_accesses(loop.body, [&](const Expr& access, Access how, Op by) {
    if (by == Op::load && access->buffer->scope != Scope::local) (writes(how) ? stores : loads).push_back(access);
  });
  std::erase_if(loads, [&](const Expr& load) {
    const auto is_same_buffer = [&](const Expr& store) { return storage(store->buffer) == storage(load->buffer); };
    return std::ranges::none_of(stores, is_same_buffer) ||
           std::ranges::any_of(stores, [&](const Expr& store) { return same(store, load); });
  });
  return loads;
}

Overlaps between_iterations(const Parallel& loop, const Analyzer& known) {
  std::vector<Domain> domains;
  for (size_t axis = 0; axis < loop.vars.size(); ++axis)
    domains.push_back({loop.vars[axis], 0, std::clamp<int64_t>(known.range(loop.extents[axis]).high, 1, INT32_MAX)});
  return {loop.body, std::move(domains), {}, known, [](const Expr&) { return true; }};
}

// A store to memory that builds on its element, and that several iterations certainly make to one element.
std::optional<AccessSite> find_common_update(const Parallel& loop, const Analyzer& known) {
  const Effects effects = effects_of(loop.body);
  const auto is_updated = [&](const Buffer& buffer) {
    return (buffer->scope == Scope::shared || buffer->scope == Scope::global) && effects.reads.has(buffer);
  };
  if (std::ranges::none_of(effects.writes, is_updated)) return std::nullopt;
  const Overlaps overlaps = between_iterations(loop, known);
  for (const AccessSite& write : overlaps.sites()) {
    const auto reads_it = [&](const AccessSite& read) {
      return read.how == Access::read && same(read.access, write.access);
    };
    if (write.by == Op::load && writes(write.how) && is_updated(write.access->buffer) &&
        std::ranges::any_of(overlaps.sites(), reads_it) && overlaps.between(write, write) == Overlap::certain)
      return write;
  }
  return std::nullopt;
}

// The axes that such a store's index leaves out become serial loops inside. If it has them all, the last one does.
Parallel with_updates_in_turn(Parallel loop, Span span, const Analyzer& known) {
  while (const std::optional<AccessSite> update = find_common_update(loop, known)) {
    const auto is_unused = [&](const Expr& var) { return !uses(update->access, var); };
    const auto unused = std::ranges::find_if(loop.vars, is_unused);
    const auto axis = unused != loop.vars.end() ? unused - loop.vars.begin() : std::ssize(loop.vars) - 1;
    loop.body = nest(span, {loop.vars[axis]}, {loop.extents[axis]}, loop.body);
    loop.vars.erase(loop.vars.begin() + axis);
    loop.extents.erase(loop.extents.begin() + axis);
    loop.map = {};
    if (loop.vars.empty()) return {{make_var("once")}, {make_int(1)}, loop.body, {}, loop.attrs};
  }
  return loop;
}

class Reader {
 public:
  Reader(const Parallel& loop, Span span, const Analyzer& known) : loop_(loop), span_(span), known_(known) {}

  std::optional<Block> run() {
    const Exprs loads = reads_of_other_elements(loop_);
    if (loads.empty()) return std::nullopt;
    const Overlaps overlaps = between_iterations(loop_, known_);
    Substitution old_values;
    for (const AccessSite& read : overlaps.sites()) {
      if (writes(read.how) || std::ranges::count(loads, read.original) == 0) continue;
      Overlap overlap = Overlap::disjoint;
      bool may_follow_own_store = false;
      for (const AccessSite& write : overlaps.sites()) {
        if (!writes(write.how) || write.by != Op::load) continue;
        if (storage(write.access->buffer) != storage(read.access->buffer)) continue;
        overlap = std::max(overlap, overlaps.between(read, write));
        may_follow_own_store |= &write < &read || (write.in_loop && read.in_loop);
      }
      // Parts of one tensor that a loop copies between are rarely provably apart.
      const Scope scope = read.access->buffer->scope;
      if (overlap <= (scope == Scope::global ? Overlap::unknown : Overlap::disjoint)) continue;
      if (const Expr old = may_follow_own_store ? Expr() : old_value(read)) {
        old_values[read.original] = old;
      } else if (overlap == Overlap::certain || (overlap == Overlap::conditional && scope == Scope::fragment)) {
        throw UserError(read.stmt->span, "an iteration of T.Parallel reads an element of {} that another one writes",
                        read.access->buffer->name)
            .hint("iterations have no order: keep the old values in a second buffer, or split the loop in two");
      }
    }
    if (old_values.empty()) return std::nullopt;
    Parallel loop = loop_;
    loop.body = rewrite_accesses(loop.body, [&](const Expr& access, bool stored) {
      const auto old = std::ranges::find_if(old_values, [&](const auto& entry) { return same(entry.first, access); });
      return stored || old == old_values.end() ? access : old->second;
    });
    before_.push_back(make_stmt(span_, std::move(loop)));
    return before_;
  }

 private:
  // Null if it cannot be fetched before the loop.
  Expr old_value(const AccessSite& read) {
    const Buffer& buffer = read.access->buffer;
    if (buffer->scope == Scope::fragment) {
      Buffer& old = copies_[buffer];
      if (!old) {
        old = add_temporary(before_, span_, buffer->name + "_old", buffer->type, Scope::fragment, static_shape(buffer));
        before_.push_back(make_call(span_, Op::copy, {whole_region(buffer), whole_region(old)}));
      }
      return with_buffer(read.original, old, read.original->args);
    }
    const Effects effects = effects_of(loop_.body);
    Substitution names;
    walk(loop_.body, [&](const Stmt& stmt) {
      const auto* let = stmt.as<Let>();
      const Expr value = let != nullptr ? substitute(let->value, names) : Expr();
      if (value && value->tree_size <= largest_index) names[let->var] = value;
    });
    const Expr access = substitute(read.original, names);
    const auto is_inner = [&](const Expr& part) {
      const auto binds = [&](const Stmt& stmt) {
        return (stmt.as<Let>() != nullptr && stmt.as<Let>()->var == part) ||
               (stmt.as<For>() != nullptr && stmt.as<For>()->var == part);
      };
      return part->buffer ? part != access && effects.writes.has(part->buffer) : any_stmt(loop_.body, binds);
    };
    if (has_effects(access) || access->type != buffer->type || contains(access, is_inner)) return {};
    Parallel fetch;
    Exprs vars;
    Substitution renamed;
    for (size_t axis = 0; axis < loop_.vars.size(); ++axis) {
      const Expr& var = loop_.vars[axis];
      if (!uses(access, var)) continue;
      vars.push_back(var);
      renamed[var] = fetch.vars.emplace_back(make_var(var->text, var->type));
      fetch.extents.push_back(loop_.extents[axis]);
    }
    if (vars.empty()) vars = {make_int(0)}, fetch.vars = {make_var("i")}, fetch.extents = {make_int(1)};
    const std::optional<Ints> shape = as_ints(fetch.extents);
    if (!shape) return {};
    const Buffer old = add_temporary(before_, span_, buffer->name + "_old", buffer->type, Scope::fragment, *shape);
    // A tensor gets no barriers unless it is marked.
    const Attrs attrs = buffer->scope == Scope::global ? Attrs{{attr::by_all, true}} : Attrs();
    const Exprs at = substitute(access->args, renamed);
    const Expr load({Op::load, buffer->type, at, buffer, attrs});
    const Expr is_inside = buffer->scope == Scope::global ? make_bool(true) : in_bounds(buffer, at, known_);
    fetch.body = guarded(span_, is_inside, {make_store(span_, old, fetch.vars, load)});
    before_.push_back(make_stmt(span_, std::move(fetch)));
    return make_load(old, vars);
  }

  const Parallel& loop_;
  Span span_;
  const Analyzer& known_;
  Block before_;
  std::unordered_map<Buffer, Buffer> copies_;
};

}  // namespace

Function read_before_writing(const Function& fn, PassContext& context) {
  const auto updates = [](const Stmt& stmt) {
    if (stmt.as<Parallel>() == nullptr) return false;
    const Effects effects = effects_of(stmt);
    return effects.reads.meets(effects.writes);
  };
  if (!any_stmt(fn.body, updates)) return fn;
  return rewrite_with_facts(fn, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
    const auto* loop = stmt.as<Parallel>();
    if (loop == nullptr) return std::nullopt;
    Block result = Reader(*loop, stmt.span(), known).run().value_or(Block{stmt});
    if (!context.target.is_gpu()) return result;  // a CPU block has one core
    const Parallel in_turn = with_updates_in_turn(*result.back().as<Parallel>(), stmt.span(), known);
    if (in_turn.vars == loop->vars) return result;
    context.declined(stmt.span(), "threads",
                     "iterations that update one element take turns; a reduction would be faster");
    result.back() = make_stmt(stmt.span(), in_turn);
    return result;
  });
}

}  // namespace tw
