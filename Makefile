# Every target sets up what it needs in .venv.
PYTHON ?= python3
VENV := .venv
PY := $(VENV)/bin/python
# The same packages, but with the CUDA builds of torch and JAX, which take 7 GB.
CUDA_VENV := $(VENV)/cuda
CUDA_PY := $(CUDA_VENV)/bin/python
export PATH := $(abspath $(VENV))/bin:$(PATH)
export INTEROP_CYTHON_CACHE := $(abspath build/cython)
# Packages are installed with no bytecode, so Python must be free to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

# pyproject.toml's dependency groups. A file of each name in $(INSTALLED) says that it is there.
GROUPS := demo cuda test lint docs hooks wheel fuzz models
INSTALLED := $(VENV)/installed
# Compiles the project while these groups download: $(call set_up,GROUP...).
set_up = +@$(MAKE) --silent --jobs 2 $(INSTALLED)/interop $(addprefix $(INSTALLED)/,$(1))

NATIVE := $(shell find interop kernels -type f -regex '.*\.\(pyx\|pxi\|pxd\|h\|cpp\|cu\|txt\)')
C_SOURCES = $(shell find interop kernels tests tools examples -type f -regex '.*\.\(h\|c\|cpp\|cu\)')

.PHONY: demo test test-host test-cuda test-fallbacks test-install test-versions test-aarch64 gpu-check lint bench \
	sanitize sanitize-suite sanitize-kernels test-kernels-sanitized soak fuzz build \
	sanitize-build wheel hooks docs test-models

demo:
	$(call set_up,demo $(if $(shell command -v nvidia-smi),cuda))
	$(PY) examples/checkpoint_demo.py $(MODEL)

test: test-host test-cuda test-fallbacks

test-host: build
	$(PY) -m pytest -n 2 --dist loadfile

# The simulated driver must be loaded before any real one, so these get a process of their own.
test-cuda: build $(INSTALLED)/cuda-frameworks
	$(CUDA_PY) -m pytest -n 2 tests/backends/cuda tests/cudasim

# The frameworks' tests as if every private name had gone, without the two files that take longest.
test-fallbacks: build
	INTEROP_DISABLE_PROBES=all $(PY) -m pytest tests/frameworks \
		$(addprefix --ignore tests/frameworks/test_,matrix.py leaks.py)

test-models: build $(INSTALLED)/models $(INSTALLED)/cuda-frameworks
	$(CUDA_PY) -m pytest tests/backends/cuda/resnet.py
	$(PY) -m pytest tests/checkpoint/libraries.py tests/checkpoint/models.py \
		tests/checkpoint/runs.py tests/sharding/examples.py

test-kernels-sanitized: build
	$(PY) -m tests.backends.cuda_kernels.sanitized

# The wheel is built from the sdist. auditwheel gives it the oldest tag that this system allows.
wheel: $(INSTALLED)/wheel
	rm -rf build/dist dist/tensor_interop-*
	$(PY) -m build --no-isolation --outdir build/dist -Cbuild-dir=build/wheel
	$(VENV)/bin/auditwheel repair --wheel-dir dist build/dist/*.whl
	cp build/dist/*.tar.gz dist

test-install: wheel $(INSTALLED)/demo
	$(PY) tools/check_install.py dist/tensor_interop-*.whl

PYTHONS ?= $(addprefix python,3.11 3.12 3.13 3.14 3.14t 3.15)
# Only a recent $(PYTHON) can install the newest releases, and the oldest need 3.11 or 3.12.
STACKS ?= oldest middle newest

test-versions: wheel
	$(PY) -m tools.check_versions dist/tensor_interop-*.whl --stacks $(STACKS) --pythons $(PYTHONS)

# The exception: it uses what $(PYTHON) has installed, since a GPU machine may have no network.
gpu-check:
	$(PYTHON) tools/gpu_check.py $(ARGS)

# The CPU kernels' own tests, with no Python: $(call native_tests,FOLDER,CMAKE_OPTIONS).
native_tests = $(VENV)/bin/cmake -S tests/kernels/native -B build/$(1) -G Ninja $(2) \
	&& $(VENV)/bin/cmake --build build/$(1)
SANITIZED = -DCMAKE_CXX_FLAGS="-O1 -g1 -fno-sanitize-recover=all -fsanitize=$(1)"
ASAN := address,undefined

sanitize: sanitize-suite sanitize-kernels test-kernels-sanitized $(INSTALLED)/cuda-frameworks
	FRAMEWORKS=$(CUDA_VENV) tools/sanitize.sh -n 2 tests/backends/cuda

# Without the tests that mostly run others' code, and those that measure resident memory.
SUITE ?= tests --ignore tests/backends/cuda_kernels -k "not (test_matrix or test_docs or test_types or test_leaks or test_soak)"

sanitize-build: $(INSTALLED)/test
	tools/sanitize.sh

sanitize-suite: $(INSTALLED)/test
	tools/sanitize.sh -n 2 --dist loadfile $(SUITE)

sanitize-kernels: $(INSTALLED)/build
	$(call native_tests,asan,$(call SANITIZED,$(ASAN)))
	build/asan/kernel_tests
	$(call native_tests,tsan,$(call SANITIZED,thread))
	TSAN_OPTIONS=halt_on_error=1 build/tsan/kernel_tests pool concurrent

# All but the fork test: qemu itself aborts when a forked child starts a thread.
test-aarch64: $(INSTALLED)/build
	@command -v aarch64-linux-gnu-g++ && command -v qemu-aarch64 \
		|| { echo "This needs: apt-get install g++-aarch64-linux-gnu qemu-user"; exit 1; }
	$(call native_tests,aarch64,-DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
		-DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++)
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/kernel_tests \
		casts packing copies transposes fused pool concurrent

lint: build $(INSTALLED)/lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/cython-lint $(filter %.pyx %.pxd,$(NATIVE))
	$(VENV)/bin/clang-format --dry-run -Werror $(C_SOURCES)
	$(PY) -m mypy
	$(PY) -m tools.check_stubs
	$(VENV)/bin/lint-imports

# From nothing each time, since Sphinx checks the links of only the pages that it reads again.
docs:
	$(call set_up,docs)
	rm -rf build/docs
	$(PY) -m sphinx --quiet --fail-on-warning --conf-dir docs . build/docs
	@echo "The site starts at build/docs/index.html"

hooks: $(INSTALLED)/hooks
	$(VENV)/bin/pre-commit install

bench: build $(INSTALLED)/streamer
	$(PY) -m benchmarks.exchange
	$(PY) -m benchmarks.allocation
	$(PY) -m benchmarks.cpu_copy
	$(PY) -m benchmarks.cpu_survey
	$(PY) -m benchmarks.cpu_casts
	$(PY) -m benchmarks.cpu_fused
	$(PY) -m benchmarks.cpu_neighbours
	$(PY) -m benchmarks.batch_copy
	$(PY) -m benchmarks.batches
	$(PY) -m benchmarks.stacking
	$(PY) -m benchmarks.formats
	$(PY) -m benchmarks.ops
	$(PY) -m benchmarks.checkpoint
	$(PY) -m benchmarks.remote_checkpoint
	$(PY) -m benchmarks.training_state
	$(PY) -m benchmarks.transfer
	$(PY) -m benchmarks.growth
	$(PY) -m benchmarks.sharding

SOAK_SECONDS ?= 300

soak: build
	$(PY) -m tests.soak $(SOAK_SECONDS)
	$(PY) -m tests.transfer.soak 200
	for name in torch jax tensorflow pyarrow onnxruntime; do \
		$(PY) -m tests.frameworks.leaks $$name 1000000 || exit; done

FUZZ_SECONDS ?= 600

fuzz: build $(INSTALLED)/fuzz
	$(PY) -m tests.formats.fuzz build/fuzz -max_total_time=$(FUZZ_SECONDS)
	$(PY) -m tests.checkpoint.fuzz build/fuzz-checkpoint -max_total_time=$(FUZZ_SECONDS)

build:
	@$(if $(wildcard $(PY)),$(PY),$(PYTHON)) -c 'import sys; sys.exit(sys.version_info >= (3, 15))' \
		|| { echo "The tests need TensorFlow, ONNX Runtime and CuPy, which need Python 3.11 to 3.14." \
		"Remove $(VENV), and name such a Python, as in: make test PYTHON=python3.14"; exit 1; }
	$(call set_up,test)

# With MAKEFLAGS, ninja would keep to make's spare jobs.
$(INSTALLED)/interop: $(INSTALLED)/build $(NATIVE) CMakeLists.txt
	@echo "==> Compiling interop"
	MAKEFLAGS= $(PY) -m pip install --verbose --no-build-isolation --no-deps \
		-Cbuild-dir=build/wheel -e .
	touch $@

# One at a time, since groups share packages. Most of their Python is never imported.
install_group = echo "==> Installing the $(@F) group of packages" \
	&& flock $(VENV) $(PY) -m pip install --no-compile --group $(@F)

# What the tests do import is compiled here, so that each of their processes need not. Dask is left
# out: it imports interop, which may be half built.
$(INSTALLED)/test: PRELOAD = torch, jax, tensorflow, pyarrow, onnxruntime

$(addprefix $(INSTALLED)/,$(GROUPS)): $(INSTALLED)/build
	@$(install_group)
	$(if $(PRELOAD),ORT_DISABLE_TELEMETRY=1 TF_CPP_MIN_LOG_LEVEL=2 $(PY) -c 'import $(PRELOAD)')
	touch $@

# It sees the other packages only afterwards. pip would otherwise leave out libraries that they have
# too, and that torch looks for beside itself.
site_of = $$($(1) -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
$(INSTALLED)/cuda-frameworks: $(INSTALLED)/build
	@echo "==> Installing the CUDA builds of torch and JAX"
	$(PY) -m venv --without-pip $(CUDA_VENV)
	rm -f $(call site_of,$(CUDA_PY))/shared.pth
	$(PY) -m pip --python $(CUDA_PY) install --no-compile --group cuda-frameworks
	echo "import site; site.addsitedir('$(call site_of,$(PY))')" > $(call site_of,$(CUDA_PY))/shared.pth
	touch $@

$(INSTALLED)/build: pyproject.toml
	test -x $(PY) || $(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet --no-compile 'pip>=25.3'
	@$(install_group)
	mkdir -p $(@D) && touch $@
