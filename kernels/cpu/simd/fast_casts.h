// Casts of one block of values, with the bits of their definitions in element/cast.h but in fewer
// instructions. They rely on the default floating-point mode.
#pragma once

#include "cpu/simd/vector.h"
#include "element/cast.h"

namespace interop::cpu {
namespace {

constexpr bool is_float(Scalar type) { return format_of(type).family == Family::Float; }
constexpr bool is_small_float(Scalar type) { return is_float(type) && size_of(type) < 4; }

// The count is constant and fills whole vectors, so the compiler writes no loop for what is left.
template <int kCount, class In, class Function>
INTEROP_INLINE void map(char* __restrict out, const char* __restrict in, Function function) {
#pragma GCC ivdep
#pragma GCC unroll 1  // GCC would unroll first, and then fail to vectorise.
  for (int i = 0; i < kCount; ++i) {
    const auto result = function(load<In>(in + i * sizeof(In)));
    store(out + i * sizeof result, result);
  }
}

using Floats = Vector<kVectorBytes, float>;
using Words = Vector<kVectorBytes, i32>;
constexpr int kWords = kVectorBytes / 4;

// NaN gives `low`.
template <class V>
INTEROP_INLINE V clamp(V values, V low, V high) {
  [[maybe_unused]] constexpr bool kDoubles = sizeof values[0] == 8;
#if defined(__AVX512F__)
  if constexpr (kDoubles) {
    return _mm512_maskz_min_pd(0xff, _mm512_maskz_max_pd(0xff, values, low), high);
  } else {
    return _mm512_maskz_min_ps(0xffff, _mm512_maskz_max_ps(0xffff, values, low), high);
  }
#elif defined(__AVX2__)
  if constexpr (kDoubles) {
    return _mm256_min_pd(_mm256_max_pd(values, low), high);
  } else {
    return _mm256_min_ps(_mm256_max_ps(values, low), high);
  }
#else
  values = values > low ? values : low;
  return values < high ? values : high;
#endif
}

// The nearest values within the range of an integer whose limits they hold exactly. NaN gives zero.
template <Scalar kTo, class T>
INTEROP_INLINE Vector<kVectorBytes, T> clamp_to(const char* in) {
  using I = element::IntegerBits<kTo>;
  using V = Vector<kVectorBytes, T>;
  const V values = load<V>(in), clamped = clamp(values, V{} + T{I::kMin}, V{} + T{I::kMax});
  return I::kSigned ? V(decltype(values == values)(clamped) & (values == values)) : clamped;
}

#if defined(__AVX2__)
// Compilers widen and narrow by one doubling at a time, and mend the order of the lanes after each.
constexpr bool kResizesByHand = true;

#if defined(__AVX512F__)
#define INTEROP_WIDE(name) _mm512_##name
#define INTEROP_WIDEN(name, value) _mm512_maskz_##name(0xffff, value)
using Integers = __m512i;
#else
#define INTEROP_WIDE(name) _mm256_##name
#define INTEROP_WIDEN(name, value) _mm256_##name(value)
using Integers = __m256i;
#endif

// A vector of integers of one or two bytes.
template <Scalar kFrom>
INTEROP_INLINE Words load_words(const char* in) {
  constexpr bool kSigned = format_of(kFrom).family == Family::Signed;
  if constexpr (size_of(kFrom) == 2) {
    const auto halves = load<Vector<kVectorBytes / 2, long long>>(in);
    return Words(kSigned ? INTEROP_WIDEN(cvtepi16_epi32, halves)
                         : INTEROP_WIDEN(cvtepu16_epi32, halves));
  } else {
    __m128i bytes = kWords == 16 ? load<__m128i>(in) : _mm_cvtsi64_si128(load<int64_t>(in));
    if (kFrom == Scalar::Bool) bytes = _mm_min_epu8(bytes, _mm_set1_epi8(1));
    return Words(kSigned ? INTEROP_WIDEN(cvtepi8_epi32, bytes)
                         : INTEROP_WIDEN(cvtepu8_epi32, bytes));
  }
}

// One vector of kTo, an integer of one or two bytes, with each word clamped to its range.
template <Scalar kTo>
INTEROP_INLINE Words pack_words(const Words* words) {
  constexpr bool kSigned = format_of(kTo).family == Family::Signed;
  constexpr int kParts = 4 / size_of(kTo), kLanes = kVectorBytes / 16;
  const auto pack = [&](int i) {
    return kSigned || kParts == 4
               ? INTEROP_WIDE(packs_epi32)(Integers(words[i]), Integers(words[i + 1]))
               : INTEROP_WIDE(packus_epi32)(Integers(words[i]), Integers(words[i + 1]));
  };
  Integers packed = pack(0);
  if constexpr (kParts == 4) {
    packed = kSigned ? INTEROP_WIDE(packs_epi16)(packed, pack(2))
                     : INTEROP_WIDE(packus_epi16)(packed, pack(2));
  }
  constexpr auto order = [] {
    struct {
      i32 words[kWords];
    } from{};
    for (int i = 0, run = 4 / kParts; i < kWords; ++i)
      from.words[i] = i / run % kLanes * 4 + i / run / kLanes * run + i % run;
    return from;
  }();
#if defined(__AVX512F__)
  return Words(_mm512_maskz_permutexvar_epi32(0xffff, load<Integers>(&order), packed));
#else
  return Words(_mm256_permutevar8x32_epi32(packed, load<Integers>(&order)));
#endif
}

INTEROP_INLINE Floats load_float16(const char* in) {
  return INTEROP_WIDEN(cvtph_ps, (load<Vector<kVectorBytes / 2, long long>>(in)));
}

INTEROP_INLINE void store_float16(char* out, Floats values) {
#if defined(__AVX512F__)
  store(out, _mm512_maskz_cvtps_ph(0xffff, values, 0));
#else
  store(out, _mm256_cvtps_ph(values, 0));
#endif
}
#undef INTEROP_WIDE
#undef INTEROP_WIDEN
#else
constexpr bool kResizesByHand = false;
template <Scalar kFrom>
Words load_words(const char* in);
template <Scalar kTo>
Words pack_words(const Words* words);
#endif

#if defined(__aarch64__)
INTEROP_INLINE Floats load_float16(const char* in) {
  return Floats(vcvt_f32_f16(load<float16x4_t>(in)));
}
INTEROP_INLINE void store_float16(char* out, Floats values) {
  store(out, vcvt_f16_f32(float32x4_t(values)));
}
#endif

#if defined(__AVX2__) && !defined(__AVX512F__)
#define INTEROP_AVX2
// Sixteen values. Their high and low halves are parted first, so one vector rounds them all.
template <bool kFinite>
INTEROP_INLINE __m256i round_to_bfloat16(__m256 a, __m256 b) {
  const auto part = [](__m256 values) {
    const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    return _mm256_shuffle_epi8(__m256i(values), _mm256_broadcastsi128_si256(order));
  };
  using Halves = Vector<32, u16>;
  const auto low = _mm256_unpacklo_epi64(part(a), part(b));
  const auto high = Halves(_mm256_unpackhi_epi64(part(a), part(b)));
  const auto carry = Halves(_mm256_avg_epu16(low, __m256i((high & 1) | 0x7ffe))) >> 15;
  if (kFinite) return _mm256_permute4x64_epi64(__m256i(high + carry), 0xd8);
  const auto is_nan = Halves(_mm256_packs_epi32(__m256i(a != a), __m256i(b != b)));
  return _mm256_permute4x64_epi64(__m256i((high + (carry & ~is_nan)) | (is_nan & 0x40)), 0xd8);
}

#endif

// The magnitude of element::narrow, in the low bits, for one value or a vector of them. Adding an
// anchor whose last place is the result's does the rounding, and the anchor's low bits bring the
// result's exponent with them.
template <Scalar kTo, bool kSaturate>
INTEROP_INLINE Words narrow_magnitude(Words bits) {
  using F = FloatBits<Scalar::Float32>;
  using T = FloatBits<kTo>;
  constexpr int kShift = F::kMantissa - T::kMantissa;
  constexpr i32 kRebias = (F::kBias - T::kBias) << F::kMantissa;
  constexpr i32 kLeastNormal = kRebias + F::kSmallestNormal;
  constexpr i32 kLimit = kRebias + ((T::kLargest + !kSaturate) << kShift);
  const Words magnitude = bits & i32{F::kMagnitude};
  const Words clamped = magnitude < kLimit ? magnitude : kLimit;
  const Words power = clamped & i32{F::kInfinity};
  const Words exponent = power > kLeastNormal ? power : kLeastNormal;
  const Words anchor =
      exponent + (exponent >> kShift) + ((kShift << F::kMantissa) - (kLeastNormal >> kShift));
  Words result = bit_cast<Words>(bit_cast<Floats>(clamped) + bit_cast<Floats>(anchor));
  const auto is_nan = magnitude > i32{F::kInfinity};
  if constexpr (T::kSpecials == Specials::Ieee) {
    result = is_nan ? bits >> kShift | i32{T::kQuiet} : result;
  } else if constexpr (kSaturate) {
    result += is_nan & 1;
  }
  return result & i32{T::kMagnitude};
}

// Writes a block of kTo, an integer of one or two bytes. `make` turns each vector of `in`, by its
// address, into words within that type's range.
template <int kCount, Scalar kTo, class Make>
INTEROP_INLINE void narrow_words(char* out, const char* in, Make make) {
  constexpr int kParts = 4 / size_of(kTo);
  for (int done = 0; done < kCount; done += kParts * kWords) {
    Words words[kParts];
    for (int i = 0; i < kParts; ++i) words[i] = make(in + 4 * (done + i * kWords));
    char* const to = out + done * size_of(kTo);
    if constexpr (kResizesByHand) {
      store(to, pack_words<kTo>(words));
    } else {
      map<kParts * kWords, u32>(to, reinterpret_cast<const char*>(words),
                                [](u32 word) { return static_cast<Bits<kTo>>(word); });
    }
  }
}

template <int kCount, Scalar kFrom, Scalar kTo, bool kSaturate = false>
INTEROP_INLINE void cast_by_definition(char* out, const char* in) {
  map<kCount, Bits<kFrom>>(
      out, in, [](Bits<kFrom> bits) { return element::cast_real<kFrom, kTo>(bits, kSaturate); });
}

constexpr bool is_short_integer(Scalar type) {
  return !is_float(type) && size_of(type) < 4 && format_of(type).bits >= 8;
}

#if defined(__x86_64__) && !defined(__AVX512DQ__)
constexpr bool kConvertsLongIntegers = false;  // To or from floats, as vectors.
#else
constexpr bool kConvertsLongIntegers = true;
#endif

// Without an instruction, each half is put into a double's mantissa, and their sum rounds once.
template <Scalar kFrom>
INTEROP_INLINE double long_to_double(u64 bits) {
  if (kConvertsLongIntegers) return static_cast<double>(element::integer_value<kFrom>(bits));
  constexpr double kBias = kFrom == Scalar::Int64 ? 0x1p63 : 0;
  const double high = bit_cast<double>(bits >> 32 ^ bit_cast<u64>(0x1p84 + kBias));
  const double low = bit_cast<double>((bits & 0xffffffff) | bit_cast<u64>(0x1p52));
  return high - (0x1p84 + kBias + 0x1p52) + low;
}

// Clears the lowest kLost bits, and sets the next if any of them was set.
template <int kLost, class T>
INTEROP_INLINE T fold_low_bits(T bits) {
  constexpr T kMask = (T{1} << kLost) - 1;
  return (bits | ((bits & kMask) + kMask)) & ~kMask;
}

// As element::round_to_odd.
template <Scalar kFrom>
INTEROP_INLINE double long_to_odd_double(u64 bits) {
  const bool fits = (bits + (kFrom == Scalar::Int64 ? u64{1} << 52 : 0)) >> 53 == 0;
  return long_to_double<kFrom>(fits ? bits : fold_low_bits<11>(bits));
}

// Exact for a type of under four bytes. A wider value keeps enough bits, the last of them set if
// any was lost, that it then rounds to a small float, or to a sub-byte integer, as it would have
// itself.
template <int kCount, Scalar kFrom>
INTEROP_INLINE void to_pivot(char* out, const char* in) {
  if constexpr (size_of(kFrom) == 8) {
    map<kCount, u64>(out, in, [](u64 bits) {
      if constexpr (!is_float(kFrom)) bits = bit_cast<u64>(long_to_odd_double<kFrom>(bits));
      // So many go that what is left is exact even where Float32 is subnormal.
      return static_cast<float>(bit_cast<double>(fold_low_bits<39>(bits)));
    });
  } else if constexpr (size_of(kFrom) == 4) {
    map<kCount, u32>(out, in, [](u32 bits) {
      constexpr u32 kExact = 1 << 24;
      const bool fits = kFrom == Scalar::Int32 ? bits + kExact < 2 * kExact : bits < kExact;
      const u32 odd = fits ? bits : fold_low_bits<8>(bits);
      return static_cast<float>(element::integer_value<kFrom>(odd));
    });
#if defined(__AVX2__) || defined(__aarch64__)
  } else if constexpr (kFrom == Scalar::Float16) {
    for (int i = 0; i < kCount; i += kWords) store(out + 4 * i, load_float16(in + 2 * i));
  } else if constexpr (kFrom == Scalar::Float8E5M2) {  // The upper half of a Float16.
    alignas(kVectorBytes) char halves[2 * kCount];
    map<kCount, u8>(halves, in, [](u8 bits) -> u16 { return bits << 8; });
    to_pivot<kCount, Scalar::Float16>(out, halves);
#endif
  } else if constexpr (kResizesByHand && kFrom == Scalar::BFloat16) {
    for (int i = 0; i < kCount; i += kWords)
      store(out + 4 * i, load_words<Scalar::UInt16>(in + 2 * i) << 16);
  } else if constexpr (kResizesByHand && is_short_integer(kFrom)) {
    for (int i = 0; i < kCount; i += kWords) {
      const Words words = load_words<kFrom>(in + i * size_of(kFrom));
      store(out + 4 * i, __builtin_convertvector(words, Floats));
    }
  } else {
    cast_by_definition<kCount, kFrom, Scalar::Float32>(out, in);
  }
}

// Whether a block of Float32 or Float64 lies within Int32.
template <int kCount, Scalar kType>
INTEROP_INLINE bool fits_int32(const char* in) {
  using Lanes = Vector<kVectorBytes, Bits<kType>>;
  using F = FloatBits<kType>;
  constexpr auto kLimit = typename F::Word{F::kBias + 31} << F::kMantissa;
  Lanes large{};
  for (int i = 0; i < kCount * size_of(kType); i += kVectorBytes) {
    large |= ((load<Lanes>(in + i) & F::kMagnitude) + (F::kSign - kLimit)) & F::kSign;
  }
#if defined(INTEROP_AVX2)
  return _mm256_testz_si256(__m256i(large), __m256i(large));
#else
  Bits<kType> any = 0;
  for (size_t i = 0; i < sizeof large / sizeof any; ++i) any |= large[i];
  return any == 0;
#endif
}

// From Float32. `kFinite` promises that there is no NaN.
template <int kCount, Scalar kTo, bool kSaturate, bool kFinite>
INTEROP_INLINE void from_pivot(char* out, const char* in) {
  using Unsigned = Vector<kVectorBytes, u32>;
  if constexpr (kTo == Scalar::Float8E4M3FN || kTo == Scalar::Float8E5M2) {
    narrow_words<kCount, Scalar::UInt8>(out, in, [](const char* from) {
      const auto bits = load<Words>(from);
      return narrow_magnitude<kTo, kSaturate>(bits) | (bits >> 24 & 0x80);
    });
  } else if constexpr (kSaturate) {
    cast_by_definition<kCount, Scalar::Float32, kTo, true>(out, in);
  } else if constexpr (kTo == Scalar::Float64) {
    map<kCount, float>(out, in, [](float value) { return static_cast<double>(value); });
#if defined(__AVX2__) || defined(__aarch64__)
  } else if constexpr (kTo == Scalar::Float16) {
    for (int i = 0; i < kCount; i += kWords) store_float16(out + 2 * i, load<Floats>(in + 4 * i));
#endif
#if defined(INTEROP_AVX2)
  } else if constexpr (kTo == Scalar::BFloat16) {
    for (int i = 0; i < kCount; i += 16)
      store(out + 2 * i,
            round_to_bfloat16<kFinite>(load<__m256>(in + 4 * i), load<__m256>(in + 4 * i + 32)));
#endif
  } else if constexpr (kTo == Scalar::BFloat16) {
    narrow_words<kCount, Scalar::UInt16>(out, in, [](const char* from) {
      const auto values = load<Floats>(from);
      const auto bits = Unsigned(values), rounded = bits + 0x7fff + (bits >> 16 & 1);
      return Words((kFinite ? rounded : values != values ? bits | 0x400000 : rounded) >> 16);
    });
  } else if constexpr (is_short_integer(kTo) && kTo != Scalar::Bool) {
    narrow_words<kCount, kTo>(out, in, [](const char* from) {
      return __builtin_convertvector((clamp_to<kTo, float>(from)), Words);
    });
#if defined(INTEROP_AVX2)
  } else if constexpr (kTo == Scalar::Int32) {
    for (int i = 0; i < 4 * kCount; i += kVectorBytes) {
      const auto values = load<Floats>(in + i);
      const auto words = Words(_mm256_cvttps_epi32(values));  // The least, for any out of range.
      store(out + i, (words ^ (values >= 0x1p31f)) & (values == values));
    }
#endif
  } else {
    cast_by_definition<kCount, Scalar::Float32, kTo>(out, in);
  }
}

#if defined(INTEROP_AVX2)
INTEROP_INLINE bool any_of(Words flags) {
  return !_mm256_testz_si256(__m256i(flags), __m256i(flags));
}

// The short cuts below serve nearly every block, in half the instructions. Each returns false, with
// nothing written, for a block that needs the general way.

// From Float32 or Float64 to an integer of up to four bytes, if every value lies within Int32.
template <int kCount, Scalar kFrom, Scalar kTo>
INTEROP_INLINE bool truncate_if_in_range(char* out, const char* in) {
  Words words[kCount / kWords], least{};
  for (int i = 0; i < kCount / kWords; ++i) {
    const auto half = [&](int k) {
      return _mm256_cvttpd_epi32(load<__m256d>(in + 64 * i + 32 * k));
    };
    words[i] = Words(kFrom == Scalar::Float32 ? _mm256_cvttps_epi32(load<__m256>(in + 32 * i))
                                              : _mm256_set_m128i(half(1), half(0)));
    least = i == 0 ? words[0] : Words(_mm256_min_epi32(__m256i(least), __m256i(words[i])));
  }
  if (any_of(least == INT32_MIN)) return false;  // What NaN gives too.
  for (int i = 0; i < kCount / kWords; i += 4 / size_of(kTo), out += kVectorBytes) {
    if constexpr (size_of(kTo) < 4) store(out, pack_words<kTo>(words + i));
    if constexpr (kTo == Scalar::Int32) store(out, words[i]);
    if constexpr (kTo == Scalar::UInt32) store(out, words[i] > 0 ? words[i] : 0);
  }
  return true;
}

// From a long integer to Float32, if every value lies within Int32.
template <int kCount, Scalar kFrom>
INTEROP_INLINE bool convert_if_short(char* out, const char* in) {
  using Longs = Vector<kVectorBytes, u64>;
  constexpr bool kSigned = kFrom == Scalar::Int64;
  Longs all{};
  for (int i = 0; i < 8 * kCount; i += kVectorBytes)
    all |= load<Longs>(in + i) + (u64{kSigned} << 31);
  if (any_of(Words(all >> (31 + kSigned)))) return false;
  for (int i = 0; i < 4 * kCount; i += kVectorBytes) {
    const Words low = __builtin_shufflevector(load<Words>(in + 2 * i), load<Words>(in + 2 * i + 32),
                                              0, 2, 4, 6, 8, 10, 12, 14);
    store(out + i, __builtin_convertvector(low, Floats));
  }
  return true;
}

// To BFloat16 from a type of four or eight bytes, through the nearest Float32. Rounding twice goes
// wrong only if the first lands halfway between two results.
template <int kCount, Scalar kFrom>
INTEROP_INLINE bool round_twice_if_safe(char* out, const char* in) {
  __m256 floats[kCount / kWords];
  Words unsafe{};
  for (int i = 0; i < kCount / kWords; ++i) {
    if constexpr (kFrom == Scalar::Float64) {
      const auto half = [&](int k) { return _mm256_cvtpd_ps(load<__m256d>(in + 64 * i + 32 * k)); };
      floats[i] = _mm256_set_m128(half(1), half(0));
      unsafe |= Words(floats[i]) << 16 == INT32_MIN;
    } else {  // Integers of up to 24 bits are not rounded at first, and are often halfway.
      const auto bits = load<Vector<kVectorBytes, u32>>(in + 32 * i);
      floats[i] = _mm256_cvtepi32_ps(__m256i(bits));
      unsafe |= Words(kFrom == Scalar::Int32 ? bits + (1 << 24) : bits);
    }
  }
  if (any_of(unsafe >> (kFrom == Scalar::Int32 ? 25 : 24))) return false;
  for (int i = 0; i < kCount / kWords; i += 2)
    store(out + 16 * i, round_to_bfloat16<!is_float(kFrom)>(floats[i], floats[i + 1]));
  return true;
}
#endif

// Any pair of real types. Small floats have no instructions of their own, so they go by Float32.
template <int kCount, Scalar kFrom, Scalar kTo, bool kSaturate = false>
INTEROP_INLINE void cast_block(char* out, const char* in) {
  constexpr bool kFromLong = !is_float(kFrom) && size_of(kFrom) == 8;
  [[maybe_unused]] alignas(kVectorBytes) char pivot[4 * kCount];
#if defined(INTEROP_AVX2)
  constexpr bool kToWord = kTo == Scalar::Int32 || kTo == Scalar::UInt32;
  if constexpr (is_float(kFrom) && size_of(kFrom) >= 4 && kTo != Scalar::Bool &&
                (is_short_integer(kTo) || kToWord)) {
    if (__builtin_expect(truncate_if_in_range<kCount, kFrom, kTo>(out, in), true)) return;
  } else if constexpr (kTo == Scalar::BFloat16 && !kSaturate &&
                       (kFrom == Scalar::Float64 || kFrom == Scalar::Int32 ||
                        kFrom == Scalar::UInt32)) {
    if (__builtin_expect(round_twice_if_safe<kCount, kFrom>(out, in), true)) return;
  } else if constexpr (kFromLong && kTo == Scalar::Float32) {
    if (__builtin_expect(convert_if_short<kCount, kFrom>(out, in), true)) return;
  }
#endif
  if constexpr (!kConvertsLongIntegers && is_float(kFrom) && size_of(kFrom) >= 4 &&
                (kTo == Scalar::Int64 || kTo == Scalar::UInt64)) {
    if (fits_int32<kCount, kFrom>(in)) {
      using Native = typename FloatBits<kFrom>::Native;
      return map<kCount, Native>(out, in, [](Native value) {
        const i32 whole = static_cast<i32>(value);
        return i64{kTo == Scalar::UInt64 && whole < 0 ? 0 : whole};
      });
    }
  }
  if constexpr (kFrom == Scalar::Float32) {
    from_pivot<kCount, kTo, kSaturate, false>(out, in);
  } else if constexpr (kSaturate || kTo == Scalar::Float8E8M0FNU) {
    cast_by_definition<kCount, kFrom, kTo, kSaturate>(out, in);
  } else if constexpr (kTo == Scalar::Float32 && size_of(kFrom) < 4) {
    to_pivot<kCount, kFrom>(out, in);
  } else if constexpr (kTo == Scalar::Float32 && kFrom == Scalar::Float64) {
    map<kCount, double>(out, in, [](double value) { return static_cast<float>(value); });
  } else if constexpr (kFromLong && kTo == Scalar::Float64) {
    map<kCount, u64>(out, in, [](u64 bits) { return long_to_double<kFrom>(bits); });
  } else if constexpr (kFromLong && kTo == Scalar::Float32 && !kConvertsLongIntegers) {
    map<kCount, u64>(out, in,
                     [](u64 bits) { return static_cast<float>(long_to_odd_double<kFrom>(bits)); });
  } else if constexpr (kTo == Scalar::Bool && size_of(kFrom) == 2 && is_float(kFrom)) {
    map<kCount, u16>(out, in, [](u16 bits) -> u8 { return (bits & 0x7fff) != 0; });
  } else if constexpr (kTo == Scalar::Float16 && !is_float(kFrom)) {
    // An integer that Float32 has to round overflows Float16 either way.
    if constexpr (kFromLong && !kConvertsLongIntegers) {
      map<kCount, u64>(pivot, in,
                       [](u64 bits) { return static_cast<float>(long_to_double<kFrom>(bits)); });
    } else {
      cast_block<kCount, kFrom, Scalar::Float32>(pivot, in);
    }
    from_pivot<kCount, kTo, false, true>(out, pivot);
  } else if constexpr (kTo == Scalar::BFloat16 && is_short_integer(kFrom) && size_of(kFrom) == 1) {
    to_pivot<kCount, kFrom>(pivot, in);  // Every byte is exact.
    narrow_words<kCount, Scalar::Int16>(out, pivot,
                                        [](const char* from) { return load<Words>(from) >> 16; });
  } else if constexpr (is_small_float(kTo)) {
    to_pivot<kCount, kFrom>(pivot, in);
    from_pivot<kCount, kTo, false, !is_float(kFrom)>(out, pivot);
  } else if constexpr (is_small_float(kFrom)) {
    to_pivot<kCount, kFrom>(pivot, in);
    cast_block<kCount, Scalar::Float32, kTo>(out, pivot);
  } else if constexpr (kFrom == Scalar::Float64 && kTo != Scalar::Bool &&
                       (is_short_integer(kTo) || kTo == Scalar::Int32)) {
    alignas(kVectorBytes) char clamped[8 * kCount];
    for (int i = 0; i < 8 * kCount; i += kVectorBytes)
      store(clamped + i, clamp_to<kTo, double>(in + i));
    map<kCount, double>(kTo == Scalar::Int32 ? out : pivot, clamped,
                        [](double value) { return static_cast<i32>(value); });
    if constexpr (kTo != Scalar::Int32)
      narrow_words<kCount, kTo>(out, pivot, [](const char* from) { return load<Words>(from); });
  } else if constexpr (kResizesByHand && size_of(kFrom) == 4 && !is_float(kFrom) &&
                       is_short_integer(kTo) && kVectorBytes == 32) {
    narrow_words<kCount, size_of(kTo) == 1 ? Scalar::UInt8 : Scalar::UInt16>(
        out, in, [](const char* from) {
          const auto words = load<Words>(from);
          return kTo == Scalar::Bool ? (words == 0) + 1
                                     : words & i32{element::IntegerBits<kTo>::kMask};
        });
  } else if constexpr (kFrom == Scalar::Int8 && size_of(kTo) == 2) {
    map<kCount, signed char>(out, in, [](signed char value) -> short { return value; });
  } else if constexpr (kResizesByHand && is_short_integer(kFrom) && size_of(kTo) >= 4) {
    char* const words = size_of(kTo) == 4 ? out : pivot;
    for (int i = 0; i < kCount; i += kWords)
      store(words + 4 * i, load_words<kFrom>(in + i * size_of(kFrom)));
    for (int i = 0; size_of(kTo) == 8 && i < kCount; ++i)
      store(out + 8 * i, static_cast<Either<is_float(kTo), double, i64>>(load<i32>(pivot + 4 * i)));
  } else {
    cast_by_definition<kCount, kFrom, kTo>(out, in);
  }
}

}  // namespace
}  // namespace interop::cpu
