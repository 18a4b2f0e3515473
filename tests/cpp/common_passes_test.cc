#include "ir_text.h"
#include "passes/common.h"
#include "passes/lower/expand_tiles.h"
#include "passes/normalize/alignment.h"

namespace tw {
namespace {

using test::PassTest;

const char* const tensors = "A: global float32[n, 64], B: global float32[512], I: global int32[512]";

TEST(CheckProgram, RefusesWhatHasNoMeaning) {
  const PassTest pass{check_program, tensors};
  pass.refuses(R"(parallel (i < 4) { fill(B[...], 0.0) @"k.py":7:3 })",
               "k.py:7:3: the fill on B stands inside T.Parallel");
  pass.refuses("parallel (i < 4) { if i == 2 { break_loop() } }", "`break` cannot leave");
  pass.refuses("alloc L: local float32[4] parallel (i < 4) { let j = i + 0 L[j] = 0.0 }", "L is private");
  pass.refuses("alloc S: fragment float32[n]", "shape of S");
  pass.refuses("alloc S: shared float32[65536, 65536]", "65536 x 65536");
  pass.refuses("alloc G: global float32[4]", "cannot allocate");
  pass.refuses("parallel (i < 65536, j < 65536) { }", "one block can run at most");
  for (const char* text : {"func f() { alloc S: shared int32[4] }", "func f() { kernel () (tx < 2048) { } }",
                           "func f() { kernel (bx < 1, by < 70000) () { } }", "func f() { parallel (i < 4) { } }"}) {
    EXPECT_THROW(test::after_pass(check_program, text), UserError) << text;
  }
}

TEST(CheckProgram, AcceptsWhatIsSound) {
  const PassTest pass{check_program, tensors};
  pass.keeps("parallel (i < 4) { for k < 3 { break_loop() } copy(A[i +: 1, 0 +: 1], B[i +: 1]) continue_loop() }");
  pass.keeps("parallel (i < 4) { alloc L: local float32[4] L[i] = 0.0 parallel (j < 4) { } }");
}

TEST(InlineIndices, InlinesOnlyStableIntegers) {
  const PassTest pass{inline_indices, tensors};
  pass.changes("let a = bx * 128 let b = a + tx let ok = b < n if ok { B[b] = 0.0 }",
               "if bx * 128 + tx < n { B[bx * 128 + tx] = 0.0 }");
  pass.keeps("let a = I[0] let x = 1.5 let w = warp_uniform(tx / 32) I[0] = 1 B[a + w] = x");
  pass.changes("let size = n * 2 alloc V: global float32[size] view A V[size - 1] = 0.0",
               "let size = n * 2 alloc V: global float32[size] view A V[n * 2 - 1] = 0.0");
}

TEST(InlineIndices, BoundsGrowth) {
  std::string body = "let x0 = tx";
  for (int i = 0; i < 40; ++i) body += format(" let x{} = x{} * x{}", i + 1, i, i);
  EXPECT_LT(test::after_pass(inline_indices, test::in_kernel(tensors, body + " I[0] = x40")).size(), 10000);
}

TEST(InlineIndices, LeavesOneLevelOfParallel) {
  const PassTest pass{inline_indices, tensors};
  pass.changes("parallel (i < 4) { let x = B[i] parallel (j < 8) { A[i, j] = x } }",
               "parallel (i < 4, j < 8) { let x = B[i] A[i, j] = x }");
  pass.changes("parallel (i < 4) { let x = A[i, 0] parallel (j < 8) { A[i, j] = x + x } }",
               "parallel (i < 4) { let x = A[i, 0] for j < 8 { A[i, j] = x + x } }");
  pass.changes("parallel (i < 4) { parallel (j < i) { A[i, j] = 0.0 } }",
               "parallel (i < 4) { for j < i { A[i, j] = 0.0 } }");
}

TEST(Simplify, DecidesAndRemoves) {
  const PassTest pass{simplify, tensors};
  pass.changes("if tx < 128 { B[(tx * 8 + 3) / 8] = select(bx < 4, 1.0, 2.0) } else { B[0] = 0.0 }", "B[tx] = 1.0");
  pass.changes("for i < bx - 3 { B[i] = 0.0 } let x = B[0] alloc S: shared int32[4] if B[1] < x { }", "");
  pass.changes("for i < 1 { I[i] = i + tx }", "I[0] = 0 + tx");
  pass.changes("fill(B[bx * 8 +: (bx + 1) * 8 - bx * 8], 0.0)", "fill(B[bx * 8 +: 8], 0.0)");
}

TEST(Simplify, KeepsEffectsJumpsAndData) {
  const PassTest pass{simplify, tensors};
  pass.keeps(R"(let old = atomic:int32(I[0 +: 1], 1, kind="add"))");
  pass.keeps("for i < 1 { if tx < n { break_loop() } B[0] = 0.0 }");
  pass.keeps("I[tx] = I[tx] * 65536 / 65536");
}

TEST(ExpandTiles, PairsAxesAndCasts) {
  const PassTest pass{expand_tiles, tensors};
  pass.changes(
      "alloc S: shared float16[2, 8, 64] copy(A[bx +: 8, 0 +: 64], S[1 +: 1, 0 +: 8, 0 +: 64], coalesced_width=4)",
      "alloc S: shared float16[2, 8, 64] parallel (i < 8, j < 64) with(checked=1, coalesced_width=4) {"
      "S[1, i, j] = float16(A[bx + i, j]) }");
  pass.changes("alloc S: shared float32[4, 8] transpose(A[0 +: 8, 0 +: 4], S[...])",
               "alloc S: shared float32[4, 8] parallel (i < 4, j < 8) with(checked=1) { S[i, j] = A[j, i] }");
  pass.changes("fill(B[0 +: 8], B[0])", "let B_value = B[0] parallel (i < 8) with(checked=1) { B[i] = B_value }");
  pass.changes("alloc L: local float32[4] copy(B[tx +: 4], L[...])",
               "alloc L: local float32[4] vectorized i < 4 with(checked=1) { L[i] = B[tx + i] }");
  pass.changes("copy(B[tx +: 1], I[tx +: 1])", "I[tx] = int32(B[tx])");
  pass.changes(R"(atomic_tile(B[0 +: 1], 1.0, kind="add"))",
               R"(parallel (i < 1) with(checked=1) { atomic(B[0 +: 1], 1.0, kind="add") })");
  pass.keeps(R"(reduce(A[...], B[...], kind="sum"))");
}

TEST(ExpandTiles, ChecksBuffersOnChip) {
  const PassTest pass{expand_tiles, tensors};
  pass.changes("alloc S: shared float32[8] copy(S[4 +: 8], B[0 +: 8])",
               "alloc S: shared float32[8] parallel (i < 8) with(checked=1) { B[i] = select(i < 4, S[4 + i], 0.0) }");
  pass.changes("alloc F: fragment float32[8] fill(F[0 +: n], 1.0)",
               "alloc F: fragment float32[8] parallel (i < 8) { if i < n { F[i] = 1.0 } }");
}

TEST(GuardAccesses, GuardsWhatIsNotProved) {
  const PassTest pass{guard_accesses, tensors};
  pass.keeps("B[bx * 128 + tx] = select(tx < n, A[tx, tx % 64], 1.0)");
  pass.changes("B[tx] = A[tx, tx]", "B[tx] = select(tx < n && tx < 64, A[tx, tx], 0.0)");
  pass.changes("A[tx, 0] = A[tx, 1]", "if tx < n { A[tx, 0] = A[tx, 1] }");
  pass.changes("B[tx] = B[tx - 1] annotate_safe_value(B[...], 7)", "B[tx] = select(1 <= tx, B[tx - 1], 7.0)");
  pass.changes("B[I[tx]] = 0.0", "if 0 <= I[tx] && I[tx] < 512 { B[I[tx]] = 0.0 }");
  pass.changes("B[512] = 0.0", "");
  pass.changes(R"(let old = atomic:float32(A[tx +: 1, 0 +: 1], 1.0, kind="add"))",
               R"(let old = select(tx < n, atomic:float32(A[tx +: 1, 0 +: 1], 1.0, kind="add"), 0.0))");
  pass.changes(R"(call_extern(address_of(A[tx +: 1, 0 +: 1]), name="g"))",
               R"(if tx < n { call_extern(address_of(A[tx +: 1, 0 +: 1]), name="g") })");
}

TEST(GuardAccesses, RunsEffectsOnceEvenIfTheStoreIsDropped) {
  const PassTest pass{guard_accesses, tensors};
  pass.changes("A[tx, 0] = rng_next:float32()", "let value = rng_next:float32() if tx < n { A[tx, 0] = value }");
  pass.changes("let x = B[rng_next:int32()]",
               "let value = rng_next:int32() let x = select(0 <= value && value < 512, B[value], 0.0)");
}

TEST(GuardAccesses, GrowsInStepWithNestedGathers) {
  std::string index = "tx";
  for (int level = 0; level < 20; ++level) index.insert(0, "I[").append("]");
  EXPECT_LT(test::after_pass(guard_accesses, test::in_kernel(tensors, "B[" + index + "] = 0.0")).size(), 5000);
}

TEST(GuardAccesses, SplitsOnlyVectorsThatMayStraddleTheEdge) {
  const PassTest pass{guard_accesses, tensors};
  pass.changes("let v = B[tx * 8]:float32x2",
               "let v = select(tx < 64, B[tx * 8]:float32x2, make_vector:float32x2(0.0, 0.0))");
  pass.changes("let v = B[tx + 400]:float32x2",
               "let v = select(tx < 111, B[tx + 400]:float32x2, make_vector:float32x2("
               "select(tx < 112, B[tx + 400], 0.0), select(tx < 111, B[tx + 400 + 1], 0.0)))");
}

TEST(GuardAccesses, SwitchedOffStillGuardsCopies) {
  const PassTest pass{guard_accesses, tensors, {.bounds_guards = false}};
  pass.keeps("A[tx, 0] = 0.0");
  pass.changes("parallel (i < 8) with(checked=1) { A[i, 0] = 0.0 }",
               "parallel (i < 8) with(checked=1) { if i < n { A[i, 0] = 0.0 } }");
}

TEST(ApplyLayouts, FlattensBuffersAndTheirViews) {
  const PassTest pass{apply_layouts, tensors};
  pass.changes(
      "alloc S: shared int32[4, 8] alloc V: shared int32[32] view S "
      "annotate_layout(S[...], axis(0) * 9 + axis(1)) S[bx, 3] = V[tx % 32]",
      "alloc S: shared int32[35] alloc V: shared int32[35] view S S[bx * 9 + 3] = V[tx / 8 % 4 * 9 + tx % 8]");
  pass.changes("A[bx, 2] = 0.0 annotate_layout(A[...], axis(1), axis(0))",
               "alloc A#1: global float32[int64(n) * int64(64)] view A A#1[int64(n) * int64(2) + int64(bx)] = 0.0");
  pass.keeps("alloc S: shared float16[8, 64] annotate_layout(S[...], swizzle_bytes=128) S[0, 0] = float16(0.0)");
  pass.refuses("annotate_layout(B[...], axis(0) * 2) B[0] = 0.0", "spreads over 1023");
}

TEST(Alignment, AssumesWhatTheMaskAllows) {
  const std::string header =
      "func f[n: int32, m: int32, s: int32, u: int32](A: global float16[n, m], k: int32, B: global float32[n, 2, m], "
      "C: global float32[n, 3] strides(s * 2, u))";
  const std::vector<AlignmentCondition> conditions = alignment_conditions(parse_function(header + "{}"));
  ASSERT_EQ(conditions.size(), 6);
  EXPECT_TRUE(conditions[1].holds(24) && !conditions[1].holds(12) && conditions[4].holds(1) && !conditions[4].holds(2));
  const auto expect = [&](uint64_t unaligned, const std::string& rest) {
    EXPECT_EQ(test::after_pass(assume_alignment, header + "{}", {.unaligned = unaligned}),
              to_string(parse_function(header + rest)));
  };
  expect(0, "with(aligned=[0, 2, 3]) { assume(m % 8 == 0) assume(u == 1) assume(s % 2 == 0) }");
  expect(0b10110, "with(aligned=[0, 3]) { assume(s % 2 == 0) }");
}

TEST(PassManager, CallsInstrumentsAndBlamesThePass) {
  struct Log : Instrument {
    bool should_run(std::string_view pass, const Function&) override { return pass != "skipped"; }
    void before(std::string_view pass, const Function&) override { text += format("<{}", pass); }
    void after(std::string_view, const Function&) override { text += ">"; }
    std::string text;
  } log;
  const auto spoil = [](const Function& fn, PassContext&) {
    return Function{fn.name, {}, {make_call({}, Op::print, {make_var("loose")})}};
  };
  const Pass passes[] = {{"simplify", simplify}, {"skipped", spoil}, {"spoil", spoil}};
  Instrument* const instruments[] = {&log};
  PassContext context{.options = {.verify_each_pass = true}};
  try {
    run_passes(parse_function("func f() {}"), passes, context, instruments);
    ADD_FAILURE();
  } catch (const InternalError& error) {
    EXPECT_NE(std::string(error.what()).find("pass spoil"), std::string::npos) << error.what();
  }
  EXPECT_EQ(log.text, "<simplify><spoil");
}

TEST(PassManager, ChecksWhatAPhaseLeavesUnlessAPassWasSkipped) {
  const Function fn = parse_function(test::in_kernel("A: global int32[8]", "parallel (i < 8) { A[i] = 0 }"));
  const Phase phases[] = {{"lower", {{"simplify", simplify}}, {leaves::no_sparse_gemm, leaves::no_parallel_loop}}};
  PassContext context;
  try {
    run_phases(fn, phases, context);
    ADD_FAILURE();
  } catch (const InternalError& error) {
    for (const char* part : {"phase lower", "no parallel loop", "parallel (i < 8)"})
      EXPECT_NE(std::string(error.what()).find(part), std::string::npos) << error.what();
  }
  struct Skip : Instrument {
    bool should_run(std::string_view, const Function&) override { return false; }
  } skip;
  Instrument* const instruments[] = {&skip};
  EXPECT_EQ(to_string(run_phases(fn, phases, context, instruments)), to_string(fn));
}

}  // namespace
}  // namespace tw
