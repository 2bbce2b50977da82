// A sort for any number of keys, wherever they lie.
#pragma once

// A bitonic network whose comparisons all point one way, so any length works without padding. A whole block
// calls it, and it begins and ends with a barrier.
template <class Key, class Put>
__device__ inline void bitonic_sort(int count, Key key, Put put) {
  for (int run = 2; run < 2 * count; run *= 2)
    for (int gap = run / 2; gap; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x;; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (gap - 1)), high = low ^ (gap == run / 2 ? run - 1 : gap);
        if (low >= count) break;
        if (high >= count) continue;
        const auto a = key(low), b = key(high);
        if (b < a) put(low, b), put(high, a);
      }
    }
  __syncthreads();
}
