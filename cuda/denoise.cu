// Several steps of total-variation denoising in one pass over memory. One step is
//
//   image = max(noisy + weight · div field, least)
//   field = field + step · grad image, with each voxel's vector cut to length 1
//
// A block walks through the slices with a tile in its registers. Each step works one slice behind the step before it,
// and spoils one more pixel along the tile's sides, so tiles overlap by that much.
#include <cstdint>

// As in crates/solve/src/gpu.rs.
constexpr int STEPS = 5, WARPS = 12, ROWS = 4;
constexpr int KEPT_COLUMNS = 32 - 2 * STEPS, KEPT_ROWS = WARPS * ROWS - 2 * STEPS;
// In memory, the field's parts are integers of 16 bits.
constexpr float ONE = 32767.f;

struct Voxel {
  float across, down, deep, noisy;
};

// The words stay whole until they are used. Taking them apart any sooner would wait for the load.
__device__ inline Voxel unpack(uint2 words, float noisy) {
  return {short(words.x) * (1 / ONE), short(words.x >> 16) * (1 / ONE), int(words.y) * (1 / ONE), noisy};
}

__device__ inline uint2 pack(Voxel voxel) {
  return {__byte_perm(__float2int_rn(ONE * voxel.across), __float2int_rn(ONE * voxel.down), 0x5410),
          unsigned(__float2int_rn(ONE * voxel.deep))};
}

// The grid is (tiles across, tiles down). Unless `image` is null, it gets that of the last step.
extern "C" __global__ void __launch_bounds__(32 * WARPS)
denoise(const float* __restrict__ noisy, const uint2* __restrict__ field, uint2* __restrict__ next_field,
        float* __restrict__ image, int slices, int rows, int columns, float weight, float step, float least) {
  // What a warp's last row tells the next warp, and its first row the one before.
  __shared__ float last_down[STEPS][WARPS][32], first_image[STEPS][WARPS][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int column = blockIdx.x * KEPT_COLUMNS - STEPS + lane, top = blockIdx.y * KEPT_ROWS - STEPS + warp * ROWS;
  const int64_t area = int64_t(rows) * columns, corner = int64_t(top) * columns + column;
  auto is_inside = [&](int row) { return column >= 0 && column < columns && top + row >= 0 && top + row < rows; };
  auto is_kept = [&](int row) {
    return is_inside(row) && lane >= STEPS && lane < STEPS + KEPT_COLUMNS && warp * ROWS + row >= STEPS &&
           warp * ROWS + row < STEPS + KEPT_ROWS;
  };
  // A difference that would leave the volume counts as 0, so nothing outside it has any effect.
  auto step_at = [&](int at, int length) { return at >= 0 && at + 1 < length ? step : 0.f; };

  uint2 fetched_field[ROWS];
  float fetched_noisy[ROWS];
  auto fetch = [&](int slice) {
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
      const bool exists = slice < slices && is_inside(row);
      const int64_t at = slice * area + corner + row * columns;
      fetched_field[row] = exists ? field[at] : make_uint2(0, 0);
      fetched_noisy[row] = exists ? noisy[at] : 0.f;
    }
  };

  // What each step knows of the slice before its own.
  Voxel held[STEPS][ROWS] = {};
  float held_image[STEPS][ROWS] = {};
  fetch(0);
  for (int slice = 0; slice < slices + STEPS; slice++) {
    Voxel passing[ROWS];
    float finished[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; row++) passing[row] = unpack(fetched_field[row], fetched_noisy[row]);
    fetch(slice + 1);
#pragma unroll
    for (int stage = 0; stage < STEPS; stage++) {
      last_down[stage][warp][lane] = passing[ROWS - 1].down;
      first_image[stage][warp][lane] = held_image[stage][0];
      __syncthreads();
      float down_above = last_down[stage][max(warp - 1, 0)][lane];
#pragma unroll
      for (int row = 0; row < ROWS; row++) {
        const Voxel own = passing[row];
        Voxel behind = held[stage][row];
        const float divergence = own.across - __shfl_up_sync(~0u, own.across, 1) + own.down - down_above + own.deep - behind.deep;
        const float value = fmaxf(own.noisy + weight * divergence, least), value_behind = held_image[stage][row];
        const float below = row + 1 < ROWS ? held_image[stage][(row + 1) % ROWS] : first_image[stage][min(warp + 1, WARPS - 1)][lane];
        behind.across += step_at(column, columns) * (__shfl_down_sync(~0u, value_behind, 1) - value_behind);
        behind.down += step_at(top + row, rows) * (below - value_behind);
        behind.deep += step_at(slice - stage - 1, slices) * (value - value_behind);
        const float cut = rsqrtf(fmaxf(behind.across * behind.across + behind.down * behind.down + behind.deep * behind.deep, 1.f));
        passing[row] = {cut * behind.across, cut * behind.down, cut * behind.deep, behind.noisy};
        finished[row] = value_behind;
        held[stage][row] = own, held_image[stage][row] = value, down_above = own.down;
      }
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
      if (slice < STEPS || !is_kept(row)) continue;
      const int64_t at = (slice - STEPS) * area + corner + row * columns;
      next_field[at] = pack(passing[row]);
      if (image) image[at] = finished[row];
    }
  }
}
