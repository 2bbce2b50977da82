// Forward DFTs of a few values in a thread's registers, in natural order.
#pragma once

__device__ inline float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ inline float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
__device__ inline float2 operator*(float2 a, float b) { return {a.x * b, a.y * b}; }
__device__ inline float2 times(float2 a, float2 b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }

// exp(-2πik / N), summed from its series so that the compiler knows it.
template <int N>
struct Roots {
  float real[N], imaginary[N];

  __host__ __device__ constexpr Roots() : real(), imaginary() {
    for (int k = 0; k < N; k++) {
      const double angle = -6.283185307179586 * k / N;
      double term = 1, parts[2] = {};
      for (int power = 0; power < 48; power++) {
        parts[power % 2] += power % 4 < 2 ? term : -term;
        term *= angle / (power + 1);
      }
      real[k] = parts[0];
      imaginary[k] = parts[1];
    }
  }
};

// `value` times the k-th root. Quarter turns need no multiplication.
template <int N>
__device__ __forceinline__ float2 turned(float2 value, int k) {
  constexpr Roots<N> roots;
  if (k == 0) return value;
  if (4 * k == N) return {value.y, -value.x};
  if (2 * k == N) return {-value.x, -value.y};
  if (4 * k == 3 * N) return {-value.y, value.x};
  return times(value, {roots.real[k], roots.imaginary[k]});
}

// Values k and N - k share their cosines, and their sines but for the sign.
template <int N>
__device__ __forceinline__ void odd_dft(float2 (&values)[N]) {
  constexpr Roots<N> roots;
  const float2 first = values[0];
  float2 sums[N / 2], differences[N / 2];
#pragma unroll
  for (int k = 1; k <= N / 2; k++) {
    sums[k - 1] = values[k] + values[N - k];
    differences[k - 1] = values[k] - values[N - k];
    values[0] = values[0] + sums[k - 1];
  }
#pragma unroll
  for (int frequency = 1; frequency <= N / 2; frequency++) {
    float2 even = first + sums[0] * roots.real[frequency];
    float2 odd = differences[0] * roots.imaginary[frequency];
#pragma unroll
    for (int k = 2; k <= N / 2; k++) {
      even = even + sums[k - 1] * roots.real[k * frequency % N];
      odd = odd + differences[k - 1] * roots.imaginary[k * frequency % N];
    }
    values[frequency] = {even.x - odd.y, even.y + odd.x};
    values[N - frequency] = {even.x + odd.y, even.y - odd.x};
  }
}

template <int N>
__device__ __forceinline__ void dft(float2 (&values)[N]) {
  if constexpr (N == 2) {
    const float2 sum = values[0] + values[1];
    values[1] = values[0] - values[1];
    values[0] = sum;
  } else if constexpr (N == 3 || N == 5 || N == 7) {
    odd_dft(values);
  } else {
    // One step of Cooley and Tukey's, on the values as a table of ROWS × COLUMNS.
    constexpr int ROWS = N > 4 && N % 4 == 0 ? 4 : N % 2 == 0 ? 2 : 3, COLUMNS = N / ROWS;
    float2 table[ROWS][COLUMNS];
#pragma unroll
    for (int column = 0; column < COLUMNS; column++) {
      float2 down[ROWS];
#pragma unroll
      for (int row = 0; row < ROWS; row++) down[row] = values[row * COLUMNS + column];
      dft(down);
#pragma unroll
      for (int row = 0; row < ROWS; row++) table[row][column] = turned<N>(down[row], row * column);
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
      dft(table[row]);
#pragma unroll
      for (int column = 0; column < COLUMNS; column++) values[column * ROWS + row] = table[row][column];
    }
  }
}
