// A folder of results, shared by any number of processes.
//
// An entry is one file, named by the hash of its key, that holds a checksum and a list of byte strings, the first of
// which describes it. It appears by a rename, so nobody sees half of one, and whatever fails the checksum is a miss. No
// path is recorded, so the folder can be moved. No operation fails: a folder that cannot be read or written merely
// saves nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/function_ref.h"

namespace tw::toolchain {

using Fields = std::vector<std::string>;

// Different lists give different hashes.
std::string hash_fields(const Fields& fields);

class Cache {
 public:
  struct Entry {
    std::string key;
    int64_t bytes;
    int64_t last_used;  // nanoseconds since 1970
  };

  Cache(const std::string& folder, int64_t limit_bytes);

  std::optional<Fields> load(const std::string& key) const;
  // Says whether it was saved. Evicts the entries least recently used, if the limit asks for it.
  bool store(const std::string& key, const Fields& fields) const;
  // The stored fields if `usable` accepts them; else those from `make`, which are stored. Of all threads and processes
  // that want a key, one makes it while the others wait; if that one dies, the next takes over.
  Fields load_or_make(const std::string& key, FunctionRef<bool(const Fields&)> usable,
                      FunctionRef<Fields()> make) const;

  std::vector<Entry> entries() const;
  // Removes entries, oldest first, until those left take at most `bytes`. Gives what they take.
  int64_t shrink_to(int64_t bytes) const;

 private:
  std::string path(const std::string& key, const char* suffix) const { return folder_ + "/" + key + suffix; }
  void account(int64_t added_bytes) const;

  std::string folder_;
  int64_t limit_bytes_;
};

}  // namespace tw::toolchain
