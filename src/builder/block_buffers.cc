#include "builder/block_buffers.h"

#include <algorithm>
#include <utility>

#include "ir/visit.h"
#include "support/error.h"

namespace tw::build {
namespace {

// The on-chip storage that `stmt` allocates, views or annotates, if any.
Buffer declared_storage(const Stmt& stmt) {
  Buffer buffer;
  if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && !alloc->pointer) buffer = alloc->buffer;
  for (const Op op : {Op::annotate_layout, Op::annotate_fragment}) {
    if (const Expr call = call_of(stmt, op)) buffer = call->args[0]->buffer;
  }
  return buffer && buffer->scope != Scope::global ? storage(buffer) : nullptr;
}

bool uses_storage(const Stmt& stmt, const Buffer& buffer) {
  const auto is_use = [&](const Expr& part) { return part->buffer && storage(part->buffer) == buffer; };
  const auto* store = stmt.as<Store>();
  bool found = declared_storage(stmt) == buffer || (store != nullptr && storage(store->buffer) == buffer);
  for_each_operand(stmt, [&](const Expr& operand) { found = found || contains(operand, is_use); });
  return found;
}

void walk_host(const Block& block, FunctionRef<void(const Stmt&)> visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    if (stmt.as<Kernel>() == nullptr) for_each_block(stmt, [&](const Block& inner) { walk_host(inner, visit); });
  }
}

// `body` after `declarations`, with a copy in place of `buffer` and of each of its views.
Block with_own_copies(const Buffer& buffer, const Block& declarations, const Block& body) {
  Block result = declarations;
  append(result, body);
  std::vector<std::pair<Buffer, Buffer>> copies;  // the storage comes first
  result = rewrite(result, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || storage(alloc->buffer) != buffer) return std::nullopt;
    BufferNode node = *alloc->buffer;
    if (node.base) node.base = copies.front().second;
    copies.emplace_back(alloc->buffer, std::make_shared<const BufferNode>(std::move(node)));
    return Block{make_stmt(stmt.span(), Alloc{copies.back().second, {}, alloc->attrs})};
  });
  for (const auto& [original, copy] : copies) result = replace_buffer(result, original, copy);
  return result;
}

// A kernel that only reads the buffer must be hoping for what an earlier one wrote.
void check_not_handed_over(const Block& body, const Buffer& buffer) {
  bool is_first = true;
  walk_host(body, [&](const Stmt& kernel) {
    if (kernel.as<Kernel>() == nullptr) return;
    bool is_used = false, is_written = false;
    walk({kernel}, [&](const Stmt& stmt) {
      is_used |= uses_storage(stmt, buffer) && !declared_storage(stmt);
      const auto* store = stmt.as<Store>();
      is_written |= store != nullptr && storage(store->buffer) == buffer;
    });
    walk_exprs({kernel}, [&](const Expr& expr) {
      for (size_t i = 0; i < expr->args.size(); ++i) {
        const Expr& arg = expr->args[i];
        is_written |= arg->op == Op::region && storage(arg->buffer) == buffer && (expr->op != Op::copy || i > 0);
      }
    });
    if (is_used && !is_written && !is_first) {
      throw UserError(kernel.span(), "this kernel reads {}, which keeps nothing from the kernel before", buffer->name)
          .hint("pass the values through a tensor, or through T.alloc_global");
    }
    is_first &= !is_used;
  });
}

Block move_into_kernels(const Block& block, const Buffer& buffer, Block& declarations) {
  Block result;
  for (const Stmt& stmt : block) {
    if (declared_storage(stmt) == buffer) {
      declarations.push_back(stmt);
      continue;
    }
    result.push_back(map_blocks(stmt, [&](const Block& inner) {
      if (stmt.as<Kernel>() == nullptr) return move_into_kernels(inner, buffer, declarations);
      bool is_used = false;
      walk(inner, [&](const Stmt& each) { is_used = is_used || uses_storage(each, buffer); });
      return is_used ? with_own_copies(buffer, declarations, inner) : inner;
    }));
  }
  return result;
}

}  // namespace

Block move_block_buffers_into_kernels(const Block& body) {
  std::vector<Buffer> buffers;
  bool has_kernel = false;
  walk_host(body, [&](const Stmt& stmt) {
    has_kernel = has_kernel || stmt.as<Kernel>() != nullptr;
    const Buffer buffer = declared_storage(stmt);
    if (buffer && std::ranges::count(buffers, buffer) == 0) buffers.push_back(buffer);
  });
  if (!has_kernel) return body;
  Block result = body;
  for (auto buffer = buffers.rbegin(); buffer != buffers.rend(); ++buffer) {
    bool is_used_by_host = false;
    walk_host(body, [&](const Stmt& stmt) {
      if (declared_storage(stmt) == *buffer || !uses_storage(stmt, *buffer)) return;
      is_used_by_host = true;
      if ((*buffer)->scope == Scope::local) return;
      throw UserError(stmt.span(), "each block has a {} of its own, so it cannot be used outside T.Kernel",
                      (*buffer)->name)
          .hint("move this statement into the kernel");
    });
    if (is_used_by_host) continue;
    check_not_handed_over(body, *buffer);
    Block declarations;
    result = move_into_kernels(result, *buffer, declarations);
  }
  return result;
}

}  // namespace tw::build
