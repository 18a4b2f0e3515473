#include "runtime/host_program.h"

#include <algorithm>

#include "support/error.h"

namespace tw::runtime {
namespace {

using Kind = HostStep::Kind;
using Id = Formulas::Id;

constexpr Id none = -1;

struct PreparedArgument {
  Id value;
  DType type;
  std::optional<TensorMapSpec> map;
  std::vector<Id> sizes;
  int site;
};

struct Step {
  Kind kind;
  int slot = 0;
  Id value = none;
  std::string text;
  int element_bits = 0;
  std::vector<Step> body, otherwise;
  Launch launch;
  std::array<Id, 3> grid{};
  std::vector<PreparedArgument> arguments;
  size_t map_count = 0;
};

void* as_pointer(int64_t address) { return reinterpret_cast<void*>(address); }

class HostProgram : public Runner {
 public:
  HostProgram(const HostPlan& plan, std::shared_ptr<Module> module) : module_(std::move(module)) {
    for (const Expr& input : plan.inputs) formulas_.slot(input);
    if (plan.multiprocessors) multiprocessors_slot_ = formulas_.slot(plan.multiprocessors);
    steps_ = prepare(plan.steps);
  }

  void run(BoundCall& call, Caller& caller) const override {
    ShortArray<Value, 64> frame(formulas_.slot_count());
    std::ranges::copy(call.inputs, frame.data());
    if (multiprocessors_slot_ >= 0) frame[multiprocessors_slot_].integer = module_->multiprocessors(call.device.index);
    run(steps_, frame.data(), call, caller);
  }

 private:
  std::vector<Step> prepare(const std::vector<HostStep>& steps) {
    std::vector<Step> result;
    for (const HostStep& from : steps) {
      Step& step = result.emplace_back(
          Step{.kind = from.kind, .text = from.text, .element_bits = from.element_bits, .launch = from.launch});
      if (from.value) step.value = formulas_.add(from.value);
      if (from.var) step.slot = formulas_.slot(from.var);
      step.body = prepare(from.body);
      step.otherwise = prepare(from.otherwise);
      if (from.kind != Kind::launch) continue;
      for (size_t axis = 0; axis < 3; ++axis) step.grid[axis] = formulas_.add(from.grid[axis]);
      for (const auto& [value, map, sizes, site] : from.arguments) {
        step.arguments.push_back({formulas_.add(value), value->type, map, {}, site});
        for (const Expr& size : sizes) step.arguments.back().sizes.push_back(formulas_.add(size));
        step.map_count += map ? 1 : 0;
      }
    }
    return result;
  }

  // Gives the jump that ended the steps early, if any.
  std::optional<Kind> run(const std::vector<Step>& steps, Value* frame, BoundCall& call, Caller& caller) const {
    for (const Step& step : steps) {
      switch (step.kind) {
        case Kind::assign: frame[step.slot] = formulas_.evaluate(step.value, frame); break;
        case Kind::branch: {
          const bool taken = formulas_.integer(step.value, frame) != 0;
          if (const auto jump = run(taken ? step.body : step.otherwise, frame, call, caller)) return jump;
          break;
        }
        case Kind::loop:
          while (run(step.body, frame, call, caller) != Kind::leave) {
          }
          break;
        case Kind::leave:
        case Kind::repeat: return step.kind;
        case Kind::check:
          if (formulas_.integer(step.value, frame) == 0) throw ArgumentError(step.text);
          break;
        case Kind::scratch: {
          const size_t bytes = formulas_.integer(step.value, frame);
          void* memory = caller.allocate_scratch(std::max<size_t>(bytes, 1), call.device);
          frame[step.slot].integer = reinterpret_cast<int64_t>(memory);
          call.tensors.push_back({step.text, memory, bytes, step.element_bits});
          break;
        }
        case Kind::launch: launch(step, frame, call); break;
      }
    }
    return std::nullopt;
  }

  void launch(const Step& step, const Value* frame, BoundCall& call) const {
    Launch launch = step.launch;
    const auto extent = [&](int axis) { return formulas_.integer(step.grid[axis], frame); };
    if (!set_grid(launch, extent(0), extent(1), extent(2))) return;
    if (step.value != none) launch.shared_bytes = formulas_.integer(step.value, frame);
    if (call.recorded != nullptr) {
      RecordedLaunch& record = call.recorded->emplace_back(RecordedLaunch{launch.kernel, launch.grid, launch.block});
      for (const auto& one : step.arguments)
        record.arguments.emplace_back(one.type, formulas_.evaluate(one.value, frame));
      return;
    }

    const size_t count = step.arguments.size();
    ShortArray<uint64_t, 32> scalars(count);
    ShortArray<void*, 32> pointers(count);
    ShortArray<TensorMap, 8> maps(step.map_count);
    TensorMap* next_map = maps.data();
    for (size_t i = 0; i < count; ++i) {
      const PreparedArgument& argument = step.arguments[i];
      const Value value = formulas_.evaluate(argument.value, frame);
      if (argument.map) {
        TensorMapSpec spec = *argument.map;
        spec.base = as_pointer(value.integer);
        spec.device = call.device.index;
        for (int axis = 0; axis < spec.rank; ++axis) {
          spec.extents[axis] = formulas_.integer(argument.sizes[axis], frame);
          if (axis > 0) spec.strides_bytes[axis] = formulas_.integer(argument.sizes[spec.rank + axis - 1], frame);
          if (spec.extents[axis] == 0 && !call.tensors.empty()) show_placeholder(call);
        }
        encode_tensor_map(*module_, spec, argument.site, *next_map);
        pointers[i] = next_map++;
      } else {
        scalars[i] = encode_value(value, argument.type);
        pointers[i] = &scalars[i];
      }
    }
    launch.args = pointers.data();
    launch.tensors = call.tensors;
    launch.follows_pointers |= call.has_raw_pointers;
    launch.device = call.device.index;
    launch.stream = call.stream;
    module_->launch(launch);
  }

  void show_placeholder(BoundCall& call) const {
    const void* memory = module_->placeholder(call.device.index);
    if (std::ranges::find(call.tensors, memory, &MemoryRange::begin) != call.tensors.end()) return;
    call.tensors.push_back({"an empty tensor", memory, Module::placeholder_bytes, 8});
  }

  std::shared_ptr<Module> module_;
  Formulas formulas_;
  int multiprocessors_slot_ = -1;
  std::vector<Step> steps_;
};

}  // namespace

std::shared_ptr<Runner> make_host_program(const HostPlan& plan, std::shared_ptr<Module> module) {
  return std::make_shared<HostProgram>(plan, std::move(module));
}

}  // namespace tw::runtime
