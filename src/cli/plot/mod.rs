//! Pictures of a model or a campaign, for the command line and Python.

mod axis;
mod canvas;
mod classes;
mod components;
mod curve;
mod dependence;
mod diagnostics;
mod effects;
mod forecast;
mod maps;
mod progress;
mod subject;
mod variogram;

use ndarray::{Array1, Array2, Axis};

pub use canvas::{is_png, png};
pub use forecast::forecast;
pub use progress::campaign;
use subject::Subject;

use crate::error::refuse;
use crate::names::find;
use crate::{Error, Likelihood, Posterior, Posteriors, Result};

/// What to draw.
#[derive(clap::Args, serde::Deserialize)]
#[command(next_help_heading = "Picture (by default a curve for one input, maps for two, and otherwise diagnostics)")]
pub struct View {
    /// Draw a slice along these one or two inputs
    #[arg(long, value_name = "A[,B]", value_delimiter = ',')]
    inputs: Vec<String>,
    /// Hold an input here, in a slice or in effects. By default a slice holds it at its median or commonest level
    #[arg(long, value_name = "NAME=VALUE")]
    at: Vec<String>,
    /// The part of an input's axis to show
    #[arg(long, value_name = "NAME=LOW:HIGH")]
    range: Vec<String>,
    /// Draw each input's effect, averaged over the rows, and its strongest interaction: those of --inputs, or else those that matter most
    #[arg(long)]
    effects: bool,
    /// Draw the trend and each summand's share of the mean, along one input
    #[arg(long, conflicts_with = "effects")]
    components: bool,
    /// Draw predicted against actual, residuals, their quantiles, calibration and importance. A classifier has ROC and
    /// reliability curves
    #[arg(long, conflicts_with_all = ["inputs", "at", "range", "effects", "components"])]
    diagnostics: bool,
    /// Draw the data's variogram with the model's over it: by distance, by direction, and for stations by time. --inputs names the coordinates
    #[arg(long, conflicts_with_all = ["at", "range", "effects", "components", "diagnostics"])]
    variogram: bool,
}

/// Rows with known targets.
pub struct Measured {
    /// The model's inputs.
    pub x: Array2<f64>,
    /// The targets.
    pub y: Array1<f64>,
    /// The rows' own noise variances.
    pub noise: Option<Vec<f64>>,
    /// The rows' exposures, for a model of counts.
    pub exposures: Option<Vec<f64>>,
}

/// The diagnostics of a model with a target for each class, as SVG. `test` has inputs, and a column for each target.
pub fn draw_classes(models: &Posteriors, test: Option<(Array2<f64>, Array2<f64>)>, view: &View) -> Result<String> {
    if view.is_slice() {
        refuse!(
            "a slice or an effect is that of one class; choose a target from {}",
            crate::text::listed(&models.names())
        );
    }
    classes::diagnostics(models, test)
}

impl View {
    fn is_slice(&self) -> bool {
        self.effects
            || self.components
            || self.variogram
            || !(self.inputs.is_empty() && self.at.is_empty() && self.range.is_empty())
    }
}

/// A picture as SVG, and warnings about it.
pub fn draw(model: &Posterior, test: Option<Measured>, view: &View) -> Result<(String, Vec<String>)> {
    let model = &if view.components { model.latent() } else { model.clone() };
    let subject = Subject::new(model, test, view)?;
    let schema = &subject.schema;
    let is_slice = view.is_slice();
    if is_slice && (view.diagnostics || schema.counts) {
        refuse!(
            "diagnostics, which are all that a model of fingerprints has, take no slice; omit inputs, at, range, effects and components"
        );
    }
    let names: Vec<String> = schema.names().into_iter().map(String::from).collect();
    let mut shown: Vec<usize> =
        view.inputs.iter().map(|name| find(&names, name)).collect::<Result<_, _>>().map_err(Error::InvalidInput)?;
    if let Some(&at) = shown
        .iter()
        .enumerate()
        .find_map(|(k, at)| (subject.given.contains(at) || shown[..k].contains(at)).then_some(at))
    {
        refuse!("'{}' is named twice, or is both drawn and held; name it once", names[at]);
    }
    if view.variogram {
        return Ok((variogram::variogram(&subject, shown)?, subject.warnings.into_inner()));
    }
    let is_continuous = |columns: &[usize]| columns.iter().all(|&at| schema.columns[at].levels().is_none());
    if shown.is_empty() {
        shown = (0..names.len()).filter(|at| !subject.given.contains(at)).collect();
        if (shown.len() > 2 || !is_continuous(&shown)) && !view.effects && !subject.zooms.is_empty() {
            shown = subject.zooms.iter().map(|zoom| zoom.0).collect();
        }
    }
    let is_plain = !view.effects && !view.diagnostics && !schema.counts && is_continuous(&shown);
    let svg = match shown[..] {
        [] => refuse!("every input is held, so there is nothing to draw; leave one or two free"),
        [only] if is_plain && view.components => components::components(&subject, only),
        _ if view.components => {
            refuse!("components are drawn along one input that is no category, and without effects; name it as inputs")
        }
        [only] if is_plain => curve::curve(&subject, only),
        [first, second] if is_plain => maps::maps(&subject, [first, second]),
        _ if is_slice => effects::effects(&subject, shown, view.inputs.is_empty()),
        _ if model.likelihood() == Likelihood::Bernoulli => {
            let test = subject.test.as_ref().map(|test| (test.x.clone(), test.y.clone().insert_axis(Axis(1))));
            classes::diagnostics(&model.clone().into(), test)
        }
        _ => diagnostics::diagnostics(&subject),
    }?;
    Ok((svg, subject.warnings.into_inner()))
}
