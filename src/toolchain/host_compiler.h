// The C++ compiler of this machine, and the shared libraries that it makes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw::toolchain {

struct HostCompiler {
  std::string path;
  std::string version;  // what --version prints
  bool is_clang = false;
};

// $TILEWRIGHT_CXX, else $CXX, else the first of g++, c++ and clang++ on $PATH. A ToolchainError says how to get one.
HostCompiler host_compiler();

struct HostBuild {
  std::string library;  // the bytes of a shared library
  std::string log;      // the compiler's warnings
};

// The command is `-std=c++17 -shared -fPIC`, the source, then `flags`, which can thus override the standard and name
// libraries. A failure is a ToolchainError that holds the compiler's output and the command.
HostBuild build_shared_library(std::string_view source, const std::vector<std::string>& flags,
                               double timeout_seconds = 0);
inline std::string compile_shared_library(std::string_view source, const std::vector<std::string>& flags) {
  return build_shared_library(source, flags).library;
}

// Stays loaded for the life of this object. Each one made from bytes has its own copy of the library's globals.
class SharedLibrary {
 public:
  explicit SharedLibrary(std::string_view bytes);
  SharedLibrary(const SharedLibrary&) = delete;
  SharedLibrary& operator=(const SharedLibrary&) = delete;
  ~SharedLibrary();

  void* find(const std::string& name) const;    // null if it is missing
  void* symbol(const std::string& name) const;  // a ToolchainError if it is missing
  template <class Signature>
  Signature* function(const std::string& name) const {
    return reinterpret_cast<Signature*>(symbol(name));
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace tw::toolchain
