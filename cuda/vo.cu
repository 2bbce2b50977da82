// Stripe removal on sinograms of f32 [slice][view][column]: the parts of Vo's method, and the
// linear map that every step of Münch's is.
#include <cstdint>

#include "order.cuh"

constexpr int THREADS = 256, SORT_THREADS = 1024, SEGMENT = 64, SMOOTHING = 10;

struct Sinograms {
  float* data;
  int views, columns;

  __device__ float& at(int slice, int view, int column) const { return data[(int64_t(slice) * views + view) * columns + column]; }
  // Sorted columns are [slice][column][rank].
  __device__ int64_t sorted(int slice, int column) const { return (int64_t(slice) * columns + column) * views; }
};

// `b a | a b c d | d c`
__device__ inline int mirrored(int index, int length) {
  if (unsigned(index) < unsigned(length)) return index;
  const int folded = (index % (2 * length) + 2 * length) % (2 * length);
  return folded < length ? folded : 2 * length - 1 - folded;
}

__device__ inline float value_of(uint64_t key) { return from_ordered(uint32_t(key >> 32)); }

// How much each column varies from view to view. A block is 32 columns by 32 lanes of views.
// Grid: (groups of columns, slices).
extern "C" __global__ void __launch_bounds__(1024) roughness(Sinograms in, float* __restrict__ out) {
  __shared__ float sums[32][32];
  const int across = threadIdx.x % 32, lane = threadIdx.x / 32, column = blockIdx.x * 32 + across;
  float sum = 0.f;
  for (int view = lane; view < in.views && column < in.columns; view += 32) {
    const float own = in.at(blockIdx.y, view, column);
    float departure = 0.f;
    for (int k = -SMOOTHING / 2; k < SMOOTHING / 2; k++) departure += own - in.at(blockIdx.y, mirrored(view + k, in.views), column);
    sum += fabsf(departure);
  }
  sums[lane][across] = sum;
  __syncthreads();
  if (lane != 0 || column >= in.columns) return;
  for (int other = 1; other < 32; other++) sum += sums[other][across];
  out[blockIdx.y * in.columns + column] = sum;
}

// `bridges` gives each column the good ones either side, which are itself if it is good.
// Grid: (views, pieces of a row, slices).
extern "C" __global__ void __launch_bounds__(THREADS) bridge_dead(Sinograms in, const int2* __restrict__ bridges) {
  const int column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= in.columns) return;
  const int2 good = bridges[blockIdx.z * in.columns + column];
  if (good.x == good.y) return;
  float* row = &in.at(blockIdx.z, blockIdx.x, 0);
  row[column] = row[good.x] + (row[good.y] - row[good.x]) * (float(column - good.x) / float(good.y - good.x));
}

// A bitonic network whose comparisons all point one way, so any length works without padding.
__device__ inline void sort(uint64_t* keys, int count) {
  for (int run = 2; run < 2 * count; run *= 2)
    for (int gap = run / 2; gap; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x;; pair += SORT_THREADS) {
        const int low = 2 * pair - (pair & (gap - 1)), high = low ^ (gap == run / 2 ? run - 1 : gap);
        if (low >= count) break;
        if (high >= count) continue;
        const uint64_t a = keys[low], b = keys[high];
        if (b < a) keys[low] = b, keys[high] = a;
      }
    }
  __syncthreads();
}

// A key is a value above its view. Grid: (columns, slices).
extern "C" __global__ void __launch_bounds__(SORT_THREADS) sort_columns(Sinograms in, uint64_t* keys) {
  constexpr int ROOM = 6144;
  __shared__ uint64_t near[ROOM];
  uint64_t* far = keys + in.sorted(blockIdx.y, blockIdx.x);
  auto load_and_sort = [&](uint64_t* place) {
    for (int view = threadIdx.x; view < in.views; view += SORT_THREADS)
      place[view] = uint64_t(ordered(in.at(blockIdx.y, view, blockIdx.x))) << 32 | view;
    sort(place, in.views);
  };
  if (in.views > ROOM) return load_and_sort(far);
  load_and_sort(near);
  for (int rank = threadIdx.x; rank < in.views; rank += SORT_THREADS) far[rank] = near[rank];
}

// The median over neighbouring columns at each rank. A thread slides along SEGMENT columns, and
// each median is the last one or next to it, so one pass over the window usually finds it.
// Grid: (pieces of the ranks, segments, slices).
extern "C" __global__ void __launch_bounds__(THREADS)
rank_medians(Sinograms in, const uint64_t* __restrict__ keys, int radius, float* __restrict__ medians) {
  const int rank = blockIdx.x * THREADS + threadIdx.x, first = blockIdx.y * SEGMENT;
  if (rank >= in.views) return;
  const uint32_t* values = reinterpret_cast<const uint32_t*>(keys + in.sorted(blockIdx.z, 0) + rank) + 1;
  auto value = [&](int column) { return values[2 * int64_t(column) * in.views]; };
  uint32_t median = value(first);
  for (int column = first; column < min(first + SEGMENT, in.columns); column++) {
    for (bool found = false; !found;) {
      int less = 0, more = 0;
      uint32_t below = 0, above = ~0u;
      auto visit = [&](uint32_t other) {
        if (other < median) less++, below = max(below, other);
        if (other > median) more++, above = min(above, other);
      };
      if (column >= radius && column + radius < in.columns) {
#pragma unroll 4
        for (int k = -radius; k <= radius; k++) visit(value(column + k));
      } else {
        for (int k = -radius; k <= radius; k++) visit(value(mirrored(column + k, in.columns)));
      }
      found = max(less, more) <= radius + 1;
      median = less > radius ? below : more > radius ? above : median;
    }
    medians[in.sorted(blockIdx.z, column) + rank] = from_ordered(median);
  }
}

// Each column's mean and that of its medians, without `drop` ranks at either end. A block is one warp.
// Grid: (columns, slices).
extern "C" __global__ void __launch_bounds__(32)
column_levels(Sinograms in, const uint64_t* __restrict__ keys, const float* __restrict__ medians, int drop, float2* __restrict__ out) {
  const int64_t start = in.sorted(blockIdx.y, blockIdx.x);
  double own = 0, smooth = 0;
  for (int rank = drop + threadIdx.x; rank < in.views - drop; rank += 32) own += value_of(keys[start + rank]), smooth += medians[start + rank];
  for (int offset = 16; offset; offset /= 2) own += __shfl_xor_sync(~0u, own, offset), smooth += __shfl_xor_sync(~0u, smooth, offset);
  if (threadIdx.x == 0) out[blockIdx.y * in.columns + blockIdx.x] = make_float2(own / (in.views - 2 * drop), smooth / (in.views - 2 * drop));
}

// Puts each rank back at its view. A column whose gain is 0, or any without `levellings`, takes
// the medians; the others become value * gain + offset. Grid: (pieces of the ranks, columns / 8, slices).
extern "C" __global__ void __launch_bounds__(THREADS)
unsort(Sinograms out, const uint64_t* __restrict__ keys, const float* __restrict__ medians, const float2* __restrict__ levellings) {
  const int rank = blockIdx.x * 32 + threadIdx.x % 32, column = blockIdx.y * (THREADS / 32) + threadIdx.x / 32;
  if (rank >= out.views || column >= out.columns) return;
  const int64_t at = out.sorted(blockIdx.z, column) + rank;
  const float2 levelling = levellings ? levellings[blockIdx.z * out.columns + column] : make_float2(0.f, 0.f);
  out.at(blockIdx.z, uint32_t(keys[at]), column) = levelling.x == 0.f ? medians[at] : value_of(keys[at]) * levelling.x + levelling.y;
}

struct Tap {
  uint32_t input;
  float weight;
};

// Maps the middle axis of [outer][inputs][inner] to `outputs`. `taps` is [tap][output].
extern "C" __global__ void __launch_bounds__(THREADS)
map_axis(const float* __restrict__ from, float* __restrict__ to, int64_t total, const Tap* __restrict__ taps, int count, int inputs,
         int outputs, int inner, int add) {
  const int64_t at = int64_t(blockIdx.x) * THREADS + threadIdx.x, line = at / inner;
  if (at >= total) return;
  const int64_t outer = line / outputs;
  const float* source = from + outer * inputs * inner + (at - line * inner);
  const Tap* tap = taps + (line - outer * outputs);
  float sum = 0.f;
  for (int k = 0; k < count; k++, tap += outputs) sum += tap->weight * source[int64_t(tap->input) * inner];
  to[at] = add ? to[at] + sum : sum;
}
