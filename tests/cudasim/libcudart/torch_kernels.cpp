// torch's kernels are machine code, which cannot run here. Two are recognised by name: the one that
// fills a dense tensor (so `zeros`, `ones` and `full` work), and `_sleep`. Any other fails to
// launch, and prints its name.
#include <cstdio>
#include <cstring>
#include <deque>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "runtime.h"

namespace {

struct Configuration {
  dim3 grid, block;
  size_t shared;
  CUstream stream;
};

struct Fill {
  char* start;
  size_t count, width;
  char value[8];
};

thread_local Configuration configuration;
// Never destroyed: libraries register kernels, and graphs hold fills, until the process ends.
auto& names = *new std::unordered_map<const void*, const char*>;
auto& fills = *new std::deque<Fill>;
auto& lock = *new std::mutex;

// The size of the element that a fill kernel writes, or 0 for another kernel.
size_t fill_width(std::string_view name) {
  constexpr std::string_view kFunctor = "FillFunctorI";
  const size_t at = name.find(kFunctor);
  if (at == name.npos || name.find("vectorized_elementwise_kernel") == name.npos) return 0;
  const std::pair<std::string_view, size_t> mangled_types[] = {
      {"b", 1}, {"a", 1}, {"h", 1}, {"s", 2}, {"N3c104Half", 2}, {"N3c108BFloat16", 2},
      {"i", 4}, {"f", 4}, {"l", 8}, {"d", 8}};
  for (auto [type, width] : mangled_types) {
    if (name.substr(at + kFunctor.size(), type.size()) == type) return width;
  }
  return 0;
}

void run_fill(void* data) {
  const Fill& fill = *static_cast<Fill*>(data);
  for (size_t i = 0; i < fill.count; ++i) {
    std::memcpy(fill.start + i * fill.width, fill.value, fill.width);
  }
}

CUresult launch(const void* function, void** arguments, CUstream stream) {
  std::lock_guard guard(lock);
  const char* name = names.count(function) ? names[function] : "an unregistered kernel";
  if (std::strstr(name, "spin_kernel")) return cuLaunchHostFunc(stream, [](void*) {}, nullptr);
  const size_t width = fill_width(name);
  if (!width) {
    std::fprintf(stderr, "The simulated device cannot run %.200s\n", name);
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  }
  // The arguments are the count, the functor that holds the value, and the address.
  const size_t count = *static_cast<int*>(arguments[0]);
  Fill& fill = fills.emplace_back(Fill{*static_cast<char**>(arguments[2]), count, width, {}});
  std::memcpy(fill.value, arguments[1], width);
  return cuLaunchHostFunc(stream, run_fill, &fill);
}

}  // namespace

extern "C" {

FORWARD(cudaLaunchKernel,
        (const void* function, dim3, dim3, void** arguments, size_t, CUstream stream),
        launch(function, arguments, stream))
FORWARD(__cudaLaunchKernel,
        (const void* function, dim3, dim3, void** arguments, size_t, CUstream stream),
        launch(function, arguments, stream))

// The rest are what nvcc's generated code calls.

void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void**, const void* function, char*, const char* name) {
  std::lock_guard guard(lock);
  names[function] = name;
}

CUresult __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return CUDA_SUCCESS;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, CUstream stream) {
  configuration = {grid, block, shared, stream};
  return 0;
}

CUresult __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, CUstream* stream) {
  *grid = configuration.grid;
  *block = configuration.block;
  *shared = configuration.shared;
  *stream = configuration.stream;
  return CUDA_SUCCESS;
}

}  // extern "C"
