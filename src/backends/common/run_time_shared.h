// Shared buffers whose size is known only at the launch. They follow all others, and share no storage:
//
//     alloc tile: shared float32[64], offset_bytes=0          alloc tile: shared float32[64], offset_bytes=0
//     alloc keys: shared float32[n]                     ->    alloc rest: shared uint8[...], offset_bytes=256
//     alloc ids: shared int32[n]                              alloc keys = address_of(rest[0])
//                                                             alloc ids = address_of(rest[round_up(4 * n, 128)])
#pragma once

#include "backends/common/size_checks.h"

namespace tw {

struct RunTimeShared {
  Block checks;  // for the host, before the launch
  Expr bytes;    // of all the kernel's shared memory; null if that is its [shared_bytes]
};

// Needs: [shared_bytes] on the kernel, and [shared_limit] if it has such buffers. With [declares_all_shared], its
// source states its shared memory, so that it takes the limit in every launch.
RunTimeShared place_run_time_shared(DeviceKernel& device, const SizeChecks& sizes);

}  // namespace tw
