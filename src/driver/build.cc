#include "driver/build.h"

#include <algorithm>

#include "backends/cuda/emit/generate.h"
#include "backends/hip/backend.h"
#include "runtime/embedded/cpu_module.h"
#include "runtime/embedded/cuda_module.h"
#include "runtime/embedded/hip_module.h"
#include "runtime/host_program.h"
#include "sim/simulator.h"
#include "support/error.h"
#include "toolchain/cuda_compiler.h"
#include "toolchain/fingerprints.h"
#include "toolchain/hip_compiler.h"
#include "toolchain/host_compiler.h"

namespace tw::driver {
namespace {

using toolchain::Fields;
using Words = std::vector<std::string>;

using dlpack::DeviceType;

// Metal's compiler and queue are the caller's, to whom launches go as records.
class MetalModule : public runtime::Module {
 public:
  void launch(const runtime::Launch& /*launch*/) override { throw InternalError("a Metal launch was not recorded"); }
  void encode(const runtime::TensorMapSpec& /*spec*/, runtime::TensorMap& /*map*/) override {
    throw InternalError("Metal has no tensor maps");
  }
  // Metal does not tell. Any number gives right results, and this one fills the largest GPU's cores.
  int multiprocessors(int /*device*/) override { return 80; }
};

toolchain::HipCompiler hip_compiler(const BuildSettings& settings) {
  return toolchain::find_hip_compiler(settings.toolkit_roots, settings.target.arch);
}

Words cuda_flags(const BuildSettings& settings) {
  Words flags = settings.flags;
  if (settings.fast_math) flags.insert(flags.begin(), "--use_fast_math");
  return flags;
}

sim::Settings simulator_settings(const BuildSettings& settings) {
  return {.arch = settings.target.arch, .flags = cuda_flags(settings), .seed = settings.simulator_seed};
}

Words simd_flags(const std::string& arch) {
  if (arch == "avx512") return {"-march=x86-64-v4"};
  return arch == "avx2" ? Words{"-march=x86-64-v3"} : Words{};
}

// Flags that only nvcc knows, which a kernel written for a GPU may bring to another target.
bool is_for_nvcc(const std::string& flag) {
  constexpr std::string_view prefixes[] = {"--use_fast_math", "-use_fast_math", "--expt-",         "--ptxas-options=",
                                           "-Xptxas=",        "-lineinfo",      "--maxrregcount=", "-maxrregcount="};
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return flag.starts_with(prefix); });
}

std::shared_ptr<runtime::Module> load_module(const Words& kernels, const Binary& binary,
                                             const BuildSettings& settings) {
  if (settings.simulate) return sim::load(binary.image, kernels, simulator_settings(settings));
  const std::string& arch = settings.target.arch;
  switch (settings.target.kind) {
    case TargetKind::cuda: return std::make_shared<runtime::CudaModule>(binary.image, binary.ptx, arch, kernels);
    case TargetKind::hip: return std::make_shared<runtime::HipModule>(binary.image, arch, kernels);
    case TargetKind::metal: return std::make_shared<MetalModule>();
    case TargetKind::cpu: break;
  }
  if (settings.target.vector_bytes > cpu_target().vector_bytes) {
    throw ToolchainError("this processor cannot run code for {}\nhint: use target=\"cpu\"", settings.target.arch);
  }
  const auto library = std::make_shared<toolchain::SharedLibrary>(binary.image);
  std::vector<runtime::CpuKernel*> entries;
  for (const std::string& name : kernels) entries.push_back(library->function<runtime::CpuKernel>(name));
  return std::make_shared<runtime::CpuModule>(std::move(entries), library);
}

// The emitter's `// at file:line` comments mean nothing to a compiler, and change when a program is moved or edited
// further up. Their lines stay, for the line numbers in a compiler's log.
std::string without_places(std::string_view source) {
  if (source.find("R\"") != std::string_view::npos) return std::string(source);  // a raw string may hold such a line
  std::string kept;
  for (bool is_continued = false; !source.empty();) {
    const std::string_view line = source.substr(0, source.find('\n'));
    const bool continues = line.find('\\') != std::string_view::npos;
    const std::string_view text = line.substr(std::min(line.find_first_not_of(' '), line.size()));
    const bool is_place = text.starts_with("// at ") && text.find("*/") == std::string_view::npos;
    kept.append(is_place && !is_continued && !continues ? "// at" : line).push_back('\n');
    is_continued = continues;
    source.remove_prefix(std::min(line.size() + 1, source.size()));
  }
  return kept;
}

}  // namespace

Target target_named(std::string_view arch) {
  if (arch.starts_with("sm_")) return cuda_target(arch);
  if (arch.starts_with("gfx")) return hip_target(arch);
  return arch == "metal" ? metal_target() : cpu_target(arch);
}

DeviceType device_type(const BuildSettings& settings) {
  switch (settings.simulate ? TargetKind::cpu : settings.target.kind) {
    case TargetKind::cuda: return DeviceType::cuda;
    case TargetKind::hip: return DeviceType::rocm;
    case TargetKind::metal: return DeviceType::metal;
    case TargetKind::cpu: break;
  }
  return DeviceType::cpu;
}

Words portable_flags(const BuildSettings& settings) {
  Words flags = settings.flags;
  std::erase_if(flags, is_for_nvcc);
  return flags;
}

Words cpu_flags(const BuildSettings& settings, bool portable) {
  const std::string& arch = settings.target.arch;
  Words flags = !portable && arch == cpu_target().arch ? Words{"-march=native"} : simd_flags(arch);
  if (arch == "avx512") flags.emplace_back("-mprefer-vector-width=512");
  // Without -fno-builtin, each short row of a tile would be copied by a call of memcpy.
  flags.insert(flags.end(), {"-O3", "-fno-builtin", "-fopenmp-simd", "-fwrapv", "-fno-strict-aliasing",
                             "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-w", "-lm"});
  std::ranges::copy(portable_flags(settings), std::back_inserter(flags));
  return flags;
}

Generated edited(const Generated& generated, const std::string& source, const Target& target) {
  const bool has_prelude = target.kind == TargetKind::cuda || target.kind == TargetKind::hip;
  if (!has_prelude || source == generated.source) return {source, generated.kernels, generated.host};
  const std::string prelude(target.kind == TargetKind::hip ? hip::foreign_prelude() : cuda::foreign_prelude());
  return {prelude + "\n#line 1\n" + source, generated.kernels, generated.host};
}

Binary build(const Generated& generated, const BuildSettings& settings) {
  if (settings.simulate)
    return {.image = sim::compile(generated.source, generated.kernels, simulator_settings(settings))};
  if (settings.target.kind == TargetKind::metal) return {.image = generated.source};
  if (settings.target.kind == TargetKind::hip) {
    const bool fast_math = std::ranges::any_of(
        cuda_flags(settings), [](const std::string& flag) { return flag.ends_with("-use_fast_math"); });
    auto [code_object, log] = toolchain::compile_hip(hip_compiler(settings), generated.source, settings.target.arch,
                                                     portable_flags(settings), fast_math, settings.timeout_seconds);
    return {.image = std::move(code_object), .log = std::move(log)};
  }
  if (settings.target.kind == TargetKind::cuda) {
    auto [cubin, ptx, log] =
        toolchain::compile_cuda(toolchain::find_cuda_toolkit(settings.toolkit_roots), generated.source,
                                settings.target.arch, cuda_flags(settings), settings.timeout_seconds);
    return {std::move(cubin), std::move(ptx), std::move(log)};
  }
  auto [library, log] =
      toolchain::build_shared_library(generated.source, cpu_flags(settings, false), settings.timeout_seconds);
  return {.image = std::move(library), .log = std::move(log)};
}

std::optional<std::string> build_key(const Generated& generated, const BuildSettings& settings) {
  const std::optional<std::string> headers = toolchain::headers_fingerprint(generated.source, settings.flags);
  if (!headers) return std::nullopt;
  // The simulator names those places in its reports.
  const std::string source = settings.simulate ? generated.source : without_places(generated.source);
  return toolchain::hash_fields({"binary", toolchain::build_fingerprint(), source, join(generated.kernels), *headers,
                                 settings.target.arch, text_of(settings.simulate),
                                 toolchain::hash_fields(cuda_flags(settings)),
                                 device_type(settings) == DeviceType::cpu ? toolchain::processor_fingerprint() : ""});
}

std::string compiler_fingerprint(const BuildSettings& settings) {
  if (device_type(settings) == DeviceType::metal) return "";
  if (device_type(settings) == DeviceType::rocm) return hip_compiler(settings).fingerprint();
  if (device_type(settings) == DeviceType::cuda) {
    return toolchain::cuda_compiler_fingerprint(toolchain::find_cuda_toolkit(settings.toolkit_roots), settings.flags);
  }
  try {
    return toolchain::host_compiler().version;
  } catch (const ToolchainError&) {
    return "";
  }
}

Binary build_cached(const Generated& generated, const BuildSettings& settings, const toolchain::Cache& cache,
                    FunctionRef<void()> on_miss) {
  if (device_type(settings) == DeviceType::metal) return build(generated, settings);  // nothing is compiled here
  const std::string compiler = compiler_fingerprint(settings);
  const auto make = [&] {
    on_miss();
    auto [image, ptx, log] = build(generated, settings);
    const std::string description =
        format("{} {} {}", settings.simulate ? "simulation" : "binary", settings.target.arch, generated.host.name);
    return Fields{description, compiler, std::move(image), std::move(ptx), std::move(log)};
  };
  const auto usable = [&](const Fields& found) {
    return found.size() == 5 && (compiler.empty() || found[1] == compiler);
  };
  const std::optional<std::string> key = build_key(generated, settings);
  Fields fields = key ? cache.load_or_make(*key, usable, make) : make();
  return {std::move(fields[2]), std::move(fields[3]), std::move(fields[4])};
}

std::shared_ptr<runtime::Runner> load(const Generated& generated, const Binary& binary, const BuildSettings& settings) {
  return runtime::make_host_program(runtime::plan_host(generated.host, generated.kernels),
                                    load_module(generated.kernels, binary, settings));
}

runtime::Signature make_signature(const Function& fn, const Generated& generated, const std::vector<int>& outputs,
                                  const BuildSettings& settings) {
  return {fn,
          {.outputs = outputs,
           .input_is_used = runtime::plan_host(generated.host, generated.kernels).input_is_used,
           .tests_alignment = settings.target.is_gpu(),
           .device = device_type(settings),
           .tells_fnuz_apart = settings.target.kind == TargetKind::hip,
           .list_tensors = settings.simulate,
           .overlap = runtime::make_overlap_check(fn, settings.target, outputs)}};
}

}  // namespace tw::driver
