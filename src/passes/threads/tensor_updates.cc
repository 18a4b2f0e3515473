// Scalar code runs in every thread, but `A[0] += x` takes effect once, in a tensor as in shared memory: all threads
// read, and then all store the same value. If their values differ, there is no such meaning.
#include "passes/threads/tensor_updates.h"

#include <algorithm>

#include "analysis/threads.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "passes/normalize/partial_values.h"
#include "support/error.h"

namespace tw {
namespace {

// Whether `value` is made from `element`, so that storing it there twice differs from doing so once.
bool builds_on(const Expr& value, const Expr& element, const Substitution& names) {
  if (const auto named = names.find(value); named != names.end()) return same(named->second, element);
  return same(value, element) ||
         std::ranges::any_of(value->args, [&](const Expr& arg) { return builds_on(arg, element, names); });
}

// The places between neighbouring threads that certainly have the same index.
ThreadBits unbroken(const Dependence& index, const ThreadSet& threads) {
  const ThreadBits& members = threads.members();
  return members & members << 1 & ~index.changes;
}

// The tensors in which several threads store one value to one element.
BufferSet stored_by_all(const Kernel& kernel, const Target& target) {
  const Uniformity uniformity(kernel);
  BufferSet result;
  Substitution names;
  walk_with_threads(kernel.body, uniformity, uniformity.everyone(), [&](const Stmt& stmt, const Active& active) {
    if (const auto* let = stmt.as<Let>()) names[let->var] = let->value;
    const auto* store = stmt.as<Store>();
    if (store == nullptr) return !is_collective(stmt);
    const Scope scope = store->buffer->scope;
    if ((scope != Scope::global && scope != Scope::shared) || active.guard.differs(active.threads)) return false;
    const Expr element = make_load(store->buffer, store->indices, store->value->type.lanes);
    const Dependence index = uniformity.of(element, stmt, active);
    const ThreadBits together = unbroken(index, active.threads);
    const bool rows_together =
        active.rows.count() > 1 && !index.has(Dependence::row) && !active.guard.has(Dependence::row);
    if (together.none() && !rows_together) return false;
    const Dependence value = uniformity.of(store->value, stmt, active);
    const bool differs = ((value.evident & together).any() && !value.has(Dependence::mixed)) ||
                         (rows_together && value.has(Dependence::row));
    if (!differs && scope == Scope::global) result.add(store->buffer);
    if (!differs || !target.is_gpu()) return false;
    if (builds_on(store->value, element, names)) {
      throw UserError(stmt.span(), "several threads update this element of {}, each with a value of its own",
                      store->buffer->name)
          .hint("use T.atomic_add or another atomic, or reduce the values first");
    }
    if (value.has(Dependence::share)) {
      throw UserError(stmt.span(),
                      "all threads store to this element of {}, but the value was set inside T.Parallel, so each has "
                      "seen only its own iterations",
                      store->buffer->name)
          .hint("combine the iterations with T.alloc_reducer or T.reduce_*, or make the loop T.serial");
    }
    return false;
  });
  return result;
}

Block with_loads_marked(const Block& block, const BufferSet& tensors) {
  Block result;
  for (const Stmt& stmt : block) {
    const auto mark = [&](const Expr& part) {
      if (part->op != Op::load || !tensors.has(part->buffer)) return part;
      return Expr({Op::load, part->type, part->args, part->buffer, part->attrs.with({attr::by_all, true})});
    };
    const auto inside = [&](const Block& inner) { return with_loads_marked(inner, tensors); };
    const auto marked = [&](const Expr& operand) { return rewrite(operand, mark); };
    result.push_back(is_collective(stmt) ? stmt : map_blocks(map_operands(stmt, marked), inside));
  }
  return result;
}

bool has_scalar_store(const Block& block) {
  return std::ranges::any_of(block, [](const Stmt& stmt) {
    const auto* store = stmt.as<Store>();
    bool found = store != nullptr && (store->buffer->scope == Scope::global || store->buffer->scope == Scope::shared);
    if (!is_collective(stmt))
      for_each_block(stmt, [&](const Block& inner) { found = found || has_scalar_store(inner); });
    return found;
  });
}

}  // namespace

BufferSet ordered_tensors(const Block& block) {
  BufferSet result;
  walk_exprs(block, [&](const Expr& expr) {
    if (expr->op == Op::load && expr->attrs.flag(attr::by_all)) result.add(expr->buffer);
  });
  return result;
}

Function mark_tensor_updates(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](Kernel kernel) {
    if (!context.target.is_gpu() && !tells_threads_apart(kernel)) return kernel;
    check_partial_values(kernel);
    if (!has_scalar_store(kernel.body)) return kernel;
    const BufferSet tensors = stored_by_all(kernel, context.target);
    if (!tensors.empty()) kernel.body = with_loads_marked(kernel.body, tensors);
    return kernel;
  });
}

}  // namespace tw
