// C (M,N) = A (M,K) x B in fp16 with fp32 accumulation. M is free; N and K are multiples of 8.
// Switches (-D):
//   BM, BN, STAGES  block tile and ring depth; the K step is 64, one 128B swizzle span
//   CONSUMERS       warpgroups that split BM
//   BLOCKS          blocks that should fit on one SM
//   B_KN            1: B is (K,N), an MN-major operand; 0: B is (N,K), a K-major one
//   PRODUCER        1: an extra warpgroup loads; 0: the first consumer warp does
//   IN_FLIGHT       wgmma groups left running at the end of a K step (0 or 1)
//   STORE_BUFS      16 x 64 staging buffers per warp for stmatrix + TMA; 0 stores from registers
//   PERSIST         1: one block per SM loops over tiles
//   BAND            rasterisation: tile rows walked before moving one tile column (1: row-major)
//   CLUSTER         2: two blocks adjacent in M each load half of B and multicast it
//   UNIFORM         0: take the warp index from threadIdx without the shuffle
//   PRINTF          1: add a printf that never runs, which makes ptxas serialise every wgmma
constexpr int BK = 64, WARPS = 4 * CONSUMERS, THREADS = 128 * (CONSUMERS + PRODUCER);
constexpr int SLABS = BM / 64 / CONSUMERS;  // 64-row wgmmas per warpgroup
constexpr u32 A_BYTES = BM * 128, STAGE_BYTES = (BM + BN) * 128, PANEL_BYTES = BK * 128;
constexpr int ENTRY_REGS = 65536 / (THREADS * BLOCKS) / 8 * 8, PRODUCER_REGS = 40;
constexpr int CONSUMER_REGS = (ENTRY_REGS + (ENTRY_REGS - PRODUCER_REGS) / CONSUMERS) / 8 * 8;
constexpr bool MOVE_REGS = PRODUCER && ENTRY_REGS < 256;
static_assert(PRODUCER || (!PERSIST && CLUSTER == 1), "the unspecialised form does one tile per block");

struct Ring {
  u32 slot = 0, parity = 0;
  __device__ void advance() {
    if (++slot == STAGES) slot = 0, parity ^= 1;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
#if CLUSTER > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        gemm(MAP map_a, MAP map_b, MAP map_c, u16* c, int M, int N, int K) {
  const u32 stages = smem_base(), staging = stages + STAGES * STAGE_BYTES;
  const u32 full = staging + WARPS * STORE_BUFS * 2048, empty = full + 8 * STAGES;
  const int warp = UNIFORM ? uniform(threadIdx.x / 32) : threadIdx.x / 32, lane = threadIdx.x % 32;
  const int rank = blockIdx.x % CLUSTER, steps = (K + BK - 1) / BK;
  const int tiles_m = (M + BM * CLUSTER - 1) / (BM * CLUSTER), tiles_n = (N + BN - 1) / BN;

  if (PRINTF && K < 0) printf("negative K\n");
  if (threadIdx.x == 0) {
    for (int s = 0; s < STAGES; s++) mbar_init(full + 8 * s, 1), mbar_init(empty + 8 * s, WARPS * CLUSTER);
    fence_mbar_init();
  }
  CLUSTER > 1 ? cluster_sync() : __syncthreads();

  auto for_each_tile = [&](auto body) {
    int tile = blockIdx.x / CLUSTER;
    do {
      const int first = tile / (BAND * tiles_n) * BAND, height = min(BAND, tiles_m - first),
                i = tile % (BAND * tiles_n);
      body(((first + i % height) * CLUSTER + rank) * BM, i / height * BN);
    } while (PERSIST && (tile += gridDim.x / CLUSTER) < tiles_m * tiles_n);
  };

  Ring head;
  auto load = [&](int m0, int n0, int step) {  // one thread
    const u32 a = stages + head.slot * STAGE_BYTES, b = a + A_BYTES, bar = full + 8 * head.slot;
    auto load_b = [&](u32 dst, int x, int y) {
      CLUSTER > 1 ? tma_multicast(dst, map_b, bar, x, y, (1 << CLUSTER) - 1) : tma_load(dst, map_b, bar, x, y);
    };
    mbar_wait(empty + 8 * head.slot, head.parity ^ 1);
    mbar_arrive_expect(bar, STAGE_BYTES);  // the half of B that the other block sends included
    tma_load(a, map_a, bar, step * BK, m0);
    const int share = rank * (BN / CLUSTER);
    if (B_KN) {
      UNROLL for (int n = 0; n < BN / CLUSTER; n += 64) load_b(b + (share + n) * 128, n0 + share + n, step * BK);
    } else {
      load_b(b + share * 128, step * BK, n0 + share);
    }
    head.advance();
  };

  if (PRODUCER && warp >= WARPS) {
    if (MOVE_REGS) regs_shrink<PRODUCER_REGS>();
    if (warp == WARPS && elect())
      for_each_tile([&](int m0, int n0) { ROLLED for (int step = 0; step < steps; step++) load(m0, n0, step); });
  } else {
    if (MOVE_REGS) regs_grow<CONSUMER_REGS>();
    const int group_row = warp / 4 * SLABS * 64;
    Ring tail;
    auto release = [&](u32 slot) {
      if (lane < CLUSTER) CLUSTER > 1 ? mbar_arrive_remote(empty + 8 * slot, lane) : mbar_arrive(empty + 8 * slot);
    };
    for_each_tile([&](int m0, int n0) {
      auto load_inline = [&](int step) {
        if (!PRODUCER && warp == 0 && step < steps && elect()) load(m0, n0, step);
      };
      for (int step = 0; step < STAGES - IN_FLIGHT; step++) load_inline(step);

      float acc[SLABS][BN / 2];
      u32 previous = 0;
      ROLLED for (int step = 0; step < steps; step++) {
        const u32 stage = stages + tail.slot * STAGE_BYTES;
        const Desc a(stage + group_row * 128), b(stage + A_BYTES, B_KN ? PANEL_BYTES : 0);
        mbar_wait(full + 8 * tail.slot, tail.parity);
        wgmma_fence();
        UNROLL for (int k = 0; k < BK / 16; k++) UNROLL for (int s = 0; s < SLABS; s++)
            wgmma<0, B_KN>(acc[s], a.at(s * 64 * 128 + k * 32), b.at(B_KN ? k * 16 * 128 : k * 32), step > 0 || k > 0);
        wgmma_commit();
        wgmma_wait<IN_FLIGHT>();
        if (step >= IN_FLIGHT) release(IN_FLIGHT ? previous : tail.slot);
        previous = tail.slot;
        tail.advance();
        load_inline(step + STAGES - IN_FLIGHT);
      }
      wgmma_wait<0>();
      if (IN_FLIGHT) release(previous);

      // Each warp stores its own 16 rows, so the epilogue needs no barrier between warps.
      UNROLL for (int s = 0; s < SLABS; s++) {
        pin(acc[s]);
        const int row = m0 + group_row + s * 64 + warp % 4 * 16;
#if STORE_BUFS
        static_assert(SLABS * BN / 64 % STORE_BUFS == 0, "every tile must start at buffer 0");
        UNROLL for (int p = 0; p < BN / 64; p++) {
          const u32 buf = staging + (warp * STORE_BUFS + (s * BN / 64 + p) % STORE_BUFS) * 2048;
          tma_store_wait<STORE_BUFS - 1>();
          __syncwarp();
          UNROLL for (int j = 0; j < 4; j++) stmatrix_f16(fragment_addr(buf, j, lane), &acc[s][32 * p + 8 * j]);
          fence_async_proxy();
          __syncwarp();
          if (elect()) tma_store(map_c, buf, n0 + 64 * p, row), tma_store_commit();
        }
#else
        UNROLL for (int i = 0; i < BN / 2; i += 2) {
          const int y = row + lane / 4 + i / 2 % 2 * 8, x = n0 + i / 4 * 8 + lane % 4 * 2;
          if (y < M && x < N) *(u32*)(c + (u64)y * N + x) = pack_f16(acc[s][i], acc[s][i + 1]);
        }
#endif
      }
    });
    if (STORE_BUFS) tma_store_wait<0>();
  }
  if (CLUSTER > 1) cluster_sync();  // the other block may still arrive on this one's barriers
}
