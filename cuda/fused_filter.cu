// The whole filter in one kernel: survey, repair, pad, convolve and crop, in shared memory. A block
// takes two neighbouring views of one slice as one complex row, so nothing leaks between slices.
#include "padding.cuh"
#include "row_fft.cuh"
#include "stack.cuh"
#include "staged.cuh"

// As in crates/filter/src/cuda/fused.rs.
constexpr int TILE = 64, PACK_THREADS = 256;
constexpr int MAX_LANES = 64, IN_FLIGHT = 8;

// What cuda/survey.cu finds, in the same form, and for packed rows the peak of each [pair][slice].
struct Findings {
  unsigned long long* unusable;
  unsigned* peaks;
  float* pair_peaks;
};

// These order like the magnitudes, with NaN above all.
__device__ inline unsigned magnitude_bits(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

// Puts a thread's share of the columns into the row, and returns their largest magnitude. A last view without
// a partner is paired with zeros.
__device__ inline unsigned load_pair(const Stack& stack, int slice, int view, SharedRow row, int extension) {
  const bool paired = view + 1 < stack.views;
  const int64_t even = stack.row(slice, view), odd = stack.row(slice, view + paired);
  const int threads = fft_threads(), step = row.spread(threads);
  float2* to = &row[extension + threadIdx.x];
  unsigned peak = 0;
  int column = threadIdx.x;
  if (stack.type == F32 && stack.column_stride == 1 && paired) {
#pragma unroll 1
    for (; column < stack.columns; column += IN_FLIGHT * threads) {
      const float* upper = static_cast<const float*>(stack.data) + even + column;
      const float* lower = static_cast<const float*>(stack.data) + odd + column;
      const int left = stack.columns - column;
      float2 values[IN_FLIGHT] = {};
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++)
        if (i * threads < left) values[i] = {upper[i * threads], lower[i * threads]};
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        peak = max(peak, max(magnitude_bits(values[i].x), magnitude_bits(values[i].y)));
        if (i * threads < left) to[i * step] = values[i];
      }
      to += IN_FLIGHT * step;
    }
    return peak;
  }
#pragma unroll 1
  for (; column < stack.columns; column += threads, to += step) {
    const float2 value = {AnyReader::at(stack, even, column), paired ? AnyReader::at(stack, odd, column) : 0.f};
    peak = max(peak, max(magnitude_bits(value.x), magnitude_bits(value.y)));
    *to = value;
  }
  return peak;
}

// Counts and replaces the unusable samples among a thread's columns, and returns the others' largest magnitude.
static __device__ __noinline__ unsigned repair_pair(Stack stack, int slice, int view, SharedRow row, int extension,
                                                    unsigned long long* unusable) {
  unsigned peak = 0, count = 0;
  uint64_t first = ~0ull;
  for (int column = threadIdx.x; column < stack.columns; column += fft_threads()) {
#pragma unroll 1
    for (int part = 0; part < 2; part++) {
      float& value = part ? row[extension + column].y : row[extension + column].x;
      if (usable(value)) {
        peak = max(peak, magnitude_bits(value));
        continue;
      }
      count++;
      first = min(first, (uint64_t(slice) * stack.views + view + part) * stack.columns + column);
      value = repaired(stack, slice, view + part, column);
      peak = max(peak, magnitude_bits(value));
    }
  }
  atomicAdd(unusable, count);
  atomicMax(unusable + 1, ~first);
  return peak;
}

// Sets the places from `start` to `end`.
template <class Value>
__device__ inline void fill(SharedRow row, int start, int end, Value value) {
  float2* to = &row[start + threadIdx.x];
#pragma unroll 1
  for (int index = start + threadIdx.x; index < end; index += fft_threads(), to += row.spread(fft_threads())) *to = value(index);
}

// Fills all of the row that the detector's columns do not.
__device__ inline void pad_row(SharedRow row, const Layout& layout, int detector_columns) {
  auto extended = [&](int column) { return unsigned(column - layout.extension) < unsigned(detector_columns) ? row[column] : float2(); };
  if (layout.columns > detector_columns) {
    fill(row, 0, layout.extension, [](int) { return float2(); });
    fill(row, layout.extension + detector_columns, layout.columns, [](int) { return float2(); });
  }
  if (layout.padding == ZEROS || layout.padding == EDGE) {
    const float2 left = layout.padding == EDGE ? extended(0) : float2();
    const float2 right = layout.padding == EDGE ? extended(layout.columns - 1) : float2();
    fill(row, layout.columns, layout.right_end, [&](int) { return right; });
    fill(row, layout.right_end, layout.length, [&](int) { return left; });
  } else {
    fill(row, layout.columns, layout.length, [&](int index) { return extended(source_column(layout, index)); });
  }
}

// A block of one slice cannot write packed rows in whole sectors. So it writes each TILE of columns as
// [lane][column], in the place where `pack` then turns it into [column][lane].
struct Tile {
  __half* start;
  int width;

  __device__ Tile(const Staged& out, int view, int group, int first_column)
      : start(static_cast<__half*>(out.data) + ((int64_t(view) * out.groups + group) * out.columns + first_column) * out.lanes),
        width(min(TILE, out.columns - first_column)) {}
};

// Calls `store(i, value)` for a thread's i-th column below `end`, with both views weighted. The
// convolution has left them swapped.
template <class Store>
__device__ inline void each_filtered(SharedRow row, int end, float2 view_weights, const float* column_weights, Store store) {
  const int threads = fft_threads(), step = row.spread(threads);
  const float2* from = &row[threadIdx.x];
  auto weighted = [&](int i, float2 weights) { return make_float2(from[i * step].y * weights.x, from[i * step].x * weights.y); };
  if (column_weights) {
#pragma unroll 1
    for (int i = 0; threadIdx.x + i * threads < end; i++) store(i, weighted(i, view_weights * column_weights[threadIdx.x + i * threads]));
    return;
  }
  const int left = end - threadIdx.x;
#pragma unroll 1
  for (int first = 0; first * threads < left; first += IN_FLIGHT) {
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
      if (i * threads < left - first * threads) store(first + i, weighted(first + i, view_weights));
  }
}

__device__ inline void store_tiles(SharedRow row, float2 view_weights, const float* column_weights, int slice, int view, const Staged& out) {
  static_assert(FFT_THREAD_MULTIPLE % TILE == 0, "a thread keeps its place within the tiles");
  const int within = threadIdx.x % TILE, lane = slice % MAX_LANES, whole = out.columns / TILE * TILE;
  const int64_t to_odd = int64_t(out.groups) * out.columns * out.lanes;
  const bool paired = view + 1 < out.views;
  __half* even = Tile(out, view, slice / MAX_LANES, threadIdx.x - within).start + lane * TILE + within;
  __half* odd = even + to_odd;
  const unsigned step = fft_threads() * out.lanes;
  each_filtered(row, whole, view_weights, column_weights, [&](int i, float2 value) {
    even[i * step] = __float2half_rn(value.x);
    if (paired) odd[i * step] = __float2half_rn(value.y);
  });
  const int column = whole + threadIdx.x;
  if (column >= out.columns) return;
  const Tile last(out, view, slice / MAX_LANES, whole);
  const float2 weights = column_weights ? view_weights * column_weights[column] : view_weights;
  last.start[lane * last.width + within] = __float2half_rn(row[column].y * weights.x);
  if (paired) last.start[to_odd + lane * last.width + within] = __float2half_rn(row[column].x * weights.y);
}

// `gain_bound` is the most that the filter can amplify a peak. Grid: (pairs, slices).
extern "C" __global__ void __launch_bounds__(MAX_FFT_THREADS)
filter_pairs(Stack stack, Weights weights, Layout layout, RowFft any_fft, Response response, float gain_bound, Findings findings, Staged out) {
  __shared__ unsigned pair_peak;
  const RowFft fft = known(any_fft);
  const int slice = blockIdx.y, view = 2 * blockIdx.x;
  const bool paired = view + 1 < stack.views;
  const SharedRow row = {fft.run_bits};

  if (threadIdx.x == 0) pair_peak = 0;
  unsigned peak = load_pair(stack, slice, view, row, layout.extension);
  if (!usable(__uint_as_float(peak))) peak = repair_pair(stack, slice, view, row, layout.extension, findings.unusable);
  if (weights.has_before()) {
#pragma unroll 2
    for (int column = threadIdx.x; column < stack.columns; column += fft_threads()) {
      float2& value = row[layout.extension + column];
      value = {value.x * weights.before(view, column), value.y * weights.before(view + paired, column)};
    }
  }
  __syncthreads();
  for (int offset = 16; offset; offset /= 2) peak = max(peak, __shfl_xor_sync(~0u, peak, offset));
  if (threadIdx.x % 32 == 0) atomicMax(&pair_peak, peak);
  pad_row(row, layout, stack.columns);

  convolve(fft, response);

  if (threadIdx.x == 0) atomicMax(findings.peaks + slice, pair_peak);
  const float2 view_weights = {weights.views[view], weights.views[view + paired]};
  if (out.lanes == 0) {
    float* even = &out.planar(slice, view, threadIdx.x);
    float* odd = even + out.columns;
    each_filtered(row, out.columns, view_weights, weights.columns, [&](int i, float2 value) {
      even[i * fft_threads()] = value.x;
      if (paired) odd[i * fft_threads()] = value.y;
    });
    return;
  }
  // The slice's peak is not known yet, so the pair takes a scale of its own.
  const float largest = __uint_as_float(pair_peak);
  if (threadIdx.x == 0) findings.pair_peaks[blockIdx.x * gridDim.y + slice] = largest;
  store_tiles(row, view_weights * half_scale(largest * gain_bound), weights.columns, slice, view, out);
}

// Turns a tile in place, and brings its lanes from their pair's scale to their slice's. Both are powers
// of two, so that rounds nothing again. Grid: (views, tiles, groups).
extern "C" __global__ void __launch_bounds__(PACK_THREADS) pack(int slices, float gain_bound, Findings findings, Staged out) {
  // A gap after every eight lanes spreads them over the banks.
  __shared__ uint4 pieces[(TILE + 1) * MAX_LANES / 8];
  __shared__ float factors[MAX_LANES];
  const int view = blockIdx.x, first_column = blockIdx.y * TILE, first_slice = blockIdx.z * MAX_LANES;
  const Tile tile(out, view, blockIdx.z, first_column);
  const int eights = out.lanes / 8, piece_count = eights * tile.width;
#pragma unroll
  for (int i = 0; i < TILE * MAX_LANES / 8 / PACK_THREADS; i++) {
    const int piece = threadIdx.x + i * PACK_THREADS;
    if (piece < piece_count) pieces[piece + piece / tile.width] = reinterpret_cast<const uint4*>(tile.start)[piece];
  }
  if (threadIdx.x < out.lanes) {
    const int slice = first_slice + threadIdx.x;
    const bool present = slice < slices;
    const float scale = half_scale(present ? __uint_as_float(findings.peaks[slice]) * gain_bound : 1.f);
    factors[threadIdx.x] = present ? scale / half_scale(findings.pair_peaks[view / 2 * slices + slice] * gain_bound) : 0.f;
    if (view == 0 && first_column == 0) out.unscale[slice] = 1.f / scale;
  }
  __syncthreads();
  const int eight = threadIdx.x & (eights - 1);
  const __half* lanes = reinterpret_cast<const __half*>(pieces + eight * (tile.width + 1));
  for (int column = threadIdx.x / eights; column < tile.width; column += PACK_THREADS / eights) {
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      // A lane without a slice holds whatever was there, which may be NaN.
      const float factor = factors[8 * eight + i];
      values[i] = factor == 0.f ? 0.f : __half2float(lanes[i * tile.width + column]) * factor;
    }
    out.pack(first_slice + 8 * eight, view, first_column + column, values);
  }
}
