//! The beam's geometry, from the options and from what the scan states.

use sinoray_core::limits::{
    MAX_INCLINATION, MAX_OFFSET, MAX_SLICE_SIDE, MAX_SOURCE_DISTANCE, check_count, within,
};
use sinoray_io::{Beam, Length, Metadata};

use super::{Record, ScanFacts, for_option};
use crate::options::{Lamino, Options, PixelSize};
use crate::{Error, Result};

/// Lengths that are given twice may differ by this share.
const AGREEMENT: f64 = 0.005;

/// Lengths are in unbinned pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rays {
    Parallel,
    Fan {
        source_distance: f64,
    },
    Cone {
        source_distance: f64,
        center_row: f64,
    },
    /// The depth counts the volume's own slices.
    Inclined {
        degrees: f64,
        center_row: f64,
        depth: Option<usize>,
    },
}

/// The lengths of a set-up, as far as they are known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lengths {
    /// An unbinned pixel as it is seen at the axis, even if values are wanted per pixel.
    pub pixel_cm: Option<f64>,
    /// From the source to the axis, if the rays spread.
    pub source_cm: Option<f64>,
    /// From the axis to the detector.
    pub beyond_cm: Option<f64>,
}

impl Options {
    fn beam_of(&self, metadata: &Metadata) -> Beam {
        self.beam.or(metadata.beam).unwrap_or(Beam::Parallel)
    }
}

impl Lengths {
    pub fn resolve(options: &Options, metadata: &Metadata) -> Result<Self> {
        let source = options.source_distance.or(metadata.source_distance);
        let stated_source_cm = match source {
            Some(Length::Centimetres(length)) => Some(length),
            _ => None,
        };
        let detector = options.detector_distance.or(metadata.detector_distance_cm);
        if let Some((source, detector)) =
            stated_source_cm.zip(detector).filter(|(source, detector)| detector < source)
        {
            let option =
                if options.detector_distance.is_some() { "detector_distance" } else { "source_distance" };
            let cause = format!(
                "the detector, {detector} cm from the source, would be nearer to it than the axis, at {source} cm"
            );
            return Err(Error::usage(option, cause));
        }
        let pitch = options.detector_pixel.or(metadata.detector_pixel_cm);
        let by_detector = stated_source_cm
            .zip(detector)
            .zip(pitch)
            .map(|((source, detector), pitch)| pitch * source / detector);
        let names_detector = options.detector_distance.is_some() || options.detector_pixel.is_some();
        let pixel_cm = match (options.pixel_size, by_detector) {
            (Some(PixelSize::Centimetres(given)), Some(derived))
                if options.detector_pixel.is_some() && (derived / given - 1.0).abs() > AGREEMENT =>
            {
                let cause = format!(
                    "the detector's pixel is {} µm at the axis; give only one of the two",
                    (1e4 * derived) as f32
                );
                return Err(Error::usage("pixel_size", cause));
            }
            (Some(PixelSize::Centimetres(given)), _) => Some(given),
            (_, None) if names_detector => {
                let missing = [("detector_distance", detector), ("detector_pixel", pitch)]
                    .into_iter()
                    .find(|(_, length)| length.is_none());
                let cause = "the pixel size follows from `source_distance` in a unit such as mm, `detector_distance` and \
                             `detector_pixel`, and this one is missing";
                return Err(Error::usage(missing.map_or("source_distance", |(option, _)| option), cause));
            }
            (_, Some(derived)) if names_detector || options.source_distance.is_some() => Some(derived),
            _ => metadata.pixel_size_cm,
        };
        let source_cm = match source {
            _ if options.beam_of(metadata) == Beam::Parallel => None,
            Some(Length::Pixels(pixels)) => pixel_cm.map(|pixel| pixels * pixel),
            _ => stated_source_cm,
        };
        let by_detector = source_cm
            .zip(detector)
            .map(|(source, detector)| detector - source)
            .filter(|&beyond| beyond > 0.0);
        Ok(Self { pixel_cm, source_cm, beyond_cm: options.distance.or(by_detector).or(metadata.distance_cm) })
    }

    /// The distance over which a parallel beam would show the same fringes, with the pixel at the axis (Fresnel's
    /// scaling theorem).
    pub fn effective_distance_cm(&self) -> Option<f64> {
        self.beyond_cm
            .map(|beyond| self.source_cm.map_or(beyond, |source| source * beyond / (source + beyond)))
    }
}

impl Rays {
    /// The options must be [settled](crate::estimates).
    pub fn resolve(options: &Options, facts: &ScanFacts, lengths: &Lengths) -> Result<Self> {
        let metadata = &facts.metadata;
        let middle_row = (facts.shape[0] - 1) as f64 / 2.0;
        let center_row = options.center_row.or(metadata.center_row).unwrap_or(middle_row);
        within("it", center_row, -MAX_OFFSET..=MAX_OFFSET).map_err(for_option("center_row"))?;
        let source_distance =
            || source_in_pixels(options.source_distance.or(metadata.source_distance), lengths);
        match (options.beam_of(metadata), options.lamino) {
            (Beam::Fan | Beam::Cone, Some(lamino)) if lamino != Lamino::Degrees(0.0) => Err(Error::usage(
                "lamino",
                "it takes parallel rays, and the scan states that its beam spreads; `beam=parallel` ignores that",
            )),
            (Beam::Fan, _) => Ok(Self::Fan { source_distance: source_distance()? }),
            (Beam::Cone, _) => Ok(Self::Cone { source_distance: source_distance()?, center_row }),
            // A beam that is said to be parallel can be compared with the same scan's cone.
            _ if options.source_distance.is_some() && options.beam.is_none() => {
                Err(Error::usage("source_distance", "it needs `beam=cone`, or fan"))
            }
            (_, Some(Lamino::Auto)) => Err(Error::usage("lamino", "auto needs a scan with its angles")),
            (_, Some(Lamino::Degrees(0.0))) if options.depth.is_none() && options.center_row.is_none() => {
                Ok(Self::Parallel)
            }
            (_, Some(Lamino::Degrees(degrees))) => {
                within("it", degrees, -MAX_INCLINATION..=MAX_INCLINATION).map_err(for_option("lamino"))?;
                check_count("slices", options.depth.unwrap_or(1), MAX_SLICE_SIDE)
                    .map_err(for_option("depth"))?;
                Ok(Self::Inclined { degrees, center_row, depth: options.depth })
            }
            _ if options.center_row.is_some() && options.beam.is_none() => {
                Err(Error::usage("center_row", "it needs `beam=cone` or `lamino`"))
            }
            _ => Ok(Self::Parallel),
        }
    }

    pub fn record(&self, record: &mut Record) {
        match *self {
            Self::Parallel => {}
            Self::Fan { source_distance } => {
                record.set("beam", Beam::Fan.name());
                record.set("source_distance_pixels", source_distance);
            }
            Self::Cone { source_distance, center_row } => {
                record.set("beam", Beam::Cone.name());
                record.set("source_distance_pixels", source_distance);
                record.set("center_row", center_row);
            }
            Self::Inclined { degrees, center_row, depth } => {
                record.set("lamino", degrees);
                record.set("center_row", center_row);
                record.set("depth", depth);
            }
        }
    }

    /// Whether a slice needs other rows than its own.
    pub fn make_a_volume(self) -> bool {
        matches!(self, Self::Cone { .. } | Self::Inclined { .. })
    }

    pub fn source_distance(self) -> Option<f64> {
        match self {
            Self::Fan { source_distance } | Self::Cone { source_distance, .. } => Some(source_distance),
            Self::Parallel | Self::Inclined { .. } => None,
        }
    }

    /// Whether opposite views are mirror images.
    pub fn are_level_and_parallel(self) -> bool {
        matches!(self, Self::Parallel | Self::Inclined { degrees: 0.0, .. })
    }

    /// Refuses options that only level, parallel rays take.
    pub fn check(self, options: &Options, half_tomo: bool) -> Result<()> {
        let what = match self {
            Self::Parallel => return Ok(()),
            Self::Fan { .. } => "a fan beam",
            Self::Cone { .. } => "a cone beam",
            Self::Inclined { .. } => "laminography",
        };
        if let Some(method) =
            options.method.filter(|method| !matches!(method, crate::Method::Fbp | crate::Method::Auto))
        {
            return Err(Error::usage(
                "method",
                format!("{method} takes only parallel rays, and {what} needs fbp"),
            ));
        }
        if options.compat == Some(crate::Compat::Nabu) {
            return Err(Error::usage(
                "compat",
                format!("nabu's Backprojector takes only parallel rays, and this is {what}"),
            ));
        }
        if options.kernel.is_some() && self.make_a_volume() {
            return Err(Error::usage(
                "kernel",
                format!("{what} has kernels of its own; `precision=f32` takes the exact one"),
            ));
        }
        if half_tomo && self.source_distance().is_none() && !self.are_level_and_parallel() {
            return Err(Error::usage(
                "half_tomo",
                "opposite views differ in laminography, so they cannot complete each other",
            ));
        }
        Ok(())
    }
}

fn source_in_pixels(source: Option<Length>, lengths: &Lengths) -> Result<f64> {
    let pixels = match (source, lengths.pixel_cm) {
        (Some(Length::Pixels(pixels)), _) => pixels,
        (Some(Length::Centimetres(length)), Some(pixel)) => length / pixel,
        (None, _) => {
            let cause = "a fan or a cone needs it, and the scan does not give it; add it, as in `source_distance=80mm` or 4000px";
            return Err(Error::usage("source_distance", cause));
        }
        _ => {
            let cause = "`source_distance` needs it, or else `detector_distance` and `detector_pixel`; add it, as in \
                         `pixel_size=20um`";
            return Err(Error::usage("pixel_size", cause));
        }
    };
    within("it, in pixels,", pixels, 1.0..=MAX_SOURCE_DISTANCE).map_err(for_option("source_distance"))
}
