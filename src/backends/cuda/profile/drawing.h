// What the lower trace draws of a kernel's plan: a column of steps for each role, the rings between the roles, and the
// asynchronous work that goes on beside each step. It is read off the lowered IR, so it serves schedules written by
// hand too.
#pragma once

#include <string>
#include <vector>

#include "backends/cuda/profile/outline.h"

namespace tw::cuda {

struct DrawnRing {
  std::vector<std::string> tiles;
  int64_t slots = 0;
};

struct DrawnRow {
  int depth = 0;  // the loops around it
  std::string text;
  bool is_loop = false;
  Activity activity = Activity::work;
  int ring = -1;  // the one that it fills, awaits or releases
  std::vector<Span> lines;
  std::vector<std::string> in_flight;  // the units that work meanwhile
};

struct DrawnRole {
  Span span;  // of the user's branch, if the role is theirs
  bool is_taken = true;
  std::vector<DrawnRow> rows;
};

struct Drawing {
  Span span;
  std::vector<DrawnRing> rings;
  std::vector<DrawnRole> roles;
};

// Needs: the IR after the last pass. Gives one for each kernel.
std::vector<Drawing> draw_plans(const Function& fn);

}  // namespace tw::cuda
