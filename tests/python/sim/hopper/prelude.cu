// Everything the kernels need instead of a header. The test pastes this file, then the generated
// wgmma wrappers, in front of each kernel source. Shared memory is addressed by 32-bit offsets.
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
struct alignas(64) TensorMap {
  u64 opaque[16];
};

#define DEV static __device__ __forceinline__
#define MAP const __grid_constant__ TensorMap
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

extern __shared__ __align__(1024) unsigned char smem[];
DEV u32 smem_base() { return (u32)__cvta_generic_to_shared(smem); }

// The same value in every lane, in a form that lets ptxas keep it in a uniform register.
DEV int uniform(int v) { return __shfl_sync(~0u, v, 0); }

// True in one lane of a converged warp, the same lane on every call.
DEV bool elect() {
  u32 chosen;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen;
}

template <int N>
DEV void regs_shrink() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(N));
}
template <int N>
DEV void regs_grow() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(N));
}

// ---- barriers and fences ----
DEV void named_sync(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
DEV void named_arrive(int id, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
DEV void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
DEV void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEV void fence_mbar_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

DEV void mbar_init(u32 bar, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(bar), "r"(arrivals) : "memory");
}
DEV void mbar_arrive(u32 bar) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(bar) : "memory"); }
DEV void mbar_arrive_expect(u32 bar, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(bar), "r"(bytes) : "memory");
}
// Arrives on the barrier at the same offset in block `rank` of the cluster.
DEV void mbar_arrive_remote(u32 bar, u32 rank) {
  asm volatile(
      "{.reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a];}" ::"r"(bar),
      "r"(rank)
      : "memory");
}
DEV void mbar_wait(u32 bar, u32 parity) {
  asm volatile("{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(bar),
               "r"(parity)
               : "memory");
}

// ---- TMA. Coordinates count elements, innermost first. ----
DEV void tma_load(u32 dst, const TensorMap& map, u32 bar, int x, int y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(
          dst),
      "l"(&map), "r"(bar), "r"(x), "r"(y)
      : "memory");
}
DEV void tma_load(u32 dst, const TensorMap& map, u32 bar, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::
          "r"(dst),
      "l"(&map), "r"(bar), "r"(x), "r"(y), "r"(z)
      : "memory");
}
// Writes to `dst` and signals `bar` in every block whose rank has its bit set in `blocks`.
DEV void tma_multicast(u32 dst, const TensorMap& map, u32 bar, int x, int y, u16 blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(dst),
      "l"(&map), "r"(bar), "r"(x), "r"(y), "h"(blocks)
      : "memory");
}
DEV void tma_multicast(u32 dst, const TensorMap& map, u32 bar, int x, int y, int z, u16 blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(dst),
      "l"(&map), "r"(bar), "r"(x), "r"(y), "r"(z), "h"(blocks)
      : "memory");
}
DEV void tma_store(const TensorMap& map, u32 src, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(&map), "r"(src),
               "r"(x), "r"(y)
               : "memory");
}
DEV void tma_store(const TensorMap& map, u32 src, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map), "r"(src),
               "r"(x), "r"(y), "r"(z)
               : "memory");
}
DEV void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// Returns once all but this thread's newest N store groups have finished reading shared memory.
template <int N>
DEV void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(N) : "memory");
}

// ---- wgmma ----
DEV void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEV void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int N>
DEV void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(N) : "memory");
}

// Emits no instruction: it stops NVVM from moving arithmetic on `r` across a fence or a wait.
template <int N>
DEV void pin(float (&r)[N]) {
  UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+f"(r[i])::"memory");
}
template <int N>
DEV void pin(u32 (&r)[N]) {
  UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+r"(r[i])::"memory");
}

// Matrix descriptor of a 128B-swizzled tile. Only the low word varies, so it advances by a 32-bit add.
struct Desc {
  u32 low;
  __device__ Desc(u32 addr, u32 lbo = 0) : low((addr & 0x3FFFF) >> 4 | lbo >> 4 << 16) {}
  __device__ u64 at(u32 bytes) const { return (1ull << 62 | (1024ull >> 4) << 32) | (low + (bytes >> 4)); }
};

// ---- fragments ----
DEV u32 pack_f16(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
// The address this lane gives to ldmatrix.x4 or stmatrix.x4 for columns 16j .. 16j+15 of the
// 16 rows at `rows` (1024-aligned) in a 128B-swizzled fp16 panel.
DEV u32 fragment_addr(u32 rows, int j, int lane) {
  return rows + lane % 16 * 128 + ((2 * j + lane / 16) ^ lane % 8) * 16;
}

// Stores eight consecutive accumulators (a 16 x 16 block over the warp) as fp16.
DEV void stmatrix_f16(u32 addr, const float* d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(addr),
               "r"(pack_f16(d[0], d[1])), "r"(pack_f16(d[2], d[3])), "r"(pack_f16(d[4], d[5])),
               "r"(pack_f16(d[6], d[7]))
               : "memory");
}
DEV void ldmatrix(u32* a, u32 addr) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(addr)
               : "memory");
}
