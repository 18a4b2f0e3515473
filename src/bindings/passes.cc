// Passes as Python sees them: run one by one, watched while they run, and asked what they chose.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "diagnose/slow_accesses.h"
#include "driver/lower.h"
#include "driver/named_passes.h"
#include "driver/resources.h"
#include "layout/inferred.h"

namespace tw {
namespace {

// Calls the methods of a Python object, which may keep the functions that it is shown.
class PythonInstrument : public Instrument {
 public:
  explicit PythonInstrument(nb::handle hooks) : hooks_(hooks) {}
  bool should_run(std::string_view pass, const Function& fn) override {
    return nb::cast<bool>(call("should_run", pass, fn));
  }
  void before(std::string_view pass, const Function& fn) override { call("before", pass, fn); }
  void after(std::string_view pass, const Function& fn) override { call("after", pass, fn); }

 private:
  nb::object call(const char* hook, std::string_view pass, const Function& fn) const {
    return hooks_.attr(hook)(pass, nb::cast(fn, nb::rv_policy::copy));
  }

  nb::handle hooks_;
};

}  // namespace

void bind_passes(nb::module_& m) {
  m.def("lower_watched", [](const Function& fn, const Target& target, const Options& options, nb::handle hooks) {
    PythonInstrument instrument(hooks);
    Instrument* const instruments[] = {&instrument};
    return driver::lower(fn, target, options, instruments);
  });
  nb::class_<driver::Transformed>(m, "Transformed")
      .def_ro("function", &driver::Transformed::function)
      .def_ro("remarks", &driver::Transformed::remarks);
  m.def("pass_names", driver::pass_names);
  m.def("run_named_passes", driver::run_named_passes);
  m.def("find_slow_accesses", gpu::find_slow_accesses);

  using driver::Resources;
  nb::class_<Resources>(m, "Resources")
      .def_ro("kernel", &Resources::kernel)
      .def_ro("threads", &Resources::threads)
      .def_ro("shared_bytes", &Resources::shared_bytes)
      .def_ro("registers", &Resources::registers)
      .def_ro("spill_bytes", &Resources::spill_bytes)
      .def_ro("resident_blocks", &Resources::resident_blocks)
      .def_ro("occupancy", &Resources::occupancy)
      .def_ro("limited_by", &Resources::limited_by)
      .def_ro("remarks", &Resources::remarks);
  m.def("resources_of", driver::resources_of, nb::arg("host"), nb::arg("target"), nb::arg("binary").none());

  nb::class_<InferredLayout>(m, "InferredLayout")
      .def_ro("name", &InferredLayout::name)
      .def_ro("shape", &InferredLayout::shape)
      .def_ro("copies", &InferredLayout::copies)
      .def_ro("registers", &InferredLayout::registers)
      .def_ro("vars", &InferredLayout::vars)
      .def_ro("thread", &InferredLayout::thread)
      .def_ro("slot", &InferredLayout::slot);
  m.def("inferred_layouts", inferred_layouts);
}

}  // namespace tw
