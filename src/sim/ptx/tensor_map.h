// Tensor maps, and the pieces into which one cuts a box.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <optional>

#include "runtime/module.h"
#include "sim/ptx/numbers.h"

namespace tw::sim {

// Refuses what cuTensorMapEncodeTiled refuses.
void encode_tensor_map(const runtime::TensorMapSpec& spec, runtime::TensorMap& map);
// Nothing if the bytes are no tensor map.
std::optional<runtime::TensorMapSpec> decode_tensor_map(const std::byte* map);

const Type& element_type(const runtime::TensorMapSpec& spec);
// How many bytes of the tensor go into 16 of shared memory. They are fewer for the padded types of 4 and 6 bits.
uint32_t piece_bytes(const runtime::TensorMapSpec& spec);
// The distance between the rows of a box in shared memory. A box narrower than its swizzle keeps the swizzle's pitch.
uint32_t row_pitch(const runtime::TensorMapSpec& spec);

// The XOR that a swizzle of 32, 64 or 128 bytes applies to a shared address. With 0 or 16 bytes there is none.
inline uint32_t swizzled(uint32_t address, uint32_t swizzle_bytes) {
  return swizzle_bytes > 16 ? address ^ (address >> 7 & (swizzle_bytes / 16 - 1)) << 4 : address;
}

// One run of a box along its innermost axis.
struct BoxRow {
  uint32_t shared_offset;         // of its start, before the swizzle
  uint32_t bytes;                 // the whole row, as the tensor stores it
  uint32_t first_inside, inside;  // the bytes that lie within the tensor
  std::byte* global;              // the first of those
};

void for_each_row(const runtime::TensorMapSpec& spec, const std::array<int32_t, 5>& corner,
                  const std::function<void(const BoxRow&)>& visit);

}  // namespace tw::sim
