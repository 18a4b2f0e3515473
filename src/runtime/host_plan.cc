#include "runtime/host_plan.h"

#include <algorithm>
#include <unordered_set>

#include "ir/text.h"
#include "ir/visit.h"
#include "runtime/formula.h"
#include "support/error.h"

namespace tw::runtime {
namespace {

using Kind = HostStep::Kind;
using Steps = std::vector<HostStep>;

Expr wide(const Expr& value) { return make_cast(dtype::i64, value); }

// The host function may come from a library on disk, so what is wrong with it need not be our bug.
void require(bool condition, std::string_view fault) {
  if (!condition) throw UserError({}, "the host function is damaged: {}", fault);
}

Dim3 dimensions(const Ints& values) {
  Dim3 result{1, 1, 1};
  require(values.size() <= result.size(), "a launch has more than three axes");
  for (size_t axis = 0; axis < values.size(); ++axis) result.at(axis) = values[axis];
  return result;
}

TensorMapElement map_element(const std::string& name) {
  using enum TensorMapElement;
  const std::optional<DType> type = parse_dtype(name);
  require(type && type->bytes() <= 8, "a tensor map has no element type");
  if (*type == dtype::e2m1_padded) return u4_padded;
  constexpr std::pair<DType, TensorMapElement> summable[] = {
      {dtype::f16, f16}, {dtype::bf16, bf16}, {dtype::f32, f32}, {dtype::tf32, f32}, {dtype::i32, i32}};
  for (const auto& [known, element] : summable) {
    if (known == *type) return element;
  }
  return type->bytes() == 1 ? u8 : type->bytes() == 2 ? u16 : type->bytes() == 4 ? u32 : u64;
}

HostStep assign(const Expr& var, const Expr& value) { return {.kind = Kind::assign, .var = var, .value = value}; }

HostStep leave_unless(const Expr& condition) {
  return {.kind = Kind::branch, .value = logical_not(condition), .body = {{.kind = Kind::leave}}};
}

class Planner {
 public:
  Planner(const Function& host, const std::vector<std::string>& kernel_names) : inputs_(host), names_(kernel_names) {
    plan.inputs = inputs_.vars();
    add(host.body, plan.steps);
    for (const Expr& input : plan.inputs) plan.input_is_used.push_back(used_.contains(input));
  }

  HostPlan plan;

 private:
  void add(const Block& block, Steps& steps) {
    for (const Stmt& stmt : block) {
      try {
        std::visit([&](const auto& node) { add(node, stmt.span(), steps); }, stmt->data);
      } catch (const UserError& error) {
        throw error.located(stmt.span());
      }
    }
  }

  void add(const Let& let, Span /*span*/, Steps& steps) {
    if (let.value->op == Op::tensor_map) {
      maps_[let.var] = let.value;
    } else {
      steps.push_back(assign(let.var, scalar(let.value)));
    }
  }

  void add(const Alloc& alloc, Span /*span*/, Steps& steps) {
    const Buffer& buffer = alloc.buffer;
    if (buffer->base) return;
    if (buffer->scope != Scope::global) {
      if (size_bytes(buffer) != buffer->type.bytes()) refuse("the tile " + buffer->name);
      const Expr var = variables_[buffer.get()] = make_var(buffer->name, buffer->type);
      return steps.push_back(assign(var, make_constant(0, var->type)));
    }
    // A tensor over a pointer uses the pointer only if the tensor is used.
    if (alloc.pointer) return inputs_.add_buffer(buffer, inputs_.resolve(alloc.pointer));
    const Expr address = make_var(buffer->name, dtype::handle);
    inputs_.add_buffer(buffer, address);
    steps.push_back({.kind = Kind::scratch,
                     .var = address,
                     .value = scalar(span_bytes(buffer)),
                     .text = buffer->name,
                     .element_bits = buffer->type.total_bits()});
  }

  void add(const Store& store, Span /*span*/, Steps& steps) {
    steps.push_back(assign(variable(store.buffer), scalar(store.value)));
  }

  void add(const If& branch, Span /*span*/, Steps& steps) {
    HostStep step{.kind = Kind::branch, .value = scalar(branch.condition)};
    add(branch.then, step.body);
    add(branch.otherwise, step.otherwise);
    steps.push_back(std::move(step));
  }

  // The counter advances at the top, so that `repeat` needs no special case.
  void add(const For& loop, Span /*span*/, Steps& steps) {
    const Expr end = make_var(loop.var->text + "_end", loop.extent->type);
    steps.push_back(assign(end, scalar(loop.extent)));
    steps.push_back(assign(loop.var, make_int(-1, loop.var->type)));
    HostStep step{.kind = Kind::loop, .body = {assign(loop.var, loop.var + 1), leave_unless(less(loop.var, end))}};
    add(loop.body, step.body);
    steps.push_back(std::move(step));
  }

  void add(const While& loop, Span /*span*/, Steps& steps) {
    HostStep step{.kind = Kind::loop, .body = {leave_unless(scalar(loop.condition))}};
    add(loop.body, step.body);
    steps.push_back(std::move(step));
  }

  static void add(const Parallel& /*loop*/, Span /*span*/, Steps& /*steps*/) { refuse("T.Parallel"); }
  static void add(const Kernel& /*kernel*/, Span /*span*/, Steps& /*steps*/) {
    require(false, "a kernel stands in it");
  }

  void add(const Eval& eval, Span span, Steps& steps) {
    const Expr& call = eval.call;
    if (call->op == Op::launch) return steps.push_back(launch(call));
    if (call->op == Op::break_loop) return steps.push_back({.kind = Kind::leave});
    if (call->op == Op::continue_loop) return steps.push_back({.kind = Kind::repeat});
    if (call->op == Op::check || call->op == Op::assume) {
      std::string text = call->attrs.text(attr::message);
      if (text.empty()) text = format("the arguments break the condition {}", call->args[0]);
      if (span) text += format(" (at {})", span);
      return steps.push_back({.kind = Kind::check, .value = scalar(call->args[0]), .text = text});
    }
    const Effect effect = info(call->op).effect;
    if (effect != Effect::annotation && effect != Effect::pure) refuse(to_string(call->op));
  }

  HostStep launch(const Expr& call) {
    const Attrs& attrs = call->attrs;
    const auto name = std::ranges::find(names_, attrs.text(attr::name));
    require(name != names_.end(), "it launches an unknown kernel");
    HostStep step{.kind = Kind::launch, .text = *name};
    step.launch = {.kernel = static_cast<int>(name - names_.begin()),
                   .block = dimensions(attrs.integers(attr::threads)),
                   .cluster = dimensions(attrs.integers(attr::cluster)),
                   .shared_bytes = static_cast<uint32_t>(attrs.integer(attr::shared_bytes)),
                   .cooperative = attrs.flag(attr::cooperative),
                   .programmatic = attrs.flag(attr::programmatic),
                   .follows_pointers = attrs.flag(attr::follows_pointers)};
    for (size_t i = 0; i < 3; ++i) step.grid.at(i) = scalar(call->args[i]);
    const size_t end = call->args.size() - (attrs.flag(attr::ends_with_shared_bytes) ? 1 : 0);
    if (end < call->args.size()) step.value = scalar(call->args[end]);
    for (size_t i = 3; i < end; ++i) step.arguments.push_back(argument(substitute(call->args[i], maps_)));
    return step;
  }

  KernelArgument argument(const Expr& value) {
    if (value->op != Op::tensor_map) return {.value = scalar(value)};
    const Ints& box = value->attrs.integers(attr::box);
    require(box.size() <= 5 && value->args.size() == 2 * box.size(), "a tensor map's box does not match its sizes");
    TensorMapSpec map{.element = map_element(value->attrs.text(attr::element)),
                      .rank = static_cast<int>(box.size()),
                      .swizzle_bytes = static_cast<int>(value->attrs.integer(attr::swizzle_bytes))};
    std::ranges::copy(box, map.box.begin());
    KernelArgument result{.value = scalar(value->args[0]), .map = map, .site = map_count_++};
    for (size_t i = 1; i < value->args.size(); ++i) result.sizes.push_back(scalar(value->args[i]));
    return result;
  }

  Expr scalar(const Expr& expr) {
    return rewrite(inputs_.resolve(expr), [&](const Expr& node) {
      if (node->op == Op::load) return variable(node->buffer);
      if (node->op == Op::multiprocessor_count) {
        if (!plan.multiprocessors) plan.multiprocessors = make_var("multiprocessors", node->type);
        return plan.multiprocessors;
      }
      if (node->op == Op::var) used_.insert(node);
      if (!has_formula(node)) refuse(format("{} of type {}", node->op, node->type));
      return node;
    });
  }

  Expr variable(const Buffer& buffer) const {
    const auto found = variables_.find(buffer.get());
    if (found == variables_.end()) refuse("an element of " + buffer->name);
    return found->second;
  }

  [[noreturn]] static void refuse(const std::string& what) {
    throw UserError({}, "{} cannot be used outside a kernel", what).hint("move it inside `with T.Kernel(...)`");
  }

  Inputs inputs_;
  const std::vector<std::string>& names_;
  std::unordered_map<const BufferNode*, Expr> variables_;
  Substitution maps_;
  std::unordered_set<Expr> used_;
  int map_count_ = 0;
};

}  // namespace

Inputs::Inputs(const Function& fn) {
  for (const Param& param : fn.params) {
    vars_.push_back(param.buffer ? make_var(param.buffer->name, dtype::handle) : param.var);
    if (param.buffer) add_buffer(param.buffer, vars_.back());
  }
  for (const auto field : {&BufferNode::shape, &BufferNode::strides}) {
    for (const auto& [buffer, address] : addresses_) {
      for (const Expr& size : (*buffer).*field) {
        walk(size, [&](const Expr& node) {
          if (node->op == Op::var && std::ranges::find(vars_, node) == vars_.end()) vars_.push_back(node);
        });
      }
    }
  }
}

Expr Inputs::resolve(const Expr& expr) const {
  return rewrite(expr, [&](const Expr& node) { return node->op == Op::address_of ? address(node->args[0]) : node; });
}

Expr Inputs::address(const Expr& region) const {
  const Buffer& buffer = region->buffer;
  const auto base = std::ranges::find(addresses_, storage(buffer), &std::pair<Buffer, Expr>::first);
  if (base == addresses_.end()) throw UserError({}, "{} has no address outside a kernel", buffer->name);
  const Exprs strides = wide_strides(buffer);
  Expr offset = make_int(0, dtype::i64);
  for (size_t axis = 0; axis < strides.size(); ++axis) offset = offset + wide(region->args[axis]) * strides[axis];
  if (is_int(offset, 0)) return base->second;
  return make_cast(dtype::handle, wide(base->second) + offset * buffer->type.total_bits() / 8);
}

HostPlan plan_host(const Function& host, const std::vector<std::string>& kernel_names) {
  return std::move(Planner(host, kernel_names).plan);
}

std::vector<std::string> launched_kernels(const Function& host) {
  std::vector<std::string> names;
  walk_exprs(host.body, [&](const Expr& expr) {
    const std::string& name = expr->attrs.text(attr::name);
    if (expr->op == Op::launch && std::ranges::count(names, name) == 0) names.push_back(name);
  });
  return names;
}

Expr span_bytes(const Buffer& buffer) {
  const Exprs strides = wide_strides(buffer);
  Expr last = make_int(0, dtype::i64), any = make_bool(true);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    last = last + (wide(buffer->shape[axis]) - 1) * strides[axis];
    any = logical_and(any, less(0, buffer->shape[axis]));
  }
  return make_select(any, ((last + 1) * buffer->type.total_bits() + 7) / 8, make_int(0, dtype::i64));
}

}  // namespace tw::runtime
