// Runs a grid on the calling thread: blocks one after another, a block's threads as fibers.
//
// A thread runs alone until its next barrier, shared memory starts as garbage, and every other
// block takes its threads in reverse, so a missing barrier gives wrong bytes every time.
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cfenv>
#include <cstring>
#include <string>

#include "shim.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;
unsigned long cudasim_blocks;

namespace {

constexpr unsigned kMaxThreads = 1024;
constexpr unsigned kMaxArgumentBytes = 4096;
constexpr unsigned kMaxSharedBytes = 48 << 10;
// Room for a sanitizer's report; the odd part keeps the stacks out of each other's cache sets.
constexpr unsigned long kStackBytes = (256 << 10) + 448;

enum Result { kSuccess = 0, kInvalidValue = 1, kIllegalAddress = 700, kMisalignedAddress = 716 };

// The compiler's own jumps switch stacks on any architecture, without swapcontext's system call.
using Context = void* [5];

struct Fiber {
  Context context;
  uint3 index;
  bool started, finished;
};

pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;
Fiber fibers[kMaxThreads];
Fiber* current;
Context scheduler;
const CudasimKernel* kernel;
const void* argument;
Result fault;
std::string removed_file;
int removed_line;
char* const stacks =
    static_cast<char*>(mmap(nullptr, kMaxThreads* kStackBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));

__attribute__((noipa)) void jump(Context to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void transfer(Context from, Context to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

void serve() {
  for (;;) {
    kernel->thread(argument);
    current->finished = true;
    transfer(current->context, scheduler);
  }
}

__attribute__((noipa)) void start(Fiber& fiber) {
  static ucontext_t entry;
  getcontext(&entry);
  entry.uc_stack = {stacks + (&fiber - fibers) * kStackBytes, 0, kStackBytes};
  makecontext(&entry, serve, 0);
  fiber.started = true;
  if (__builtin_setjmp(scheduler) == 0) setcontext(&entry);
}

void stop(Result result) {
  fault = result;
  jump(scheduler);
}

void run_block(unsigned threads, bool reversed) {
  ++cudasim_blocks;
  // Volatile keeps this from becoming memset, which AddressSanitizer would check.
  for (volatile char* byte = kernel->shared_begin; byte < kernel->shared_end; ++byte) *byte = 0x5b;
  for (unsigned i = 0; i < threads; ++i) fibers[i].finished = false;
  for (bool waiting = true; waiting;) {
    waiting = false;
    for (unsigned i = 0; i < threads && !fault; ++i) {
      current = &fibers[reversed ? threads - 1 - i : i];
      if (current->finished) continue;
      threadIdx = current->index;
      current->started ? transfer(scheduler, current->context) : start(*current);
      waiting |= !current->finished;
    }
  }
}

bool is_launchable(const unsigned grid[3], const unsigned block[3]) {
  const unsigned long threads = 1ul * block[0] * block[1] * block[2];
  return threads - 1 < kMaxThreads && block[2] <= 64 && grid[0] - 1 < 0x7fffffff &&
         grid[1] - 1 < 0xffff && grid[2] - 1 < 0xffff;
}

uint3 unflatten(unsigned long index, uint3 extent) {
  return {unsigned(index % extent.x), unsigned(index / extent.x % extent.y),
          unsigned(index / extent.x / extent.y)};
}

}  // namespace

extern "C" {

void __syncthreads(const char* file, int line) {
  // By name alone, since a cached kernel may have been compiled in another environment.
  const bool is_removed = line == removed_line && basename(file) == removed_file;
  if (!is_removed) transfer(current->context, scheduler);
}

void cudasim_remove_barrier(const char* file, int line) {
  removed_file = file, removed_line = line;
}

// Leaps, so that a kernel which spins for a while ends at once.
long long clock64() {
  static long long cycles;
  return cycles += 1ll << 32;
}

// Without the sanitizers' own libraries, the compiler's alignment and bounds checks end here.
void __ubsan_handle_type_mismatch_v1(void*, void*) { stop(kMisalignedAddress); }
void __ubsan_handle_out_of_bounds(void*, void*) { stop(kIllegalAddress); }

CudasimSpace cudasim_space_of(const void* address) {
  if (!kernel) return CudasimSpace::Private;
  const auto within = [address](const void* begin, unsigned long bytes) {
    return static_cast<const char*>(address) - static_cast<const char*>(begin) + 0ul < bytes;
  };
  if (within(kernel->shared_begin, kernel->shared_end - kernel->shared_begin)) {
    return CudasimSpace::Shared;
  }
  bool is_private = within(stacks, kMaxThreads * kStackBytes) ||
                    within(argument, kMaxArgumentBytes) ||
                    within(kernel->library_begin, kernel->shared_begin - kernel->library_begin);
  const uint3* const built_ins[] = {&threadIdx, &blockIdx, &blockDim, &gridDim};
  for (const uint3* built_in : built_ins) is_private |= within(built_in, sizeof(uint3));
  return is_private ? CudasimSpace::Private : CudasimSpace::Global;
}

int cudasim_launch(const CudasimKernel& launched, const unsigned grid[3], const unsigned block[3],
                   unsigned dynamic_shared_bytes, const void* launch_argument) {
  if (!is_launchable(grid, block) || dynamic_shared_bytes > kMaxSharedBytes) return kInvalidValue;
  pthread_mutex_lock(&device_lock);
  std::fenv_t callers;  // XLA's threads flush subnormals to zero, which a GPU would not.
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  kernel = &launched;
  argument = launch_argument;
  fault = kSuccess;
  gridDim = {grid[0], grid[1], grid[2]};
  blockDim = {block[0], block[1], block[2]};
  const unsigned threads = block[0] * block[1] * block[2];
  for (unsigned i = 0; i < threads; ++i) fibers[i].index = unflatten(i, blockDim);
  for (unsigned long i = 0; i < 1ul * grid[0] * grid[1] * grid[2] && !fault; ++i) {
    blockIdx = unflatten(i, gridDim);
    run_block(threads, i % 2);
  }
  kernel = nullptr;
  std::fesetenv(&callers);
  const Result result = fault;
  if (result != kSuccess) {
    for (Fiber& fiber : fibers) fiber.started = false;
  }
  pthread_mutex_unlock(&device_lock);
  return result;
}
}
