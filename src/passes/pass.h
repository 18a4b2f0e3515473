// Passes, and the manager that runs a list of them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/stmt.h"
#include "passes/invariants.h"
#include "passes/options.h"
#include "target/target.h"

namespace tw {

// What the compiler chose for a line of the user's source, or why it declined a faster way.
struct Remark {
  Span span;
  std::string topic;  // "copy", "gemm", "layout", "pipeline", "vector", "guard", ...
  std::string text;
  bool declined = false;
};

struct PassContext {
  Target target;
  Options options;
  std::vector<Remark> remarks;

  void chose(Span span, std::string_view topic, std::string text);
  void declined(Span span, std::string_view topic, std::string text);
};

struct Pass {
  std::string_view name;
  Function (*run)(const Function&, PassContext&);
};

// Passes that together bring the IR into a new form.
struct Phase {
  std::string_view name;
  std::vector<Pass> passes;
  std::vector<Invariant> leaves;
};

class Instrument {
 public:
  virtual ~Instrument() = default;
  virtual bool should_run(std::string_view /*pass*/, const Function&) { return true; }
  virtual void before(std::string_view /*pass*/, const Function&) {}
  virtual void after(std::string_view /*pass*/, const Function&) {}
};

Function run_passes(Function fn, std::span<const Pass> passes, PassContext& context,
                    std::span<Instrument* const> instruments = {});

// Also checks what each phase leaves, until an instrument skips a pass.
Function run_phases(Function fn, std::span<const Phase> phases, PassContext& context,
                    std::span<Instrument* const> instruments = {});

}  // namespace tw
