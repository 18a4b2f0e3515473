#include "driver/architecture_choice.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "support/error.h"

namespace tw::driver {
namespace {

int capability_of(const Target& target) {
  return target.kind == TargetKind::cuda ? std::stoi(target.arch.substr(3)) : 0;
}

// Defines `name`, for the message, and whatever `runs` needs.
std::string_view device_query(TargetKind kind) {
  if (kind == TargetKind::hip) return "  const std::string name = hip::device_arch(device);\n";
  if (kind == TargetKind::cpu) return "  const std::string name = \"this processor\";\n";
  return "  const int major = cu::attribute(cu::device_major, device);\n"
         "  const int capability = major * 10 + cu::attribute(cu::device_minor, device);\n"
         "  const int shared_bytes = cu::attribute(cu::device_shared_bytes, device);\n"
         "  const std::string name = \"sm_\" + std::to_string(capability);\n";
}

// For the suffixes, see "Feature Set Compiler Targets" in the CUDA programming guide.
std::string runs(const Target& target) {
  const std::string& arch = target.arch;
  if (target.kind == TargetKind::hip) return format("name == \"{}\"", arch);
  if (target.kind == TargetKind::cpu) {
    if (arch != "avx512" && arch != "avx2") return "true";
    return format("__builtin_cpu_supports(\"{}\")", arch == "avx512" ? "avx512vl" : "avx2");
  }
  const int capability = capability_of(target);
  if (arch.ends_with('a')) return format("capability == {}", capability);
  return format("capability >= {}{}", capability,
                arch.ends_with('f') ? format(" && major == {}", capability / 10) : "");
}

}  // namespace

std::string arch_names(const std::vector<Target>& targets) {
  std::vector<std::string> names;
  names.reserve(targets.size());
  for (const Target& target : targets) names.push_back(target.arch);
  return join(names);
}

std::string architecture_choice_source(const std::vector<Target>& targets) {
  const TargetKind kind = targets.at(0).kind;
  for (const Target& target : targets) {
    if (target.kind != kind || std::ranges::count(targets, target.arch, &Target::arch) > 1)
      throw ArgumentError("a library's architectures must differ and be of one vendor, unlike {}", arch_names(targets));
  }
  std::vector<size_t> order(targets.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
    const Target& target = targets[i];
    return std::tuple(capability_of(target), target.arch.ends_with('a'), target.arch.ends_with('f'),
                      target.vector_bytes);
  });
  // A newer card may have less shared memory, so code that was planned for more comes last.
  std::string tests, last_tests;
  for (const size_t i : order) {
    if (kind == TargetKind::cuda) {
      tests += format("  if ({} && shared_bytes >= {}) return {};\n", runs(targets[i]),
                      targets[i].device.shared_bytes_per_block, i);
    }
    last_tests += format("  if ({}) return {};\n", runs(targets[i]), i);
  }
  return format(R"(static int find_architecture(int device) {{
{}{}{}  fail_launch("this library has code for {}, and none of it runs on " + name);
}}

static int architecture(int device) {{
  thread_local std::vector<std::pair<int, int>> known;
  for (const auto& [seen, index] : known) {{
    if (seen == device) return index;
  }}
  return known.emplace_back(device, find_architecture(device)).second;
}}

)",
                device_query(kind), tests, last_tests, arch_names(targets));
}

}  // namespace tw::driver
