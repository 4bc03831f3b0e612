//! The file of targets that are modelled together. It embeds the files of the processes that they share.

use std::sync::Arc;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::{Joint, Reduced, Unit};
use crate::condition::Functions;
use crate::error::Result;
use crate::kernel::Trend;
use crate::likelihood::TargetOptions;
use crate::model::file::{FORMAT, decode_part};
use crate::model::posterior::{Labels, Model};
use crate::model::{Posterior, Samples};
use crate::report::{Report, ValidationScores};
use crate::storage::{Reader, Writer};

#[derive(Serialize, Deserialize)]
struct Header {
    together: Form,
    units: Vec<Unit>,
    /// Those that the file is of: all, or one.
    members: Vec<MemberNode>,
    report: Report,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Form {
    Joint { trend: Option<Trend> },
    Reduced { components: usize, noise_share: f64 },
}

#[derive(Serialize, Deserialize)]
struct MemberNode {
    number: usize,
    name: Option<String>,
    validation: Option<ValidationScores>,
    latent: bool,
    /// None where, but for its name, they are those of the member before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    labels: Option<Labels>,
}

pub(in crate::model) fn is_together(header: &serde_json::Value) -> bool {
    header.get("together").is_some()
}

/// The file of these targets, which share their processes. `samples` take the place of those processes' own.
pub(in crate::model) fn writer<'a>(targets: &'a [Posterior], samples: Option<&[Arc<Functions>]>) -> Result<Writer<'a>> {
    let first = &targets[0];
    targets.iter().try_for_each(Posterior::check_names)?;
    let (together, units, parts) = match (&first.model.joint, &first.model.reduced) {
        (Some(member), _) => {
            (Form::Joint { trend: member.of.trend }, &member.of.units, std::slice::from_ref(&member.of.whole))
        }
        (_, Some(member)) => {
            let Reduced { components, noise_share, units, .. } = &*member.of;
            (Form::Reduced { components: components.len(), noise_share: *noise_share }, units, &components[..])
        }
        _ => unreachable!("the callers have checked"),
    };
    let member = |(at, target): (usize, &Posterior)| {
        let Labels { inputs, metadata, .. } = &target.labels;
        let is_new =
            at == 0 || (inputs, metadata) != (&targets[at - 1].labels.inputs, &targets[at - 1].labels.metadata);
        MemberNode {
            number: target.model.target(),
            name: target.labels.target.clone(),
            validation: target.report().validation,
            latent: target.is_latent,
            labels: is_new.then(|| target.labels.clone()),
        }
    };
    let members = targets.iter().enumerate().map(member).collect();
    let mut writer =
        Writer::new(FORMAT, &Header { together, units: units.clone(), members, report: first.report().clone() });
    for (at, part) in parts.iter().enumerate() {
        let posterior = first.beside(part);
        let bytes = match samples {
            Some(all) => Samples { posterior, functions: vec![all[at].clone()] }.to_bytes(),
            None => posterior.to_bytes(),
        };
        writer.file(format!("part.{at}"), bytes?);
    }
    if let Some(member) = &first.model.joint {
        writer.vector("y", &member.of.y);
        writer.vector("noise", member.of.noise.as_deref().unwrap_or_default());
    }
    if let Some(member) = &first.model.reduced {
        writer.vector("y", member.of.y.as_slice().expect("in standard layout"));
        writer.matrix("loadings", &member.of.loadings);
    }
    Ok(writer)
}

impl Unit {
    /// Whether it is sound, and these values are in its domain. NaN is missing.
    fn holds(self, y: impl Iterator<Item = f64>) -> bool {
        let y = Vec::from_iter(y.filter(|y| !y.is_nan()));
        let is_sound = self.warp.is_sound() && self.origin.is_finite() && (1e-300..1e300).contains(&self.scale);
        let domain = TargetOptions { transform: self.warp.domain(), ..TargetOptions::default() };
        is_sound && !y.is_empty() && y.iter().all(|y| y.is_finite()) && domain.check(&y).is_ok()
    }
}

fn read_joint(reader: &Reader<'_>, units: Vec<Unit>, trend: Option<Trend>) -> Result<Arc<Joint>> {
    let whole = decode_part(reader, "part.0")?;
    let (y, noise) =
        (reader.vector::<f64>("y")?, Some(reader.vector::<f64>("noise")?).filter(|noise| !noise.is_empty()));
    let (structure, x) = (&whole.data.structure, &whole.data.x.coordinates);
    let is_last = |tasks: &&crate::kernel::Tasks| {
        structure.has_hidden_outputs()
            && tasks.places.end == x.ncols()
            && tasks.values.iter().copied().eq((0..units.len()).map(|at| at as f64))
    };
    let is_sized =
        y.len() == x.nrows() && noise.iter().all(|noise| crate::model::gp::mean_noise(noise, y.len()).is_ok());
    let outputs = structure
        .outputs()
        .filter(is_last)
        .filter(|_| is_sized && whole.data.coding.levels > 0)
        .map(|tasks| tasks.of_rows(x));
    let holds = |outputs: Vec<usize>| {
        let of = |output: usize| outputs.iter().zip(&y).filter(move |pair| *pair.0 == output).map(|pair| *pair.1);
        units.iter().enumerate().all(|(output, unit)| unit.holds(of(output)))
    };
    reader.require(outputs.is_some_and(holds) && !y.iter().any(|y| y.is_nan()), "its outputs are malformed")?;
    Ok(Joint::new(whole, units, y, noise, trend))
}

fn read_reduced(reader: &Reader<'_>, units: Vec<Unit>, count: usize, noise_share: f64) -> Result<Arc<Reduced>> {
    let components: Vec<_> = (0..count).map(|at| decode_part(reader, &format!("part.{at}"))).collect::<Result<_>>()?;
    let shape = |model: &Arc<Model>| {
        (
            model.data.len(),
            model.data.x.dims(),
            model.conditioned.functions.draws(),
            model.data.structure.inputs.trend_text(),
        )
    };
    let are_alike = count > 0 && components.iter().all(|model| shape(model) == shape(&components[0]));
    reader.require(are_alike && (0.0..=1.0).contains(&noise_share), "its components disagree")?;
    let y = Array2::from_shape_vec((components[0].data.len(), units.len()), reader.vector("y")?).ok();
    let y = y.filter(|y| units.iter().zip(y.columns()).all(|(unit, y)| unit.holds(y.iter().copied())));
    let (y, loadings) = (
        y.ok_or_else(|| reader.damaged("its targets are malformed"))?,
        reader.matrix("loadings", (units.len(), count))?,
    );
    Ok(Reduced::new(components, units, loadings, y, noise_share).into())
}

/// The targets that the file is of.
pub(in crate::model) fn read(reader: &Reader<'_>, header: serde_json::Value) -> Result<Vec<Posterior>> {
    let Header { together, units, members, report } = reader.parse(header)?;
    let model_of: Box<dyn Fn(usize) -> Option<Model>> = match together {
        Form::Joint { trend } => {
            let joint = read_joint(reader, units, trend)?;
            Box::new(move |number| (number < joint.targets()).then(|| joint.model(number).ok()).flatten())
        }
        Form::Reduced { components, noise_share } => {
            let reduced = read_reduced(reader, units, components, noise_share)?;
            Box::new(move |number| (number < reduced.targets()).then(|| reduced.model(number)))
        }
    };
    reader.require(!members.is_empty(), "it has no target")?;
    let mut last = Labels::default();
    let posterior = |MemberNode { number, name, validation, latent, labels }| {
        last = labels.unwrap_or_else(|| last.clone());
        let is_named = |model: &Model| last.inputs.as_ref().is_none_or(|names| names.len() == model.data.x.dims());
        let model = model_of(number).filter(is_named).ok_or_else(|| reader.damaged("a target is malformed"))?;
        let model = Arc::new(Model { report: Report { validation, ..report.clone() }, ..model });
        Ok(Posterior {
            model,
            labels: Labels { target: name, ..last.clone() },
            runtime: Default::default(),
            is_latent: latent,
        })
    };
    members.into_iter().map(posterior).collect()
}
