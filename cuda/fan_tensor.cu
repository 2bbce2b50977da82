// Backprojection of SLICES fans as a matrix product, for compute capability 8.0 and later.
//
// A warp owns 8x8 pixels, and one m16n8k16 takes 16 bins of a view for a quarter of them. Near the source they meet
// more bins than that, and the products are repeated for the next 16.
#include <cuda_fp16.h>

#include "fan.cuh"

constexpr int WIDTH = 32, HEIGHT = 16, WARPS = 8, VIEWS = 4, STAGES = 2;
// It holds a block that is magnified twice.
constexpr int WINDOW = 80;
constexpr int EIGHTS = SLICES / 8, BIN_BYTES = 2 * SLICES, VIEW_BYTES = WINDOW * BIN_BYTES;

// Swaps the 16-byte pieces of a bin about, so that one piece of eight bins covers all banks.
__device__ inline uint32_t swizzled(uint32_t address) { return address ^ (address >> 3 & (BIN_BYTES - 16)); }

// The bins that the pixels of a rectangle meet, from the first to the last. A whole warp must call it.
__device__ inline int2 bins_met(const FanRay& ray, const Fan& fan, int x, int y, int width, int height) {
  const float2 corner = fan.place(x + threadIdx.x % 2 * (width - 1), y + threadIdx.x / 2 % 2 * (height - 1));
  const float position = ray.axis + fan.landing(ray.cos, ray.sin, corner).offset;
  return {__reduce_min_sync(~0u, __float2int_rd(position - SLACK)), __reduce_max_sync(~0u, __float2int_rd(position + SLACK)) + 1};
}

// The weights of two neighbouring bins, for a ray `d` past the first.
__device__ inline uint32_t weight_pair(float d, __half2 weight) {
  const __half2 pair = __hsub2_sat(__float2half2_rn(1.f), __habs2(__floats2half2_rn(d, d - 1.f))) * weight;
  return *reinterpret_cast<const uint32_t*>(&pair);
}

// Adds one view to a warp's pixels, of which this thread has one column. Its window begins with bin `first`.
__device__ inline void multiply(const FanRay& ray, const Fan& fan, int2 corner, uint32_t window, int first, float (&sums)[4][4 * EIGHTS]) {
  const int lane = threadIdx.x % 32;
  const int2 met = bins_met(ray, fan, corner.x, corner.y, 8, 8);
  // The four threads of a column each find two of its rows.
  Landing own[2];
#pragma unroll
  for (int i = 0; i < 2; i++) own[i] = fan.landing(ray.cos, ray.sin, fan.place(corner.x + lane / 4, corner.y + 2 * (lane % 4) + i));
#pragma unroll 1
  for (int start = met.x; start <= met.y; start += 16) {
    uint32_t weights[4][4];
#pragma unroll
    for (int row = 0; row < 8; row++) {
      const float d = __shfl_sync(~0u, (ray.axis - start) + own[row % 2].offset, row / 2, 4) - 2 * (lane % 4);
      const __half2 weight = __float2half2_rn(__shfl_sync(~0u, own[row % 2].weight(), row / 2, 4));
      weights[row / 2][row % 2] = weight_pair(d, weight);
      weights[row / 2][row % 2 + 2] = weight_pair(d - 8.f, weight);
    }
    // A bin beyond the last has no weight, but must be finite.
    const uint32_t address = swizzled(window + max(min(start + lane % 16, met.y) - first, 0) * BIN_BYTES + lane / 16 * 16);
#pragma unroll
    for (int eight = 0; eight < EIGHTS; eight += 2) {
      uint32_t bins[4];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(bins[0]), "=r"(bins[1]), "=r"(bins[2]), "=r"(bins[3]) : "r"(address ^ eight * 16));
#pragma unroll
      for (int product = 0; product < 8; product++) {
        const int t = product / 2, half = product % 2;
        float* sum = &sums[t][4 * (eight + half)];
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
            : "r"(weights[t][0]), "r"(weights[t][1]), "r"(weights[t][2]), "r"(weights[t][3]), "r"(bins[2 * half]), "r"(bins[2 * half + 1]));
      }
    }
  }
}

// `rows` is [view][columns][SLICES]; `count` is a multiple of VIEWS.
// Dynamic shared memory: STAGES * VIEWS * VIEW_BYTES, and 1024 to align the swizzle.
extern "C" __global__ void __launch_bounds__(32 * WARPS, SLICES == 64 ? 1 : 2)
backproject(const uint4* __restrict__ rows, int columns, const FanRay* __restrict__ rays, int count, Fan fan, Target target) {
  extern __shared__ uint4 buffers[];
  __shared__ FanRay staged_rays[STAGES][VIEWS];
  __shared__ int first_bins[STAGES][VIEWS];
  const int2 corner = block_corner<WIDTH, HEIGHT>(target);
  if (target.fill_if_clipped<WIDTH, HEIGHT>(corner.x, corner.y, 0, target.slices)) return;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int2 own_corner = {corner.x + 8 * (warp % 4), corner.y + 8 * (warp / 4)};
  const uint32_t windows = (shared_address(buffers) + 1023) & ~1023u;

  // Two warps stage each view. A bin more at either end allows for the warps' own rounding.
  auto stage = [&](int first_view, int slot) {
    const int view = warp / 2;
    const FanRay ray = rays[first_view + view];
    const int2 met = bins_met(ray, fan, corner.x, corner.y, WIDTH, HEIGHT);
    const int first = met.x - 1;
    if (threadIdx.x % 64 == 0) staged_rays[slot][view] = ray, first_bins[slot][view] = first;
#pragma unroll 1
    for (int piece = threadIdx.x % 64; piece < min(met.y + 2 - first, WINDOW) * EIGHTS; piece += 64) {
      const bool present = ray.row >= 0 && unsigned(first + piece / EIGHTS) < unsigned(columns);
      const uint4* source = rows + (present ? (int64_t(ray.row) * columns + first) * EIGHTS + piece : 0);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                   :: "r"(swizzled(windows + (slot * VIEWS + view) * VIEW_BYTES + 16 * piece)), "l"(source), "r"(present ? 16 : 0) : "memory");
    }
  };
  stage(0, 0);

  float sums[4][4 * EIGHTS] = {};
  for (int done = 0, slot = 0; done < count; done += VIEWS, slot ^= 1) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    if (done + VIEWS < count) stage(done + VIEWS, slot ^ 1);
#pragma unroll 1
    for (int view = 0; view < VIEWS; view++)
      multiply(FanRay(staged_rays[slot][view]), fan, own_corner, windows + (slot * VIEWS + view) * VIEW_BYTES, first_bins[slot][view], sums);
  }

#pragma unroll
  for (int t = 0; t < 4; t++)
#pragma unroll
    for (int lower = 0; lower < 2; lower++)
      target.store_fragment(2 * (lane % 4), own_corner.x + lane / 4, own_corner.y + 2 * t + lower, sums[t], 2 * lower);
}
