// Writing weighted rows in the layouts that the backprojection kernels read.
#pragma once
#include <cuda_fp16.h>
#include <cstdint>

// sinoray_device::WeightsArg: the factors of sinoray_core::RowWeights.
struct Weights {
  const float* views;
  const float* columns;  // after filtering; null for none
  const float* axes;     // the half-tomo blend's middle in each view; null for no blend
  const float* samples;  // before filtering; null for none
  float blend_slope;     // per column; the blend runs from -1 to 1
  int samples_per_view;  // 0 if all views have the same

  __device__ bool has_before() const { return axes || samples; }
  __device__ float before(int view, int column) const {
    const float factor = samples ? __ldg(samples + int64_t(view) * samples_per_view + column) : 1.f;
    if (!axes) return factor;
    const float p = fminf(fmaxf((column - axes[view]) * blend_slope, -1.f), 1.f);
    return factor * (0.5f + p * (15.f + p * p * (3.f * p * p - 10.f)) * (1.f / 16));
  }
  __device__ float after(int view, int column) const { return views[view] * (columns ? columns[column] : 1.f); }
};

// sinoray_device::StagedArg. Planar rows are f32 [slice][view][column], and have `lanes` 0.
// Packed rows are f16 [view][group][column][lane], with slice = group * lanes + lane.
struct Staged {
  void* data;
  float* unscale;  // packed only: undoes each slice's scale
  int views, columns, lanes, groups;

  __device__ float& planar(int slice, int view, int column) const {
    return static_cast<float*>(data)[(int64_t(slice) * views + view) * columns + column];
  }
  // Stores slices `first` to `first + 7` of one bin.
  __device__ void pack(int first, int view, int column, const float (&values)[8]) const {
    union { __half2 pairs[4]; uint4 bits; } packed;
#pragma unroll
    for (int i = 0; i < 4; i++) packed.pairs[i] = __floats2half2_rn(values[2 * i], values[2 * i + 1]);
    const int64_t bin = (int64_t(view) * groups + first / lanes) * columns + column;
    static_cast<uint4*>(data)[(bin * lanes + first % lanes) / 8] = packed.bits;
  }
};

// The power of two that brings `bound` just under 2^15, high in the range of f16.
__device__ inline float half_scale(float bound) {
  const int exponent = max(__float_as_int(bound) >> 23, 16);
  return __int_as_float((268 - exponent) << 23);
}

// The bin and eight slices that a thread packs. Slices run fastest, so stores are contiguous.
struct PackPlace {
  int column, first_slice;

  __device__ PackPlace(const Staged& out, int thread) {
    const int eights = out.lanes * out.groups / 8;
    column = thread / eights;
    first_slice = thread % eights * 8;
  }
};
