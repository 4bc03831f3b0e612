//! An input's partial dependence (Friedman 2001): the mean along that input, averaged over training rows.
//!
//! Each row has a curve of its own. Where those differ by more than their level, the input interacts with another, and the
//! other whose groups of rows differ most in shape is its strongest partner.

use ndarray::{Array1, Array2, ArrayView1, Axis, s};

use super::subject::Subject;
use crate::Result;
use crate::cli::settings::commonest;
use crate::columnwise::median;
use crate::table::Column;
use crate::text::{label, short};

/// The rows that are averaged over, and the fewest in a group.
const ROWS: usize = 120;
const LEAST_ROWS: usize = 8;
/// The levels that are a group each, from the commonest.
const MOST_GROUPS: usize = 3;

pub struct Dependence {
    pub mean: Array1<f64>,
    /// The ends of its central 95%.
    pub ends: [Array1<f64>; 2],
    /// The average within each group of the strongest partner, with that group in words.
    pub groups: Vec<(String, Array1<f64>)>,
    /// The RMS by which those differ in shape from the average of all, in the target's unit.
    pub interaction: f64,
}

/// Groups of rows by their codes in a column: its commonest levels, or the two sides of its median.
fn groups(column: &Column, codes: ArrayView1<'_, f64>) -> Vec<(String, Vec<usize>)> {
    let group = |sign: &str, code: f64, has: fn(&f64, &f64) -> bool| {
        let name = format!("{} {sign} {}", label(&column.name, 16), label(&column.show(code, short), 16));
        (name, Vec::from_iter((0..codes.len()).filter(|&row| has(&codes[row], &code))))
    };
    let middle = median(codes.iter().copied());
    let all = match column.levels() {
        Some(_) => commonest(codes.iter().copied())
            .into_iter()
            .take(MOST_GROUPS)
            .map(|code| group("=", code, f64::eq))
            .collect(),
        None if codes.iter().any(|&code| code > middle) => {
            vec![group("≤", middle, f64::le), group(">", middle, f64::gt)]
        }
        None => vec![group("<", middle, f64::lt), group("≥", middle, f64::ge)],
    };
    all.into_iter().filter(|group| group.1.len() >= LEAST_ROWS).collect()
}

impl Dependence {
    /// That on column `at`, at these codes of it. Columns that the user holds have their value in every row.
    pub fn new(subject: &Subject<'_>, at: usize, codes: &[f64]) -> Result<Self> {
        let Subject { model, schema, .. } = subject;
        let places = schema.places();
        let set = |x: &mut Array2<f64>, at: usize, code: f64| {
            x.slice_mut(s![.., places[at].clone()])
                .rows_mut()
                .into_iter()
                .for_each(|row| schema.columns[at].write(code, row));
        };
        let mut x = model.random_inputs(ROWS);
        subject.given.iter().for_each(|&held| set(&mut x, held, subject.held[held]));
        let of_rows = schema.codes(&x);
        let mut queries = Array2::zeros((0, x.ncols()));
        for &code in codes {
            set(&mut x, at, code);
            queries.append(Axis(0), x.view()).expect("one width");
        }
        // Codes × rows.
        let curves =
            model.plain_mean(&queries)?.into_shape_with_order((codes.len(), ROWS)).expect("one for each query");
        let average = |curves: &Array2<f64>| curves.sum_axis(Axis(1)) / curves.ncols() as f64;
        let mean = average(&curves);
        let samples = model.samples().evaluate(&queries)?;
        let std = |rows: ndarray::ArrayView2<'_, f64>| (rows.sum_axis(Axis(0)) / ROWS as f64).std(0.0);
        let stds = samples.axis_chunks_iter(Axis(0), ROWS).map(|rows| if rows.is_empty() { 0.0 } else { std(rows) });
        let stds = Array1::from_iter(stds);
        let (low, high) = if model.likelihood().model().is_binary() { (0.0, 1.0) } else { (f64::MIN, f64::MAX) };
        let ends = [-1.96, 1.96].map(|reach| (&mean + reach * &stds).clamp(low, high));

        let by_partner = |partner: usize| {
            let mut squares = 0.0;
            let curve = |(name, rows): (String, Vec<usize>)| {
                let curve = average(&curves.select(Axis(1), &rows));
                squares += (&curve - &mean).var(0.0) * rows.len() as f64 / ROWS as f64;
                (name, curve)
            };
            let groups =
                Vec::from_iter(groups(&schema.columns[partner], of_rows.column(partner)).into_iter().map(curve));
            (groups, squares.sqrt())
        };
        let partners = subject.others(&[at]).into_iter().map(by_partner).filter(|found| found.0.len() > 1);
        let (groups, interaction) = partners.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
        Ok(Self { mean, ends, groups, interaction })
    }
}
