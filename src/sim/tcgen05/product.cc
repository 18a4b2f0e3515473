// tcgen05.mma. One thread issues it, and each quarter of each block's lanes works out its own part of D. In a pair,
// each block holds half of A's rows, and half of B's columns, which both use.
//
//   rows of a block        lanes of quarter q         its rows     its part of N    the manual's layout
//   128                    all 32                     32q          all              A, D
//   64                     the lower or upper 16      16q          all              F
//   64 in a pair or .ws    all 32                     32 (q % 2)   half q / 2       B, E
//   32 (.ws)               all 32                     0            quarter q        G
//
// An A in tensor memory lies in the same lanes as the rows of D that it makes. Scales are repeated in every quarter:
// those of row or column i are in lane i % 32 and column i / 32.
#include <cmath>

#include "sim/report.h"
#include "sim/tcgen05/instructions.h"

namespace tw::sim {
namespace {

using Use = TensorMemory::Use;

enum class Kind : uint8_t { f16, tf32, f8f6f4, i8, mxf8f6f4, mxf4, mxf4nvf4 };

// What the instruction's name and operands say.
struct Operands {
  Kind kind;
  int group;
  bool stationary;
  int scales = 0;  // for each row of A
  Address d{}, a_address{}, a_scales{}, b_scales{};
  Reg a_descriptor = -1, b = -1, description = -1, accumulate = -1, shrink = -1, zero_columns = -1;
  std::vector<Reg> disabled_lanes;
};

// The types that the descriptor's fields stand for, by kind. Looking one up by name at each product would be slow.
struct Types {
  std::array<const Type*, 8> inputs{};
  std::array<const Type*, 4> results{};
  std::array<const float*, 2> scales{float_table(*find_type("ue4m3")), float_table(*find_type("ue8m0"))};

  explicit Types(Kind kind) {
    const auto fill = [](auto& types, Decoder::Words names) {
      std::ranges::transform(names, types.begin(), find_type);
    };
    switch (kind) {
      case Kind::f16: fill(inputs, {"f16", "bf16"}); break;
      case Kind::tf32: fill(inputs, {"", "", "tf32"}); break;
      case Kind::i8: fill(inputs, {"u8", "s8"}); break;
      case Kind::f8f6f4:
      case Kind::mxf8f6f4: fill(inputs, {"e4m3", "e5m2", "", "e2m3", "e3m2", "e2m1"}); break;
      case Kind::mxf4:
      case Kind::mxf4nvf4: fill(inputs, {"", "e2m1"}); break;
    }
    kind == Kind::i8 ? fill(results, {"", "", "s32"}) : fill(results, {kind == Kind::tf32 ? "" : "f16", "f32"});
  }
};

// What the instruction descriptor says.
struct Description {
  int m, n, k;
  const Type *a, *b, *d;
  bool negates, transposes_a, transposes_b, saturates;
  const float* scale_table = nullptr;
  int a_scale_byte = 0, b_scale_byte = 0;

  Description(Thread& thread, const Operands& in, const Types& types, uint32_t bits) {
    const auto field = [&](int first, int count) { return static_cast<int>(bits >> first & ((1 << count) - 1)); };
    const auto require = [&](bool holds, std::string_view problem) {
      if (!holds) fail(thread, format("invalid instruction descriptor {:#010x}: {}", bits, problem));
    };
    const bool scaled = in.scales > 0, packed = in.kind >= Kind::mxf4, integers = in.kind == Kind::i8;
    if (packed && field(31, 1)) fail(thread, "the simulator has no model of a tcgen05.mma with K = 96");
    require(!field(2, 1), "it says sparse, and the instruction is dense");
    require(!(bits & (scaled ? 0x8700'004B : integers ? 0x2080'6040 : 0x2080'0048)), "a reserved bit is set");
    m = field(24, 5) << 4;
    n = field(17, 6) << 3;
    k = in.kind == Kind::tf32 ? 8 : in.kind == Kind::f16 ? 16 : packed ? 64 : 32;
    a = types.inputs[field(7, 3)];
    b = types.inputs[field(10, 3)];
    d = types.results[scaled ? 1 : field(4, 2)];
    negates = field(13, 1) != field(14, 1);
    transposes_a = field(15, 1);
    transposes_b = field(16, 1);
    saturates = field(3, 1);
    require(a && b && d && (in.kind != Kind::f16 || (a == b && (d->bits == 32 || a->name == "f16"))),
            "its types do not go with the instruction's kind");

    const int n_step = integers ? (in.group == 2 ? 32 : n > 32 ? 16 : 8) : 8 * in.group;
    const bool known_shape = in.stationary
                                 ? (m == 32 || m == 64 || m == 128) && (n == 64 || n == 128 || n == 256)
                                 : (m == 128 * in.group || (m == 64 * in.group && (!scaled || in.group == 2))) &&
                                       n > 0 && n <= 256 && n % n_step == 0;
    if (!known_shape) require(false, format("this instruction has no shape with M = {} and N = {}", m, n));
    require(!transposes_a || in.a_descriptor >= 0, "an A in tensor memory cannot be transposed");
    require(!(transposes_a && a->bits < 8) && !(transposes_b && b->bits < 8),
            "elements of under 8 bits must be K-major");
    require(!transposes_b || b->bits > 8 || n % (16 * in.group) == 0,
            "an N-major B of 8 bits needs 16 columns for each block");
    if (!scaled) return;
    require(field(23, 1) || in.scales == 4, "scales of type ue4m3 need blocks of 16");
    scale_table = types.scales[field(23, 1)];
    a_scale_byte = field(29, 2);
    b_scale_byte = field(4, 2);
    require(a_scale_byte % in.scales == 0 && b_scale_byte % in.scales == 0, "its scales do not lie within one cell");
  }
};

// One quarter's share, as the table above gives it.
struct Share {
  int first_lane, lanes, first_row, first_column, columns;
};

template <class T>
class Product {
 public:
  Product(Frame& f, const Operands& in, const Types& types)
      : f_(f),
        thread_(f.thread),
        in_(in),
        memory_(thread_.cluster->tensor_memory()),
        what_(thread_, in, types, f[in.description]),
        d_(tensor_address(f, in.d)),
        rows_(what_.m / in.group),
        uses_half_(rows_ == 64 && in.group == 1 && !in.stationary),
        operation_(memory_.order().issue(
            thread_, TensorOperation::Kind::product,
            uint64_t{1} << 63 | static_cast<uint64_t>(what_.m << 16 | what_.n) << 32 | d_.lane << 16 | d_.column)),
        reader_(shared_reader(thread_, operation_)) {}

  void run() {
    if (d_.lane != 0 && !(uses_half_ && d_.lane == 16))
      fail(thread_, format("an accumulator with M = {} cannot start at lane {} of tensor memory", what_.m, d_.lane));
    if (in_.zero_columns >= 0 && (f_[in_.zero_columns] >> 39 & 1 || f_[in_.zero_columns] >> 56 != 0))
      fail(thread_, "the simulator has no model of a zero-column mask");
    const std::span<Block> blocks = memory_.group_of(thread_, in_.group);
    const int n = what_.n, k = what_.k, own_n = n / in_.group;
    for (int half = 0; half < in_.group; ++half)
      read_shared(blocks[half], in_.b, *what_.b, what_.transposes_b, own_n, room_.b.data() + half * own_n, 1, n);
    if (what_.negates) std::transform(room_.b.data(), room_.b.data() + n * k, room_.b.data(), std::negate());
    for (const Block& block : blocks) {
      if (in_.a_descriptor >= 0)
        read_shared(block, in_.a_descriptor, *what_.a, what_.transposes_a, rows_, room_.a.data(), k, 1);
      for (int quarter = 0; quarter < 4; ++quarter) multiply(block, share_of(quarter));
    }
  }

 private:
  static constexpr size_t most_n = 256, most_k = 64;
  struct Room {
    std::array<T, tensor_lanes * most_k> a;
    std::array<T, most_k * most_n> b, own_b;
    std::array<T, 32 * most_n> sums;
  };
  static Room& thread_room() {
    static thread_local const auto room = std::make_unique<Room>();
    return *room;
  }

  bool pads() const { return in_.kind == Kind::f8f6f4 || in_.kind == Kind::mxf8f6f4; }

  Share share_of(int quarter) const {
    if (uses_half_) return {32 * quarter + d_.lane, 16, 16 * quarter, 0, what_.n};
    const int columns = what_.n * rows_ / tensor_lanes;
    return {32 * quarter, 32, 32 * quarter % rows_, 32 * quarter / rows_ * columns, columns};
  }

  void read_shared(const Block& block, Reg descriptor, const Type& type, bool mn_major, int extent, T* out, int mn_step,
                   int k_step) {
    described_operand(thread_, block, f_[descriptor], mn_major, type.bits)
        .read(thread_, reader_, ElementReader<T>(type), extent, what_.k, out, mn_step, k_step, pads());
  }

  // Its rows take 8 columns, whatever the kind.
  void read_a(const Block& block, const Share& share, T* out) {
    const TensorAddress corner = tensor_address(f_, in_.a_address);
    if (corner.lane != d_.lane)
      fail(thread_, format("A starts at lane {} of tensor memory, and must start at the accumulator's, {}", corner.lane,
                           d_.lane));
    memory_.access(operation_, Use::read, block, {share.first_lane, corner.column}, share.lanes, 8);
    const ElementReader<T> element(pads() ? in_byte(*what_.a) : *what_.a);
    for (int row = 0; row < share.lanes; ++row)
      for (const uint32_t cell : std::span(memory_.at(block, share.first_lane + row, corner.column), 8))
        for (int e = 0; e < element.per_register(); ++e) *out++ = element(cell, e);
  }

  // The scale of block `s` of row or column `first + i` goes to out[i * step + s * block_step].
  void read_scales(const Block& block, const Share& share, const Address& operand, int byte, int first, int count,
                   float* out, int step, int block_step) {
    const TensorAddress corner = tensor_address(f_, operand);
    if (corner.lane != 0) fail(thread_, format("scales start at lane 0 of tensor memory, not at {}", corner.lane));
    const int column = corner.column + first / 32;
    memory_.access(operation_, Use::read, block, {share.first_lane, column}, 32, (count + 31) / 32);
    for (int i = 0; i < count; ++i)
      for (int s = 0; s < in_.scales; ++s)
        out[i * step + s * block_step] =
            what_.scale_table[*memory_.at(block, share.first_lane + i % 32, column + i / 32) >> 8 * (byte + s) & 255];
  }

  void multiply_scaled(const Block& block, const Share& share, const float* a, const float* b, float* sums) {
    const int count = in_.scales;
    std::array<float, size_t{32} * 4> a_scales, repeated;
    std::array<float, most_n * 4> b_scales;
    read_scales(block, share, in_.a_scales, what_.a_scale_byte, share.first_row, 32, a_scales.data(), count, 1);
    for (int lane = 0; lane < tensor_lanes; lane += 32) {
      read_scales(block, {.first_lane = lane}, in_.a_scales, what_.a_scale_byte, share.first_row, 32, repeated.data(),
                  count, 1);
      if (std::memcmp(repeated.data(), a_scales.data(), sizeof(float) * 32 * count) != 0)
        fail(thread_, "the scales of A must be the same in all four quarters of tensor memory");
    }
    read_scales(block, share, in_.b_scales, what_.b_scale_byte, 0, share.columns, b_scales.data(), 1, share.columns);
    multiply_add_scaled(a, a_scales.data(), b, b_scales.data(), sums, 32, share.columns, what_.k, count);
  }

  void multiply(const Block& block, const Share& share) {
    const int k = what_.k, columns = share.columns;
    T *const a = room_.a.data() + share.first_row * k, *b = room_.b.data(), *const sums = room_.sums.data();
    if (in_.a_descriptor < 0) read_a(block, share, a);
    if (columns < what_.n) {
      for (int i = 0; i < k; ++i)
        std::copy_n(b + i * what_.n + share.first_column, columns, room_.own_b.data() + i * columns);
      b = room_.own_b.data();
    }
    const bool accumulates = f_[in_.accumulate] != 0;
    memory_.access(operation_, accumulates ? Use::update : Use::write, block, {share.first_lane, d_.column},
                   share.lanes, columns);
    std::fill_n(sums, share.lanes * columns, T{});
    if (in_.scales == 0) {
      multiply_add(a, b, sums, share.lanes, columns, k);
    } else if constexpr (std::is_same_v<T, float>) {
      multiply_scaled(block, share, a, b, sums);
    }
    for (int row = 0; row < share.lanes; ++row) {
      const int lane = share.first_lane + row, word = block.rank % in_.group * 4 + lane / 32;
      if (in_.disabled_lanes.empty() || !(f_[in_.disabled_lanes[word]] >> lane % 32 & 1))
        add_row(memory_.at(block, lane, d_.column), sums + row * columns, columns, accumulates);
    }
  }

  // An f16 takes the low half of a cell.
  void add_row(uint32_t* cells, const T* sums, int columns, bool accumulates) const {
    if (!accumulates) std::fill_n(cells, columns, 0);
    if constexpr (std::is_same_v<T, float>) {
      const float kept = in_.shrink < 0 ? 1 : std::ldexp(1.0F, -static_cast<int>(f_[in_.shrink] & 15));
      if (what_.d->bits == 32) {
        for (int j = 0; j < columns; ++j)
          cells[j] = std::bit_cast<uint32_t>(std::bit_cast<float>(cells[j]) * kept + sums[j]);
      } else {
        for (int j = 0; j < columns; ++j) cells[j] = what_.d->encode(what_.d->decode(cells[j]) * kept + sums[j]);
      }
    } else {
      for (int j = 0; j < columns; ++j) {
        const int64_t sum = static_cast<int32_t>(cells[j]) + sums[j];
        cells[j] = what_.saturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
      }
    }
  }

  Frame& f_;
  Thread& thread_;
  const Operands& in_;
  TensorMemory& memory_;
  Room& room_ = thread_room();
  const Description what_;
  const TensorAddress d_;
  const int rows_;        // of one block
  const bool uses_half_;  // of the lanes
  const int operation_;
  Actor reader_;
};

int decode_scale_count(Decoder& in, Kind kind) {
  in.require({"block_scale"});
  const int in_32 = kind == Kind::mxf8f6f4 ? 1 : 2;
  const int named = in.choose({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32"});
  const int count = named < 0 ? in_32 : std::array{1, 2, 4, 4, in_32}[named];
  if (kind == Kind::mxf4nvf4 ? named < 0 || count == 1 : count != in_32) in.unknown();
  return count;
}

// A collector buffer may keep an operand from one product to the next, but need not, so it changes nothing here.
void ignore_collector(Decoder& in, bool stationary) {
  for (const char* buffer : {"a", "b0", "b1", "b2", "b3"})
    for (const char* use : {"fill", "use", "lastuse", "discard"})
      if ((*buffer == 'b') == stationary) in.take(format("collector::{}::{}", buffer, use));
}

}  // namespace

Action decode_tensor_product(Decoder& in) {
  const int kind = in.choose(
      {"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  if (kind < 0 || in.take("sp")) in.unknown();
  Operands operands{.kind = static_cast<Kind>(kind), .group = decode_cta_group(in), .stationary = in.take("ws")};
  const bool scaled = operands.kind >= Kind::mxf8f6f4;
  if (operands.stationary && (scaled || operands.group == 2)) in.unknown();
  if (operands.kind == Kind::i8 && (!in.arch().specific || in.arch().number == 103))
    throw PtxError("tcgen05.mma of kind::i8 needs sm_100a or sm_110a, and the kernel is for {}", in.arch().name);
  ignore_collector(in, operands.stationary);

  operands.d = in.address(0, StateSpace::generic);
  if (in.is_address(1)) {
    operands.a_address = in.address(1, StateSpace::generic);
  } else {
    operands.a_descriptor = in.reg(1);
  }
  operands.b = in.reg(2);
  operands.description = in.reg(3);
  size_t next = 4;
  if (scaled) {
    operands.scales = decode_scale_count(in, operands.kind);
    operands.a_scales = in.address(next++, StateSpace::generic);
    operands.b_scales = in.address(next++, StateSpace::generic);
  } else if (!operands.stationary && in.regs(next).size() > 1) {
    operands.disabled_lanes = in.regs(next++, size_t{4} * operands.group);
  }
  operands.accumulate = in.reg(next++);
  if (next < in.size() && operands.stationary) operands.zero_columns = in.reg(next++);
  if (next < in.size() && operands.kind <= Kind::tf32) operands.shrink = in.reg(next++);
  if (next < in.size()) in.unknown();

  return [operands, types = Types(operands.kind)](Frame& f) {
    operands.kind == Kind::i8 ? Product<int64_t>(f, operands, types).run() : Product<float>(f, operands, types).run();
  };
}

}  // namespace tw::sim
