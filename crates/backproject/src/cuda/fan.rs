//! The views of a fan, and the launches of its kernels.

use bytemuck::{Pod, Zeroable};
use sinoray_core::{FanRay, Geometry, Result};
use sinoray_device::{Device, DeviceBuffer, Function, Launch, Staged, Stream, TensorMap, args};

use super::{TargetArg, WavesArg, rays};
use crate::Kernel;

/// The slices of a thread in `cuda/fan.cu`.
const TOGETHER: usize = 4;
/// The windows that `cuda/fan_hopper.cu` chooses among, in bins.
const WINDOWS: [usize; 8] = [20, 24, 28, 32, 36, 40, 44, 48];

/// `FanRay` of `cuda/fan.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FanRayArg {
    cos: f32,
    sin: f32,
    axis: f32,
    row: i32,
}

/// `Fan` of `cuda/fan.cuh`.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct FanArg {
    corner: [f32; 2],
    nearness: f32,
}

pub(super) struct CudaFan {
    fan: FanArg,
    rays: DeviceBuffer<FanRayArg>,
}

impl CudaFan {
    pub fn new(device: Device, geometry: &Geometry, distance: f64, rays: &[FanRay]) -> Result<Self> {
        let for_kernels = |(ray, row): (&FanRay, i32)| FanRayArg {
            cos: ray.cos as f32,
            sin: ray.sin as f32,
            axis: ray.axis as f32,
            row,
        };
        let mut rays: Vec<_> = rays.iter().zip(0..).map(for_kernels).collect();
        // Hopper's products take four views, and the more those differ, the more products they need.
        rays.sort_by(|a, b| a.sin.atan2(a.cos).total_cmp(&b.sin.atan2(b.cos)));
        rays.resize(rays.len().next_multiple_of(rays::GROUP), FanRayArg { row: -1, ..rays[rays.len() - 1] });
        let fan = FanArg { corner: geometry.corner().map(|at| at as f32), nearness: distance.recip() as f32 };
        Ok(Self { fan, rays: DeviceBuffer::from_host(device, &rays)? })
    }

    /// # Safety
    /// `function` and `launch` must be those of a variant of `kernel` that was chosen for this fan, `staged` must hold
    /// its rows in that variant's layout, and `target` must describe memory for their slices.
    pub unsafe fn enqueue(
        &self,
        stream: &Stream,
        kernel: Kernel,
        function: Function,
        launch: Launch,
        staged: &Staged<'_>,
        target: TargetArg,
    ) -> Result<()> {
        let [slices, views, columns] = staged.shape();
        let rows = staged.arg().data;
        for part in rays::launches(self.rays.as_slice().len()) {
            let rays = self.rays.as_slice().slice(part.clone())?.address();
            let count = part.len() as i32;
            let target = TargetArg { accumulate: i32::from(part.start > 0), ..target };
            // SAFETY: the arguments follow each kernel's source, and the caller vouches for the rest.
            unsafe {
                match kernel {
                    Kernel::TensorHopper => {
                        let mut maps = [TensorMap::windows(staged, WINDOWS[0])?; WINDOWS.len()];
                        for (map, window) in maps.iter_mut().zip(WINDOWS) {
                            *map = TensorMap::windows(staged, window)?;
                        }
                        let waves = WavesArg::enqueue_reset(stream, staged)?;
                        stream.launch(function, launch, args![maps, rays, count, self.fan, target, waves])?;
                    }
                    Kernel::Tensor => {
                        stream.launch(
                            function,
                            launch,
                            args![rows, columns as i32, rays, count, self.fan, target],
                        )?;
                    }
                    _ => stream.launch(
                        function,
                        Launch { grid: [launch.grid[0], slices.div_ceil(TOGETHER), 1], ..launch },
                        args![rows, views as i32, columns as i32, rays, count, self.fan, target],
                    )?,
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use sinoray_device::abi::{assert_element, assert_parameter, parameter_layout};

    use super::super::variant::FAN_VARIANTS;
    use super::*;

    #[test]
    fn a_ray_matches_the_cuda_source() {
        // A table starts aligned, and its elements have 16 bytes.
        let source = include_str!("../../../../cuda/fan.cuh").replace("alignas(16) ", "");
        let offsets = [
            ("sin", offset_of!(FanRayArg, sin)),
            ("axis", offset_of!(FanRayArg, axis)),
            ("row", offset_of!(FanRayArg, row)),
        ];
        assert_element::<FanRayArg>(&source, "FanRay", &offsets);
    }

    #[test]
    fn the_arguments_match_the_ptx_of_every_variant() {
        for variant in &FAN_VARIANTS {
            let index = match variant.kernel {
                Kernel::TensorHopper => 3,
                Kernel::Tensor => 4,
                _ => 5,
            };
            assert_parameter::<FanArg>(variant.ptx, &["backproject"], index);
            assert_parameter::<TargetArg>(variant.ptx, &["backproject"], index + 1);
            if variant.kernel == Kernel::TensorHopper {
                let maps = parameter_layout(variant.ptx, "backproject", 0);
                assert_eq!(maps.size(), WINDOWS.len() * size_of::<TensorMap>());
            }
        }
    }
}
