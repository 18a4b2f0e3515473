// An estimate of what a choice of layouts makes a kernel cost, in instructions that each warp issues.
//
// A parallel loop costs its arithmetic and its accesses, times the iterations that each thread runs, times those of the
// serial loops around it. Threads that hold copies repeat each other's work, so replication shows as more iterations.
// An access costs more where lanes meet in a bank or scatter over sectors, and less where one instruction serves
// several iterations. A fragment whose elements lie in other threads costs its way through shared memory, and registers
// beyond the budget make everything dearer. With 128 threads and a 16 x 128 tile x:
//
//     for i in Parallel(16):         x spread along rows:  stored, then 128 loads in which 16 lanes share a bank
//       for j in serial(128):        a row in each thread: 128 additions, though 8 threads hold each row
//         total[i] += x[i, j]
//
// The figures only need to rank such choices. Matrix instructions are left out, since their layouts are fixed.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "analysis/addressing.h"
#include "passes/gpu/tiles.h"
#include "target/device.h"

namespace tw::gpu {

struct StatementCost {
  Stmt stmt;
  double total = 0;
  double avoidable = 0;     // the part that is due to repeated work, foreign fragments or reductions of many rows
  int64_t repetitions = 1;  // how many times more iterations each thread runs than an even share
};

struct LayoutCost {
  double work = 0;                        // the sum over the statements
  double total = 0;                       // the same, raised for the registers that the layouts take
  std::vector<StatementCost> statements;  // that touch fragments, the most avoidable cost first
};

class CostModel {
 public:
  // `kernel` and `addresses` must outlive the model.
  CostModel(const Kernel& kernel, const Addresses& addresses, const Analyzer& known, const Device& device);

  LayoutCost estimate(const Layouts& layouts);

 private:
  struct Loop {
    double trips;
    BufferSet changes;  // what it writes or allocates
  };
  struct Site {
    Stmt stmt;
    Analyzer known;
    std::vector<Loop> loops;  // around it, outermost first
    BufferSet fragments;
    std::map<std::string, StatementCost> seen;  // by the layouts of those fragments
  };

  void add_sites(const Block& block, Analyzer known, std::vector<Loop> loops);
  StatementCost cost_of(const Site& site, const Layouts& layouts) const;
  static double staging_cost(const Site& site, const BufferSet& foreign, const Layouts& layouts);

  const Kernel& kernel_;
  const Addresses& addresses_;
  int64_t register_budget_;  // of a thread
  std::vector<Site> sites_;
};

}  // namespace tw::gpu
