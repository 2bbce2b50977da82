// What a cone needs in f32, on any GPU: its weights before the filter, and backprojection for any geometry.
#include "stack.cuh"
#include "volume.cuh"

// As in crates/volume/src/cuda/.
constexpr int WEIGH_THREADS = 256, WEIGH_COLUMNS = 4;
constexpr int SIDE = 16, RUN = 16;

// The direction of the ray to pixel (0, 0), its changes with the column and the row, and the vector that the unit
// direction is multiplied by.
struct Weighting {
  float3 first, across, down, factor;
};

// An unusable sample stays so, for the filter to find. Grid: (views, pieces of a row, rows).
extern "C" __global__ void __launch_bounds__(WEIGH_THREADS)
weigh(Stack stack, const Weighting* __restrict__ weightings, int first_row, float* __restrict__ out) {
  const int view = blockIdx.x, start = blockIdx.y * WEIGH_THREADS * WEIGH_COLUMNS + threadIdx.x;
  float values[WEIGH_COLUMNS];
  with_reader(stack, [&](auto reader) {
#pragma unroll
    for (int i = 0; i < WEIGH_COLUMNS; i++) values[i] = reader.at(stack, stack.row(blockIdx.z, view), min(start + i * WEIGH_THREADS, stack.columns - 1));
  });
  const float row = first_row + blockIdx.z;
#pragma unroll
  for (int i = 0; i < WEIGH_COLUMNS; i++) {
    const int column = start + i * WEIGH_THREADS;
    if (column >= stack.columns) return;
    float weight = 1.f;
    if (weightings) {
      const Weighting w = weightings[view];
      auto part = [&](float first, float across, float down) { return fmaf(row, down, fmaf(column, across, first)); };
      const float3 ray = {part(w.first.x, w.across.x, w.down.x), part(w.first.y, w.across.y, w.down.y), part(w.first.z, w.across.z, w.down.z)};
      weight = (ray.x * w.factor.x + ray.y * w.factor.y + ray.z * w.factor.z) * rsqrtf(ray.x * ray.x + ray.y * ray.y + ray.z * ray.z);
    }
    out[(int64_t(blockIdx.z) * stack.views + view) * stack.columns + column] = usable(values[i]) ? values[i] * weight : NAN;
  }
}

// A thread takes a run of voxels along z. Grid: (blocks across, blocks down, runs).
extern "C" __global__ void __launch_bounds__(SIDE * SIDE, 3)
backproject(const Views views, Ring ring, int first_view, Slab slab) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, first = blockIdx.z * RUN;
  const int x = blockIdx.x * SIDE + warp % 2 * 8 + lane % 8, y = blockIdx.y * SIDE + warp / 2 * 4 + lane / 8;
  const float3 place = {slab.corner.x + x, slab.corner.y + y, slab.corner.z + first};
  const int count = slab.wants(x, y) ? views.count : 0, run = min(RUN, slab.slices - first);
  const unsigned held = ring.end - ring.first;
  const int64_t plane = int64_t(ring.lines) * ring.columns;
  float sums[RUN] = {};
  for (int view = 0; view < count; view++) {
    const Matrix& matrix = views.matrices[view];
    const float across = dot(matrix.across, place.x, place.y, place.z), down = dot(matrix.down, place.x, place.y, place.z);
    const float depth = dot(matrix.depth, place.x, place.y, place.z);
    const float* frame = ring.data + int64_t(first_view + view) * ring.columns;
#pragma unroll
    for (int i = 0; i < RUN; i++) {
      if (i % 4 == 0 && i >= run) break;
      const float magnification = reciprocal(fmaf(i, matrix.depth.z, depth));
      const float u = fmaf(i, matrix.across.z, across) * magnification, v = fmaf(i, matrix.down.z, down) * magnification;
      const float left = floorf(u), top = floorf(v);
      const unsigned column = int(left), row = int(top);
      float bins[2][2];
#pragma unroll
      for (int lower = 0; lower < 2; lower++) {
        const unsigned slot = row + lower - ring.wrap;
        const float* line = frame + min(slot, slot - ring.slots) * plane + int(column);
        const unsigned limit = row + lower - ring.first < held ? ring.columns : 0;
        bins[lower][0] = column < limit ? __ldg(line) : 0.f;
        bins[lower][1] = column + 1 < limit ? __ldg(line + 1) : 0.f;
      }
      const float upper = fmaf(u - left, bins[0][1] - bins[0][0], bins[0][0]), lower = fmaf(u - left, bins[1][1] - bins[1][0], bins[1][0]);
      sums[i] = fmaf(fmaf(v - top, lower - upper, upper), magnification * magnification, sums[i]);
    }
  }
  slab.store(first, x, y, sums, slab.gain);
}
