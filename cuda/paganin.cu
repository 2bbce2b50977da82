// Paganin's filter in three kernels, each with its FFT in shared memory. Two views travel as one complex
// frame of work[pair][row][place], where a place is a frequency across in digit-reversed order. The rows of
// the padding are copies, so they are made only for the transform down, and never stored.
#include "chunk.cuh"
#include "row_fft.cuh"

constexpr int IN_FLIGHT = 8;

// Sets `place(i)` to `read(i)` for a thread's share of `count` values.
template <class Read, class Place>
__device__ inline void load(int count, Read read, Place place) {
  for (int start = threadIdx.x; start < count; start += IN_FLIGHT * blockDim.x) {
    float2 values[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) values[i] = read(min(start + i * int(blockDim.x), count - 1));
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
      if (start + i * blockDim.x < count) place(start + i * blockDim.x) = values[i];
  }
}

// Grid: (rows, pairs).
extern "C" __global__ void __launch_bounds__(MAX_FFT_THREADS) transform_across(Chunk chunk, RowFft fft, float2* __restrict__ work) {
  const SharedRow row = {fft.run_bits};
  const int view = 2 * blockIdx.y;
  const bool paired = view + 1 < chunk.count;
  const float *even = &chunk.at(blockIdx.x, view, 0), *odd = even + chunk.columns;
  auto read = [&](int x) {
    const int column = unpadded(x, chunk.columns, fft.length);
    return make_float2(even[column], paired ? odd[column] : 0.f);
  };
  load(fft.length, read, [&](int x) -> float2& { return row[x]; });
  transform(fft);
  float2* spectrum = work + (int64_t(blockIdx.y) * chunk.rows + blockIdx.x) * fft.length;
  for (int place = threadIdx.x; place < fft.length; place += blockDim.x) spectrum[place] = row[place];
}

// A block takes 2^bits neighbouring places, and `gains` has a response for each block. It leaves the parts
// swapped, as the inverse transform across needs them. Grid: (blocks across, pairs).
extern "C" __global__ void __launch_bounds__(MAX_FFT_THREADS)
filter_down(float2* work, int rows, int width, int bits, RowFft fft, const float* __restrict__ gains) {
  const SharedRow row = {fft.run_bits};
  const int height = fft.length >> bits, own = threadIdx.x & ((1 << bits) - 1);
  float2* column = work + int64_t(blockIdx.y) * rows * width + (blockIdx.x << bits) + own;
  auto at = [&](int y) -> float2& { return column[int64_t(y) * width]; };
  auto place = [&](int i) -> float2& { return row[own * height + (i >> bits)]; };
  load(fft.length, [&](int i) { return at(unpadded(i >> bits, rows, height)); }, place);
  convolve(fft, {gains + int64_t(blockIdx.x) * fft.length, nullptr});
  for (int i = threadIdx.x; i < rows << bits; i += blockDim.x) at(i >> bits) = place(i);
}

// Grid: (rows, pairs).
extern "C" __global__ void __launch_bounds__(MAX_FFT_THREADS) restore_across(Chunk chunk, RowFft fft, const float2* __restrict__ work) {
  const SharedRow row = {fft.run_bits};
  const float2* spectrum = work + (int64_t(blockIdx.y) * chunk.rows + blockIdx.x) * fft.length;
  load(fft.length, [&](int place) { return spectrum[place]; }, [&](int place) -> float2& { return row[place]; });
  transform_reordered(fft);
  const int view = 2 * blockIdx.y;
  float *even = &chunk.at(blockIdx.x, view, 0), *odd = even + chunk.columns;
  for (int column = threadIdx.x; column < chunk.columns; column += blockDim.x) {
    const float2 value = swapped(row[column]);
    even[column] = value.x;
    if (view + 1 < chunk.count) odd[column] = value.y;
  }
}
