// Backprojection onto a volume, where a voxel's column and weight do not depend on its z. That holds for a
// circular cone with any angles and any central row, and for laminography. For compute capability 8.0 and later.
//
// A thread takes RUN voxels along z, and each costs it one 8-byte load from shared memory. A texel holds two
// neighbouring bins and their steps to the next row, in f16, so two packed products do all the interpolation.
#include <cuda_fp16.h>

#include "volume.cuh"

// As in crates/volume/src/cuda/upright.rs.
constexpr int SIDE = 16, THREADS = SIDE * SIDE;
constexpr int PITCH = 38, WINDOW_ROWS = RUN * 3 / 2 + 16, WINDOW_BYTES = 8 * PITCH * WINDOW_ROWS;
constexpr int PACK_THREADS = 128, PACK_ROWS = 16;
// The first two rows and columns of texels, and at least the last, are empty.
constexpr int BORDER = 2;

// Positions down a window are fixed point: the top byte is the row, and the next its fraction.
constexpr float ONE_ROW = 1 << 24;
// That byte alone is an f16 of 2^-16 times the fraction. So steps are stored 2^16 times too large, and values low.
constexpr float STEP_SCALE = 65536.f, VALUE_BOUND = 0.125f;

struct Texels {
  uint2* data;         // [view][row][column]
  const float* peaks;  // the largest magnitude in each detector row
  int rows, columns;
  int first_row;  // the detector row of the first texel
};

// The power of two that brings the largest value just under VALUE_BOUND. A whole warp must call it.
__device__ inline float value_scale(const Texels& texels) {
  float peak = 0.f;
  for (int row = BORDER + threadIdx.x % 32; row < texels.rows - 1; row += 32) peak = fmaxf(peak, texels.peaks[texels.first_row + row]);
  const int exponent = max(int(__reduce_max_sync(~0u, __float_as_uint(peak)) >> 23), 32);
  return __int_as_float((253 - exponent) << 23) * VALUE_BOUND;
}

__device__ inline uint32_t bits(__half2 pair) { return *reinterpret_cast<const uint32_t*>(&pair); }
__device__ inline __half2 halves(uint32_t word) { return *reinterpret_cast<const __half2*>(&word); }

// Grid: (pieces of a row, groups of rows, views).
extern "C" __global__ void __launch_bounds__(PACK_THREADS) pack(Ring ring, int first_view, Texels texels) {
  const float scale = value_scale(texels);
  const int column = blockIdx.x * PACK_THREADS + threadIdx.x, top = blockIdx.y * PACK_ROWS, view = blockIdx.z;
  if (column >= texels.columns) return;
  float2 bins[PACK_ROWS + 1];
#pragma unroll
  for (int i = 0; i <= PACK_ROWS; i++) {
    const int row = texels.first_row + top + i;
    bins[i] = {scale * ring.at(row, first_view + view, column - BORDER), scale * ring.at(row, first_view + view, column - BORDER + 1)};
  }
  uint2* texel = texels.data + (int64_t(view) * texels.rows + top) * texels.columns + column;
#pragma unroll
  for (int i = 0; i < PACK_ROWS; i++, texel += texels.columns) {
    const __half2 step = __floats2half2_rn(STEP_SCALE * (bins[i + 1].x - bins[i].x), STEP_SCALE * (bins[i + 1].y - bins[i].y));
    if (top + i < texels.rows) *texel = {bits(__float22half2_rn(bins[i])), bits(step)};
  }
}

// A window may miss the detector, be too large for shared memory, or be copied with checks or without.
enum Way : int { MISSES, UNSTAGED, CHECKED, PLAIN };
// A plain copy takes 16 pairs of texels across, and so many rounds of 16 rows.
constexpr int PLAIN_ROUNDS = (RUN * 5 / 4 + 31) / 16;

// The texels that a block meets in one view.
struct alignas(16) Window {
  int column, row;
  int sizes;  // the rows, and above the low byte the pairs of columns
  Way way;

  __device__ int rows() const { return sizes & 255; }
  __device__ int pairs() const { return sizes >> 8; }
};

// The matrices count texels.
__device__ inline Window window_of(const Matrix& matrix, float3 first, float2 last, const Texels& texels) {
  float2 low = {INFINITY, INFINITY}, high = {-INFINITY, -INFINITY};
#pragma unroll
  for (int i = 0; i < 8; i++) {
    const float x = i & 1 ? last.x : first.x, y = i & 2 ? last.y : first.y, z = first.z + (i & 4 ? RUN - 1 : 0);
    const float magnification = reciprocal(dot(matrix.depth, x, y));
    const float2 landing = {dot(matrix.across, x, y) * magnification, dot(matrix.down, x, y, z) * magnification};
    low = {fminf(low.x, landing.x), fminf(low.y, landing.y)};
    high = {fmaxf(high.x, landing.x), fmaxf(high.y, landing.y)};
  }
  if (high.x < 1.f || high.y < 1.f || low.x >= texels.columns - 1 || low.y >= texels.rows - 1) return {};
  // The slack allows for rounding.
  auto below = [](float position) { return __float2int_rd(fmaxf(position - 0.05f, -1e6f)); };
  auto above = [](float position) { return __float2int_rd(fminf(position + 0.05f, 1e6f)) + 1; };
  const int column = below(low.x) & ~1, row = below(low.y);
  const int pairs = (above(high.x) - column + 1) / 2, rows = above(high.y) - row;
  if (2 * pairs > PITCH || rows > WINDOW_ROWS) return {0, 0, 0, UNSTAGED};
  const bool is_inside = column >= 0 && row >= 0 && column + 2 * pairs <= texels.columns && row + rows <= texels.rows;
  return {column, row, pairs << 8 | rows, is_inside && pairs <= 16 && rows <= 16 * PLAIN_ROUNDS ? PLAIN : CHECKED};
}

__device__ inline void copy_pair(uint32_t destination, const uint2* source, int row, int rows) {
  asm volatile("{ .reg .pred wanted; setp.lt.s32 wanted, %2, %3; @wanted cp.async.cg.shared.global [%0], [%1], 16; }"
               :: "r"(destination), "l"(__cvta_generic_to_global(source)), "r"(row), "r"(rows) : "memory");
}

// Starts the copies of a window. Beyond the texels, their empty border repeats.
__device__ inline void stage(uint32_t buffer, Window window, const uint2* frame, int frame_rows, int pitch) {
  const int first_pair = threadIdx.x % 16, first_row = threadIdx.x / 16;
  if (window.way == PLAIN) {
    const uint2* source = frame + ((window.row + first_row) * pitch + window.column + 2 * first_pair);
    const int rows = first_pair < window.pairs() ? window.rows() - first_row : 0;
#pragma unroll
    for (int row = 0; row < 16 * PLAIN_ROUNDS; row += 16, source += 16 * pitch)
      copy_pair(buffer + 16 * first_pair + 8 * PITCH * (first_row + row), source, row, rows);
    return;
  }
#pragma unroll 1
  for (int pair = first_pair; pair < window.pairs(); pair += 16) {
    const uint2* column = frame + (unsigned(window.column + 2 * pair) < unsigned(pitch) ? window.column + 2 * pair : -1);
#pragma unroll 1
    for (int row = first_row; row < window.rows(); row += 16) {
      const uint2* source = column < frame ? frame : column + min(unsigned(window.row + row), frame_rows - 1u) * pitch;
      copy_pair(buffer + 16 * pair + 8 * PITCH * row, source, 0, 1);
    }
  }
}

// Where a thread's run lands in one view.
struct Landing {
  int column;
  float row, step;
  __half2 weights;

  __device__ Landing(const Matrix& matrix, float3 first, float weight_scale) {
    const float magnification = reciprocal(dot(matrix.depth, first.x, first.y));
    const float across = dot(matrix.across, first.x, first.y) * magnification;
    const float weight = magnification * magnification * weight_scale;
    column = __float2int_rd(across);
    const float right = (across - column) * weight;
    weights = __floats2half2_rn(weight - right, right);
    row = dot(matrix.down, first.x, first.y, first.z) * magnification;
    step = matrix.down.z * magnification;
  }

  __device__ uint32_t weighted(uint2 texel, __half2 fraction) const { return bits(__hfma2(fraction, halves(texel.y), halves(texel.x)) * weights); }
};

// Adds both halves of each of four words to its own sum, in f32. A tensor core does that in one instruction, given
// a matrix of ones that hands each thread its own values back.
struct Adder {
  uint32_t ones[2];

  __device__ Adder() {
    const int lane = threadIdx.x % 32;
    for (int i = 0; i < 2; i++) ones[i] = lane / 4 == 2 * (lane % 4) + i ? 0x3C003C00 : 0;
  }
  __device__ void add(float* sums, const uint32_t (&pairs)[4]) const {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(pairs[0]), "r"(pairs[2]), "r"(pairs[1]), "r"(pairs[3]), "r"(ones[0]), "r"(ones[1]));
  }
};

// A plain sum would be given to the multiplier, which the interpolation keeps busy.
__device__ inline uint32_t sum_on_alu(uint32_t first, uint32_t second) { return __usad(second, 0, first); }

__device__ inline void add_staged(float (&sums)[RUN], Adder adder, const Landing& landing, Window window, uint32_t buffer) {
  const uint32_t top = buffer + 8 * (landing.column - window.column), step = __float2int_rn(landing.step * ONE_ROW);
  // Half of the fraction's last bit is added, so that it is rounded.
  uint32_t position = __float2int_rn((landing.row - window.row) * ONE_ROW) + (1 << 15);
#pragma unroll
  for (int first = 0; first < RUN; first += 4) {
    uint32_t values[4];
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const uint32_t positions[2] = {position, sum_on_alu(position, step)};
      position = sum_on_alu(positions[1], step);
      uint32_t fractions;
      // The selectors with a sign bit repeat that of the row, which is 0.
      asm("prmt.b32 %0, %1, %2, 0xF6B2;" : "=r"(fractions) : "r"(positions[0]), "r"(positions[1]));
#pragma unroll
      for (int j = 0; j < 2; j++) {
        uint2 texel;
        asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(texel.x), "=r"(texel.y) : "r"(__dp2a_hi(uint32_t(8 * PITCH) << 16, positions[j], top)));
        values[i + j] = landing.weighted(texel, j ? __high2half2(halves(fractions)) : __low2half2(halves(fractions)));
      }
    }
    adder.add(sums + first, values);
  }
}

// For a window that is too large to stage, as it is near the source.
__device__ inline void add_unstaged(float (&sums)[RUN], Adder adder, const Landing& landing, const uint2* frame, int frame_rows, int pitch) {
  const uint2* column = frame + min(unsigned(landing.column), pitch - 1u);
#pragma unroll
  for (int first = 0; first < RUN; first += 4) {
    uint32_t values[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int position = __float2int_rn(256.f * fmaf(first + i, landing.step, landing.row));
      values[i] = landing.weighted(__ldg(column + min(unsigned(position >> 8), frame_rows - 1u) * pitch), __low2half2(halves(position & 255)));
    }
    adder.add(sums + first, values);
  }
}

// `weight_scale` brings the weights high into the range of f16. Grid: (blocks across, blocks down, runs).
// Dynamic shared memory: 2 * WINDOW_BYTES.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
backproject(const __grid_constant__ Views views, Texels texels, float weight_scale, Slab slab) {
  extern __shared__ uint4 buffers[];
  __shared__ Window windows[LAUNCH_VIEWS + 1];
  // The 16 lanes that load together take 4x4 pixels, whose texels seldom share a bank.
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, left = blockIdx.x * SIDE, top = blockIdx.y * SIDE;
  const int x = left + warp % 2 * 8 + lane / 16 * 4 + lane % 4, y = top + warp / 2 * 4 + lane / 4 % 4;
  // A pixel beyond the slice might lie behind the source, so the last one stands in for it.
  auto place = [&](int x, int y) { return make_float2(slab.corner.x + min(x, slab.columns - 1), slab.corner.y + min(y, slab.rows - 1)); };
  auto first_voxel = [&](int x, int y) { return make_float3(place(x, y).x, place(x, y).y, slab.corner.z + blockIdx.z * RUN); };
  if (threadIdx.x <= LAUNCH_VIEWS) {
    const float2 last = place(left + SIDE - 1, top + SIDE - 1);
    windows[threadIdx.x] = threadIdx.x < views.count ? window_of(views.matrices[threadIdx.x], first_voxel(left, top), last, texels) : Window();
  }
  float sums[RUN] = {};
  if (__syncthreads_or(slab.wants(x, y))) {
    const float3 first = first_voxel(x, y);
    uint32_t first_buffer = uint32_t(__cvta_generic_to_shared(buffers));
    // Otherwise the address would be worked out again in each view.
    asm volatile("" : "+r"(first_buffer));
    const Adder adder;
    const uint2* frame = texels.data;
    Window next = windows[0];
    stage(first_buffer, next, frame, texels.rows, texels.columns);
#pragma unroll 1
    for (int view = 0; view < views.count; view++, frame += texels.rows * texels.columns) {
      const Window window = next;
      next = windows[view + 1];
      const Landing landing(views.matrices[view], first, weight_scale);
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncthreads();
      stage(first_buffer + (~view & 1) * WINDOW_BYTES, next, frame + texels.rows * texels.columns, texels.rows, texels.columns);
      __syncwarp();
      if (window.way >= CHECKED) add_staged(sums, adder, landing, window, first_buffer + (view & 1) * WINDOW_BYTES);
      else if (window.way == UNSTAGED) add_unstaged(sums, adder, landing, frame, texels.rows, texels.columns);
    }
  }
  slab.store(blockIdx.z * RUN, x, y, sums, slab.gain / weight_scale / value_scale(texels));
}
