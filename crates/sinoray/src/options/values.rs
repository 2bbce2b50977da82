//! The values of options, as text.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use sinoray_core::named_enum;
use sinoray_io::text::excerpt;
use sinoray_io::units::{centimetres, kilo_electronvolts, split_quantity};
use sinoray_io::{Length, Selection};

use super::Options;
use crate::Error;

/// What was expected, for a message.
pub(super) type Parsed<T> = Result<T, String>;

/// Where the rotation axis is.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Center {
    /// Find it.
    Auto,
    /// At this unbinned detector column.
    At(f64),
}

/// The lean of the axis in the detector's plane.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Tilt {
    /// Estimate it.
    Auto,
    /// As [`Alignment::tilt`](crate::Alignment::tilt) takes it.
    Degrees(f64),
}

/// The angle between the beam and the slices in laminography.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Lamino {
    /// Estimate it.
    Auto,
    /// As [`VolumeGeometry::laminography`](crate::VolumeGeometry::laminography) takes it.
    Degrees(f64),
}

/// How far the image of each view lies towards higher columns and rows, in unbinned pixels.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Shifts {
    /// Not at all.
    None,
    /// Estimate them.
    Auto,
    /// As far as those of the scan's stored translations say that describe the image.
    Stored,
    /// As a text file says, with a line for each view.
    File(PathBuf),
    /// For each of the scan's views, or for each that is used.
    Given(Arc<[[f64; 2]]>),
}

/// The value of an option that may be a file.
pub(super) trait MayBeFile {
    fn file_mut(&mut self) -> Option<&mut PathBuf>;
}

impl MayBeFile for PathBuf {
    fn file_mut(&mut self) -> Option<&mut PathBuf> {
        (self != Path::new("none")).then_some(self)
    }
}

impl MayBeFile for Shifts {
    fn file_mut(&mut self) -> Option<&mut PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

/// The side of an unbinned pixel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PixelSize {
    /// Ignore the file's, and give values per pixel.
    None,
    /// In centimetres.
    Centimetres(f64),
}

/// Which of the visible GPUs to use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gpus {
    /// These, by number.
    These(Vec<usize>),
    /// Every one.
    All,
}

/// Which part of a volume a process makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shard {
    /// As the environment of `sbatch --array`, `srun` or `mpirun` says.
    Auto,
    /// As given.
    Of {
        /// Its number, from 0.
        index: usize,
        /// How many there are.
        count: usize,
    },
}

/// The windows of views that a time series is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Series {
    /// The views in each.
    pub views: usize,
    /// The views from the start of one to the start of the next.
    pub step: usize,
}

/// A vertical plane of the volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Plane {
    /// Through this row of each slice.
    Xz(usize),
    /// Through this column.
    Yz(usize),
}

impl Display for Plane {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Xz(row) => write!(formatter, "xz={row}"),
            Self::Yz(column) => write!(formatter, "yz={column}"),
        }
    }
}

named_enum! {
    /// How stripes, which become rings, are removed.
    pub enum Rings as "the ring removal" {
        /// Not at all.
        None = "none",
        /// By [`Step::vo`](crate::Step::vo).
        Vo = "vo",
        /// By [`Step::munch`](crate::Step::munch).
        Munch = "munch" | "münch" | "muench",
        /// By [`Step::double_flat`](crate::Step::double_flat).
        DoubleFlat = "double-flat" | "double_flat",
    }
}

fn expected<T>(value: Option<T>, what: &str, text: &str) -> Parsed<T> {
    value.ok_or_else(|| format!("expected {what}, but it is {}", excerpt(text)))
}

pub(super) fn named<T: FromStr<Err = Error>>(text: &str) -> Parsed<T> {
    text.parse().map_err(|error| match error {
        Error::Invalid { expected, received, .. } => format!("expected {expected}, but it is {received}"),
        other => other.to_string(),
    })
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    let value = match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    };
    expected(value, "true or false", text)
}

pub(super) fn path(text: &str) -> Parsed<PathBuf> {
    expected((!text.is_empty()).then(|| text.into()), "a path", text)
}

pub(super) fn words(text: &str) -> Parsed<String> {
    Ok(text.into())
}

/// A decimal comma is accepted where it cannot be a thousands separator.
fn with_point(text: &str) -> Parsed<String> {
    let Some((whole, rest)) = text.trim().split_once(',') else { return Ok(text.trim().into()) };
    let digits = rest.chars().take_while(char::is_ascii_digit).count();
    let leading = whole.trim_start_matches(['-', '+']);
    if digits == 3 && (1..=3).contains(&leading.len()) && !leading.starts_with('0') {
        return Err(format!(
            "{} is ambiguous; write it with a decimal point, or with no comma",
            excerpt(text)
        ));
    }
    Ok(format!("{whole}.{rest}"))
}

pub(super) fn number(text: &str) -> Parsed<f64> {
    expected(with_point(text)?.parse().ok().filter(|value: &f64| value.is_finite()), "a number", text)
}

pub(super) fn any_float(text: &str) -> Parsed<f32> {
    expected(with_point(text)?.parse().ok(), "a number or nan", text)
}

pub(super) fn count(text: &str) -> Parsed<usize> {
    expected(text.trim().parse().ok().filter(|&count| count > 0), "a whole number above 0", text)
}

pub(super) fn series(text: &str) -> Parsed<Series> {
    let (views, step) = text.split_once(':').unwrap_or((text, text));
    let series = count(views).ok().zip(count(step).ok()).map(|(views, step)| Series { views, step });
    expected(series, "VIEWS or VIEWS:STEP, in whole numbers above 0", text)
}

pub(super) fn plane(text: &str) -> Parsed<Plane> {
    let plane = text.split_once('=').and_then(|(name, index)| match name.trim().to_lowercase().as_str() {
        "xz" => index.trim().parse().ok().map(Plane::Xz),
        "yz" => index.trim().parse().ok().map(Plane::Yz),
        _ => None,
    });
    expected(plane, "xz=ROW or yz=COLUMN, counted from 0", text)
}

pub(super) fn chunk(text: &str) -> Parsed<[usize; 3]> {
    let sides: Option<Vec<_>> = text.split(',').map(|side| count(side).ok()).collect();
    let chunk =
        sides.and_then(|sides| if let [side] = sides[..] { Some([side; 3]) } else { sides.try_into().ok() });
    expected(chunk, "one side, or slices, rows and columns with commas between", text)
}

pub(super) fn indices(text: &str) -> Parsed<Vec<usize>> {
    expected(
        text.split([',', ';']).map(|index| index.trim().parse().ok()).collect(),
        "numbers from 0 up, such as 0,3",
        text,
    )
}

pub(super) fn index_ranges(text: &str) -> Parsed<Vec<Range<usize>>> {
    let range = |part: &str| match part.trim().parse::<usize>() {
        Ok(index) => Some(index..index.checked_add(1)?),
        Err(_) => columns(part).ok(),
    };
    expected(
        text.split([',', ';']).map(range).collect(),
        "numbers from 0 up or ranges, such as 3,70:73",
        text,
    )
}

fn is_auto(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("auto")
}

pub(super) fn center(text: &str) -> Parsed<Center> {
    if is_auto(text) { Ok(Center::Auto) } else { number(text).map(Center::At) }
}

pub(super) fn tilt(text: &str) -> Parsed<Tilt> {
    if is_auto(text) { Ok(Tilt::Auto) } else { number(text).map(Tilt::Degrees) }
}

pub(super) fn lamino(text: &str) -> Parsed<Lamino> {
    if is_auto(text) { Ok(Lamino::Auto) } else { number(text).map(Lamino::Degrees) }
}

pub(super) fn length(text: &str) -> Parsed<Length> {
    let pixels =
        |unit: &str| ["px", "pixel", "pixels"].contains(&unit.to_lowercase().as_str()).then_some(1.0);
    let example = "80mm or 4000px";
    quantity(text, pixels, example)
        .map(Length::Pixels)
        .or_else(|_| quantity(text, centimetres, example).map(Length::Centimetres))
}

pub(super) fn threshold(text: &str) -> Parsed<f64> {
    if is_auto(text) { Ok(Options::AUTO_OUTLIERS) } else { number(text) }
}

pub(super) fn shifts(text: &str) -> Parsed<Shifts> {
    match text {
        "none" => Ok(Shifts::None),
        "auto" => Ok(Shifts::Auto),
        "stored" => Ok(Shifts::Stored),
        _ => path(text).map(Shifts::File),
    }
}

/// A positive number with a unit, converted by `factor`.
fn quantity(text: &str, factor: fn(&str) -> Option<f64>, example: impl Display) -> Parsed<f64> {
    let value = split_quantity(&with_point(text)?).and_then(|(value, unit)| Some(value * factor(unit)?));
    expected(
        value.filter(|&value| value > 0.0),
        &format!("a positive number with its unit, such as {example}"),
        text,
    )
}

pub(super) fn pixel_size(text: &str) -> Parsed<PixelSize> {
    if text.trim().eq_ignore_ascii_case("none") {
        Ok(PixelSize::None)
    } else {
        quantity(text, centimetres, "1.3um").map(PixelSize::Centimetres)
    }
}

pub(super) fn energy(text: &str) -> Parsed<f64> {
    quantity(text, kilo_electronvolts, "20keV")
}

pub(super) fn distance(text: &str) -> Parsed<f64> {
    quantity(text, centimetres, "10cm")
}

pub(super) fn numbers<const N: usize>(text: &str) -> Parsed<[f64; N]> {
    let numbers: Option<Vec<f64>> =
        text.split(if text.contains(';') { ';' } else { ',' }).map(|part| number(part).ok()).collect();
    expected(
        numbers.and_then(|numbers| numbers.try_into().ok()),
        &format!("{N} numbers with commas between"),
        text,
    )
}

/// The factors of a square and of a cube, which may be left out.
pub(super) fn polynomial(text: &str) -> Parsed<[f64; 2]> {
    let factors = numbers(text).or_else(|_| number(text).map(|square| [square, 0.0]));
    expected(factors.ok(), "one number, or two with a comma between", text)
}

/// Binary units, as Slurm has them.
pub(super) fn bytes(text: &str) -> Parsed<u64> {
    let factor = |unit: &str| {
        let power = ["", "k", "m", "g", "t"]
            .iter()
            .position(|prefix| *prefix == unit.to_lowercase().trim_end_matches('b').trim_end_matches('i'))?;
        Some(1024f64.powi(power as i32))
    };
    quantity(text, factor, "512M or 2G").map(|bytes| bytes as u64)
}

pub(super) fn columns(text: &str) -> Parsed<Range<usize>> {
    let range = text
        .split_once(':')
        .and_then(|(start, end)| Some(start.trim().parse().ok()?..end.trim().parse().ok()?));
    expected(range.filter(|range: &Range<usize>| !range.is_empty()), "A:B, with A below B", text)
}

pub(super) fn window(text: &str) -> Parsed<[f64; 2]> {
    let ends = text.split_once(':').and_then(|(low, high)| Some([number(low).ok()?, number(high).ok()?]));
    expected(
        ends.filter(|&[low, high]| (low as f32) < high as f32 && ((high - low) as f32).is_normal()),
        "LO:HI, with LO below HI",
        text,
    )
}

pub(super) fn region(text: &str) -> Parsed<[Selection; 2]> {
    let part =
        |text: &str| text.parse().ok().filter(|part: &Selection| part.step() == 1 && text.contains(':'));
    expected(text.split_once([',', ';']).and_then(|(x, y)| Some([part(x)?, part(y)?])), "X0:X1,Y0:Y1", text)
}

pub(super) fn gpus(text: &str) -> Parsed<Gpus> {
    let all = text.trim().eq_ignore_ascii_case("all").then_some(Gpus::All);
    expected(all.or_else(|| indices(text).ok().map(Gpus::These)), "all, or numbers such as 0,1", text)
}

pub(super) fn shard(text: &str) -> Parsed<Shard> {
    let auto = is_auto(text).then_some(Shard::Auto);
    let given = || {
        let (index, count) = text.split_once('/')?;
        Some(Shard::Of { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
    };
    expected(auto.or_else(given), "auto, or I/N such as 0/4", text)
}
