#include "backends/cuda/roles/warp_schedule.h"

#include <algorithm>
#include <map>

#include "backends/cuda/mma/gemm.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

template <class Entries>
auto& named(Entries& entries, const std::string& name, std::string_view what, Span span) {
  const auto found = std::ranges::find_if(entries, [&](const auto& entry) { return entry.name == name; });
  if (found == entries.end()) throw UserError(span, "the warp schedule has no {} called '{}'", what, name);
  return *found;
}

}  // namespace

WarpSchedule::WarpSchedule(const Block& rows, Span at) : span(at) {
  for (const Stmt& row : rows) {
    const Exprs& items = row.as<Eval>()->call->args;
    const std::string& kind = attrs_of(row).text(attr::kind);
    const auto text = [&](size_t i) { return items.at(i)->text; };
    const auto number = [&](size_t i) { return items.at(i)->integer; };
    if (kind == "warps") threads = number(0) * warp_threads;
    if (kind == "role")
      roles.push_back({text(0), {number(1) * warp_threads, (number(2) - number(1)) * warp_threads}, number(3)});
    if (kind == "step") steps.push_back({text(0), text(1), text(2), text(3), number(4)});
    if (kind != "pipeline") continue;
    pipelines.push_back({text(0), number(1)});
    for (size_t i = 2; i < items.size(); ++i) pipelines.back().tiles.add(items[i]->buffer);
  }

  for (const Role& one : roles) {
    const auto clashes = [&](const Role& other) {
      return other.name == one.name || other.threads.overlaps(one.threads);
    };
    if (one.threads.count <= 0 || !ThreadRange{0, threads}.contains(one.threads) ||
        std::ranges::count_if(roles, clashes) > 1) {
      throw UserError(span, "the role '{}' needs a name and warps of its own, among the {} of the schedule", one.name,
                      threads / warp_threads);
    }
  }
  std::map<std::array<std::string, 3>, const Step*> open;  // by scope, role and pipeline
  for (const Step& step : steps) {
    role(step.role);
    if (step.action == "run") continue;
    Pipeline& shared = named(pipelines, step.name, "pipeline", span);
    const bool fills = step.action == "acquire" || step.action == "commit";
    std::string& side = fills ? shared.producer : shared.consumer;
    if (side.empty()) side = step.role;
    if (side != step.role || shared.producer == shared.consumer)
      throw UserError(span, "the pipeline '{}' needs one role that fills it, and one other that uses it", step.name);
    const Step* start = std::exchange(open[{step.scope, step.role, step.name}], &step);
    const bool starts = step.action == "acquire" || step.action == "wait";
    if (starts ? start != nullptr : start == nullptr || start->stage != step.stage) {
      throw UserError(span, "the role '{}' must take and hand on the pipeline '{}' in turn, and at one stage",
                      step.role, step.name);
    }
    if (!starts) open.erase({step.scope, step.role, step.name});
  }
  for (const auto& [key, step] : open)
    throw UserError(span, "the role '{}' takes the pipeline '{}' and never hands it on", step->role, step->name);
  for (const Pipeline& shared : pipelines) {
    if (shared.depth < 1 || shared.producer.empty() || shared.consumer.empty())
      throw UserError(span, "the pipeline '{}' needs a positive depth, a producer and a consumer", shared.name);
  }
}

const WarpSchedule::Role& WarpSchedule::role(const std::string& name) const { return named(roles, name, "role", span); }

const WarpSchedule::Pipeline& WarpSchedule::pipeline(const std::string& name) const {
  return named(pipelines, name, "pipeline", span);
}

}  // namespace tw::cuda
