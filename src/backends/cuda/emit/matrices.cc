// The instructions of the matrix units.
#include <charconv>

#include "backends/common/c_types.h"
#include "backends/cuda/emit/instructions.h"
#include "support/error.h"
#include "target/mma.h"

namespace tw::cuda {
namespace {

// How a run of elements is handed to an instruction: narrower ones share 32-bit registers.
struct Registers {
  std::string_view c_type;
  std::string constraint;
  int bits;
};

Registers registers_for(DType element) {
  if (element == dtype::f64) return {"double", "d", 64};
  return element == dtype::f32 ? Registers{"float", "f", 32} : Registers{"unsigned", "r", 32};
}

// Float32 inputs are multiplied as tfloat32.
DType operand_type(const Expr& expr, AttrKey<std::string> attribute) {
  const std::optional<DType> type = parse_dtype(expr->attrs.text(attribute));
  TW_CHECK(type.has_value());
  return *type == dtype::f32 && attribute != attr::c_type ? dtype::tf32 : *type;
}

std::string run(const Expr& region, std::string_view c_type, Emitter& emitter) {
  const Code start = emitter.pointer(region);
  return emitter.type(region->buffer->type) == c_type ? start.text : format("({}*){}", c_type, start.text);
}

int64_t size_in_shape(const std::string& shape, char axis) {
  int64_t size = 0;
  std::from_chars(shape.data() + shape.find(axis) + 1, shape.data() + shape.size(), size);
  return size;
}

Code matrix_move(const Expr& expr, Emitter& emitter) {
  const bool loads = expr->op == Op::ldmatrix, transposed = expr->attrs.flag(attr::transpose);
  const int64_t count = expr->attrs.integer(attr::count);
  const std::string name = format("tw_{}_x{}{}", expr->op, count, transposed ? "_trans" : "");
  emitter.define_helper("void", name, format("unsigned row, {}unsigned* r", loads ? "" : "const "), [&] {
    Asm call;
    const std::string values = call.list(loads ? "=r" : "r", "r", count), row = '[' + call.input("r", "row") + ']';
    return call.statement(format("{}.sync.aligned.m8n8.x{}{}.shared.b16 {}, {};", expr->op, count,
                                 transposed ? ".trans" : "", loads ? values : row, loads ? row : values));
  });
  const std::string row = emitter.shared_address(expr->args[loads ? 0 : 1]).text;
  return {format("{}({}, {})", name, row, run(expr->args[loads ? 1 : 0], "unsigned", emitter))};
}

// The two last operands of a sparse instruction. The selector must be a constant in the PTX, which it is once the loops
// are unrolled, so a helper has the instruction for each.
struct Sparsity {
  static constexpr std::string_view params = ", const unsigned* places, int selector";

  bool applies;
  int64_t selectors;

  std::string choose(FunctionRef<std::string(int64_t selector)> statement) const {
    if (!applies || selectors == 1) return statement(0);
    return format("if (selector == 0) {}\n  else {}", statement(0), statement(1));
  }
  std::string operands(Asm& call, int64_t selector) const {
    return applies ? format(", {}, {}", call.input("r", "places[0]"), selector) : "";
  }
  std::string arguments(const Expr& expr, Emitter& emitter) const {
    return applies ? format(", {}, {}", run(expr->args.end()[-2], "unsigned", emitter), emitter.text(expr->args.back()))
                   : "";
  }
};

// The selectors are 0: each word of scales comes from the first lanes of a quad, and starts with the bytes that count.
Code scaled_mma(const Expr& expr, Emitter& emitter) {
  const std::string& shape = expr->attrs.text(attr::shape);
  const std::string a = type_tag(operand_type(expr, attr::a_type)), b = type_tag(operand_type(expr, attr::b_type)),
                    scale = type_tag(operand_type(expr, attr::scale_type));
  const std::string_view kind = a != "e2m1"       ? "mxf8f6f4.block_scale.scale_vec::1X"
                                : scale == "e8m0" ? "mxf4.block_scale.scale_vec::2X"
                                                  : "mxf4nvf4.block_scale.scale_vec::4X";
  const std::string name = format("tw_mma_{}_{}_{}_by_{}", shape, a, b, scale);
  const char* params =
      "const unsigned* a, const unsigned* b, float* c, const unsigned* a_scale, const unsigned* b_scale";
  emitter.define_helper("void", name, params, [&] {
    Asm call;
    const std::string c_list = call.list("+f", "c", 4), a_list = call.list("r", "a", 4),
                      b_list = call.list("r", "b", 2);
    const std::string a_scale = call.input("r", "*a_scale"), b_scale = call.input("r", "*b_scale");
    return call.statement(format("mma.sync.aligned.{}.row.col.kind::{}.f32.{}.{}.f32.u{} {}, {}, {}, {}, {}, {{0, 0}}, "
                                 "{}, {{0, 0}};",
                                 shape, kind, a, b, scale, c_list, a_list, b_list, c_list, a_scale, b_scale),
                          false);
  });
  std::vector<std::string> runs;
  for (size_t i = 0; i < expr->args.size(); ++i)
    runs.push_back(run(expr->args[i], i == 2 ? "float" : "unsigned", emitter));
  return {format("{}({})", name, join(runs))};
}

Code mma(const Expr& expr, Emitter& emitter) {
  const std::string& shape = expr->attrs.text(attr::shape);
  const int64_t m = size_in_shape(shape, 'm'), n = size_in_shape(shape, 'n'), k = size_in_shape(shape, 'k');
  const DType a = operand_type(expr, attr::a_type), b = operand_type(expr, attr::b_type),
              c = operand_type(expr, attr::c_type);
  const Registers input = registers_for(a), sum = registers_for(c);
  const Sparsity sparse{expr->args.size() > 3, a.bits == 8 ? 1 : 2};
  const std::string name =
      format("tw_mma{}_{}_{}_{}_{}", sparse.applies ? "_sp" : "", shape, type_tag(a), type_tag(b), type_tag(c));
  const std::string params = format("const {}* a, const {}* b, {}* c{}", input.c_type, input.c_type, sum.c_type,
                                    sparse.applies ? Sparsity::params : "");
  const auto statement = [&](int64_t selector) {
    constexpr int64_t lanes = 32;
    Asm call;
    const std::string c_list = call.list('+' + sum.constraint, "c", m * n * c.bits / (lanes * sum.bits));
    // Hopper has no such instruction for 8-bit floats, and ptxas's emulation may misread a constant operand.
    const std::string_view hiding = a.is_float() && a.bits == 8 ? " ^ tw_unknown_zero()" : "";
    const auto operand = [&](std::string_view array, int64_t bits) {
      std::vector<std::string> slots;
      for (int64_t i = 0; i < bits / (lanes * input.bits); ++i)
        slots.push_back(call.input(input.constraint, format("{}[{}]{}", array, i, hiding)));
      return format("{{{}}}", join(slots));
    };
    const std::string a_list = operand("a", m * k * a.bits / (sparse.applies ? 2 : 1)),
                      b_list = operand("b", n * k * b.bits);
    return call.statement(format("mma{}.sync.aligned.{}.row.col.{}.{}.{}.{} {}, {}, {}, {}{};",
                                 sparse.applies ? ".sp" : "", shape, type_tag(c), type_tag(a), type_tag(b), type_tag(c),
                                 c_list, a_list, b_list, c_list, sparse.operands(call, selector)),
                          false);
  };
  emitter.define_helper("void", name, params, [&] { return sparse.choose(statement); });
  const std::string a_run = run(expr->args[0], input.c_type, emitter),
                    b_run = run(expr->args[1], input.c_type, emitter);
  const std::string c_run = run(expr->args[2], sum.c_type, emitter);
  return {format("{}({}, {}, {}{})", name, a_run, b_run, c_run, sparse.arguments(expr, emitter))};
}

Code wgmma(const Expr& expr, Emitter& emitter) {
  const Attrs& attrs = expr->attrs;
  const int64_t n = attrs.integer(attr::n);
  const DType a = operand_type(expr, attr::a_type), b = operand_type(expr, attr::b_type),
              c = operand_type(expr, attr::c_type);
  const std::optional<MatrixInstruction> instruction =
      warpgroup_instruction({a, b, c, expr->args.size() > 4}, emitter.context().target);
  TW_CHECK(instruction.has_value());
  const Sparsity sparse{instruction->types.is_sparse, instruction->selectors()};
  const bool in_registers = expr->args[0]->op == Op::region;
  const bool a_mn = !in_registers && attrs.flag(attr::a_mn_major), b_mn = attrs.flag(attr::b_mn_major);
  const Registers sum = registers_for(c);
  const std::string types = format("{}.{}.{}", type_tag(c), type_tag(a), type_tag(b));
  const std::string name =
      format("tw_wgmma{}_n{}_{}_{}_{}_{}{}", sparse.applies ? "_sp" : "", n, type_tag(a), type_tag(b), type_tag(c),
             in_registers ? 'r'
             : a_mn       ? 'm'
                          : 'k',
             b_mn ? 'n' : 'k');
  const std::string params = format("{}, unsigned b, unsigned b_high, {}* c, bool accumulate{}",
                                    in_registers ? "const unsigned* a" : "unsigned a, unsigned a_high", sum.c_type,
                                    sparse.applies ? Sparsity::params : "");
  const auto statement = [&](int64_t selector) {
    Asm call;
    const std::string c_list = call.list('+' + sum.constraint, "c", n * c.bits / 64);
    const std::string a_slot =
        in_registers ? call.list("r", "a", 4) : call.input("l", "(unsigned long long)a_high << 32 | a");
    const std::string b_slot = call.input("l", "(unsigned long long)b_high << 32 | b");
    // Float products take a sign for each input, and 16-bit ones a transposition for each that is in shared memory.
    std::string options = c.is_float() ? ", 1, 1" : "";
    if (instruction->takes_mn_major)
      options += format("{}, {}", in_registers ? "" : a_mn ? ", 1" : ", 0", b_mn ? 1 : 0);
    const std::string places = sparse.operands(call, selector);
    return call.statement(
        format("{{.reg .pred p; setp.ne.u32 p, {}, 0; wgmma.mma_async{}.sync.aligned.m64n{}k{}.{} {}, {}, {}{}, p{};}}",
               call.input("r", "(unsigned)accumulate"), sparse.applies ? ".sp" : "", n, instruction->k(), types, c_list,
               a_slot, b_slot, places, options),
        false);
  };
  emitter.define_helper("void", name, params, [&] { return sparse.choose(statement); });
  const auto descriptor = [&](const Expr& low, AttrKey<int64_t> high) {
    return format("{}, {}u", emitter.text(low), static_cast<uint32_t>(attrs.integer(high)));
  };
  const std::string a_text =
      in_registers ? run(expr->args[0], "unsigned", emitter) : descriptor(expr->args[0], attr::a_high);
  const std::string b_text = descriptor(expr->args[1], attr::b_high), c_text = run(expr->args[2], sum.c_type, emitter);
  const std::string accumulates = emitter.text(expr->args[3]);
  return {format("{}({}, {}, {}, {}{})", name, a_text, b_text, c_text, accumulates, sparse.arguments(expr, emitter))};
}

Code pin(const Expr& region, Emitter& emitter) {
  const DType element = region->buffer->type;
  const std::optional<Ints> extents = as_ints(region_extents(region));
  TW_CHECK(extents.has_value());
  return {format("tw_pin<{}>({})", product(*extents) * element.total_bits() / 32,
                 run(region, element == dtype::f32 ? "float" : "unsigned", emitter))};
}

}  // namespace

std::optional<Code> spell_matrix_op(const Expr& expr, Emitter& emitter) {
  switch (expr->op) {
    case Op::ldmatrix:
    case Op::stmatrix: return matrix_move(expr, emitter);
    case Op::mma: return expr->attrs.has(attr::scale_type) ? scaled_mma(expr, emitter) : mma(expr, emitter);
    case Op::wgmma: return wgmma(expr, emitter);
    case Op::pin_registers: return pin(expr->args[0], emitter);
    case Op::matrix_descriptor:
      return Code{format("tw_descriptor({}, {})", emitter.shared_address(expr->args[0]).text,
                         expr->attrs.integer(attr::leading_bytes))};
    default: return std::nullopt;
  }
}

}  // namespace tw::cuda
