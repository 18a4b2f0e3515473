// The records are those of the System V ABI, chapters 4 and 5. They are declared here since macOS has no <elf.h>.
#include "support/elf.h"

#include <cstring>

namespace tw::elf {
namespace {

struct Header {
  char identification[16];
  uint16_t type, machine;
  uint32_t version;
  uint64_t entry, segment_table, section_table;
  uint32_t flags;
  uint16_t header_bytes, segment_entry_bytes, segments, section_entry_bytes, sections, names_section;
};

struct Segment {
  uint32_t type, flags;
  uint64_t offset, address, physical_address, bytes, memory_bytes, alignment;
};

struct Section {
  uint32_t name, type;
  uint64_t flags, address, offset, bytes;
};

struct Note {
  uint32_t name_bytes, descriptor_bytes, type;
};

constexpr uint32_t dynamic_segment = 2, note_segment = 4;

bool is_64_bit(std::string_view file) { return file.starts_with("\177ELF\2"); }

bool has(std::string_view bytes, uint64_t offset, uint64_t size) {
  return offset <= bytes.size() && size <= bytes.size() - offset;
}

std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t size) {
  return has(bytes, offset, size) ? bytes.substr(offset, size) : std::string_view();
}

// Gives zeros for a record that is not all there.
template <class Record>
Record read(std::string_view bytes, uint64_t offset) {
  Record record{};
  if (has(bytes, offset, sizeof record)) std::memcpy(&record, bytes.data() + offset, sizeof record);
  return record;
}

Header header_of(std::string_view file) { return is_64_bit(file) ? read<Header>(file, 0) : Header{}; }

uint64_t segment_offset(const Header& header, uint64_t index) {
  return header.segment_table + index * header.segment_entry_bytes;
}

uint64_t padded(uint64_t bytes) { return (bytes + 3) / 4 * 4; }

}  // namespace

bool has_magic(std::string_view file) { return file.starts_with("\177ELF"); }

bool is_cut_short(std::string_view file) {
  if (file.size() < sizeof(Header)) return true;
  const Header header = header_of(file);
  for (uint64_t i = 0; i < header.segments; ++i) {
    const auto segment = read<Segment>(file, segment_offset(header, i));
    if (!has(file, segment_offset(header, i), sizeof segment) || !has(file, segment.offset, segment.bytes)) return true;
    // The dynamic table lies near the end. Its first tag is zero if room was made for a copy that then stopped.
    if (segment.type == dynamic_segment && read<uint64_t>(file, segment.offset) == 0) return true;
  }
  return false;
}

std::string_view section(std::string_view file, std::string_view name) {
  const Header header = header_of(file);
  const auto entry = [&](uint64_t index) {
    return read<Section>(file, header.section_table + index * header.section_entry_bytes);
  };
  const auto contents = [&](const Section& one) { return slice(file, one.offset, one.bytes); };
  const std::string_view names = contents(entry(header.names_section));
  for (uint64_t i = 0; i < header.sections; ++i) {
    const Section one = entry(i);
    if (one.name >= names.size()) continue;
    const std::string_view rest = names.substr(one.name);
    if (rest.substr(0, rest.find('\0')) == name) return contents(one);
  }
  return {};
}

std::string_view note(std::string_view file, uint32_t type) {
  const Header header = header_of(file);
  for (uint64_t i = 0; i < header.segments; ++i) {
    const auto segment = read<Segment>(file, segment_offset(header, i));
    if (segment.type != note_segment) continue;
    const std::string_view notes = slice(file, segment.offset, segment.bytes);
    for (uint64_t at = 0; has(notes, at, sizeof(Note));) {
      const auto one = read<Note>(notes, at);
      const uint64_t descriptor = at + sizeof one + padded(one.name_bytes);
      if (one.type == type) return slice(notes, descriptor, one.descriptor_bytes);
      at = descriptor + padded(one.descriptor_bytes);
    }
  }
  return {};
}

}  // namespace tw::elf
