#include "toolchain/cuda_compiler.h"

#include <dlfcn.h>

#include <algorithm>

#include "runtime/embedded/cuda_driver.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "toolchain/fingerprints.h"
#include "toolchain/run_time_compiler.h"

namespace tw::toolchain {
namespace {

using Words = std::vector<std::string>;

constexpr int newest_major = 13, oldest_major = 12;

enum class Treatment : uint8_t { keep, drop };
enum class Form : uint8_t {
  exact,   // -w
  value,   // -std=c++17, -std c++17
  prefix,  // -DX, -D X
};
struct FlagRule {
  std::string_view name;
  Form form;
  Treatment treatment;
};

using enum Treatment;
using enum Form;
constexpr FlagRule flag_rules[] = {
    {"-D", prefix, keep},
    {"-U", prefix, keep},
    {"-I", prefix, keep},
    {"--define-macro", value, keep},
    {"--undefine-macro", value, keep},
    {"--include-path", value, keep},
    {"-include", value, keep},
    {"--pre-include", value, keep},
    {"-std", value, keep},
    {"--std", value, keep},
    {"-Xptxas", value, keep},
    {"--ptxas-options", value, keep},
    {"-maxrregcount", value, keep},
    {"--maxrregcount", value, keep},
    {"-ftz", value, keep},
    {"--ftz", value, keep},
    {"-fmad", value, keep},
    {"--fmad", value, keep},
    {"-prec-div", value, keep},
    {"--prec-div", value, keep},
    {"-prec-sqrt", value, keep},
    {"--prec-sqrt", value, keep},
    {"-diag-suppress", value, keep},
    {"--diag-suppress", value, keep},
    {"-use_fast_math", exact, keep},
    {"--use_fast_math", exact, keep},
    {"-lineinfo", exact, keep},
    {"--generate-line-info", exact, keep},
    {"-G", exact, keep},
    {"--device-debug", exact, keep},
    {"-w", exact, keep},
    {"--restrict", exact, keep},
    {"--extra-device-vectorization", exact, keep},
    {"-O", prefix, drop},  // nvcc's is for host code
    {"-W", prefix, drop},
    {"-l", prefix, drop},
    {"-L", prefix, drop},
    {"-g", exact, drop},
    {"-Xcompiler", value, drop},
    {"--compiler-options", value, drop},
    {"-Xcudafe", value, drop},
    {"--expt-relaxed-constexpr", exact, drop},
    {"--expt-extended-lambda", exact, drop},
    {"--extended-lambda", exact, drop},
};

bool driver_runs(int major) {
  return runtime::cu::driver_version() == 0 || runtime::cu::driver_version() / 1000 >= major;
}

std::string cuda_extra() { return driver_runs(newest_major) ? "\"tilewright[cuda]\"" : "\"tilewright[cuda12]\""; }

// Empty if this root has no NVRTC of that major version.
std::string nvrtc_under(const std::string& root, int major) {
  for (const char* folder : {"lib64", "lib"}) {
    if (std::string path = format("{}/{}/libnvrtc.so.{}", root, folder, major); is_readable(path)) return path;
  }
  return "";
}

std::string system_nvrtc(int major) {
  Dl_info found{};
  void* library = dlopen(format("libnvrtc.so.{}", major).c_str(), RTLD_LAZY | RTLD_LOCAL);
  return library != nullptr && dladdr(dlsym(library, "nvrtcVersion"), &found) != 0 ? found.dli_fname : "";
}

// The first whose code the driver runs. Failing that any, which can still compile for another machine.
std::string find_nvrtc(const Words& places) {
  for (const bool must_run : {true, false}) {
    std::vector<int> majors;
    for (int major = newest_major; major >= oldest_major; --major) {
      if (driver_runs(major) == must_run) majors.push_back(major);
    }
    for (const std::string& root : places) {
      for (const int major : majors) {
        if (std::string path = nvrtc_under(root, major); !path.empty()) return path;
      }
    }
    for (const int major : majors) {
      if (std::string path = system_nvrtc(major); !path.empty()) return path;
    }
  }
  return "";
}

class Nvrtc : public RunTimeCompiler {
 public:
  explicit Nvrtc(const std::string& path)
      : RunTimeCompiler("nvrtc", required(path), "pip install --force-reinstall " + cuda_extra()) {
    call("Version", &major, &minor);
    // NVRTC asks for this by name alone, which fails in a folder that the loader does not search.
    dlopen(format("{}/libnvrtc-builtins.so.{}.{}", parent_folder(path), major, minor).c_str(), RTLD_LAZY | RTLD_LOCAL);
  }

  bool at_least(int wanted_major, int wanted_minor) const {
    return std::pair(major, minor) >= std::pair(wanted_major, wanted_minor);
  }

  int major = 0, minor = 0;

 private:
  static const std::string& required(const std::string& path) {
    if (!path.empty()) return path;
    throw ToolchainError(
        "NVRTC, NVIDIA's compiler for CUDA kernels, was not found\n"
        "hint: pip install {}, or set CUDA_HOME to a CUDA toolkit of version 12 or later",
        cuda_extra());
  }
};

CudaBuild compile_with_nvrtc(const CudaToolkit& toolkit, const std::string& source, const std::string& arch,
                             const Words& extra, double timeout_seconds) {
  Nvrtc nvrtc(toolkit.nvrtc);
  const auto has = [&](std::string_view part) {
    return std::ranges::any_of(extra, [&](const std::string& flag) { return flag.find(part) != std::string::npos; });
  };
  const bool includes = source.find("#include") != std::string::npos || has("-include=");
  Words flags = {"-arch=" + arch, "-default-device", "-diag-suppress=177,550", "-Xptxas=-v"};
  if (!has("-std=")) flags.emplace_back("-std=c++17");
  if (nvrtc.at_least(12, 9)) flags.emplace_back("--no-cache");
  if (nvrtc.at_least(12, 4) && !includes) flags.emplace_back("--minimal");
  flags.insert(flags.end(), extra.begin(), extra.end());
  if (includes) {
    for (const std::string& folder : toolkit.headers) flags.push_back("-I" + folder);
  }
  if (nvrtc.compile(source, "kernel.cu", flags, timeout_seconds))
    return {nvrtc.bytes("CUBIN"), nvrtc.text("PTX"), nvrtc.text("ProgramLog")};
  std::string log = nvrtc.text("ProgramLog");
  if (includes && log.find("open source file") != std::string::npos) {
    log += format("hint: NVIDIA's headers come with pip install {}; name other folders with -I in compile_flags\n",
                  cuda_extra());
  }
  flags.insert(flags.begin(), "nvrtc");
  report_failed_compile("CUDA", source, log, flags);
}

CudaBuild compile_with_nvcc(const CudaToolkit& toolkit, const std::string& source, const std::string& arch,
                            const Words& extra, double timeout_seconds) {
  if (toolkit.nvcc.empty()) {
    throw ToolchainError(
        "the flags {} need nvcc, which was not found\nhint: leave out those that NVRTC lacks, or set CUDA_HOME to a "
        "CUDA toolkit",
        join(extra, " "));
  }
  const TemporaryFolder folder;
  write_file(folder.file("kernel.cu"), source);
  Words command = {
      toolkit.nvcc, "-cubin",        "-arch=" + arch,          "-Xptxas=-v", "-diag-suppress=177,550",   "--keep",
      "--keep-dir", folder.file(""), folder.file("kernel.cu"), "-o",         folder.file("kernel.cubin")};
  command.insert(command.end(), extra.begin(), extra.end());
  const Finished run = run_program(command, timeout_seconds);
  const std::optional<std::string> cubin = run.succeeded ? read_file(folder.file("kernel.cubin")) : std::nullopt;
  if (!cubin) report_failed_compile("CUDA", source, run.output, command);
  return {*cubin, read_file(folder.file("kernel.ptx")).value_or(""), run.output};
}

}  // namespace

CudaToolkit find_cuda_toolkit(const Words& roots) {
  Words places = roots;
  for (const char* name : {"CUDA_HOME", "CUDA_PATH"}) places.push_back(environment(name));
  if (const auto nvcc = find_program("nvcc"))
    places.push_back(parent_folder(parent_folder(real_path(*nvcc).value_or(*nvcc))));
  places.emplace_back("/usr/local/cuda");
  std::erase(places, "");

  const std::string chosen = environment("TILEWRIGHT_NVRTC");
  CudaToolkit toolkit{.nvrtc = chosen.empty() ? find_nvrtc(places) : is_readable(chosen) ? chosen : ""};
  // The headers and the nvcc of another major version come last.
  const int other_major =
      toolkit.nvrtc.find(format(".so.{}", oldest_major)) != std::string::npos ? newest_major : oldest_major;
  std::ranges::stable_partition(places,
                                [&](const std::string& root) { return nvrtc_under(root, other_major).empty(); });
  for (const std::string& root : places) {
    if (toolkit.nvcc.empty() && is_readable(root + "/bin/nvcc")) toolkit.nvcc = root + "/bin/nvcc";
    for (const std::string& folder : {root + "/include", root + "/include/cccl"}) {
      if (root != "/usr" && is_readable(folder) && std::ranges::count(toolkit.headers, folder) == 0)
        toolkit.headers.push_back(folder);
    }
  }
  if (toolkit.headers.empty() && is_readable("/usr/include/cuda_fp16.h")) toolkit.headers.emplace_back("/usr/include");
  return toolkit;
}

std::string nvrtc_version(const CudaToolkit& toolkit) {
  const Nvrtc nvrtc(toolkit.nvrtc);
  return format("{}.{}", nvrtc.major, nvrtc.minor);
}

std::optional<Words> nvrtc_flags(const Words& nvcc_flags) {
  Words result;
  for (size_t i = 0; i < nvcc_flags.size(); ++i) {
    const std::string& flag = nvcc_flags[i];
    const auto* rule = std::ranges::find_if(flag_rules, [&](const FlagRule& candidate) {
      if (!flag.starts_with(candidate.name)) return false;
      return flag == candidate.name || candidate.form == prefix ||
             (candidate.form == value && flag[candidate.name.size()] == '=');
    });
    if (rule == std::end(flag_rules)) return std::nullopt;
    std::string joined = flag;
    if (flag == rule->name && rule->form != exact && i + 1 < nvcc_flags.size()) {
      joined += (rule->form == value ? "=" : "") + nvcc_flags[++i];
    }
    if (rule->treatment == drop) continue;
    // nvcc splits ptxas's options at commas; NVRTC takes one at a time.
    if (joined.find("ptxas") < joined.find('=')) {
      std::string options = joined.substr(joined.find('=') + 1);
      for (size_t comma = 0; (comma = options.find(",-")) != std::string::npos; options.erase(0, comma + 1)) {
        result.push_back("-Xptxas=" + options.substr(0, comma));
      }
      joined = "-Xptxas=" + options;
    }
    if (std::ranges::count(result, joined) == 0 || rule->form == prefix) result.push_back(joined);
  }
  return result;
}

std::string cuda_compiler_fingerprint(const CudaToolkit& toolkit, const Words& nvcc_flags) {
  if (nvrtc_flags(nvcc_flags)) return file_fingerprint(toolkit.nvrtc);
  return toolkit.nvcc.empty() ? "" : run_program({toolkit.nvcc, "--version"}).output;
}

CudaBuild compile_cuda(const CudaToolkit& toolkit, const std::string& source, const std::string& arch,
                       const Words& nvcc_flags, double timeout_seconds) {
  if (const std::optional<Words> flags = nvrtc_flags(nvcc_flags))
    return compile_with_nvrtc(toolkit, source, arch, *flags, timeout_seconds);
  return compile_with_nvcc(toolkit, source, arch, nvcc_flags, timeout_seconds);
}

}  // namespace tw::toolchain
