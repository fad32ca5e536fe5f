// Entry point lookup, devices, contexts, modules, and the controls that tests use.
#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "model.h"

struct CUctx_st {
  bool active;
  bool peer_access;
};

struct CUmod_st {
  int device;
  std::string image;
};

struct CUfunc_st {
  int device;
  int (*run)(const unsigned* grid, const unsigned* block, unsigned shared, const void* argument);
  size_t argument_size;
};

namespace sim {
namespace {

struct Injection {
  int skip, times;
  CUresult error;
};

using Resolver = int (*)(const char* image, size_t size, const char* name, void* run,
                         size_t* bytes);

// Never destroyed: Python calls the driver while the process exits.
auto& lock = *new std::mutex;
auto& counts = *new std::map<std::string, long, std::less<>>;
auto& injections = *new std::map<std::string, Injection, std::less<>>;
auto& modules = *new std::deque<CUmod_st>;
auto& functions = *new std::deque<CUfunc_st>;
CUctx_st contexts[kDevices];
const char* running;
bool initialised, forked;
bool concurrent_managed_access = true;
Resolver resolver;

// The bottom entry stands for an empty stack.
thread_local std::array<CUcontext, 32> context_stack;
thread_local size_t depth;
thread_local bool is_exempt;  // From injected failures.

const int at_fork = pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); },
                                   [] {
                                     forked = initialised;
                                     lock.unlock();
                                   });

int valid(CUdevice device) {
  require(device >= 0 && device < kDevices, CUDA_ERROR_INVALID_DEVICE);
  return device;
}

size_t cubin_size(const void* image) {
  require(!std::memcmp(image, ELFMAG, SELFMAG), CUDA_ERROR_INVALID_IMAGE);
  const auto& elf = *static_cast<const Elf64_Ehdr*>(image);
  return std::max(elf.e_shoff + elf.e_shnum * elf.e_shentsize,
                  elf.e_phoff + elf.e_phnum * elf.e_phentsize);
}

}  // namespace

const char* current_call() { return running; }
void tally(const char* name) { ++counts[name]; }

CUresult call(const char* name, const std::function<void()>& body) {
  std::lock_guard guard(lock);
  running = name;
  tally(name);
  tally("all");
  if (forked || (!initialised && std::strcmp(name, "cuInit"))) return CUDA_ERROR_NOT_INITIALIZED;
  if (auto found = injections.find(name); found != injections.end() && !is_exempt) {
    Injection& injection = found->second;
    if (injection.skip-- <= 0 && injection.times-- > 0) return injection.error;
  }
  try {
    body();
  } catch (CUresult error) {
    return error;
  }
  return CUDA_SUCCESS;
}

int device_of(CUcontext context) {
  require(context >= contexts && context < contexts + kDevices, CUDA_ERROR_INVALID_CONTEXT);
  return context - contexts;
}

CUcontext context_of(int device) { return &contexts[valid(device)]; }
int current_device() { return device_of(context_stack[depth]); }
bool has_peer_access(int device, int peer) {
  return device == peer || contexts[device].peer_access;
}

}  // namespace sim

using namespace sim;

extern "C" {

long cudasim_count(const char* name) {
  std::lock_guard guard(lock);
  return counts[name];
}

void cudasim_inject(const char* name, CUresult error, int skip, int times) {
  std::lock_guard guard(lock);
  injections[name] = {skip, times, error};
}

void cudasim_exempt_thread(bool exempt) { is_exempt = exempt; }

void cudasim_set_concurrent_managed_access(int has) { concurrent_managed_access = has; }

void cudasim_set_resolver(Resolver function) { resolver = function; }

CUresult cuGetProcAddress(const char* name, void** address, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *address = nullptr;
  for (const char* version : {"_v3", "_v2", ""}) {
    if (!*address) *address = dlsym(self, (std::string(name) + version).c_str());
  }
  if (status) {
    *status = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

// NVRTC asks for the driver's private compilation cache.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "reported by the simulated device";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** text) { return cuGetErrorString(error, text); }

CUresult cuInit(unsigned) { return SIM_CALL(initialised = true); }
CUresult cuDeviceGetCount(int* count) { return SIM_CALL(*count = kDevices); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return SIM_CALL(*device = valid(ordinal)); }

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return SIM_CALL(valid(device); std::snprintf(name, size, "Simulated device"));
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
  return SIM_CALL(std::snprintf(id, size, "0000:f%d:00.0", valid(device)));
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return SIM_CALL(valid(device); *bytes = kCapacity);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, concurrent_managed_access},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 0x7fffffff},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 48 << 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 48 << 10},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 64 << 10},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 64 << 10},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1000000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1000000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 1024},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1 << 20},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32}};
  // The rest are features that this device lacks.
  return SIM_CALL(valid(device); *value = values.count(attribute) ? values.at(attribute) : 0);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return SIM_CALL(*context = context_of(device); (*context)->active = true);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return SIM_CALL(valid(device)); }
CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned) { return SIM_CALL(valid(device)); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return SIM_CALL(*flags = 0; *active = context_of(device)->active);
}

CUresult cuCtxGetCurrent(CUcontext* context) { return SIM_CALL(*context = context_stack[depth]); }
CUresult cuCtxGetDevice(CUdevice* device) { return SIM_CALL(*device = current_device()); }

CUresult cuCtxSetCurrent(CUcontext context) {
  return SIM_CALL({
    if (context) {
      device_of(context);
      context_stack[depth = std::max<size_t>(depth, 1)] = context;
    } else if (depth) {
      --depth;
    }
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return SIM_CALL(device_of(context); context_stack.at(++depth) = context);
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return SIM_CALL(current_device(); if (context) * context = context_stack[depth]; --depth);
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return SIM_CALL(*can = valid(device) != valid(peer));
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  return SIM_CALL({
    require(device_of(peer) != current_device(), CUDA_ERROR_INVALID_DEVICE);
    require(!std::exchange(contexts[current_device()].peer_access, true),
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return SIM_CALL({
    refuse_during_capture();
    std::string bytes(static_cast<const char*>(image), cubin_size(image));
    *module = &modules.emplace_back(CUmod_st{current_device(), bytes});
  });
}

CUresult cuModuleUnload(CUmodule module) { return SIM_CALL(module->image.clear()); }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  // The resolver takes the GIL, so it runs outside the lock.
  CUfunc_st found{module->device, nullptr, 0};
  const int missing =
      resolver(module->image.data(), module->image.size(), name, &found.run, &found.argument_size);
  return SIM_CALL(require(!missing, CUDA_ERROR_NOT_FOUND);
                  *function = &functions.emplace_back(found));
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void** parameters, void** extra) {
  return SIM_CALL({
    const int device = current_device();
    require(function && function->device == device && device_of(stream) == device,
            CUDA_ERROR_INVALID_HANDLE);
    const uint64_t threads = uint64_t{block_x} * block_y * block_z;
    require(threads && threads <= 1024 && block_z <= 64 && shared <= 48 << 10);
    require(grid_x && grid_y && grid_z && grid_x < 1u << 31 && grid_y <= 65535 && grid_z <= 65535);
    require(parameters && !extra);
    tally(("launch of " + std::to_string(reinterpret_cast<uintptr_t>(function))).c_str());
    std::vector<std::max_align_t> argument(function->argument_size / sizeof(std::max_align_t) + 1);
    std::memcpy(argument.data(), parameters[0], function->argument_size);
    enqueue(stream, [=] {
      const unsigned grid[] = {grid_x, grid_y, grid_z}, block[] = {block_x, block_y, block_z};
      return static_cast<CUresult>(function->run(grid, block, shared, argument.data()));
    });
  });
}

}  // extern "C"
