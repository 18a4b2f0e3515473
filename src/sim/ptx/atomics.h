// Read-modify-write of one value, for atom, red and reducing copies.
#pragma once

#include "sim/flags.h"
#include "sim/ptx/decoder.h"

namespace tw::sim {

enum class Update : uint8_t { add, min, max, inc, dec, bit_and, bit_or, bit_xor, exchange, compare_and_swap };

Scope decode_scope(Decoder& in);
Update decode_update(Decoder& in);

// Returns the old value. It is atomic on the host too, where other cores run other blocks.
uint64_t update_atomically(std::byte* address, const Type& type, Update update, uint64_t operand, uint64_t replacement,
                           bool flush);

}  // namespace tw::sim
