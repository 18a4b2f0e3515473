#include "passes/threads/thread_rows.h"

#include <algorithm>

#include "analysis/threads.h"
#include "ir/visit.h"
#include "passes/temporaries.h"
#include "support/error.h"

namespace tw {
namespace {

// Whether two accesses in one iteration of the collective `stmt` may be of the same element.
bool may_meet(const Stmt& stmt, const Expr& a, const Expr& b) {
  if (a->buffer != b->buffer || a->op != Op::load || b->op != Op::load || a->type.lanes > 1 || b->type.lanes > 1)
    return true;
  Analyzer known;
  Substitution in_another_trip;
  walk({stmt}, [&](const Stmt& part) {
    if (const auto* loop = part.as<Parallel>()) known = known.inside(part, loop->body);
    const auto* loop = part.as<For>();
    if (loop == nullptr) return;
    const auto rename = [&](const Expr& var) { return in_another_trip[var] = make_var(var->text, var->type); };
    for (const Expr& var : {loop->var, rename(loop->var)}) {
      if (as_int(loop->extent)) known.bind_range(var, loop->extent);
    }
    walk(loop->body, [&](const Stmt& inner) {
      if (const auto* let = inner.as<Let>()) rename(let->var);
    });
  });
  const auto may_be_equal = [&](const Expr& first, const Expr& second) {
    return !is_stable(first) || !is_stable(second) ||
           !known.proves(logical_not(equal(first, substitute(second, in_another_trip))));
  };
  return std::ranges::equal(a->args, b->args, may_be_equal);
}

class Rows {
 public:
  Rows(const Kernel& kernel, const gpu::Addresses& addresses, RowRules rules)
      : kernel_(kernel), addresses_(addresses), rules_(rules), uniformity_(kernel) {
    walk(kernel.body, [&](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc == nullptr || alloc->buffer->base) return;
      if (alloc->attrs.flag(attr::per_row)) ours_.add(alloc->buffer);
      const bool differs = alloc->attrs.flag(attr::per_row) && uniformity_.contents(alloc->buffer).has(Dependence::row);
      if (differs || (alloc->buffer->scope == Scope::fragment && !rules.has_registers)) separate_.add(alloc->buffer);
    });
  }

  Block run() {
    Block body = kernel_.body;
    for (size_t known = SIZE_MAX; rules_.updates_once && known != separate_.size();) {
      known = separate_.size();
      body = rewrite_with_threads(kernel_.body, uniformity_, uniformity_.everyone(),
                                  [&](const Stmt& stmt, const Active& active) {
                                    return is_collective(stmt) ? std::optional(once(stmt, active)) : std::nullopt;
                                  });
    }
    const Expr count = make_int(uniformity_.everyone().rows.count());
    for (const Buffer& buffer : separate_) {
      const Replacements wider = with_views(body, buffer, [&](BufferNode& node) {
        if (!node.strides.empty()) node.strides.insert(node.strides.begin(), node.strides[0] * node.shape[0]);
        node.shape.insert(node.shape.begin(), count);
      });
      for (const auto& [old, replacement] : wider) body = with_leading_index(body, old, replacement, row_of(kernel_));
      body = replace_allocations(body, wider);
    }
    return body;
  }

 private:
  bool is_common(const Buffer& buffer) const {
    return (buffer->scope == Scope::shared || buffer->scope == Scope::global) && !separate_.has(buffer);
  }

  // Perhaps under another name.
  bool is_read(const Buffer& written, const Effects& effects) const {
    const auto may_overlap = [&](const Buffer& buffer) { return addresses_.may_overlap(buffer); };
    return effects.reads.has(written) || (may_overlap(written) && std::ranges::any_of(effects.reads, may_overlap));
  }

  // What a collective does to the memory that all rows see.
  struct Survey {
    Block repeated;  // statements that every row would run alike
    bool depends_on_row = false;
    BufferSet inner;  // allocated inside
  };

  void survey(const Block& block, const Active& active, const Effects& effects, bool by_row, Survey& found) const {
    for (const Stmt& stmt : block) {
      const bool differs = by_row || uniformity_.control(stmt, active).has(Dependence::row);
      found.depends_on_row |= differs;
      if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && !alloc->buffer->base)
        found.inner.add(alloc->buffer);
      bool repeats = false;
      for_each_access(stmt, [&](const Expr& access, Access how, Op) {
        const Buffer& buffer = access->buffer;
        repeats |= writes(how) && is_common(buffer) && (buffer->scope == Scope::shared || is_read(buffer, effects));
      });
      if (repeats && !differs) found.repeated.push_back(stmt);
      for_each_block(stmt, [&](const Block& inner) {
        survey(inner, uniformity_.inside(active, stmt, inner), effects, differs, found);
      });
    }
  }

  Block once(const Stmt& stmt, const Active& active) {
    if (active.rows.count() < 2) return {stmt};
    const Span span = stmt.span();
    const Effects effects = effects_of(stmt);
    Survey found;
    survey({stmt}, active, effects, false, found);
    const bool updates = std::ranges::any_of(effects_of(found.repeated).writes,
                                             [&](const Buffer& buffer) { return is_read(buffer, effects); });
    if (found.repeated.empty() || (active.guard.has(Dependence::row) && !updates)) return {stmt};

    bool writes_locals = false, writes_tiles = false;  // that each row needs for itself
    for (const Buffer& buffer : effects.writes) {
      if (is_common(buffer) || found.inner.has(buffer)) continue;
      (buffer->scope == Scope::local ? writes_locals : writes_tiles) = true;
    }
    const Buffer raced = read_by_other_rows(stmt, found.repeated);
    const bool is_skipped_whole = !found.depends_on_row && !writes_tiles && !effects.syncs && (!writes_locals || raced);
    if (raced && !is_skipped_whole && ours_.has(raced)) {
      separate_.add(raced);
      return {stmt};
    }
    if (raced && !is_skipped_whole) {
      throw UserError(span, "every row of threads needs the old values of {} in this loop, which also updates them",
                      raced->name)
          .hint("update {} in a T.Parallel of its own", raced->name);
    }
    Block out;
    const Expr is_first = equal(row_of(kernel_), first_row(out, span, active));
    const auto in_first_row = [&](const Stmt& part) {
      const bool is_leaf = part.as<Store>() != nullptr || part.as<Eval>() != nullptr;
      return is_leaf && std::ranges::count(found.repeated, part) != 0
                 ? std::optional(guarded(part.span(), is_first, {part}))
                 : std::nullopt;
    };
    append(out, is_skipped_whole ? guarded(span, is_first, {stmt}) : rewrite({stmt}, in_first_row));
    return out;
  }

  // A buffer of which one of the `repeated` statements stores an element that some other statement may load.
  Buffer read_by_other_rows(const Stmt& stmt, const Block& repeated) const {
    Exprs stored;
    walk_accesses(repeated, [&](const Expr& access, Access how, Op) {
      if (writes(how) && is_common(access->buffer)) stored.push_back(access);
    });
    Buffer found;
    walk({stmt}, [&](const Stmt& part) {
      const bool is_leaf = part.as<Store>() != nullptr || part.as<Eval>() != nullptr;
      if (is_leaf && std::ranges::count(repeated, part) != 0) return;
      for_each_access(part, [&](const Expr& access, Access how, Op) {
        const auto may_be_it = [&](const Expr& other) {
          const bool share_memory = storage(other->buffer) == storage(access->buffer) ||
                                    (addresses_.may_overlap(other->buffer) && addresses_.may_overlap(access->buffer));
          return share_memory && may_meet(stmt, other, access);
        };
        if (reads(how) && std::ranges::any_of(stored, may_be_it)) found = access->buffer;
      });
    });
    return found;
  }

  // Where only the running kernel knows which rows are here, they elect one.
  Expr first_row(Block& out, Span span, const Active& active) const {
    if (!active.guard.has(Dependence::row)) return make_int(active.rows.hull().first);
    const Expr word = add_variable(out, span, "first_row", make_int(INT32_MAX), Scope::shared);
    out.push_back(make_call(span, Op::atomic, {element_region(word->buffer, word->args), row_of(kernel_)},
                            {{attr::kind, "min"}}));
    Expr first = make_var("first");
    out.push_back(make_stmt(span, Let{first, word}));
    return first;
  }

  const Kernel& kernel_;
  const gpu::Addresses& addresses_;
  RowRules rules_;
  Uniformity uniformity_;
  BufferSet separate_;  // that get an axis for the row
  BufferSet ours_;      // that may get one
};

}  // namespace

Block separate_rows(const Kernel& kernel, const gpu::Addresses& addresses, RowRules rules) {
  return kernel.threads[1] * kernel.threads[2] == 1 ? kernel.body : Rows(kernel, addresses, rules).run();
}

}  // namespace tw
