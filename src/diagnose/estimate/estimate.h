// How long a call will take on a GPU, from its lowered code.
//
// A sample of each kernel's blocks is replayed. That gives the time of a block that has a multiprocessor to itself, and
// what it asks of each shared unit. The kernel then takes as long as the busiest unit, or as its waves of blocks if
// they are too few to keep any unit busy; and longer where several of these limits are close.
#pragma once

#include "diagnose/estimate/thread_values.h"
#include "passes/pass.h"

namespace tw::estimate {

// What the device's compiler made of a kernel.
struct Compiled {
  int64_t resident_blocks = 0;
  int64_t spill_bytes = 0;
};

struct Question {
  Arguments arguments;
  bool fast_math = false;
  std::vector<Compiled> compiled;  // for each kernel, or empty
  std::string card;                // empty for the target's usual one
  int64_t most_blocks = 2;         // to replay of each grid; at least 2
};

struct Estimate {
  std::string card;
  double matrix_flops = 0, scalar_flops = 0;
  double bytes = 0;            // of the tensors, each byte once if it is read and once if it is written
  double requested_bytes = 0;  // however often
  double roofline_seconds = 0;
  double seconds = 0;
  std::map<std::string, double> limits;  // the seconds that each would take by itself
  std::vector<Remark> assumptions;
  std::vector<Remark> cliffs;  // on kernels that are far from their roofline, and on their costliest lines
};

// `lowered` has been through all passes.
Estimate estimate(const Function& lowered, const Target& target, const Question& question);

}  // namespace tw::estimate
