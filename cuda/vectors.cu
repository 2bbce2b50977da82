// Arithmetic on contiguous stacks, for the solvers. A grid is (pieces of a slice, slices).
#include <cstdint>

// As in crates/solve/src/gpu.rs.
constexpr int THREADS = 256, PER_THREAD = 4, NORM_PIECES = 128;

struct Factor {
  const float *top, *bottom;  // unless null, norms: the factor is times (top / bottom)² of its slice
  const float* each;          // unless null, it is times one of these for each value
  int64_t each_stride;        // from one slice's to the next's
  float constant;

  __device__ float of_slice(int slice) const {
    if (!top) return constant;
    const float ratio = bottom[slice] > 0.f ? top[slice] / bottom[slice] : 0.f;
    return constant * ratio * ratio;
  }
  __device__ float of_value(int slice, int64_t at) const { return each ? each[slice * each_stride + at] : 1.f; }
};

__device__ inline int64_t place(int index) { return (int64_t(blockIdx.x) * PER_THREAD + index) * THREADS + threadIdx.x; }

// y = a·x + b·y
extern "C" __global__ void __launch_bounds__(THREADS)
combine(Factor a, const float* __restrict__ x, Factor b, float* __restrict__ y, int64_t length) {
  const int slice = blockIdx.y;
  const float on_x = a.of_slice(slice), on_y = b.of_slice(slice);
  x += slice * length, y += slice * length;
  float sums[PER_THREAD];
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    const int64_t at = min(place(i), length - 1);
    sums[i] = on_x * a.of_value(slice, at) * x[at];
    if (on_y != 0.f && place(i) < length) sums[i] += on_y * b.of_value(slice, at) * y[at];
  }
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++)
    if (place(i) < length) y[place(i)] = sums[i];
}

enum Curve { IDENTITY, RECIPROCAL, EXPONENTIAL };

// Each value becomes curve(clamp(value + offset)).
extern "C" __global__ void __launch_bounds__(THREADS)
map(float* values, int64_t length, float offset, float low, float high, Curve curve) {
  values += blockIdx.y * length;
  for (int i = 0; i < PER_THREAD && place(i) < length; i++) {
    const float value = fminf(fmaxf(values[place(i)] + offset, low), high);
    values[place(i)] = curve == RECIPROCAL ? 1.f / value : curve == EXPONENTIAL ? expf(value) : value;
  }
}

__device__ inline double sum_of_warp(double value) {
  for (int offset = 16; offset; offset /= 2) value += __shfl_xor_sync(~0u, value, offset);
  return value;
}

// The order of the sums is fixed, so a norm repeats exactly.
extern "C" __global__ void __launch_bounds__(THREADS)
sum_squares(const float* __restrict__ values, int64_t length, double* __restrict__ pieces) {
  __shared__ double of_warps[THREADS / 32];
  values += blockIdx.y * length;
  double sum = 0;
#pragma unroll 8
  for (int64_t at = blockIdx.x * THREADS + threadIdx.x; at < length; at += NORM_PIECES * THREADS)
    sum += double(values[at]) * values[at];
  sum = sum_of_warp(sum);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = sum_of_warp(threadIdx.x < THREADS / 32 ? of_warps[threadIdx.x] : 0);
  if (threadIdx.x == 0) pieces[blockIdx.y * NORM_PIECES + blockIdx.x] = sum;
}

// A block is one warp.
extern "C" __global__ void finish_norms(const double* __restrict__ pieces, float* __restrict__ norms) {
  double sum = 0;
  for (int at = threadIdx.x; at < NORM_PIECES; at += 32) sum += pieces[blockIdx.y * NORM_PIECES + at];
  sum = sum_of_warp(sum);
  if (threadIdx.x == 0) norms[blockIdx.y] = sqrt(sum);
}

// Copies a rectangle of each slice. `from` is its first pixel. Unless null, `spans` has the columns of each row that
// are not filled. The grid is (rows, slices).
extern "C" __global__ void __launch_bounds__(THREADS)
crop(const float* __restrict__ from, int64_t slice_pitch, int row_pitch, int columns, const int2* __restrict__ spans,
     float fill, float gain, float* __restrict__ to) {
  const int row = blockIdx.x, slice = blockIdx.y;
  const int2 span = spans ? spans[row] : make_int2(0, columns);
  from += slice * slice_pitch + int64_t(row) * row_pitch;
  to += (int64_t(slice) * gridDim.x + row) * columns;
  for (int column = threadIdx.x; column < columns; column += THREADS)
    to[column] = column >= span.x && column < span.y ? gain * from[column] : fill;
}
