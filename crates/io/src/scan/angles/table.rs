//! Angles as text: a column, a row or a table of numbers, under any title.

use super::column::{Column, choose_column, named_column};
use super::commas::meaning_of_commas;
use crate::scan::contents::StoredAngles;
use crate::text::cells::{
    Comma, Line, Number, TextLines, names_angles, parse_number, split_cells, stated_units,
};
use crate::text::units::AngleUnit;

/// What programs write where a number is missing.
const HOLES: [&str; 6] = ["", "nan", "na", "n/a", "inf", "null"];

/// The error is the cause in a message about the file. `wanted` is a column's heading or number.
pub(super) fn parse_column(text: &str, wanted: Option<&str>) -> Result<StoredAngles, String> {
    let TextLines { comments, lines } = TextLines::of(text);
    let comma = match meaning_of_commas(&lines, comments.last().copied()) {
        // Whoever names a column says that there are several.
        Err(_) if wanted.is_some() => Comma::Separator,
        meaning => meaning?,
    };
    let rows: Vec<Row<'_>> = lines.iter().map(|&line| Row::new(line, comma)).collect();
    let (titles, data) = rows.split_at(find_data_start(&rows)?);
    let mut above = comments;
    // What comes before the last line of numbers belongs to another table.
    let other_table = titles.iter().rposition(|row| row.numeric.len() == row.cells.len());
    let titles = &titles[other_table.map_or(0, |last| last + 1)..];
    above.extend(titles.iter().map(|row| row.line.text));

    let first = &data[0];
    if wanted.is_none() && data.len() == 1 && first.numeric.len() > 1 {
        let numbers: Vec<_> = first.numeric.iter().map(|&index| first.number(index)).collect();
        return with_unit(&numbers, above.last().copied());
    }
    let headings = column_headings(&above, first.cells.len());
    let column_at = |&index: &usize| Column {
        index,
        heading: headings.as_ref().map(|headings| headings[index].as_str()),
        values: data.iter().map(|row| row.number(index).value).collect(),
    };
    let columns: Vec<_> = first.numeric.iter().map(column_at).collect();
    let chosen = match wanted {
        Some(wanted) => Some(named_column(&columns, wanted)?),
        None => choose_column(&columns),
    };
    let Some(column) = chosen else {
        return Err(format!(
            "{}, has {} numbers and it is unclear which is the angle; head that column \"angle\" or name \
             it with `angle_column`",
            first.line,
            columns.len()
        ));
    };
    let numbers: Vec<_> = data.iter().map(|row| row.number(column.index)).collect();
    with_unit(&numbers, column.heading.or(above.last().copied()))
}

struct Row<'a> {
    line: Line<'a>,
    cells: Vec<&'a str>,
    /// Which cells are numbers. Rows of data all agree on that, and titles differ.
    numeric: Vec<usize>,
}

impl<'a> Row<'a> {
    fn new(line: Line<'a>, comma: Comma) -> Self {
        let cells = split_cells(line.text, comma);
        let numeric = (0..cells.len()).filter(|&index| parse_number(cells[index]).is_some()).collect();
        Self { line, cells, numeric }
    }

    fn number(&self, index: usize) -> Number {
        parse_number(self.cells[index]).expect("every row of data has its numbers in the same cells")
    }

    /// A title has some cell that is neither a number nor the hole left by one. A row of data may have
    /// text too, but only where the `typical` one has.
    fn is_title(&self, typical: &Self) -> bool {
        let is_text =
            |cell: &str| parse_number(cell).is_none() && !HOLES.contains(&cell.to_lowercase().as_str());
        let could_be_data = self.cells.len() == typical.cells.len() && !self.numeric.is_empty();
        if could_be_data {
            return typical.numeric.iter().any(|&index| is_text(self.cells[index]));
        }
        self.cells.iter().any(|cell| is_text(cell))
    }

    /// Whether it heads the columns of rows like `typical`, with one of them named as angles.
    fn heads_angles(&self, typical: &Self) -> bool {
        self.numeric.is_empty()
            && self.cells.len() > 1
            && self.cells.len() == typical.cells.len()
            && self.cells.iter().any(|cell| names_angles(cell))
    }
}

/// The first row of data. Only titles may come before it, and only rows like it after.
fn find_data_start(rows: &[Row<'_>]) -> Result<usize, String> {
    // The middle of a file is the least likely to be a title or a footer.
    let (upper, lower) = rows.split_at(rows.len() / 2);
    let Some(typical) = lower.iter().chain(upper).find(|row| !row.numeric.is_empty()) else {
        return Err("it holds no angles".into());
    };
    let is_data = |row: &Row<'_>| row.numeric == typical.numeric;
    // A scanner may put a table of its settings above that of the angles.
    let header = upper.iter().position(|row| row.heads_angles(typical));
    let top = header.filter(|&header| rows[header..].iter().any(is_data)).unwrap_or(0);
    let start = top + rows[top..].iter().position(is_data).expect("the typical row is like itself");
    let odd_above = rows[top..start].iter().find(|row| !row.is_title(typical));
    let odd_below = rows[start..].iter().find(|row| !is_data(row));
    match odd_above.or(odd_below) {
        Some(odd) => {
            Err(format!("{}, is not a row of finite numbers like line {}", odd.line, rows[start].line.number))
        }
        None => Ok(start),
    }
}

/// The heading of each of `count` columns, from the lines above them that have as many cells.
/// Names and units may take a line each.
fn column_headings(above: &[&str], count: usize) -> Option<Vec<String>> {
    let mut headers: Vec<_> = above.iter().map(|line| heading_cells(line)).collect();
    headers.retain(|cells| cells.len() == count);
    if count < 2 || headers.is_empty() {
        return None;
    }
    let heading = |column: usize| {
        let parts: Vec<_> = headers.iter().map(|cells| cells[column].as_str()).collect();
        parts.join(" ")
    };
    Some((0..count).map(heading).collect())
}

/// A unit in brackets belongs to the name before it, even where spaces separate the columns.
fn heading_cells(line: &str) -> Vec<String> {
    let is_split_at_spaces = !line.contains([',', ';', '\t']);
    let mut names: Vec<String> = Vec::new();
    for cell in split_cells(line.trim(), Comma::Separator) {
        match names.last_mut() {
            Some(name) if is_split_at_spaces && cell.starts_with(['(', '[']) => name.push_str(cell),
            _ => names.push(cell.into()),
        }
    }
    names
}

/// The angles, with the one unit that their cells and their heading state.
fn with_unit(numbers: &[Number], heading: Option<&str>) -> Result<StoredAngles, String> {
    let mut units: Vec<AngleUnit> = numbers.iter().filter_map(|number| number.unit).collect();
    if let Some(heading) = heading {
        units.extend(stated_units(heading));
    }
    units.dedup();
    if units.len() > 1 {
        return Err("it mentions both degrees and radians".into());
    }
    Ok(StoredAngles { values: numbers.iter().map(|number| number.value).collect(), unit: units.pop() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<StoredAngles, String> {
        parse_column(text, None)
    }

    #[test]
    fn files_as_people_save_them_give_the_same_angles() {
        let files = [
            "0\n45.5\n90\n135\n",
            "Scan 12, 3 May\n\nangle\n0\n\n45.5\n90\n135",
            "# made by hand\n0.0 # first\n4.55e1\n+90\n135.\n",
            "0, 45.5, 90, 135",
            "[0 45.5 90 135]",
            "0,45.5,90,135,\n",
            "0;45,5;90;135",
            "0,0 45,5 90,0 135,0",
            "0\n45,5\n90\n135\n",
            "Angles, as measured\n0,0\n45,5\n90,0\n135,0\n",
            "\"0\"\n\"45,5\"\n\"90\"\n\"135\"\n",
            "0,\n45.5,\n90,\n135,\n,\n",
            "sep=;\nNr;Winkel;Zeit\n1;0;3,1\n2;45,5;3,9\n3;90;4,4\n4;135;5\n;;\n",
            "index,time,theta\n0,3.1,0\n1,3.9,45.5\n2,4.4,90\n3,5,135\n",
            "0\t0\n1\t45.5\n2\t90\n3\t135\n",
            "p_1.tif 0\np_2.tif 45.5\np_3.tif 90\np_4.tif 135\n",
        ];
        for file in files {
            assert_eq!(
                parse(file),
                Ok(StoredAngles { values: vec![0.0, 45.5, 90.0, 135.0], unit: None }),
                "{file:?}"
            );
        }
    }

    #[test]
    fn a_unit_is_taken_from_the_header_or_the_values() {
        for (file, unit) in [
            ("theta (rad)\n0\n1\n", AngleUnit::Radians),
            ("0°\n1°\n", AngleUnit::Degrees),
            ("# deg\n0\n1\n", AngleUnit::Degrees),
        ] {
            assert_eq!(parse(file), Ok(StoredAngles { values: vec![0.0, 1.0], unit: Some(unit) }));
        }
    }

    #[test]
    fn doubt_gets_a_message_with_the_line() {
        let files = [
            ("0,0\n1,2\n2,4\n3,6\n", "line 2, \"1,2\", could be two columns"),
            ("0,800\n9,807\n18,799\n27,801\n36,803\n", "could be two columns"),
            ("n,angle\n0,NaN\n1,0.5\n2,1.0\n", "line 2"),
            ("0\n1\noops\n3\n4\n", "line 3"),
            ("0\n1\n2\nnan\n", "line 4"),
            ("0 3.5\n7 4.5\n9 5.5\n", "unclear which is the angle"),
            ("angle\n\n", "no angles"),
        ];
        for (file, message) in files {
            let cause = parse(file).unwrap_err();
            assert!(cause.contains(message), "{file:?} gave {cause}");
        }
    }

    #[test]
    fn a_header_says_which_column_holds_the_angles() {
        let tables = [
            "index,angle\n0,0\n1,2\n2,4\n",
            "angle,counts\n0,800\n2,807\n4,799\n",
            "# frame,angle\n20,0\n21,2\n22,4\n",
            "n angle (deg) t\n0 0 5\n1 2 6\n2 4 9\n",
            "t,angle\ns,deg\n7.5,0\n8,2\n9,4\n",
        ];
        for table in tables {
            assert_eq!(parse(table).unwrap().values, [0.0, 2.0, 4.0], "{table:?}");
        }
    }
}
