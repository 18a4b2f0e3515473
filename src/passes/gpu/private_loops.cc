// Hand-written loops often give each thread its own elements of a shared tile, as in `S[i * 128 + tx] = ...`. To
// `insert_barriers` every trip of such a loop conflicts with the last. Running through the addresses shows that none
// does.
#include <algorithm>
#include <unordered_map>

#include "arith/enumerate.h"
#include "passes/gpu/addressing.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

constexpr int64_t most_points = int64_t{1} << 16;

// Who has touched each element of one buffer. Elements count from a base that all threads and trips share.
struct Owners {
  Expr base;
  std::unordered_map<int64_t, int64_t> thread_of;
};

class Checker {
 public:
  Checker(const Analyzer& known, BufferSet written) : known_(known), written_(std::move(written)) {}

  // The first of `domains` is the thread's.
  bool stay_apart(const Block& block, const std::vector<Domain>& domains) {
    return std::ranges::all_of(block, [&](const Stmt& stmt) {
      bool apart = stmt.as<While>() == nullptr;
      for_each_access(stmt, [&](const Expr& access, Access, Op by) {
        if (written_.has(access->buffer)) apart = apart && by == Op::load && claim(access, domains);
      });
      std::vector<Domain> inner = domains;
      if (const auto* loop = stmt.as<For>())
        inner.push_back({loop->var, 0, as_int(loop->extent).value_or(most_points + 1)});
      if (const auto* let = stmt.as<Let>()) bound_inside_.push_back(let->var);
      for_each_block(stmt, [&](const Block& body) { apart = apart && stay_apart(body, inner); });
      return apart;
    });
  }

 private:
  bool claim(const Expr& access, const std::vector<Domain>& domains) {
    const Buffer& buffer = access->buffer;
    if (buffer->base || buffer->type.bits < 8 || access->type != buffer->type ||
        !is_stable(element_offset(buffer, access->args)))
      return false;
    const Expr offset = known_.simplify(element_offset(buffer, access->args));
    Exprs vars;
    Substitution zeros;
    int64_t points = 1;
    for (const Domain& domain : domains) {
      vars.push_back(domain.var);
      zeros[domain.var] = make_int(0, domain.var->type);
      if (&domain == &domains[0] || uses(offset, domain.var)) points = std::min(points * domain.count, most_points + 1);
    }
    Expr base = known_.simplify(substitute(offset, zeros));
    const std::optional<int64_t> constant = evaluate_at(
        rewrite(base, [](const Expr& part) { return part->op == Op::var ? make_int(0, part->type) : part; }), {}, {});
    if (points > most_points || !constant || uses_any(offset, bound_inside_)) return false;
    base = known_.simplify(base - *constant);
    const Expr rest = known_.simplify(offset - base);
    Owners& owners = owners_.try_emplace(buffer, Owners{base}).first->second;
    if (!same(owners.base, base)) return false;

    Ints values(vars.size(), 0);
    for (int64_t point = 0; point < points; ++point) {
      int64_t left = point;
      for (size_t i = 0; i < vars.size(); ++i) {
        if (i != 0 && !uses(offset, vars[i])) continue;
        values[i] = domains[i].first + left % domains[i].count;
        left /= domains[i].count;
      }
      const std::optional<int64_t> element = evaluate_at(rest, vars, values);
      if (!element || owners.thread_of.try_emplace(*element, values[0]).first->second != values[0]) return false;
    }
    return true;
  }

  const Analyzer& known_;
  BufferSet written_;
  Exprs bound_inside_;
  std::unordered_map<Buffer, Owners> owners_;
};

}  // namespace

Function find_private_loops(const Function& fn, PassContext& /*context*/) {
  return rewrite_kernels(fn, [](const Kernel& kernel, const Analyzer& outside) {
    const Uniformity uniformity(kernel);
    Kernel result = kernel;
    result.body =
        rewrite_with_facts(kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
          const auto* loop = stmt.as<For>();
          if (loop == nullptr || has_collective({stmt})) return std::nullopt;
          if (loop->kind != LoopKind::vectorized) {
            const Effects effects = effects_of(stmt);
            BufferSet written;
            for (const Buffer& buffer : effects.writes) {
              if (buffer->scope == Scope::shared) written.add(buffer);
            }
            const bool allocates = std::ranges::any_of(
                allocations_in({stmt}), [](const auto& entry) { return entry.first->scope == Scope::shared; });
            const bool base_may_vary = std::ranges::any_of(effects.needs, [&](const Expr& var) {
              return var != kernel.thread_vars[0] && uniformity.varies(var) &&
                     !any_stmt({stmt},
                               [&](const Stmt& inner) { return inner.as<Let>() && inner.as<Let>()->var == var; });
            });
            const ThreadRange threads = threads_at(kernel, known);
            if (written.empty() || effects.syncs || allocates || base_may_vary ||
                kernel.threads[1] * kernel.threads[2] > 1 ||
                !Checker(known, written).stay_apart({stmt}, {{kernel.thread_vars[0], threads.first, threads.count}})) {
              return std::nullopt;
            }
          }
          return Block{make_stmt(
              stmt.span(), For{loop->var, loop->extent, loop->kind, loop->body, loop->attrs.with({"private", 1})})};
        });
    return result;
  });
}

}  // namespace tw::gpu
