// Copies that look rows up in an index, read packed values, or apply a scale and an offset. Any
// number of them share a launch. Each goes in its destination's order, kLanes elements to a store.
#include "cuda/cast.h"
#include "cuda/jobs.h"

namespace interop::cuda {

template <class T>
__device__ __forceinline__ T load_anywhere(const char* from, bool aligned) {
  if (aligned) return load<T>(from);
  Vector<u8, sizeof(T)> bytes;
#pragma unroll
  for (unsigned i = 0; i < sizeof(T); ++i) bytes.lane[i] = load<u8>(from + i);
  return bit_cast<T>(bytes);
}

template <class T>
__device__ __forceinline__ void store_anywhere(char* to, T value, bool aligned) {
  if (aligned) return store(to, value);
  const auto bytes = bit_cast<Vector<u8, sizeof(T)>>(value);
#pragma unroll
  for (unsigned i = 0; i < sizeof(T); ++i) store(to + i, bytes.lane[i]);
}

template <Scalar kFrom, int kLanes>
__device__ __forceinline__ Vector<Bits<kFrom>, kLanes> load_values(const FusedArguments& a, i64 at,
                                                                   bool aligned) {
  constexpr int kBits = format_of(kFrom).bits;
  const char* const src = reinterpret_cast<const char*>(a.address[kSrc]);
  Vector<Bits<kFrom>, kLanes> values;
  if constexpr (kBits < 8) {
    if (a.packed) {
      constexpr unsigned kMask = (1 << kBits) - 1;
      if constexpr (kLanes * kBits >= 8) {
        if (a.whole_vectors) {
          const auto word = load<Unsigned<kLanes * kBits / 8>>(src + (at * kBits >> 3));
#pragma unroll
          for (int i = 0; i < kLanes; ++i) values.lane[i] = word >> i * kBits & kMask;
          return values;
        }
      }
#pragma unroll
      for (int i = 0; i < kLanes; ++i) {
        const i64 bit = (at + i * a.lane_stride[kSrc]) * kBits;
        values.lane[i] = load<u8>(src + (bit >> 3)) >> (bit & 7) & kMask;
      }
      return values;
    }
  }
  if (kLanes > 1 && a.whole_vectors) return load<Vector<Bits<kFrom>, kLanes>>(src + at);
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    values.lane[i] = load_anywhere<Bits<kFrom>>(src + (at + i * a.lane_stride[kSrc]), aligned);
  }
  return values;
}

template <Scalar kType>
__device__ __forceinline__ float widened(const char* from) {
  return bit_cast<float>(cast<kType, Scalar::Float32>(load<Bits<kType>>(from), false));
}

// These are all the types that `copying.fusing` lets a factor have.
__device__ __forceinline__ float load_factor(const char* from, Scalar type) {
  return type == Scalar::Float32        ? load<float>(from)
         : type == Scalar::BFloat16     ? widened<Scalar::BFloat16>(from)
         : type == Scalar::Float16      ? widened<Scalar::Float16>(from)
         : type == Scalar::Float8E4M3FN ? widened<Scalar::Float8E4M3FN>(from)
                                        : widened<Scalar::Float8E8M0FNU>(from);
}

// A GPU's arithmetic gives one NaN for all, where the host passes an operand's on.
__device__ __forceinline__ float as_on_host(float result, float x, float y, u32 new_nan) {
  constexpr u32 kQuiet = FloatBits<Scalar::Float32>::kQuiet;
  if (result == result) return result;
  return bit_cast<float>(x != x   ? bit_cast<u32>(x) | kQuiet
                         : y != y ? bit_cast<u32>(y) | kQuiet
                                  : new_nan);
}

// Only Float32 factors differ between lanes.
template <int kLanes>
__device__ __forceinline__ void apply_factor(const FusedArguments& a, Role role, const char* data,
                                             i64 at, Vector<u32, kLanes>& values) {
  if (a.factor[role - kScale].place == kAbsent) return;
  const char* const from = a.factor[role - kScale].place == kInTable
                               ? data + (a.address[role] + at)
                               : reinterpret_cast<const char*>(a.address[role]) + at;
  const auto multiplied = [&](float factor) {
    if (role != kScale || a.multiplier == 1) return factor;
    return as_on_host(__fmul_rn(factor, a.multiplier), factor, a.multiplier, a.new_nan);
  };
  float factor = multiplied(load_factor(from, a.factor[role - kScale].type));
  const i64 lane_stride = a.lane_stride[role];
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    if (i > 0 && lane_stride != 0) factor = multiplied(load<float>(from + i * lane_stride));
    const float value = bit_cast<float>(values.lane[i]);
    const float result = role == kScale ? __fmul_rn(value, factor) : __fadd_rn(value, factor);
    values.lane[i] = bit_cast<u32>(as_on_host(result, value, factor, a.new_nan));
  }
}

template <Scalar kFrom, Scalar kTo, unsigned kSteps, int kLanes, bool kScaled>
__global__ void __launch_bounds__(kThreads) fused(const INTEROP_IN_PLACE BatchArguments batch) {
  constexpr int kUsed = kScaled ? kRoles : kScale;
  const char* const table = batch.table ? batch.table : batch.own_table;
  const Job job = find_job(reinterpret_cast<const Job*>(table + batch.jobs_offset), batch.jobs);
  const auto& a = *reinterpret_cast<const FusedArguments*>(table + job.record);
  const char* const data = table + a.data_offset;
  const u32 block = blockIdx.x - job.first_block;
  if (piece(block, 0) >= a.count) return;

  // A piece past the end wraps to a real element, so loads need no guard.
  u32 left[kInFlight];
  i64 at[kInFlight][kUsed];
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    left[k] = piece(block, k);
#pragma unroll
    for (int role = 0; role < kUsed; ++role) at[k][role] = role == kSrc ? a.src_start : 0;
  }
#pragma unroll 1
  for (int i = 0; i < a.ndim; ++i) {
    const Divisor<u32> size = a.axis[i].size;
    u32 position[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) position[k] = divide(left[k], size);
#pragma unroll
    for (int role = 0; role < kUsed; ++role) {
      const i64 stride = a.axis[i].stride[role];
      const bool listed = a.axis[i].listed >> role & 1;
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        at[k][role] +=
            listed ? load<i64>(data + stride + sizeof(i64) * position[k]) : position[k] * stride;
      }
    }
  }

  // Vectors, and the words that plain bits move as, are always aligned.
  const bool aligned = kLanes > 1 || (kFrom == kTo && kSteps == 0 && !kScaled) || a.aligned;
  Vector<Bits<kFrom>, kLanes> loaded[kInFlight];
#pragma unroll
  for (int k = 0; k < kInFlight; ++k)
    loaded[k] = load_values<kFrom, kLanes>(a, at[k][kSrc], aligned);
#pragma unroll
  for (int k = 0; k < kInFlight; ++k) {
    if (piece(block, k) >= a.count) return;
    char* const dst = reinterpret_cast<char*>(a.address[kDst]) + at[k][kDst];
    if constexpr (kScaled) {
      auto values = Cast<kFrom, Scalar::Float32, kSteps & ~kSaturate>::apply(loaded[k]);
      apply_factor(a, kScale, data, at[k][kScale], values);
      apply_factor(a, kOffset, data, at[k][kOffset], values);
      store_anywhere(dst, Cast<Scalar::Float32, kTo, kSteps & kSaturate>::apply(values), aligned);
    } else {
      store_anywhere(dst, Cast<kFrom, kTo, kSteps>::apply(loaded[k]), aligned);
    }
  }
}

}  // namespace interop::cuda
