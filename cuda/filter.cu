// The steps around cuFFT. Two neighbouring views of one slice travel as one complex row, so
// nothing leaks between slices. A chunk holds some pairs of views of every slice of the batch,
// as work[pair][slice][length], and is small enough to stay in L2 from `pad` to `crop`.
#include "padding.cuh"
#include "stack.cuh"
#include "staged.cuh"

constexpr int THREADS = 256, PER_THREAD = 4;

// Grid: (pairs, slices, pieces of a row).
extern "C" __global__ void __launch_bounds__(THREADS)
pad(Stack stack, Weights weights, Layout layout, int first_view, float2* __restrict__ work) {
  const int slice = blockIdx.y, view = first_view + 2 * blockIdx.x;
  const int start = blockIdx.z * THREADS * PER_THREAD + threadIdx.x;
  int columns[PER_THREAD];
  float values[PER_THREAD][2];
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++)
    columns[i] = source_column(layout, min(start + i * THREADS, layout.length - 1)) - layout.extension;
  auto present = [&](int i, int part) { return unsigned(columns[i]) < unsigned(stack.columns) && view + part < stack.views; };
  with_reader(stack, [&](auto reader) {
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++)
#pragma unroll
      for (int part = 0; part < 2; part++)
        values[i][part] = present(i, part) ? reader.at(stack, stack.row(slice, view + part), columns[i]) : 0.f;
  });
  float2* row = work + (int64_t(blockIdx.x) * stack.slices + slice) * layout.length;
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
#pragma unroll
    for (int part = 0; part < 2; part++) {
      if (!usable(values[i][part])) values[i][part] = repaired(stack, slice, view + part, columns[i]);
      if (weights.has_before() && present(i, part)) values[i][part] *= weights.before(view + part, columns[i]);
    }
    if (start + i * THREADS < layout.length) row[start + i * THREADS] = make_float2(values[i][0], values[i][1]);
  }
}

// A thread takes two frequencies of PER_THREAD rows. Grid: (groups of rows, pieces of a row).
extern "C" __global__ void __launch_bounds__(THREADS)
multiply(float4* __restrict__ work, const float4* __restrict__ response, int half_length, int rows) {
  const int at = blockIdx.y * THREADS + threadIdx.x, first = blockIdx.x * PER_THREAD;
  if (at >= half_length) return;
  const float4 h = response[at];
  float4* place = work + int64_t(first) * half_length + at;
  float4 values[PER_THREAD];
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++)
    if (first + i < rows) values[i] = place[i * half_length];
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    const float4 v = values[i];
    if (first + i < rows)
      place[i * half_length] =
          make_float4(v.x * h.x - v.y * h.y, v.x * h.y + v.y * h.x, v.z * h.z - v.w * h.w, v.z * h.w + v.w * h.z);
  }
}

// Grid: (pairs, slices, pieces of a row).
extern "C" __global__ void __launch_bounds__(THREADS)
crop_planar(const float2* __restrict__ work, int length, Weights weights, int first_view, Staged out) {
  const int slice = blockIdx.y, view = first_view + 2 * blockIdx.x;
  const int start = blockIdx.z * THREADS * PER_THREAD + threadIdx.x;
  const float2* row = work + (int64_t(blockIdx.x) * gridDim.y + slice) * length;
  float2 values[PER_THREAD];
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) values[i] = row[min(start + i * THREADS, out.columns - 1)];
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    const int column = start + i * THREADS;
    if (column >= out.columns) return;
    out.planar(slice, view, column) = values[i].x * weights.after(view, column);
    if (view + 1 < out.views) out.planar(slice, view + 1, column) = values[i].y * weights.after(view + 1, column);
  }
}

// `gain_bound` is the most that the filter can amplify a peak. Grid: (pairs, pieces of a row).
extern "C" __global__ void __launch_bounds__(THREADS)
crop_packed(const float2* __restrict__ work, int length, int slices, Weights weights, int first_view,
            const float* __restrict__ peaks, float gain_bound, Staged out) {
  const PackPlace place(out, blockIdx.y * THREADS + threadIdx.x);
  const int view = first_view + 2 * blockIdx.x;
  if (place.column >= out.columns) return;
  const float2* bin = work + (int64_t(blockIdx.x) * slices + place.first_slice) * length + place.column;
  const bool paired = view + 1 < out.views;
  const float even_weight = weights.after(view, place.column), odd_weight = weights.after(view + paired, place.column);
  float even[8], odd[8], scales[8];
#pragma unroll
  for (int i = 0; i < 8; i++) {
    const bool present = place.first_slice + i < slices;
    const float2 value = present ? bin[int64_t(i) * length] : make_float2(0.f, 0.f);
    scales[i] = half_scale(present ? peaks[place.first_slice + i] * gain_bound : 1.f);
    even[i] = value.x * scales[i] * even_weight;
    odd[i] = value.y * scales[i] * odd_weight;
  }
  out.pack(place.first_slice, view, place.column, even);
  if (paired) out.pack(place.first_slice, view + 1, place.column, odd);
  if (view == 0 && place.column == 0) {
#pragma unroll
    for (int i = 0; i < 8; i++) out.unscale[place.first_slice + i] = 1.f / scales[i];
  }
}
