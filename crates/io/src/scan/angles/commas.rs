//! `12,5` is one number or two, and only the whole file can say which.

use super::column::{is_constant, is_counter};
use crate::text::cells::{Comma, Line, names_angles, parse_number, split_cells};
use crate::text::units::AngleUnit;

/// `comment` is the last one above the lines, which may be their header.
pub(super) fn meaning_of_commas(lines: &[Line<'_>], comment: Option<&str>) -> Result<Comma, String> {
    let Some(last) = lines.last() else { return Ok(Comma::Decimal) };
    // A file with a stronger separator has no other use for commas.
    if last.text.contains([';', '\t']) {
        return Ok(Comma::Decimal);
    }
    // The data are the plain lines at the end, or else just the last line.
    let last_with_words = lines.iter().rposition(|line| !is_plain(line.text));
    let data_start = last_with_words.map_or(0, |index| index + 1);
    let data = &lines[data_start.min(lines.len() - 1)..];

    let rules_out_decimals =
        data.iter().any(|line| line.text.contains(['.', '"']) || has_two_in_a_word(line.text));
    if rules_out_decimals || !data.iter().any(|line| has_comma_between_digits(line.text)) {
        return Ok(Comma::Separator);
    }
    let above = last_with_words.map(|index| lines[index].text).or(comment);
    let has_header = above.is_some_and(|above| is_header(above, data));
    let pairs: Option<Vec<_>> = data.iter().map(|line| IntegerPair::parse(line.text)).collect();
    let Some(pairs) = pairs else {
        return Ok(if has_header { Comma::Separator } else { Comma::Decimal });
    };
    if pairs.iter().any(|pair| pair.is_padded) {
        return Ok(Comma::Decimal);
    }
    if has_header {
        return Ok(Comma::Separator);
    }
    if could_be_columns(&pairs, data) {
        // The first line is often `0,0`, which would make a poor example.
        let example = data.get(1).unwrap_or(&data[0]);
        return Err(format!(
            "{example}, could be two columns or a decimal comma; add a header row such as index,angle or \
             use decimal points"
        ));
    }
    Ok(Comma::Decimal)
}

/// Whether a line has only the characters of numbers.
fn is_plain(line: &str) -> bool {
    line.chars().all(|character| character.is_ascii_digit() || " +-,.eE°".contains(character))
}

/// No number has two decimal commas.
fn has_two_in_a_word(line: &str) -> bool {
    line.split_whitespace().any(|word| word.trim_end_matches(',').matches(',').count() > 1)
}

fn has_comma_between_digits(line: &str) -> bool {
    line.as_bytes().windows(3).any(|three| matches!(three, [b'0'..=b'9', b',', b'0'..=b'9']))
}

/// A header has as many names as the rows have numbers. In a title, a space follows the comma.
fn is_header(line: &str, data: &[Line<'_>]) -> bool {
    let names = split_cells(line, Comma::Separator);
    let is_name_and_unit =
        matches!(names[..], [name, unit] if names_angles(name) && unit.parse::<AngleUnit>().is_ok());
    let fits = data.iter().all(|row| split_cells(row.text, Comma::Separator).len() == names.len());
    line.contains(',') && !line.contains(", ") && names.len() > 1 && fits && !is_name_and_unit
}

/// A line of two whole numbers with a comma between them.
struct IntegerPair {
    left: f64,
    right: f64,
    /// Whether the right one has a leading zero, as only decimals do.
    is_padded: bool,
}

impl IntegerPair {
    fn parse(line: &str) -> Option<Self> {
        let (left, right) = line.split_once(',')?;
        Some(Self {
            left: left.parse::<i64>().ok()? as f64,
            right: right.parse::<i64>().ok()? as f64,
            is_padded: right.len() > 1 && right.starts_with('0'),
        })
    }
}

/// Whether one side runs evenly as a column would, while the lines read as decimals do not.
fn could_be_columns(pairs: &[IntegerPair], data: &[Line<'_>]) -> bool {
    let left: Vec<_> = pairs.iter().map(|pair| pair.left).collect();
    let right: Vec<_> = pairs.iter().map(|pair| pair.right).collect();
    let decimals: Vec<_> =
        data.iter().filter_map(|line| parse_number(line.text)).map(|number| number.value).collect();
    let is_column = |values: &[f64]| is_counter(values) || has_even_steps(values);
    (is_column(&left) || is_column(&right)) && !has_even_steps(&decimals) && !is_constant(&right)
}

/// A handful of values can have even steps by chance, so those do not count.
fn has_even_steps(values: &[f64]) -> bool {
    if values.len() <= 4 {
        return false;
    }
    let first_step = values[1] - values[0];
    first_step != 0.0 && values.windows(2).all(|pair| ((pair[1] - pair[0]) / first_step - 1.0).abs() < 1e-3)
}
