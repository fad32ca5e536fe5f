// The one definition of every conversion, for the host compiler and for NVRTC.
//
// Nothing here branches on a value, so loops over it vectorise. No floating-point operation depends
// on a subnormal operand or result, so flush-to-zero changes nothing. A NaN keeps its sign and as
// much of its payload as fits. Rounding is to nearest even, in one step, as in NumPy and ml_dtypes.
#pragma once

#include "element/format.h"

namespace interop {
namespace element {

template <Scalar kType>
using Word = typename FloatBits<kType>::Word;

template <Scalar kType>
INTEROP_INLINE typename FloatBits<kType>::Native power_of_two(int exponent) {
  using F = FloatBits<kType>;
  return bit_cast<typename F::Native>(Word<kType>(F::kBias + exponent) << F::kMantissa);
}

// Exact, from a signed float type to Float32 or Float64.
template <Scalar kFrom, Scalar kTo>
INTEROP_INLINE Word<kTo> widen(Word<kTo> bits) {
  using F = FloatBits<kFrom>;
  using T = FloatBits<kTo>;
  using W = Word<kTo>;
  constexpr int kShift = T::kMantissa - F::kMantissa;
  if constexpr (F::kBias == T::kBias) {
    return bits << kShift;
  } else {
    const W magnitude = bits & F::kMagnitude;
    const auto subnormal = static_cast<typename T::Native>(static_cast<i32>(magnitude)) *
                           power_of_two<kTo>(1 - F::kBias - F::kMantissa);
    W result = (magnitude << kShift) + (W{T::kBias - F::kBias} << T::kMantissa);
    result = magnitude < F::kSmallestNormal ? bit_cast<W>(subnormal) : result;
    if constexpr (F::kSpecials == Specials::Ieee) {
      result |= magnitude >= F::kInfinity ? T::kInfinity : 0;
      result |= magnitude > F::kInfinity ? T::kQuiet : 0;
    } else if constexpr (F::kSpecials == Specials::TopIsNan) {
      result = magnitude == F::kMagnitude ? T::kInfinity | T::kQuiet : result;
    } else if constexpr (F::kSpecials == Specials::NegativeZero) {
      result = bits == F::kSign ? T::kInfinity | T::kQuiet : result;
    }
    return result | (bits & F::kSign) << (T::kBits - F::kBits);
  }
}

// The nearest magnitude of the narrower type, were its exponent unbounded above.
template <Scalar kFrom, Scalar kTo>
INTEROP_INLINE Word<kFrom> round_magnitude(Word<kFrom> magnitude) {
  using F = FloatBits<kFrom>;
  using T = FloatBits<kTo>;
  using W = Word<kFrom>;
  constexpr int kShift = F::kMantissa - T::kMantissa;
  constexpr W kRebias = W{F::kBias - T::kBias} << F::kMantissa;
  constexpr W kUnderHalf = (W{1} << (kShift - 1)) - 1;
  const W normal = (magnitude + (kUnderHalf - kRebias) + (magnitude >> kShift & 1)) >> kShift;
  if constexpr (kRebias == 0) {
    return normal;
  } else {
    // Adding a number whose last place is the target's smallest subnormal rounds to that place.
    const auto anchor = power_of_two<kFrom>(1 - T::kBias + kShift);
    const W sum = bit_cast<W>(bit_cast<typename F::Native>(magnitude) + anchor);
    return magnitude < kRebias + F::kSmallestNormal ? sum - bit_cast<W>(anchor) : normal;
  }
}

// From Float32 or Float64 to a narrower signed float type.
template <Scalar kFrom, Scalar kTo>
INTEROP_INLINE Word<kFrom> narrow(Word<kFrom> bits, bool saturate) {
  using F = FloatBits<kFrom>;
  using T = FloatBits<kTo>;
  using W = Word<kFrom>;
  const W magnitude = bits & F::kMagnitude;
  const W sign = bits >> (F::kBits - T::kBits) & T::kSign;
  const bool is_nan = magnitude > F::kInfinity;
  // The pattern after the largest value is infinity or NaN, whichever the type overflows to.
  const W limit = T::kLargest + (saturate || T::kSpecials == Specials::None ? 0 : 1);
  W result = round_magnitude<kFrom, kTo>(magnitude);
  result = result < limit ? result : limit;
  if constexpr (T::kSpecials == Specials::Ieee) {
    const W payload = magnitude >> (F::kMantissa - T::kMantissa) & T::kMagnitude;
    return (is_nan ? payload | T::kQuiet : result) | sign;
  } else if constexpr (T::kSpecials == Specials::TopIsNan) {
    return (is_nan ? T::kMagnitude : result) | sign;
  } else if constexpr (T::kSpecials == Specials::NegativeZero) {
    return is_nan ? T::kSign : result | (result == 0 ? 0 : sign);
  } else {
    return is_nan ? sign ^ T::kSign : result | sign;  // As ml_dtypes: a zero of the other sign.
  }
}

// E8M0 is a bare exponent: 0 means 2^-127 and 255 NaN. As in ml_dtypes, ties round up, underflow
// gives the smallest value, and zero and negative numbers give NaN.
template <Scalar kFrom>
INTEROP_INLINE Word<kFrom> to_exponent(Word<kFrom> bits, bool saturate) {
  using F = FloatBits<kFrom>;
  i32 exponent = static_cast<i32>((bits + F::kQuiet) >> F::kMantissa) - (F::kBias - 127);
  if constexpr (kFrom == Scalar::Float32) exponent = bits < 0x600000 ? 0 : exponent;
  const i32 limit = saturate ? 254 : 255;
  exponent = exponent < 0 ? 0 : exponent;
  exponent = exponent < limit ? exponent : limit;
  return bits - 1 >= F::kInfinity ? 255 : exponent;
}

INTEROP_INLINE u32 from_exponent(u32 bits) {
  return bits << 23 | (bits == 0 || bits == 255 ? 0x400000 : 0);
}

template <Scalar kType>
INTEROP_INLINE Word<kType> clamp_infinity(Word<kType> bits, bool saturate) {
  using F = FloatBits<kType>;
  return bits - (saturate & ((bits & F::kMagnitude) == F::kInfinity));
}

template <Scalar kType>
struct IntegerBits {
  static constexpr int kBits = format_of(kType).bits;
  static constexpr bool kSigned = format_of(kType).family == Family::Signed;
  static constexpr u64 kMask = ~u64{0} >> (64 - kBits);
  static constexpr u64 kMax = kMask >> (kSigned ? 1 : 0);
  static constexpr i64 kMin = kSigned ? -static_cast<i64>(kMax) - 1 : 0;
  using Value =
      Either<kBits == 64, Either<kSigned, i64, u64>, Either<kBits == 32 && !kSigned, u32, i32>>;
};

// Any nonzero byte is true, and padding bits are ignored.
template <Scalar kType>
INTEROP_INLINE typename IntegerBits<kType>::Value integer_value(Bits<kType> bits) {
  using I = IntegerBits<kType>;
  using Value = typename I::Value;
  if constexpr (kType == Scalar::Bool) {
    return bits != 0;
  } else if constexpr (I::kSigned && I::kBits < 32) {
    return static_cast<i32>(u32{bits} << (32 - I::kBits)) >> (32 - I::kBits);
  } else {
    return static_cast<Value>(bits & static_cast<Bits<kType>>(I::kMask));
  }
}

// The nearest value that kTo holds. Only a limit that lies inside kFrom's range costs anything.
template <Scalar kFrom, Scalar kTo>
INTEROP_INLINE typename IntegerBits<kFrom>::Value clamp_integer(
    typename IntegerBits<kFrom>::Value value) {
  using F = IntegerBits<kFrom>;
  using T = IntegerBits<kTo>;
  using Value = typename F::Value;
  if constexpr (F::kMax > T::kMax) value = value < Value{T::kMax} ? value : Value{T::kMax};
  if constexpr (F::kMin < T::kMin) value = value > Value{T::kMin} ? value : Value{T::kMin};
  return value;
}

// Truncates and saturates; NaN gives zero.
template <Scalar kFrom, Scalar kTo>
INTEROP_INLINE Bits<kTo> truncate(Word<kFrom> bits) {
  using I = IntegerBits<kTo>;
  using Value = typename I::Value;
  using Native = typename FloatBits<kFrom>::Native;
  constexpr auto kMax = static_cast<Value>(I::kMax);
  const Native high = power_of_two<kFrom>(I::kBits - I::kSigned);
  const Native low = I::kSigned ? -high : 0;
  Native value = bit_cast<Native>(bits);
  const bool too_high = value >= high;
  value = value < high ? value : 0;
  value = value > low ? value : low;
  const Value result = too_high ? kMax : static_cast<Value>(value);
  return static_cast<Bits<kTo>>(result & static_cast<Value>(I::kMask));
}

// From Float32 or Float64 to any real type.
template <Scalar kFrom, Scalar kTo>
INTEROP_INLINE Bits<kTo> from_native(Word<kFrom> bits, bool saturate) {
  if constexpr (kTo == Scalar::Bool) {
    return (bits & FloatBits<kFrom>::kMagnitude) != 0;
  } else if constexpr (format_of(kTo).family != Family::Float) {
    return truncate<kFrom, kTo>(bits);
  } else if constexpr (kTo == Scalar::Float8E8M0FNU) {
    return static_cast<u8>(to_exponent<kFrom>(bits, saturate));
  } else if constexpr (size_of(kTo) >= size_of(kFrom)) {
    return clamp_infinity<kTo>(widen<kFrom, kTo>(bits), saturate);
  } else {
    return static_cast<Bits<kTo>>(narrow<kFrom, kTo>(bits, saturate));
  }
}

// A double that rounds to any narrower float as the integer itself would: the bits that do not fit
// are folded into the last one that does.
template <class Integer>
INTEROP_INLINE double round_to_odd(Integer value) {
  if constexpr (sizeof(Integer) == 8) {
    constexpr Integer kLost = 0x7ff;
    const bool fits = static_cast<u64>(value >> 52) + 1 <= 1;
    value = fits ? value : (value | ((value & kLost) + kLost)) & ~kLost;
  }
  return static_cast<double>(value);
}

template <Scalar kFrom, Scalar kTo>
INTEROP_INLINE Bits<kTo> from_integer(Bits<kFrom> bits, bool saturate) {
  const auto value = integer_value<kFrom>(bits);
  if constexpr (kTo == Scalar::Bool) {
    return value != 0;
  } else if constexpr (format_of(kTo).family != Family::Float) {
    const auto kept = saturate ? clamp_integer<kFrom, kTo>(value) : value;
    return static_cast<Bits<kTo>>(kept) & static_cast<Bits<kTo>>(IntegerBits<kTo>::kMask);
  } else if constexpr (kTo == Scalar::Float32 || kTo == Scalar::Float64) {
    return bit_cast<Bits<kTo>>(static_cast<typename FloatBits<kTo>::Native>(value));
  } else if constexpr (size_of(kFrom) <= 2) {
    return from_native<Scalar::Float32, kTo>(bit_cast<u32>(static_cast<float>(value)), saturate);
  } else {
    return from_native<Scalar::Float64, kTo>(bit_cast<u64>(round_to_odd(value)), saturate);
  }
}

template <Scalar kFrom, Scalar kTo>
INTEROP_INLINE Bits<kTo> cast_real(Bits<kFrom> bits, bool saturate) {
  if constexpr (format_of(kFrom).family != Family::Float) {
    return from_integer<kFrom, kTo>(bits, saturate);
  } else if constexpr (kFrom == Scalar::Float64) {
    return from_native<kFrom, kTo>(bits, saturate);
  } else if constexpr (kFrom == Scalar::Float8E8M0FNU) {
    return from_native<Scalar::Float32, kTo>(from_exponent(bits), saturate);
  } else {
    return from_native<Scalar::Float32, kTo>(widen<kFrom, Scalar::Float32>(bits), saturate);
  }
}

template <class T>
INTEROP_INLINE T reverse_bytes(T bits) {
  if constexpr (sizeof(T) == 1) {
    return bits;
  } else {
    using Half = Unsigned<sizeof(T) / 2>;
    constexpr int kHalf = 4 * sizeof(T);
    return static_cast<T>(T{reverse_bytes(static_cast<Half>(bits))} << kHalf |
                          reverse_bytes(static_cast<Half>(bits >> kHalf)));
  }
}

template <Scalar kType>
INTEROP_INLINE Bits<kType> negative(Bits<kType> bits) {
  using B = Bits<kType>;
  if constexpr (kType == Scalar::Bool) {
    return bits;
  } else if constexpr (format_of(kType).family != Family::Float) {
    return static_cast<B>(B{0} - bits) & static_cast<B>(IntegerBits<kType>::kMask);
  } else if constexpr (kType == Scalar::Float8E8M0FNU) {
    return 255;
  } else {
    using F = FloatBits<kType>;
    const bool signless = F::kSpecials == Specials::NegativeZero && (bits & F::kMagnitude) == 0;
    return static_cast<B>((signless ? bits : bits ^ F::kSign) & (F::kSign | F::kMagnitude));
  }
}

}  // namespace element

// The steps of a Conversion that stay within the source type.
template <Scalar kType>
INTEROP_INLINE Bits<kType> adjust(Bits<kType> bits, bool swap_bytes, bool conjugate, bool negate) {
  if constexpr (is_complex(kType)) {
    return {adjust<part_of(kType)>(bits.real, swap_bytes, false, negate),
            adjust<part_of(kType)>(bits.imag, swap_bytes, false, negate != conjugate)};
  } else {
    bits = swap_bytes ? element::reverse_bytes(bits) : bits;
    return negate ? element::negative<kType>(bits) : bits;
  }
}

// With `saturate`, infinities clamp too, unless the two types are the same: that keeps every bit.
template <Scalar kFrom, Scalar kTo>
INTEROP_INLINE Bits<kTo> cast(Bits<kFrom> bits, bool saturate) {
  static_assert(is_complex(kTo) || !is_complex(kFrom), "complex to real is not a cast");
  if constexpr (kFrom == kTo) {
    return bits;
  } else if constexpr (is_complex(kFrom)) {
    return {element::cast_real<part_of(kFrom), part_of(kTo)>(bits.real, saturate),
            element::cast_real<part_of(kFrom), part_of(kTo)>(bits.imag, saturate)};
  } else if constexpr (is_complex(kTo)) {
    return {element::cast_real<kFrom, part_of(kTo)>(bits, saturate), 0};
  } else {
    return element::cast_real<kFrom, kTo>(bits, saturate);
  }
}

// A whole Conversion, whose types must be kFrom and kTo. Constant flags cost nothing.
template <Scalar kFrom, Scalar kTo>
INTEROP_INLINE Bits<kTo> convert(Bits<kFrom> bits, Conversion c) {
  return cast<kFrom, kTo>(adjust<kFrom>(bits, c.swap_bytes, c.conjugate, c.negate), c.saturate);
}

}  // namespace interop
