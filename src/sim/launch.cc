#include "sim/launch.h"

#include <algorithm>

#include "runtime/embedded/thread_pool.h"
#include "sim/grid.h"
#include "sim/grid_shadow.h"
#include "sim/overlaps.h"
#include "sim/report.h"
#include "support/error.h"

namespace tw::sim {
namespace {

// The launches that the driver refuses.
void check_launch(const Run& run) {
  const runtime::Launch& launch = run.launch;
  const auto require = [&](bool holds, const std::string& problem) {
    if (!holds) throw SimulationError(run.conclude("invalid launch: " + problem, ""));
  };
  const Arch& arch = run.program.arch();
  const bool cuda = arch.is(Language::cuda);
  const uint64_t most_threads = run.kernel.max_threads ? run.kernel.max_threads : 1024, threads = volume(launch.block);
  require(threads >= 1 && threads <= most_threads && (!cuda || launch.block[2] <= 64),
          format("a block of ({}) threads, where the kernel allows 1 to {}", join(launch.block), most_threads));
  require(!cuda || (launch.grid[0] <= INT32_MAX && launch.grid[1] <= UINT16_MAX && launch.grid[2] <= UINT16_MAX),
          format("a grid of ({}) blocks, where the last two extents can be 65535 at most", join(launch.grid)));
  for (int axis = 0; axis < 3; ++axis)
    require(cuda || uint64_t{launch.grid[axis]} * launch.block[axis] <= UINT32_MAX,
            format("a grid of ({}) blocks, which has 2^32 threads or more along one axis", join(launch.grid)));
  require(launch.shared_bytes <= arch.shared_bytes,
          format("{} bytes of shared memory, where {} has {}", launch.shared_bytes, arch.name, arch.shared_bytes));
  require(volume(run.cluster) >= 1 && volume(run.cluster) <= (cuda && arch.number >= 90 ? 16 : 1),
          format("clusters of ({}) blocks on {}", join(run.cluster), arch.name));
  for (int axis = 0; axis < 3; ++axis)
    require(
        launch.grid[axis] % run.cluster[axis] == 0,
        format("a grid of ({}) blocks is no multiple of its clusters of ({})", join(launch.grid), join(run.cluster)));
}

// A run that takes far longer than an earlier one of the same launch is taken to be spinning.
uint64_t steps_allowed_after(uint64_t steps) { return 8 * steps + 4'000'000; }

// The run that repeats `run` from the start, silently.
Run rewound(Run run) {
  run.tensors.restore();
  run.workspace = {};
  run.prints = false;
  return run;
}

// Shared or tensor memory that nothing wrote was read. That is harmless in padding whose results are dropped, so run
// again with other fillings and see whether a result changes.
void check_fillings(const Run& run, const std::string& unwritten_read, const Tensors::Contents& first) {
  Tensors& tensors = run.tensors;
  const auto rerun = [&](std::byte filling, int workers) {
    Run again = rewound(run);
    again.filling = filling;
    run_grid(again, {.workers = workers});
  };
  const auto complain = [&](const std::string& effect) {
    throw SimulationError(run.conclude(format("{}\nwith other bytes there, {}", unwritten_read, effect), ""));
  };
  // As floats: large, and large and negative. The usual filling is a NaN, which a maximum would ignore.
  for (const std::byte filling : {std::byte{0x7B}, std::byte{0xFB}}) {
    const std::byte* changed = nullptr;
    try {
      rerun(filling, runtime::pool_threads());
      if (!tensors.difference(first)) continue;
      // Atomics may have come in another order. With one worker they cannot.
      rerun(run.filling, 1);
      const Tensors::Contents serial = tensors.results();
      rerun(filling, 1);
      changed = tensors.difference(serial);
    } catch (const SimulationError& error) {
      complain(format("the kernel fails: {}", error.what()));
    }
    if (changed)
      complain(format("{} comes out differently", tensors.nearest(changed) ? tensors.name_of(changed) : "a result"));
  }
}

// A warp that nothing waits for may look at an mbarrier a whole phase too late. The vector clocks only suspect it: they
// miss what holds warps together without ordering memory, such as a WGMMA. A run in which the warp is late settles it.
void check_late_warp(const Run& run, int warp) {
  Run again = rewound(run);
  again.late_warp = warp;
  run_grid(again, {.workers = runtime::pool_threads()});
}

// Clusters share some pages. Looks for races there by running the clusters one at a time, in the order of `schedule`.
class RaceCheck {
 public:
  RaceCheck(const Run& run, GridShadow::Pages& watched, Schedule schedule)
      : run_(run), watched_(watched), schedule_(schedule) {}

  // Returns the steps that a run took, or nothing if it ran out of them.
  std::optional<uint64_t> run() {
    while (true) {
      GridOrder order;
      GridShadow shadow(watched_, order);
      Overlaps overlaps;
      const Outcome outcome = watch(order, shadow, overlaps);
      if (shadow.race().address) report(shadow.race(), "");
      if (shadow.unfenced().address)
        throw SimulationError(run_.conclude("missing proxy fence on " + shadow.unfenced().words,
                                            "TMA sees another block's ordinary write only after fence.proxy.async"));
      if (!outcome.is_finished) return std::nullopt;
      // Where blocks draw their work from a counter, this order may have led them to other pages.
      const size_t pages = watched_.size();
      watched_.insert(overlaps.disputed_pages().begin(), overlaps.disputed_pages().end());
      if (run_.tensors.regrets_excuse() || watched_.size() > pages) continue;

      const Tensors::Contents usual = shadow.suspects().empty() ? Tensors::Contents() : run_.tensors.results();
      for (auto& [statement, suspect] : shadow.suspects())
        if (matters(suspect.other_values, usual, outcome.steps))
          report(suspect.race, ", and a result depends on which comes first");
      return outcome.steps;
    }
  }

 private:
  Outcome watch(GridOrder& order, GridShadow& shadow, Overlaps& overlaps) {
    Run again = rewound(run_);
    again.takes_turns = schedule_.is_reversed;
    again.grid_order = &order;
    again.grid_shadow = &shadow;
    try {
      return run_grid(again, schedule_, &overlaps);
    } catch (const SimulationError&) {
      if (shadow.race().address) report(shadow.race(), "");
      if (shadow.suspects().empty()) throw;
      report(shadow.suspects().begin()->second.race, ", and the kernel fails in one of their orders");
    }
  }

  bool matters(Substitution& other_values, const Tensors::Contents& usual, uint64_t usual_steps) {
    Run again = rewound(run_);
    again.takes_turns = schedule_.is_reversed;
    again.substitution = &other_values;
    Schedule limited = schedule_;
    limited.most_steps = steps_allowed_after(usual_steps);
    try {
      return !run_grid(again, limited).is_finished || run_.tensors.difference(usual);
    } catch (const SimulationError&) {
      return true;
    }
  }

  [[noreturn]] void report(const GridShadow::Race& race, std::string_view consequence) const {
    throw SimulationError(run_.conclude(
        "data race between blocks on " + race.words,
        format("nothing orders these two accesses{}. Blocks are ordered only by a grid barrier, or by an atomic that "
               "reads what another wrote with a release or after a fence of the whole device",
               consequence)));
  }

  const Run& run_;
  GridShadow::Pages& watched_;
  const Schedule schedule_;
};

// A race can hide in one order of the blocks: behind a store that happens to change nothing, or behind a flag that a
// block reads without waiting for it. So the opposite order is tried as well, with the blocks taking turns.
void check_races(const Run& run, GridShadow::Pages pages) {
  const uint64_t steps = RaceCheck(run, pages, {}).run().value_or(0);
  if (!RaceCheck(run, pages, {.is_reversed = true, .most_steps = steps_allowed_after(steps)}).run())
    run.unchecked.note(Unchecked::Kind::reverse_order, [] {
      return "races that show only when later blocks start first, since too many of them wait for earlier ones";
    });
}

}  // namespace

std::vector<std::string> run_launch(const Program& program, const runtime::Launch& launch, uint64_t seed,
                                    void (*check_interrupt)()) {
  const Kernel& kernel = program.kernels().at(launch.kernel);
  runtime::Dim3 cluster = launch.cluster;
  if (kernel.cluster[0] > 0)
    std::ranges::transform(kernel.cluster, cluster.begin(), [](uint32_t n) { return std::max(n, 1u); });
  Tensors tensors(launch.tensors);
  Unchecked unchecked;
  const Run run{program, kernel, launch, cluster, seed, tensors, unchecked, std::byte{0xFF}, true, check_interrupt};
  check_launch(run);

  GridShadow::Pages disputed;
  const auto run_in_parallel = [&](const Run& pass) {
    Overlaps overlaps;
    const bool several = volume(launch.grid) > volume(cluster);
    Outcome outcome = run_grid(pass, {.workers = runtime::pool_threads()}, several ? &overlaps : nullptr);
    disputed = overlaps.disputed_pages();
    return outcome;
  };
  Outcome outcome = run_in_parallel(run);
  while (tensors.regrets_excuse()) outcome = run_in_parallel(rewound(run));

  if (!disputed.empty() || !outcome.unwritten_read.empty() || !outcome.unawaited_warps.empty()) {
    const Tensors::Contents first = tensors.results();
    try {
      if (!disputed.empty()) check_races(run, disputed);
      if (!outcome.unwritten_read.empty()) check_fillings(run, outcome.unwritten_read, first);
      for (const int warp : outcome.unawaited_warps) check_late_warp(run, warp);
    } catch (...) {
      tensors.assign(first);
      throw;
    }
    tensors.assign(first);
  }

  std::vector<std::string> notes;
  for (const std::string& note : unchecked.notes())
    if (!note.empty()) notes.push_back(format("{}: the simulator could not check {}", kernel.name, note));
  return notes;
}

}  // namespace tw::sim
