#include "backends/cuda/mma/stale_accumulators.h"

#include <map>
#include <set>

#include "analysis/effects.h"
#include "ir/visit.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

constexpr int64_t least_rolled_trips = 8;

using Statements = std::set<const StmtNode*>;

// Each array that the basic block may have used so far, with the WGMMAs that have changed it since.
using Used = std::map<const BufferNode*, Statements>;

const BufferNode* storage_of(const Expr& access) { return storage(access->buffer).get(); }

void merge(Used& into, const Used& more) {
  for (const auto& [array, products] : more) into[array].insert(products.begin(), products.end());
}

bool is_product(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return call_of(stmt, Op::wgmma) || (loop != nullptr && loop->body.size() == 1 && is_product(loop->body[0]));
}

// Whether nothing else can have been computed from the value that `store` leaves, or from the one that it replaces.
bool leaves_fresh_value(const Store& store) {
  const Expr element = make_load(store.buffer, store.indices, store.value->type.lanes);
  const auto is_known = [&](const Expr& arm) { return arm->op == Op::constant || same(arm, element); };
  const auto is_element = [&](const Expr& part) { return same(part, element); };
  const auto is_neighbour = [&](const Expr& part) {
    return part->buffer && storage_of(part) == storage_of(element) && !is_element(part);
  };
  const Expr& value = store.value;
  if (contains(value, is_neighbour)) return false;
  if (value->op == Op::select) return is_known(value->args[1]) && is_known(value->args[2]);
  return is_known(value) || contains(value, is_element);
}

// Whether the loop, once it is marked as rolled, surely keeps its branches and loses little by that.
bool may_stay_rolled(const For& loop, const Exprs& outer_vars) {
  return loop.kind != LoopKind::unrolled && as_int(loop.extent).value_or(least_rolled_trips) >= least_rolled_trips &&
         !uses_any(loop.extent, outer_vars) && !gpu::indexes_registers(loop);
}

// NVRTC may unroll any other loop and decide any branch, so only a rolled loop surely ends a block. The wait for an
// mbarrier is one.
class Search {
 public:
  explicit Search(bool rolls_loops) : rolls_loops_(rolls_loops) {}

  void follow(const Block& block, Used& used) {
    for (const Stmt& stmt : block) {
      if (call_of(stmt, Op::mbarrier_wait)) {
        used.clear();
      } else if (is_product(stmt)) {
        walk_accesses({stmt}, [&](const Expr& access, Access how, Op) {
          writes(how) ? accumulate(stmt, access, used) : use(access, used);
        });
      } else if (!call_of(stmt, Op::pin_registers)) {
        follow_operands(stmt, used);
        follow_blocks(stmt, used);
      }
    }
  }

  Statements products, rolled_loops;

 private:
  static void accumulate(const Stmt& product, const Expr& access, Used& used) {
    if (const auto at = used.find(storage_of(access)); at != used.end()) at->second.insert(product.get());
  }

  void use(const Expr& access, Used& used, bool is_remembered = true) {
    if (access->buffer->scope != Scope::local || (!is_remembered && !used.contains(storage_of(access)))) return;
    products.merge(used[storage_of(access)]);
    used[storage_of(access)].clear();
  }

  void follow_operands(const Stmt& stmt, Used& used) {
    const auto* store = stmt.as<Store>();
    const bool is_fresh = store != nullptr && leaves_fresh_value(*store);
    for_each_access(stmt, [&](const Expr& access, Access how, Op) {
      const bool is_its_element = is_fresh && access->buffer == store->buffer;
      if (!is_its_element || reads(how)) use(access, used, !is_its_element);
    });
  }

  void follow_blocks(const Stmt& stmt, Used& used) {
    const auto* loop = stmt.as<For>();
    if (const auto* let = stmt.as<Let>(); let != nullptr && uses_any(let->value, counters_))
      counters_.push_back(let->var);
    if (loop != nullptr) counters_.push_back(loop->var);
    if (rolls_loops_ && loop != nullptr && has_op(loop->body, Op::wgmma) && may_stay_rolled(*loop, counters_)) {
      rolled_loops.insert(stmt.get());
      Used inside;
      return follow(loop->body, inside);
    }
    Used before;
    do {
      before = used;
      for_each_block(stmt, [&](const Block& inner) {
        Used inside = before;
        follow(inner, inside);
        follow_operands(stmt, inside);
        merge(used, inside);
      });
    } while (is_loop(stmt) && used != before);
  }

  bool rolls_loops_;
  Exprs counters_;  // that unrolling may turn into constants
};

Search search(const Block& body, bool rolls_loops) {
  Search result(rolls_loops);
  Used used;
  result.follow(body, used);
  return result;
}

Block with_fences(const Block& block, const Search& found) {
  Block result;
  for (const Stmt& stmt : block) {
    if (found.products.contains(stmt.get())) {
      // After a `wgmma_fence`, it would make ptxas add another.
      const bool is_fenced = !result.empty() && call_of(result.back(), Op::wgmma_fence);
      result.insert(result.end() - (is_fenced ? 1 : 0), make_call(stmt.span(), Op::assembler_fence));
    }
    result.push_back(map_blocks(stmt, [&](const Block& inner) { return with_fences(inner, found); }));
    if (!found.rolled_loops.contains(stmt.get())) continue;
    For loop = *result.back().as<For>();
    loop.kind = LoopKind::unrolled;
    loop.attrs.set({attr::factor, 1});
    result.back() = make_stmt(stmt.span(), loop);
  }
  return result;
}

}  // namespace

Block fence_stale_accumulators(const Block& body) {
  if (!has_op(body, Op::wgmma)) return body;
  const Search plain = search(body, false);
  if (plain.products.empty()) return body;
  const Search rolled = search(body, true);
  return with_fences(body, rolled.products == plain.products ? plain : rolled);
}

}  // namespace tw::cuda
