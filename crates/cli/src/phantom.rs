use std::path::PathBuf;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde_json::json;
use sinoray::files::{Beam, Length, Options, PixelSize, Simulation, Watcher};
use sinoray::{Error, Result};

use crate::Answer;

#[derive(Args)]
#[command(allow_negative_numbers = true)]
struct Phantom {
    /// x.h5 or a folder x/ for raw counts with flats and darks; x.npy or x.tif for sinograms of line integrals
    #[arg(short, long)]
    output: PathBuf,
    /// The number of views
    #[arg(long, value_name = "N", default_value_t = 360)]
    views: usize,
    /// Detector columns
    #[arg(long, value_name = "N", default_value_t = 256)]
    width: usize,
    /// Detector rows
    #[arg(long, value_name = "N", default_value_t = 1)]
    rows: usize,
    /// The arc, from 0 [default: 180, or 360 with --half-tomo, --beam or --lamino]
    #[arg(long, value_name = "DEG")]
    range: Option<f64>,
    /// Put the last view at the end of the arc
    #[arg(long)]
    endpoint: bool,
    /// The column of the rotation axis [default: the middle]
    #[arg(long, value_name = "X")]
    center: Option<f64>,
    /// Make the object as wide as a 360° scan with the axis near one edge sees
    #[arg(long, requires = "center")]
    half_tomo: bool,
    /// Add the noise of this many counts in the open beam, up to 50000
    #[arg(long, value_name = "N")]
    photons: Option<f64>,
    /// The share of pixels with a wrong gain, which gives rings, such as 0.05
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    stripes: f64,
    /// The share of samples that are bright spots, such as 0.001
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    spots: f64,
    /// The cylinder's width as a share of the field of view; above 1 it leaves the field
    #[arg(long, value_name = "SHARE", default_value_t = 0.9)]
    fill: f64,
    /// The cylinder's line integral across its middle
    #[arg(long, value_name = "P", default_value_t = 2.0)]
    attenuation: f64,
    /// Lean the axis
    #[arg(long, value_name = "DEG", default_value_t = 0.0)]
    tilt: f64,
    /// Shift each view at random by up to so many pixels
    #[arg(long, value_name = "ACROSS[,DOWN]", value_parser = two_ways)]
    jitter: Option<[f64; 2]>,
    /// Move the image steadily by so many pixels over the scan
    #[arg(long, value_name = "ACROSS[,DOWN]", value_parser = two_ways, allow_hyphen_values = true)]
    drift: Option<[f64; 2]>,
    /// Also write the true shifts, as recon's --shifts takes them
    #[arg(long, value_name = "FILE")]
    save_shifts: Option<PathBuf>,
    /// How the rays spread [default: fan with --source-distance, and otherwise parallel]
    #[arg(long, value_name = "parallel|fan|cone")]
    beam: Option<Beam>,
    /// From the source to the axis, in pixels, or with a unit and --pixel-size
    #[arg(long, value_name = "LENGTH")]
    source_distance: Option<String>,
    /// The pixel at the axis, such as 20um. It serves only to convert --source-distance
    #[arg(long, value_name = "LENGTH", requires = "source_distance")]
    pixel_size: Option<String>,
    /// The row that the central ray meets [default: the middle]
    #[arg(long, value_name = "Y")]
    center_row: Option<f64>,
    /// Incline the beam, and simulate a plate with grains
    #[arg(long, value_name = "DEG")]
    lamino: Option<f64>,
    /// Take these views without beam
    #[arg(long, value_name = "I,J", value_delimiter = ',')]
    bad_views: Vec<usize>,
    /// The share of the beam that is lost by the last view, such as 0.2
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    decay: f64,
    /// The count at which the detector saturates, such as 4095
    #[arg(long, value_name = "N")]
    full_scale: Option<u16>,
    /// Store the angles of this arc, in place of the true ones
    #[arg(long, value_name = "DEG")]
    stated_range: Option<f64>,
    /// Chooses the noise, the stripes, the spots and the jitter
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Replace an existing file
    #[arg(long)]
    overwrite: bool,
}

fn two_ways(text: &str) -> Result<[f64; 2], std::num::ParseFloatError> {
    let (across, down) = text.split_once(',').unwrap_or((text, "0"));
    Ok([across.trim().parse()?, down.trim().parse()?])
}

fn source_in_pixels(phantom: &Phantom) -> Result<Option<f64>> {
    let text = match (phantom.beam, &phantom.source_distance) {
        (None | Some(Beam::Parallel), None) => return Ok(None),
        (Some(_), None) => return Err(Error::usage("source_distance", "a fan or a cone needs it")),
        (Some(Beam::Parallel), Some(_)) => {
            return Err(Error::usage("source_distance", "it needs `beam=cone`, or fan"));
        }
        (_, Some(text)) => text,
    };
    if let Ok(pixels) = text.parse() {
        return Ok(Some(pixels));
    }
    let mut options = Options::default();
    options.set("source_distance", text)?;
    options.set("pixel_size", phantom.pixel_size.as_deref().unwrap_or("none"))?;
    match (options.source_distance, options.pixel_size) {
        (Some(Length::Pixels(pixels)), _) => Ok(Some(pixels)),
        (Some(Length::Centimetres(length)), Some(PixelSize::Centimetres(pixel))) => Ok(Some(length / pixel)),
        _ => Err(Error::usage("pixel_size", "`source_distance` needs it, unless that is in pixels")),
    }
}

pub fn command() -> Command {
    Phantom::augment_args(Command::new("phantom"))
        .about("Write a simulated scan of beads in a cylinder or a plate, from exact line integrals")
}

pub fn run(matches: &ArgMatches, watcher: &mut Watcher<'_>) -> Result<Answer> {
    let phantom = Phantom::from_arg_matches(matches).map_err(Error::external)?;
    let Phantom { views, width, rows, endpoint, half_tomo, .. } = phantom;
    let spreads = phantom.beam.is_some_and(|beam| beam != Beam::Parallel);
    let mut scan = Simulation::new(views, width, rows);
    scan.range =
        phantom.range.unwrap_or(if half_tomo || phantom.lamino.is_some() || spreads { 360.0 } else { 180.0 });
    scan.endpoint = endpoint;
    scan.center = phantom.center;
    scan.half_tomo = half_tomo;
    scan.photons = phantom.photons;
    scan.stripes = phantom.stripes;
    scan.spots = phantom.spots;
    scan.seed = phantom.seed;
    scan.fill = phantom.fill;
    scan.attenuation = phantom.attenuation;
    scan.flaws.tilt = phantom.tilt;
    scan.flaws.jitter = phantom.jitter.unwrap_or_default();
    scan.flaws.drift = phantom.drift.unwrap_or_default();
    scan.flaws.source_distance = source_in_pixels(&phantom)?;
    scan.cone = phantom.beam == Some(Beam::Cone);
    scan.lamino = phantom.lamino;
    scan.center_row = phantom.center_row;
    scan.flaws.bad_views = phantom.bad_views;
    scan.flaws.decay = phantom.decay;
    scan.flaws.full_scale = phantom.full_scale;
    scan.flaws.stated_range = phantom.stated_range;
    if let Some(path) = &phantom.save_shifts {
        scan.write_shifts(path, phantom.overwrite)?;
    }
    scan.write(&phantom.output, phantom.overwrite, watcher)?;

    let output = phantom.output.display().to_string();
    let range = scan.range;
    let center = scan.axis();
    let density = scan.density();
    let body = if scan.lamino.is_some() { "plate" } else { "cylinder" };
    let beam = match (phantom.beam.filter(|_| spreads).zip(scan.flaws.source_distance), scan.lamino) {
        (Some((beam, distance)), _) => format!("; it needs --beam {beam} --source-distance {distance}px"),
        (_, Some(degrees)) => format!("; it needs --lamino {degrees}"),
        _ => String::new(),
    };
    Ok(Answer {
        text: format!(
            "{output}: {views} views over {range}° × {rows} rows × {width} columns, center {center}, {body} of {density:.5} per pixel{beam}"
        ),
        json: json!({ "output": output, "shape": [views, rows, width], "range": range, "endpoint": endpoint, "center": center, "density": density }),
    })
}
