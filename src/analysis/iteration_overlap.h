// Whether the places that a region takes in different trips of the loops around it may meet.
//
//     for k:  B[k * 64 : +64]         never
//     for k:  B[k // 2 * 64 : +64]    as a whole, or not at all
//     for k:  B[k * 32 : +64]         in part
#pragma once

#include "arith/analyzer.h"

namespace tw {

enum class Meeting : uint8_t { never, as_a_whole, in_part };

// `loops` are the For and While statements around `region`, outermost first, and `known` holds inside them.
Meeting how_trips_meet(const Expr& region, const Block& loops, const Analyzer& known);

}  // namespace tw
