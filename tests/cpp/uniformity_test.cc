#include "analysis/uniformity.h"

#include "analysis/exchanges.h"
#include "ir/visit.h"
#include "ir_text.h"

namespace tw {
namespace {

Kernel kernel_of(const std::string& body) {
  const Function fn = parse_function(
      "func f(A: global int32[512], n: int32) { kernel (bx < 4) (tx < 128, ty < 2, tz < 2) {"
      "alloc v: local int32[1] alloc S: shared int32[4, 512] " +
      body + "} }");
  return *fn.body[0].as<Kernel>();
}

// What the variable called `it` depends on, in words.
std::string sources_of_it(const std::string& body) {
  const Uniformity uniformity(kernel_of(body));
  std::string words;
  walk(uniformity.kernel().body, [&](const Stmt& stmt) {
    if (stmt.as<Let>() == nullptr || stmt.as<Let>()->var->text != "it") return;
    const Dependence it = uniformity.of(stmt.as<Let>()->var);
    for (size_t thread = 0; thread < 128 && it.changes.count() < 4; ++thread)
      words += it.changes[thread] ? std::to_string(thread) + " " : "";
    words += it.changes.count() >= 4 ? "x " : "";
    for (const auto& [source, name] : {std::pair(Dependence::y, "y "),
                                       {Dependence::z, "z "},
                                       {Dependence::block, "block "},
                                       {Dependence::trip, "trip "}})
      words += it.has(source) ? name : "";
  });
  return words;
}

TEST(Uniformity, FollowsValues) {
  EXPECT_EQ(sources_of_it("let it = A[n] + 1"), "");
  EXPECT_EQ(sources_of_it("let it = A[tx / 64] + bx"), "64 block ");
  EXPECT_EQ(sources_of_it("v[0] = tx let it = v[0] / 96 + tz"), "96 z ");
  EXPECT_EQ(sources_of_it("v[0] = tx v[0] = ty let it = v[0]"), "y ");
  EXPECT_EQ(sources_of_it("let it = shuffle:int32(uint32(1), A[tx], 0, 32, kind=\"index\")"), "32 64 96 ");
  EXPECT_EQ(sources_of_it("v[0] = 0 for k < n { let it = v[0] v[0] = A[tx] }"), "x trip ");
}

TEST(Uniformity, FollowsControl) {
  EXPECT_EQ(sources_of_it("v[0] = 0 if tx < 48 { v[0] = 1 } let it = v[0]"), "48 ");
  EXPECT_EQ(sources_of_it("v[0] = 0 if A[tx] < 0 { v[0] = 1 let it = v[0] }"), "");
  EXPECT_EQ(sources_of_it("v[0] = 0 for k < n { if k == ty { break_loop() } v[0] = 1 } let it = v[0]"), "y trip ");
  EXPECT_EQ(sources_of_it("v[0] = 0 parallel (i < 512) { v[0] = A[i] } let it = v[0]"), "x trip ");
}

Exchange exchange_in(const std::string& loop) {
  const Uniformity uniformity(kernel_of(loop));
  return find_exchange({uniformity.kernel().body.back()}, uniformity, uniformity.everyone(), {}, Analyzer(), 1,
                       [](const Buffer&) { return true; });
}

TEST(Exchanges, AreRuledOutOnlyByProof) {
  const std::string at = "S[ty * 2 + tz, ";
  EXPECT_EQ(exchange_in("for k < A[tx] { " + at + "n + k * 128 + tx] = 1 }"), Exchange::none);
  EXPECT_EQ(exchange_in("for k < 4 { " + at + "tx * 4 + k] = 1 }"), Exchange::none);
  EXPECT_EQ(exchange_in("for k < 5 { " + at + "tx * 4 + k] = 1 }"), Exchange::possible);
  EXPECT_EQ(exchange_in("for k < n { S[0, tx] = 1 }"), Exchange::possible);
  EXPECT_EQ(exchange_in("for k < n { " + at + "tx] = " + at + "tx + k / 9999] }"), Exchange::possible);
  EXPECT_EQ(exchange_in("for k < n { " + at + "A[tx]] = 1 }"), Exchange::scatter);
}

}  // namespace
}  // namespace tw
