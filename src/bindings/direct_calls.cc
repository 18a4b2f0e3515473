// Calls of kernels and of jitted functions, without a Python frame. Two frames cost a quarter of a launch.
//
// Dynamo must find a `__call__` written in Python, which it interprets. The interpreter itself uses the class's
// `tp_call` slot. So the slot is pointed at a native function that does what `__call__` does when nothing is tracing.
// Python resets the slot for a subclass and when `__call__` is assigned, and those calls go through `__call__`.
#include "bindings/lookup.h"

namespace tw {
namespace {

PyObject* interned(const char* name) { return PyUnicode_InternFromString(name); }

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// The attribute to which `__call__` of a kernel and of an adapter pass their arguments.
constexpr char kernel_function[] = "torch_function", adapter_function[] = "func";

// `_native_call` holds the function that the adapter made, and the `call` and `divert` which that uses.
template <const char* Function>
PyObject* call_kernel(PyObject* kernel, PyObject* args, PyObject* keywords) noexcept {
  static PyObject *const function_name = interned(Function), *const native_call = interned("_native_call");
  const nb::object function = nb::steal(PyObject_GetAttr(kernel, function_name));
  const nb::object native = function ? nb::steal(PyObject_GetAttr(kernel, native_call)) : nb::object();
  if (!native) return nullptr;
  PyObject* const* parts = PySequence_Fast_ITEMS(native.ptr());
  const bool has_keywords = keywords != nullptr && PyDict_GET_SIZE(keywords) != 0;
  if (has_keywords || parts[0] != function.ptr()) return PyObject_Call(function.ptr(), args, keywords);
  PyObject* arguments[] = {nullptr, args, Py_None, Py_True, Py_None, parts[2]};  // the callee may use the first
  return PyObject_Vectorcall(parts[1], arguments + 1, 5 | PY_VECTORCALL_ARGUMENTS_OFFSET, nullptr);
}

nb::object item_of(nb::handle owner, PyObject* dict_name, nb::handle key) {
  const nb::object dict = checked(PyObject_GetAttr(owner.ptr(), dict_name));
  PyObject* found = PyDict_GetItemWithError(dict.ptr(), key.ptr());
  if (found == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
  return nb::borrow(found);
}

// The kernel of an earlier call of this form, if what it was traced from is unchanged; else null.
nb::object known_kernel(nb::handle jitted, const nb::tuple& args, nb::handle keywords, size_t passed_on) {
  static PyObject *const forms = interned("_call_form_cache"), *const kernels = interned("_kernel_cache");
  try {
    const nb::object seen = item_of(jitted, forms, call_form(args, keywords, passed_on));
    if (!seen || checked(PyObject_CallNoArgs(PyTuple_GET_ITEM(seen.ptr(), 1))).ptr() != Py_True) return {};
    return item_of(jitted, kernels, PyTuple_GET_ITEM(seen.ptr(), 0));
  } catch (const nb::builtin_exception&) {  // an argument has no quick key
    return {};
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return {};
  }
}

// Dispatcher.__call__. `keywords` is a dict or None.
nb::object call_jitted(nb::handle jitted, const nb::tuple& args, nb::handle keywords) {
  static PyObject *const passed_on_name = interned("_passed_on"), *const mode = interned("mode");
  const auto passed_on = nb::cast<size_t>(checked(PyObject_GetAttr(jitted.ptr(), passed_on_name)));
  nb::object kernel = known_kernel(jitted, args, keywords, passed_on);
  if (!kernel) return jitted.attr("_call_unseen")(args, keywords.is_none() ? nb::dict() : keywords);
  if (PyUnicode_CompareWithASCIIString(checked(PyObject_GetAttr(jitted.ptr(), mode)).ptr(), "lazy") == 0) return kernel;
  const nb::object passed = checked(PyTuple_GetSlice(args.ptr(), 0, static_cast<Py_ssize_t>(passed_on)));
  return checked(PyObject_Call(kernel.ptr(), passed.ptr(), nullptr));
}

PyObject* bound_call_jitted = nullptr;  // which turns C++ exceptions into Python's

PyObject* call_jitted_slot(PyObject* jitted, PyObject* args, PyObject* keywords) noexcept {
  PyObject* arguments[] = {jitted, args, keywords != nullptr ? keywords : Py_None};
  return PyObject_Vectorcall(bound_call_jitted, arguments, 3, nullptr);
}

template <ternaryfunc Slot>
void set_slot(const nb::type_object& type) {
  reinterpret_cast<PyTypeObject*>(type.ptr())->tp_call = Slot;
}

}  // namespace

void bind_direct_calls(nb::module_& m) {
  using namespace nb::literals;
  m.def("call_jitted", call_jitted, "jitted"_a, "args"_a, "keywords"_a.none());
  bound_call_jitted = nb::object(m.attr("call_jitted")).release().ptr();
  m.def("call_kernels_directly", set_slot<call_kernel<kernel_function>>);
  m.def("call_adapters_directly", set_slot<call_kernel<adapter_function>>);
  m.def("call_jitted_directly", set_slot<call_jitted_slot>);
}

}  // namespace tw
