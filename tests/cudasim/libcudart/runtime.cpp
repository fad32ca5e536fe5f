// Devices, memory, streams, events and graphs, as far as CuPy, torch and XLA use them.
#include "runtime.h"

#include <cstdint>
#include <initializer_list>
#include <utility>

namespace runtime {
namespace {

thread_local CUresult last_error;

CUresult set_device(int device) {
  CUcontext context;
  if (CUresult error = cuInit(0)) return error;
  if (CUresult error = cuDevicePrimaryCtxRetain(&context, device)) return error;
  return cuCtxSetCurrent(context);
}

CUresult enable_peer_access(int peer) {
  CUcontext context;
  if (CUresult error = cuDevicePrimaryCtxRetain(&context, peer)) return error;
  return cuCtxEnablePeerAccess(context, 0);
}

template <typename Value>
CUresult give(Value* out, Value value) {
  *out = value;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult bind_context() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  return context ? CUDA_SUCCESS : set_device(0);
}

CUresult noted(CUresult result) {
  if (result && result != CUDA_ERROR_NOT_READY) last_error = result;
  return result;
}

}  // namespace runtime

using namespace runtime;

extern "C" {

CUresult cudaPeekAtLastError() { return last_error; }
CUresult cudaGetLastError() { return std::exchange(last_error, CUDA_SUCCESS); }
CUresult cudaSetDevice(int device) { return noted(set_device(device)); }
CUresult cudaDriverGetVersion(int* version) { return cuDriverGetVersion(version); }
CUresult cudaRuntimeGetVersion(int* version) { return cuDriverGetVersion(version); }

CUresult cudaGetDeviceCount(int* count) {
  if (CUresult error = cuInit(0)) return noted(error);
  return cuDeviceGetCount(count);
}

// It makes no context, which torch relies on to keep a current device that it has not yet opened.
CUresult cudaGetDevice(int* device) {
  if (CUresult error = cuInit(0)) return noted(error);
  if (cuCtxGetDevice(device)) *device = 0;
  return CUDA_SUCCESS;
}

CUresult cudaGetDeviceProperties(cudaDeviceProp* out, int device) {
  if (CUresult error = cuInit(0)) return noted(error);
  *out = {};
  const std::pair<int*, CUdevice_attribute> fields[] = {
      {&out->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {&out->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {&out->warpSize, CU_DEVICE_ATTRIBUTE_WARP_SIZE},
      {&out->multiProcessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {&out->unifiedAddressing, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING},
      {&out->maxThreadsPerBlock, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
      {&out->maxThreadsPerMultiProcessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
      {&out->maxThreadsDim[0], CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X},
      {&out->maxThreadsDim[1], CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y},
      {&out->maxThreadsDim[2], CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z},
      {&out->maxGridSize[0], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X},
      {&out->maxGridSize[1], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y},
      {&out->maxGridSize[2], CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z}};
  for (auto [field, attribute] : fields) cuDeviceGetAttribute(field, attribute, device);
  cuDeviceGetName(out->name, sizeof out->name, device);
  return noted(cuDeviceTotalMem(&out->totalGlobalMem, device));
}

// torch asserts that it finds every function on its list, whether or not it will call it.
CUresult cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned version,
                                          unsigned long long,
                                          CUdriverProcAddressQueryResult* status) {
  static const auto absent = +[] { return CUDA_ERROR_NOT_SUPPORTED; };
  cuGetProcAddress(name, address, version, 0, nullptr);
  if (!*address) *address = reinterpret_cast<void*>(absent);
  return status ? give(status, CU_GET_PROC_ADDRESS_SUCCESS) : CUDA_SUCCESS;
}

CUresult cudaPointerGetAttributes(cudaPointerAttributes* out, void* pointer) {
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                      CU_POINTER_ATTRIBUTE_IS_MANAGED};
  bool managed = false;
  void* values[] = {&out->type, &out->device, &managed};
  if (CUresult error = bind_context()) return noted(error);
  CUresult result = cuPointerGetAttributes(3, attributes, values, CUdeviceptr(pointer));
  out->devicePointer = out->type ? pointer : nullptr;
  out->hostPointer = out->type != cudaMemoryTypeDevice || managed ? pointer : nullptr;
  if (managed) out->type = cudaMemoryTypeManaged;
  return noted(result);
}

// clang-format off
FORWARD(cudaDeviceGetAttribute, (int* value, CUdevice_attribute what, int device),
        cuDeviceGetAttribute(value, what, device))
FORWARD(cudaDeviceSynchronize, (), cuCtxSynchronize())
FORWARD(cudaDeviceCanAccessPeer, (int* can, int device, int peer),
        cuDeviceCanAccessPeer(can, device, peer))
FORWARD(cudaDeviceEnablePeerAccess, (int peer), enable_peer_access(peer))
FORWARD(cudaDeviceGetStreamPriorityRange, (int* least, int* greatest),
        cuCtxGetStreamPriorityRange(least, greatest))

FORWARD(cudaMemGetInfo, (size_t* free, size_t* total), cuMemGetInfo(free, total))
FORWARD(cudaMalloc, (CUdeviceptr* out, size_t size), cuMemAlloc(out, size))
FORWARD(cudaMallocManaged, (CUdeviceptr* out, size_t size), cuMemAllocManaged(out, size, 0))
FORWARD(cudaHostAlloc, (void** out, size_t size), cuMemHostAlloc(out, size, 0))
FORWARD(cudaHostRegister, (void* pointer, size_t size), cuMemHostRegister(pointer, size, 0))
FORWARD(cudaHostUnregister, (void* pointer), cuMemHostUnregister(pointer))
FORWARD(cudaFree, (CUdeviceptr pointer), pointer ? cuMemFree(pointer) : CUDA_SUCCESS)
FORWARD(cudaFreeHost, (void* pointer), cuMemFreeHost(pointer))
FORWARD(cudaMemcpy, (CUdeviceptr dst, CUdeviceptr src, size_t size), cuMemcpy(dst, src, size))
FORWARD(cudaMemcpyAsync, (CUdeviceptr dst, CUdeviceptr src, size_t size, int, CUstream stream),
        cuMemcpyAsync(dst, src, size, stream))
FORWARD(cudaMemcpyPeerAsync,
        (CUdeviceptr dst, int, CUdeviceptr src, int, size_t size, CUstream stream),
        cuMemcpyAsync(dst, src, size, stream))
FORWARD(cudaMemset, (CUdeviceptr dst, int value, size_t size),
        cuMemsetD8Async(dst, value, size, nullptr))
FORWARD(cudaMemsetAsync, (CUdeviceptr dst, int value, size_t size, CUstream stream),
        cuMemsetD8Async(dst, value, size, stream))

// The stream-ordered pool keeps nothing, so there is nothing to set, count or trim.
FORWARD(cudaMallocAsync, (CUdeviceptr* out, size_t size, CUstream stream),
        cuMemAllocAsync(out, size, stream))
FORWARD(cudaFreeAsync, (CUdeviceptr pointer, CUstream stream), cuMemFreeAsync(pointer, stream))
FORWARD(cudaDeviceGetDefaultMemPool, (intptr_t* pool, int device), give<intptr_t>(pool, device + 1))
FORWARD(cudaMemPoolGetAttribute, (void*, int, uint64_t* value), give<uint64_t>(value, 0))
FORWARD(cudaMemPoolSetAttribute, (), CUDA_SUCCESS)
FORWARD(cudaMemPoolSetAccess, (), CUDA_SUCCESS)
FORWARD(cudaMemPoolTrimTo, (), CUDA_SUCCESS)

FORWARD(cudaStreamCreateWithPriority, (CUstream* out, unsigned flags), cuStreamCreate(out, flags))
FORWARD(cudaStreamCreateWithFlags, (CUstream* out, unsigned flags), cuStreamCreate(out, flags))
FORWARD(cudaStreamGetPriority, (CUstream, int* priority), give(priority, 0))
FORWARD(cudaStreamDestroy, (CUstream stream), cuStreamDestroy(stream))
FORWARD(cudaStreamQuery, (CUstream stream), cuStreamQuery(stream))
FORWARD(cudaStreamSynchronize, (CUstream stream), cuStreamSynchronize(stream))
FORWARD(cudaStreamWaitEvent, (CUstream stream, CUevent event), cuStreamWaitEvent(stream, event, 0))

FORWARD(cudaEventCreateWithFlags, (CUevent* out, unsigned flags), cuEventCreate(out, flags))
FORWARD(cudaEventDestroy, (CUevent event), cuEventDestroy(event))
FORWARD(cudaEventRecord, (CUevent event, CUstream stream), cuEventRecord(event, stream))
FORWARD(cudaEventRecordWithFlags, (CUevent event, CUstream stream), cuEventRecord(event, stream))
FORWARD(cudaEventQuery, (CUevent event), cuEventQuery(event))
FORWARD(cudaEventSynchronize, (CUevent event), cuEventSynchronize(event))
FORWARD(cudaEventElapsedTime, (float* out, CUevent start, CUevent end),
        cuEventElapsedTime(out, start, end))

FORWARD(cudaThreadExchangeStreamCaptureMode, (CUstreamCaptureMode* mode),
        cuThreadExchangeStreamCaptureMode(mode))
FORWARD(cudaStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode),
        cuStreamBeginCapture(stream, mode))
FORWARD(cudaStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* out),
        cuStreamIsCapturing(stream, out))
FORWARD(cudaStreamGetCaptureInfo,
        (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
         const CUgraphNode** nodes, const CUgraphEdgeData** edges, size_t* count),
        cuStreamGetCaptureInfo(stream, status, id, graph, nodes, edges, count))
FORWARD(cudaStreamEndCapture, (CUstream stream, CUgraph* out), cuStreamEndCapture(stream, out))
FORWARD(cudaGraphGetNodes, (CUgraph graph, CUgraphNode* nodes, size_t* count),
        cuGraphGetNodes(graph, nodes, count))
FORWARD(cudaGraphInstantiate, (CUgraphExec* out, CUgraph graph),
        cuGraphInstantiateWithFlags(out, graph, 0))
FORWARD(cudaGraphInstantiateWithFlags, (CUgraphExec* out, CUgraph graph),
        cuGraphInstantiateWithFlags(out, graph, 0))
FORWARD(cudaGraphLaunch, (CUgraphExec graph, CUstream stream), cuGraphLaunch(graph, stream))
FORWARD(cudaGraphDestroy, (CUgraph graph), cuGraphDestroy(graph))
FORWARD(cudaGraphExecDestroy, (CUgraphExec graph), cuGraphExecDestroy(graph))
// clang-format on

}  // extern "C"
