// Runs another program. No shell is involved, so arguments stay text.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tw {

// `name` itself if it has a slash and can be run; else the first match on $PATH.
std::optional<std::string> find_program(const std::string& name);

struct Finished {
  bool succeeded = false;
  std::string output;  // both streams
};

// A ToolchainError if the program cannot start, or runs past `timeout_seconds` (0: no limit).
Finished run_program(const std::vector<std::string>& command, double timeout_seconds = 0);

}  // namespace tw
