// The helpers of an instrumented build; see profile/marks.h.
//
// The record is an array of entries of two words. A warp that records has `capacity` of them, a power of two:
//
//     0     the block's number, and the number of blocks in the grid
//     1, 2  the clock and the time in nanoseconds, at the warp's start and at its end
//     3     the number of entries that it wrote, and its multiprocessor
//     4...  the clock, and the site that it enters
//
// `at` is a thread's next entry. It is negative in the threads that do not record.

TW_FN void tw_profile_put(unsigned* record, int at, unsigned first, unsigned second) {
  asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(record + 2ll * at)), "r"(first),
               "r"(second));
}

TW_FN void tw_profile_stamp(unsigned* record, int at) {
  unsigned long long time;
  unsigned clock;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  asm volatile("mov.u32 %0, %%clock;" : "=r"(clock));
  tw_profile_put(record, at, clock, (unsigned)time);
}

TW_FN unsigned tw_profile_block() { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }

// The grid is cut into runs of blocks, and one block of each run records. Its place differs from run to run, since the
// work often depends on it. That block gets the number of its run, and the others -1.
TW_FN int tw_profile_run(int blocks) {
  const int bits = 32 - __clz((gridDim.x * gridDim.y * gridDim.z - 1) / blocks);
  const unsigned block = tw_profile_block(), run = (unsigned long long)block >> bits, mask = (1ull << bits) - 1;
  return run < blocks && ((block - run * 0x9e3779b9u) & mask) == 0 ? (int)run : -1;
}

TW_FN int tw_profile_start(unsigned* record, int first, int run, int warps, int capacity) {
  const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  if (first < 0 || run < 0 || thread % 32 != 0) return -capacity;
  const int at = first + (run * warps + thread / 32) * capacity;
  tw_profile_put(record, at, tw_profile_block(), gridDim.x * gridDim.y * gridDim.z);
  tw_profile_stamp(record, at + 1);
  return at + 4;
}

// It has no branch, so that the code around it stays one block. Marks that share an `at` share the arithmetic on it.
TW_FN void tw_profile_mark(unsigned* record, int at, bool on, int ahead, int site) {
  asm volatile(
      "{.reg .pred p; .reg .u32 t; setp.ne.u32 p, %1, 0; mov.u32 t, %%clock; @p st.global.v2.u32 [%0], {t, %2};}" ::"l"(
          __cvta_generic_to_global(record + 2ll * at) + 8 * ahead),
      "r"((unsigned)on), "r"(site));
}

// Stalls until `value` has arrived. The next mark overwrites what this stores.
template <class T>
TW_FN void tw_profile_await(unsigned* record, int at, bool on, int ahead, T value) {
  unsigned word = 0;
  TW_MEMCPY(&word, &value, sizeof(T) < 4 ? sizeof(T) : 4);
  asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p st.volatile.global.u32 [%0], %2;}" ::"l"(
                   __cvta_generic_to_global(record + 2ll * at) + 8 * ahead),
               "r"((unsigned)on), "r"(word));
}

// Once a warp's entries are used up, it writes the last few again and again.
TW_FN int tw_profile_bound(int at, int capacity, int usable) {
  return (at & (capacity - 1)) > usable ? (at & -capacity) + usable : at;
}

TW_FN void tw_profile_finish(unsigned* record, int at, bool on, int capacity) {
  if (!on) return;
  unsigned multiprocessor;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
  tw_profile_stamp(record, (at & -capacity) + 2);
  tw_profile_put(record, (at & -capacity) + 3, at & (capacity - 1), multiprocessor);
}
