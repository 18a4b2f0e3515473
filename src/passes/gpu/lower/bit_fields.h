// Unpacking quantised weights, several at a time. A value such as `(packed[j // 2] >> j % 2 * 4 & 15) - 8` is a field
// of bits plus a constant, however it is spelled. Neighbouring fields can be spread over one register by shifts that
// serve them all, where each would take its own shift, mask, conversion and insertion.
#pragma once

#include "analysis/addressing.h"
#include "arith/analyzer.h"
#include "ir/stmt.h"

namespace tw::gpu {

// How many such values would share a register: 4 for bytes, 2 for integers cast to a 16-bit float, else 1.
int unpacked_per_register(const Expr& value);

// `body` with its named integers put where they are unpacked, so that fields of one word are seen to be that.
Block with_fields_inlined(const Block& body, const Addresses& addresses);

// Whether `value`, a cast to float16, takes for `member` = 0 and 1 two fields of one byte, which a shift chooses from a
// word. Such a pair needs no shift of its own.
bool unpacks_chosen_byte(const Expr& value, const Expr& member, const Analyzer& known);

// The vector of `value` for `member` = 0, 1, ... of that many, or a null expression if they are not neighbouring
// fields. Adds the bindings that it needs to `lets`.
Expr unpack_together(Span span, const Expr& value, const Expr& member, const Analyzer& known, Block& lets);

}  // namespace tw::gpu
