#include "sim/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "sim/cluster.h"
#include "sim/embedded/abi.h"
#include "sim/grid_shadow.h"
#include "sim/lanes.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

// Each block has a window of this size, with shared address 0 in its middle: an index that strays either way is still
// known to be meant for shared memory. Only the pages in use are ever touched.
constexpr size_t window_origin = TW_SIM_SHARED_REACH, window_stride = 2 * window_origin;
constexpr uint32_t shared_limit = 256 << 10;

std::string hexadecimal(const void* address) {
  std::array<char, 24> text{};
  std::snprintf(text.data(), text.size(), "%#zx", reinterpret_cast<size_t>(address));
  return text.data();
}

// With no dynamic shared memory, as on Metal, the buffers lie in the block's one variable.
const SharedVariable* arena(const Block& block) {
  return block.shared_end == dynamic_shared_begin && block.variables.size() == 1 ? block.variables.data() : nullptr;
}

// Whether an index into `tensor` explains an address. In a low heap, a null pointer is within an index's reach too.
bool is_aimed_at(const std::byte* address, const runtime::MemoryRange* tensor) {
  if (tensor == nullptr) return false;
  const ptrdiff_t distance = std::abs(address - static_cast<const std::byte*>(tensor->begin));
  return distance < std::min(ptrdiff_t{1} << 36, reinterpret_cast<ptrdiff_t>(address));
}

}  // namespace

Memory::Memory(Cluster& cluster)
    : cluster_(cluster), window_bytes_(cluster.blocks().size() * window_stride), shadow_(cluster.order()) {
  storage_ = std::make_unique_for_overwrite<std::byte[]>(window_bytes_ + 1024);
  windows_ = storage_.get() + -reinterpret_cast<uintptr_t>(storage_.get()) % 1024;
}

void Memory::reset() {
  shadow_.reset();
  suspects_.clear();
  unwritten_read_.clear();
  grid_shadow_ = cluster_.run().grid_shadow;
  for (Block& block : cluster_.blocks()) {
    block.shared = windows_ + block.rank * window_stride + window_origin;
    block.shared_end = dynamic_shared_begin + cluster_.run().dynamic_shared_bytes();
    std::fill(block.shared + dynamic_shared_begin, block.shared + block.shared_end, cluster_.run().filling);
  }
}

std::byte* Memory::own_shared(const Thread& thread, uint64_t address) const {
  constexpr int32_t reach = window_origin - 1;
  auto offset = static_cast<int32_t>(address);
  if (offset >> rank_shift == thread.block->rank) offset &= (1 << rank_shift) - 1;
  return thread.block->shared + std::clamp(offset, -reach, reach);
}

std::byte* Memory::cluster_shared(Thread& thread, uint64_t address) const {
  const uint32_t rank = static_cast<uint32_t>(address) >> rank_shift, offset = address % (1 << rank_shift);
  if (rank >= cluster_.blocks().size())
    fail(thread, format("out-of-bounds access: shared address {} is in no block of the cluster, which has {}",
                        static_cast<uint32_t>(address), cluster_.blocks().size()));
  return cluster_.blocks()[rank].shared + std::min<size_t>(offset, window_origin - 1);
}

Block& Memory::owner(const std::byte* shared) const { return cluster_.blocks()[(shared - windows_) / window_stride]; }

uint32_t Memory::shared_address(const Thread& thread, const std::byte* address) const {
  const Block& block = is_shared(address) ? owner(address) : *thread.block;
  return (block.rank << rank_shift) + (address - block.shared);
}

std::byte* Memory::variable(Thread& thread, int number, const char* name, size_t bytes, size_t alignment) {
  Block& block = *thread.block;
  if (bytes == 0) return block.shared + dynamic_shared_begin;
  for (const SharedVariable& known : block.variables)
    if (known.number == number && known.bytes == bytes) return block.shared + known.address;

  // A gap lets an access just beyond a variable be seen. All blocks of a cluster have it at the same address.
  alignment = std::max<size_t>(std::bit_floor(alignment), 16);
  const size_t after =
      block.variables.empty() ? block.shared_end : block.variables.back().address + block.variables.back().bytes;
  const auto address = static_cast<uint32_t>((after + 64 + alignment - 1) / alignment * alignment);
  if (address + bytes > shared_limit) fail(thread, format("the shared variable {} does not fit into the block", name));
  size_t total = bytes + cluster_.run().dynamic_shared_bytes();
  for (const SharedVariable& known : block.variables) total += known.bytes;
  if (const Arch& arch = cluster_.arch(); total > arch.shared_bytes)
    fail(thread,
         format("invalid launch: with the variable {} the block needs {} bytes of shared memory, where {} has {}", name,
                total, arch.name, arch.shared_bytes));
  for (Block& each : cluster_.blocks()) {
    each.variables.push_back({number, name, address, static_cast<uint32_t>(bytes)});
    std::fill_n(each.shared + address, bytes, cluster_.run().filling);
  }
  return block.shared + address;
}

Actor Memory::actor(Thread& thread, Effect effect, Engine engine, uint32_t operation) const {
  return {.access = {.when = engine == Engine::thread ? cluster_.order().now(thread.id).time : operation,
                     .lanes = 1u << thread.id % 32,
                     .site = cluster_.site(thread),
                     .warp = static_cast<uint16_t>(thread.id / 32),
                     .effect = effect,
                     .engine = engine},
          .first_observer = thread.id};
}

void Memory::access_beyond_stack(Thread& thread, Effect effect, std::byte* begin, size_t bytes, size_t alignment) {
  // The host compiler aligns the kernel's variables and constants as it sees fit.
  if (cluster_.run().program.in_image(begin)) alignment = 1;
  Actor own = actor(thread, effect);
  access(thread, own, begin, bytes, alignment);
}

void Memory::report_held(Thread& thread, const RegisterWatch::Hold& hold, bool write) const {
  fail(cluster_,
       format("use of {} before the wait\n  wgmma, which holds these registers as its {}{}\n  {} by {}{}",
              hold.accumulator ? "an asynchronous result" : "an operand",
              hold.accumulator ? "accumulator" : "A operand", place(cluster_, hold.site), write ? "write" : "read",
              thread_name(thread), place(cluster_, cluster_.site(thread))),
       "commit the wgmma and wait for its group first");
}

void Memory::access(Thread& thread, Actor& actor, std::byte* begin, size_t bytes, size_t alignment) {
  const Access& access = actor.access;
  if (access.effect != Effect::read) settle();
  if (bytes == 0) return;
  const bool shared = is_shared(begin);
  if (shared) {
    check_shared_bounds(thread, access, begin, bytes);
  } else if (!check_global_bounds(thread, access, begin, bytes)) {
    return;
  }
  check_alignment(access, begin, bytes, alignment);

  if (!shared) {
    if (Substitution* substitution = cluster_.run().substitution) substitution->access(cluster_, access, begin, bytes);
    if (grid_shadow_) grid_shadow_->access(thread, access, begin, bytes);
  }
  const std::byte* unwritten = shadow_.access(actor, shared ? Space::shared : Space::global, begin, bytes, conflicts_);
  for (const Conflict& conflict : conflicts_) {
    if (conflict.kind == Conflict::Kind::unordered || conflict.kind == Conflict::Kind::unfenced)
      report(conflict, access);
    Suspect& suspect = suspects_.emplace_back(Suspect{conflict, access});
    for (const int byte : Lanes(conflict.earlier.bytes)) suspect.before[byte] = conflict.granule[byte];
  }
  conflicts_.clear();
  if (shared && unwritten && access.effect != Effect::write && unwritten_read_.empty())
    note_unwritten_read("shared", name_of(unwritten, access.site), describe(cluster_, access));
}

void Memory::note_unwritten_read(std::string_view memory, const std::string& what, const std::string& reader) {
  unwritten_read_ = format("read of uninitialised {} memory: nothing wrote {}\n  {}", memory, what, reader);
}

void Memory::stream_from(Thread& thread, Actor& actor, std::byte* begin, size_t bytes, size_t alignment) {
  Tensors& tensors = cluster_.run().tensors;
  const int tensor = tensors.find(begin, bytes);
  if (tensor < 0 || !tensors.excuses_read(tensor)) return access(thread, actor, begin, bytes, alignment);
  check_alignment(actor.access, begin, bytes, alignment);
  if (cluster_.follows_previous_launch) note_early_access(actor.access, begin);
}

void Memory::note_early_access(const Access& access, const std::byte* begin) const {
  cluster_.run().unchecked.note(Unchecked::Kind::previous_launch, [&] {
    return format(
        "races with the previous launch, which may still be running until this one waits for it\n  before that, {} has "
        "a {}",
        name_of(begin, access.site), describe(cluster_, access));
  });
}

void Memory::check_alignment(const Access& access, const std::byte* begin, size_t bytes, size_t alignment) const {
  if (const size_t excess = reinterpret_cast<uintptr_t>(begin) & (alignment - 1))
    fail(cluster_, format("misaligned access: {} bytes at {}, whose address is {} past a multiple of {}\n  {}", bytes,
                          name_of(begin, access.site), excess, alignment, describe(cluster_, access)));
}

void Memory::check_shared_bounds(Thread& thread, const Access& access, const std::byte* begin, size_t bytes) const {
  const Block& block = owner(begin);
  const ptrdiff_t first = begin - block.shared, end = first + static_cast<ptrdiff_t>(bytes);
  if (&block != thread.block && block.alive == 0)
    fail(cluster_,
         format("access to {} of block {}, which has already exited\n  {}", name_of(begin, access.site),
                block_name(block), describe(cluster_, access)),
         "end the kernel with a cluster barrier");
  if (first >= dynamic_shared_begin && end <= block.shared_end) return;
  for (const SharedVariable& variable : block.variables)
    if (first >= variable.address && end <= variable.address + variable.bytes) return;
  const SharedVariable* only = arena(block);
  const std::string room =
      only ? format("{} has {} bytes", only->name, only->bytes)
           : format("the block has {} bytes of dynamic shared memory", block.shared_end - dynamic_shared_begin);
  fail(cluster_, format("out-of-bounds access: {} bytes at {}; {}\n  {}", bytes, name_of(begin, access.site), room,
                        describe(cluster_, access)));
}

// Returns whether the memory is watched for races.
bool Memory::check_global_bounds(Thread& thread, const Access& access, std::byte* begin, size_t bytes) {
  const Run& run = cluster_.run();
  int tensor = run.tensors.find(begin, bytes);
  // Elements narrower than any atomic are updated through the word around them, which may overhang the tensor.
  for (size_t byte = 0; tensor < 0 && is_atomic(access.effect) && bytes <= 4 && byte < bytes; ++byte)
    if (const int narrow = run.tensors.find(begin + byte, 1);
        narrow >= 0 && run.launch.tensors[narrow].element_bits < cluster_.arch().dialect->narrowest_atomic_bits)
      tensor = narrow;
  if (tensor >= 0) {
    if (writes(access.effect)) run.tensors.prepare_write(tensor);
    if (cluster_.follows_previous_launch) note_early_access(access, begin);
    return true;
  }
  if (on_stack_of(thread, begin)) return false;
  if (run.program.in_image(begin)) {
    if (writes(access.effect)) run.tensors.prepare_write(begin, bytes);
    return true;
  }
  if (static_cast<size_t>(begin - reinterpret_cast<const std::byte*>(&run.workspace)) < sizeof run.workspace)
    return false;
  // A struct that the kernel takes by value is copied by checked code.
  if (std::count(run.launch.args, run.launch.args + thread.self->arguments, begin) > 0) return false;
  if (run.launch.follows_pointers) {
    static const auto page_bytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
    const auto mapped = [&](const std::byte* address) {
      const std::byte* page = address - reinterpret_cast<uintptr_t>(address) % page_bytes;
      const auto key = reinterpret_cast<uintptr_t>(page);
      if (!mapped_pages_.contains(key) && msync(const_cast<std::byte*>(page), page_bytes, MS_ASYNC) != 0) return false;
      mapped_pages_.insert(key);
      return true;
    };
    if (mapped(begin) && mapped(begin + bytes - 1)) {
      if (writes(access.effect)) run.tensors.prepare_write(begin, bytes);
      run.unchecked.note(Unchecked::Kind::raw_address, [&] {
        return "the bounds of accesses through raw addresses, which lie in no tensor of the launch\n  " +
               describe(cluster_, access);
      });
      return true;
    }
  }
  const runtime::MemoryRange* near = run.tensors.nearest(begin);
  const bool is_near = is_aimed_at(begin, near);
  fail(cluster_,
       format("out-of-bounds access: {} bytes at {}{}\n  {}", bytes, name_of(begin, access.site),
              is_near ? format("; {} has {} elements", near->name, near->bytes * 8 / std::max(near->element_bits, 1))
                      : ", which is in no tensor of this launch",
              describe(cluster_, access)));
}

void Memory::begin_compare_and_swap(Thread& thread, const std::byte* address) {
  std::erase_if(suspects_, [&](const Suspect& suspect) {
    return suspect.conflict.kind == Conflict::Kind::unless_exchanged &&
           static_cast<size_t>(address - suspect.conflict.granule) < 16;
  });
  shadow_.forget_reads(thread.id, address);
}

void Memory::settle_grid() { grid_shadow_->settle(); }

void Memory::judge_suspects() {
  for (const Suspect& suspect : suspects_) {
    Conflict conflict = suspect.conflict;
    if (conflict.kind == Conflict::Kind::unless_same)
      for (const int byte : Lanes(conflict.earlier.bytes))
        if (suspect.before[byte] == conflict.granule[byte]) conflict.earlier.bytes &= ~(1 << byte);
    if (conflict.earlier.bytes) report(conflict, suspect.access);
  }
  suspects_.clear();
}

void Memory::report(const Conflict& conflict, const Access& access) const {
  const Access& earlier = conflict.earlier;
  const std::byte* address = conflict.granule + std::countr_zero(earlier.bytes);
  std::string name = name_of(address, access.site);
  if (const std::string other = name_of(address, earlier.site); other != name) name += ", which is also " + other;

  std::string_view what = "data race on", hint = cluster_.arch().dialect->race_hint;
  if (conflict.kind == Conflict::Kind::unfenced) {
    what = "missing proxy fence on";
    hint = writes(earlier.effect)
               ? "TMA and tensor cores see an ordinary write only after fence.proxy.async, which belongs before the "
                 "barrier"
               : "TMA may overtake an ordinary read, unless fence.proxy.async follows the read before the barrier";
  } else if (earlier.engine != Engine::thread) {
    what = writes(earlier.effect) ? "use of an asynchronous result before the wait: data race on"
                                  : "reuse of an asynchronous source before the wait: data race on";
    hint = "wait for the first operation; a thread that did not wait itself needs a barrier after that wait";
  }
  fail(cluster_, format("{} {}\n  {}\n  {}", what, name, describe(cluster_, earlier), describe(cluster_, access)),
       hint);
}

std::string Memory::name_of(const std::byte* address, Site site) const {
  const Run& run = cluster_.run();
  if (run.program.in_image(address)) return "a __device__ variable";
  if (!is_shared(address)) {
    if (!is_aimed_at(address, run.tensors.nearest(address))) return "address " + hexadecimal(address);
    return run.tensors.name_of(address) + " in global memory";
  }
  const Block& block = owner(address);
  const ptrdiff_t at = address - block.shared;
  const SharedVariable* only = arena(block);
  const ptrdiff_t offset = at - (only ? only->address : dynamic_shared_begin);
  const SharedBuffer* buffer = run.program.source_map().buffer_at(offset, cluster_.call_stack(site));
  if (buffer) return element_name(buffer->name, offset - buffer->offset, buffer->element_bits) + " in shared memory";
  for (const SharedVariable& variable : block.variables)
    if (at + 32 >= variable.address && at < variable.address + variable.bytes + 32)
      return format("byte {} of the shared variable {}", at - variable.address, variable.name);
  return format("byte {} of shared memory", offset);
}

}  // namespace tw::sim
