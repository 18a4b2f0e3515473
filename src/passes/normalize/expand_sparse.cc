// A sparse gemm gets its metadata as a fragment of 16-bit words, from which sparse tensor cores take it. Where they
// cannot be used, it becomes a dense gemm, whose left side is rebuilt in a fragment.
//
// Each group of 4 elements along K keeps 2, and has 4 bits of metadata: the positions of the first and of the second,
// 2 bits each. With 32-bit elements a group of 2 keeps 1, and the positions count its 16-bit halves.
#include "analysis/uniformity.h"
#include "ir/rounding.h"
#include "ir/text.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "support/error.h"
#include "target/mma.h"

namespace tw {
namespace {

constexpr int bits_per_group = 4, place_bits = 16;

// The element of a matrix region at a row and a column.
Expr element_of(const Expr& region, bool transposed, const Expr& row, const Expr& column) {
  Exprs indices = region_starts(region);
  indices.rbegin()[1] = indices.rbegin()[1] + (transposed ? column : row);
  indices.back() = indices.back() + (transposed ? row : column);
  return make_load(region->buffer, std::move(indices));
}

class SparseGemm {
 public:
  SparseGemm(const Expr& call, Span span)
      : call_(call), span_(span), type_(call->args[0]->buffer->type), word_(call->args[4]->buffer->type) {
    const Exprs sizes = region_extents(call->args[0]), word_counts = region_extents(call->args[4]);
    const bool turned = call->attrs.flag(attr::transpose_a), metadata_turned = call->attrs.flag(attr::transpose_e);
    rows_ = sizes.rbegin()[turned ? 0 : 1], depth_ = sizes.rbegin()[turned ? 1 : 0] * 2;
    if (type_.bits < 8 || type_.bits > 32 || !word_.is_integer() || word_.bits > 32) {
      throw UserError(span, "T.gemm_sp needs elements of 8 to 32 bits and integer metadata, but got {} and {}", type_,
                      word_);
    }
    if (word_counts.size() < 2 || !same(word_counts.rbegin()[metadata_turned ? 0 : 1], rows_) ||
        !same(word_counts.rbegin()[metadata_turned ? 1 : 0] * group_size() * (word_.bits / bits_per_group), depth_)) {
      throw UserError(span, "the metadata {} is ({}), but {} rows of {} need {} bits for each {} elements",
                      call->args[4]->buffer->name, join(word_counts), rows_, depth_, bits_per_group, group_size());
    }
  }

  // Why the sparse tensor cores cannot do it; "" if they can.
  std::string obstacle(const Target& target) const {
    const MmaTypes types{type_, call_->args[1]->buffer->type, call_->args[2]->buffer->type, true};
    const std::optional<MatrixInstruction> instruction = warp_instruction(types, target);
    if (!instruction) return "the target has no sparse instruction for these types";
    if (as_int(rows_).value_or(1) % instruction->m() != 0 || as_int(depth_).value_or(1) % instruction->k() != 0)
      return format("M and K are not multiples of {} and {}", instruction->m(), instruction->k());
    return word_.bits < 8 ? "the metadata's elements are narrower than a byte" : "";
  }

  Block with_places() const {
    const int64_t words = *as_int(depth_) / group_size() * bits_per_group / place_bits;
    const Exprs shape{rows_, make_int(round_up(words, words_of_places))};
    const Buffer places =
        make_buffer(call_->args[4]->buffer->name + "_places", dtype::u16, Scope::fragment, shape, span_);
    const Expr i = make_var("i"), j = make_var("j");
    Expr value = bits_at(i, j, place_bits);
    if (word_.bits < place_bits)
      value = make_binary(Op::bit_and, bits_at(i, j * 2, 8), make_int(255)) +
              make_binary(Op::shift_left, bits_at(i, j * 2 + 1, 8), make_int(8));
    value = make_select(less(j, words), make_cast(dtype::u16, value), make_int(0, dtype::u16));
    Exprs args = call_->args;
    args[4] = whole_region(places);
    return {make_stmt(span_, Alloc{places}),
            make_stmt(span_, Parallel{{i, j}, shape, {make_stmt(span_, Store{places, {i, j}, value})}}),
            make_call(span_, Op::gemm, args, call_->attrs.without(attr::transpose_e))};
  }

  Block as_dense() const {
    const Expr& kept = call_->args[0];
    const Buffer dense = make_buffer(kept->buffer->name + "_dense", type_, Scope::fragment, {rows_, depth_}, span_);
    const Expr i = make_var("i"), k = make_var("k"), positions = make_var("positions"), group = k / group_size();
    Expr value = make_constant(0, type_);
    for (int64_t slot = 0; slot < group_size() / 2; ++slot) {
      const Expr position = slot == 0 ? positions % 4 : positions / 4;
      value = make_select(equal(position / (4 / group_size()), k % group_size()),
                          element_of(kept, call_->attrs.flag(attr::transpose_a), i, group * (group_size() / 2) + slot),
                          value);
    }
    const Block body{
        make_stmt(span_, Let{positions, make_binary(Op::bit_and, bits_at(i, group, bits_per_group), make_int(15))}),
        make_stmt(span_, Store{dense, {i, k}, value})};
    return {make_stmt(span_, Alloc{dense}), make_stmt(span_, Parallel{{i, k}, {rows_, depth_}, body}),
            make_call(span_, Op::gemm, {whole_region(dense), call_->args[1], call_->args[2], call_->args[3]},
                      call_->attrs.without(attr::transpose_a).without(attr::transpose_e))};
  }

 private:
  int64_t group_size() const { return type_.bits == 32 ? 2 : 4; }

  // An int32 that starts with one of a row's fields of this many bits.
  Expr bits_at(const Expr& row, const Expr& field, int64_t bits) const {
    const int64_t per_word = std::max<int64_t>(word_.bits / bits, 1);
    const Expr word = element_of(call_->args[4], call_->attrs.flag(attr::transpose_e), row, field / per_word);
    return make_binary(Op::shift_right, make_cast(dtype::i32, word), field % per_word * bits);
  }

  Expr call_;
  Span span_;
  DType type_, word_;
  Expr rows_, depth_;
};

}  // namespace

Function expand_sparse(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](Kernel kernel) {
    if (!has_op(kernel.body, Op::gemm_sparse)) return kernel;
    const Uniformity uniformity(kernel, Uniformity::Collectives::unchecked);
    kernel.body = rewrite_with_threads(
        kernel.body, uniformity, uniformity.everyone(),
        [&](const Stmt& stmt, const Active& active) -> std::optional<Block> {
          const Expr call = call_of(stmt, Op::gemm_sparse);
          if (!call) return std::nullopt;
          const SparseGemm gemm(call, stmt.span());
          std::string obstacle = gemm.obstacle(context.target);
          const int64_t lanes = context.target.warp_lanes;
          if (obstacle.empty() && (!active.threads.hull().made_of(lanes) || kernel.threads[0] % lanes != 0 ||
                                   active.guard.evidently_differs(active.threads)))
            obstacle = "the threads are not whole warps";
          if (obstacle.empty()) return gemm.with_places();
          context.declined(stmt.span(), "sparse", "T.gemm_sp runs as a dense gemm: " + obstacle);
          return gemm.as_dense();
        });
    return kernel;
  });
}

}  // namespace tw
