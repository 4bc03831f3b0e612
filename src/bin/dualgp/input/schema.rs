//! How a table's columns become a model's inputs. It is saved in the model.

use dualgp::{Error, Posterior, Result};
use serde::{Deserialize, Serialize};

use super::cell::{date, is_local_date, is_missing, number, plain};
use super::names::{self, listed};
use super::{Record, Source, fps};

const KEY: &str = "dualgp.columns";
const MOST_CATEGORIES: usize = 1000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A number or a date: the first cell decides.
    Undecided,
    Number,
    /// In days since 1970-01-01 UTC.
    Date,
    /// One input for each category, which is 1 in that category's rows.
    Categories(Vec<String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// The cells that have been found missing.
    #[serde(skip)]
    pub missing: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Schema {
    pub columns: Vec<Column>,
    /// The column of the rows' own noise variances.
    pub noise: Option<String>,
    /// Every name of the training table, for later files of that shape without a header.
    pub header: Vec<String>,
    /// Whether inputs must be whole counts.
    #[serde(skip)]
    pub counts: bool,
}

/// 2 and 2.0 are one category: a program that meets a gap in a column of whole numbers writes the latter.
fn category(cell: &str) -> &str {
    cell.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(cell)
}

impl Column {
    pub fn new(name: String, kind: Kind) -> Self {
        Self { name, kind, missing: 0 }
    }

    /// The number of inputs that it becomes.
    pub fn width(&self) -> usize {
        if let Kind::Categories(names) = &self.kind { names.len() } else { 1 }
    }

    /// A cell's number, day or category's position, or `None` if it is missing.
    /// While `training`, a new category is added.
    pub fn code(&mut self, cell: &str, training: bool) -> Result<Option<f64>, String> {
        let shown = || cell.chars().take(40).collect::<String>();
        if let Kind::Categories(names) = &mut self.kind {
            if is_missing(cell) {
                return Ok(None);
            }
            let known = names.iter().position(|name| category(name) == category(cell));
            return match known {
                Some(at) => Ok(Some(at as f64)),
                None if !training => Err(format!(
                    "the model has not seen the category '{}'. It knows {}; correct the cell, or fit again with such rows",
                    shown(),
                    listed(names)
                )),
                None if names.len() == MOST_CATEGORIES => {
                    Err(format!("it has more than {MOST_CATEGORIES} categories; leave it out with --ignore"))
                }
                None => {
                    names.push(cell.into());
                    Ok(Some((names.len() - 1) as f64))
                }
            };
        }
        let found =
            number(cell).map(|value| (Kind::Number, value)).or_else(|| date(cell).map(|days| (Kind::Date, days)));
        match found {
            Some((_, value)) if value.is_infinite() => {
                Err(format!("'{}' is infinite; correct the cell, or remove the row", shown()))
            }
            Some((kind, value)) if self.kind == Kind::Undecided || self.kind == kind => {
                self.kind = kind;
                Ok(Some(value))
            }
            _ if is_missing(cell) || cell == "None" => Ok(None),
            _ if is_local_date(cell) && cell.find('-') == Some(4) && self.kind != Kind::Number => {
                Err(format!("'{}' is not a valid date; write a day that exists as YYYY-MM-DD", shown()))
            }
            _ if is_local_date(cell) && self.kind != Kind::Number => Err(format!(
                "'{}' is not an ISO date, and day and month are never guessed; write dates as YYYY-MM-DD",
                shown()
            )),
            _ if self.kind == Kind::Date => Err(format!(
                "'{}' is not an ISO date, as this column's other cells are; write it as YYYY-MM-DD",
                shown()
            )),
            _ if cell
                .trim_start_matches('-')
                .chars()
                .all(|c| c.is_ascii_digit() || " .,'\u{a0}\u{202f}".contains(c))
                && cell.len() > 4 =>
            {
                Err(format!("'{}' is not a plain number; remove its thousands separators", shown()))
            }
            _ if self.kind == Kind::Undecided => Err(format!(
                "'{}' is text. Leave the column out with --ignore '{1}', or encode it with --categorical '{1}'. If this row holds units, remove it",
                shown(),
                self.name
            )),
            _ if training => Err(format!(
                "'{}' is not a number; correct the cell, or if the column is text use --ignore or --categorical",
                shown()
            )),
            _ => Err(format!("'{}' is not a number; correct the cell", shown())),
        }
    }
}

impl Schema {
    /// Inputs that are plain numbers.
    pub fn numeric(names: impl IntoIterator<Item = String>) -> Self {
        Self {
            columns: names.into_iter().map(|name| Column::new(name, Kind::Number)).collect(),
            noise: None,
            header: Vec::new(),
            counts: false,
        }
    }

    /// The schema that the model was saved with. One from Rust or Python has only numbers.
    pub fn of(model: &Posterior) -> Result<Self> {
        let schema = match model.metadata(KEY) {
            Some(json) => serde_json::from_str(json).ok().filter(|schema: &Self| schema.inputs() == model.inputs()),
            None => Some(Self::numeric(
                model.input_names().map_or_else(|| names::numbered(model.inputs()).collect(), <[_]>::to_vec),
            )),
        };
        let schema = schema.ok_or_else(|| {
            Error::InvalidInput(
                "this model's description of its columns cannot be read; upgrade dualgp, or fit it again".into(),
            )
        })?;
        Ok(Self { counts: model.lengthscales().is_empty(), ..schema })
    }

    pub fn attach(&self, model: Posterior) -> Posterior {
        model.with_input_names(self.input_names()).with_metadata(KEY, serde_json::to_string(self).expect("plain data"))
    }

    pub fn inputs(&self) -> usize {
        self.columns.iter().map(Column::width).sum()
    }

    pub fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| &*column.name).collect()
    }

    pub fn input_names(&self) -> Vec<String> {
        let of = |column: &Column| match &column.kind {
            Kind::Categories(names) => names.iter().map(|name| format!("{}={name}", column.name)).collect(),
            _ => vec![column.name.clone()],
        };
        self.columns.iter().flat_map(of).collect()
    }

    /// The inputs of a row with these codes, one for each column.
    pub fn expand<'a>(&'a self, codes: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
        self.columns.iter().zip(codes).flat_map(|(column, &code)| {
            let hot = matches!(column.kind, Kind::Categories(_));
            (0..column.width()).map(move |at| if hot { f64::from(at as f64 == code) } else { code })
        })
    }

    /// Where a later file has each column. An array has them all, in order. A table without a header
    /// must have the inputs alone, or the training table's shape.
    pub fn locate(&self, source: &mut Source) -> Result<Vec<usize>> {
        let count = source.width.unwrap_or(source.names.len());
        let file = &source.name;
        if source.width.is_some() && (count != self.columns.len() || count != self.inputs()) {
            refuse!(
                "{file} has {count} values in a row, and the model has {} inputs; give the same inputs as for the fit, and categories in a table",
                self.inputs()
            );
        } else if source.width.is_some() {
            return Ok((0..count).collect());
        } else if !source.named && count == self.columns.len() {
            source.names = self.names().into_iter().map(String::from).collect();
        } else if !source.named && count == self.header.len() {
            source.names = self.header.clone();
        } else if !source.named && self.names().iter().any(|name| source.column(name).is_err()) {
            refuse!(
                "{file} has no header and {count} columns, and the model needs {}; add a header that names them",
                listed(&self.input_names())
            );
        } else if let (Err(_), Ok(at)) = (source.column(&self.columns[0].name), source.column(fps::COLUMN)) {
            source.hex = Some(fps::HexColumn { at, own: count, bits: self.columns.len() });
            source.names.extend(self.names().into_iter().map(String::from));
            return Ok((count..source.names.len()).collect());
        }
        self.columns.iter().map(|column| source.column(&column.name)).collect()
    }
}

impl Source {
    /// The code of one cell. A missing one is an error, unless such rows are being dropped.
    pub(super) fn code(&self, record: &Record, at: usize, column: &mut Column, training: bool) -> Result<Option<f64>> {
        let code = if self.width.is_some() {
            let value = record.numbers[at];
            if value.is_infinite() {
                Err("the value is infinite; correct it, or remove the row".into())
            } else {
                Ok(Some(value).filter(|value| !value.is_nan()))
            }
        } else {
            let cell = plain(&record.text[at]);
            let ambiguous = !matches!(column.kind, Kind::Categories(_)) && self.marks.is_ambiguous(cell);
            if ambiguous {
                Err(format!(
                    "in '{cell}' the mark could be a decimal mark or separate thousands; save the file with decimal points and no separators"
                ))
            } else {
                column.code(cell, training)
            }
        };
        column.missing += usize::from(code == Ok(None));
        match code {
            Ok(None) if !self.drop_missing && matches!(column.kind, Kind::Categories(_)) => Err(self.fault(
                record,
                at,
                "the value is missing (empty, NA or NaN); fill it in, rename it if it is a category, or pass --drop-missing to leave such rows out",
            )),
            Ok(None) if !self.drop_missing => Err(self.fault(
                record,
                at,
                "the value is missing (empty, NA or NaN); fill it in, or pass --drop-missing to leave such rows out",
            )),
            code => code.map_err(|reason| self.fault(record, at, &reason)),
        }
    }

    /// Replaces `codes` with those of the schema's columns, which are at `positions`. False if one is missing.
    pub(super) fn codes(
        &self,
        record: &Record,
        schema: &mut Schema,
        positions: &[usize],
        training: bool,
        codes: &mut Vec<f64>,
    ) -> Result<bool> {
        codes.clear();
        if self.width.is_some() && record.numbers.iter().all(|value| value.is_finite()) {
            codes.extend(&record.numbers);
        } else {
            for (column, &at) in schema.columns.iter_mut().zip(positions) {
                codes.extend(self.code(record, at, column, training)?);
            }
        }
        if codes.len() < positions.len() {
            return Ok(false);
        }
        match schema.counts.then(|| codes.iter().position(|&code| f64::from(code as u16) != code)).flatten() {
            Some(k) => Err(self.fault(record, positions[k], &format!("{} is not a whole count from 0 to 65535, which fingerprint kernels need; correct it, or choose a Matérn or RBF kernel", codes[k]))),
            None => Ok(true),
        }
    }
}
