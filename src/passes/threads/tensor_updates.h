// Tensors that are ordered as shared memory is.
#pragma once

#include "analysis/effects.h"

namespace tw {

// Those that have a load marked [by_all]. All threads must have read such an element before any stores to it.
BufferSet ordered_tensors(const Block& block);

}  // namespace tw
