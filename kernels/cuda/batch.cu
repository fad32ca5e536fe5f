// Many copies in one launch. A warp looks its job up in a table, and then does what a warp of that
// job's own kernel would.
#include "cuda/bulk.cu"
#include "cuda/convert.cu"
#include "cuda/jobs.h"
#include "cuda/strided.cu"
#include "cuda/transpose.cu"

namespace interop::cuda {

template <class Op, int kLanes, class Index>
__device__ __forceinline__ void run_strided(const void* record, Index warp) {
  strided_warp<Op, kLanes, 0>(*static_cast<const StridedArguments<Index>*>(record), warp);
}

template <class Op, class Index>
__device__ __forceinline__ void run_tiles(const void* record, Index warp, void* shared) {
  transpose_block(*static_cast<const TransposeArguments<Index>*>(record), warp / kWarps,
                  *static_cast<Tile<Op, 1>*>(shared));
}

template <Scalar kType>
using Move = Cast<kType, kType, 0>;

template <class Op, unsigned kExtras, class Index>
__global__ void __launch_bounds__(kThreads) batch(const INTEROP_IN_PLACE BatchArguments a) {
  const Assignment job = find_job(a);
  const unsigned routine = job.routine;
  const void* record = job.record;
  const Index warp = job.warp;

  if (routine == kWords + 4) return run_strided<Move<Scalar::Complex128>, 1>(record, warp);
  if (routine == kWords + 3) return run_strided<Move<Scalar::UInt64>, 1>(record, warp);
  if (routine == kWords + 2) return run_strided<Move<Scalar::UInt32>, 1>(record, warp);
  if (routine == kWords + 1) return run_strided<Move<Scalar::UInt16>, 1>(record, warp);
  if (routine == kWords) return run_strided<Move<Scalar::UInt8>, 1>(record, warp);
  if (routine == kBulk) return bulk_warp(*static_cast<const BulkArguments<Index>*>(record), warp);
  if constexpr (kExtras & kWithCast) {
    constexpr int kLanes =
        kVectorBytes / larger(sizeof(typename Op::Source), sizeof(typename Op::Result));
    if (routine == kCastVectors) return run_strided<Op, kLanes>(record, warp);
    if (routine == kCastSingles) return run_strided<Op, 1>(record, warp);
  }
  if constexpr (kExtras & kWithTiles) {
    __shared__ uint4 tile[kTileBytes / sizeof(uint4)];
    if (routine == kTiles + 4) return run_tiles<Move<Scalar::Complex128>>(record, warp, tile);
    if (routine == kTiles + 3) return run_tiles<Move<Scalar::UInt64>>(record, warp, tile);
    if (routine == kTiles + 2) return run_tiles<Move<Scalar::UInt32>>(record, warp, tile);
    if (routine == kTiles + 1) return run_tiles<Move<Scalar::UInt16>>(record, warp, tile);
    if (routine == kTiles) return run_tiles<Move<Scalar::UInt8>>(record, warp, tile);
    if constexpr (kExtras & kWithCast) {
      if (routine == kCastTiles) return run_tiles<Op>(record, warp, tile);
    }
  }
  if constexpr (kExtras & kWithConvert) {
    convert_warp(*static_cast<const ConvertArguments<Index>*>(record), warp);
  }
}

}  // namespace interop::cuda
