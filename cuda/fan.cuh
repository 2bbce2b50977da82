// Where the pixels of a slice land in a fan.
#pragma once
#include "backproject.cuh"
#include "reciprocal.cuh"

// FanRayArg of crates/backproject/src/cuda/fan.rs.
struct alignas(16) FanRay {
  float cos, sin;
  float axis;  // its bin
  int row;     // the view's row of the sinogram; -1 pads a group of views and reads as zeros
};

// A pixel lands `offset` bins past the axis, and counts by the square of its magnification.
struct Landing {
  float offset, magnification;

  __device__ float weight() const { return magnification * magnification; }
};

struct Fan {
  float2 corner;   // where pixel (0, 0) lies from the axis
  float nearness;  // one over the source's distance

  __device__ float2 place(int x, int y) const { return {corner.x + x, corner.y + y}; }
  __device__ Landing landing(float cos, float sin, float2 place) const {
    const float magnification = reciprocal(fmaf(-nearness, fmaf(place.x, sin, place.y * cos), 1.f));
    return {fmaf(place.x, cos, -place.y * sin) * magnification, magnification};
  }
};

// More than rounding can move a landing, in bins.
constexpr float SLACK = 0.03f;
