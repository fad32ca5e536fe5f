// Keeps a stream from starting while a benchmark queues work behind it.

namespace interop::cuda {

// Both flags are in pinned host memory.
struct HoldArguments {
  const volatile int* released;
  volatile int* timed_out;
  long long most_cycles;
};

// It gives up in the end, since the host may be waiting for the very work that is held back.
__global__ void hold(const HoldArguments a) {
  const long long start = clock64();
  while (!*a.released) {
    if (clock64() - start > a.most_cycles) {
      *a.timed_out = 1;
      return;
    }
  }
}

}  // namespace interop::cuda
