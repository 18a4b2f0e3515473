// Loads, stores, atomics and the conversion of addresses.
#include <cmath>
#include <cstring>

#include "sim/cluster.h"
#include "sim/ptx/atomics.h"
#include "sim/ptx/barriers.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

uint64_t updated(const Type& type, Update update, uint64_t old, uint64_t operand, uint64_t replacement, bool flush) {
  if (type.is_float() && update <= Update::max) {
    const auto clean = [&](double value) { return flush ? type.flush_subnormal(value) : value; };
    uint64_t packed = 0;
    for (int i = 0; i < type.count; ++i) {
      const double a = clean(type.decode(type.element(old, i))), b = clean(type.decode(type.element(operand, i)));
      const double result = update == Update::add ? a + b : update == Update::min ? std::fmin(a, b) : std::fmax(a, b);
      packed |= type.encode(clean(result)) << i * type.bits;
    }
    return packed;
  }
  operand = type.truncate(operand);
  const bool smaller = type.is_signed() ? type.extend(operand) < type.extend(old) : operand < old;
  switch (update) {
    case Update::add: return old + operand;
    case Update::min: return smaller ? operand : old;
    case Update::max: return smaller ? old : operand;
    case Update::inc: return old >= operand ? 0 : old + 1;
    case Update::dec: return old == 0 || old > operand ? operand : old - 1;
    case Update::bit_and: return old & operand;
    case Update::bit_or: return old | operand;
    case Update::bit_xor: return old ^ operand;
    case Update::exchange: return operand;
    case Update::compare_and_swap: break;
  }
  return old == operand ? replacement : old;
}

template <class Word, class Change>
uint64_t change_word(std::byte* address, Change change) {
  const std::atomic_ref<Word> word(*reinterpret_cast<Word*>(address));
  Word old = word.load();
  while (!word.compare_exchange_weak(old, static_cast<Word>(change(old)))) {
  }
  return old;
}

// The memory order of an access. A strong one may race with other strong ones.
struct Semantics {
  bool strong;
  Scope release;

  static Semantics read(Decoder& in) {
    const int order = in.choose({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel"});
    const Scope scope = decode_scope(in);
    in.ignore({"mmio"});
    return {order > 0, order >= 4 ? scope : Scope::none};
  }
};

size_t vector_length(Decoder& in) { return size_t{1} << (1 + in.choose({"v2", "v4", "v8"})); }

// The registers that a load or store moves. Only global memory takes 32 bytes at once.
struct Values {
  const Type& type;
  std::vector<Reg> regs;

  static Values read(Decoder& in, size_t operand) {
    if (in.take("b128")) return {*find_type("b64"), in.regs(operand, 2)};
    Values values{in.type(), in.regs(operand, vector_length(in))};
    if (values.bytes() > 32) in.unknown();
    if (values.bytes() == 32) in.needs(100);
    return values;
  }
  size_t bytes() const { return type.bytes() * regs.size(); }

  void check(Frame& f, Effect effect, std::byte* address) const {
    Memory& memory = f.thread.cluster->memory();
    if (bytes() == 32 && memory.is_shared(address)) fail(f.thread, "accesses of 256 bits work on global memory only");
    // A tensor that would be well aligned on a GPU may start at any multiple of 16 bytes if NumPy allocated it.
    const runtime::MemoryRange* tensor = bytes() == 32 ? f.thread.cluster->run().tensors.nearest(address) : nullptr;
    const bool is_excused = tensor && reinterpret_cast<uintptr_t>(tensor->begin) % 32 == 16;
    memory.access(f.thread, effect, address, bytes(), is_excused ? 16 : bytes());
  }
  void load(const Frame& f, const std::byte* address) const {
    for (size_t i = 0; i < regs.size(); ++i) {
      uint64_t value = 0;
      std::memcpy(&value, address + i * type.bytes(), type.bytes());
      f[regs[i]] = type.is_signed() ? type.extend(value) : value;
    }
  }
  void store(const Frame& f, std::byte* address) const {
    for (size_t i = 0; i < regs.size(); ++i) std::memcpy(address + i * type.bytes(), &f[regs[i]], type.bytes());
  }
};

Action decode_load(Decoder& in) {
  const Semantics semantics = Semantics::read(in);
  in.ignore_cache_hints();
  return [semantics, values = Values::read(in, 0), from = in.address(1, in.space())](Frame& f) {
    std::byte* address = from.resolve(f);
    values.check(f, semantics.strong ? Effect::atomic_read : Effect::read, address);
    values.load(f, address);
    if (semantics.strong) f.thread.cluster->observe(f.thread, address, values.bytes(), f[values.regs[0]]);
  };
}

// A store to another block, which signals an mbarrier there.
Action decode_asynchronous_store(Decoder& in) {
  in.needs(90);
  in.ignore({"weak", "cluster"});
  in.require({"mbarrier::complete_tx::bytes"});
  const StateSpace space = in.space();
  return [values = Values::read(in, 1), to = in.address(0, space), signal = in.address(2, space)](Frame& f) {
    Memory& memory = f.thread.cluster->memory();
    Mbarrier& barrier = mbarrier_for_copy(f.thread, signal.resolve(f));
    Actor actor = memory.actor(f.thread, Effect::write, Engine::cp_async,
                               memory.shadow().new_operation({.signalled = barrier.current_phase()}));
    const size_t bytes = values.bytes();
    memory.access(f.thread, actor, to.resolve(f), bytes, bytes);
    values.store(f, to.resolve(f));
    deliver_bytes(f.thread, barrier, bytes);
  };
}

Action decode_store(Decoder& in) {
  if (in.take("async")) return decode_asynchronous_store(in);
  const Semantics semantics = Semantics::read(in);
  in.ignore_cache_hints();
  return [semantics, values = Values::read(in, 1), to = in.address(0, in.space())](Frame& f) {
    std::byte* address = to.resolve(f);
    values.check(f, semantics.strong ? Effect::atomic_write : Effect::write, address);
    if (semantics.strong)
      f.thread.cluster->flags.write(f.thread, address, values.bytes(), Flags::Write::store, semantics.release);
    values.store(f, address);
  };
}

Action decode_atomic(Decoder& in) {
  const Semantics semantics = Semantics::read(in);
  const Update update = decode_update(in);
  in.ignore_cache_hints();
  in.ignore({"noftz"});
  const Type& type = in.type();
  const size_t length = vector_length(in), first = in.is("atom") ? 1 : 0;
  if (length > 1 || type.name.starts_with("bf16")) in.needs(90);
  if (type.bytes() < 2) in.unknown();
  return [=, &type, results = first ? in.regs(0, length) : std::vector<Reg>(), at = in.address(first, in.space()),
          operands = in.regs(first + 1, length),
          replacement = in.reg(first + 1 + (update == Update::compare_and_swap))](Frame& f) {
    Memory& memory = f.thread.cluster->memory();
    std::byte* address = at.resolve(f);
    if (length > 1 && memory.is_shared(address)) fail(f.thread, "vector atomics work on global memory only");
    if (update == Update::compare_and_swap) memory.begin_compare_and_swap(f.thread, address);
    const size_t bytes = type.bytes() * length;
    memory.access(f.thread, Effect::atomic_write, address, bytes, bytes);
    f.thread.cluster->flags.write(f.thread, address, bytes, Flags::Write::update, semantics.release);
    const bool flush = type.bits == 32 && !memory.is_shared(address);
    for (size_t i = 0; i < length; ++i) {
      const uint64_t old =
          update_atomically(address + i * type.bytes(), type, update, f[operands[i]], f[replacement], flush);
      if (!results.empty()) f[results[i]] = old;
    }
    if (!results.empty()) f.thread.cluster->observe(f.thread, address, bytes, f[results[0]]);
  };
}

const std::byte* generic_address(uint64_t value) { return reinterpret_cast<const std::byte*>(value); }

Action decode_address_conversion(Decoder& in) {
  const bool from_generic = in.take("to");
  const StateSpace space = in.take("param") ? StateSpace::generic : in.space();
  in.type();
  const Reg d = in.reg(0), a = in.reg(1);
  if (space <= StateSpace::global) return [=](Frame& f) { f[d] = f[a]; };
  if (from_generic)
    return [=](Frame& f) { f[d] = f.thread.cluster->memory().shared_address(f.thread, generic_address(f[a])); };
  return
      [=](Frame& f) { f[d] = reinterpret_cast<uintptr_t>(f.thread.cluster->memory().cluster_shared(f.thread, f[a])); };
}

// The same place in another block of the cluster.
Action decode_map_address(Decoder& in) {
  in.needs(90);
  in.type();
  return [generic = in.space() == StateSpace::generic, d = in.reg(0), a = in.reg(1), rank = in.reg(2)](Frame& f) {
    const Memory& memory = f.thread.cluster->memory();
    const uint32_t address = generic ? memory.shared_address(f.thread, generic_address(f[a])) : f[a];
    const uint32_t mapped = f[rank] << rank_shift | address % (1 << rank_shift);
    f[d] = generic ? reinterpret_cast<uintptr_t>(memory.cluster_shared(f.thread, mapped)) : mapped;
  };
}

Action decode_space_test(Decoder& in) {
  return [space = in.space(), d = in.reg(0), a = in.reg(1)](Frame& f) {
    const Memory& memory = f.thread.cluster->memory();
    const std::byte* address = generic_address(f[a]);
    const bool shared = memory.is_shared(address), local = on_stack_of(f.thread, address);
    f[d] = space == StateSpace::generic ? local
           : space == StateSpace::global
               ? !shared && !local
               : shared && (space == StateSpace::shared_cluster || &memory.owner(address) == f.thread.block);
  };
}

}  // namespace

Scope decode_scope(Decoder& in) {
  if (in.choose({"cta", "cluster"}) >= 0) return Scope::cluster;
  in.ignore({"gpu", "gl", "sys"});
  return Scope::grid;
}

Update decode_update(Decoder& in) {
  const int update = in.choose({"add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"});
  if (update < 0) in.unknown();
  return static_cast<Update>(update);
}

uint64_t update_atomically(std::byte* address, const Type& type, Update update, uint64_t operand, uint64_t replacement,
                           bool flush) {
  const auto change = [&](uint64_t old) { return updated(type, update, old, operand, replacement, flush); };
  if (type.bytes() == 8) return change_word<uint64_t>(address, change);
  if (type.bytes() == 4) return change_word<uint32_t>(address, change);
  return type.bytes() == 2 ? change_word<uint16_t>(address, change) : change_word<uint8_t>(address, change);
}

Action decode_loads(Decoder& in) {
  if (in.is("ld") || in.is("ldu")) return decode_load(in);
  if (in.is("st")) return decode_store(in);
  if (in.is("atom") || in.is("red")) return decode_atomic(in);
  if (in.is("cvta")) return decode_address_conversion(in);
  if (in.is("mapa")) return decode_map_address(in);
  if (in.is("isspacep")) return decode_space_test(in);
  if (!in.is("prefetch") && !in.is("prefetchu") && !in.is("createpolicy")) return {};
  in.space();
  in.ignore_cache_hints();
  in.ignore({"L1", "L2", "param", "tensormap", "fractional", "range", "b64"});
  return do_nothing;
}

}  // namespace tw::sim
