// Where samples and pixels lie on the NUFFT's oversampled grid.
#pragma once
#include <cstdint>

// As in crates/fourier/src/window.rs, and in cuda/grid.rs beside it.
constexpr int TAPS = 8, STEP_BITS = 9, TAPS_BEFORE = 3;
constexpr int THREADS = 256;

// An entry of the window's table, and how far a sample is towards the next step.
struct Tap {
  unsigned entry;
  float between;
};

struct alignas(16) Taps {
  Tap down, across;
};

struct Gridding {
  const uint2* positions;  // down and across, in 2^-32 cycles a pixel
  // [step][stride]: a weight, and its change up to the next step. Zeros lie between the steps, and
  // before the first, so a cell beside the window needs no test.
  const float2* table;
  const float* corrections;  // for the image's rows, then for its columns
  int samples, width, stride, rows, columns, image_rows, image_columns;

  // The first cell that a sample reaches, and the sample's offset in 2^-32 cells.
  __device__ uint2 first_cell(unsigned position, unsigned cells) const {
    const uint64_t fixed = uint64_t(position) * cells + (uint64_t(cells) << 32) - (uint64_t(width - 2) << 31);
    const unsigned first = fixed >> 32;
    return make_uint2(first >= cells ? first - cells : first, unsigned(fixed));
  }
  __device__ Tap tap(unsigned offset, int index) const {
    return {(offset >> (32 - STEP_BITS)) * stride + TAPS_BEFORE + index,
            float(offset << STEP_BITS >> STEP_BITS) * (1.f / (1 << (32 - STEP_BITS)))};
  }
  // A sample's taps on a cell that is at most TAPS_BEFORE before its first, or within its stride.
  __device__ Taps taps_at(uint2 position, int y, int x) const {
    auto along = [&](unsigned position, int cell, int cells) {
      const uint2 first = first_cell(position, cells);
      const int index = cell - int(first.x);
      return tap(first.y, index < -TAPS_BEFORE ? index + cells : index);
    };
    return {along(position.x, y, rows), along(position.y, x, columns)};
  }
  __device__ float weight(Tap tap, int further) const {
    const float2 entry = __ldg(table + further + tap.entry);
    return entry.x + entry.y * tap.between;
  }
  __device__ float correction(int y, int x) const { return corrections[y] * corrections[image_rows + x]; }
  __device__ int64_t cell(int lane, int y, int x) const { return (int64_t(lane) * columns + x) * rows + y; }
  // Between the two FFTs, only the image's rows are kept, as [lane][image row][column].
  __device__ int64_t halfway(int lane, int y, int x) const { return (int64_t(lane) * image_rows + y) * columns + x; }
};
