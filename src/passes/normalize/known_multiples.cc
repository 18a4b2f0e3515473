#include "passes/normalize/known_multiples.h"

#include <numeric>

#include "analysis/effects.h"
#include "analysis/threads.h"
#include "arith/analyzer.h"
#include "ir/visit.h"

namespace tw {
namespace {

// No access needs more. A power of two also divides a value that has wrapped.
constexpr int64_t largest_divisor = 128;

using Divisors = std::unordered_map<Buffer, int64_t>;

bool is_in_memory(const Buffer& buffer) {
  return (buffer->scope == Scope::global || buffer->scope == Scope::shared) && !buffer->shape.empty();
}

// The local buffers whose values reach the last index of an access to memory, also through each other and bindings.
BufferSet sources_of_columns(const Block& body) {
  std::unordered_multimap<const void*, Expr> values;  // of variables and of local buffers
  walk(body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) values.emplace(let->var.get(), let->value);
    if (const auto* store = stmt.as<Store>()) values.emplace(store->buffer.get(), store->value);
  });
  Exprs pending;
  walk_accesses(body, [&](const Expr& access, Access, Op) {
    if (is_in_memory(access->buffer)) pending.push_back(first_element(access).back());
  });
  BufferSet sources;
  for (size_t next = 0; next < pending.size(); ++next) {
    walk(Expr(pending[next]), [&](const Expr& part) {
      const bool is_local = part->op == Op::load && part->buffer->scope == Scope::local;
      if (is_local) sources.add(part->buffer);
      const auto [first, last] =
          values.equal_range(is_local ? static_cast<const void*>(part->buffer.get()) : part.get());
      for (auto value = first; value != last; ++value) pending.push_back(value->second);
      values.erase(first, last);
    });
  }
  return sources;
}

// Those of them that hold indices, have one name, and are written only by stores.
Divisors candidates_in(const Block& body) {
  Divisors divisors;
  for (const Buffer& buffer : sources_of_columns(body)) {
    if (!buffer->base && (buffer->type == dtype::i32 || buffer->type == dtype::i64)) divisors[buffer] = largest_divisor;
  }
  if (divisors.empty()) return divisors;
  walk(body, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc != nullptr && (alloc->buffer->base || alloc->pointer)) divisors.erase(storage(alloc->buffer));
  });
  walk_accesses(body, [&](const Expr& access, Access, Op by) {
    if (by != Op::load || access->op != Op::load) divisors.erase(storage(access->buffer));
  });
  return divisors;
}

Expr as_multiples(const Expr& expr, const Divisors& divisors) {
  return rewrite(expr, [&](const Expr& load) {
    const auto found = load->op == Op::load && load->type.lanes == 1 ? divisors.find(load->buffer) : divisors.end();
    return found == divisors.end() ? load : load / found->second * found->second;
  });
}

Block with_bound_multiples(const Block& body, const Divisors& divisors) {
  return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* let = stmt.as<Let>();
    if (let == nullptr || !let->var->type.is_integer()) return std::nullopt;
    return Block{map_operands(stmt, [&](const Expr& value) { return as_multiples(value, divisors); })};
  });
}

// Lowers each divisor to what the stores keep, given that all have held so far. Tells whether any changed.
bool weaken(Divisors& divisors, const Function& fn) {
  bool has_changed = false;
  walk_with_facts(with_bound_multiples(fn.body, divisors), Analyzer(fn), [&](const Stmt& stmt, const Analyzer& known) {
    const auto* store = stmt.as<Store>();
    const auto found = store != nullptr ? divisors.find(store->buffer) : divisors.end();
    if (found == divisors.end()) return true;
    const int64_t kept = std::gcd(found->second, known.divisor(as_multiples(store->value, divisors)));
    has_changed |= kept != found->second;
    found->second = kept;
    if (kept == 1) divisors.erase(found);
    return true;
  });
  return has_changed;
}

}  // namespace

Function with_known_multiples(const Function& fn) {
  Divisors divisors = candidates_in(fn.body);
  while (!divisors.empty() && weaken(divisors, fn)) {
  }
  if (divisors.empty()) return fn;
  Function result = fn;
  result.body = rewrite_accesses(with_bound_multiples(fn.body, divisors), [&](const Expr& access, bool) {
    const Buffer& buffer = access->buffer;
    if (!is_in_memory(buffer)) return access;
    Exprs args = access->args;
    args[buffer->shape.size() - 1] = as_multiples(args[buffer->shape.size() - 1], divisors);
    return with_args(access, std::move(args));
  });
  return result;
}

}  // namespace tw
