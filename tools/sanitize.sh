#!/usr/bin/env bash
# Builds the extension under ASan and UBSan in an environment of its own, and runs pytest there.
# With no arguments for pytest, it only builds. FRAMEWORKS names an environment whose packages come
# before those of .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

environment=build/sanitized
site='import sysconfig; print(sysconfig.get_path("purelib"))'
packages=$(.venv/bin/python -c "import numpy; print(numpy.__path__[0].rpartition('/')[0])")
.venv/bin/python -m venv --without-pip $environment
own_packages=$($environment/bin/python -c "$site")
frameworks=$("${FRAMEWORKS:-.venv}/bin/python" -c "$site")
printf '%s\n' "$frameworks" "$packages" > "$own_packages/development.pth"
ln -sfn "$frameworks/nvidia" "$own_packages/nvidia" # NVRTC is looked for only here.

$environment/bin/python -m pip install --quiet --no-build-isolation --no-deps --ignore-installed \
  -Cbuild-dir=$environment/objects -Ccmake.build-type=Debug -Cinstall.strip=false \
  -Ccmake.define.CMAKE_CXX_FLAGS_DEBUG="-g1 -fsanitize=address,undefined -fno-sanitize-recover=all" \
  -e .

fork_safety=$PWD/$environment/fork_safe_asan.so
c++ -std=c++17 -O1 -fno-omit-frame-pointer -shared -fPIC tools/fork_safe_asan.cpp -o "$fork_safety"
[ $# -gt 0 ] || exit 0

# ASan must find the C++ runtime when it starts, or the first exception aborts.
LD_PRELOAD="$fork_safety $(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)"
export LD_PRELOAD PYTHONMALLOC=malloc UBSAN_OPTIONS=print_stacktrace=1
# ASan's dlopen forgets the run paths by which NVRTC, cuDNN and pyopencl find their own libraries.
export LD_LIBRARY_PATH="$frameworks/nvidia/cu13/lib:$frameworks/nvidia/cudnn/lib:$packages/pyopencl/.libs"
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:alloc_dealloc_mismatch=0
ASAN_OPTIONS+=:verify_asan_link_order=0
$environment/bin/python -m pytest --capture=sys "$@"
