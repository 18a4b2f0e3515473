// Tensors and timing with no framework behind them, for the processes that measure kernels.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/dlpack.h"
#include "support/function_ref.h"

namespace tw::runtime {

// Owns its memory, on the CPU or a GPU. New memory is all ones, which is NaN in most float types: an element that a
// kernel fails to write cannot pass for a result. On a GPU, all goes through the default stream.
class RawArray {
 public:
  // Elements of less than a byte are counted in bytes. No strides means contiguous. The first element lies
  // `offset_bytes` past a multiple of 256.
  RawArray(const std::string& type_name, std::vector<int64_t> shape, std::vector<int64_t> strides, int64_t offset_bytes,
           dlpack::Device device);
  // Only describes memory of another's, which cannot be read or written through this.
  RawArray(const std::string& type_name, std::vector<int64_t> shape, std::vector<int64_t> strides, void* data,
           dlpack::Device device);
  RawArray(const RawArray&) = delete;
  RawArray& operator=(const RawArray&) = delete;
  ~RawArray();

  const dlpack::Tensor& tensor() const { return tensor_; }
  // These are the bytes from the first element to the end of the last.
  size_t bytes() const { return bytes_; }
  void read(void* destination) const;
  void write(std::string_view source);
  void fill(unsigned char byte);

 private:
  bool on_gpu() const { return tensor_.device.type != dlpack::DeviceType::cpu; }

  std::vector<int64_t> shape_, strides_;
  dlpack::Tensor tensor_{};
  void* memory_ = nullptr;
  size_t bytes_ = 0;
};

// Milliseconds that each of `count` calls keeps the default stream busy. Before each, `flush` is overwritten.
std::vector<double> time_on_gpu(FunctionRef<void()> work, int count, RawArray& flush);

// Waits for a stream, by default the default one, and throws if its work failed.
void await_gpu(dlpack::Device device, void* stream = nullptr);

}  // namespace tw::runtime
