// A copy between two pitches. The driver's own may refuse pitches that it has not chosen itself.
#include <cstdint>

// As in crates/device/src/runs.rs.
constexpr int THREADS = 256, BYTES_PER_THREAD = 16;

// Grid: (pieces of a run * runs).
extern "C" __global__ void __launch_bounds__(THREADS)
copy_runs(const uint8_t* __restrict__ from, int64_t from_pitch, uint8_t* __restrict__ to, int64_t to_pitch, int64_t bytes, int pieces) {
  const int64_t run = blockIdx.x / pieces, start = (int64_t(blockIdx.x % pieces) * THREADS + threadIdx.x) * BYTES_PER_THREAD;
  from += run * from_pitch + start;
  to += run * to_pitch + start;
  const bool is_aligned = (reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % sizeof(uint4) == 0;
  if (is_aligned && start + BYTES_PER_THREAD <= bytes) {
    *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
    return;
  }
  for (int i = 0; i < BYTES_PER_THREAD && start + i < bytes; i++) to[i] = from[i];
}
