// The layout algebra against enumeration, on seeded random layouts.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "arith/enumerate.h"
#include "arith/quantify.h"
#include "ir/fragment.h"
#include "layout/coalesced.h"
#include "layout/swizzle.h"
#include "layout/user_map.h"
#include "target/mma.h"

namespace tw {
namespace {

const MatrixInstruction half_mma = nvidia_half_instruction();

class LayoutProperty : public testing::Test {
 protected:
  int64_t pick(const Ints& choices) { return choices[random_() % choices.size()]; }

  // Digits of any radix, dealt in any order to threads and registers; the shape may stop short of them.
  Fragment any_fragment() {
    Fragment layout{.first_thread = pick({0, 0, 32})};
    for (int axis = 0, rank = static_cast<int>(pick({1, 2, 2, 3})); axis < rank; ++axis) {
      int64_t stride = 1;
      for (int64_t count = pick({1, 2}); count > 0; --count) {
        const int64_t extent = pick({2, 2, 3, 4, 5});
        (pick({0, 1}) != 0 ? layout.thread : layout.reg).push_back({extent, axis, stride});
        stride *= extent;
      }
      layout.shape.push_back(stride - pick({0, 0, 1}));
    }
    layout.thread.push_back({pick({1, 2, 3})});
    std::ranges::shuffle(layout.thread, random_);
    std::ranges::shuffle(layout.reg, random_);
    return layout;
  }

  std::mt19937 random_{7};
};

int64_t value(const Expr& expr) { return evaluate_at(expr, {}, {}).value(); }

// For each element, the register that holds it in each of its threads.
std::map<Ints, std::map<int64_t, int64_t>> holders(const Fragment& layout) {
  std::map<Ints, std::map<int64_t, int64_t>> result;
  for (int64_t thread = layout.first_thread; thread < layout.threads().end(); ++thread) {
    for (int64_t slot = 0; slot < layout.registers(); ++slot) {
      const Ints element = layout.element(thread, slot);
      if (!std::ranges::equal(element, layout.shape, std::less())) continue;
      EXPECT_TRUE(result[element].emplace(thread, slot).second);
    }
  }
  return result;
}

void expect_covers_evenly(const Fragment& layout) {
  const auto table = holders(layout);
  ASSERT_TRUE(layout.is_valid()) << to_string(layout);
  ASSERT_EQ(std::ssize(table), product(layout.shape)) << to_string(layout);
  for (const auto& entry : table) ASSERT_EQ(std::ssize(entry.second), layout.copies()) << to_string(layout);
}

TEST_F(LayoutProperty, FormulasAgreeWithTheTable) {
  for (int trial = 0; trial < 60; ++trial) {
    const Fragment layout = any_fragment();
    expect_covers_evenly(layout);
    for (const auto& [element, threads] : holders(layout)) {
      int64_t first_copies = 0;
      for (const auto& [thread, slot] : threads) {
        ASSERT_EQ(value(layout.slot(make_ints(element))), slot);
        ASSERT_EQ(as_ints(layout.element(make_int(thread), make_int(slot))), element);
        ASSERT_EQ(value(layout.owns(make_int(thread), make_ints(element))), 1);
        first_copies += value(layout.is_first_copy(make_int(thread)));
      }
      ASSERT_EQ(first_copies, 1);
      const int64_t other = pick({0, 1, 2, 5, 33, 37, 64});
      ASSERT_EQ(value(layout.owns(make_int(other), make_ints(element))) != 0, threads.contains(other))
          << to_string(layout);
    }
  }
}

TEST_F(LayoutProperty, NormalFormTextAndFittingKeepTheTable) {
  for (int trial = 0; trial < 100; ++trial) {
    const Fragment layout = any_fragment();
    ASSERT_EQ(holders(layout.normalized()), holders(layout));
    ASSERT_EQ(parse_fragment(to_string(layout)), layout);
    const auto thread =
        fit_digits(layout.threads().count, [&](int64_t t) { return layout.element(layout.first_thread + t, 0); });
    const auto reg =
        fit_digits(layout.registers(), [&](int64_t slot) { return layout.element(layout.first_thread, slot); });
    ASSERT_EQ((Fragment{layout.shape, thread.value(), reg.value(), layout.first_thread}), layout.normalized());
  }
  EXPECT_FALSE(fit_digits(8, [](int64_t n) { return Ints{n ^ (n / 4)}; }));
}

TEST_F(LayoutProperty, ReducedElementIsWhereAnyOfItsLineWas) {
  for (int trial = 0; trial < 100; ++trial) {
    const Fragment layout = any_fragment();
    const int axis = static_cast<int>(pick({0, 1, 2}) % std::ssize(layout.shape));
    expect_covers_evenly(layout.reduced(axis));
    const auto reduced = holders(layout.reduced(axis));
    for (const auto& [element, threads] : holders(layout)) {
      Ints line = element;
      line[axis] = 0;
      for (const auto& entry : threads) ASSERT_TRUE(reduced.at(line).contains(entry.first));
    }
  }
}

TEST_F(LayoutProperty, PrefixPlacesEveryAlignedRun) {
  int found = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const Fragment layout = any_fragment();
    const int64_t length = pick({2, 3, 4, 6});
    const std::optional<Fragment> run = length < layout.shape[0] ? layout.prefix(0, length) : std::nullopt;
    if (!run) continue;
    ++found;
    expect_covers_evenly(*run);
    const auto first_run = holders(*run);
    for (const auto& [element, threads] : holders(layout)) {
      Ints inside = element;
      inside[0] %= length;
      for (const auto& entry : threads) ASSERT_TRUE(first_run.at(inside).contains(entry.first)) << to_string(layout);
    }
  }
  EXPECT_GT(found, 10);
}

TEST_F(LayoutProperty, AnyShapeHasALayoutOnAnyThreads) {
  for (int trial = 0; trial < 100; ++trial) {
    const ThreadRange threads{pick({0, 32}), pick({1, 7, 32, 48, 96, 128, 384})};
    const Fragment layout =
        coalesced_fragment({pick({1, 3, 10, 64}), pick({1, 5, 48, 96, 101})}, threads, {.vector = pick({1, 4, 8})});
    expect_covers_evenly(layout);
    ASSERT_EQ(layout.threads(), threads);
  }
}

TEST(Layout, AccumulatorMatchesTheHardwaresFormula) {
  const Fragment layout = half_mma.c_tile(64, 48, {4, 1, {0, 128}});
  for (int64_t t = 0; t < 128; ++t) {
    for (int64_t r = 0; r < 24; ++r) {
      ASSERT_EQ(layout.element(t, r), (Ints{t / 32 * 16 + t % 32 / 4 + r / 2 % 2 * 8, r / 4 * 8 + t % 4 * 2 + r % 2}));
    }
  }
  EXPECT_EQ(half_mma.a_tile(64, 48, {4, 1, {0, 128}}), layout);
}

TEST(Layout, UsersFunctionIsFittedOrRefused) {
  const Expr i = make_op(Op::axis, dtype::i32, {make_int(0)}), j = make_op(Op::axis, dtype::i32, {make_int(1)});
  const auto fit = [](const Expr& thread) {
    return fragment_from_map(make_op(Op::fragment_map, dtype::none, {thread}), {16, 8}, {0, 32});
  };
  EXPECT_EQ(fit(i % 8 * 4 + j / 2), half_mma.c_tile(16, 8, {1, 1, {0, 32}}));
  EXPECT_FALSE(fit((i + j) % 32));
}

TEST(Layout, SwizzleIsTheHardwaresXorOfTheAddress) {
  for (const int64_t span : {16, 32, 64, 128}) {
    for (const int bits : {8, 16, 32}) {
      const Swizzle layout{{2, 24, 256 * 8 / bits}, bits, span};
      for (int64_t n = 0; n < product(layout.shape); n += 7) {
        const int64_t plane = n / layout.shape[2] / 24, row = n / layout.shape[2] % 24,
                      byte = n % layout.shape[2] * bits / 8;
        const int64_t address = plane * 24 * 256 + byte / span * 24 * span + row * span + byte % span;
        ASSERT_EQ(value(layout.offset(make_ints({plane, row, n % layout.shape[2]}))) * bits / 8,
                  address ^ (((address >> 7) & (span / 16 - 1)) << 4));
      }
    }
  }
}

TEST_F(LayoutProperty, ConditionOverABoxIsExactForAffineComparisons) {
  const Expr i = make_var("i"), j = make_var("j"), n = make_var("n");
  for (int trial = 0; trial < 200; ++trial) {
    const Expr condition = less(i * pick({-2, 0, 1, 3}) + j * pick({-1, 1, 2}), n + pick({-3, 0, 4}));
    const bool wanted = pick({0, 1}) != 0;
    const Expr all = throughout(condition, wanted, {i, j}, {3, 4}, Analyzer());
    for (int64_t size = -15; size < 20; ++size) {
      const bool holds = holds_everywhere(wanted ? condition : logical_not(condition), make_bool(true),
                                          {{i, 0, 3}, {j, 0, 4}, {n, size, 1}});
      ASSERT_EQ(evaluate_at(all, {n}, {size}), holds ? 1 : 0);
    }
  }
}

}  // namespace
}  // namespace tw
