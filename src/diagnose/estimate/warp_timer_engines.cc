// Tensor cores, copy engines, and the waits for them.
#include <algorithm>
#include <cstdio>

#include "diagnose/estimate/warp_timer.h"

namespace tw::estimate {
namespace {

constexpr double tma_slots = 20;

int type_bits(const std::string& name) { return parse_dtype(name).value_or(dtype::f16).bits; }

}  // namespace

// Of each active warp. Returns the cycles that one tensor core would need.
double WarpTimer::count_product(double flops, double bits) {
  const double peak_cycles = flops * bits / 16 / card_.matrix_flops * card_.multiprocessors * card_.cycles_per_second;
  demand_.matrix_flops += weight_ * active_->warps.size() * flops;
  demand_.peak_matrix_cycles += weight_ * active_->warps.size() * peak_cycles;
  return peak_cycles / tensor_share * scheduler_count;
}

// PTX manual, "Instruction descriptor". Every block is replayed as the first of its cluster, so each of a pair gets
// half.
void WarpTimer::multiply_in_tensor_memory(const Expr& call) {
  const int64_t description = values_.of(call->args[3], active_->threads[0], 1)[0];
  const std::string& kind = call->attrs.text(attr::kind);
  const int bits = kind == "tf32" ? 32 : kind == "f16" ? 16 : kind.starts_with("mxf4") ? 4 : 8;
  const double m = (description >> 24 & 31) * (call->attrs.flag(attr::paired) ? 8 : 16),
               n = (description >> 17 & 63) * 8;
  issue(3, joined(call->args).ready);
  const double cycles = count_product(2 * m * n * 256 / bits, bits);
  charge(tensor_cores, cycles);
}

void WarpTimer::multiply(const Expr& call) {
  const Exprs& args = call->args;
  const bool is_wgmma = call->op == Op::wgmma,
             is_sparse = args.size() > (is_wgmma ? 4 : 3) && !call->attrs.has(attr::scale_type);
  const int bits = type_bits(call->attrs.text(attr::a_type));
  int64_t m = 16, n = call->attrs.integer(attr::n), k = 256 / bits * (is_sparse ? 2 : 1);
  if (!is_wgmma) std::sscanf(call->attrs.text(attr::shape).c_str(), "m%ldn%ldk%ld", &m, &n, &k);
  const double flops = 2.0 * m * n * k, kept_bits = is_sparse ? bits / 2.0 : bits;
  double cycles = count_product(flops, kept_bits);
  if (!is_wgmma) cycles = std::max(cycles, flops * kept_bits / 16 / mma_sync_flops_per_cycle * scheduler_count);

  const int64_t sum_bytes = m * n / target_.warp_lanes * type_bits(call->attrs.text(attr::c_type)) / 8;
  const Value sums = read(args[2]->buffer, args[2]->args, sum_bytes);
  double ready = sums.ready;
  for (const Expr& operand : {args[0], args[1]}) {
    ready = std::max(ready,
                     (operand->op == Op::region ? read(operand->buffer, operand->args, 8) : evaluate(operand)).ready);
  }
  if (is_wgmma) {
    // The four warps read B from shared memory together, and each its own rows of A.
    const double turns = (n / 4.0 * (is_sparse ? 2 : 1) + (args[0]->op == Op::region ? 0 : m)) * 32 / line_bytes;
    charge(load_store, turns);
    cycles = std::max(cycles, turns * 4);
  }
  issue(is_wgmma ? 3 : 1, is_wgmma ? ready : std::max(ready, tensor_free_));
  charge(tensor_cores, cycles);
  tensor_free_ = std::max(tensor_free_, now_) + cycles;
  products_.open = tensor_free_ + wgmma_latency;
  write(args[2]->buffer, args[2]->args, sum_bytes,
        fresh(is_wgmma ? 0 : std::max(ready, floor_) + cycles + special_latency));
}

void WarpTimer::transfer(const Expr& call) {
  const Expr& map = call->args[0];
  const double box = product(map->attrs.integers(attr::box)) * type_bits(map->attrs.text(attr::element)) / 8.0;
  const double per_warp = box * active_->threads.size() / active_->warps.size();
  issue(tma_slots, joined(std::span(call->args).subspan(1)).ready);
  charge(l2_port, per_warp / l2_bytes_per_cycle);
  if (map->op == Op::tensor_map && map->args[0]->op == Op::address_of) {
    Traffic& tensor = traffic(map->args[0]->args[0]->buffer);
    (call->op == Op::tma_load ? tensor.read : tensor.written) += weight_ * active_->threads.size() * box;
  }
  if (call->op == Op::tma_store) {
    stores_.open = std::max(stores_.open, now_ + l2_latency) + box / l2_bytes_per_cycle;
  } else {
    fetch(now_, box * active_->threads.size());
    signal(call);
  }
}

// What reaches or awaits an mbarrier. Roles are replayed one after the other, so a role knows only of its own loads,
// and that a slot of a ring is full one latency after it released it.
void WarpTimer::signal(const Expr& call) {
  const Expr& barrier = call->args[call->op == Op::tma_load ? 2 : 0];
  const Buffer& buffer = barrier->buffer;
  if (!buffer) return issue(2);
  const int64_t number = values_.offset(buffer, barrier->args, active_->threads[0], 1)[0];
  const auto arrival = [&](int64_t which) -> double& {
    return arrivals_[mix(reinterpret_cast<uintptr_t>(buffer.get()), which)];
  };
  Ring& ring = rings_[buffer];
  const int64_t depth = ring.depth;
  if (call->op == Op::tma_load) {
    arrival(number) = port_free_ + tma_latency;
  } else if (call->op == Op::mbarrier_expect) {
    issue(2);
    ring.refill_cycles = values_.of(call->args[1], active_->threads[0], 1)[0] / l2_bytes_per_cycle;
  } else if (call->op == Op::mbarrier_arrive) {
    issue(2);
    if (depth > 0 && number >= depth) arrival(number - depth) = now_ + tma_latency + ring.refill_cycles;
  } else {
    settle();
    const Warp& warp = warps_[active_->warps[0]];
    double until = std::max(arrival(number), now_ + (tma_latency - warp.start - warp.elapsed) / weight_);
    // A few iterations may all find their slots full, though a ring cannot keep that up.
    if (weight_ > 1 && number < depth) until = std::max(until, ring.last_wait + tma_latency / depth);
    stall(std::max(until, now_ + barrier_cycles));
    ring.last_wait = now_;
    port_free_ = std::min(port_free_, now_);  // a producer does not run ahead for ever
  }
}

void WarpTimer::await(Groups& groups, const Expr& call, double latency) {
  const size_t allowed = call->args.empty() ? 0 : values_.of(call->args[0], active_->threads[0], 1)[0];
  for (; groups.pending.size() > allowed; groups.pending.pop_front()) {
    const double spacing = weight_ > 1 ? latency / (allowed + 1) : 0;  // as for a ring
    groups.retired = std::max(groups.retired + spacing, groups.pending.front());
  }
  stall(groups.retired);
}

}  // namespace tw::estimate
