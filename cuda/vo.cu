// Vo's stripe removal, but for its decisions, its usual sort and its medians.
#include "bitonic.cuh"
#include "order.cuh"
#include "sinograms.cuh"

// As in crates/prep/src/steps/vo/cuda.rs.
constexpr int THREADS = 256, SORT_THREADS = 1024, TILE = 32;
constexpr int SMOOTHING = 10;

// How much each column varies from view to view. A block is 32 columns by 32 runs of views.
// Grid: (groups of columns, slices).
extern "C" __global__ void __launch_bounds__(1024) roughness(Sinograms in, float* __restrict__ out) {
  __shared__ float sums[32][32];
  const int across = threadIdx.x % 32, run = threadIdx.x / 32, column = blockIdx.x * 32 + across;
  const int run_length = (in.views + 31) / 32, end = min((run + 1) * run_length, in.views);
  auto value = [&](int view) { return in.at(blockIdx.y, mirrored(view, in.views), min(column, in.columns - 1)); };
  // The windows of SMOOTHING views in a row. Loading that many at once hides the wait.
  float near[2 * SMOOTHING];
#pragma unroll
  for (int i = 0; i < SMOOTHING; i++) near[SMOOTHING + i] = value(run * run_length + i - SMOOTHING / 2);
  float sum = 0.f;
  for (int first = run * run_length; first < end; first += SMOOTHING) {
#pragma unroll
    for (int i = 0; i < SMOOTHING; i++) {
      near[i] = near[SMOOTHING + i];
      near[SMOOTHING + i] = value(first + i + SMOOTHING / 2);
    }
#pragma unroll
    for (int i = 0; i < SMOOTHING; i++) {
      float departure = 0.f;
#pragma unroll
      for (int k = 0; k < SMOOTHING; k++) departure += near[i + SMOOTHING / 2] - near[i + k];
      if (first + i < end) sum += fabsf(departure);
    }
  }
  sums[run][across] = sum;
  __syncthreads();
  if (run != 0 || column >= in.columns) return;
  for (int other = 1; other < 32; other++) sum += sums[other][across];
  out[blockIdx.y * in.columns + column] = sum;
}

// Makes each column contiguous. `bridges` gives each the good ones either side, which are itself if it is
// good, and a dead one is interpolated between them. Grid: (tiles down, tiles across, slices).
extern "C" __global__ void __launch_bounds__(THREADS)
gather_columns(Sinograms in, const int2* __restrict__ bridges, float* __restrict__ values) {
  __shared__ float tile[TILE][TILE + 1];
  constexpr int LINES = THREADS / TILE;
  const int first_view = blockIdx.x * TILE, first_column = blockIdx.y * TILE, slice = blockIdx.z;
  const int inner = threadIdx.x % TILE, column = min(first_column + inner, in.columns - 1);
  const int2 good = bridges[slice * in.columns + column];
#pragma unroll
  for (int i = 0; i < TILE / LINES; i++) {
    const int outer = threadIdx.x / TILE + i * LINES;
    const float* row = &in.at(slice, min(first_view + outer, in.views - 1), 0);
    const float left = row[good.x];
    tile[outer][inner] = good.x == good.y ? left : left + (row[good.y] - left) * (float(column - good.x) / float(good.y - good.x));
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < TILE / LINES; i++) {
    const int outer = threadIdx.x / TILE + i * LINES;
    if (first_column + outer < in.columns && first_view + inner < in.views)
      values[in.sorted(slice, first_column + outer) + first_view + inner] = tile[inner][outer];
  }
}

// For columns too long for cuda/sort.cu. Grid: the columns.
extern "C" __global__ void __launch_bounds__(SORT_THREADS) sort_columns(float* values, unsigned* views, int count) {
  values += int64_t(blockIdx.x) * count;
  views += int64_t(blockIdx.x) * count;
  for (int view = threadIdx.x; view < count; view += SORT_THREADS) views[view] = view;
  auto key = [&](int at) { return uint64_t(ordered(values[at])) << 32 | views[at]; };
  auto put = [&](int at, uint64_t key) { values[at] = from_ordered(uint32_t(key >> 32)), views[at] = uint32_t(key); };
  bitonic_sort(count, key, put);
}

// Each column's mean and that of its medians, without `drop` ranks at either end. A warp takes a column.
// Grid: (groups of columns, slices).
extern "C" __global__ void __launch_bounds__(THREADS)
column_levels(Sinograms in, const float* __restrict__ values, const float* __restrict__ medians, int drop, float2* __restrict__ out) {
  const int column = blockIdx.x * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (column >= in.columns) return;
  const int64_t start = in.sorted(blockIdx.y, column);
  double own = 0, smooth = 0;
#pragma unroll 4
  for (int rank = drop + lane; rank < in.views - drop; rank += 32) own += values[start + rank], smooth += medians[start + rank];
  for (int offset = 16; offset; offset /= 2) own += __shfl_xor_sync(~0u, own, offset), smooth += __shfl_xor_sync(~0u, smooth, offset);
  if (lane == 0) out[blockIdx.y * in.columns + column] = make_float2(own / (in.views - 2 * drop), smooth / (in.views - 2 * drop));
}
