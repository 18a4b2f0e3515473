#include "passes/gpu/sync/group_tiles.h"

#include <unordered_map>

#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

constexpr int64_t group_rows = 64;

class Finder {
 public:
  explicit Finder(const Kernel& kernel)
      : thread_(kernel.thread_vars[0]),
        groups_(kernel.threads[0] / group_threads),
        allocations_(allocations_in(kernel.body)) {}

  void visit(const Stmt& stmt, const Analyzer& known) {
    const auto* let = stmt.as<Let>();
    if (let != nullptr && let->value->op == Op::matrix_descriptor) {
      corners_[let->var] = let->value->args[0];
      return;
    }
    const Expr wgmma = call_of(stmt, Op::wgmma);
    for_each_operand(stmt, [&](const Expr& operand) {
      if (!wgmma) return rule_out_descriptors(operand);
      for (size_t i = follow_left_operand(wgmma, known) ? 1 : 0; i < wgmma->args.size(); ++i)
        rule_out_descriptors(wgmma->args[i]);
    });
    for_each_access(stmt, [&](const Expr& access, Access, Op by) {
      if (access->buffer->scope == Scope::shared && by != Op::async_done) accesses_.push_back({access, by, known});
    });
  }

  BufferSet result() {
    BufferSet found;
    for (const auto& [access, by, known] : accesses_) {
      if (!operands_.has(access->buffer) || others_.has(access->buffer)) continue;
      const bool is_in_one_row = by == Op::load || by == Op::move_bytes || by == Op::ldmatrix || by == Op::stmatrix;
      if (access->buffer->base || !is_in_one_row || !is_own(first_element(access).end()[-2], known))
        others_.add(access->buffer);
    }
    for (const Buffer& tile : operands_) {
      if (!others_.has(tile)) found.add(tile);
    }
    return found;
  }

 private:
  struct Use {
    Expr access;
    Op by;
    Analyzer known;
  };

  bool is_own(const Expr& row, const Analyzer& known) const {
    const Expr plain =
        rewrite(row, [](const Expr& part) { return part->op == Op::warp_uniform ? part->args[0] : part; });
    return known.proves(equal(plain / group_rows % groups_, thread_ / group_threads));
  }

  // A descriptor is that of the tile's corner plus a distance in units of 16 bytes, along rows of one swizzle's span.
  bool follow_left_operand(const Expr& wgmma, const Analyzer& known) {
    const Expr& sum = wgmma->args[0];
    if (sum->op != Op::add || !corners_.contains(sum->args[0]) || sum->args[1]->op != Op::cast) return false;
    const Expr& corner = corners_.at(sum->args[0]);
    const Buffer& tile = corner->buffer;
    const int64_t row_units = allocations_.at(storage(tile)).integer(attr::swizzle_bytes) / 16;
    if (tile->base || row_units == 0 || wgmma->attrs.flag(attr::a_mn_major)) return false;
    const Expr row = region_starts(corner).end()[-2] + sum->args[1]->args[0] / row_units % tile->shape.end()[-2];
    if (!known.divisible(row, group_rows) || !is_own(row, known)) return false;
    operands_.add(tile);
    return true;
  }

  void rule_out_descriptors(const Expr& expr) {
    walk(expr, [&](const Expr& part) {
      if (const auto corner = corners_.find(part); corner != corners_.end()) others_.add(corner->second->buffer);
    });
  }

  Expr thread_;
  int64_t groups_;
  Allocations allocations_;
  std::unordered_map<Expr, Expr> corners_;  // of the tiles, by the names of their descriptors
  std::vector<Use> accesses_;
  BufferSet operands_, others_;
};

}  // namespace

BufferSet tiles_of_groups(const Kernel& kernel, const Analyzer& known) {
  if (kernel.threads[0] % group_threads != 0 || kernel.threads[0] == group_threads || !has_op(kernel.body, Op::wgmma))
    return {};
  Finder finder(kernel);
  walk_with_facts(kernel.body, known, [&](const Stmt& stmt, const Analyzer& here) {
    finder.visit(stmt, here);
    return true;
  });
  return finder.result();
}

}  // namespace tw::gpu
