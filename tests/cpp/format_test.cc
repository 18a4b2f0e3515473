#include "support/format.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>

#include "ir/dtype.h"

namespace tw {
namespace {

// Generated source and stored IR depend on each of these spellings.
TEST(Format, SpellsEachKindOfArgument) {
  EXPECT_EQ(format("{} {} {} {}", true, 'x', int8_t{-65}, uint8_t{65}), "true x -65 65");
  EXPECT_EQ(format("{} {}", INT64_MIN, UINT64_MAX), "-9223372036854775808 18446744073709551615");
  EXPECT_EQ(format("{} {} {} {}", 1.0, 1e5, 1e-4, 0.1F), "1 1e+05 1e-04 0.10000000149011612");
  EXPECT_EQ(format("{}", -std::numeric_limits<double>::infinity()), "-inf");
  EXPECT_EQ(format("{{{}}} {}", dtype::f16, std::string("{}")), "{float16} {}");
}

}  // namespace
}  // namespace tw
