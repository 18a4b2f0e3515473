// Compiled kernels, loaded and ready to launch. The CUDA driver, the CPU thread pool and the simulator each implement
// this, so one launcher serves them all.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace tw::runtime {

using Dim3 = std::array<uint32_t, 3>;

// What a TMA reduction adds up. A plain copy needs only the width. The last three are Blackwell's, and are packed in
// global memory; a load pads each 16 elements of a padded type to 16 bytes.
enum class TensorMapElement : uint8_t { u8, u16, u32, i32, u64, f16, bf16, f32, u4, u4_padded, u6_padded };

// The arguments of cuTensorMapEncodeTiled. Axes are listed innermost first; reads outside the tensor give zero.
struct TensorMapSpec {
  void* base = nullptr;
  TensorMapElement element = TensorMapElement::u8;
  int rank = 0;
  std::array<uint64_t, 5> extents{};
  std::array<uint64_t, 5> strides_bytes{};  // [0] is unused: the innermost axis is dense
  std::array<uint32_t, 5> box{};
  int swizzle_bytes = 0;  // 0, 32, 64 or 128
  int device = 0;

  bool operator==(const TensorMapSpec&) const = default;
};

struct alignas(64) TensorMap {
  std::array<uint64_t, 16> opaque;
};

// Memory that a launch may touch, for modules that check accesses.
struct MemoryRange {
  std::string_view name;
  const void* begin;
  size_t bytes;
  int element_bits;
};

struct Launch {
  int kernel = 0;  // index into the names that the module was loaded with
  Dim3 grid{1, 1, 1};
  Dim3 block{1, 1, 1};
  Dim3 cluster{1, 1, 1};
  uint32_t shared_bytes = 0;
  bool cooperative = false;   // the kernel has a grid barrier
  bool programmatic = false;  // the kernel may start before the previous one ends
  void** args = nullptr;      // a pointer to each argument, as for cuLaunchKernel
  std::span<const MemoryRange> tensors;
  bool follows_pointers = false;  // the kernel also reaches memory outside `tensors`, through raw addresses
  int device = 0;
  void* stream = nullptr;
};

class Module {
 public:
  virtual ~Module() = default;
  virtual void launch(const Launch& launch) = 0;
  virtual void encode(const TensorMapSpec& spec, TensorMap& map) = 0;
  virtual int multiprocessors(int device) = 0;
  // `placeholder_bytes` of zeroed memory on the device, at which tensor maps over empty tensors point.
  virtual char* placeholder(int /*device*/) { return placeholder_.data(); }
  static constexpr int placeholder_bytes = 4096;

 private:
  alignas(128) std::array<char, placeholder_bytes> placeholder_{};
};

}  // namespace tw::runtime
