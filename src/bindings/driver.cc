// The stages of a compile, the cache and the toolchains. Whatever takes long releases the GIL.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/fork_gate.h"
#include "diagnose/warnings.h"
#include "driver/build.h"
#include "driver/launcher_source.h"
#include "driver/library.h"
#include "driver/lower.h"
#include "driver/switches.h"
#include "toolchain/code_object.h"
#include "toolchain/cuda_compiler.h"
#include "toolchain/fingerprints.h"
#include "toolchain/hip_compiler.h"
#include "toolchain/host_compiler.h"

namespace tw {
namespace {

using namespace driver;
using namespace nb::literals;
using toolchain::Cache;

nb::bytes to_bytes(const std::string& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

nb::bytes unlocked_bytes(FunctionRef<std::string()> make) {
  std::string bytes;
  {
    const Unlocked unlocked;
    bytes = make();
  }
  return to_bytes(bytes);
}

void bind_lowering(nb::module_& m) {
  nb::class_<Target>(m, "Target")
      .def_ro("arch", &Target::arch)
      .def_prop_ro("matrix_flops_per_cycle", [](const Target& target) { return target.device.matrix_flops_per_cycle; });
  m.def("cuda_target", [](const std::string& arch) { return cuda_target(arch); });
  m.def("hip_target", [](const std::string& arch) { return hip_target(arch); });
  m.def("metal_target", metal_target);
  m.def("target_named", [](const std::string& arch) { return target_named(arch); });
  m.def("cpu_target", [](const std::string& arch) { return cpu_target(arch); });

  nb::class_<Options> options(m, "Options");
  options.def(nb::init<>()).def_rw("index_bits", &Options::index_bits).def_rw("unaligned", &Options::unaligned);
  for (const Switch& one : switches) options.def_rw(one.name, one.field);

  nb::class_<Remark>(m, "Remark")
      .def_prop_ro("file", [](const Remark& remark) { return remark.span ? *remark.span.file : ""; })
      .def_prop_ro("line", [](const Remark& remark) { return remark.span.line; })
      .def_ro("topic", &Remark::topic)
      .def_ro("text", &Remark::text)
      .def_ro("declined", &Remark::declined);
  m.def("find_parallel_races", find_parallel_races);
  m.def("find_unproved_indices", find_unproved_indices);
  nb::class_<Generated>(m, "Generated")
      .def(nb::init<std::string, std::vector<std::string>, Function>(), "source"_a, "kernels"_a, "host"_a)
      .def_ro("source", &Generated::source)
      .def_ro("kernels", &Generated::kernels)
      .def_ro("host", &Generated::host)
      .def("edited", edited);
  nb::class_<Lowered>(m, "Lowered")
      .def_ro("generated", &Lowered::generated)
      .def_ro("remarks", &Lowered::remarks)
      .def_ro("device", &Lowered::device, nb::sig("def device(self) -> Function | typing.Any"));
  m.def(
      "lower",
      [](const Function& fn, const Target& target, const Options& chosen) { return lower(fn, target, chosen); },
      RunsUnlocked());
  m.def("lowering_key", lowering_key, RunsUnlocked());
  m.def("lower_cached", lower_cached, RunsUnlocked());
}

void bind_building(nb::module_& m) {
  nb::class_<BuildSettings>(m, "BuildSettings")
      .def(nb::init<Target, bool, bool, std::vector<std::string>, std::vector<std::string>, double, uint64_t>(),
           "target"_a, "simulate"_a, "fast_math"_a, "flags"_a, "toolkit_roots"_a, "timeout_seconds"_a,
           "simulator_seed"_a);
  nb::class_<Binary>(m, "Binary")
      .def("__init__",
           [](Binary* self, const nb::bytes& image, std::string ptx) {
             new (self) Binary{{image.c_str(), image.size()}, std::move(ptx)};
           })
      .def_prop_ro("image", [](const Binary& binary) { return to_bytes(binary.image); })
      .def_ro("ptx", &Binary::ptx)
      .def_prop_ro(
          "log", [](const Binary& binary) { return nb::str(to_bytes(binary.log).attr("decode")("utf-8", "replace")); });
  m.def("build", build, RunsUnlocked());
  m.def("build_key", build_key, RunsUnlocked());
  m.def("compiler_fingerprint", compiler_fingerprint, RunsUnlocked());
  m.def("build_cached",
        [](const Generated& generated, const BuildSettings& settings, const Cache& cache, const nb::callable& on_miss) {
          const Unlocked unlocked;
          return build_cached(generated, settings, cache, [&] {
            const nb::gil_scoped_acquire locked;
            on_miss();
          });
        });
  m.def("load", load, RunsUnlocked());
  m.def("make_signature", make_signature, RunsUnlocked());

  nb::class_<toolchain::CudaToolkit>(m, "CudaToolkit")
      .def_ro("nvrtc", &toolchain::CudaToolkit::nvrtc)
      .def_ro("nvcc", &toolchain::CudaToolkit::nvcc)
      .def_ro("headers", &toolchain::CudaToolkit::headers)
      .def("nvrtc_version", toolchain::nvrtc_version);
  m.def("find_cuda_toolkit", toolchain::find_cuda_toolkit);
  nb::class_<toolchain::HipCompiler>(m, "HipCompiler")
      .def_ro("path", &toolchain::HipCompiler::path)
      .def_ro("is_hiprtc", &toolchain::HipCompiler::is_hiprtc)
      .def_ro("device_libraries", &toolchain::HipCompiler::device_libraries)
      .def("require", &toolchain::HipCompiler::require);
  m.def("find_hip_compiler", toolchain::find_hip_compiler);
  using toolchain::KernelMetadata;
  nb::class_<KernelMetadata>(m, "KernelMetadata")
      .def_ro("name", &KernelMetadata::name)
      .def_ro("vector_registers", &KernelMetadata::vector_registers)
      .def_ro("accumulator_registers", &KernelMetadata::accumulator_registers)
      .def_ro("scalar_registers", &KernelMetadata::scalar_registers)
      .def_ro("spilled_registers", &KernelMetadata::spilled_registers)
      .def_ro("scratch_bytes", &KernelMetadata::scratch_bytes)
      .def_ro("max_threads", &KernelMetadata::max_threads);
  m.def("read_code_object", [](const nb::bytes& bytes) {
    return toolchain::read_code_object({bytes.c_str(), bytes.size()});
  });
  nb::class_<toolchain::HostCompiler>(m, "HostCompiler")
      .def_ro("path", &toolchain::HostCompiler::path)
      .def_ro("version", &toolchain::HostCompiler::version);
  m.def("host_compiler", toolchain::host_compiler);
  m.def("processor_fingerprint", toolchain::processor_fingerprint);
  m.def("build_fingerprint", toolchain::build_fingerprint);
}

void bind_libraries(nb::module_& m) {
  m.attr("LIBRARY_CASES") = library_cases;
  m.def("declared_overlap", declared_overlap);
  nb::class_<LibraryPart>(m, "LibraryPart")
      .def(nb::init<Target, std::vector<Function>, VariantChoices>(), "target"_a, "hosts"_a, "choices"_a);
  m.def("launcher_source", launcher_source, RunsUnlocked());
  m.def("prefixed_entry_points", prefixed_entry_points);
  m.def("launcher_header", launcher_header);
  m.def("wrap_source", wrap_source);
  m.def("build_wrapped", [](const std::string& wrapped, const BuildSettings& settings) {
    return unlocked_bytes([&] { return build_wrapped(wrapped, settings); });
  });
  m.def(
      "build_library",
      [](const std::string& launcher, const std::vector<Variant>& variants, const Cache* cache) {
        return unlocked_bytes([&] { return build_library(launcher, variants, cache); });
      },
      "launcher"_a, "variants"_a, "cache"_a.none());
  nb::class_<LoadedLibrary>(m, "LoadedLibrary")
      .def_ro("host", &LoadedLibrary::host)
      .def_ro("arch", &LoadedLibrary::arch)
      .def("executable", [](const LoadedLibrary& library, const Function& fn, const std::vector<int>& outputs) {
        return library.executable(fn, outputs).release();
      });
  m.def("load_library", [](const nb::bytes& bytes) { return load_library({bytes.c_str(), bytes.size()}); });
}

void bind_cache(nb::module_& m) {
  nb::class_<Cache::Entry>(m, "CacheEntry")
      .def_ro("key", &Cache::Entry::key)
      .def_ro("bytes", &Cache::Entry::bytes)
      .def_ro("last_used", &Cache::Entry::last_used);
  nb::class_<Cache>(m, "Cache")
      .def(nb::init<const std::string&, int64_t>())
      .def("load",
           [](const Cache& cache, const std::string& key) {
             nb::list fields;
             for (const std::string& field : cache.load(key).value_or(toolchain::Fields()))
               fields.append(to_bytes(field));
             return fields;
           })
      .def("describe",
           [](const Cache& cache, const std::string& key) {
             return cache.load(key).value_or(toolchain::Fields{"damaged"}).at(0);
           })
      .def("store", &Cache::store, RunsUnlocked())
      .def("entries", &Cache::entries, RunsUnlocked())
      .def("shrink_to", &Cache::shrink_to, RunsUnlocked());
}

}  // namespace

void bind_driver(nb::module_& m) {
  bind_lowering(m);
  bind_building(m);
  bind_libraries(m);
  bind_cache(m);
}

}  // namespace tw
