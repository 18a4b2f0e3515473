#include <cmath>
#include <random>

#include "ir_text.h"

namespace tw {
namespace {

constexpr std::string_view everything =
    R"(func `a b`[n: int32, s: int64](A: global float16[n, 64] strides(s, 1) from "k.py":3:0, `if`: handle) with(outputs=[0]) @"k.py":2:1 {
  let half = (n + 1) / 2
  kernel (bx < half, by < 1, bz < 1) (tx < 128, ty < 2, tz < 1) with(source="#include \"x\"\n\\\xc3\xa9") @"k.py":4:5 {
    alloc S: shared float16[8, 64] with(offset_bytes=0)
    alloc S#1: shared uint32[256] view S
    alloc P: global float32[] at `if`
    pipelined i < 4 with(stages=3) {
      copy(A[bx * 8 +: 8, 0 +: 64], S[...], disable_tma=1) @"k.py":7:9
      parallel (i#1 < 8, j: int64 < 64) map fragment_map(axis(0)) {
        S[i#1, j] = select(!(i < 2) && (tx ^ 1) - (i - -3) == 0, A[i, j], float16(-inf))
      }
    }
    while P[] < 0.1 {
      if isnan:bool(P[]) {
        break_loop()
      } else {
        P[] = max(div(P[], 1e+30), nan, propagate_nan=1) + float32(cast:int8(300)) * -0.0
      }
    }
    vectorized i < 2 {
      let v = S[0, i * 8]:float16x8 using(by_all=1)
      let old = atomic:uint32(S#1[tx +: 1], uint32(4294967295), kind="add")
      eval call_pure_extern:float64(uint64(18446744073709551615), float64(0.1), "text", name="g")
    }
  }
}
)";

TEST(Text, RoundTrips) { EXPECT_EQ(to_string(parse_function(everything), {.spans = true}), everything); }

TEST(Text, KeepsEveryByteOfNamesAndStrings) {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  const Expr first = make_var(bytes), second = make_var(bytes), odd = make_var("min");
  const Function fn{bytes,
                    {{.var = first}, {.var = second}, {.var = odd}},
                    {make_call(Span::at(bytes, 1), Op::print, {first - second + odd}, {{attr::message, bytes}})}};
  const Function read = parse_function(to_string(fn, {.spans = true}));
  const Expr& call = read.body[0].as<Eval>()->call;
  EXPECT_EQ(read.name, bytes);
  EXPECT_EQ(*read.body[0].span().file, bytes);
  EXPECT_EQ(call->attrs.text(attr::message), bytes);
  EXPECT_TRUE(same(call->args[0], read.params[0].var - read.params[1].var + read.params[2].var));
}

TEST(Text, KeepsFloatsExactly) {
  std::mt19937_64 random(1);
  for (const DType type : {dtype::f16, dtype::bf16, dtype::f32, dtype::f64, dtype::e4m3}) {
    for (int i = 0; i < 200; ++i) {
      const double scale = std::ldexp(1.0, static_cast<int>(random() % 300) - 220);
      const Expr value = make_float(static_cast<double>(static_cast<int64_t>(random())) * scale, type);
      const Function read = parse_function(to_string(Function{"f", {}, {make_call({}, Op::print, {value})}}));
      EXPECT_TRUE(same(read.body[0].as<Eval>()->call->args[0], value)) << to_string(value);
    }
  }
}

TEST(Text, DamagedTextParsesOrIsRefused) {
  std::mt19937 random(2);
  int refused = 0;
  for (size_t i = 0; i < everything.size(); ++i) {
    std::string changed(everything), cut(everything);
    changed[i] = everything[random() % everything.size()];
    cut.erase(i, 1 + random() % 12);
    for (const std::string& text : {changed, cut, std::string(everything.substr(0, i))}) {
      try {
        const std::string printed = to_string(parse_function(text));
        EXPECT_EQ(to_string(parse_function(printed)), printed);
      } catch (const UserError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, everything.size());
}

TEST(Text, RefusesEndlessNesting) {
  for (const char* piece : {"(", "!", "1 + ", "abs(", "1 if true { eval "}) {
    std::string text = "func f() { eval ";
    for (int i = 0; i < 20000; ++i) text += piece;
    EXPECT_THROW(parse_function(text + "1 }"), UserError) << piece;
  }
}

TEST(Verifier, NamesWhatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {"for i < 4 { } A[i] = 0", "i is not bound"},
      {"if true { alloc S: shared int32[4] } S[0] = 0", "S is not declared"},
      {"A[0, 0] = 0", "has 1 axes"},
      {"A[0] = 1.0", "accessed as float32"},
      {"A[0.5] = 1", "must be an integer"},
      {"A[0] = tx + int64(1)", "must be int32"},
      {"if tx { }", "must be a bool"},
      {"copy(A[...])", "cannot take 1 operands"},
      {"copy(A[0], A[...])", "`src` of copy must be a region"},
      {"break_loop()", "outside any loop"},
      {"kernel () () { }", "inside another"},
      {"for i < 2 with(stagse=2) { }", "no attribute named `stagse`"},
      {"for i < 2 with(stages=[2]) { }", "`stages` must be an integer"},
      {"copy(A[...], A[...], disable_tma=2)", "`disable_tma` must be 0 or 1"},
      {"copy(A[...], A[...], stages=2)", "`stages` is no attribute of copy"},
      {"alloc S: shared int32[4] with(factor=2)", "`factor` is no attribute of Alloc"},
      {"for i < 2 with(order=\"acquire\") { }", "`order` is no attribute of For"},
      {"alloc F: fragment int32[4] with(layout=\"4 from 0 thread 4@1*1\")", "is not a layout"},
  };
  for (const auto& [body, words] : cases) {
    try {
      parse_function(test::in_kernel("A: global int32[4]", body));
      ADD_FAILURE() << "accepted: " << body;
    } catch (const UserError& error) {
      EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
    }
  }
}

}  // namespace
}  // namespace tw
