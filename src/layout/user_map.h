// A layout that the user gave as a function, in digits.
#pragma once

#include "ir/fragment.h"

namespace tw {

// `map` is a fragment_map. Its thread numbers count from the start of `threads`, unless they already lie inside it.
// Nothing if it needs more threads, or has no form in digits.
std::optional<Fragment> fragment_from_map(const Expr& map, const Ints& shape, ThreadRange threads);

}  // namespace tw
