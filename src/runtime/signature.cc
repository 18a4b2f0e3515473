#include "runtime/signature.h"

#include <algorithm>

#include "ir/rounding.h"
#include "ir/text.h"
#include "ir/visit.h"
#include "passes/normalize/alignment.h"
#include "runtime/devices.h"
#include "runtime/element_types.h"
#include "runtime/host_plan.h"
#include "support/error.h"

namespace tw::runtime {
namespace {

using Kind = Argument::Kind;

bool is_linear(const Expr& expr, const Expr& var) {
  if (expr == var || !uses(expr, var)) return true;
  const bool is_scaling = expr->op == Op::mul && uses(expr->args[0], var) != uses(expr->args[1], var);
  const bool is_sum = expr->op == Op::add || expr->op == Op::sub || expr->op == Op::neg || expr->op == Op::cast;
  return (is_scaling || is_sum) &&
         std::ranges::all_of(expr->args, [&](const Expr& arg) { return is_linear(arg, var); });
}

std::string describe(const Argument& argument) {
  switch (argument.kind) {
    case Kind::none: return "None";
    case Kind::tensor: return "a tensor";
    case Kind::integer: return format("the integer {}", argument.scalar.integer);
    case Kind::unsigned_integer: return format("the integer {}", static_cast<uint64_t>(argument.scalar.integer));
    case Kind::boolean: return "a boolean";
    case Kind::real: return format("the float {}", argument.scalar.real);
    case Kind::other: break;
  }
  return argument.type_name;
}

// The sizes of an argument, in the elements of its parameter.
struct View {
  static constexpr int max_rank = 32;
  int rank = 0;
  int64_t elements = 1;
  int64_t shape[max_rank], strides[max_rank];

  explicit View(const dlpack::Tensor& tensor) : rank(tensor.rank) {
    for (int axis = rank; axis-- > 0;) {
      shape[axis] = tensor.shape[axis];
      strides[axis] = tensor.strides != nullptr ? tensor.strides[axis] : elements;
      elements *= shape[axis];
    }
  }
  // The last axis that breaks row-major order, and the stride that it should have.
  std::optional<std::pair<int, int64_t>> gap() const {
    int64_t dense = 1;
    for (int axis = rank; elements != 0 && axis-- > 0; dense *= shape[axis]) {
      if (shape[axis] != 1 && strides[axis] != dense) return std::pair(axis, dense);
    }
    return std::nullopt;
  }
  // Regroups the bits of each row into elements of another width.
  bool repack(int from_bits, int to_bits) {
    if (rank == 0 || (shape[rank - 1] > 1 && strides[rank - 1] != 1)) return false;
    for (int axis = 0; axis < rank; ++axis) {
      int64_t& size = axis == rank - 1 ? shape[axis] : strides[axis];
      if (size * from_bits % to_bits != 0) return false;
      size = size * from_bits / to_bits;
    }
    strides[rank - 1] = 1;
    return true;
  }
  MemoryRange range(std::string_view name, int64_t address, int bits) const {
    int64_t low = 0, high = 0;
    for (int axis = 0; axis < rank; ++axis) (strides[axis] < 0 ? low : high) += (shape[axis] - 1) * strides[axis];
    const int64_t bytes = elements == 0 ? 0 : ceil_div((high - low + 1) * bits, 8);
    const int64_t begin = elements == 0 ? address : address + low * bits / 8;
    return {name, reinterpret_cast<void*>(begin), static_cast<size_t>(bytes), bits};
  }
};

}  // namespace

class Signature::Binder {
 public:
  Binder(const Signature& signature, bool validate, BoundCall& call)
      : s_(signature),
        validate_(validate),
        call_(call),
        values_(call.inputs.data()),
        source_(call.inputs.size()),
        pending_(count_sizes(signature)) {
    std::ranges::fill(call.inputs, Value{.integer = 0});
    std::ranges::fill(source_.span(), unknown);
  }

  void bind(std::span<const Argument> arguments, Caller& caller) {
    // Scalars go first: they may be sizes of the tensors.
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!s_.takes_memory(i)) bind_scalar(s_.passed_[i], arguments[i]);
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (s_.takes_memory(i)) bind_memory(s_.passed_[i], arguments[i]);
    }
    if (pending_count_ > 0) settle_pending();
    for (size_t slot = s_.params_.size(); slot < call_.inputs.size(); ++slot) {
      if (source_[slot] == unknown) check_unbound(slot, arguments);
    }
    if (device_source_ == unknown) {
      call_.device = {s_.settings_.device,
                      s_.settings_.device == dlpack::DeviceType::cpu ? 0 : caller.current_device()};
    }
    for (size_t i = 0; has_host_memory_ && i < arguments.size(); ++i) {
      if (is_host_memory(s_.passed_[i], arguments[i])) map_to_device(s_.passed_[i]);
    }
    for (const int output : s_.settings_.outputs) allocate(output, caller);
  }

 private:
  static constexpr int unknown = -1;

  // A size to be dealt with after the first pass. A loose one, such as the stride of an axis of one element, is not
  // checked, and gives a symbol its value only if nothing else does.
  struct Pending {
    int param;
    const Size* size;
    int64_t given;
    bool loose;
  };

  static size_t count_sizes(const Signature& signature) {
    size_t count = 0;
    for (const Parameter& param : signature.params_) count += param.sizes.size();
    return count;
  }

  template <class Expected, class Got>
  [[noreturn]] void refuse(int index, std::string_view field, const Expected& expected, const Got& got,
                           std::string_view hint = "") const {
    const Parameter& param = s_.params_[index];
    throw ArgumentError("kernel {} {} {}{}{} expected {}, but got {}{}{}", s_.name_,
                        param.takes_memory ? "input" : "scalar", param.name, field.empty() ? "" : " ", field, expected,
                        got, hint.empty() ? "" : "\nhint: ", hint);
  }

  [[noreturn]] void refuse_size(int index, const Size& size, int64_t expected, int64_t got) {
    std::string wanted = text_of(expected);
    if (size.symbol >= 0) {
      wanted += format(" ({}, as given by {})", size.text, s_.params_[source_[size.symbol]].name);
    } else if (!size.constant) {
      wanted += format(" ({})", size.text);
    }
    refuse(index, field(size), wanted, got);
  }

  static std::string field(const Size& size) {
    return format("{}[{}]", size.is_stride ? "strides" : "shape", size.axis);
  }

  void bind_scalar(int index, const Argument& argument) {
    const DType type = s_.params_[index].type;
    const Kind kind = argument.kind;
    const int64_t integer = argument.scalar.integer;
    const bool is_whole = kind == Kind::integer || kind == Kind::unsigned_integer || kind == Kind::boolean;
    source_[index] = index;
    if (type.is_float()) {
      if (!is_whole && kind != Kind::real) refuse(index, "", "float", describe(argument));
      const double whole = kind == Kind::unsigned_integer ? static_cast<double>(static_cast<uint64_t>(integer))
                                                          : static_cast<double>(integer);
      values_[index].real = round_float(is_whole ? whole : argument.scalar.real, type);
      return;
    }
    if (!is_whole) refuse(index, "", type.is_bool() ? "boolean" : "integer", describe(argument));
    const bool fits = kind == Kind::unsigned_integer
                          ? type == dtype::u64
                          : wrap_integer(integer, type) == integer && (integer >= 0 || type.is_signed());
    if (!fits && !type.is_bool()) refuse(index, "", format("integer within {}", type), describe(argument));
    values_[index].integer = type.is_bool() ? integer != 0 : integer;
  }

  void bind_memory(int index, const Argument& argument) {
    const Parameter& param = s_.params_[index];
    if (argument.kind == Kind::none && (!param.is_tensor || !s_.settings_.input_is_used[index])) return;
    if (!param.is_tensor && (argument.kind == Kind::integer || argument.kind == Kind::unsigned_integer)) {
      values_[index] = argument.scalar;
      call_.has_raw_pointers = true;
      return;
    }
    if (argument.kind == Kind::none) refuse(index, "", "a non-NULL pointer, since the kernel uses it", "None");
    if (argument.kind != Kind::tensor) {
      refuse(index, "", param.is_tensor ? "a tensor" : "a pointer: a tensor or an address", describe(argument));
    }
    const dlpack::Tensor& tensor = argument.tensor;
    if (tensor.rank > View::max_rank) refuse(index, "ndim", param.rank, tensor.rank);
    View view(tensor);
    const int bits = tensor.type.bits * tensor.type.lanes;
    const int64_t address = values_[index].integer = reinterpret_cast<int64_t>(tensor.data) + tensor.byte_offset;
    if (s_.settings_.list_tensors) call_.tensors.push_back(view.range(param.name, address, bits));
    if (param.is_tensor) bind_tensor(index, argument, view);
    if (is_host_memory(index, argument)) {
      has_host_memory_ = true;
    } else {
      bind_device(index, tensor.device);
    }
    if (view.elements == 0) return;
    if (tensor.data == nullptr) refuse(index, "data", "a non-NULL pointer", "NULL");
    if (argument.read_only && param.is_written) refuse(index, "", "a tensor that can be written", "a read-only one");
    if (param.is_tensor && param.type.bits > 8 && (address & (param.type.bits / 8 - 1)) != 0) {
      refuse(index, "data", format("a multiple of {}", param.type.bits / 8), format("the address {}", address));
    }
  }

  bool is_host_memory(int index, const Argument& argument) const {
    using enum dlpack::DeviceType;
    if (!s_.params_[index].is_host_mapped || argument.kind != Kind::tensor) return false;
    const dlpack::Tensor& tensor = argument.tensor;
    return tensor.device.type == cpu || tensor.device.type == cuda_host || tensor.device.type == rocm_host;
  }

  void map_to_device(int index) {
    if (values_[index].integer == 0) return;  // it is empty
    void* address = mapped_address(call_.device, reinterpret_cast<void*>(values_[index].integer));
    if (address == nullptr) refuse(index, "", "pinned memory", "pageable memory", "pin it: tensor.pin_memory()");
    values_[index].integer = reinterpret_cast<int64_t>(address);
  }

  void bind_device(int index, dlpack::Device device) {
    using dlpack::DeviceType;
    const DeviceType wanted = s_.settings_.device;
    const bool is_pinned = device.type == DeviceType::cuda_host || device.type == DeviceType::rocm_host;
    if (wanted != (is_pinned                                 ? DeviceType::cpu
                   : device.type == DeviceType::cuda_managed ? DeviceType::cuda
                                                             : device.type)) {
      const std::string name = device_name({wanted});
      refuse(index, "device_type", name.substr(0, name.find(':')), device_name(device));
    }
    if (device_source_ == unknown) {
      call_.device = {wanted, wanted == DeviceType::cpu ? 0 : device.index};
      device_source_ = index;
    } else if (wanted != DeviceType::cpu && device.index != call_.device.index) {
      refuse(index, "device_id", format("{}, like {}", call_.device.index, s_.params_[device_source_].name),
             device.index);
    }
  }

  void bind_tensor(int index, const Argument& argument, View& view) {
    const Parameter& param = s_.params_[index];
    const dlpack::DataType type = argument.tensor.type;
    const auto given_type = [&] { return argument.type_name != nullptr ? argument.type_name : type_name(type); };
    const bool is_fnuz = type.code == dlpack::Code::e4m3fnuz || type.code == dlpack::Code::e5m2fnuz;
    const bool needs_exact = is_fnuz && s_.settings_.tells_fnuz_apart;
    if (type != param.exact_type && (needs_exact || !stands_for(type, param.type)) && (validate_ || param.is_packed)) {
      const int bits = type.bits * type.lanes;
      if (!param.is_packed || argument.type_name != nullptr) refuse(index, "dtype", param.type, given_type());
      if (param.static_bits) {
        if (view.elements * bits != *param.static_bits) {
          refuse(index, "size", format("{} bits of {}", *param.static_bits, param.type),
                 format("{} bits of {}", view.elements * bits, given_type()));
        }
        return check_contiguous(index, view);
      }
      if (!view.repack(bits, param.type.total_bits())) {
        refuse(index, "dtype", format("{}, packed into dense rows", param.type), given_type());
      }
    }
    if (view.rank != param.rank) refuse(index, "ndim", param.rank, view.rank);
    for (const Size& size : param.sizes) {
      const int64_t given = size.is_stride ? view.strides[size.axis] : view.shape[size.axis];
      const bool loose = size.is_stride && (view.shape[size.axis] == 1 || view.elements == 0 || size.constant == 0);
      if (size.constant) {
        if (given != *size.constant && !loose && validate_) refuse_size(index, size, *size.constant, given);
      } else if (size.symbol < 0 || loose) {
        pending_[pending_count_++] = {index, &size, given, loose};
      } else if (source_[size.symbol] == unknown) {
        define(size.symbol, given, index, size);
      } else if (given != values_[size.symbol].integer && validate_) {
        refuse_size(index, size, values_[size.symbol].integer, given);
      }
    }
    if (std::ssize(param.sizes) == param.rank) check_contiguous(index, view);
  }

  void check_contiguous(int index, const View& view) const {
    if (const auto gap = validate_ ? view.gap() : std::nullopt) {
      refuse(index, format("strides[{}]", gap->first), gap->second, view.strides[gap->first],
             "pass a contiguous tensor, or declare the parameter as T.StridedTensor");
    }
  }

  void define(int slot, int64_t value, int index, const Size& size) {
    const Expr& var = s_.inputs_[slot];
    if (wrap_integer(value, var->type) != value) {
      refuse(index, field(size), format("{} to fit in {}", var->text, var->type), value,
             format("declare it as T.dynamic(\"{}\", \"int64\")", var->text));
    }
    values_[slot].integer = value;
    source_[slot] = index;
  }

  // If the size is linear in its only unknown symbol, gives that the value that fits best.
  bool solve(const Pending& pending) {
    const Size& size = *pending.size;
    const auto is_unknown = [&](int slot) { return source_[slot] == unknown; };
    const auto slot = std::ranges::find_if(size.linear_in, is_unknown);
    if (slot == size.linear_in.end() || std::ranges::count_if(size.symbols, is_unknown) != 1) return false;
    values_[*slot].integer = 1;
    const int64_t at_one = s_.formulas_.integer(size.formula, values_);
    values_[*slot].integer = 0;
    const int64_t at_zero = s_.formulas_.integer(size.formula, values_);
    if (at_one == at_zero) return false;
    const int64_t value = (pending.given - at_zero) / (at_one - at_zero);
    define(*slot, size.is_stride ? value : std::max<int64_t>(value, 0), pending.param, size);
    return true;
  }

  void settle_pending() {
    const std::span<Pending> all = pending_.span().first(pending_count_);
    for (const bool loose : {false, true}) {
      while (std::ranges::any_of(all, [&](const Pending& one) { return (loose || !one.loose) && solve(one); })) {
      }
    }
    for (const auto& [index, size, given, loose] : all) {
      if (loose || !validate_) continue;
      if (std::ranges::any_of(size->symbols, [&](int slot) { return source_[slot] == unknown; })) continue;
      const int64_t expected = s_.formulas_.integer(size->formula, values_);
      if (expected != given && !(size->is_stride && expected == 0)) refuse_size(index, *size, expected, given);
    }
  }

  // A symbol that no argument gave a value stays 0, where that cannot mislead.
  void check_unbound(size_t slot, std::span<const Argument> arguments) const {
    const auto mentions = [&](int index) {
      return std::ranges::any_of(s_.params_[index].sizes, [&](const Size& size) {
        return std::ranges::find(size.symbols, slot) != size.symbols.end();
      });
    };
    const bool sizes_output = std::ranges::any_of(s_.settings_.outputs, mentions);
    if (!sizes_output && !s_.settings_.input_is_used[slot]) return;
    std::vector<std::string> absent;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].kind == Kind::none && mentions(s_.passed_[i])) absent.push_back(s_.params_[s_.passed_[i]].name);
    }
    if (absent.size() == 1 && s_.tensor_counts_[slot] == 1) return;
    const std::string& name = s_.inputs_[slot]->text;
    if (!absent.empty()) {
      throw ArgumentError("kernel {} needs at least one non-null buffer among {}, to give {} its value", s_.name_,
                          join(absent), name);
    }
    throw ArgumentError(
        "kernel {} cannot tell {} from its arguments\nhint: make it a whole extent of an input, or a scalar parameter",
        s_.name_, name);
  }

  void allocate(int index, Caller& caller) {
    const Parameter& param = s_.params_[index];
    ShortArray<int64_t, 16> storage(param.sizes.size());
    for (size_t i = 0; i < param.sizes.size(); ++i) {
      storage[i] = s_.formulas_.integer(param.sizes[i].formula, values_);
      if (storage[i] < 0) {
        throw ArgumentError("kernel {} output {} would have {} = {}", s_.name_, param.name, field(param.sizes[i]),
                            storage[i]);
      }
    }
    const std::span<int64_t> shape = storage.span().first(param.rank), strides = storage.span().subspan(param.rank);
    const int stored_bits = std::max<int>(param.type.bits, 8);
    if (param.is_packed && param.rank > 0) {
      const auto rescale = [&](int64_t& size) { size = ceil_div(size * param.type.total_bits(), stored_bits); };
      rescale(shape.back());
      if (!strides.empty()) std::ranges::for_each(strides.first(param.rank - 1), rescale);
    }
    void* data = caller.allocate_output(param.type.element(), shape, strides, call_.device);
    values_[index].integer = reinterpret_cast<int64_t>(data);
    if (!s_.settings_.list_tensors) return;
    const View view({.rank = param.rank, .shape = shape.data(), .strides = strides.empty() ? nullptr : strides.data()});
    call_.tensors.push_back(view.range(param.name, values_[index].integer, stored_bits));
  }

  const Signature& s_;
  bool validate_;
  BoundCall& call_;
  Value* values_;
  ShortArray<int, 64> source_;  // for each input, the parameter that gave its value
  ShortArray<Pending, 64> pending_;
  size_t pending_count_ = 0;
  int device_source_ = unknown;
  bool has_host_memory_ = false;
};

std::vector<bool> written_parameters(const Function& fn) {
  std::vector<bool> written(fn.params.size());
  std::unordered_map<Buffer, Expr> pointers;  // of the buffers that lie over one
  walk(fn.body, [&](const Stmt& stmt) {
    if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->pointer)
      pointers[alloc->buffer] = alloc->pointer;
  });
  const auto mark = [&](const Buffer& buffer) {
    const auto pointer = buffer ? pointers.find(storage(buffer)) : pointers.end();
    for (size_t i = 0; buffer && i < fn.params.size(); ++i) {
      const auto& [tensor, var] = fn.params[i];
      if (tensor ? tensor == storage(buffer)
                 : pointer != pointers.end() && var->type == dtype::handle && uses(pointer->second, var))
        written[i] = true;
    }
  };
  walk(fn.body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) mark(store->buffer);
  });
  walk_exprs(fn.body, [&](const Expr& expr) {
    if (expr->op == Op::address_of && (expr->attrs.integer(attr::access, 3) & 2) != 0) mark(expr->args[0]->buffer);
    const std::vector<Operand>& operands = info(expr->op).operands;
    for (size_t i = 0; i < std::min(operands.size(), expr->args.size()); ++i) {
      if (writes(operands[i].access)) mark(expr->args[i]->buffer);
    }
  });
  return written;
}

Signature::Size Signature::prepare_size(const Expr& size, int axis, bool is_stride) {
  Size result{.axis = axis, .is_stride = is_stride, .constant = as_int(size), .formula = formulas_.add(size)};
  if (result.constant) return result;
  result.text = to_string(size);
  if (size->op == Op::var) result.symbol = formulas_.slot(size);
  for (const Expr& var : inputs_) {
    if (!uses(size, var)) continue;
    result.symbols.push_back(formulas_.slot(var));
    if (is_linear(size, var)) result.linear_in.push_back(formulas_.slot(var));
  }
  return result;
}

Signature::Signature(const Function& fn, Settings settings) : name_(fn.name), settings_(std::move(settings)) {
  const Inputs inputs(fn);
  inputs_ = inputs.vars();
  for (const Expr& var : inputs_) formulas_.slot(var);
  if (formulas_.slot_count() != inputs_.size())
    throw UserError(fn.span, "{} has one variable as two parameters", name_);
  TW_CHECK(settings_.input_is_used.size() == inputs_.size());
  tensor_counts_.resize(inputs_.size());
  const std::vector<bool> written = written_parameters(fn);

  for (const auto& [buffer, var] : fn.params) {
    const int index = static_cast<int>(params_.size());
    const DType type = buffer ? buffer->type : var->type;
    Parameter& param = params_.emplace_back(Parameter{.name = inputs_[index]->text,
                                                      .type = type,
                                                      .exact_type = to_dlpack(type),
                                                      .is_tensor = buffer != nullptr,
                                                      .takes_memory = buffer || type == dtype::handle,
                                                      .is_written = written[index],
                                                      .is_packed = type.bits < 8 || type.lanes > 1});
    if (std::ranges::find(settings_.outputs, index) == settings_.outputs.end()) passed_.push_back(index);
    if (!buffer) continue;
    if (std::ranges::count(fn.attrs.integers(attr::host_mapped), index) != 0) {
      if (passed_.empty() || passed_.back() != index)
        throw ArgumentError("{} is mapped from the host, so it cannot be an output of {}; pass it in", param.name,
                            name_);
      param.is_host_mapped =
          settings_.device == dlpack::DeviceType::cuda || settings_.device == dlpack::DeviceType::rocm;
    }
    param.rank = static_cast<int>(buffer->shape.size());
    for (int axis = 0; axis < param.rank; ++axis) param.sizes.push_back(prepare_size(buffer->shape[axis], axis, false));
    for (int axis = 0; axis < std::ssize(buffer->strides); ++axis) {
      param.sizes.push_back(prepare_size(buffer->strides[axis], axis, true));
    }
    if (const std::optional<Ints> shape = as_ints(buffer->shape); shape && buffer->strides.empty()) {
      param.static_bits = product({size_bytes(buffer), 8});
    }
    for (size_t slot = 0; slot < inputs_.size(); ++slot) {
      const auto has_it = [&](const Size& size) { return std::ranges::count(size.symbols, slot) > 0; };
      tensor_counts_[slot] += std::ranges::any_of(param.sizes, has_it) ? 1 : 0;
    }
  }
  for (const int output : settings_.outputs) {
    if (output < 0 || output >= std::ssize(params_) || !params_[output].is_tensor) {
      throw ArgumentError("the output index {} does not name a tensor parameter of {}", output, name_);
    }
  }
  if (!settings_.tests_alignment) return;
  for (const auto& [param, value, divisor, is_one, strides] : alignment_conditions(fn)) {
    Condition& condition =
        conditions_.emplace_back(Condition{value ? formulas_.slot(value) : param, is_one ? 0 : divisor});
    for (const Expr& stride : strides) condition.strides.push_back(formulas_.add(stride));
  }
}

void Signature::check_count(size_t arguments) const {
  if (arguments == passed_.size()) return;
  std::vector<std::string> names;
  names.reserve(passed_.size());
  for (const int index : passed_) names.push_back(params_[index].name);
  throw ArgumentError("Kernel expected {} inputs, but {} are provided. {} takes ({})", passed_.size(), arguments, name_,
                      join(names));
}

void Signature::bind(std::span<const Argument> arguments, bool validate, Caller& caller, BoundCall& call) const {
  check_count(arguments.size());
  Binder(*this, validate, call).bind(arguments, caller);
}

uint64_t Signature::failed_conditions(const BoundCall& call) const {
  uint64_t mask = settings_.overlap ? settings_.overlap->variant(call.inputs) : 0;
  for (size_t i = 0; i < conditions_.size(); ++i) {
    const auto& [slot, divisor, strides] = conditions_[i];
    const int64_t value = call.inputs[slot].integer;
    bool holds = divisor == 0                     ? value == 1
                 : (divisor & (divisor - 1)) == 0 ? (value & (divisor - 1)) == 0
                                                  : value % divisor == 0;
    for (const Formulas::Id stride : strides) holds &= formulas_.integer(stride, call.inputs.data()) >= 0;
    if (!holds) mask |= alignment_bit(i);
  }
  return mask;
}

}  // namespace tw::runtime
