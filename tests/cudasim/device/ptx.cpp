// The PTX conversions that kernels use, modelled on the PTX ISA's description of `cvt` and on the
// host versions in CUDA's headers. It is arithmetic on doubles, and shares nothing with the casts
// that it is there to check.
#include <cmath>

#include "shim.h"

namespace {

struct Encoding {
  int bits, fraction_bits, least_exponent;
  double largest;
};

constexpr Encoding kF16{16, 10, -14, 65504}, kBF16{16, 7, -126, 0x1.fep127};
constexpr Encoding kE4M3{8, 3, -6, 448}, kE5M2{8, 2, -14, 57344};

// Rounds to nearest even. Every NaN becomes the canonical one: positive, with all its bits set.
unsigned encode(double value, Encoding to, bool satfinite = false) {
  const unsigned sign_bit = 1u << (to.bits - 1), sign = std::signbit(value) ? sign_bit : 0;
  if (std::isnan(value)) return sign_bit - 1;
  // Twice the largest value rounds to infinity or beyond.
  const double magnitude = std::fmin(std::fabs(value), to.largest * (satfinite ? 1 : 2));
  const int exponent = std::ilogb(std::fmax(magnitude, std::ldexp(1, to.least_exponent)));
  const double steps = std::nearbyint(std::ldexp(magnitude, to.fraction_bits - exponent));
  if (std::ldexp(steps, exponent - to.fraction_bits) > to.largest) {
    return sign | (sign_bit - (1u << to.fraction_bits));
  }
  return sign | (((exponent - to.least_exponent) << to.fraction_bits) + unsigned(steps));
}

double decode(unsigned code, Encoding from) {
  const unsigned sign_bit = 1u << (from.bits - 1), one = 1u << from.fraction_bits;
  const int field = code % sign_bit / one;
  double value = std::ldexp(code % one + (field ? one : 0),
                            from.least_exponent + (field ? field - 1 : 0) - from.fraction_bits);
  if (value > from.largest) value = code % one ? NAN : INFINITY;
  return code & sign_bit ? -value : value;
}

unsigned encode_pair(double upper, double lower, Encoding to, bool satfinite = false) {
  return encode(upper, to, satfinite) << to.bits | encode(lower, to, satfinite);
}

}  // namespace

namespace cudasim {

float cvt_f32_f16(unsigned short a) {
  const double value = decode(a, kF16);
  return std::isnan(value) ? __builtin_nanf("0x7fffff") : value;
}

unsigned cvt_rn_f16x2_e4m3x2(unsigned short a) {
  return encode_pair(decode(a >> 8, kE4M3), decode(a & 0xff, kE4M3), kF16);
}

unsigned cvt_rn_f16x2_f32(float a, float b) { return encode_pair(a, b, kF16); }
unsigned cvt_rn_bf16x2_f32(float a, float b) { return encode_pair(a, b, kBF16); }
unsigned short cvt_rn_f16_f64(double a) { return encode(a, kF16); }
unsigned short cvt_rn_bf16_f64(double a) { return encode(a, kBF16); }

unsigned short cvt_rn_satfinite_e4m3x2_f32(float a, float b) {
  return encode_pair(a, b, kE4M3, true);
}

unsigned short cvt_rn_satfinite_e5m2x2_f32(float a, float b) {
  return encode_pair(a, b, kE5M2, true);
}

}  // namespace cudasim
