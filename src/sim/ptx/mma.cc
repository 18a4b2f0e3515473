// mma.sync: dense, sparse, and with block scales.
#include "sim/ptx/matrices.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

constexpr int most_k = 128;

// One operand's block scales. Among each four lanes, two hold those of A's rows g and g + 8, and one those of B's
// column g.
struct ScaleOperand {
  Reg data = -1, byte = -1, thread = -1;

  static ScaleOperand read(Decoder& in, size_t first) {
    return {in.reg(first), in.regs(first + 1, 2)[0], in.regs(first + 1, 2)[1]};
  }

  // Scale (mn, block) goes to out[mn * mn_step + block * block_step].
  void gather(Frame& f, const float* table, int extent, int blocks, float* out, int mn_step, int block_step) const {
    const uint64_t holders = extent / 8;
    if (f[byte] > 3 || f[byte] % blocks != 0 || f[thread] >= 4 / holders)
      fail(f.thread,
           format("{} cannot take its scales from byte {} of thread {}", f.instruction->name, f[byte], f[thread]));
    for (int mn = 0; mn < extent; ++mn) {
      const Frame& holder = frame_of(*f.thread.warp, static_cast<int>(mn % 8 * 4 + f[thread] * holders + mn / 8));
      for (int block = 0; block < blocks; ++block)
        out[mn * mn_step + block * block_step] = table[holder[data] >> 8 * (f[byte] + block) & 255];
    }
  }
};

struct Scaling {
  int blocks = 0;  // along k
  const float* table = nullptr;
  ScaleOperand a, b;
};

template <class T>
Action product(Decoder& in, Decoder::Shape shape, std::array<const Type*, 4> types, Sparsity sparsity, bool saturate,
               Scaling scaling = {}) {
  const int stored_k = sparsity.metadata < 0 ? shape.k : shape.k / 2;
  const auto regs = [&](int operand, int elements) {
    const int bits = std::min(types[operand]->slot_bits(), 32);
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
      if (sparsity.metadata >= 0)
        expand_sparse(warp, sparsity, types[1]->slot_bits(), kept.data(), left.data(), shape.k);
      T* const columns = right.data();
      const int per = read_b.per_register();
      for (int lane = 0; lane < 32; ++lane)
        for (int r = 0; r < std::ssize(b); ++r)
          for (int e = 0; e < per; ++e)
            columns[((4 * r + lane % 4) * per + e) * 8 + lane / 4] = read_b(frame_of(warp, lane)[b[r]], e);
      gather_c(warp, c, read_c, sums.data(), 8);
      if (scaling.blocks == 0) {
        multiply_add(left.data(), columns, sums.data(), shape.m, 8, shape.k);
      } else if constexpr (std::is_same_v<T, float>) {
        std::array<float, size_t{16} * 4> a_scales, b_scales;
        scaling.a.gather(f, scaling.table, 16, scaling.blocks, a_scales.data(), scaling.blocks, 1);
        scaling.b.gather(f, scaling.table, 8, scaling.blocks, b_scales.data(), 1, 8);
        multiply_add_scaled(left.data(), a_scales.data(), columns, b_scales.data(), sums.data(), 16, 8, shape.k,
                            scaling.blocks);
      }
      scatter_d(warp, d, *types[0], saturate, sums.data(), 8);
    });
  };
}

// The forms that sm_120 adds, which name a kind.
Action decode_narrow_floats(Decoder& in, int kind, Decoder::Shape shape, std::array<const Type*, 4> types,
                            Sparsity sparsity) {
  enum : uint8_t { f8f6f4, mxf8f6f4, mxf4, mxf4nvf4 };
  in.needs_family({120});
  const bool packed = kind >= mxf4;
  for (const int operand : {1, 2}) {
    const Type& type = *types[operand];
    if (!type.name.starts_with('e') || type.count > 1 || (packed && type.bits != 4)) in.unknown();
    if (!packed) types[operand] = &in_byte(type);
  }
  const bool known_result = types[0]->name == "f32" || (kind == f8f6f4 && types[0]->name == "f16");
  if (!known_result || types[3] != types[0] || shape.m != 16 || shape.n != 8 ||
      shape.k != 32 << packed << (sparsity.metadata >= 0))
    in.unknown();
  if (kind == f8f6f4) return product<float>(in, shape, types, sparsity, false);

  in.require({"block_scale"});
  const Type& scale = in.type();
  const int named = in.choose({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"}),
            blocks = named < 0 ? 1 + packed : 1 << named;
  const bool known_blocks = kind == mxf4nvf4 ? named > 0 : blocks == 1 + packed;
  if (!known_blocks || (scale.name != "ue8m0" && (scale.name != "ue4m3" || blocks != 4))) in.unknown();
  const size_t first = sparsity.metadata < 0 ? 4 : 6;
  return product<float>(in, shape, types, sparsity, false,
                        {blocks, float_table(scale), ScaleOperand::read(in, first), ScaleOperand::read(in, first + 2)});
}

}  // namespace

Action decode_mma(Decoder& in) {
  if (!in.is("mma")) return {};
  in.require({"sync", "aligned", "row", "col"});
  const Sparsity sparsity = in.choose({"sp", "sp::ordered_metadata"}) < 0 ? Sparsity() : Sparsity{in.reg(4), in.reg(5)};
  const Decoder::Shape shape = in.shape();
  const std::array types = {&in.type(), &in.type(), &in.type(), &in.type()};
  if (const int kind = in.choose({"kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"}); kind >= 0)
    return decode_narrow_floats(in, kind, shape, types, sparsity);
  const Type &d = *types[0], &a = *types[1], &b = *types[2];
  const int row_bits = shape.k * std::min(a.bits, 32) / (sparsity.metadata < 0 ? 1 : 2);
  const bool known_shape = shape.m == 16 ? row_bits == 128 || row_bits == 256 || (a.bits == 64 && row_bits == 512)
                                         : shape.m == 8 && row_bits == 128 && (a.bits == 64 || !a.is_float());
  if (!known_shape || shape.n != 8 || shape.k > most_k || a.bits != b.bits || a.is_float() != d.is_float() ||
      b.is_float() != d.is_float() || types[3]->is_float() != d.is_float() || (a.bits == 64) != (d.bits == 64) ||
      (a.is_float() && a.bits < 8))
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
