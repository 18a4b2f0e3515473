// Expressions, buffers and functions.
#include <algorithm>

#include "bindings/ir_arguments.h"
#include "builder/builder.h"
#include "builder/index_maps.h"
#include "builder/promotion.h"
#include "builder/scalars.h"
#include "ir/limits.h"
#include "ir/rounding.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "ir/visit.h"
#include "passes/unused_tensors.h"
#include "support/error.h"

namespace tw {
namespace {

template <class Enum>
Enum named(nb::handle source, std::initializer_list<std::string_view> names) {
  const auto name = nb::cast<std::string>(source);
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) throw UserError({}, "\"{}\" is not one of {}", name, join(names));
  return static_cast<Enum>(found - names.begin());
}

void bind_expr(nb::module_& m) {
  nb::class_<Expr>(m, "Expr")
      .def(nb::init<>())
      .def_prop_ro("op", [](const Expr& e) { return to_string(e->op); })
      .def_prop_ro("type", [](const Expr& e) { return to_string(e->type); })
      .def_prop_ro("args", [](const Expr& e) { return e->args; })
      .def_prop_ro("text", [](const Expr& e) { return e->text; })
      .def_prop_ro(
          "buffer", [](const Expr& e) { return e->buffer ? nb::cast(BufferHandle{e->buffer}) : nb::none(); },
          nb::sig("def buffer(self) -> Buffer | typing.Any"))
      .def_prop_ro("callee", [](const Expr& e) { return e->attrs.text(attr::name); })
      .def("with_args", [](const Expr& e, Exprs args) { return with_args(e, std::move(args)); })
      .def_prop_ro("hash", [](const Expr& e) { return e->hash; })
      .def_prop_ro(
          "value",
          [](const Expr& e) -> nb::object {
            if (e->type.is_float()) return nb::float_(e->real);
            return e->type == dtype::u64 ? nb::int_(static_cast<uint64_t>(e->integer)) : nb::int_(e->integer);
          },
          nb::sig("def value(self) -> typing.Any"))
      .def("same", [](const Expr& a, const Expr& b) { return same(a, b); })
      .def("__str__", [](const Expr& e) { return to_string(e); });

  m.def("make_int", [](int64_t value, nb::handle type) { return make_int(value, take<DType>(type)); });
  m.def("make_float", [](double value, nb::handle type) { return make_float(value, take<DType>(type)); });
  m.def("make_var", [](std::string name, nb::handle type) { return make_var(std::move(name), take<DType>(type)); });
  m.def("make_string", make_string);
  m.def("make_op", [](nb::handle op, nb::handle type, Exprs args, nb::handle attrs) {
    return build::operation(take<Op>(op), take<DType>(type), std::move(args), take<Attrs>(attrs));
  });
  m.def("apply", [](nb::handle op, Exprs args, nb::handle attrs) {
    return build::apply(take<Op>(op), std::move(args), take<Attrs>(attrs));
  });
  m.def("cast", [](nb::handle type, const Expr& value) { return build::cast(take<DType>(type), value); });
  m.def("reinterpret", [](nb::handle type, const Expr& value) { return build::reinterpret(take<DType>(type), value); });
  m.def("promoted", [](nb::handle type, const Expr& full) { return build::promoted(take<DType>(type), full); });
  m.def("as_index", [](const Expr& value, const std::string& role) { return build::as_index(value, role); });
  m.def("truth", build::truth);
  m.def("ceildiv", build::ceildiv);
  m.def("vector_of", build::vector_of);
  m.def("extents_of", build::extents_of);
  m.def("tabulate", build::tabulate);
  m.def("largest_float", [](nb::handle type) { return largest_float(take<DType>(type)); });
  m.def("substitute", [](const Exprs& exprs, const Exprs& vars, const Exprs& values) {
    Substitution substitution;
    for (size_t i = 0; i < vars.size(); ++i) substitution[vars[i]] = values.at(i);
    return substitute(exprs, substitution);
  });
}

void bind_buffer(nb::module_& m) {
  nb::class_<BufferHandle>(m, "Buffer")
      .def_prop_ro("name", [](const BufferHandle& b) { return b.buffer->name; })
      .def_prop_ro("type", [](const BufferHandle& b) { return to_string(b.buffer->type); })
      .def_prop_ro("scope", [](const BufferHandle& b) { return to_string(b.buffer->scope); })
      .def_prop_ro("shape", [](const BufferHandle& b) { return b.buffer->shape; })
      .def_prop_ro("strides", [](const BufferHandle& b) { return strides_of(b.buffer); })
      .def("region", [](const BufferHandle& b, Exprs starts, const Exprs& extents) {
        return make_region(b.buffer, std::move(starts), extents);
      });
}

}  // namespace

void from_python(nb::handle source, DType& type) {
  const auto name = nb::cast<std::string>(source);
  const std::optional<DType> parsed = parse_dtype(name);
  if (!parsed) throw UserError({}, "the dtype {} is unsupported", name);
  type = *parsed;
}

void from_python(nb::handle source, Op& op) {
  const std::optional<Op> parsed = parse_op(nb::cast<std::string>(source));
  TW_CHECK(parsed.has_value());
  op = *parsed;
}

void from_python(nb::handle source, Scope& scope) {
  scope = named<Scope>(source, {"global", "shared", "fragment", "local", "tensor"});
}

void from_python(nb::handle source, LoopKind& kind) {
  kind = named<LoopKind>(source, {"serial", "unrolled", "pipelined", "vectorized"});
}

void from_python(nb::handle source, Attrs& attrs) {
  for (const auto [key, value] : nb::cast<nb::dict>(source)) {
    const auto name = nb::cast<std::string>(key);
    // What is off or missing is left out, as it reads the same.
    if (value.is_none() || value.is(Py_False)) continue;
    if (nb::isinstance<nb::str>(value)) {
      attrs.set(Attr::from_literal(name, nb::cast<std::string>(value)));
    } else if (nb::isinstance<nb::list>(value)) {
      attrs.set(Attr::from_literal(name, nb::cast<Ints>(value)));
    } else {
      attrs.set(Attr::from_literal(name, nb::cast<int64_t>(nb::int_(value))));
    }
  }
}

void from_python(nb::handle source, Buffer& buffer) { buffer = nb::cast<const BufferHandle&>(source).buffer; }

void from_python(nb::handle source, std::vector<Param>& params) {
  for (const nb::handle item : source) {
    params.push_back(nb::isinstance<Expr>(item) ? Param{.var = nb::cast<Expr>(item)}
                                                : Param{.buffer = take<Buffer>(item)});
  }
}

void bind_ir(nb::module_& m) {
  bind_expr(m);
  bind_buffer(m);
  m.attr("limits") = nb::dict();
  for (const Limit* limit : limits::all) m.attr("limits")[std::string(limit->name).c_str()] = limit->most;
  m.def("parse_function", [](const std::string& text) { return parse_function(text); });
  nb::class_<Function>(m, "Function")
      .def_ro("name", &Function::name)
      .def_ro("body", &Function::body)
      .def(
          "script", [](const Function& fn, bool spans) { return to_string(fn, {.spans = spans}); },
          nb::arg("spans") = false)
      .def_static("parse", [](const std::string& text) { return parse_function(text); })
      .def_prop_ro("params",
                   [](const Function& fn) {
                     nb::list params;
                     for (const auto& [buffer, var] : fn.params)
                       params.append(buffer ? nb::cast(BufferHandle{buffer}) : nb::cast(var));
                     return params;
                   })
      .def_prop_ro("outputs", [](const Function& fn) { return fn.attrs.integers(attr::outputs); })
      .def("verify", [](const Function& fn) { verify(fn); })
      .def("needed_params", needed_params)
      .def("with_params", with_params)
      .def("renamed", [](Function fn, std::string name) {
        fn.name = std::move(name);
        return fn;
      });
}

}  // namespace tw
