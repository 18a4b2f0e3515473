// Gives a start value to the tiles that a kernel would otherwise read before it has written them:
//
//     alloc total: fragment float32[64, 64]
//     fill(total[...], 0.0)                     // added
//     gemm(a[...], b[...], total[...], false)
//
// An accumulation needs one unless every path to it has a write. A plain read of registers needs one only if no path
// does, because kernels often load and use a tile under two equal conditions. A write of any part counts, and so does
// one in a loop that might not run.
#include <unordered_map>

#include "analysis/effects.h"
#include "ir/reduction.h"
#include "ir/visit.h"
#include "passes/bounds.h"
#include "passes/common.h"

namespace tw {
namespace {

bool reads_buffer(const Expr& value, const Buffer& buffer) {
  return contains(value, [&](const Expr& part) { return part->op == Op::load && storage(part->buffer) == buffer; });
}

// If `stmt` combines a value with what `buffer` holds, the [kind] of that reduction.
std::optional<std::string> accumulation_of(const Stmt& stmt, const Buffer& buffer) {
  if (const auto* store = stmt.as<Store>()) {
    if (storage(store->buffer) != buffer || !reads_buffer(store->value, buffer)) return std::nullopt;
    const Op op = store->value->op;
    return op == Op::max ? "max" : op == Op::min ? "min" : "sum";
  }
  std::optional<std::string> kind;
  for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
    if (how != Access::update || storage(access->buffer) != buffer || by == Op::address_of) return;
    const auto* eval = stmt.as<Eval>();
    const Expr call = eval != nullptr ? eval->call : Expr();
    if (by == Op::reduce && call->attrs.flag(attr::clear)) return;
    if ((by == Op::gemm || by == Op::gemm_sparse) && !is_int(call->args[3], 0)) return;
    kind = call && call->attrs.has(attr::kind) ? call->attrs.text(attr::kind) : "sum";
  });
  return kind;
}

class Finder {
 public:
  // The kind of reduction whose identity each buffer starts with.
  std::unordered_map<Buffer, std::string> run(const Block& body) {
    BufferSet written;
    visit(body, written, false);
    // Roles run side by side, so a shared tile may get its first value from one that comes later in the text.
    std::erase_if(needed_, [&](const auto& entry) {
      return entry.first->scope == Scope::shared && set_under_branch_.has(entry.first);
    });
    return needed_;
  }

 private:
  void visit(const Block& block, BufferSet& written, bool in_branch) {
    for (const Stmt& stmt : block) {
      BufferSet writes_now;
      for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
        const Buffer& buffer = storage(access->buffer);
        if (buffer->scope == Scope::global || buffer->scope == Scope::tensor) return;
        if (const std::optional<std::string> kind = accumulation_of(stmt, buffer)) {
          if (!written.has(buffer)) needed_.try_emplace(buffer, *kind);
        } else if (writes(how) || by == Op::address_of) {
          writes_now.add(buffer);
          if (in_branch) set_under_branch_.add(buffer);
        } else if (buffer->scope != Scope::shared && !maybe_written_.has(buffer)) {
          needed_.try_emplace(buffer, "sum");
        }
      });
      written.add(writes_now);
      maybe_written_.add(writes_now);
      if (const auto* branch = stmt.as<If>()) {
        BufferSet then = written, otherwise = written;
        visit(branch->then, then, true);
        visit(branch->otherwise, otherwise, true);
        for (const Buffer& buffer : then) {
          if (otherwise.has(buffer)) written.add(buffer);
        }
      } else {
        for_each_block(stmt, [&](const Block& inner) { visit(inner, written, in_branch); });
      }
    }
  }

  std::unordered_map<Buffer, std::string> needed_;
  BufferSet maybe_written_, set_under_branch_;
};

Block start_of(const Stmt& alloc, const std::string& kind, const Options& options) {
  const Buffer& buffer = alloc.as<Alloc>()->buffer;
  const Expr value = broadcast(Reduction({{attr::kind, kind}}, buffer->type.element()).identity(), buffer->type);
  Block block{alloc, make_call(alloc.span(), Op::fill, {whole_region(buffer), value})};
  if (buffer->scope == Scope::shared && !options.automatic_barriers)
    block.push_back(make_call(alloc.span(), Op::sync_threads));
  return block;
}

}  // namespace

Function clear_accumulators(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](Kernel kernel) {
    const auto needed = Finder().run(kernel.body);
    if (needed.empty()) return kernel;
    kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc == nullptr || alloc->pointer || alloc->attrs.has(attr::arrivals) || !needed.contains(alloc->buffer))
        return std::nullopt;
      return start_of(stmt, needed.at(alloc->buffer), context.options);
    });
    return kernel;
  });
}

}  // namespace tw
