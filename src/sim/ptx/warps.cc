#include "sim/ptx/warps.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "sim/ptx/atomics.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

// An instruction with a member mask, whose result for each lane is `result(warp, lanes, lane)`: a value and a
// predicate.
template <class Result>
Action exchange(const std::vector<Reg>& results, Reg mask, Result result) {
  return [=](Frame& f) {
    together(f, f[mask], Cluster::Exited::excused, [&](Warp& warp, uint32_t lanes) {
      std::array<std::pair<uint64_t, bool>, 32> values;
      for (const int lane : Lanes(lanes)) values[lane] = result(warp, lanes, lane);
      for (const int lane : Lanes(lanes)) {
        frame_of(warp, lane)[results[0]] = values[lane].first;
        if (results.size() > 1) frame_of(warp, lane)[results[1]] = values[lane].second;
      }
    });
  };
}

template <class Test>
uint32_t lanes_where(const Warp& warp, uint32_t lanes, Test test) {
  uint32_t found = 0;
  for (const int lane : Lanes(lanes)) found |= static_cast<uint32_t>(test(frame_of(warp, lane))) << lane;
  return found;
}

Action decode_shuffle(Decoder& in) {
  enum : uint8_t { up, down, butterfly, index };
  const int mode = in.choose({"up", "down", "bfly", "idx"});
  if (mode < 0) in.unknown();
  in.require({"sync", "b32"});
  return exchange(
      in.regs(0), in.reg(4), [mode, a = in.reg(1), b = in.reg(2), c = in.reg(3)](Warp& warp, uint32_t lanes, int lane) {
        const Frame& f = frame_of(warp, lane);
        const int step = static_cast<int>(f[b] & 31), segment = static_cast<int>(f[c] >> 8 & 31);
        const int first = lane & segment, limit = first | (static_cast<int>(f[c] & 31) & ~segment);
        const int source = std::array{lane - step, lane + step, lane ^ step, first | (step & ~segment)}[mode];
        const bool inside = mode == up ? source >= limit : source <= limit;
        // What an absent lane gives is undefined. All ones is a NaN, which shows.
        return std::pair(!inside ? f[a] : lanes >> source & 1 ? frame_of(warp, source)[a] : ~uint64_t{0}, inside);
      });
}

Action decode_vote(Decoder& in) {
  const int mode = in.choose({"all", "any", "uni", "ballot"});
  if (mode < 0) in.unknown();
  in.require({"sync"});
  in.type();
  return exchange(in.regs(0), in.reg(2), [mode, a = in.reg(1)](Warp& warp, uint32_t lanes, int) {
    const uint32_t votes = lanes_where(warp, lanes, [&](const Frame& f) { return f[a] != 0; });
    return std::pair(std::array<uint64_t, 4>{votes == lanes, votes != 0, votes == lanes || !votes, votes}[mode], false);
  });
}

Action decode_match(Decoder& in) {
  const int all = in.choose({"any", "all"});
  if (all < 0) in.unknown();
  in.require({"sync"});
  return exchange(in.regs(0), in.reg(2), [all, &type = in.type(), a = in.reg(1)](Warp& warp, uint32_t lanes, int lane) {
    const uint64_t own = type.truncate(frame_of(warp, lane)[a]);
    const uint32_t same = lanes_where(warp, lanes, [&](const Frame& f) { return type.truncate(f[a]) == own; });
    return std::pair(uint64_t{all && same != lanes ? 0 : same}, same == lanes);
  });
}

Action decode_reduction(Decoder& in) {
  in.needs(80);
  in.require({"sync"});
  const Type& type = in.type();
  if (type.is_float()) in.needs_family({100});
  return [update = decode_update(in), &type, kept_bits = in.take("abs") ? INT32_MAX : UINT32_MAX,
          keep_nan = in.take("NaN"), d = in.reg(0), a = in.reg(1), mask = in.reg(2)](Frame& f) {
    together(f, f[mask], Cluster::Exited::excused, [&](Warp& warp, uint32_t lanes) {
      uint64_t total = f[a] & kept_bits;
      for (const int lane : Lanes(lanes & ~f.thread.bit()))
        update_atomically(reinterpret_cast<std::byte*>(&total), type, update, frame_of(warp, lane)[a] & kept_bits, 0,
                          false);
      if (keep_nan && lanes_where(warp, lanes, [&](const Frame& own) { return std::isnan(type.decode(own[a])); }))
        total = type.encode(std::nan(""));
      for (const int lane : Lanes(lanes)) frame_of(warp, lane)[d] = total;
    });
  };
}

Action decode_election(Decoder& in) {
  in.needs(90);
  in.require({"sync"});
  return exchange(in.regs(0, 2), in.reg(1), [](Warp&, uint32_t lanes, int lane) {
    return std::pair(static_cast<uint64_t>(*Lanes(lanes)), lane == *Lanes(lanes));
  });
}

// The active lanes are those that come here before the warp can do nothing else.
Action decode_active_mask(Decoder& in) {
  in.require({"b32"});
  return [d = in.reg(0)](Frame& f) {
    Cluster& cluster = *f.thread.cluster;
    f[d] = 0;
    cluster.note_event();
    cluster.pause(f.thread, {[](const Thread&) { return std::string("the rest of its warp"); }});
    if (f[d]) return;
    const Warp& warp = *f.thread.warp;
    uint32_t active = 0;
    for (const int lane : Lanes(warp.alive)) {
      const Thread& other = warp.lanes[lane];
      if (other.state == Thread::State::started && other.frame && other.frame->instruction == f.instruction &&
          !(*other.frame)[d] && cluster.site(other) == cluster.site(f.thread))
        active |= other.bit();
    }
    for (const int lane : Lanes(active)) frame_of(warp, lane)[d] = active;
  };
}

// Lane 4r + c holds columns 2c and 2c + 1 of row r of an 8 x 8 matrix of 16-bit values.
using Matrix = std::array<std::array<uint16_t, 8>, 8>;

Matrix transposed(const Matrix& matrix) {
  Matrix result;
  for (int row = 0; row < 8; ++row)
    for (int column = 0; column < 8; ++column) result[row][column] = matrix[column][row];
  return result;
}

Matrix gather_matrix(const Warp& warp, Reg reg) {
  Matrix matrix;
  for (int lane = 0; lane < 32; ++lane) std::memcpy(&matrix[lane / 4][lane % 4 * 2], &frame_of(warp, lane)[reg], 4);
  return matrix;
}

void scatter_matrix(const Warp& warp, Reg reg, const Matrix& matrix) {
  for (int lane = 0; lane < 32; ++lane) {
    const uint16_t* pair = &matrix[lane / 4][lane % 4 * 2];
    frame_of(warp, lane)[reg] = pair[0] | uint32_t{pair[1]} << 16;
  }
}

std::byte* matrix_row(Thread& lane, const Address& rows, bool store, size_t bytes = 16) {
  Memory& memory = lane.cluster->memory();
  std::byte* address = rows.resolve(*lane.frame);
  if (!memory.is_shared(address)) fail(lane, lane.frame->instruction->name + " needs an address in shared memory");
  memory.access(lane, store ? Effect::write : Effect::read, address, bytes, 16);
  return address;
}

// Blackwell's matrices of bytes, with 16 in a row of memory. Byte e of a register of lane 4g + t is, in its matrix:
//
//   ldmatrix.m8n16          row g,            column 4t + e
//   ldmatrix.m16n16.trans   row 4t + e,       column g, or g + 8 in the second register
//   stmatrix.m16n8.trans    row 2t + e % 2,   column g + 8 (e / 2)
Action decode_byte_matrices(Decoder& in, bool store, int count) {
  in.needs_blackwell_features();
  const bool square = !store && in.take("m16n16");
  in.require({store ? "m16n8" : square ? "trans" : "m8n16"});
  const int bits = std::array{8, 4, 6}[store ? 0 : in.choose({"b4x16_p64", "b6x16_p32"}) + 1];
  in.require({bits == 8 ? "b8" : "b8x16"});
  if (store) in.require({"trans"});
  if (square && count > 2) in.unknown();
  return [=, regs = in.regs(store, count << square), rows = in.address(!store, in.space())](Frame& f) {
    with_whole_warp(f, [&](Warp& warp) {
      std::array<std::byte*, 32> row_at{};
      for (size_t row = 0; row < 8 * regs.size(); ++row)
        row_at[row] = matrix_row(warp.lanes[row], rows, store, 2 * bits);
      for (int lane = 0; lane < 32; ++lane)
        for (int r = 0; r < std::ssize(regs); ++r) {
          uint64_t& word = frame_of(warp, lane)[regs[r]];
          const int g = lane / 4, t = lane % 4;
          if (!store) word = 0;
          for (int e = 0; e < 4; ++e) {
            if (store) {
              row_at[8 * r + 2 * t + e % 2][g + e / 2 * 8] = static_cast<std::byte>(word >> 8 * e);
              continue;
            }
            __uint128_t row = 0;
            std::memcpy(&row, row_at[square ? r / 2 * 16 + 4 * t + e : 8 * r + g], 2 * bits);
            word |= static_cast<uint64_t>(row >> bits * (square ? g + r % 2 * 8 : 4 * t + e) & ((1 << bits) - 1))
                    << 8 * e;
          }
        }
    });
  };
}

// Lane 8m + r gives the address of row r of matrix m, and counts as the one that accesses it.
Action decode_matrix_transfer(Decoder& in) {
  const bool store = in.is("stmatrix");
  in.needs(store ? 90 : 75);
  in.require({"sync", "aligned"});
  const int count = in.choose({"x1", "x2", "x4"});
  if (count < 0) in.unknown();
  if (!in.take("m8n8")) return decode_byte_matrices(in, store, 1 << count);
  in.require({"b16"});
  return [store, transpose = in.take("trans"), regs = in.regs(store, 1 << count),
          rows = in.address(!store, in.space())](Frame& f) {
    with_whole_warp(f, [&](Warp& warp) {
      for (size_t m = 0; m < regs.size(); ++m) {
        Matrix matrix = store ? gather_matrix(warp, regs[m]) : Matrix();
        if (store && transpose) matrix = transposed(matrix);
        for (int row = 0; row < 8; ++row) {
          std::byte* address = matrix_row(warp.lanes[8 * m + row], rows, store);
          store ? std::memcpy(address, &matrix[row], 16) : std::memcpy(&matrix[row], address, 16);
        }
        if (!store) scatter_matrix(warp, regs[m], transpose ? transposed(matrix) : matrix);
      }
    });
  };
}

Action decode_matrix_transpose(Decoder& in) {
  in.require({"sync", "aligned", "m8n8", "trans", "b16"});
  return [d = in.reg(0), a = in.reg(1)](Frame& f) {
    with_whole_warp(f, [&](Warp& warp) { scatter_matrix(warp, d, transposed(gather_matrix(warp, a))); });
  };
}

}  // namespace

void require_whole_warp(Frame& frame) {
  if (frame.thread.warp->present != all_lanes)
    fail(frame.thread, format("{} needs all 32 lanes, and the block ends within this warp", frame.instruction->name));
}

Action decode_warps(Decoder& in) {
  if (in.is("shfl")) return decode_shuffle(in);
  if (in.is("vote")) return decode_vote(in);
  if (in.is("match")) return decode_match(in);
  if (in.is("redux")) return decode_reduction(in);
  if (in.is("elect")) return decode_election(in);
  if (in.is("activemask")) return decode_active_mask(in);
  if (in.is("ldmatrix") || in.is("stmatrix")) return decode_matrix_transfer(in);
  if (in.is("movmatrix")) return decode_matrix_transpose(in);
  return {};
}

}  // namespace tw::sim
