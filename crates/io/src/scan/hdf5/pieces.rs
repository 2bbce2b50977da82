//! What the files of an HDF5 series hold beside their frames.

use std::path::PathBuf;

use sinoray_core::{Error, Layout, Result};

use crate::scan::contents::Contents;
use crate::scan::role::Role;
use crate::scan::span;

/// Adds the angles, flats, darks and metadata of each file to the contents of all their frames.
pub(in crate::scan) fn add_to(whole: &mut Contents, paths: &[PathBuf], dataset: Option<&str>) -> Result<()> {
    let mut views = Vec::new();
    let mut degrees = Some(Vec::new());
    let mut name_and_unit = None;
    let mut first_frame = 0;
    for (index, path) in paths.iter().enumerate() {
        let mut piece = super::open(path, dataset, None)?.finished()?;
        let frames = piece.frames.shape()[0];
        if piece.adjustments.axes_are_reordered
            || (piece.dimensions == 3 && piece.layout == Some(Layout::Sinograms))
        {
            return Err(Error::file(
                path,
                "the files of a series must hold projections; for separate scans, use sinoray batch",
            ));
        }
        let own_views = piece.views.take().unwrap_or_else(|| (0..frames).collect());
        let angles = piece.take_angles().ok().flatten();
        let has_references = Role::ALL.into_iter().any(|role| piece.has_references(role));
        if index == 0 {
            whole.metadata = piece.metadata;
            whole.adjustments.flip = piece.adjustments.flip;
            whole.is_column_major = piece.is_column_major;
            whole.remarks.append(&mut piece.remarks);
            // Bare frames are not opened a second time.
            if angles.is_none() && !has_references && own_views.len() == frames {
                return Ok(());
            }
        }
        let of_views = angles.as_ref().and_then(|own| match own.stored.values.len() {
            count if count == frames => {
                Some(Vec::from_iter(own_views.iter().map(|&view| own.stored.values[view])))
            }
            count => (count == own_views.len()).then(|| own.stored.values.clone()),
        });
        let begins_again =
            degrees.as_ref().zip(of_views.as_ref()).is_some_and(|(before, own)| repeats(before, own));
        let is_whole_scan = index > 0 && of_views.is_none() && has_references && own_views.len() > 1;
        if begins_again || is_whole_scan {
            let cause = "it is a scan of its own, and no part of the one before it; name one file, or use sinoray batch";
            return Err(Error::file(path, cause));
        }
        degrees = degrees.zip(of_views).map(|(mut all, own): (Vec<f64>, _)| {
            all.extend(own);
            all
        });
        name_and_unit = name_and_unit.or(angles);
        for role in Role::ALL {
            if let (Ok(all), Ok(own)) = (&mut whole.references[role], &piece.references[role]) {
                all.append(own, views.len(), own_views.len());
            }
        }
        views.extend(own_views.iter().map(|view| first_frame + view));
        first_frame += frames;
    }
    whole.angles = Ok(name_and_unit.zip(degrees).map(|(mut own, values)| {
        own.stored.values = values;
        own
    }));
    whole.views = (views.len() < first_frame).then_some(views);
    Ok(())
}

/// Whether a file's angles begin where the scan's did, and are as many: then it is the next scan.
fn repeats(before: &[f64], own: &[f64]) -> bool {
    let (Some(first), Some(again)) = (before.first(), own.first()) else { return false };
    own.len() > 1 && (first - again).abs() < 0.05 * span(own) && span(own) > 0.45 * span(before)
}
