// What Hopper's kernels for parallel rays and for fans share: the weights as sparse operands, and the order of blocks.
#pragma once
#include <cuda_fp16.h>

#include "backproject.cuh"
#include "hopper_ptx.cuh"

// Blocks that run together find each other's bins in L2 only while they are at nearly the same view. So they
// start in waves, each when the last is nearly done. A block waits only for ones that have started, so none
// can wait for ever. With 128 slices the card is at its power limit, and the saved traffic becomes speed.
constexpr bool IN_WAVES = SLICES == 128;
constexpr int NEARLY_DONE = 128;  // views from the end

struct Waves {
  unsigned* counts;  // the blocks that have started, and those that are nearly done; both begin at 0
  unsigned blocks;   // in a wave

  __device__ void wait_for_turn() const {
    const unsigned earlier = atomicAdd(counts, 1) / blocks * blocks;
    while (*static_cast<volatile unsigned*>(counts + 1) < earlier) __nanosleep(200);
  }
  __device__ void let_next_start() const { atomicAdd(counts + 1, 1); }
};

// One pixel's weights in one view, as far as they fall on this thread's four bins of each product.
struct Taps {
  uint32_t low, high;  // for bins 0 to 7, and 8 to 15
  uint32_t bin;        // its two lowest bits are those of the lower bin

  // `magic` is 2^23 + 16 less the thread's first bin, so adding it leaves the bin in the low bits.
  __device__ Taps(float landing, float magic, float weight = 1.f) {
    const float floored = __fadd_rd(landing, magic), fraction = landing - (floored - magic);
    const __half2 pair = __floats2half2_rn(weight - weight * fraction, weight * fraction);
    const uint32_t weights = *reinterpret_cast<const uint32_t*>(&pair);
    bin = __float_as_uint(floored);
    // Moves bits 3 and 2 of the bin, then of the next bin, to the sign bits of the four bytes.
    constexpr uint32_t SPREAD = 1 << 4 | 1 << 13 | 1 << 20 | 1 << 29;
    const uint32_t signs = bin * SPREAD + ((1u << 20 | 1u << 29) - 0x4B000000u * SPREAD);
    const uint32_t upper = permute_bytes(signs, 0, 0xAA88), elsewhere = permute_bytes(signs, 0, 0xBB99);
    // These are weights & ~elsewhere & ~upper, and the same with upper. The compiler would spend three steps.
    asm("lop3.b32 %0, %1, %2, %3, 0x10;" : "=r"(low) : "r"(weights), "r"(elsewhere), "r"(upper));
    asm("lop3.b32 %0, %1, %2, %3, 0x20;" : "=r"(high) : "r"(weights), "r"(elsewhere), "r"(upper));
  }
};

struct Operands {
  uint4 low, high;
  uint32_t positions, descriptor;
};

// From a thread's upper and lower pixel in its first view, and the same in its second.
__device__ inline Operands operands_of(Taps a, Taps b, Taps c, Taps d, uint32_t descriptor, bool second_view) {
  // A weight's place in its run of four bins depends only on the bin modulo 4, so one byte
  // describes all 16 bins of a view. Lanes 0 and 1 of each four supply views 0, 1 and 2, 3.
  const uint32_t own = (second_view ? permute_bytes(c.bin, d.bin, 0x40) : permute_bytes(a.bin, b.bin, 0x40)) & 0x0303;
  const uint32_t positions = permute_bytes(0x33EE9944, 0, own + 16 * __shfl_xor_sync(~0u, own, 2));
  Operands ready = {make_uint4(a.low, b.low, c.low, d.low), make_uint4(a.high, b.high, c.high, d.high), positions, descriptor};
  // Work that sank past the fence would make the assembler serialise the products.
  asm volatile("" : "+r"(ready.low.x), "+r"(ready.low.y), "+r"(ready.low.z), "+r"(ready.low.w), "+r"(ready.high.x),
                    "+r"(ready.high.y), "+r"(ready.high.z), "+r"(ready.high.w), "+r"(ready.positions));
  return ready;
}
