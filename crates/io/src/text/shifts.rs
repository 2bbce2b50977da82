//! Files of shifts: a line for each view, with how far its image lies across and, if given, down.

use std::path::Path;

use sinoray_core::{Error, Result};

use super::cells::{Comma, Line, TextLines, parse_number, split_cells};

const MAX_BYTES: u64 = 64 << 20;
const HEADER: &str = "# sinoray shifts, version 1: pixels towards higher columns, and towards higher rows\n";

/// Reads one or two numbers on each line, under any title.
pub fn read(path: &Path) -> Result<Vec<[f64; 2]>> {
    parse(&super::read(path, MAX_BYTES)?).map_err(|cause| Error::file(path, cause))
}

/// The text that [`read`] gives exactly these shifts for.
pub fn to_text(shifts: &[[f64; 2]]) -> String {
    shifts.iter().fold(HEADER.into(), |text, [across, down]| text + &format!("{across} {down}\n"))
}

fn parse(text: &str) -> Result<Vec<[f64; 2]>, String> {
    let lines = TextLines::of(text).lines;
    let is_title = |line: &&Line<'_>| {
        let cells = split_cells(line.text, Comma::Separator);
        let is_word = |cell: &&str| cell.contains(char::is_alphabetic) && cell.parse::<f64>().is_err();
        cells.first().is_some_and(is_word)
    };
    let (titles, data) = lines.split_at(lines.iter().take_while(is_title).count());
    let comma = meaning_of_commas(data, titles.last())?;
    if let Some(header) = titles.last().filter(|header| names_down_first(header)) {
        return Err(format!(
            "{header}, puts the shift down first, but the columns must be across, then down"
        ));
    }
    let mut rows: Vec<Vec<f64>> = Vec::new();
    for line in data {
        let number =
            |cell| parse_number(cell).filter(|number| number.unit.is_none()).map(|number| number.value);
        let numbers: Option<Vec<f64>> = split_cells(line.text, comma).into_iter().map(number).collect();
        match (numbers, rows.first()) {
            (Some(numbers), None) if (1..=2).contains(&numbers.len()) => rows.push(numbers),
            (Some(numbers), Some(first)) if numbers.len() == first.len() => rows.push(numbers),
            (_, None) => return Err(format!("{line}, is not one or two finite numbers: across, then down")),
            (_, Some(_)) => {
                return Err(format!("{line}, is not a row of finite numbers like line {}", data[0].number));
            }
        }
    }
    if rows.is_empty() {
        return Err("it holds no shifts".into());
    }
    Ok(rows.iter().map(|row| [row[0], row.get(1).copied().unwrap_or(0.0)]).collect())
}

fn names_down_first(header: &Line<'_>) -> bool {
    let first = split_cells(header.text, Comma::Separator).first().map(|cell| cell.to_lowercase());
    let is_down = |word: &str| ["down", "vertical", "y", "dy"].contains(&word);
    first.is_some_and(|cell| cell.split(|letter: char| !letter.is_alphabetic()).any(is_down))
}

fn meaning_of_commas(data: &[Line<'_>], header: Option<&Line<'_>>) -> Result<Comma, String> {
    let any = |holds: fn(&str) -> bool| data.iter().any(|line| holds(line.text.trim()));
    if any(|line| line.contains([';', '\t'])) {
        return Ok(Comma::Decimal);
    }
    let has_two_names = header.is_some_and(|header| header.text.matches(',').count() == 1);
    if any(|line| line.contains(['.', '"']) || line.contains(", ") || line.contains(",-")) || has_two_names {
        return Ok(Comma::Separator);
    }
    match data.iter().find(|line| line.text.contains(',')) {
        Some(line) if !any(|line| line.contains(' ')) => Err(format!(
            "{line}, could be two columns or a decimal comma; add a header row such as across,down or use decimal \
             points"
        )),
        _ => Ok(Comma::Decimal),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_as_people_save_them_give_the_same_shifts() {
        let shifts = vec![[0.0, 1.5], [-2.25, 0.0]];
        let files = [
            "0 1.5\n-2.25 0",
            "# x y\n0.0e+00 1.5e+00\n\n-2.25  0 # last\n",
            "Scan 12, 3 May\nx,y\n0,1.5\n-2.25,0\n",
            "sep=;\ndx;dy\n0;1,5\n-2,25;0\n;\n",
            "0\t1,5\n-2,25\t0\n",
            "0,0 1,5\n-2,25 0,0\n",
            "\"0\",\"1,5\"\n\"-2,25\",\"0\"\n",
            "[[0, 1.5],\n [-2.25, 0]]",
            &to_text(&shifts),
        ];
        for file in files {
            assert_eq!(parse(file).as_ref(), Ok(&shifts), "{file:?}");
        }
        assert_eq!(parse("1\n-2.5\n"), Ok(vec![[1.0, 0.0], [-2.5, 0.0]]));
    }

    #[test]
    fn doubt_gets_a_message_with_the_line() {
        let files = [
            ("1,5\n2,3\n", "line 1, \"1,5\", could be two columns"),
            ("0 1 2\n1 1 2\n", "line 1"),
            ("1 2\n3\n", "line 2"),
            ("nan 2\n1 2\n", "line 1"),
            ("1 2\ntotal 3\n", "line 2"),
            ("x y\n", "no shifts"),
            ("down,across\n1,2\n", "puts the shift down first"),
            ("shift_Y;shift_X\n1;2\n", "puts the shift down first"),
        ];
        for (file, message) in files {
            assert!(parse(file).is_err_and(|cause| cause.contains(message)), "{file:?}: {:?}", parse(file));
        }
    }
}
