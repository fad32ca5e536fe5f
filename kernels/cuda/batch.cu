// Many copies in one launch. A block looks its job up in a table, and then does what a block of
// that job's own kernel would.
#include "cuda/bulk.cu"
#include "cuda/convert.cu"
#include "cuda/jobs.h"
#include "cuda/strided.cu"
#include "cuda/transpose.cu"

namespace interop::cuda {

template <class Op, int kLanes, class Index>
__device__ __forceinline__ void run_strided(const void* record, Index block) {
  strided_block<Op, kLanes, false>(*static_cast<const StridedArguments<Index>*>(record), block);
}

template <class Op, class Index>
__device__ __forceinline__ void run_tiles(const void* record, Index block, void* shared) {
  transpose_block<Op, 1, false>(*static_cast<const TransposeArguments<Index>*>(record), block,
                                *static_cast<Tile<Op, 1>*>(shared));
}

template <Scalar kType>
using Move = Cast<kType, kType, 0>;

template <class Op, unsigned kExtras, class Index>
__global__ void __launch_bounds__(kThreads) batch(const INTEROP_IN_PLACE BatchArguments a) {
  const char* table = a.table ? a.table : a.own_table;
  const Job job = find_job(reinterpret_cast<const Job*>(table + a.jobs_offset), a.jobs);
  const unsigned routine = job.record % kRoutines;
  const void* record = table + (job.record - routine);
  const Index block = blockIdx.x - job.first_block;

  if (routine == kWords + 4) return run_strided<Move<Scalar::Complex128>, 1>(record, block);
  if (routine == kWords + 3) return run_strided<Move<Scalar::UInt64>, 1>(record, block);
  if (routine == kWords + 2) return run_strided<Move<Scalar::UInt32>, 1>(record, block);
  if (routine == kWords + 1) return run_strided<Move<Scalar::UInt16>, 1>(record, block);
  if (routine == kWords) return run_strided<Move<Scalar::UInt8>, 1>(record, block);
  if (routine == kBulk) return bulk_block(*static_cast<const BulkArguments<Index>*>(record), block);
  if constexpr (kExtras & kWithCast) {
    constexpr int kLanes =
        kVectorBytes / larger(sizeof(typename Op::Source), sizeof(typename Op::Result));
    if (routine == kCastVectors) return run_strided<Op, kLanes>(record, block);
    if (routine == kCastSingles) return run_strided<Op, 1>(record, block);
  }
  if constexpr (kExtras & kWithTiles) {
    __shared__ uint4 tile[kTileBytes / sizeof(uint4)];
    if (routine == kTiles + 4) return run_tiles<Move<Scalar::Complex128>>(record, block, tile);
    if (routine == kTiles + 3) return run_tiles<Move<Scalar::UInt64>>(record, block, tile);
    if (routine == kTiles + 2) return run_tiles<Move<Scalar::UInt32>>(record, block, tile);
    if (routine == kTiles + 1) return run_tiles<Move<Scalar::UInt16>>(record, block, tile);
    if (routine == kTiles) return run_tiles<Move<Scalar::UInt8>>(record, block, tile);
    if constexpr (kExtras & kWithCast) {
      if (routine == kCastTiles) return run_tiles<Op>(record, block, tile);
    }
  }
  if constexpr (kExtras & kWithConvert) {
    convert_block(*static_cast<const ConvertArguments<Index>*>(record), block);
  }
}

}  // namespace interop::cuda
