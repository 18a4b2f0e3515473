// The switches of one compile. `pass_configs` are translated into these once.
#pragma once

#include <cstdint>

namespace tw {

struct Options {
  bool fast_math = false;
  bool bounds_guards = true;
  bool automatic_barriers = true;
  int index_bits = 0;  // 32 or 64; 0 widens where a tensor may need it
  bool line_directives = false;
  bool verify_each_pass = false;

  // The assumptions that a variant drops: see `alignment_bit` and `overlap_bit`. All ones give code for any arguments.
  uint64_t unaligned = 0;

  // Each of these changes speed alone.
  bool vectorize = true;
  bool shared_reuse = true;
  bool async_copy = true;
  bool tma = true;
  bool wgmma = true;
  bool tcgen05 = true;
  bool warp_specialization = true;
  bool producer_gathers = true;
  bool extra_threads = true;
  bool staged_epilogue = true;
  bool rasterization = true;
  bool loop_rotation = true;
  bool mask_skipping = true;
  bool persistent_blocks = true;
  bool prefetch = true;
  bool store_role = true;
  bool operand_forwarding = true;
  bool deferred_sums = true;
  bool narrow_teams = true;
};

}  // namespace tw
