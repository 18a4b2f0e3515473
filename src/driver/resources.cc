#include "driver/resources.h"

#include <algorithm>
#include <charconv>

#include "ir/rounding.h"
#include "ir/visit.h"
#include "support/format.h"
#include "toolchain/code_object.h"

namespace tw::driver {
namespace {

// With both vendors the register file is four equal parts, each of which holds whole warps.
constexpr int64_t register_parts = 4, registers_per_lane = 512, register_unit = 8;

// The number that stands before `words`, or 0.
int64_t number_before(std::string_view text, std::string_view words) {
  const size_t end = text.find(words);
  if (end == std::string_view::npos) return 0;
  int64_t value = 0;
  std::from_chars(text.data() + text.rfind(' ', end - 1) + 1, text.data() + end, value);
  return value;
}

void warn_of_memory(Resources& used) {
  const auto warn = [&](std::string text) { used.remarks.push_back({{}, "registers", std::move(text), true}); };
  if (used.spill_bytes > 0) {
    warn(format("each thread spills {} bytes to memory; use smaller fragments, or more threads", used.spill_bytes));
  } else if (used.stack_bytes > 0) {
    warn(
        format("each thread keeps {} bytes in memory; a local buffer stays in registers only if all its indices "
               "become constants, as under T.unroll",
               used.stack_bytes));
  }
}

void read_log(Resources& used, std::string_view log) {
  constexpr std::string_view heading = "Compiling entry function '";
  const size_t start = log.find(format("{}{}'", heading, used.kernel));
  if (start == std::string_view::npos) return;
  const std::string_view part = log.substr(start, log.find(heading, start + 1) - start);
  used.registers = number_before(part, " registers");
  used.stack_bytes = number_before(part, " bytes stack frame");
  used.spill_bytes = number_before(part, " bytes spill stores");
  used.shared_bytes += number_before(part, " bytes smem");

  warn_of_memory(used);
  constexpr std::string_view loss = "Potential Performance Loss: ";
  for (size_t at = log.find(loss); at != std::string_view::npos; at = log.find(loss, at + 1)) {
    const std::string_view line = log.substr(at, log.find('\n', at) - at).substr(loss.size());
    if (line.find(format("'{}'", used.kernel)) == std::string_view::npos) continue;
    used.remarks.push_back({{}, "ptxas", std::string(line), true});
  }
}

void read_metadata(Resources& used, std::string_view code_object) {
  for (const toolchain::KernelMetadata& kernel : toolchain::read_code_object(code_object)) {
    if (kernel.name != used.kernel) continue;
    used.registers = std::max<int64_t>(kernel.vector_registers, 1);
    used.stack_bytes = kernel.scratch_bytes;
    used.spill_bytes = 4 * kernel.spilled_registers;
    used.shared_bytes += kernel.static_shared_bytes;
  }
  warn_of_memory(used);
}

void find_occupancy(Resources& used, const Target& target) {
  const Device& device = target.device;
  const int64_t most_warps = device.hardware_limit.threads / target.warp_lanes;
  const int64_t warps = ceil_div(used.threads, target.warp_lanes);
  const int64_t warps_per_part = registers_per_lane / round_up(used.registers, register_unit);
  const int64_t shared_bytes = round_up(used.shared_bytes + device.reserved_shared_bytes(), device.shared_unit_bytes);
  const std::pair<int64_t, std::string_view> limits[] = {
      {most_warps / warps, "threads"},
      {device.hardware_limit.blocks, "blocks"},
      {device.shared_bytes_per_multiprocessor / std::max<int64_t>(shared_bytes, 1), "shared memory"},
      {warps_per_part * register_parts / warps, "registers"}};
  const auto [blocks, reason] = *std::ranges::min_element(limits, {}, [](const auto& limit) { return limit.first; });
  used.resident_blocks = blocks;
  used.limited_by = reason;
  used.occupancy = static_cast<double>(blocks * warps) / static_cast<double>(most_warps);
}

}  // namespace

std::vector<Resources> resources_of(const Function& host, const Target& target, const Binary* binary) {
  std::vector<Resources> result;
  walk_exprs(host.body, [&](const Expr& launch) {
    if (launch->op != Op::launch) return;
    Resources& used = result.emplace_back();
    used.kernel = launch->attrs.text(attr::name);
    used.threads = product(launch->attrs.integers(attr::threads));
    used.shared_bytes = launch->attrs.integer(attr::shared_bytes);
    if (binary != nullptr && target.kind == TargetKind::cuda) read_log(used, binary->log);
    if (binary != nullptr && target.kind == TargetKind::hip) read_metadata(used, binary->image);
    if (used.registers > 0) find_occupancy(used, target);
  });
  return result;
}

}  // namespace tw::driver
