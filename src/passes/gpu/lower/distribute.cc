// From tiles to threads. A fragment becomes the array of registers that one thread holds, and a parallel loop becomes a
// loop over them.
#include <algorithm>

#include "analysis/addressing.h"
#include "ir/visit.h"
#include "passes/gpu/layout/placement.h"
#include "passes/gpu/passes.h"
#include "passes/threads/thread_rows.h"

namespace tw::gpu {
namespace {

// A longer serial loop that indexes a fragment stays rolled, and the fragment goes to local memory.
constexpr int64_t longest_unrolled = 256;
constexpr int64_t most_picked = 16;  // registers among which a thread picks by comparisons

bool has_outside_effect(const Stmt& stmt) {
  const Effects effects = effects_of(stmt);
  const auto is_memory = [](const Buffer& buffer) {
    return buffer->scope == Scope::global || buffer->scope == Scope::shared;
  };
  return std::ranges::any_of(effects.writes, is_memory) || has_op({stmt}, Op::print);
}

// Threads that hold copies all keep their fragments up to date, but only the first of them touches memory.
Block once_per_iteration(Span span, const Block& body, const Expr& is_first) {
  if (is_int(is_first, 1)) return body;
  const auto in_registers = [](const Buffer& buffer) { return buffer->scope == Scope::fragment; };
  if (std::ranges::none_of(effects_of(body).writes, in_registers)) return guarded(span, is_first, body);
  return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    const bool is_leaf = stmt.as<Store>() != nullptr || stmt.as<Eval>() != nullptr;
    return is_leaf && has_outside_effect(stmt) ? std::optional(guarded(stmt.span(), is_first, {stmt})) : std::nullopt;
  });
}

Stmt share_out(Span span, const Parallel& loop, const Kernel& kernel, const Analyzer& known) {
  const ThreadRange threads = threads_at(kernel, known);
  const std::optional<Placement> given = follow_user(loop, threads);
  const Fragment layout = loop.attrs.has(attr::layout) ? layout_of(loop.attrs)
                          : given                      ? given->layout
                                                       : follow_memory(loop, threads, known).layout;
  const Expr& thread = kernel.thread_vars[0];
  const Expr is_first = layout.is_first_copy(thread);
  const auto body = [&](const Expr& slot) {
    const Exprs iteration = layout.element(thread, slot);
    Substitution values;
    for (size_t i = 0; i < iteration.size(); ++i) values[loop.vars[i]] = make_cast(loop.vars[i]->type, iteration[i]);
    const Expr takes_part = layout.threads() == threads ? make_bool(true) : layout.threads().has(thread);
    return guarded(span, logical_and(takes_part, layout.in_shape(iteration)),
                   once_per_iteration(span, substitute(loop.body, values), is_first));
  };
  return make_loop(span, "r", make_int(layout.registers()), LoopKind::vectorized, body,
                   loop.attrs.without(attr::layout).with({attr::collective, true}));
}

// Whether several threads load the same element of a tensor that the kernel also writes. Only one of them will store
// the new value, and must not do so before the others have the old one.
bool loads_copies_of(const Parallel& loop, const Effects& whole, const Addresses& addresses) {
  if (!loop.attrs.has(attr::layout) || layout_of(loop.attrs).copies() == 1) return false;
  const Effects effects = effects_of(loop.body);
  return std::ranges::any_of(effects.writes, [](const Buffer& buffer) { return buffer->scope == Scope::fragment; }) &&
         std::ranges::any_of(effects.reads, [&](const Buffer& buffer) {
           return buffer->scope == Scope::global && addresses.may_change(buffer, whole);
         });
}

// An index that differs between threads would move the whole array to local memory, for all its accesses.
Expr pick_register(const Buffer& array, const Expr& slot, int64_t first = 0, int64_t count = most_picked) {
  if (count == 1) return make_load(array, {make_int(first)});
  const int64_t half = count / 2;
  Expr lower = pick_register(array, slot, first, half);
  if (first + half >= static_shape(array)[0]) return lower;
  return make_select(equal(slot / half % 2, 0), lower, pick_register(array, slot, first + half, half));
}

// The same for the user's own short arrays, if only their reads have such indices, as in `best[lane]`.
Block with_picked_reads(const Block& body, const Addresses& addresses) {
  Exprs counters;  // that unrolling may turn into constants
  walk(body, [&](const Stmt& stmt) {
    const auto* let = stmt.as<Let>();
    if (const auto* loop = stmt.as<For>()) counters.push_back(loop->var);
    if (let != nullptr && is_stable(let->value) && depends_only_on(let->value, counters)) counters.push_back(let->var);
  });
  const auto is_picked = [&](const Expr& access) {
    const Buffer& array = access->buffer;
    const int64_t length = array->shape.size() == 1 ? as_int(array->shape[0]).value_or(0) : 0;
    return array->scope == Scope::local && length > 1 && length <= most_picked / 2 &&
           !depends_only_on(access->args[0], counters);
  };
  BufferSet arrays, excluded;
  walk_accesses(body, [&](const Expr& access, Access how, Op by) {
    if (access->buffer->base) excluded.add(access->buffer->base);
    if (by == Op::address_of || access->buffer->base || addresses.is_raw(access->buffer)) excluded.add(access->buffer);
    if (!is_picked(access)) return;
    const bool suits = how == Access::read && by == Op::load && access->type == access->buffer->type &&
                       is_stable(access->args[0]) && !uses_any(access, counters);
    (suits ? arrays : excluded).add(access->buffer);
  });
  if (arrays.empty()) return body;
  return rewrite_accesses(body, [&](const Expr& access, bool) {
    const bool picks = arrays.has(access->buffer) && !excluded.has(access->buffer) && is_picked(access);
    return picks ? pick_register(access->buffer, access->args[0]) : access;
  });
}

Block to_registers(const Block& body, const Expr& thread, const Analyzer& outside) {
  const Layouts layouts = layouts_in(body);
  std::unordered_map<Buffer, Buffer> arrays;
  for (const auto& [fragment, layout] : layouts) {
    arrays[fragment] =
        make_buffer(fragment->name, fragment->type, Scope::local, {make_int(layout.registers())}, fragment->span);
  }
  Exprs subscripts;  // variables that choose a register
  return rewrite_with_facts(body, outside, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
    if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && arrays.contains(alloc->buffer)) {
      return Block{make_stmt(stmt.span(), Alloc{arrays.at(alloc->buffer)})};
    }
    const auto change = [&](const Expr& access) {
      if (!access->buffer || !arrays.contains(access->buffer)) return access;
      const Buffer& array = arrays.at(access->buffer);
      Exprs args{known.simplify(layouts.at(access->buffer).slot(first_element(access)))};
      walk(args[0], [&](const Expr& part) {
        if (part->op == Op::var && std::ranges::count(subscripts, part) == 0) subscripts.push_back(part);
      });
      if (access->op == Op::region) args.push_back(is_whole(access) ? array->shape[0] : make_int(1));
      return with_buffer(access, array, args);
    };
    const auto read = [&](const Expr& expr) {
      Expr changed = change(expr);
      const bool picks = changed != expr && expr->op == Op::load && uses(changed->args[0], thread) &&
                         is_stable(changed->args[0]) && static_shape(changed->buffer)[0] <= most_picked;
      return picks ? pick_register(changed->buffer, changed->args[0]) : changed;
    };
    const Stmt result = map_operands(stmt, [&](const Expr& operand) { return rewrite(operand, read); });
    if (const auto* store = result.as<Store>()) {
      const Expr target = change(make_load(store->buffer, store->indices));
      return Block{make_stmt(stmt.span(), Store{target->buffer, target->args, store->value})};
    }
    const auto* loop = result.as<For>();
    if (loop != nullptr && (loop->kind == LoopKind::serial || loop->kind == LoopKind::pipelined) &&
        as_int(loop->extent).value_or(longest_unrolled + 1) <= longest_unrolled &&
        std::ranges::count(subscripts, loop->var) != 0) {
      return Block{make_stmt(stmt.span(), For{loop->var, loop->extent, LoopKind::unrolled, loop->body})};
    }
    return Block{result};
  });
}

}  // namespace

Function distribute(const Function& fn, PassContext& context) {
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& outside) {
    Kernel result = kernel;
    const Effects whole = context.options.automatic_barriers ? effects_of(kernel.body) : Effects();
    result.body = separate_rows(kernel, addresses, {.updates_once = context.options.automatic_barriers});
    result.body =
        rewrite_with_facts(result.body, outside, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
          const auto* loop = stmt.as<Parallel>();
          if (loop == nullptr) return std::nullopt;
          Block block{share_out(stmt.span(), *loop, kernel, known)};
          if (loads_copies_of(*loop, whole, addresses)) block.push_back(make_call(stmt.span(), Op::sync_threads));
          return block;
        });
    result.body = to_registers(with_picked_reads(result.body, addresses), kernel.thread_vars[0], outside);
    return result;
  });
}

}  // namespace tw::gpu
