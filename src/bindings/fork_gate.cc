#include "bindings/fork_gate.h"

#include <unistd.h>

#include <atomic>
#include <chrono>

namespace tw {
namespace {

constexpr std::chrono::seconds patience{30};
constexpr int poll_microseconds = 200;

int working = 0;               // threads behind the gate, except those that are forking
std::atomic<int> forking = 0;  // threads that have shut it
thread_local int depth = 0;  // this thread's holds; its own fork counts as one, so that other fork handlers get through

template <class Count>
void await_zero(const Count& count) {
  const auto give_up = std::chrono::steady_clock::now() + patience;
  while (count != 0 && std::chrono::steady_clock::now() < give_up) {
    const nb::gil_scoped_release unlocked;
    usleep(poll_microseconds);
  }
}

void pass_gate() {
  if (forking != 0) await_zero(forking);
  ++working;
}

void enter() {
  if (depth++ == 0) pass_gate();
}

void leave() {
  if (--depth == 0) --working;
}

// A callback may fork in the middle of a compile. Two that do must not wait for each other.
void before_fork() {
  if (depth++ > 0) --working;
  ++forking;
  await_zero(working);
}

void after_fork_in_parent() {
  --forking;
  if (--depth > 0) pass_gate();
}

void after_fork_in_child() {
  forking = 0;
  working = --depth > 0 ? 1 : 0;
}

struct ForkGate {};

}  // namespace

bool is_forking() { return forking != 0; }

ForksHeldOff::ForksHeldOff() { enter(); }
ForksHeldOff::~ForksHeldOff() { leave(); }

void bind_fork_gate(nb::module_& m) {
  nb::class_<ForkGate>(m, "ForkGate")
      .def(nb::init<>())
      .def("__enter__", [](ForkGate& /*gate*/) { enter(); })
      .def(
          "__exit__", [](ForkGate& /*gate*/, const nb::args& /*error*/) { leave(); },
          nb::sig("def __exit__(self, *error: object) -> None"))
      .def_prop_ro("is_shut", [](ForkGate& /*gate*/) { return is_forking(); })
      .def_static("before_fork", before_fork)
      .def_static("after_fork_in_parent", after_fork_in_parent)
      .def_static("after_fork_in_child", after_fork_in_child);
}

}  // namespace tw
