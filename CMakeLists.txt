cmake_minimum_required(VERSION 3.20)
set(CMAKE_OSX_DEPLOYMENT_TARGET 14.0 CACHE STRING "The first macOS with Metal 3.1")
project(Tilewright LANGUAGES CXX)

option(TILEWRIGHT_PYTHON "Build the Python extension" ON)
option(TILEWRIGHT_TESTS "Build the C++ tests (needs GoogleTest)" OFF)
option(TILEWRIGHT_IN_TREE "Put the extension in python/tilelang, for use with PYTHONPATH" OFF)
set(TILEWRIGHT_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(warnings -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND warnings $<$<CONFIG:Release>:-Wno-array-bounds>)  # false alarms in std::string, at -O2
endif()
if(TILEWRIGHT_SANITIZE)
  add_compile_options(-fsanitize=${TILEWRIGHT_SANITIZE} -fno-sanitize-recover=all -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TILEWRIGHT_SANITIZE})
endif()

find_package(Threads REQUIRED)
include(cmake/embed.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER core_sources EXCLUDE REGEX "/src/bindings/[^/]*$")
if(APPLE)
  list(FILTER core_sources EXCLUDE REGEX "/src/sim/([^/]+/)?[^/]+$")  # see src/driver/no_simulator.cc
endif()
add_library(tilewright STATIC ${core_sources})
target_include_directories(tilewright PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>
                                             $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(tilewright SYSTEM PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/third_party/fmt/include>)
target_compile_options(tilewright PRIVATE ${warnings})
target_link_libraries(tilewright PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
if(NOT APPLE)
  target_link_options(tilewright PUBLIC LINKER:--build-id)  # the cache tells our builds apart by it
endif()
embed_text_files(tilewright)
if(SKBUILD OR TILEWRIGHT_SANITIZE)
  # Saves a quarter of the time. Other builds go without, since clang-tidy cannot read GCC's precompiled headers.
  target_precompile_headers(tilewright PRIVATE <algorithm> <array> <functional> <map> <memory> <optional> <span> <string>
                                               <unordered_map> <variant> <vector>)
else()
  include(cmake/package.cmake)
endif()
if(NOT TILEWRIGHT_SANITIZE)
  # Most tests spend their time in the simulator, so it is optimised in every other kind of build.
  file(GLOB_RECURSE simulator_sources src/sim/*.cc)
  set_source_files_properties(${simulator_sources} PROPERTIES COMPILE_OPTIONS -O2)
  # So is the code that runs on each launch. nanobind would optimise its part for size, or check the GIL on each
  # change of a reference count.
  set_source_files_properties(
    src/bindings/direct_calls.cc src/bindings/fork_gate.cc src/bindings/launcher.cc src/bindings/lookup.cc
    src/bindings/python_caller.cc src/bindings/torch_tensors.cc src/runtime/host_program.cc
    src/runtime/overlap_check.cc src/runtime/signature.cc PROPERTIES COMPILE_OPTIONS "-O2;-DNDEBUG")
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS src/bindings/*.cc)
if(TILEWRIGHT_PYTHON AND binding_sources)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS ${binding_sources})
  target_compile_options(_core PRIVATE ${warnings})
  target_link_libraries(_core PRIVATE tilewright)
  install(TARGETS _core LIBRARY DESTINATION tilelang)
  set(core_folder ${PROJECT_BINARY_DIR})
  if(TILEWRIGHT_IN_TREE)
    set(core_folder ${PROJECT_SOURCE_DIR}/python/tilelang)
  endif()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${core_folder})
  if(NOT TILEWRIGHT_SANITIZE)  # making the stub imports the module, which Python cannot do without the sanitizer
    nanobind_add_stub(_core_stub MODULE _core OUTPUT ${core_folder}/_core.pyi PYTHON_PATH ${core_folder} DEPENDS _core)
    install(FILES ${core_folder}/_core.pyi DESTINATION tilelang)
  endif()
endif()

file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cc)
if(TILEWRIGHT_TESTS AND test_sources)
  find_package(GTest REQUIRED)
  add_executable(tilewright_tests ${test_sources} tools/fuzz_parsers/properties.cc)
  target_include_directories(tilewright_tests PRIVATE tools)
  target_compile_options(tilewright_tests PRIVATE ${warnings})
  target_compile_definitions(tilewright_tests PRIVATE TILEWRIGHT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(tilewright_tests PRIVATE tilewright GTest::gtest_main)
endif()
