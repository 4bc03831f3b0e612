//! The thin binding under the `dualgp` Python package. python/dualgp/_core.pyi has its types.

mod call;
mod campaign;
mod model;
mod options;
mod series;
mod table;

use std::ffi::OsString;
use std::path::PathBuf;

use dualgp::cli;
use dualgp::internal::FrontEnd;
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2};
use pyo3::prelude::*;

use call::{Inputs, Outcome, detached, outcome};
use options::Options;

#[pyfunction]
fn solve<'py>(
    py: Python<'py>,
    options: Options,
    x: Inputs<'py>,
    b: PyReadonlyArray2<'py, f64>,
    start: Option<PyReadonlyArray2<'py, f64>>,
) -> PyResult<(Bound<'py, PyArray2<f64>>, Outcome<'py>)> {
    let gp = options.gp()?;
    let b = b.as_array();
    let start = start.as_ref().map(|start| start.as_array());
    let solution = with_inputs!(x => detached(py, || start.map_or_else(|| gp.solve(&x, &b), |start| gp.solve_from(&x, &b, &start))))?;
    Ok((solution.weights.into_pyarray(py), outcome(py, &solution.report)?))
}

#[pyfunction]
fn product<'py>(
    py: Python<'py>,
    options: Options,
    a: PyReadonlyArray2<'py, f64>,
    b: PyReadonlyArray2<'py, f64>,
    v: PyReadonlyArray2<'py, f64>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let gp = options.gp()?;
    let a = a.as_array();
    let b = b.as_array();
    let v = v.as_array();
    Ok(detached(py, || gp.product(&a, &b, &v))?.into_pyarray(py))
}

#[pyfunction]
fn devices(py: Python<'_>) -> PyResult<Vec<String>> {
    detached(py, || Ok(dualgp::Device::adapters().into_iter().map(|adapter| adapter.name).collect()))
}

#[pyfunction]
fn png(py: Python<'_>, svg: &str) -> PyResult<Vec<u8>> {
    detached(py, || cli::plot::png(svg))
}

#[pyfunction]
fn is_png(path: PathBuf) -> PyResult<bool> {
    cli::plot::is_png(&path).map_err(call::raise)
}

#[pyfunction]
fn drivers_would_chatter() -> bool {
    cli::drivers_would_chatter()
}

#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    let code = py.detach(|| cli::run(arguments));
    FrontEnd::Python.enter();
    code
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::campaign::Campaign;
    #[pymodule_export]
    use super::model::{Model, Paths};
    #[pymodule_export]
    use super::series::{LogLikelihood, forecast};
    #[pymodule_export]
    use super::{devices, drivers_would_chatter, is_png, png, product, run_command, solve};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        super::FrontEnd::Python.enter();
        std::sync::LazyLock::force(&super::call::FIRST_PROCESS);
        Ok(())
    }
}
