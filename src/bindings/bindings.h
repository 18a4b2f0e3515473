// The parts of the Python module `tilelang._core`, one a file. They translate, and hold no logic.
#pragma once

#include <nanobind/nanobind.h>

namespace tw {

namespace nb = nanobind;

void bind_errors(nb::module_& m);
void bind_fork_gate(nb::module_& m);
void bind_interrupts(nb::module_& m);
void bind_ir(nb::module_& m);
void bind_statements(nb::module_& m);
void bind_simulator(nb::module_& m);
void bind_builder(nb::module_& m);
void bind_launcher(nb::module_& m);
void bind_lookup(nb::module_& m);
void bind_direct_calls(nb::module_& m);
void bind_driver(nb::module_& m);
void bind_passes(nb::module_& m);
void bind_explain(nb::module_& m);

}  // namespace tw
