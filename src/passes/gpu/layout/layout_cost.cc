#include "passes/gpu/layout/layout_cost.h"

#include <algorithm>
#include <cmath>

#include "ir/rounding.h"
#include "layout/banks.h"
#include "passes/gpu/layout/choose_placement.h"
#include "passes/gpu/schedule/registers.h"

namespace tw::gpu {
namespace {

constexpr double unknown_trips = 8, barrier_cost = 20, shuffle_cost = 3, function_cost = 8;
constexpr double foreign_wait = 3;  // code that was written for registers tends to need each element at once
constexpr int64_t warp_lanes = 32, widest_bytes = 16, sampled_registers = 32, typical_size = 4096;

double real(int64_t count) { return static_cast<double>(count); }

double trips_of(const Stmt& loop) {
  const auto* counted = loop.as<For>();
  return counted != nullptr && as_int(counted->extent) ? std::max(real(*as_int(counted->extent)), 0.0) : unknown_trips;
}

// Index arithmetic is left out: most of it folds once loops are unrolled.
double arithmetic_of(const Expr& expr) {
  if (expr->buffer || expr->args.empty()) return 0;
  const bool is_simple = expr->op == Op::add || expr->op == Op::sub || expr->op == Op::mul || expr->op == Op::min ||
                         expr->op == Op::max || expr->op == Op::cast || expr->op == Op::select || expr->op == Op::abs ||
                         expr->op == Op::neg;
  double cost = expr->type.is_float() && !is_simple ? function_cost : 1;
  for (const Expr& operand : expr->args) cost += arithmetic_of(operand);
  return cost;
}

// What one thread spends on a placed loop.
class LoopCost {
 public:
  LoopCost(const PlacementChoice& choice, const Layouts& layouts)
      : loop_(choice.placement.loop), layout_(choice.placement.layout), foreign_(choice.foreign), layouts_(layouts) {}

  double of(const Block& block) const {
    double cost = 0;
    for (const Stmt& stmt : block) {
      for_each_operand(stmt, [&](const Expr& operand) {
        const auto* store = stmt.as<Store>();
        if (store == nullptr || operand == store->value) cost += arithmetic_of(operand) * real(layout_.registers());
      });
      for_each_access(stmt, [&](const Expr& access, Access, Op) { cost += of_access(access); });
      for_each_block(stmt, [&](const Block& inner) { cost += of(inner) * (is_loop(stmt) ? trips_of(stmt) : 1); });
    }
    return cost;
  }

 private:
  // `expr` as a function of the loop's variables alone.
  Expr sampled(const Expr& expr, int64_t others) const {
    return rewrite(expr, [&](const Expr& part) {
      const bool is_unknown = part->op == Op::var ? std::ranges::count(loop_.vars, part) == 0 : part->op == Op::load;
      return is_unknown && part->type.is_integer() ? make_int(others, part->type) : part;
    });
  }

  int64_t at(const Expr& expr, int64_t lane, int64_t slot) const {
    return evaluate_at(expr, loop_.vars, layout_.element(layout_.first_thread + lane, slot)).value_or(0);
  }

  double of_access(const Expr& access) const {
    const Buffer& buffer = access->buffer;
    if (buffer->scope == Scope::local) return 0;
    Exprs indices = first_element(access);
    for (Expr& index : indices) index = sampled(index, 0);
    const int64_t lanes = std::min(warp_lanes, layout_.threads().count);
    if (buffer->scope == Scope::fragment && !foreign_.has(buffer)) {
      // Lanes that want different registers must pick theirs from all that they hold.
      const Fragment& held = layouts_.at(buffer);
      const Expr slot = held.slot(indices);
      const bool picks = at(slot, 0, 0) != at(slot, 1 % lanes, 0) || at(slot, 0, 0) != at(slot, lanes - 1, 0);
      return picks ? real(layout_.registers() * held.registers()) : 0;
    }
    const Exprs strides = strides_of(buffer);
    Expr offset = make_int(0, dtype::i64);
    for (size_t axis = 0; axis < indices.size(); ++axis)
      offset = offset + make_cast(dtype::i64, indices[axis]) * sampled(strides[axis], typical_size);
    const auto request = [&](int64_t lane, int64_t slot) {
      return Request{lane, floor_div(at(offset, lane, slot) * buffer->type.total_bits(), 8)};
    };
    Requests own, across;
    for (int64_t slot = 0; slot < std::min(layout_.registers(), sampled_registers); ++slot)
      own.push_back(request(0, slot));
    for (int64_t lane = 0; lane < lanes; ++lane) across.push_back(request(lane, 0));
    const int64_t accesses = count_pieces(own, widest_bytes);
    const int64_t bytes = std::min(ceil_div(count_pieces(own, 1), accesses) * buffer->type.bytes(), widest_bytes);
    const double each = buffer->scope == Scope::global ? 1 + real(count_pieces(across, sector_bytes)) / 4
                                                       : real(bank_turns(across, bytes) * ceil_div(bytes, 4));
    const double wait = foreign_.has(buffer) ? foreign_wait : 1;
    return each * wait * real(accesses * layout_.registers()) / real(std::ssize(own));
  }

  const Parallel& loop_;
  const Fragment& layout_;
  const BufferSet& foreign_;
  const Layouts& layouts_;
};

// Of combining what different threads hold.
double exchange_cost(const Fragment& source, int axis) {
  double shuffles = 0;
  bool crosses_warps = false;
  int64_t weight = 1;
  for (const Digit& digit : source.thread) {
    if (digit.axis == axis) shuffles += std::log2(real(digit.extent));
    weight *= digit.extent;
    crosses_warps |= digit.axis == axis && weight > warp_lanes;
  }
  return shuffles * shuffle_cost * real(source.reduced(axis).registers()) + (crosses_warps ? barrier_cost : 0);
}

}  // namespace

CostModel::CostModel(const Kernel& kernel, const Addresses& addresses, const Analyzer& known, const Device& device)
    : kernel_(kernel),
      addresses_(addresses),
      register_budget_(device.registers_for(product({kernel.threads.begin(), kernel.threads.end()}))) {
  add_sites(kernel.body, known, {});
}

void CostModel::add_sites(const Block& block, Analyzer known, std::vector<Loop> loops) {
  for (const Stmt& stmt : block) {
    const bool is_whole = is_collective(stmt) || !has_collective({stmt});
    const Stmt own = is_whole ? stmt : map_blocks(stmt, [](const Block&) { return Block{}; });
    BufferSet fragments;
    walk_accesses({own}, [&](const Expr& access, Access, Op) {
      if (access->buffer->scope == Scope::fragment) fragments.add(access->buffer);
    });
    if (!fragments.empty()) sites_.push_back({own, known, loops, fragments});
    if (!is_whole) {
      if (is_loop(stmt)) {
        loops.push_back({trips_of(stmt), effects_of(stmt).writes});
        for (const auto& [buffer, attrs] : allocations_in({stmt})) loops.back().changes.add(buffer);
      }
      for_each_block(stmt, [&](const Block& inner) { add_sites(inner, known.inside(stmt, inner), loops); });
      if (is_loop(stmt)) loops.pop_back();
    }
    known.learn(stmt);
  }
}

// A fragment that a loop does not change is stored before that loop.
double CostModel::staging_cost(const Site& site, const BufferSet& foreign, const Layouts& layouts) {
  const BufferSet written = effects_of(site.stmt).writes;
  double cost = 0;
  for (const Buffer& fragment : foreign) {
    double trips = 1, all_trips = 1;
    for (const Loop& loop : site.loops) {
      all_trips *= loop.trips;
      if (loop.changes.has(fragment)) trips = all_trips;
    }
    cost += (real(layouts.at(fragment).registers()) + barrier_cost) * trips * (written.has(fragment) ? 2 : 1);
  }
  return cost;
}

StatementCost CostModel::cost_of(const Site& site, const Layouts& layouts) const {
  double trips = 1;
  for (const Loop& loop : site.loops) trips *= loop.trips;
  StatementCost cost{site.stmt};
  if (const auto* loop = site.stmt.as<Parallel>()) {
    const PlacementChoice choice = choose_placement(*loop, layouts, kernel_, addresses_, site.known);
    const int64_t share = ceil_div(product(*as_ints(loop->extents)), threads_at(kernel_, site.known).count);
    const double work = trips * LoopCost(choice, layouts).of(choice.placement.loop.body);
    cost.repetitions = std::max<int64_t>(choice.placement.layout.registers() / std::max<int64_t>(share, 1), 1);
    cost.total = work + staging_cost(site, choice.foreign, layouts);
    cost.avoidable = choice.foreign.empty() ? work - work / real(cost.repetitions) : cost.total;
  } else if (const Expr call = call_of(site.stmt, Op::reduce)) {
    const Fragment& source = layouts.at(call->args[0]->buffer);
    const int axis = static_cast<int>(call->attrs.integer(attr::dim));
    const double exchanges = trips * exchange_cost(source, axis);
    cost.total = trips * real(source.registers()) + exchanges;
    cost.avoidable = source.reduced(axis).registers() > 1 ? exchanges : 0;
  } else if (!is_collective(site.stmt)) {
    cost.total = cost.avoidable =
        staging_cost(site, foreign_to_scalars({site.stmt}, layouts, kernel_, site.known), layouts);
  }
  return cost;
}

LayoutCost CostModel::estimate(const Layouts& layouts) {
  LayoutCost cost;
  for (Site& site : sites_) {
    std::string key;
    for (const Buffer& fragment : site.fragments) key += to_string(layouts.at(fragment)) + ';';
    auto found = site.seen.find(key);
    if (found == site.seen.end()) found = site.seen.emplace(key, cost_of(site, layouts)).first;
    cost.work += cost.statements.emplace_back(found->second).total;
  }
  std::ranges::stable_sort(cost.statements, std::greater(), &StatementCost::avoidable);
  // More registers mean fewer resident threads, and beyond the budget they spill.
  const double pressure = real(estimate_registers(kernel_, layouts)) / real(register_budget_);
  cost.total = cost.work * (1 + pressure / 4 + std::max(pressure - 1, 0.0) * 4);
  return cost;
}

}  // namespace tw::gpu
