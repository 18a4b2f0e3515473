// A sparse product becomes a dense one, whose left side is rebuilt in a fragment.
//
// Each group of 4 elements along K keeps 2, and has 4 bits of metadata: the positions of the first and of the second,
// 2 bits each. With 32-bit elements a group of 2 keeps 1, and the positions count its 16-bit halves.
#include "ir/text.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "support/error.h"

namespace tw {
namespace {

constexpr int bits_per_group = 4;

// The element of a matrix region at a row and a column.
Expr element_of(const Expr& region, bool transposed, const Expr& row, const Expr& column) {
  Exprs indices = region_starts(region);
  indices.rbegin()[1] = indices.rbegin()[1] + (transposed ? column : row);
  indices.back() = indices.back() + (transposed ? row : column);
  return make_load(region->buffer, std::move(indices));
}

Block expand(const Expr& call, Span span) {
  const Expr &kept = call->args[0], &metadata = call->args[4];
  const bool turned = call->attrs.flag(attr::transpose_a), metadata_turned = call->attrs.flag(attr::transpose_e);
  const DType type = kept->buffer->type, word = metadata->buffer->type;
  const Exprs sizes = region_extents(kept), word_counts = region_extents(metadata);
  const Expr rows = sizes.rbegin()[turned ? 0 : 1], depth = sizes.rbegin()[turned ? 1 : 0] * 2;
  const int group_size = type.bits == 32 ? 2 : 4, groups_per_word = word.bits / bits_per_group;
  if (type.bits < 8 || type.bits > 32 || !word.is_integer() || word.bits > 32) {
    throw UserError(span, "T.gemm_sp needs elements of 8 to 32 bits and integer metadata, but got {} and {}", type,
                    word);
  }
  if (word_counts.size() < 2 || !same(word_counts.rbegin()[metadata_turned ? 0 : 1], rows) ||
      !same(word_counts.rbegin()[metadata_turned ? 1 : 0] * int64_t{group_size} * groups_per_word, depth)) {
    throw UserError(span, "the metadata {} is ({}), but {} rows of {} need {} bits for each {} elements",
                    metadata->buffer->name, join(word_counts), rows, depth, bits_per_group, group_size);
  }

  const Buffer dense = make_buffer(kept->buffer->name + "_dense", type, Scope::fragment, {rows, depth}, span);
  const Expr i = make_var("i"), k = make_var("k"), positions = make_var("positions"), group = k / group_size;
  const Expr packed = make_cast(dtype::i32, element_of(metadata, metadata_turned, i, group / groups_per_word));
  const Expr shifted = make_binary(Op::shift_right, packed, group % groups_per_word * bits_per_group);
  Expr value = make_constant(0, type);
  for (int slot = 0; slot < group_size / 2; ++slot) {
    const Expr position = slot == 0 ? positions % 4 : positions / 4;
    value = make_select(equal(position / (4 / group_size), k % group_size),
                        element_of(kept, turned, i, group * (group_size / 2) + slot), value);
  }
  const Block body{make_stmt(span, Let{positions, make_binary(Op::bit_and, shifted, make_int(15))}),
                   make_stmt(span, Store{dense, {i, k}, value})};
  return {make_stmt(span, Alloc{dense}), make_stmt(span, Parallel{{i, k}, {rows, depth}, body}),
          make_call(span, Op::gemm, {whole_region(dense), call->args[1], call->args[2], call->args[3]},
                    call->attrs.without(attr::transpose_a).without(attr::transpose_e))};
}

}  // namespace

Function expand_sparse(const Function& fn, PassContext& context) {
  return rewrite(fn, [&](const Stmt& stmt) -> std::optional<Block> {
    const Expr call = call_of(stmt, Op::gemm_sparse);
    if (!call) return std::nullopt;
    context.declined(stmt.span(), "sparse", "T.gemm_sp runs as a dense product: sparse tensor cores are not used");
    return expand(call, stmt.span());
  });
}

}  // namespace tw
