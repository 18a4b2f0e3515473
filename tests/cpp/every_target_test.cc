// Takes whole functions through every pass, which is what gives the sanitizers something to watch.
#include "every_target.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "driver/lower.h"
#include "ir/text.h"
#include "support/error.h"
#include "support/files.h"

namespace tw {
namespace {

// $TILEWRIGHT_TEST_FUNCTIONS names a folder of other functions, which a target may refuse.
TEST(EveryTarget, KeepsTheIRValidThroughEachPass) {
  const std::string others = environment("TILEWRIGHT_TEST_FUNCTIONS");
  for (const auto& entry : std::filesystem::directory_iterator(others.empty() ? test::sample_folder : others)) {
    const Function fn = parse_function(read_file(entry.path()).value_or(""));
    for (const Target& target : test::every_target()) {
      SCOPED_TRACE(entry.path().string() + " for " + target.arch);
      try {
        const Generated generated = driver::lower(fn, target, {.verify_each_pass = true}).generated;
        for (const std::string& name : generated.kernels) EXPECT_NE(generated.source.find(name), std::string::npos);
      } catch (const UserError& error) {
        EXPECT_FALSE(others.empty()) << error.what();
      } catch (const InternalError& error) {
        ADD_FAILURE() << error.what();
      }
    }
  }
}

}  // namespace
}  // namespace tw
