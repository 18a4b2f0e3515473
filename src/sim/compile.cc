// Compiles a kernel's source for the host: preprocess it behind our prelude, translate what macros cannot, and build it
// with a call before every load and store. The sanitizers insert those calls; their run-time libraries are not linked.
#include <algorithm>

#include "sim/prelude.h"
#include "sim/program.h"
#include "sim/simulator.h"
#include "sim/translate.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "toolchain/host_compiler.h"

namespace tw::sim {
namespace {

std::vector<std::string> preprocessor_flags(const std::vector<std::string>& nvcc_flags) {
  constexpr std::pair<std::string_view, std::string_view> spellings[] = {{"--define-macro", "-D"},
                                                                         {"--undefine-macro", "-U"},
                                                                         {"--include-path", "-I"},
                                                                         {"--pre-include", "-include"},
                                                                         {"-include", "-include"},
                                                                         {"-isystem", "-I"},
                                                                         {"-D", "-D"},
                                                                         {"-U", "-U"},
                                                                         {"-I", "-I"}};
  std::vector<std::string> flags;
  for (size_t i = 0; i < nvcc_flags.size(); ++i) {
    const std::string& flag = nvcc_flags[i];
    const auto* known = std::ranges::find_if(spellings, [&](const auto& row) { return flag.starts_with(row.first); });
    if (known == std::end(spellings)) continue;
    std::string value = flag.substr(known->first.size());
    if (value.empty() && i + 1 < nvcc_flags.size()) value = nvcc_flags[++i];
    flags.emplace_back(known->second);
    flags.push_back(value.starts_with('=') ? value.substr(1) : value);
  }
  return flags;
}

std::string language_standard(const std::vector<std::string>& nvcc_flags) {
  const auto asks_for_20 = [](const std::string& flag) { return flag.ends_with("c++20"); };
  return std::ranges::any_of(nvcc_flags, asks_for_20) ? "-std=c++20" : "-std=c++17";
}

std::string preprocess(const std::string& source, const Settings& settings, const Arch& arch,
                       const toolchain::HostCompiler& compiler) {
  const TemporaryFolder folder;
  const bool includes = source.find("include") != std::string::npos || !preprocessor_flags(settings.flags).empty();
  if (includes) write_headers(arch, folder);
  write_file(folder.file(prelude_file), prelude(arch, source, includes));
  write_file(folder.file("input"), format("#line 1 \"{}\"\n{}\n", arch.dialect->source_file, prepare(source)));

  std::vector<std::string> command = {compiler.path,
                                      "-E",
                                      "-w",
                                      "-x",
                                      "c++",
                                      language_standard(settings.flags),
                                      "-I",
                                      folder.file(""),
                                      "-include",
                                      folder.file(prelude_file),
                                      folder.file("input"),
                                      "-o",
                                      folder.file("output")};
  for (const std::string& flag : preprocessor_flags(settings.flags)) command.push_back(flag);
  if (arch.is(Language::metal)) command.emplace_back("-nostdinc");
  const Finished run = run_program(command);
  if (!run.succeeded) throw ToolchainError("the simulator could not preprocess the kernel:\n{}", run.output);
  return read_file(folder.file("output")).value_or("");
}

// Without optimisation every access stays as it was written, every call keeps its frame, and the build is quickest.
std::vector<std::string> build_flags(const toolchain::HostCompiler& compiler, std::string_view preprocessed) {
  std::vector<std::string> flags = {"-O0",
                                    "-g1",
                                    "-gz=none",
                                    "-w",
                                    "-fwrapv",
                                    "-fsigned-char",
                                    "-fno-strict-aliasing",
                                    "-fno-exceptions",
                                    "-fno-rtti",
                                    "-fno-threadsafe-statics",
                                    "-fno-omit-frame-pointer",
                                    "-fno-stack-protector",
                                    "-fno-asynchronous-unwind-tables",
                                    "-fvisibility=hidden",
                                    "-ffp-contract=off",
                                    "-fsanitize=thread",
                                    "-nostdlib",
                                    "-Wl,-Bsymbolic",
                                    "-lgcc"};
  const auto add = [&](std::initializer_list<const char*> more) {
    flags.insert(flags.end(), more.begin(), more.end());
  };
  if (compiler.is_clang) {
    add({"-mllvm", "-tsan-instrument-func-entry-exit=0", "-mllvm", "-tsan-distinguish-volatile=1", "-mllvm",
         "-tsan-instrument-read-before-write=1", "-fsanitize=array-bounds,integer-divide-by-zero",
         "-fno-sanitize-link-runtime", "-Wno-c++11-narrowing"});
  } else {
    // GCC does not instrument a struct that a call takes or returns in place; with its copies kept, it does.
    add({"-fno-elide-constructors", "--param=tsan-instrument-func-entry-exit=0", "--param=tsan-distinguish-volatile=1",
         "-fsanitize=bounds,integer-divide-by-zero", "-fstack-reuse=none", "-Wno-narrowing"});
  }
  // A local variable that nothing wrote then holds the same absurd value in every run.
  if (preprocessed.find("tw_sim_can_fill_locals") != std::string_view::npos) add({"-ftrivial-auto-var-init=pattern"});
  return flags;
}

}  // namespace

std::string compile(const std::string& source, const std::vector<std::string>& kernel_names, const Settings& settings) {
  const toolchain::HostCompiler compiler = toolchain::host_compiler();
  const Arch arch = Arch::parse(settings.arch);
  const std::string preprocessed = preprocess(source, settings, arch, compiler);
  std::vector<std::string> flags = build_flags(compiler, preprocessed);
  flags.push_back(language_standard(settings.flags));
  return pack_binary(toolchain::compile_shared_library(translate(preprocessed, arch, kernel_names), flags), source);
}

}  // namespace tw::sim
