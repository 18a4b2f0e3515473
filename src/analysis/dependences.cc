#include "analysis/dependences.h"

#include <algorithm>

#include "ir/visit.h"

namespace tw {
namespace {

constexpr int8_t unanswered = -1;

// An axis whose start is not a constant counts as a whole.
std::vector<Interval> box_of(const Expr& access) {
  if (access->buffer->base || access->type.lanes > 1) return {};
  const Exprs starts = first_element(access);
  std::vector<Interval> box(starts.size());
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    const std::optional<int64_t> start = as_int(starts[axis]);
    const std::optional<int64_t> extent = access->op == Op::region ? as_int(region_extents(access)[axis]) : 1;
    if (start && extent) box[axis] = {*start, *start + *extent - 1};
  }
  return box;
}

// Printing, checks and random numbers have a state that no operand names.
bool has_hidden_state(const Expr& call) {
  const OpInfo& row = info(call->op);
  const auto names_memory = [](const Operand& operand) {
    return operand.access != Access::none && !operand.may_be_scalar;
  };
  return row.effect == Effect::thread && !row.droppable && std::ranges::none_of(row.operands, names_memory);
}

// Such a loop's barriers and waits concern only its own buffers.
Block without_self_ordered_loops(const Block& block) {
  return rewrite(block, [](const Stmt& stmt) {
    return stmt.as<For>() != nullptr && attrs_of(stmt).flag(attr::self_ordered) ? std::optional(Block{}) : std::nullopt;
  });
}

}  // namespace

DependenceGraph::DependenceGraph(std::vector<Block> nodes, const gpu::Addresses& addresses)
    : addresses_(&addresses), answers_(nodes.size()) {
  for (Block& statements : nodes) {
    Node& node = nodes_.emplace_back(Node{{}, effects_of(statements)});
    if (node.effects.syncs) node.effects.syncs = effects_of(without_self_ordered_loops(statements)).syncs;
    node.effects.opaque |= contains_expr(statements, [](const Expr& call) { return has_hidden_state(call); });
    walk_accesses(statements, [&](const Expr& access, Access, Op by) {
      // Any other op names only the first of the elements that it touches.
      const Box box = by == Op::load || info(by).effect == Effect::tile ? box_of(access) : Box();
      Box& hull = node.boxes.try_emplace(storage(access->buffer), box).first->second;
      if (box.size() != hull.size()) hull.clear();
      for (size_t axis = 0; axis < hull.size(); ++axis)
        hull[axis] = {std::min(hull[axis].low, box[axis].low), std::max(hull[axis].high, box[axis].high)};
    });
    node.statements = std::move(statements);
  }
}

bool DependenceGraph::writes_what_it_touches(const Node& writer, const Node& other, const BufferSet& ignored) const {
  const auto may_alias = [&](const Buffer& buffer) { return addresses_->may_overlap(buffer); };
  const auto is_shared = [](const Buffer& buffer) { return buffer->scope == Scope::shared; };
  const auto is_raw_tile = [&](const Buffer& buffer) { return is_shared(buffer) && addresses_->is_raw(buffer); };
  const auto touches_any = [&](const auto& test) {
    return std::ranges::any_of(other.effects.reads, test) || std::ranges::any_of(other.effects.writes, test);
  };
  return std::ranges::any_of(writer.effects.writes, [&](const Buffer& buffer) {
    if (may_alias(buffer) && touches_any(may_alias)) return true;
    // A tile over a pointer may be any of the others.
    if (is_shared(buffer) && (is_raw_tile(buffer) ? touches_any(is_shared) : touches_any(is_raw_tile))) return true;
    if (!other.effects.touches(buffer) || ignored.has(buffer)) return false;
    const auto mine = writer.boxes.find(buffer), theirs = other.boxes.find(buffer);
    if (mine == writer.boxes.end() || theirs == other.boxes.end()) return true;
    for (size_t axis = 0; axis < std::min(mine->second.size(), theirs->second.size()); ++axis) {
      const Interval a = mine->second[axis], b = theirs->second[axis];
      if (a.high < b.low || b.high < a.low) return false;
    }
    return true;
  });
}

bool DependenceGraph::depends_apart_from(int a, int b, const BufferSet& buffers) const {
  const Node &first = nodes_[a], &second = nodes_[b];
  const auto binds_for = [](const Node& binder, const Node& user) {
    return std::ranges::find_first_of(binder.effects.defines, user.effects.needs) != binder.effects.defines.end();
  };
  return is_fence(a) || is_fence(b) || binds_for(first, second) || binds_for(second, first) ||
         writes_what_it_touches(first, second, buffers) || writes_what_it_touches(second, first, buffers);
}

bool DependenceGraph::depends(int a, int b) const {
  std::vector<int8_t>& row = answers_[a];
  row.resize(nodes_.size(), unanswered);
  if (row[b] == unanswered) row[b] = depends_apart_from(a, b, {}) ? 1 : 0;
  return row[b] != 0;
}

}  // namespace tw
