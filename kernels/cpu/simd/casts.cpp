// Casts of dense values. Each pair of everyday types has a loop of its own. The rest meet at
// Float32 or Int32, which needs far fewer loops than there are pairs.
#include <utility>

#include "cpu/simd/fast_casts.h"
#include "element/cast.h"

namespace interop::cpu {
namespace {

using Loop = decltype(Cast::Stage::run);

// Runs a loop on fewer values than its block holds.
__attribute__((noinline)) void run_padded(Loop loop, int block, char* out, int64_t out_bytes,
                                          const char* in, int64_t in_bytes) {
  alignas(64) char padded[8 * kVectorBytes], result[8 * kVectorBytes];
  for (int i = 0; i < 8; ++i) store(padded + i * kVectorBytes, Vector<>{});
  std::memcpy(padded, in, in_bytes);
  loop(result, padded, block);
  std::memcpy(out, result, out_bytes);
}

// The one loop. Blocks overlap where that aligns the stores, and at the end.
template <class Step>
void loop(char* out, const char* in, int64_t count) {
  constexpr int kIn = Step::kInBytes, kOut = Step::kOutBytes;
  constexpr int kNarrower = kIn < kOut ? kIn : kOut;
  constexpr int kBlock = kVectorBytes / (kNarrower > 2 ? kNarrower / 2 : kNarrower);
  if (count < kBlock) return run_padded(loop<Step>, kBlock, out, count * kOut, in, count * kIn);
  const int64_t last = count - kBlock;
  const int64_t lead =
      count < 8 * kBlock ? 0 : reinterpret_cast<uintptr_t>(out) % kVectorBytes / kOut;
  // The first block, those between, and the last share their code, which is slow to compile.
  for (int64_t at = 0, end = lead > 0 ? 1 : last;;) {
    do Step::template run<kBlock>(out + at * kOut, in + at * kIn);
    while ((at += kBlock) < end);
    if (at == count) return;
    at = end < last ? at - lead : last;
    end = last;
  }
}

template <int kIn, int kOut = kIn>
struct Sizes {
  static constexpr int kInBytes = kIn, kOutBytes = kOut;
};

template <Scalar kFrom, Scalar kTo, bool kSaturate = false>
struct Convert : Sizes<size_of(kFrom), size_of(kTo)> {
  template <int kCount>
  static INTEROP_INLINE void run(char* out, const char* in) {
    cast_block<kCount, kFrom, kTo, kSaturate>(out, in);
  }
};

template <Scalar kFrom>
struct RoundToOdd : Sizes<size_of(kFrom), 4> {
  template <int kCount>
  static INTEROP_INLINE void run(char* out, const char* in) {
    to_pivot<kCount, kFrom>(out, in);
  }
};

template <class T>
struct SwapBytes : Sizes<sizeof(T)> {
  template <int kCount>
  static INTEROP_INLINE void run(char* out, const char* in) {
    map<kCount, T>(out, in, [](T bits) { return element::reverse_bytes(bits); });
  }
};

template <Scalar kType, bool kConjugate, bool kNegate>
struct ChangeSign : Sizes<size_of(kType)> {
  template <int kCount>
  static INTEROP_INLINE void run(char* out, const char* in) {
    map<kCount, Bits<kType>>(
        out, in, [](Bits<kType> bits) { return adjust<kType>(bits, false, kConjugate, kNegate); });
  }
};

template <class T>
struct ZeroImaginary : Sizes<sizeof(T), 2 * sizeof(T)> {
  template <int kCount>
  static INTEROP_INLINE void run(char* out, const char* in) {
    if constexpr (sizeof(T) < 8) {
      map<kCount, T>(out, in, [](T bits) { return Unsigned<2 * sizeof(T)>{bits}; });
    } else {
      for (int i = 0; i < 8 * kCount; i += kVectorBytes / 2) {
        store(out + 2 * i,
              spread(load<Half>(in + i), std::make_index_sequence<kVectorBytes / 8>()));
      }
    }
  }

  using Half = Vector<kVectorBytes / 2, T>;
  template <size_t... kIndex>
  static INTEROP_INLINE auto spread(Half reals, std::index_sequence<kIndex...>) {
    return __builtin_shufflevector(reals, Half{}, kIndex % 2 ? kVectorBytes / 16 : kIndex / 2 ...);
  }
};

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

constexpr bool is_everyday(Scalar type) {
  return is_float(type) ? size_of(type) > 1 : format_of(type).bits >= 8;
}

constexpr bool is_whole_integer(Scalar type) {
  return is_everyday(type) && !is_float(type) && type != Scalar::Bool;
}

constexpr Scalar without_sign(Scalar type) {
  constexpr Scalar kBySize[] = {Scalar::UInt8, Scalar::UInt16, Scalar::UInt32, {}, Scalar::UInt64};
  return is_whole_integer(type) ? kBySize[size_of(type) / 2] : type;
}

template <Scalar kFrom, Scalar kTo>
constexpr Loop wrapping_loop() {
  if constexpr (is_float(kFrom) || is_float(kTo)) {
    if constexpr ((is_everyday(kFrom) && is_everyday(kTo)) || kFrom == Scalar::Float32 ||
                  kTo == Scalar::Float32 ||
                  (kFrom == Scalar::Float64 && kTo == Scalar::Float8E8M0FNU)) {
      return loop<Convert<kFrom, kTo>>;
    }
  } else if constexpr ((is_everyday(kFrom) && is_everyday(kTo)) || kFrom == Scalar::Int32 ||
                       kTo == Scalar::Int32) {
    // Only the sign of a source that widens makes a difference, so other pairs share a loop.
    constexpr Scalar kSource = size_of(kFrom) < size_of(kTo) ? kFrom : without_sign(kFrom);
    return loop<Convert<kSource, without_sign(kTo)>>;
  }
  return nullptr;
}

template <Scalar kFrom, Scalar kTo>
constexpr Loop saturating_loop() {
  if constexpr (is_float(kTo)
                    ? kFrom == Scalar::Float32 ||
                          (kFrom == Scalar::Float64 &&
                           (size_of(kTo) >= 4 || kTo == Scalar::Float8E8M0FNU))
                    : !is_float(kFrom) && (kFrom == Scalar::Int32 || kTo == Scalar::Int32 ||
                                           (size_of(kFrom) >= 4 && size_of(kTo) >= 4))) {
    return loop<Convert<kFrom, kTo, true>>;
  }
  return nullptr;
}

struct PairLoops {
  Loop wrapping, saturating;
};

struct LoopTable {
#define INTEROP_ONE(name, bytes) +1
  static constexpr int kTypes = INTEROP_SCALARS(INTEROP_ONE);
#undef INTEROP_ONE
  PairLoops pairs[kTypes * kTypes];
};

template <Scalar kFrom, Scalar kTo>
constexpr PairLoops pair_loops() {
  if constexpr (is_complex(kFrom) || is_complex(kTo)) {
    return {};
  } else if constexpr (kFrom == kTo && !(is_float(kFrom) && size_of(kFrom) >= 4)) {
    return {};
  } else {
    return {wrapping_loop<kFrom, kTo>(), saturating_loop<kFrom, kTo>()};
  }
}

template <size_t... kPair>
constexpr LoopTable all_loops(std::index_sequence<kPair...>) {
  return {{pair_loops<Scalar(kPair / LoopTable::kTypes), Scalar(kPair % LoopTable::kTypes)>()...}};
}

constexpr LoopTable kLoops =
    all_loops(std::make_index_sequence<LoopTable::kTypes * LoopTable::kTypes>());

Loop find_loop(Scalar from, Scalar to, bool saturate) {
  const PairLoops& loops = kLoops.pairs[int(from) * LoopTable::kTypes + int(to)];
  return saturate ? loops.saturating : loops.wrapping;
}

void append(Cast& cast, Loop loop, int values_per_element) {
  cast.stages[cast.stage_count++] = {loop, values_per_element};
}

Loop loop_to_pivot(Scalar from) {
  switch (from) {
    case Scalar::Int32:
      return loop<RoundToOdd<Scalar::Int32>>;
    case Scalar::UInt32:
      return loop<RoundToOdd<Scalar::UInt32>>;
    case Scalar::Int64:
      return loop<RoundToOdd<Scalar::Int64>>;
    case Scalar::UInt64:
      return loop<RoundToOdd<Scalar::UInt64>>;
    case Scalar::Float64:
      return loop<RoundToOdd<Scalar::Float64>>;
    default:
      return find_loop(from, Scalar::Float32, false);
  }
}

void append_real_cast(Cast& cast, Scalar from, Scalar to, int parts, bool saturate) {
  // A float always saturates an integer, and no integer overflows Float32.
  if (saturate) {
    saturate =
        is_float(from) ? is_float(to) : to != Scalar::Bool && !(is_float(to) && size_of(to) >= 4);
  }
  // A signalling NaN of Float16 turns quiet even on its way to Complex32.
  if (!saturate && without_sign(from) == without_sign(to) && from != Scalar::Float16) return;
  if (const Loop direct = find_loop(from, to, saturate)) return append(cast, direct, parts);
  if (is_float(from) || is_float(to)) {
    append(cast, loop_to_pivot(from), parts);
    append(cast, find_loop(Scalar::Float32, to, saturate), parts);
  } else {
    // An integer too large for Int32 is too large for any type that is reached through it.
    append(cast, find_loop(from, Scalar::Int32, saturate), parts);
    append(cast, find_loop(Scalar::Int32, to, saturate), parts);
  }
}

void append_sign_change(Cast& cast, Conversion c) {
  const Loop change = pick_loop(c.source, [=](auto tag) -> Loop {
    constexpr Scalar kType = decltype(tag)::kValue;
    if constexpr (is_complex(kType)) {
      if (c.conjugate)
        return c.negate ? loop<ChangeSign<kType, true, true>>
                        : loop<ChangeSign<kType, true, false>>;
    }
    return c.negate ? loop<ChangeSign<kType, false, true>> : nullptr;
  });
  if (change) append(cast, change, 1);
}

}  // namespace

void INTEROP_SET::prepare_cast(Conversion c, Cast& cast) {
  cast.stage_count = 0;
  cast.src_size = size_of(c.source);
  cast.dst_size = size_of(c.destination);
  const Scalar from = part_of(c.source), to = part_of(c.destination);
  const int parts = is_complex(c.source) ? 2 : 1;
  if (c.swap_bytes && size_of(from) > 1) {
    const Loop loops[] = {loop<SwapBytes<u16>>, loop<SwapBytes<u32>>, loop<SwapBytes<u64>>};
    append(cast, loops[size_of(from) / 4], parts);
  }
  if (c.conjugate || c.negate) append_sign_change(cast, c);
  if (c.source == c.destination) return;
  append_real_cast(cast, from, to, parts, c.saturate);
  if (is_complex(c.destination) && parts == 1) {
    const Loop loops[] = {loop<ZeroImaginary<u16>>, loop<ZeroImaginary<u32>>,
                          loop<ZeroImaginary<u64>>};
    append(cast, loops[size_of(to) / 4], 1);
  }
}

}  // namespace interop::cpu
