//! Appending suggestions to a sheet of a workbook. Only that sheet's new cells and the ranges that hold them change, and every
//! other part of the archive is copied as it is. Whatever cannot be kept that way is refused.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::path::Path;

use roxmltree::Document;
use rust_xlsxwriter::utility::row_col_to_cell;
use serde_json::Value;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::sheet::{Edits, Place, Sheet, corners, edited, elements, extension, holds};
use crate::campaign::ROUND;
use crate::cli::input::{ReadArgs, SheetLayout};
use crate::error::invalid;
use crate::names::find;
use crate::table::Table;
use crate::{Experiment, Result};

const BOOK: &str = "xl/workbook.xml";
const ROWS: u32 = 1 << 20;

type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;
/// A failure is the reason why rows cannot be added.
type Attempt<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn part(archive: &mut Archive<'_>, name: &str) -> Attempt<String> {
    Ok(std::io::read_to_string(archive.by_name(name)?)?)
}

/// The ID and the name of each part that this one refers to.
fn relations(archive: &mut Archive<'_>, name: &str) -> Attempt<Vec<(String, String)>> {
    let (folder, file) = name.rsplit_once('/').unwrap_or(("", name));
    let Ok(text) = part(archive, &format!("{folder}/_rels/{file}.rels")) else { return Ok(Vec::new()) };
    let resolved = |target: &str| {
        let mut steps = Vec::from_iter(folder.split('/').filter(|_| !target.starts_with('/')));
        for step in target.split('/').filter(|step| !step.is_empty()) {
            if step == ".." { steps.truncate(steps.len().saturating_sub(1)) } else { steps.push(step) }
        }
        steps.join("/")
    };
    let document = Document::parse(&text)?;
    let each = elements(document.root(), "Relationship");
    Ok(each.filter_map(|node| Some((node.attribute("Id")?.into(), resolved(node.attribute("Target")?)))).collect())
}

/// The name of the part that an element refers to.
fn target(node: roxmltree::Node<'_, '_>, relations: &[(String, String)]) -> Attempt<String> {
    let id = node.attributes().find(|attribute| attribute.name() == "id").map(|attribute| attribute.value());
    Ok(relations.iter().find(|relation| Some(&*relation.0) == id).ok_or("one of its parts is missing")?.1.clone())
}

/// A workbook that rows can be added to.
pub struct WorkbookAppendix<'a> {
    path: &'a Path,
    layout: SheetLayout,
    /// The last row that has an experiment, or else the header.
    last: u32,
}

impl<'a> WorkbookAppendix<'a> {
    /// `table` was read from `bytes` with these `options`. `used` names the columns that an experiment fills.
    pub fn new(path: &'a Path, bytes: &[u8], options: &ReadArgs, table: &Table<'_>, used: &[String]) -> Result<Self> {
        let layout = SheetLayout::of(bytes, options, &table.names).map_err(|reason| refusal(path, &reason))?;
        let columns = Vec::from_iter(used.iter().filter_map(|name| table.column(name).ok()));
        let last = (0..table.rows()).rfind(|&row| columns.iter().any(|&column| !table.text(row, column).is_empty()));
        let last = last.map_or(layout.header, |row| table.lines[row] as u32 - 1);
        // Excel and LibreOffice mark a workbook that they have open, and would save over the new rows.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match [format!("~${name}"), format!(".~lock.{name}#")]
            .into_iter()
            .find(|mark| path.with_file_name(mark).exists())
        {
            Some(mark) => Err(invalid!(
                "{} is open in a spreadsheet program, as {mark} shows; save and close it first",
                path.display()
            )),
            None => Ok(Self { path, layout, last }),
        }
    }

    /// The workbook with the batch as pending rows.
    pub fn with_rows(&self, bytes: &[u8], batch: &[Experiment], round: u64) -> Result<Vec<u8>> {
        self.rewrite(bytes, batch, round).map_err(|reason| refusal(self.path, &reason.to_string()))
    }

    fn rewrite(&self, bytes: &[u8], batch: &[Experiment], round: u64) -> Attempt<Vec<u8>> {
        let archive = &mut ZipArchive::new(Cursor::new(bytes))?;
        if archive.index_for_name("_xmlsignatures/origin.sigs").is_some() {
            return Err("it is signed, and a change would break the signature".into());
        }
        let mut changed = self.changed_parts(archive, batch, round)?;
        let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
        for at in 0..archive.len() {
            let file = archive.by_index_raw(at)?;
            match changed.remove_entry(&*file.name()?) {
                None => writer.raw_copy_file(file)?,
                Some((name, text)) => {
                    writer.start_file(name, SimpleFileOptions::default())?;
                    writer.write_all(text.as_bytes())?;
                }
            }
        }
        Ok(writer.finish()?.into_inner())
    }

    /// The new text of each part that changes, by its name.
    fn changed_parts(
        &self,
        archive: &mut Archive<'_>,
        batch: &[Experiment],
        round: u64,
    ) -> Attempt<BTreeMap<String, String>> {
        let text = part(archive, BOOK)?;
        let book = Document::parse(&text)?;
        let entry = elements(book.root(), "sheet").find(|sheet| sheet.attribute("name") == Some(&self.layout.sheet));
        let name = target(entry.ok_or("its sheet is missing")?, &relations(archive, BOOK)?)?;
        // Formulas over the table have the old rows' values saved.
        let calculations = elements(book.root(), "calcPr").filter(|node| !node.has_attribute("fullCalcOnLoad"));
        let starts = calculations.filter_map(|node| node.attributes().next()).map(|first| first.range().start);
        let mut changed = BTreeMap::from([(
            BOOK.into(),
            edited(&text, starts.map(|at| (at..at, "fullCalcOnLoad=\"1\" ".into())).collect()),
        )]);

        let text = part(archive, &name)?;
        let document = Document::parse(&text)?;
        let end = self.last + batch.len() as u32;
        let mut is_listed = false;
        for entry in elements(document.root(), "tablePart") {
            let name = target(entry, &relations(archive, &name)?)?;
            let text = part(archive, &name)?;
            if let Some(edits) = self.extended_list(&Document::parse(&text)?, end)? {
                changed.insert(name, edited(&text, edits));
                is_listed = true;
            }
        }
        let sheet = Sheet::new(&document).ok_or("its cells do not say where they are")?;
        // A column beside one of Excel's tables would not be sorted with it.
        let values = self.values(&sheet, batch, round, !is_listed);
        self.check_room(&document, &sheet, &values)?;
        let mut edits = sheet.put(&values);
        let widest = values.keys().map(|at| at.1).max().unwrap_or(0);
        edits.extend(elements(document.root(), "dimension").filter_map(|node| extension(node, (end, widest))));
        let filters = elements(document.root(), "autoFilter")
            .filter(|&node| corners(node).is_some_and(|span| span[0].0 == self.layout.header));
        edits.extend(filters.filter_map(|node| extension(node, (end, 0))));
        changed.insert(name, edited(&text, edits));
        Ok(changed)
    }

    /// The edits that make one of Excel's tables reach the row `end`, if it is that of the results.
    fn extended_list(&self, document: &Document<'_>, end: u32) -> Attempt<Option<Edits>> {
        let list = document.root_element();
        let is_ours =
            |span: &[Place; 2]| self.layout.columns.iter().any(|column| holds(*span, (self.layout.header, column.1)));
        let Some([_, last]) = corners(list).filter(is_ours) else { return Ok(None) };
        if list.attribute("totalsRowCount").is_some_and(|count| count != "0") && last.0 <= end {
            return Err("its table ends in a row of totals".into());
        }
        Ok(Some(
            [list]
                .into_iter()
                .chain(elements(list, "autoFilter"))
                .filter_map(|node| extension(node, (end, 0)))
                .collect(),
        ))
    }

    /// Each new cell's value, and the cell that it takes its style from. `may_number` allows a new column of rounds.
    fn values(
        &self,
        sheet: &Sheet<'_, '_>,
        batch: &[Experiment],
        round: u64,
        may_number: bool,
    ) -> BTreeMap<Place, (Value, Place)> {
        let SheetLayout { header, columns, .. } = &self.layout;
        let (mut names, mut columns): (Vec<String>, Vec<u16>) = columns.iter().cloned().unzip();
        let mut values = BTreeMap::new();
        if may_number && find(&names, ROUND).is_err() {
            let column = sheet.last_column(*header..self.last + batch.len() as u32 + 1) + 1;
            values.insert((*header, column), (ROUND.into(), (*header, columns[0])));
            names.push(ROUND.into());
            columns.push(column);
        }
        // A header's style is not that of its rows.
        let like = if self.last > *header { self.last } else { ROWS };
        for (experiment, row) in batch.iter().zip(self.last + 1..) {
            values.extend(columns.iter().map(|&column| ((row, column), (Value::Null, (like, column)))));
            for (name, value) in experiment.cells.iter().chain([&(ROUND.into(), round.into())]) {
                let place = find(&names, name).ok().map(|at| columns[at]);
                values.extend(place.map(|column| ((row, column), (value.clone(), (like, column)))));
            }
        }
        values
    }

    fn check_room(
        &self,
        document: &Document<'_>,
        sheet: &Sheet<'_, '_>,
        values: &BTreeMap<Place, (Value, Place)>,
    ) -> Attempt<()> {
        if elements(document.root(), "sheetProtection")
            .any(|node| matches!(node.attribute("sheet"), Some("1" | "true")))
        {
            return Err("its sheet is protected".into());
        }
        let merged = Vec::from_iter(elements(document.root(), "mergeCell").filter_map(corners));
        let is_taken = |at: Place| at.0 >= ROWS || sheet.is_filled(at) || merged.iter().any(|&span| holds(span, at));
        match values.iter().find(|&(&at, (value, _))| !value.is_null() && is_taken(at)) {
            Some((&(row, column), _)) => Err(format!("the cell {} is not free", row_col_to_cell(row, column)).into()),
            None => Ok(()),
        }
    }
}

fn refusal(path: &Path, reason: &str) -> crate::Error {
    invalid!(
        "rows cannot be added to {}, which is left as it is: {reason}; change that, or omit --append and paste the rows in",
        path.display()
    )
}
