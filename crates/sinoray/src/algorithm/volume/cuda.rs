use sinoray_device::{
    Device, DeviceSlice, DeviceStack, PeakScan, PinnedBuffer, Staged, StagedLayout, Stream,
};
use sinoray_volume::{CudaSpread, CudaWeighing, Footprint, Weighting};

use super::{PIECE, Planes};
use crate::algorithm::filter_stage::{FilterSize, GpuFilterStage};
use crate::engine::schedule::{Batch, Costs, JobSize, MAX_BATCH, Schedule};
use crate::engine::{Gathered, GpuBatch, GpuWorker, Shapes, Spool};
use crate::stream::Gathering;
use crate::{Cancel, NonFinite, Report, Result};

/// The longest run of voxels that a kernel takes.
const RUN: usize = 64;
const ALIGNMENT: usize = 256;

pub(super) struct Worker {
    costs: VolumeCosts,
    weighing: CudaWeighing,
    /// Without one, inputs are only converted.
    filter: Option<GpuFilterStage>,
    peak_scan: PeakScan,
    spread: Box<dyn CudaSpread>,
    /// For a ring in a file.
    staging: Option<PinnedBuffer<f32>>,
}

#[derive(Clone, Copy)]
struct VolumeCosts {
    planes: Planes,
    /// In one input, if it is weighted before it is filtered.
    weighted_floats: usize,
    filter: Option<FilterSize>,
    footprint: Footprint,
}

impl VolumeCosts {
    /// The scratch memory is the ring, and then room for weighted inputs or for the kernels, which take turns.
    fn ring_bytes(&self, gathering: &Gathering) -> usize {
        (4 * self.planes.ring_floats(gathering)).next_multiple_of(ALIGNMENT)
    }

    fn split<'a>(
        &self,
        scratch: DeviceSlice<'a, u8>,
        gathering: &Gathering,
    ) -> Result<(DeviceSlice<'a, f32>, DeviceSlice<'a, u8>)> {
        let bytes = self.ring_bytes(gathering);
        Ok((scratch.slice(0..bytes)?.cast()?, scratch.slice(bytes..scratch.len())?))
    }
}

impl Costs for VolumeCosts {
    fn table_bytes(&self) -> usize {
        let of_filter = self.filter.map_or(0, |filter| filter.table_bytes());
        of_filter + size_of::<Weighting>() * self.planes.0[0] + self.footprint.table_bytes + (4 << 10)
    }

    fn best_batch(&self, job: &JobSize<'_>) -> usize {
        // The last download overlaps nothing, so a short stream takes smaller batches.
        if job.streams() && job.slices <= 8 * MAX_BATCH { RUN } else { MAX_BATCH }
    }

    fn scratch_bytes(&self, _: &Batch) -> usize {
        0
    }

    fn gathering_bytes(&self, gathering: &Gathering) -> usize {
        let weighted_bytes = 4 * gathering.intake.min(PIECE) * self.weighted_floats;
        self.ring_bytes(gathering)
            + weighted_bytes.max(self.footprint.scratch_bytes(gathering.slots, gathering.lines))
    }

    fn work_bytes(&self, slices: usize, chunk_bytes: usize) -> usize {
        self.filter.map_or(0, |filter| filter.work_bytes(slices, chunk_bytes))
    }
}

impl Worker {
    pub fn new(
        device: Device,
        shapes: Shapes,
        weightings: Option<&[Weighting]>,
        filter: Option<GpuFilterStage>,
        spread: Box<dyn CudaSpread>,
    ) -> Result<Self> {
        let size = filter.as_ref().map(|filter| filter.size);
        let costs = VolumeCosts {
            planes: Planes(size.map_or(shapes.input, |size| size.shape)),
            weighted_floats: weightings.map_or(0, |_| shapes.input_floats()),
            filter: size,
            footprint: spread.footprint(),
        };
        let weighing = CudaWeighing::new(device, weightings)?;
        Ok(Self { costs, weighing, filter, peak_scan: PeakScan::new(device)?, spread, staging: None })
    }

    /// Makes a few inputs, of which the first has this number, what the ring keeps.
    fn prepare(
        &mut self,
        stream: &Stream,
        (mut input, first): (DeviceStack<'_>, usize),
        into: DeviceSlice<'_, f32>,
        spare: DeviceSlice<'_, u8>,
        report: &mut Report,
    ) -> Result<()> {
        let count = input.shape()[0];
        let Some(filter) = &mut self.filter else {
            self.peak_scan.enqueue(stream, input)?;
            self.weighing.enqueue(stream, input, first, into)?;
            let bad_samples = self.peak_scan.bad_samples(stream)?;
            return bad_samples
                .into_result(NonFinite::Refuse)
                .map(drop)
                .map_err(|error| error.in_batch_at(first));
        };
        if self.costs.weighted_floats > 0 {
            let weighted = spare.cast()?.slice(0..count * self.costs.weighted_floats)?;
            self.weighing.enqueue(stream, input, first, weighted)?;
            input = DeviceStack::new(weighted, input.shape())?;
        }
        let [views, columns] = self.costs.planes.0;
        let staged = Staged::new(into.cast()?, StagedLayout::Planar, [count, views, columns])?;
        filter.run(stream, (input, first), &staged, report, |_| {
            let Some(peaks) = self.spread.peaks() else { return Ok(()) };
            self.peak_scan.enqueue(stream, DeviceStack::new(into, staged.shape())?)?;
            stream.copy(self.peak_scan.peaks_of_batch()?, peaks.slice(first..first + count)?)
        })
    }

    /// Has `copy` move each piece of some memory through the staging buffer, given where the piece starts.
    fn staged(
        &mut self,
        spool: &Spool,
        memory: DeviceSlice<'_, f32>,
        copy: impl Fn(usize, DeviceSlice<'_, f32>, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let floats = (spool.staging_bytes / 4).max(1);
        self.staging.take_if(|staging| staging.len() != floats);
        let staging = match &mut self.staging {
            Some(staging) => staging,
            None => self.staging.insert(PinnedBuffer::zeros(memory.device(), floats)?),
        };
        for start in (0..memory.len()).step_by(floats) {
            let piece = memory.slice(start..memory.len().min(start + floats))?;
            copy(start, piece, &mut staging[..piece.len()])?;
        }
        Ok(())
    }
}

impl GpuWorker for Worker {
    fn costs(&self) -> Box<dyn Costs> {
        Box::new(self.costs)
    }

    fn has_room_for(&self, schedule: &Schedule) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.has_room_for(schedule))
    }

    fn reserve(&mut self, schedule: &Schedule) -> Result<()> {
        self.filter.as_mut().map_or(Ok(()), |filter| filter.reserve(schedule))
    }

    fn release(&mut self) {
        self.staging = None;
    }

    fn run(&mut self, stream: &Stream, batch: GpuBatch<'_>, report: &mut Report) -> Result<()> {
        let gathered = batch.gathered.expect("the algorithm has a reach");
        let (ring, spare) = self.costs.split(batch.scratch, &gathered.gathering)?;
        for (inputs, place) in self.costs.planes.pieces(&gathered) {
            let taken = inputs.start - gathered.inputs.start..inputs.end - gathered.inputs.start;
            let into = ring.slice(place)?;
            self.prepare(stream, (batch.input.slices(taken)?, inputs.start), into, spare, report)?;
            if let Some(spool) = gathered.spool {
                let parts = self.costs.planes.whole(inputs);
                self.staged(spool, into, |start, piece, staging| {
                    stream.download(piece, staging)?;
                    spool.write(&parts, start, staging)
                })?;
            }
        }
        Ok(())
    }

    fn emit(
        &mut self,
        stream: &Stream,
        gathered: &Gathered<'_>,
        (scratch, output): (DeviceSlice<'_, u8>, DeviceSlice<'_, f32>),
        cancel: &Cancel,
    ) -> Result<()> {
        let (memory, spare) = self.costs.split(scratch, &gathered.gathering)?;
        for (ring, parts) in self.costs.planes.rings(gathered) {
            cancel.check()?;
            for (parts, first) in parts {
                let spool = gathered.spool.expect("only a spooled ring has parts");
                self.staged(spool, memory.slice(first..first + parts.floats())?, |start, piece, staging| {
                    spool.read(&parts, start, staging)?;
                    stream.upload(staging, piece)
                })?;
            }
            let data = memory.slice(0..ring.floats())?;
            self.spread.enqueue(stream, &ring.with(data), gathered.outputs.clone(), output, spare)?;
        }
        stream.synchronize()
    }
}
