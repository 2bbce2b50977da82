// Which columns have stripes, and what is done about each: the twin of crates/prep/src/steps/vo/decisions.rs.
// A copy to the host would queue behind a stream's transfers. A block takes one slice.
#include <cmath>

#include "bitonic.cuh"
#include "median.cuh"
#include "order.cuh"

// As in crates/prep/src/steps/vo/cuda.rs.
constexpr int THREADS = 1024;

// The sum of `term(i)` from `start` to `end`, for every thread, in a fixed order.
template <class Term>
__device__ inline double block_sum(int start, int end, Term term) {
  __shared__ double by_warp[THREADS / 32];
  auto warp_sum = [](double sum) {
    for (int offset = 16; offset; offset /= 2) sum += __shfl_xor_sync(~0u, sum, offset);
    return sum;
  };
  double sum = 0;
  __syncthreads();
  for (int i = start + threadIdx.x; i < end; i += THREADS) sum += term(i);
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  return warp_sum(by_warp[threadIdx.x % 32]);
}

// One number for each column, and the limits beyond which one stands out.
struct Profile {
  const float* values;
  int count;
  double low, high;

  // The noise is the rise of a line through the middle half of the sorted values.
  __device__ Profile(const float* values, float* sorted, int count, double snr) : values(values), count(count), low(-INFINITY), high(INFINITY) {
    __syncthreads();
    if (count < 8) return;
    for (int i = threadIdx.x; i < count; i += THREADS) sorted[i] = values[i];
    bitonic_sort(count, [&](int at) { return ordered(sorted[at]); }, [&](int at, uint32_t key) { sorted[at] = from_ordered(key); });
    const int start = count / 4, end = count - count / 4 - 1;
    const double points = end - start, mean_rank = (start + end - 1) / 2.;
    const double mean = block_sum(start, end, [&](int rank) { return sorted[rank]; }) / points;
    const double covariance = block_sum(start, end, [&](int rank) { return (rank - mean_rank) * (sorted[rank] - mean); }) / points;
    const double slope = covariance / ((points * points - 1) / 12);
    const double noise = slope * (count - 1), lowest = mean - slope * mean_rank, highest = lowest + noise;
    auto is_significant = [&](double excess) { return noise > 1e-5 && fabs(excess) >= snr * noise; };
    if (is_significant(sorted[count - 1] - highest)) high = highest + 0.5 * snr * noise;
    if (is_significant(lowest - sorted[0])) low = lowest - 0.5 * snr * noise;
  }
  // Whether it or a neighbour does.
  __device__ bool stands_out(int column) const {
    bool any = false;
    for (int near = max(column - 1, 0); near < min(column + 2, count); near++) any |= values[near] > high || values[near] <= low;
    return any;
  }
};

// How rough each column's neighbours are. Grid: (pieces of a row, slices).
extern "C" __global__ void __launch_bounds__(THREADS)
usual_roughness(const float* __restrict__ roughness, int columns, int radius, float* __restrict__ usual) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, start = blockIdx.y * columns;
  if (column < columns) usual[start + column] = median_around(roughness + start, columns, column, radius);
}

// It overwrites both of its inputs. Grid: the slices.
extern "C" __global__ void __launch_bounds__(THREADS)
decide_bridges(float* roughness, float* usual, int columns, double snr, int2* bridges) {
  roughness += blockIdx.x * columns;
  usual += blockIdx.x * columns;
  const float mean = block_sum(0, columns, [&](int column) { return usual[column]; }) / columns;
  for (int column = threadIdx.x; column < columns; column += THREADS)
    roughness[column] = mean == 0.f ? 1.f : roughness[column] / (usual[column] == 0.f ? mean : usual[column]);
  const Profile ratios(roughness, usual, columns, snr);
  // The two columns at either end count as good, so that every bridge has two ends.
  auto seems_dead = [&](int column) { return column >= 2 && column < columns - 2 && ratios.stands_out(column); };
  // If a third of the columns stand out, that is the sample's own structure.
  const bool are_few = block_sum(0, columns, seems_dead) < columns / 3;
  for (int column = threadIdx.x; column < columns; column += THREADS) {
    int2 good = {column, column};
    while (are_few && seems_dead(good.x)) good.x--;
    while (are_few && seems_dead(good.y)) good.y++;
    bridges[blockIdx.x * columns + column] = good;
  }
}

// Replaces each column's level and that of its medians by the gain and offset that level it. The other two
// arrays are scratch memory. Grid: the slices.
extern "C" __global__ void __launch_bounds__(THREADS)
decide_levellings(float2* levels, float* excesses, float* sorted, int columns, double snr, int transmission) {
  levels += blockIdx.x * columns;
  excesses += blockIdx.x * columns;
  for (int column = threadIdx.x; column < columns; column += THREADS) {
    const float own = levels[column].x, smooth = levels[column].y;
    excesses[column] = !transmission ? own - smooth : own > 0.f && smooth > 0.f ? own / smooth : 1.f;
  }
  const Profile profile(excesses, sorted + blockIdx.x * columns, columns, snr);
  for (int column = threadIdx.x; column < columns; column += THREADS) {
    const float2 levelling = transmission ? make_float2(1.f / excesses[column], 0.f) : make_float2(1.f, -excesses[column]);
    levels[column] = profile.stands_out(column) ? float2() : levelling;
  }
}
