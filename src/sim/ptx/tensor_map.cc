#include "sim/ptx/tensor_map.h"

#include <algorithm>
#include <cstring>

#include "support/error.h"

namespace tw::sim {
namespace {

// A map holds its own description, with this added to the rank to tell it from other bytes.
constexpr int rank_mark = 0x7E4500;
static_assert(sizeof(runtime::TensorMapSpec) <= sizeof(runtime::TensorMap));

}  // namespace

const Type& element_type(const runtime::TensorMapSpec& spec) {
  constexpr std::array names = {"u8", "u16", "u32", "s32", "u64", "f16", "bf16", "f32", "u4", "u4", "u6"};
  return *find_type(names.at(static_cast<size_t>(spec.element)));
}

uint32_t piece_bytes(const runtime::TensorMapSpec& spec) {
  return spec.element >= runtime::TensorMapElement::u4_padded ? 2 * element_type(spec).bits : 16;
}

uint32_t row_pitch(const runtime::TensorMapSpec& spec) {
  return std::max<uint32_t>(spec.box[0] * element_type(spec).bits * 2 / piece_bytes(spec), spec.swizzle_bytes);
}

void encode_tensor_map(const runtime::TensorMapSpec& spec, runtime::TensorMap& map) {
  const auto require = [](bool holds, const std::string& problem) {
    if (!holds) throw SimulationError("the driver would refuse this tensor map: {}", problem);
  };
  require(spec.rank >= 1 && spec.rank <= 5, format("it has {} axes", spec.rank));
  const bool padded = piece_bytes(spec) < 16;
  const uint64_t alignment = padded ? 32 : 16, bits = element_type(spec).bits;
  // The driver wants 32 for a padded type, but NumPy does not align its arrays that well.
  require(reinterpret_cast<uintptr_t>(spec.base) % 16 == 0, "its address is no multiple of 16 bytes");
  const int swizzle = spec.swizzle_bytes;
  require(swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128,
          format("it has a swizzle of {} bytes", swizzle));
  require(spec.extents[0] % (padded      ? 128
                             : bits == 4 ? 2
                                         : 1) ==
              0,
          format("its rows have {} elements of {} bits", spec.extents[0], bits));
  require(!padded || (spec.box[0] == 128 && swizzle % 128 == 0),
          "a padded type needs a box that is 128 elements wide, and a swizzle of 128 bytes or none");
  uint64_t box_bits = padded ? 8 : bits;
  const uint64_t row_bits = box_bits * spec.box[0], row_bytes = row_bits / 8;
  for (int axis = 0; axis < spec.rank; ++axis) {
    require(spec.extents[axis] >= 1 && spec.extents[axis] <= uint64_t{1} << 32,
            format("axis {} has the extent {}", axis, spec.extents[axis]));
    require(spec.box[axis] >= 1 && spec.box[axis] <= 256,
            format("its box is {} long on axis {}, and 256 is the most", spec.box[axis], axis));
    require(axis == 0 || (spec.strides_bytes[axis] % alignment == 0 && spec.strides_bytes[axis] < uint64_t{1} << 40),
            format("axis {} has a stride of {} bytes, which must be a multiple of {}", axis, spec.strides_bytes[axis],
                   alignment));
    box_bits *= spec.box[axis];
  }
  require(row_bits % 128 == 0, format("the rows of its box have {} bytes, which is no multiple of 16", row_bytes));
  require(!swizzle || row_bytes <= static_cast<uint64_t>(swizzle),
          format("the rows of its box have {} bytes, more than its swizzle's {}", row_bytes, swizzle));
  require(box_bits / 8 <= 228 << 10, format("its box has {} bytes", box_bits / 8));

  runtime::TensorMapSpec encoded = spec;
  encoded.rank += rank_mark;
  map = {};
  std::memcpy(map.opaque.data(), &encoded, sizeof encoded);
}

std::optional<runtime::TensorMapSpec> decode_tensor_map(const std::byte* map) {
  runtime::TensorMapSpec spec;
  std::memcpy(&spec, map, sizeof spec);
  const int64_t rank = int64_t{spec.rank} - rank_mark;
  if (rank < 1 || rank > 5) return std::nullopt;
  spec.rank = static_cast<int>(rank);
  return spec;
}

void for_each_row(const runtime::TensorMapSpec& spec, const std::array<int32_t, 5>& corner,
                  const std::function<void(const BoxRow&)>& visit) {
  const int64_t bits = element_type(spec).bits, width = spec.box[0];
  const int64_t first = std::clamp<int64_t>(-int64_t{corner[0]}, 0, width);
  const int64_t end = std::clamp<int64_t>(static_cast<int64_t>(spec.extents[0]) - corner[0], first, width);
  const auto bytes_of = [&](int64_t elements) { return static_cast<uint32_t>(elements * bits / 8); };
  const uint32_t pitch = row_pitch(spec);
  uint32_t rows = 1;
  for (int axis = 1; axis < spec.rank; ++axis) rows *= spec.box[axis];

  for (uint32_t row = 0; row < rows; ++row) {
    int64_t offset = (corner[0] + first) * bits / 8;
    bool inside = true;
    for (uint32_t axis = 1, rest = row; axis < static_cast<uint32_t>(spec.rank); rest /= spec.box[axis++]) {
      const int64_t index = int64_t{corner[axis]} + rest % spec.box[axis];
      inside &= static_cast<uint64_t>(index) < spec.extents[axis];
      if (inside) offset += index * static_cast<int64_t>(spec.strides_bytes[axis]);
    }
    visit({row * pitch, bytes_of(width), bytes_of(first), inside ? bytes_of(end - first) : 0,
           static_cast<std::byte*>(spec.base) + offset});
  }
}

}  // namespace tw::sim
