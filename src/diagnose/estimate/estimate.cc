#include "diagnose/estimate/estimate.h"

#include <algorithm>
#include <cmath>

#include "diagnose/estimate/replay.h"
#include "diagnose/estimate/sampling.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "support/format.h"

namespace tw::estimate {
namespace {

constexpr double cliff_ratio = 4;          // to the roofline
constexpr int64_t working_registers = 24;  // addresses and temporaries

constexpr const char* unit_names[unit_count] = {"instructions", "tensor cores", "special functions",
                                                "shared memory and L1", "L2"};

void add(Demand& sum, const Demand& one, double share) {
  sum.latency += share * one.latency;
  for (size_t unit = 0; unit < unit_count; ++unit) sum.cycles[unit] += share * one.cycles[unit];
  sum.matrix_flops += share * one.matrix_flops;
  sum.scalar_flops += share * one.scalar_flops;
  sum.peak_matrix_cycles += share * one.peak_matrix_cycles;
  sum.register_accesses += share * one.register_accesses;
  sum.register_bytes = std::max(sum.register_bytes, one.register_bytes);
  sum.code = std::max(sum.code, one.code);
  for (const auto& [span, cost] : one.lines) {
    for (size_t part = 0; part < cost.size(); ++part) sum.lines[span][part] += share * cost[part];
  }
  for (const auto& [name, traffic] : one.tensors) {
    Traffic& total = sum.tensors[name];
    total = {total.read + share * traffic.read, total.written + share * traffic.written, traffic.size};
  }
}

// A spilled register is a trip to memory each time that it is used.
void add_spills(Demand& block, int64_t spill_bytes, double warps) {
  constexpr double register_bytes = 1024;  // of a thread
  const double trips =
      std::min(spill_bytes / std::max(block.register_bytes, register_bytes), 1.0) * block.register_accesses;
  block.cycles[load_store] += trips;
  block.cycles[l2_port] += trips;
  block.latency += trips * spill_cycles / warps;
}

class Estimator {
 public:
  Estimator(const Function& fn, const Target& target, const Question& question)
      : target_(target),
        question_(question),
        card_(card_for(target, question.card)),
        values_(question.arguments, card_.multiprocessors, target.warp_lanes) {
    walk(fn.body, [&](const Stmt& stmt) {
      const size_t number = compiled_.size();
      if (stmt.as<Kernel>() != nullptr && number < question.compiled.size())
        compiled_[stmt.as<Kernel>()] = question.compiled[number];
    });
    result_.card = card_.name;
    run(fn.body, 1);
    if (launches_ > 0)
      result_.seconds += result_.limits["launch"] = launch_seconds + (launches_ - 1) * next_launch_seconds;
  }

  const Estimate& result() const { return result_; }

 private:
  void run(const Block& block, double times) {
    for (const Stmt& stmt : block) {
      if (const auto* kernel = stmt.as<Kernel>()) {
        launch(stmt, *kernel, times);
      } else if (const auto* branch = stmt.as<If>()) {
        const Values taken = values_.of(branch->condition);
        if (taken.is_guess) assume_branch(result_.assumptions, stmt.span(), true);
        run(taken.is_guess || taken[0] != 0 ? branch->then : branch->otherwise, times);
      } else if (const auto* loop = stmt.as<For>()) {
        const int64_t trips = count(loop->extent, stmt);
        values_.bind(loop->var, {trips / 2});
        if (trips > 0) run(loop->body, times * trips);
      } else if (const auto* open = stmt.as<While>()) {
        assume_trips(result_.assumptions, stmt.span(), 1);
        run(open->body, times);
      } else {
        values_.execute(stmt, {{0}, {0}});
      }
    }
  }

  int64_t count(const Expr& extent, const Stmt& stmt) {
    const Values value = values_.of(extent);
    if (value.is_guess) assume_trips(result_.assumptions, stmt.span(), 1);
    return value.is_guess ? 1 : std::max<int64_t>(value[0], 0);
  }

  // Without the device's compiler, from the local buffers.
  Compiled guess_compiled(const Kernel& kernel, const Demand& block) const {
    const Device& device = target_.device;
    const int64_t threads = threads_of(kernel);
    const auto wanted = static_cast<int64_t>(block.register_bytes / 4) + working_registers;
    const int64_t at_launch =
        device.registers_for(threads * std::max<int64_t>(kernel.attrs.integer(attr::min_blocks), 1));
    const int64_t allowed = std::max(kernel.attrs.integer(attr::consumer_registers), at_launch);
    const int64_t resident = std::min({device.resident.blocks, device.resident.threads / threads,
                                       device.blocks_with_shared(kernel.attrs.integer(attr::shared_bytes)),
                                       device.register_file / threads / std::min(wanted, at_launch),
                                       kernel.attrs.integer(attr::most_blocks, device.resident.blocks)});
    return {resident, 4 * std::max<int64_t>(wanted - allowed, 0)};
  }

  void launch(const Stmt& stmt, const Kernel& kernel, double times) {
    Ints grid;
    for (const Expr& extent : kernel.grid) grid.push_back(count(extent, stmt));
    const bool is_persistent =
        contains(kernel.grid[0], [](const Expr& part) { return part->op == Op::multiprocessor_count; });
    const std::vector<Sample> samples =
        sample_blocks(grid, is_persistent, question_.most_blocks, [&](const Ints& block) {
          ThreadValues values = values_;
          values.enter(kernel, block);
          return replay(kernel, std::move(values), card_, target_, question_.fast_math, result_.assumptions);
        });
    if (samples.empty()) return;
    Demand mean;
    double longest = 0;
    for (const auto& [one, share] : samples) {
      add(mean, one, share);
      longest = std::max(longest, one.latency);
    }
    const auto known = compiled_.find(&kernel);
    const Compiled compiled =
        known != compiled_.end() && known->second.resident_blocks > 0 ? known->second : guess_compiled(kernel, mean);
    const double unevenness = mean.latency > 0 ? longest / mean.latency : 1;
    add_spills(mean, compiled.spill_bytes, static_cast<double>(threads_of(kernel)) / target_.warp_lanes);

    const double blocks = static_cast<double>(grid[0]) * grid[1] * grid[2], cycle = 1 / card_.cycles_per_second;
    const double bytes = count_work(mean, blocks, times);
    const double roofline = std::max({bytes / card_.bytes_per_second, blocks * mean.scalar_flops / card_.scalar_flops,
                                      blocks * mean.peak_matrix_cycles / card_.multiprocessors * cycle});

    // The busiest multiprocessor gets this many blocks, and one of them may be the longest.
    const double turns = std::ceil(blocks / card_.multiprocessors), load = std::max(turns, unevenness);
    const double waves = std::max(std::ceil(turns / std::max<int64_t>(compiled.resident_blocks, 1)), unevenness);
    std::map<std::string, double> limits = {{"latency", waves * (mean.latency + block_start_cycles) * cycle},
                                            {"memory", bytes / card_.bytes_per_second / memory_share},
                                            {"starting blocks", blocks * seconds_between_blocks}};
    for (size_t unit = 0; unit < unit_count; ++unit) limits[unit_names[unit]] = load * mean.cycles[unit] * cycle;
    std::vector<double> each;
    each.reserve(limits.size());
    for (const auto& [name, seconds] : limits) each.push_back(seconds);
    // A block's latency includes the time for which it keeps a unit busy by itself. That is reported as the unit's.
    const double own = waves * std::min(mean.latency, std::ranges::max(mean.cycles)) * cycle;
    const double fetch = mean.code * fetch_cycles * cycle, seconds = contended(each, own) + fetch;
    limits["latency"] += fetch - own;

    for (const auto& [name, part] : limits) result_.limits[name] += times * part;
    result_.roofline_seconds += times * roofline;
    result_.seconds += times * seconds;
    launches_ += times;
    if (seconds > cliff_ratio * std::max(roofline, launch_seconds)) name_cliff(stmt, mean, limits, blocks);
  }

  // Returns the bytes of one launch.
  double count_work(const Demand& block, double blocks, double times) {
    double bytes = 0;
    for (const auto& [name, traffic] : block.tensors) {
      bytes += std::min(blocks * traffic.read, traffic.size) + std::min(blocks * traffic.written, traffic.size);
      result_.requested_bytes += times * blocks * (traffic.read + traffic.written);
    }
    result_.bytes += times * bytes;
    result_.matrix_flops += times * blocks * block.matrix_flops;
    result_.scalar_flops += times * blocks * block.scalar_flops;
    return bytes;
  }

  void name_cliff(const Stmt& kernel, const Demand& block, const std::map<std::string, double>& limits, double blocks) {
    const auto note = [&](Span span, std::string text) {
      result_.cliffs.push_back({span, "time", std::move(text), true});
    };
    const std::string& limit = std::ranges::max_element(limits, {}, [](const auto& one) { return one.second; })->first;
    std::string text = format("this kernel is far from its roofline, and limited by {}", limit);
    if (2 * blocks <= card_.multiprocessors)
      text +=
          format("; its grid occupies {} of {} multiprocessors", static_cast<int64_t>(blocks), card_.multiprocessors);
    note(kernel.span(), std::move(text));
    const size_t part = std::ranges::find(unit_names, limit) - std::begin(unit_names);
    if (part == unit_count && limit != "latency") return;
    double total = 0;
    for (const auto& [span, cost] : block.lines) total += cost[part];
    for (const auto& [span, cost] : block.lines) {
      const auto percent = std::lround(cost[part] / std::max(total, 1.0) * 20) * 5;
      if (percent >= 25)
        note(span,
             format("about {}% of the kernel's {}", percent, part == unit_count ? "latency" : "demand on " + limit));
    }
  }

  const Target& target_;
  const Question& question_;
  const Card& card_;
  ThreadValues values_;
  std::unordered_map<const Kernel*, Compiled> compiled_;
  double launches_ = 0;
  Estimate result_;
};

}  // namespace

Estimate estimate(const Function& lowered, const Target& target, const Question& question) {
  return Estimator(lowered, target, question).result();
}

}  // namespace tw::estimate
