#include "sim/report.h"

#include <algorithm>
#include <bit>

#include "sim/cluster.h"
#include "support/error.h"

namespace tw::sim {

void fail(const Cluster& cluster, std::string_view message, std::string_view hint) {
  throw SimulationError(cluster.run().conclude(message, hint));
}

void fail(Thread& thread, std::string_view message, std::string_view hint) {
  Cluster& cluster = *thread.cluster;
  fail(cluster, format("{}\n  {}{}", message, thread_name(thread), place(cluster, cluster.site(thread))), hint);
}

std::string block_name(const Block& block) { return format("({})", join(block.index)); }

std::string thread_name(const Thread& thread) {
  return format("thread {} of block {}", thread.index, block_name(*thread.block));
}

std::string place(const Cluster& cluster, Site site) {
  return cluster.run().program.source_map().describe(cluster.call_stack(site));
}

std::string describe(const Cluster& cluster, const Access& access, std::span<const runtime::Dim3> blocks) {
  constexpr std::array effects = {"read", "write", "atomic read", "atomic update"};
  constexpr std::array engines = {"", "cp.async ", "TMA ", "wgmma ", "tcgen05 "};
  const Thread& thread = cluster.thread(access.warp * 32 + std::countr_zero(access.lanes));
  const std::string who = access.engine == Engine::wgmma ? format("threads {}-{}", thread.index, thread.index + 127)
                                                         : format("thread {}", thread.index);
  return format("{}{} by {} of block ({}){}", engines[static_cast<int>(access.engine)],
                effects[static_cast<int>(access.effect)], who,
                join(blocks.empty() ? thread.block->index : blocks[thread.block->rank]), place(cluster, access.site));
}

std::string number_ranges(const std::vector<int>& numbers) {
  constexpr size_t most = 8;
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    ranges.push_back(first == last ? text_of(numbers[first]) : format("{}-{}", numbers[first], numbers[last]));
  }
  if (ranges.size() > most) {
    ranges.resize(most);
    ranges.back() = format("... ({} in all)", numbers.size());
  }
  return join(ranges);
}

void fail_deadlocked(Cluster& cluster) {
  struct Group {
    const Block* block;
    std::string state;
    std::vector<int> threads;
    Site site;
  };
  std::vector<Group> groups;
  bool at_barrier = false;
  for (Thread& thread : cluster.threads()) {
    if (!(thread.warp->present & thread.bit())) continue;
    const bool exited = thread.state == Thread::State::exited;
    const std::string state = exited ? "exited" : "waiting for " + thread.wait.describe(thread);
    const Site site = exited ? 0 : cluster.site(thread);
    at_barrier |= state.starts_with("waiting for barrier ");
    auto group = std::ranges::find_if(
        groups, [&](const Group& g) { return g.block == thread.block && g.site == site && g.state == state; });
    if (group == groups.end()) group = groups.insert(group, {thread.block, state, {}, site});
    group->threads.push_back(thread.index);
  }
  std::string message = at_barrier ? "deadlock at a barrier that only some threads reach" : "deadlock";
  for (const Group& group : groups)
    message += format("\n  thread{} {} of block {}: {}{}", group.threads.size() > 1 ? "s" : "",
                      number_ranges(group.threads), block_name(*group.block), group.state, place(cluster, group.site));
  fail(cluster, message);
}

}  // namespace tw::sim
