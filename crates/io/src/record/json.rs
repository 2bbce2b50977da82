//! How a record is spelled in JSON.

use std::path::Path;

use crate::disk;

const MAX_BYTES: u64 = 16 << 20;

/// The text of a JSON file of sinoray's; `None` if it cannot be read or is not UTF-8.
pub(crate) fn read_json(path: &Path) -> Option<String> {
    String::from_utf8(disk::read_whole(path, MAX_BYTES).ok()?).ok()
}

/// Characters beyond ASCII occur only inside JSON's strings, where escapes mean the same.
pub(super) fn escape_non_ascii(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        if unit < 0x7F {
            escaped.push(char::from(unit as u8));
        } else {
            escaped += &format!("\\u{unit:04x}");
        }
    }
    escaped
}

/// An enum as its name.
pub(super) mod by_name {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Evenly spaced numbers as `[first, step, count]`, which keeps the JSON short.
pub(super) mod as_runs {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use sinoray_core::limits::MAX_SLICES;

    pub fn serialize<S: Serializer>(numbers: &[usize], serializer: S) -> Result<S::Ok, S::Error> {
        let mut runs: Vec<[i64; 3]> = Vec::new();
        for number in numbers.iter().map(|&number| number as i64) {
            match runs.last_mut() {
                // A run's second number sets its step.
                Some([first, step, count @ 1]) => {
                    *step = number - *first;
                    *count = 2;
                }
                Some([first, step, count]) if *first + *step * *count == number => *count += 1,
                _ => runs.push([number, 1, 1]),
            }
        }
        runs.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<usize>, D::Error> {
        let runs = Vec::<(u32, i32, u32)>::deserialize(deserializer)?;
        let numbers = runs.into_iter().flat_map(|(first, step, count)| {
            (0..count).map(move |index| i64::from(first) + i64::from(step) * i64::from(index))
        });
        // A damaged count must not fill the memory.
        numbers
            .take(MAX_SLICES)
            .map(|number| usize::try_from(number).map_err(serde::de::Error::custom))
            .collect()
    }
}
