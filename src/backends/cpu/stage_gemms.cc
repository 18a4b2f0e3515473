// An operand that the micro-kernel cannot take as it is goes through a copy, which widens it and pads it with zeros.
#include "analysis/threads.h"
#include "backends/cpu/loops.h"
#include "backends/cpu/passes.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/bounds.h"
#include "support/error.h"

namespace tw::cpu {
namespace {

DType summed_type(DType accumulator) {
  if (accumulator.is_float()) return accumulator.bits == 64 ? dtype::f64 : dtype::f32;
  return accumulator.bits == 64 ? dtype::i64 : dtype::i32;
}

Ints matrix_size(const Expr& region, const Analyzer& known) {
  const Exprs extents = known.simplify(region_extents(region));
  const std::optional<Ints> size = as_ints({extents.end() - 2, extents.end()});
  if (!size) throw UserError({}, "T.gemm needs the size of its part of {} when it is compiled", region->buffer->name);
  return *size;
}

class Staging {
 public:
  Staging(const Stmt& stmt, const Analyzer& known, const BufferSet& laid_out)
      : span_(stmt.span()), known_(known), laid_out_(laid_out) {}

  Block run(const Expr& gemm, const Target& target) {
    const Expr &a = gemm->args[0], &b = gemm->args[1], &c = gemm->args[2];
    type_ = summed_type(c->buffer->type);
    Ints b_size = matrix_size(b, known_), c_size = matrix_size(c, known_);
    b_size[gemm->attrs.flag(attr::transpose_b) ? 0 : 1] = c_size[1] =
        round_up(c_size[1], target.vector_bytes / type_.bytes());
    const Expr left = operand(a, matrix_size(a, known_), true), right = operand(b, b_size, true);
    const Expr sum = operand(c, c_size, !is_int(gemm->args[3], 1));
    steps_.push_back(make_call(span_, Op::gemm, {left, right, sum, gemm->args[3]}, gemm->attrs));
    if (sum->buffer != c->buffer) steps_.push_back(make_call(span_, Op::copy, {corner(sum->buffer, c), c}));
    return steps_;
  }

 private:
  bool is_dense(const Expr& region) const {
    const Buffer& buffer = region->buffer;
    const bool holds_sums = buffer->type == type_ || (buffer->type == dtype::tf32 && type_ == dtype::f32);
    return holds_sums && buffer->scope != Scope::global && buffer->strides.empty() && !laid_out_.has(buffer);
  }

  Expr corner(const Buffer& staged, const Expr& like) const {
    return make_region(staged, make_ints({0, 0}), make_ints(matrix_size(like, known_)));
  }

  Expr operand(const Expr& region, const Ints& size, bool is_read) {
    const bool is_padded = size != matrix_size(region, known_);
    if (!is_padded && is_dense(region)) return with_args(region, known_.simplify(region->args));
    const Buffer staged = make_buffer(region->buffer->name + "_wide", type_, Scope::shared, make_ints(size), span_);
    steps_.push_back(make_stmt(span_, Alloc{staged, {}, {{attr::per_row, true}}}));
    if (is_padded) steps_.push_back(make_call(span_, Op::fill, {whole_region(staged), make_constant(0, type_)}));
    if (is_read) steps_.push_back(make_call(span_, Op::copy, {region, corner(staged, region)}));
    return whole_region(staged);
  }

  Span span_;
  const Analyzer& known_;
  const BufferSet& laid_out_;  // by the user
  DType type_;
  Block steps_;
};

}  // namespace

Function stage_gemms(const Function& fn, PassContext& context) {
  const BufferSet laid_out = laid_out_in(fn.body);
  return rewrite_in_kernels(fn, [&](const Stmt& stmt, const Analyzer& known, const Kernel&) -> std::optional<Block> {
    const Expr gemm = call_of(stmt, Op::gemm);
    if (!gemm) return std::nullopt;
    Block steps = Staging(stmt, known, laid_out).run(gemm, context.target);
    std::string remark = format("a register-blocked {} micro-kernel for {}", summed_type(gemm->args[2]->buffer->type),
                                context.target.arch);
    for (const Stmt& step : steps) {
      if (const auto* alloc = step.as<Alloc>())
        remark += format("; an operand is first copied to {}", alloc->buffer->name);
    }
    context.chose(stmt.span(), "gemm", std::move(remark));
    return steps;
  });
}

}  // namespace tw::cpu
