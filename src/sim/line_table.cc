#include "sim/line_table.h"

#include <algorithm>
#include <cstring>

#include "support/elf.h"

namespace tw::sim {
namespace {

// Reads little-endian numbers. Beyond the end it gives zeros.
struct Reader {
  std::string_view bytes;
  size_t at = 0;

  uint64_t fixed(size_t size) {
    uint64_t value = 0;
    if (at < bytes.size() && size <= bytes.size() - at) std::memcpy(&value, bytes.data() + at, size);
    at += size;
    return value;
  }
  int64_t leb128(bool is_signed = false) {
    uint64_t value = 0;
    for (int shift = 0; shift < 63;) {
      const uint64_t byte = fixed(1);
      value |= (byte & 127) << shift;
      shift += 7;
      if (byte & 128) continue;
      if (is_signed && byte & 64) value |= ~uint64_t{0} << shift;
      break;
    }
    return static_cast<int64_t>(value);
  }
};

// DWARF 5, section 6.2. Files are left out: the translator makes line numbers tell them apart.
void run_line_program(Reader unit, std::vector<LineTable::Row>& rows) {
  const uint64_t version = unit.fixed(2);
  if (version >= 5) unit.at += 2;
  const size_t header_bytes = unit.fixed(4), program = unit.at + header_bytes;
  const uint64_t step = unit.fixed(1);
  unit.at += version >= 4 ? 2 : 1;
  const int line_base = static_cast<int8_t>(unit.fixed(1));  // NOLINT(bugprone-signed-char-misuse): it is signed
  const int line_range = static_cast<int>(unit.fixed(1)), opcode_base = static_cast<int>(unit.fixed(1));
  const size_t operand_counts = unit.at;
  if (line_range == 0) return;

  enum : uint8_t { extended, copy, advance_pc, advance_line, const_add_pc = 8, fixed_advance_pc };
  enum : uint8_t { end_sequence = 1, set_address };
  LineTable::Row row{0, 1};
  for (unit.at = program; unit.at < unit.bytes.size();) {
    const int opcode = static_cast<int>(unit.fixed(1));
    if (opcode >= opcode_base) {
      row.offset += (opcode - opcode_base) / line_range * step;
      row.line += line_base + (opcode - opcode_base) % line_range;
      rows.push_back(row);
    } else if (opcode == extended) {
      const size_t size = unit.leb128(), end = unit.at + size;
      const uint64_t kind = unit.fixed(1);
      if (kind == set_address) row.offset = unit.fixed(8);
      if (kind == end_sequence) {
        rows.push_back({row.offset, 0});
        row = {0, 1};
      }
      unit.at = end;
    } else if (opcode == copy) {
      rows.push_back(row);
    } else if (opcode == advance_pc) {
      row.offset += unit.leb128() * step;
    } else if (opcode == advance_line) {
      row.line += static_cast<int>(unit.leb128(true));
    } else if (opcode == const_add_pc) {
      row.offset += (255 - opcode_base) / line_range * step;
    } else if (opcode == fixed_advance_pc) {
      row.offset += unit.fixed(2);
    } else {
      for (uint64_t left = Reader{unit.bytes, operand_counts + opcode - 1}.fixed(1); left > 0; --left) unit.leb128();
    }
  }
}

}  // namespace

LineTable::LineTable(std::string_view library) {
  for (Reader section{elf::section(library, ".debug_line")}; section.at + 4 < section.bytes.size();) {
    const size_t unit_bytes = section.fixed(4);
    run_line_program({section.bytes.substr(section.at, unit_bytes)}, rows_);
    section.at += unit_bytes;
  }
  std::ranges::stable_sort(rows_, {}, [](const Row& row) { return std::pair(row.offset, row.line != 0); });
}

int LineTable::line_at(uint64_t offset) const {
  const auto after = std::ranges::upper_bound(rows_, offset, {}, &Row::offset);
  return after == rows_.begin() ? 0 : std::prev(after)->line;
}

}  // namespace tw::sim
