// Between the rows of sinograms and lines through the spectrum of a slice. Rows on their way
// through cuFFT are complex [lane][view][length]. A grid is (views, pieces of a row, lanes), unless stated.
#include <cstdint>

#include "pairs.cuh"
#include "row_fft.cuh"

constexpr int THREADS = 256;

// Line of crates/fourier/src/lines.rs.
struct Line {
  uint64_t middle;
  int first, count;
};

struct Lines {
  const Line* lines;
  const float* response;  // for frequencies 0 to `highest`
  int views, columns, length, highest;

  __device__ int frequencies() const { return 2 * highest + 1; }
  __device__ int64_t row(int index, int view) const { return int64_t(index) * views + view; }
  // Interpolates, and moves the origin to the slice's middle. The product wraps round as a phase does.
  __device__ float2 factor(int view, int k) const {
    float sine, cosine;
    sincospif(float(int(lines[view].middle * uint64_t(int64_t(k)) >> 32)) * (1.f / (1u << 31)), &sine, &cosine);
    return make_float2(cosine * response[abs(k)], sine * response[abs(k)]);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
pair_rows(Lines lines, const float* __restrict__ sinograms, int slices, Scales scales, float2* __restrict__ rows) {
  const int view = blockIdx.x, at = blockIdx.y * THREADS + threadIdx.x, lane = blockIdx.z;
  if (at >= lines.length) return;
  const Line line = lines.lines[view];
  auto part = [&](int slice) {
    return slice < slices && at < line.count ? sinograms[lines.row(slice, view) * lines.columns + line.first + at] * scales.before(slice) : 0.f;
  };
  rows[lines.row(lane, view) * lines.length + at] = make_float2(part(2 * lane), part(2 * lane + 1));
}

// Into samples[view][frequency][lane]. A thread takes one lane of one frequency, and the grid is flat.
extern "C" __global__ void __launch_bounds__(THREADS)
unfold(Lines lines, const float2* __restrict__ spectra, int lanes, float2* __restrict__ samples) {
  const int view = blockIdx.x, at = blockIdx.y * THREADS + threadIdx.x, k = at / lanes - lines.highest;
  if (k > lines.highest) return;
  const float2 value = spectra[lines.row(at % lanes, view) * lines.length + (k < 0 ? k + lines.length : k)];
  samples[int64_t(view) * lines.frequencies() * lanes + at] = times(value, lines.factor(view, k));
}

// Writes LANES of a view's `lanes`. `places` says where each frequency lies in a transformed row.
template <int LANES>
__device__ inline void fill_samples(const Lines& lines, const unsigned* __restrict__ places, SharedRow row, int view,
                                    int first_lane, int lanes, float2* __restrict__ samples) {
  struct alignas(LANES > 1 ? 16 : 8) Sample {
    float2 lanes[LANES];
  };
  float2* line = samples + int64_t(view) * lines.frequencies() * lanes + first_lane;
  for (int at = threadIdx.x; at < lines.frequencies(); at += blockDim.x) {
    const int k = at - lines.highest;
    const float2* value = &row[places[k < 0 ? k + lines.length : k]];
    const float2 factor = lines.factor(view, k);
    Sample sample;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) sample.lanes[lane] = times(value[lane * row.spread(lines.length)], factor);
    *reinterpret_cast<Sample*>(line + at * lanes) = sample;
  }
}

// `pair_rows`, the FFT and `unfold` in one. A block takes some lanes of a view, and the grid is flat.
extern "C" __global__ void __launch_bounds__(MAX_FFT_THREADS)
rows_to_samples(Lines lines, const float* __restrict__ sinograms, int slices, Scales scales, RowFft fft,
                const unsigned* __restrict__ places, int lanes, int block_lanes, float2* __restrict__ samples) {
  constexpr int IN_FLIGHT = 8;
  const int view = blockIdx.x / (lanes / block_lanes), first_lane = blockIdx.x % (lanes / block_lanes) * block_lanes;
  const Line line = lines.lines[view];
  const SharedRow row = {fft.run_bits};
  for (int lane = 0; lane < block_lanes; lane++) {
    const int slice = 2 * (first_lane + lane);
    const float *even = sinograms + lines.row(slice, view) * lines.columns + line.first, *odd = even + lines.row(1, 0) * lines.columns;
    const int even_count = slice < slices ? line.count : 0, odd_count = slice + 1 < slices ? line.count : 0;
    const float2 scale = {even_count ? scales.before(slice) : 0.f, odd_count ? scales.before(slice + 1) : 0.f};
    for (int start = threadIdx.x; start < lines.length; start += IN_FLIGHT * blockDim.x) {
      float2 values[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        const int at = start + i * blockDim.x;
        values[i] = {at < even_count ? even[at] : 0.f, at < odd_count ? odd[at] : 0.f};
      }
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        const int at = start + i * blockDim.x;
        if (at < lines.length) row[lane * lines.length + at] = {values[i].x * scale.x, values[i].y * scale.y};
      }
    }
  }
  transform(fft);
  if (block_lanes == 4) fill_samples<4>(lines, places, row, view, first_lane, lanes, samples);
  else if (block_lanes == 2) fill_samples<2>(lines, places, row, view, first_lane, lanes, samples);
  else fill_samples<1>(lines, places, row, view, first_lane, lanes, samples);
}

// From samples[lane][view][frequency]. Frequencies beyond the Nyquist add to their aliases.
extern "C" __global__ void __launch_bounds__(THREADS)
fold(Lines lines, const float2* __restrict__ samples, float2* __restrict__ spectra) {
  const int view = blockIdx.x, at = blockIdx.y * THREADS + threadIdx.x;
  if (at >= lines.length) return;
  const int64_t row = lines.row(blockIdx.z, view);
  auto term = [&](int k) {
    return abs(k) > lines.highest ? make_float2(0.f, 0.f) : times(samples[row * lines.frequencies() + lines.highest + k], lines.factor(view, -k));
  };
  const float2 above = term(at), below = term(at - lines.length);
  spectra[row * lines.length + at] = make_float2(above.x + below.x, above.y + below.y);
}

extern "C" __global__ void __launch_bounds__(THREADS)
part_rows(Lines lines, const float2* __restrict__ rows, int slices, Scales scales, float gain, float* __restrict__ sinograms) {
  const int view = blockIdx.x, column = blockIdx.y * THREADS + threadIdx.x, lane = blockIdx.z;
  if (column >= lines.columns) return;
  const Line line = lines.lines[view];
  const int at = column - line.first;
  const float2 value = at >= 0 && at < line.count ? rows[lines.row(lane, view) * lines.length + at] : make_float2(0.f, 0.f);
  for (int slice = 2 * lane; slice < min(2 * lane + 2, slices); slice++)
    sinograms[lines.row(slice, view) * lines.columns + column] = (slice % 2 ? value.y : value.x) * scales.after(slice) * gain;
}
