// A lowered kernel as a user would tell it: roles and loops, and in them steps that each do one thing for one line.
//
//     for step < 64 {                            a compound step, with
//       slot[0] = slot[0] + 1                      work, too short to time
//       mbarrier_wait(full[slot[0]], phase[0])     a wait for a load
//       unrolled k < 4 { wgmma(...) }              a wait for an MMA, since the warp stalls until the unit takes it
//       unrolled r < 64 { x[r] = exp2(x[r]) }      work
//     }
//
// The profile times these steps, and the drawing of the plan shows them.
#pragma once

#include <vector>

#include "arith/analyzer.h"

namespace tw::cuda {

// What a warp does. All from `load` on are waits.
enum class Activity : uint8_t {
  work,
  mixed,  // arithmetic and the loads that it needs, in one statement
  load,
  mma,
  barrier,
  slot,
  store,
};

// One side of a branch between threads that run different code. Role 0 is the whole block.
struct Role {
  int parent = 0;
  Expr condition;
  bool is_taken = true;
  Span span;
};

struct Step {
  Stmt stmt;
  Span span;
  int role = 0;
  Activity activity = Activity::work;
  int64_t slots = 0;          // about how many issue slots a warp spends on it
  bool reads_global = false;  // with plain loads
  // If set, the step is only the wait for a load into this register, which `stmt`, a later step, is the first to use.
  Expr awaited;
  std::vector<std::vector<Step>> blocks;  // those of `stmt`, if it is a compound step

  bool is_wait() const { return activity >= Activity::load; }
  // Timing anything shorter would cost a good part of its time.
  bool is_worth_timing(int64_t slots_before = 0) const;
};

struct Outline {
  std::vector<Role> roles;
  std::vector<Step> steps;
};

// Needs: the IR after the last pass. `known` holds at the top of the kernel's body.
Outline outline_of(const Stmt& kernel, const Analyzer& known);

// The mbarrier that a call signals when its data has landed; else a null expression.
Expr landing_barrier(const Expr& call);

}  // namespace tw::cuda
