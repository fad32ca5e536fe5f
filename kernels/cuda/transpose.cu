// Transposes through a tile of shared memory, so that both sides are accessed along their rows.
//
// The tile is a grid of squares of kLanes by kLanes elements. A thread loads a square as kLanes
// vectors, turns and converts it in registers, and leaves it for the thread that will store it.
#include "cuda/factors.h"
#include "cuda/values.h"

namespace interop::cuda {

template <class Index, bool kFused>
__device__ __forceinline__ Offsets<Index, kFused> along(const Side<Index, kFused>& side,
                                                        Index position) {
  return side.stride * position + side.carry * quotient(position, side.inner_size);
}

// Where square (x, y) lies in shared memory. Whatever the tile's shape, the kPass threads that the
// banks serve at once meet different banks, both when they differ in x first and in y first.
template <unsigned kPass>
struct Swizzle {
  int x_log2, right, left;

  __device__ __forceinline__ Swizzle(int x_log2, int y_log2) : x_log2(x_log2) {
    constexpr int kPassLog2 = log2_of(kPass);
    right = larger(x_log2, kPassLog2);
    left = larger(kPassLog2 - y_log2, 0);
  }

  __device__ __forceinline__ unsigned operator()(unsigned x, unsigned y) const {
    const unsigned slot = (y << x_log2) + x;
    return slot ^ (slot >> right << left) % kPass;
  }
};

// Calls visit(round, near, far) for this thread's squares. Neighbouring threads differ in `near`.
template <int kRounds, class Index, bool kFused, class Visit>
__device__ __forceinline__ void for_each_square(const Side<Index, kFused>& near, Index near_origin,
                                                const Side<Index, kFused>& far, Index far_origin,
                                                Visit visit) {
  const unsigned i = threadIdx.x & ((1u << near.tile_log2) - 1);
  const Index left = near_origin + i < near.size ? far.size - far_origin : 0;
  const unsigned end = left >> far.tile_log2 ? 1u << far.tile_log2 : static_cast<unsigned>(left);
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const unsigned j = (threadIdx.x >> near.tile_log2) + round * (kThreads >> near.tile_log2);
    if (j < end) visit(round, i, j);
  }
}

template <class Op, int kLanes>
struct Tile {
  using Row = Vector<typename Op::Source, kLanes>;
  using Column = Vector<typename Op::Result, kLanes>;
  static constexpr int kSquares =
      squares_per_tile(kLanes, larger(sizeof(Row), sizeof(Column)) / kLanes);
  Cell<Column> columns[kLanes][kSquares];
};

// A square's j-th column, as a function of the row.
template <class Op, class Row, int kLanes>
__device__ __forceinline__ auto column_of(const Row (&square)[kLanes], int j) {
  return [&square, j](int row) {
    return lane_of<Op>(choose<kLanes>(row, [&](int i) { return square[i]; }), j);
  };
}

template <class Op, int kLanes, class Index, bool kFused>
__device__ __forceinline__ void transpose_block(
    const TransposeArguments<Index, kFused>& __restrict__ a, Index block, Tile<Op, kLanes>& tile) {
  using Column = typename Tile<Op, kLanes>::Column;
  constexpr int kRounds = Tile<Op, kLanes>::kSquares / kThreads;
  const Side<Index, kFused> across = a.x, down = a.y;
  const Index x0 = divide(block, across.tiles) << across.tile_log2;
  const Index y0 = divide(block, down.tiles) << down.tile_log2;
  const auto matrix = locate<kRolesOf<Op>>(a.matrices, block);
  const auto square_at = [&](unsigned x, unsigned y) {
    return matrix + along(across, x0 + x) + along(down, y0 + y);
  };
  const Swizzle<kCellsPerPass<Column>> slot(across.tile_log2, down.tile_log2);

  Stored<Op, kLanes> squares[kRounds][kLanes];
  for_each_square<kRounds>(across, x0, down, y0, [&](int round, unsigned x, unsigned y) {
    const Index at = square_at(x, y)[kSrc];
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      squares[round][i] = read<Op, kLanes>(a.matrices, at + i * a.row_stride[kSrc]);
    }
  });
  for_each_square<kRounds>(across, x0, down, y0, [&](int round, unsigned x, unsigned y) {
    Factors<Op, kLanes> factors;
    factors.fetch(a.matrices,
                  [&](int role, int i) { return (square_at(x, y) + a.row_stride * i)[role]; });
#pragma unroll
    for (int j = 0; j < kLanes; ++j) {
      const auto pick = [&](int role, int i, const u32* all) {
        return a.along_x >> role & 1 ? all[j] : all[i];
      };
      store(&tile.columns[j][slot(x, y)],
            factors.template apply<kLanes>(a.matrices, column_of<Op>(squares[round], j), pick));
    }
  });
  char* const dst = a.matrices.dst;
  const Index column_stride = a.row_stride[kDst];
  __syncthreads();
  for_each_square<kRounds>(down, y0, across, x0, [&](int, unsigned y, unsigned x) {
    const Index at = square_at(x, y)[kDst];
#pragma unroll
    for (int j = 0; j < kLanes; ++j) {
      store(advance(dst, at + j * column_stride),
            load<Word<sizeof(Column)>>(&tile.columns[j][slot(x, y)]));
    }
  });
}

// Calls visit(round, pointer) for the first `count` of kRounds pointers that lie `step` apart.
template <int kRounds, class Byte, class Visit>
__device__ __forceinline__ void for_each_round(int count, Byte* pointer, i64 step, Visit visit) {
  if (count >= kRounds) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round, pointer += step) visit(round, pointer);
  } else {
#pragma unroll
    for (int round = 0; round < kRounds - 1; ++round, pointer += step) {
      if (round < count) visit(round, pointer);
    }
  }
}

// The same for sides of one axis each and the squarest tile. Then a thread's places in shared
// memory are constants apart, and so are its pointers. That matters when squares are small.
template <class Op, int kLanes, class Index>
__device__ __forceinline__ void regular_block(const TransposeArguments<Index>& __restrict__ a,
                                              Index block) {
  using Column = typename Tile<Op, kLanes>::Column;
  constexpr int kSquares = Tile<Op, kLanes>::kSquares, kRounds = kSquares / kThreads;
  constexpr unsigned kWidth = 1 << log2_of(kSquares) / 2, kHeight = kSquares / kWidth;
  __shared__ Cell<Column> columns[kLanes][kHeight][kWidth + 1];  // An odd pitch meets every bank.
  const Index x0 = divide(block, a.x.tiles) * kWidth, y0 = divide(block, a.y.tiles) * kHeight;
  const Offsets<Index> corner = locate(a.matrices, block) + a.x.stride * x0 + a.y.stride * y0;
  const unsigned width = a.x.size - x0 < kWidth ? a.x.size - x0 : kWidth;
  const unsigned height = a.y.size - y0 < kHeight ? a.y.size - y0 : kHeight;
  const auto square_at = [&](Index x, Index y) { return corner + a.x.stride * x + a.y.stride * y; };
  {
    constexpr unsigned kStep = kThreads / kWidth;
    const unsigned x = threadIdx.x % kWidth, y = threadIdx.x / kWidth;
    Stored<Op, kLanes> squares[kRounds][kLanes] = {};
    for_each_round<kRounds>(
        x < width ? (height + kStep - 1 - y) / kStep : 0,
        advance(a.matrices.src, square_at(x, y)[kSrc]),
        i64{Signed<Index>(a.y.stride[kSrc])} * kStep, [&](int round, const char* from) {
#pragma unroll
          for (int i = 0; i < kLanes; ++i) {
            squares[round][i] = load<Stored<Op, kLanes>>(advance(from, i * a.row_stride[kSrc]));
          }
        });
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
#pragma unroll
      for (int j = 0; j < kLanes; ++j) {
        store(&columns[j][y + round * kStep][x],
              Op::apply(vector_of<kLanes>(column_of<Op>(squares[round], j))));
      }
    }
  }
  __syncthreads();
  constexpr unsigned kStep = kThreads / kHeight;
  const unsigned y = threadIdx.x % kHeight, x = threadIdx.x / kHeight;
  for_each_round<kRounds>(y < height ? (width + kStep - 1 - x) / kStep : 0,
                          advance(a.matrices.dst, square_at(x, y)[kDst]),
                          i64{Signed<Index>(a.x.stride[kDst])} * kStep, [&](int round, char* to) {
#pragma unroll
                            for (int j = 0; j < kLanes; ++j) {
                              store(advance(to, j * a.row_stride[kDst]),
                                    load<Word<sizeof(Column)>>(&columns[j][y][x + round * kStep]));
                            }
                          });
}

template <class Op, int kLanes, bool kRegular, class Index>
__global__ void __launch_bounds__(kThreads) transpose(const TransposeArguments<Index> a) {
  if constexpr (kRegular) {
    regular_block<Op, kLanes>(a, Index{blockIdx.x});
  } else {
    __shared__ Tile<Op, kLanes> tile;
    transpose_block(a, Index{blockIdx.x}, tile);
  }
}

}  // namespace interop::cuda
