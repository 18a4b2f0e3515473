# Sourced by the other scripts, from the root of the checkout. Everything goes in .venv and build, except system packages.

# need_system COMMAND-OR-FILE:PACKAGE... installs the Debian packages whose command or file is missing.
need_system() {
  local pair missing=() sudo=()
  for pair in "$@"; do
    command -v "${pair%:*}" >/dev/null || [ -e "${pair%:*}" ] || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "Please install ${missing[*]}, or your system's equivalents." >&2
    return 1
  fi
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
}

# need_hip installs what compiles and disassembles code for AMD GPUs, and HIP's headers.
need_hip() {
  need_system clang-19:clang-19 ld.lld-19:lld-19 llvm-objdump-19:llvm-19 /usr/include/hip/hip_runtime_api.h:libamdhip64-dev
  # The device libraries have another package and folder after Debian 12.
  local newer=/usr/lib/llvm-17/lib/clang/17/amdgcn/bitcode/ocml.bc
  [ -e $newer ] || need_system "/usr/lib/$(uname -m)-linux-gnu/amdgcn/bitcode/ocml.bc:rocm-device-libs" ||
    need_system $newer:rocm-device-libs-17
}

# need_older_nvrtc installs NVRTC 12.8, which PyTorch's builds for CUDA 12 bring, apart from the environment's own.
older_nvrtc=$PWD/build/nvrtc-12.8/nvidia/cuda_nvrtc/lib/libnvrtc.so.12
need_older_nvrtc() {
  [ -e "$older_nvrtc" ] || pip install -q --no-deps --target build/nvrtc-12.8 nvidia-cuda-nvrtc-cu12==12.8.93
}

enter_environment() {
  need_system c++:g++
  if [ ! -x .venv/bin/pip ]; then
    python3 -c "import ensurepip" 2>/dev/null || need_system /no/such/file:python3-venv
    python3 -m venv .venv
  fi
  # shellcheck disable=SC1091
  source .venv/bin/activate
}

# install_package [EXTRAS]: the Python files in place, with their dependencies and the tools that build the rest.
install_package() {
  pip install -q cmake ninja "nanobind>=2.4" -e ".${1:-}" --config-settings=wheel.cmake=false
}

# build [CMAKE-OPTION...]: the C++ core, into python/tilelang. Only what changed is rebuilt.
build() {
  cmake -S . -B build/local -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Local -DCMAKE_CXX_FLAGS_LOCAL=-O1 \
    -DTILEWRIGHT_IN_TREE=ON -DPython_EXECUTABLE="$PWD/.venv/bin/python" "$@"
  cmake --build build/local --parallel "$(getconf _NPROCESSORS_ONLN)" -- --quiet
}

# build_with_clang SOURCE-FOLDER BUILD-FOLDER [CMAKE-OPTION...]: for libFuzzer and the sanitizers, with $JOBS processes.
build_with_clang() {
  need_system c++:g++ clang++-19:clang-19 /usr/lib/llvm-19/lib/clang/19/lib/linux:libclang-rt-19-dev cmake:cmake \
    ninja:ninja-build llvm-symbolizer-19:llvm-19
  # GCC 12's own headers use something that they deprecate.
  cmake -S "$1" -B "$2" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-19 \
    -DCMAKE_CXX_FLAGS=-Wno-deprecated-declarations "${@:3}"
  cmake --build "$2" --parallel "${JOBS:-$(getconf _NPROCESSORS_ONLN)}" -- --quiet
}
