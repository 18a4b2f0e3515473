#include "sim/overlaps.h"

#include "sim/cluster.h"

namespace tw::sim {

void Overlaps::add(Cluster& finished) {
  Memory& memory = finished.memory();
  const std::lock_guard lock(mutex_);
  for (const std::byte* page : memory.shadow().pages()) {
    if (memory.is_shared(page)) continue;
    const std::byte* address = page;
    unsigned disputed = 0;
    for (Granule& all : pages_[page]) {
      const Granule others = all;
      for (const Access& access : memory.shadow().accesses_around(address)) {
        const uint16_t bytes = access.lanes ? access.bytes : 0;
        for (const Effect other : {Effect::read, Effect::write, Effect::atomic_read, Effect::atomic_write})
          if (clash(access.effect, other)) disputed |= bytes & others[static_cast<int>(other)];
        all[static_cast<int>(access.effect)] |= bytes;
      }
      address += 16;
    }
    if (disputed) disputed_.insert(page);
  }
}

}  // namespace tw::sim
