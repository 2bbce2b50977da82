//! The lines of a table of numbers, their cells, and what a cell says.

use std::fmt;

use crate::text::excerpt;
use crate::text::units::{AngleUnit, split_quantity};

const ANGLE_WORDS: [&str; 9] = ["angle", "angles", "theta", "rotation", "rot", "omega", "phi", "winkel", "θ"];
/// What may separate cells, the strongest first.
const SEPARATORS: [char; 4] = [';', '\t', '|', ','];

/// A line that is not blank, without its comment.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// Its number in the file, from 1.
    pub number: usize,
    pub text: &'a str,
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}, {}", self.number, excerpt(self.text))
    }
}

pub(crate) struct TextLines<'a> {
    /// The comments that come before the lines, since a header may be one of them.
    pub comments: Vec<&'a str>,
    pub lines: Vec<Line<'a>>,
}

impl<'a> TextLines<'a> {
    pub fn of(text: &'a str) -> Self {
        let mut comments = Vec::new();
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let (content, comment) = line.split_once('#').unwrap_or((line, ""));
            if lines.is_empty() && !comment.is_empty() {
                comments.push(comment);
            }
            // A printed list has brackets around it, and a spreadsheet's empty row has separators.
            let content = content.trim_start_matches([' ', '[']).trim_end_matches([' ', '\t', ']', ',']);
            if content.chars().any(|character| !" \t,;\"".contains(character)) {
                lines.push(Line { number, text: content });
            }
        }
        Self { comments, lines }
    }
}

/// What a comma means in a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Comma {
    Decimal,
    Separator,
}

/// A finite number in a cell.
#[derive(Clone, Copy)]
pub(crate) struct Number {
    pub value: f64,
    /// The unit that follows it in the same cell.
    pub unit: Option<AngleUnit>,
}

/// A comma that is still within a cell is a decimal one.
pub(crate) fn parse_number(cell: &str) -> Option<Number> {
    let cell = cell.replace(',', ".");
    let (value, unit) = split_quantity(&cell)?;
    let unit = if unit.is_empty() { None } else { Some(unit.parse().ok()?) };
    Some(Number { value, unit })
}

/// Splits outside quotes, at the strongest separator that the line has, or else at spaces.
pub(crate) fn split_cells(line: &str, comma: Comma) -> Vec<&str> {
    let may_separate = |mark: char| mark != ',' || comma == Comma::Separator;
    let occurs_unquoted = |mark: char| line.split('"').step_by(2).any(|part| part.contains(mark));
    let separator = SEPARATORS.into_iter().find(|&mark| may_separate(mark) && occurs_unquoted(mark));

    let mut pieces = Vec::new();
    let mut start = 0;
    let mut is_quoted = false;
    for (index, character) in line.char_indices() {
        let separates = separator.map_or(character.is_whitespace(), |separator| character == separator);
        if character == '"' {
            is_quoted = !is_quoted;
        } else if separates && !is_quoted {
            pieces.push(&line[start..index]);
            start = index + character.len_utf8();
        }
    }
    pieces.push(&line[start..]);

    let mut cells: Vec<_> =
        pieces.iter().map(|piece| piece.trim_matches([' ', '\t', '"', '\'', ','])).collect();
    if separator.is_none() {
        // Several spaces in a row enclose no cells.
        cells.retain(|cell| !cell.is_empty());
    }
    while cells.last() == Some(&"") {
        cells.pop();
    }
    cells
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|character: char| !character.is_alphabetic() && character != '°').map(str::to_lowercase)
}

/// Whether a heading has a word for angles.
pub(crate) fn names_angles(heading: &str) -> bool {
    words(heading).any(|word| ANGLE_WORDS.contains(&word.as_str()))
}

/// The units of angle that a heading states. The degrees of a temperature do not count.
pub(crate) fn stated_units(heading: &str) -> Vec<AngleUnit> {
    let is_temperature = words(heading).any(|word| word.starts_with("temp") || word == "c" || word == "°c");
    if is_temperature {
        return Vec::new();
    }
    words(heading).filter_map(|word| word.parse().ok()).collect()
}
