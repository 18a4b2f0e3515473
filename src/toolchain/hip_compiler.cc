#include "toolchain/hip_compiler.h"

#include <algorithm>

#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "toolchain/fingerprints.h"
#include "toolchain/run_time_compiler.h"

namespace tw::toolchain {
namespace {

using Words = std::vector<std::string>;

constexpr int newest_clang = 30, oldest_clang = 17;  // the first that knows gfx942

struct HiprtcName {
  const char* file;
  bool knows_gfx942;
};
// Torch's copy has no version in its name. Until ROCm 5.3, hiprtc was part of the runtime.
constexpr HiprtcName hiprtc_names[] = {{"libhiprtc.so.7", true},
                                       {"libhiprtc.so.6", true},
                                       {"libhiprtc.so.5", false},
                                       {"libhiprtc.so", true},
                                       {"libamdhip64.so.5", false}};
constexpr const char* library_folders[] = {"lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"};

std::string find_hiprtc(const Words& places, const std::string& arch) {
  for (const std::string& root : places) {
    for (const char* folder : library_folders) {
      const auto path = [&](const HiprtcName& name) { return format("{}/{}/{}", root, folder, name.file); };
      const auto* found = std::ranges::find_if(hiprtc_names, [&](const auto& name) { return is_readable(path(name)); });
      if (found != std::end(hiprtc_names) && (found->knows_gfx942 || arch != "gfx942")) return path(*found);
    }
  }
  return "";
}

std::string find_clang(const Words& places) {
  for (const std::string& root : places) {
    if (const auto own = find_program(root + "/llvm/bin/clang")) return *own;
  }
  for (int version = newest_clang; version >= oldest_clang; --version) {
    if (const auto path = find_program(format("clang-{}", version))) return *path;
  }
  // A plain `clang` is mostly a link to a name with its version.
  std::string plain = find_program("clang").value_or("");
  const std::string real = real_path(plain).value_or("");
  for (int version = newest_clang; version >= oldest_clang; --version) {
    if (real.ends_with(format("/clang-{}", version))) return plain;
  }
  return "";
}

std::string find_device_libraries(const Words& places) {
  Words folders = split_path_list(environment("HIP_DEVICE_LIB_PATH"));
  for (const std::string& root : places) {
    folders.push_back(root + "/amdgcn/bitcode");
    for (const char* folder : library_folders) folders.push_back(format("{}/{}/amdgcn/bitcode", root, folder));
  }
  for (int version = oldest_clang; version <= newest_clang; ++version) {
    folders.push_back(format("/usr/lib/llvm-{}/lib/clang/{}/amdgcn/bitcode", version, version));
  }
  const auto found = std::ranges::find_if(folders, [](const auto& folder) { return is_readable(folder + "/ocml.bc"); });
  return found != folders.end() ? *found : "";
}

bool mentions(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

// Clang can choose these itself, but refuses an architecture that is newer than the libraries. They ask only for its
// generation, so an older sibling's number serves.
Words device_library_flags(const std::string& folder, const std::string& source, const std::string& arch,
                           bool fast_math, bool with_headers) {
  const bool needs_ockl = with_headers || mentions(source, "printf") || mentions(source, "__ockl_");
  if (folder.empty() || !(needs_ockl || mentions(source, "__ocml_"))) return {};
  const auto path = [&](const std::string& name) { return format("{}/{}.bc", folder, name); };
  const std::string isa = "oclc_isa_version_" + arch.substr(3);
  Words names = {"ocml",
                 fast_math ? "oclc_daz_opt_on" : "oclc_daz_opt_off",
                 fast_math ? "oclc_correctly_rounded_sqrt_off" : "oclc_correctly_rounded_sqrt_on",
                 "oclc_unsafe_math_off",
                 "oclc_finite_only_off",
                 "oclc_wavefrontsize64_on",
                 "oclc_abi_version_500",
                 is_readable(path(isa)) ? isa : "oclc_isa_version_940"};
  if (needs_ockl) names.insert(names.begin() + 1, "ockl");
  if (with_headers) names.insert(names.begin(), "hip");
  Words flags;
  for (const std::string& name : names) {
    if (is_readable(path(name)))
      flags.insert(flags.end(), {"-Xclang", "-mlink-builtin-bitcode", "-Xclang", path(name)});
  }
  return flags;
}

HipBuild compile_with_hiprtc(const HipCompiler& compiler, std::string source, Words flags, double timeout_seconds) {
  // hiprtc has these built in, and including them again would define everything twice.
  for (const std::string_view line : {"#include <hip/hip_runtime.h>", "#include <hip/hip_fp16.h>"}) {
    for (size_t at = 0; (at = source.find(line, at)) != std::string::npos;) source.erase(at, line.size());
  }
  RunTimeCompiler hiprtc("hiprtc", compiler.path, "set TILEWRIGHT_HIP_COMPILER to another, or to clang 17 or later");
  if (hiprtc.compile(source, "kernel.hip", flags, timeout_seconds))
    return {hiprtc.bytes("Code"), hiprtc.text("ProgramLog")};
  flags.insert(flags.begin(), compiler.path);
  report_failed_compile("HIP", source, hiprtc.text("ProgramLog"), flags);
}

HipBuild compile_with_clang(const HipCompiler& compiler, const std::string& source, const std::string& arch,
                            const Words& flags, bool fast_math, double timeout_seconds) {
  const TemporaryFolder folder;
  const std::string input = folder.file("kernel.hip"), output = folder.file("kernel.hsaco");
  write_file(input, source);
  Words command;
  const auto attempt = [&](bool with_headers) {
    command = {compiler.path, "-xhip", "--offload-device-only", "--no-gpu-bundle-output", "-nogpulib"};
    for (const Words& part :
         {Words{"-mcode-object-version=5", input, "-o", output},
          with_headers ? Words{"-include", "hip/hip_runtime.h"} : Words{"-nogpuinc"},
          device_library_flags(compiler.device_libraries, source, arch, fast_math, with_headers), flags}) {
      command.insert(command.end(), part.begin(), part.end());
    }
    return run_program(command, timeout_seconds);
  };
  const bool includes = mentions(source, "<hip/");
  Finished run = attempt(includes);
  // People's own code may use names such as threadIdx, which hiprtc always has. The headers take a second to read.
  if (!run.succeeded && !includes &&
      (mentions(run.output, "undeclared identifier") || mentions(run.output, "unknown type"))) {
    const Finished again = attempt(true);
    if (mentions(again.output, "file not found") || mentions(again.output, "cannot find HIP runtime")) {
      run.output += "hint: names such as threadIdx need HIP's headers: apt install libamdhip64-dev, or set ROCM_PATH\n";
    } else {
      run = again;
    }
  }
  if (const auto code_object = run.succeeded ? read_file(output) : std::nullopt) return {*code_object, run.output};
  if (mentions(run.output, "symbol: __oc")) {
    run.output +=
        "hint: this kernel needs ROCm's device libraries: apt install rocm-device-libs, or name their folder "
        "in HIP_DEVICE_LIB_PATH\n";
  } else if (mentions(run.output, "lld\" doesn't exist") || mentions(run.output, "posix_spawn failed")) {
    run.output += "hint: clang needs the lld of its own version, as from apt install lld-19\n";
  }
  report_failed_compile("HIP", source, run.output, command);
}

}  // namespace

std::string HipCompiler::fingerprint() const {
  if (path.empty()) return "";
  return file_fingerprint(path) + " " + (is_hiprtc ? "" : file_fingerprint(device_libraries + "/ocml.bc"));
}

void HipCompiler::require(const std::string& arch) const {
  if (!path.empty()) return;
  if (const std::string chosen = environment("TILEWRIGHT_HIP_COMPILER"); !chosen.empty()) {
    throw ToolchainError(
        "TILEWRIGHT_HIP_COMPILER is '{}', which was not found\nhint: set it to a clang or to a hiprtc "
        "library, or unset it",
        chosen);
  }
  throw ToolchainError(
      "no compiler for {} was found: neither ROCm's hiprtc nor clang {} or later\n"
      "hint: install a build of torch for ROCm, set ROCM_PATH, or apt install clang-19 lld-19 rocm-device-libs",
      arch, oldest_clang);
}

HipCompiler find_hip_compiler(const Words& roots, const std::string& arch) {
  Words places = roots;
  places.insert(places.end(), {environment("ROCM_PATH"), environment("ROCM_HOME"), "/opt/rocm", "/usr"});
  std::erase(places, "");
  HipCompiler compiler{.hipcc = find_program("hipcc").value_or("")};
  for (const std::string& root : places) {
    if (compiler.hipcc.empty()) compiler.hipcc = find_program(root + "/bin/hipcc").value_or("");
  }
  const std::string chosen = environment("TILEWRIGHT_HIP_COMPILER");
  if (chosen.empty()) compiler.path = find_hiprtc(places, arch);
  if (mentions(file_name(chosen), ".so") && is_readable(chosen)) compiler.path = chosen;
  compiler.is_hiprtc = !compiler.path.empty();
  if (compiler.is_hiprtc) return compiler;
  compiler.path = chosen.empty() ? find_clang(places) : find_program(chosen).value_or("");
  compiler.device_libraries = find_device_libraries(places);
  return compiler;
}

HipBuild compile_hip(const HipCompiler& compiler, const std::string& source, const std::string& arch,
                     const Words& flags, bool fast_math, double timeout_seconds) {
  compiler.require(arch);
  Words all = {"--offload-arch=" + arch, "-std=c++17", "-O3", "-fwrapv", "-fno-strict-aliasing"};
  // What nvcc means by fast math. Clang's -ffast-math would also assume that no value is infinite.
  if (fast_math)
    all.insert(all.end(), {"-fgpu-flush-denormals-to-zero", "-fno-hip-fp32-correctly-rounded-divide-sqrt"});
  all.insert(all.end(), flags.begin(), flags.end());
  if (compiler.is_hiprtc && mentions(compiler.path, ".so.5")) {
    // Its clang lacks these two builtins, and makes the same instructions of the ordinary ones.
    all.insert(all.end(), {"-D__builtin_amdgcn_exp2f=__builtin_exp2f", "-D__builtin_amdgcn_logf=__builtin_log2f"});
  }
  if (compiler.is_hiprtc) return compile_with_hiprtc(compiler, source, all, timeout_seconds);
  return compile_with_clang(compiler, source, arch, all, fast_math, timeout_seconds);
}

}  // namespace tw::toolchain
