//! Cone beams and laminography, in both directions. Inputs are filtered or only converted as they arrive, and kept
//! in a ring, from which the kernels of `sinoray-volume` make the outputs.

mod cpu;
mod cuda;

use std::ops::Range;

use sinoray_device::Device;
use sinoray_volume::{
    CpuBackprojection, CpuRayProjection, CudaBackprojection, CudaRayProjection, Rays, Ring, Weighting,
};

use super::Settings;
use super::filter_stage::{CpuFilterStage, FilterSize, GpuFilterStage};
use crate::engine::{Algorithm, CpuWorker, Gathered, GpuWorker, Parts, Shapes, TableNeeds};
use crate::stream::{Gathering, Reach};
use crate::{Error, Geometry, Precision, Result, VolumeGeometry};

/// The most inputs that are filtered together.
const PIECE: usize = 16;

/// Feldkamp, Davis and Kress's method (J. Opt. Soc. Am. A 1, 1984), or its like for inclined parallel rays.
pub(crate) struct BackprojectVolume<'a> {
    geometry: &'a VolumeGeometry,
    settings: &'a Settings,
    routine: &'static str,
}

impl<'a> BackprojectVolume<'a> {
    pub fn new(geometry: &'a VolumeGeometry, settings: &'a Settings) -> Result<Self> {
        if let Some(kernel) = settings.kernel {
            let reason = "it makes single slices, and a cone or laminography has kernels of its own".into();
            return Err(Error::KernelUnavailable { kernel: kernel.name(), reason });
        }
        Ok(Self { geometry, settings, routine: "cpu-volume" })
    }

    fn planes(&self) -> Planes {
        Planes(FilterSize::of(self.geometry.plane()).shape)
    }
}

impl Algorithm for BackprojectVolume<'_> {
    fn shapes(&self) -> Shapes {
        let plane = self.geometry.plane();
        Shapes { input: plane.sinogram_shape(), output: plane.slice_shape() }
    }

    fn routine(&self) -> &'static str {
        self.routine
    }

    fn reach(&self) -> Option<Reach> {
        Some(Reach::of_slices(self.geometry))
    }

    fn has_costly_tables(&self) -> bool {
        false
    }

    fn table_needs(&self) -> TableNeeds {
        TableNeeds::default()
    }

    fn on_cpu(&mut self) -> Result<Box<dyn CpuWorker>> {
        Ok(Box::new(cpu::Worker {
            planes: self.planes(),
            weightings: Weighting::of(self.geometry),
            filter: Some(CpuFilterStage::new(self.geometry.plane(), self.settings)?),
            spread: Box::new(CpuBackprojection::new(self.geometry)),
        }))
    }

    fn on_gpu(&mut self, device: Device) -> Result<Box<dyn GpuWorker>> {
        let spread =
            CudaBackprojection::new(device, self.geometry, self.settings.precision == Precision::F32)?;
        self.routine = spread.kernel_name();
        let filter = GpuFilterStage::new(device, self.geometry.plane(), self.settings)?;
        let weightings = Weighting::of(self.geometry);
        let worker =
            cuda::Worker::new(device, self.shapes(), weightings.as_deref(), Some(filter), Box::new(spread))?;
        Ok(Box::new(worker))
    }
}

impl Reach {
    /// The detector rows of each slice.
    pub fn of_slices(geometry: &VolumeGeometry) -> Self {
        Self::Table { inputs: geometry.scan_shape()[0], needs: geometry.rows_of_slices().into() }
    }
}

/// Projection of a volume, or of a stack of fans.
pub(crate) struct ProjectRays {
    rays: Rays,
    reach: Reach,
    shapes: Shapes,
}

impl ProjectRays {
    pub fn of_volume(geometry: &VolumeGeometry) -> Self {
        let reach =
            Reach::Table { inputs: geometry.volume_shape()[0], needs: geometry.slices_of_rows().into() };
        Self::new(Rays::of_volume(geometry), reach, geometry.plane())
    }

    /// `None` for parallel rays.
    pub fn of_fans(geometry: &Geometry) -> Result<Option<Self>> {
        Ok(Rays::of_fans(geometry)?.map(|rays| Self::new(rays, Reach::Own, geometry)))
    }

    fn new(rays: Rays, reach: Reach, plane: &Geometry) -> Self {
        Self { rays, reach, shapes: Shapes { input: plane.slice_shape(), output: plane.sinogram_shape() } }
    }
}

impl Algorithm for ProjectRays {
    fn shapes(&self) -> Shapes {
        self.shapes
    }

    fn routine(&self) -> &'static str {
        "rays"
    }

    fn reach(&self) -> Option<Reach> {
        Some(self.reach.clone())
    }

    fn has_costly_tables(&self) -> bool {
        false
    }

    fn table_needs(&self) -> TableNeeds {
        TableNeeds::default()
    }

    fn on_cpu(&mut self) -> Result<Box<dyn CpuWorker>> {
        let spread = Box::new(CpuRayProjection(self.rays.clone()));
        Ok(Box::new(cpu::Worker {
            planes: Planes(self.shapes.input),
            weightings: None,
            filter: None,
            spread,
        }))
    }

    fn on_gpu(&mut self, device: Device) -> Result<Box<dyn GpuWorker>> {
        let spread = Box::new(CudaRayProjection::new(device, &self.rays)?);
        Ok(Box::new(cuda::Worker::new(device, self.shapes, None, None, spread)?))
    }
}

/// Parts of a file, with where they begin in the ring's memory.
type PlacedParts = (Parts, usize);

/// The lines and columns of an input as the ring keeps it.
#[derive(Clone, Copy)]
struct Planes([usize; 2]);

impl Planes {
    fn floats(self) -> usize {
        self.0[0] * self.0[1]
    }

    /// The ring, or for one in a file, what goes to it or comes from it at a time.
    fn ring_floats(self, gathering: &Gathering) -> usize {
        if gathering.is_spooled {
            (gathering.intake.min(PIECE) * self.floats()).max(gathering.slots * gathering.lines * self.0[1])
        } else {
            gathering.slots * self.floats()
        }
    }

    /// Cuts a batch's inputs into pieces, each with its place in the ring's memory.
    fn pieces(self, gathered: &Gathered<'_>) -> Vec<(Range<usize>, Range<usize>)> {
        let Gathering { slots, is_spooled, .. } = gathered.gathering;
        let mut pieces = Vec::new();
        let mut first = gathered.inputs.start;
        while first < gathered.inputs.end {
            let slot = if is_spooled { 0 } else { first % slots };
            let count = PIECE.min(gathered.inputs.end - first).min(slots - slot);
            pieces.push((first..first + count, slot * self.floats()..(slot + count) * self.floats()));
            first += count;
        }
        pieces
    }

    fn whole(self, inputs: Range<usize>) -> Parts {
        Parts { inputs, input_floats: self.floats(), part: 0..self.floats() }
    }

    /// The rings that a batch's outputs are made of, one after another and as yet without their data. Those of a
    /// file each come with the parts to be read into them.
    fn rings(self, gathered: &Gathered<'_>) -> Vec<(Ring<()>, Vec<PlacedParts>)> {
        let [all_lines, columns] = self.0;
        let Gathering { slots, lines, is_spooled, .. } = gathered.gathering;
        let needed = &gathered.needed;
        let ring = |lines: Range<usize>| Ring { data: (), slots, planes: needed.clone(), lines, columns };
        if !is_spooled {
            return vec![(ring(0..all_lines), Vec::new())];
        }
        let wrap = needed.end.min((needed.start + 1).next_multiple_of(slots));
        let of_lines = |first: usize| {
            let lines = first..all_lines.min(first + lines);
            let placed = |inputs: Range<usize>| {
                let start = inputs.start % slots * lines.len() * columns;
                (Parts { part: lines.start * columns..lines.end * columns, ..self.whole(inputs) }, start)
            };
            let parts = [needed.start..wrap, wrap..needed.end].map(placed).into();
            (ring(lines), parts)
        };
        (0..all_lines).step_by(lines).map(of_lines).collect()
    }
}
