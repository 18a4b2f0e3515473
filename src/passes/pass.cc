#include "passes/pass.h"

#include <utility>

#include "ir/verify.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace tw {
namespace {

// Passes that duplicate code, or try twice, say the same thing twice.
void record(std::vector<Remark>& remarks, Remark remark) {
  for (const Remark& old : remarks) {
    if (old.span == remark.span && old.topic == remark.topic && old.text == remark.text) return;
  }
  remarks.push_back(std::move(remark));
}

// False if an instrument skips the pass.
bool run_pass(const Pass& pass, Function& fn, PassContext& context, std::span<Instrument* const> instruments) {
  check_interrupt();
  bool wanted = true;
  for (Instrument* instrument : instruments) wanted = instrument->should_run(pass.name, fn) && wanted;
  if (!wanted) return false;
  for (Instrument* instrument : instruments) instrument->before(pass.name, fn);
  try {
    fn = pass.run(fn, context);
    if (context.options.verify_each_pass) verify(fn);
  } catch (const InternalError& error) {
    throw InternalError("a bug in Tilewright's pass {}, compiling {}: {}", pass.name, fn.name, error.what());
  }
  for (Instrument* instrument : instruments) instrument->after(pass.name, fn);
  return true;
}

}  // namespace

void PassContext::chose(Span span, std::string_view topic, std::string text) {
  record(remarks, {span, std::string(topic), std::move(text), false});
}

void PassContext::declined(Span span, std::string_view topic, std::string text) {
  record(remarks, {span, std::string(topic), std::move(text), true});
}

Function run_passes(Function fn, std::span<const Pass> passes, PassContext& context,
                    std::span<Instrument* const> instruments) {
  for (const Pass& pass : passes) run_pass(pass, fn, context, instruments);
  return fn;
}

Function run_phases(Function fn, std::span<const Phase> phases, PassContext& context,
                    std::span<Instrument* const> instruments) {
  bool all_ran = true;
  for (const Phase& phase : phases) {
    for (const Pass& pass : phase.passes) all_ran = run_pass(pass, fn, context, instruments) && all_ran;
    try {
      if (all_ran) verify_invariants(fn, phase.leaves);
    } catch (const InternalError& error) {
      throw InternalError("a bug in Tilewright's phase {}, compiling {}: {}", phase.name, fn.name, error.what());
    }
  }
  return fn;
}

}  // namespace tw
