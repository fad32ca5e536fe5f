// Device, pinned and managed memory, and the copies between them.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <vector>

#include "model.h"

// Present when the process runs under AddressSanitizer.
extern "C" __attribute__((weak)) void __asan_poison_memory_region(const volatile void*, size_t);

namespace sim {
namespace {

constexpr size_t kArenaBytes = size_t{1} << 40;
constexpr size_t kPage = 64 << 10;  // The largest that Linux uses.
constexpr size_t kRedZone = 512;
constexpr size_t kLargestFilled = size_t{1} << 30;  // Larger blocks cost only what is touched.
constexpr size_t kHiddenGap = 2 << 20;
constexpr int kPattern = 0xCD;

enum class Kind { Device, Pinned, Managed, Registered };

struct Block {
  size_t size;
  Kind kind;
  int device;
  bool is_reservation = false;  // Addresses, of which only the mapped parts take up memory.
};

// Addresses are never reused, so that the use of freed memory is always seen.
struct Arena {
  explicit Arena(int protection)
      : base(static_cast<char*>(mmap(nullptr, kArenaBytes, protection,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {}
  bool contains(const char* pointer) const { return pointer >= base && pointer < base + used; }

  char* base;
  size_t used = 0;
  size_t live = 0;
  bool exposed = false;
};

Arena device_arenas[kDevices] = {Arena(PROT_NONE), Arena(PROT_NONE)};
Arena host_arena(PROT_READ | PROT_WRITE);
auto& blocks = *new std::map<char*, Block>;
auto& physical_blocks = *new std::map<CUmemGenericAllocationHandle, Block>;

char* boundary;  // Where a test has split a block in two.

char* bytes(CUdeviceptr pointer) { return reinterpret_cast<char*>(pointer); }
CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
size_t footprint(size_t size) { return (size + 2 * kRedZone + kPage - 1) / kPage * kPage; }

Arena& arena_of(const Block& block) {
  return block.kind == Kind::Device ? device_arenas[block.device] : host_arena;
}

void poison(char* start, size_t size) {
  if (__asan_poison_memory_region) __asan_poison_memory_region(start, size);
}

char* place(const Block& block) {
  Arena& arena = arena_of(block);
  require(block.size > 0);
  require(block.size < kArenaBytes && arena.used + footprint(block.size) <= kArenaBytes,
          CUDA_ERROR_OUT_OF_MEMORY);
  char* start = arena.base + arena.used + kRedZone;
  arena.used += footprint(block.size);
  blocks[start] = block;
  poison(start - kRedZone, kRedZone);
  poison(start + block.size, footprint(block.size) - kRedZone - block.size);
  return start;
}

void set_bytes(const Block& block, char* start, size_t size, int value) {
  if (block.kind == Kind::Device) expose_memory(block.device, true);
  if (size <= kLargestFilled) std::memset(start, value, size);
  if (block.kind == Kind::Device) expose_memory(block.device, false);
}

void take_room(Arena& arena, size_t size) {
  require(size <= kCapacity - arena.live, CUDA_ERROR_OUT_OF_MEMORY);
  arena.live += size;
}

char* allocate(size_t size, Kind kind) {
  const Block block{size, kind, current_device()};
  refuse_during_capture();
  take_room(arena_of(block), size);
  char* start = place(block);
  set_bytes(block, start, size, kPattern);
  return start;
}

// Work that still uses the block then reads zeros.
void discard(char* start) {
  const Block block = blocks.at(start);
  blocks.erase(start);
  if (block.kind == Kind::Registered) return;
  if (!block.is_reservation) arena_of(block).live -= block.size;
  madvise(start - kRedZone, footprint(block.size), MADV_DONTNEED);
  if (block.size <= kLargestFilled) poison(start, block.size);
}

void release(char* start, Kind kind, Kind other_kind) {
  auto found = blocks.find(start);
  require(found != blocks.end() &&
          (found->second.kind == kind || found->second.kind == other_kind));
  refuse_during_capture();
  // Nothing promises that unregistering waits.
  if (kind != Kind::Registered) finish_device(found->second.device);
  discard(start);
}

bool is_writable(const char* start) {
  FILE* maps = std::fopen("/proc/self/maps", "r");
  unsigned long long begin, end;
  char rights[5];
  bool writable = false;
  while (std::fscanf(maps, "%llx-%llx %4s%*[^\n]", &begin, &end, rights) == 3) {
    writable |= begin <= address(start) && address(start) < end && rights[1] == 'w';
  }
  std::fclose(maps);
  return writable;
}

// The block that holds a whole range, or null for pageable memory.
const std::pair<char* const, Block>* locate(char* start, size_t size) {
  auto found = blocks.upper_bound(start);
  if (found == blocks.begin() || start >= (--found)->first + found->second.size) return nullptr;
  require(start + size <= found->first + found->second.size);
  require(boundary <= start || start + size <= boundary);
  return &*found;
}

bool is_pageable(char* start, size_t size) {
  if (locate(start, size)) return false;
  require(start && !host_arena.contains(start));
  for (const Arena& arena : device_arenas) require(!arena.contains(start));
  return true;
}

void copy(char* dst, char* src, size_t size, CUstream stream) {
  current_device();
  if (!size) return;
  require(dst + size <= src || src + size <= dst);
  const bool pageable_dst = is_pageable(dst, size), pageable_src = is_pageable(src, size);
  if (pageable_dst || pageable_src) {
    tally("pageable copy");
    require(!is_capturing(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  std::vector<char> staged(src, pageable_src ? src + size : src);
  enqueue(stream, [=] {
    if ((!pageable_dst && !locate(dst, 0)) || (!pageable_src && !locate(src, 0))) {
      tally("copy of released memory");
    }
    for (int device = 0; device < kDevices; ++device) expose_memory(device, true);
    std::memcpy(dst, pageable_src ? staged.data() : src, size);
    return CUDA_SUCCESS;
  });
  if (pageable_dst) finish(stream);
}

void copy_and_wait(char* dst, char* src, size_t size) {
  copy(dst, src, size, nullptr);
  finish(nullptr);
}

void fill(char* dst, unsigned char value, size_t size, CUstream stream) {
  current_device();
  if (!size) return;
  require(!is_pageable(dst, size));
  enqueue(stream, [=] { return std::memset(dst, value, size), CUDA_SUCCESS; });
}

// Mapping gives a range the pattern of new memory. Work that uses it once unmapped reads zeros.
void remap(char* start, size_t size, int value) {
  const auto* found = locate(start, size);
  require(found && found->second.is_reservation);
  set_bytes(found->second, start, size, value);
}

template <typename Value>
void store(void* out, Value value) {
  std::memcpy(out, &value, sizeof value);
}

void describe(void* out, CUpointer_attribute attribute, char* pointer) {
  const auto* found = locate(pointer, 0);
  const Block block = found ? found->second : Block{0, Kind::Device, CU_DEVICE_INVALID};
  const bool on_host = block.kind == Kind::Pinned || block.kind == Kind::Registered;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return store<unsigned>(out, !found ? 0 : on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return store(out, block.kind == Kind::Managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return store(out, block.device);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      current_device();  // It is the address in the current context, so there must be one.
      return store(out, found ? pointer : nullptr);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return store(out, found ? found->first : nullptr);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      if (found && pointer < boundary && boundary < found->first + block.size) {
        return store<size_t>(out, boundary - found->first);
      }
      return store(out, block.size);
    default:
      throw CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace

void expose_memory(int device, bool exposed) {
  Arena& arena = device_arenas[device];
  if (arena.exposed == exposed) return;
  arena.exposed = exposed;
  if (exposed) return void(mprotect(arena.base, arena.used, PROT_READ | PROT_WRITE));
  // A change walks every page table in its range, so long stretches of freed memory are left open.
  const auto last = blocks.lower_bound(arena.base + arena.used);
  for (auto block = blocks.lower_bound(arena.base); block != last;) {
    char *begin = block->first - kRedZone, *end = begin;
    for (; block != last && block->first < end + kHiddenGap; ++block) {
      end = block->first - kRedZone + footprint(block->second.size);
    }
    mprotect(begin, end - begin, PROT_NONE);
  }
}

}  // namespace sim

using namespace sim;

extern "C" {

void cudasim_split_at(char* address) { boundary = address; }

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return SIM_CALL(*total = kCapacity; *free = kCapacity - device_arenas[current_device()].live);
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t size) {
  return SIM_CALL(*pointer = address(allocate(size, Kind::Device)));
}

CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t size, CUstream stream) {
  return SIM_CALL(require(device_of(stream) == current_device(), CUDA_ERROR_INVALID_HANDLE);
                  *pointer = address(allocate(size, Kind::Device)));
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
  return SIM_CALL({
    require(blocks.count(bytes(pointer)));
    require(!is_capturing(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    enqueue(stream, [=] { return discard(bytes(pointer)), CUDA_SUCCESS; });
  });
}

CUresult cuMemGetAllocationGranularity(size_t* size, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  return SIM_CALL(*size = kRedZone);
}

// A real reservation has no device. This one takes only memory of the current one.
CUresult cuMemAddressReserve(CUdeviceptr* pointer, size_t size, size_t, CUdeviceptr,
                             unsigned long long) {
  return SIM_CALL(*pointer = address(place({size, Kind::Device, current_device(), true})));
}

CUresult cuMemAddressFree(CUdeviceptr pointer, size_t) {
  return SIM_CALL(require(blocks.count(bytes(pointer))); discard(bytes(pointer)));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long) {
  static CUmemGenericAllocationHandle last = 0;
  return SIM_CALL({
    require(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_ERROR_NOT_SUPPORTED);
    const Block block{size, Kind::Device, properties->location.id};
    take_room(arena_of(block), size);
    physical_blocks[*handle = ++last] = block;
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return SIM_CALL({
    const auto released = physical_blocks.extract(handle);
    require(!released.empty());
    arena_of(released.mapped()).live -= released.mapped().size;
  });
}

CUresult cuMemMap(CUdeviceptr pointer, size_t size, size_t, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  return SIM_CALL(require(physical_blocks.count(handle)); remap(bytes(pointer), size, kPattern));
}

CUresult cuMemUnmap(CUdeviceptr pointer, size_t size) {
  return SIM_CALL(remap(bytes(pointer), size, 0));
}

CUresult cuMemSetAccess(CUdeviceptr pointer, size_t size, const CUmemAccessDesc*, size_t) {
  return SIM_CALL(require(locate(bytes(pointer), size)));
}

CUresult cuMemAllocManaged(CUdeviceptr* pointer, size_t size, unsigned) {
  return SIM_CALL(*pointer = address(allocate(size, Kind::Managed)));
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned) {
  return SIM_CALL(*pointer = allocate(size, Kind::Pinned));
}

CUresult cuMemHostRegister(void* pointer, size_t size, unsigned flags) {
  return SIM_CALL({
    char* start = static_cast<char*>(pointer);
    require(size && (flags & CU_MEMHOSTREGISTER_READ_ONLY || is_writable(start)));
    require(!locate(start, 0) && blocks.lower_bound(start) == blocks.lower_bound(start + size),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    blocks[start] = {size, Kind::Registered, current_device()};
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return SIM_CALL(release(bytes(pointer), Kind::Device, Kind::Managed));
}

CUresult cuMemFreeHost(void* pointer) {
  return SIM_CALL(release(bytes(address(pointer)), Kind::Pinned, Kind::Pinned));
}

CUresult cuMemHostUnregister(void* pointer) {
  return SIM_CALL(current_device();
                  release(bytes(address(pointer)), Kind::Registered, Kind::Registered));
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** out,
                                CUdeviceptr pointer) {
  return SIM_CALL(for (unsigned i = 0; i < count; ++i)
                      describe(out[i], attributes[i], bytes(pointer)));
}

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return SIM_CALL(require(locate(bytes(pointer), 0)); describe(out, attribute, bytes(pointer)));
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  return SIM_CALL(copy(bytes(dst), bytes(src), size, stream));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  return SIM_CALL(
      require(!size || (!is_pageable(bytes(dst), size) && !is_pageable(bytes(src), size)));
      copy(bytes(dst), bytes(src), size, stream));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void* src, size_t size, CUstream stream) {
  return SIM_CALL(copy(bytes(dst), bytes(address(src)), size, stream));
}

CUresult cuMemcpyDtoHAsync(void* dst, CUdeviceptr src, size_t size, CUstream stream) {
  return SIM_CALL(copy(bytes(address(dst)), bytes(src), size, stream));
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t size) {
  return SIM_CALL(copy_and_wait(bytes(dst), bytes(src), size));
}

CUresult cuMemcpyHtoD(CUdeviceptr dst, const void* src, size_t size) {
  return SIM_CALL(copy_and_wait(bytes(dst), bytes(address(src)), size));
}

CUresult cuMemcpyDtoH(void* dst, CUdeviceptr src, size_t size) {
  return SIM_CALL(copy_and_wait(bytes(address(dst)), bytes(src), size));
}

CUresult cuMemsetD32Async(CUdeviceptr dst, unsigned value, size_t count, CUstream stream) {
  return SIM_CALL({
    require(dst % 4 == 0 && !is_pageable(bytes(dst), 4 * count));
    auto* words = reinterpret_cast<unsigned*>(dst);
    enqueue(stream, [=] { return std::fill_n(words, count, value), CUDA_SUCCESS; });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t size, CUstream stream) {
  return SIM_CALL(fill(bytes(dst), value, size, stream));
}

}  // extern "C"
