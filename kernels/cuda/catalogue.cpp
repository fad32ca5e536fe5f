#include "cuda/catalogue.h"

#include "cuda/fused_launches.h"
#include "cuda/launches.h"

namespace interop::cuda {
namespace {

// The choices that launches.cpp has for one pair of types.
void add_layouts(const Conversion& c, bool wide, std::vector<KernelId>& ids) {
  const auto add = [&](Kind kind, u8 lanes, bool option, u8 parts = 0) {
    ids.push_back(id_of({kind, wide, option, lanes, parts, c.source, c.destination, steps_of(c)}));
  };
  const int size = larger(size_of(c.source), size_of(c.destination));
  for (int lanes = 1; lanes * size <= kVectorBytes; lanes *= 2) {
    for (const bool option : {false, true}) {
      if (!option || lanes > 1) add(Kind::Strided, lanes, option);
      if (lanes <= square_lanes(size) && (!option || lanes <= kMostRegularLanes)) {
        add(Kind::Transpose, lanes, option);
      }
      for (int count = 2; count <= kMostChannels; ++count)
        add(Kind::Channels, lanes, option, count);
    }
  }
}

void add_batches(Kernel kernel, unsigned always, std::vector<KernelId>& ids) {
  for (const unsigned extras : {0u, +kWithTiles, +kWithConvert, kWithTiles | kWithConvert}) {
    kernel.parts = always | extras;
    ids.push_back(id_of(kernel));
  }
}

void add_fused(const Conversion& c, bool scaled, int most_lanes, std::vector<KernelId>& ids) {
  Kernel kernel{Kind::Fused, false, scaled, 1, 0, c.source, c.destination, steps_of(c)};
  ids.push_back(id_of(kernel));
  if ((kernel.lanes = most_lanes) > 1) ids.push_back(id_of(kernel));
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
      add_layouts({word, false, false, false, word, false}, flag, ids);
    }
  }
  for (const Scalar word : kWordTypes)
    add_fused({word, false, false, false, word, false}, false, 1, ids);
  for (const Scalar packed : {Scalar::UInt2, Scalar::UInt4}) {
    add_fused({packed, false, false, false, packed, false}, false, kVectorBytes, ids);
  }
  return ids;
}

std::vector<KernelId> kernels_of(Conversion c) {
  std::vector<KernelId> ids;
  if (!is_complex(c.source)) add_fused(c, true, fused_lanes(c), ids);
  if (is_plain(c)) return ids;
  add_fused(c, false, fused_lanes(c), ids);
  for (const bool wide : {false, true}) {
    add_batches({Kind::Batch, wide, false, 0, 0, c.source, c.destination, steps_of(c)}, kWithCast,
                ids);
    add_layouts(c, wide, ids);
  }
  return ids;
}

}  // namespace interop::cuda
