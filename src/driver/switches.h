// The boolean options by name, for the cache key and for callers in other languages.
#pragma once

#include "passes/options.h"

namespace tw::driver {

struct Switch {
  const char* name;
  bool Options::*field;
};

#define TW_SWITCH(name) \
  { #name, &Options::name }
inline constexpr Switch switches[] = {
    TW_SWITCH(fast_math),       TW_SWITCH(bounds_guards),       TW_SWITCH(automatic_barriers),
    TW_SWITCH(line_directives), TW_SWITCH(verify_each_pass),    TW_SWITCH(vectorize),
    TW_SWITCH(shared_reuse),    TW_SWITCH(async_copy),          TW_SWITCH(tma),
    TW_SWITCH(wgmma),           TW_SWITCH(warp_specialization), TW_SWITCH(extra_threads),
    TW_SWITCH(staged_epilogue), TW_SWITCH(rasterization),       TW_SWITCH(loop_rotation),
    TW_SWITCH(mask_skipping),   TW_SWITCH(persistent_blocks),   TW_SWITCH(prefetch),
    TW_SWITCH(store_role),      TW_SWITCH(operand_forwarding),  TW_SWITCH(deferred_sums),
    TW_SWITCH(narrow_teams),    TW_SWITCH(producer_gathers),    TW_SWITCH(tcgen05)};
#undef TW_SWITCH

}  // namespace tw::driver
