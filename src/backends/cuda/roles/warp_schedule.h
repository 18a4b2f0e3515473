// A table in which the user deals the labelled statements of a straight kernel to roles. Its rows in the IR are:
//
//     warp_schedule(warps, kind="warps")
//     warp_schedule("name", first_warp, end_warp, registers, kind="role")
//     warp_schedule("name", depth, tile..., kind="pipeline")
//     warp_schedule("scope", "role", "action", "name", stage, kind="step")
//
// A scope is the label of a loop, or "" for the kernel. The action "run" names a label. The others name a pipeline:
// "acquire" and "commit" in the role that fills it, and "wait" and "release" in the one that uses it.
#pragma once

#include <string>
#include <vector>

#include "analysis/effects.h"
#include "ir/fragment.h"

namespace tw::cuda {

struct WarpSchedule {
  struct Role {
    std::string name;
    ThreadRange threads;
    int64_t registers;  // 0 for any number
  };
  struct Pipeline {
    std::string name;
    int64_t depth;
    BufferSet tiles;
    std::string producer, consumer;
  };
  struct Step {
    std::string scope, role, action, name;
    int64_t stage;
  };

  // A UserError if the rows do not fit together.
  WarpSchedule(const Block& rows, Span span);

  const Role& role(const std::string& name) const;
  const Pipeline& pipeline(const std::string& name) const;

  Span span;
  int64_t threads = 0;
  std::vector<Role> roles;
  std::vector<Pipeline> pipelines;
  std::vector<Step> steps;
};

}  // namespace tw::cuda
