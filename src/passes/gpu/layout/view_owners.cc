// A matrix operand wants a swizzle, and a swizzle belongs to one shape. So of the names for one piece of shared memory,
// the operand's becomes the owner. The others then follow its layout, an element at a time.
#include <algorithm>

#include "ir/visit.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

using Aliases = std::vector<Buffer>;

bool looks_like(const Buffer& a, const Buffer& b) {
  return a->type == b->type && as_ints(a->shape) && as_ints(a->shape) == as_ints(b->shape);
}

// Whether this use of another shape can be done by elements, each of which then lies within one piece of a swizzle.
bool can_follow(const Stmt& stmt, const Expr& access, Op by) {
  const DType type = access->buffer->type;
  if (type.bits < 8 || type.total_bits() > 128) return false;
  if (access->op == Op::load) return access->type == type;
  if (by == Op::atomic) return call_of(stmt, Op::atomic) && call_of(stmt, Op::atomic)->args[1]->type == type;
  return by == Op::copy || by == Op::atomic_tile || by == Op::scan;
}

// The name that gemms use, if the uses of all others can follow its layout.
Buffer choose_owner(const Block& body, const Buffer& base) {
  Buffer owner;
  walk_accesses(body, [&](const Expr& access, Access, Op by) {
    if (by == Op::gemm && storage(access->buffer) == base) owner = access->buffer;
  });
  bool is_possible = owner && owner->type.bits >= 8;
  walk(body, [&](const Stmt& stmt) {
    const Expr annotation = call_of(stmt, Op::annotate_layout);
    if (is_possible && annotation && storage(annotation->args[0]->buffer) == base)
      is_possible = looks_like(annotation->args[0]->buffer, owner);
    for_each_access(stmt, [&](const Expr& access, Access, Op by) {
      if (!is_possible || storage(access->buffer) != base) return;
      is_possible = by != Op::address_of && by != Op::cluster_copy &&
                    (looks_like(access->buffer, owner) || can_follow(stmt, access, by));
    });
  });
  return is_possible ? owner : nullptr;
}

Block hand_over(Block body, const Aliases& aliases, const Buffer& owner, const Analyzer& outside) {
  const Buffer& base = aliases[0];
  BufferNode node = *owner;
  node.base = nullptr;
  const Buffer root = std::make_shared<const BufferNode>(node);
  Block allocations{make_stmt(base->span, Alloc{root, {}, allocations_in(body).at(base)})};
  for (const Buffer& alias : aliases) {
    node = *alias;
    node.base = root;
    const Buffer renamed = looks_like(alias, owner) ? root : std::make_shared<const BufferNode>(node);
    if (renamed != root) allocations.push_back(make_stmt(alias->span, Alloc{renamed, {}, {{attr::follows, true}}}));
    body = replace_buffer(body, alias, renamed);
  }
  return rewrite_with_facts(body, outside, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
    if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && storage(alloc->buffer) == base)
      return alloc->buffer == base ? allocations : Block{};
    bool follows = false;
    for_each_access(stmt, [&](const Expr& access, Access, Op) { follows |= access->buffer->base == root; });
    return follows ? expand_counted(stmt, known) : std::nullopt;
  });
}

}  // namespace

Function govern_views(const Function& fn, PassContext& /*context*/) {
  return rewrite_kernels(fn, [](const Kernel& kernel, const Analyzer& known) {
    std::vector<Aliases> families;  // each starts with the owner of its storage
    walk(kernel.body, [&](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc == nullptr || alloc->buffer->scope != Scope::shared || alloc->pointer) return;
      if (!alloc->buffer->base) return families.push_back({alloc->buffer});
      const auto family = std::ranges::find(families, alloc->buffer->base, [](const Aliases& of) { return of[0]; });
      if (family != families.end()) family->push_back(alloc->buffer);
    });
    Kernel result = kernel;
    for (const Aliases& aliases : families) {
      if (const Buffer owner = aliases.size() > 1 ? choose_owner(result.body, aliases[0]) : nullptr)
        result.body = hand_over(result.body, aliases, owner, known);
    }
    return result;
  });
}

}  // namespace tw::gpu
