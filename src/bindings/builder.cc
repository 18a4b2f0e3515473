// The builder, which the tracer in tilelang/language drives.
#include "builder/builder.h"

#include <nanobind/stl/optional.h>

#include "bindings/ir_arguments.h"
#include "builder/tiles.h"

namespace tw {
namespace {

using build::Builder;
using nb::handle;
using Names = std::vector<std::string>;

void bind_memory(nb::class_<Builder>& c) {
  c.def("declare_tensor", [](Builder& b, std::string name, handle type, Exprs shape, Exprs strides) {
    const Buffer buffer = std::make_shared<const BufferNode>(BufferNode{
        std::move(name), take<DType>(type), Scope::global, std::move(shape), std::move(strides), {}, b.span()});
    b.declare({.buffer = buffer});
    return BufferHandle{buffer};
  });
  c.def("alloc", [](Builder& b, std::string name, handle type, handle scope, const Exprs& shape, handle attrs) {
    return BufferHandle{b.alloc(std::move(name), take<DType>(type), take<Scope>(scope), shape, take<Attrs>(attrs))};
  });
  c.def("view", [](Builder& b, std::string name, handle source, handle type, const Exprs& shape) {
    return BufferHandle{b.view(std::move(name), take<Buffer>(source), take<DType>(type), shape)};
  });
  c.def("tensor_at", [](Builder& b, std::string name, const Expr& pointer, handle type, handle scope,
                        const Exprs& shape, const Exprs& strides) {
    return BufferHandle{b.tensor_at(std::move(name), pointer, take<DType>(type), take<Scope>(scope), shape, strides)};
  });
  c.def("load", [](Builder& b, handle buffer, const Exprs& indices) { return b.load(take<Buffer>(buffer), indices); });
  c.def("slice", [](Builder& b, handle buffer, const Exprs& starts, const Exprs& stops) {
    return b.slice(take<Buffer>(buffer), starts, stops);
  });
  c.def("store", &Builder::store);
  c.def("alloc_reducer",
        [](Builder& b, const std::string& name, handle type, const Exprs& shape, const std::string& kind) {
          return BufferHandle{b.alloc_reducer(name, take<DType>(type), shape, kind)};
        });
  c.def("init_reducer",
        [](Builder& b, handle buffer, const Expr& init) { b.init_reducer(take<Buffer>(buffer), init); });
  c.def("update_reducer", &Builder::update_reducer);
  c.def("finalize_reducer",
        [](Builder& b, handle buffer, handle dst) { b.finalize_reducer(take<Buffer>(buffer), take<Buffer>(dst)); });
}

void bind_control(nb::class_<Builder>& c) {
  c.def("open_if", &Builder::open_if);
  c.def("open_else", &Builder::open_else);
  c.def("keeps_side", &Builder::keeps_side);
  c.def("open_for",
        [](Builder& b, const std::string& name, const Expr& start, const Expr& stop, const Expr& step, handle kind,
           handle attrs) { return b.open_for(name, start, stop, step, take<LoopKind>(kind), take<Attrs>(attrs)); });
  c.def("open_parallel", [](Builder& b, const Names& names, const Exprs& extents, const Expr& map, handle attrs) {
    return b.open_parallel(names, extents, map, take<Attrs>(attrs));
  });
  c.def("open_while", &Builder::open_while);
  c.def("test_while", &Builder::test_while);
  c.def("open_kernel", [](Builder& b, const Names& names, const Exprs& grid, const Ints& threads) {
    Exprs vars = b.open_kernel(names, grid, {threads.at(0), threads.at(1), threads.at(2)});
    vars.insert(vars.end(), b.kernel().thread_vars.begin(), b.kernel().thread_vars.end());
    return vars;
  });
  c.def("resize_axis", &Builder::resize_axis);
  c.def("close", &Builder::close);
  c.def("close_choice", &Builder::close_choice);
  c.def("set_kernel_attrs", [](Builder& b, handle attrs) { b.set_kernel_attrs(take<Attrs>(attrs)); });
  c.def("import_source", &Builder::import_source);
}

void bind_tiles(nb::class_<Builder>& c) {
  c.def("copy", [](Builder& b, handle op, const Expr& src, const Expr& dst, const Exprs& more, handle attrs) {
    build::copy(b, take<Op>(op), src, dst, more, take<Attrs>(attrs));
  });
  c.def("check_same_shape",
        [](Builder& b, handle src, handle dst) { build::check_same_shape(b, take<Buffer>(src), take<Buffer>(dst)); });
  c.def("transpose", build::transpose);
  c.def("fill", build::fill);
  c.def("gemm", [](Builder& b, const Exprs& x, handle attrs) {
    build::gemm(b, x.at(0), x.at(1), x.at(2), x.at(3), x.at(4), take<Attrs>(attrs), {x.begin() + 5, x.end()});
  });
  for (const auto& [name, op] :
       {std::pair("atomic_tile", &build::atomic_tile), {"reduce", build::reduce}, {"scan", build::scan}}) {
    c.def(name, [op = op](Builder& b, const Expr& x, const Expr& y, handle attrs) { op(b, x, y, take<Attrs>(attrs)); });
  }
}

}  // namespace

void bind_builder(nb::module_& m) {
  nb::class_<Builder> c(m, "Builder");
  c.def(nb::init<>());
  c.def("at", [](Builder& b, const std::string& file, int line, int column) { b.at(Span::at(file, line, column)); });
  c.def("finish", [](Builder& b, std::string name, const nb::list& items, handle attrs) {
    return b.finish(std::move(name), take<std::vector<Param>>(items), take<Attrs>(attrs));
  });
  c.def("let", &Builder::let);
  c.def("define", &Builder::define);
  c.def("assume", &Builder::assume);
  c.def("snapshot", &Builder::snapshot);
  c.def("once", &Builder::once);
  c.def("mark", &Builder::mark);
  c.def("as_of", &Builder::as_of);
  c.def("changes", &Builder::changes);
  c.def("progress", &Builder::progress);
  c.def("fix_indices", &Builder::fix_indices);
  c.def("simplify", &Builder::simplify);
  c.def("evaluate", &Builder::evaluate);
  bind_memory(c);
  bind_control(c);
  bind_tiles(c);
}

}  // namespace tw
