//! A scan on disk as estimates read it.

use sinoray_core::memory::{self, Bytes};
use sinoray_prep::projections::{Projections, Reader};

use super::references::normalising;
use super::setup::Setup;
use crate::estimates::Subject;
use crate::{Error, Noise, Result};

/// The noise of a coarse picture is measured on only these rows, since each is binned from many.
const COARSE_NOISE_ROWS: usize = 4;

impl Setup<'_> {
    /// That of the scan, if the method needs it.
    pub fn noise(&self) -> Result<Option<Noise>> {
        let max_rows = if self.open.coarseness > 1 { COARSE_NOISE_ROWS } else { Noise::ROWS };
        self.recipe.noise(self, max_rows)
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject {
            scan: self,
            values: self.recipe.input.values,
            angles: self.angles(),
            first_column: self.recipe.input.columns().start as f64,
            views: self.scan.stored_views(),
            rays: self.recipe.beam.rays,
            metadata: self.scan.metadata(),
            memory: self.memory / 2,
        }
    }
}

impl Projections for Setup<'_> {
    fn shape(&self) -> [usize; 3] {
        self.recipe.input.shape
    }

    fn reader(&self, rows: &[usize], bin: usize, views: &[usize]) -> Result<Reader<'_>> {
        let mut sinograms = self.scan.sinograms().clone();
        if sinograms.packs_views_together() && views.len() == self.shape()[1] {
            let fits = sinograms.bytes(rows.len()) <= self.memory / 4;
            let folder = (!fits).then(|| self.running.scratch.clone().unwrap_or_else(std::env::temp_dir));
            sinograms =
                sinograms.unpack(rows, folder.as_deref(), self.memory / 4, &self.cancel, &mut |_, _| {})?;
        }
        let correction = normalising(self, rows, None)?.bin(bin);
        let rows = rows.to_vec();
        Ok(Box::new(move |views| {
            self.cancel.check()?;
            let raw = sinograms.sample(&rows, views)?;
            let correction = correction.clone().for_views(views);
            let mut integrals = memory::zeros3(correction.output_shape(raw.dim().into(), 0)?)?;
            correction.apply(&raw, 0, &mut integrals)?;
            Ok(integrals)
        }))
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        // The rest is for what is being read.
        let needed = bytes + bytes / 3;
        if needed > self.memory {
            let cause = format!(
                "{} is too little: examining the scan needs about {}",
                Bytes(self.memory),
                Bytes(needed + needed / 8)
            );
            return Err(Error::usage("memory", cause));
        }
        Ok(())
    }
}
