// What JAX's CUDA plug-in gets in place of some functions of the driver, NVML and cuDNN. Each is
// named after the function that it replaces, with the prefix `xla_`.
#include <cuda.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>
#include <thread>

extern "C" void cudasim_exempt_thread(bool exempt);

namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kLateness = std::chrono::milliseconds(2);

// XLA learns that work has ended from host functions, and never waits for it itself. A simulated
// stream runs only when something waits, so a thread does that, a little late.
class Waiter {
 public:
  Waiter() { std::thread(&Waiter::run, this).detach(); }

  void add(CUevent event) {
    std::lock_guard guard(lock_);
    queue_.push_back({event, Clock::now() + kLateness});
    changed_.notify_one();
  }

  void stall_until(Clock::time_point end) {
    std::lock_guard guard(lock_);
    stalled_until_ = end;
    changed_.notify_one();
  }

 private:
  struct Entry {
    CUevent event;
    Clock::time_point due;
  };

  CUevent take() {
    std::unique_lock guard(lock_);
    changed_.wait(guard, [&] { return !queue_.empty(); });
    const Entry next = queue_.front();
    queue_.pop_front();
    while (Clock::now() < std::max(next.due, stalled_until_)) {
      changed_.wait_until(guard, std::max(next.due, stalled_until_));
    }
    return next.event;
  }

  void run() {
    // This thread stands for the hardware, which no injected failure or capture concerns.
    cudasim_exempt_thread(true);
    CUstreamCaptureMode relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&relaxed);
    while (CUevent event = take()) {
      cuEventSynchronize(event);
      cuEventDestroy(event);
    }
  }

  std::mutex lock_;
  std::condition_variable changed_;
  std::deque<Entry> queue_;
  Clock::time_point stalled_until_;
};

Waiter& waiter() {
  static auto& only = *new Waiter;
  return only;
}

// A test that takes away our waits must leave XLA its own.
template <typename Call>
CUresult exempt(Call call) {
  cudasim_exempt_thread(true);
  const CUresult result = call();
  cudasim_exempt_thread(false);
  return result;
}

CUresult queue_nothing(CUstream stream) {
  return cuLaunchHostFunc(stream, [](void*) {}, nullptr);
}

CUresult give_handle(void** out) {
  static char anything;
  *out = &anything;
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

void cudasim_stall_xla(int milliseconds) {
  waiter().stall_until(Clock::now() + std::chrono::milliseconds(milliseconds));
}

CUresult xla_cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  CUcontext context;
  CUevent done;
  if (CUresult error = cuLaunchHostFunc(stream, function, data)) return error;
  cuStreamGetCtx(stream, &context);
  cuCtxPushCurrent(context);
  cuEventCreate(&done, 0);
  cuEventRecord(done, stream);
  waiter().add(done);
  return cuCtxPopCurrent(nullptr);
}

CUresult xla_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return exempt([=] { return cuStreamWaitEvent(stream, event, flags); });
}

CUresult xla_cuEventSynchronize(CUevent event) {
  return exempt([=] { return cuEventSynchronize(event); });
}

CUresult xla_cuEventQuery(CUevent event) {
  return exempt([=] { return cuEventQuery(event); });
}

// XLA's own kernels take their place in a stream, and do nothing. Its copies are real.

CUresult xla_cuModuleLoadFatBinary(void** module) { return give_handle(module); }
CUresult xla_cuModuleLoadData(void** module) { return give_handle(module); }
CUresult xla_cuModuleGetFunction(void** function) { return give_handle(function); }
CUresult xla_cuModuleUnload() { return CUDA_SUCCESS; }
CUresult xla_cuFuncSetAttribute() { return CUDA_SUCCESS; }
CUresult xla_cuFuncSetCacheConfig() { return CUDA_SUCCESS; }
CUresult xla_cuLaunchKernelEx(const CUlaunchConfig* config) {
  return queue_nothing(config->hStream);
}

CUresult xla_cuLaunchKernel(void*, int, int, int, int, int, int, int, CUstream stream) {
  return queue_nothing(stream);
}

CUresult xla_cuFuncGetAttribute(int* value) {
  *value = 0;
  return CUDA_SUCCESS;
}

CUresult xla_cuModuleGetGlobal_v2(CUdeviceptr* address, size_t* size) {
  constexpr size_t kLargestConstant = 4096;
  if (size) *size = kLargestConstant;
  return cuMemAlloc(address, kLargestConstant);
}

// XLA sees no GPU unless NVML starts, and compiles nothing unless cuDNN does.

int xla_nvmlInit_v2() { return 0; }
int xla_nvmlSystemGetDriverVersion(char* version, unsigned size) {
  return std::snprintf(version, size, "580.0.0") < 0;
}

const char* xla_nvmlErrorString() { return "the simulated device has no NVML"; }
CUresult xla_cudnnCreate(void** handle) { return give_handle(handle); }
int xla_cudnnDestroy() { return 0; }

}  // extern "C"
