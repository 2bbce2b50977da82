// What the kernels of cone beams and laminography share: where a voxel lands, and the rows that are held.
#pragma once
#include <cstdint>

#include "reciprocal.cuh"

// The views of one launch travel as its arguments, so that reading them costs no load. As in
// crates/volume/src/cuda/mod.rs.
constexpr int LAUNCH_VIEWS = 80;

// The rows of sinoray_core::ViewMatrix. A voxel lands on column (across · p) / (depth · p) and row
// (down · p) / (depth · p), and has the weight 1 / (depth · p)².
struct Matrix {
  float4 across, down, depth;
};

struct Views {
  Matrix matrices[LAUNCH_VIEWS];
  int count;
};

__device__ inline float dot(float4 row, float x, float y, float z) { return fmaf(row.x, x, fmaf(row.y, y, fmaf(row.z, z, row.w))); }
// For a row that does not depend on z.
__device__ inline float dot(float4 row, float x, float y) { return fmaf(row.x, x, fmaf(row.y, y, row.w)); }

// sinoray_volume::Ring: some lines of the planes from `first` up to `end`, as [plane % slots][line][column].
// They are views of detector rows, or rows of slices. All other planes count as zero.
struct Ring {
  const float* data;
  int slots, lines, columns;
  int first, end;
  int wrap;  // the multiple of `slots` at or below `first`

  __device__ bool holds(int plane) const { return plane >= first && plane < end; }
  __device__ const float* line(int plane, int line) const {
    const int slot = plane - wrap - (plane - wrap >= slots ? slots : 0);
    return data + (int64_t(slot) * lines + line) * columns;
  }
  __device__ float at(int plane, int index, int column) const {
    return holds(plane) && unsigned(column) < unsigned(columns) ? __ldg(line(plane, index) + column) : 0.f;
  }
};

// Slices that views are added to.
struct Slab {
  float* data;        // [slice][row][column]
  const int2* spans;  // the columns of each row inside the clip circle; null for no clipping
  int slices, rows, columns;
  int accumulate;  // add to the sums of earlier views
  float3 corner;   // the first voxel, as the matrices count
  float gain, fill;

  __device__ bool clips(int x, int y) const { return spans && (x < spans[y].x || x >= spans[y].y); }
  __device__ bool wants(int x, int y) const { return x < columns && y < rows && !clips(x, y); }

  // Stores a run of voxels along z.
  template <int COUNT>
  __device__ void store(int first, int x, int y, const float (&sums)[COUNT], float factor) const {
    if (x >= columns || y >= rows) return;
    const bool is_clipped = clips(x, y);
    if (is_clipped && accumulate) return;
    const int64_t stride = int64_t(rows) * columns;
    float* voxel = data + first * stride + int64_t(y) * columns + x;
#pragma unroll
    for (int i = 0; i < COUNT; i++, voxel += stride) {
      if (first + i >= slices) return;
      // A reduction needs no round trip. Only this thread adds to the voxel, so the result is repeatable.
      if (accumulate) atomicAdd(voxel, sums[i] * factor);
      else *voxel = is_clipped ? fill : sums[i] * factor;
    }
  }
};
