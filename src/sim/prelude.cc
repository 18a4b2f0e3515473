#include "sim/prelude.h"

#include <algorithm>
#include <array>

#include "sim/access_hooks.h"
#include "support/format.h"

namespace tw::sim {
namespace {

constexpr std::string_view abi =
#include "sim/embedded/abi.h.inc"
    ;
constexpr std::string_view hooks =
#include "sim/embedded/hooks.h.inc"
    ;
constexpr std::string_view common =
#include "sim/embedded/common.h.inc"
    ;
constexpr std::string_view cuda =
#include "sim/embedded/builtins.h.inc"
    ;
constexpr std::string_view math =
#include "sim/embedded/math.h.inc"
    ;
constexpr std::string_view narrow_floats =
#include "sim/embedded/narrow_floats.h.inc"
    ;
constexpr std::string_view c_library =
#include "sim/embedded/runtime.h.inc"
    ;
constexpr std::string_view lockstep =
#include "sim/embedded/lockstep.h.inc"
    ;
constexpr std::string_view hip =
#include "sim/embedded/hip.h.inc"
    ;

constexpr std::string_view metal_types =
#include "sim/embedded/metal_types.h.inc"
    ;
constexpr std::string_view metal_math =
#include "sim/embedded/metal_math.h.inc"
    ;
constexpr std::string_view metal_threads =
#include "sim/embedded/metal_threads.h.inc"
    ;

// What stands in for the vendors' headers, and for those of the host that would clash with the prelude.
struct Header {
  Language language;
  std::string_view names;
  std::string_view text;
};
constexpr std::string_view c_headers =
    "math.h cmath stdio.h cstdio stdlib.h cstdlib string.h cstring assert.h cassert stdint.h cstdint";
constexpr Header headers[] = {
    {Language::cuda, "cuda_fp16.h cuda_bf16.h cuda_fp8.h", narrow_floats},
    {Language::cuda,
     "cuda.h cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h vector_types.h vector_functions.h "
     "math_constants.h cuda/std/cstdint cuda/std/cstddef cuda/std/cmath",
     c_library},
    {Language::cuda, c_headers, c_library},
    {Language::cuda, "cuda/std/type_traits cuda/std/limits cuda/std/utility",
     "#include <limits>\n#include <type_traits>\n#include <utility>\n#include <cuda_runtime.h>\n"},
    {Language::hip, "hip/hip_fp16.h hip/hip_bf16.h", narrow_floats},
    {Language::hip, "hip/hip_runtime.h hip/hip_runtime_api.h hip/hip_vector_types.h", c_library},
    {Language::hip, c_headers, c_library},
    {Language::metal, "metal_stdlib metal_compute metal_simdgroup metal_simdgroup_matrix metal_atomic",
     "#include <metal_math>\n#include <tw_sim_threads>\n"},
    {Language::metal, "metal_integer metal_common metal_relational metal_limits metal_type_traits",
     "#include <metal_math>\n"},
    {Language::metal, "metal_math", metal_math},
    {Language::metal, "tw_sim_threads", metal_threads},
};

}  // namespace

std::string prelude(const Arch& arch, std::string_view source, bool includes) {
  std::string text = format("{}{}{}", native_access_hooks().empty() ? "" : "#define TW_SIM_NATIVE_HOOKS\n", abi, hooks);
  if (arch.is(Language::metal)) return text + format("{}{}", lockstep, metal_types);
  // Most kernels use none of the intrinsics that come in large families, so those are parsed only on a sign of need.
  const auto has = [&](std::string_view part) { return source.find(part) != std::string_view::npos; };
  if (includes || std::ranges::any_of(std::array{"##", "_rn", "_rz", "_rd", "_ru", "_rt", "__v", "__fns"}, has))
    text += "#define TW_SIM_RARE_NAMES\n";
  if (arch.is(Language::hip))
    return text + format("#define __{}__ 1\n{}{}{}{}", arch.name, common, math, lockstep, hip);
  text += format("#define __CUDA_ARCH__ {}0\n", arch.number);
  if (arch.specific)
    text +=
        format("#define __CUDA_ARCH_FEAT_SM{}_ALL 1\n#define __CUDA_ARCH_SPECIFIC__ {}0\n", arch.number, arch.number);
  if (arch.family && arch.number >= 100) text += format("#define __CUDA_ARCH_FAMILY_SPECIFIC__ {}0\n", arch.number);
  return text + format("{}{}{}", common, cuda, math);
}

void write_headers(const Arch& arch, const TemporaryFolder& folder) {
  for (const Header& header : headers)
    for (size_t at = 0; arch.is(header.language) && at < header.names.size();) {
      const std::string_view name = header.names.substr(at, header.names.find(' ', at) - at);
      const std::string path = folder.file(name);
      make_folders(parent_folder(path));
      write_file(path, format("#line 1 \"{}/{}\"\n{}", prelude_file, name, header.text));
      at += name.size() + 1;
    }
}

bool is_stand_in(std::string_view file) { return file.find(prelude_file) != std::string_view::npos; }

}  // namespace tw::sim
