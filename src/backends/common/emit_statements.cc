// Names, blocks and control flow.
#include <algorithm>
#include <utility>

#include "backends/common/emitter.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

bool may_change(const Expr& expr) {
  return contains(expr, [](const Expr& part) { return part->op == Op::load || info(part->op).effect != Effect::pure; });
}

}  // namespace

std::string unroll_pragma(const For& loop) {
  if (loop.kind != LoopKind::unrolled && loop.kind != LoopKind::vectorized) return "";
  const int64_t factor = loop.attrs.integer(attr::factor);
  return factor > 0 ? format("#pragma unroll {}", factor) : "#pragma unroll";
}

Emitter::Emitter(const Dialect& dialect, Library& library, PassContext& context, const DeviceKernel& kernel,
                 Names names)
    : dialect_(dialect),
      library_(library),
      context_(context),
      kernel_(kernel),
      names_(std::move(names)),
      known_(kernel.known),
      span_(kernel.span) {}

const Emitter::Place& Emitter::bind(const void* key, std::string_view wanted, Place place) {
  place.name = names_.take(wanted);
  const auto [entry, is_new] = places_.try_emplace(key);
  if (!is_new) hidden_.emplace_back(key, std::move(entry->second));
  return entry->second = std::move(place);
}

const Emitter::Place& Emitter::place_of(const void* key, std::string_view name) const {
  const auto found = places_.find(key);
  if (found == places_.end()) throw InternalError("{}: {} is used where it is not declared", span_, name);
  return found->second;
}

std::string Emitter::declare(const KernelParam& param) {
  if (param.buffer) {
    return format("{}{} {}{}", param.written ? "" : "const ",
                  pointer_type(Scope::global, stored_type(param.buffer->type)), param.exclusive ? "__restrict__ " : "",
                  bind(param.buffer.get(), param.buffer->name, {}).name);
  }
  const bool is_map = param.argument->op == Op::tensor_map;
  return format("{} {}", is_map ? "const __grid_constant__ TensorMap" : type(param.var->type),
                bind(param.var.get(), param.var->text, {.is_data = !param.is_size}).name);
}

void Emitter::bind_indices(const std::array<Expr, 3>& vars, const std::array<std::string_view, 3>& values) {
  for (size_t axis = 0; axis < vars.size(); ++axis) {
    const Expr& var = vars[axis];
    if (!var || !contains_expr(kernel_.kernel.body, [&](const Expr& expr) { return expr == var; })) continue;
    line(format("const {} {} = {};", type(var->type), bind(var.get(), var->text, {}).name, values[axis]));
  }
}

void Emitter::line(std::string_view text) {
  if (context_.options.line_directives && span_ && !text.starts_with("//")) {
    text_ += format("#line {} {}\n", std::max(span_.line, 1), string_literal(*span_.file));
  }
  text_.append(2 * static_cast<size_t>(depth_), ' ').append(text) += '\n';
}

void Emitter::open(std::string_view head) {
  line(std::string(head) + (head.empty() ? "{" : " {"));
  ++depth_;
}

void Emitter::close() {
  --depth_;
  line("}");
}

void Emitter::mark_place(Span span) {
  if (!span) return;
  span_ = span;
  if (span.file == marked_.file && span.line == marked_.line) return;
  marked_ = span;
  line(format("// at {}:{}", comment_text(*span.file), span.line));
}

void Emitter::write(const Block& block) {
  for (const Stmt& stmt : block) {
    try {
      write(stmt);
    } catch (const UserError& error) {
      throw error.located(stmt.span());
    }
    known_.learn(stmt);
  }
}

void Emitter::write_nested(const Stmt& owner, const Block& block) {
  const size_t hidden_before = hidden_.size();
  if (const auto* loop = owner.as<For>()) {
    Expr extent = loop->extent;
    if (may_change(extent)) {
      const Expr value =
          std::exchange(extent, temporaries_.emplace_back(make_var(loop->var->text + "_end", extent->type)));
      write(make_stmt(owner.span(), Let{extent, value}));
    }
    const std::string end = index_code(extent).at(Binding::sum);
    const std::string var = bind(loop->var.get(), loop->var->text, {}).name;
    if (as_int(extent)) counters_.push_back(loop->var);
    if (const std::string hint = dialect_.loop_hint(*loop); !hint.empty()) line(hint);
    // A directive between a pragma and its loop would part them.
    text_.append(2 * static_cast<size_t>(depth_++), ' ');
    text_ += format("for ({} {} = 0; {} < {}; ++{}) {{\n", type(loop->var->type), var, var, end, var);
  }
  // Only now: a loop's extent is computed even where it has no trip, so what holds in its body says nothing of it.
  const Analyzer outer = std::exchange(known_, known_.inside(owner, block));
  write(block);
  for (; hidden_.size() > hidden_before; hidden_.pop_back()) places_[hidden_.back().first] = hidden_.back().second;
  known_ = outer;
}

void Emitter::write_branch(const Stmt& stmt) {
  const If& branch = *stmt.as<If>();
  open(format("if ({})", index_code(branch.condition).text));
  write_nested(stmt, branch.then);
  if (!branch.otherwise.empty()) {
    --depth_;
    open("} else");
    write_nested(stmt, branch.otherwise);
  }
  close();
}

void Emitter::write_call(const Expr& call) {
  switch (call->op) {
    case Op::break_loop: return line("break;");
    case Op::continue_loop: return line("continue;");
    case Op::thread_return: return line("return;");
    default: break;
  }
  // The integer operands of an asynchronous copy say where and how much, as indices do.
  if (const OpInfo& row = info(call->op); row.is_asynchronous() && row.engine != Engine::wgmma)
    return line(index_code(call).text + ';');
  const bool drops_result = call->op == Op::call_extern && !call->type.is_none();
  const std::string statement = text(drops_result ? make_op(call->op, dtype::none, call->args, call->attrs) : call);
  if (!statement.empty()) line(statement + ';');
}

void Emitter::write(const Stmt& stmt) {
  const auto* eval = stmt.as<Eval>();
  if (eval != nullptr && info(eval->call->op).effect == Effect::annotation) return;
  mark_place(stmt.span());
  has_effects_ = false;
  for_each_operand(stmt, [&](const Expr& operand) { has_effects_ = has_effects_ || changes_memory(operand); });

  if (eval != nullptr) {
    write_call(eval->call);
  } else if (const auto* let = stmt.as<Let>()) {
    const std::string value = text(let->value);
    const std::string& name = bind(let->var.get(), let->var->text, {.is_data = is_data(let->value)}).name;
    const std::string declared = type(let->var->type);
    if (let->var->type != dtype::handle) return line(format("const {} {} = {};", declared, name, value));
    line(let->value->op == Op::var ? format("const auto& {} = {};", name, value)
                                   : format("void* const {} = (void*)({});", name, value));
  } else if (const auto* alloc = stmt.as<Alloc>()) {
    write_alloc(*alloc);
  } else if (const auto* store = stmt.as<Store>()) {
    write_store(*store);
  } else if (stmt.as<If>() != nullptr) {
    write_branch(stmt);
  } else if (const auto* loop = stmt.as<For>()) {
    write_nested(stmt, loop->body);
    close();
  } else if (const auto* repeat = stmt.as<While>()) {
    open(format("while ({})", text(repeat->condition)));
    write_nested(stmt, repeat->body);
    close();
  } else {
    throw InternalError("{}: a parallel loop or a kernel is left inside a kernel", stmt.span());
  }
}

}  // namespace tw
