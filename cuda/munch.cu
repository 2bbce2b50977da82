// The linear map that every step of Münch's stripe removal is.
#include <cstdint>

constexpr int THREADS = 256;

struct Tap {
  uint32_t input;
  float weight;
};

// Maps the middle axis of [outer][inputs][inner] to `outputs`. `taps` is [tap][output].
extern "C" __global__ void __launch_bounds__(THREADS)
map_axis(const float* __restrict__ from, float* __restrict__ to, int64_t total, const Tap* __restrict__ taps, int count, int inputs,
         int outputs, int inner, int add) {
  const int64_t at = int64_t(blockIdx.x) * THREADS + threadIdx.x, line = at / inner;
  if (at >= total) return;
  const int64_t outer = line / outputs;
  const float* source = from + outer * inputs * inner + (at - line * inner);
  const Tap* tap = taps + (line - outer * outputs);
  float sum = 0.f;
  for (int k = 0; k < count; k++, tap += outputs) sum += tap->weight * source[int64_t(tap->input) * inner];
  to[at] = add ? to[at] + sum : sum;
}
