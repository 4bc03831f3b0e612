//! The model file. docs/model-file.md describes the format, and every release must read every earlier one.

mod header;

use std::path::Path;
use std::sync::Arc;

use ndarray::ArrayRef2;

use self::header::{Header, MeanNode, TargetNode};
use super::gp::mean_noise;
use super::heteroscedastic::{NoiseLimits, NoiseModel};
use super::measured::MeasuredTarget;
use super::posterior::{Labels, Model};
use super::{Posterior, together};
use crate::condition::trend::{Basis, Solved, Trended};
use crate::condition::{Conditioned, Evaluator, Exactness, Functions, Prior};
use crate::error::{Result, invalid, require};
use crate::hyperparameters::Hyperparameters;
use crate::kernel::{Embedding, Features, Stored, Structure};
use crate::likelihood::{Noise, TargetOptions, check_weights};
use crate::observations::Observations;
use crate::points::{Counts, Geometry, Points};
use crate::solver::{Algorithm, Columns, System};
use crate::state_space::{Sequence, StateSpace};
use crate::storage::{Format, Reader, Writer};
use crate::{limits, storage};

pub(super) const FORMAT: Format = Format { kind: "model", version: 9 };

impl Posterior {
    /// Writes the model to one self-contained file. An existing file is replaced only once the new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.writer()?.save(path.as_ref())
    }

    /// The bytes that [`Posterior::save`] writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.writer().map(Writer::into_bytes)
    }

    /// Reads a model that this or any earlier release saved. Nothing is solved again.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        decode(path.as_ref(), &storage::read(path.as_ref())?, true)
    }

    /// The inverse of [`Posterior::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(Path::new("model bytes"), bytes, true)
    }

    pub(super) fn writer(&self) -> Result<Writer<'_>> {
        if self.model.is_together() {
            return together::writer(std::slice::from_ref(self), None);
        }
        self.writer_with(self.functions(), &self.model.conditioned.rhs)
    }

    pub(super) fn check_names(&self) -> Result<()> {
        let names = self.input_names().map_or(self.inputs(), <[_]>::len);
        require!(names == self.inputs(), "{names} names were given for {} inputs; give one for each", self.inputs());
        Ok(())
    }

    /// The file of this model with these functions, in the oldest format that holds it.
    pub(super) fn writer_with<'a>(&'a self, functions: &'a Functions, rhs: &'a ArrayRef2<f64>) -> Result<Writer<'a>> {
        let Model { data, conditioned, .. } = &*self.model;
        self.check_names()?;
        let is_plain = data.coding.is_plain() && !self.schema().is_ok_and(|schema| !schema.missing.is_empty());
        let version = if data.structure.is_plain() { 2 - u32::from(is_plain) } else { 3 };
        let version = if self.model.measured.is_some() || functions.prior.turn > 0 { 4 } else { version };
        let header = Header::new(self, functions);
        let version = if header.needs_format_5() || data.structure.shares_lengthscale() { 5 } else { version };
        let has_indicators =
            self.schema().is_ok_and(|schema| schema.columns.iter().any(|column| column.fill.is_some()));
        let is_new = self.weights().is_some() || data.structure.node.has_warp() || has_indicators;
        let version = if is_new { 6 } else { version };
        let has_zone = self.schema().is_ok_and(|schema| schema.time_zone.is_some());
        let version = if data.structure.is_temporal() || has_zone { 7 } else { version };
        let version = if data.structure.needs_format_8() { 8 } else { version };
        let version = if data.structure.inputs.tasks.is_empty() { version } else { 9 };
        let mut writer = Writer::new(Format { version, ..FORMAT }, &header);
        data.groups.iter().for_each(|groups| writer.vector("groups", groups));
        self.weights().into_iter().for_each(|weights| writer.vector("response.weights", weights));
        if let Some(MeasuredTarget { y, noise, exposures, relative_noise, noise_model, .. }) = &self.model.measured {
            writer.vector("response.y", y);
            writer.vector("response.noise", noise.as_deref().unwrap_or_default());
            writer.vector("response.scales", exposures.as_deref().or(relative_noise.as_deref()).unwrap_or_default());
            if let Some(NoiseModel { model, .. }) = noise_model.clone() {
                let noise_model =
                    Self { model, labels: Labels::default(), runtime: Default::default(), is_latent: false };
                writer.file("response.spread".into(), noise_model.to_bytes()?);
            }
        }
        if !data.structure.holds_counts() {
            writer.matrix("x", &data.x.coordinates);
        }
        if data.x.counts.dims() > 0 {
            let (offsets, indices, counts) = data.x.counts.parts();
            writer.vector("x.offsets", offsets);
            writer.vector("x.indices", indices);
            writer.vector("x.counts", counts);
        }
        writer.vector("y", &data.y);
        writer.vector("noise", data.noise.as_deref().unwrap_or_default());
        writer.vector("support", &conditioned.support);
        writer.vector("support.noise", &functions.system.noise);
        writer.matrix("rhs", rhs);
        writer.matrix("weights", &functions.weights);
        if let Some((frequencies, amplitudes)) = functions.prior.features.stored_waves() {
            writer.matrix("frequencies", frequencies);
            writer.vector("amplitudes", amplitudes);
        }
        if let Some((trend, coefficients)) = &functions.trend {
            writer.matrix("trend.scaling", &trend.basis.scaling);
            writer.matrix("trend.transform", &trend.basis.transform);
            writer.matrix("trend.weights", &trend.weights);
            writer.matrix("trend.root", &trend.root);
            writer.matrix("trend.coefficients", coefficients);
        }
        Ok(writer)
    }
}

/// Reads a model of one target. `may_nest` is false for a nested noise model, which must have a plain target.
pub(super) fn decode(path: &Path, bytes: &[u8], may_nest: bool) -> Result<Posterior> {
    let (reader, header) = Reader::open(FORMAT, path, bytes)?;
    let several = || invalid!("{} has several targets; open it with Posteriors::load", path.display());
    if together::is_together(&header) && may_nest {
        return <[Posterior; 1]>::try_from(together::read(&reader, header)?).map(|[only]| only).map_err(|_| several());
    }
    if has_several(&header) { Err(several()) } else { from_parts(&reader, header, may_nest) }
}

/// Reads an embedded file of a process that several targets share.
pub(super) fn decode_part(reader: &Reader<'_>, name: &str) -> Result<Arc<Model>> {
    let (part, header) = Reader::open(FORMAT, reader.path, reader.file(name)?)?;
    Ok(from_parts(&part, header, true)?.model)
}

pub(super) fn has_several(header: &serde_json::Value) -> bool {
    header.get("targets").is_some()
}

pub(super) fn from_parts(reader: &Reader<'_>, header: serde_json::Value, may_nest: bool) -> Result<Posterior> {
    let header: Header = reader.parse(header)?;
    let structure = header.structure(reader)?;
    let (settings, values) = header.hyperparameters(reader, &structure)?;
    let data = header.observations(reader, structure)?;
    let prior_values = (header.features * header.samples) as f64;
    limits::check_memory(prior_values, &format!("opening {}", reader.path.display()), "use a larger machine")?;
    let conditioned = header.conditioned(reader, &data, &values)?;
    let measured = header.measured.map(|node| measured(reader, node, &data, may_nest)).transpose()?;
    let is_latent = header.measured.is_some_and(|node| node.latent);
    let Header { refinement, seed, report, labels, .. } = header;
    let model = Model { measured, refinement, seed, ..Model::new(data, settings, values, conditioned, report) };
    Ok(Posterior { model: Arc::new(model), labels, runtime: Default::default(), is_latent })
}

fn measured(
    reader: &Reader<'_>,
    TargetNode { target_options, warp, noise_limits, has_weights, .. }: TargetNode,
    data: &Observations,
    may_nest: bool,
) -> Result<MeasuredTarget> {
    let rows = data.y.len();
    let y = reader.vector::<f64>("response.y")?;
    let optional = |name| reader.vector::<f64>(name).map(|values| Some(values).filter(|values| !values.is_empty()));
    let [noise, scales] = [optional("response.noise")?, optional("response.scales")?];
    let weights = has_weights.then(|| reader.vector::<f64>("response.weights")).transpose()?;
    reader.require(
        weights.iter().all(|all| check_weights(all, rows).is_ok() && !all.contains(&0.0)),
        "its weights are malformed",
    )?;
    let in_domain = y.len() == rows
        && y.iter().all(|y| y.is_finite())
        && TargetOptions { transform: warp.domain(), ..target_options }.check(&y).is_ok();
    let sized = noise.iter().chain(&scales).all(|column| mean_noise(column, rows).is_ok());
    let is_whole =
        noise_limits.is_none_or(NoiseLimits::is_sound) && (noise.is_some() || !target_options.has_extra_noise);
    reader.require(may_nest && in_domain && sized && warp.is_sound() && is_whole, "its target is malformed")?;
    let noise_model = (target_options.noise == Noise::Varying)
        .then(|| decode(reader.path, reader.file("response.spread")?, false))
        .transpose()?;
    reader.require(
        noise_model.iter().all(|noise_model| noise_model.inputs() == data.x.dims()),
        "its noise is malformed",
    )?;
    let (exposures, relative_noise) =
        if target_options.likelihood.model().has_exposure() { (scales, None) } else { (None, scales) };
    Ok(MeasuredTarget {
        target_options,
        warp,
        y,
        noise,
        exposures,
        weights,
        relative_noise,
        noise_model: noise_model.map(|noise_model| NoiseModel { model: noise_model.model, limits: noise_limits }),
    })
}

fn checked(reader: &Reader<'_>, exactness: Exactness) -> Result<Exactness> {
    reader
        .require(exactness.tree_error.is_none_or(|error| (1e-17..=1e-2).contains(&error)), "its tree is malformed")?;
    Ok(exactness)
}

/// Each part of a model, from the header and the tensors, or an error if they do not describe one.
impl Header {
    fn observations(&self, reader: &Reader<'_>, structure: Arc<Structure>) -> Result<Observations> {
        let Self { rows, inputs, .. } = *self;
        let y = reader.vector::<f64>("y")?;
        let noise = Some(reader.vector::<f64>("noise")?).filter(|noise| !noise.is_empty());
        let x: Points = if !structure.holds_counts() {
            reader.matrix("x", (rows, inputs))?.into()
        } else {
            let offsets = reader.vector("x.offsets")?;
            let counts = Counts::from_parts(inputs, offsets, reader.vector("x.indices")?, reader.vector("x.counts")?);
            counts.ok_or_else(|| reader.damaged("its fingerprints are malformed"))?.into()
        };
        let sound_noise = noise.as_ref().is_none_or(|noise| mean_noise(noise, rows).is_ok());
        let sound = [x.len(), y.len()] == [rows; 2] && y.iter().all(|y| y.is_finite()) && sound_noise;
        reader.require(sound && structure.check(&x.coordinates, "x").is_ok(), "its observations are malformed")?;
        let groups = self.has_groups.then(|| reader.vector::<f64>("groups")).transpose()?;
        reader.require(groups.iter().all(|groups| groups.len() == rows), "its groups are malformed")?;
        Ok(Observations { noise, groups, ..Observations::new(structure, self.coding.clone(), x, y) })
    }

    fn prior(&self, reader: &Reader<'_>, structure: &Structure) -> Result<Prior> {
        let Self { features: count, typical_size, .. } = *self;
        let waves = match structure.holds_counts() {
            true => None,
            false => {
                Some((reader.matrix("frequencies", (count, structure.width() + 1))?, reader.vector("amplitudes")?))
            }
        };
        let features = Features::restore(structure, Stored { count, typical_size, waves }, self.seed);
        let features = features.ok_or_else(|| reader.damaged("its features are malformed"))?;
        Ok(Prior::new(features, self.samples, self.seed, self.turn.unwrap_or(0) as usize))
    }

    /// The trend on this many distinct rows, and its coefficients.
    fn trend(&self, reader: &Reader<'_>, structure: &Structure, rows: usize) -> Result<Trended> {
        let MeanNode::Trend { polynomials, precision, tree_error, prior_precision, .. } = self.mean else {
            return Ok(None);
        };
        let monomials = Basis::monomials(structure).map_err(|error| reader.damaged(&error.to_string()))?.len();
        reader.require(
            (1..=monomials).contains(&polynomials) && prior_precision.is_none_or(|value| value > 0.0),
            "its trend is malformed",
        )?;
        let scaling = reader.matrix("trend.scaling", (structure.trended.len(), 2))?;
        let solved = Solved {
            basis: Basis::restore(structure, scaling, reader.matrix("trend.transform", (monomials, polynomials))?)?,
            weights: reader.matrix("trend.weights", (rows, polynomials))?,
            root: reader.matrix("trend.root", (polynomials, polynomials))?,
            prior_precision: prior_precision.unwrap_or(0.0),
            evaluator: Evaluator::new(checked(reader, Exactness { precision, tree_error })?),
        };
        let shape = (polynomials, Columns::of_model(self.samples).len());
        Ok(Some((solved.into(), reader.matrix("trend.coefficients", shape)?)))
    }

    fn conditioned(&self, reader: &Reader<'_>, data: &Observations, values: &Hyperparameters) -> Result<Conditioned> {
        let structure = &data.structure;
        let support = reader.vector::<u32>("support")?;
        let noise = reader.vector::<f64>("support.noise")?;
        let placed = (1..=self.rows).contains(&support.len()) && support.iter().all(|&row| (row as usize) < self.rows);
        let noisy = noise.len() == support.len() && noise.iter().all(|&noise| noise > 0.0 && noise.is_finite());
        reader.require(placed && noisy, "its support is malformed")?;

        let shape = (support.len(), Columns::of_model(self.samples).len());
        let rhs = reader.matrix("rhs", shape)?;
        let weights = reader.matrix("weights", shape)?;
        let embedding = Embedding {
            structure: structure.clone(),
            centre: self.centre().to_vec(),
            values: values.kernel.clone(),
            output: None,
        };
        let geometry = Geometry::arranged(structure.covariance.metric(), embedding.apply(data.x.select(&support)));
        let geometry = geometry.with_splits(structure.splits().into_iter().map(|split| split.coordinates));
        let system = Arc::new(System::arranged(&embedding, geometry.into(), noise, values.signal_variance));
        if self.report.solver == Algorithm::StateSpace.to_string()
            && let Ok(model) = StateSpace::of_rows(&embedding, system.points(), &system.noise)
        {
            system.sequence.get_or_init(|| Sequence::new(model, system.points().coordinates.clone()));
        }
        let trend = self.trend(reader, structure, support.len())?;
        let prior = self.prior(reader, structure)?;
        let exactness = checked(reader, Exactness::of(&self.report))?;
        let functions = Functions::new(system, prior, weights, exactness, trend);
        Ok(Conditioned::restore(embedding, support, rhs, functions))
    }
}
