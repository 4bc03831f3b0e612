//! A frame's columns as the library's table. python/dualgp/_frames.py takes the frame apart.

use dualgp::Table;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

#[derive(FromPyObject)]
enum Values<'py> {
    Floats(PyReadonlyArray1<'py, f64>),
    /// Dates, with whether they have a zone.
    Dates(PyReadonlyArray1<'py, f64>, bool),
    Singles(PyReadonlyArray1<'py, f32>),
    /// The distinct texts, each row's place among them, and whether they are a declared category.
    Text(Vec<String>, PyReadonlyArray1<'py, u32>, bool),
}

/// Each column with its name, and whether the names are the user's.
#[derive(FromPyObject)]
pub struct Frame<'py>(Vec<(String, Values<'py>)>, bool);

impl Frame<'_> {
    /// It borrows the numbers.
    pub fn table(&self) -> Table<'_> {
        let table = self.0.iter().fold(Table::new(), |table, (name, values)| match values {
            Values::Floats(values) => table.with_numbers(name, values.as_array()),
            Values::Dates(days, true) => table.with_dates(name, days.as_array()),
            Values::Dates(days, false) => table.with_wall_clocks(name, days.as_array()),
            Values::Singles(values) => table.with_singles(name.clone(), values.as_array()),
            Values::Text(distinct, places, declared) => {
                table.with_distinct(name.clone(), distinct.clone(), places.as_array().to_vec(), *declared)
            }
        });
        if self.1 { table } else { table.unnamed() }
    }
}
