// Widens, scales and narrows values in registers. The build forbids a fused multiply-add here.
#include <type_traits>

#include "cpu/simd/look_ups.h"
#include "cpu/simd/narrowing.h"

namespace interop::cpu {
namespace {

// A method writes one or two vectors' worth of a row's results, from the i-th on. It is given
// the row's factors first. This one works out each result.
template <class Read, Scalar kTo, bool kPerElement>
class Compute {
 public:
  static constexpr int kBits = Read::kBits, kResultBytes = size_of(kTo);

  INTEROP_INLINE explicit Compute(const Decoding& d) : read_(d) {}

  INTEROP_INLINE void set_factors(const char* scale, const char* offset) {
    scales_ = scale, offsets_ = offset;
    scale_ = kTame ? tamed(broadcast(scale)) : broadcast(scale);
    offset_ = kTame ? tamed(broadcast(offset)) : broadcast(offset);
  }

  INTEROP_INLINE void write_one(char* dst, const char* src, int64_t i, bool streamed) const {
    const Floats values = values_at(src, i);
    if constexpr (kTo == Scalar::Float32) {
      put(dst + 4 * i, values, streamed);
    } else {
      put(dst + 2 * i, lower_half(narrow<kTo, kTame>(values, values)), streamed);
    }
  }

  INTEROP_INLINE void write_two(char* dst, const char* src, int64_t i, bool streamed) const {
    if constexpr (kTo == Scalar::Float32) {
      write_one(dst, src, i, streamed);
      write_one(dst, src, i + kLanes, streamed);
    } else {
      put(dst + 2 * i, narrow<kTo, kTame>(values_at(src, i), values_at(src, i + kLanes)), streamed);
    }
  }

 private:
  static constexpr bool kTame = kTo == Scalar::BFloat16 && !kPerElement && !Read::kLongNans;

  INTEROP_INLINE Floats values_at(const char* src, int64_t i) const {
    if constexpr (kPerElement) {
      return read_(src, i) * load<Floats>(scales_ + 4 * i) + load<Floats>(offsets_ + 4 * i);
    } else {
      return read_(src, i) * scale_ + offset_;
    }
  }

  Read read_;
  const char *scales_, *offsets_;
  Floats scale_, offset_;
};

template <class Method>
INTEROP_INLINE void decode_cached_rows(Method method, const Decoding& d) {
  static_assert(2 * kLanes <= kMostOverrun);
  for (int64_t row = 0; row < d.rows.count; ++row) {
    char* const dst = d.rows.dst + d.rows.dst_at[row];
    const char* const src = d.rows.src + d.rows.src_at[row];
    method.set_factors(d.scale + row * d.scale_step, d.offset + row * d.offset_step);
    for (int64_t i = 0; i < d.rows.length; i += 2 * kLanes) method.write_two(dst, src, i, false);
  }
}

template <class Method>
void decode_rows(const Decoding& shared) {
  const Decoding d = shared;
  const Rows& rows = d.rows;
  Method method(d);
  if (d.is_cached) return decode_cached_rows(method, d);
  for (int64_t row = 0; row < rows.count; ++row) {
    char* const dst = rows.dst + rows.dst_at[row];
    const char* const src = rows.src + rows.src_at[row];
    const Lookahead ahead(rows, row, d.pixel_bytes ? share_of_pixels(d, src) : 0);
    method.set_factors(d.scale + row * d.scale_step, d.offset + row * d.offset_step);
    int64_t i = 0;
    for (; i + 2 * kLanes <= rows.length; i += 2 * kLanes) {
      ahead.fetch(i * Method::kBits >> 3);
      if (kLanes * Method::kBits >= 8 * kLineBytes) ahead.fetch((i + kLanes) * Method::kBits >> 3);
      method.write_two(dst, src, i, rows.streamed);
    }
    if (i == rows.length) continue;
    ahead.fetch(i * Method::kBits >> 3);
    if (i + kLanes <= rows.length) {
      method.write_one(dst, src, i, rows.streamed);
      i += kLanes;
    }
    if (i < rows.length) method.write_one(dst, src, rows.length - kLanes, false);
  }
}

// With kVectors, each block is one vector or two, and needs no loop.
template <class Method, int kVectors>
INTEROP_INLINE void decode_blocks_of(const Decoding d) {
  const int64_t length = kVectors ? kVectors * kLanes : d.rows.length;
  char* dst = d.rows.dst + d.rows.dst_at[0];
  const char* src = d.rows.src + d.rows.src_at[0];
  const char *scale = d.scale, *offset = d.offset;
  Method method(d);
  for (int64_t left = d.rows.count; left > 0; --left) {
    method.set_factors(scale, offset);
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(src) + d.rows.shift;
    int64_t i = 0;
    for (; i + 2 * kLanes <= length; i += 2 * kLanes) {
      __builtin_prefetch(reinterpret_cast<const char*>(ahead + (i * Method::kBits >> 3)), 0, 2);
      method.write_two(dst, src, i, d.rows.streamed);
    }
    if (i < length) {
      __builtin_prefetch(reinterpret_cast<const char*>(ahead), 0, 2);
      method.write_one(dst, src, i, d.rows.streamed);
    }
    dst += length * Method::kResultBytes, src += length * Method::kBits >> 3;
    scale += d.scale_step, offset += d.offset_step;
  }
}

template <class Method>
void decode_blocks(const Decoding& d) {
  if constexpr (Method::kBits == 4 && kLanes == 16) {
    if (d.rows.length == kLanes) return decode_blocks_of<Method, 1>(d);
    if (d.rows.length == 2 * kLanes) return decode_blocks_of<Method, 2>(d);
  }
  decode_blocks_of<Method, 0>(d);
}

template <class Read, Scalar kTo, Factors kFactors>
void decode(const Decoding& d) {
  using Method = Compute<Read, kTo, kFactors == Factors::PerElement>;
  if constexpr (kFactors != Factors::PerBlock) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<Read, ReadPixels> && kTo != Scalar::Float32) {
      if (d.rows.length >= LookUpPixels<kTo>::kShortestRow) return LookUpPixels<kTo>::decode(d);
    }
#endif
    decode_rows<Method>(d);
#if defined(__AVX512F__)
  } else if constexpr (Read::kBits == 4 && kTo != Scalar::Float32) {
    decode_blocks<LookUpNibbles<kTo>>(d);
  } else if constexpr (std::is_same_v<Read, ReadFloat8> && kTo == Scalar::BFloat16) {
    LookUpFloat8::is_exact(d) ? decode_blocks<LookUpFloat8>(d) : decode_blocks<Method>(d);
#endif
  } else {
    decode_blocks<Method>(d);
  }
}

template <class Read, Factors kFactors>
Decoder decoder_to(Scalar destination) {
  if (destination == Scalar::Float32) return decode<Read, Scalar::Float32, kFactors>;
  if (destination == Scalar::BFloat16) return decode<Read, Scalar::BFloat16, kFactors>;
#if defined(__AVX2__)
  if (destination == Scalar::Float16) return decode<Read, Scalar::Float16, kFactors>;
#endif
  return nullptr;
}

// Each decoder costs time to build, so a reader has only those that its type is stored with.
template <class Read, Factors... kBuilt>
Decoder decoder_for(Scalar destination, Factors factors) {
  Decoder found = nullptr;
  ((found = factors == kBuilt ? decoder_to<Read, kBuilt>(destination) : found), ...);
  return found;
}

}  // namespace

Decoder INTEROP_SET::find_decoder(Reader reader, Scalar to, Factors factors) {
  constexpr Factors kRow = Factors::PerRow, kElement = Factors::PerElement;
  [[maybe_unused]] constexpr Factors kBlock = Factors::PerBlock;
  switch (reader) {
    case Reader::Float32:
      return decoder_for<ReadFloat32, kRow, kElement>(to, factors);
#if defined(__AVX2__)
    case Reader::UInt8:
      return decoder_for<ReadIntegers<Scalar::UInt8>, kRow, kElement>(to, factors);
    case Reader::Int8:
      return decoder_for<ReadIntegers<Scalar::Int8>, kRow, kElement>(to, factors);
    case Reader::Int16:
      return decoder_for<ReadIntegers<Scalar::Int16>, kRow>(to, factors);
    case Reader::Float16:
      return decoder_for<ReadFloat16, kRow, kElement>(to, factors);
    case Reader::BFloat16:
      return decoder_for<ReadBFloat16, kRow, kElement>(to, factors);
    case Reader::Float8E4M3FN:
      return decoder_for<ReadFloat8, kRow, kElement, kBlock>(to, factors);
    case Reader::Nibbles:
      return decoder_for<ReadNibbles, kRow, kBlock>(to, factors);
    case Reader::Pixels:
      return decoder_for<ReadPixels, kRow>(to, factors);
#endif
    default:
      return nullptr;
  }
}

}  // namespace interop::cpu
