#include "bindings/bindings.h"

NB_MODULE(_core, m) {
  // Kernels and expressions kept in a user's globals outlive the module, which is not a leak of ours.
  nanobind::set_leak_warnings(false);
  tw::bind_errors(m);
  tw::bind_fork_gate(m);
  tw::bind_interrupts(m);
  tw::bind_ir(m);
  tw::bind_statements(m);
  tw::bind_simulator(m);
  tw::bind_builder(m);
  tw::bind_launcher(m);
  tw::bind_lookup(m);
  tw::bind_direct_calls(m);
  tw::bind_driver(m);
  tw::bind_passes(m);
  tw::bind_explain(m);
}
