#include "backends/common/split.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/effects.h"
#include "analysis/signals.h"
#include "backends/common/run_time_shared.h"
#include "backends/common/size_checks.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

Expr address_of(const Buffer& buffer) { return make_op(Op::address_of, dtype::handle, {whole_region(buffer)}); }

// Replaces what only the host can compute by new variables, which it adds to `params`.
Block take_host_values(const Block& body, std::vector<KernelParam>& params) {
  BufferSet own;
  walk(body, [&](const Stmt& stmt) {
    if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && !alloc->buffer->base) own.add(alloc->buffer);
  });
  return rewrite_exprs(body, [&](const Expr& expr) {
    const bool is_variable = expr->buffer && expr->buffer->scope == Scope::local && !own.has(expr->buffer);
    if (is_variable && (expr->op != Op::load || !as_ints(expr->args))) {
      throw UserError({}, "{} is a local buffer of the host, so a kernel can only read it at constant indices",
                      expr->buffer->name)
          .hint("allocate it with T.alloc_global, or inside the kernel");
    }
    if (!is_variable && expr->op != Op::tensor_map && expr->op != Op::multiprocessor_count) return expr;
    for (const KernelParam& param : params) {
      if (same(param.argument, expr)) return param.var;
    }
    std::string name = is_variable ? expr->buffer->name : "multiprocessors";
    walk(expr, [&](const Expr& part) {
      if (part->op == Op::region) name = part->buffer->name + "_map";
    });
    return params
        .emplace_back(KernelParam{.var = make_var(name, expr->type), .argument = expr, .is_size = !is_variable})
        .var;
  });
}

// How a kernel's body touches each buffer's storage.
std::unordered_map<Buffer, int> accesses_of(const Block& body) {
  std::unordered_map<Buffer, int> accesses;
  const auto note = [&](const Expr& within, int access) {
    walk(within, [&](const Expr& part) {
      if (part->op == Op::region) accesses[storage(part->buffer)] |= access;
    });
  };
  walk(body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) accesses[storage(store->buffer)] |= static_cast<int>(Access::write);
  });
  walk_exprs(body, [&](const Expr& expr) {
    if (expr->op == Op::load) accesses[storage(expr->buffer)] |= static_cast<int>(Access::read);
    if (expr->op == Op::tma_store) note(expr->args[0], static_cast<int>(Access::write));
    const std::vector<Operand>& operands = info(expr->op).operands;
    for (size_t i = 0; i < expr->args.size(); ++i) {
      const Expr& arg = expr->args[i];
      if (arg->op != Op::region) continue;
      // Foreign code gets a pointer that it may write through, whatever it promises.
      const bool escapes = expr->op == Op::address_of || expr->op == Op::call_extern;
      const Access declared = i < operands.size() ? operands[i].access : Access::none;
      note(arg, static_cast<int>(escapes ? Access::update : declared));
    }
  });
  return accesses;
}

// Whether threads of different blocks may hand data to each other. A compiler moves accesses to exclusive memory across
// any barrier or fence.
bool orders_global_memory(const Block& body) {
  return contains_expr(body, [](const Expr& expr) {
    const bool ordered =
        expr->op == Op::atomic && expr->attrs.has(attr::order) && expr->attrs.text(attr::order) != "relaxed";
    return ordered || is_foreign_call(expr) || expr->op == Op::atomic_load || expr->op == Op::atomic_store ||
           expr->op == Op::sync_grid || expr->op == Op::cluster_wait;
  });
}

// The variables and global buffers that `kernel` uses and does not bind, in the order of first use.
std::vector<KernelParam> free_values(const Kernel& kernel, const std::vector<KernelParam>& host_values) {
  std::unordered_set<const void*> seen;
  for (const auto& vars : {kernel.block_vars, kernel.thread_vars}) {
    for (const Expr& var : vars) seen.insert(var.get());
  }
  for (const KernelParam& param : host_values) seen.insert(param.var.get());
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) seen.insert(let->var.get());
    if (const auto* loop = stmt.as<For>()) seen.insert(loop->var.get());
    if (const auto* alloc = stmt.as<Alloc>()) seen.insert(alloc->buffer.get());
  });
  std::vector<KernelParam> params;
  const auto add_var = [&](const Expr& expr) {
    if (expr->op == Op::var && seen.insert(expr.get()).second) params.push_back({.var = expr, .argument = expr});
  };
  const auto add_buffer = [&](const Buffer& buffer) {
    const Buffer& base = storage(buffer);
    if (seen.insert(base.get()).second) params.push_back({.buffer = base, .argument = address_of(base)});
    for (const Expr& stride : strides_of(buffer)) walk(stride, add_var);
  };
  walk(kernel.body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) add_buffer(store->buffer);
    if (const auto* eval = stmt.as<Eval>(); eval && info(eval->call->op).effect == Effect::annotation) return;
    for_each_operand(stmt, [&](const Expr& operand) {
      walk(operand, [&](const Expr& expr) { expr->buffer ? add_buffer(expr->buffer) : add_var(expr); });
    });
  });
  return params;
}

size_t position_in(const Function& fn, const KernelParam& param) {
  const auto matches = [&](const Param& p) { return param.buffer ? p.buffer == param.buffer : p.var == param.var; };
  return std::ranges::find_if(fn.params, matches) - fn.params.begin();
}

// The variables in the shapes and strides of the function's tensors.
Exprs sizes_of(const Function& fn) {
  Exprs sizes;
  const auto add = [&](const Expr& expr) {
    if (expr->op == Op::var && std::ranges::count(sizes, expr) == 0) sizes.push_back(expr);
  };
  for (const Param& param : fn.params) {
    if (!param.buffer) continue;
    for (const Expr& size : param.buffer->shape) walk(size, add);
    for (const Expr& stride : param.buffer->strides) walk(stride, add);
  }
  return sizes;
}

// A hand-written kernel takes the function's parameters, then the sizes that are bound from them.
std::vector<KernelParam> params_of_entry(const Function& fn) {
  std::vector<KernelParam> params;
  for (const auto& [buffer, var] : fn.params) params.push_back({buffer, var, buffer ? address_of(buffer) : var});
  for (const Expr& size : sizes_of(fn)) {
    if (std::ranges::count(fn.params, size, &Param::var) == 0) params.push_back({.var = size, .argument = size});
  }
  return params;
}

void find_params(const Function& fn, DeviceKernel& device) {
  Block& body = device.kernel.body;
  std::unordered_map<Buffer, int> accesses = accesses_of(body);
  std::vector<KernelParam> host_values;
  body = take_host_values(body, host_values);
  device.params = free_values(device.kernel, host_values);
  std::ranges::stable_sort(device.params, {},
                           [&](const KernelParam& param) { return std::pair(!param.buffer, position_in(fn, param)); });

  const Exprs sizes = sizes_of(fn);
  // Even a tensor that this kernel only reads may be written while it runs.
  const bool meets_other_kernels = has_op(body, Op::pdl_sync) || awaits_flag(body);
  const bool blocks_talk = orders_global_memory(body);
  const bool threads_talk = contains_expr(body, [](const Expr& expr) { return info(expr->op).effect == Effect::sync; });
  bool has_aliases = false;
  for (KernelParam& param : device.params) {
    param.is_size = param.var && std::ranges::count(sizes, param.var) != 0;
    if (!param.buffer) continue;
    const auto access = static_cast<Access>(accesses[param.buffer]);
    const auto position = static_cast<int64_t>(position_in(fn, param));
    const bool handed_over = writes(access) && (blocks_talk || (threads_talk && reads(access)));
    param.written = writes(access);
    const bool may_alias = position == std::ssize(fn.params)
                               ? fn.attrs.flag(attr::pointers_may_alias)
                               : std::ranges::count(fn.attrs.integers(attr::may_alias), position) != 0;
    param.exclusive = !meets_other_kernels && !handed_over;
    has_aliases |= may_alias;
  }
  // Given any `__restrict__` parameter, NVRTC may take another that the kernel only reads for constant.
  for (KernelParam& param : device.params) param.exclusive &= !has_aliases;
  device.params.insert(device.params.end(), host_values.begin(), host_values.end());
}

bool makes_tensors_from_pointers(const Function& fn) {
  return any_stmt(fn.body, [](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    return alloc != nullptr && alloc->pointer && alloc->buffer->scope == Scope::global;
  });
}

bool is_scratch(const Alloc& alloc) {
  return alloc.buffer->scope == Scope::global && !alloc.buffer->base && !alloc.pointer;
}

bool is_pointer(const KernelParam& param) {
  return param.var && param.var->type == dtype::handle && param.argument->op != Op::tensor_map;
}

Stmt launch_of(const DeviceKernel& device, bool follows_pointers, const Expr& shared_bytes) {
  const Kernel& kernel = device.kernel;
  Exprs args(kernel.grid.begin(), kernel.grid.end());
  for (const KernelParam& param : device.params) args.push_back(param.argument);
  Attrs attrs{{attr::name, device.name},
              {attr::threads, Ints(kernel.threads.begin(), kernel.threads.end())},
              {attr::shared_bytes, kernel.attrs.integer(attr::shared_bytes)}};
  if (shared_bytes) {
    args.push_back(shared_bytes);
    attrs.set({attr::ends_with_shared_bytes, true});
  }
  if (const Attr* cluster = kernel.attrs.find(attr::cluster)) attrs.set(*cluster);
  if (has_op(kernel.body, Op::sync_grid)) attrs.set({attr::cooperative, true});
  if (has_op(kernel.body, Op::pdl_sync)) attrs.set({attr::programmatic, true});
  if (follows_pointers || std::ranges::any_of(device.params, is_pointer)) attrs.set({attr::follows_pointers, true});
  return make_call(device.span, Op::launch, std::move(args), std::move(attrs));
}

void note_foreign_code(const Function& fn, SplitFunction& split) {
  walk(fn.body, [&](const Stmt& stmt) {
    const auto* kernel = stmt.as<Kernel>();
    if (kernel == nullptr) return;
    const std::string& source = kernel->attrs.text(attr::source);
    if (!source.empty() && std::ranges::count(split.sources, source) == 0) split.sources.push_back(source);
    split.names.reserve_identifiers(source);
    walk_exprs(kernel->body, [&](const Expr& expr) {
      if (!is_foreign_call(expr)) return;
      split.calls_foreign_code = true;
      split.names.reserve_identifiers(expr->attrs.text(attr::name));
    });
  });
}

}  // namespace

bool is_foreign_call(const Expr& expr) {
  return (expr->op == Op::call_extern || expr->op == Op::call_pure_extern) && !expr->attrs.flag(attr::helper);
}

SplitFunction split_kernels(const Function& fn) {
  SplitFunction split;
  note_foreign_code(fn, split);
  const bool follows_pointers = makes_tensors_from_pointers(fn);
  const SizeChecks sizes(fn);
  split.host = rewrite_with_facts(fn, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
    if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && is_scratch(*alloc)) {
      Block checked = sizes.before_allocation(alloc->buffer, stmt.span());
      checked.push_back(stmt);
      return checked;
    }
    const auto* kernel = stmt.as<Kernel>();
    if (kernel == nullptr) return std::nullopt;
    DeviceKernel device{.span = stmt.span(), .kernel = *kernel, .known = known.inside(stmt, kernel->body)};
    const RunTimeShared shared = place_run_time_shared(device, sizes);
    if (kernel->attrs.has(attr::entry)) {
      device.name = kernel->attrs.text(attr::entry);
      device.params = params_of_entry(fn);
    } else {
      device.name = split.names.take_for_function(kernel->attrs.has(attr::name) ? kernel->attrs.text(attr::name)
                                                                                : fn.name + "_kernel");
      find_params(fn, device);
    }
    Block checked = sizes.before_launch(device);
    append(checked, shared.checks);
    checked.push_back(launch_of(split.kernels.emplace_back(std::move(device)), follows_pointers, shared.bytes));
    return checked;
  });
  return split;
}

}  // namespace tw
