// The public C++ API, over the same stages that Python drives.
#include <algorithm>

#include "driver/launcher_source.h"
#include "driver/library.h"
#include "driver/lower.h"
#include "runtime/devices.h"
#include "runtime/element_types.h"
#include "runtime/embedded/cuda_driver.h"
#include "runtime/embedded/hip_driver.h"
#include "support/error.h"
#include "tilewright/tilewright.h"

namespace tw {
namespace {

using dlpack::DeviceType;
using runtime::Argument;

Argument to_argument(const KernelArgument& given, DeviceType wanted) {
  using Kind = Argument::Kind;
  if (const auto* whole = std::get_if<int64_t>(&given.value)) return {.kind = Kind::integer, .scalar = {*whole}};
  if (const auto* real = std::get_if<double>(&given.value)) return {.kind = Kind::real, .scalar = {.real = *real}};
  if (const auto* whole = std::get_if<uint64_t>(&given.value)) {
    return {.kind = *whole > INT64_MAX ? Kind::unsigned_integer : Kind::integer,
            .scalar = {static_cast<int64_t>(*whole)}};
  }
  const auto* tensor = std::get_if<Tensor>(&given.value);
  if (tensor == nullptr) return {.kind = Kind::none};
  if (!tensor->strides.empty() && tensor->strides.size() != tensor->shape.size()) {
    throw ArgumentError("a tensor has {} extents but {} strides", tensor->shape.size(), tensor->strides.size());
  }
  const DeviceType gpu_type = wanted == DeviceType::cpu ? DeviceType::cuda : wanted;
  const dlpack::Device device{tensor->gpu ? gpu_type : DeviceType::cpu, tensor->gpu.value_or(0)};
  return {.kind = Kind::tensor,
          .tensor = {tensor->data, device, static_cast<int32_t>(tensor->shape.size()), runtime::to_dlpack(tensor->type),
                     tensor->shape.data(), tensor->strides.empty() ? nullptr : tensor->strides.data(), 0}};
}

class PlainCaller : public runtime::Caller {
 public:
  PlainCaller(DeviceType type, void* stream) : stream_(stream), device_{type} {}
  PlainCaller(const PlainCaller&) = delete;
  PlainCaller& operator=(const PlainCaller&) = delete;
  ~PlainCaller() override {
    for (void* memory : scratch_) runtime::release_on(device_, memory, stream_);
  }

  int current_device() override { return runtime::current_device_of(device_.type); }
  void* current_stream(dlpack::Device /*device*/) override { return stream_; }
  void* allocate_output(DType /*type*/, std::span<const int64_t> /*shape*/, std::span<const int64_t> /*strides*/,
                        dlpack::Device /*device*/) override {
    throw InternalError("a C++ caller passes its outputs in");
  }
  void* allocate_scratch(size_t bytes, dlpack::Device device) override {
    device_ = device;
    return scratch_.emplace_back(runtime::allocate_on(device, bytes, stream_));
  }

 private:
  void* stream_;
  dlpack::Device device_;
  std::vector<void*> scratch_;
};

}  // namespace

class CompiledKernel::State {
 public:
  State(Function function, const CompileOptions& chosen)
      : fn(std::move(function)),
        options(chosen.options),
        settings{chosen.target, chosen.simulate, chosen.options.fast_math, chosen.flags},
        cache(chosen.cache_folder.empty() ? nullptr
                                          : new toolchain::Cache(chosen.cache_folder, chosen.cache_limit_bytes)),
        usual(generate(0)),
        executable(driver::make_signature(fn, usual, {}, settings), load(usual),
                   [this](uint64_t unaligned) { return load(generate(unaligned)); }) {}

  Generated generate(uint64_t unaligned) const {
    if (settings.simulate && !settings.target.is_gpu()) throw Error("the simulator needs a GPU target");
    Options chosen = options;
    chosen.unaligned = unaligned;
    chosen.line_directives |= settings.simulate;
    return (cache ? driver::lower_cached(fn, settings.target, chosen, *cache)
                  : driver::lower(fn, settings.target, chosen))
        .generated;
  }

  std::shared_ptr<runtime::Runner> load(const Generated& code) const {
    return driver::load(
        code, cache ? driver::build_cached(code, settings, *cache, [] {}) : driver::build(code, settings), settings);
  }

  const Function fn;
  const Options options;
  const driver::BuildSettings settings;
  const std::unique_ptr<toolchain::Cache> cache;
  const Generated usual;
  runtime::Executable executable;
};

Target current_gpu_target() {
  if (!runtime::cu::find_driver().problem.empty() && runtime::hip::find_driver().problem.empty()) {
    return hip_target(runtime::hip::device_arch(runtime::hip::OnDevice::current()));
  }
  using namespace runtime::cu;
  const int major = attribute(device_major, current_device()), minor = attribute(device_minor, current_device());
  return cuda_target(format("sm_{}{}{}", major, minor, major >= 9 ? "a" : ""));
}

CompiledKernel::CompiledKernel(const Function& fn, const CompileOptions& options)
    : state_(std::make_shared<State>(fn, options)) {}

void CompiledKernel::operator()(const std::vector<KernelArgument>& arguments, void* stream) const {
  const runtime::Signature& signature = state_->executable.signature();
  if (signature.device() == DeviceType::metal) {
    throw Error("Metal kernels are launched through torch\nhint: call this one from Python, or use the simulator");
  }
  runtime::ShortArray<Argument, 24> converted(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) converted[i] = to_argument(arguments[i], signature.device());
  runtime::ShortArray<runtime::Value, 64> inputs(signature.input_count());
  runtime::BoundCall call{.inputs = inputs.span(), .stream = stream};
  PlainCaller caller(signature.device(), stream);
  signature.bind(converted.span(), true, caller, call);
  state_->executable.runner(call).run(call, caller);
}

const std::string& CompiledKernel::source() const { return state_->usual.source; }

std::string CompiledKernel::library() const {
  std::vector<driver::Variant> variants;
  std::vector<Function> hosts;
  driver::VariantChoices choices{};
  for (size_t i = 0; i < choices.size(); ++i) {
    Generated code;
    try {
      code = i == 0 ? state_->usual : state_->generate(driver::library_cases[i]);
    } catch (const UserError&) {
      if ((driver::library_cases[i] & any_overlap) == 0) throw;
      choices[i] = -1;  // the library refuses tensors that overlap
      continue;
    }
    const auto known = std::ranges::find_if(variants, [&](const driver::Variant& other) {
      return other.first.source == code.source && to_string(other.first.host) == to_string(code.host);
    });
    choices[i] = static_cast<int>(known - variants.begin());
    if (known == variants.end()) hosts.push_back(variants.emplace_back(code, state_->settings).first.host);
  }
  const std::string launcher = driver::launcher_source(state_->fn, {{state_->settings.target, hosts, choices}});
  return driver::build_library(launcher, variants, state_->cache.get());
}

std::string CompiledKernel::library_header() const {
  return driver::launcher_header(state_->fn, {state_->settings.target}, "");
}

}  // namespace tw
