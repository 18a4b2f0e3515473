#include "target/tensor_memory.h"

#include <algorithm>
#include <numeric>

namespace tw {
namespace {

using namespace dtype;

// Two inputs go together if they are the same, or both have 8 bits and the same kind.
struct Row {
  DType input;
  std::string_view kind;
  uint32_t format;
  DType accumulator, narrow_accumulator = none;
  std::string_view scaled_kind = {};
  bool Target::*needs = &Target::has_tensor_memory;
};

constexpr Row rows[] = {
    {f16, "f16", 0, f32, f16},
    {bf16, "f16", 1, f32},
    {tf32, "tf32", 2, f32},
    {f32, "tf32", 2, f32},
    {e4m3, "f8f6f4", 0, f32, f16, "mxf8f6f4"},
    {e5m2, "f8f6f4", 1, f32, f16, "mxf8f6f4"},
    {e2m1_padded, "f8f6f4", 5, f32, f16, "mxf8f6f4"},
    {u8, "i8", 0, i32, none, "", &Target::has_int8_tcgen05},
    {i8, "i8", 1, i32, none, "", &Target::has_int8_tcgen05},
};

constexpr int64_t instruction_bits = 256;  // along k
constexpr uint32_t scales_are_e8m0 = 1 << 23;

// `access` has the digits of one shape in one warpgroup, which is `unit` columns wide. The other warpgroups take other
// rows of `more_rows`, and then other columns. Any that are left have no part.
TensorAccess spread(TensorAccess access, const Digits& more_rows, int64_t width, int64_t unit, ThreadRange threads) {
  Fragment& layout = access.layout;
  const int last = static_cast<int>(layout.shape.size()) - 1;
  int64_t groups = threads.count / tensor_lanes;
  Digits outer;
  for (const Digit& digit : more_rows) {
    const int64_t taken = std::gcd(groups, digit.extent);
    layout.thread.push_back({taken, digit.axis, digit.stride});
    outer.push_back({digit.extent / taken, digit.axis, digit.stride * taken});
    groups /= taken;
  }
  groups = std::gcd(groups, width / unit);
  access.run = width / unit / groups;
  layout.thread.push_back({groups, last, width / groups});
  layout.reg.push_back({access.run, last, unit});
  layout.reg.insert(layout.reg.end(), outer.begin(), outer.end());
  layout.first_thread = threads.first;
  layout = layout.normalized();
  return access;
}

}  // namespace

int64_t TensorTile::band() const {
  return parts > 1 ? tensor_lanes / parts : shape.end()[-2] % tensor_lanes == 0 ? tensor_lanes : tensor_lanes / 2;
}

int64_t TensorTile::columns() const { return product(shape) / band() / parts * cell_bits / 32; }

Expr TensorTile::address(const Exprs& element) const {
  Expr row = make_int(0);
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) row = row * shape[axis] + make_cast(i32, element[axis]);
  const int64_t width = shape.back() / parts, per_word = 32 / cell_bits;
  const Expr column = make_cast(i32, element.back()), inner = row % band();
  const Expr lane = parts > 1 ? inner + column / width * band() : band() == 64 ? inner / 16 * 32 + inner % 16 : inner;
  return lane * 65536 + row / band() * (width / per_word) + (parts > 1 ? column % width : column) / per_word +
         first_column;
}

std::vector<TensorAccess> TensorTile::accesses(const Ints& extents, ThreadRange threads) const {
  const int column = static_cast<int>(extents.size()) - 1, row = column - 1;
  const int64_t width = extents.back() / parts, per_word = 32 / cell_bits;
  Digits bands{{extents[row] / band(), row, band()}};
  for (int axis = row; axis-- > 0;) bands.push_back({extents[axis], axis, 1});

  std::vector<TensorAccess> result;
  if (band() * parts == tensor_lanes && width % per_word == 0) {
    const Fragment layout{extents, {{band(), row, 1}, {parts, column, width}}, {{per_word, column, 1}}};
    result.push_back(spread({"32x32b", layout, 1}, bands, width, per_word, threads));
  }
  if (const int64_t own = std::max<int64_t>(per_word, 2); parts == 1 && width % (4 * own) == 0) {
    const Fragment layout{
        extents, {{4, column, own}, {8, row, 1}, {4, row, band() / 4}}, {{own, column, 1}, {2, row, 8}}};
    bands.insert(bands.begin(), {band() / 64, row, 16});
    result.push_back(
        spread({per_word == 1 ? "16x256b" : "16x128b", layout, 2 * own / per_word}, bands, width, 4 * own, threads));
  }
  return result;
}

uint32_t TensorInstruction::description(int64_t m, int64_t n, bool a_k_major, bool b_k_major) const {
  return type_fields | (a_k_major ? 0 : 1 << 15) | (b_k_major ? 0 : 1 << 16) | static_cast<uint32_t>(n / 8 << 17) |
         static_cast<uint32_t>(m / 16 << 24);
}

Expr TensorInstruction::scale_fields(const Expr& a_byte, const Expr& b_byte) {
  return a_byte * (1 << 29) + b_byte * (1 << 4);
}

std::optional<TensorInstruction> tensor_instruction(MmaTypes types, const Target& target) {
  const Row *a = std::ranges::find(rows, types.a, &Row::input), *b = std::ranges::find(rows, types.b, &Row::input);
  if (a == std::end(rows) || b == std::end(rows) || !(target.*a->needs) || types.is_sparse) return std::nullopt;
  if (a->kind != b->kind || (a->format != b->format && types.a.bits != 8)) return std::nullopt;
  if (types.c != a->accumulator && types.c != a->narrow_accumulator) return std::nullopt;
  const int64_t k = instruction_bits / types.a.bits;
  // 32-bit operands may be transposed only under a swizzle that our tiles never have.
  const bool takes_mn_major = types.a.bits < 32;
  const uint32_t inputs = a->format << 7 | b->format << 10, sums = types.c == f16 ? 0 : types.c == f32 ? 1 : 2;
  if (types.scale_block == 0) return TensorInstruction{a->kind, k, inputs | sums << 4, takes_mn_major};
  if (a->scaled_kind.empty() || types.c != f32 || types.scale_block % k != 0) return std::nullopt;
  return TensorInstruction{a->scaled_kind, k, inputs | scales_are_e8m0, takes_mn_major};
}

}  // namespace tw
