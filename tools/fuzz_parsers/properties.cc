#include "properties.h"

#include "driver/stored_lowering.h"
#include "ir/text.h"
#include "runtime/host_plan.h"
#include "runtime/signature.h"
#include "support/error.h"
#include "support/files.h"
#include "support/sha256.h"
#include "target/target.h"

namespace tw::fuzz {
namespace {

// Nothing if `make` refuses its input in the way that a user is meant to see.
template <class Make>
auto unless_refused(const Make& make) -> std::optional<decltype(make())> {
  try {
    return make();
  } catch (const UserError&) {
    return std::nullopt;
  }
}

// What parses is valid, and prints as text that parses and prints the same.
bool ir_text(std::string_view bytes) {
  const std::optional<Function> fn = unless_refused([&] { return parse_function(bytes); });
  if (!fn) return false;
  const std::string printed = to_string(*fn, {.spans = true});
  const std::string again = to_string(parse_function(printed), {.spans = true});
  if (again != printed) throw InternalError("this text:\n{}was printed again as:\n{}", printed, again);
  return true;
}

// The name that a target gives itself means the same target.
bool architecture(std::string_view bytes) {
  bool accepted = false;
  for (Target (*parse)(std::string_view) : {cuda_target, hip_target, cpu_target}) {
    const std::optional<Target> target = unless_refused([&] { return parse(bytes); });
    TW_CHECK(!target || parse(target->arch).device.shared_bytes_per_block == target->device.shared_bytes_per_block);
    TW_CHECK(!target || parse(target->arch).arch == target->arch);
    accepted |= target.has_value();
  }
  return accepted;
}

// The bytes get a true checksum, which no fuzzer would find. What is read can be stored and read again.
bool cache_entry(std::string_view bytes) {
  static const TemporaryFolder folder;
  const toolchain::Cache cache(folder.file("."), INT64_MAX);
  const std::string key = "key", body = key + std::string(bytes);
  static const bool has_folder = cache.store(key, {});
  TW_CHECK(has_folder);
  write_file(folder.file("tilewright-1/key.entry"), sha256(body) + body);
  const std::optional<toolchain::Fields> fields = cache.load(key);
  if (!fields) return false;
  TW_CHECK(cache.store(key, *fields) && cache.load(key) == fields);
  const std::optional<driver::Lowered> lowered = driver::from_fields(*fields);
  if (!lowered) return false;
  const toolchain::Fields written = driver::to_fields("", *lowered);
  TW_CHECK(driver::to_fields("", driver::from_fields(written).value()) == written);
  return true;
}

// An exported library describes itself by its host function, from which loading makes the checks of arguments.
bool library_metadata(std::string_view bytes) {
  const auto load = [&] {
    const Function host = parse_function(bytes);
    const runtime::HostPlan plan = runtime::plan_host(host, runtime::launched_kernels(host));
    return runtime::Signature(host, {.input_is_used = plan.input_is_used});
  };
  return unless_refused(load).has_value();
}

constexpr Parser all[] = {{"ir_text", ir_text},
                          {"architecture", architecture},
                          {"cache_entry", cache_entry},
                          {"library_metadata", library_metadata}};

}  // namespace

std::span<const Parser> parsers() { return all; }

}  // namespace tw::fuzz
