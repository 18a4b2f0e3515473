// The key by which a @jit function finds the kernel of a call.
#pragma once

#include "bindings/bindings.h"

namespace tw {

// A key for arguments as they were spelled. The first `passed_on` go to the kernel, and count only by their sizes.
// `keywords` is a dict or None. A TypeError if an argument is unhashable, or is a tensor that is not cheap to read.
nb::object call_form(const nb::tuple& args, nb::handle keywords, size_t passed_on);

}  // namespace tw
