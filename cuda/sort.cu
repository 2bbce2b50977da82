// Sorts contiguous columns of up to THREADS * PER_THREAD values in place, and notes each one's view.
// Equal values keep the order of their views.
#include <cub/block/block_radix_sort.cuh>

#include "order.cuh"

// As in crates/prep/src/steps/vo/cuda.rs. An odd number keeps the threads on different banks.
constexpr int PER_THREAD = 15;

// Grid: the columns.
extern "C" __global__ void __launch_bounds__(THREADS) sort_columns(float* values, unsigned* views, int count) {
  using Sort = cub::BlockRadixSort<uint32_t, THREADS, PER_THREAD, uint16_t, THREADS <= 256 ? 5 : 4>;
  __shared__ typename Sort::TempStorage room;
  values += int64_t(blockIdx.x) * count;
  views += int64_t(blockIdx.x) * count;
  uint32_t keys[PER_THREAD];
  uint16_t origins[PER_THREAD];
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    const int view = threadIdx.x * PER_THREAD + i;
    keys[i] = view < count ? ordered(values[view]) : ~0u;
    origins[i] = view;
  }
  Sort(room).SortBlockedToStriped(keys, origins);
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    const int rank = threadIdx.x + i * THREADS;
    if (rank < count) values[rank] = from_ordered(keys[i]), views[rank] = origins[i];
  }
}
