//! A regular grid, in place of a file of queries.

use std::sync::Arc;

use super::{Queries, ReadArgs, Record, Records, Source, Type};
use crate::cli::{console, settings};
use crate::error::refuse;
use crate::table::cell::{date, format_date};
use crate::table::{Cell, Column, Schema};
use crate::{Posterior, Result, limits};

/// The points of an axis that is given no count.
const USUAL_COUNT: usize = 50;

#[derive(clap::Args)]
#[command(next_help_heading = "A grid, in place of a query file")]
pub struct GridArgs {
    /// An axis; the last varies fastest. NAME alone spans the training range, or has every level
    #[arg(long, value_name = "NAME=LOW:HIGH:COUNT", num_args = 1.., conflicts_with = "query")]
    grid: Vec<String>,
    /// Hold another input here. By default at its median, or its commonest level
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., requires = "grid", conflicts_with = "query")]
    at: Vec<String>,
}

struct Axis {
    low: f64,
    high: f64,
    count: usize,
}

struct Grid {
    schema: Arc<Schema>,
    axes: Vec<(usize, Axis)>,
    /// A code for each column.
    codes: Vec<f64>,
    rows: std::ops::Range<usize>,
}

impl Axis {
    fn parse(model: &Posterior, schema: &Arc<Schema>, at: usize, text: &str) -> Result<Self, String> {
        match (schema.columns[at].levels(), text) {
            (Some(levels), "") => {
                Ok(Self { low: 0.0, high: levels.names.len() as f64 - 1.0, count: levels.names.len() })
            }
            (Some(_), _) => {
                Err("a category has no range; give its name alone for every level, or hold it with --at".into())
            }
            (None, "") => {
                let [low, high] = model.range_of(schema.places()[at].start);
                Ok(Self { low, high, count: USUAL_COUNT })
            }
            (None, _) => {
                let parts = text.rsplit_once(':').filter(|(range, _)| range.contains(':'));
                let counted = parts
                    .and_then(|(range, count)| Some((range, count.trim().parse().ok().filter(|&count| count > 0)?)));
                let (range, count) =
                    counted.ok_or("write it as NAME=LOW:HIGH:COUNT, with a whole count of at least 1")?;
                settings::range(schema, at, range).map(|[low, high]| Self { low, high, count })
            }
        }
    }

    /// The code at this step. Steps are even on the column's own scale.
    fn code(&self, column: &Column, step: usize) -> f64 {
        let steps = (self.count - 1).max(1) as f64;
        let between = |low: f64, high: f64| (low * (steps - step as f64) + high * step as f64) / steps;
        let code = if column.log { between(self.low.ln(), self.high.ln()).exp() } else { between(self.low, self.high) };
        match step {
            0 => self.low,
            _ if step + 1 == self.count => self.high,
            _ if column.is_date() => date(&format_date(code)).unwrap_or(code),
            // Round to 15 digits, so that 0.3 does not print as 0.30000000000000004.
            _ => format!("{code:.14e}").parse().unwrap_or(code),
        }
    }
}

impl GridArgs {
    /// The grid's rows, and the columns of its axes.
    pub fn queries(&self, model: &Posterior, options: &ReadArgs) -> Result<(Queries, Vec<usize>)> {
        let schema = options.schema(model)?;
        if schema.counts {
            refuse!("this model compares fingerprints, so it has no grid; give a file of queries");
        }
        let axes =
            settings::by_column(&schema, "--grid", &self.grid, |at, text| Axis::parse(model, &schema, at, text))?;
        let given = settings::by_column(&schema, "--at", &self.at, |at, text| settings::value(&schema, at, text))?;
        let varied: Vec<usize> = axes.iter().map(|axis| axis.0).collect();
        if let Some(&(at, _)) = given.iter().find(|setting| varied.contains(&setting.0)) {
            refuse!("'{}' is in both --grid and --at; give it once", schema.columns[at].name);
        }
        let rows = axes.iter().map(|(_, axis)| axis.count).fold(1, usize::saturating_mul);
        limits::ROWS.check(rows)?;
        let codes = settings::held(model, &schema, &given);
        let typical =
            (0..codes.len()).filter(|at| !varied.contains(at) && given.iter().all(|setting| setting.0 != *at));
        let typical = settings::describe(&schema, &codes, typical);
        if !typical.is_empty() {
            console::note(&format!("the grid is at {}; --at sets other values", crate::text::label(&typical, 300)));
        }
        let types = schema.columns.iter().map(Type::of).collect();
        let names = schema.names().into_iter().map(String::from).collect();
        let grid = Grid { schema: schema.clone(), axes, codes, rows: 0..rows };
        let source = Source { name: "the grid".into(), types, ..Source::new(names, None, grid) };
        // A point of a grid is never a code for a missing value.
        Ok((Queries::new(source, Schema { missing: Vec::new(), ..(*schema).clone() }.into(), false)?, varied))
    }
}

impl Records for Grid {
    fn next(&mut self, record: &mut Record) -> Result<bool, String> {
        let Some(row) = self.rows.next() else { return Ok(false) };
        let mut rest = row;
        for (at, axis) in self.axes.iter().rev() {
            self.codes[*at] = axis.code(&self.schema.columns[*at], rest % axis.count);
            rest /= axis.count;
        }
        record.line = row as u64 + 1;
        record.text.clear();
        record.typed.clear();
        for (column, &code) in self.schema.columns.iter().zip(&self.codes) {
            let (typed, text) = match column.cell(code) {
                Cell::Text(level) => (None, level),
                Cell::Date(days) => (Some(Cell::Date(days)), ""),
                _ => (Some(Cell::Number(code)), ""),
            };
            record.typed.push(typed);
            record.text.push_field(text);
        }
        Ok(true)
    }
}
