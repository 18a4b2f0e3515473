#include "bindings/python_caller.h"

#include <deque>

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
  nb::handle is_negated;  // torch's method, if the class has it
  nb::handle framework;   // see tilelang.utils.frameworks.py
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
const TensorClass& class_of(nb::handle object) {
  static auto& known = *new std::deque<TensorClass>;
  const nb::handle type = object.type();
  for (const TensorClass& kind : known) {
    if (kind.type.is(type)) return kind;
  }
  TensorClass kind{.type = type.inc_ref(), .framework = frameworks().attr("framework_of")(type).release()};
  if (nb::hasattr(type, "is_neg")) kind.is_negated = nb::getattr(type, "is_neg").release();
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

// DLPack has no sign for torch's `z.conj().imag`, whose memory holds the opposite values. The elements of such a view
// are never neighbours, which spares most tensors the call.
bool is_negated(nb::handle object, const TensorClass& kind, const dlpack::Tensor& tensor) {
  const int last = tensor.rank - 1;
  const bool has_neighbours =
      last >= 0 && tensor.shape[last] > 1 && (tensor.strides == nullptr || tensor.strides[last] == 1);
  return kind.is_negated && !has_neighbours && kind.is_negated(object).ptr() == Py_True;
}

nb::object to_tuple(std::span<const int64_t> values) {
  nb::object result = nb::steal(PyTuple_New(std::ssize(values)));
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i) PyTuple_SET_ITEM(result.ptr(), i, PyLong_FromLongLong(values[i]));
  return result;
}

}  // namespace

nb::object sizes_of(nb::handle object) {
  const Protocol protocol = class_of(object).protocol;
  if (protocol == Protocol::none) return nb::none();
  PythonCaller caller(dlpack::DeviceType::cpu, std::nullopt, nb::none());
  runtime::Argument argument{.kind = Kind::other};
  if (protocol != Protocol::capsule) caller.read_memory(object, argument);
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

void PythonCaller::read_memory(nb::handle object, runtime::Argument& argument) {
  const TensorClass& kind = class_of(object);
  if (kind.protocol == Protocol::none) return read_scalar(object, argument);
  if (first_ == nullptr) first_ = &kind;
  try {
    read_tensor(object, kind, argument);
    if (is_negated(object, kind, argument.tensor)) {
      argument = {.kind = Kind::other, .type_name = "a negated view; pass its resolve_neg()"};
    }
  } catch (const nb::python_error& error) {  // a sparse or a meta tensor, say; the signature names its parameter
    if (!error.matches(PyExc_RuntimeError) && !error.matches(PyExc_BufferError)) throw;
    const std::string_view reason = nb::borrow<nb::str>(kept_.emplace_back(nb::str(error.value()))).c_str();
    const std::string text = format("one whose memory cannot be reached ({})", reason.substr(0, reason.find('\n')));
    const nb::object& kept = kept_.emplace_back(nb::str(text.c_str()));
    argument = {.kind = Kind::other, .type_name = nb::borrow<nb::str>(kept).c_str()};
  }
}

void PythonCaller::read_tensor(nb::handle object, const TensorClass& kind, runtime::Argument& argument) {
  argument = {.kind = Kind::tensor};
  if (kind.protocol == Protocol::numpy) return read_array(object, argument);
  if (kind.protocol == Protocol::capsule) return read_capsule(object, kind, argument);
  if (kind.protocol == Protocol::raw_array) {
    argument.tensor = nb::inst_ptr<runtime::RawArray>(object)->tensor();
  } else if (kind.api->view(object.ptr(), &argument.tensor) != 0) {
    throw nb::python_error();
  }
}

void PythonCaller::read_array(nb::handle object, runtime::Argument& argument) {
  const auto& array = *reinterpret_cast<const NumpyArray*>(object.ptr());
  const NumpyType& element = numpy_type(array.dtype);
  const bool has_room = strides_used_ + array.rank <= std::size(strides_);
  int64_t* strides = has_room ? strides_ + strides_used_ : more_strides_.emplace_back(array.rank).data();
  strides_used_ += has_room ? array.rank : 0;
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
  PyObject* capsule = kept_.emplace_back(kind.framework.attr("export")(object, stream)).ptr();
  if (PyCapsule_IsValid(capsule, "dltensor_versioned") != 0) {
    const auto* managed = static_cast<dlpack::VersionedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    if (managed->version.major != 1) throw ArgumentError("DLPack {} is not supported", managed->version.major);
    argument.tensor = managed->tensor;
    argument.read_only = (managed->flags & (managed->read_only | managed->copied)) != 0;
    return;
  }
  const auto* managed = static_cast<dlpack::ManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  argument.tensor = managed->tensor;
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

void* PythonCaller::current_stream(dlpack::Device device) {
  if (!on_gpu() || stream_) return stream_.value_or(nullptr);
  if (first_ == nullptr || first_->api == nullptr) {
    return PyLong_AsVoidPtr(framework().attr("current_stream")(device.index).ptr());
  }
  void* stream = nullptr;
  if (first_->api->current_stream(device.type, device.index, &stream) != 0) throw nb::python_error();
  return stream;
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

void* PythonCaller::allocate_output(DType type, std::span<const int64_t> shape, std::span<const int64_t> strides,
                                    dlpack::Device device) {
  const nb::object index = on_gpu() ? nb::cast(device.index) : nb::object(nb::none());
  return address_of(outputs_.emplace_back(
      framework().attr("empty")(to_string(type).c_str(), to_tuple(shape), to_tuple(strides), index)));
}

void* PythonCaller::allocate_scratch(size_t bytes, dlpack::Device device) {
  const nb::gil_scoped_acquire gil;
  const nb::object index = on_gpu() ? nb::cast(device.index) : nb::object(nb::none());
  const nb::object stream = chosen_stream();
  return address_of(kept_.emplace_back(framework().attr("scratch")(bytes, index, stream)));
}

nb::object PythonCaller::results() {
  if (first_ != nullptr && first_->protocol == Protocol::capsule) {
    for (nb::object& output : outputs_) output = framework().attr("adopt")(output);
  }
  if (outputs_.size() == 1) return outputs_[0];
  nb::list all;
  for (const nb::object& output : outputs_) all.append(output);
  return all;
}

}  // namespace tw
