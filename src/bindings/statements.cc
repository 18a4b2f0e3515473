// Statements, for programs that inspect or rewrite a traced function.
#include "bindings/ir_arguments.h"
#include "builder/scalars.h"
#include "ir/verify.h"
#include "ir/visit.h"

namespace tw {
namespace {

constexpr const char* kind_names[] = {"let", "alloc", "store", "eval", "if", "for", "parallel", "while", "kernel"};
static_assert(std::size(kind_names) == std::variant_size_v<decltype(StmtNode::data)>);

Exprs bound_vars(const Stmt& stmt) {
  if (const auto* let = stmt.as<Let>()) return {let->var};
  if (const auto* loop = stmt.as<For>()) return {loop->var};
  if (const auto* loop = stmt.as<Parallel>()) return loop->vars;
  Exprs vars;
  if (const auto* kernel = stmt.as<Kernel>()) {
    vars.assign(kernel->block_vars.begin(), kernel->block_vars.end());
    vars.insert(vars.end(), kernel->thread_vars.begin(), kernel->thread_vars.end());
  }
  return vars;
}

Stmt with_source(const Stmt& stmt, const std::string& source) {
  Kernel kernel = std::get<Kernel>(stmt->data);
  kernel.attrs.set({attr::source, kernel.attrs.text(attr::source) + source + "\n"});
  return make_stmt(stmt.span(), std::move(kernel));
}

void bind_class(nb::module_& m) {
  nb::class_<Stmt>(m, "Stmt")
      .def_prop_ro("kind", [](const Stmt& s) { return kind_names[s->data.index()]; })
      .def_prop_ro("vars", bound_vars)
      .def_prop_ro("loop_kind", [](const Stmt& s) { return static_cast<int>(std::get<For>(s->data).kind); })
      .def_prop_ro("threads",
                   [](const Stmt& s) {
                     const auto& threads = std::get<Kernel>(s->data).threads;
                     return Ints(threads.begin(), threads.end());
                   })
      .def_prop_ro(
          "buffer",
          [](const Stmt& s) {
            return BufferHandle{s.as<Store>() != nullptr ? s.as<Store>()->buffer : std::get<Alloc>(s->data).buffer};
          })
      .def_prop_ro("operands",
                   [](const Stmt& s) {
                     Exprs operands;
                     for_each_operand(s, [&](const Expr& operand) { operands.push_back(operand); });
                     return operands;
                   })
      .def_prop_ro("blocks",
                   [](const Stmt& s) {
                     std::vector<Block> blocks;
                     for_each_block(s, [&](const Block& block) { blocks.push_back(block); });
                     return blocks;
                   })
      .def("rebuilt",
           [](const Stmt& s, const Exprs& operands, const std::vector<Block>& blocks) {
             size_t operand = 0, block = 0;
             return map_blocks(map_operands(s, [&](const Expr&) { return operands.at(operand++); }),
                               [&](const Block&) { return blocks.at(block++); });
           })
      .def("placed_as",
           [](const Stmt& s, const Stmt& other) {
             return Stmt({s->data, other.span()});
           })
      .def("with_source", with_source);
}

}  // namespace

void bind_statements(nb::module_& m) {
  bind_class(m);
  m.def("make_let", [](const Expr& var, const Expr& value) {
    return make_stmt({}, Let{var, build::cast(var->type, value)});
  });
  m.def("make_store", [](const Expr& element, const Expr& value) {
    const DType type = element->type.with_lanes(std::max(element->type.lanes, value->type.lanes));
    return make_stmt({}, Store{element->buffer, element->args, build::cast(type, value)});
  });
  m.def("make_eval", [](const Expr& call) { return has_effects(call) ? Block{make_stmt({}, Eval{call})} : Block{}; });
  m.def("make_if", [](const Expr& condition, Block then, Block otherwise) {
    return make_stmt({}, If{build::truth(condition), std::move(then), std::move(otherwise)});
  });
  m.def("make_while", [](const Expr& condition, Block body) {
    return make_stmt({}, While{build::truth(condition), std::move(body)});
  });
  m.def("make_for", [](const Expr& var, const Expr& extent, nb::handle kind, Block body) {
    return make_stmt({}, For{var, build::cast(var->type, extent), take<LoopKind>(kind), std::move(body)});
  });
  m.def("make_parallel", [](const Expr& var, const Expr& extent, Block body) {
    return make_stmt({}, Parallel{{var}, {build::cast(var->type, extent)}, std::move(body)});
  });
  m.def("make_tensor", [](std::string name, nb::handle type, Exprs shape) {
    for (Expr& extent : shape) extent = build::as_index(extent, "a size");
    return BufferHandle{make_buffer(std::move(name), take<DType>(type), Scope::global, std::move(shape))};
  });
  m.def("make_load", [](nb::handle buffer, Exprs indices) {
    for (Expr& index : indices) index = build::as_index(index, "an index");
    return make_load(take<Buffer>(buffer), std::move(indices));
  });
  m.def("make_function", [](std::string name, const nb::list& params, Block body, nb::handle attrs) {
    const Span span = body.empty() ? Span{} : body.front().span();
    Function fn{std::move(name), take<std::vector<Param>>(params), std::move(body), take<Attrs>(attrs), span};
    verify_given(fn);
    return fn;
  });
}

}  // namespace tw
