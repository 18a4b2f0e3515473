#include "layout/inferred.h"

#include "arith/analyzer.h"
#include "ir/visit.h"
#include "support/format.h"

namespace tw {
namespace {

InferredLayout as_formulas(const std::string& name, const Fragment& layout) {
  Analyzer known;
  Exprs vars;
  for (const int64_t size : layout.shape) {
    known.bind_range(vars.emplace_back(make_var(format("i{}", vars.size()))), make_int(size));
  }
  const Expr slot = layout.slot(vars), replica = make_var("replica");
  known.bind_range(replica, make_int(layout.copies()));

  Expr thread = make_int(layout.first_thread);
  int64_t unit = 1, copies = 1;
  for (const Digit& digit : layout.thread) {
    const bool replicates = digit.axis == Digit::replicates;
    thread = thread + (replicates ? replica / copies : vars[digit.axis] / digit.stride) % digit.extent * unit;
    unit *= digit.extent;
    if (replicates) copies *= digit.extent;
  }
  vars.push_back(replica);
  return {name, layout.shape, layout.copies(), layout.registers(), vars, known.simplify(thread), known.simplify(slot)};
}

}  // namespace

std::vector<InferredLayout> inferred_layouts(const Function& fn) {
  std::vector<InferredLayout> result;
  walk(fn.body, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || alloc->buffer->scope != Scope::fragment || !alloc->attrs.has(attr::layout)) return;
    result.push_back(as_formulas(alloc->buffer->name, alloc->attrs.fragment(attr::layout)));
  });
  return result;
}

std::string describe(const std::string& name, const Fragment& layout) {
  return format("{} has {} element{} in each of threads {} to {}{}", name, layout.registers(),
                layout.registers() == 1 ? "" : "s", layout.threads().first, layout.threads().end() - 1,
                layout.copies() > 1 ? format("; {} threads hold a copy of each", layout.copies()) : "");
}

}  // namespace tw
