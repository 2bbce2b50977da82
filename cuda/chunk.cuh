// What the steps within a projection work on.
#pragma once
#include <cstdint>

// Some views of f32 [row][view][column].
struct Chunk {
  float* data;
  int rows, views, columns;
  int first_view, count;

  __device__ float& at(int row, int view, int column) const { return data[(int64_t(row) * views + first_view + view) * columns + column]; }
  __device__ int64_t in_scratch(int row, int view, int column) const { return (int64_t(row) * count + view) * columns + column; }
};

// The frame starts at index 0 of the padded one. Its last value follows, and its first wraps round.
__device__ inline int unpadded(int index, int length, int padded) { return index < (length + padded) / 2 ? min(index, length - 1) : 0; }
