// Packing shared buffers by their lifetimes.
//
// A buffer lives from its first access to its last, and through any loop that uses it but did not allocate it. One
// in the `else` of a branch that splits its threads also keeps clear of those in the `then`.
// Allocations can say more: [lifetime] is "from_start" for tiles that a producer fills ahead, and "always" for those
// whose accesses are ordered in ways that we cannot see.
#pragma once

#include <unordered_map>

#include "analysis/effects.h"
#include "support/exceptions.h"

namespace tw::gpu {

// Whether it takes shared memory of a size that only the launch knows. backends/common/run_time_shared.h places it.
inline bool has_run_time_size(const Alloc& alloc) {
  return alloc.buffer->scope == Scope::shared && !alloc.buffer->base && !alloc.pointer && !as_ints(alloc.buffer->shape);
}

// Of the buffers of static size, with as much reuse as lifetimes allow.
int64_t least_shared_bytes(const Kernel& kernel, bool reuse);

// For each statement, the buffers of static size that live there.
std::unordered_map<const StmtNode*, BufferSet> live_shared_buffers(const Kernel& kernel);

// Whether this is the refusal of a kernel that does not fit.
bool is_lack_of_shared_memory(const UserError& error);

// `block` with each shared tile allocated as deep as it holds nothing on entry, so that it lives no longer than it
// must.
Block with_sunk_allocations(const Block& block);

// Where planning put a shared buffer.
struct ByteRange {
  int64_t first = 0, end = 0;
  bool overlaps(ByteRange other) const { return first < other.end && other.first < end; }
};
ByteRange bytes_of(const Buffer& buffer, const Attrs& allocation);

}  // namespace tw::gpu
