// Memory on whichever kind of device a call runs on.
#pragma once

#include <cstddef>

#include "runtime/dlpack.h"

namespace tw::runtime {

// On a GPU, both are in the order of `stream`.
void* allocate_on(dlpack::Device device, size_t bytes, void* stream);
void release_on(dlpack::Device device, void* memory, void* stream);

// The index of this thread's device of that type.
int current_device_of(dlpack::DeviceType type);

// Where a GPU sees this memory of the host; null unless it is pinned and mapped.
void* mapped_address(dlpack::Device device, void* memory);

// Whether work on this stream of a GPU goes into a graph.
bool is_capturing(dlpack::Device device, void* stream);

// The end of the work that a GPU's stream has been given so far.
class StreamEvent {
 public:
  StreamEvent(dlpack::Device device, void* stream);
  StreamEvent(const StreamEvent&) = delete;
  StreamEvent& operator=(const StreamEvent&) = delete;
  ~StreamEvent();

  // Also true if the work has failed.
  bool has_passed() const;
  // From now on, nothing that this thread asks of the driver spoils a graph that another thread is capturing.
  void leave_captures_alone() const;

 private:
  dlpack::Device device_;
  void* handle_ = nullptr;
};

}  // namespace tw::runtime
