#include "target/target.h"

#include <gtest/gtest.h>

#include "driver/lower.h"
#include "ir/text.h"
#include "target/mma.h"

namespace tw {
namespace {

using namespace dtype;

TEST(Device, FiguresReachThePassesAndTheCacheKey) {
  const Function fn = parse_function(R"(func f(Y: global float32[65536]) {
    kernel (bx < 512) (tx < 128) { Y[bx * 128 + tx] = 0.0 }
  })");
  const Target large = cuda_target("sm_90a");
  Target small = large;
  small.device.multiprocessors = 16;
  // Only a grid that leaves the GPU half empty asks for resident blocks.
  EXPECT_TRUE(driver::lower(fn, large, {}).device.value().body.back().as<Kernel>()->attrs.has(attr::min_blocks));
  EXPECT_FALSE(driver::lower(fn, small, {}).device.value().body.back().as<Kernel>()->attrs.has(attr::min_blocks));
  EXPECT_NE(driver::lowering_key(fn, large, {}), driver::lowering_key(fn, small, {}));
}

TEST(MatrixInstruction, ConvertsInputsOnlyWhereTheTargetLacksThem) {
  const MatrixInstruction native = warp_instruction({e4m3, e5m2, f32}, cuda_target("sm_89")).value();
  EXPECT_TRUE(native.types.a == e4m3 && native.types.b == e5m2);
  EXPECT_EQ(native.k(), 32);
  const MatrixInstruction converted = warp_instruction({e4m3, e5m2, f32}, cuda_target("sm_80")).value();
  EXPECT_TRUE(converted.types.a == f16 && converted.types.b == f16);
  EXPECT_EQ(converted.k(), 16);
  EXPECT_FALSE(warp_instruction({f16, bf16, f32}, cuda_target("sm_89")));
}

}  // namespace
}  // namespace tw
