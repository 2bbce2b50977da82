// Steps that work within each projection: bright spots, Gaussian blur and Paganin's filter round cuFFT.
// A launch takes a chunk of views, with scratch memory for those alone.
#include "chunk.cuh"

constexpr int THREADS = 256;

// The pixel of a thread. Grid: (rows * views of the chunk, pieces of a row).
struct Pixel {
  int row, view, column;

  __device__ Pixel(const Chunk& chunk) : row(blockIdx.x / chunk.count), view(blockIdx.x % chunk.count), column(blockIdx.y * THREADS + threadIdx.x) {}
};

__device__ inline int clamped(int index, int length) { return min(max(index, 0), length - 1); }

// With `radius` 0 and one weight of 1, this is a copy.
extern "C" __global__ void __launch_bounds__(THREADS)
blur_across(Chunk chunk, const float* __restrict__ weights, int radius, float* __restrict__ scratch) {
  const Pixel p(chunk);
  if (p.column >= chunk.columns) return;
  const float* row = &chunk.at(p.row, p.view, 0);
  float sum = 0.f;
  for (int k = -radius; k <= radius; k++) sum += weights[k + radius] * row[clamped(p.column + k, chunk.columns)];
  scratch[chunk.in_scratch(p.row, p.view, p.column)] = sum;
}

// Finishes the blur, and adds `amount` times what it took away. With `stay_positive`, a positive value that this
// would take to 0 or below is left as it is.
extern "C" __global__ void __launch_bounds__(THREADS)
blur_down(Chunk chunk, const float* __restrict__ weights, int radius, const float* __restrict__ scratch, float amount,
          int stay_positive) {
  const Pixel p(chunk);
  if (p.column >= chunk.columns) return;
  float sum = 0.f;
  for (int k = -radius; k <= radius; k++)
    sum += weights[k + radius] * scratch[chunk.in_scratch(clamped(p.row + k, chunk.rows), p.view, p.column)];
  float& value = chunk.at(p.row, p.view, p.column);
  const float result = value + amount * (value - sum);
  const bool overshoots = stay_positive && value > 0.f && result <= 0.f;
  if (!overshoots) value = result;
}

// `copy` holds the chunk. `sign` is -1 where bright means low, as in line integrals.
__device__ __forceinline__ void remove_outlier(const Chunk& chunk, Pixel p, const float* __restrict__ copy, int radius, float threshold, float sign) {
  const int half = 2 * radius * (radius + 1);
  auto each_neighbour = [&](auto visit) {
    for (int down = -radius; down <= radius; down++) {
      const float* row = copy + chunk.in_scratch(clamped(p.row + down, chunk.rows), p.view, 0);
      for (int across = -radius; across <= radius; across++) visit(sign * row[clamped(p.column + across, chunk.columns)]);
    }
  };
  auto count_below = [&](float level) {
    int count = 0;
    each_neighbour([&](float value) { count += value < level; });
    return count;
  };
  // The median is below a level exactly if most values are, so only outliers need the median itself.
  if (count_below(sign * copy[chunk.in_scratch(p.row, p.view, p.column)] - threshold) <= half) return;
  float median = -INFINITY;
  each_neighbour([&](float value) {
    if (value > median && count_below(value) <= half) median = value;
  });
  chunk.at(p.row, p.view, p.column) = sign * median;
}

extern "C" __global__ void __launch_bounds__(THREADS)
remove_outliers(Chunk chunk, const float* __restrict__ copy, int radius, float threshold, float sign) {
  const Pixel p(chunk);
  if (p.column >= chunk.columns) return;
  // With the usual radius as a constant, the loops unroll and the loads overlap.
  if (radius == 1) remove_outlier(chunk, p, copy, 1, threshold, sign);
  else remove_outlier(chunk, p, copy, radius, threshold, sign);
}

// Two views travel as one complex frame of work[pair][height][width]. Grid: (pairs * height, pieces of a row).
extern "C" __global__ void __launch_bounds__(THREADS) paganin_pad(Chunk chunk, float2* __restrict__ work, int height, int width) {
  const int view = blockIdx.x / height * 2, x = blockIdx.y * THREADS + threadIdx.x;
  if (x >= width) return;
  const int row = unpadded(blockIdx.x % height, chunk.rows, height), column = unpadded(x, chunk.columns, width);
  work[int64_t(blockIdx.x) * width + x] = make_float2(chunk.at(row, view, column), view + 1 < chunk.count ? chunk.at(row, view + 1, column) : 0.f);
}

// `gains` is [down][across], for the frequencies from 0 to the highest.
extern "C" __global__ void __launch_bounds__(THREADS)
paganin_filter(float2* __restrict__ work, int height, int width, const float* __restrict__ gains) {
  const int y = blockIdx.x % height, x = blockIdx.y * THREADS + threadIdx.x;
  if (x >= width) return;
  const float gain = gains[int64_t(min(y, height - y)) * (width / 2 + 1) + min(x, width - x)];
  float2& value = work[int64_t(blockIdx.x) * width + x];
  value = make_float2(value.x * gain, value.y * gain);
}

extern "C" __global__ void __launch_bounds__(THREADS) paganin_crop(Chunk chunk, const float2* __restrict__ work, int height, int width) {
  const Pixel p(chunk);
  if (p.column >= chunk.columns) return;
  const float2 value = work[(int64_t(p.view / 2) * height + p.row) * width + p.column];
  chunk.at(p.row, p.view, p.column) = p.view % 2 ? value.y : value.x;
}
