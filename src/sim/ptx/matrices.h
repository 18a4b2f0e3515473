// What the matrix instructions share: the layout of operands in a warp's registers, and the product itself.
//
// Lane 4g + t belongs to group g. Of an operand with `per` elements in a register:
//
//   A, register r, element e:   row g + 8 (r % 2),   column (4 (r / 2) + t) per + e
//   B, register r, element e:   column g,            row (4 r + t) per + e
//   C and D, element i:         row g + 8 (i / 2 % 2),   column 8 (i / 4) + 2 t + i % 2
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <vector>

#include "sim/ptx/warps.h"

namespace tw::sim {

// Turns elements into numbers of type T: float, double or, for integers, int64_t.
template <class T>
class ElementReader {
 public:
  explicit ElementReader(const Type& type) : type_(&type) {
    if (type.bits <= 16 && std::is_same_v<T, float>) table_ = float_table(type);
  }
  const Type& type() const { return *type_; }
  int per_register() const { return std::max(32 / type_->slot_bits(), 1); }

  T operator()(uint64_t packed, int index) const {
    const uint64_t bits = type_->element(packed, index);
    if constexpr (std::is_same_v<T, float>) {
      return table_ ? table_[bits]
                    : std::bit_cast<float>(static_cast<uint32_t>(bits) & ~0u << (23 - type_->fraction_bits));
    } else if constexpr (std::is_same_v<T, double>) {
      return std::bit_cast<double>(bits);
    } else {
      return type_->extend(bits);
    }
  }

 private:
  const Type* type_;
  const float* table_ = nullptr;
};

// Rows of `columns` elements.
template <class T>
void gather_a(const Warp& warp, std::span<const Reg> regs, const ElementReader<T>& read, T* a, int columns) {
  const int per = read.per_register();
  for (int lane = 0; lane < 32; ++lane) {
    const Frame& f = frame_of(warp, lane);
    for (int r = 0; r < std::ssize(regs); ++r)
      for (int e = 0; e < per; ++e)
        a[(lane / 4 + r % 2 * 8) * columns + (r / 2 * 4 + lane % 4) * per + e] = read(f[regs[r]], e);
  }
}

struct Sparsity {
  Reg metadata = -1, selector = -1;
};

// Spreads the stored half of each row of A over its full width. Each four bits of metadata place one kept pair of units
// within four; a unit is an element, but half of a tf32 and two of a 4-bit type.
template <class T>
void expand_sparse(const Warp& warp, Sparsity sparsity, int bits, const T* kept, T* a, int k) {
  const int chunk = bits == 32 ? 2 : bits == 4 ? 8 : 4, chunks = k / chunk, lanes = chunks / 4;
  const int first = static_cast<int>(frame_of(warp, 0)[sparsity.selector]) * lanes % 4;
  std::fill_n(a, 16 * k, T{});
  for (int row = 0; row < 16; ++row)
    for (int c = 0; c < chunks; ++c) {
      // Wide types keep a row's chunks in half of a lane's word, narrow ones in a whole word.
      const int lane = bits >= 16 ? c / 4 : c / 8 * 2 + row / 8, nibble = bits >= 16 ? row / 8 * 4 + c % 4 : c % 8;
      const uint64_t places = frame_of(warp, row % 8 * 4 + first + lane)[sparsity.metadata] >> 4 * nibble;
      for (int e = 0; e < chunk / 2; ++e) {
        const int unit = static_cast<int>(places >> 2 * (e * 4 / chunk) & 3);
        a[row * k + c * chunk + unit * chunk / 4 + (chunk == 8 ? e % 2 : 0)] = kept[row * k / 2 + c * chunk / 2 + e];
      }
    }
}

inline size_t accumulator_index(size_t lane, size_t i, size_t columns) {
  return (lane / 4 + i / 2 % 2 * 8) * columns + i / 4 * 8 + lane % 4 * 2 + i % 2;
}

template <class T>
void gather_c(const Warp& warp, std::span<const Reg> regs, const ElementReader<T>& read, T* c, int columns) {
  const int per = read.per_register();
  for (int lane = 0; lane < 32; ++lane) {
    const Frame& f = frame_of(warp, lane);
    for (int r = 0; r < std::ssize(regs); ++r) {
      T* const first = c + accumulator_index(lane, r * per, columns);
      if constexpr (std::is_same_v<T, float>) {
        if (per == 1) {
          *first = std::bit_cast<float>(static_cast<uint32_t>(f[regs[r]]));
          continue;
        }
      }
      for (int e = 0; e < per; ++e) first[e] = read(f[regs[r]], e);
    }
  }
}

template <class T>
void scatter_d(const Warp& warp, std::span<const Reg> regs, const Type& type, bool saturate, const T* d, int columns) {
  for (int lane = 0; lane < 32; ++lane) {
    const Frame& f = frame_of(warp, lane);
    const auto at = [&](int i) { return d[accumulator_index(lane, i, columns)]; };
    for (int r = 0; r < std::ssize(regs); ++r) {
      if constexpr (std::is_same_v<T, float>) {
        f[regs[r]] = type.bits == 32 ? std::bit_cast<uint32_t>(at(r))
                                     : type.encode(at(2 * r)) | type.encode(at(2 * r + 1)) << 16;
      } else if constexpr (std::is_same_v<T, double>) {
        f[regs[r]] = std::bit_cast<uint64_t>(at(r));
      } else {
        f[regs[r]] = static_cast<uint32_t>(saturate ? std::clamp<int64_t>(at(r), INT32_MIN, INT32_MAX) : at(r));
      }
    }
  }
}

// c (m x n) += a (m x k) b (k x n), with n a multiple of 8.
template <class T>
void multiply_add(const T* a, const T* b, T* c, int m, int n, int k) {
  for (int row = 0; row < m; ++row, a += k, c += n)
    for (int column = 0; column < n; column += 8) {
      std::array<T, 8> sums{};
      for (int i = 0; i < k; ++i) {
#pragma GCC unroll 8
        for (int j = 0; j < 8; ++j) sums[j] += a[i] * b[i * n + column + j];
      }
#pragma GCC unroll 8
      for (int j = 0; j < 8; ++j) c[column + j] += sums[j];
    }
}

// The same with `blocks` scales for each row of a (m x blocks) and each column of b (blocks x n), each over its part of
// k.
inline void multiply_add_scaled(const float* a, const float* a_scales, const float* b, const float* b_scales, float* c,
                                int m, int n, int k, int blocks) {
  const int depth = k / blocks;
  std::array<float, 256> sums;
  for (int row = 0; row < m; ++row, c += n)
    for (int block = 0; block < blocks; ++block, a += depth, ++a_scales) {
      std::fill_n(sums.data(), n, 0.0F);
      multiply_add(a, b + block * depth * n, sums.data(), 1, n, depth);
      for (int j = 0; j < n; ++j) c[j] += static_cast<float>(double{*a_scales} * b_scales[block * n + j] * sums[j]);
    }
}

}  // namespace tw::sim
