// Scales and the like, which a parallel loop reads from a tensor once for each element of a row:
//
//     for i, j: sum[i, j] += part[i, j] * A[i, k] * B[k]   ->   for i: a[i] = A[i, k]
//                                                               b = B[k]
//                                                               for i, j: sum[i, j] += part[i, j] * a[i] * b
//
// A thread then makes a few loads, each with one guard, and can make them before it waits for `part`.
#pragma once

#include "arith/analyzer.h"
#include "ir/stmt.h"
#include "passes/pass.h"

namespace tw::cuda {

// `body`, with such loads of the tensors that are `is_fixed` as early as the variables in their indices allow.
Block with_small_operands_apart(const Block& body, Analyzer known, FunctionRef<bool(const Buffer&)> is_fixed);

// A shared vector that a pipelined loop computes from tensors, only to scale the rows of an accumulator, becomes a
// fragment. The loop then needs no barrier for it.
Block with_row_scales_in_registers(const Kernel& kernel, PassContext& context);

}  // namespace tw::cuda
