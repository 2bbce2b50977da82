//! The order of a dataset's axes, where the file names them.

use crate::disk::has_extension;
use crate::format::hdf5::{DatasetFrames, Hdf5};
use crate::format::reordered::AxisOrder;

use crate::format::hdf5::names::parent;

const VIEWS: usize = 0;
const ROWS: usize = 1;
const COLUMNS: usize = 2;

fn meaning(name: &str) -> Option<usize> {
    match name.trim().to_lowercase().as_str() {
        "y" | "vertical" | "detector_y" | "row" | "rows" => Some(ROWS),
        "x" | "horizontal" | "detector_x" | "column" | "columns" => Some(COLUMNS),
        other if ["theta", "angle", "rotation"].iter().any(|word| other.contains(word)) => Some(VIEWS),
        _ => None,
    }
}

/// Its `.tdf` files are Data Exchange, and hold sinograms unless they say otherwise.
pub(super) fn is_from_elettra(file: &Hdf5) -> bool {
    has_extension(&file.path, &["tdf"])
}

/// Data Exchange names the axes on the dataset, NeXus on its group, and CIL in one attribute each.
fn names(file: &Hdf5, name: &str, frames: &DatasetFrames) -> Option<Vec<String>> {
    let dataset = &frames.dataset;
    let listed = dataset.attribute("axes").or_else(|| file.group_attribute(parent(name), "axes"));
    match listed {
        Some(list) => Some(list.split([':', ',']).map(String::from).collect()),
        None if is_from_elettra(file) => Some(["y", "theta", "x"].map(String::from).into()),
        None => (0..dataset.lengths.len()).map(|axis| dataset.attribute(&format!("dim{axis}"))).collect(),
    }
}

/// The stack's axes that are the views, the rows and the columns; `None` if no axis is named as the views.
pub(super) fn stated_order(file: &Hdf5, name: &str, frames: &DatasetFrames) -> Option<AxisOrder> {
    let names = names(file, name, frames).filter(|names| names.len() == frames.dataset.lengths.len())?;
    let mut meanings: Vec<_> = frames.axes().iter().map(|&axis| meaning(&names[axis])).collect();
    if meanings.len() == 2 {
        meanings.insert(0, Some(ROWS));
    }
    let axis_of = |wanted: usize| meanings.iter().position(|&meaning| meaning == Some(wanted));
    let views = axis_of(VIEWS).filter(|_| meanings.len() == 3)?;
    // Unless their names say otherwise, the other two are the rows and then the columns.
    let first = usize::from(views == 0);
    let second = 3 - views - first;
    let are_swapped = meanings[first] == Some(COLUMNS) || meanings[second] == Some(ROWS);
    Some(if are_swapped { [views, second, first] } else { [views, first, second] })
}
