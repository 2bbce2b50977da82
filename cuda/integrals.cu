// Steps on finished line integrals: the double flat field, and the correction of beam hardening.
#include "median.cuh"

// As in crates/prep/src/steps/double_flat.rs and beam_hardening.rs.
constexpr int THREADS = 256, RUNS = THREADS / 32;

// The mean of each column over the views. A block is 32 columns by RUNS interleaved runs of views.
// Grid: (groups of columns, slices).
extern "C" __global__ void __launch_bounds__(THREADS) column_means(Sinograms in, float* __restrict__ means) {
  __shared__ double sums[RUNS][32];
  const int across = threadIdx.x % 32, run = threadIdx.x / 32, column = blockIdx.x * 32 + across;
  double sum = 0;
#pragma unroll 8
  for (int view = run; view < in.views; view += RUNS) sum += in.at(blockIdx.y, view, min(column, in.columns - 1));
  sums[run][across] = sum;
  __syncthreads();
  if (run != 0 || column >= in.columns) return;
  for (int other = 1; other < RUNS; other++) sum += sums[other][across];
  means[int64_t(blockIdx.y) * in.columns + column] = sum / in.views;
}

// Takes from each column what its mean has above its neighbours'. The blocks are those of `column_means`.
extern "C" __global__ void __launch_bounds__(THREADS) subtract_stripes(Sinograms in, const float* __restrict__ means, int radius) {
  __shared__ float stripes[32];
  const int across = threadIdx.x % 32, run = threadIdx.x / 32, column = blockIdx.x * 32 + across;
  means += int64_t(blockIdx.y) * in.columns;
  if (run == 0 && column < in.columns) stripes[across] = means[column] - median_around(means, in.columns, column, radius);
  __syncthreads();
  if (column >= in.columns) return;
#pragma unroll 8
  for (int view = run; view < in.views; view += RUNS) in.at(blockIdx.y, view, column) -= stripes[across];
}

// Grid: pieces of the values.
extern "C" __global__ void __launch_bounds__(THREADS) linearise(float* values, int64_t count, float square, float cube) {
  const int64_t at = int64_t(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= count) return;
  const float p = values[at];
  values[at] = p + p * p * (square + p * cube);
}
