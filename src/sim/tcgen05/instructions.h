// What the tcgen05 instructions share.
#pragma once

#include "sim/ptx/decoder.h"
#include "sim/ptx/shared_operand.h"
#include "sim/tcgen05/tensor_memory.h"

namespace tw::sim {

// 1 or 2 blocks.
int decode_cta_group(Decoder& in);

// An operand such as `[taddr + 8]`.
inline TensorAddress tensor_address(const Frame& f, const Address& operand) {
  return TensorAddress::from(f[operand.base] + f[operand.offset]);
}

// Faults on a descriptor that the manual does not allow for elements of this width.
SharedOperand described_operand(Thread& thread, const Block& block, uint64_t descriptor, bool mn_major,
                                int element_bits);

// The reads of shared memory by a copy or a product, which last until its commit is awaited.
Actor shared_reader(Thread& thread, int operation);

Action decode_tensor_product(Decoder& in);

}  // namespace tw::sim
