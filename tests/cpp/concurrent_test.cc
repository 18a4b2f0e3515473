// What several threads may do at once. scripts/sanitize runs these under TSan too.
#include <gtest/gtest.h>

#include <atomic>
#include <numeric>
#include <thread>

#include "driver/lower.h"
#include "every_target.h"
#include "runtime/embedded/thread_pool.h"
#include "support/files.h"
#include "support/format.h"
#include "tilewright/tilewright.h"

namespace tw {
namespace {

constexpr int threads = 4;

void on_threads(FunctionRef<void(int)> work) {
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (int number = 0; number < threads; ++number) running.emplace_back(work, number);
}

// The counts are plain integers, so TSan sees whether the end of a job orders the workers' writes before the reads.
TEST(ConcurrentPool, DoesEachItemOnceWhoeverCalls) {
  setenv("TILEWRIGHT_NUM_THREADS", "4", 1);
  static auto& pool = *new runtime::ThreadPool;  // its workers never end
  unsetenv("TILEWRIGHT_NUM_THREADS");
  struct Items {
    std::atomic<size_t> next = 0;
    std::vector<int> counts;
  };
  const auto work = [](void* state) {
    auto& items = *static_cast<Items*>(state);
    for (size_t item = items.next++; item < items.counts.size(); item = items.next++) {
      ++items.counts[item];
      if (item == 0) std::this_thread::yield();  // so that workers join in, even on one core
    }
  };
  on_threads([&](int) {
    for (size_t size = 0; size < 100; ++size) {
      Items items{.counts = std::vector<int>(size * 20)};
      pool.run({work, &items});
      EXPECT_EQ(items.counts, std::vector<int>(size * 20, 1));
    }
  });
}

TEST(ConcurrentCache, MakesAnEntryOnce) {
  const TemporaryFolder folder;
  const toolchain::Cache cache(folder.file("cache"), INT64_MAX);
  std::atomic<int> made = 0;
  on_threads([&](int) {
    for (int key = 0; key < 10; ++key) {
      const toolchain::Fields wanted{text_of(key), std::string(1000, 'x')};
      const auto any = [](const toolchain::Fields&) { return true; };
      EXPECT_EQ(cache.load_or_make(toolchain::hash_fields(wanted), any, [&] { return ++made, wanted; }), wanted);
    }
  });
  EXPECT_EQ(made, 10);
}

TEST(ConcurrentCache, GivesAWholeEntryOrNoneWhileOthersWriteAndEvict) {
  const TemporaryFolder folder;
  const toolchain::Cache cache(folder.file("cache"), 20'000);
  on_threads([&](int number) {
    for (int round = 0; round < 30; ++round) {
      const toolchain::Fields fields{std::string(5000, static_cast<char>('a' + (round + number) % 8))};
      const std::string key = toolchain::hash_fields(fields);
      EXPECT_TRUE(cache.store(key, fields));
      EXPECT_EQ(cache.load(key).value_or(fields), fields);
    }
  });
}

TEST(ConcurrentCompiles, OfSharedFunctionsGiveTheSameSource) {
  const TemporaryFolder folder;
  const toolchain::Cache cache(folder.file("cache"), INT64_MAX);
  const Function fn = parse_function(read_file(test::sample_folder + "/attention").value_or(""));
  const std::vector<Target> targets = test::every_target();
  std::vector<std::vector<std::string>> sources(threads);
  on_threads([&](int number) {
    for (const Target& target : targets) {
      const auto lowered = number < 2 ? driver::lower(fn, target, {}) : driver::lower_cached(fn, target, {}, cache);
      sources[number].push_back(lowered.generated.source);
    }
  });
  for (const auto& each : sources) EXPECT_TRUE(each == sources[0]);
}

TEST(ConcurrentCompiles, ShareACacheAndThenAKernel) {
  const TemporaryFolder folder;
  const CompileOptions options{.cache_folder = folder.file("cache")};
  std::vector<std::optional<CompiledKernel>> kernels(threads);
  on_threads([&](int number) {
    kernels[number].emplace(parse_function(R"(func add[n: int32](X: global int32[n], amount: int32) {
      kernel (bx < (n + 63) / 64) () { parallel (i < 64) { X[bx * 64 + i] = X[bx * 64 + i] + amount } } })"),
                            options);
  });
  on_threads([&](int number) {
    std::vector<int32_t> x(100'001, number);
    for (const auto& kernel : kernels) kernel.value()({Tensor{x.data(), dtype::i32, {std::ssize(x)}}, 3});
    EXPECT_TRUE(x == std::vector<int32_t>(x.size(), number + 3 * threads));
  });
}

}  // namespace
}  // namespace tw
