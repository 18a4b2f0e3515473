// The vendor's compiler moves no load across a branch, so a loop with a guard waits for global memory in each
// iteration. Its loads are taken out into a loop of their own, where all of them are in flight together:
//
//     for r in 0..32:                      for r in 0..32: x[r] = row(r) < n ? X[row(r)] : 0
//       if row(r) < n:             ->      for r in 0..32:
//         total[r] += X[row(r)]              if row(r) < n: total[r] += x[r]
#include <algorithm>

#include "analysis/addressing.h"
#include "analysis/threads.h"
#include "ir/rounding.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

// What a thread may hold for this. A kernel that has registers to spare, and none in use by the loop, may hold more.
constexpr int64_t usual_bytes = 128, spare_bytes = 512;
constexpr int64_t few_registers = 64;
constexpr int64_t widest_vector = 16;  // in elements; a chunk holds whole ones

class Batcher {
 public:
  Batcher(Span span, const For& loop, const Addresses& addresses, const Analyzer& known)
      : span_(span), loop_(loop), rest_(loop), addresses_(addresses), known_(known), effects_(effects_of(loop.body)) {
    walk(loop.body, [&](const Stmt& stmt) {
      if (const auto* let = stmt.as<Let>()) inner_vars_.push_back(let->var);
      if (const auto* alloc = stmt.as<Alloc>()) inner_buffers_.add(alloc->buffer);
    });
    if (!effects_.is_fence() && !jumps_out(loop.body)) rest_.body = visit(loop.body, make_bool(true));
  }

  // Of the loads that can be taken out; 0 if that would not help.
  int64_t bytes() const { return is_guarded_ ? bytes_ : 0; }

  Block loops() const {
    const Expr first = make_var(loop_.var->text, loop_.var->type);
    Attrs attrs;
    if (loop_.attrs.flag(attr::collective)) attrs.set({attr::collective, true});
    Block result = allocations_;
    result.push_back(
        make_stmt(span_, For{first, loop_.extent, loop_.kind, substitute(loads_, {{loop_.var, first}}), attrs}));
    result.push_back(make_stmt(span_, rest_));
    return result;
  }

 private:
  // Whether `expr` has the same value before the loop as in its own iteration.
  bool is_known_before(const Expr& expr) const {
    return !has_effects(expr) && !uses_any(expr, inner_vars_) && !contains(expr, [&](const Expr& part) {
      const Buffer& buffer = part->buffer;
      return part->op == Op::call_pure_extern ||
             (buffer && (buffer->scope == Scope::shared || inner_buffers_.has(buffer) ||
                         addresses_.may_change(buffer, effects_)));
    });
  }

  // `path` is the condition under which `expr` is evaluated.
  Expr take_loads(const Expr& expr, const Expr& path) {
    const bool is_global = expr->op == Op::load && expr->buffer->scope == Scope::global && expr->type.lanes == 1;
    if (is_global && expr->type.bits >= 8 && uses(expr, loop_.var) && is_known_before(expr)) return take(expr, path);
    const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
    if (expr->op == Op::region || expr->op == Op::address_of) return expr;
    Exprs args = expr->args;
    for (size_t i = 0; i < args.size(); ++i) {
      if (is_lazy && i > 0 && !is_known_before(expr->args[0])) break;
      const Expr& first = expr->args[0];
      const bool is_negated = expr->op == Op::logical_or || i == 2;
      args[i] =
          take_loads(args[i], is_lazy && i > 0 ? logical_and(path, is_negated ? logical_not(first) : first) : path);
    }
    // A load that was not made has left a zero already.
    const bool is_taken =
        expr->op == Op::select && expr->args[1]->op == Op::load && args[1]->buffer != expr->args[1]->buffer;
    return is_taken && is_zero(args[2]) ? args[1] : with_args(expr, std::move(args));
  }

  // How many neighbouring iterations share `value`. They must share its register too, or an access whose address it
  // gives would seem to scatter.
  int64_t shared_by(const Expr& value) const {
    const int64_t count = *as_int(loop_.extent);
    int64_t run = widest_vector;
    for (; run > 1; run /= 2) {
      if (count % run != 0) continue;
      const Expr group = make_var("group"), member = make_var("member");
      Analyzer inside = known_;
      inside.bind_range(group, make_int(count / run));
      inside.bind_range(member, make_int(run));
      if (!uses(inside.simplify(substitute(value, {{loop_.var, group * run + member}})), member)) break;
    }
    return run;
  }

  Expr take(const Expr& load, const Expr& path) {
    const Expr value = make_select(path, load, make_constant(0, load->type));
    for (const Stmt& earlier : loads_) {
      const Store& store = *earlier.as<Store>();
      if (same(store.value, value)) return make_load(store.buffer, store.indices);
    }
    const int64_t run = shared_by(value), count = *as_int(loop_.extent) / run;
    const Buffer values =
        add_temporary(allocations_, span_, load->buffer->name + "_batch", load->type, Scope::local, {count});
    loads_.push_back(make_store(span_, values, {loop_.var / run}, value));
    bytes_ += count * load->type.bytes();
    return make_load(values, {loop_.var / run});
  }

  Block visit(const Block& block, const Expr& path) {
    Block result;
    for (const Stmt& stmt : block) {
      const auto* branch = stmt.as<If>();
      if (branch != nullptr && is_known_before(branch->condition)) {
        is_guarded_ |= uses(branch->condition, loop_.var);
        result.push_back(map_blocks(stmt, [&](const Block& inner) {
          return visit(inner,
                       logical_and(path, &inner == &branch->then ? branch->condition : logical_not(branch->condition)));
        }));
      } else {
        result.push_back(map_operands(stmt, [&](const Expr& operand) { return take_loads(operand, path); }));
      }
    }
    return result;
  }

  Span span_;
  const For& loop_;
  For rest_;
  const Addresses& addresses_;
  const Analyzer& known_;
  Effects effects_;
  Exprs inner_vars_;
  BufferSet inner_buffers_;
  Block allocations_, loads_;
  int64_t bytes_ = 0;
  bool is_guarded_ = false;
};

// A long loop is cut into chunks, unless it indexes registers and so must be unrolled whole.
std::optional<Block> batch(Span span, const For& loop, const Addresses& addresses, const Analyzer& known,
                           bool has_spare_registers) {
  const Batcher whole(span, loop, addresses, known);
  if (whole.bytes() == 0) return std::nullopt;
  if (whole.bytes() <= usual_bytes) return whole.loops();
  const int64_t extent = *as_int(loop.extent), most_bytes = has_spare_registers ? spare_bytes : usual_bytes;
  int64_t chunks = ceil_div(whole.bytes(), most_bytes);
  while (chunks < extent && (extent % chunks != 0 || extent / chunks % widest_vector != 0)) ++chunks;
  if (chunks == extent || indexes_registers(loop)) return std::nullopt;
  const auto each = [&](const Expr& chunk) {
    const Expr var = make_var(loop.var->text);
    const For part{var, make_int(extent / chunks), loop.kind,
                   substitute(loop.body, {{loop.var, chunk * (extent / chunks) + var}})};
    Analyzer inside = known;
    inside.bind_range(chunk, make_int(chunks));
    return Batcher(span, part, addresses, inside).loops();
  };
  return Block{make_unrolled(span, "chunk", chunks, each, loop.attrs.with({attr::factor, 1}))};
}

// The roles that the user has left too few registers to hold a batch.
std::vector<ThreadRange> threads_with_few_registers(const Kernel& kernel, const Analyzer& outside) {
  std::vector<ThreadRange> roles;
  if (!has_op(kernel.body, Op::set_max_registers)) return roles;
  walk_with_facts(kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) {
    const Expr limit = call_of(stmt, Op::set_max_registers);
    if (limit && as_int(limit->args[0]).value_or(0) <= few_registers) roles.push_back(threads_at(kernel, known));
    return !is_collective(stmt);
  });
  return roles;
}

}  // namespace

Function batch_loads(const Function& fn, PassContext& context) {
  if (!context.options.vectorize) return fn;
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](Kernel kernel, const Analyzer& outside) {
    const bool has_spare_registers = kernel.attrs.integer(attr::min_blocks) == 1 && !kernel.attrs.has(attr::roles) &&
                                     kernel.threads[0] * kernel.threads[1] * kernel.threads[2] <= 256;
    const std::vector<ThreadRange> lean = threads_with_few_registers(kernel, outside);
    kernel.body =
        rewrite_with_facts(kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
          const auto* loop = stmt.as<For>();
          if (loop == nullptr || loop->kind != LoopKind::vectorized || as_int(loop->extent).value_or(0) < 2)
            return std::nullopt;
          if (!loop->attrs.flag(attr::collective) || loop->attrs.flag(attr::async)) return std::nullopt;
          if (std::ranges::any_of(lean, [&](ThreadRange role) { return role.overlaps(threads_at(kernel, known)); }))
            return std::nullopt;
          return batch(stmt.span(), *loop, addresses, known, has_spare_registers);
        });
    return kernel;
  });
}

}  // namespace tw::gpu
