// Casts of dense values. Most pairs meet at Float32, Float64 or Int32, which loses nothing and
// needs far fewer loops than there are pairs.
#include "cpu/simd/fast_casts.h"
#include "element/cast.h"

namespace interop::cpu {
namespace {

using Loop = decltype(Cast::Stage::run);

constexpr bool is_float(Scalar type) { return format_of(type).family == Family::Float; }

template <Scalar kFrom, Scalar kTo>
void cast_loop(char* out, const char* in, int64_t count, bool saturate) {
  if constexpr (kFrom == Scalar::Float32 &&
                (kTo == Scalar::Float8E4M3FN || kTo == Scalar::Float8E5M2)) {
    return saturate ? narrow_to_bytes<kTo, true>(out, in, count)
                    : narrow_to_bytes<kTo, false>(out, in, count);
  }
  if constexpr (!is_float(kFrom) && !is_float(kTo)) {
    if (saturate) {
      return map<Bits<kFrom>>(out, in, count, [](Bits<kFrom> bits) {
        return element::cast_real<kFrom, kTo>(bits, true);
      });
    }
  }
  const int64_t done = saturate ? 0 : cast_natively<kFrom, kTo>(out, in, count);
  // Only Float32 and Float64 hold values that overflow a float type in these loops.
  const bool clamp = saturate && (kFrom == Scalar::Float32 || kFrom == Scalar::Float64);
  map<Bits<kFrom>>(out + done * size_of(kTo), in + done * size_of(kFrom), count - done,
                   [=](Bits<kFrom> bits) { return element::cast_real<kFrom, kTo>(bits, clamp); });
}

template <Scalar kFrom>
void round_to_odd_loop(char* out, const char* in, int64_t count, bool) {
  map<u64>(out, in, count,
           [](u64 bits) { return element::round_to_odd(element::integer_value<kFrom>(bits)); });
}

template <class T>
void swap_loop(char* out, const char* in, int64_t count, bool) {
  map<T>(out, in, count, [](T bits) { return element::reverse_bytes(bits); });
}

template <Scalar kType, bool kConjugate, bool kNegate>
void sign_loop(char* out, const char* in, int64_t count, bool) {
  map<Bits<kType>>(out, in, count, [](Bits<kType> bits) {
    return adjust<kType>(bits, false, kConjugate, kNegate);
  });
}

template <class T>
void zero_imaginary_loop(char* __restrict out, const char* __restrict in, int64_t count, bool) {
  for (int64_t i = 0; i < count; ++i) {
    store(out + 2 * i * sizeof(T), load<T>(in + i * sizeof(T)));
    store(out + (2 * i + 1) * sizeof(T), T{0});
  }
}

template <Scalar kType>
struct Tag {
  static constexpr Scalar kValue = kType;
};

template <class Pick>
INTEROP_INLINE Loop pick_loop(Scalar type, Pick pick) {
  switch (type) {
#define INTEROP_CASE(name, bytes) \
  case Scalar::name:              \
    return pick(Tag<Scalar::name>{});
    INTEROP_SCALARS(INTEROP_CASE)
#undef INTEROP_CASE
  }
  return nullptr;
}

template <Scalar kFrom, Scalar kTo>
constexpr Loop direct_loop() {
  if constexpr (is_complex(kFrom) || is_complex(kTo)) {
    return nullptr;
  } else if constexpr (kFrom == Scalar::Float32 || kFrom == Scalar::Float64 ||
                       kTo == Scalar::Float32 || (kTo == Scalar::Float64 && size_of(kFrom) >= 4)) {
    return cast_loop<kFrom, kTo>;
  } else if constexpr (kFrom == Scalar::UInt8 &&
                       (kTo == Scalar::Float16 || kTo == Scalar::BFloat16)) {
    return kWidensPixels ? cast_loop<kFrom, kTo> : nullptr;
  } else if constexpr (is_float(kFrom) || is_float(kTo)) {
    return nullptr;
  } else if constexpr (kFrom == Scalar::Int32 || kTo == Scalar::Int32 ||
                       (size_of(kFrom) >= 4 && (size_of(kTo) >= 4 || kTo == Scalar::Bool))) {
    return cast_loop<kFrom, kTo>;
  } else {
    return nullptr;
  }
}

Loop find_loop(Scalar from, Scalar to) {
  return pick_loop(from, [=](auto source) {
    return pick_loop(to, [](auto destination) {
      return direct_loop<decltype(source)::kValue, decltype(destination)::kValue>();
    });
  });
}

void append(Cast& cast, Loop loop, int values_per_element, bool saturate = false) {
  cast.stages[cast.stage_count++] = {loop, values_per_element, saturate};
}

void append_real_cast(Cast& cast, Scalar from, Scalar to, int parts, bool saturate) {
  // The loops that widen to Float32 never clamp, so their infinities take a second step.
  const bool overflows = from == Scalar::Float32 || from == Scalar::Float64 || !is_float(from);
  if (Loop loop = find_loop(from, to); loop && (overflows || !saturate)) {
    return append(cast, loop, parts, saturate);
  }
  Scalar pivot = is_float(from) || is_float(to) ? Scalar::Float32 : Scalar::Int32;
  if (is_float(to) && size_of(from) >= 4) pivot = Scalar::Float64;
  const Loop first = pivot != Scalar::Float64 || size_of(from) < 8 ? find_loop(from, pivot)
                     : from == Scalar::Int64 ? round_to_odd_loop<Scalar::Int64>
                                             : round_to_odd_loop<Scalar::UInt64>;
  // An integer too large for Int32 is too large for any type that is reached through it.
  append(cast, first, parts, saturate && pivot == Scalar::Int32);
  append(cast, find_loop(pivot, to), parts, saturate);
}

void append_sign_change(Cast& cast, Conversion c) {
  const Loop loop = pick_loop(c.source, [=](auto tag) -> Loop {
    constexpr Scalar kType = decltype(tag)::kValue;
    if constexpr (is_complex(kType)) {
      if (c.conjugate)
        return c.negate ? sign_loop<kType, true, true> : sign_loop<kType, true, false>;
    }
    return c.negate ? sign_loop<kType, false, true> : nullptr;
  });
  if (loop) append(cast, loop, 1);
}

}  // namespace

void INTEROP_SET::prepare_cast(Conversion c, Cast& cast) {
  cast.stage_count = 0;
  cast.src_size = size_of(c.source);
  cast.dst_size = size_of(c.destination);
  const Scalar from = part_of(c.source), to = part_of(c.destination);
  const int parts = is_complex(c.source) ? 2 : 1;
  if (c.swap_bytes && size_of(from) > 1) {
    const Loop loops[] = {swap_loop<u16>, swap_loop<u32>, swap_loop<u64>};
    append(cast, loops[size_of(from) / 4], parts);
  }
  if (c.conjugate || c.negate) append_sign_change(cast, c);
  if (c.source == c.destination) return;
  append_real_cast(cast, from, to, parts, c.saturate && (is_float(to) || !is_float(from)));
  if (is_complex(c.destination) && parts == 1) {
    const Loop loops[] = {zero_imaginary_loop<u16>, zero_imaginary_loop<u32>,
                          zero_imaginary_loop<u64>};
    append(cast, loops[size_of(to) / 4], 1);
  }
}

}  // namespace interop::cpu
