// The wording of faults.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "sim/shadow.h"
#include "sim/thread.h"
#include "support/format.h"

namespace tw::sim {

// Throw a SimulationError. The second adds which thread it was and where.
[[noreturn]] void fail(const Cluster& cluster, std::string_view message, std::string_view hint = "");
[[noreturn]] void fail(Thread& thread, std::string_view message, std::string_view hint = "");

// Says what each thread that has not exited waits for.
[[noreturn]] void fail_deadlocked(Cluster& cluster);

std::string block_name(const Block& block);
std::string thread_name(const Thread& thread);
std::string place(const Cluster& cluster, Site site);
// "write by thread 3 of block (0, 0, 0)", and its place.
// `blocks` has the indices of the blocks that the cluster ran then, if it has gone on to others.
std::string describe(const Cluster& cluster, const Access& access, std::span<const runtime::Dim3> blocks = {});
// "0-3, 8"
std::string number_ranges(const std::vector<int>& numbers);

}  // namespace tw::sim
