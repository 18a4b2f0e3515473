#include "sim/program.h"

#include <algorithm>
#include <cstring>

#include "sim/embedded/abi.h"
#include "sim/ptx/statement.h"
#include "support/error.h"

namespace tw::sim {
namespace {

constexpr std::string_view binary_mark = "tilewright simulator 2";

struct Parts {
  std::string_view library, source;
};

Parts unpack(std::string_view binary) {
  uint64_t library_bytes = ~uint64_t{0};
  if (binary.ends_with(binary_mark) && binary.size() >= binary_mark.size() + sizeof library_bytes) {
    binary.remove_suffix(binary_mark.size() + sizeof library_bytes);
    std::memcpy(&library_bytes, binary.data() + binary.size(), sizeof library_bytes);
  }
  if (library_bytes > binary.size()) throw ToolchainError("this binary was not made by this version of the simulator");
  return {binary.substr(0, library_bytes), binary.substr(library_bytes)};
}

}  // namespace

std::string pack_binary(std::string library, std::string_view source) {
  const uint64_t library_bytes = library.size();
  library += source;
  library.append(reinterpret_cast<const char*>(&library_bytes), sizeof library_bytes);
  return library += binary_mark;
}

Program::Program(std::string_view binary, const std::vector<std::string>& kernel_names, Arch arch,
                 const TwSimHost& host)
    : binary_(binary),
      library_(unpack(binary).library),
      arch_(std::move(arch)),
      statements_(*static_cast<const int*>(library_.symbol("tw_sim_statements"))) {
  *static_cast<TwSimHost*>(library_.symbol("tw_sim_host")) = host;
  const auto* image = static_cast<const std::byte* const*>(library_.symbol("tw_sim_image"));
  image_ = image[0];
  image_end_ = image[1];
  for (size_t i = 0; i < kernel_names.size(); ++i) {
    const auto numbers = [&](std::string_view what) {
      return static_cast<const long*>(library_.symbol(format("tw_sim_{}_{}", what, i)));
    };
    Kernel kernel{.name = kernel_names[i],
                  .run = library_.function<void(void**)>(format("tw_sim_run_{}", i)),
                  .max_threads = static_cast<int>(numbers("bounds")[0]),
                  .min_blocks = static_cast<int>(numbers("bounds")[1]),
                  .has_dynamic_shared = !library_.find(format("tw_sim_only_static_{}", i))};
    std::copy_n(numbers("cluster"), 3, kernel.cluster.begin());
    kernels_.push_back(std::move(kernel));
  }
}

Program::~Program() {
  for (const auto& statement : statements_) delete statement.load();
}

bool Program::cancels_clusters() const {
  return unpack(binary_).library.find("clusterlaunchcontrol.try_cancel") != std::string_view::npos;
}

const SourceMap& Program::source_map() const {
  const std::lock_guard lock(mutex_);
  return source_map_ ? *source_map_
                     : source_map_.emplace(unpack(binary_).source, unpack(binary_).library, arch_.dialect->name);
}

const Statement& Program::statement(int number, const char* text) const {
  if (const Statement* known = statements_[number].load(std::memory_order_acquire)) return *known;
  const std::lock_guard lock(mutex_);
  if (!statements_[number]) statements_[number] = new Statement(parse_statement(text, arch_));
  return *statements_[number];
}

}  // namespace tw::sim
