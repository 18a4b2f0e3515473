#include "sim/callbacks.h"

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "sim/cluster.h"
#include "sim/lockstep/builtins.h"
#include "sim/ptx/statement.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

// No exception may pass through the kernel's frames, so a fault ends the fiber here.
template <class Work>
void serve(void* frame, Work work) {
  Thread& thread = *static_cast<Thread*>(TW_SIM_THREAD(frame)->owner);
  thread.caller = frame;
  thread.cluster->count_step(thread);
  try {
    if (static_cast<std::byte*>(frame) - thread.stack < 128 << 10) fail(thread, "the thread's stack has overflowed");
    return work(thread);
  } catch (...) {
    thread.cluster->keep_error(std::current_exception());
  }
  thread.cluster->abandon(thread);
}

// A volatile access is a relaxed atomic one, as in PTX.
void access_volatile(Thread& thread, std::byte* address, size_t bytes, bool write) {
  Cluster& cluster = *thread.cluster;
  cluster.memory().access(thread, write ? Effect::atomic_write : Effect::atomic_read, address, bytes, bytes);
  if (on_stack_of(thread, address)) return;
  if (write) return cluster.flags.write(thread, address, bytes, Flags::Write::store, Scope::none);
  uint64_t value = 0;
  std::memcpy(&value, address, std::min(bytes, sizeof value));
  cluster.poll(thread, address, value);
  cluster.flags.read(thread, address, bytes);  // the load itself is still to come
}

void access(void* frame, void* address, size_t bytes, int how) {
  serve(frame, [&](Thread& thread) {
    auto* begin = static_cast<std::byte*>(address);
    const bool write = how & tw_sim_write;
    if (how & tw_sim_volatile) return access_volatile(thread, begin, bytes, write);
    thread.cluster->memory().access(thread, write ? Effect::write : Effect::read, begin, bytes,
                                    how & tw_sim_unaligned ? 1 : bytes);
  });
}

void run_asm(void* frame, int statement, const char* text, va_list* operands) {
  serve(frame,
        [&](Thread& thread) { execute(thread.cluster->run().program.statement(statement, text), thread, operands); });
}

void builtin(void* frame, TwSimCall* call) {
  serve(frame, [&](Thread& thread) { run_builtin(thread, *call); });
}

void* shared(void* frame, int variable, const char* name, size_t bytes, size_t alignment) {
  void* address = nullptr;
  serve(frame,
        [&](Thread& thread) { address = thread.cluster->memory().variable(thread, variable, name, bytes, alignment); });
  return address;
}

std::string printed(const char* pattern, va_list* values) {
  va_list copy;
  va_copy(copy, *values);
  std::string text(std::max(std::vsnprintf(nullptr, 0, pattern, copy), 0), '\0');
  va_end(copy);
  std::vsnprintf(text.data(), text.size() + 1, pattern, *values);
  return text;
}

void print(void* frame, const char* pattern, va_list* values) {
  serve(frame, [&](Thread& thread) {
    const std::string& text = thread.cluster->last_printed = printed(pattern, values);
    if (!thread.cluster->run().prints) return;
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
  });
}

void fail_thread(void* frame, const char* pattern, va_list* values) {
  serve(frame, [&](Thread& thread) { fail(thread, printed(pattern, values)); });
}

}  // namespace

TwSimHost host_callbacks() { return {access, run_asm, builtin, shared, print, fail_thread}; }

}  // namespace tw::sim
