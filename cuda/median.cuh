// The median of a few neighbours in a row, whose ends are mirrored.
#pragma once
#include "order.cuh"
#include "sinograms.cuh"

// Found a bit at a time, so that nothing is sorted or stored.
__device__ inline float median_around(const float* values, int count, int at, int radius) {
  uint32_t found = 0;
  for (uint32_t bit = 1u << 31; bit; bit >>= 1) {
    int below = 0;
    for (int k = -radius; k <= radius; k++) below += ordered(values[mirrored(at + k, count)]) < (found | bit);
    if (below <= radius) found |= bit;
  }
  return from_ordered(found);
}
