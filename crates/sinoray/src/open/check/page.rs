//! The report: one HTML page that needs no other file and runs no script. The template escapes all text.

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use ndarray::ArrayView2;
use sinoray_io::{display_window, png_bytes, shrunk};

use super::proof::Proof;
use super::{Curve, Diagnosis};
use crate::Result;
use crate::open::setup::Setup;
use crate::quality::{RESOLVED, busiest_place, crop};

/// The sides of a whole slice and of a detail, in pixels.
const WHOLE: usize = 768;
const DETAIL: usize = 320;
/// A plot's width and height, and the room for its labels.
const PLOT: [f64; 2] = [640.0, 220.0];
const MARGIN: f64 = 48.0;
/// These stay apart for readers who are colour-blind.
const COLOURS: [&str; 2] = ["#0072b2", "#d55e00"];

pub(super) fn render(
    setup: &Setup<'_>,
    diagnosis: &Diagnosis,
    curve: &Curve,
    proof: &Proof,
) -> Result<String> {
    let name = setup.open.input.display().to_string();
    let [rows, views, columns] = setup.recipe.input.shape;
    let Proof { row, unit, halves, .. } = proof;
    let shifts = [0, 1].map(|way| {
        curve.iter().map(|(view, shift)| [setup.recipe.input.view_number(*view) as f64, shift[way]]).collect()
    });
    let [across, down]: [Vec<_>; 2] = shifts;
    let largest = curve.iter().flat_map(|(_, shift)| shift.map(f64::abs)).fold(1.0, f64::max).ceil();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "sinoray check: " (name) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (name) }
                p {
                    (views) " views of " (rows) " × " (columns) " pixels, of which rows " (diagnosis.rows[0]) " to "
                    (diagnosis.rows[1]) " were examined. The axis is at column " (diagnosis.center)
                    (format!(" ± {:.2}", diagnosis.center_error.max(0.01)))
                    @if let Some(tilt) = diagnosis.tilt_degrees { ", with a tilt of " (tilt) "°" }
                    "."
                }
                h2 { "Findings" }
                (findings(diagnosis))
                h2 { "Row " (row) ", before and after" }
                (slices(proof)?)
                h2 { "Drift and jitter" }
                p { "How far each view lies from where the others put it, beyond any shifts that were given." }
                (plot("view", "pixels", [-largest, largest], &[("across", across), ("down", down)]))
                h2 { "Noise and resolution" }
                p {
                    "Even against odd views, after mending: the noise is " (format!("{:.2e} {unit}", halves.noise))
                    ", and the resolution is " (format!("{:.1}", halves.resolution()))
                    " pixels. That is the period at which their correlation falls below 1/7, and 2 at best."
                }
                (plot("cycles per pixel", "correlation", [0.0, 1.0], &[
                    ("Fourier ring correlation", halves.correlation.clone()),
                    ("1/7", vec![[0.0, RESOLVED], [0.5, RESOLVED]]),
                ]))
            }
        }
    };
    Ok(page.into_string())
}

fn findings(diagnosis: &Diagnosis) -> Markup {
    html! {
        @if diagnosis.findings.is_empty() {
            p { "Nothing was found wrong." }
        } @else {
            table {
                tr { th { "Finding" } th { "How sure" } th { "What was measured, and what mends it" } }
                @for finding in &diagnosis.findings {
                    tr { td { code { (finding.code.name()) } } td { (finding.confidence.name()) } td { (finding.message) } }
                }
            }
        }
    }
}

fn slices(proof: &Proof) -> Result<Markup> {
    let [before, after] = [proof.before.view(), proof.after.view()];
    let place = busiest_place(after, DETAIL);
    // Each has the window of the mended slice, unless binning or half-tomo has changed the grid.
    let window_of = |slice: ArrayView2<'_, f32>| display_window(shrunk(slice, WHOLE).iter().copied());
    let windows = [window_of(if before.dim() == after.dim() { after } else { before }), window_of(after)];
    let figure = |picture: ArrayView2<'_, f32>, window: [f32; 2], caption: &str| -> Result<Markup> {
        let source = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png_bytes(picture, window)?));
        Ok(html! { figure { img src=(source) alt=(caption); figcaption { (caption) } } })
    };
    let detail = DETAIL.min(after.nrows() / 2);
    Ok(html! {
        div.pair {
            (figure(shrunk(before, WHOLE).view(), windows[0], "With the options as given")?)
            (figure(shrunk(after, WHOLE).view(), windows[1], "With the findings mended")?)
            (figure(crop(before, place, detail), windows[0], "A detail, as given")?)
            (figure(crop(after, place, detail), windows[1], "A detail, mended")?)
        }
    })
}

/// Named curves, from 0 to the last of their points.
fn plot(along: &str, upwards: &str, [low, high]: [f64; 2], curves: &[(&str, Vec<[f64; 2]>)]) -> Markup {
    let [width, height] = PLOT;
    let end = curves.iter().flat_map(|(_, points)| points).map(|&[x, _]| x).fold(f64::MIN_POSITIVE, f64::max);
    let point = |&[x, y]: &[f64; 2]| {
        format!("{:.1},{:.1} ", width * x / end, height * (high - y.clamp(low, high)) / (high - low))
    };
    html! {
        svg viewBox=(format!("{} {} {} {}", -MARGIN, -MARGIN / 2.0, width + 1.5 * MARGIN, height + MARGIN)) role="img"
            aria-label=(format!("{upwards} against {along}")) {
            rect width=(width) height=(height) fill="none" stroke="#999" {}
            text x="-6" y="10" text-anchor="end" { (high) }
            text x="-6" y=(height) text-anchor="end" { (low) }
            text transform=(format!("translate(-28 {}) rotate(-90)", height / 2.0)) text-anchor="middle" { (upwards) }
            text y=(height + 16.0) { "0" }
            text x=(width / 2.0) y=(height + 16.0) text-anchor="middle" { (along) }
            text x=(width) y=(height + 16.0) text-anchor="end" { (end) }
            @for (index, ((name, points), colour)) in curves.iter().zip(COLOURS).enumerate() {
                polyline points=(points.iter().map(point).collect::<String>()) stroke=(colour) {}
                text x=(200 * index) y="-8" fill=(colour) { (name) }
            }
        }
    }
}
