// Reads and writes a Cast's elements, which may be packed or misaligned.
#pragma once

#include "cuda/cast.h"

namespace interop::cuda {

template <class Op>
constexpr bool kIsPacked = (Op::kSteps & kPacked) != 0;

template <class Op>
constexpr int kStoredBits = kIsPacked<Op> ? format_of(Op::kSource).bits : 8 * size_of(Op::kSource);

// Neighbouring values as they were loaded. Unpacking them waits for the load, so it is left until
// all of a thread's loads are in flight.
template <class Op, int kLanes>
using Stored = Word<larger(kLanes* kStoredBits<Op> / 8, 1)>;

template <class Op, int kLanes, class Index, bool kFused>
__device__ __forceinline__ Stored<Op, kLanes> read(const Axes<Index, kFused>& axes, Index offset) {
  using Values = Stored<Op, kLanes>;
  if constexpr (kIsPacked<Op>) {
    constexpr int kPerByte = 8 / kStoredBits<Op>;
    if constexpr (kLanes < kPerByte) offset += axes.fusion.phase;
    const auto word = load<Values>(axes.src + (Signed<Index>(offset) >> log2_of(kPerByte)));
    if constexpr (kLanes < kPerByte) return word >> offset % kPerByte * kStoredBits<Op>;
    return word;
  } else if constexpr (Op::kSteps & kUnaligned) {
    Vector<u8, sizeof(Values)> bytes;
#pragma unroll
    for (unsigned i = 0; i < sizeof bytes; ++i) bytes.lane[i] = advance(axes.src, offset)[i];
    return bit_cast<Values>(bytes);
  } else {
    return load<Values>(advance(axes.src, offset));
  }
}

template <class Op, class Values>
__device__ __forceinline__ typename Op::Source lane_of(Values stored, int lane) {
  using Source = typename Op::Source;
  if constexpr (kIsPacked<Op>) {
    constexpr int kBits = kStoredBits<Op>;
    return bit_cast<Unsigned<sizeof stored>>(stored) >> lane * kBits & ((1 << kBits) - 1);
  } else {
    constexpr int kLanes = sizeof stored / sizeof(Source);
    return choose<kLanes>(lane,
                          [&](int i) { return bit_cast<Vector<Source, kLanes>>(stored).lane[i]; });
  }
}

template <class Op, class Results>
__device__ __forceinline__ void write(char* to, Results results) {
  if constexpr (Op::kSteps & kUnaligned) {
    const auto bytes = bit_cast<Vector<u8, sizeof results>>(results);
#pragma unroll
    for (unsigned i = 0; i < sizeof bytes; ++i) to[i] = bytes.lane[i];
  } else {
    store(to, results);
  }
}

}  // namespace interop::cuda
