#include "backends/cuda/copy/row_copies.h"

#include "support/error.h"

namespace tw::cuda {

// The tensor map is that of a copy of one row, and each instruction names three more.
Block lower_row_copy(Span span, const Expr& call, const Tma& tma, const Analyzer& known) {
  const bool loads = call->args[0]->buffer->scope == Scope::global;
  const Expr &tile = call->args[loads ? 1 : 0], &width = tile->args.back();
  const Buffer& matrix = call->args[loads ? 0 : 1]->buffer;
  const Expr first_row = region_starts(tile).end()[-2];
  const auto sides = [&](const Expr& row_of_matrix, const Expr& row_of_tile) {
    Exprs starts = region_starts(tile), extents = region_extents(tile);
    starts.end()[-2] = row_of_tile, extents.end()[-2] = make_int(1);
    const Expr global = make_region(matrix, {row_of_matrix, call->args[2]}, {make_int(1), width}),
               shared = make_region(tile->buffer, starts, extents);
    return loads ? std::pair(global, shared) : std::pair(shared, global);
  };

  const auto [from, to] = sides(make_int(0), make_int(0));
  std::string obstacle = tma.obstacle(from, to, known);
  Block result;
  if (obstacle.empty()) {
    const auto [source, destination] = sides(call->args[3], first_row);
    result =
        tma.issue(span, source, destination, loads ? call->args[7] : Expr(), call->attrs.with({attr::four_rows, true}));
    const int64_t row_bytes = region_bytes(to) / std::ssize(result);
    const bool is_swizzled =
        result[0].as<Eval>() != nullptr && result[0].as<Eval>()->call->args[0]->attrs.integer(attr::swizzle_bytes) != 0;
    if (!known.divisible(first_row * row_bytes, 128) || !same(width, tile->buffer->shape.back()) ||
        (!is_swizzled && result.size() > 1) || is_int(matrix->shape[0], 1))
      obstacle = "it takes whole rows of up to 256 elements, which start at a multiple of 128 bytes";
  }
  if (!obstacle.empty()) {
    throw UserError(span, "TMA cannot copy four rows between {} and {}: {}", matrix->name, tile->buffer->name, obstacle)
        .hint("use T.copy for each row");
  }
  return rewrite_exprs(result, [&](const Expr& expr) {
    if (expr->op != Op::tma_load && expr->op != Op::tma_store) return expr;
    Exprs args = expr->args;
    // TMA wants the start of the first row, where a swizzle puts another element than the row's first.
    if (const int64_t span_bytes = args[0]->attrs.integer(attr::swizzle_bytes); span_bytes != 0) {
      const Expr chunk = first_row * span_bytes / 128 % (span_bytes / 16);
      args[1] = element_region(tile->buffer, gpu::element_at(args[1], {chunk * (128 / tile->buffer->type.bits)}));
    }
    for (size_t i = 4; i < 7; ++i) args.push_back(call->args[i]);
    return with_args(expr, args);
  });
}

}  // namespace tw::cuda
