#include "passes/in_place_arguments.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/effects.h"
#include "ir/visit.h"
#include "passes/lower/expand_tiles.h"

namespace tw {
namespace {

constexpr int64_t longest_inlined = 200;  // nodes

Block inline_names(const Block& block, Substitution& values) {
  Block result;
  for (const Stmt& stmt : block) {
    const Stmt plain = map_operands(stmt, [&](const Expr& operand) { return substitute(operand, values); });
    const auto* let = plain.as<Let>();
    if (let != nullptr && let->value->tree_size <= longest_inlined && is_stable(let->value)) {
      values[let->var] = let->value;
    } else {
      result.push_back(map_blocks(plain, [&](const Block& inner) { return inline_names(inner, values); }));
    }
  }
  return result;
}

Expr row_major(const Exprs& indices, const Exprs& extents) {
  Expr number = make_int(0);
  for (size_t axis = 0; axis < extents.size(); ++axis) number = number * extents[axis] + indices[axis];
  return number;
}

Expr count_of(const Exprs& extents) {
  Expr count = make_int(1);
  for (const Expr& extent : extents) count = count * extent;
  return count;
}

struct Index {
  Expr var, extent;
};

// Whether different values of the variables always give different elements.
bool is_injective(const Exprs& element, const std::vector<Index>& indices, const Analyzer& known) {
  Exprs vars;
  for (const Index& index : indices) vars.push_back(index.var);
  const auto last = [&](size_t i) { return static_cast<double>(known.range(indices[i].extent).high) - 1; };
  std::vector<bool> is_told(vars.size());
  for (const Expr& position : element) {
    const std::optional<Analyzer::Affine> form = known.affine(position, vars);
    if (!form) return false;
    std::vector<std::pair<int64_t, size_t>> digits;
    for (size_t i = 0; i < vars.size(); ++i) {
      if (form->coefficients[i] != 0 && last(i) > 0) digits.emplace_back(std::abs(form->coefficients[i]), i);
    }
    std::ranges::sort(digits);
    double reach = 0;
    for (const auto& [step, i] : digits) {
      if (static_cast<double>(step) <= reach) return false;
      reach += static_cast<double>(step) * last(i);
      is_told[i] = true;
    }
  }
  for (size_t i = 0; i < vars.size(); ++i) {
    if (!is_told[i] && last(i) > 0) return false;
  }
  return true;
}

class Prover {
 public:
  Prover(const Kernel& kernel, Analyzer known, Buffer written, Buffer other)
      : kernel_(kernel), known_(std::move(known)), written_(std::move(written)), other_(std::move(other)) {}

  bool prove() {
    Path path;
    visit(kernel_.body, {}, path);
    if (!holds_ || !first_) return false;
    std::vector<Index> indices = first_->loops;
    for (size_t axis = 0; axis < 3; ++axis) {
      indices.push_back({kernel_.block_vars[axis], kernel_.grid[axis]});
      if (axis > 0 || !first_->is_parallel)
        indices.push_back({kernel_.thread_vars[axis], make_int(kernel_.threads[axis])});
    }
    for (size_t i = 0; i < first_->extents.size(); ++i) indices.push_back({lanes_[i], first_->extents[i]});
    const auto is_clear = [&](const Expr& position) { return is_stable(position) && !uses_any(position, names_); };
    // A tile that is used in another way may have copies in several threads, which load at different times.
    const auto is_elementwise = [&](const Buffer& tile) {
      return tile->scope == Scope::local || std::ranges::all_of(tile_uses_[tile], [&](const Expr& count) {
               return count && same(count, count_of(first_->extents));
             });
    };
    return std::ranges::all_of(element_, is_clear) && std::ranges::all_of(derived_buffers_, is_elementwise) &&
           is_injective(element_, indices, known_);
  }

 private:
  struct Place {
    std::vector<Index> loops;  // serial ones
    bool is_parallel = false, is_in_while = false, is_under_derived = false;
    Exprs extents;       // of the Parallel loop, but for those of 1
    Substitution lanes;  // its variables, under names that all such loops share
    const StmtNode* parallel = nullptr;
  };
  // What may have happened to the element so far.
  struct Path {
    bool is_loaded = false, is_stored = false;
  };

  void visit(const Block& block, const Place& place, Path& path) {
    for (const Stmt& stmt : block) {
      bool is_derived = place.is_under_derived;
      for_each_operand(stmt, [&](const Expr& operand) {
        is_derived |= contains(operand, [&](const Expr& part) {
          return part->buffer ? storage(part->buffer) == other_ || derived_buffers_.has(part->buffer)
                              : derived_.contains(part);
        });
      });
      for_each_access(stmt,
                      [&](const Expr& access, Access how, Op by) { note(access, how, by, is_derived, place, path); });
      if (const auto* let = stmt.as<Let>()) {
        names_.push_back(let->var);
        if (is_derived) derived_.insert(let->var);
      }
      Place inner = place;
      inner.is_under_derived = is_derived;
      inner.is_in_while |= stmt.as<While>() != nullptr;
      if (const auto* loop = stmt.as<For>()) inner.loops.push_back({loop->var, loop->extent});
      if (const auto* loop = stmt.as<Parallel>()) enter(stmt, *loop, inner);
      const Path before = path;
      for_each_block(stmt, [&](const Block& body) {
        Path taken = before;
        visit(body, inner, taken);
        path = {path.is_loaded || taken.is_loaded, path.is_stored || taken.is_stored};
      });
    }
  }

  void enter(const Stmt& stmt, const Parallel& loop, Place& place) {
    place.is_parallel = true;
    place.parallel = stmt.get();
    for (size_t i = 0; i < loop.vars.size(); ++i) {
      const size_t number = place.extents.size();
      if (lanes_.size() == number) lanes_.push_back(make_var("lane"));
      const bool is_single = is_int(loop.extents[i], 1);
      place.lanes[loop.vars[i]] = make_cast(loop.vars[i]->type, is_single ? make_int(0) : lanes_[number]);
      if (!is_single) place.extents.push_back(known_.simplify(loop.extents[i]));
    }
  }

  void note(const Expr& access, Access how, Op by, bool is_derived, const Place& place, Path& path) {
    const Buffer& buffer = access->buffer;
    const bool is_plain = by == Op::load && access->type == buffer->type;
    if (buffer->scope != Scope::global) {
      if (writes(how) && is_derived) derived_buffers_.add(buffer);
      if (by == Op::gemm && writes(how)) return;  // an accumulator's elements stay apart
      const bool is_own = is_plain && !buffer->base && place.is_parallel &&
                          known_.proves(equal(row_major(substitute(access->args, place.lanes), buffer->shape),
                                              row_major(lanes_, place.extents)));
      tile_uses_[storage(buffer)].push_back(is_own ? count_of(place.extents) : Expr());
      return;
    }
    // For a second use of a value, a compiler may load it again, after the store has replaced it.
    if (storage(buffer) != written_ && storage(buffer) != other_) {
      holds_ &= !writes(how) || !is_derived;
      return;
    }
    holds_ &= !path.is_stored;
    const Exprs element = known_.simplify(substitute(access->args, place.lanes));
    if (!first_) first_ = place, element_ = element, seen_as_ = buffer;
    if (buffer->base || seen_as_->base)
      holds_ &= same(buffer->shape, seen_as_->shape) && buffer->type.total_bits() == seen_as_->type.total_bits();
    holds_ &= is_plain && !place.is_in_while && same(element, element_) && same(place.extents, first_->extents) &&
              place.is_parallel == first_->is_parallel &&
              std::ranges::equal(place.loops, first_->loops, {}, &Index::var, &Index::var);
    if (storage(buffer) == other_) {
      holds_ &= !writes(how) && loaded_in_.value_or(place.parallel) == place.parallel;
      path.is_loaded = true;
      loaded_in_ = place.parallel;
    } else if (writes(how)) {
      holds_ &= is_derived || !path.is_loaded;
      path.is_stored = true;
    }
  }

  const Kernel& kernel_;
  Analyzer known_;
  Buffer written_, other_;
  bool holds_ = true;
  Exprs lanes_, names_;
  std::optional<Place> first_;  // of the first access to either tensor
  Exprs element_;               // that it reaches
  Buffer seen_as_;              // the tensor or the view that it names
  std::optional<const StmtNode*> loaded_in_;
  std::unordered_set<Expr> derived_;  // from a load of `other_`
  BufferSet derived_buffers_;
  // The length of each loop whose n-th iteration takes the n-th element of a tile; null for any other use.
  std::unordered_map<Buffer, Exprs> tile_uses_;
};

}  // namespace

Function with_plain_accesses(const Function& fn) {
  Function result =
      rewrite_with_facts(fn, [](const Stmt& stmt, const Analyzer& known) { return expand_tile_op(stmt, known); });
  Substitution values;
  result.body = inline_names(result.body, values);
  if (any_stmt(result.body, [](const Stmt& stmt) { return stmt.as<Kernel>() != nullptr; })) return result;
  Kernel kernel{.body = std::move(result.body)};
  for (size_t axis = 0; axis < 3; ++axis) {
    kernel.block_vars[axis] = make_var("block");
    kernel.thread_vars[axis] = make_var("thread");
    kernel.grid[axis] = make_int(1);
  }
  result.body = {make_stmt(fn.span, std::move(kernel))};
  return result;
}

bool is_elementwise_in_place(const Stmt& kernel, const Analyzer& known, const Buffer& written, const Buffer& other) {
  const Kernel& body = *kernel.as<Kernel>();
  return Prover(body, known.inside(kernel, body.body), written, other).prove();
}

}  // namespace tw
