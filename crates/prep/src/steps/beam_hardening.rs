//! Beam hardening: a polynomial that makes the line integrals of one material proportional to its thickness.
#![allow(unsafe_code, reason = "launches a kernel of cuda/integrals.cu")]

use rayon::prelude::*;
use sinoray_core::Result;
use sinoray_device::{Device, DeviceSlice, Function, Launch, Stream, args, embed_ptx};

use super::{CudaStep, Domain, Phase, Step, StepImpl, within};
use crate::outcome::Clock;

/// As in `cuda/integrals.cu`.
const THREADS: usize = 256;

impl Step {
    /// Corrects beam hardening: each line integral `p` becomes `p + square·p² + cube·p³`.
    pub fn beam_hardening(square: f64, cube: f64) -> Result<Self> {
        let square = within("the factor of the square", square, -100.0..=100.0)? as f32;
        let cube = within("the factor of the cube", cube, -100.0..=100.0)? as f32;
        Ok(Self::new(Polynomial { square, cube }))
    }
}

#[derive(Clone, Copy, Debug)]
struct Polynomial {
    square: f32,
    cube: f32,
}

impl StepImpl for Polynomial {
    fn name(&self) -> &'static str {
        "the correction of beam hardening"
    }

    fn phase(&self) -> Phase {
        Phase::Linearisation
    }

    fn clock(&self) -> Clock {
        Clock::Normalise
    }

    fn needed_domain(&self) -> Option<Domain> {
        Some(Domain::Attenuation)
    }

    fn is_per_sinogram(&self) -> bool {
        true
    }

    fn margin(&self) -> usize {
        0
    }

    fn pixels_averaged(&self) -> f32 {
        1.0
    }

    fn host_bytes(&self, _: [usize; 3]) -> usize {
        0
    }

    fn on_cpu(&self, data: &mut [f32], [_, _, columns]: [usize; 3], _: Domain) -> Result<()> {
        data.par_chunks_mut(columns).for_each(|row| {
            for p in row {
                *p += *p * *p * (self.square + *p * self.cube);
            }
        });
        Ok(())
    }

    fn gpu_bytes(&self, _: [usize; 3]) -> usize {
        0
    }

    fn on_gpu(&self, device: Device, _: [usize; 3]) -> Result<Box<dyn CudaStep>> {
        let linearise = Function::load(device, embed_ptx!("integrals"), c"linearise", 0)?;
        Ok(Box::new(CudaPolynomial { polynomial: *self, linearise }))
    }
}

struct CudaPolynomial {
    polynomial: Polynomial,
    linearise: Function,
}

impl CudaStep for CudaPolynomial {
    fn enqueue(&mut self, stream: &Stream, data: DeviceSlice<'_, f32>, _: usize, _: Domain) -> Result<()> {
        let Polynomial { square, cube } = self.polynomial;
        let launch = Launch { grid: [data.len().div_ceil(THREADS), 1, 1], threads: THREADS };
        // SAFETY: the arguments follow `linearise`, which stays within so many values.
        unsafe {
            stream.launch(self.linearise, launch, args![data.address(), data.len() as i64, square, cube])
        }
    }
}
