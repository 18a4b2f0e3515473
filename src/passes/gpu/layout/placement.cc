#include "passes/gpu/layout/placement.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "analysis/addressing.h"
#include "ir/visit.h"
#include "layout/coalesced.h"
#include "layout/user_map.h"

namespace tw::gpu {
namespace {

constexpr int64_t most_enumerated = int64_t{1} << 16;

void collect(const Block& block, FragmentUse around, std::vector<FragmentUse>& uses) {
  for (const Stmt& stmt : block) {
    for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
      if (access->buffer->scope != Scope::fragment || by == Op::pin_registers) return;
      FragmentUse use = around;
      use.buffer = access->buffer;
      use.indices = first_element(access);
      use.writes = writes(how);
      use.is_partial = by == Op::reducer_update;
      uses.push_back(std::move(use));
    });
    for_each_block(stmt, [&](const Block& inner) {
      FragmentUse inside = around;
      if (const auto* branch = stmt.as<If>()) {
        inside.conditions.push_back(&inner == &branch->then ? branch->condition : logical_not(branch->condition));
      } else if (const auto* loop = stmt.as<For>(); loop != nullptr && as_int(loop->extent)) {
        inside.serial_loops.push_back({loop->var, 0, *as_int(loop->extent)});
      }
      collect(inner, inside, uses);
    });
  }
}

// Whether a value may differ from one iteration to the next for reasons other than the loop's variables.
bool is_computed_inside(const Expr& expr, const Parallel& loop) {
  return contains(expr, [](const Expr& part) { return part->buffer || info(part->op).effect != Effect::pure; }) ||
         any_stmt(loop.body, [&](const Stmt& stmt) {
           const auto* let = stmt.as<Let>();
           const auto* inner = stmt.as<For>();
           return (let != nullptr && uses(expr, let->var)) || (inner != nullptr && uses(expr, inner->var));
         });
}

// Solves `index` = `position` for the variables in it, largest step first, adding to `values` and `condition`.
bool solve(const Analyzer::Affine& index, const Expr& position, const Parallel& loop, Substitution& values,
           Expr& condition) {
  const Ints extents = *as_ints(loop.extents);
  std::vector<size_t> order;
  Expr rest = position - index.rest;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (index.coefficients[i] == 0 || extents[i] == 1) continue;
    order.push_back(i);
    if (index.coefficients[i] < 0) rest = rest - index.coefficients[i] * (extents[i] - 1);
  }
  std::ranges::sort(order, std::greater(), [&](size_t i) { return std::abs(index.coefficients[i]); });
  int64_t room = Interval().high;
  for (const size_t i : order) {
    const int64_t step = std::abs(index.coefficients[i]);
    if (step * (extents[i] - 1) >= room || values.contains(loop.vars[i])) return false;
    room = std::min(step, room - step * (extents[i] - 1));
    const Expr count = rest / step;
    values[loop.vars[i]] = make_cast(loop.vars[i]->type, index.coefficients[i] < 0 ? extents[i] - 1 - count : count);
    condition = logical_and(condition, ThreadRange{0, extents[i]}.has(count));
    rest = rest % step;
  }
  condition = logical_and(condition, equal(rest, 0));
  return true;
}

// How far past its start an index reaches; 0 if it counts down.
int64_t run_length(const Analyzer::Affine& index, const Parallel& loop) {
  int64_t length = 1;
  for (size_t i = 0; i < loop.vars.size(); ++i) {
    if (index.coefficients[i] < 0) return 0;
    length += index.coefficients[i] * (*as_int(loop.extents[i]) - 1);
  }
  return length;
}

// A variable that the fragment's indices leave out. Threads that hold copies can share it, unless they all must write.
void add_free_axis(Fragment& layout, int64_t extent, bool share) {
  const int axis = static_cast<int>(layout.shape.size());
  layout.shape.push_back(extent);
  int64_t covered = 1;
  Digits digits;
  for (const Digit& digit : layout.thread) {
    const int64_t part = share && digit.axis == Digit::replicates ? std::gcd(digit.extent, extent / covered) : 1;
    digits.push_back({part, axis, covered});
    digits.push_back({digit.extent / part, digit.axis, digit.stride});
    covered *= part;
  }
  layout.thread = digits;
  layout.reg.push_back({extent / covered, axis, covered});
}

// Whether an iteration that does anything makes all the accesses in `body`.
bool is_all_or_nothing(const Block& body) {
  const auto* guard = body.empty() ? nullptr : body.back().as<If>();
  const auto is_binding = [](const Stmt& stmt) { return stmt.as<Let>() != nullptr; };
  const auto skips = [](const Expr& part) {
    const bool chooses = part->op == Op::select || part->op == Op::logical_and || part->op == Op::logical_or;
    return chooses &&
           contains(part, [](const Expr& inner) { return inner->buffer && inner->buffer->scope == Scope::fragment; });
  };
  if (contains_expr(body, skips)) return false;
  if (guard != nullptr && guard->otherwise.empty() && std::all_of(body.begin(), body.end() - 1, is_binding))
    return is_all_or_nothing(guard->then);
  return !any_stmt(body, [](const Stmt& stmt) { return stmt.as<If>() != nullptr; });
}

// Walking a fragment's elements leaves out the iterations whose index lies beyond it, as `f[j + 1] if j < last else 0`
// has one.
bool reaches_every_iteration(const Parallel& loop, const FragmentUse& use, Analyzer known) {
  for (size_t i = 0; i < loop.vars.size(); ++i) known.bind_range(loop.vars[i], loop.extents[i]);
  for (size_t axis = 0; axis < use.indices.size(); ++axis) {
    const Expr& index = use.indices[axis];
    if (!known.proves(logical_and(less_equal(0, index), less(index, use.buffer->shape[axis]))))
      return is_all_or_nothing(loop.body);
  }
  return true;
}

std::optional<Placement> follow_affine(const Parallel& loop, const FragmentUse& use, Fragment layout,
                                       const Analyzer& known) {
  Parallel result{.attrs = loop.attrs};
  Substitution values;
  Expr condition = make_bool(true);
  Analyzer inside = known;
  const auto add_axis = [&](const std::string& name, int64_t extent) {
    result.extents.push_back(make_int(extent));
    inside.bind_range(result.vars.emplace_back(make_var(name)), result.extents.back());
    return result.vars.back();
  };
  for (int axis = 0; axis < std::ssize(use.indices); ++axis) {
    const Expr& index = use.indices[axis];
    if (!uses_any(index, loop.vars) && !layout.spreads(axis)) layout = layout.reduced(axis);
    std::optional<Analyzer::Affine> affine = known.affine(index, loop.vars);
    // A run that starts at a multiple of its length needs only the layout of the first such run.
    if (const int64_t length = affine ? run_length(*affine, loop) : 0;
        length > 1 && known.divisible(affine->rest, length)) {
      if (std::optional<Fragment> run = length < layout.shape[axis] ? layout.prefix(axis, length) : std::nullopt) {
        layout = *std::move(run);
        affine->rest = make_int(0);
      }
    }
    const Expr position = add_axis(index->op == Op::var ? index->text : "element", layout.shape[axis]);
    if (layout.shape[axis] == 1 && !uses_any(index, loop.vars)) continue;

    if (!affine || is_computed_inside(affine->rest, loop) || !solve(*affine, position, loop, values, condition)) {
      return std::nullopt;
    }
  }
  for (size_t i = loop.vars.size(); i-- > 0;) {
    if (values.contains(loop.vars[i])) continue;
    const int64_t extent = *as_int(loop.extents[i]);
    values[loop.vars[i]] = extent == 1 ? make_int(0, loop.vars[i]->type)
                                       : make_cast(loop.vars[i]->type, add_axis(loop.vars[i]->text, extent));
    if (extent > 1) add_free_axis(layout, extent, !use.writes || use.is_partial);
  }
  if (!reaches_every_iteration(loop, use, known)) return std::nullopt;
  for (auto& [var, value] : values) value = inside.simplify(value);
  result.body = guarded(loop.body.front().span(), inside.simplify(condition), substitute(loop.body, values));
  return Placement{std::move(result), layout.normalized()};
}

// The element that `use` names in an iteration, serial loops included. Values from outside the loop count as zero.
class IndexFunction {
 public:
  IndexFunction(const Parallel& loop, const FragmentUse& use) : vars_(loop.vars), extents_(*as_ints(loop.extents)) {
    for (const Domain& inner : use.serial_loops) {
      if (std::ranges::none_of(use.indices, [&](const Expr& index) { return uses(index, inner.var); })) continue;
      vars_.push_back(inner.var);
      extents_.push_back(inner.count);
    }
    for (const Expr& index : use.indices) {
      indices_.push_back(rewrite(index, [&](const Expr& part) {
        return part->op == Op::var && std::ranges::count(vars_, part) == 0 ? make_constant(0, part->type) : part;
      }));
    }
  }

  bool is_known() const {
    return std::ranges::all_of(indices_, [&](const Expr& index) { return depends_only_on(index, vars_); });
  }
  const Ints& extents() const { return extents_; }
  Ints operator()(Ints iteration) const {
    iteration.resize(vars_.size());
    Ints element;
    for (const Expr& index : indices_) element.push_back(evaluate_at(index, vars_, iteration).value_or(0));
    return element;
  }

 private:
  Exprs vars_, indices_;
  Ints extents_;
};

// Register digits that step along no axis of `shape` are dropped.
std::optional<Fragment> from_digits(const Ints& shape, const std::optional<Digits>& thread,
                                    const std::optional<Digits>& reg, int64_t first_thread) {
  if (!thread || !reg) return std::nullopt;
  const auto is_outside = [&](const Digit& digit) { return digit.axis >= std::ssize(shape); };
  if (std::ranges::any_of(*thread, is_outside)) return std::nullopt;
  Fragment result{shape, *thread, *reg, first_thread};
  std::erase_if(result.reg, [&](const Digit& digit) { return digit.axis == Digit::replicates || is_outside(digit); });
  return result.completed();
}

// For indices such as [i // 2, i % 2 * 32 + j]: looks up, for each element, the first iteration that names it.
std::optional<Placement> follow_table(const Parallel& loop, const FragmentUse& use, const Fragment& layout) {
  const IndexFunction element_of(loop, use);
  const Ints& extents = element_of.extents();
  if (!element_of.is_known() || product(extents) > most_enumerated) return std::nullopt;
  std::map<Ints, Ints> iteration_of;
  Ints iteration(extents.size());
  for (int64_t number = 0; number < product(extents); ++number) {
    int64_t rest = number;
    for (size_t axis = extents.size(); axis-- > 0; rest /= extents[axis]) iteration[axis] = rest % extents[axis];
    iteration_of.emplace(element_of(iteration), iteration);
  }
  if (std::ssize(iteration_of) != product(extents)) return std::nullopt;
  const auto at = [&](int64_t thread, int64_t slot) {
    const auto found = iteration_of.find(layout.element(layout.first_thread + thread, slot));
    return found == iteration_of.end() ? Ints(extents.size(), 0) : found->second;
  };
  const std::optional<Fragment> result = from_digits(
      *as_ints(loop.extents), fit_digits(layout.threads().count, [&](int64_t thread) { return at(thread, 0); }),
      fit_digits(layout.registers(), [&](int64_t slot) { return at(0, slot); }), layout.first_thread);
  return result ? std::optional(Placement{loop, *result}) : std::nullopt;
}

// Whether runs of many iterations share one element, as they do a scale.
bool is_broadcast(const Exprs& element, const Parallel& loop, const Analyzer& known) {
  constexpr int64_t run = 16;
  const Exprs indices = known.simplify(element);
  for (size_t axis = 0; axis < loop.vars.size(); ++axis) {
    if (*as_int(loop.extents[axis]) >= run && is_constant_in_runs(indices, loop.vars[axis], run, known)) return true;
  }
  return false;
}

}  // namespace

std::vector<FragmentUse> fragment_uses(const Block& body) {
  std::vector<FragmentUse> uses;
  collect(body, {}, uses);
  return uses;
}

bool covers(const Parallel& loop, const FragmentUse& use) {
  for (size_t i = 0; i < loop.vars.size(); ++i) {
    const auto mentions = [&](const Expr& index) { return uses(index, loop.vars[i]); };
    if (!is_int(loop.extents[i], 1) && std::ranges::none_of(use.indices, mentions)) return false;
  }
  return true;
}

std::optional<Placement> follow_fragment(const Parallel& loop, const FragmentUse& use, const Fragment& layout,
                                         const Analyzer& known) {
  if (same(use.indices, loop.vars) && same(use.buffer->shape, loop.extents)) return Placement{loop, layout};
  if (std::optional<Placement> placement = follow_affine(loop, use, layout, known)) return placement;
  return follow_table(loop, use, layout);
}

Placement follow_memory(const Parallel& loop, ThreadRange threads, const Analyzer& known, const LayoutWishes& wishes) {
  // The access that matters most says which variable walks along memory, and how many elements make 16 bytes.
  Ints shape = *as_ints(loop.extents);
  const int last = static_cast<int>(shape.size()) - 1;
  int fast = last;
  CoalescingHints hints{.row_threads = wishes.row_threads > 0 ? wishes.row_threads : threads.count};
  std::array<int, 3> best{};
  Ints along_shared_rows;
  walk_accesses(loop.body, [&](const Expr& access, Access how, Op) {
    const Exprs element = first_element(access);
    const Buffer& buffer = access->buffer;
    const auto affine = element.empty() ? std::nullopt : known.affine(element.back(), loop.vars);
    if (!affine || buffer->scope == Scope::local) return;
    const int importance = buffer->scope == Scope::global   ? (is_broadcast(element, loop, known) ? 2 : 4)
                           : buffer->scope == Scope::shared ? 3
                                                            : 1;
    for (int axis = 0; axis <= last; ++axis) {
      const int mentioned =
          static_cast<int>(std::ranges::count_if(loop.vars, [&](const Expr& var) { return uses(access, var); }));
      const std::array<int, 3> weight{importance * 16 + mentioned, buffer->type.total_bits(), writes(how) ? 1 : 0};
      if (affine->coefficients[axis] != 1 || shape[axis] == 1) continue;
      if (buffer->scope == Scope::shared && mentioned > 1) along_shared_rows.push_back(axis);
      if (weight <= best) continue;
      best = weight;
      fast = axis;
      hints.vector = std::max(128 / buffer->type.total_bits(), 1);
      // Elements side by side that cannot be one access would only spread a warp over more cache lines.
      if (buffer->scope != Scope::global || buffer->type.bits < 8) continue;
      hints.vector =
          std::gcd(hints.vector, known.divisor(substitute(element_offset(buffer, element),
                                                          {{loop.vars[axis], make_int(0, loop.vars[axis]->type)}})));
    }
  });
  // A loop that transposes walks down the columns of its shared tile.
  if (std::ranges::count(along_shared_rows, fast) < std::ssize(along_shared_rows)) hints.most_row_threads = 4;
  hints.vector = loop.attrs.integer(attr::coalesced_width, hints.vector);
  if (loop.attrs.flag(attr::async))
    hints.least_vector = hints.vector;  // cp.async moves no fewer than 4 bytes, and 16 best
  for (int axis = 0; axis <= last; ++axis) {
    const bool is_wished = std::ranges::count(wishes.in_thread, loop.vars[axis]) != 0;
    if (is_wished && shape[axis] > 0 && product(shape) / shape[axis] >= threads.count) shape[axis] = 1;
  }
  if (last >= 0) std::swap(shape[fast], shape[last]);
  Fragment layout = coalesced_fragment(shape, threads, hints);
  layout.shape = *as_ints(loop.extents);
  for (Digits* digits : {&layout.thread, &layout.reg}) {
    for (Digit& digit : *digits) digit.axis = digit.axis == last ? fast : digit.axis == fast ? last : digit.axis;
  }
  return {loop, *layout.completed()};
}

std::optional<Placement> follow_user(const Parallel& loop, ThreadRange threads) {
  const std::optional<Fragment> layout =
      loop.map ? fragment_from_map(loop.map, *as_ints(loop.extents), threads) : std::nullopt;
  return layout ? std::optional(Placement{loop, *layout}) : std::nullopt;
}

std::optional<Fragment> follow_loop(const Placement& placement, const FragmentUse& use) {
  const Fragment& layout = placement.layout;
  if (same(use.indices, placement.loop.vars) && same(use.buffer->shape, placement.loop.extents)) return layout;
  const IndexFunction element_of(placement.loop, use);
  if (!element_of.is_known()) return std::nullopt;
  const auto thread = fit_digits(layout.threads().count, [&](int64_t number) {
    return element_of(layout.element(layout.first_thread + number, 0));
  });
  std::optional<Digits> reg = fit_digits(
      layout.registers(), [&](int64_t slot) { return element_of(layout.element(layout.first_thread, slot)); });
  for (size_t axis = layout.shape.size(); reg && axis < element_of.extents().size(); ++axis) {
    const std::optional<Digits> serial = fit_digits(element_of.extents()[axis], [&](int64_t step) {
      Ints iteration(axis, 0);
      iteration.push_back(step);
      return element_of(iteration);
    });
    if (!serial) return std::nullopt;
    reg->insert(reg->begin(), serial->begin(), serial->end());
  }
  return from_digits(static_shape(use.buffer), thread, reg, layout.first_thread);
}

bool is_local(const Placement& placement, const FragmentUse& use, const Fragment& layout, const Expr& thread,
              const Analyzer& known) {
  const Fragment& iterations = placement.layout;
  if (layout == iterations && same(use.indices, placement.loop.vars)) return true;
  if (use.writes && !use.is_partial && !layout.copies_agree_in(iterations)) return false;

  const Expr slot = make_var("slot");
  const Exprs iteration = iterations.element(thread, slot);
  Substitution values;
  for (size_t i = 0; i < iteration.size(); ++i) values[placement.loop.vars[i]] = iteration[i];
  std::vector<Domain> domains = use.serial_loops;
  domains.push_back({slot, 0, iterations.registers()});
  Analyzer inside = known;
  for (const Domain& domain : domains) inside.bind_range(domain.var, make_int(domain.count));
  inside.assume(iterations.threads().has(thread));
  domains.push_back({thread, iterations.first_thread, iterations.threads().count});

  const Expr claim = inside.simplify(layout.owns(thread, substitute(use.indices, values)));
  if (is_int(claim, 1)) return true;
  Exprs vars;
  for (const Domain& domain : domains) vars.push_back(domain.var);
  Expr premise = iterations.in_shape(iteration);
  for (const Expr& condition : use.conditions) {
    for (const Expr& part : conjuncts(inside.simplify(substitute(condition, values)))) {
      if (depends_only_on(part, vars)) premise = logical_and(premise, part);
    }
  }
  return holds_everywhere(claim, premise, domains);
}

}  // namespace tw::gpu
