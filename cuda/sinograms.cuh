// What the kernels that remove stripes share.
#pragma once
#include <cstdint>

// f32 [slice][view][column].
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
