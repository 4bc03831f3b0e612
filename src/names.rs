//! Matching the names that people type to those in a header.

use unicode_normalization::UnicodeNormalization;

use crate::text::listed;

/// Default names for unnamed columns: `column_1`, `column_2` and so on.
pub fn numbered(count: usize) -> impl Iterator<Item = String> {
    (1..=count).map(|number| format!("column_{number}"))
}

/// Normalises a name for comparison: lower case, with one space for each run of whitespace and underscores.
pub fn fold(name: &str) -> String {
    name.nfc()
        .collect::<String>()
        .to_lowercase()
        .split(|c: char| c.is_whitespace() || c == '_')
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

/// 0 for a name of the eastward coordinate and 1 for one of the northward, and whether it is in degrees.
pub fn bearing(name: &str) -> Option<(usize, bool)> {
    let name = fold(name);
    // One letter is a bearing only where it is the whole name.
    if let Some(axis) = ["e", "n"].iter().position(|letter| *letter == name) {
        return Some((axis, false));
    }
    // x1 and y2 number some variables, and name no coordinate.
    name.split(|c: char| !c.is_alphanumeric()).find_map(|word| match word {
        "lon" | "long" | "lng" | "longitude" => Some((0, true)),
        "lat" | "latitude" => Some((1, true)),
        "x" | "east" | "easting" | "xloc" | "xlocation" | "xcoord" | "rechtswert" => Some((0, false)),
        "y" | "north" | "northing" | "yloc" | "ylocation" | "ycoord" | "hochwert" => Some((1, false)),
        _ => None,
    })
}

/// [`find`] for each of many names.
pub fn find_all(names: &[String], wanted: &[impl AsRef<str>]) -> Result<Vec<usize>, String> {
    let mut places = std::collections::HashMap::new();
    for (at, name) in names.iter().enumerate() {
        places.entry(&**name).and_modify(|place| *place = None).or_insert(Some(at));
    }
    let place = |name: &str| places.get(name).copied().flatten().map_or_else(|| find(names, name), Ok);
    wanted.iter().map(|name| place(name.as_ref())).collect()
}

/// The index of the only name that matches `wanted`. An exact match is preferred to one that ignores case and spacing.
pub fn find(names: &[String], wanted: &str) -> Result<usize, String> {
    let positions = |same: &dyn Fn(&str) -> bool| (0..names.len()).filter(|&at| same(&names[at])).collect::<Vec<_>>();
    let exact = positions(&|name| name.trim() == wanted.trim());
    let folded = fold(wanted);
    match if exact.is_empty() { positions(&|name| fold(name) == folded) } else { exact }[..] {
        [only] => Ok(only),
        [first, second, ..] => {
            Err(format!("columns {} and {} are both named '{wanted}'; rename one", first + 1, second + 1))
        }
        [] => {
            let scored = names.iter().map(|name| (strsim::normalized_damerau_levenshtein(&fold(name), &folded), name));
            let nearest = scored.filter(|&(likeness, _)| likeness >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0));
            let guess = nearest.map_or(String::from("."), |(_, name)| format!("; did you mean '{name}'?"));
            Err(format!("there is no column '{wanted}'{guess} The columns are {}", listed(names)))
        }
    }
}
