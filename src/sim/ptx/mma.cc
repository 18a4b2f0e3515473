// mma.sync, dense and sparse.
#include "sim/ptx/matrices.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

constexpr int most_k = 128;

template <class T>
Action product(Decoder& in, Decoder::Shape shape, std::array<const Type*, 4> types, Sparsity sparsity, bool saturate) {
  const int stored_k = sparsity.metadata < 0 ? shape.k : shape.k / 2;
  const auto regs = [&](int operand, int elements) {
    const int bits = std::min(types[operand]->bits, 32);
    if (elements * bits % 1024 != 0) in.unknown();
    return in.regs(operand, elements * bits / 1024);
  };
  return [=, d = regs(0, shape.m * 8), a = regs(1, shape.m * stored_k), b = regs(2, shape.k * 8),
          c = regs(3, shape.m * 8), read_a = ElementReader<T>(*types[1]), read_b = ElementReader<T>(*types[2]),
          read_c = ElementReader<T>(*types[3])](Frame& f) {
    with_whole_warp(f, [&](Warp& warp) {
      static thread_local std::array<T, size_t{16} * most_k> left, kept, right;
      std::array<T, size_t{16} * 8> sums;
      gather_a(warp, a, read_a, sparsity.metadata < 0 ? left.data() : kept.data(), stored_k);
      if (sparsity.metadata >= 0) expand_sparse(warp, sparsity, types[1]->bits, kept.data(), left.data(), shape.k);
      T* const columns = right.data();
      const int per = read_b.per_register();
      for (int lane = 0; lane < 32; ++lane)
        for (int r = 0; r < std::ssize(b); ++r)
          for (int e = 0; e < per; ++e)
            columns[((4 * r + lane % 4) * per + e) * 8 + lane / 4] = read_b(frame_of(warp, lane)[b[r]], e);
      gather_c(warp, c, read_c, sums.data(), 8);
      multiply_add(left.data(), columns, sums.data(), shape.m, 8, shape.k);
      scatter_d(warp, d, *types[0], saturate, sums.data(), 8);
    });
  };
}

}  // namespace

Action decode_mma(Decoder& in) {
  if (!in.is("mma")) return {};
  in.require({"sync", "aligned", "row", "col"});
  const Sparsity sparsity = in.choose({"sp", "sp::ordered_metadata"}) < 0 ? Sparsity() : Sparsity{in.reg(4), in.reg(5)};
  const Decoder::Shape shape = in.shape();
  const std::array types = {&in.type(), &in.type(), &in.type(), &in.type()};
  const Type &d = *types[0], &a = *types[1], &b = *types[2];
  const int row_bits = shape.k * std::min(a.bits, 32) / (sparsity.metadata < 0 ? 1 : 2);
  const bool known_shape = shape.m == 16 ? row_bits == 128 || row_bits == 256 || (a.bits == 64 && row_bits == 512)
                                         : shape.m == 8 && row_bits == 128 && (a.bits == 64 || !a.is_float());
  if (!known_shape || shape.n != 8 || shape.k > most_k || a.bits != b.bits || a.is_float() != d.is_float() ||
      b.is_float() != d.is_float() || types[3]->is_float() != d.is_float() || (a.bits == 64) != (d.bits == 64))
    in.unknown();
  const bool on_turing =
      sparsity.metadata < 0 && row_bits == 128 && (a.name == "f16" || (shape.m == 8 && !a.is_float()));
  in.needs(a.bits == 64 && shape.m == 16 ? 90 : a.is_float() && a.bits == 8 ? 89 : on_turing ? 75 : 80);
  if (!a.is_float()) return product<int64_t>(in, shape, types, sparsity, in.take("satfinite"));
  if (a.bits < 64) return product<float>(in, shape, types, sparsity, false);
  in.take("rn");
  return product<double>(in, shape, types, sparsity, false);
}

}  // namespace tw::sim
