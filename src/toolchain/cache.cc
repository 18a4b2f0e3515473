#include "toolchain/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <ctime>

#include "support/error.h"
#include "support/files.h"
#include "support/interrupt.h"
#include "support/sha256.h"

namespace tw::toolchain {
namespace {

constexpr const char* entry_suffix = ".entry";
constexpr size_t hash_digits = 64;
constexpr int poll_microseconds = 5000;
constexpr int patience_seconds = 120;  // with a holder of a lock that is stopped, not dead

std::string pack(const Fields& fields) {
  std::string bytes;
  for (const std::string& field : fields) bytes.append(text_of(field.size())).append("\n").append(field);
  return bytes;
}

std::optional<Fields> unpack(std::string_view bytes) {
  Fields fields;
  while (!bytes.empty()) {
    size_t size = 0;
    const size_t start = std::from_chars(bytes.data(), bytes.data() + bytes.size(), size).ptr - bytes.data() + 1;
    if (start > bytes.size() || size > bytes.size() - start) return std::nullopt;
    fields.emplace_back(bytes.substr(start, size));
    bytes.remove_prefix(start + size);
  }
  return fields;
}

// The system releases the lock when its process dies.
class FileLock {
 public:
  explicit FileLock(const std::string& path) : file_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {}
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() {
    if (file_ < 0) return;
    flock(file_, LOCK_UN);  // closing would not do, if a forked child shares the descriptor
    close(file_);
  }

  // Waits for the lock. Where there is none to be had, the caller goes on without: at worst, work is done twice.
  void acquire(int seconds) const {
    const time_t give_up = time(nullptr) + seconds;
    while (file_ >= 0 && flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && time(nullptr) <= give_up) {
      check_interrupt();
      usleep(poll_microseconds);
    }
  }
  int file() const { return file_; }

 private:
  int file_;
};

}  // namespace

std::string hash_fields(const Fields& fields) { return sha256(pack(fields)); }

// The folder's name is the version of the format.
Cache::Cache(const std::string& folder, int64_t limit_bytes)
    : folder_(folder + "/tilewright-1"), limit_bytes_(limit_bytes) {}

std::optional<Fields> Cache::load(const std::string& key) const {
  const std::string file = path(key, entry_suffix);
  const std::string bytes = read_file(file).value_or("");
  if (bytes.size() < hash_digits) return std::nullopt;
  const std::string_view body = std::string_view(bytes).substr(hash_digits);
  if (!bytes.starts_with(sha256(body)) || !body.starts_with(key)) return std::nullopt;
  utimensat(AT_FDCWD, file.c_str(), nullptr, 0);
  return unpack(body.substr(key.size()));
}

bool Cache::store(const std::string& key, const Fields& fields) const {
  static std::atomic<int> drafts = 0;
  const std::string body = key + pack(fields);
  const std::string draft = path(format("{}.{}-{}", key, getpid(), drafts++), ".draft");
  make_folders(folder_);
  bool saved = false;
  try {
    write_file(draft, sha256(body) + body);
    saved = std::rename(draft.c_str(), path(key, entry_suffix).c_str()) == 0;
  } catch (const ToolchainError&) {
    saved = false;
  }
  if (saved) {
    account(static_cast<int64_t>(hash_digits + body.size()));
  } else {
    unlink(draft.c_str());
  }
  return saved;
}

Fields Cache::load_or_make(const std::string& key, FunctionRef<bool(const Fields&)> usable,
                           FunctionRef<Fields()> make) const {
  if (std::optional<Fields> found = load(key); found && usable(*found)) return std::move(*found);
  make_folders(folder_);
  const std::string lock_path = path(key, ".lock");
  const FileLock lock(lock_path);
  lock.acquire(patience_seconds);
  // Whoever comes after the lock's file is gone finds the entry, or like those still waiting has to try for itself.
  struct Removal {
    const std::string& path;
    ~Removal() { unlink(path.c_str()); }
  } const removal{lock_path};
  if (std::optional<Fields> found = load(key); found && usable(*found)) return std::move(*found);
  Fields fields = make();
  store(key, fields);
  return fields;
}

std::vector<Cache::Entry> Cache::entries() const {
  std::vector<Entry> result;
  for (const std::string& name : list_folder(folder_)) {
    if (!name.ends_with(entry_suffix)) continue;
    if (const std::optional<FileStatus> file = file_status(path(name, ""))) {
      result.push_back({name.substr(0, name.rfind('.')), file->bytes, file->modified_nanoseconds});
    }
  }
  std::ranges::sort(result, {}, &Entry::last_used);
  return result;
}

int64_t Cache::shrink_to(int64_t bytes) const {
  const time_t abandoned = time(nullptr) - (bytes == 0 ? 0 : 3600);  // what killed processes left behind
  for (const std::string& name : list_folder(folder_)) {
    if (!name.ends_with(".draft") && !name.ends_with(".lock")) continue;
    const std::optional<FileStatus> file = file_status(path(name, ""));
    if (file && file->modified_nanoseconds / 1'000'000'000 <= abandoned) unlink(path(name, "").c_str());
  }
  const std::vector<Entry> all = entries();
  int64_t total = 0;
  for (const Entry& entry : all) total += entry.bytes;
  for (const Entry& entry : all) {
    if ((total > bytes || bytes == 0) && unlink(path(entry.key, entry_suffix).c_str()) == 0) total -= entry.bytes;
  }
  return total;
}

// A running total spares each store a look at every file. It may run high, which only brings the next count forward.
void Cache::account(int64_t added_bytes) const {
  const FileLock lock(path("usage", ""));
  lock.acquire(1);
  int64_t stored[2] = {};  // the total, and its complement as a check
  const bool is_known = pread(lock.file(), stored, sizeof stored, 0) == sizeof stored && stored[0] == ~stored[1];
  int64_t total = is_known ? stored[0] + added_bytes : shrink_to(INT64_MAX);
  if (total > limit_bytes_) total = shrink_to(limit_bytes_ - limit_bytes_ / 5);
  const int64_t updated[2] = {total, ~total};
  if (pwrite(lock.file(), updated, sizeof updated, 0) != sizeof updated) unlink(path("usage", "").c_str());
}

}  // namespace tw::toolchain
