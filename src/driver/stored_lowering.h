// A lowered function as the fields of a cache entry.
#pragma once

#include "driver/lower.h"

namespace tw::driver {

// A description, the source, the host function, the number of kernels, their names; then six fields for each remark.
toolchain::Fields to_fields(const std::string& description, const Lowered& lowered);
// Nothing if the fields are not of that form.
std::optional<Lowered> from_fields(const toolchain::Fields& fields);

}  // namespace tw::driver
