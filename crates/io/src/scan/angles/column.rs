//! Which column of a table holds the angles.

use std::f64::consts::{PI, TAU};

use super::unit::span;
use crate::text::cells::{names_angles, stated_units};
use crate::text::excerpt;

/// A column of numbers.
pub(super) struct Column<'a> {
    /// Its place among all the table's columns.
    pub index: usize,
    pub heading: Option<&'a str>,
    pub values: Vec<f64>,
}

/// Whether values count up from 0 or 1.
pub(super) fn is_counter(values: &[f64]) -> bool {
    matches!(values.first(), Some(0.0 | 1.0)) && values.windows(2).all(|pair| pair[1] - pair[0] == 1.0)
}

pub(super) fn is_constant(values: &[f64]) -> bool {
    values.iter().all(|&value| value == values[0])
}

/// Whether values span a half or a full turn in degrees or radians, as a column of times would not.
fn spans_a_turn(values: &[f64]) -> bool {
    let span = span(values);
    let step = span / (values.len() - 1) as f64;
    [180.0, 360.0, PI, TAU].iter().any(|turn| (span - turn).abs() <= 1.5 * step + 0.01 * turn)
}

/// The column that passes a test, if exactly one does.
fn only<'a, 'b>(columns: &'a [Column<'b>], test: impl Fn(&Column<'_>) -> bool) -> Option<&'a Column<'b>> {
    let passing: Vec<_> = columns.iter().filter(|column| test(column)).collect();
    if passing.len() == 1 { Some(passing[0]) } else { None }
}

/// The column with this heading, or else with this number from 0. A heading's unit may be left out.
pub(super) fn named_column<'a, 'b>(
    columns: &'a [Column<'b>],
    wanted: &str,
) -> Result<&'a Column<'b>, String> {
    let name = wanted.trim().to_lowercase();
    let heading = |column: &Column<'_>| column.heading.unwrap_or("").trim().to_lowercase();
    let has_unit_after_name = |column: &Column<'_>| {
        heading(column).strip_prefix(&name).is_some_and(|rest| rest.starts_with([' ', '(', '[', '/']))
    };
    let found = only(columns, |column| heading(column) == name)
        .or_else(|| only(columns, has_unit_after_name))
        .or_else(|| only(columns, |column| name.parse() == Ok(column.index)));
    found.ok_or_else(|| {
        let describe = |column: &Column<'_>| match column.heading {
            Some(heading) => format!("{} ({})", column.index, excerpt(heading)),
            None => column.index.to_string(),
        };
        let listed = columns.iter().map(describe).collect::<Vec<_>>().join(", ");
        format!("`angle_column` is {}, but its columns of numbers are {listed}", excerpt(wanted))
    })
}

/// The column of angles; `None` if that is unclear.
pub(super) fn choose_column<'a, 'b>(columns: &'a [Column<'b>]) -> Option<&'a Column<'b>> {
    if let [column] = columns {
        return Some(column);
    }
    if let Some(column) = only(columns, |column| column.heading.is_some_and(names_angles)) {
        return Some(column);
    }
    let has_unit = |heading: &str| !stated_units(heading).is_empty();
    if let Some(column) = only(columns, |column| column.heading.is_some_and(has_unit)) {
        return Some(column);
    }
    // Angles in whole degrees repeat the index beside them.
    if let [index, angles] = columns
        && index.values == angles.values
    {
        return Some(angles);
    }
    // Such angles would also be passed over as an index here, so what remains must look like angles.
    let remaining = only(columns, |column| !is_counter(&column.values) && !is_constant(&column.values))?;
    spans_a_turn(&remaining.values).then_some(remaining)
}
