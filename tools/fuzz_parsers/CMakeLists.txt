# The parsers alone, under libFuzzer, ASan and UBSan. Needs clang; scripts/fuzz-parsers builds and runs it.
cmake_minimum_required(VERSION 3.20)
project(FuzzParsers LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(src ${PROJECT_SOURCE_DIR}/../../src)
file(GLOB sources CONFIGURE_DEPENDS ${src}/support/*.cc ${src}/ir/*.cc)
foreach(name target/target driver/stored_lowering runtime/element_types runtime/formula runtime/host_plan
             runtime/signature toolchain/cache)
  list(APPEND sources ${src}/${name}.cc)
endforeach()

add_executable(fuzz_parsers main.cc properties.cc ${sources})
target_include_directories(fuzz_parsers PRIVATE ${src} ${src}/../third_party/fmt/include)
target_precompile_headers(fuzz_parsers PRIVATE <algorithm> <memory> <optional> <string> <unordered_map> <variant> <vector>)
target_compile_definitions(fuzz_parsers PRIVATE _GLIBCXX_ASSERTIONS)
set(checks -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz_parsers PRIVATE -O1 -g1 ${checks})
target_link_options(fuzz_parsers PRIVATE ${checks})
