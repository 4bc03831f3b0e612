//! A fitted model and its samples. A method that says nothing of several targets is that of the first.

use std::path::PathBuf;

use dualgp::cli::plot::{self, Measured};
use dualgp::cli::{json, maybe};
use dualgp::ndarray::{Axis, stack};
use dualgp::{Averages, Posterior, Posteriors, Samples, SobolIndex, Thompson, Unseen, Update};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArray3, PyArray4, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::call::{Inputs, Outcome, detached, outcome, raise, watch_signals};
use crate::options::{Options, Runtime};
use crate::table::Frame;
use crate::with_inputs;

type Vector<'py> = Bound<'py, PyArray1<f64>>;
type Matrix<'py> = Bound<'py, PyArray2<f64>>;

/// A table's complete rows: their inputs and targets, which rows they are, and warnings.
type Encoded<'py> = (Matrix<'py>, Matrix<'py>, Bound<'py, PyArray1<bool>>, Vec<String>);

/// Inputs by name, with the derivatives in each.
type Gradients = Vec<(String, Vec<f64>)>;

type Indices = Vec<(String, [f64; 4])>;

type Scores = Vec<(&'static str, Option<f64>)>;

/// The scores, each row's mean and observed std, a warning and a note.
type Validated<'py> = (Scores, Vector<'py>, Vector<'py>, Option<String>, Option<String>);

/// A column's name, or each row's number.
#[derive(FromPyObject)]
enum Groups {
    Column(String),
    Numbers(Vec<usize>),
}

/// The mean and the latent std of some averages as columns, and a warning.
fn of_averages(py: Python<'_>, found: Averages) -> (Matrix<'_>, Option<String>) {
    (stack![Axis(1), found.mean, found.latent_std].into_pyarray(py), joined(&found.warnings))
}

/// Each target's rows and scores, and a warning.
type Evaluated = (Vec<(usize, Scores)>, Option<String>);

#[pyclass(frozen, module = "dualgp._core")]
pub struct Model(Posteriors);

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

impl Model {
    fn first(&self) -> &Posterior {
        &self.0.targets()[0]
    }
}

#[pymethods]
impl Model {
    #[new]
    fn from_bytes(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        detached(py, || Posteriors::from_bytes(bytes)).map(Self)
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
        y: PyReadonlyArray2<'_, f64>,
        inputs: Option<Vec<String>>,
        targets: Vec<String>,
    ) -> PyResult<Self> {
        let gp = maybe(options.gp()?, inputs.clone(), dualgp::Gp::with_names);
        let y = y.as_array();
        let model = with_inputs!(x => detached(py, || gp.fit_targets(&x, &y)))?;
        let mut targets = targets.into_iter();
        Ok(Self(model.map(|target| {
            maybe(
                maybe(target, inputs.clone(), Posterior::with_input_names),
                targets.next(),
                Posterior::with_target_name,
            )
        })))
    }

    #[staticmethod]
    fn fit_frame(py: Python<'_>, options: Options, x: Frame<'_>, y: Frame<'_>) -> PyResult<Self> {
        let unseen = options.runtime.unseen()?;
        let gp = options.gp()?;
        let [x, y] = [&x, &y].map(Frame::table);
        detached(py, || gp.fit_columns(&x, &y, unseen, false)).map(Self)
    }

    fn encode<'py>(
        &self,
        py: Python<'py>,
        x: Frame<'py>,
        y: Option<Frame<'py>>,
        drop_missing: bool,
        observed: bool,
        warns_of_unseen: bool,
    ) -> PyResult<Encoded<'py>> {
        let x = x.table();
        let y = y.as_ref().map(Frame::table);
        let model = maybe(self.first().clone(), warns_of_unseen.then_some(Unseen::Prior), Posterior::with_unseen);
        let count = self.0.targets().len();
        let mut rows = detached(py, || model.encode_with(&x, y.as_ref(), drop_missing, (observed, count)))?;
        rows.warnings.extend(rows.unseen_warning.filter(|_| warns_of_unseen));
        Ok((rows.x.into_pyarray(py), rows.y.into_pyarray(py), rows.complete.into_pyarray(py), rows.warnings))
    }

    fn range_note(&self, py: Python<'_>, x: Inputs<'_>) -> PyResult<Option<String>> {
        with_inputs!(x => detached(py, || self.first().range_note(&x)))
    }

    fn summary(&self, whole: bool) -> PyResult<Vec<(String, String)>> {
        self.first().summary(whole).map_err(raise)
    }

    fn plot(
        &self,
        py: Python<'_>,
        view: &Bound<'_, PyAny>,
        test: Option<(PyReadonlyArray2<'_, f64>, PyReadonlyArray1<'_, f64>)>,
        exposures: Option<Vec<f64>>,
    ) -> PyResult<(String, Vec<String>)> {
        let view = pythonize::depythonize(view)?;
        let test = test.map(|(x, y)| Measured {
            x: x.as_array().to_owned(),
            y: y.as_array().to_owned(),
            noise: None,
            exposures,
        });
        detached(py, || plot::draw(self.first(), test, &view))
    }

    fn plot_classes(
        &self,
        py: Python<'_>,
        view: &Bound<'_, PyAny>,
        test: Option<(PyReadonlyArray2<'_, f64>, PyReadonlyArray2<'_, f64>)>,
    ) -> PyResult<String> {
        let view = pythonize::depythonize(view)?;
        let test = test.map(|(x, y)| (x.as_array().to_owned(), y.as_array().to_owned()));
        detached(py, || plot::draw_classes(&self.0, test, &view))
    }

    fn explain(&self, py: Python<'_>) -> PyResult<Vec<(String, f64)>> {
        detached(py, || self.0.explain())
    }

    /// This model with the name of its target and of its classes, or with none.
    fn with_classes(&self, named: Option<(String, Vec<String>)>) -> Self {
        Self(self.0.clone().with_classes(named))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        detached(py, || Posteriors::load(path)).map(Self)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        detached(py, || self.0.save(path))
    }

    fn on(&self, runtime: Runtime) -> PyResult<Self> {
        runtime.apply(self.0.clone()).map(Self)
    }

    /// Each target's model.
    fn targets(&self) -> Vec<Self> {
        self.0.targets().iter().map(|target| Self(target.clone().into())).collect()
    }

    fn latent(&self) -> Self {
        Self(self.0.clone().map(|target| target.latent()))
    }

    fn is_linear(&self) -> bool {
        self.0.targets().iter().all(Posterior::is_linear)
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Outcome<'py>)> {
        let mut facts = json::model(self.first());
        facts.extend(json::table(self.first()).map_err(raise)?);
        Ok((pythonize::pythonize(py, &facts)?, outcome(py, self.first().report())?))
    }

    fn mean<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Vector<'py>> {
        Ok(with_inputs!(x => detached(py, || self.first().predict_mean(&x)))?.into_pyarray(py))
    }

    /// For each target: the mean, the two stds, the quantiles and the chances of exceeding the thresholds as columns, and a warning.
    fn predict<'py>(
        &self,
        py: Python<'py>,
        x: Inputs<'py>,
        exact: bool,
        exposures: Option<Vec<f64>>,
        quantiles: Vec<f64>,
        thresholds: Vec<f64>,
    ) -> PyResult<Vec<(Matrix<'py>, Option<String>)>> {
        let table = |mut found: dualgp::Prediction| {
            if let Some(exposures) = &exposures {
                found = found.with_exposures(exposures)?;
            }
            let mut columns = stack![Axis(1), found.mean, found.latent_std, found.observed_std];
            for &probability in &quantiles {
                columns.push_column(found.quantile(probability)?.view()).expect("one for each query");
            }
            for &threshold in &thresholds {
                columns.push_column(found.exceedance(threshold)?.view()).expect("one for each query");
            }
            Ok((columns, joined(&found.warnings())))
        };
        let found: Vec<_> =
            with_inputs!(x => detached(py, || self.0.predict_with(&x, exact)?.into_iter().map(table).collect()))?;
        Ok(found.into_iter().map(|(columns, warning)| (columns.into_pyarray(py), warning)).collect())
    }

    fn gradient<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Matrix<'py>> {
        Ok(with_inputs!(x => detached(py, || self.first().predict_gradient(&x)))?.into_pyarray(py))
    }

    fn std_gradient<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Matrix<'py>> {
        Ok(with_inputs!(x => detached(py, || self.first().predict_std_gradient(&x)))?.into_pyarray(py))
    }

    fn joint_covariance<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Bound<'py, PyArray4<f64>>> {
        Ok(with_inputs!(x => detached(py, || self.0.predict_joint_covariance(&x)))?.into_pyarray(py))
    }

    fn correlation<'py>(&self, py: Python<'py>) -> Option<Matrix<'py>> {
        self.0.target_correlation().map(|matrix| matrix.into_pyarray(py))
    }

    /// For each target, each varied column with its four figures. Bounds are text, as the command line takes them.
    fn sobol(&self, py: Python<'_>, bounds: Vec<String>) -> PyResult<Vec<Indices>> {
        let figures = |SobolIndex { input, first, first_std, total, total_std, .. }| {
            (input, [first, first_std, total, total_std])
        };
        let found = detached(py, || dualgp::cli::sobol(&self.0, "the bound", &bounds))?;
        Ok(found.into_iter().map(|indices| indices.into_iter().map(figures).collect()).collect())
    }

    fn components<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Matrix<'py>> {
        Ok(with_inputs!(x => detached(py, || self.first().predict_components(&x)))?.into_pyarray(py))
    }

    fn trend<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Vector<'py>> {
        Ok(with_inputs!(x => detached(py, || self.first().predict_trend(&x)))?.into_pyarray(py))
    }

    fn average_by<'py>(
        &self,
        py: Python<'py>,
        x: Inputs<'py>,
        groups: Vec<usize>,
    ) -> PyResult<(Matrix<'py>, Option<String>)> {
        Ok(of_averages(py, with_inputs!(x => detached(py, || self.first().predict_average_by(&x, &groups)))?))
    }

    fn block<'py>(&self, py: Python<'py>, x: Inputs<'py>, sides: Vec<f64>) -> PyResult<(Matrix<'py>, Option<String>)> {
        Ok(of_averages(py, with_inputs!(x => detached(py, || self.first().predict_block(&x, &sides)))?))
    }

    fn validate<'py>(
        &self,
        py: Python<'py>,
        folds: Option<usize>,
        groups: Option<Groups>,
        seed: u64,
    ) -> PyResult<Validated<'py>> {
        let model = self.first();
        let (found, note) = detached(py, || {
            let found = match (&groups, folds) {
                (Some(Groups::Column(name)), _) => model.validate_groups(&model.groups(name)?, folds, seed),
                (Some(Groups::Numbers(numbers)), _) => model.validate_groups(numbers, folds, seed),
                (None, Some(folds)) => model.validate_folds(folds, seed),
                (None, None) => model.validate(),
            }?;
            let note = if groups.is_some() { found.note.clone() } else { model.gaps_note() };
            Ok((found, note.or(model.outputs_note())))
        })?;
        let scores = model.scores_of(&found).map_err(raise)?.iter().collect();
        let warning = found.warning();
        Ok((scores, found.mean.into_pyarray(py), found.observed_std.into_pyarray(py), warning, note))
    }

    fn evaluate(
        &self,
        py: Python<'_>,
        x: Inputs<'_>,
        y: PyReadonlyArray2<'_, f64>,
        exposures: Option<Vec<f64>>,
        exact: bool,
    ) -> PyResult<Evaluated> {
        let y = y.as_array();
        let (scores, warnings) =
            with_inputs!(x => detached(py, || self.0.evaluate_with((&x, &y), [None, exposures.as_deref()], exact)))?;
        Ok((scores.iter().map(|scores| (scores.rows(), scores.iter().collect())).collect(), joined(&warnings)))
    }

    fn covariance<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Matrix<'py>> {
        Ok(with_inputs!(x => detached(py, || self.first().predict_covariance(&x)))?.into_pyarray(py))
    }

    fn paths(&self, py: Python<'_>, count: Option<usize>, seed: u64) -> PyResult<Paths> {
        detached(py, || {
            count.map_or_else(|| Ok(self.first().samples()), |count| self.first().draw_samples(count, seed))
        })
        .map(Paths)
    }

    fn update(
        &self,
        py: Python<'_>,
        x: Inputs<'_>,
        y: PyReadonlyArray2<'_, f64>,
        columns: [Option<Vec<f64>>; 3],
        further: (Option<Vec<String>>, Gradients),
        relearn: bool,
    ) -> PyResult<Self> {
        let ([noise, exposures, weights], (group, gradient)) = (columns, further);
        let options = maybe(Update::new().with_relearn(relearn), noise, Update::with_noise_variances);
        let options = maybe(maybe(options, exposures, Update::with_exposures), weights, Update::with_weights);
        let options = maybe(options, group, Update::with_group);
        let options =
            gradient.into_iter().fold(options, |options, (input, values)| options.with_gradient(input, values));
        let y = y.as_array();
        with_inputs!(x => detached(py, || self.0.update_with(&x, &y, &options))).map(Self)
    }

    fn suggest<'py>(&self, py: Python<'py>, batch: Batch<'py>, bounds: Vec<(f64, f64)>) -> PyResult<Matrix<'py>> {
        let thompson = batch.thompson();
        Ok(detached(py, || thompson.suggest(self.first(), bounds.into_iter().map(|(low, high)| low..=high)))?
            .into_pyarray(py))
    }

    fn choose(&self, py: Python<'_>, batch: Batch<'_>, candidates: Inputs<'_>) -> PyResult<Vec<usize>> {
        let thompson = batch.thompson();
        with_inputs!(candidates => detached(py, || thompson.choose(self.first(), &candidates)))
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
        detached(py, || self.0.to_bytes()).map(|bytes| (bytes,))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn evaluate<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Matrix<'py>> {
        Ok(with_inputs!(x => detached(py, || self.0.evaluate(&x)))?.into_pyarray(py))
    }

    fn observed<'py>(&self, py: Python<'py>, x: Inputs<'py>, seed: u64) -> PyResult<Matrix<'py>> {
        Ok(with_inputs!(x => detached(py, || self.0.observed(&x, seed)))?.into_pyarray(py))
    }

    fn gradient<'py>(&self, py: Python<'py>, x: Inputs<'py>) -> PyResult<Bound<'py, PyArray3<f64>>> {
        Ok(with_inputs!(x => detached(py, || self.0.gradient(&x)))?.into_pyarray(py))
    }
}

fn joined(warnings: &[String]) -> Option<String> {
    (!warnings.is_empty()).then(|| warnings.join(". "))
}
