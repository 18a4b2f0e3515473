// Replays the parser fuzzer's seeds and findings.
#include <gtest/gtest.h>

#include <filesystem>

#include "fuzz_parsers/properties.h"
#include "support/files.h"

namespace tw {
namespace {

TEST(Parsers, AcceptOrRefuseEachInputAsItsNameSays) {
  for (const fuzz::Parser& parser : fuzz::parsers()) {
    const auto folder = std::filesystem::path(TILEWRIGHT_SOURCE_DIR "/tools/fuzz_parsers/inputs") / parser.name;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      SCOPED_TRACE(entry.path().string());
      const bool is_bad = entry.path().filename().string().starts_with("bad_");
      EXPECT_NO_THROW(EXPECT_NE(parser.check(read_file(entry.path()).value_or("")), is_bad));
    }
  }
}

}  // namespace
}  // namespace tw
