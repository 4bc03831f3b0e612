//! The model file. docs/model-file.md describes the format, and every release must read every earlier one.

use std::path::Path;
use std::sync::Arc;

use ndarray::ArrayRef2;
use serde::{Deserialize, Serialize};

use super::Posterior;
use super::gp::mean_noise;
use super::posterior::{Labels, Model};
use crate::error::{Result, require};
use crate::inference::{Coding, Conditioned, Data, Functions, Hyperparameters, Prior, Settings};
use crate::kernel::{Covariance, Embedding, Features, Kernel, Setting, Stored};
use crate::limits;
use crate::points::{Counts, Geometry, Points};
use crate::report::Report;
use crate::solver::{Columns, System};
use crate::storage::{self, Format, Reader, Writer};

const FORMAT: Format = Format { kind: "model", version: 2 };
/// Far more features than any release draws. The count of hashes is the one size that no tensor bounds.
const MOST_FEATURES: usize = 1 << 16;

#[derive(Serialize, Deserialize)]
struct Header {
    rows: usize,
    inputs: usize,
    kernel: KernelNode,
    mean: MeanNode,
    noise_variance: Value,
    samples: usize,
    features: usize,
    /// Hash features' scale. Fourier features have none.
    typical_size: Option<f64>,
    seed: u64,
    refinement: usize,
    #[serde(default)]
    no_priors: bool,
    /// From format 2.
    #[serde(default, skip_serializing_if = "Coding::is_plain")]
    coding: Coding,
    labels: Labels,
    report: Report,
}

/// A hyperparameter, and what the user said of it.
#[derive(Serialize, Deserialize)]
struct Value {
    value: f64,
    bounds: Option<(f64, f64)>,
}

/// Tagged, so that sums, products and periodic kernels can join as new kinds of node.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum KernelNode {
    Base {
        #[serde(rename = "family")]
        covariance: Covariance,
        lengthscales: Vec<Value>,
        centre: Vec<f64>,
        signal_variance: Value,
    },
}

/// Tagged, so that a linear trend can join.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum MeanNode {
    Constant { constant: Value },
}

impl Value {
    fn new(value: f64, setting: &Setting) -> Self {
        Self { value, bounds: if let Setting::Within(low, high) = *setting { Some((low, high)) } else { None } }
    }

    fn setting(&self) -> Setting {
        self.bounds.map_or(Setting::Free, |(low, high)| Setting::Within(low, high))
    }
}

impl Posterior {
    /// Writes the model to one self-contained file. An existing file is replaced only once the new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.writer(self.functions(), &self.model.conditioned.rhs)?.save(path.as_ref())
    }

    /// The bytes that [`Posterior::save`] writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.writer(self.functions(), &self.model.conditioned.rhs).map(Writer::into_bytes)
    }

    /// Reads a model that this or any earlier release saved. Nothing is solved again.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        decode(path.as_ref(), &storage::read(path.as_ref())?)
    }

    /// The inverse of [`Posterior::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(Path::new("model bytes"), bytes)
    }

    /// The file of this model with these functions, in the oldest format that holds it.
    pub(super) fn writer<'a>(&'a self, functions: &'a Functions, rhs: &'a ArrayRef2<f64>) -> Result<Writer<'a>> {
        let Model { data, settings, values, conditioned, .. } = &*self.model;
        let names = self.input_names().map_or(self.inputs(), <[_]>::len);
        require!(names == self.inputs(), "{names} names were given for {} inputs; give one for each", self.inputs());
        let header = Header {
            rows: self.rows(),
            inputs: self.inputs(),
            kernel: KernelNode::Base {
                covariance: data.covariance,
                lengthscales: values
                    .lengthscales
                    .iter()
                    .zip(&settings.lengthscales)
                    .map(|(&value, setting)| Value::new(value, setting))
                    .collect(),
                centre: conditioned.embedding.centre.clone(),
                signal_variance: Value::new(values.signal_variance, &settings.signal_variance),
            },
            mean: MeanNode::Constant { constant: Value::new(values.prior_mean, &settings.prior_mean) },
            noise_variance: Value::new(values.noise_variance, &settings.noise_variance),
            samples: functions.draws(),
            features: functions.prior.weights.nrows(),
            typical_size: functions.prior.features.typical_size(),
            seed: functions.prior.seed,
            refinement: self.model.refinement,
            no_priors: !settings.priors,
            coding: data.coding.clone(),
            labels: self.labels.clone(),
            report: Report { precision: functions.precision, ..self.report().clone() },
        };
        let is_plain = data.coding.is_plain() && !self.schema().is_ok_and(|schema| !schema.missing.is_empty());
        let mut writer = Writer::new(Format { version: if is_plain { 1 } else { 2 }, ..FORMAT }, &header);
        if !values.lengthscales.is_empty() {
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
        if let Some((frequencies, amplitudes)) = functions.prior.features.waves() {
            writer.matrix("frequencies", &frequencies.coordinates);
            writer.vector("amplitudes", amplitudes);
        }
        Ok(writer)
    }
}

fn decode(path: &Path, bytes: &[u8]) -> Result<Posterior> {
    let (reader, header): (_, Header) = Reader::open(FORMAT, path, bytes)?;
    header.check_sizes(&reader)?;
    let (settings, values) = header.hyperparameters(&reader)?;
    let data = header.observations(&reader)?;
    let prior_values = (header.features * header.samples) as f64;
    limits::check_memory(prior_values, &format!("opening {}", path.display()), "use a larger machine")?;
    let conditioned = header.conditioned(&reader, &data, &values)?;
    let Header { refinement, seed, report, labels, .. } = header;
    let model = Model {
        data,
        settings,
        values,
        conditioned,
        refinement,
        seed,
        report,
        variance: Default::default(),
        ranges: Default::default(),
    };
    Ok(Posterior { model: Arc::new(model), labels, runtime: Default::default() })
}

/// Each part of a model, from the header and the tensors, or an error if they do not describe one.
impl Header {
    fn check_sizes(&self, reader: &Reader<'_>) -> Result<()> {
        let Self { rows, inputs, samples, features, .. } = *self;
        let KernelNode::Base { covariance, lengthscales, centre, .. } = &self.kernel;
        let sizes = limits::ROWS.check(rows).and(limits::INPUTS.check(inputs)).and(limits::COLUMNS.check(samples));
        sizes.map_err(|error| reader.damaged(&error.to_string()))?;
        let named = self.labels.inputs.as_ref().is_none_or(|names| names.len() == inputs);
        let embedded = [lengthscales.len(), centre.len()] == [covariance.coordinates(inputs); 2]
            && self.coding.suits(centre.len());
        reader.require(rows > 0 && inputs > 0 && features <= MOST_FEATURES && named && embedded, "its sizes disagree")
    }

    fn hyperparameters(&self, reader: &Reader<'_>) -> Result<(Settings, Hyperparameters)> {
        let KernelNode::Base { covariance, lengthscales, signal_variance, .. } = &self.kernel;
        let MeanNode::Constant { constant } = &self.mean;
        let values = Hyperparameters {
            lengthscales: lengthscales.iter().map(|own| own.value).collect(),
            signal_variance: signal_variance.value,
            noise_variance: self.noise_variance.value,
            prior_mean: constant.value,
        };
        let settings = Settings {
            lengthscales: lengthscales.iter().map(Value::setting).collect(),
            signal_variance: signal_variance.setting(),
            noise_variance: self.noise_variance.setting(),
            prior_mean: constant.setting(),
            priors: !self.no_priors,
        };
        let kernel = Kernel::new(*covariance)
            .with_lengthscales(values.lengthscales.iter().copied())
            .with_signal_variance(values.signal_variance);
        let mut all = lengthscales.iter().chain([signal_variance, &self.noise_variance, constant]);
        let ordered = all.all(|own| own.bounds.is_none_or(|(low, high)| low <= high));
        let sound = kernel.validate(self.inputs).is_ok() && values.noise_variance >= 0.0 && ordered;
        reader.require(sound, "its hyperparameters are invalid")?;
        Ok((settings, values))
    }

    fn observations(&self, reader: &Reader<'_>) -> Result<Data> {
        let Self { rows, inputs, kernel: KernelNode::Base { covariance, .. }, .. } = *self;
        let y = reader.vector::<f64>("y")?;
        let noise = Some(reader.vector::<f64>("noise")?).filter(|noise| !noise.is_empty());
        let x: Points = if covariance.coordinates(inputs) > 0 {
            reader.matrix("x", (rows, inputs))?.into()
        } else {
            let offsets = reader.vector("x.offsets")?;
            let counts = Counts::from_parts(inputs, offsets, reader.vector("x.indices")?, reader.vector("x.counts")?);
            counts.ok_or_else(|| reader.damaged("its fingerprints are malformed"))?.into()
        };
        let sound_noise = noise.as_ref().is_none_or(|noise| mean_noise(noise, rows).is_ok());
        let sound = [x.len(), y.len()] == [rows; 2] && y.iter().all(|y| y.is_finite()) && sound_noise;
        reader.require(sound, "its observations are malformed")?;
        Ok(Data { covariance, coding: self.coding.clone(), x, y, noise })
    }

    fn prior(&self, reader: &Reader<'_>, covariance: Covariance) -> Result<Prior> {
        let Self { inputs, features: count, typical_size, .. } = *self;
        let waves = match typical_size {
            Some(_) => None,
            None => Some((
                reader.matrix("frequencies", (count, inputs + self.coding.levels + 1))?,
                reader.vector("amplitudes")?,
            )),
        };
        let features = Features::restore(covariance, inputs, Stored { count, typical_size, waves }, self.seed);
        let features = features.ok_or_else(|| reader.damaged("its features are malformed"))?;
        Ok(Prior::new(features, self.samples, self.seed))
    }

    fn conditioned(&self, reader: &Reader<'_>, data: &Data, values: &Hyperparameters) -> Result<Conditioned> {
        let KernelNode::Base { covariance, ref centre, .. } = self.kernel;
        let support = reader.vector::<u32>("support")?;
        let noise = reader.vector::<f64>("support.noise")?;
        let placed = (1..=self.rows).contains(&support.len()) && support.iter().all(|&row| (row as usize) < self.rows);
        let noisy = noise.len() == support.len() && noise.iter().all(|&noise| noise > 0.0 && noise.is_finite());
        reader.require(placed && noisy, "its support is malformed")?;

        let shape = (support.len(), Columns::of_model(self.samples).len());
        let rhs = reader.matrix("rhs", shape)?;
        let weights = reader.matrix("weights", shape)?;
        let embedding =
            Embedding { centre: centre.clone(), lengthscales: values.lengthscales.clone(), levels: self.coding.levels };
        let geometry = Geometry::arranged(covariance.metric(), embedding.apply(data.x.select(&support)));
        let system = Arc::new(System {
            covariance,
            geometry,
            noise,
            signal_variance: values.signal_variance,
            factor: Default::default(),
        });
        let functions = Functions::new(system, self.prior(reader, covariance)?, weights, self.report.precision);
        Ok(Conditioned::restore(embedding, support, rhs, functions))
    }
}
