#include "passes/gpu/lower/operand_bytes.h"

#include <algorithm>

#include "passes/gpu/lower/bit_fields.h"
#include "passes/gpu/tiles.h"
#include "passes/operands.h"

namespace tw::gpu {
namespace {

constexpr int64_t chunk_words = 4, pair = 2, most_elements = 512, most_columns = 32;

class WordLoader {
 public:
  WordLoader(Span span, const For& loop, const Expr& thread, const Analyzer& known, const Addresses& addresses,
             Block& before)
      : span_(span),
        var_(loop.var),
        extent_(as_int(loop.extent).value_or(0)),
        thread_(thread),
        known_(known),
        addresses_(addresses),
        effects_(effects_of(loop.body)),
        before_(before) {}

  // Only float16 has room for both fields of a byte where they lie. Other types would trade each load for a shift.
  Expr visit(const Expr& expr) {
    if (expr->type == dtype::f16 && unpacked_per_register(expr) == pair) return from_words(expr);
    Exprs args = expr->args;
    for (size_t i = 0; i < args.size() && !is_lazy_operand(expr, i); ++i) args[i] = visit(args[i]);
    return with_args(expr, args);
  }

 private:
  Expr from_words(const Expr& value) {
    Expr load;
    walk(value, [&](const Expr& part) { load = !load && part->op == Op::load ? part : load; });
    if (!load || !is_steady(load) || extent_ == 0 || extent_ > most_elements) return value;
    for (int64_t stride = pair; extent_ % (stride * chunk_words) == 0; stride *= 2) {
      if (!steps_through_chunk(load, stride)) continue;
      Block loads;
      const Expr element = load_words(load, stride, loads);
      Expr changed = rewrite(value, [&](const Expr& part) { return same(part, load) ? element : part; });
      if (!picks_its_byte(changed)) break;
      append(before_, loads);
      return changed;
    }
    return value;
  }

  bool is_steady(const Expr& load) const {
    const Buffer& tile = load->buffer;
    return tile->scope == Scope::shared && load->type.is_integer() && load->type.lanes == 1 && load->type.bits >= 8 &&
           load->type.bits <= 32 && !effects_.is_fence() && !effects_.jumps && addresses_.is_aligned(tile) &&
           !addresses_.may_change(tile, effects_) && std::ranges::all_of(load->args, [&](const Expr& index) {
             return is_stable(index) && !uses_any(index, effects_.defines);
           });
  }

  bool picks_its_byte(const Expr& value) const {
    const Expr group = make_var("group"), member = make_var("member");
    Analyzer known = known_;
    known.bind_range(group, make_int(extent_ / pair));
    return unpacks_chosen_byte(substitute(value, {{var_, group * pair + member}}), member, known);
  }

  // Whether iterations `stride` apart read the words of an aligned chunk in turn, and lane c of a quad reads byte c.
  bool steps_through_chunk(const Expr& load, int64_t stride) const {
    const Expr outer = make_var("outer"), word = make_var("word"), inner = make_var("inner"),
               member = make_var("member"), quad = make_var("quad"), high = make_var("high"), low = make_var("low");
    Analyzer known = known_;
    for (const auto& [var, extent] : {std::pair(outer, extent_ / stride / chunk_words),
                                      {word, chunk_words},
                                      {inner, stride / pair},
                                      {member, pair},
                                      {quad, known_.range(thread_).high / 4 + 1},
                                      {high, 2},
                                      {low, 2}}) {
      known.bind_range(var, make_int(extent));
    }
    const Expr offset = substitute(
        element_offset(load->buffer, load->args),
        {{var_, (outer * chunk_words + word) * stride + inner * pair + member}, {thread_, quad * 4 + high * 2 + low}});
    const int64_t bits = load->type.bits;
    const auto affine = known.affine(offset, {word, high, low, member});
    return affine && affine->coefficients == Ints{32 / bits, 16 / bits, 8 / bits, 0} &&
           known.divisible(affine->rest, chunk_words * 32 / bits);
  }

  // What stands for `load`, once the statements that are added to `loads` have run.
  Expr load_words(const Expr& load, int64_t stride, Block& loads) const {
    const int64_t span = stride * chunk_words, inners = stride / pair, bits = load->type.bits;
    const Buffer words =
        add_temporary(loads, span_, load->buffer->name + "_words", dtype::i32, Scope::local, {extent_ / pair});
    loads.push_back(make_unrolled(span_, "chunk", extent_ / pair / chunk_words, [&](const Expr& chunk) {
      const Exprs start =
          substitute(load->args, {{var_, chunk / inners * span + chunk % inners * pair}, {thread_, thread_ / 4 * 4}});
      return Block{make_call(span_, Op::move_bytes,
                             {element_region(load->buffer, start), element_region(words, {chunk * chunk_words})},
                             {{attr::bytes, chunk_words * 4}})};
    }));
    const Expr chunk = var_ / span * inners + var_ / pair % inners;
    const Expr word = make_load(words, {chunk * chunk_words + var_ / stride % chunk_words});
    return make_cast(load->type, bits == 32 ? word : make_binary(Op::shift_right, word, thread_ % 4 * 8 / bits * bits));
  }

  Span span_;
  Expr var_;
  int64_t extent_;
  Expr thread_;
  const Analyzer& known_;
  const Addresses& addresses_;
  Effects effects_;
  Block& before_;
};

}  // namespace

bool is_bound_by_unpacking(const Kernel& kernel) {
  return has_op(kernel.body, Op::wgmma) && !contains_expr(kernel.body, [](const Expr& call) {
           return call->op == Op::wgmma && call->attrs.integer(attr::n) > most_columns;
         });
}

For with_bytes_from_words(Span span, const For& loop, const Expr& thread, const Analyzer& known,
                          const Addresses& addresses, Block& before) {
  WordLoader loader(span, loop, thread, known, addresses, before);
  For result = loop;
  for (Stmt& stmt : result.body) {
    if (stmt.as<Store>() != nullptr || stmt.as<Let>() != nullptr)
      stmt = map_operands(stmt, [&](const Expr& operand) { return loader.visit(operand); });
  }
  return result;
}

}  // namespace tw::gpu
