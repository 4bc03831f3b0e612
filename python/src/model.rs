//! A fitted model and its samples.

use std::path::PathBuf;

use dualgp::cli::plot::{self, Measured};
use dualgp::front::{self, maybe};
use dualgp::{Posterior, Samples, Thompson, Update};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::call::{Inputs, Outcome, detached, outcome, raise, watch_signals};
use crate::options::{Options, Runtime};
use crate::table::Frame;
use crate::with_inputs;

type Vector<'py> = Bound<'py, PyArray1<f64>>;
type Matrix<'py> = Bound<'py, PyArray2<f64>>;

/// See [`front::Encoded`].
type Encoded<'py> = (Matrix<'py>, Vector<'py>, Bound<'py, PyArray1<bool>>, Option<String>);

/// The scores, each row's mean and observed std, and a warning.
type Validated<'py> = (Vec<(&'static str, Option<f64>)>, Vector<'py>, Vector<'py>, Option<String>);

#[pyclass(frozen, module = "dualgp._core")]
pub struct Model(Posterior);

#[pyclass(frozen, module = "dualgp._core")]
pub struct Paths(Samples);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Batch<'py> {
    maximize: bool,
    size: usize,
    seed: u64,
    pending: Option<Inputs<'py>>,
    screened_points: Option<usize>,
    starts: Option<usize>,
}

impl Batch<'_> {
    fn thompson(self) -> Thompson {
        let thompson = if self.maximize { Thompson::maximize() } else { Thompson::minimize() }
            .with_batch_size(self.size)
            .with_seed(self.seed);
        let thompson = maybe(
            maybe(thompson, self.screened_points, Thompson::with_screened_points),
            self.starts,
            Thompson::with_starts,
        );
        maybe(thompson, self.pending, |thompson, pending| with_inputs!(pending => thompson.with_pending(&pending)))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn from_bytes(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        detached(py, || Posterior::from_bytes(bytes)).map(Self)
    }

    /// What pickle passes to the constructor.
    fn __getnewargs__(&self, py: Python<'_>) -> PyResult<(Vec<u8>,)> {
        detached(py, || self.0.to_bytes()).map(|bytes| (bytes,))
    }

    #[staticmethod]
    fn fit(
        py: Python<'_>,
        options: Options,
        x: Inputs<'_>,
        y: PyReadonlyArray1<'_, f64>,
        inputs: Option<Vec<String>>,
        target: Option<String>,
    ) -> PyResult<Self> {
        let gp = maybe(options.gp()?, inputs.clone(), front::naming);
        let y = y.as_array();
        let model = with_inputs!(x => detached(py, || gp.fit(&x, &y)))?;
        Ok(Self(maybe(maybe(model, inputs, Posterior::with_input_names), target, Posterior::with_target_name)))
    }

    #[staticmethod]
    fn fit_frame(py: Python<'_>, options: Options, x: Frame<'_>, y: Frame<'_>) -> PyResult<Self> {
        let unseen = options.runtime.unseen()?;
        let gp = options.gp()?;
        let [x, y] = [&x, &y].map(Frame::table);
        detached(py, || front::fit_columns(&gp, &x, &y, unseen)).map(Self)
    }

    fn encode<'py>(
        &self,
        py: Python<'py>,
        x: Frame<'py>,
        y: Option<Frame<'py>>,
        drop_missing: bool,
        observed: bool,
    ) -> PyResult<Encoded<'py>> {
        let x = x.table();
        let y = y.as_ref().map(Frame::table);
        let (x, y, complete, warning) =
            detached(py, || front::encode(&self.0, &x, y.as_ref(), drop_missing, observed))?;
        Ok((x.into_pyarray(py), y.into_pyarray(py), complete.into_pyarray(py), warning))
    }

    fn range_note(&self, py: Python<'_>, x: Inputs<'_>) -> PyResult<Option<String>> {
        with_inputs!(x => detached(py, || self.0.range_note(&x)))
    }

    fn summary(&self, whole: bool) -> PyResult<Vec<(String, String)>> {
        front::summary(&self.0, whole).map_err(raise)
    }

    fn plot(
        &self,
        py: Python<'_>,
        view: &Bound<'_, PyAny>,
        test: Option<(PyReadonlyArray2<'_, f64>, PyReadonlyArray1<'_, f64>)>,
    ) -> PyResult<(String, Vec<String>)> {
        let view = pythonize::depythonize(view)?;
        let test = test.map(|(x, y)| Measured { x: x.as_array().to_owned(), y: y.as_array().to_owned(), noise: None });
        detached(py, || plot::draw(&self.0, test, &view))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        detached(py, || Posterior::load(path)).map(Self)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        detached(py, || self.0.save(path))
    }

    fn on(&self, runtime: Runtime) -> PyResult<Self> {
        runtime.apply(self.0.clone()).map(Self)
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Outcome<'py>)> {
        let mut facts = front::model(&self.0);
        facts.extend(front::table(&self.0).map_err(raise)?);
        Ok((pythonize::pythonize(py, &facts)?, outcome(py, self.0.report())?))
    }

    fn mean<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Vector<'py>> {
        Ok(with_inputs!(x => detached(py, || self.0.predict_mean(&x)))?.into_pyarray(py))
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        x: Inputs<'py>,
        exact: bool,
    ) -> PyResult<(Vector<'py>, Vector<'py>, Vector<'py>, Option<String>)> {
        let found =
            with_inputs!(x => detached(py, || if exact { self.0.predict_exact(&x) } else { self.0.predict(&x) }))?;
        Ok((
            found.mean.into_pyarray(py),
            found.latent_std.into_pyarray(py),
            found.observed_std.into_pyarray(py),
            front::std_warning(found.latent_std_error),
        ))
    }

    fn gradient<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Matrix<'py>> {
        Ok(with_inputs!(x => detached(py, || self.0.predict_gradient(&x)))?.into_pyarray(py))
    }

    fn components<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Matrix<'py>> {
        Ok(with_inputs!(x => detached(py, || self.0.predict_components(&x)))?.into_pyarray(py))
    }

    fn trend<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Vector<'py>> {
        Ok(with_inputs!(x => detached(py, || self.0.predict_trend(&x)))?.into_pyarray(py))
    }

    fn validate<'py>(&self, py: Python<'py>, folds: Option<usize>, seed: u64) -> PyResult<Validated<'py>> {
        let found =
            detached(py, || folds.map_or_else(|| self.0.validate(), |folds| self.0.validate_folds(folds, seed)))?;
        let scores = front::scores(&self.0.y(), &found.mean, Some(&found.observed_std)).into();
        Ok((
            scores,
            found.mean.into_pyarray(py),
            found.observed_std.into_pyarray(py),
            front::validation_warning(found.error),
        ))
    }

    fn covariance<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Matrix<'py>> {
        Ok(with_inputs!(x => detached(py, || self.0.predict_covariance(&x)))?.into_pyarray(py))
    }

    fn paths(&self, py: Python<'_>, count: Option<usize>, seed: u64) -> PyResult<Paths> {
        detached(py, || count.map_or_else(|| Ok(self.0.samples()), |count| self.0.draw_samples(count, seed))).map(Paths)
    }

    fn update(
        &self,
        py: Python<'_>,
        x: Inputs<'_>,
        y: PyReadonlyArray1<'_, f64>,
        noise: Option<Vec<f64>>,
        relearn: bool,
    ) -> PyResult<Self> {
        let options = maybe(Update::new().with_relearn(relearn), noise, Update::with_noise_variances);
        let y = y.as_array();
        with_inputs!(x => detached(py, || self.0.update_with(&x, &y, &options))).map(Self)
    }

    fn suggest<'py>(&self, py: Python<'py>, batch: Batch<'py>, bounds: Vec<(f64, f64)>) -> PyResult<Matrix<'py>> {
        let thompson = batch.thompson();
        Ok(detached(py, || thompson.suggest(&self.0, bounds.into_iter().map(|(low, high)| low..=high)))?
            .into_pyarray(py))
    }

    fn choose(&self, py: Python<'_>, batch: Batch<'_>, candidates: Inputs<'_>) -> PyResult<Vec<usize>> {
        let thompson = batch.thompson();
        with_inputs!(candidates => detached(py, || thompson.choose(&self.0, &candidates)))
    }
}

#[pymethods]
impl Paths {
    #[new]
    fn from_bytes(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        detached(py, || Posterior::from_bytes(bytes)).map(|model| Self(model.with_progress(watch_signals).samples()))
    }

    /// What pickle passes to the constructor.
    fn __getnewargs__(&self, py: Python<'_>) -> PyResult<(Vec<u8>,)> {
        detached(py, || front::samples_to_bytes(&self.0)).map(|bytes| (bytes,))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn evaluate<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Matrix<'py>> {
        Ok(with_inputs!(x => detached(py, || self.0.evaluate(&x)))?.into_pyarray(py))
    }

    fn gradient<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Bound<'py, PyArray3<f64>>> {
        Ok(with_inputs!(x => detached(py, || self.0.gradient(&x)))?.into_pyarray(py))
    }
}
