#include "ir/verify.h"

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/text.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

template <class... Args>
void require(bool condition, Pattern<Args...> pattern, const Args&... args) {
  if (!condition) throw InternalError(format(pattern, args...));
}

bool is_scalar_integer(const Expr& expr) { return expr->type.is_integer() && expr->type.lanes == 1; }

void check_attrs(const Attrs& attrs, std::string_view place) {
  for (const Attr& attr : attrs) require(attr.may_stand_on(place), "`{}` is no attribute of {}", attr.name(), place);
}

void check_operands(const Expr& expr) {
  const std::vector<Operand>& operands = info(expr->op).operands;
  const auto least = std::ranges::count_if(operands, [](const Operand& o) { return !o.optional && !o.repeated; });
  const bool is_open = !operands.empty() && operands.back().repeated;
  require(std::ssize(expr->args) >= least && (is_open || expr->args.size() <= operands.size()),
          "{} cannot take {} operands", expr->op, expr->args.size());
  for (size_t i = 0; i < std::min(operands.size(), expr->args.size()); ++i) {
    require(operands[i].access == Access::none || operands[i].may_be_scalar || expr->args[i]->op == Op::region,
            "operand `{}` of {} must be a region, not {}", operands[i].name, expr->op, expr->args[i]);
  }
}

void check_types(const Expr& expr) {
  const Exprs& args = expr->args;
  const auto has_own_type = [&](const Expr& arg) { return arg->type == expr->type; };
  switch (expr->op) {
    case Op::logical_and:
    case Op::logical_or:
    case Op::logical_not: require(expr->type.is_bool(), "{} must be a bool", expr); [[fallthrough]];
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::div:
    case Op::floordiv:
    case Op::floormod:
    case Op::truncdiv:
    case Op::truncmod:
    case Op::min:
    case Op::max:
    case Op::neg:
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::bit_not:
      require(std::ranges::all_of(args, has_own_type), "the operands of {} must be {}", expr, expr->type);
      break;
    case Op::shift_left:
    case Op::shift_right: require(has_own_type(args[0]), "{} must have the type of what it shifts", expr); break;
    case Op::eq:
    case Op::ne:
    case Op::lt:
    case Op::le:
      require(args[0]->type == args[1]->type, "{} compares {} with {}", expr, args[0]->type, args[1]->type);
      require(expr->type == dtype::boolean.with_lanes(args[0]->type.lanes), "{} must be a bool", expr);
      break;
    case Op::select:
      require(args[0]->type.is_bool(), "the condition of {} must be a bool", expr);
      require(has_own_type(args[1]) && has_own_type(args[2]), "both arms of {} must be {}", expr, expr->type);
      break;
    case Op::reinterpret:
      require(expr->type.total_bits() == args[0]->type.total_bits(), "{} changes the number of bits", expr);
      break;
    case Op::address_of: require(args[0]->op == Op::region, "{} needs a region", expr); break;
    default: break;
  }
}

class Verifier {
 public:
  void function(const Function& fn) {
    check_attrs(fn.attrs, "Function");
    for (const Param& param : fn.params) {
      require(static_cast<bool>(param.buffer) != static_cast<bool>(param.var), "a parameter is a tensor or a scalar");
      if (param.var) bind(param.var);
      if (!param.buffer) continue;
      for (const Exprs* sizes : {&param.buffer->shape, &param.buffer->strides}) {
        for (const Expr& size : *sizes) {
          walk(size, [&](const Expr& part) {
            if (part->op == Op::var) bind(part);
          });
        }
      }
      declare(param.buffer);
    }
    block(fn.body);
  }

  const Stmt* current = nullptr;

 private:
  bool is_visible(const void* thing) const {
    const auto found = bindings_.find(thing);
    return found != bindings_.end() && found->second > 0;
  }

  void introduce(const void* thing) { ++bindings_[scope_.emplace_back(thing)]; }

  void leave_scope(size_t outer) {
    for (; scope_.size() > outer; scope_.pop_back()) --bindings_[scope_.back()];
  }

  void bind(const Expr& var) {
    require(var && var->op == Op::var, "{} is bound, but is no variable", var);
    introduce(var.get());
  }

  void declare(const Buffer& buffer) {
    require(buffer->strides.empty() || buffer->strides.size() == buffer->shape.size(),
            "{} needs a stride for each axis", buffer->name);
    integers(buffer->shape);
    integers(buffer->strides);
    if (buffer->base) {
      require(!buffer->base->base, "{} is a view of a view", buffer->name);
      require(is_visible(buffer->base.get()), "{}, of which {} is a view, is not declared", buffer->base->name,
              buffer->name);
    }
    introduce(buffer.get());
  }

  void integers(const Exprs& exprs) {
    for (const Expr& item : exprs) {
      expr(item);
      require(is_scalar_integer(item), "{} must be an integer, not {}", item, item->type);
    }
  }

  void condition(const Expr& test) {
    expr(test);
    require(test->type == dtype::boolean, "the condition must be a bool, not {}", test->type);
  }

  void access(const Buffer& buffer, const Exprs& operands, size_t per_axis) {
    require(buffer != nullptr, "an access has no buffer");
    require(is_visible(buffer.get()), "buffer {} is not declared here", buffer->name);
    require(operands.size() == buffer->shape.size() * per_axis, "{} has {} axes, but is given {}", buffer->name,
            buffer->shape.size(), operands.size() / per_axis);
    integers(operands);
  }

  static void check_element(const Buffer& buffer, DType type) {
    require(type.element() == buffer->type.element() && type.lanes % buffer->type.lanes == 0,
            "{} holds {}, but is accessed as {}", buffer->name, buffer->type, type);
  }

  void expr(const Expr& e) {
    require(static_cast<bool>(e), "an operand is missing");
    check_attrs(e->attrs, info(e->op).name);
    if (e->op == Op::load || e->op == Op::region) {
      access(e->buffer, e->args, e->op == Op::load ? 1 : 2);
      if (e->op == Op::load) check_element(e->buffer, e->type);
      return;
    }
    require(e->op != Op::var || is_visible(e.get()), "variable {} is not bound here", e);
    for (const Expr& arg : e->args) expr(arg);
    check_operands(e);
    check_types(e);
  }

  void block(const Block& stmts) {
    const size_t outer = scope_.size();
    for (const Stmt& stmt : stmts) {
      current = &stmt;
      std::visit([&](const auto& node) { check(node); }, stmt->data);
    }
    leave_scope(outer);
  }

  void body(const Exprs& vars, const Block& stmts, int& nesting) {
    const size_t outer = scope_.size();
    for (const Expr& var : vars) {
      bind(var);
      require(is_scalar_integer(var), "index {} must be an integer", var);
    }
    ++nesting;
    block(stmts);
    --nesting;
    leave_scope(outer);
  }

  void check(const Let& let) {
    expr(let.value);
    bind(let.var);
    require(let.var->type == let.value->type, "{} is {}, but its value is {}", let.var, let.var->type, let.value->type);
  }

  void check(const Alloc& alloc) {
    check_attrs(alloc.attrs, "Alloc");
    if (alloc.pointer) expr(alloc.pointer);
    declare(alloc.buffer);
  }

  void check(const Store& store) {
    access(store.buffer, store.indices, 1);
    expr(store.value);
    check_element(store.buffer, store.value->type);
  }

  void check(const Eval& eval) {
    expr(eval.call);
    const Op op = eval.call->op;
    require(loops_ > 0 || (op != Op::break_loop && op != Op::continue_loop), "{} stands outside any loop", op);
    require(kernels_ == 0 || op != Op::launch, "a launch stands inside a kernel");
  }

  void check(const If& branch) {
    check_attrs(branch.attrs, "If");
    condition(branch.condition);
    block(branch.then);
    block(branch.otherwise);
  }

  void check(const For& loop) {
    check_attrs(loop.attrs, "For");
    integers({loop.extent});
    body({loop.var}, loop.body, loops_);
  }

  void check(const Parallel& loop) {
    check_attrs(loop.attrs, "Parallel");
    require(loop.vars.size() == loop.extents.size(), "a parallel loop needs an extent for each index");
    integers(loop.extents);
    body(loop.vars, loop.body, loops_);
  }

  void check(const While& loop) {
    check_attrs(loop.attrs, "While");
    condition(loop.condition);
    body({}, loop.body, loops_);
  }

  void check(const Kernel& kernel) {
    check_attrs(kernel.attrs, "Kernel");
    require(kernels_ == 0, "a kernel stands inside another");
    integers({kernel.grid.begin(), kernel.grid.end()});
    require(std::ranges::min(kernel.threads) > 0, "a kernel needs threads");
    Exprs vars(kernel.block_vars.begin(), kernel.block_vars.end());
    vars.insert(vars.end(), kernel.thread_vars.begin(), kernel.thread_vars.end());
    const int outer_loops = std::exchange(loops_, 0);
    body(vars, kernel.body, kernels_);
    loops_ = outer_loops;
  }

  std::vector<const void*> scope_;                 // variables and buffers
  std::unordered_map<const void*, int> bindings_;  // how often each is in `scope_`
  int loops_ = 0;
  int kernels_ = 0;
};

}  // namespace

void verify(const Function& fn) {
  Verifier verifier;
  try {
    verifier.function(fn);
  } catch (const InternalError& error) {
    if (verifier.current == nullptr) throw InternalError("invalid IR in {}: {}", fn.name, error.what());
    const std::string text = to_string(Block{*verifier.current});
    const Span span = verifier.current->span();
    throw InternalError("invalid IR in {}: {}\n  {}{}", fn.name, error.what(), text.substr(0, text.find('\n')),
                        span ? format("  ({})", span) : "");
  }
}

void verify_given(const Function& fn) {
  try {
    verify(fn);
  } catch (const InternalError& error) {
    throw UserError({}, "{}", error.what());
  }
}

}  // namespace tw
