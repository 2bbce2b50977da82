// Backprojection of SLICES slices with sparse warpgroup products, for compute capability 9.0 only.
//
// A tile of 8x8 pixels meets at most 12 bins of a view, and each pixel only two neighbouring ones,
// which satisfies 2:4 sparsity. Views come in fours whose directions are so close that the same 16
// bins of their windows cover the tile. One m64nNk32 product takes bins 0 to 7 of all four, and a
// second takes bins 8 to 15. One warp feeds the windows by TMA while GROUPS warpgroups multiply.
#include "hopper.cuh"

// The sums of a block fill half of the registers, so fewer slices mean more tiles.
constexpr int TILES_X = SLICES == 128 ? 2 : 4, TILES_Y = SLICES == 32 ? 4 : 2, GROUPS = 4;
constexpr int VIEWS = 8, STAGES = 4;
// Tiles whose products a warpgroup issues before it waits.
constexpr int TOGETHER = SLICES == 128 ? 1 : 2;
constexpr int WIDTH = 8 * TILES_X, HEIGHT = 8 * TILES_Y, TILES = TILES_X * TILES_Y, OWN_TILES = TILES / GROUPS;
constexpr int LANES = SLICES < 64 ? SLICES : 64, BIN_BYTES = 2 * LANES;
// TMA writes to multiples of 128 bytes.
constexpr int BIN_MULTIPLE = 128 / BIN_BYTES;
constexpr int WINDOW = (window_bins(WIDTH, HEIGHT) + BIN_MULTIPLE - 1) / BIN_MULTIPLE * BIN_MULTIPLE;
constexpr int VIEW_BYTES = WINDOW * SLICES * 2, STAGE_BYTES = VIEWS * VIEW_BYTES;
constexpr int FEEDER_REGISTERS = 32, GROUP_REGISTERS = 112;

// The matrix descriptor: the stride between groups of 64 slices sits beside the address, and the
// upper half holds the stride between runs of eight bins, here one view, and the swizzle.
constexpr uint32_t DESCRIPTOR_LOW = WINDOW * BIN_BYTES / 16 << 16;
constexpr uint64_t DESCRIPTOR_HIGH = uint64_t(VIEW_BYTES / 16) << 32 | uint64_t(LANES == 64 ? 1 : LANES == 32 ? 2 : 3) << 62;

// A thread makes the weights of two of the four views: 0 and 2, or 1 and 3. These tables are
// indexed by that choice last.
struct alignas(16) Tile {
  float landing[2];  // of the tile's corner, past the first of its 16 bins
  uint32_t descriptor, unused;
};
struct Tables {
  __align__(16) float2 steps[VIEWS / 4][2][2];
  Tile tiles[VIEWS / 4][TILES][2];
};

struct Ring {
  uint32_t windows, full, empty;
  Tables* tables;
};

__device__ inline void feed(const Ring& ring, const TensorMap& map, const Ray* __restrict__ rays, int count, int2 corner, Waves waves) {
  const int lane = threadIdx.x % 32, view = lane % VIEWS, group = min(lane / VIEWS, GROUPS - 1);
  const bool writes = lane < VIEWS * GROUPS;
  Ray next = rays[view];
  if (IN_WAVES && lane == 0) waves.wait_for_turn();
  __syncwarp();
  for (int done = 0, stage = 0, phase = 1; done < count; done += VIEWS) {
    if (IN_WAVES && lane == 0 && done == max(count - NEARLY_DONE, 0)) waves.let_next_start();
    const Ray ray = next;
    next = rays[min(done + VIEWS, count - VIEWS) + view];
    const int first = ray.first_bin(corner.x, corner.y, WIDTH, HEIGHT), dx = to_coarse(ray.dx), dy = to_coarse(ray.dy);
    const uint32_t window = ring.windows + stage * STAGE_BYTES + view * VIEW_BYTES;
    Tables& tables = ring.tables[stage];
    barrier_wait(ring.empty + 8 * stage, phase);
    if (lane < VIEWS) copy_box(window, map, first, ray.row * (SLICES / LANES), ring.full + 8 * stage);
#pragma unroll
    for (int t = 0; t < OWN_TILES; t++) {
      const int tile = group * OWN_TILES + t, x = corner.x + 8 * (tile % TILES_X), y = corner.y + 8 * (tile / TILES_X);
      const int landing = to_coarse(ray.past(first, x, y));
      int offset = min(max((landing + 7 * (min(dx, 0) + min(dy, 0))) >> COARSE_BITS, 0), WINDOW - 16);
      offset = min(offset, __shfl_xor_sync(~0u, offset, 1));
      offset = min(offset, __shfl_xor_sync(~0u, offset, 2));
      Tile& entry = tables.tiles[view / 4][tile][view % 2];
      if (writes) entry.landing[view / 2 % 2] = coarse_to_bins(landing - (offset << COARSE_BITS));
      if (writes && view % 4 < 2) entry.descriptor = (window - view % 2 * VIEW_BYTES + offset * BIN_BYTES) / 16 | DESCRIPTOR_LOW;
    }
    if (lane < VIEWS) tables.steps[view / 4][view % 2][view / 2 % 2] = make_float2(coarse_to_bins(dx), coarse_to_bins(dy));
    // Each lane publishes its own entries, and a share of the bytes to wait for.
    barrier_arrive_expecting(ring.full + 8 * stage, STAGE_BYTES / 32);
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }
}

// `inside` is where this thread's upper pixel lands past the tile's corner, in its two views.
__device__ inline Operands operands(const Tile& shared_tile, float2 inside, float2 down, float magic, bool second_view) {
  const Tile tile = shared_tile;
  const float first = tile.landing[0] + inside.x, second = tile.landing[1] + inside.y;
  const Taps a(first, magic), b(first + down.x, magic), c(second, magic), d(second + down.y, magic);
  return operands_of(a, b, c, d, tile.descriptor, second_view);
}

__device__ inline void multiply(const Ring& ring, int count, int2 corner, const Target& target, int warp) {
  const int lane = threadIdx.x % 32, group = warp / 4, choice = lane / 2 % 2;
  const float x = lane / 4, y = 2 * (warp % 4), magic = 8388624.f - 4 * (lane % 2);
  float sums[OWN_TILES][SLICES / 2] = {};
  for (int done = 0, stage = 0, phase = 0; done < count; done += VIEWS) {
    barrier_wait(ring.full + 8 * stage, phase);
    const Tables& tables = ring.tables[stage];
#pragma unroll
    for (int four = 0; four < VIEWS / 4; four++) {
      const float4 steps = *reinterpret_cast<const float4*>(tables.steps[four][choice]);
      const float2 inside = make_float2(fmaf(x, steps.x, y * steps.y), fmaf(x, steps.z, y * steps.w));
#pragma unroll
      for (int first = 0; first < OWN_TILES; first += TOGETHER) {
        Operands ready[TOGETHER];
#pragma unroll
        for (int t = 0; t < TOGETHER; t++)
          ready[t] = operands(tables.tiles[four][group * OWN_TILES + first + t][choice], inside,
                              make_float2(steps.y, steps.w), magic, lane % 2);
        products_begin();
#pragma unroll
        for (int t = 0; t < TOGETHER; t++) {
          sparse_product(sums[first + t], ready[t].low, ready[t].positions, DESCRIPTOR_HIGH | ready[t].descriptor);
          sparse_product(sums[first + t], ready[t].high, ready[t].positions, DESCRIPTOR_HIGH | (ready[t].descriptor + BIN_BYTES / 2));
        }
        products_finish();
      }
    }
    barrier_arrive(ring.empty + 8 * stage);
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }

#pragma unroll
  for (int t = 0; t < OWN_TILES; t++) {
    // Keeps the compiler from reading the sums before the last product has finished.
#pragma unroll
    for (int i = 0; i < SLICES / 2; i++) asm volatile("" : "+f"(sums[t][i]) :: "memory");
    const int tile = group * OWN_TILES + t;
#pragma unroll
    for (int lower = 0; lower < 2; lower++)
      target.store_fragment(2 * (lane % 4), corner.x + 8 * (tile % TILES_X) + lane / 4,
                            corner.y + 8 * (tile / TILES_X) + 2 * (warp % 4) + lower, sums[t], 2 * lower);
  }
}

// `map` covers rows of [view][group][columns][LANES] in boxes of one window; `count` is a multiple
// of VIEWS. Dynamic shared memory: STAGES * STAGE_BYTES, and 1024 to align the swizzle.
extern "C" __global__ void __launch_bounds__(128 * (GROUPS + 1), 1)
backproject(const __grid_constant__ TensorMap map, const Ray* __restrict__ rays, int count, Target target, Waves waves) {
  extern __shared__ uint8_t windows[];
  __shared__ Tables tables[STAGES];
  __shared__ uint64_t barriers[2][STAGES];
  const int2 corner = block_corner<WIDTH, HEIGHT>(target);
  if (target.fill_if_clipped<WIDTH, HEIGHT>(corner.x, corner.y, 0, target.slices)) return;
  const Ring ring = {(shared_address(windows) + 1023) & ~1023u, shared_address(barriers[0]), shared_address(barriers[1]), tables};
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; stage++) {
      barrier_init(ring.full + 8 * stage, 32);
      barrier_init(ring.empty + 8 * stage, 128 * GROUPS);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();
  // The shuffle shows the compiler that a warp takes one branch.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp >= 4 * GROUPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(FEEDER_REGISTERS));
    if (warp == 4 * GROUPS) feed(ring, map, rays, count, corner, waves);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(GROUP_REGISTERS));
    multiply(ring, count, corner, target, warp);
  }
}
