// How the IR's small types cross into Python: names for enums and dtypes, a dict for attributes.
#pragma once

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "ir/stmt.h"

namespace tw {

// A Buffer is a shared_ptr, which nanobind would give a deleter that takes the GIL.
struct BufferHandle {
  Buffer buffer;
};

// Each throws a UserError for a name that it does not know.
void from_python(nb::handle source, DType& type);
void from_python(nb::handle source, Op& op);
void from_python(nb::handle source, Scope& scope);
void from_python(nb::handle source, LoopKind& kind);
void from_python(nb::handle source, Attrs& attrs);
void from_python(nb::handle source, Buffer& buffer);
void from_python(nb::handle source, std::vector<Param>& params);

// An argument converted by from_python.
template <class T>
T take(nb::handle source) {
  T value{};
  from_python(source, value);
  return value;
}

}  // namespace tw
