#include "toolchain/host_compiler.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <memory>

#include "support/error.h"
#include "support/files.h"
#include "support/process.h"

namespace tw::toolchain {
namespace {

std::string compiler_path() {
  if (const std::string chosen = environment("TILEWRIGHT_CXX"); !chosen.empty()) {
    if (const std::optional<std::string> path = find_program(chosen)) return *path;
    throw ToolchainError("TILEWRIGHT_CXX is '{}', which is not a program\nhint: set it to a C++ compiler, or unset it",
                         chosen);
  }
  for (const std::string& name : {environment("CXX"), std::string("g++"), std::string("c++"), std::string("clang++")}) {
    if (name.empty()) continue;
    if (const std::optional<std::string> path = find_program(name)) return *path;
  }
  throw ToolchainError(
      "no C++ compiler was found, and CPU kernels, the simulator and exported libraries need one\n"
      "hint: install g++ (apt install g++, dnf install gcc-c++, conda install cxx-compiler), or name one in "
      "TILEWRIGHT_CXX");
}

// Needs no disk, and works where the temporary folder forbids execution.
void* load_from_memory([[maybe_unused]] std::string_view bytes) {
#ifdef __APPLE__
  return nullptr;
#else
  const int file = memfd_create("tilewright", MFD_CLOEXEC);
  if (file < 0) return nullptr;
  // The loader knows a library by its path, and descriptor numbers come round again; so spell each path differently.
  static std::atomic<uint64_t> loads = 1;
  std::string path = "/proc/self/fd";
  for (uint64_t bits = loads++; bits != 0; bits >>= 1) path += (bits & 1) != 0 ? "/." : "/";
  path += format("/{}", file);
  const bool written = write(file, bytes.data(), bytes.size()) == static_cast<ssize_t>(bytes.size());
  void* handle = written ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  close(file);
  return handle;
#endif
}

}  // namespace

HostCompiler host_compiler() {
  // A list that only grows needs no lock, which a fork could leave held.
  struct Known {
    std::string file;
    HostCompiler compiler;
    const Known* next;
  };
  static std::atomic<const Known*> last = nullptr;
  const std::string path = compiler_path();
  const FileStatus status = file_status(path).value_or(FileStatus());
  const std::string file = format("{} {} {}", path, status.bytes, status.modified_nanoseconds);
  for (const Known* known = last; known != nullptr; known = known->next) {
    if (known->file == file) return known->compiler;
  }
  const Finished asked = run_program({path, "--version"});
  if (!asked.succeeded) throw ToolchainError("the C++ compiler {} does not run:\n{}", path, asked.output);
  HostCompiler compiler{path, asked.output, asked.output.find("clang") != std::string::npos};
  auto* added = new Known{file, compiler, last};
  while (!last.compare_exchange_weak(added->next, added)) {
  }
  return compiler;
}

HostBuild build_shared_library(std::string_view source, const std::vector<std::string>& flags, double timeout_seconds) {
  const TemporaryFolder folder;
  const std::string input = folder.file("kernel.cc"), output = folder.file("kernel.so");
  write_file(input, source);
  std::vector<std::string> command = {compiler_path(), "-std=c++17", "-shared", "-fPIC", "-pipe", "-o", output, input};
  command.insert(command.end(), flags.begin(), flags.end());
  Finished run = run_program(command, timeout_seconds);
  std::optional<std::string> library = run.succeeded ? read_file(output) : std::nullopt;
  if (!library) throw ToolchainError("the C++ compiler failed:\n{}\ncommand: {}", run.output, join(command, " "));
  return {std::move(*library), std::move(run.output)};
}

SharedLibrary::SharedLibrary(std::string_view bytes) : handle_(load_from_memory(bytes)) {
  if (handle_ != nullptr) return;
  const TemporaryFolder folder;
  const std::string path = folder.file("kernel.so");
  write_file(path, bytes);
  handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) throw ToolchainError("cannot load the compiled kernel: {}", dlerror());
}

SharedLibrary::~SharedLibrary() { dlclose(handle_); }

void* SharedLibrary::find(const std::string& name) const { return dlsym(handle_, name.c_str()); }

void* SharedLibrary::symbol(const std::string& name) const {
  if (void* address = find(name)) return address;
  throw ToolchainError("the compiled library has no function named '{}'", name);
}

}  // namespace tw::toolchain
