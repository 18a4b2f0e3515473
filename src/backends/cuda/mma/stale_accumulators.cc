#include "backends/cuda/mma/stale_accumulators.h"

#include <map>
#include <set>

#include "analysis/effects.h"
#include "ir/visit.h"

namespace tw::cuda {
namespace {

using Statements = std::set<const StmtNode*>;

// Each array that the basic block may have used so far, with the WGMMAs that have changed it since.
using Used = std::map<const BufferNode*, Statements>;

const BufferNode* storage_of(const Expr& access) {
  return (access->buffer->base ? access->buffer->base : access->buffer).get();
}

void merge(Used& into, const Used& more) {
  for (const auto& [array, products] : more) into[array].insert(products.begin(), products.end());
}

bool is_product(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return call_of(stmt, Op::wgmma) || (loop != nullptr && loop->body.size() == 1 && is_product(loop->body[0]));
}

// NVRTC may unroll any loop and decide any branch, so only the loop that waits for an mbarrier surely ends a block.
class Search {
 public:
  Statements found;

  void follow(const Block& block, Used& used) {
    for (const Stmt& stmt : block) {
      if (call_of(stmt, Op::mbarrier_wait)) {
        used.clear();
      } else if (is_product(stmt)) {
        walk_accesses({stmt}, [&](const Expr& access, Access how, Op) { note(stmt, access, writes(how), used); });
      } else if (!call_of(stmt, Op::pin_registers) && !stores_constant(stmt)) {
        follow_other(stmt, used);
      }
    }
  }

 private:
  // A stored value may have been computed with under another name, unless it is a constant.
  static bool stores_constant(const Stmt& stmt) {
    const auto* store = stmt.as<Store>();
    return store != nullptr && store->value->op == Op::constant;
  }

  void note(const Stmt& stmt, const Expr& access, bool is_accumulator, Used& used) {
    if (access->buffer->scope != Scope::local) return;
    if (!is_accumulator) {
      found.merge(used[storage_of(access)]);
      used[storage_of(access)].clear();
    } else if (const auto at = used.find(storage_of(access)); at != used.end()) {
      at->second.insert(stmt.get());
    }
  }

  void follow_other(const Stmt& stmt, Used& used) {
    const auto follow_operands = [&](Used& state) {
      for_each_access(stmt, [&](const Expr& access, Access, Op by) { note(stmt, access, by == Op::wgmma, state); });
    };
    follow_operands(used);
    Used before;
    do {
      before = used;
      for_each_block(stmt, [&](const Block& inner) {
        Used inside = before;
        follow(inner, inside);
        follow_operands(inside);
        merge(used, inside);
      });
    } while (is_loop(stmt) && used != before);
  }
};

Block with_fences(const Block& block, const Statements& products) {
  Block result;
  for (const Stmt& stmt : block) {
    if (products.contains(stmt.get())) {
      // After a `wgmma_fence`, it would make ptxas add another.
      const bool is_fenced = !result.empty() && call_of(result.back(), Op::wgmma_fence);
      result.insert(result.end() - (is_fenced ? 1 : 0), make_call(stmt.span(), Op::assembler_fence));
    }
    result.push_back(map_blocks(stmt, [&](const Block& inner) { return with_fences(inner, products); }));
  }
  return result;
}

}  // namespace

Block fence_stale_accumulators(const Block& body) {
  if (!has_op(body, Op::wgmma)) return body;
  Search search;
  Used used;
  search.follow(body, used);
  return with_fences(body, search.found);
}

}  // namespace tw::cuda
