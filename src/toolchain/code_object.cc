#include "toolchain/code_object.h"

#include <utility>

#include "support/elf.h"
#include "support/error.h"

namespace tw::toolchain {
namespace {

constexpr std::pair<std::string_view, int64_t KernelMetadata::*> fields[] = {
    {".vgpr_count", &KernelMetadata::vector_registers},
    {".agpr_count", &KernelMetadata::accumulator_registers},
    {".sgpr_count", &KernelMetadata::scalar_registers},
    {".vgpr_spill_count", &KernelMetadata::spilled_registers},
    {".private_segment_fixed_size", &KernelMetadata::scratch_bytes},
    {".group_segment_fixed_size", &KernelMetadata::static_shared_bytes},
    {".max_flat_workgroup_size", &KernelMetadata::max_threads}};

[[noreturn]] void refuse() { throw ToolchainError("the code object is damaged, or has no metadata"); }

// Reads MessagePack one item at a time. A map or an array is a head, after which its members follow as items.
class Items {
 public:
  struct Item {
    uint64_t number = 0;
    std::string_view text;
    uint64_t members = 0;  // a map has two for each key
  };

  explicit Items(std::string_view bytes) : rest_(bytes) {}

  Item next() {
    const uint64_t tag = big_endian(1);
    if (tag < 0x80) return {.number = tag};
    if (tag < 0x90) return {.members = 2 * (tag & 15)};
    if (tag < 0xa0) return {.members = tag & 15};
    if (tag < 0xc0) return {.text = take(tag & 31)};
    if (tag < 0xc4 || tag >= 0xe0) return {};  // nil, booleans, small negative numbers
    if (tag >= 0xcc && tag <= 0xd3) return {.number = big_endian(1 << (tag & 3))};
    if (tag >= 0xd9 && tag <= 0xdb) return {.text = take(big_endian(1 << (tag - 0xd9)))};
    if (tag >= 0xdc) return {.members = (tag >= 0xde ? 2 : 1) * big_endian(2 << (tag & 1))};
    refuse();
  }

  // The next item, with its members passed over.
  Item whole() {
    const Item item = next();
    for (uint64_t left = item.members; left > 0; --left) left += next().members;
    return item;
  }

 private:
  std::string_view take(uint64_t size) {
    if (size > rest_.size()) refuse();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  uint64_t big_endian(int size) {
    uint64_t value = 0;
    for (const char byte : take(size)) value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  }

  std::string_view rest_;
};

KernelMetadata read_kernel(Items& items) {
  KernelMetadata kernel;
  for (uint64_t left = items.next().members / 2; left > 0; --left) {
    const std::string_view key = items.whole().text;
    const Items::Item value = items.whole();
    if (key == ".name") kernel.name = value.text;
    for (const auto& [name, field] : fields) {
      if (key == name) kernel.*field = static_cast<int64_t>(value.number);
    }
  }
  return kernel;
}

}  // namespace

std::vector<KernelMetadata> read_code_object(std::string_view bytes) {
  constexpr uint32_t amdgpu_metadata = 32;
  Items items(elf::note(bytes, amdgpu_metadata));
  std::vector<KernelMetadata> kernels;
  for (uint64_t keys = items.next().members / 2; keys > 0; --keys) {
    if (items.whole().text != "amdhsa.kernels") {
      items.whole();
      continue;
    }
    for (uint64_t left = items.next().members; left > 0; --left) kernels.push_back(read_kernel(items));
  }
  return kernels;
}

}  // namespace tw::toolchain
