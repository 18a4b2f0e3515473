#include <algorithm>

#include "backends/cuda/passes.h"
#include "backends/cuda/schedule/steps.h"
#include "ir/visit.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

std::string to_string(const LoopOrder& loop) {
  std::vector<std::string> order, doubled;
  for (const int node : loop.order)
    order.push_back(format("{}{}", node, std::ranges::count(loop.delayed, node) != 0 ? "'" : ""));
  for (const Buffer& buffer : loop.doubled) doubled.push_back(buffer->name);
  std::string text = order.empty() ? "as written" : "in the order " + join(order, " ");
  if (loop.carry != Carry::none) text += ", with WGMMAs in flight across iterations";
  if (!doubled.empty())
    text += format(", {}with two of {}", loop.is_unrolled ? "unrolled " : "", join(doubled, " and "));
  return format("a loop {}: {} cycles an iteration", text, static_cast<int64_t>(loop.cycles));
}

}  // namespace

Block without_delegated(const Block& block) {
  return rewrite(block,
                 [](const Stmt& stmt) { return delegated_to(stmt) != 0 ? std::optional(Block{}) : std::nullopt; });
}

std::string to_string(const Plan& plan) {
  std::vector<std::string> parts, rings;
  for (const RingLoad& load : plan.rings) {
    const std::string ring = format("{} x {} by {}", load.slots, (*effects_of(load.stmt).writes.begin())->name,
                                    load.engine == Engine::tma ? "TMA" : "cp.async");
    if (std::ranges::count(rings, ring) == 0) rings.push_back(ring);
  }
  if (!rings.empty()) parts.push_back("a producer loads " + join(rings));
  if (plan.stores == Stores::by_role) parts.emplace_back("a third role stores by TMA");
  for (const LoopOrder& loop : plan.loops) parts.push_back(to_string(loop));
  if (plan.occupancy.consumer_registers != 0) {
    parts.push_back(format("{} registers for the producer and {} for the consumers", plan.occupancy.producer_registers,
                           plan.occupancy.consumer_registers));
  }
  parts.push_back(
      format("it needs {} bytes of shared memory and about {} registers", plan.shared_bytes, plan.registers));
  return join(parts, "; ");
}

Kernel apply_plan(const Kernel& kernel, const Plan& plan, const Surroundings& around, PassContext& context) {
  Kernel result = with_staged_stores(kernel, plan.stores, around, context);
  if (!plan.rings.empty()) result = with_rings(result, plan.rings, around, context).value();
  result = with_copy_stages(result, plan.copies, around, context);
  return with_occupancy(with_loop_orders(result, plan.loops, around), plan.occupancy);
}

Function schedule(const Function& fn, PassContext& context) {
  Tma tma(fn);
  std::vector<Span> spans;
  walk(fn.body, [&](const Stmt& stmt) {
    if (stmt.as<Kernel>() != nullptr) spans.push_back(stmt.span());
  });
  auto span = spans.begin();
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    const Surroundings around{*span++, known, tma};
    const Plan plan = choose_plan(kernel, around, context);
    if (!plan.rings.empty() || !plan.loops.empty()) context.chose(around.span, "plan", to_string(plan));
    return apply_plan(kernel, plan, around, context);
  });
}

}  // namespace tw::cuda
