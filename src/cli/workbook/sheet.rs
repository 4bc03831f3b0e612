//! Edits to the XML of a sheet that leave every other byte of it as it was. Rows and columns count from 0.

use std::collections::BTreeMap;
use std::ops::Range;

use roxmltree::{Document, Node};
use rust_xlsxwriter::utility::{column_name_to_number, row_col_to_cell};
use serde_json::Value;

use crate::campaign::text_of;

/// A row and a column.
pub(super) type Place = (u32, u16);
/// Spans of a text, each with what takes its place.
pub(super) type Edits = Vec<(Range<usize>, String)>;

pub(super) fn edited(text: &str, mut edits: Edits) -> String {
    edits.sort_by_key(|edit| (edit.0.start, edit.0.end));
    edits.into_iter().rev().fold(text.into(), |mut text: String, (span, new)| {
        text.replace_range(span, &new);
        text
    })
}

/// The elements with this name, whatever their prefix.
pub(super) fn elements<'a, 'x>(under: Node<'a, 'x>, name: &'a str) -> impl Iterator<Item = Node<'a, 'x>> {
    under.descendants().filter(move |node| node.is_element() && node.tag_name().name() == name)
}

/// The place of a name such as `B7`.
fn place(name: &str) -> Option<Place> {
    let (letters, digits) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
    let is_column = (1..=3).contains(&letters.len()) && letters.bytes().all(|letter| letter.is_ascii_uppercase());
    Some((digits.parse::<u32>().ok()?.checked_sub(1)?, is_column.then(|| column_name_to_number(letters))?))
}

/// The corners of an element's `ref`, such as `A1:D9`.
pub(super) fn corners(node: Node<'_, '_>) -> Option<[Place; 2]> {
    let name = node.attribute("ref")?;
    let (first, last) = name.split_once(':').unwrap_or((name, name));
    Some([place(first)?, place(last)?])
}

pub(super) fn holds([first, last]: [Place; 2], (row, column): Place) -> bool {
    (first.0..=last.0).contains(&row) && (first.1..=last.1).contains(&column)
}

/// The edit that makes an element's `ref` reach at least this far.
pub(super) fn extension(node: Node<'_, '_>, (row, column): Place) -> Option<(Range<usize>, String)> {
    let [first, last] = corners(node)?;
    let name =
        format!("{}:{}", row_col_to_cell(first.0, first.1), row_col_to_cell(row.max(last.0), column.max(last.1)));
    Some((node.attribute_node("ref")?.range_value(), name))
}

fn escaped(text: &str) -> String {
    // A sheet reads _x0041_ as a character's number, and XML holds no control characters.
    let text = text.replace("_x", "_x005F_x").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace(char::is_control, " ")
}

pub(super) struct Sheet<'a, 'x> {
    text: &'x str,
    data: Node<'a, 'x>,
    rows: BTreeMap<u32, Node<'a, 'x>>,
    cells: BTreeMap<Place, Node<'a, 'x>>,
}

impl<'a, 'x> Sheet<'a, 'x> {
    /// `None` if it has no rows, or some row or cell does not say where it is.
    pub fn new(document: &'a Document<'x>) -> Option<Self> {
        let data = elements(document.root(), "sheetData").next().filter(Node::has_children)?;
        let rows =
            elements(data, "row").map(|row| Some((row.attribute("r")?.parse::<u32>().ok()?.checked_sub(1)?, row)));
        let cells = elements(data, "c").map(|cell| Some((place(cell.attribute("r")?)?, cell)));
        Some(Self {
            text: document.input_text(),
            data,
            rows: rows.collect::<Option<_>>()?,
            cells: cells.collect::<Option<_>>()?,
        })
    }

    /// Whether a cell has a value or a formula.
    pub fn is_filled(&self, at: Place) -> bool {
        self.cells
            .get(&at)
            .is_some_and(|cell| cell.descendants().any(|node| node.is_text() || node.tag_name().name() == "f"))
    }

    /// The last column that is filled in some of these rows.
    pub fn last_column(&self, rows: Range<u32>) -> u16 {
        let places = self.cells.range((rows.start, 0)..(rows.end, 0)).map(|(&at, _)| at);
        places.filter(|&at| self.is_filled(at)).map(|at| at.1).max().unwrap_or(0)
    }

    /// The prefix of its elements' names, with the colon.
    fn prefix(&self) -> &str {
        let tag = &self.text[self.data.range().start + 1..];
        &tag[..tag.find("sheetData").unwrap_or(0)]
    }

    /// A cell in its own style, or else in that of the cell `like`.
    fn cell(&self, at: Place, value: &Value, like: Place) -> String {
        let style =
            self.cells.get(&at).or(self.cells.get(&like)).and_then(|cell| cell.attribute("s")?.parse::<u32>().ok());
        let style = style.map_or(String::new(), |style| format!(" s=\"{style}\""));
        let (x, name, text) = (self.prefix(), row_col_to_cell(at.0, at.1), escaped(&text_of(value)));
        match value {
            Value::Null => format!("<{x}c r=\"{name}\"{style}/>"),
            Value::Number(_) => format!("<{x}c r=\"{name}\"{style}><{x}v>{text}</{x}v></{x}c>"),
            _ => format!(
                "<{x}c r=\"{name}\"{style} t=\"inlineStr\"><{x}is><{x}t xml:space=\"preserve\">{text}</{x}t></{x}is></{x}c>"
            ),
        }
    }

    /// The edits that put these values in their places, each in the style of another cell. A null is an empty cell, and
    /// leaves one that is there as it is.
    pub fn put(&self, values: &BTreeMap<Place, (Value, Place)>) -> Edits {
        let (x, all) = (self.prefix(), Vec::from_iter(values));
        let of_row = |new: &[(&Place, &(Value, Place))]| {
            let row = new[0].0.0;
            let old = self.cells.range((row, 0)..(row + 1, 0));
            let mut cells = BTreeMap::from_iter(old.map(|(&at, cell)| (at, self.text[cell.range()].to_owned())));
            for &(&at, (value, like)) in
                new.iter().filter(|(at, (value, _))| !(value.is_null() && self.cells.contains_key(at)))
            {
                cells.insert(at, self.cell(at, value, *like));
            }
            let (span, attributes) = match self.rows.get(&row) {
                // `spans` is a hint at the row's columns, which would no longer hold.
                Some(old) => {
                    let kept = old.attributes().filter(|attribute| attribute.name() != "spans");
                    (old.range(), Vec::from_iter(kept.map(|attribute| &self.text[attribute.range()])).join(" "))
                }
                None => {
                    let before = self.rows.range(..row).next_back().map(|(_, node)| node.range().end);
                    let end = before.unwrap_or_else(|| self.data.first_child().expect("some rows").range().start);
                    (end..end, format!("r=\"{}\"", row + 1))
                }
            };
            (span, format!("<{x}row {attributes}>{}</{x}row>", String::from_iter(cells.into_values())))
        };
        all.chunk_by(|a, b| a.0.0 == b.0.0).map(of_row).collect()
    }
}
