// Every CUDA spelling is accepted by NVRTC and ptxas. What the instructions compute is tested by running kernels.
#include "backends/cuda/emit/generate.h"
#include "ir_text.h"
#include "toolchain/cuda_compiler.h"

namespace tw {
namespace {

const char* const tensors = "A: global float16[n, 64], B: global float32[4096], I: global int32[512]";

Generated generate(const std::string& text, std::string_view arch = "sm_90a") {
  PassContext context{cuda_target(arch)};
  return cuda::generate(parse_function(text), context);
}

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

class Spellings : public testing::Test {
 protected:
  void SetUp() override {
    if (toolkit_.nvrtc.empty()) GTEST_SKIP() << "NVRTC is not installed";
  }

  // Registers must stay registers, and WGMMA asynchronous.
  std::string ptx(const std::string& body, const std::string& arch) const {
    const std::string buffers = R"(
      alloc S: shared float16[64, 64] with(offset_bytes=0)
      alloc bars: shared uint64[2] with(offset_bytes=8192)
      alloc h: local float16[8]
      alloc q: local int8[16]
      alloc acc: local float32[16]
      alloc sums: local int32[16]
      unrolled i < 16 { acc[i] = 0.0 sums[i] = 0 q[i] = cast:int8(I[i]) })";
    const std::string finish = "unrolled i < 16 { B[tx * 16 + i] = acc[i] + cast:float32(sums[i]) }";
    const std::string source = generate(test::in_kernel(tensors, buffers + body + finish), arch).source;
    const toolchain::CudaBuild build = toolchain::compile_cuda(toolkit_, source, arch, {});
    EXPECT_TRUE(has(build.log, " 0 bytes stack frame")) << build.log;
    EXPECT_FALSE(has(build.log, "C75") || has(build.log, "warning")) << build.log;
    return build.ptx;
  }

 private:
  toolchain::CudaToolkit toolkit_ = toolchain::find_cuda_toolkit({});
};

TEST_F(Spellings, AmpereInstructions) {
  const std::string body = R"(
    cp_async(A[tx +: 1, 0 +: 8], S[tx / 2 +: 1, 0 +: 8], tx < n, bytes=16)
    cp_async(A[tx +: 1, 8 +: 2], S[tx / 2 +: 1, 8 +: 2], true, bytes=4)
    cp_async_commit() cp_async_wait(0) sync_threads() sync_threads(1) sync_threads(2, 128) barrier_arrive(3, 256)
    sync_warp() sync_warp(uint32(15)) sync_grid()
    ldmatrix(S[tx % 16 +: 1, 0 +: 8], h[0 +: 8], count=4)
    ldmatrix(S[tx % 16 +: 1, 8 +: 8], h[4 +: 4], count=2, transpose=1)
    mma(h[0 +: 8], h[4 +: 4], acc[4 +: 4], shape="m16n8k16", a_type="float16", b_type="float16", c_type="float32")
    mma(h[0 +: 8], h[4 +: 4], h[0 +: 4], shape="m16n8k16", a_type="float16", b_type="float16", c_type="float16")
    mma(h[0 +: 8], h[4 +: 4], acc[0 +: 4], shape="m16n8k16", a_type="bfloat16", b_type="bfloat16", c_type="float32")
    mma(acc[0 +: 4], acc[4 +: 2], acc[8 +: 4], shape="m16n8k8", a_type="float32", b_type="float32", c_type="float32")
    mma(q[0 +: 16], q[8 +: 8], sums[0 +: 4], shape="m16n8k32", a_type="int8", b_type="uint8", c_type="int32")
    mma(q[0 +: 16], q[8 +: 8], sums[4 +: 4], shape="m16n8k64", a_type="int4", b_type="int4", c_type="int32")
    alloc d: local float64[2]
    d[0] = cast:float64(B[0]) d[1] = d[0]
    mma(d[0 +: 1], d[1 +: 1], d[0 +: 2], shape="m8n8k4", a_type="float64", b_type="float64", c_type="float64")
    acc[15] = cast:float32(d[1])
    sums[8] = dp4a:int32(q[0]:int8x4, q[4]:int8x4, warp_uniform(tx / 32)) + cast:int32(elect:bool())
    sums[9] = cast:int32(active_mask:uint32())
    move_bytes(h[0 +: 8], S[tx / 2 +: 1, 8 +: 8], bytes=16))";
  for (const char* arch : {"sm_80", "sm_90a"}) EXPECT_TRUE(has(ptx(body, arch), "st.shared.v4"));
}

TEST_F(Spellings, HopperInstructions) {
  const std::string map = R"(tensor_map:handle(address_of(A[...]), 64, n, 128, box=[64, 64], element="float16"))";
  const std::string half = R"(n=32, a_type="float16", b_type="float16", c_type="float32", b_high=1073741888)";
  const std::string body = format(R"(
    let map#1 = {}
    set_max_registers(232, increase=1) pdl_sync() tma_prefetch_map(map#1)
    mbarrier_init(bars[0 +: 1], 1) fence_barrier_init() cluster_arrive() cluster_wait() cluster_arrive(relaxed=1)
    mbarrier_expect(bars[0 +: 1], 8192, arrive=1) mbarrier_expect(bars[1 +: 1], 16) cp_async_arrive(bars[1 +: 1])
    mbarrier_arrive(bars[1 +: 1]) mbarrier_arrive(bars[1 +: 1], cluster_rank:int32() ^ 1)
    if elect:bool() {{
      tma_load(map#1, S[...], bars[0 +: 1], 0, bx * 64)
      tma_load(map#1, S[...], bars[0 +: 1], 0, bx * 64, multicast=3, eviction_policy="evict_first")
    }}
    mbarrier_wait(bars[0 +: 1], 0)
    ldmatrix(S[tx % 16 +: 1, 0 +: 8], h[0 +: 8], count=4)
    let b = matrix_descriptor:uint32(S[...], leading_bytes=16)
    pin_registers(acc[...]) pin_registers(h[...]) pin_registers(sums[...]) pin_registers(q[...]) wgmma_fence()
    wgmma(b, b + uint32(2), acc[...], n < 2, {}, a_high=1073741888, a_mn_major=1, b_mn_major=1)
    wgmma(h[...], b, acc[...], true, {})
    wgmma(b, b, acc[...], true, n=32, a_type="float8_e4m3fn", b_type="float8_e5m2", c_type="float32")
    wgmma(b, b, acc[...], true, n=32, a_type="float32", b_type="float32", c_type="float32")
    wgmma(q[...], b, sums[...], true, n=32, a_type="int8", b_type="int8", c_type="int32")
    wgmma_commit() wgmma_wait(0) pin_registers(acc[...]) pin_registers(sums[...])
    unrolled i < 4 {{ h[i * 2] = cast:float16x2(acc[i * 2]:float32x2) }}
    stmatrix(h[0 +: 8], S[tx % 16 +: 1, 0 +: 8], count=4) fence_proxy_async()
    tma_store(map#1, S[...], 0, 64) tma_store(map#1, S[...], 0, 64, reduce="add", eviction_policy="evict_last")
    bulk_commit() bulk_wait(1, read=1) bulk_wait(0) pdl_trigger())",
                                  map, half, half);
  EXPECT_TRUE(has(ptx(body, "sm_90a"), "cvt.rn.f16x2.f32"));
  EXPECT_THROW(generate(test::in_kernel(tensors, "pdl_sync()"), "sm_80"), UserError);
}

TEST_F(Spellings, AtomicsOfEveryTypeAndOrder) {
  std::string body;
  const char* const orders[] = {"relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst"};
  int count = 0;
  for (const char* type : {"int8", "uint16", "int32", "uint64", "float16", "bfloat16", "float32", "float64"}) {
    body += format(" alloc G{}: global {}[512] view B alloc T{}: shared {}[512] view S", type, type, type, type);
    for (const char* kind : {"add", "max"}) {
      body += format(R"( T{}[1] = atomic:{}(G{}[0 +: 1], T{}[2], kind="{}", order="{}"))", type, type, type, type, kind,
                     orders[count++ % 6]);
      body += format(R"( atomic(T{}[0 +: 1], G{}[2], kind="{}"))", type, type, kind);
    }
    body += format(R"( atomic(G{}[4 +: 4], T{}[4]:{}x4, kind="add"))", type, type, type);
    body += format(R"( atomic_store(G{}[0 +: 1], atomic_load:{}(T{}[0 +: 1], order="seq_cst")))", type, type, type);
  }
  ptx(body, "sm_80");
  EXPECT_TRUE(has(ptx(body, "sm_90a"), "add.v4.f32"));
}

TEST_F(Spellings, VectorsMoveInOneAccess) {
  const std::string text = ptx("A[tx, 8] = A[tx, 16]:float16x8 * A[tx, 24]:float16x8 ", "sm_80");
  EXPECT_TRUE(has(text, "ld.global.v4") && has(text, "st.global.v4") && has(text, "mul.f16x2")) << text;
}

TEST(CudaSource, KernelsTakeWhatTheyUse) {
  const Generated result = generate(R"(
    func f[n: int32, m: int32](A: global int32[m, n], B: global int32[8], C: global int32[8]) with(may_alias=[2]) {
      let half = n / 2
      kernel (bx < 4) (tx < 8) { B[tx] = A[bx, half] + multiprocessor_count:int32() }
      kernel () (tx < 8) { C[tx] = 1 sync_grid() }
    })");
  EXPECT_EQ(result.kernels, (std::vector<std::string>{"f_kernel", "f_kernel_1"}));
  for (const char* part : {"const int* __restrict__ A,\n    int* __restrict__ B,\n    int n,\n    int half,\n",
                           "int multiprocessors)", "int* C)"}) {
    EXPECT_TRUE(has(result.source, part)) << part << result.source;
  }
  EXPECT_FALSE(result.host.body[1].as<Eval>()->call->attrs.flag(attr::cooperative));
  EXPECT_TRUE(result.host.body[2].as<Eval>()->call->attrs.flag(attr::cooperative));
}

TEST(CudaSource, OffsetsAreWideOnlyWhereTheyMustBe) {
  const std::string source =
      generate(test::in_kernel(tensors, "B[bx * 128 + tx] = cast:float32(A[I[0] + tx / 8, tx % 8])")).source;
  EXPECT_TRUE(has(source, "B[bx * 128 + tx]")) << source;
  EXPECT_TRUE(has(source, "A[I[0] * 64ll + (")) << source;
}

TEST(CudaSource, PlacesAndNamesStayText) {
  const std::string source =
      generate(test::in_kernel(tensors, R"(let `a-b` = I[0] @"x\n#error\\":7:1 let `a+b` = I[1] I[2] = `a-b` | `a+b`)"))
          .source;
  EXPECT_TRUE(has(source, "// at x #error\\.:7\n")) << source;
  EXPECT_TRUE(has(source, "a_b | a_b_1")) << source;
}

}  // namespace
}  // namespace tw
