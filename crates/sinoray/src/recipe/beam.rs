use sinoray_core::limits::check_pixel_size;

use super::{Lengths, Rays, Record, ScanFacts, for_option};
use crate::options::{Center, Options, PixelSize};
use crate::{Compat, Result};

/// How the rays pass from the sample to the detector.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BeamRecipe {
    /// In unbinned pixels. A scan on disk without one has it found.
    pub center: Option<f64>,
    pub half_tomo: bool,
    /// The side of an unbinned pixel.
    pub pixel_size_cm: Option<f64>,
    pub compat: Compat,
    pub rays: Rays,
    /// What the rays, the pixel size and phase retrieval were worked out from.
    pub lengths: Lengths,
}

impl BeamRecipe {
    pub fn resolve(options: &Options, facts: &ScanFacts) -> Result<Self> {
        let lengths = Lengths::resolve(options, &facts.metadata)?;
        let pixel_size_cm = lengths.pixel_cm.filter(|_| options.pixel_size != Some(PixelSize::None));
        if let Some(size) = pixel_size_cm {
            check_pixel_size(size).map_err(for_option("pixel_size"))?;
        }
        let half_tomo = options.half_tomo.unwrap_or(facts.metadata.half_tomo);
        let rays = Rays::resolve(options, facts, &lengths)?;
        rays.check(options, half_tomo)?;
        Ok(Self {
            center: match options.center {
                Some(Center::At(center)) => Some(center),
                Some(Center::Auto) | None => None,
            },
            half_tomo,
            pixel_size_cm,
            rays,
            lengths,
            compat: options.compat.unwrap_or_default(),
        })
    }

    /// The record has the centre that was used, whether it was given or found.
    pub fn record(&self, record: &mut Record, center: f64) {
        let Self { center: _, half_tomo, pixel_size_cm, compat, rays, lengths: _ } = self;
        rays.record(record);
        record.set("center", center);
        record.set("half_tomo", *half_tomo);
        record.set("pixel_size_cm", *pixel_size_cm);
        record.set("compat", compat.name());
    }
}
