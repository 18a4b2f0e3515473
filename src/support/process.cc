#include "support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>

#include "support/error.h"
#include "support/files.h"
#include "support/interrupt.h"

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#endif

namespace tw {
namespace {

bool open_pipe(int (&ends)[2]) {
#ifdef __APPLE__
  return pipe(ends) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 && fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0;
#else
  return pipe2(ends, O_CLOEXEC) == 0;
#endif
}

// Gives an error number. The program leads a process group, so that whatever it starts can be stopped with it, and so
// that a terminal's Ctrl-C does not look like a failed compile.
int spawn(const std::vector<std::string>& command, int output, pid_t& child) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int failure = posix_spawn(&child, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return failure;
}

// A program that runs. One that has not been waited for is stopped, with all that it started.
class Child {
 public:
  explicit Child(const std::vector<std::string>& command) {
    int ends[2];
    if (!open_pipe(ends)) throw ToolchainError("cannot run {}: {}", command[0], std::strerror(errno));
    const int failure = spawn(command, ends[1], id_);
    close(ends[1]);
    output_ = ends[0];
    if (failure == 0) return;
    close(output_);
    throw ToolchainError("cannot run {}: {}", command[0], std::strerror(failure));
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    close(output_);
    if (id_ == 0) return;
    kill(-id_, SIGTERM);  // lets a compiler remove its temporary files
    for (int turn = 0; turn < 100 && !has_ended(); ++turn) usleep(2000);
    kill(-id_, SIGKILL);
    succeeds();
  }

  // Waits a moment for more output. False if there will be none.
  bool read_into(std::string& text) const {
    // A fork in another thread may hold the pipe open, so its end is not the only sign that the child is done.
    const bool ended = has_ended();
    pollfd waiting{.fd = output_, .events = POLLIN};
    if (poll(&waiting, 1, ended ? 0 : 50) <= 0) return !ended;
    char chunk[4096];
    const ssize_t count = read(output_, chunk, sizeof chunk);
    if (count > 0) text.append(chunk, count);
    return count != 0;
  }

  // Waits for the end.
  bool succeeds() {
    int status = 0;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
  }

 private:
  // Its status stays to be collected.
  bool has_ended() const {
    siginfo_t state{};
    return waitid(P_PID, id_, &state, WEXITED | WNOHANG | WNOWAIT) != 0 || state.si_pid == id_;
  }

  pid_t id_ = 0;
  int output_ = -1;
};

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return access(name.c_str(), X_OK) == 0 ? std::optional(name) : std::nullopt;
  for (const std::string& folder : split_path_list(environment("PATH"))) {
    std::string path = format("{}/{}", folder, name);
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return std::nullopt;
}

Finished run_program(const std::vector<std::string>& command, double timeout_seconds) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  Child child(command);
  Finished result;
  while (child.read_into(result.output)) {
    check_interrupt();
    if (timeout_seconds > 0 && std::chrono::duration<double>(Clock::now() - start).count() > timeout_seconds) {
      throw ToolchainError("the compiler timed out after {} seconds: {}", timeout_seconds, join(command, " "));
    }
  }
  result.succeeded = child.succeeds();
  return result;
}

}  // namespace tw
