// The FFT of complex rows that lie end to end in a block's shared memory. Their length is any multiple of 4
// without a prime factor above 7. It works in place, so one side is in digit-reversed order; the host knows which.
#pragma once
#include <cstdint>

#include "dft.cuh"

// As in crates/device/src/row_fft.rs.
constexpr int MAX_FFT_THREADS = 1024, FFT_THREAD_MULTIPLE = 64;

// Butterflies of `radix` values that lie `stride` apart.
struct alignas(16) FftPass {
  int radix, stride;
  unsigned reciprocal;  // 2^32 / stride, rounded up
  int first_twiddle;
};

// sinoray_device::RowFftArg. After the passes, the row is runs of 4, 8 or 16 neighbours that each need a DFT.
struct RowFft {
  const FftPass* passes;
  const float2* twiddles;
  int length;  // of all rows together
  int pass_count, run_bits;
};

// A kernel that is compiled for one length knows its plan, and so works out most addresses beforehand.
#ifdef FIXED_LENGTH
__device__ inline int fft_threads() { return FIXED_THREADS; }
__device__ inline RowFft known(RowFft fft) { return {fft.passes, fft.twiddles, FIXED_LENGTH, fft.pass_count, 4}; }
#else
__device__ inline int fft_threads() { return blockDim.x; }
__device__ inline RowFft known(RowFft fft) { return fft; }
#endif

// The row in dynamic shared memory. A gap after each run spreads the runs over the banks.
struct SharedRow {
  int run_bits;

  __device__ int spread(int index) const { return index + (index >> run_bits); }
  __device__ float2& operator[](int index) const {
    extern __shared__ float2 shared_row[];
    return shared_row[spread(index)];
  }
};

// Multiplies value k by the k-th power of a root. The table has powers 1 to 4, 8 and 12, each `stride`
// after the last. Any other is one product away, which keeps the error near that of a full table.
template <int RADIX>
__device__ __forceinline__ void twiddle(float2 (&values)[RADIX], const float2* __restrict__ powers, int stride) {
  float2 ones[4], fours;
#pragma unroll
  for (int k = 1; k < RADIX; k++) {
    if (k < 4) ones[k] = __ldg(powers + (k - 1) * stride);
    if (k % 4 == 0) fours = __ldg(powers + (2 + k / 4) * stride);
    values[k] = times(values[k], k < 4 ? ones[k] : k % 4 == 0 ? fours : times(fours, ones[k % 4]));
  }
}

template <int RADIX>
__device__ __forceinline__ void butterflies(const RowFft& fft, FftPass pass, bool twiddles_first) {
  const SharedRow row = {fft.run_bits};
  const int step = row.spread(pass.stride);
#pragma unroll 1
  for (int butterfly = threadIdx.x; butterfly * RADIX < fft.length; butterfly += fft_threads()) {
    const int block = __umulhi(butterfly, pass.reciprocal), within = butterfly - block * pass.stride;
    const float2* powers = fft.twiddles + pass.first_twiddle + within;
    float2* first = &row[block * pass.stride * RADIX + within];
    float2 values[RADIX];
#pragma unroll
    for (int k = 0; k < RADIX; k++) values[k] = first[k * step];
    if (twiddles_first) twiddle(values, powers, pass.stride);
    dft(values);
    if (!twiddles_first) twiddle(values, powers, pass.stride);
#pragma unroll
    for (int k = 0; k < RADIX; k++) first[k * step] = values[k];
  }
}

// With `twiddles_first`, the passes in reverse make the transform that starts from the digit-reversed order.
__device__ __forceinline__ void run_pass(const RowFft& fft, int index, bool twiddles_first) {
  const FftPass pass = fft.passes[index];
  switch (pass.radix) {
    case 2: return butterflies<2>(fft, pass, twiddles_first);
    case 3: return butterflies<3>(fft, pass, twiddles_first);
    case 4: return butterflies<4>(fft, pass, twiddles_first);
    case 5: return butterflies<5>(fft, pass, twiddles_first);
    case 7: return butterflies<7>(fft, pass, twiddles_first);
    case 8: return butterflies<8>(fft, pass, twiddles_first);
    case 9: return butterflies<9>(fft, pass, twiddles_first);
    case 10: return butterflies<10>(fft, pass, twiddles_first);
    case 12: return butterflies<12>(fft, pass, twiddles_first);
    case 15: return butterflies<15>(fft, pass, twiddles_first);
    default: return butterflies<16>(fft, pass, twiddles_first);
  }
}

template <int RUN, class Work>
__device__ __forceinline__ void each_run_of(const RowFft& fft, Work work) {
#pragma unroll 1
  for (int run = threadIdx.x; run * RUN < fft.length; run += fft_threads()) {
    float2* first = &SharedRow{fft.run_bits}[run * RUN];
    float2 values[RUN];
#pragma unroll
    for (int k = 0; k < RUN; k++) values[k] = first[k];
    work(values, run);
#pragma unroll
    for (int k = 0; k < RUN; k++) first[k] = values[k];
  }
}

// Has `work(values, run)` change each run.
template <class Work>
__device__ __forceinline__ void each_run(const RowFft& fft, Work work) {
  if (fft.run_bits == 4) each_run_of<16>(fft, work);
  else if (fft.run_bits == 3) each_run_of<8>(fft, work);
  else each_run_of<4>(fft, work);
}

// Exchanging the real and imaginary parts before and after makes a forward transform an inverse one.
__device__ inline float2 swapped(float2 value) { return {value.y, value.x}; }

// The functions below are called by a whole block, and begin and end with a barrier.

// From a row to its spectrum in digit-reversed order.
__device__ __forceinline__ void transform(const RowFft& fft) {
  __syncthreads();
#pragma unroll 1
  for (int pass = 0; pass < fft.pass_count; pass++) {
    run_pass(fft, pass, false);
    __syncthreads();
  }
  each_run(fft, [](auto& values, int) { dft(values); });
  __syncthreads();
}

// From a row in digit-reversed order to its spectrum in natural order.
__device__ __forceinline__ void transform_reordered(const RowFft& fft) {
  __syncthreads();
  each_run(fft, [](auto& values, int) { dft(values); });
  __syncthreads();
#pragma unroll 1
  for (int pass = fft.pass_count - 1; pass >= 0; pass--) {
    run_pass(fft, pass, true);
    __syncthreads();
  }
}

// A filter's factors, as [place in a run][run]. `imaginary` is null for a real one.
struct Response {
  const float *real, *imaginary;
};

// The passes of known radices on blocks of SPAN values, round `work` on the runs, and those passes in reverse.
template <int SPAN, int FIRST_TWIDDLE, int RADIX, int... REST, class Work>
__device__ __forceinline__ void there_and_back(const RowFft& fft, Work work) {
  constexpr int STRIDE = SPAN / RADIX, POWERS = (RADIX > 4 ? 3 : RADIX - 1) + (RADIX - 1) / 4;
  constexpr FftPass pass = {RADIX, STRIDE, ~0u / STRIDE + 1, FIRST_TWIDDLE};
  butterflies<RADIX>(fft, pass, false);
  __syncthreads();
  if constexpr (sizeof...(REST) > 0) {
    there_and_back<STRIDE, FIRST_TWIDDLE + POWERS * STRIDE, REST...>(fft, work);
  } else {
    each_run_of<STRIDE>(fft, work);
    __syncthreads();
  }
  butterflies<RADIX>(fft, pass, true);
  __syncthreads();
}

// From a row to its circular convolution, with the parts swapped.
__device__ __forceinline__ void convolve(const RowFft& fft, Response response) {
  auto multiply = [&](auto& values, int run) {
    constexpr int RUN = sizeof(values) / sizeof(float2);
    const int runs = fft.length / RUN;
    const float* real = response.real + run;
    dft(values);
    if (response.imaginary) {
#pragma unroll
      for (int k = 0; k < RUN; k++)
        values[k] = swapped(times(values[k], {__ldg(real + k * runs), __ldg(response.imaginary + run + k * runs)}));
    } else {
#pragma unroll
      for (int k = 0; k < RUN; k++) values[k] = swapped(values[k] * __ldg(real + k * runs));
    }
    dft(values);
  };
  __syncthreads();
#ifdef FIXED_LENGTH
  there_and_back<FIXED_LENGTH, 0, FIXED_RADICES>(fft, multiply);
#else
  // One loop for both directions keeps one copy of the butterflies in the instruction cache.
#pragma unroll 1
  for (int to_go = fft.pass_count; to_go >= -fft.pass_count; to_go--) {
    if (to_go == 0) each_run(fft, multiply);
    else run_pass(fft, fft.pass_count - abs(to_go), to_go < 0);
    __syncthreads();
  }
#endif
}
