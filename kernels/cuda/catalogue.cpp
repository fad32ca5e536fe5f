#include "cuda/catalogue.h"

#include "cuda/launches.h"

namespace interop::cuda {
namespace {

// The choices that launches.cpp has for one pair of types.
void add_layouts(const Conversion& c, bool wide, std::vector<KernelId>& ids) {
  const auto add = [&](Kind kind, u8 lanes, u8 option, u8 parts = 0) {
    ids.push_back(id_of({kind, wide, option, lanes, parts, c.source, c.destination, steps_of(c)}));
  };
  const int size = larger(size_of(c.source), size_of(c.destination));
  for (int lanes = 1; lanes * size <= kVectorBytes; lanes *= 2) {
    for (const bool option : {false, true}) {
      if (!option || lanes > 1) add(Kind::Strided, lanes, option);
      if (lanes <= square_lanes(size) && (!option || lanes <= kMostRegularLanes)) {
        add(Kind::Transpose, lanes, option);
      }
      for (int count = 2; count <= kMostChannels; ++count) {
        add(Kind::Channels, lanes, option ? kToPixels : kFromPixels, count);
      }
    }
  }
}

void add_batches(Kernel kernel, unsigned always, std::vector<KernelId>& ids) {
  for (const unsigned extras : {0u, +kWithTiles, +kWithConvert, kWithTiles | kWithConvert}) {
    kernel.parts = always | extras;
    ids.push_back(id_of(kernel));
  }
}

// Its choices for a fused copy with those `steps`.
void add_fused(const Conversion& c, unsigned steps, bool wide, std::vector<KernelId>& ids) {
  const auto add = [&](Kind kind, u8 lanes, u8 option = 0, u8 parts = 0, unsigned toggled = 0) {
    const u8 all = (steps_of(c) | steps) ^ toggled;
    ids.push_back(id_of({fused(kind), wide, option, lanes, parts, c.source, c.destination, all}));
  };
  const int size = larger(size_of(c.source), size_of(c.destination)), most = vector_lanes(size);
  const bool moves_words = steps == 0 && is_plain(c);
  add(Kind::Strided, 1);
  if (size > 1 && !moves_words) add(Kind::Strided, 1, false, 0, kUnaligned);
  if (most > 1 && !moves_words) {
    const int gathers = steps & kScaled ? kGatherValues | kGatherFactors : +kGatherValues;
    for (int gather = 0; gather <= gathers; ++gather) add(Kind::Strided, most, gather);
    if (steps & kScaled) add(Kind::Strided, most, 0, 0, kAdd);
  }
  add(Kind::Transpose, 1);
  if (most > 1) add(Kind::Transpose, square_lanes(size));
  if (steps & kPacked) return;
  for (int count = 2; count <= kMostChannels; ++count) {
    for (const u8 pixels : {+kToPixels, +kFromPixels, unsigned{kToPixels | kFromPixels}}) {
      if (pixels > kFromPixels && !(steps & kScaled)) continue;
      add(Kind::Channels, 1, pixels, count);
      if (most > 1) add(Kind::Channels, most, pixels, count);
    }
  }
}

}  // namespace

std::vector<KernelId> common_kernels() {
  std::vector<KernelId> ids{id_of({Kind::Zero})};
  for (const bool flag : {false, true}) {
    add_batches({Kind::Batch, flag}, 0, ids);
    ids.push_back(id_of({Kind::Convert, flag}));
    ids.push_back(id_of({Kind::Bulk, flag}));
    for (const u8 bits : {2, 4}) ids.push_back(id_of({Kind::Subbyte, false, flag, 0, bits}));
    for (const Scalar word : kWordTypes) {
      const Conversion plain{word, false, false, false, word, false};
      add_layouts(plain, flag, ids);
      add_fused(plain, 0, flag, ids);
    }
    for (const Scalar packed : {Scalar::UInt2, Scalar::UInt4}) {
      add_fused({packed, false, false, false, packed, false}, kPacked, flag, ids);
    }
  }
  return ids;
}

std::vector<KernelId> kernels_of(Conversion c) {
  std::vector<KernelId> ids;
  for (const bool wide : {false, true}) {
    for (const unsigned packed : {0u, +kPacked}) {
      if (packed && format_of(c.source).bits >= 8) continue;
      if (!is_complex(c.source)) add_fused(c, packed | kScaled, wide, ids);
      if (!is_plain(c)) add_fused(c, packed, wide, ids);
    }
    if (is_plain(c)) continue;
    add_batches({Kind::Batch, wide, false, 0, 0, c.source, c.destination, steps_of(c)}, kWithCast,
                ids);
    add_layouts(c, wide, ids);
  }
  return ids;
}

}  // namespace interop::cuda
