#include "support/files.h"

#include <fcntl.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <filesystem>

#include "support/error.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view disposable_prefix = "tilewright-tmp-";
constexpr time_t abandoned_after_seconds = time_t{24} * 60 * 60;

void remove_tree(const std::string& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

// Only this user's own folders are removed, and links are not followed.
void remove_abandoned(const std::string& parent) {
  for (const std::string& name : list_folder(parent)) {
    if (!name.starts_with(disposable_prefix)) continue;
    const std::string path = format("{}/{}", parent, name);
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) continue;
    if (std::time(nullptr) - status.st_mtime > abandoned_after_seconds) remove_tree(path);
  }
}

bool is_switched_off(const char* name) {
  const std::string value = environment(name);
  const auto is = [&](const char* word) { return strcasecmp(value.c_str(), word) == 0; };
  return !is("") && !is("1") && !is("true") && !is("yes") && !is("on");
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> split_path_list(std::string_view list) {
  std::vector<std::string> folders;
  for (size_t begin = 0; begin < list.size();) {
    const size_t end = std::min(list.find(':', begin), list.size());
    if (end > begin) folders.emplace_back(list.substr(begin, end - begin));
    begin = end + 1;
  }
  return folders;
}

std::optional<std::string> real_path(const std::string& path) {
  std::error_code error;
  const fs::path resolved = fs::canonical(path, error);
  return error ? std::nullopt : std::optional(resolved.string());
}

std::string parent_folder(const std::string& path) { return fs::path(path).parent_path(); }

std::string file_name(const std::string& path) { return fs::path(path).filename(); }

std::optional<FileStatus> file_status(const std::string& path) {
  std::error_code no_size, no_time;
  const uintmax_t bytes = fs::file_size(path, no_size);
  const fs::file_time_type modified = fs::last_write_time(path, no_time);
  if (no_size || no_time) return std::nullopt;
  const std::chrono::nanoseconds since_1970 = std::chrono::file_clock::to_sys(modified).time_since_epoch();
  return FileStatus{static_cast<int64_t>(bytes), since_1970.count()};
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  return names;
}

void make_folders(const std::string& path) {
  std::error_code ignored;
  fs::create_directories(path, ignored);
}

bool is_readable(const std::string& path) { return access(path.c_str(), R_OK) == 0; }

std::optional<std::string> read_file(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  std::string bytes;
  char chunk[1 << 14];
  ssize_t count = 0;
  while ((count = read(file, chunk, sizeof chunk)) > 0 || (count < 0 && errno == EINTR)) {
    if (count > 0) bytes.append(chunk, count);
  }
  close(file);
  if (count < 0) return std::nullopt;
  return bytes;
}

void write_file(const std::string& path, std::string_view bytes) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  int failure = file < 0 ? errno : 0;
  while (failure == 0 && !bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count >= 0) bytes.remove_prefix(count);
    if (count < 0 && errno != EINTR) failure = errno;
  }
  if (file >= 0 && close(file) != 0 && failure == 0) failure = errno;
  if (failure != 0) throw ToolchainError("cannot write {}: {}", path, std::strerror(failure));
}

TemporaryFolder::TemporaryFolder() : is_kept_(is_switched_off("TILELANG_CLEANUP_TEMP_FILES")) {
  static std::atomic<bool> has_swept = false;
  const std::string chosen = environment("TILELANG_TMP_DIR");
  if (!chosen.empty()) make_folders(chosen);
  for (const std::string& parent : {chosen, environment("TMPDIR"), std::string("/tmp"), std::string("/dev/shm")}) {
    path_ = format("{}/{}XXXXXX", parent, is_kept_ ? "tilewright-" : disposable_prefix);
    if (parent.empty() || mkdtemp(path_.data()) == nullptr) continue;
    if (!has_swept.exchange(true)) remove_abandoned(parent);
    return;
  }
  throw ToolchainError("cannot make a temporary folder: {}\nhint: set TILELANG_TMP_DIR to a folder that can be written",
                       std::strerror(errno));
}

TemporaryFolder::~TemporaryFolder() {
  if (!is_kept_) remove_tree(path_);
}

}  // namespace tw
