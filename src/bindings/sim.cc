// The simulator on bare CUDA source. Compiled tile programs reach it through the launcher instead.
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

#include "bindings/fork_gate.h"
#include "sim/simulator.h"

namespace tw {
namespace {

using Tensor = std::tuple<std::string, uintptr_t, size_t, int>;  // name, address, bytes, bits of an element

void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

class SimulatedSource {
 public:
  SimulatedSource(const std::string& source, const std::string& kernel, const std::string& arch,
                  const std::vector<std::string>& flags)
      : names_{kernel}, settings_{arch, flags}, binary_(sim::compile(source, names_, settings_)) {}

  // Each argument is the bytes of its value.
  void launch(runtime::Dim3 grid, runtime::Dim3 block, runtime::Dim3 cluster, uint32_t shared_bytes,
              const std::vector<nb::bytes>& arguments, const std::vector<Tensor>& tensors, bool follows_pointers,
              uint64_t seed) {
    std::vector<runtime::TensorMap> values(arguments.size());
    std::vector<void*> pointers;
    for (size_t i = 0; i < arguments.size(); ++i)
      pointers.push_back(
          std::memcpy(&values[i], arguments[i].c_str(), std::min(arguments[i].size(), sizeof values[i])));
    std::vector<runtime::MemoryRange> ranges;
    ranges.reserve(tensors.size());
    for (const auto& [name, address, bytes, bits] : tensors) ranges.push_back({name, pointer(address), bytes, bits});
    const Unlocked unlocked;
    module(seed)->launch({.grid = grid,
                          .block = block,
                          .cluster = cluster,
                          .shared_bytes = shared_bytes,
                          .args = pointers.data(),
                          .tensors = ranges,
                          .follows_pointers = follows_pointers});
  }

  nb::bytes encode(uintptr_t base, int element, int rank, std::array<uint64_t, 5> extents,
                   std::array<uint64_t, 5> strides, std::array<uint32_t, 5> box, int swizzle) {
    runtime::TensorMap map;
    module(0)->encode(
        {pointer(base), static_cast<runtime::TensorMapElement>(element), rank, extents, strides, box, swizzle}, map);
    return nb::bytes(&map, sizeof map);
  }

 private:
  std::unique_ptr<runtime::Module> module(uint64_t seed) const {
    return sim::load(binary_, names_, {settings_.arch, {}, seed});
  }

  std::vector<std::string> names_;
  sim::Settings settings_;
  std::string binary_;
};

}  // namespace

void bind_simulator(nb::module_& m) {
  sim::on_interrupt_check([] {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
  sim::on_unchecked([](const std::string& message) {
    const nb::gil_scoped_acquire locked;
    nb::module_::import_("logging").attr("getLogger")("tilelang.simulator").attr("warning")("%s", message);
  });
  nb::class_<SimulatedSource>(m, "SimulatedSource")
      .def(nb::init<std::string, std::string, std::string, std::vector<std::string>>())
      .def("launch", &SimulatedSource::launch)
      .def("encode", &SimulatedSource::encode);
}

}  // namespace tw
