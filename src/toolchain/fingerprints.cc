#include "toolchain/fingerprints.h"

#include <dlfcn.h>
#ifdef __APPLE__
#include <mach-o/loader.h>
#include <sys/sysctl.h>
#else
#include <link.h>
#include <sys/auxv.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <set>

#include "support/files.h"
#include "support/format.h"
#include "support/sha256.h"
#include "toolchain/cache.h"

namespace tw::toolchain {
namespace {

#ifdef __APPLE__
// The linker's UUID, from the load commands of the object.
std::string build_id(const Dl_info& object) {
  const auto* header = static_cast<const mach_header_64*>(object.dli_fbase);
  const char* at = reinterpret_cast<const char*>(header + 1);
  for (uint32_t i = 0; i < header->ncmds; ++i) {
    const auto* command = reinterpret_cast<const uuid_command*>(at);
    if (command->cmd == LC_UUID) return {std::begin(command->uuid), std::end(command->uuid)};
    at += command->cmdsize;
  }
  return "";
}
#else
// The linker's build id, from the notes of the object that holds this function.
int read_build_id(dl_phdr_info* object, size_t /*size*/, void* result) {
  const auto here = reinterpret_cast<uintptr_t>(&read_build_id) - object->dlpi_addr;
  const ElfW(Phdr)* begin = object->dlpi_phdr, *end = begin + object->dlpi_phnum;
  const auto holds_us = [&](const ElfW(Phdr) & part) {
    return part.p_type == PT_LOAD && here - part.p_vaddr < part.p_memsz;
  };
  if (std::none_of(begin, end, holds_us)) return 0;
  for (const ElfW(Phdr)* part = begin; part != end; ++part) {
    const char* notes = reinterpret_cast<const char*>(object->dlpi_addr + part->p_vaddr);
    const size_t padding = std::max<size_t>(part->p_align, 4) - 1;
    for (size_t at = 0; part->p_type == PT_NOTE && at + sizeof(ElfW(Nhdr)) <= part->p_memsz;) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
      const size_t body = (at + sizeof *note + note->n_namesz + padding) & ~padding;
      if (note->n_type == NT_GNU_BUILD_ID) static_cast<std::string*>(result)->assign(notes + body, note->n_descsz);
      at = (body + note->n_descsz + padding) & ~padding;
    }
  }
  return 1;
}

std::string build_id(const Dl_info& /*object*/) {
  std::string id;
  dl_iterate_phdr(read_build_id, &id);
  return id;
}
#endif

std::string identify_build() {
  Dl_info object{};
  dladdr(reinterpret_cast<void*>(&identify_build), &object);
  if (const std::string id = build_id(object); !id.empty()) return sha256(id);
  return sha256(read_file(object.dli_fname).value_or(read_file("/proc/self/exe").value_or("")));
}

std::string identify_processor() {
#if defined(__x86_64__)
  std::string text;
  constexpr unsigned leaves[][2] = {{0, 0}, {1, 0}, {7, 0}, {7, 1}, {0x80000001, 0}};
  for (const auto& [leaf, subleaf] : leaves) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d);
    text += format("{} {} {} {} ", a, leaf == 1 ? 0 : b, c, d);  // that word holds the number of this core
  }
  return text;
#elif defined(__APPLE__)
  char name[256] = {};
  size_t size = sizeof name - 1;
  sysctlbyname("machdep.cpu.brand_string", name, &size, nullptr, 0);
  return name;
#else
  return format("{} {}", getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
#endif
}

class HeaderScan {
 public:
  explicit HeaderScan(const std::vector<std::string>& flags) {
    std::vector<std::string> forced;
    const std::pair<std::string_view, std::vector<std::string>*> options[] = {
        {"-I", &folders_},         {"-isystem", &folders_},       {"-iquote", &folders_},
        {"-idirafter", &folders_}, {"--include-path", &folders_}, {"-include", &forced},
        {"--pre-include", &forced}};
    for (size_t i = 0; i < flags.size(); ++i) {
      for (const auto& [option, values] : options) {
        if (!flags[i].starts_with(option)) continue;
        const std::string rest = flags[i].substr(option.size());
        values->push_back(rest.empty() && i + 1 < flags.size() ? flags[i + 1] : rest.substr(rest.starts_with('=')));
      }
    }
    for (const char* name : {"CPATH", "CPLUS_INCLUDE_PATH"}) {
      for (const std::string& folder : split_path_list(environment(name))) folders_.push_back(folder);
    }
    for (const std::string& name : forced) visit(name, ".");
  }

  void scan(std::string_view text, const std::string& folder) {
    for (size_t at = text.find('#'); at != std::string_view::npos; at = text.find('#', at + 1)) {
      const size_t before = at == 0 ? std::string_view::npos : text.find_last_not_of(" \t", at - 1);
      if (before != std::string_view::npos && text[before] != '\n') continue;
      const std::string_view line = text.substr(at + 1, text.find('\n', at) - at - 1);
      if (!line.substr(std::min(line.find_first_not_of(" \t"), line.size())).starts_with("include")) continue;
      const size_t open = line.find_first_of("<\""), close = line.find_first_of(">\"", open + 1);
      if (open == std::string_view::npos || close == std::string_view::npos) {
        is_complete = false;
      } else {
        visit(std::string(line.substr(open + 1, close - open - 1)), folder);
      }
    }
  }

  Fields found;  // names and hashes
  bool is_complete = true;

 private:
  // Takes every file that the name might mean.
  void visit(const std::string& name, const std::string& beside) {
    if (name.starts_with('/')) return visit_file(name, name);
    visit_file(name, beside + "/" + name);
    for (const std::string& folder : folders_) visit_file(name, format("{}/{}", folder, name));
  }

  void visit_file(const std::string& name, const std::string& path) {
    const std::optional<std::string> real = real_path(path);
    if (!real || !seen_.insert(*real).second) return;
    const std::string text = read_file(*real).value_or("");
    found.push_back(name);
    found.push_back(sha256(text));
    scan(text, parent_folder(path));
  }

  std::vector<std::string> folders_;
  std::set<std::string> seen_;
};

}  // namespace

const std::string& build_fingerprint() {
  static const std::string fingerprint = identify_build();
  return fingerprint;
}

const std::string& processor_fingerprint() {
  static const std::string fingerprint = identify_processor();
  return fingerprint;
}

std::string file_fingerprint(const std::string& path) {
  const std::optional<FileStatus> status = file_status(path);
  return status ? format("{} {}", file_name(real_path(path).value_or(path)), status->bytes) : "";
}

std::optional<std::string> headers_fingerprint(std::string_view source, const std::vector<std::string>& flags) {
  HeaderScan headers(flags);
  headers.scan(source, ".");
  return headers.is_complete ? std::optional(hash_fields(headers.found)) : std::nullopt;
}

}  // namespace tw::toolchain
