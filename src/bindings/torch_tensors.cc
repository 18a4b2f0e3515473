#include "bindings/torch_tensors.h"

#include <algorithm>
#include <vector>

#include "runtime/call.h"

namespace tw::torch {
namespace {

// A function of no argument or of one. These run for each tensor of each launch, so they go by the shortest way.
class Callable {
 public:
  Callable(nb::handle function) : function_(function.ptr()), entry_(PyVectorcall_Function(function_)) {
    if (entry_ == nullptr) entry_ = PyObject_Vectorcall;
  }

  nb::object operator()(PyObject* argument = nullptr) const {
    PyObject* answer = entry_(function_, &argument, argument != nullptr ? 1 : 0, nullptr);
    if (answer == nullptr) nb::raise_python_error();
    return nb::steal(answer);
  }

 private:
  PyObject* function_;
  vectorcallfunc entry_;
};

// tilelang.utils.frameworks.torch_functions has the same names.
struct Functions {
  Callable is_neg, is_conj, numel, storage_offset, increment_versions, dispatch_modes, has_pre_dispatch_mode,
      is_tracing, has_function_mode, is_deterministic, hooks_off;
  nb::handle mode_flags, any_mode_flag;
};

// Guarded by the GIL. A static's own guard would deadlock with it.
const Functions* known = nullptr;

const Functions& find_functions() {
  const nb::object all = nb::module_::import_("tilelang.utils.frameworks").attr("torch_functions")();
  const auto get = [&](const char* name) { return nb::object(all[name]).release(); };
  known = new Functions{get("is_neg"),
                        get("is_conj"),
                        get("numel"),
                        get("storage_offset"),
                        get("increment_versions"),
                        get("dispatch_modes"),
                        get("has_pre_dispatch_mode"),
                        get("is_tracing"),
                        get("has_function_mode"),
                        get("is_deterministic"),
                        get("hooks_off"),
                        get("mode_flags"),
                        get("any_mode_flag")};
  return *known;
}

const Functions& functions() { return known != nullptr ? *known : find_functions(); }

bool is_imported() {
  static PyObject* const module = PyUnicode_InternFromString("torch.utils._python_dispatch");
  return known != nullptr || PyDict_GetItem(PyImport_GetModuleDict(), module) != nullptr;
}

bool is_true(const nb::object& answer) { return answer.ptr() == Py_True; }

struct Allocator {
  DType type;
  bool on_gpu;
  nb::handle empty_strided, dtype;
  Callable current_gpu;
};

Allocator allocator_of(DType type, bool on_gpu) {
  static auto& allocators = *new std::vector<Allocator>;
  for (const Allocator& allocator : allocators) {
    if (allocator.type == type && allocator.on_gpu == on_gpu) return allocator;
  }
  const nb::object found =
      nb::module_::import_("tilelang.utils.frameworks").attr("torch_allocator")(to_string(type).c_str(), on_gpu);
  const auto get = [&](int index) { return nb::object(found[index]).release(); };
  return allocators.emplace_back(Allocator{type, on_gpu, get(0), get(1), get(2)});
}

}  // namespace

bool is_tracing(nb::handle tensor) {
  // The tracer gives sizes as tensors, and drops those that nothing uses from its graph.
  if (tensor) return !PyLong_CheckExact(functions().numel(tensor.ptr()).ptr());
  return is_imported() && is_true(functions().is_tracing());
}

bool has_dispatch_mode() {
  if (!is_imported()) return false;
  const Functions& torch = functions();
  if (PyLong_AsLong(torch.dispatch_modes().ptr()) > 0) return true;
  // The flag is for all threads, and spares most calls the slower question.
  return PyDict_GetItem(torch.mode_flags.ptr(), torch.any_mode_flag.ptr()) != Py_False &&
         is_true(torch.has_pre_dispatch_mode());
}

HooksOff::HooksOff(bool for_subclass) {
  if (!for_subclass && !is_true(functions().has_function_mode())) return;
  scope_ = functions().hooks_off();
  scope_.attr("__enter__")();
}

HooksOff::~HooksOff() {
  if (!scope_) return;
  const nb::error_scope pending;
  Py_XDECREF(PyObject_CallMethod(scope_.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None));
}

bool has_lazy_sign(nb::handle tensor, const dlpack::Tensor& view) {
  return is_true(functions().is_neg(tensor.ptr())) ||
         (view.type.code == dlpack::Code::complex && is_true(functions().is_conj(tensor.ptr())));
}

bool lacks_memory(nb::handle tensor, const dlpack::Tensor& view) {
  // No storage is this long, and most memory lies above it.
  constexpr uint64_t largest_offset = uint64_t{1} << 42;
  const uint64_t address = reinterpret_cast<uintptr_t>(view.data) + view.byte_offset;
  if (address > largest_offset || std::count(view.shape, view.shape + view.rank, 0) != 0) return false;
  const auto offset = nb::cast<uint64_t>(functions().storage_offset(tensor.ptr()));
  return address == 0 || address == offset * view.type.bits * view.type.lanes / 8;
}

bool was_freed(nb::handle tensor) {
  return nb::cast<size_t>(tensor.attr("untyped_storage")().attr("nbytes")()) == 0 &&
         nb::cast<size_t>(tensor.attr("numel")()) != 0;
}

nb::object empty(DType type, std::span<const int64_t> shape, std::span<const int64_t> strides, dlpack::Device device) {
  const bool on_gpu = device.type != dlpack::DeviceType::cpu;
  const Allocator allocator = allocator_of(type, on_gpu);
  if (is_true(functions().is_deterministic())) return {};
  if (on_gpu && PyLong_AsLong(allocator.current_gpu().ptr()) != device.index) return {};
  runtime::ShortArray<int64_t, 16> dense(shape.size());
  uint64_t step = 1;  // torch refuses a size that overflows
  for (size_t axis = shape.size(); axis-- > 0; step *= std::max<int64_t>(shape[axis], 1))
    dense[axis] = static_cast<int64_t>(step);
  return allocator.empty_strided(to_tuple(shape), to_tuple(strides.empty() ? dense.span() : strides), allocator.dtype);
}

void bump_versions(std::span<PyObject* const> tensors) {
  const nb::object all = nb::steal(PyTuple_New(std::ssize(tensors)));
  if (!all) throw nb::python_error();
  for (Py_ssize_t i = 0; i < std::ssize(tensors); ++i) PyTuple_SET_ITEM(all.ptr(), i, Py_NewRef(tensors[i]));
  functions().increment_versions(all.ptr());
}

}  // namespace tw::torch
