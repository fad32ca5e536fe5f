// The scale and the offset, as a step between a Cast's source and its result.
#pragma once

#include "cuda/cast.h"

namespace interop::cuda {

// How many roles a Cast has.
template <class Op>
constexpr int kRolesOf = Op::kSteps & kAdd        ? kRoles
                         : Op::kSteps & kMultiply ? kOffset
                                                  : kScale;

template <int kLanes, class Value>
__device__ __forceinline__ auto vector_of(Value value) {
  Vector<decltype(value(0)), kLanes> values;
#pragma unroll
  for (int i = 0; i < kLanes; ++i) values.lane[i] = value(i);
  return values;
}

// A GPU's arithmetic gives one NaN for all, where the host passes an operand's on.
__device__ __forceinline__ float as_on_host(float result, float x, float y, u32 new_nan) {
  constexpr u32 kQuiet = FloatBits<Scalar::Float32>::kQuiet;
  if (result == result) return result;
  return bit_cast<float>(x != x   ? bit_cast<u32>(x) | kQuiet
                         : y != y ? bit_cast<u32>(y) | kQuiet
                                  : new_nan);
}

// The kCount scales and offsets that a thread needs, if its Cast has those steps.
template <class Op, int kCount, int kFactors = kRolesOf<Op> - kScale>
struct Factors {
  u32 bits[kFactors][kCount];

  // The i-th of a role lies at the offset where(role, i).
  template <class Where>
  __device__ __forceinline__ void fetch(const FusedPointers& operands, Where where) {
    const Fusion fusion = operands.fusion;
#pragma unroll
    for (int f = 0; f < kFactors; ++f) {
      if (fusion.place[f] == kAbsent) {
        // These change no value but a NaN.
        update(f, [&](int) { return bit_cast<u32>(f == 0 ? 1.0f : -0.0f); });
        continue;
      }
      const char* const base = fusion.place[f] == kInTable
                                   ? data_of(operands.fusion) + fusion.address[f]
                                   : reinterpret_cast<const char*>(fusion.address[f]);
      const auto from = [&](int i) { return advance(base, where(kScale + f, i)); };
      const Scalar type = fusion.type[f];
      if (type == Scalar::Float32) {
        update(f, [&](int i) { return load<u32>(from(i)); });
      } else if (type == Scalar::BFloat16 || type == Scalar::Float16) {
        update(f, [&](int i) { return load<u16>(from(i)); });
      } else {
        update(f, [&](int i) { return load<u8>(from(i)); });
      }
    }
    // Only now that all are in flight. These are the types that `copying/fusing.pxi` allows.
#pragma unroll
    for (int f = 0; f < kFactors; ++f) {
      const Scalar type = fusion.type[f];
      if (type == Scalar::Float32) continue;
      type == Scalar::Float8E8M0FNU  ? widen<Scalar::Float8E8M0FNU>(f)
      : type == Scalar::Float8E4M3FN ? widen<Scalar::Float8E4M3FN>(f)
      : type == Scalar::BFloat16     ? widen<Scalar::BFloat16>(f)
                                     : widen<Scalar::Float16>(f);
    }
    if (fusion.multiplier == 1) return;
    update(0, [&](int i) {
      const float scale = bit_cast<float>(bits[0][i]), by = fusion.multiplier;
      return bit_cast<u32>(as_on_host(__fmul_rn(scale, by), scale, by, fusion.new_nan));
    });
  }

  // Converts value(lane) for each lane. Its factor of a role is pick(role, lane, all of that role).
  template <int kLanes, class Value, class Pick>
  __device__ __forceinline__ auto apply(const FusedPointers& operands, Value value,
                                        Pick pick) const {
    using Widen = Cast<Op::kSource, Scalar::Float32, Op::kSteps & ~kSaturate>;
    using Narrow = Cast<Scalar::Float32, Op::kResult, Op::kSteps & kSaturate>;
    const auto step = [](int f, float x, float y) { return f ? __fadd_rn(x, y) : __fmul_rn(x, y); };
    const auto factor = [&](int f, int i) { return bit_cast<float>(pick(kScale + f, i, bits[f])); };

    // Only a NaN can come out wrong, and it stays a NaN to the end, so one test serves every step.
    Vector<u32, kLanes> wide;
    Widen::attempt(vector_of<kLanes>(value), wide);
    bool agrees = true;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      float x = bit_cast<float>(wide.lane[i]);
#pragma unroll
      for (int f = 0; f < kFactors; ++f) x = step(f, x, factor(f, i));
      agrees &= x == x;
      wide.lane[i] = bit_cast<u32>(x);
    }
    Vector<typename Op::Result, kLanes> result;
    if (__builtin_expect(agrees & Narrow::attempt(wide, result), true)) return result;

    // Unrolled, this rare loop would be most of the kernel.
#pragma unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      float x = bit_cast<float>(Widen::in_software(value(lane)));
#pragma unroll
      for (int f = 0; f < kFactors; ++f) {
        if (operands.fusion.place[f] == kAbsent) continue;
        const float y = choose<kLanes>(lane, [&](int i) { return factor(f, i); });
        x = as_on_host(step(f, x, y), x, y, operands.fusion.new_nan);
      }
      const auto exact = Narrow::in_software(bit_cast<u32>(x));
#pragma unroll
      for (int i = 0; i < kLanes; ++i) result.lane[i] = i == lane ? exact : result.lane[i];
    }
    return result;
  }

 private:
  template <class Make>
  __device__ __forceinline__ void update(int f, Make make) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) bits[f][i] = make(i);
  }

  template <Scalar kType>
  __device__ __forceinline__ void widen(int f) {
    update(f, [&](int i) { return cast<kType, Scalar::Float32>(bits[f][i], false); });
  }
};

template <class Op, int kCount>
struct Factors<Op, kCount, 0> {
  template <class Where>
  __device__ __forceinline__ void fetch(const Pointers&, Where) {}

  template <int kLanes, class Value, class Pick>
  __device__ __forceinline__ auto apply(const Pointers&, Value value, Pick) const {
    return Op::apply(vector_of<kLanes>(value));
  }
};

}  // namespace interop::cuda
