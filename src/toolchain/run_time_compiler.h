// NVRTC and hiprtc, which have one interface under two prefixes.
#pragma once

#include <dlfcn.h>

#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

namespace tw::toolchain {

// One compile. The library stays loaded afterwards.
class RunTimeCompiler {
 public:
  // `prefix` is "nvrtc" or "hiprtc". A ToolchainError ends with `hint` if the library at `path` does not load.
  RunTimeCompiler(std::string prefix, const std::string& path, std::string_view hint);
  RunTimeCompiler(const RunTimeCompiler&) = delete;
  RunTimeCompiler& operator=(const RunTimeCompiler&) = delete;
  ~RunTimeCompiler();

  // Throws when it is interrupted or out of time. The library may then work on for a while, in the background.
  bool compile(const std::string& source, const char* file_name, const std::vector<std::string>& flags,
               double timeout_seconds);
  // `what` is as in nvrtcGetCUBIN or hiprtcGetProgramLog.
  std::string bytes(const std::string& what) const;
  std::string text(const std::string& what) const;

  template <class... Args>
  int call(const std::string& name, Args... args) const {
    const auto found = function<Args...>(name);
    return found != nullptr ? found(args...) : -1;
  }

 private:
  template <class... Args>
  auto function(const std::string& name) const -> int (*)(Args...) {
    return reinterpret_cast<int (*)(Args...)>(dlsym(library_, (prefix_ + name).c_str()));
  }

  std::shared_lock<std::shared_mutex> gate_;
  std::string prefix_;
  void* library_ = nullptr;
  void* program_ = nullptr;
};

// Throws the ToolchainError for source that the compiler of `language` refused.
[[noreturn]] void report_failed_compile(std::string_view language, const std::string& source, const std::string& log,
                                        const std::vector<std::string>& command);

}  // namespace tw::toolchain
