#include "sim/grid.h"

#include <algorithm>
#include <list>
#include <thread>
#include <utility>

#include "sim/grid_shadow.h"
#include "sim/overlaps.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

constexpr uint64_t no_cluster = UINT64_MAX;

// Each worker takes clusters in order and runs one at a time, so memory does not grow with the grid. Only when all of
// its clusters spin, as they do at a grid barrier, does it take on another. Clusters that cancel others get
// one worker, so that the seed decides which does what.
class Grid {
 public:
  Grid(const Run& run, const Schedule& schedule, Overlaps* overlaps)
      : run_(run),
        overlaps_(overlaps),
        schedule_(schedule),
        count_(volume(run.launch.grid) / volume(run.cluster)),
        workers_(static_cast<int>(std::min<uint64_t>(run.program.cancels_clusters() ? 1 : schedule.workers, count_))),
        most_resident_(resident_threads / (volume(run.launch.block) * volume(run.cluster) * std::max(workers_, 1)) +
                       1) {}

  Outcome run() {
    {
      std::vector<std::jthread> helpers;
      for (int left = workers_; left > 1; --left) helpers.emplace_back([this] { work(false); });
      work(true);
    }
    if (error_) std::rethrow_exception(error_);
    return {is_finished_, steps_, unwritten_read_, unawaited_warps_};
  }

 private:
  static constexpr uint64_t resident_threads = uint64_t{132} * 2048;  // an H100's
  static constexpr uint64_t patience_polls = 2'000'000;

  struct Superseded {};  // an earlier cluster has failed
  struct OutOfSteps {};

  struct Worker {
    std::list<Cluster> running, idle;
    uint64_t progress_seen = 0, idle_polls = 0;
  };

  void work(bool launched_here) {
    Worker worker;
    uint64_t number = 0;
    const Cluster* current = nullptr;
    uint64_t counted = 0;  // of its steps
    const auto count_steps = [&] {
      steps_ += current->steps() - std::exchange(counted, current->steps());
      if (steps_ > schedule_.most_steps) throw OutOfSteps();
    };
    const std::function<void()> breathe = [&] {
      if (number >= error_cluster_) throw Superseded();
      count_steps();
      const uint64_t own = std::exchange(number, 0);  // an interrupt comes before any fault
      if (launched_here && run_.check_interrupt) run_.check_interrupt();
      number = own;
    };
    try {
      for (bool stalled = true;;) {
        if (stalled && !admit(worker)) {
          if (worker.running.empty() || error_cluster_ != no_cluster) break;
          number = worker.running.front().number();
          if (all_are_stuck(worker)) {
            if (schedule_.most_steps != UINT64_MAX) throw OutOfSteps();
            fail_deadlocked(worker.running.front());
          }
          std::this_thread::yield();
        }
        stalled = true;
        for (auto next = worker.running.begin(); next != worker.running.end();) {
          const auto cluster = next++;
          number = cluster->number();
          const uint64_t events = cluster->events(), polls = cluster->idle_polls();
          if (run_.substitution) run_.substitution->exchange(number);
          current = &*cluster;
          counted = cluster->steps();
          const bool finished = cluster->advance(breathe);
          if (run_.substitution) run_.substitution->exchange(number);
          count_steps();
          worker.idle_polls += cluster->idle_polls() - polls;
          if (cluster->events() != events) ++progress_;
          stalled &= finished || cluster->events() == events;
          if (!finished) continue;
          note_doubts(*cluster);
          if (run_.grid_shadow) run_.grid_shadow->finish(*cluster);
          if (overlaps_) overlaps_->add(*cluster);
          worker.idle.splice(worker.idle.end(), worker.running, cluster);
        }
      }
    } catch (const OutOfSteps&) {
      is_finished_ = false;
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (number < error_cluster_) {
        error_cluster_ = number;
        error_ = std::current_exception();
      }
    }
    const std::lock_guard lock(mutex_);
    --workers_;
    ++progress_;
  }

  std::optional<uint64_t> take_next() {
    const uint64_t number = next_++;
    if (number >= std::min<uint64_t>(count_, error_cluster_)) return std::nullopt;
    return schedule_.is_reversed ? count_ - 1 - number : number;
  }

  bool admit(Worker& worker) {
    const std::optional<uint64_t> number = worker.running.size() < most_resident_ ? take_next() : std::nullopt;
    if (!number) return false;
    if (worker.idle.empty()) worker.idle.emplace_back(run_).cancel_another = [this] { return take_next(); };
    worker.running.splice(worker.running.end(), worker.idle, worker.idle.begin());
    worker.running.back().start(*number);
    return true;
  }

  // Whether every worker has polled for long since anything last happened.
  bool all_are_stuck(Worker& worker) {
    const std::lock_guard lock(mutex_);
    if (worker.progress_seen != progress_) {
      worker.progress_seen = progress_;
      worker.idle_polls = 0;
    }
    if (worker.idle_polls < patience_polls) return false;
    stuck_[&worker] = {worker.progress_seen, worker.running.front().number()};
    // The worker with the first cluster reports, so that the message repeats.
    return workers_ == std::ranges::count_if(stuck_, [&](const auto& other) {
             return other.second.first == worker.progress_seen &&
                    other.second.second >= worker.running.front().number();
           });
  }

  void note_doubts(Cluster& cluster) {
    if (cluster.unawaited_warps.empty() && cluster.memory().unwritten_read().empty()) return;
    const std::lock_guard lock(mutex_);
    unawaited_warps_.merge(cluster.unawaited_warps);
    if (cluster.memory().unwritten_read().empty() || cluster.number() > unwritten_cluster_) return;
    unwritten_cluster_ = cluster.number();
    unwritten_read_ = cluster.memory().unwritten_read();
  }

  const Run& run_;
  Overlaps* overlaps_;
  const Schedule schedule_;
  const uint64_t count_;
  int workers_;
  const size_t most_resident_;
  std::atomic<uint64_t> next_ = 0, progress_ = 0, steps_ = 0, error_cluster_ = no_cluster;
  bool is_finished_ = true;

  std::mutex mutex_;
  std::exception_ptr error_;
  std::unordered_map<const Worker*, std::pair<uint64_t, uint64_t>> stuck_;  // the progress seen, and the first cluster
  uint64_t unwritten_cluster_ = no_cluster;
  std::string unwritten_read_;
  std::set<int> unawaited_warps_;
};

}  // namespace

Outcome run_grid(const Run& run, const Schedule& schedule, Overlaps* overlaps) {
  return Grid(run, schedule, overlaps).run();
}

}  // namespace tw::sim
