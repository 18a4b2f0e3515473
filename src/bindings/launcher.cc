// Calling compiled functions, and what the machine has to run them on.
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/fork_gate.h"
#include "bindings/python_caller.h"
#include "runtime/devices.h"
#include "runtime/embedded/cuda_driver.h"
#include "runtime/embedded/hip_driver.h"
#include "runtime/embedded/thread_pool.h"
#include "runtime/executable.h"
#include "runtime/raw_array.h"
#include "support/error.h"

namespace tw {
namespace {

using namespace runtime;

// Reads and checks the arguments, allocates the outputs, and gives `work` the bound call. Gives the results; or a null
// object, having done nothing, if `may_decline` and torch must see the call.
template <class Work>
nb::object with_call(const Signature& signature, const nb::tuple& objects, bool validate, bool may_decline,
                     PythonCaller& caller, const Work& work) {
  ShortArray<Argument, 24> arguments(objects.size());
  if (!caller.read(signature, objects, may_decline, arguments.span())) return {};
  ShortArray<Value, 64> inputs(signature.input_count());
  BoundCall bound{.inputs = inputs.span()};
  signature.bind(arguments.span(), validate, caller, bound);
  work(bound);
  return caller.results(bound);
}

// With `divert`, a call that torch must see as an operator goes there: one under a dispatch mode, or with a tensor that
// has no memory of its own.
nb::object call(Executable& executable, const nb::tuple& objects, std::optional<int64_t> stream, bool validate,
                nb::handle framework, nb::handle divert) {
  const Signature& signature = executable.signature();
  signature.check_count(objects.size());
  const bool may_divert = !divert.is_none();
  nb::object results;
  if (const ForksHeldOff forks;  // reading and making tensors may import modules
      !may_divert || !torch::has_dispatch_mode()) {
    std::optional<void*> chosen;
    if (stream && *stream != -1) chosen = reinterpret_cast<void*>(*stream);
    PythonCaller caller(signature.device(), chosen, framework);
    results = with_call(signature, objects, validate, may_divert, caller, [&](BoundCall& bound) {
      bound.stream = caller.current_stream(bound.device);
      const Runner& runner = executable.runner(bound);
      caller.mark_written(signature, objects);
      {
        const nb::gil_scoped_release unlocked;
        runner.run(bound, caller);
      }
      caller.hold_arguments(objects, bound);
    });
  }
  return results ? results : divert(objects, stream, validate);
}

// Does all of a call but the launches. Gives the results, the variant, and for each launch the kernel's index, the
// grid, the block and the arguments, each of which is a pair: whether it is an address, and its value.
nb::tuple record(Executable& executable, const nb::tuple& objects, bool validate, nb::handle framework) {
  const ForksHeldOff forks;
  PythonCaller caller(executable.signature().device(), std::nullopt, framework);
  std::vector<RecordedLaunch> recorded;
  uint64_t variant = 0;
  executable.signature().check_count(objects.size());
  const nb::object results = with_call(executable.signature(), objects, validate, false, caller, [&](BoundCall& bound) {
    if (bound.has_raw_pointers) throw ArgumentError("a Metal kernel takes a tensor for a pointer, not an address");
    bound.recorded = &recorded;
    variant = executable.signature().failed_conditions(bound);
    executable.runner(bound).run(bound, caller);
  });
  nb::list launches;
  for (const auto& [kernel, grid, block, arguments] : recorded) {
    nb::list values;
    for (const auto& [type, value] : arguments) {
      values.append(
          nb::make_tuple(type == dtype::handle, type.is_float() ? nb::cast(value.real) : nb::cast(value.integer)));
    }
    launches.append(nb::make_tuple(kernel, grid, block, values));
  }
  return nb::make_tuple(results, variant, launches);
}

// `kind` is that of a target.
dlpack::Device device_of(std::optional<int> gpu, std::string_view kind) {
  using dlpack::DeviceType;
  if (!gpu) return {};
  return {kind == "hip" ? DeviceType::rocm : kind == "metal" ? DeviceType::metal : DeviceType::cuda, *gpu};
}

// The queries that the two vendors answer alike, as `prefix`_problem and so on.
template <class OnDevice>
void bind_vendor(nb::module_& m, const std::string& prefix, const typename OnDevice::Api& (*find)(),
                 const typename OnDevice::Api& (*usable)()) {
  m.def((prefix + "_problem").c_str(), [=] { return find().problem; });
  m.def((prefix + "_device_count").c_str(), [=] { return find().devices; });
  m.def((prefix + "_current_device").c_str(), OnDevice::current);
  m.def((prefix + "_attribute").c_str(), [=](int attribute, int device) {
    int value = 0;
    usable().check(usable().device_attribute(&value, attribute, device), "describe the device");
    return value;
  });
  m.def((prefix + "_driver_version").c_str(), [=] {
    int version = 0;
    usable().check(usable().version(&version), "tell its version");
    return version;
  });
  m.def((prefix + "_device_name").c_str(), [=](int device) {
    char name[256] = {};
    usable().check(usable().device_name(name, sizeof name - 1, device), "name the device");
    return std::string(name);
  });
}

void bind_raw_arrays(nb::module_& m) {
  using namespace nb::literals;
  nb::class_<RawArray>(m, "RawArray", nb::dynamic_attr())
      .def(
          "__init__",
          [](RawArray* self, const std::string& type, Ints shape, Ints strides, std::optional<int> gpu, int64_t offset,
             const std::string& kind) {
            new (self) RawArray(type, std::move(shape), std::move(strides), offset, device_of(gpu, kind));
          },
          "dtype"_a, "shape"_a, "strides"_a, "gpu"_a.none(), "offset"_a = 0, "kind"_a = "cuda")
      .def_static(
          "describing",
          [](const std::string& type, Ints shape, Ints strides, std::optional<int> gpu, uintptr_t address,
             const std::string& kind) {
            return new RawArray(type, std::move(shape), std::move(strides), reinterpret_cast<void*>(address),
                                device_of(gpu, kind));
          },
          "dtype"_a, "shape"_a, "strides"_a, "gpu"_a.none(), "address"_a, "kind"_a)
      .def_prop_ro("nbytes", &RawArray::bytes)
      .def("write",
           [](RawArray& array, const nb::bytes& bytes) {
             array.write({bytes.c_str(), bytes.size()});
           })
      .def("read", [](const RawArray& array) {
        auto bytes = nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(array.bytes())));
        if (!bytes) throw nb::python_error();
        array.read(PyBytes_AS_STRING(bytes.ptr()));
        return bytes;
      });
  const RunsUnlocked unlocked;
  m.def(
      "await_gpu",
      [](int gpu, const std::string& kind, uintptr_t stream) {
        await_gpu(device_of(gpu, kind), reinterpret_cast<void*>(stream));
      },
      "gpu"_a, "kind"_a = "cuda", "stream"_a = 0, unlocked);
  m.def(
      "time_on_gpu",
      [](const std::function<void()>& work, int count, RawArray& flush) { return time_on_gpu(work, count, flush); },
      unlocked);
}

}  // namespace

void bind_launcher(nb::module_& m) {
  using namespace nb::literals;
  const nb::class_<Runner> runner(m, "Runner");
  const nb::class_<Signature> signature(m, "Signature");
  nb::class_<Executable>(m, "Executable")
      .def(nb::init<Signature, std::shared_ptr<Runner>, Executable::MakeVariant>())
      .def("call", call, "arguments"_a, "stream"_a.none(), "validate"_a, "framework"_a = nb::none(),
           "divert"_a = nb::none(),
           nb::sig("def call(self, arguments: tuple, stream: int | None, validate: bool, framework: object = None, "
                   "divert: object = None) -> typing.Any"))
      .def("record", record);
  nb::class_<StreamEvent>(m, "StreamEvent")
      .def("has_passed", &StreamEvent::has_passed)
      .def("leave_captures_alone", &StreamEvent::leave_captures_alone);
  m.def("has_dispatch_mode", [] { return torch::has_dispatch_mode() || torch::is_tracing({}); });
  m.def("written_parameters", written_parameters);
  m.def("evaluate_size", [](const Expr& size, const nb::dict& values) {
    return evaluate_size(size, [&](const std::string& name) {
      if (!values.contains(name.c_str())) throw ArgumentError("no value was given for the symbolic size {}", name);
      return nb::cast<int64_t>(nb::int_(values[name.c_str()]));
    });
  });

  bind_raw_arrays(m);

  m.def("cpu_threads", pool_threads);
  bind_vendor<cu::OnDevice>(m, "cuda", cu::find_driver, cu::driver);
  bind_vendor<hip::OnDevice>(m, "hip", hip::find_driver, hip::driver);
  m.def("hip_device_arch", hip::device_arch);
  m.attr("HIP_L2_BYTES") = hip::device_l2_bytes;
  m.attr("HIP_MULTIPROCESSORS") = hip::device_multiprocessors;
  m.attr("HIP_SHARED_BYTES") = hip::device_shared_bytes;
}

}  // namespace tw
