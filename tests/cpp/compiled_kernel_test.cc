// Calls through the C++ API with tensors that overlap.
#include <gtest/gtest.h>

#include <numeric>

#include "tilewright/tilewright.h"

namespace tw {
namespace {

constexpr int64_t length = 64;

std::vector<int32_t> counting(int64_t size) {
  std::vector<int32_t> values(size);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Tensor tensor_at(int32_t* data, int64_t size) { return {data, dtype::i32, {size}}; }

const CompiledKernel& increment() {
  static const CompiledKernel kernel(
      parse_function(R"(func increment[n: int32](X: global int32[n], Y: global int32[n]) {
    kernel (bx < (n + 63) / 64) () { parallel (i < 64) { Y[bx * 64 + i] = X[bx * 64 + i] + 1 } } })"),
      {});
  return kernel;
}

TEST(CompiledKernelOverlap, WorksInPlaceAndOnSeparatePartsOfABuffer) {
  std::vector<int32_t> x = counting(4 * length);
  const Tensor front = tensor_at(x.data(), 2 * length), back = tensor_at(x.data() + 2 * length, 2 * length);
  increment()({front, front});
  increment()({front, back});
  for (int i = 0; i < 2 * length; ++i) {
    EXPECT_EQ(x[i], i + 1);
    EXPECT_EQ(x[2 * length + i], i + 2);
  }
}

TEST(CompiledKernelOverlap, RefusesACallInWhichOneBlockReadsWhatAnotherWrites) {
  std::vector<int32_t> x = counting(3 * length);
  EXPECT_THROW(increment()({tensor_at(x.data(), 2 * length), tensor_at(x.data() + length, 2 * length)}), ArgumentError);
  EXPECT_EQ(x, counting(3 * length));
}

TEST(CompiledKernelOverlap, RunsAVariantThatSeesItsOwnStores) {
  const CompiledKernel kernel(parse_function(R"(func increment(X: global int32[64], Y: global int32[64]) {
    kernel (bx < 1) () { for i < 64 { Y[i] = X[i] + 1 } } })"),
                              {});
  std::vector<int32_t> x(length + 1);
  kernel({tensor_at(x.data(), length), tensor_at(x.data() + 1, length)});
  EXPECT_EQ(x, counting(length + 1));
}

}  // namespace
}  // namespace tw
