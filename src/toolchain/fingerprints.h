// What a cached result depends on, beyond its source and options.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw::toolchain {

// Differs between any two builds of this library.
const std::string& build_fingerprint();

// Differs between processors for which -march=native may differ.
const std::string& processor_fingerprint();

// Differs between releases of a program or library; empty if there is no such file.
std::string file_fingerprint(const std::string& path);

// A hash of the user's headers that `source` may include, given the compiler's flags. Conditions are not evaluated, so
// it may cover too many, never too few. Nothing if an #include is computed by a macro.
std::optional<std::string> headers_fingerprint(std::string_view source, const std::vector<std::string>& flags);

}  // namespace tw::toolchain
