// The vectorised casts must give the bits of the scalar definition, which the GPU shares.
#include <cstring>
#include <vector>

#include "element/cast.h"
#include "tests.h"

namespace interop::test {
namespace {

#define INTEROP_VALUE(name, bytes) Scalar::name,
constexpr Scalar kScalars[] = {INTEROP_SCALARS(INTEROP_VALUE)};
constexpr int kScalarCount = std::size(kScalars);

template <Scalar kFrom, Scalar kTo>
void cast_one(char* dst, const char* src, Conversion conversion) {
  if constexpr (is_complex(kTo) || !is_complex(kFrom)) {
    Bits<kFrom> bits;
    std::memcpy(&bits, src, sizeof bits);
    const Bits<kTo> result = convert<kFrom, kTo>(bits, conversion);
    std::memcpy(dst, &result, sizeof result);
  }
}

template <size_t... kPair>
ElementCast cast_at(int pair, std::index_sequence<kPair...>) {
  static constexpr ElementCast kCasts[] = {
      cast_one<kScalars[kPair / kScalarCount], kScalars[kPair % kScalarCount]>...};
  return kCasts[pair];
}

// Every pattern of a narrow type. Runs of equal bits bring wide ones to ties and to the specials.
std::vector<char> patterns(Scalar type, Random& random) {
  const int size = size_of(part_of(type));
  const int count = size == 1 ? 259 : size_of(type) == 2 ? 65539 : 20002;
  std::vector<char> bytes(count * size);
  for (int i = 0; i < count; ++i) {
    uint64_t bits = size_of(type) <= 2 ? i : random();
    for (int runs = size_of(type) <= 2 ? 0 : i % 4; runs > 0; --runs) {
      const uint64_t run = ~uint64_t{0} >> random() % 64 << (runs % 2 ? 0 : random() % (8 * size));
      bits = random() % 2 ? bits | run : bits & ~run;
    }
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

std::vector<char> small_values(Scalar type, int count, Random& random) {
  const ElementCast cast = element_cast({Scalar::Float64, false, false, false, type, false});
  std::vector<char> bytes(count * size_of(type));
  for (int i = 0; i < count; ++i) {
    const double value = static_cast<int32_t>(random()) / static_cast<double>(1 << random() % 31);
    cast(&bytes[i * size_of(type)], reinterpret_cast<const char*>(&value), {});
  }
  return bytes;
}

// Each value lies alone among ones, at the edge of what the quicker ways can do.
std::vector<char> lone_values(Scalar type) {
  constexpr int kApart = 131;
  const double edges[] = {
      0x1p31,        0x1p31 - 1,    0x1p31 + 1,      0x1p31 + 129,     0x1p32 + 5,          0x1p24,
      0x1.010001p24, 0x1.02ffffp24, 0x1.0100008p25,  0x1.0100000001p0, 0x1.02ffffffffp-130, 40000.5,
      200.5,         0.99,          __builtin_inf(), __builtin_nan("")};
  const ElementCast cast = element_cast({Scalar::Float64, false, false, false, type, false});
  const int count = 2 * std::size(edges) * kApart;
  std::vector<char> bytes(count * size_of(type));
  for (int i = 0; i < count; ++i) {
    const double value = i % kApart ? 1 : edges[i / kApart / 2] * (i / kApart % 2 ? -1 : 1);
    cast(&bytes[i * size_of(type)], reinterpret_cast<const char*>(&value), {});
  }
  return bytes;
}

void check_cast(const std::vector<char>& src, Conversion conversion) {
  const int64_t src_size = size_of(conversion.source), dst_size = size_of(conversion.destination);
  const int64_t count = src.size() / src_size;
  std::vector<char> dst(count * dst_size), expected(dst.size());
  const ElementCast cast = element_cast(conversion);
  for (int64_t i = 0; i < count; ++i) cast(&expected[i * dst_size], &src[i * src_size], conversion);
  CopyPlan plan;
  make_plan({dst.data(), src.data(), 1, &count, &dst_size, &src_size, conversion}, plan);
  cpu::execute(plan);
  require(dst == expected, "cast of Scalar " + std::to_string(int(conversion.source)) + " to " +
                               std::to_string(int(conversion.destination)));
}

}  // namespace

ElementCast element_cast(Conversion conversion) {
  return cast_at(int(conversion.source) * kScalarCount + int(conversion.destination),
                 std::make_index_sequence<kScalarCount * kScalarCount>());
}

Conversion random_conversion(Random& random) {
  const auto rarely = [&] { return random() % 4 == 0; };
  for (;;) {
    const Scalar from = kScalars[random() % kScalarCount], to = kScalars[random() % kScalarCount];
    if (is_complex(from) && !is_complex(to)) continue;
    return {from, rarely(), rarely(), rarely(), to, rarely()};
  }
}

void test_casts() {
  Random random;
  for (Scalar from : kScalars) {
    const std::vector<char> src = patterns(from, random);
    for (Scalar to : kScalars) {
      if (is_complex(from) && !is_complex(to)) continue;
      check_cast(src, {from, false, false, false, to, false});
      check_cast(src, {from, false, false, false, to, true});
    }
    // Loops take values by blocks, and some go a quicker way if a whole block is small.
    for (int round = 0; round < 4; ++round) {
      const std::vector<char> small =
          round == 3 ? lone_values(from)
                     : small_values(from, random() % (round ? 300 : 40) + 1, random);
      for (Scalar to : kScalars) {
        if (is_complex(to) || !is_complex(from))
          check_cast(small, {from, false, false, false, to, false});
      }
    }
    for (int flags = 1; flags < 8; ++flags) {
      check_cast(src, {from, bool(flags & 1), bool(flags & 2), bool(flags & 4), from, false});
    }
  }
}

}  // namespace interop::test
