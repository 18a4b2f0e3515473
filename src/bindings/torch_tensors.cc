#include "bindings/torch_tensors.h"

#include <algorithm>

namespace tw::torch {
namespace {

// tilelang.utils.frameworks.torch_functions has the same names.
struct Functions {
  nb::handle is_neg, is_conj, storage_offset, increment_versions, dispatch_modes, has_pre_dispatch_mode, is_tracing,
      has_function_mode, hooks_off, mode_flags, any_mode_flag;
};

// Guarded by the GIL. A static's own guard would deadlock with it.
const Functions* known = nullptr;

const Functions& functions() {
  if (known != nullptr) return *known;
  const nb::object all = nb::module_::import_("tilelang.utils.frameworks").attr("torch_functions")();
  const auto get = [&](const char* name) { return nb::object(all[name]).release(); };
  known = new Functions{get("is_neg"),         get("is_conj"),
                        get("storage_offset"), get("increment_versions"),
                        get("dispatch_modes"), get("has_pre_dispatch_mode"),
                        get("is_tracing"),     get("has_function_mode"),
                        get("hooks_off"),      get("mode_flags"),
                        get("any_mode_flag")};
  return *known;
}

// Without nanobind's conversions, as these run for each tensor of each launch.
nb::object ask(nb::handle function, PyObject* argument = nullptr) {
  PyObject* answer = PyObject_Vectorcall(function.ptr(), &argument, argument != nullptr ? 1 : 0, nullptr);
  if (answer == nullptr) throw nb::python_error();
  return nb::steal(answer);
}

bool is_true(const nb::object& answer) { return answer.ptr() == Py_True; }

}  // namespace

bool has_dispatch_mode() {
  static PyObject* const module = PyUnicode_InternFromString("torch.utils._python_dispatch");
  if (known == nullptr && PyDict_GetItem(PyImport_GetModuleDict(), module) == nullptr) return false;
  const Functions& torch = functions();
  if (PyLong_AsLong(ask(torch.dispatch_modes).ptr()) > 0 || is_true(ask(torch.is_tracing))) return true;
  // The flag is for all threads, and spares most calls the slower question.
  return PyDict_GetItem(torch.mode_flags.ptr(), torch.any_mode_flag.ptr()) != Py_False &&
         is_true(ask(torch.has_pre_dispatch_mode));
}

HooksOff::HooksOff(bool for_subclass) {
  if (!for_subclass && !is_true(ask(functions().has_function_mode))) return;
  scope_ = ask(functions().hooks_off);
  scope_.attr("__enter__")();
}

HooksOff::~HooksOff() {
  if (!scope_) return;
  const nb::error_scope pending;
  Py_XDECREF(PyObject_CallMethod(scope_.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None));
}

bool has_lazy_sign(nb::handle tensor, const dlpack::Tensor& view) {
  return is_true(ask(functions().is_neg, tensor.ptr())) ||
         (view.type.code == dlpack::Code::complex && is_true(ask(functions().is_conj, tensor.ptr())));
}

bool lacks_memory(nb::handle tensor, const dlpack::Tensor& view) {
  // No storage is this long, and most memory lies above it.
  constexpr uint64_t largest_offset = uint64_t{1} << 42;
  const uint64_t address = reinterpret_cast<uintptr_t>(view.data) + view.byte_offset;
  if (address > largest_offset || std::count(view.shape, view.shape + view.rank, 0) != 0) return false;
  const auto offset = nb::cast<uint64_t>(ask(functions().storage_offset, tensor.ptr()));
  return address == 0 || address == offset * view.type.bits * view.type.lanes / 8;
}

bool was_freed(nb::handle tensor) {
  return nb::cast<size_t>(tensor.attr("untyped_storage")().attr("nbytes")()) == 0 &&
         nb::cast<size_t>(tensor.attr("numel")()) != 0;
}

void bump_versions(std::span<PyObject* const> tensors) {
  const nb::object all = nb::steal(PyTuple_New(std::ssize(tensors)));
  if (!all) throw nb::python_error();
  for (Py_ssize_t i = 0; i < std::ssize(tensors); ++i) PyTuple_SET_ITEM(all.ptr(), i, Py_NewRef(tensors[i]));
  ask(functions().increment_versions, all.ptr());
}

}  // namespace tw::torch
