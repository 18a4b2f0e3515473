// Passes as Python sees them: run one by one, watched while they run, and asked what they chose.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "backends/cuda/profile/drawing.h"
#include "bindings/bindings.h"
#include "bindings/fork_gate.h"
#include "diagnose/slow_accesses.h"
#include "driver/lower.h"
#include "driver/named_passes.h"
#include "driver/profile.h"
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

std::pair<std::string, int> place_of(Span span) { return {span ? *span.file : "", span.line}; }

void bind_drawings(nb::module_& m) {
  using namespace cuda;
  nb::class_<DrawnRing>(m, "DrawnRing").def_ro("tiles", &DrawnRing::tiles).def_ro("slots", &DrawnRing::slots);
  nb::class_<DrawnRow>(m, "DrawnRow")
      .def_ro("depth", &DrawnRow::depth)
      .def_ro("text", &DrawnRow::text)
      .def_ro("is_loop", &DrawnRow::is_loop)
      .def_ro("activity", &DrawnRow::activity)
      .def_ro("ring", &DrawnRow::ring)
      .def_ro("in_flight", &DrawnRow::in_flight)
      .def_prop_ro("lines", [](const DrawnRow& row) {
        std::vector<std::pair<std::string, int>> places(row.lines.size());
        std::ranges::transform(row.lines, places.begin(), place_of);
        return places;
      });
  nb::class_<DrawnRole>(m, "DrawnRole")
      .def_prop_ro("place", [](const DrawnRole& role) { return place_of(role.span); })
      .def_ro("is_taken", &DrawnRole::is_taken)
      .def_ro("rows", &DrawnRole::rows);
  nb::class_<Drawing>(m, "Drawing")
      .def_prop_ro("place", [](const Drawing& drawing) { return place_of(drawing.span); })
      .def_ro("rings", &Drawing::rings)
      .def_ro("roles", &Drawing::roles);
  m.def("draw_plans", draw_plans);
}

void bind_profiles(nb::module_& m) {
  using namespace cuda;
  nb::enum_<Activity>(m, "Activity")
      .value("work", Activity::work)
      .value("mixed", Activity::mixed)
      .value("load", Activity::load)
      .value("mma", Activity::mma)
      .value("barrier", Activity::barrier)
      .value("slot", Activity::slot)
      .value("store", Activity::store);
  nb::class_<Site>(m, "Site")
      .def_prop_ro("place", [](const Site& site) { return place_of(site.span); })
      .def_ro("role", &Site::role)
      .def_ro("activity", &Site::activity)
      .def_ro("loop", &Site::loop)
      .def_ro("is_gap", &Site::is_gap);
  nb::class_<Sampling>(m, "Sampling").def(nb::init<int64_t, int64_t>());
  nb::class_<KernelRecord>(m, "KernelRecord")
      .def_ro("name", &KernelRecord::name)
      .def_ro("first", &KernelRecord::first)
      .def_ro("launches", &KernelRecord::launches)
      .def_ro("launch_entries", &KernelRecord::launch_entries)
      .def_ro("blocks", &KernelRecord::blocks)
      .def_ro("warps", &KernelRecord::warps)
      .def_ro("capacity", &KernelRecord::capacity)
      .def_ro("usable", &KernelRecord::usable)
      .def_ro("sites", &KernelRecord::sites);
  nb::class_<driver::Profiled>(m, "Profiled")
      .def_ro("lowered", &driver::Profiled::lowered)
      .def_ro("kernels", &driver::Profiled::kernels);
  m.def("with_record", with_record);
  m.def("lower_profiled", driver::lower_profiled, RunsUnlocked());
}

}  // namespace

void bind_passes(nb::module_& m) {
  bind_profiles(m);
  bind_drawings(m);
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
