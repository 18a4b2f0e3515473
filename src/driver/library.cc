#include "driver/library.h"

#include <algorithm>

#include "driver/launcher_source.h"
#include "ir/text.h"
#include "runtime/host_plan.h"
#include "support/elf.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "toolchain/cuda_compiler.h"
#include "toolchain/fingerprints.h"
#include "toolchain/hip_compiler.h"
#include "toolchain/host_compiler.h"

namespace tw::driver {
namespace {

using Words = std::vector<std::string>;

std::string device_guard(const Target& target) {
  return format("#ifdef {}  // Tilewright: the kernels\n", target.kind == TargetKind::hip ? "__HIP__" : "__CUDACC__");
}

std::string bytes_expression(std::string_view bytes) {
  std::string text = "std::string(\"";
  for (const unsigned char byte : bytes) {
    text += {'\\', static_cast<char>('0' + (byte >> 6)), static_cast<char>('0' + (byte >> 3 & 7)),
             static_cast<char>('0' + (byte & 7))};
  }
  return text + format("\", {})", bytes.size());
}

std::string image_definitions(const std::vector<Binary>& binaries) {
  std::string text;
  for (const auto& [name, field] : {std::pair("binary", &Binary::image), std::pair("ptx", &Binary::ptx)}) {
    text += format("\nstd::string tw::runtime::{}(int variant) {{\n", name);
    for (size_t i = 0; i < binaries.size(); ++i) {
      text += format("  if (variant == {}) return {};\n", i, bytes_expression(binaries[i].*field));
    }
    text += "  return {};\n}\n";
  }
  return text;
}

// The library keeps its own copy of everything, even beside another of ours. It is never unloaded, since its threads
// may still be running.
std::string link(const std::string& source, Words flags, const BuildSettings& settings) {
#ifndef __linux__
  throw ToolchainError("libraries can be exported only on Linux");
#endif
  flags.insert(flags.begin(), {"-std=c++20", "-O1", "-fwrapv", "-w", "-fvisibility=hidden", "-pthread", "-ldl", "-s",
                               "-Wl,-Bsymbolic,-z,nodelete"});
  return toolchain::build_shared_library(source, flags, settings.timeout_seconds).library;
}

BuildSettings for_real(BuildSettings settings) {
  settings.simulate = false;
  return settings;
}

// For source that calls the vendor's runtime itself.
std::string build_with_toolkit(const std::string& source, const BuildSettings& settings) {
  const std::string& arch = settings.target.arch;
  const bool is_hip = settings.target.kind == TargetKind::hip;
  const std::string_view name = is_hip ? "hipcc" : "nvcc";
  Words command = is_hip ? Words{toolchain::find_hip_compiler(settings.toolkit_roots, arch).hipcc, "-fPIC",
                                 "--offload-arch=" + arch}
                         : Words{toolchain::find_cuda_toolkit(settings.toolkit_roots).nvcc, "-Xcompiler=-fPIC",
                                 format("-gencode=arch=compute_{},code={}", arch.substr(3), arch)};
  if (command[0].empty()) {
    throw ToolchainError(
        "{} source with a launcher of its own needs {}, which was not found\n"
        "hint: set {}, or make the source with TLWrapper.wrap",
        is_hip ? "HIP" : "CUDA", name, is_hip ? "ROCM_PATH to a ROCm installation" : "CUDA_HOME to a CUDA toolkit");
  }
  const TemporaryFolder folder;
  const std::string input = folder.file(is_hip ? "library.hip" : "library.cu");
  write_file(input, source);
  command.insert(command.end(), {"-shared", input, "-o", folder.file("library.so")});
  for (const std::string& flag : is_hip ? portable_flags(settings) : settings.flags) command.push_back(flag);
  const Finished run = run_program(command, settings.timeout_seconds);
  if (!run.succeeded) throw ToolchainError("{} failed:\n{}\ncommand: {}", name, run.output, join(command, " "));
  return read_file(folder.file("library.so")).value_or("");
}

std::string link_gpu_variants(const std::string& launcher, const std::vector<Variant>& variants,
                              const toolchain::Cache* cache) {
  std::vector<Binary> binaries;
  binaries.reserve(variants.size());
  for (const auto& [code, settings] : variants)
    binaries.push_back(cache != nullptr ? build_cached(code, settings, *cache, [] {}) : build(code, settings));
  return link(launcher + image_definitions(binaries), {}, variants[0].second);
}

// Each variant is a source file of its own, since they define the same names. The user's own functions come in each,
// and the linker keeps the first. So the narrowest SIMD set goes first, and the launcher is compiled for that one.
std::string link_cpu_variants(const std::string& launcher, const std::vector<Variant>& variants) {
  const BuildSettings& narrowest =
      std::ranges::min_element(variants, {}, [](const Variant& one) { return one.second.target.vector_bytes; })->second;
  const auto flags_for = [](const BuildSettings& settings, const Words& more) {
    Words flags = cpu_flags(settings, true);
    flags.emplace_back("-std=c++20");
    flags.insert(flags.end(), more.begin(), more.end());
    return flags;
  };
  const TemporaryFolder folder;
  Words files, objects;
  for (size_t i = 0; i < variants.size(); ++i) {
    const auto& [code, settings] = variants[i];
    std::string source;
    for (const std::string& name : i > 0 ? code.kernels : Words())
      source += format("#define {} {}{}\n", name, name, variant_suffix(i));
    source += code.source;
    if (settings.target.arch == narrowest.target.arch) {
      write_file(files.emplace_back(folder.file(format("variant{}.cc", i))), source);
    } else {
      const Words flags = flags_for(settings, {"-fvisibility=hidden", "-c"});
      write_file(objects.emplace_back(folder.file(format("variant{}.o", i))),
                 toolchain::build_shared_library(source, flags, settings.timeout_seconds).library);
    }
  }
  for (const Words& more : {objects, flags_for(narrowest, {"-Wl,--allow-multiple-definition"})})
    files.insert(files.end(), more.begin(), more.end());
  return link(launcher, files, narrowest);
}

// The loader maps a file without asking whether all of it is there, and then dies of a signal.
std::string_view unless_cut_short(std::string_view bytes) {
#ifdef __linux__
  if (!elf::has_magic(bytes)) throw ToolchainError("this is not a shared library");
  if (elf::is_cut_short(bytes))
    throw ToolchainError("the end of this library is missing\nhint: copy or export it again");
#endif
  return bytes;
}

class LibraryRunner : public runtime::Runner {
 public:
  explicit LibraryRunner(std::string_view bytes) : library_(unless_cut_short(bytes)) {
    if (library_.find("tilewright_format") == nullptr)
      throw ToolchainError("this library was not exported by Tilewright");
    if (const int version = library_.function<int()>("tilewright_format")(); version != library_format) {
      throw ToolchainError(
          "this library has format {}, but this version of Tilewright reads format {}\nhint: export it again", version,
          library_format);
    }
    call_ = library_.function<Call>("tilewright_call");
    init_ = library_.function<int()>("init");
  }

  void run(runtime::BoundCall& call, runtime::Caller& /*caller*/) const override {
    if (init_() != 0 || call_(call.inputs.data(), call.device.index, call.stream) != 0)
      throw Error(text("get_last_error"));
  }
  bool checks_overlap() const { return library_.find("tilewright_checks_overlap") != nullptr; }
  std::string text(const std::string& function) const { return library_.function<const char*()>(function)(); }

 private:
  using Call = int(const runtime::Value* inputs, int device, void* stream);
  toolchain::SharedLibrary library_;
  Call* call_;
  int (*init_)();
};

std::string parameters_text(const Function& fn) {
  return to_string(Function{.name = "parameters", .params = fn.params});
}

}  // namespace

std::string wrap_source(const std::string& device_source, const std::string& launcher, const Target& target) {
  if (!target.is_gpu()) return device_source + "\n" + launcher;
  return format("{}{}\n#else\n{}#endif\n", device_guard(target), device_source, launcher);
}

std::string build_wrapped(const std::string& wrapped, const BuildSettings& settings) {
  if (!settings.target.is_gpu()) {
    Words flags = cpu_flags(settings, true);
    flags.emplace_back("-fvisibility=default");  // the source may be all the user's own
    return link(wrapped, flags, settings);
  }
  if (wrapped.find(device_guard(settings.target)) == std::string::npos) return build_with_toolkit(wrapped, settings);
  return link(wrapped + image_definitions({build({.source = wrapped}, for_real(settings))}), {}, settings);
}

std::string build_library(const std::string& launcher, std::vector<Variant> variants, const toolchain::Cache* cache) {
  for (auto& [code, settings] : variants) settings = for_real(settings);
  const BuildSettings& first = variants.at(0).second;
  const auto make = [&] {
    return toolchain::Fields{
        format("library {} {}", first.target.arch, variants[0].first.host.name),
        first.target.is_gpu() ? link_gpu_variants(launcher, variants, cache) : link_cpu_variants(launcher, variants)};
  };
  toolchain::Fields key = {"library", launcher, compiler_fingerprint(first), toolchain::host_compiler().version};
  std::vector<std::optional<std::string>> parts = {toolchain::headers_fingerprint(launcher, first.flags)};
  for (const auto& [code, settings] : variants) parts.push_back(build_key(code, settings));
  for (const std::optional<std::string>& part : parts) {
    if (cache == nullptr || !part) return make()[1];
    key.push_back(*part);
  }
  return cache->load_or_make(
      toolchain::hash_fields(key), [](const toolchain::Fields& found) { return found.size() == 2; }, make)[1];
}

std::unique_ptr<runtime::Executable> LoadedLibrary::executable(const Function& fn,
                                                               const std::vector<int>& outputs) const {
  if (parameters_text(fn) != parameters_text(host)) {
    throw ToolchainError("the library was built for other parameters than those of {}:\n{}but that has\n{}", fn.name,
                         parameters_text(host), parameters_text(fn));
  }
  const Target target = target_named(arch);
  runtime::Signature signature{
      fn,
      {.outputs = outputs,
       .input_is_used = runtime::plan_host(host, runtime::launched_kernels(host)).input_is_used,
       .device = device_type({target}),
       .tells_fnuz_apart = target.kind == TargetKind::hip,
       .overlap = runtime::make_overlap_check(fn, target, outputs)}};
  const uint64_t allowed = checks_overlap ? any_overlap : declared_overlap(fn);
  return std::make_unique<runtime::Executable>(
      std::move(signature), runner, [allowed, usual = runner](uint64_t variant) {
        if ((variant & ~allowed) == 0) return usual;
        throw ArgumentError("this library was built for tensors that do not overlap\nhint: export it again");
      });
}

LoadedLibrary load_library(std::string_view bytes) {
  const auto runner = std::make_shared<LibraryRunner>(bytes);
  return {parse_function(runner->text("tilewright_function")), runner->text("tilewright_target"), runner,
          runner->checks_overlap()};
}

}  // namespace tw::driver
