// Writes the kernel that a user would have written by hand from a warp schedule: a branch for each role, with its own
// copy of the loops; a slot axis on the tiles of each pipeline; and a full and an empty mbarrier for each slot.
#include <algorithm>
#include <map>
#include <set>

#include "backends/cuda/passes.h"
#include "backends/cuda/roles/warp_schedule.h"
#include "backends/cuda/tensor/tiles.h"
#include "ir/verify.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

using namespace gpu;
using Role = WarpSchedule::Role;
using Pipeline = WarpSchedule::Pipeline;
using Step = WarpSchedule::Step;

bool is_declaration(const Stmt& stmt) { return stmt.as<Let>() != nullptr || stmt.as<Alloc>() != nullptr; }

// The statements of a scope, by label.
struct Labelled {
  std::map<std::string, Block> of;
  Block declarations;  // without a label; each role gets those that it needs

  explicit Labelled(const Block& block) { add(block, make_bool(true)); }

  void add(const Block& block, const Expr& condition) {
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      const auto* branch = stmt->as<If>();
      if (is_declaration(*stmt)) {
        declarations.push_back(*stmt);
      } else if (branch != nullptr && has_op({*stmt}, Op::label)) {
        add(branch->then, logical_and(condition, branch->condition));
        add(branch->otherwise, logical_and(condition, logical_not(branch->condition)));
      } else if (call_of(*stmt, Op::label)) {
        const auto first = stmt + 1;
        const Attrs& attrs = attrs_of(*stmt);
        const Span span = stmt->span();
        if (attrs.flag(attr::single)) {
          stmt = std::find_if(first, block.end(),
                              [](const Stmt& next) { return !is_declaration(next) && !call_of(next, Op::label); });
        } else {
          int depth = 1;
          stmt = std::find_if(first, block.end(), [&](const Stmt& next) {
            if (call_of(next, Op::label) && !attrs_of(next).flag(attr::single))
              depth += attrs_of(next).has(attr::name) ? 1 : -1;
            return depth == 0;
          });
        }
        if (stmt == block.end()) throw UserError(span, "the label '{}' has no statement", attrs.text(attr::name));
        append(of[attrs.text(attr::name)],
               guarded(span, condition, {first, attrs.flag(attr::single) ? stmt + 1 : stmt}));
      } else {
        throw UserError(stmt->span(), "this statement has no label, so the warp schedule cannot give it to a role")
            .hint("pass annotations={{T.WSID: \"name\"}}, or put it under `with T.ws_op(\"name\")`");
      }
    }
  }
};

// What a pipeline has become.
struct Ring {
  Buffer barriers;  // each slot's "full" one, then each one's "empty" one
  Expr turn;        // how many slots the thread's role has taken, less one
  int64_t depth;

  Expr slot() const { return turn % depth; }
  Expr barrier(bool is_full) const { return element_region(barriers, {is_full ? slot() : slot() + depth}); }
};

class Writer {
 public:
  Writer(const WarpSchedule& schedule, const Kernel& kernel) : schedule_(schedule), kernel_(kernel) {}

  // `body` starts at the first label.
  Block roles(const Block& body, Block& before) {
    for (const Pipeline& pipeline : schedule_.pipelines) {
      const Buffer barriers = make_buffer(pipeline.name + "_barriers", dtype::u64, Scope::shared,
                                          make_ints({2 * pipeline.depth}), schedule_.span);
      rings_[pipeline.name] = {barriers, add_variable(before, schedule_.span, pipeline.name + "_turn", make_int(-1)),
                               pipeline.depth};
    }
    Block result;
    for (const Role& role : schedule_.roles) {
      role_ = &role;
      const Block code = with_slots_chosen(finished(scope("", body, nullptr)));
      result.push_back(make_stmt(schedule_.span, If{role.threads.has(kernel_.thread_vars[0]), code, {}}));
    }
    for (const auto& [name, span] : labels_) {
      if (!run_.contains(name)) throw UserError(span, "no role of the warp schedule runs '{}'", name);
    }
    for (const Pipeline& pipeline : schedule_.pipelines) {
      Ints arrivals(pipeline.depth, arrivals_.at(pipeline.producer));
      arrivals.resize(2 * pipeline.depth, arrivals_.at(pipeline.consumer));
      before.push_back(
          make_stmt(schedule_.span, Alloc{rings_.at(pipeline.name).barriers, {}, {{attr::arrivals, arrivals}}}));
    }
    return result;
  }

  std::unordered_map<Buffer, Buffer> slots;  // of the tiles that have several

 private:
  std::vector<Step> steps_in(const std::string& scope) const {
    std::vector<Step> steps;
    std::ranges::copy_if(schedule_.steps, std::back_inserter(steps),
                         [&](const Step& step) { return step.scope == scope && step.role == role_->name; });
    return steps;
  }

  // Each step runs so many iterations late as the stage of the latest signal exceeds the lowest stage.
  static Ints delays(const std::vector<Step>& steps) {
    int64_t lowest = INT64_MAX, current = 0;
    for (const Step& step : steps) lowest = step.action == "run" ? lowest : std::min(lowest, step.stage);
    Ints result;
    for (const Step& step : steps) result.push_back(current = step.action == "run" ? current : step.stage - lowest);
    return result;
  }

  Block scope(const std::string& name, const Block& body, const For* loop) {
    const Labelled labelled(body);
    for (const auto& [label, block] : labelled.of)
      labels_.emplace(label, block.empty() ? schedule_.span : block[0].span());
    const std::vector<Step> steps = steps_in(name);
    const Ints late = delays(steps);
    Block result;
    for (size_t first = 0, end = 0; first < steps.size(); first = end) {
      Block group;
      for (; end < steps.size() && late[end] == late[first]; ++end) append(group, step(steps[end], labelled, group));
      if (std::ranges::max(late) == 0) return group;
      if (loop == nullptr) throw UserError(schedule_.span, "the stages in '{}' differ, but it is no `for` loop", name);
      const Expr index = loop->var - late[first];
      append(result, guarded(schedule_.span, logical_and(less_equal(0, index), less(index, loop->extent)),
                             substitute(group, {{loop->var, index}})));
    }
    return result;
  }

  // `block`, after the declarations that it needs and that `earlier` lacks.
  static Block declared(Block block, const Block& declarations, const Block& earlier) {
    for (auto stmt = declarations.rbegin(); stmt != declarations.rend(); ++stmt) {
      const Effects own = effects_of(*stmt), rest = effects_of(block);
      const bool is_needed = stmt->as<Let>() != nullptr ? std::ranges::count(rest.needs, own.defines[0]) != 0
                                                        : rest.touches(stmt->as<Alloc>()->buffer);
      if (is_needed && std::ranges::count(earlier, *stmt) == 0) block.insert(block.begin(), *stmt);
    }
    return block;
  }

  Block step(const Step& step, const Labelled& labelled, const Block& earlier) {
    const Span span = schedule_.span;
    if (step.action != "run") {
      const Ring& ring = rings_.at(step.name);
      if (step.action == "commit" || step.action == "release")
        return {make_call(span, Op::mma_arrive, {ring.barrier(step.action == "commit")})};
      const Expr round = ring.turn / ring.depth % 2;
      return {assign(span, ring.turn, ring.turn + 1),
              make_call(span, Op::mbarrier_wait,
                        {ring.barrier(step.action == "wait"), step.action == "wait" ? round : 1 - round})};
    }
    const auto found = labelled.of.find(step.name);
    if (found == labelled.of.end())
      throw UserError(span, "the role '{}' runs '{}', but its scope has no such label", step.role, step.name);
    run_.insert(step.name);
    const bool is_scope = std::ranges::count(schedule_.steps, step.name, &Step::scope) != 0;
    return declared(is_scope ? with_own_loop(step.name, found->second) : found->second, labelled.declarations, earlier);
  }

  Block with_own_loop(const std::string& name, Block block) {
    Stmt& last = block.back();
    if (const auto* branch = last.as<If>(); branch != nullptr && branch->otherwise.empty()) {
      last = make_stmt(last.span(), If{branch->condition, with_own_loop(name, branch->then)});
    } else if (const auto* loop = last.as<For>()) {
      const Ints late = delays(steps_in(name));
      const Expr extent = late.empty() ? loop->extent : loop->extent + std::ranges::max(late);
      const LoopKind kind = loop->kind == LoopKind::pipelined ? LoopKind::serial : loop->kind;
      last = make_stmt(last.span(), For{loop->var, extent, kind, scope(name, loop->body, loop)});
    } else if (const auto* repeat = last.as<While>()) {
      last = make_stmt(last.span(), While{repeat->condition, scope(name, repeat->body, nullptr)});
    } else {
      throw UserError(last.span(), "'{}' is a scope of the warp schedule, so it must be a loop", name);
    }
    return block;
  }

  // A role that only multiplies into tensor memory never waits for its MMAs, which signal by themselves when they end.
  // In any other, all threads arrive. Loads into a pipeline's tiles complete on its barrier.
  Block finished(const Block& code) {
    const auto is_other_work = [](const Stmt& stmt) {
      return is_collective(stmt) && !is_tensor_gemm(stmt) && !call_of(stmt, Op::mma_arrive);
    };
    const bool only_multiplies = has_op(code, Op::gemm) && !any_stmt(code, is_other_work);
    arrivals_[role_->name] = only_multiplies ? 1 : role_->threads.count;
    return rewrite(code, [&](const Stmt& stmt) -> std::optional<Block> {
      if (call_of(stmt, Op::label)) return Block{};
      if (only_multiplies)
        return is_tensor_gemm(stmt) ? std::optional(Block{with_attr(stmt, {attr::unawaited, true})}) : std::nullopt;
      if (const Expr arrive = call_of(stmt, Op::mma_arrive))
        return Block{make_call(stmt.span(), Op::mbarrier_arrive, arrive->args)};
      const Expr copy = call_of(stmt, Op::copy);
      if (!is_copy_between(copy, Scope::global, Scope::shared) || copy->args.size() > 2 ||
          copy->attrs.flag(attr::disable_tma) || copy->args[0]->buffer->type != copy->args[1]->buffer->type)
        return std::nullopt;
      const Buffer& tile = copy->args[1]->buffer;
      const auto fills = [&](const Pipeline& one) { return one.producer == role_->name && one.tiles.has(tile); };
      const auto pipeline = std::ranges::find_if(schedule_.pipelines, fills);
      if (pipeline == schedule_.pipelines.end() || std::ranges::count_if(schedule_.pipelines, fills) > 1 ||
          effects_of(code).reads.has(tile))
        return std::nullopt;
      Attrs attrs;
      if (const Attr* policy = copy->attrs.find(attr::eviction_policy)) attrs.set(*policy);
      const Expr full = rings_.at(pipeline->name).barrier(true);
      return Block{make_call(stmt.span(), Op::tma_copy, {copy->args[0], copy->args[1], full}, attrs)};
    });
  }

  // A tile in several pipelines has a slot for each combination of theirs.
  Block with_slots_chosen(Block code) {
    const Effects effects = effects_of(code);
    BufferSet tiles;
    for (const Pipeline& pipeline : schedule_.pipelines) tiles.add(pipeline.tiles);
    for (const Buffer& tile : tiles) {
      Expr slot = make_int(0);
      int64_t count = 1;
      for (const Pipeline& pipeline : schedule_.pipelines) {
        if (!pipeline.tiles.has(tile)) continue;
        if (effects.touches(tile) && pipeline.producer != role_->name && pipeline.consumer != role_->name) {
          throw UserError(schedule_.span, "the role '{}' uses {}, but has no part in its pipeline '{}'", role_->name,
                          tile->name, pipeline.name);
        }
        slot = slot * pipeline.depth + rings_.at(pipeline.name).slot();
        count *= pipeline.depth;
      }
      if (count == 1) continue;
      walk_accesses(code, [&](const Expr& access, Access, Op) {
        if (access->buffer->base == tile)
          throw UserError(access->buffer->span, "{} has several slots in a pipeline, so it can have no view",
                          tile->name);
      });
      code = with_leading_index(code, tile, slots.try_emplace(tile, with_slots(tile, count)).first->second, slot);
    }
    return code;
  }

  const WarpSchedule& schedule_;
  const Kernel& kernel_;
  const Role* role_ = nullptr;  // being written
  std::map<std::string, Ring> rings_;
  std::map<std::string, int64_t> arrivals_;  // of each role
  std::map<std::string, Span> labels_;
  std::set<std::string> run_;
};

// All warps of a group must ask for the same registers, and ptxas grants them only to a branch that starts by asking.
// Nothing moves unless some role needs more than it starts with. `code` has a branch for each role.
Block with_register_moves(const Block& code, const WarpSchedule& schedule, const Kernel& kernel, const Target& target) {
  const int64_t entry = target.device.registers_for(schedule.threads) / 8 * 8;
  if (!target.has_register_moves || schedule.threads % warpgroup_threads != 0 ||
      std::ranges::max(schedule.roles, {}, &Role::registers).registers <= entry)
    return code;
  Block result;
  int64_t total = 0;
  for (int64_t end = schedule.threads, first = end; end > 0; end = first) {
    const auto is_cut = [&](const Role& role) { return role.threads.first < first && first < role.threads.end(); };
    do first -= warpgroup_threads;
    while (std::ranges::any_of(schedule.roles, is_cut));
    int64_t wanted = 24;
    Block branch;
    for (size_t i = 0; i < code.size(); ++i) {
      const Role& role = schedule.roles[i];
      if (!role.threads.overlaps({first, end - first})) continue;
      wanted = std::max(wanted, role.registers == 0 ? entry : role.registers);
      branch.push_back(code[i]);
    }
    total += wanted * (end - first);
    if (wanted != entry) {
      branch.insert(branch.begin(), make_call(schedule.span, Op::set_max_registers, {make_int(wanted)},
                                              {{attr::increase, wanted > entry}}));
    }
    if (end != schedule.threads)
      branch = {make_stmt(schedule.span, If{less(kernel.thread_vars[0], end), branch, result})};
    result = branch;
  }
  if (total > entry * schedule.threads) {
    throw UserError(schedule.span, "the roles ask for {} registers, and the block has {}", total,
                    entry * schedule.threads)
        .hint("lower max_nreg; all four warps of a group get the most that one of their roles asks for");
  }
  return result;
}

Kernel apply(const Kernel& kernel, const Target& target) {
  Block rows;
  const Block body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    if (!call_of(stmt, Op::warp_schedule)) return std::nullopt;
    rows.push_back(stmt);
    return Block{};
  });
  Kernel result = kernel;
  if (rows.empty() || !target.has_mbarriers) {
    result.body = rewrite(
        body, [](const Stmt& stmt) { return call_of(stmt, Op::label) ? std::optional(Block{}) : std::nullopt; });
    return result;
  }
  const WarpSchedule schedule(rows, rows[0].span());
  if (kernel.threads[1] * kernel.threads[2] > 1 || schedule.roles.empty())
    throw UserError(schedule.span, "a warp schedule needs roles, and one row of threads");
  result.threads[0] = schedule.threads;
  // All threads run what comes before the first label.
  const auto first = std::ranges::find_if(body, [](const Stmt& stmt) { return has_op({stmt}, Op::label); });
  Block before(body.begin(), first);
  Writer writer(schedule, result);
  const Block roles = writer.roles({first, body.end()}, before);
  result.body = rewrite(before, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* alloc = stmt.as<Alloc>();
    const Expr layout = call_of(stmt, Op::annotate_layout);
    if (layout && writer.slots.contains(layout->args[0]->buffer)) return Block{};
    if (alloc != nullptr && writer.slots.contains(alloc->buffer))
      return Block{make_stmt(stmt.span(), Alloc{writer.slots.at(alloc->buffer), {}, alloc->attrs})};
    for_each_access(stmt, [&](const Expr& access, Access, Op) {
      if (writer.slots.contains(storage(access->buffer)))
        throw UserError(stmt.span(), "{} is in a pipeline, so this statement needs a label", access->buffer->name);
    });
    return std::nullopt;
  });
  append(result.body, with_register_moves(roles, schedule, result, target));
  return result;
}

}  // namespace

Function apply_warp_schedules(const Function& fn, PassContext& context) {
  if (!has_op(fn.body, Op::label) && !has_op(fn.body, Op::warp_schedule)) return fn;
  Function result = rewrite_kernels(fn, [&](const Kernel& kernel) { return apply(kernel, context.target); });
  try {
    verify(result);
  } catch (const InternalError& error) {
    throw UserError(fn.span, "a role of the warp schedule lacks a statement that it needs: {}", error.what())
        .hint("list the statement that defines the value in each role that uses it");
  }
  return result;
}

}  // namespace tw::cuda
