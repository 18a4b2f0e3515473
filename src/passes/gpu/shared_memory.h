// Packing shared buffers by their lifetimes.
//
// A buffer lives from its first access to its last, and through any loop that uses it but did not allocate it. One
// in the `else` of a branch that splits its threads also keeps clear of those in the `then`.
// Allocations can say more: [lifetime] is "from_start" for tiles that a producer fills ahead, and "always" for those
// whose accesses are ordered in ways that we cannot see.
#pragma once

#include "ir/stmt.h"

namespace tw::gpu {

// With as much reuse as lifetimes allow.
int64_t least_shared_bytes(const Kernel& kernel, bool reuse);

// Where planning put a shared buffer.
struct ByteRange {
  int64_t first = 0, end = 0;
  bool overlaps(ByteRange other) const { return first < other.end && other.first < end; }
};
ByteRange bytes_of(const Buffer& buffer, const Attrs& allocation);

}  // namespace tw::gpu
