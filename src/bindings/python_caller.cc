#include "bindings/python_caller.h"

#include <deque>
#include <utility>

#include "runtime/devices.h"
#include "runtime/element_types.h"
#include "runtime/raw_array.h"
#include "support/error.h"

namespace tw {

// How to read the instances of a Python class.
struct TensorClass {
  enum class Protocol : uint8_t { none, exchange_api, numpy, raw_array, capsule };
  nb::handle type;
  Protocol protocol = Protocol::none;
  const dlpack::ExchangeApi* api = nullptr;
  nb::handle framework;  // see tilelang.utils.frameworks.py
  bool frees_in_stream_order = false;
  bool is_torch = false, has_function_hook = false, dispatches = false;
};

namespace {

using Kind = runtime::Argument::Kind;
using Protocol = TensorClass::Protocol;

// The start of NumPy's array object, fixed by its ABI. NumPy exports neither bfloat16 nor float8 in any other way.
struct NumpyArray {
  PyObject head;
  char* data;
  int rank;
  const int64_t *shape, *strides_bytes;
  PyObject *base, *dtype;
  int flags;
  static constexpr int writeable = 0x400;
};

struct NumpyType {
  nb::handle dtype;
  std::optional<dlpack::DataType> type;
  int64_t bytes;
  std::string name;
};

nb::module_ frameworks() { return nb::module_::import_("tilelang.utils.frameworks"); }

// The two tables below are guarded by the GIL, and keep their keys alive for good.
const TensorClass& find_class(nb::handle object) {
  static auto& known = *new std::deque<TensorClass>;
  const nb::handle type = object.type();
  for (const TensorClass& kind : known) {
    if (kind.type.is(type)) return kind;
  }
  TensorClass kind{.type = type.inc_ref(), .framework = frameworks().attr("framework_of")(type).release()};
  kind.frees_in_stream_order = nb::cast<bool>(kind.framework.attr("frees_in_stream_order"));
  if (const nb::object hooks = frameworks().attr("torch_hooks")(type); !hooks.is_none()) {
    kind.is_torch = true;
    kind.has_function_hook = nb::cast<bool>(hooks[0]);
    kind.dispatches = nb::cast<bool>(hooks[1]);
  }
  const nb::object api = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(api.ptr(), "dlpack_exchange_api") != 0) {
    kind.api = static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(api.ptr(), "dlpack_exchange_api"));
    while (kind.api != nullptr && kind.api->version.major != 1) kind.api = kind.api->previous;
  }
  if (nb::cast<bool>(frameworks().attr("is_numpy_array")(type))) {
    kind.protocol = Protocol::numpy;
  } else if (nb::isinstance<runtime::RawArray>(object)) {
    kind.protocol = Protocol::raw_array;
  } else if (kind.api != nullptr && kind.api->view != nullptr) {
    kind.protocol = Protocol::exchange_api;
  } else if (nb::hasattr(type, "__dlpack__")) {
    kind.protocol = Protocol::capsule;
  }
  return known.emplace_back(kind);
}

const TensorClass& class_of(nb::handle object) {
  static const TensorClass* latest = nullptr;
  if (latest == nullptr || !latest->type.is(object.type())) latest = &find_class(object);
  return *latest;
}

const NumpyType& numpy_type(nb::handle dtype) {
  static auto& known = *new std::deque<NumpyType>;
  for (const NumpyType& entry : known) {
    if (entry.dtype.is(dtype)) return entry;
  }
  const std::string name = nb::str(dtype).c_str();  // shows a foreign byte order, as in ">f4"
  for (const NumpyType& entry : known) {
    if (entry.name == name) return entry;
  }
  const int64_t bytes = std::max<int64_t>(nb::cast<int64_t>(dtype.attr("itemsize")), 1);
  return known.emplace_back(NumpyType{dtype.inc_ref(), runtime::dlpack_type_named(name), bytes, name});
}

// How frameworks say that they cannot export a tensor, such as a sparse or a meta one.
bool is_refusal(const nb::python_error& error) {
  return error.matches(PyExc_RuntimeError) || error.matches(PyExc_BufferError);
}

// A stride in elements, as the number that it stands for. CuPy divides its stride in bytes as an unsigned number, so
// that -256 bytes of float16 come as 2^63 - 128. Multiplying by the size wraps around to the bytes again.
int64_t signed_stride(int64_t stride, int64_t element_bytes) {
  const auto bytes = static_cast<int64_t>(static_cast<uint64_t>(stride) * element_bytes);
  return stride > 0 && bytes < 0 ? bytes / element_bytes : stride;
}

}  // namespace

nb::object sizes_of(nb::handle object) {
  const TensorClass& kind = class_of(object);
  if (kind.protocol == Protocol::none) return nb::none();
  PythonCaller caller(dlpack::DeviceType::cpu, std::nullopt, nb::none());
  runtime::Argument argument{.kind = Kind::other};
  try {
    if (kind.protocol != Protocol::capsule && !kind.dispatches) caller.read_tensor(object, kind, argument);
  } catch (const nb::python_error& error) {
    if (!is_refusal(error)) throw;
    argument.kind = Kind::other;
  }
  const dlpack::Tensor& tensor = argument.tensor;
  constexpr int max_rank = 16;
  if (argument.kind != Kind::tensor || tensor.rank > max_rank) throw nb::type_error("this tensor has no quick key");
  int64_t sizes[2 * max_rank + 1] = {tensor.type.bits * tensor.type.lanes};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    sizes[2 * axis + 1] = tensor.shape[axis];
    sizes[2 * axis + 2] = tensor.strides != nullptr ? tensor.strides[axis] : -1;
  }
  return nb::bytes(sizes, (2 * tensor.rank + 1) * sizeof(int64_t));
}

PythonCaller::~PythonCaller() {
  for (const auto& [memory, device, stream] : scratch_) runtime::release_on(device, memory, stream);
}

bool PythonCaller::read(const runtime::Signature& signature, const nb::tuple& objects, bool may_decline,
                        std::span<runtime::Argument> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const nb::handle object = PyTuple_GET_ITEM(objects.ptr(), i);
    if (!signature.takes_memory(i)) {
      read_scalar(object, arguments[i]);
    } else if (may_decline && class_of(object).dispatches) {
      return false;
    } else {
      read_memory(object, arguments[i]);
    }
  }
  if (may_decline && (met_tensor_without_memory_ || torch::is_tracing(torch_tensor_))) return false;
  met_function_hook_ = hooks_off_ && hooks_off_->is_needed();
  hooks_off_.reset();
  return true;
}

void PythonCaller::read_scalar(nb::handle object, runtime::Argument& argument) {
  PyObject* raw = object.ptr();
  argument = {.kind = Kind::other, .type_name = Py_TYPE(raw)->tp_name};
  if (PyLong_Check(raw)) {
    int overflow = 0;
    argument.scalar.integer = PyLong_AsLongLongAndOverflow(raw, &overflow);
    argument.kind = PyBool_Check(raw) ? Kind::boolean : Kind::integer;
    if (overflow == 0) return;
    argument.scalar.integer = static_cast<int64_t>(PyLong_AsUnsignedLongLong(raw));
    argument.kind = Kind::unsigned_integer;
    if (PyErr_Occurred() == nullptr) return;
    PyErr_Clear();
    argument = {.kind = Kind::real, .scalar = {.real = PyLong_AsDouble(raw)}};
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  } else if (PyFloat_Check(raw)) {
    argument = {.kind = Kind::real, .scalar = {.real = PyFloat_AS_DOUBLE(raw)}};
  } else if (object.is_none()) {
    argument.kind = Kind::none;
  } else if (const nb::object plain = frameworks().attr("as_number")(object); !plain.is_none()) {
    read_scalar(plain, argument);
  }
}

// The signature refuses the argument, and names its parameter.
void PythonCaller::refuse(runtime::Argument& argument, const nb::object& description) {
  argument = {.kind = Kind::other, .type_name = nb::borrow<nb::str>(kept_.emplace_back(description)).c_str()};
}

void PythonCaller::read_memory(nb::handle object, runtime::Argument& argument) {
  const TensorClass& kind = class_of(object);
  if (kind.protocol == Protocol::none) return read_scalar(object, argument);
  // On a GPU, a NumPy array can only be mapped memory of the host, and has no streams or outputs to give.
  if (first_ == nullptr && !(on_gpu() && kind.protocol == Protocol::numpy)) first_ = &kind;
  mixes_frameworks_ |= first_ != nullptr && !kind.framework.is(first_->framework);
  try {
    kind.is_torch ? read_torch_tensor(object, kind, argument) : read_tensor(object, kind, argument);
    has_host_memory_ |= argument.kind == Kind::tensor && argument.tensor.device.type != device_;
  } catch (const nb::python_error& error) {
    if (!is_refusal(error)) throw;
    met_tensor_without_memory_ |= kind.is_torch;
    const std::string reason = nb::str(error.value()).c_str();
    refuse(argument,
           nb::str(format("one whose memory cannot be reached ({})", reason.substr(0, reason.find('\n'))).c_str()));
  }
}

void PythonCaller::read_torch_tensor(nb::handle object, const TensorClass& kind, runtime::Argument& argument) {
  if (!hooks_off_ || (kind.has_function_hook && !hooks_off_->is_needed())) hooks_off_.emplace(kind.has_function_hook);
  if (kind.dispatches) {
    const nb::object plain = kind.framework.attr("unwrapped")(object);
    if (nb::isinstance<nb::str>(plain)) return refuse(argument, plain);
    if (!plain.is(object)) return read_memory(kept_.emplace_back(plain), argument);
  }
  torch_tensor_ = object;
  const auto refuse_freed = [&] { refuse(argument, nb::str("one whose storage has been freed")); };
  // An older torch fails to export such a tensor.
  if (kind.protocol == Protocol::capsule && torch::was_freed(object)) return refuse_freed();
  read_tensor(object, kind, argument);
  if (torch::lacks_memory(object, argument.tensor)) {
    if (torch::was_freed(object)) return refuse_freed();
    met_tensor_without_memory_ = true;
    refuse(argument, nb::str("one that has no memory"));
  } else if (torch::has_lazy_sign(object, argument.tensor)) {
    refuse(argument, nb::str("a conjugated or negated view; pass its resolve_conj().resolve_neg()"));
  }
}

void PythonCaller::read_tensor(nb::handle object, const TensorClass& kind, runtime::Argument& argument) {
  argument.kind = Kind::tensor, argument.read_only = false, argument.type_name = nullptr;
  if (kind.protocol == Protocol::numpy) return read_array(object, argument);
  if (kind.protocol == Protocol::capsule) {
    read_capsule(object, kind, argument);
  } else if (kind.protocol == Protocol::raw_array) {
    argument.tensor = nb::inst_ptr<runtime::RawArray>(object)->tensor();
  } else if (kind.api->view(object.ptr(), &argument.tensor) != 0) {
    throw nb::python_error();
  }
  if (!kind.is_torch) restore_negative_strides(argument.tensor);
}

int64_t* PythonCaller::room_for_strides(int rank) {
  if (strides_used_ + rank > std::size(strides_)) return more_strides_.emplace_back(rank).data();
  return strides_ + std::exchange(strides_used_, strides_used_ + rank);
}

void PythonCaller::restore_negative_strides(dlpack::Tensor& tensor) {
  if (tensor.strides == nullptr) return;
  const int64_t bytes = tensor.type.bits * tensor.type.lanes / 8;
  int64_t* strides = room_for_strides(tensor.rank);
  for (int axis = 0; axis < tensor.rank; ++axis) strides[axis] = signed_stride(tensor.strides[axis], bytes);
  tensor.strides = strides;
}

void PythonCaller::read_array(nb::handle object, runtime::Argument& argument) {
  const auto& array = *reinterpret_cast<const NumpyArray*>(object.ptr());
  const NumpyType& element = numpy_type(array.dtype);
  int64_t* strides = room_for_strides(array.rank);
  for (int axis = 0; axis < array.rank; ++axis) {
    strides[axis] = array.strides_bytes[axis] / element.bytes;
    if (array.shape[axis] > 1 && strides[axis] * element.bytes != array.strides_bytes[axis]) {
      argument = {.kind = Kind::other, .type_name = "an array whose strides are not whole elements"};
      return;
    }
  }
  argument.read_only = (array.flags & NumpyArray::writeable) == 0;
  argument.type_name = element.type ? nullptr : element.name.c_str();
  const dlpack::DataType opaque{dlpack::Code::handle, 8, static_cast<uint16_t>(element.bytes)};
  argument.tensor = {array.data, {}, array.rank, element.type.value_or(opaque), array.shape, strides, 0};
}

// The capsule is not consumed: it stays the owner, until the call ends.
void PythonCaller::read_capsule(nb::handle object, const TensorClass& kind, runtime::Argument& argument) {
  const nb::object stream = chosen_stream();
  const nb::object exported = kind.framework.attr("export")(object, stream, framework());
  PyObject* capsule = kept_.emplace_back(exported[0]).ptr();
  if (PyCapsule_IsValid(capsule, "dltensor_versioned") != 0) {
    const auto* managed = static_cast<dlpack::VersionedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    if (managed->version.major != 1) throw ArgumentError("DLPack {} is not supported", managed->version.major);
    argument.tensor = managed->tensor;
    argument.read_only = (managed->flags & (managed->read_only | managed->copied)) != 0;
  } else {
    const auto* managed = static_cast<dlpack::ManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    if (managed == nullptr) throw nb::python_error();
    argument.tensor = managed->tensor;
  }
  if (const nb::object name = exported[1]; !name.is_none())
    argument.tensor.type = runtime::dlpack_type_named(nb::str(name).c_str()).value_or(argument.tensor.type);
}

nb::object PythonCaller::chosen_stream() const {
  return stream_ ? nb::cast(reinterpret_cast<uintptr_t>(*stream_)) : nb::object(nb::none());
}

nb::object PythonCaller::framework() {
  if (!framework_) {
    framework_ = first_ != nullptr ? nb::borrow(first_->framework) : frameworks().attr("default_framework")(on_gpu());
    if (device_ == dlpack::DeviceType::rocm) framework_ = framework_.attr("for_hip");
  }
  return framework_;
}

int PythonCaller::current_device() { return nb::cast<int>(framework().attr("current_device")()); }

// The current stream of a class's framework; without a class, of the call's.
void* PythonCaller::stream_of(const TensorClass* kind, dlpack::Device device) {
  if (kind == nullptr || kind->api == nullptr) {
    const nb::object owner = kind == nullptr || kind == first_ ? framework() : nb::borrow(kind->framework);
    return PyLong_AsVoidPtr(owner.attr("current_stream")(device.index).ptr());
  }
  void* stream = nullptr;
  if (kind->api->current_stream(device.type, device.index, &stream) != 0) throw nb::python_error();
  return stream;
}

void* PythonCaller::current_stream(dlpack::Device device) {
  return !on_gpu() || stream_ ? stream_.value_or(nullptr) : stream_of(first_, device);
}

void* PythonCaller::address_of(nb::handle tensor) {
  runtime::Argument argument;
  read_tensor(tensor, class_of(tensor), argument);
  // A build of torch serves one vendor, and calls the GPUs of both "cuda".
  const auto is_amd = [](dlpack::DeviceType type) { return type == dlpack::DeviceType::rocm; };
  if (is_amd(argument.tensor.device.type) != is_amd(device_)) {
    throw ArgumentError("this kernel runs on {}, but the framework allocates on {}",
                        runtime::device_name({device_, argument.tensor.device.index}),
                        runtime::device_name(argument.tensor.device));
  }
  return static_cast<char*>(argument.tensor.data) + argument.tensor.byte_offset;
}

// Whether outputs are torch's, and neither the caller's framework nor a `__torch_function__` hook wants a say in them.
bool PythonCaller::allocates_plainly() const {
  return first_ != nullptr && first_->is_torch && !met_function_hook_ &&
         (!framework_ || framework_.is(first_->framework));
}

void* PythonCaller::allocate_output(DType type, std::span<const int64_t> shape, std::span<const int64_t> strides,
                                    dlpack::Device device) {
  const bool is_elsewhere = on_gpu() && stream_ && *stream_ != stream_of(first_, device);
  if (!is_elsewhere && allocates_plainly()) {
    if (nb::object made = torch::empty(type, shape, strides, device))
      return address_of(outputs_.emplace_back(std::move(made)));
  }
  const nb::object index = on_gpu() ? nb::cast(device.index) : nb::object(nb::none());
  const nb::str name(to_string(type).c_str());
  return address_of(outputs_.emplace_back(
      is_elsewhere ? framework().attr("empty_on")(chosen_stream(), name, to_tuple(shape), to_tuple(strides), index)
                   : framework().attr("empty")(name, to_tuple(shape), to_tuple(strides), index)));
}

void* PythonCaller::allocate_scratch(size_t bytes, dlpack::Device device) {
  const nb::gil_scoped_acquire gil;
  const nb::object index = on_gpu() ? nb::cast(device.index) : nb::object(nb::none());
  const nb::object memory = framework().attr("scratch")(bytes, index, chosen_stream());
  if (!memory.is_none()) return address_of(kept_.emplace_back(memory));
  void* stream = current_stream(device);
  return scratch_.emplace_back(Scratch{runtime::allocate_on(device, bytes, stream), device, stream}).memory;
}

void PythonCaller::mark_written(const runtime::Signature& signature, const nb::tuple& objects) const {
  runtime::ShortArray<PyObject*, 24> written(objects.size());
  size_t count = 0;
  for (size_t i = 0; i < objects.size(); ++i) {
    PyObject* object = PyTuple_GET_ITEM(objects.ptr(), i);
    if (signature.is_written(i) && class_of(object).is_torch) written[count++] = object;
  }
  if (count > 0) torch::bump_versions(written.span().first(count));
}

void PythonCaller::hold_arguments(const nb::tuple& objects, const runtime::BoundCall& call) {
  const bool is_ordered = first_ == nullptr || (first_->frees_in_stream_order && !stream_ && !mixes_frameworks_);
  if (!on_gpu() || (is_ordered && !has_host_memory_)) return;
  const TensorClass* in_order = nullptr;
  for (const nb::handle object : objects) {
    const TensorClass& kind = class_of(object);
    if (kind.protocol == Protocol::none || &kind == in_order) continue;
    if (kind.frees_in_stream_order && !has_host_memory_ && stream_of(&kind, call.device) == call.stream) {
      in_order = &kind;
      continue;
    }
    // A captured launch runs later, on memory that the owner of the graph keeps.
    if (runtime::is_capturing(call.device, call.stream)) return;
    nb::list held;
    held.append(objects);
    for (const nb::object& kept : kept_) {
      if (PyCapsule_CheckExact(kept.ptr())) held.append(kept);
    }
    const nb::object event =
        nb::cast(new runtime::StreamEvent(call.device, call.stream), nb::rv_policy::take_ownership);
    nb::module_::import_("tilelang.utils.in_flight").attr("hold")(held, event);
    return;
  }
}

nb::object PythonCaller::results(const runtime::BoundCall& call) {
  if (first_ != nullptr && first_->protocol == Protocol::capsule) {
    const nb::object index = on_gpu() ? nb::cast(call.device.index) : nb::object(nb::none());
    for (nb::object& output : outputs_)
      output = framework().attr("adopt")(output, index, reinterpret_cast<uintptr_t>(call.stream));
  }
  if (outputs_.size() == 1) return outputs_[0];
  nb::list all;
  for (const nb::object& output : outputs_) all.append(output);
  return all;
}

}  // namespace tw
