// cp.async and the bulk copies of the TMA. The data moves at the issue; shadow.h says why that is enough.
#include <algorithm>
#include <cstring>

#include "sim/cluster.h"
#include "sim/lanes.h"
#include "sim/ptx/atomics.h"
#include "sim/ptx/barriers.h"
#include "sim/ptx/tensor_map.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

void wait_for(Thread& thread, Groups& groups, uint64_t left) {
  Cluster& cluster = *thread.cluster;
  groups.wait(
      left, [&](uint32_t work) { cluster.memory().shadow().operation(work).waited = cluster.order().now(thread.id); });
}

// The operation that the thread's next copy belongs to. Copies that no commit or arrival parts share one.
uint32_t open_operation(Thread& thread, Groups& groups) {
  Shadow& shadow = thread.cluster->memory().shadow();
  if (!groups.has_open_work() || shadow.operation(groups.pending.back().work).signalled.agent >= 0)
    groups.add(shadow.new_operation());
  return groups.pending.back().work;
}

// ---- cp.async ----

Action decode_thread_copy(Decoder& in) {
  const int only_16 = in.choose({"ca", "cg"});
  const bool hinted = in.take("L2::cache_hint");
  in.ignore_cache_hints();
  if (only_16 < 0 || in.space() != StateSpace::shared || in.space() != StateSpace::global) in.unknown();
  const Reg limit = in.size() - hinted > 3 ? in.reg(3) : in.reg(2);
  return [=, to = in.address(0, StateSpace::shared), from = in.address(1, StateSpace::global), size = in.reg(2),
          limit_is_flag = in.size() > 3 && in.is_predicate(3)](Frame& f) {
    Thread& thread = f.thread;
    Memory& memory = thread.cluster->memory();
    const size_t bytes = f[size], given = limit_is_flag ? (f[limit] ? 0 : bytes) : static_cast<uint32_t>(f[limit]);
    if ((bytes != 16 && (only_16 || (bytes != 4 && bytes != 8))) || given > bytes)
      fail(thread, format("{} cannot copy {} of {} bytes", f.instruction->name, given, bytes));
    Actor writer = memory.actor(thread, Effect::write, Engine::cp_async, open_operation(thread, thread.copies)),
          reader = writer;
    reader.access.effect = Effect::read;
    std::byte* target = to.resolve(f);
    memory.access(thread, writer, target, bytes, bytes);
    std::memset(target, 0, bytes);
    if (given == 0) return;
    memory.stream_from(thread, reader, from.resolve(f), given, bytes);
    std::memcpy(target, from.resolve(f), given);
  };
}

Action decode_copy_arrival(Decoder& in) {
  in.require({"arrive", "b64"});
  return [counts = in.take("noinc"), at = in.address(0, in.space())](Frame& f) {
    Thread& thread = f.thread;
    Mbarrier& barrier = mbarrier_at(thread, at.resolve(f), Effect::atomic_write);
    // An arrival stands for all the thread's earlier copies, so its arrivals count up an agent of their own.
    Stamp& arrival = thread.copy_arrivals;
    arrival = {arrival.time ? arrival.agent : thread.cluster->order().new_agent(), arrival.time + 1};
    for (auto item = thread.copies.pending.rbegin(); item != thread.copies.pending.rend(); ++item) {
      Operation& operation = thread.cluster->memory().shadow().operation(item->work);
      if (operation.signalled.agent >= 0) break;
      operation.signalled = arrival;
    }
    barrier.signal.add(arrival);
    if (counts) count_arrivals(thread, barrier, 1);
  };
}

// ---- bulk copies ----

// The shared side of a copy: where it starts, and for a load, the mbarrier it signals and the blocks it goes to.
struct SharedSide {
  Address start;
  Address barrier{};
  Reg multicast = -1;
  bool paired = false;  // the mbarrier may be in the other block of a pair

  static SharedSide of_load(Decoder& in, StateSpace space, size_t barrier_operand) {
    in.require({"mbarrier::complete_tx::bytes"});
    const int group = in.choose({"cta_group::1", "cta_group::2"}) + 1;
    if (group > 0) in.needs_family({100, 110});
    const bool multicasts = space == StateSpace::shared_cluster && in.take("multicast::cluster");
    return {in.address(0, space), in.address(barrier_operand, group == 2 ? StateSpace::shared_cluster : space),
            multicasts ? in.reg(barrier_operand + 1) : -1, group == 2};
  }

  // Calls `copy(writer, start)` for each block, which returns the number of bytes.
  template <class Copy>
  void load(Frame& f, Effect effect, Copy copy) const {
    Thread& thread = f.thread;
    Memory& memory = thread.cluster->memory();
    const auto into = [&](std::byte* target, std::byte* signal) {
      if (memory.owner(target).rank >> paired != memory.owner(signal).rank >> paired)
        fail(thread, format("a TMA load and its mbarrier must be in the same {}", paired ? "pair of blocks" : "block"));
      Mbarrier& mbarrier = mbarrier_for_copy(thread, signal);
      Actor writer = memory.actor(thread, effect, Engine::tma,
                                  memory.shadow().new_operation({.signalled = mbarrier.current_phase()}));
      deliver_bytes(thread, mbarrier, copy(writer, target));
    };
    if (multicast < 0) return into(start.resolve(f), barrier.resolve(f));
    for (const int rank : Lanes(f[multicast] & 0xFFFF)) {
      // A pair's loads signal its even or its odd block, as the address of the mbarrier does.
      const auto in_block = [&](const Address& address, bool keeps_parity) {
        const uint64_t kept = (1 << rank_shift << keeps_parity) - 1;
        return memory.cluster_shared(thread,
                                     (rank << rank_shift & ~kept) | ((f[address.base] + f[address.offset]) & kept));
      };
      into(in_block(start, false), in_block(barrier, paired));
    }
  }
};

// The two halves of a store, which `wait_group.read` and `wait_group` end.
struct Store {
  Actor reader, writer;

  Store(Thread& thread, bool reduces) {
    Memory& memory = thread.cluster->memory();
    reader = memory.actor(thread, Effect::read, Engine::tma, open_operation(thread, thread.bulk_reads));
    writer = memory.actor(thread, reduces ? Effect::atomic_write : Effect::write, Engine::tma,
                          open_operation(thread, thread.bulk_writes));
    thread.bulk_site = reader.access.site;
  }
};

// A plain copy exchanges.
bool reduces(Update update) { return update != Update::exchange; }

void put(std::byte* to, const std::byte* from, size_t bytes, const Type* type, Update update) {
  if (!reduces(update)) return void(std::memcpy(to, from, bytes));
  for (size_t at = 0; at < bytes; at += type->bytes()) {
    uint64_t value = 0;
    std::memcpy(&value, from + at, type->bytes());
    update_atomically(to + at, *type, update, value, 0, false);
  }
}

[[noreturn]] void fail_copy(Thread& thread, const std::string& problem) {
  fail(thread, "a TMA copy that the hardware would fault on: " + problem);
}

struct Box {
  runtime::TensorMapSpec spec;
  std::array<std::array<int32_t, 5>, 4> corners{};
  int parts;  // gather4 and scatter4 move four boxes of one row, with the coordinates {column, row, row, row, row}

  Box(Frame& f, const Address& map, const std::vector<Reg>& coordinates, bool store, bool four_rows)
      : parts(four_rows ? 4 : 1) {
    Thread& thread = f.thread;
    std::byte* address = map.resolve(f);
    thread.cluster->memory().access(thread, Effect::read, address, sizeof(runtime::TensorMap),
                                    alignof(runtime::TensorMap));
    const std::optional<runtime::TensorMapSpec> found = decode_tensor_map(address);
    if (!found) fail_copy(thread, "its tensor map was never encoded");
    spec = *found;
    if (spec.rank != std::ssize(coordinates) + 1 - parts)
      fail_copy(thread, format("it has {} coordinates, and its tensor map {} axes", coordinates.size(), spec.rank));
    if (four_rows && spec.box[1] != 1)
      fail_copy(thread, format("it moves four single rows, and the box of its tensor map has {}", spec.box[1]));
    for (int part = 0; part < parts; ++part)
      for (int axis = 0; axis < spec.rank; ++axis) {
        const int32_t index = corners[part][axis] = static_cast<int32_t>(f[coordinates[axis ? axis + part : 0]]);
        if (store && index < 0)
          fail_copy(thread, format("a store at the negative coordinate {} of axis {}", index, axis));
      }
    const int bits = element_type(spec).bits, column = corners[0][0];
    if (bits < 8 && thread.cluster->arch().number < 100)
      fail_copy(thread, format("elements of {} bits need sm_100", bits));
    if (piece_bytes(spec) < 16 && store) fail(thread, "the simulator has no model of a TMA store of padded elements");
    if (piece_bytes(spec) < 16 && column % 128 != 0)
      fail_copy(thread, format("its innermost coordinate, {}, is no multiple of 128 padded elements", column));
    if (int64_t{column} * bits % 128 != 0)
      fail_copy(thread, format("its innermost coordinate, {}, is no multiple of 16 bytes", column));
  }

  // Calls `move(shared, global, bytes inside)` for each 16 shared bytes, and returns the size of the box without
  // padding.
  template <class Row, class Move>
  size_t walk(Thread& thread, Actor& actor, std::byte* start, Row check_row, Move move) const {
    Memory& memory = thread.cluster->memory();
    std::byte* window = memory.owner(start).shared;
    if ((start - window) % 128 != 0)
      fail_copy(thread,
                format("its shared address, {}, is no multiple of 128", memory.name_of(start, actor.access.site)));
    size_t total = 0;
    const uint32_t step = piece_bytes(spec);
    for (int part = 0; part < parts; ++part, start += row_pitch(spec))
      for_each_row(spec, corners[part], [&](const BoxRow& row) {
        if (row.inside) check_row(row);
        for (uint32_t at = 0, offset = start - window + row.shared_offset; at < row.bytes; at += step, offset += 16) {
          const uint32_t into_tensor = at - row.first_inside;
          move(window + static_cast<int32_t>(swizzled(offset, spec.swizzle_bytes)), row.global + into_tensor,
               into_tensor < row.inside ? std::min(row.inside - into_tensor, step) : 0);
        }
        total += row.bytes;
      });
    return total;
  }
};

Action decode_tensor_copy(Decoder& in, Update update) {
  const size_t rank = 1 + in.choose({"1d", "2d", "3d", "4d", "5d"});
  in.take("tile");
  const StateSpace to = in.space(), from = in.space();
  const bool four_rows =
      rank == 2 && !reduces(update) && in.take(to == StateSpace::global ? "tile::scatter4" : "tile::gather4");
  if (four_rows) to == StateSpace::shared ? in.needs(100) : in.needs_family({100, 110});
  const size_t count = four_rows ? 5 : rank;
  if (from == StateSpace::global && to >= StateSpace::shared && !reduces(update)) {
    return [four_rows, side = SharedSide::of_load(in, to, 2), map = in.address(1, StateSpace::generic),
            coordinates = in.regs(1, count)](Frame& f) {
      Thread& thread = f.thread;
      Memory& memory = thread.cluster->memory();
      const Box box(f, map, coordinates, false, four_rows);
      side.load(f, Effect::write, [&](Actor& writer, std::byte* start) {
        Actor reader = writer;
        reader.access.effect = Effect::read;
        return box.walk(
            thread, writer, start,
            [&](const BoxRow& row) { memory.stream_from(thread, reader, row.global, row.inside, 1); },
            [&](std::byte* shared, const std::byte* global, size_t inside) {
              memory.access(thread, writer, shared, 16, 16);
              if (inside == 16) return void(std::memcpy(shared, global, 16));
              std::memset(shared, 0, piece_bytes(box.spec));
              std::copy_n(global, inside, shared);
            });
      });
    };
  }
  if (to != StateSpace::global || from != StateSpace::shared) in.unknown();
  in.require({"bulk_group"});
  return [update, four_rows, map = in.address(0, StateSpace::generic), coordinates = in.regs(0, count),
          start = in.address(1, from)](Frame& f) {
    Thread& thread = f.thread;
    Memory& memory = thread.cluster->memory();
    const Box box(f, map, coordinates, true, four_rows);
    const Type& type = element_type(box.spec);
    if (reduces(update) && type.bits < 16 + 16 * !type.is_float())
      fail_copy(thread, format("it cannot reduce elements of type {}", type.name));
    // A store is clipped in pieces of 16 bytes: where a row ends within one, what follows the row is overwritten.
    Store store(thread, reduces(update));
    box.walk(
        thread, store.reader, start.resolve(f),
        [&](const BoxRow& row) {
          memory.access(thread, store.writer, row.global, (row.inside + 15) / 16 * size_t{16}, 16);
        },
        [&](std::byte* shared, std::byte* global, size_t inside) {
          if (inside == 0) return;
          memory.access(thread, store.reader, shared, 16, 16);
          put(global, shared, 16, &type, update);
        });
  };
}

size_t bulk_bytes(Frame& f, Reg size) {
  const uint32_t bytes = f[size];
  if (bytes % 16 != 0) fail_copy(f.thread, format("its size, {} bytes, is no multiple of 16", bytes));
  return bytes;
}

Action decode_linear_copy(Decoder& in, Update update) {
  in.ignore({"noftz"});
  const Type* type = reduces(update) ? &in.type() : nullptr;
  const StateSpace to = in.space(), from = in.space();
  const Address source = in.address(1, from);
  const Reg size = in.reg(2);
  if (to == StateSpace::generic || from == StateSpace::generic || (to == from && to == StateSpace::global))
    in.unknown();
  if (to == StateSpace::global) {
    in.require({"bulk_group"});
    return [=, target = in.address(0, to)](Frame& f) {
      Memory& memory = f.thread.cluster->memory();
      const size_t bytes = bulk_bytes(f, size);
      Store store(f.thread, reduces(update));
      memory.access(f.thread, store.reader, source.resolve(f), bytes, 16);
      memory.access(f.thread, store.writer, target.resolve(f), bytes, 16);
      put(target.resolve(f), source.resolve(f), bytes, type, update);
    };
  }
  return [=, side = SharedSide::of_load(in, to, 3)](Frame& f) {
    Memory& memory = f.thread.cluster->memory();
    const size_t bytes = bulk_bytes(f, size);
    side.load(f, reduces(update) ? Effect::atomic_write : Effect::write, [&](Actor& writer, std::byte* start) {
      Actor reader = writer;
      reader.access.effect = Effect::read;
      memory.stream_from(f.thread, reader, source.resolve(f), bytes, 16);
      memory.access(f.thread, writer, start, bytes, 16);
      put(start, source.resolve(f), bytes, type, update);
      return bytes;
    });
  };
}

Action decode_bulk(Decoder& in) {
  in.needs(90);
  in.ignore_cache_hints();
  if (in.take("commit_group")) {
    return [](Frame& f) {
      ++f.thread.bulk_reads.committed;
      ++f.thread.bulk_writes.committed;
    };
  }
  if (in.take("wait_group")) {
    return [only_reads = in.take("read"), left = in.reg(0)](Frame& f) {
      wait_for(f.thread, f.thread.bulk_reads, f[left]);
      if (!only_reads) wait_for(f.thread, f.thread.bulk_writes, f[left]);
    };
  }
  if (in.take("prefetch")) {
    in.ignore({"tensor", "1d", "2d", "3d", "4d", "5d", "L2", "global", "tile", "tile::gather4"});
    return do_nothing;
  }
  const Update update = in.take("reduce") ? decode_update(in) : Update::exchange;
  return in.take("tensor") ? decode_tensor_copy(in, update) : decode_linear_copy(in, update);
}

}  // namespace

Action decode_copies(Decoder& in) {
  if (!in.is("cp")) return {};
  in.needs(80);
  in.require({"async"});
  if (in.take("bulk")) return decode_bulk(in);
  if (in.take("mbarrier")) return decode_copy_arrival(in);
  if (in.take("commit_group")) return [](Frame& f) { ++f.thread.copies.committed; };
  if (in.take("wait_group")) return [left = in.reg(0)](Frame& f) { wait_for(f.thread, f.thread.copies, f[left]); };
  if (!in.take("wait_all")) return decode_thread_copy(in);
  return [](Frame& f) {
    ++f.thread.copies.committed;
    wait_for(f.thread, f.thread.copies, 0);
  };
}

}  // namespace tw::sim
