// What the parts of the driver double share. Where CUDA leaves an outcome open, the double picks
// the one that exposes a careless caller: above all, work runs only once something waits for it.
#pragma once

#include <cuda.h>

#include <functional>

namespace sim {

constexpr int kDevices = 2;
constexpr size_t kCapacity = size_t{16} << 30;

inline void require(bool condition, CUresult error = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw error;
}

// Runs one entry point under the lock: counts it, injects failures, and returns what was thrown.
CUresult call(const char* name, const std::function<void()>& body);
#define SIM_CALL(...) sim::call(__func__, [&] { __VA_ARGS__; })

const char* current_call();

// Adds to a counter that tests can read, like those of the entry points.
void tally(const char* name);

int current_device();
int device_of(CUcontext context);
CUcontext context_of(int device);
bool has_peer_access(int device, int peer);

// Device memory is mapped only while work runs, so the host faults if it touches any.
void expose_memory(int device, bool exposed);

using Work = std::function<CUresult()>;

int device_of(CUstream stream);
bool is_capturing(CUstream stream);
void enqueue(CUstream stream, Work work);
void finish(CUstream stream);
void finish_device(int device);

// Fails, and spoils the capture, where a capture's mode forbids calls that it cannot see.
void refuse_during_capture();

}  // namespace sim
