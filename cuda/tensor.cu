// Backprojection of SLICES slices as a matrix product, for compute capability 8.0 and later:
//     sums[pixel][slice] += weights[pixel][bin] * rows[bin][slice]
// A tile of 4x4 pixels meets at most 8 bins, so one m16n8k16 takes two views. The weights are made
// in registers. A warp owns 8x8 pixels and a block 32x16. Every variant fits 99 KB of shared memory.
#include <cuda_fp16.h>

#include "backproject.cuh"

constexpr int WIDTH = 32, HEIGHT = 16, WARPS = 8, VIEWS = WARPS, WINDOW = window_bins(WIDTH, HEIGHT);
constexpr int EIGHTS = SLICES / 8, STAGES = SLICES == 64 ? 2 : 3;
constexpr int BIN_BYTES = 2 * SLICES, VIEW_BYTES = 40 * BIN_BYTES;
static_assert(WINDOW <= 40);

// Swaps the 16-byte pieces of a bin about, so that one piece of eight bins covers all banks.
__device__ inline uint32_t swizzled(uint32_t address) { return address ^ (address >> 3 & (BIN_BYTES - 16)); }

// Copies 16 bytes, or writes zeros and reads nothing.
__device__ inline void copy_piece(uint32_t destination, const uint4* source, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(destination), "l"(source), "r"(present ? 16 : 0) : "memory");
}

// One warp starts copying the bins from `first` on of a view.
__device__ inline void copy_window(uint32_t window, const uint4* rows, int columns, int row, int first, int lane) {
  constexpr int PIECES = WINDOW * EIGHTS;
  const uint4* source = rows + (int64_t(row) * columns + first) * EIGHTS + lane;
  if (row >= 0 && first >= 0 && first + WINDOW <= columns) {
    const uint32_t places[2] = {window + swizzled(16 * lane), window + swizzled(16 * lane + 512)};
#pragma unroll
    for (int piece = 0; piece < PIECES; piece += 32)
      if (piece + lane < PIECES) copy_piece(places[piece / 32 % 2] + piece / 64 * 1024, source + piece, true);
    return;
  }
#pragma unroll 1
  for (int piece = lane; piece < PIECES; piece += 32, source += 32) {
    const bool present = row >= 0 && unsigned(first + piece / EIGHTS) < unsigned(columns);
    copy_piece(window + swizzled(16 * piece), present ? source : rows, present);
  }
}

// The interpolation weights of two neighbouring bins, for a ray `d` past the first.
__device__ inline uint32_t weight_pair(float d) {
  const __half2 pair = __hsub2_sat(__float2half2_rn(1.f), __habs2(__floats2half2_rn(d, d - 1.f)));
  return *reinterpret_cast<const uint32_t*>(&pair);
}

// Two of a warp's four tiles that lie along the rays can meet the same 8 bins, which are then loaded once.
// That holds within 28° of either axis. The value is the distance from a tile's index to its partner's.
enum Partner : int { NONE, BESIDE, BELOW };

__device__ inline Partner partner_in(int dx, int dy) {
  constexpr int ROOM = 6 << COARSE_BITS;
  return 7 * abs(dx) + 3 * abs(dy) <= ROOM ? BESIDE : 3 * abs(dx) + 7 * abs(dy) <= ROOM ? BELOW : NONE;
}

// What a block has worked out for the views of one stage.
struct Tables {
  __align__(16) float2 steps[VIEWS];
  // For each pair of views and each tile: where its corner lands in both, then their addresses.
  __align__(16) float tiles[VIEWS / 2][4 * WARPS][4];
  __align__(8) uint8_t partners[VIEWS];
};

// While a warp stages, it gives the tensor cores nothing to do. So half of the warps stage before they multiply
// and half after, and each scheduler has one of either kind. The late ones bring the second half of the views.
__device__ inline bool stages_late(int warp) { return warp >= WARPS / 2; }

__device__ inline void wait_for_own_copies() { asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory"); }

// The late warps are ahead by now, so they do not wait for the others.
__device__ inline void wait_for_second_half(int warp) {
  if (stages_late(warp)) {
    wait_for_own_copies();
    asm volatile("barrier.arrive.aligned 1, %0; barrier.sync.aligned 2, %1;" :: "n"(32 * WARPS), "n"(16 * WARPS) : "memory");
  } else {
    asm volatile("barrier.sync.aligned 1, %0;" :: "n"(32 * WARPS) : "memory");
  }
}

template <Partner PARTNER>
__device__ __forceinline__ void multiply(const Tables& tables, int warp, int lane, float (&sums)[4][4 * EIGHTS]) {
  constexpr int TOGETHER = PARTNER == NONE ? 1 : 2;
  const float x = lane / 4 % 4, y = lane / 16, bin = 2 * (lane % 4);
  const uint32_t matrix_row = lane % 8 * BIN_BYTES + lane / 16 * 16;
#pragma unroll
  for (int pair = 0; pair < VIEWS / 2; pair++) {
    if (pair == VIEWS / 4) wait_for_second_half(warp);
    const float4 steps = *reinterpret_cast<const float4*>(&tables.steps[2 * pair]);
    const float even = fmaf(x, steps.x, fmaf(y, steps.y, -bin));
    const float odd = fmaf(x, steps.z, fmaf(y, steps.w, -bin));
#pragma unroll
    for (int first = 0; first < 4; first++) {
      if (first & PARTNER) continue;
      const float4 tile = *reinterpret_cast<const float4*>(tables.tiles[pair][4 * warp + first]);
      const uint32_t address = swizzled(__float_as_uint(lane & 8 ? tile.w : tile.z) + matrix_row);
      uint32_t weights[TOGETHER][4];
#pragma unroll
      for (int t = 0; t < TOGETHER; t++) {
        const float d = t == 0 ? even + tile.x : fmaf(4.f, PARTNER == BESIDE ? steps.x : steps.y, even + tile.x);
        const float e = t == 0 ? odd + tile.y : fmaf(4.f, PARTNER == BESIDE ? steps.z : steps.w, odd + tile.y);
        weights[t][0] = weight_pair(d);
        weights[t][1] = weight_pair(fmaf(2.f, steps.y, d));
        weights[t][2] = weight_pair(e);
        weights[t][3] = weight_pair(fmaf(2.f, steps.w, e));
      }
#pragma unroll
      for (int eight = 0; eight < EIGHTS; eight += 2) {
        uint32_t bins[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(bins[0]), "=r"(bins[1]), "=r"(bins[2]), "=r"(bins[3])
                     : "r"(address ^ eight * 16));
#pragma unroll
        for (int product = 0; product < 2 * TOGETHER; product++) {
          const int t = product / 2, half = product % 2;
          float* sum = &sums[first + t * PARTNER][4 * (eight + half)];
          asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
              : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
              : "r"(weights[t][0]), "r"(weights[t][1]), "r"(weights[t][2]), "r"(weights[t][3]), "r"(bins[2 * half]), "r"(bins[2 * half + 1]));
        }
      }
    }
  }
}

// `rows` is [view][columns][SLICES]; `count` is a multiple of VIEWS.
// Dynamic shared memory: STAGES * VIEWS * VIEW_BYTES, and 1024 to align the swizzle.
extern "C" __global__ void __launch_bounds__(32 * WARPS, SLICES == 64 ? 1 : 2)
backproject(const uint4* __restrict__ rows, int columns, const Ray* __restrict__ rays, int count, Target target) {
  extern __shared__ uint4 windows[];
  __shared__ Tables stages[STAGES];
  const int2 corner = block_corner<WIDTH, HEIGHT>(target);
  if (target.fill_if_clipped<WIDTH, HEIGHT>(corner.x, corner.y, 0, target.slices)) return;
  // The shuffle shows the compiler that a warp takes one branch.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  auto tile_x = [](int tile) { return 8 * (tile / 4 % 4) + 4 * (tile % 2); };
  auto tile_y = [](int tile) { return 8 * (tile / 16) + 4 * (tile / 2 % 2); };
  const uint32_t own_window = ((shared_address(windows) + 1023) & ~1023u) + warp * VIEW_BYTES;

  // A warp stages one view, and each of its lanes places one tile in it.
  Ray ray = rays[warp];
  auto stage = [&](int step, int slot) {
    if (step * VIEWS < count) {
      const int64_t at_corner = ray.at(corner.x, corner.y);
      const int dx = to_coarse(ray.dx), dy = to_coarse(ray.dy), left = min(dx, 0), up = min(dy, 0);
      const int fraction = to_coarse(at_corner & ((1 << FRACTION_BITS) - 1));
      const int lowest = (fraction + (WIDTH - 1) * left + (HEIGHT - 1) * up) >> COARSE_BITS;
      const int landing = fraction + tile_x(lane) * dx + tile_y(lane) * dy;
      const Partner partner = partner_in(dx, dy);
      const int to_partner = (lane & partner ? -4 : 4) * (partner == BESIDE ? dx : partner == BELOW ? dy : 0);
      const int tile_first = min((landing + min(to_partner, 0) + 3 * (left + up)) >> COARSE_BITS, lowest + WINDOW - 8);
      Tables& tables = stages[slot];
      const uint32_t window = own_window + slot * VIEWS * VIEW_BYTES;
      copy_window(window, rows, columns, ray.row, int(at_corner >> FRACTION_BITS) + lowest, lane);
      tables.tiles[warp / 2][lane][warp % 2] = coarse_to_bins(landing - tile_first * (1 << COARSE_BITS));
      tables.tiles[warp / 2][lane][2 + warp % 2] = __uint_as_float(window + (tile_first - lowest) * BIN_BYTES);
      if (lane == 0) tables.steps[warp] = make_float2(coarse_to_bins(dx), coarse_to_bins(dy));
      if (lane == 0) tables.partners[warp] = partner;
      ray = rays[min((step + 1) * VIEWS, count - VIEWS) + warp];
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  for (int step = 0; step < STAGES - 1; step++) stage(step, step);

  float sums[4][4 * EIGHTS] = {};
  for (int step = 0, slot = 0; step * VIEWS < count; step++, slot = slot + 1 == STAGES ? 0 : slot + 1) {
    const int free_slot = slot == 0 ? STAGES - 1 : slot - 1;
    if (!stages_late(warp)) wait_for_own_copies();
    __syncthreads();
    if (!stages_late(warp)) stage(step + STAGES - 1, free_slot);
    constexpr uint64_t EVERY_VIEW = 0x0101010101010101;
    const uint64_t partners = *reinterpret_cast<const uint64_t*>(stages[slot].partners);
    if (partners == BESIDE * EVERY_VIEW) multiply<BESIDE>(stages[slot], warp, lane, sums);
    else if (partners == BELOW * EVERY_VIEW) multiply<BELOW>(stages[slot], warp, lane, sums);
    else multiply<NONE>(stages[slot], warp, lane, sums);
    if (stages_late(warp)) stage(step + STAGES - 1, free_slot);
  }

#pragma unroll
  for (int t = 0; t < 4; t++)
#pragma unroll
    for (int lower = 0; lower < 2; lower++)
      target.store_fragment(2 * (lane % 4), corner.x + tile_x(4 * warp + t) + lane / 4 % 4,
                            corner.y + tile_y(4 * warp + t) + lane / 16 + 2 * lower, sums[t], 2 * lower);
}
