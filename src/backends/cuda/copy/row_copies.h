// TMA copies of any four rows of a matrix, which Blackwell has.
#pragma once

#include "backends/cuda/copy/tma.h"

namespace tw::cuda {

// The instructions of a tma_rows, for the thread that runs it.
Block lower_row_copy(Span span, const Expr& call, const Tma& tma, const Analyzer& known);

}  // namespace tw::cuda
