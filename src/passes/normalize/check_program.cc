// Refuses programs that have no meaning, before any pass has blurred what the user wrote.
#include <algorithm>

#include "analysis/effects.h"
#include "ir/limits.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "passes/lower/expand_tiles.h"
#include "support/error.h"

namespace tw {
namespace {

constexpr std::array<int64_t, 3> largest_gpu_grid{INT32_MAX, 65535, 65535};
constexpr std::array<int64_t, 3> largest_gpu_block{1024, 1024, 64};

struct Place {
  const Kernel* kernel = nullptr;
  Exprs parallel_vars;          // the indices of enclosing Parallel loops, and what is computed from them
  std::vector<Buffer> outside;  // local buffers that outlive one iteration of those loops
  std::vector<Buffer> locals;
  std::vector<Buffer> host_locals;
  enum class Loop : uint8_t { none, serial, parallel } innermost = Loop::none;

  bool in_parallel() const { return !parallel_vars.empty(); }
};

std::string subject(const Expr& call) {
  std::vector<std::string> names;
  for (const Expr& arg : call->args) {
    if (arg->op == Op::region) names.push_back(arg->buffer->name);
  }
  return names.empty() ? to_string(call->op) : format("the {} on {}", call->op, join(names, " and "));
}

void check_call(const Expr& call, const Place& place, Span span) {
  const Effect effect = info(call->op).effect;
  if (place.kernel == nullptr && (effect == Effect::tile || effect == Effect::sync || call->op == Op::thread_return)) {
    throw UserError(span, "{} stands outside any kernel", subject(call)).hint("move it under `with T.Kernel(...)`");
  }
  if (effect == Effect::tile && place.in_parallel() && !moves_one_element(call)) {
    throw UserError(span, "{} stands inside T.Parallel, but needs all the threads that the loop has shared out",
                    subject(call))
        .hint("make the loop T.serial, or write the operation on single elements");
  }
  if ((call->op == Op::break_loop || call->op == Op::continue_loop) && place.innermost == Place::Loop::none) {
    throw UserError(span, "`{}` stands outside any loop", call->op == Op::break_loop ? "break" : "continue");
  }
  if (call->op == Op::break_loop && place.innermost == Place::Loop::parallel) {
    throw UserError(span, "`break` cannot leave T.Parallel, whose iterations have no order")
        .hint("use `continue` or an `if` to skip iterations, or make the loop T.serial");
  }
}

bool takes_vector(const Expr& call, std::string_view role, DType type) {
  if (call->op == Op::fill || call->op == Op::atomic_tile) return type.lanes == call->args[0]->buffer->type.lanes;
  return info(call->op).effect == Effect::pure || role == "argument" || role == "combine" || role == "init" ||
         (role == "value" && call->op != Op::vote);
}

void check_blackwell_op(const Expr& call, const Target& target) {
  const auto require = [&](bool is_there, std::string_view what, std::string_view where) {
    if (!is_there) throw UserError({}, "{} has no {}", target.arch, what).hint("compile for {}", where);
  };
  if (call->op == Op::mma_arrive) require(target.has_tensor_memory, "tensor memory", "sm_100a");
  if (call->op == Op::round_randomly) require(target.has_tensor_memory, "stochastic rounding", "sm_100a");
  if (call->op == Op::tma_rows) require(target.has_tensor_memory, "TMA copies of four rows", "sm_100a");
  if (call->op == Op::cancel_cluster || call->op == Op::cancelled_cluster)
    require(target.has_launch_control, "cluster launch control", "sm_100a or sm_120a");
  if (call->attrs.has(attr::scale_blocks))
    require(target.has_tensor_memory || target.has_scaled_mma, "block-scaled gemms", "sm_100a or sm_120a");
}

void check_operands(const Expr& operand, const Target& target) {
  walk(operand, [&](const Expr& expr) {
    check_blackwell_op(expr, target);
    const std::vector<Operand>& roles = info(expr->op).operands;
    for (size_t i = 0; i < std::min(roles.size(), expr->args.size()); ++i) {
      const Expr& arg = expr->args[i];
      if (arg->op != Op::region && arg->type.lanes > 1 && !takes_vector(expr, roles[i].name, arg->type))
        throw UserError({}, "the {} of this {} must be a scalar, not {}", roles[i].name, expr->op, arg->type);
    }
    const auto is_in = [&](size_t i, Scope scope) { return expr->args[i]->buffer->scope == scope; };
    if (expr->op == Op::ldmatrix &&
        !(is_in(0, Scope::shared) && (is_in(1, Scope::local) || is_in(1, Scope::fragment)))) {
      throw UserError({}, "ldmatrix reads shared memory into registers, but {} is {} and {} is {}",
                      expr->args[0]->buffer->name, expr->args[0]->buffer->scope, expr->args[1]->buffer->name,
                      expr->args[1]->buffer->scope);
    }
    if (expr->op == Op::shuffle && as_int(expr->args[3]).value_or(0) > std::max(target.warp_lanes, 32)) {
      throw UserError({}, "a shuffle's width is {}, but a warp on {} has 32 lanes", *as_int(expr->args[3]),
                      target.arch);
    }
  });
}

void check_alloc(const Alloc& alloc, const Place& place, const Target& target, Span span) {
  const Buffer& buffer = alloc.buffer;
  for (const Expr& size : buffer->shape) {
    if (as_int(size).value_or(0) < 0) throw UserError(span, "{} has the negative size {}", buffer->name, *as_int(size));
  }
  if ((buffer->scope == Scope::tensor || buffer->type == dtype::e2m1_padded) && !target.has_tensor_memory) {
    throw UserError(span, "{} needs a GPU with tensor memory, which {} does not have", buffer->name, target.arch)
        .hint("compile for sm_100a, or use T.alloc_fragment and T.gemm");
  }
  if (buffer->scope == Scope::tensor && (buffer->shape.size() < 2 || alloc.pointer))
    throw UserError(span, "{} is in tensor memory, which holds matrices and has no pointers", buffer->name);
  if (buffer->base || alloc.pointer) return;
  if (buffer->scope == Scope::global) {
    if (place.kernel == nullptr) return;
    throw UserError(span, "{} is global memory, which a running kernel cannot allocate", buffer->name)
        .hint("allocate it before `with T.Kernel(...)`");
  }
  if (place.kernel == nullptr && buffer->scope != Scope::local) {
    throw UserError(span, "{} is a {} buffer, which exists only while a kernel runs", buffer->name, buffer->scope)
        .hint("allocate it under `with T.Kernel(...)`, or use T.alloc_global");
  }
  if (buffer->scope == Scope::shared && !as_ints(buffer->shape)) return;  // each launch checks it
  const Limit& limit = buffer->scope == Scope::local && target.is_gpu() ? limits::local_bytes : limits::tile_bytes;
  const Ints shape = static_shape(buffer);
  if (product(shape) > limit.most * 8 / buffer->type.total_bits())
    limit.refuse(span, format("{} is {} of {}, but ", buffer->name, join(shape, " x "), buffer->type));
}

void check_kernel(const Kernel& kernel, const Place& place, const Target& target, Span span) {
  if (place.kernel != nullptr) {
    throw UserError(span, "T.Kernel stands inside another kernel").hint("put the kernels one after the other");
  }
  const Ints threads(kernel.threads.begin(), kernel.threads.end());
  if (std::ranges::min(threads) < 1 || product(threads) > target.max_threads) {
    throw UserError(span, "the kernel asks for {} threads, but a block on {} has from 1 to {}", product(threads),
                    target.arch, target.max_threads)
        .hint("change `threads`; T.Parallel and tile operations cover tiles of any size with the threads they have");
  }
  for (size_t axis = 0; axis < 3 && target.is_gpu(); ++axis) {
    if (threads[axis] > largest_gpu_block[axis]) {
      throw UserError(span, "the kernel asks for {} threads along {}, but {} allows {}", threads[axis], "xyz"[axis],
                      target.arch, largest_gpu_block[axis])
          .hint("put the largest count first in `threads`");
    }
    if (const int64_t blocks = as_int(kernel.grid[axis]).value_or(0); blocks > largest_gpu_grid[axis]) {
      throw UserError(span, "the grid has {} blocks along {}, but {} allows {}", blocks, "xyz"[axis], target.arch,
                      largest_gpu_grid[axis])
          .hint("put the largest count first in T.Kernel, or give each block more work");
    }
  }
}

void check_store(const Store& store, const Place& place, const Target& target, Span span) {
  const Buffer& buffer = storage(store.buffer);
  if (std::ranges::count(place.host_locals, buffer) != 0) {
    throw UserError(span, "{} was allocated outside the kernel, which cannot change it", buffer->name)
        .hint("allocate it under `with T.Kernel(...)`, or use T.alloc_global");
  }
  if (std::ranges::count(place.outside, buffer) == 0 || place.kernel == nullptr) return;
  // A CPU block that never tells its threads apart is one thread, and has every element.
  const Exprs thread_vars(place.kernel->thread_vars.begin(), place.kernel->thread_vars.end());
  const auto is_thread = [&](const Expr& expr) { return std::ranges::count(thread_vars, expr) != 0; };
  if (std::ranges::none_of(store.indices, [&](const Expr& index) { return uses_any(index, place.parallel_vars); }) ||
      std::ranges::max(place.kernel->threads) == 1 ||
      (target.kind == TargetKind::cpu && !contains_expr(place.kernel->body, is_thread))) {
    return;
  }
  throw UserError(span, "{} is private to each thread, so T.Parallel would leave each copy of it partly written",
                  buffer->name)
      .hint("allocate {} with T.alloc_fragment, or fill it in a T.serial loop", buffer->name);
}

Place enter(const Stmt& stmt, Place place) {
  if (const auto* kernel = stmt.as<Kernel>()) return {.kernel = kernel, .host_locals = place.locals};
  if (is_loop(stmt)) place.innermost = Place::Loop::serial;
  if (const auto* loop = stmt.as<Parallel>()) {
    if (place.kernel == nullptr) {
      throw UserError(stmt.span(), "T.Parallel stands outside any kernel").hint("move it under `with T.Kernel(...)`");
    }
    const std::optional<Ints> extents = as_ints(loop->extents);
    if (extents && product(*extents) > limits::parallel_iterations.most)
      limits::parallel_iterations.refuse(stmt.span(),
                                         format("T.Parallel has {} iterations, but ", join(*extents, " x ")));
    if (!place.in_parallel()) place.outside = place.locals;
    place.parallel_vars.insert(place.parallel_vars.end(), loop->vars.begin(), loop->vars.end());
    place.innermost = Place::Loop::parallel;
  }
  return place;
}

void check_block(const Block& block, Place place, const Target& target) {
  for (const Stmt& stmt : block) {
    try {
      if (const auto* eval = stmt.as<Eval>()) check_call(eval->call, place, stmt.span());
      for_each_operand(stmt, [&](const Expr& operand) { check_operands(operand, target); });
      if (const auto* store = stmt.as<Store>()) check_store(*store, place, target, stmt.span());
      if (const auto* kernel = stmt.as<Kernel>()) check_kernel(*kernel, place, target, stmt.span());
      if (const auto* alloc = stmt.as<Alloc>()) {
        check_alloc(*alloc, place, target, stmt.span());
        if (alloc->buffer->scope == Scope::local) place.locals.push_back(alloc->buffer);
      }
      if (const auto* let = stmt.as<Let>(); let != nullptr && uses_any(let->value, place.parallel_vars)) {
        place.parallel_vars.push_back(let->var);
      }
      for_each_block(stmt, [&](const Block& inner) { check_block(inner, enter(stmt, place), target); });
    } catch (const UserError& error) {
      throw error.located(stmt.span());
    }
  }
}

void warn_of_unwritten_buffers(const Function& fn, PassContext& context) {
  BufferSet read, written;
  walk_accesses(fn.body, [&](const Expr& access, Access how, Op by) {
    if (reads(how)) read.add(storage(access->buffer));
    if (writes(how) || by == Op::address_of) written.add(storage(access->buffer));
  });
  walk(fn.body, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || alloc->pointer || alloc->buffer->scope == Scope::global) return;
    if (!read.has(alloc->buffer) || written.has(alloc->buffer) || alloc->buffer->base ||
        alloc->attrs.has(attr::arrivals))
      return;
    context.declined(stmt.span(), "uninitialised",
                     format("{} is read, but nothing writes it; T.clear sets a buffer to zero", alloc->buffer->name));
  });
}

// Not an error, since a condition may keep the access from running.
void warn_of_constants_outside(const Function& fn, PassContext& context) {
  walk(fn.body, [&](const Stmt& stmt) {
    for_each_access(stmt, [&](const Expr& access, Access, Op by) {
      const Buffer& buffer = access->buffer;
      if (buffer->scope == Scope::global || info(by).effect == Effect::tile || by == Op::address_of) return;
      for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
        const std::optional<int64_t> index = as_int(access->args[axis]), size = as_int(buffer->shape[axis]);
        if (!index || !size || (*index >= 0 && *index < *size)) continue;
        context.declined(stmt.span(), "overflow",
                         format("axis {} of {} has {} elements, so the index {} lies outside it", axis, buffer->name,
                                *size, *index));
      }
    });
  });
}

}  // namespace

Function check_program(const Function& fn, PassContext& context) {
  check_block(fn.body, {}, context.target);
  warn_of_unwritten_buffers(fn, context);
  warn_of_constants_outside(fn, context);
  return fn;
}

}  // namespace tw
