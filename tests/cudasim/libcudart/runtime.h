// The CUDA runtime, on top of the driver double. The two APIs number their errors alike, and a
// function may leave out trailing parameters that it does not read.
#pragma once

#include <cuda.h>
#include <driver_types.h>

namespace runtime {

// The runtime gives device 0 to a thread that has no context.
CUresult bind_context();

// Keeps a failure for cudaGetLastError.
CUresult noted(CUresult result);

}  // namespace runtime

#define FORWARD(name, parameters, ...)                                          \
  CUresult name parameters {                                                    \
    if (CUresult error = runtime::bind_context()) return runtime::noted(error); \
    return runtime::noted(__VA_ARGS__);                                         \
  }
