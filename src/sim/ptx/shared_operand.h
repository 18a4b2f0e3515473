// A matrix in shared memory, as a descriptor of wgmma or tcgen05 gives it. It is read in pieces of 16 bytes, eight rows
// of which form a core matrix. In a K-major operand a row is one m or n; in an MN-major one it is one k.
#pragma once

#include <cstring>

#include "sim/ptx/matrices.h"
#include "sim/ptx/tensor_map.h"

namespace tw::sim {

class SharedOperand {
 public:
  // `span` is the width of the swizzle, or 16 for none. With `wide_atoms` it moves 32 bytes at a time, among four rows.
  SharedOperand(const Block& block, uint64_t descriptor, uint32_t span, bool mn_major, bool wide_atoms = false)
      : shared_(block.shared),
        start_((descriptor & 0x3FFF) << 4),
        leading_((descriptor >> 16 & 0x3FFF) << 4),
        stride_((descriptor >> 32 & 0x3FFF) << 4),
        span_(span),
        mn_major_(mn_major),
        wide_atoms_(wide_atoms) {
    if (mn_major && span == 16) std::swap(leading_, stride_);
  }

  // The first `bytes` of a row's piece with this number.
  __uint128_t piece(Thread& thread, Actor& actor, uint32_t row, uint32_t number, size_t bytes) const {
    const uint32_t rows = wide_atoms_ ? 4 : 8, byte = 16 * number;
    const uint32_t plain = start_ + row / rows * stride_ + row % rows * span_ + byte / span_ * leading_ + byte % span_;
    std::byte* address = shared_ + (wide_atoms_ ? plain ^ (plain >> 7 & 3) << 5 : swizzled(plain, span_));
    thread.cluster->memory().access(thread, actor, address, bytes, 16);
    __uint128_t bits = 0;
    std::memcpy(&bits, address, 16);
    return bits;
  }

  // Element (mn, k) goes to out[mn * mn_step + k * k_step]. A `padded` piece holds 16 elements, however narrow.
  template <class T>
  void read(Thread& thread, Actor& actor, const ElementReader<T>& element, int extent, int depth, T* out, int mn_step,
            int k_step, bool padded = false) const {
    const int width = element.type().bits, per_piece = padded ? 16 : 128 / width;
    const int rows = mn_major_ ? depth : extent, columns = mn_major_ ? extent : depth;
    const ptrdiff_t row_step = mn_major_ ? k_step : mn_step, column_step = mn_major_ ? mn_step : k_step;
    for (int row = 0; row < rows; ++row)
      for (int column = 0, number = 0; column < columns; ++number) {
        const __uint128_t bits = piece(thread, actor, row, number, per_piece * width / 8);
        for (const auto half : {static_cast<uint64_t>(bits), static_cast<uint64_t>(bits >> per_piece / 2 * width)})
          for (int e = 0; e < per_piece / 2; ++e, ++column)
            out[row * row_step + column * column_step] = element(half >> e * width, 0);
      }
  }

 private:
  std::byte* shared_;
  uint32_t start_, leading_, stride_, span_;
  bool mn_major_, wide_atoms_;
};

}  // namespace tw::sim
