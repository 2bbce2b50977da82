// Backprojection of a fan in f32, for any GPU and any source. A thread takes one pixel of a few slices.
#include "fan.cuh"

// As in crates/backproject/src/cuda/fan.rs.
constexpr int SIDE = 16, TOGETHER = 4;

template <int COUNT>
__device__ inline void add_views(const float* sinograms, int64_t stride, int columns, const FanRay* __restrict__ rays, int count,
                                 Fan fan, float2 place, float* sums) {
#pragma unroll 2
  for (int view = 0; view < count; view++) {
    const FanRay ray = rays[view];
    const Landing landing = fan.landing(ray.cos, ray.sin, place);
    const float position = ray.axis + landing.offset;
    const int bin = __float2int_rd(position);
    const float right = (position - bin) * landing.weight(), left = landing.weight() - right;
    const unsigned limit = ray.row < 0 ? 0 : columns;
    const float* bins = sinograms + int64_t(ray.row) * columns + bin;
#pragma unroll
    for (int slice = 0; slice < COUNT; slice++, bins += stride) {
      if (unsigned(bin) < limit) sums[slice] = fmaf(left, __ldg(bins), sums[slice]);
      if (unsigned(bin) + 1 < limit) sums[slice] = fmaf(right, __ldg(bins + 1), sums[slice]);
    }
  }
}

// `rows` is [slice][views][columns]. Grid: (blocks, groups of slices).
extern "C" __global__ void __launch_bounds__(SIDE * SIDE)
backproject(const float* __restrict__ rows, int views, int columns, const FanRay* __restrict__ rays, int count, Fan fan, Target target) {
  const int2 corner = block_corner<SIDE, SIDE>(target);
  const int first = blockIdx.y * TOGETHER, slices = min(TOGETHER, target.slices - first);
  if (target.fill_if_clipped<SIDE, SIDE>(corner.x, corner.y, first, slices)) return;
  const int x = corner.x + threadIdx.x % SIDE, y = corner.y + threadIdx.x / SIDE;
  if (!target.holds(x, y)) return;
  const int64_t stride = int64_t(views) * columns;
  float sums[TOGETHER] = {};
  if (slices == TOGETHER) add_views<TOGETHER>(rows + first * stride, stride, columns, rays, count, fan, fan.place(x, y), sums);
#pragma unroll
  for (int slice = 0; slice < TOGETHER; slice++) {
    if (slice >= slices) return;
    if (slices < TOGETHER) add_views<1>(rows + (first + slice) * stride, 0, columns, rays, count, fan, fan.place(x, y), sums + slice);
    target.store(first + slice, x, y, sums[slice]);
  }
}
