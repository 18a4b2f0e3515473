// A source that was compiled for the host, loaded.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/module.h"
#include "sim/arch.h"
#include "sim/source_map.h"
#include "toolchain/host_compiler.h"

struct TwSimHost;

namespace tw::sim {

struct Statement;

struct Kernel {
  std::string name;
  void (*run)(void** args);
  int max_threads, min_blocks;  // from __launch_bounds__; 0 if not given
  runtime::Dim3 cluster;        // from __cluster_dims__; zeros if not given
  bool has_dynamic_shared;
};

// The source travels behind the library, where the loader ignores it.
std::string pack_binary(std::string library, std::string_view source);

class Program {
 public:
  Program(std::string_view binary, const std::vector<std::string>& kernel_names, Arch arch, const TwSimHost& host);
  ~Program();

  const Arch& arch() const { return arch_; }
  const std::vector<Kernel>& kernels() const { return kernels_; }

  // Code, constants and __device__ variables.
  const std::byte* image() const { return image_; }
  bool in_image(const std::byte* address) const { return address >= image_ && address < image_end_; }

  // Whether its clusters take over the work of others, through cluster launch control.
  bool cancels_clusters() const;

  // Both are built on first use.
  const SourceMap& source_map() const;
  const Statement& statement(int number, const char* text) const;

 private:
  std::string binary_;
  toolchain::SharedLibrary library_;
  Arch arch_;
  std::vector<Kernel> kernels_;
  const std::byte *image_, *image_end_;

  mutable std::mutex mutex_;
  mutable std::optional<SourceMap> source_map_;
  mutable std::vector<std::atomic<const Statement*>> statements_;
};

}  // namespace tw::sim
