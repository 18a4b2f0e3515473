// The tcgen05 instructions other than mma. The manual gives its lane layouts only as figures; those here agree with
// the traits of CUTLASS's copy atoms.
#include "sim/tcgen05/instructions.h"

#include <cmath>

#include "sim/ptx/barriers.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

using Kind = TensorOperation::Kind;
using Use = TensorMemory::Use;

TensorMemory& tensor_memory(const Frame& f) { return f.thread.cluster->tensor_memory(); }

// A value that all lanes must agree on.
uint32_t uniform(Frame& f, Reg reg, Reg added = -1) {
  const auto value = [&](const Frame& own) { return static_cast<uint32_t>(own[reg] + (added < 0 ? 0 : own[added])); };
  for (int lane = 0; lane < 32; ++lane)
    if (value(frame_of(*f.thread.warp, lane)) != value(f))
      fail(f.thread, format("the lanes of a warp give different operands to {}", f.instruction->name));
  return value(f);
}

// ---- allocation ----

Action decode_allocation(Decoder& in) {
  in.require({"sync", "aligned", "b32"});
  return [group = decode_cta_group(in), to = in.address(0, in.space()), columns = in.reg(1)](Frame& f) {
    with_whole_warp(f, [&](Warp& warp) {
      Memory& memory = f.thread.cluster->memory();
      const uint32_t address = tensor_memory(f).allocate(f.thread, group, uniform(f, columns));
      for (int lane = 0; lane < 32; ++lane) {
        std::byte* word = to.resolve(frame_of(warp, lane));
        if (!memory.is_shared(word)) fail(f.thread, "tcgen05.alloc needs an address in shared memory");
        memory.access(warp.lanes[lane], Effect::write, word, sizeof address, sizeof address);
        std::memcpy(word, &address, sizeof address);
      }
    });
  };
}

Action decode_release(Decoder& in) {
  in.require({"sync", "aligned", "b32"});
  return [group = decode_cta_group(in), address = in.reg(0), columns = in.reg(1)](Frame& f) {
    with_whole_warp(
        f, [&](Warp&) { tensor_memory(f).release(f.thread, group, uniform(f, address), uniform(f, columns)); });
  };
}

// ---- loads and stores ----

// Which cell register r of lane 4g + t stands for, from the corner of the access:
//
//   32x32b     lane 4g + t,              column r
//   16x32bx2   lane (4g + t) % 16,       column r, and the upper 16 threads start at another column
//   16x64b     lane g + 8 (t % 2),       column 2r + t / 2
//   16x128b    lane g + 8 (r % 2),       column 4 (r / 2) + t
//   16x256b    lane g + 8 (r / 2 % 2),   column 8 (r / 4) + 2t + r % 2
struct Move {
  enum Shape : uint8_t { s32x32, s16x32x2, s16x64, s16x128, s16x256 } shape;
  bool stores, in_halves;  // in halves, a register is the low 16 bits of two neighbouring cells
  std::vector<Reg> regs;
  Address corner;
  Reg split;

  TensorAddress cell(int lane, int r) const {
    const int g = lane / 4, t = lane % 4;
    switch (shape) {
      case s32x32: return {lane, r};
      case s16x32x2: return {lane % 16, r};
      case s16x64: return {g + t % 2 * 8, 2 * r + t / 2};
      case s16x128: return {g + r % 2 * 8, r / 2 * 4 + t};
      case s16x256: break;
    }
    return {g + r / 2 % 2 * 8, r / 4 * 8 + 2 * t + r % 2};
  }

  // The hardware takes the quarter from the warp's number, and kernels such as DeepGEMM leave it out of the address.
  TensorAddress checked_corner(Frame& f, int lanes) const {
    const TensorAddress given = TensorAddress::from(uniform(f, corner.base, corner.offset));
    const int first = f.thread.index / 32 % 4 * 32;
    if ((given.lane >= 32 && given.lane / 32 != first / 32) || given.lane % lanes != 0)
      fail(f.thread,
           format("out-of-bounds access: lanes {}-{} of tensor memory, where this warp may use {}lanes {}-{}",
                  given.lane, given.lane + lanes - 1, lanes < 32 ? "either half of " : "", first, first + 31));
    return {first + given.lane % 32, given.column};
  }

  void run(Frame& f, Warp& warp) const {
    TensorMemory& memory = tensor_memory(f);
    const Block& block = *f.thread.block;
    const int lanes = shape == s32x32 ? 32 : 16, count = static_cast<int>(regs.size());
    const int columns = count << (shape >= s16x64) << in_halves,
              second = split < 0 ? 0 : static_cast<int>(f[split] & 0xFFFF);
    const TensorAddress start = checked_corner(f, lanes);
    if (stores && split >= 0 && second < columns) fail(f.thread, "the two halves of a tcgen05.st overlap");
    const int operation = memory.order().issue(f.thread, stores ? Kind::store : Kind::load);
    const Use use = stores ? Use::write : Use::read;
    memory.access(operation, use, block, start, lanes, columns);
    if (split >= 0) memory.access(operation, use, block, {start.lane, start.column + second}, lanes, columns);

    for (int lane = 0; lane < 32; ++lane)
      for (int r = 0; r < count; ++r) {
        const TensorAddress at = cell(lane, r);
        uint32_t* cells =
            memory.at(block, start.lane + at.lane, start.column + lane / 16 * second + (at.column << in_halves));
        uint64_t& value = frame_of(warp, lane)[regs[r]];
        if (!stores) {
          value = in_halves ? (cells[0] & 0xFFFF) | cells[1] << 16 : cells[0];
        } else if (in_halves) {
          cells[0] = value & 0xFFFF;
          cells[1] = value >> 16 & 0xFFFF;
        } else {
          cells[0] = value;
        }
      }
  }
};

Move decode_move(Decoder& in, bool stores, size_t address) {
  in.require({"sync", "aligned"});
  const int shape = in.choose({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"});
  const int repeats = in.choose({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
  const int log_regs = repeats + std::max(shape - Move::s16x64, 0);
  if (shape < 0 || repeats < 0 || log_regs > 7) in.unknown();
  const bool splits = shape == Move::s16x32x2;
  return {.shape = static_cast<Move::Shape>(shape),
          .stores = stores,
          .in_halves = in.take(stores ? "unpack::16b" : "pack::16b"),
          .regs = in.regs(stores ? 1 + splits : 0, size_t{1} << log_regs),
          .corner = in.address(address, StateSpace::generic),
          .split = splits ? in.reg(address + 1) : -1};
}

// Each thread also gets the least or the greatest of its values.
Action decode_reducing_load(Decoder& in) {
  in.needs_family({100, 110});
  if (in.arch().number == 100) in.needs(103);
  const int greatest = in.choose({"min", "max"});
  const Move move = decode_move(in, false, 2);
  if (greatest < 0 || move.shape > Move::s16x32x2 || move.in_halves || move.regs.size() < 2) in.unknown();
  return [move, greatest, &type = in.type(), magnitudes = in.take("abs"), keep_nan = in.take("NaN"),
          d = in.reg(1)](Frame& f) {
    with_whole_warp(f, [&](Warp& warp) { move.run(f, warp); });
    double total = std::nan("");
    for (const Reg reg : move.regs) {
      double value = type.is_float() ? type.decode(f[reg]) : static_cast<double>(type.extend(f[reg]));
      if (magnitudes) value = std::fabs(value);
      total = keep_nan && std::isnan(value) ? value : greatest ? std::fmax(total, value) : std::fmin(total, value);
      if (keep_nan && std::isnan(value)) break;
    }
    f[d] = type.is_float() ? type.encode(total) : type.truncate(static_cast<int64_t>(total));
  };
}

// ---- copies from shared memory ----

// 16 elements of 4 or 6 bits get a byte each, as an A operand in tensor memory has them.
__uint128_t spread(__uint128_t packed, int bits) {
  __uint128_t bytes = 0;
  for (int e = 0; e < 16; ++e) bytes |= (packed >> e * bits & ((1 << bits) - 1)) << (8 * e + (bits == 4 ? 2 : 0));
  return bytes;
}

Action decode_copy(Decoder& in) {
  const int shape = in.choose({"128x256b", "128x128b", "64x128b", "32x128b"});
  const int pairing = shape == 2 ? in.choose({"warpx2::02_13", "warpx2::01_23"}) : 0;
  if (shape < 0 || pairing < 0) in.unknown();
  if (shape == 3) in.require({"warpx4"});
  const int bits = std::array{8, 4, 6}[in.choose({"b4x16_p64", "b6x16_p32"}) + 1];
  if (bits < 8) in.require({"b8x16"});
  // The 32 rows of the source that each quarter of the lanes gets.
  using Parts = std::array<int, 4>;
  const Parts parts = shape < 2      ? Parts{0, 1, 2, 3}
                      : shape == 3   ? Parts{}
                      : pairing == 0 ? Parts{0, 1, 0, 1}
                                     : Parts{0, 0, 1, 1};
  return [bits, parts, pieces = shape == 0 ? 2 : 1, group = decode_cta_group(in),
          to = in.address(0, StateSpace::generic), descriptor = in.reg(1)](Frame& f) {
    Thread& thread = f.thread;
    TensorMemory& memory = tensor_memory(f);
    const TensorAddress corner = tensor_address(f, to);
    if (corner.lane != 0) fail(thread, format("tcgen05.cp fills all lanes, and its address has lane {}", corner.lane));
    const int operation = memory.order().issue(thread, Kind::copy);
    Actor reader = shared_reader(thread, operation);
    for (const Block& block : memory.group_of(thread, group)) {
      const SharedOperand source = described_operand(thread, block, f[descriptor], false, bits);
      memory.access(operation, Use::write, block, corner, tensor_lanes, 4 * pieces);
      for (int lane = 0; lane < tensor_lanes; ++lane)
        for (int piece = 0; piece < pieces; ++piece) {
          __uint128_t data = source.piece(thread, reader, parts[lane / 32] * 32 + lane % 32, piece, size_t{2} * bits);
          if (bits < 8) data = spread(data, bits);
          std::memcpy(memory.at(block, lane, corner.column + 4 * piece), &data, sizeof data);
        }
    }
  };
}

// ---- commits ----

Action decode_commit(Decoder& in) {
  in.require({"mbarrier::arrive::one", "b64"});
  return [group = decode_cta_group(in), at = in.address(0, in.space()),
          multicast = in.take("multicast::cluster") ? in.reg(1) : -1](Frame& f) {
    Thread& thread = f.thread;
    Memory& memory = thread.cluster->memory();
    tensor_memory(f).group_of(thread, group);
    // The hardware looks only at the low half of a generic address, so Triton passes a shared one in its place.
    const std::byte* address = at.resolve(f);
    const uint32_t named =
        memory.is_shared(address) ? memory.shared_address(thread, address) : reinterpret_cast<uintptr_t>(address);
    // The arrivals are accesses too, which must come before what they publish.
    std::array<Mbarrier*, 16> barriers{};
    const LaneMask ranks = multicast < 0 ? 1 << (named >> rank_shift & 15) : f[multicast] & 0xFFFF;
    for (const int rank : Lanes(ranks))
      barriers[rank] = &mbarrier_at(
          thread, memory.cluster_shared(thread, rank << rank_shift | named % (1 << rank_shift)), Effect::atomic_write);
    const Clock known = tensor_memory(f).order().commit(thread);
    for (const int rank : Lanes(ranks)) {
      barriers[rank]->signal.add(known);
      count_arrivals(thread, *barriers[rank], 1);
    }
  };
}

}  // namespace

int decode_cta_group(Decoder& in) {
  const int group = in.choose({"cta_group::1", "cta_group::2"}) + 1;
  if (group == 0) in.unknown();
  return group;
}

SharedOperand described_operand(Thread& thread, const Block& block, uint64_t descriptor, bool mn_major,
                                int element_bits) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (!holds) fail(thread, format("invalid shared memory descriptor {:#018x}: {}", descriptor, problem));
  };
  const uint64_t swizzle = descriptor >> 61;
  const bool wide_atoms = swizzle == 1;
  require((descriptor >> 46 & 7) == 1, "bits 46 to 48 must hold 1");
  require((descriptor >> 53 & 255) == 0, "bits 53 to 60 must be zero");
  require(swizzle % 2 == 0 || wide_atoms, "its swizzle does not exist");
  require(wide_atoms == (mn_major && element_bits == 32),
          "the swizzle with atoms of 32 bytes is for MN-major tf32, which has no other");
  if (descriptor >> 49 & 15)
    fail(thread, "the simulator has no model of a base offset or an absolute leading address in a descriptor");
  return {block, descriptor, wide_atoms ? 128 : std::array{16u, 128u, 64u, 32u}[swizzle / 2], mn_major, wide_atoms};
}

Actor shared_reader(Thread& thread, int operation) {
  Memory& memory = thread.cluster->memory();
  return memory.actor(
      thread, Effect::read, Engine::tcgen05,
      memory.shadow().new_operation({.signalled = thread.cluster->tensor_memory().order()[operation].done}));
}

Action decode_tcgen05(Decoder& in) {
  if (!in.is("tcgen05")) return {};
  in.needs_family({100, 110});
  if (in.take("mma")) return decode_tensor_product(in);
  if (in.take("cp")) return decode_copy(in);
  if (in.take("commit")) return decode_commit(in);
  if (in.take("alloc")) return decode_allocation(in);
  if (in.take("dealloc")) return decode_release(in);
  if (in.take("fence::before_thread_sync")) return [](Frame& f) { tensor_memory(f).order().fence_before(f.thread); };
  if (in.take("fence::after_thread_sync")) return [](Frame& f) { tensor_memory(f).order().fence_after(f.thread); };
  if (const int stores = in.choose({"ld", "st"}); stores >= 0) {
    if (!stores && in.take("red")) return decode_reducing_load(in);
    in.require({"b32"});
    return [move = decode_move(in, stores, stores ? 0 : 1)](Frame& f) {
      with_whole_warp(f, [&](Warp& warp) { move.run(f, warp); });
    };
  }
  in.require({"sync", "aligned"});
  if (const int stores = in.choose({"wait::ld", "wait::st"}); stores >= 0) {
    return [kind = stores ? Kind::store : Kind::load](Frame& f) {
      with_whole_warp(f, [&](Warp& warp) { tensor_memory(f).order().wait(warp, kind); });
    };
  }
  in.require({"relinquish_alloc_permit"});
  return [group = decode_cta_group(in)](Frame& f) {
    with_whole_warp(f, [&](Warp&) {
      tensor_memory(f).group_of(f.thread, group);
      tensor_memory(f).relinquish(*f.thread.block);
    });
  };
}

}  // namespace tw::sim
