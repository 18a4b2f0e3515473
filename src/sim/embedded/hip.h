// What hiprtc knows without any header, beyond common.h: Clang's builtins for AMD GPUs, and HIP's functions on top of
// them. The translator adds the MFMA builtins and the functions of OCML that a source names.
#define __HIP__ 1
#define __HIPCC__ 1
#define __HIPCC_RTC__ 1
#define __HIP_DEVICE_COMPILE__ 1
#define __HIP_PLATFORM_AMD__ 1
#define __AMDGCN__ 1
#define __AMDGPU__ 1
#define __GFX9__ 1
#define __AMDGCN_WAVEFRONT_SIZE 64
#define __AMDGCN_WAVEFRONT_SIZE__ 64
#define __HIP_MEMORY_SCOPE_SINGLETHREAD 1
#define __HIP_MEMORY_SCOPE_WAVEFRONT 2
#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5
// Defined, so that a source does not define them itself, and left for the translator.
#define __shared__ __shared__
#define __launch_bounds__ __launch_bounds__
constexpr int warpSize = 64;

// Older host compilers lack Clang's bfloat16, or cannot compute with it.
#define __bf16 TwSimBf16
struct TwSimBf16 {
  unsigned short code;
  TwSimBf16() = default;
  TwSimBf16(float x) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(code) : "f"(x)); }
  operator float() const { return __uint_as_float((unsigned)code << 16); }
};

// A source may declare printf, with C linkage.
#define printf tw_sim_printf
#define __builtin_printf tw_sim_printf
TW_SIM_HOOK inline int tw_sim_printf(const char* format, ...) {
  TW_SIM_FORWARD(format, print(TW_SIM_FRAME, format, &rest));
  return 0;
}

#define TW_SIM_AXIS(axis, i)                                                                                        \
  TW_SIM_UNCHECKED inline unsigned __builtin_amdgcn_workitem_id_##axis() { return tw_sim_thread()->thread_idx[i]; } \
  TW_SIM_UNCHECKED inline unsigned __builtin_amdgcn_workgroup_id_##axis() { return tw_sim_thread()->block_idx[i]; } \
  TW_SIM_UNCHECKED inline unsigned short __builtin_amdgcn_workgroup_size_##axis() {                                 \
    return tw_sim_thread()->block_dim[i];                                                                           \
  }                                                                                                                 \
  TW_SIM_UNCHECKED inline unsigned __builtin_amdgcn_grid_size_##axis() {                                            \
    return tw_sim_thread()->block_dim[i] * tw_sim_thread()->grid_dim[i];                                            \
  }
TW_SIM_AXIS(x, 0)
TW_SIM_AXIS(y, 1)
TW_SIM_AXIS(z, 2)
inline unsigned __lane_id() { return tw_sim_index_in_block() % 64; }
inline unsigned __builtin_amdgcn_wavefrontsize() { return 64; }
inline unsigned __builtin_amdgcn_mbcnt_lo(unsigned mask, unsigned base) {
  return base + __popcll(mask & ((1ull << __lane_id()) - 1));
}
inline unsigned __builtin_amdgcn_mbcnt_hi(unsigned mask, unsigned base) {
  return base + __popcll((TW_SIM_U64)mask << 32 & ((1ull << __lane_id()) - 1));
}

// Barriers and fences.
constexpr bool tw_sim_releases(int order) { return order >= __ATOMIC_RELEASE; }
TW_SIM_UNCHECKED inline void __builtin_amdgcn_fence(int order, const char* scope, const char* space = "") {
  if (!tw_sim_releases(order) || scope[0] == 's') return;  // "singlethread"
  const int spaces = (space[0] == 'g' ? 0 : tw_sim_fence_shared) | (space[0] == 'l' ? 0 : tw_sim_fence_global);
  const bool wavefront = scope[0] == 'w' && scope[1] == 'a', grid = scope[0] != 'w';  // or "workgroup"
  tw_sim_alone({tw_sim_do_fence, "", spaces | (wavefront ? 0 : tw_sim_fence_block) | (grid ? tw_sim_fence_grid : 0)});
}
// A count of 0 waits for all accesses: vmcnt, in bits 0-3 and 14-15, for global ones, and lgkmcnt, in 8-11, for LDS.
inline void __builtin_amdgcn_s_waitcnt(int counts) {
  if (!(counts & 0xC00F)) __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "global");
  if (!(counts & 0x0F00)) __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
}
TW_SIM_UNCHECKED inline void __builtin_amdgcn_s_barrier() { tw_sim_together({tw_sim_do_block_barrier, "s_barrier"}); }
TW_SIM_UNCHECKED inline void __builtin_amdgcn_wave_barrier() {
  tw_sim_together({tw_sim_do_warp_barrier, "wave_barrier"});
}
inline void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }
inline void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
inline void __threadfence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }
inline void __syncthreads() { __threadfence_block(), __builtin_amdgcn_s_barrier(); }
inline void __syncwarp() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront"), __builtin_amdgcn_wave_barrier(); }
TW_SIM_UNCHECKED inline int __syncthreads_count(int vote) {
  int votes;
  __threadfence_block();
  tw_sim_together({tw_sim_do_block_barrier, "s_barrier", 0, vote != 0, &votes, sizeof votes});
  return votes;
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }

// Hints to the scheduler.
inline void __builtin_amdgcn_s_sleep(int) {}
inline void __builtin_amdgcn_s_setprio(short) {}
inline void __builtin_amdgcn_sched_barrier(int) {}
inline void __builtin_amdgcn_sched_group_barrier(int, int, int) {}
inline void __builtin_amdgcn_iglp_opt(int) {}
inline unsigned long __builtin_amdgcn_s_memtime() { return clock64(); }
inline unsigned long __builtin_amdgcn_s_memrealtime() { return clock64(); }
#define __builtin_readcyclecounter() __builtin_amdgcn_s_memtime()
inline long long wall_clock64() { return clock64(); }

// Across lanes. The ISA guides say of DS_BPERMUTE_B32 that a disabled lane gives zero. V_READLANE_B32 reads the
// register of such a lane, whatever it holds; here that is all ones.
inline int __builtin_amdgcn_ds_bpermute(int address, int value) {
  return tw_sim_read_lane("ds_bpermute", value, address >> 2 & 63, 0);
}
inline int __builtin_amdgcn_readfirstlane(int value) { return tw_sim_read_lane("readfirstlane", value, -1, 0); }
inline int __builtin_amdgcn_readlane(int value, int lane) {
  return tw_sim_read_lane("readlane", value, lane & 63, 0xFF, lane);
}
inline unsigned long __builtin_amdgcn_ballot_w64(bool vote) { return tw_sim_ballot("ballot", vote); }
inline unsigned long __builtin_amdgcn_read_exec() { return tw_sim_ballot("read_exec", true); }
// The predicates are LLVM's: ==, !=, >, >=, <, <= from 32 on.
inline unsigned long __builtin_amdgcn_uicmp(unsigned a, unsigned b, int predicate) {
  const bool outcomes[] = {a == b, a != b, a > b, a >= b, a < b, a <= b};
  return __builtin_amdgcn_ballot_w64(outcomes[predicate - 32]);
}
inline TW_SIM_U64 __ballot(int vote) { return __builtin_amdgcn_ballot_w64(vote); }
inline TW_SIM_U64 __activemask() { return __ballot(1); }
inline int __any(int vote) { return __ballot(vote) != 0; }
inline int __all(int vote) { return __ballot(!vote) == 0; }

// `source` is the lane to read, from the lane's own number, its place in its segment of `width`, and `n`.
#define TW_SIM_SHUFFLE(name, source)                              \
  template <class T>                                              \
  T name(T value, int n, int width = 64) {                        \
    const int lane = __lane_id(), place = lane & (width - 1);     \
    return tw_sim_read_lane(#name, value, (source)&63, 0);        \
  }                                                               \
  template <class Mask, class T>                                  \
  T name##_sync(Mask, T value, int n, int width = 64) {           \
    static_assert(sizeof(Mask) == 8, "HIP's masks have 64 bits"); \
    return name(value, n, width);                                 \
  }
TW_SIM_SHUFFLE(__shfl, lane - place + (n & (width - 1)))
TW_SIM_SHUFFLE(__shfl_up, place < n ? lane : lane - n)
TW_SIM_SHUFFLE(__shfl_down, place + n >= width ? lane : lane + n)
TW_SIM_SHUFFLE(__shfl_xor, (lane ^ n) >= lane - place + width ? lane : lane ^ n)

// Atomics. Their scope makes no difference here. Clang has these names as builtins on every target.
#define __hip_atomic_fetch_add __tw_atomic_fetch_add
#define __hip_atomic_fetch_sub __tw_atomic_fetch_sub
#define __hip_atomic_fetch_min __tw_atomic_fetch_min
#define __hip_atomic_fetch_max __tw_atomic_fetch_max
#define __hip_atomic_fetch_and __tw_atomic_fetch_and
#define __hip_atomic_fetch_or __tw_atomic_fetch_or
#define __hip_atomic_fetch_xor __tw_atomic_fetch_xor
#define __hip_atomic_exchange __tw_atomic_exchange
#define __hip_atomic_load __tw_atomic_load
#define __hip_atomic_store __tw_atomic_store
#define __hip_atomic_compare_exchange_strong __tw_atomic_compare_exchange_strong
#define TW_SIM_ATOMIC(builtin, name, what, operand)                    \
  template <class T>                                                   \
  T __tw_atomic_##builtin(T* p, TwSimLike<T> v, int order, int) {      \
    return tw_sim_atomic<T>(what, p, operand, tw_sim_releases(order)); \
  }                                                                    \
  template <class T>                                                   \
  T name(T* p, TwSimLike<T> v) {                                       \
    return tw_sim_atomic<T>(what, p, operand);                         \
  }
TW_SIM_ATOMIC(fetch_add, atomicAdd, tw_sim_add, v)
TW_SIM_ATOMIC(fetch_sub, atomicSub, tw_sim_add, -v)
TW_SIM_ATOMIC(fetch_min, atomicMin, tw_sim_min, v)
TW_SIM_ATOMIC(fetch_max, atomicMax, tw_sim_max, v)
TW_SIM_ATOMIC(fetch_and, atomicAnd, tw_sim_and, v | 0)
TW_SIM_ATOMIC(fetch_or, atomicOr, tw_sim_or, v | 0)
TW_SIM_ATOMIC(fetch_xor, atomicXor, tw_sim_xor, v | 0)
TW_SIM_ATOMIC(exchange, atomicExch, tw_sim_exchange, v)
template <class T>
T __tw_atomic_load(const T* p, int, int) {
  return tw_sim_atomic<T>(tw_sim_load, p, T());
}
template <class T>
void __tw_atomic_store(T* p, TwSimLike<T> v, int order, int) {
  tw_sim_atomic<T>(tw_sim_store, p, v, tw_sim_releases(order));
}
template <class T>
bool __tw_atomic_compare_exchange_strong(T* p, T* expected, TwSimLike<T> v, int order, int, int) {
  return tw_sim_compare_exchange<T>(p, expected, v, tw_sim_releases(order));
}
#define __hip_atomic_compare_exchange_weak __hip_atomic_compare_exchange_strong
template <class T>
T atomicCAS(T* p, TwSimLike<T> expected, TwSimLike<T> v) {
  return tw_sim_atomic<T>(tw_sim_compare_and_swap, p, expected, false, v);
}
inline unsigned atomicInc(unsigned* p, unsigned limit) { return tw_sim_atomic(tw_sim_inc, p, limit); }
inline unsigned atomicDec(unsigned* p, unsigned limit) { return tw_sim_atomic(tw_sim_dec, p, limit); }
#define unsafeAtomicAdd atomicAdd

template <class T>
T __ldg(const T* p) {
  return *p;
}
#define __builtin_nontemporal_load(p) (*(p))
#define __builtin_nontemporal_store(value, p) ((void)(*(p) = (value)))

// Arithmetic. The transcendental instructions take subnormal numbers for zero, and give none.
inline float tw_sim_flush(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
#define TW_SIM_TRANSCENDENTAL(name, value)        \
  inline float __builtin_amdgcn_##name(float x) { \
    x = tw_sim_flush(x);                          \
    return tw_sim_flush(value);                   \
  }
TW_SIM_TRANSCENDENTAL(exp2f, exp2f(x))
TW_SIM_TRANSCENDENTAL(logf, log2f(x))
TW_SIM_TRANSCENDENTAL(rcpf, 1 / x)
TW_SIM_TRANSCENDENTAL(rsqf, rsqrt(x))
TW_SIM_TRANSCENDENTAL(sqrtf, sqrtf(x))
inline float __builtin_amdgcn_sinf(float turns) { return sinpi(2.0 * turns); }
inline float __builtin_amdgcn_cosf(float turns) { return cospi(2.0 * turns); }
inline float __builtin_amdgcn_fmed3f(float a, float b, float c) { return fmax(fmin(a, b), fmin(fmax(a, b), c)); }
inline int __builtin_amdgcn_sdot4(int a, int b, int sum, bool clamps) {
  const TW_SIM_I64 exact = (TW_SIM_I64)sum + __dp4a(a, b, 0);
  return clamps ? max(min(exact, 0x7FFFFFFFll), -0x80000000ll) : exact;
}
inline unsigned __builtin_amdgcn_udot4(unsigned a, unsigned b, unsigned sum, bool clamps) {
  const TW_SIM_U64 exact = (TW_SIM_U64)sum + __dp4a(a, b, 0u);
  return clamps ? min(exact, 0xFFFFFFFFull) : exact;
}
#ifndef __clang__
inline unsigned __builtin_bitreverse32(unsigned x) { return __brev(x); }
inline TW_SIM_U64 __builtin_bitreverse64(TW_SIM_U64 x) { return __brevll(x); }
#endif
