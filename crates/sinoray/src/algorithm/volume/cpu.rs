use sinoray_core::repair::{BadSamples, Rows};
use sinoray_volume::{CpuSpread, WeightedRows, Weighting};

use super::Planes;
use crate::algorithm::filter_stage::CpuFilterStage;
use crate::engine::{CpuBatch, CpuWorker, Gathered, stack_in};
use crate::report::timed;
use crate::stream::Gathering;
use crate::{NonFinite, Report, Result};

/// Long runs of voxels along z share the work of finding where they land.
const BEST_BATCH: usize = 64;

pub(super) struct Worker {
    pub planes: Planes,
    pub weightings: Option<Vec<Weighting>>,
    /// Without one, inputs are only converted.
    pub filter: Option<CpuFilterStage>,
    pub spread: Box<dyn CpuSpread>,
}

impl Worker {
    fn take_in(
        &self,
        input: &dyn Rows,
        gathered: &Gathered<'_>,
        ring: &mut [f32],
        report: &mut Report,
    ) -> Result<()> {
        for (inputs, place) in self.planes.pieces(gathered) {
            let taken = inputs.start - gathered.inputs.start..inputs.end - gathered.inputs.start;
            let rows = WeightedRows {
                rows: input,
                taken,
                weightings: self.weightings.as_deref(),
                first_row: inputs.start,
            };
            let into = &mut ring[place];
            match &self.filter {
                Some(filter) => filter.run_rows(
                    &rows,
                    inputs.start,
                    stack_in(into, inputs.len(), self.planes.0),
                    report,
                )?,
                None => self.convert(&rows, into).map_err(|error| error.in_batch_at(inputs.start))?,
            }
            if let Some(spool) = gathered.spool {
                spool.write(&self.planes.whole(inputs), 0, into)?;
            }
        }
        Ok(())
    }

    fn convert(&self, rows: &dyn Rows, into: &mut [f32]) -> Result<()> {
        let [lines, columns] = self.planes.0;
        let read = |(index, line): (usize, &mut [f32])| rows.read_row(index / lines, index % lines, line);
        let bad_samples =
            into.chunks_mut(columns).enumerate().map(read).fold(BadSamples::default(), BadSamples::merge);
        bad_samples.into_result(NonFinite::Refuse).map(drop)
    }
}

impl CpuWorker for Worker {
    fn best_batch(&self) -> usize {
        BEST_BATCH
    }

    /// The views take less than one row of each input.
    fn table_bytes(&self) -> usize {
        0
    }

    fn scratch_floats(&self, _: usize) -> usize {
        0
    }

    fn gathering_floats(&self, gathering: &Gathering) -> usize {
        self.planes.ring_floats(gathering) + self.spread.scratch_floats(gathering.slots, gathering.lines)
    }

    fn thread_bytes(&self, slices: usize) -> usize {
        self.spread.thread_bytes(slices)
    }

    fn run<'a>(&self, batch: CpuBatch<'a>, scratch: &mut [f32], report: &mut Report) -> Result<&'a [f32]> {
        let gathered = batch.gathered.clone().expect("the algorithm has a reach");
        let (memory, scratch) = scratch.split_at_mut(self.planes.ring_floats(&gathered.gathering));
        if !gathered.inputs.is_empty() {
            self.take_in(&*batch.input(), &gathered, memory, report)?;
        }
        if gathered.outputs.is_empty() {
            return Ok(&[]);
        }
        let cancel = batch.cancel;
        timed(&mut report.stages.backproject, || {
            batch.write(|mut outputs| {
                for (ring, parts) in self.planes.rings(&gathered) {
                    for (parts, start) in parts {
                        let spool = gathered.spool.expect("only a spooled ring has parts");
                        spool.read(&parts, 0, &mut memory[start..start + parts.floats()])?;
                    }
                    let data = &memory[..ring.floats()];
                    self.spread.add(
                        &ring.with(data),
                        gathered.outputs.clone(),
                        outputs.view_mut(),
                        scratch,
                        cancel,
                    )?;
                }
                Ok(())
            })
        })
    }
}
