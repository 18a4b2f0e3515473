#include "diagnose/estimate/warp_timer.h"

#include <cmath>

#include "diagnose/estimate/prices.h"
#include "ir/evaluate.h"

namespace tw::estimate {
namespace {

constexpr double random_slots = 30;  // of a random number

}  // namespace

double contended(std::span<const double> limits, double own) {
  double sum = 0;
  for (const double limit : limits) sum += std::pow(std::max(limit - own, 0.0), contention);
  return own + std::pow(sum, 1 / contention);
}

WarpTimer::WarpTimer(const ThreadValues& values, const Card& card, const Target& target, bool fast_math,
                     int64_t threads)
    : values_(values),
      card_(card),
      target_(target),
      fast_math_(fast_math),
      warps_(ceil_div(threads, int64_t{target.warp_lanes})) {}

// ---- The clock ----

void WarpTimer::settle() {
  if (active_ == nullptr) return;
  for (const int64_t warp : active_->warps) {
    warps_[warp].elapsed += weight_ * (now_ - settled_);
    for (size_t unit = 0; unit < unit_count; ++unit) warps_[warp].busy[unit] += weight_ * unsettled_[unit];
  }
  settled_ = now_;
  unsettled_ = {};
}

void WarpTimer::resume(const Active& active, double weight, bool is_new_code) {
  settle();
  active_ = &active;
  weight_ = weight;
  is_new_code_ = is_new_code;
}

void WarpTimer::charge(Unit unit, double cycles_per_warp) {
  const bool is_quartered = unit == schedulers || unit == tensor_cores;
  unsettled_[unit] += cycles_per_warp;
  const double cycles = weight_ * active_->warps.size() * cycles_per_warp / (is_quartered ? scheduler_count : 1);
  demand_.cycles[unit] += cycles;
  (*line_)[unit] += cycles;
}

void WarpTimer::issue(double slots, double after) {
  const double passed = std::max(after - now_, 0.0) + slots * issue_cycles;
  now_ += passed;
  line_->back() += weight_ * passed;
  charge(schedulers, slots);
  if (is_new_code_) demand_.code += slots;
}

void WarpTimer::fence() {
  floor_ = now_;
  ++stretch_;
}

void WarpTimer::stall(double until) {
  issue(1, until);
  fence();
}

void WarpTimer::barrier(double cycles) {
  stall(now_ + cycles);
  settle();
  meet(active_->warps);
}

// Returns when the last of them arrives. The way to L2 is left out, since loads may be on it across a barrier.
double WarpTimer::meet(const Ints& warps) {
  std::array<double, l2_port + 1> limits{};
  double start = 0, end = 0, own = 0;
  for (const int64_t number : warps) {
    const Warp& warp = warps_[number];
    for (size_t unit = 0; unit < l2_port; ++unit)
      limits[unit] += warp.busy[unit] / (unit <= tensor_cores ? scheduler_count : 1);
    own = std::max({own, warp.busy[schedulers], warp.busy[tensor_cores]});
    start = std::max(start, warp.start);
    end = std::max(end, warp.start + warp.elapsed);
  }
  limits.back() = end - start;
  end = start + contended(limits, std::min(own, end - start));
  for (const int64_t number : warps) warps_[number] = {end};
  return end;
}

void WarpTimer::branch_on(const Expr& expr, bool is_predicated) {
  const Value value = evaluate(expr);
  if (value.base == 0) return;
  if (!is_predicated) return stall(std::max(now_, value.ready) + branch_cycles);
  floor_ = std::max(floor_, value.ready);
}

void WarpTimer::iterate(const Expr& var, int64_t place, bool is_rolled) {
  Value& value = vars_[var];
  if (is_rolled && place == 0) {
    value = fresh(0);
    stall(now_ + branch_cycles);
  }
  value = {is_rolled ? value.base : 0, place};
}

// ---- Arithmetic ----

WarpTimer::Value WarpTimer::evaluate(const Expr& expr) {
  switch (expr->op) {
    case Op::constant: return {0, expr->type.is_float() ? static_cast<int64_t>(expr->hash) : expr->integer};
    case Op::var: {
      const auto found = vars_.find(expr);
      return found != vars_.end() ? found->second : Value{expr->identity | 1};
    }
    case Op::load: return read(expr->buffer, expr->args, expr->type.bytes());
    case Op::string:
    case Op::tensor_map:
    case Op::multiprocessor_count: return {expr->identity | 1};
    case Op::region:
    case Op::address_of: return joined(expr->args);
    default: return info(expr->op).effect == Effect::pure ? compute(expr) : call(expr);
  }
}

WarpTimer::Value WarpTimer::joined(std::span<const Expr> operands) {
  Value all{1};
  for (const Expr& operand : operands) {
    const Value value = evaluate(operand);
    all = {mix(all.base, value.id()), 0, std::max(all.ready, value.ready)};
  }
  return all;
}

WarpTimer::Value WarpTimer::compute(const Expr& expr) {
  const Exprs& args = expr->args;
  const Value a = args.empty() ? Value{1} : evaluate(args[0]);
  if (expr->op == Op::select && a.base == 0) return evaluate(args[a.offset != 0 ? 1 : 2]);
  const Value b = args.size() > 1 ? evaluate(args[1]) : Value{};
  const Value rest = args.size() > 2 ? joined(std::span(args).subspan(2)) : Value{};
  const bool is_integer = !expr->type.is_float() && !args.empty() && !args[0]->type.is_float();
  if (a.base == 0 && b.base == 0 && rest.base == 0) {
    const auto folded = is_integer ? evaluate_integers(expr->op, args[0]->type, a.offset, b.offset) : std::nullopt;
    return {0, folded.value_or(a.offset)};
  }
  const double ready = std::max({a.ready, b.ready, rest.ready});
  if (is_integer && expr->op == Op::cast) return a;
  // A constant part goes into the instruction that uses the sum.
  const bool is_sum = is_integer && (expr->op == Op::add || expr->op == Op::sub);
  const bool is_scaled = is_integer && expr->op == Op::mul && b.base == 0;
  const int64_t offset =
      is_sum || is_scaled ? evaluate_integers(expr->op, dtype::i64, a.offset, b.offset).value_or(0) : 0;
  if (is_sum && (a.base == 0 || b.base == 0)) return {a.base + b.base, offset, ready};

  const uint64_t kind =
      static_cast<uint64_t>(expr->op) << 16 | static_cast<uint64_t>(expr->type.code) << 8 | expr->type.bits;
  const uint64_t id =
      mix(mix(mix(kind, is_sum || is_scaled ? a.base : a.id()), is_sum ? b.base : b.id()), rest.id()) | 1;
  const auto [known, is_new] = computed_.try_emplace(id);
  if (is_new) {
    const Price price = price_of(expr, fast_math_, b.base == 0);
    const double count = expr->op == Op::make_vector ? 1 : ceil_div(expr->type.total_bits(), 32);
    issue(price.slots * count, ready);
    charge(special_functions, price.special * count * target_.warp_lanes / special_lanes_per_cycle);
    const double chain = std::min(price.slots, 1 + price.slots / 2) * arithmetic_latency;
    known->second = std::max(ready, floor_) + chain + (price.special > 0 ? special_latency : 0);
    if (price.branches) stall(known->second + branch_cycles);
    const bool is_flop = expr->type.is_float() && !args.empty() && args[0]->type == expr->type &&
                         expr->op != Op::hidden && expr->op != Op::neg;
    if (is_flop)
      demand_.scalar_flops += weight_ * active_->threads.size() * expr->type.lanes * (expr->op == Op::fma ? 2 : 1);
  }
  return {id, offset, known->second};
}

// ---- Statements ----

WarpTimer::Value WarpTimer::call(const Expr& expr) {
  const Exprs& args = expr->args;
  const auto move = [&](int64_t bytes) {
    write(args[1]->buffer, args[1]->args, bytes, read(args[0]->buffer, args[0]->args, bytes));
  };
  switch (expr->op) {
    case Op::move_bytes: move(expr->attrs.integer(attr::bytes)); break;
    case Op::ldmatrix:
    case Op::stmatrix: {
      // Each lane gives the address of 16 bytes, and holds 4 bytes of each matrix.
      const int64_t held = 4 * expr->attrs.integer(attr::count);
      const bool is_load = expr->op == Op::ldmatrix;
      write(args[1]->buffer, args[1]->args, is_load ? held : 16,
            read(args[0]->buffer, args[0]->args, is_load ? 16 : held));
      break;
    }
    case Op::load_bits:
      if (const Value wanted = evaluate(args[1]); wanted.id() == 0) return wanted;
      return read(args[0]->buffer, args[0]->args, expr->type.bytes());
    case Op::store_bits: write(args[0]->buffer, args[0]->args, args[1]->type.bytes(), evaluate(args[1])); break;
    case Op::prefetch: read(args[0]->buffer, args[0]->args, 1); break;
    case Op::atomic_load: return read(args[0]->buffer, args[0]->args, expr->type.bytes(), true);
    case Op::atomic_store:
    case Op::atomic: {
      const bool is_global = args[0]->buffer->scope == Scope::global;
      write(args[0]->buffer, args[0]->args, args[1]->type.bytes(), evaluate(args[1]));
      const double lanes = static_cast<double>(active_->threads.size()) / active_->warps.size();
      charge(is_global ? l2_port : load_store, lanes / atomic_lanes_per_cycle);
      return fresh(now_ + (is_global ? memory_latency : 2 * shared_latency));
    }
    case Op::cp_async: {
      const int64_t bytes = expr->attrs.integer(attr::bytes);
      evaluate(args[2]);
      fence();
      copies_.open = std::max(copies_.open, read(args[0]->buffer, args[0]->args, bytes, true).ready);
      evaluate(args[1]);
      break;
    }
    case Op::cp_async_commit: copies_.pending.push_back(copies_.open); break;
    case Op::wgmma_commit: products_.pending.push_back(products_.open); break;
    case Op::bulk_commit: stores_.pending.push_back(stores_.open); break;
    case Op::cp_async_wait: await(copies_, expr, memory_latency); break;
    case Op::wgmma_wait: await(products_, expr, 0); break;
    case Op::bulk_wait: await(stores_, expr, 0); break;
    case Op::mma:
    case Op::wgmma: multiply(expr); break;
    case Op::tcgen05_mma: multiply_in_tensor_memory(expr); break;
    case Op::tcgen05_ld:
      issue(2);
      write(args[1]->buffer, args[1]->args, 4 * expr->attrs.integer(attr::count), fresh(now_ + shared_latency));
      break;
    case Op::tma_load:
    case Op::tma_store: transfer(expr); break;
    case Op::mbarrier_expect:
    case Op::mbarrier_arrive:
    case Op::mbarrier_wait: signal(expr); break;
    case Op::sync_threads:
      // Smaller groups, which each have a barrier of their own, drift apart.
      if (args.size() > 1 && as_int(args[1]).value_or(0) < std::ssize(active_->threads)) {
        stall(now_ + barrier_cycles);
        break;
      }
      [[fallthrough]];
    case Op::sync_vote: barrier(barrier_cycles); break;
    case Op::sync_grid: barrier(grid_barrier_cycles); break;
    case Op::cluster_wait: barrier(l2_latency); break;
    case Op::fence_proxy_async: stall(now_ + barrier_cycles); break;
    case Op::sync_warp: stall(now_); break;
    case Op::pin_registers: break;
    case Op::shuffle:
    case Op::vote: {
      const double ready = evaluate(args[1]).ready;
      issue(1, ready);
      charge(load_store, 1);
      return fresh(std::max(ready, floor_) + shared_latency);
    }
    case Op::rng_next:
    case Op::rng_init: issue(random_slots); break;
    default:
      if (info(expr->op).effect != Effect::annotation) issue(2, joined(args).ready);
  }
  return fresh(now_);
}

void WarpTimer::execute(const Stmt& stmt) {
  ++step_;
  if (const auto* let = stmt.as<Let>()) {
    const Value value = evaluate(let->value);
    vars_[let->var] = value;
  } else if (const auto* store = stmt.as<Store>()) {
    write(store->buffer, store->indices, store->value->type.bytes(), evaluate(store->value));
  } else if (const auto* eval = stmt.as<Eval>()) {
    evaluate(eval->call);
  } else if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && !alloc->buffer->base) {
    const Buffer& buffer = alloc->buffer;
    if (alloc->pointer) {
      last_stores_[buffer] = {.time = evaluate(alloc->pointer).ready};
      if (buffer->scope == Scope::global) traffic(buffer).size = HUGE_VAL;
    } else if (buffer->scope == Scope::local) {
      Registers& held = registers_[buffer];
      retire(held, buffer);
      held = {std::vector<Value>(product(static_shape(buffer)), fresh(0))};
    } else if (alloc->attrs.has(attr::ring) && alloc->attrs.has(attr::arrivals)) {
      rings_[buffer].depth = product(static_shape(buffer)) / 2;
    }
  }
}

Demand WarpTimer::finish() {
  settle();
  // Roles end by themselves, and each may have had barriers of its own.
  std::map<double, Ints> roles;
  for (size_t warp = 0; warp < warps_.size(); ++warp) roles[warps_[warp].start].push_back(static_cast<int64_t>(warp));
  for (const auto& [start, warps] : roles) demand_.latency = std::max(demand_.latency, meet(warps));
  for (auto& [buffer, held] : registers_) retire(held, buffer);
  double live = 0;
  for (const auto& [step, change] : register_changes_)
    demand_.register_bytes = std::max(demand_.register_bytes, live += change);
  demand_.steps = step_;
  return demand_;
}

}  // namespace tw::estimate
