// Backprojection of SLICES fans with sparse warpgroup products, as hopper.cu does for parallel rays.
//
// Each of four warpgroups has a tile of 8x8 pixels. Near the source a tile may meet more than 16 bins in a group
// of four views. The products are then repeated 15 bins on, and each pixel counts in one of those passes.
#include "fan.cuh"
#include "hopper.cuh"

constexpr int SIDE = 16, GROUPS = 4, VIEWS = 4, STAGES = SLICES == 128 ? 4 : 8;
constexpr int LANES = 64, BIN_BYTES = 2 * LANES;
// Traffic from L2 limits the kernel, so a window is the shortest that will do. The longest holds a block that is
// magnified twice. As in crates/backproject/src/cuda/fan.rs.
constexpr int SHORTEST = 20, LENGTH_STEP = 4, LENGTHS = 8, LONGEST = SHORTEST + (LENGTHS - 1) * LENGTH_STEP;
constexpr int VIEW_BYTES = LONGEST * SLICES * 2, STAGE_BYTES = VIEWS * VIEW_BYTES;
constexpr int PASS_BINS = 15;
constexpr int FEEDER_REGISTERS = 64, GROUP_REGISTERS = 104;
// The stride between runs of eight bins, here one view, and the swizzle.
constexpr uint64_t DESCRIPTOR_HIGH = uint64_t(VIEW_BYTES / 16) << 32 | uint64_t(1) << 62;

struct Maps {
  TensorMap of_length[LENGTHS];
};

// A thread makes the weights of two of the four views: 0 and 2, or 1 and 3. These tables are indexed by that choice.
struct alignas(16) Tile {
  float axes[2];  // past the tile's first bin
  uint32_t descriptor;
  short passes, room;  // the window goes on for so many bins after the tile's first 16
};
struct Tables {
  __align__(16) float2 directions[2][2];
  Tile tiles[GROUPS][2];
};

struct Ring {
  uint32_t windows, full, empty;
  Tables* tables;
};

// The least and the greatest among the lanes that differ in two bits.
__device__ inline float2 extremes(float2 own, int first_bit) {
#pragma unroll
  for (int bit = first_bit; bit <= 2 * first_bit && bit < 32; bit *= 2)
    own = {fminf(own.x, __shfl_xor_sync(~0u, own.x, bit)), fmaxf(own.y, __shfl_xor_sync(~0u, own.y, bit))};
  return own;
}

// The tables of the next stage are worked out while the last is still in use.
__device__ inline void feed(const Ring& ring, const Maps& maps, const FanRay* __restrict__ rays, int count, Fan fan, int2 corner, Waves waves) {
  const int lane = threadIdx.x % 32, view = lane % VIEWS, tile = lane / VIEWS % GROUPS;
  const float2 left = fan.place(corner.x + 8 * (tile % 2), corner.y + 8 * (tile / 2) + 7 * (lane / 16)), right = {left.x + 7.f, left.y};
  FanRay next = rays[view];
  if (IN_WAVES && lane == 0) waves.wait_for_turn();
  __syncwarp();
  for (int done = 0, stage = 0, phase = 1; done < count; done += VIEWS) {
    if (IN_WAVES && lane == 0 && done == max(count - NEARLY_DONE, 0)) waves.let_next_start();
    const FanRay ray = next;
    next = rays[min(done + VIEWS, count - VIEWS) + view];
    const float ends[2] = {fan.landing(ray.cos, ray.sin, left).offset, fan.landing(ray.cos, ray.sin, right).offset};
    const float2 of_tile = extremes({fminf(ends[0], ends[1]) - SLACK, fmaxf(ends[0], ends[1]) + SLACK}, 16);
    const int first = __float2int_rd(ray.axis + extremes(of_tile, VIEWS).x);
    const float axis = ray.axis - first;
    const float2 of_four = extremes({axis + of_tile.x, axis + of_tile.y}, 1);
    const int needed = __reduce_max_sync(~0u, int(of_four.y)) + 2;
    const int map = min(max(needed - SHORTEST + LENGTH_STEP - 1, 0) / LENGTH_STEP, LENGTHS - 1), length = SHORTEST + map * LENGTH_STEP;
    const int offset = min(int(of_four.x), length - 16);

    const uint32_t windows = ring.windows + stage * STAGE_BYTES;
    Tables& tables = ring.tables[stage];
    barrier_wait(ring.empty + 8 * stage, phase);
    if (lane < VIEWS) {
      copy_box(windows + view * VIEW_BYTES, maps.of_length[map], first, ray.row * (SLICES / LANES), ring.full + 8 * stage);
      tables.directions[view % 2][view / 2] = {ray.cos, ray.sin};
    }
    Tile& entry = tables.tiles[tile][view % 2];
    if (lane < 16) entry.axes[view / 2] = axis - offset;
    if (lane < 16 && view < 2) {
      // The stride between groups of 64 slices sits beside the address.
      entry.descriptor = (windows + offset * BIN_BYTES) / 16 | length * BIN_BYTES / 16 << 16;
      entry.passes = (int(of_four.y) - offset) / PASS_BINS + 1;
      entry.room = length - 16 - offset;
    }
    // Each lane publishes its own entries, and a share of the bytes to wait for.
    barrier_arrive_expecting(ring.full + 8 * stage, VIEWS * length * SLICES * 2 / 32);
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }
}

__device__ inline void multiply(const Ring& ring, int count, Fan fan, int2 corner, const Target& target, int warp) {
  const int lane = threadIdx.x % 32, group = warp / 4, choice = lane / 2 % 2;
  const int x = corner.x + 8 * (group % 2) + lane / 4, y = corner.y + 8 * (group / 2) + 2 * (warp % 4);
  const float2 places[2] = {fan.place(x, y), fan.place(x, y + 1)};
  const float magic = 8388624.f - 4 * (lane % 2);
  float sums[SLICES / 2] = {};
  for (int done = 0, stage = 0, phase = 0; done < count; done += VIEWS) {
    barrier_wait(ring.full + 8 * stage, phase);
    const Tables& tables = ring.tables[stage];
    const float4 directions = *reinterpret_cast<const float4*>(tables.directions[choice]);
    const Tile tile = tables.tiles[group][choice];
    float positions[4], weights[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const Landing landing = i < 2 ? fan.landing(directions.x, directions.y, places[i % 2]) : fan.landing(directions.z, directions.w, places[i % 2]);
      positions[i] = tile.axes[i / 2] + landing.offset;
      weights[i] = landing.weight();
    }
    auto product = [&](Taps a, Taps b, Taps c, Taps d, int skipped) {
      const Operands ready = operands_of(a, b, c, d, tile.descriptor + skipped * (BIN_BYTES / 16), lane % 2);
      products_begin();
      sparse_product(sums, ready.low, ready.positions, DESCRIPTOR_HIGH | ready.descriptor);
      sparse_product(sums, ready.high, ready.positions, DESCRIPTOR_HIGH | (ready.descriptor + BIN_BYTES / 2));
      products_finish();
    };
    auto first_taps = [&](int i) { return Taps(positions[i], magic, positions[i] < PASS_BINS ? weights[i] : 0.f); };
    product(first_taps(0), first_taps(1), first_taps(2), first_taps(3), 0);
    // The shuffle shows the compiler that a warp takes one branch.
    const int end = PASS_BINS * __shfl_sync(~0u, tile.passes, 0);
#pragma unroll 1
    for (int start = PASS_BINS; start < end; start += PASS_BINS) {
      const int skipped = min(start, tile.room);
      auto taps = [&](int i) { return Taps(positions[i] - skipped, magic, positions[i] >= start && positions[i] < start + PASS_BINS ? weights[i] : 0.f); };
      product(taps(0), taps(1), taps(2), taps(3), skipped);
    }
    barrier_arrive(ring.empty + 8 * stage);
    if (++stage == STAGES) stage = 0, phase ^= 1;
  }

  // Keeps the compiler from reading the sums before the last product has finished.
#pragma unroll
  for (int i = 0; i < SLICES / 2; i++) asm volatile("" : "+f"(sums[i]) :: "memory");
#pragma unroll
  for (int lower = 0; lower < 2; lower++) target.store_fragment(2 * (lane % 4), x, y + lower, sums, 2 * lower);
}

// Each map covers rows of [view][group][columns][LANES] in boxes of one window; `count` is a multiple of VIEWS.
// Dynamic shared memory: STAGES * STAGE_BYTES, and 1024 to align the swizzle.
extern "C" __global__ void __launch_bounds__(128 * (GROUPS + 1), 1)
backproject(const __grid_constant__ Maps maps, const FanRay* __restrict__ rays, int count, Fan fan, Target target, Waves waves) {
  extern __shared__ uint8_t windows[];
  __shared__ Tables tables[STAGES];
  __shared__ uint64_t barriers[2][STAGES];
  const int2 corner = block_corner<SIDE, SIDE>(target);
  if (target.fill_if_clipped<SIDE, SIDE>(corner.x, corner.y, 0, target.slices)) return;
  const Ring ring = {(shared_address(windows) + 1023) & ~1023u, shared_address(barriers[0]), shared_address(barriers[1]), tables};
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; stage++) {
      barrier_init(ring.full + 8 * stage, 32);
      barrier_init(ring.empty + 8 * stage, 128 * GROUPS);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp >= 4 * GROUPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(FEEDER_REGISTERS));
    if (warp == 4 * GROUPS) feed(ring, maps, rays, count, fan, corner, waves);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(GROUP_REGISTERS));
    multiply(ring, count, fan, corner, target, warp);
  }
}
