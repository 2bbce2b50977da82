// The median over neighbouring sorted columns at each rank, for windows of up to WINDOW columns.
// With a WINDOW of 0, it takes any width, and is several times slower.
#include <cmath>

#include "sinograms.cuh"

// As in crates/prep/src/steps/vo/cuda.rs.
constexpr int THREADS = 128, SEGMENT = 256;

// One rank of all columns of a slice.
struct Rank {
  const float* values;
  const float* medians;
  // A gain and an offset for each column, or a gain of 0 for one that takes its medians. Null for none.
  const float2* levellings;
  int views, columns;

  __device__ float at(int column) const {
    const int inside = mirrored(column, columns);
    const int64_t place = int64_t(inside) * views;
    const float value = __ldg(values + place);
    if (!levellings) return value;
    const float2 levelling = __ldg(levellings + inside);
    return levelling.x == 0.f ? medians[place] : fmaf(value, levelling.x, levelling.y);
  }
};

#if WINDOW > 0
// Keeps the window sorted in registers. One narrower than WINDOW lies between as many infinities of each sign.
template <class Take>
__device__ inline void slide(const Rank& rank, int radius, int first, int end, Take take) {
  float sorted[WINDOW];
#pragma unroll
  for (int i = 0; i < WINDOW; i++) sorted[i] = i < WINDOW / 2 - radius ? -INFINITY : INFINITY;
  // While the window fills, infinities leave it. Both values are loaded a step ahead.
  float entering = rank.at(first - radius), leaving = INFINITY;
#pragma unroll 1
  for (int column = first - 2 * radius; column < end; column++) {
    const float next_entering = rank.at(column + radius + 1), next_leaving = column < first ? INFINITY : rank.at(column - radius);
    float below = -INFINITY;
#pragma unroll
    for (int i = 0; i < WINDOW; i++) {
      const float kept = i + 1 == WINDOW ? INFINITY : sorted[i] < leaving ? sorted[i] : sorted[i + 1];
      sorted[i] = fmaxf(below, fminf(kept, entering));
      below = kept;
    }
    if (column >= first) take(column, sorted[WINDOW / 2]);
    entering = next_entering;
    leaving = next_leaving;
  }
}
#else
// Each median is the last one or next to it, so one pass over the window usually finds it.
template <class Take>
__device__ inline void slide(const Rank& rank, int radius, int first, int end, Take take) {
  float median = rank.at(first);
  for (int column = first; column < end; column++) {
    for (bool found = false; !found;) {
      int less = 0, more = 0;
      float below = -INFINITY, above = INFINITY;
      for (int k = -radius; k <= radius; k++) {
        const float other = rank.at(column + k);
        if (other < median) less++, below = fmaxf(below, other);
        if (other > median) more++, above = fminf(above, other);
      }
      found = max(less, more) <= radius + 1;
      median = less > radius ? below : more > radius ? above : median;
    }
    take(column, median);
  }
}
#endif

// Without `levellings`, it fills `medians`. With them, it takes the medians of the levelled columns and puts
// each back at its view. A thread slides along SEGMENT columns. Grid: (pieces of the ranks, segments, slices).
extern "C" __global__ void __launch_bounds__(THREADS)
rank_medians(Sinograms sinograms, const float* __restrict__ values, const unsigned* __restrict__ views, float* medians,
             const float2* __restrict__ levellings, int radius) {
  const int rank = blockIdx.x * THREADS + threadIdx.x, first = blockIdx.y * SEGMENT, slice = blockIdx.z;
  if (rank >= sinograms.views) return;
  const int64_t start = sinograms.sorted(slice, 0) + rank;
  const Rank ranked = {values + start, medians + start, levellings ? levellings + slice * sinograms.columns : nullptr, sinograms.views,
                       sinograms.columns};
  slide(ranked, radius, first, min(first + SEGMENT, sinograms.columns), [&](int column, float median) {
    const int64_t place = start + int64_t(column) * sinograms.views;
    if (levellings) sinograms.at(slice, views[place], column) = median;
    else medians[place] = median;
  });
}
