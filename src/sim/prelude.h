// The text that stands in for a GPU compiler's builtins and for its vendor's headers.
#pragma once

#include <string>
#include <string_view>

#include "sim/arch.h"
#include "support/files.h"

namespace tw::sim {

constexpr std::string_view prelude_file = "tw_sim_prelude";

// What precedes `source`. With `includes`, names that the source does not spell may be needed too.
std::string prelude(const Arch& arch, std::string_view source, bool includes);

// The headers that a source may include.
void write_headers(const Arch& arch, const TemporaryFolder& folder);

// Whether `file`, from a line marker, is the prelude or holds the text of one of those headers.
bool is_stand_in(std::string_view file);

}  // namespace tw::sim
