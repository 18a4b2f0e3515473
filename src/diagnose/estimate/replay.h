// Follows the threads of one block through a lowered kernel, to find what the block costs.
#pragma once

#include "diagnose/estimate/warp_timer.h"
#include "passes/pass.h"

namespace tw::estimate {

// `values` has entered the block. Of a long loop, a few iterations stand for all. Where the way depends on unknown
// data, `assumptions` gains a remark.
Demand replay(const Kernel& kernel, ThreadValues values, const Card& card, const Target& target, bool fast_math,
              std::vector<Remark>& assumptions);

void assume_trips(std::vector<Remark>& assumptions, Span span, int64_t trips);
void assume_branch(std::vector<Remark>& assumptions, Span span, bool is_true);

}  // namespace tw::estimate
