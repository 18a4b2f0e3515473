#include "sim/simulator.h"

#include <cstdio>
#include <set>

#include "sim/callbacks.h"
#include "sim/launch.h"
#include "sim/program.h"
#include "sim/ptx/tensor_map.h"
#include "support/error.h"

namespace tw::sim {
namespace {

void print_warning(const std::string& message) { std::fprintf(stderr, "%s\n", message.c_str()); }

// Like signal handlers, these belong to the process.
std::atomic<void (*)()> interrupt_check = nullptr;
std::atomic<void (*)(const std::string&)> warn_of_unchecked = print_warning;

class SimulatedModule final : public runtime::Module {
 public:
  SimulatedModule(std::string_view binary, const std::vector<std::string>& kernel_names, const Settings& settings)
      : program_(binary, kernel_names, Arch::parse(settings.arch), host_callbacks()), seed_(settings.seed) {}

  void launch(const runtime::Launch& launch) override {
    for (const std::string& message : run_launch(program_, launch, seed_, interrupt_check))
      if (is_new(message)) warn_of_unchecked.load()(message);
  }
  void encode(const runtime::TensorMapSpec& spec, runtime::TensorMap& map) override { encode_tensor_map(spec, map); }
  // Few, so that a persistent kernel loops even on a small problem.
  int multiprocessors(int /*device*/) override { return 4; }

 private:
  // The example that follows a message's first line may differ from launch to launch.
  bool is_new(const std::string& message) {
    const std::lock_guard lock(mutex_);
    return warned_.insert(message.substr(0, message.find('\n'))).second;
  }

  Program program_;
  uint64_t seed_;
  std::mutex mutex_;
  std::set<std::string> warned_;
};

}  // namespace

std::unique_ptr<runtime::Module> load(std::string_view binary, const std::vector<std::string>& kernel_names,
                                      const Settings& settings) {
  return std::make_unique<SimulatedModule>(binary, kernel_names, settings);
}

void on_interrupt_check(void (*check)()) { interrupt_check = check; }

void on_unchecked(void (*warn)(const std::string&)) { warn_of_unchecked = warn; }

}  // namespace tw::sim
