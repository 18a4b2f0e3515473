// What explain() adds to the remarks of the passes.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/fork_gate.h"
#include "diagnose/estimate/estimate.h"
#include "diagnose/roofline.h"
#include "diagnose/users_words.h"

namespace tw {

void bind_explain(nb::module_& m) {
  m.def("in_users_words", in_users_words);

  nb::class_<Work>(m, "Work")
      .def_ro("flops", &Work::flops)
      .def_ro("global_bytes", &Work::global_bytes)
      .def_ro("blocks", &Work::blocks);
  m.def("work_of", work_of);

  using estimate::Estimate;
  nb::class_<Estimate>(m, "Estimate")
      .def_ro("card", &Estimate::card)
      .def_ro("matrix_flops", &Estimate::matrix_flops)
      .def_ro("scalar_flops", &Estimate::scalar_flops)
      .def_ro("bytes", &Estimate::bytes)
      .def_ro("requested_bytes", &Estimate::requested_bytes)
      .def_ro("roofline_seconds", &Estimate::roofline_seconds)
      .def_ro("seconds", &Estimate::seconds)
      .def_ro("limits", &Estimate::limits)
      .def_ro("assumptions", &Estimate::assumptions)
      .def_ro("cliffs", &Estimate::cliffs);
  m.def(
      "estimate",
      [](const Function& lowered, const Target& target, bool fast_math, std::map<std::string, int64_t> scalars,
         std::map<std::string, Ints> tensors, const std::vector<std::pair<int64_t, int64_t>>& compiled,
         std::string card, int64_t most_blocks) {
        estimate::Question question{
            {std::move(scalars), std::move(tensors)}, fast_math, {}, std::move(card), most_blocks};
        for (const auto& [resident_blocks, spill_bytes] : compiled)
          question.compiled.push_back({resident_blocks, spill_bytes});
        return estimate::estimate(lowered, target, question);
      },
      RunsUnlocked());
}

}  // namespace tw
