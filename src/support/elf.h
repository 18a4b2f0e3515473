// Reads 64-bit little-endian ELF files: shared libraries and AMD code objects. Any bytes may be passed; what is missing
// or damaged reads as empty.
#pragma once

#include <cstdint>
#include <string_view>

namespace tw::elf {

// Whether the bytes begin as an ELF file of any kind does.
bool has_magic(std::string_view file);

// Whether something that the loader would map is missing from the end.
bool is_cut_short(std::string_view file);

// The contents of the first section with this name.
std::string_view section(std::string_view file, std::string_view name);

// The descriptor of the first note with this type.
std::string_view note(std::string_view file, uint32_t type);

}  // namespace tw::elf
