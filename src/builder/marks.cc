// A front end builds expressions first and statements later, so a load may be used long after it was written:
//
//   old = [v[0], v[1]]        two loads in a Python list, and no statement yet
//   v[0] = old[0] + old[1]
//   v[1] = old[0] - old[1]    means the v[0] of the first line
//
// The front end takes a mark with each such expression. If memory may have changed by the time of a use, the builder
// inserts a Let at the mark, and the use gets its variable. Otherwise the expression is used as it is.
#include <algorithm>
#include <utility>

#include "builder/builder.h"
#include "ir/text.h"
#include "support/error.h"

namespace tw::build {

std::optional<size_t> Builder::mark(const Expr& value) {
  if (is_stable(value) || value->type.is_none()) return std::nullopt;
  if (value->op == Op::region && std::ranges::all_of(value->args, is_stable)) return std::nullopt;
  const Mark now{frames_.back().number, frames_.back().block.size(), changes_, span_};
  if (marks_.empty() || marks_.back().frame != now.frame || marks_.back().position != now.position ||
      marks_.back().changes != now.changes) {
    marks_.push_back(now);
  }
  return marks_.size() - 1;
}

Expr Builder::as_of(size_t mark, const Expr& value, bool is_place) {
  Mark then = marks_.at(mark);
  if (then.changes == changes_) return value;
  if (is_place ? std::ranges::all_of(value->args, is_stable) : is_stable(value)) return value;
  auto depth = static_cast<size_t>(std::ranges::find(frames_, then.frame, &Frame::number) - frames_.begin());
  if (depth == frames_.size()) {
    throw UserError(span_, "{} is used after the end of the block that read it", value)
        .hint("to carry a value out of a block, store it in a T.alloc_var");
  }
  // The host cannot read a tensor. A kernel can, as it starts, if nothing has run since.
  const auto is_kernel = [](const Frame& frame) { return std::holds_alternative<Kernel>(frame.node.data); };
  const auto reads_tensor = [](const Expr& part) {
    return part->op == Op::load && part->buffer->scope != Scope::local;
  };
  const auto launch = std::find_if(frames_.begin() + static_cast<ptrdiff_t>(depth) + 1, frames_.end(), is_kernel);
  if (launch != frames_.end() && launch->changes_before == then.changes && contains(value, reads_tensor)) {
    depth = launch - frames_.begin();
    then.position = 0;
  }
  // The statements are built in a frame of their own, and then moved.
  const int64_t changes = changes_;
  frames_.push_back({.node = {If{make_bool(true)}, span_}, .known = frames_[depth].known});
  Expr result = is_place ? fix_indices(value) : snapshot(value);
  const Frame built = std::move(frames_.back());
  frames_.pop_back();
  changes_ = changes;
  Frame& frame = frames_[depth];
  for (const Stmt& stmt : built.block) frame.insertions.emplace(then.position, Stmt(StmtNode{stmt->data, then.span}));
  frame.names.insert(frame.names.end(), built.names.begin(), built.names.end());
  return result;
}

void Builder::apply_insertions(Frame& frame) {
  if (frame.insertions.empty()) return;
  Block merged;
  auto next = frame.insertions.begin();
  for (size_t position = 0; position <= frame.block.size(); ++position) {
    for (; next != frame.insertions.end() && next->first == position; ++next) merged.push_back(next->second);
    if (position < frame.block.size()) merged.push_back(frame.block[position]);
  }
  frame.block = std::move(merged);
  frame.insertions.clear();
}

// One call in the source must be one atomic or one draw. Within a statement, sharing.cc sees to that.
void Builder::check_evaluated_once(const Stmt& stmt) {
  Exprs calls;
  for_each_operand(stmt, [&](const Expr& operand) {
    if (!has_effects(operand)) return;
    walk(operand, [&](const Expr& part) {
      if (part->op == Op::atomic || part->op == Op::rng_next) calls.push_back(part);
    });
  });
  for (const Expr& call : calls) {
    if (!evaluated_.contains(call)) continue;
    throw UserError(span_, "this {} is also part of an earlier statement, so it would happen twice",
                    call->op == Op::atomic ? "atomic" : "random number")
        .hint("assign its result to a name in the kernel or in a @T.macro, or pass it through T.bind");
  }
  evaluated_.insert(calls.begin(), calls.end());
}

}  // namespace tw::build
