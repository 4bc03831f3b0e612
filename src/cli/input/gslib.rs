//! GSLIB, or simplified Geo-EAS: a title, the number of columns, a name on each line, and then rows of numbers.

use std::io::{BufRead, BufReader, Read};

use super::dialect::{Dialect, Layout};
use super::{MOST_COLUMNS, Source, text, unreadable};
use crate::names::fold;
use crate::table::Cell;

/// The columns' names, if the text starts as a GSLIB file does.
pub fn names(start: &[u8], expects: &[&str]) -> Option<Vec<String>> {
    let text = String::from_utf8_lossy(start);
    let mut lines = text.lines().map(str::trim);
    let title = lines.next()?;
    // The sizes of a grid may follow the count.
    let count =
        lines.next()?.split_whitespace().next()?.parse().ok().filter(|count| (1..=MOST_COLUMNS).contains(count))?;
    let names: Vec<String> = lines.by_ref().take(count).map(String::from).collect();
    let is_word = |cell: &str| matches!(Cell::Text(cell).value(), Cell::Text(_));
    // Na is sodium here, but under a count of 1 it would be the missing cell of a plain column.
    let is_name = |name: &String| {
        name.split_whitespace()
            .next()
            .is_some_and(|word| is_word(word) || (count > 1 && word.starts_with(char::is_alphabetic)))
    };
    let row: Vec<&str> = lines.find(|line| !line.is_empty())?.split_whitespace().collect();
    let is_header = expects.iter().any(|name| fold(name) == fold(title)) && count == 1;
    (names.iter().all(is_name) && row.len() == count && !row.iter().any(|cell| is_word(cell)) && !is_header)
        .then_some(names)
}

pub fn open(stream: Box<dyn Read>, names: Vec<String>) -> Result<Source, String> {
    let mut rest = BufReader::new(stream);
    let lines = 2 + names.len() as u64;
    (0..lines).try_for_each(|_| rest.skip_until(b'\n').map(drop)).map_err(unreadable)?;
    let dialect = Dialect { delimiter: b' ', terminator: b'\n' };
    let layout = Layout {
        dialect,
        marks: Default::default(),
        skip: 0,
        width: names.len(),
        header: Some(names),
        wordy: Vec::new(),
    };
    // Empty lines take the header's place, so that messages give the file's own line numbers.
    text::with_layout(Box::new(std::io::repeat(b'\n').take(lines).chain(rest)), layout, lines)
}
