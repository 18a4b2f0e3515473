// Times the instructions of a block that has a multiprocessor to itself, and adds up what they ask of its units.
//
//     x = A[i]; y = B[i]; C[i] = x + y
//
// Both loads start at once, since the device's compiler moves loads up as far as the last branch or barrier. The
// addition waits for them. So this takes one memory latency, four issue slots and three turns of the load/store unit.
// As in that compiler, constants fold, and a value that is computed twice costs once.
//
// From one barrier to the next, the warps take as long as one of them would alone, or as the unit for which they queue.
#pragma once

#include <array>
#include <deque>
#include <span>

#include "diagnose/estimate/hardware.h"
#include "diagnose/estimate/thread_values.h"

namespace tw::estimate {

// What the warps of a multiprocessor share.
enum Unit : uint8_t { schedulers, tensor_cores, special_functions, load_store, l2_port, unit_count };

struct Traffic {
  double read = 0, written = 0;  // in bytes
  double size = 0;               // of the tensor; infinite if it is reached through a pointer
};

// The busy cycles of each unit, then the cycles that pass.
using LineCost = std::array<double, unit_count + 1>;
struct ByLine {
  bool operator()(const Span& a, const Span& b) const { return std::pair(a.line, a.file) < std::pair(b.line, b.file); }
};

// The cost of one block.
struct Demand {
  double latency = 0;                       // in cycles
  std::array<double, unit_count> cycles{};  // for which each unit is busy
  double matrix_flops = 0, scalar_flops = 0;
  double peak_matrix_cycles = 0;  // at the data sheet's rate
  double register_bytes = 0;      // the most that a thread holds in local buffers
  double register_accesses = 0;   // of whole warps, to those buffers
  double code = 0;                // instructions, each counted once
  int64_t steps = 0;              // the statements that were replayed
  std::map<std::string, Traffic> tensors;
  std::map<Span, LineCost, ByLine> lines;
};

// The time of something that has several limits: the greatest, and more where others come close to it. `own` is the
// part of each that cannot queue, since nothing else wants the unit then.
double contended(std::span<const double> limits, double own);

class WarpTimer {
 public:
  WarpTimer(const ThreadValues& values, const Card& card, const Target& target, bool fast_math, int64_t threads);

  // What follows is run by these threads, and stands for `weight` runs.
  void resume(const Active& active, double weight, bool is_new_code);
  // What follows belongs to this line.
  void reach(Span span) { line_ = &demand_.lines[span]; }
  // A Let, an Alloc, a Store or a call.
  void execute(const Stmt& stmt);
  // Waits for a condition or an extent. Unless it is a constant or becomes a predicate, no load moves above it.
  void branch_on(const Expr& expr, bool is_predicated = false);
  // An iteration begins, as copy number `place` of the body. Copy 0 of a rolled loop begins with a branch.
  void iterate(const Expr& var, int64_t place, bool is_rolled);
  void fence();
  Demand finish();

 private:
  // The value `base + offset`, where a base of 0 makes a constant, and when it will be ready.
  struct Value {
    uint64_t base = 0;
    int64_t offset = 0;
    double ready = 0;

    uint64_t id() const { return base + static_cast<uint64_t>(offset); }
  };
  struct Registers {
    std::vector<Value> elements;
    int64_t first_use = -1, last_use = -1;
  };
  struct Pattern {
    double turns = 1;  // of the load/store unit
    double bytes = 0;  // that the lanes use
    double sectors = 0;
  };
  struct Warp {
    double start = 0, elapsed = 0;          // at its last barrier, and since then
    std::array<double, unit_count> busy{};  // since then, the cycles for which it kept each unit busy
  };
  struct LastStore {
    Value address, value;
    double time = 0;
  };
  struct Ring {
    int64_t depth = 0;
    double refill_cycles = 0, last_wait = 0;
  };
  struct Groups {
    std::deque<double> pending;  // when each will be complete
    double open = 0, retired = 0;
  };

  Value evaluate(const Expr& expr);
  Value compute(const Expr& expr);
  Value call(const Expr& expr);
  Value fresh(double ready) { return {mix(++serial_, 0) | 1, 0, ready}; }
  Value joined(std::span<const Expr> operands);
  Value address_of(const Buffer& buffer, const Exprs& indices);
  Value read(const Buffer& buffer, const Exprs& indices, int64_t bytes, bool is_uncached = false);
  void write(const Buffer& buffer, const Exprs& indices, int64_t bytes, Value value);
  std::span<Value> registers(const Buffer& buffer, const Exprs& indices, int64_t bytes);
  void retire(Registers& registers, const Buffer& buffer);
  const Pattern& pattern(const Buffer& buffer, const Exprs& indices, int64_t bytes);
  Traffic& traffic(const Buffer& buffer);
  double fetch(double start, double bytes);
  double count_product(double flops, double bits);
  void multiply(const Expr& call);
  void multiply_in_tensor_memory(const Expr& call);
  void transfer(const Expr& call);
  void signal(const Expr& call);
  void await(Groups& groups, const Expr& call, double latency);
  void barrier(double cycles);
  double meet(const Ints& warps);
  void issue(double slots, double after = 0);
  void charge(Unit unit, double cycles_per_warp);
  void stall(double until);
  void settle();

  const ThreadValues& values_;
  const Card& card_;
  const Target& target_;
  bool fast_math_;
  const Active* active_ = nullptr;
  double weight_ = 1;
  bool is_new_code_ = true;
  Demand demand_;
  LineCost* line_ = nullptr;

  // One clock runs through all that is replayed. `settle` credits its progress, weighted, to the active warps.
  double now_ = 0, settled_ = 0;
  double floor_ = 0;  // no instruction moves above this time
  std::vector<Warp> warps_;
  std::array<double, unit_count> unsettled_{};  // of each active warp
  double tensor_free_ = 0, port_free_ = 0;
  Groups copies_, products_, stores_;

  uint64_t serial_ = 0, stretch_ = 0;
  int64_t step_ = 0;
  std::unordered_map<Expr, Value> vars_;
  std::unordered_map<uint64_t, double> computed_;  // when each value is ready
  std::unordered_map<uint64_t, double> arrivals_;  // when a sector reaches L1, or a barrier's phase ends
  std::unordered_map<uint64_t, Pattern> patterns_;
  std::unordered_map<Buffer, LastStore> last_stores_;
  std::unordered_map<Buffer, Registers> registers_;
  std::unordered_map<Buffer, Ring> rings_;      // by their barriers
  std::map<int64_t, double> register_changes_;  // by step, in bytes
};

}  // namespace tw::estimate
