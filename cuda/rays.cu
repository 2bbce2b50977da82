// Projection ray by ray (Joseph, IEEE Trans. Med. Imaging 1, 1982). A ray is sampled where it crosses each layer of
// voxels along the axis that it follows most closely. crates/volume/src/cpu/project.rs does the same.
#include "volume.cuh"

// As in crates/volume/src/cuda/project.rs.
constexpr int COLUMNS = 32, ROWS = 8;
// Rays that follow the volume's rows lie in different cache lines, so this many threads share each, and read side by side.
constexpr int SHARERS = 8;

// For pixel (0, 0), and the changes with the column and the row. Positions count voxels of the whole volume.
struct View {
  float start[3][3], direction[3][3];
};

// `low` and `high` bound the voxels that are held, and the ring's lines begin at low[1]. Of every `parts` layers, it takes
// the one at `part`.
template <int ALONG>
__device__ inline float sum_along(const float (&start)[3], const float (&direction)[3], const Ring& ring, const int (&low)[3], const int (&high)[3], int part, int parts) {
  constexpr int OTHERS[2] = {ALONG == 0 ? 1 : 0, ALONG == 2 ? 1 : 2};
  float slopes[2], from = low[ALONG], to = high[ALONG] - 1;
#pragma unroll
  for (int i = 0; i < 2; i++) {
    const int axis = OTHERS[i];
    slopes[i] = direction[axis] / direction[ALONG];
    const float ends[2] = {low[axis] - 1 - start[axis], high[axis] - start[axis]};
    if (slopes[i] == 0.f && (ends[0] >= 0.f || ends[1] <= 0.f)) return 0.f;
    if (slopes[i] == 0.f) continue;
    from = fmaxf(from, start[ALONG] + fminf(ends[0] / slopes[i], ends[1] / slopes[i]));
    to = fminf(to, start[ALONG] + fmaxf(ends[0] / slopes[i], ends[1] / slopes[i]));
  }
  float sum = 0.f;
  for (float layer = ceilf(from) + part; layer <= to; layer += parts) {
    int voxel[3];
    float fractions[2];
    voxel[ALONG] = int(layer);
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const float position = fmaf(layer - start[ALONG], slopes[i], start[OTHERS[i]]);
      voxel[OTHERS[i]] = __float2int_rd(position);
      fractions[i] = position - floorf(position);
    }
    auto at = [&](int first, int second) {
      int index[3] = {voxel[0], voxel[1] - low[1], voxel[2]};
      index[OTHERS[0]] += first, index[OTHERS[1]] += second;
      return unsigned(index[1]) < unsigned(high[1] - low[1]) ? ring.at(index[2], index[1], index[0]) : 0.f;
    };
    auto line = [&](int second) { return fmaf(fractions[0], at(1, second) - at(0, second), at(0, second)); };
    sum += (1.f - fractions[1]) * line(0);
    // The rays of a fan never leave their slice.
    if (fractions[1] > 0.f) sum += fractions[1] * line(1);
  }
  return sum * sqrtf(1.f + slopes[0] * slopes[0] + slopes[1] * slopes[1]);
}

__device__ inline float sum_of_ray(const View& view, int row, int column, const Ring& ring, int2 lines, int part, int parts) {
  float start[3], direction[3];
#pragma unroll
  for (int axis = 0; axis < 3; axis++) {
    start[axis] = fmaf(row, view.start[2][axis], fmaf(column, view.start[1][axis], view.start[0][axis]));
    direction[axis] = fmaf(row, view.direction[2][axis], fmaf(column, view.direction[1][axis], view.direction[0][axis]));
  }
  const int low[3] = {0, lines.x, ring.first}, high[3] = {ring.columns, lines.x + lines.y, ring.end};
  const float x = fabsf(direction[0]), y = fabsf(direction[1]), z = fabsf(direction[2]);
  // On a diagonal, rounding must not choose another axis than the CPU does.
  auto leads = [](float part, float other) { return part >= 0.9999f * other; };
  return leads(x, y) && leads(x, z) ? sum_along<0>(start, direction, ring, low, high, part, parts)
         : leads(y, z)              ? sum_along<1>(start, direction, ring, low, high, part, parts)
                                    : sum_along<2>(start, direction, ring, low, high, part, parts);
}

// The ring holds `lines.y` rows of each slice from row `lines.x` on. `out` is [row][view][column], from `rows.x`
// on and with `rows.y` rows. Grid: (views, pieces of a row, groups of rows).
extern "C" __global__ void __launch_bounds__(COLUMNS * ROWS)
project(Ring ring, int2 lines, const View* __restrict__ views, int2 rows, int columns, float gain, int accumulate, float* out) {
  const int lane = threadIdx.x % COLUMNS, row = blockIdx.z * ROWS + threadIdx.x / COLUMNS;
  if (row >= rows.y) return;
  const View& view = views[blockIdx.x];
  const int first = blockIdx.y * COLUMNS;
  auto heading = [&](int axis) { return fabsf(fmaf(first + COLUMNS / 2, view.direction[1][axis], view.direction[0][axis])); };
  const int parts = heading(0) > heading(1) ? SHARERS : 1, part = lane % parts;
  for (int column = first + lane / parts; column < first + COLUMNS; column += COLUMNS / parts) {
    float sum = sum_of_ray(view, rows.x + row, column, ring, lines, part, parts);
    for (int apart = parts / 2; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
    if (part > 0 || column >= columns) continue;
    float& sample = out[(int64_t(row) * gridDim.x + blockIdx.x) * columns + column];
    sample = accumulate ? sample + gain * sum : gain * sum;
  }
}
