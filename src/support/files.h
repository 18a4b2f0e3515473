// Whole files, folders and the environment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

// The variable's value; empty if it is not set.
std::string environment(const char* name);

// The folders of a list such as $PATH.
std::vector<std::string> split_path_list(std::string_view list);
// Absolute, with no links; nothing if there is no such file.
std::optional<std::string> real_path(const std::string& path);

// The parts of a path before and after its last slash.
std::string parent_folder(const std::string& path);
std::string file_name(const std::string& path);

struct FileStatus {
  int64_t bytes = 0;
  int64_t modified_nanoseconds = 0;  // since 1970
};
// Nothing unless `path` leads to a regular file.
std::optional<FileStatus> file_status(const std::string& path);
// The names in a folder; none if it cannot be read.
std::vector<std::string> list_folder(const std::string& path);
// Makes the folder and those above it, as far as that is possible.
void make_folders(const std::string& path);

bool is_readable(const std::string& path);
std::optional<std::string> read_file(const std::string& path);
// A ToolchainError with the system's reason if any byte could not be written.
void write_file(const std::string& path, std::string_view bytes);

// A new, private folder under $TILELANG_TMP_DIR or the system's place for such. It is removed with this object, unless
// TILELANG_CLEANUP_TEMP_FILES is 0. One that a killed process left behind goes a day later, when another process
// makes its first.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string file(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
  bool is_kept_;
};

}  // namespace tw
