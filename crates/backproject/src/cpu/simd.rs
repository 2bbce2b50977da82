//! The few operations on 16 lanes that the shared parts of the kernels need.
//!
//! Plain loops will not do: with AVX-512 the compiler vectorises the loop around them, with gathers, and the
//! kernel takes four times as long.

use bytemuck::Pod;

pub const LANES: usize = 16;
pub type Lanes = [f32; LANES];

/// An instruction set. A value of such a type exists only if the processor has it.
pub trait Simd: Copy {
    /// 16 lanes of `f32`, or of `i32` for the operations that take an `i32` and for `high_halves`.
    type Vector: Pod;

    fn add(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;

    fn sub(self, left: Self::Vector, right: Self::Vector) -> Self::Vector;

    fn mul(self, values: Self::Vector, factor: f32) -> Self::Vector;

    fn mul_add(self, values: Self::Vector, factor: f32, addends: Self::Vector) -> Self::Vector;

    fn add_integer(self, values: Self::Vector, addend: i32) -> Self::Vector;

    fn mask(self, values: Self::Vector, mask: i32) -> Self::Vector;

    /// Shifts each lane right by 16 bits.
    fn high_halves(self, values: Self::Vector) -> Self::Vector;

    /// Asks for a value's cache line to be brought to L2.
    fn prefetch(self, _value: &f32) {}
}
