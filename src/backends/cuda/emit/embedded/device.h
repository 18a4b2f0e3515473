// The CUDA helpers. Shared memory is addressed by 32-bit offsets. backends/common/library.h says how this file is read.

// ---- Conversions ----

TW_FN float tw_from_f16(tw_f16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"((unsigned short)x));
  return result;
}

TW_FN tw_f16 tw_to_f16(float x) {
  unsigned short result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return (tw_f16)result;
}

TW_FN float tw_from_bf16_half(unsigned pair, int half) { return tw_float(half ? pair & 0xffff0000u : pair << 16); }

// An integer of up to 16 bits, as the low digits of 1.5 * 2^23. The conversion from such a type runs at an eighth of
// the rate of these two additions.
TW_FN float tw_from_short(int x) { return __fadd_rn(__int_as_float(x + 0x4b400000), -12582912.0f); }

TW_FN unsigned tw_pack_f16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

TW_FN unsigned tw_pack_bf16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// The conversion of a single value runs at a quarter of the rate of that of a pair.
TW_FN tw_bf16 tw_to_bf16(float x) { return (tw_bf16)tw_pack_bf16(x, 0.0f); }

// ---- Arithmetic ----

TW_FN float tw_fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

TW_FN float tw_fast_rcp(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The fast forms, which cuRAND uses too: the angle is within one turn.
TW_FN float tw_sin_of_turn(float angle) { return __sinf(angle); }

TW_FN float tw_cos_of_turn(float angle) { return __cosf(angle); }

TW_FN int tw_clz32(unsigned x) { return __clz(x); }

TW_FN int tw_clz64(unsigned long long x) { return __clzll(x); }

TW_FN int tw_popcount32(unsigned x) { return __popc(x); }

TW_FN int tw_popcount64(unsigned long long x) { return __popcll(x); }

TW_FN int tw_ffs32(unsigned x) { return __ffs(x); }

TW_FN int tw_ffs64(unsigned long long x) { return __ffsll(x); }

template <class Lanes>
TW_FN int tw_dp4a(Lanes a, Lanes b, int sum) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(tw_bit_cast<unsigned>(a)), "r"(tw_bit_cast<unsigned>(b)));
  return sum;
}

// (x & mask) ^ flips
TW_FN unsigned tw_and_xor(unsigned x, unsigned mask, unsigned flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(flips));
  return x;
}

// ---- Memory ----

// Each step changes only this element's bits, so the neighbours' stores may come in between.
template <class Offset>
TW_FN void tw_store_nibble_atomically(unsigned char* bytes, Offset at, unsigned value) {
  unsigned char* const byte = bytes + (at >> 1);
  const int within = (unsigned long long)byte & 3, shift = within * 8 + (at & 1) * 4;
  atomicAnd((unsigned*)(byte - within), ~(15u << shift));
  atomicOr((unsigned*)(byte - within), (value & 15) << shift);
}

// ---- Warps ----

// Moves a value of any type, a word at a time.
template <class T, class Move>
TW_FN T tw_shuffle(T value, Move move) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  TW_MEMCPY(words, &value, sizeof(T));
  for (unsigned& word : words) word = move(word);
  TW_MEMCPY(&value, words, sizeof(T));
  return value;
}

template <class T>
TW_FN T tw_shuffle_index(unsigned mask, T value, int lane, int width) {
  return tw_shuffle(value, [=](unsigned word) { return __shfl_sync(mask, word, lane, width); });
}

template <class T>
TW_FN T tw_shuffle_xor(unsigned mask, T value, int lane, int width) {
  return tw_shuffle(value, [=](unsigned word) { return __shfl_xor_sync(mask, word, lane, width); });
}

template <class T>
TW_FN T tw_shuffle_up(unsigned mask, T value, int lane, int width) {
  return tw_shuffle(value, [=](unsigned word) { return __shfl_up_sync(mask, word, lane, width); });
}

template <class T>
TW_FN T tw_shuffle_down(unsigned mask, T value, int lane, int width) {
  return tw_shuffle(value, [=](unsigned word) { return __shfl_down_sync(mask, word, lane, width); });
}

// The instruction that a C cast compiles to, with its meaning outside the integer's range.
TW_FN int tw_truncate(float x, int) { return __float2int_rz(x); }
TW_FN int tw_truncate(double x, int) { return __double2int_rz(x); }
TW_FN unsigned tw_truncate(float x, unsigned) { return __float2uint_rz(x); }
TW_FN unsigned tw_truncate(double x, unsigned) { return __double2uint_rz(x); }
TW_FN long long tw_truncate(float x, long long) { return __float2ll_rz(x); }
TW_FN long long tw_truncate(double x, long long) { return __double2ll_rz(x); }
TW_FN unsigned long long tw_truncate(float x, unsigned long long) { return __float2ull_rz(x); }
TW_FN unsigned long long tw_truncate(double x, unsigned long long) { return __double2ull_rz(x); }

template <class T>
TW_FN unsigned tw_match_all(unsigned mask, T value) {
  int equal;
  return __match_all_sync(mask, value, &equal);
}

TW_FN bool tw_elect() {
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane == 0;
}

// ---- Barriers ----

TW_FN void tw_barrier(int id) { asm volatile("bar.sync %0;" ::"r"(id) : "memory"); }

TW_FN void tw_barrier_sync(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }

TW_FN void tw_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// The driver gives each cooperative launch a zeroed workspace, whose address is in two environment registers. The
// arrivals of all blocks add up to 2^31, so the top bit of its counter flips once in each round.
TW_FN void tw_sync_grid() {
  __syncthreads();
  if (threadIdx.x + threadIdx.y + threadIdx.z == 0) {
    unsigned high, low, before, now;
    asm("mov.u32 %0, %%envreg1;" : "=r"(high));
    asm("mov.u32 %0, %%envreg2;" : "=r"(low));
    const unsigned long long counter = ((unsigned long long)high << 32 | low) + 4;
    const bool first = blockIdx.x + blockIdx.y + blockIdx.z == 0;
    const unsigned share = first ? 0x80000000u - (gridDim.x * gridDim.y * gridDim.z - 1) : 1;
    asm volatile("atom.release.gpu.add.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(share) : "memory");
    do {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
    } while (((before ^ now) & 0x80000000u) == 0);
  }
  __syncthreads();
}

TW_FN void tw_mbarrier_init(unsigned barrier, unsigned arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

TW_FN void tw_mbarrier_arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

TW_FN unsigned tw_address_in(unsigned address, unsigned rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

TW_FN void tw_mbarrier_arrive_at(unsigned barrier, unsigned rank) {
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(tw_address_in(barrier, rank))
               : "memory");
}

TW_FN void tw_mbarrier_expect(unsigned barrier, unsigned bytes) {
  asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

TW_FN void tw_mbarrier_expect_at(unsigned barrier, unsigned bytes, unsigned rank) {
  asm volatile("mbarrier.expect_tx.relaxed.cluster.shared::cluster.b64 [%0], %1;" ::"r"(tw_address_in(barrier, rank)),
               "r"(bytes)
               : "memory");
}

TW_FN void tw_mbarrier_arrive_expect(unsigned barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

TW_FN void tw_mbarrier_wait(unsigned barrier, unsigned parity) {
  asm volatile(
      "{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

TW_FN void tw_fence_barrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

TW_FN void tw_fence_proxy_async_all() { asm volatile("fence.proxy.async;" ::: "memory"); }

TW_FN void tw_fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// ---- Asynchronous copies ----

TW_FN void tw_cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
TW_FN void tw_cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// One arrival in all. The .noinc form would publish only cp.async data, not the copies that became plain stores.
TW_FN void tw_cp_async_arrive(unsigned barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

TW_FN void tw_prefetch_l1(const void* address) { asm volatile("prefetch.L1 [%0];" ::"l"(address)); }

TW_FN void tw_prefetch_uniform(const void* address) { asm volatile("prefetchu.L1 [%0];" ::"l"(address)); }

TW_FN void tw_prefetch_l2(const void* address) { asm volatile("prefetch.L2 [%0];" ::"l"(address)); }

TW_FN void tw_prefetch_l2_normal(const void* address) {
  asm volatile("prefetch.global.L2::evict_normal [%0];" ::"l"(__cvta_generic_to_global(address)));
}

TW_FN void tw_prefetch_l2_last(const void* address) {
  asm volatile("prefetch.global.L2::evict_last [%0];" ::"l"(__cvta_generic_to_global(address)));
}

TW_FN void tw_prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

TW_FN void tw_bulk_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

template <int Pending>
TW_FN void tw_bulk_wait() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(Pending) : "memory");
}

template <int Pending>
TW_FN void tw_bulk_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// ---- WGMMA ----

TW_FN unsigned tw_descriptor(unsigned address, unsigned leading_bytes) {
  return (address & 0x3ffff) >> 4 | leading_bytes >> 4 << 16;
}

TW_FN void tw_wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Only counts an event for a profiler, but ptxas reuses no value across it.
TW_FN void tw_assembler_fence() { asm volatile("pmevent 7;" ::: "memory"); }

TW_FN void tw_wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
TW_FN void tw_wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

template <int Count>
TW_FN void tw_pin(float* registers) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}
template <int Count>
TW_FN void tw_pin(unsigned* registers) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

TW_FN int tw_hidden(int x) {
  asm volatile("" : "+r"(x));
  return x;
}

// Not even ptxas knows this value.
TW_FN unsigned tw_unknown_zero() { return (unsigned)tw_hidden(gridDim.x) >> 31; }

TW_FN long long tw_hidden64(long long x) {
  asm volatile("" : "+l"(x));
  return x;
}

// ---- Roles, clusters, dependent launches ----

template <int Count>
TW_FN void tw_grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
TW_FN void tw_shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

TW_FN int tw_cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

TW_FN void tw_cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }

TW_FN void tw_cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }

TW_FN void tw_cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

TW_FN void tw_pdl_trigger() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }

TW_FN void tw_pdl_sync() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// ---- Diagnostics ----

// Out of line, since the arguments of printf take more code than most of what is checked.
[[noreturn]] static __device__ __noinline__ void tw_fail(const char* message) {
  printf("%s (block (%d, %d, %d), thread (%d, %d, %d))\n", message, blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x,
         threadIdx.y, threadIdx.z);
  __trap();
  __builtin_unreachable();
}

TW_FN void tw_check(bool holds, const char* message) {
  if (!holds) tw_fail(message);
}
