#include "backends/common/plain_gpu.h"

#include <algorithm>

#include "backends/common/c_types.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

constexpr std::string_view helper_text =
#include "backends/common/embedded/plain_gpu.h.inc"
    ;

constexpr Op rounded_ops[] = {Op::ieee_add, Op::ieee_sub, Op::ieee_mul, Op::ieee_div,
                              Op::ieee_fma, Op::ieee_rcp, Op::ieee_sqrt};

// The same operation in a helper of its own, where nothing can be fused with it.
Code rounded(const Expr& expr, std::string_view dialect, Emitter& emitter) {
  const std::string& rounding = expr->attrs.text(attr::rounding);
  if (!rounding.empty() && rounding != "rn") {
    throw UserError(emitter.span(), "on {}, the rounding mode \"{}\" is not supported: only \"rn\" is", dialect,
                    rounding);
  }
  if (expr->op == Op::ieee_fma || expr->op == Op::ieee_sqrt) {
    return emitter.code(make_op(expr->op == Op::ieee_fma ? Op::fma : Op::sqrt, expr->type, expr->args));
  }
  return {format("tw_{}({})", expr->op, emitter.texts(expr->args))};
}

}  // namespace

std::string_view plain_gpu_helpers() { return helper_text; }

PlainGpu::PlainGpu() {
  is_gpu = true;
  aliasing = "__attribute__((may_alias))";
}

std::optional<Code> PlainGpu::spell(const Expr& expr, Emitter& emitter) const {
  const std::string& kind = expr->attrs.text(attr::kind);
  if (std::ranges::count(rounded_ops, expr->op) != 0 && !is_narrow_float(expr->type))
    return rounded(expr, name, emitter);
  switch (expr->op) {
    case Op::mma: return matrix_product(expr, emitter);
    case Op::atomic:
    case Op::atomic_load:
    case Op::atomic_store: return atomic(expr, emitter);
    case Op::sync_threads: return Code{"tw_sync_block()"};
    case Op::sync_warp: return Code{"tw_sync_warp()"};
    case Op::shuffle: return Code{format("tw_shuffle_{}{}", kind, emitter.expand("($1, $2, $3, tw_lane)", expr->args))};
    case Op::active_mask: return Code{format("({})tw_ballot(true)", emitter.type(expr->type)), Binding::prefix};
    case Op::vote: {
      const Expr& value = expr->args[1];
      const std::string operands =
          kind.starts_with("match")
              ? format("({}, {}, tw_lane)", emitter.text(expr->args[0]),
                       emitter.bit_cast(unsigned_of(value->type.total_bits()), value->type, emitter.code(value)).text)
              : emitter.expand("($0, $1)", expr->args);
      return Code{format("({})tw_vote_{}{}", emitter.type(expr->type), kind, operands), Binding::prefix};
    }
    default: return std::nullopt;
  }
}

std::string PlainGpu::loop_hint(const For& loop) const { return unroll_pragma(loop); }

Code PlainGpu::matrix_product(const Expr& call, Emitter& emitter) const {
  const auto type_of = [&](size_t operand) { return call->args[operand]->buffer->type; };
  const MmaTypes types{type_of(0), type_of(1), type_of(2)};
  const std::string& shape = call->attrs.text(attr::shape);
  const std::string helper =
      format("tw_mma_{}_{}_{}_{}", shape, type_tag(types.a), type_tag(types.b), type_tag(types.c));
  const auto array = [&](DType type) { return emitter.pointer_type(Scope::local, emitter.viewed_type(type)); };
  emitter.define_helper("void", helper,
                        format("const {} a, const {} b, {} c", array(types.a), array(types.b), array(types.c)),
                        [&] { return multiply(types, std::stoi(shape.substr(shape.find('k') + 1)), emitter); });
  return {helper + emitter.expand("(&0, &1, &2)", call->args)};
}

void PlainGpu::write_body(const Kernel& kernel, const std::array<std::string_view, 3>& block,
                          const std::array<std::string_view, 3>& thread, Emitter& emitter) {
  if (has_op(kernel.body, Op::shuffle) || has_op(kernel.body, Op::vote)) {
    const auto& [x, y, z] = kernel.threads;
    const std::string number = y * z == 1 ? std::string(thread[0])
                                          : format("({} + {} * ({} + {} * {}))", thread[0], x, thread[1], y, thread[2]);
    emitter.line(format("const int tw_lane = {} % {};", number, emitter.context().target.warp_lanes));
  }
  emitter.bind_indices(kernel.block_vars, block);
  emitter.bind_indices(kernel.thread_vars, thread);
  emitter.write(kernel.body);
}

Generated PlainGpu::generate(SplitFunction split, Library& library, PassContext& context,
                             FunctionRef<std::string(const DeviceKernel&, Emitter&)> kernel_text) const {
  Generated result{.host = std::move(split.host)};
  std::string kernels;
  for (const DeviceKernel& device : split.kernels) {
    if (device.kernel.attrs.has(attr::entry)) {
      throw UserError(device.span, "{} cannot run the CUDA kernel {}", name, device.name);
    }
    Emitter emitter(*this, library, context, device, split.names);
    kernels += kernel_text(device, emitter);
    result.kernels.push_back(device.name);
  }
  result.source = library.needed_by(kernels) + kernels;
  return result;
}

}  // namespace tw
