// What a @jit function does on every call: make a key of the arguments, and test that what tracing read is unchanged.
#include "bindings/lookup.h"

#include <algorithm>
#include <bit>
#include <string_view>
#include <vector>

#include "bindings/python_caller.h"

namespace tw {
namespace {

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// A tuple that is filled from the front.
class Row {
 public:
  explicit Row(size_t size) : tuple_(checked(PyTuple_New(static_cast<Py_ssize_t>(size)))) {}
  void add(nb::handle item) { PyTuple_SET_ITEM(tuple_.ptr(), count_++, item.inc_ref().ptr()); }
  nb::object finish() { return std::move(tuple_); }

 private:
  nb::object tuple_;
  Py_ssize_t count_ = 0;
};

// The items of a list, or the keys and values of a dict in turn.
nb::object contents(nb::handle container) {
  if (!PyDict_Check(container.ptr())) return checked(PyList_AsTuple(container.ptr()));
  Row row(2 * PyDict_GET_SIZE(container.ptr()));
  for (const auto [key, value] : nb::borrow<nb::dict>(container)) row.add(key), row.add(value);
  return row.finish();
}

uint64_t bits_of(nb::handle number) { return std::bit_cast<uint64_t>(PyFloat_AsDouble(number.ptr())); }

// ---- Keys ----

// Makes hashable stand-ins that are equal only for arguments which trace alike. Python's own == will not do: it takes
// 1, 1.0 and True for one, and 0.0 and -0.0; and a key that holds a mutable object changes with it.
class Freezer {
 public:
  // Tensors are appended to `tensors`, and count by their type. With no list, a tensor is a TypeError.
  explicit Freezer(nb::handle tensors = {}) : tensors_(tensors) {}

  nb::object key(nb::handle value) {
    nb::object result = freeze(value);
    if (!result) throw nb::type_error("unhashable argument");
    return result;
  }

 private:
  // Null if the value has an unhashable part.
  nb::object freeze(nb::handle value) {
    PyObject* raw = value.ptr();
    if (PyLong_CheckExact(raw) || PyUnicode_CheckExact(raw) || value.is_none()) return nb::borrow(value);
    if (PyLong_Check(raw) || PyUnicode_Check(raw)) return nb::make_tuple(value.type(), value);
    if (PyFloat_Check(raw) || std::string_view(Py_TYPE(raw)->tp_name).starts_with("numpy.float")) {
      return nb::make_tuple(value.type(), bits_of(value));
    }
    if (PyTuple_Check(raw)) return freeze_all(value.type(), value);
    if (PyList_Check(raw) || PyDict_Check(raw)) return freeze_all(value.type(), contents(value));
    if (!PyAnySet_Check(raw)) return freeze_object(value);
    const nb::object items = freeze_all(value.type(), checked(PySequence_Tuple(raw)));
    return items ? checked(PyFrozenSet_New(items.ptr())) : items;
  }

  nb::object freeze_all(nb::handle head, nb::handle items) {
    constexpr int max_depth = 64;  // a list may hold itself
    if (depth_ == max_depth) return {};
    Row row(1 + PyTuple_GET_SIZE(items.ptr()));
    row.add(head);
    for (const nb::handle item : nb::borrow<nb::tuple>(items)) {
      ++depth_;
      const nb::object frozen = freeze(item);
      --depth_;
      if (!frozen) return {};
      row.add(frozen);
    }
    return row.finish();
  }

  // An object that compares by identity is its own key, and guards watch its attributes. Of equal objects the guards
  // would watch only the first, so their attributes are part of the key.
  nb::object freeze_object(nb::handle value) {
    static PyObject* const dlpack = PyUnicode_InternFromString("__dlpack__");
    static PyObject* const equals = PyUnicode_InternFromString("__eq__");
    static PyObject* const dataclass_fields = PyUnicode_InternFromString("__dataclass_fields__");
    PyTypeObject* type = Py_TYPE(value.ptr());
    if (_PyType_Lookup(type, dlpack) != nullptr) {
      if (!tensors_) throw nb::type_error("a compile-time tensor has no quick key");
      nb::borrow<nb::list>(tensors_).append(value);
      return nb::borrow(value.type());
    }
    if (_PyType_Lookup(type, equals) == _PyType_Lookup(&PyBaseObject_Type, equals)) return nb::borrow(value);
    const auto earlier = std::ranges::find(objects_, value.ptr());
    if (earlier != objects_.end()) return nb::make_tuple(nb::ellipsis(), earlier - objects_.begin());

    const nb::handle fields = _PyType_Lookup(type, dataclass_fields);
    nb::object attributes;
    if (type->tp_dictoffset != 0 && !PyType_Check(value.ptr())) {
      objects_.push_back(value.ptr());
      attributes = freeze_all(value.type(), contents(checked(PyObject_GenericGetDict(value.ptr(), nullptr))));
    } else if (fields) {
      nb::list values;
      for (const nb::handle name : fields) values.append(nb::getattr(value, name, nb::none()));
      attributes = freeze_all(value.type(), nb::tuple(values));
    }
    if (fields && attributes) return attributes;
    if (PyObject_Hash(value.ptr()) != -1) return nb::make_tuple(attributes ? attributes : value.type(), value);
    if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
    PyErr_Clear();
    return {};
  }

  nb::handle tensors_;
  std::vector<PyObject*> objects_;  // those whose attributes were visited, since they may refer to each other
  int depth_ = 0;
};

// ---- Guards: lists of [kind, owner, key, expected value]. tilelang/jit/reads/guard.py makes them. ----

enum class Kind : uint8_t { global, item, cell, attribute, contents, result };

// What is at a place now; `missing` if nothing is.
nb::object read(Kind kind, nb::handle owner, nb::handle key, nb::handle missing) {
  if (kind == Kind::contents) return contents(owner);
  PyObject* found = nullptr;
  if (kind == Kind::cell) {
    found = Py_XNewRef(PyCell_GET(owner.ptr()));
  } else if (kind == Kind::attribute) {
    found = PyObject_GetAttr(owner.ptr(), key.ptr());
  } else if (kind == Kind::result) {
    found = key.is_none() ? PyObject_CallNoArgs(owner.ptr()) : PyObject_CallOneArg(owner.ptr(), key.ptr());
  } else {
    found = Py_XNewRef(PyDict_GetItemWithError(owner.ptr(), key.ptr()));
  }
  if (found != nullptr) return nb::steal(found);
  if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  return nb::borrow(missing);
}

// Whether tracing could not tell the two apart. An expected value of the class `matcher` is called, and decides.
bool is_same(nb::handle expected, nb::handle actual, nb::handle matcher) {
  if (expected.is(actual)) return true;
  if (expected.type().is(matcher)) return expected(actual).ptr() == Py_True;
  if (!expected.type().is(actual.type())) return false;
  PyObject* raw = expected.ptr();
  if (PyFloat_Check(raw)) return bits_of(expected) == bits_of(actual);
  if (PyTuple_CheckExact(raw)) {
    const Py_ssize_t size = PyTuple_GET_SIZE(raw);
    if (size != PyTuple_GET_SIZE(actual.ptr())) return false;
    for (Py_ssize_t i = 0; i < size; ++i) {
      if (!is_same(PyTuple_GET_ITEM(raw, i), PyTuple_GET_ITEM(actual.ptr(), i), matcher)) return false;
    }
    return true;
  }
  const bool is_value =
      PyLong_Check(raw) || PyUnicode_Check(raw) || PyBytes_Check(raw) || PyMethod_Check(raw) || PyCFunction_Check(raw);
  return is_value && expected.equal(actual);
}

// Python code that runs meanwhile may replace the list's items, so a guard's fields are held while it is tested.
bool unchanged(const nb::list& guards, nb::handle missing, nb::handle matcher) {
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(guards.ptr()); ++i) {
    PyObject* const* fields = PySequence_Fast_ITEMS(PyList_GET_ITEM(guards.ptr(), i));
    const auto kind = static_cast<Kind>(PyLong_AsLong(fields[0]));
    if (kind == Kind::global || kind == Kind::cell) {  // the usual case, which runs no Python code
      PyObject* found = kind == Kind::cell ? PyCell_GET(fields[1]) : PyDict_GetItemWithError(fields[1], fields[2]);
      if ((found != nullptr ? found : missing.ptr()) == fields[3]) continue;
    }
    const nb::object owner = nb::borrow(fields[1]), key = nb::borrow(fields[2]), expected = nb::borrow(fields[3]);
    const nb::object actual = read(kind, owner, key, missing);
    if (!is_same(expected, actual, matcher)) return false;
  }
  return true;
}

}  // namespace

nb::object call_form(const nb::tuple& args, nb::handle keywords, size_t passed_on) {
  Freezer freezer;
  const size_t named = keywords.is_none() ? 0 : nb::len(keywords);
  Row form(1 + args.size() + std::min(passed_on, args.size()) + 2 * named);
  form.add(nb::int_(args.size()));
  size_t position = 0;
  for (const nb::handle value : args) {
    if (position++ < passed_on) {
      form.add(value.type());
      form.add(sizes_of(value));
    } else {
      form.add(freezer.key(value));
    }
  }
  if (named == 0) return form.finish();
  for (const auto [name, value] : nb::borrow<nb::dict>(keywords)) form.add(name), form.add(freezer.key(value));
  return form.finish();
}

void bind_lookup(nb::module_& m) {
  using namespace nb::literals;
  m.def("call_form", call_form);
  m.def(
      "static_key", [](nb::handle value, const nb::list& tensors) { return Freezer(tensors).key(value); },
      "value"_a.none(), "tensors"_a);
  m.def(
      "read_place",
      [](int kind, nb::handle owner, nb::handle key, nb::handle missing) {
        return read(static_cast<Kind>(kind), owner, key, missing);
      },
      "kind"_a, "owner"_a, "key"_a.none(), "missing"_a);
  m.def("unchanged", unchanged);
}

}  // namespace tw
