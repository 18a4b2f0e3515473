// O = softmax(Q K^T / sqrt(128)) V in fp16; every tensor is (batch x heads, seq, 128), seq is free.
// A block takes 128 query rows: two consumer warpgroups of 64 rows each.
// Switches (-D):
//   CAUSAL, BN, STAGES  mask, keys per tile, depth of the K ring and of the V ring
//   PRODUCER    1: a third warpgroup loads; 0: the last consumer warp does
//   OVERLAP     0: QK, softmax and PV in sequence
//               1: the softmax of tile j runs under the QK of tile j+1 (two score buffers)
//               2: QK of tile j and PV of tile j-1 are issued together; softmax j runs under that PV
//   HOLD_WAIT   1: keep ptxas from moving the wait that follows the softmax above it
//   PINGPONG    1: the two warpgroups take turns at issuing wgmma
//   PERSIST     1: one block per SM draws query tiles from an atomic counter
//   CLUSTER     2: two blocks with adjacent query tiles each load half of K and V and multicast it;
//               persistent clusters step through the tiles by a fixed stride instead
//   HEAD_BAND   heads whose query tiles are walked together, longest first
//   Q_REGS      1: Q is read once by ldmatrix and feeds wgmma from registers
//   STORE_BUFS  16 x 64 staging buffers per warp for O; 0 reuses Q's tile
// What a literal translation of a tile program would do (1), against the tuned form (0):
//   MASK_ALL    mask every tile, not only the one that needs it
//   SUM_EACH    finish the row sum across lanes in every tile, not once at the end
//   EXP_DENORM  exp2f, which keeps denormals, for ex2.approx.ftz
constexpr int BM = 128, D = 128, WARPS = 8, SPAN = BM * CLUSTER;
constexpr u32 Q_BYTES = BM * D * 2, KV_BYTES = BN * D * 2;
constexpr float SCALE = 0.08838834764831845f * 1.4426950408889634f;  // log2(e) / sqrt(D)
static_assert((PRODUCER && STORE_BUFS) || (!PERSIST && CLUSTER == 1), "these forms do one tile per block");

DEV float minus_infinity() { return __int_as_float(0xff800000); }
DEV float exp2_fast(float x) {
  if (EXP_DENORM) return exp2f(x);
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// Four neighbouring lanes hold one accumulator row.
DEV float row_max(float v) {
  v = fmaxf(v, __shfl_xor_sync(~0u, v, 1));
  return fmaxf(v, __shfl_xor_sync(~0u, v, 2));
}
DEV float row_sum(float v) {
  v += __shfl_xor_sync(~0u, v, 1);
  return v + __shfl_xor_sync(~0u, v, 2);
}

// One side's view of a ring of K or V tiles.
struct Ring {
  u32 tiles, bars, count = 0;
  __device__ u32 tile() const { return tiles + count % STAGES * KV_BYTES; }
  __device__ u32 full() const { return bars + count % STAGES * 16; }
  __device__ u32 empty() const { return full() + 8; }
  __device__ u32 parity() const { return count / STAGES & 1; }
};

// A query tile.
struct Work {
  int head, row0, key_tiles;
  __device__ Work(int index, int heads, int seq) {
    const int per_head = (seq + SPAN - 1) / SPAN, first = index / (HEAD_BAND * per_head) * HEAD_BAND;
    const int width = min(HEAD_BAND, heads - first), i = index % (HEAD_BAND * per_head);
    head = first + i % width;
    row0 = (per_head - 1 - i / width) * SPAN;
    key_tiles = ((CAUSAL ? min(seq, row0 + SPAN) : seq) + BN - 1) / BN;
    row0 += blockIdx.x % CLUSTER * BM;
  }
};

extern "C" __global__ void __launch_bounds__(256 + 128 * PRODUCER, 1)
#if CLUSTER > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        attention(MAP map_q, MAP map_k, MAP map_v, MAP map_o, u32* counter, int heads, int seq) {
  const u32 q_tile = smem_base(), staging = q_tile + Q_BYTES + 2 * STAGES * KV_BYTES;
  const u32 q_full = staging + WARPS * STORE_BUFS * 2048, q_empty = q_full + 8;
  volatile int* mailbox = (int*)(smem + (q_full + 16 - q_tile));  // the work index; travels with Q
  Ring k{q_tile + Q_BYTES, q_full + 32}, v{k.tiles + STAGES * KV_BYTES, k.bars + 16 * STAGES};
  const int warp = uniform(threadIdx.x / 32), lane = threadIdx.x % 32, total = heads * ((seq + SPAN - 1) / SPAN);

  if (threadIdx.x == 0) {
    mbar_init(q_full, 1), mbar_init(q_empty, WARPS);
    for (int s = 0; s < 2 * STAGES; s++) mbar_init(k.bars + 16 * s, 1), mbar_init(k.bars + 16 * s + 8, WARPS * CLUSTER);
    fence_mbar_init();
  }
  CLUSTER > 1 ? cluster_sync() : __syncthreads();

  // The loading side, run by one thread. K stays one tile ahead of V.
  Ring k_head = k, v_head = v;
  auto load = [&](Ring& ring, const TensorMap& map, const Work& w, int j) {
    mbar_wait(ring.empty(), ring.parity() ^ 1);
    mbar_arrive_expect(ring.full(), KV_BYTES);
    if (CLUSTER > 1) {
      const int p = blockIdx.x % 2;
      tma_multicast(ring.tile() + p * BN * 128, map, ring.full(), 64 * p, j * BN, w.head, 3);
    } else {
      UNROLL for (int p = 0; p < 2; p++) tma_load(ring.tile() + p * BN * 128, map, ring.full(), 64 * p, j * BN, w.head);
    }
    ring.count++;
  };
  auto load_kv = [&](const Work& w, int j) {
    if (j < w.key_tiles) load(k_head, map_k, w, j);
    if (0 < j && j <= w.key_tiles) load(v_head, map_v, w, j - 1);
  };
  auto load_q = [&](const Work& w) {
    mbar_arrive_expect(q_full, Q_BYTES);
    UNROLL for (int p = 0; p < 2; p++) tma_load(q_tile + p * BM * 128, map_q, q_full, 64 * p, w.row0, w.head);
  };

  if (PRODUCER && warp >= WARPS) {
    regs_shrink<24>();
    if (warp == WARPS && elect()) {
      u32 q_parity = 1;
      for (int index = blockIdx.x / CLUSTER; index < total; q_parity ^= 1) {
        const Work w(index, heads, seq);
        load_kv(w, 0);
        mbar_wait(q_empty, q_parity);
        *mailbox = index;
        load_q(w);
        // A launch draws exactly `total` times, which wraps the counter back to zero for the next.
        index = !PERSIST ? total : gridDim.x / CLUSTER + (CLUSTER > 1 ? index : atomicInc(counter, total - 1));
        ROLLED for (int j = 1; j <= w.key_tiles; j++) load_kv(w, j);
      }
      if (PERSIST) mbar_wait(q_empty, q_parity), *mailbox = total, mbar_arrive(q_full);
    }
  } else {
    if (PRODUCER) regs_grow<240>();
    if (!PRODUCER && warp == WARPS - 1 && elect()) {
      const Work w(blockIdx.x, heads, seq);
      load_q(w);
      for (int j = 0; j < STAGES; j++) load_kv(w, j);
    }
    const int group = warp / 4;
    auto take_turn = [&] {
      if (PINGPONG) named_sync(1 + group, 256);
    };
    auto pass_turn = [&] {
      if (PINGPONG) named_arrive(2 - group, 256);
    };
    auto release_q = [&] {
      if (lane == 0) mbar_arrive(q_empty);
    };
    auto release = [&](Ring& ring) {
      if (lane < CLUSTER) CLUSTER > 1 ? mbar_arrive_remote(ring.empty(), lane) : mbar_arrive(ring.empty());
      ring.count++;
    };
    if (group == 1) pass_turn();

    u32 q_parity = 0;
    do {
      mbar_wait(q_full, q_parity);
      q_parity ^= 1;
      const int index = PERSIST ? uniform(*mailbox) : blockIdx.x / CLUSTER;
      if (index >= total) break;
      const Work w(index, heads, seq);
      const int row0 = w.row0 + warp * 16;
      float o[D / 2] = {}, s[BN / 2], top[2], sum[2] = {}, shrink[2];
      u32 p[BN / 4], q[D / 4];
      top[0] = top[1] = minus_infinity();
      if (Q_REGS) {
        UNROLL for (int i = 0; i < D / 16; i++)
            ldmatrix(q + 4 * i, fragment_addr(q_tile + (i / 4 * BM + warp * 16) * 128, i % 4, lane));
        fence_async_proxy();
        __syncwarp();
        release_q();
      }

      auto issue_qk = [&](float(&s)[BN / 2]) {
        const Desc a(q_tile + group * 64 * 128), b(k.tile());
        mbar_wait(k.full(), k.parity());
        wgmma_fence();
        UNROLL for (int i = 0; i < D / 16; i++) {
          const u64 keys = b.at(i / 4 * BN * 128 + i % 4 * 32);
          Q_REGS ? wgmma<0>(s, q + 4 * i, keys, i > 0)
                 : wgmma<0, 0>(s, a.at(i / 4 * BM * 128 + i % 4 * 32), keys, i > 0);
        }
        wgmma_commit();
      };
      auto issue_pv = [&] {
        const Desc b(v.tile(), BN * 128);
        mbar_wait(v.full(), v.parity());
        pin(o), pin(p);
        wgmma_fence();
        UNROLL for (int i = 0; i < BN / 16; i++) wgmma<1>(o, p + 4 * i, b.at(i * 16 * 128), true);
        wgmma_commit();
      };
      auto retire_qk = [&](float(&s)[BN / 2]) { pin(s), release(k); };
      auto retire_pv = [&] { pin(o), release(v); };
      auto retire_q = [&] {
        if (!Q_REGS) release_q();
      };

      auto load_inline = [&](int j) {
        if (!PRODUCER && warp == WARPS - 1 && elect()) load_kv(w, j + STAGES - 1);
      };
      // ptxas hoists a wgmma wait or a bar.sync above arithmetic unless a basic block ends between
      // them. Waiting for V once more costs almost nothing and its loop is such an end.
      auto end_block = [&] {
        if (HOLD_WAIT) mbar_wait(v.full(), v.parity());
      };

      auto softmax = [&](float(&s)[BN / 2], int j) {
        if (MASK_ALL || (j + 1) * BN > (CAUSAL ? row0 + 1 : seq)) {  // uniform over the warp
          const int last = (CAUSAL ? row0 + lane / 4 : seq - 1) - j * BN - lane % 4 * 2;
          UNROLL for (int i = 0; i < BN / 2; i++) if (i / 4 * 8 + i % 2 - (CAUSAL ? i / 2 % 2 * 8 : 0) > last) s[i] =
              minus_infinity();
        }
        UNROLL for (int r = 0; r < 2; r++) {
          auto at = [&](int i) -> float& { return s[i / 2 * 4 + 2 * r + i % 2]; };  // the row's i-th element
          float m = top[r], part = 0;
          UNROLL for (int i = 0; i < BN / 4; i++) m = fmaxf(m, at(i));
          m = row_max(m);
          shrink[r] = exp2_fast((top[r] - m) * SCALE);
          top[r] = m;
          UNROLL for (int i = 0; i < BN / 4; i++) at(i) = exp2_fast(fmaf(at(i), SCALE, -m * SCALE)),
                                                  part = i ? part + at(i) : at(i);
          sum[r] = sum[r] * shrink[r] + (SUM_EACH ? row_sum(part) : part);
        }
      };
      // Pairs of neighbouring accumulators are already laid out as wgmma's A operand.
      auto make_p = [&](float(&s)[BN / 2]) {
        UNROLL for (int i = 0; i < BN / 4; i++) p[i] = pack_f16(s[2 * i], s[2 * i + 1]);
      };
      auto rescale = [&](float(&by)[2]) { UNROLL for (int i = 0; i < D / 2; i++) o[i] *= by[i / 2 % 2]; };

      take_turn(), issue_qk(s), pass_turn();
      wgmma_wait<0>(), retire_qk(s);
#if OVERLAP == 0
      softmax(s, 0), make_p(s);
      ROLLED for (int j = 1; j < w.key_tiles; j++) {
        take_turn(), issue_pv();
        wgmma_wait<0>(), retire_pv();
        issue_qk(s), pass_turn(), load_inline(j);
        wgmma_wait<0>(), retire_qk(s);
        softmax(s, j), make_p(s), rescale(shrink);
      }
      retire_q();
#elif OVERLAP == 1
      float s2[BN / 2];
      auto step = [&](float(&now)[BN / 2], float(&next)[BN / 2], int j) {
        issue_qk(next), pass_turn(), load_inline(j + 1);
        softmax(now, j), make_p(now), rescale(shrink);
        pin(p), pin(o), end_block();
        take_turn(), issue_pv();
        wgmma_wait<1>(), retire_qk(next);
        wgmma_wait<0>(), retire_pv();
      };
      int j = 0;
      take_turn();
      ROLLED for (; j + 2 < w.key_tiles; j += 2) step(s, s2, j), step(s2, s, j + 1);
      if (j + 1 < w.key_tiles) {
        step(s, s2, j++);
        UNROLL for (int i = 0; i < BN / 2; i++) s[i] = s2[i];
      }
      pass_turn(), retire_q();
      softmax(s, j), make_p(s), rescale(shrink);
#else
      softmax(s, 0), make_p(s);
      ROLLED for (int j = 1; j < w.key_tiles; j++) {
        take_turn(), issue_qk(s), issue_pv(), pass_turn(), load_inline(j);
        wgmma_wait<1>(), retire_qk(s);
        softmax(s, j), pin(s), end_block();
        wgmma_wait<0>(), retire_pv();
        make_p(s), rescale(shrink);
      }
      retire_q();
#endif
      issue_pv();
      float inverse[2];
      UNROLL for (int r = 0; r < 2; r++) inverse[r] = __fdividef(1, SUM_EACH ? sum[r] : row_sum(sum[r]));
      wgmma_wait<0>(), retire_pv();
      rescale(inverse);

      UNROLL for (int half = 0; half < 2; half++) {
        const u32 buf = STORE_BUFS ? staging + (warp * STORE_BUFS + (STORE_BUFS == 2) * half) * 2048
                                   : q_tile + (half * BM + warp * 16) * 128;
        tma_store_wait<STORE_BUFS != 1>();
        __syncwarp();
        UNROLL for (int i = 0; i < 4; i++) stmatrix_f16(fragment_addr(buf, i, lane), o + 32 * half + 8 * i);
        fence_async_proxy();
        __syncwarp();
        if (elect()) tma_store(map_o, buf, 64 * half, row0, w.head), tma_store_commit();
      }
    } while (PERSIST);
    tma_store_wait<0>();
  }
  if (CLUSTER > 1) cluster_sync();
}
