#include "diagnose/roofline.h"

#include <algorithm>

#include "analysis/effects.h"
#include "arith/analyzer.h"
#include "ir/text.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

double largest_product(const Exprs& extents, const Analyzer& known, Span span) {
  double result = 1;
  for (const Expr& extent : extents) {
    const int64_t high = known.range(extent).high;
    if (high >= std::numeric_limits<int32_t>::max())
      throw UserError(span, "the work cannot be counted, since {} has no bound", extent).hint("use static sizes");
    result *= static_cast<double>(std::max<int64_t>(high, 0));
  }
  return result;
}

Exprs repeats_of(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>()) return {loop->extent};
  if (const auto* loop = stmt.as<Parallel>()) return loop->extents;
  if (const auto* kernel = stmt.as<Kernel>()) return {kernel->grid.begin(), kernel->grid.end()};
  if (stmt.as<While>() != nullptr) throw UserError(stmt.span(), "the work of a `while` loop cannot be counted");
  return {};
}

// `threads` is the number that run a scalar statement.
void add_work(const Block& block, Analyzer known, double times, double threads, Work& work) {
  for (const Stmt& stmt : block) {
    for_each_access(stmt, [&](const Expr& access, Access, Op by) {
      if (access->buffer->scope != Scope::global || info(by).effect == Effect::annotation) return;
      const bool is_region = access->op == Op::region;
      // The patches of an image are as many as its destination holds.
      const Expr& moved = by == Op::im2col ? stmt.as<Eval>()->call->args[1] : access;
      const double count = is_region ? largest_product(region_extents(moved), known, stmt.span()) : 1;
      const int bits = (is_region ? access->buffer->type : access->type).total_bits();
      work.global_bytes += times * (info(by).effect == Effect::tile ? 1 : threads) * count * bits / 8;
    });
    for (const Op op : {Op::gemm, Op::gemm_sparse}) {
      const Expr call = call_of(stmt, op);
      if (!call) continue;
      Exprs sizes = region_extents(call->args[2]);
      sizes.push_back(region_extents(call->args[0]).rbegin()[call->attrs.flag(attr::transpose_a) ? 1 : 0]);
      work.flops += 2 * times * largest_product(sizes, known, stmt.span());
    }
    const auto* kernel = stmt.as<Kernel>();
    const double inner_threads = kernel != nullptr
                                     ? static_cast<double>(product({kernel->threads.begin(), kernel->threads.end()}))
                                 : stmt.as<Parallel>() != nullptr ? 1
                                                                  : threads;
    for_each_block(stmt, [&](const Block& inner) {
      const double repeats = largest_product(repeats_of(stmt), known, stmt.span());
      if (kernel != nullptr) work.blocks = std::max(work.blocks, repeats);
      add_work(inner, known.inside(stmt, inner), times * repeats, inner_threads, work);
    });
    known.learn(stmt);
  }
}

}  // namespace

Work work_of(const Function& fn, const std::map<std::string, int64_t>& sizes) {
  Analyzer known(fn);
  const auto bind = [&](const Expr& part) {
    const auto given = part->op == Op::var && part->type.is_integer() ? sizes.find(part->text) : sizes.end();
    if (given != sizes.end()) known.bind_value(part, make_int(given->second, part->type));
  };
  for (const Param& param : fn.params) {
    for (const Expr& size : param.buffer ? param.buffer->shape : Exprs{param.var}) walk(size, bind);
  }
  Work work;
  add_work(fn.body, known, 1, 1, work);
  return work;
}

}  // namespace tw
