#include "backends/cuda/copy/small_operands.h"

#include <algorithm>

#include "analysis/liveness.h"
#include "ir/rounding.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/tiles.h"
#include "passes/operands.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t fewest_columns = 32;  // that share a value

class Hoister {
 public:
  Hoister(const Stmt& stmt, const Analyzer& outside, FunctionRef<bool(const Buffer&)> is_fixed)
      : span_(stmt.span()),
        loop_(*stmt.as<Parallel>()),
        known_(outside.inside(stmt, loop_.body)),
        is_fixed_(is_fixed) {}

  Stmt run() {
    Parallel result = loop_;
    for (Stmt& part : result.body) {
      part = map_operands(part, [&](const Expr& operand) { return visit(operand); });
      if (const auto* let = part.as<Let>()) own_.push_back(let->var);
    }
    return make_stmt(span_, result);
  }

  Block loads;

 private:
  // A load that only some elements make stays where it is.
  Expr visit(const Expr& expr) {
    if (is_stable(expr)) return expr;
    if (expr->op == Op::load) return hoisted(expr);
    Exprs args = expr->args;
    for (size_t i = 0; i < args.size() && !is_lazy_operand(expr, i); ++i) args[i] = visit(args[i]);
    return with_args(expr, args);
  }

  // The longest aligned runs along an axis of the loop, in each of which the indices stay the same.
  int64_t run_length(const Exprs& indices, size_t axis) const {
    const Expr& var = loop_.vars[axis];
    const int64_t extent = *as_int(loop_.extents[axis]);
    if (is_constant_in_runs(indices, var, extent, known_)) return extent;
    for (int64_t length = extent / 2; length >= fewest_columns && extent % length == 0; length /= 2) {
      if (is_constant_in_runs(indices, var, length, known_)) return length;
    }
    return 1;
  }

  Expr hoisted(const Expr& load) {
    const auto is_unknown = [&](const Expr& part) {
      return part->buffer ? part->buffer->scope != Scope::global || !is_fixed_(part->buffer)
                          : part->op == Op::call_pure_extern;
    };
    if (load->type.lanes > 1 || load->type.bits < 8 || has_effects(load) || contains(load, is_unknown) ||
        uses_any(load, own_))
      return load;
    const Exprs indices = known_.simplify(load->args);
    if (run_length(indices, loop_.vars.size() - 1) < fewest_columns) return load;
    for (const auto& [earlier, value] : values_) {
      if (same(earlier, load)) return value;
    }
    Ints shape, lengths;
    Exprs element, vars;
    Substitution first;
    for (size_t axis = 0; axis < loop_.vars.size(); ++axis) {
      const Expr& var = loop_.vars[axis];
      const int64_t length = run_length(indices, axis), runs = *as_int(loop_.extents[axis]) / length;
      first[var] = make_int(0, var->type);
      if (runs > 1)
        shape.push_back(runs), lengths.push_back(length), vars.push_back(var), element.push_back(var / length);
    }
    const std::string name = load->buffer->name + "_part";
    if (shape.empty()) {
      loads.push_back(make_stmt(span_, Let{make_var(name, load->type), substitute(load, first)}));
      return values_.emplace_back(load, loads.back().as<Let>()->var).second;
    }
    const Buffer part = add_temporary(loads, span_, name, load->type, Scope::fragment, shape);
    loads.push_back(make_parallel(span_, shape, [&](const Exprs& at) {
      for (size_t axis = 0; axis < at.size(); ++axis)
        first[vars[axis]] = make_cast(vars[axis]->type, at[axis] * lengths[axis]);
      return Block{make_store(span_, part, at, substitute(load, first))};
    }));
    return values_.emplace_back(load, make_load(part, element)).second;
  }

  Span span_;
  const Parallel& loop_;
  Analyzer known_;
  FunctionRef<bool(const Buffer&)> is_fixed_;
  Exprs own_;  // the variables that the loop's body binds
  std::vector<std::pair<Expr, Expr>> values_;
};

// Whether `stmt` works on the elements of a fragment of two axes, as on an accumulator.
bool updates_a_matrix(const Stmt& stmt) {
  const auto* loop = stmt.as<Parallel>();
  if (loop == nullptr || loop->vars.size() != 2 || loop->map || !as_ints(loop->extents) || jumps_out(loop->body))
    return false;
  const auto is_matrix = [](const Buffer& buffer) {
    return buffer->scope == Scope::fragment && buffer->shape.size() == 2;
  };
  return std::ranges::any_of(effects_of(stmt).writes, is_matrix);
}

// The shared vector that `stmt` computes from tensors, if it is such a loop.
Buffer computed_vector(const Stmt& stmt) {
  const auto* loop = stmt.as<Parallel>();
  if (loop == nullptr || loop->vars.size() != 1 || loop->map || loop->body.size() != 1) return {};
  const auto* store = loop->body[0].as<Store>();
  const auto is_global = [](const Buffer& buffer) { return buffer->scope == Scope::global; };
  const bool suits = store != nullptr && store->buffer->scope == Scope::shared && !store->buffer->base &&
                     store->buffer->shape.size() == 1 && store->value->type.lanes == 1 && !has_effects(store->value) &&
                     !loaded_buffer(stmt) && overwrites(stmt, store->buffer) &&
                     std::ranges::all_of(effects_of(stmt).reads, is_global);
  return suits ? store->buffer : Buffer();
}

// How often `stmt` reads the element of `vector` for the row that it works on.
int reads_by_row(const Stmt& stmt, const Buffer& vector) {
  if (!updates_a_matrix(stmt) || !same(stmt.as<Parallel>()->extents[0], vector->shape[0])) return 0;
  int count = 0;
  walk_accesses({stmt}, [&](const Expr& access, Access how, Op by) {
    const bool is_plain = access->buffer == vector && how == Access::read && by == Op::load && access->type.lanes == 1;
    count += is_plain && access->args[0] == stmt.as<Parallel>()->vars[0] ? 1 : 0;
  });
  return count;
}

}  // namespace

Block with_row_scales_in_registers(const Kernel& kernel, PassContext& context) {
  if (kernel.threads[1] * kernel.threads[2] > 1 || names_threads(kernel) || has_tile_over_pointer(kernel.body))
    return kernel.body;
  const Liveness liveness(kernel.body);
  Block result = kernel.body;
  walk(kernel.body, [&](const Stmt& loop) {
    if (stages_of(loop) == 0 || !has_op({loop}, Op::gemm)) return;
    const Block& body = loop.as<For>()->body;
    for (auto stmt = body.begin(); stmt != body.end(); ++stmt) {
      const Buffer vector = computed_vector(*stmt);
      if (!vector) continue;
      int accesses = 1;
      for (auto later = stmt + 1; later != body.end(); ++later) accesses += reads_by_row(*later, vector);
      const auto annotates = [&](const Expr& call) {
        return call->op == Op::annotate_layout && call->args[0]->buffer == vector;
      };
      if (accesses == 1 || accesses != liveness.count_accesses(vector) || contains_expr(kernel.body, annotates))
        continue;
      const Buffer fragment = make_buffer(vector->name, vector->type, Scope::fragment, vector->shape, vector->span);
      result = replace_allocations(replace_buffer(result, vector, fragment), {{vector, fragment}});
      context.chose(stmt->span(), "layout", format("{} stays in the registers of its rows", vector->name));
    }
  });
  return result;
}

Block with_small_operands_apart(const Block& body, Analyzer known, FunctionRef<bool(const Buffer&)> is_fixed) {
  Block result;
  for (const Stmt& stmt : body) {
    result.push_back(stmt);
    if (updates_a_matrix(stmt)) {
      Hoister hoister(stmt, known, is_fixed);
      const Stmt changed = hoister.run();
      if (!hoister.loads.empty()) {
        result.pop_back();
        const Effects effects = effects_of(hoister.loads);
        const auto holds_back = [&](const Stmt& earlier) {
          return conflict(effects_of(earlier), effects) || call_of(earlier, Op::assume) || has_op({earlier}, Op::check);
        };
        result.insert(std::find_if(result.rbegin(), result.rend(), holds_back).base(), hoister.loads.begin(),
                      hoister.loads.end());
        result.push_back(changed);
      }
    }
    known.learn(stmt);
  }
  return result;
}

}  // namespace tw::cuda
