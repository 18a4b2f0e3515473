#include "toolchain/run_time_compiler.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <mutex>
#include <queue>
#include <thread>

#include "support/error.h"
#include "support/interrupt.h"

namespace tw::toolchain {
namespace {

// A thread that runs one task after another. NVRTC never frees what it keeps for a thread, so these are used again.
class Helper {
 public:
  static std::shared_ptr<Helper> start() {
    auto helper = std::make_shared<Helper>();
    std::thread([helper] {
      while (const std::function<void()> task = helper->next()) task();
    }).detach();
    return helper;
  }

  // An empty task ends the thread.
  void give(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push(std::move(task));
    given_.notify_one();
  }

 private:
  std::function<void()> next() {
    std::unique_lock lock(mutex_);
    given_.wait(lock, [&] { return !tasks_.empty(); });
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable given_;
  std::queue<std::function<void()>> tasks_;
};

// Touched only behind the gate below, and never destroyed. A child has none of these threads.
struct IdleHelpers {
  std::mutex mutex;
  std::vector<std::shared_ptr<Helper>> all;
};
IdleHelpers* idle = new IdleHelpers;

std::shared_ptr<Helper> take_helper() {
  const std::lock_guard lock(idle->mutex);
  if (idle->all.empty()) return Helper::start();
  std::shared_ptr<Helper> helper = std::move(idle->all.back());
  idle->all.pop_back();
  return helper;
}

// A child forked in the middle of a compile would find the library's own locks held for ever. So forks wait for
// compiles.
std::shared_mutex*& fork_gate() {
  static std::shared_mutex* gate = [] {
    pthread_atfork([] { fork_gate()->lock(); }, [] { fork_gate()->unlock(); },
                   [] {
                     fork_gate() = new std::shared_mutex;
                     idle = new IdleHelpers;
                   });
    return new std::shared_mutex;
  }();
  return gate;
}

std::atomic<int> abandoned_compiles = 0;  // that still run

// Such a compile would crash once the library's statics are destroyed, so the process then ends without that step.
void exit_before_destructors() {
#ifndef __APPLE__  // which has neither compiler, nor on_exit
  const auto leave = [](int status, void* /*unused*/) {
    if (abandoned_compiles <= 0) return;
    std::fflush(nullptr);
    _exit(status);
  };
  on_exit(leave, nullptr);
#endif
}

// A compile may take minutes, or never end, and NVRTC asks whether to go on only between its stages. So it runs on a
// helper, which the caller can leave behind.
struct Job {
  enum class State : uint8_t { running, done, abandoned };
  std::atomic<State> state = State::running;
  std::promise<bool> succeeded;

  static int is_abandoned(void* job, void* /*unused*/) { return static_cast<Job*>(job)->state == State::abandoned; }
};

bool await(std::future<bool> outcome, double timeout_seconds, const std::string& compiler) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  do {
    check_interrupt();
    if (timeout_seconds > 0 && std::chrono::duration<double>(Clock::now() - start).count() > timeout_seconds) {
      throw ToolchainError("the compiler timed out after {} seconds: {}", timeout_seconds, compiler);
    }
  } while (outcome.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready);
  return outcome.get();
}

}  // namespace

RunTimeCompiler::RunTimeCompiler(std::string prefix, const std::string& path, std::string_view hint)
    : gate_(*fork_gate()), prefix_(std::move(prefix)) {
  library_ = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
  if (library_ == nullptr) library_ = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library_ == nullptr) {
    throw ToolchainError("{} does not load: {}\nhint: {}", prefix_ == "nvrtc" ? "NVRTC" : prefix_, dlerror(), hint);
  }
}

RunTimeCompiler::~RunTimeCompiler() {
  if (program_ != nullptr) call("DestroyProgram", &program_);
}

bool RunTimeCompiler::compile(const std::string& source, const char* file_name, const std::vector<std::string>& flags,
                              double timeout_seconds) {
  const char* const* none = nullptr;
  const auto run = function<void*, int, const char**>("CompileProgram");
  const auto destroy = function<void**>("DestroyProgram");
  if (run == nullptr || call("CreateProgram", &program_, source.c_str(), file_name, 0, none, none) != 0) return false;
  const auto job = std::make_shared<Job>();
  call("SetFlowCallback", program_, Job::is_abandoned, job.get());
  std::future<bool> outcome = job->succeeded.get_future();
  const std::shared_ptr<Helper> helper = take_helper();
  helper->give([job, run, destroy, flags, program = program_]() mutable {
    std::vector<const char*> words;
    words.reserve(flags.size());
    for (const std::string& flag : flags) words.push_back(flag.c_str());
    job->succeeded.set_value(run(program, static_cast<int>(words.size()), words.data()) == 0);
    if (job->state.exchange(Job::State::done) != Job::State::abandoned) return;
    destroy(&program);
    --abandoned_compiles;
  });
  try {
    const bool succeeded = await(std::move(outcome), timeout_seconds, prefix_);
    const std::lock_guard lock(idle->mutex);
    idle->all.push_back(helper);
    return succeeded;
  } catch (...) {
    helper->give(nullptr);
    if (job->state.exchange(Job::State::abandoned) == Job::State::running) {
      program_ = nullptr;
      ++abandoned_compiles;
      exit_before_destructors();
    }
    throw;
  }
}

std::string RunTimeCompiler::bytes(const std::string& what) const {
  size_t size = 0;
  if (call("Get" + what + "Size", program_, &size) != 0) return "";
  std::string result(size, '\0');
  call("Get" + what, program_, result.data());
  return result;
}

std::string RunTimeCompiler::text(const std::string& what) const {
  std::string result = bytes(what);
  std::erase(result, '\0');  // a log has one after each tool's part
  return result;
}

void report_failed_compile(std::string_view language, const std::string& source, const std::string& log,
                           const std::vector<std::string>& command) {
  const bool needs_tilelang = log.find("tl_templates/") != std::string::npos || log.find("tl::") != std::string::npos;
  const char* hint =
      "\nhint: this C++ uses TileLang's private headers (tl_templates, namespace tl), which Tilewright does not have";
  throw ToolchainError("{}\n\nthe {} compiler failed on the source above:\n{}\ncommand: {}{}", source, language, log,
                       join(command, " "), needs_tilelang ? hint : "");
}

}  // namespace tw::toolchain
