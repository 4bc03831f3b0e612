//! The model file. docs/model-file.md describes the format, and every release must read every earlier one.

use std::path::Path;
use std::sync::Arc;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::Posterior;
use super::gp::mean_noise;
use super::posterior::{Labels, Model};
use crate::error::{Result, require};
use crate::inference::{Conditioned, Data, Features, Functions, Hyperparameters, Prior, Settings};
use crate::kernel::{Family, Kernel, Setting};
use crate::limits;
use crate::points::{Counts, Points, Scaling};
use crate::report::Report;
use crate::solver::System;
use crate::storage::{self, Format, Reader, Writer};

const FORMAT: Format = Format { kind: "model", version: 1 };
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
    Base { family: Family, lengthscales: Vec<Value>, centre: Vec<f64>, signal_variance: Value },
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
        self.writer()?.save(path.as_ref())
    }

    /// The bytes that [`Posterior::save`] writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.writer()?.write(&mut bytes).expect("a vector takes any bytes");
        Ok(bytes)
    }

    /// Reads a model that this or any earlier release saved. Nothing is solved again.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        decode(path.as_ref(), &storage::read(path.as_ref())?)
    }

    /// The inverse of [`Posterior::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(Path::new("model bytes"), bytes)
    }

    fn writer(&self) -> Result<Writer<'_>> {
        let Model { data, settings, values, conditioned, .. } = &*self.model;
        let (functions, names) = (self.functions(), self.input_names().map_or(self.inputs(), <[_]>::len));
        require!(names == self.inputs(), "{names} names were given for {} inputs; give one for each", self.inputs());
        let header = Header {
            rows: self.rows(),
            inputs: self.inputs(),
            kernel: KernelNode::Base {
                family: data.family,
                lengthscales: values
                    .lengthscales
                    .iter()
                    .zip(&settings.lengthscales)
                    .map(|(&value, setting)| Value::new(value, setting))
                    .collect(),
                centre: conditioned.scaling.centre.clone(),
                signal_variance: Value::new(values.signal_variance, &settings.signal_variance),
            },
            mean: MeanNode::Constant { constant: Value::new(values.prior_mean, &settings.prior_mean) },
            noise_variance: Value::new(values.noise_variance, &settings.noise_variance),
            samples: functions.draws(),
            features: functions.prior.weights.nrows(),
            typical_size: if let Features::Hashed { typical_size, .. } = functions.prior.features {
                Some(typical_size)
            } else {
                None
            },
            seed: self.model.seed,
            refinement: self.model.refinement,
            labels: self.labels.clone(),
            report: self.report().clone(),
        };
        let mut writer = Writer::new(FORMAT, &header);
        match &data.x {
            Points::Real(x) => writer.matrix("x", x),
            Points::Counts(counts) => {
                let (offsets, indices, counts) = counts.parts();
                writer.vector("x.offsets", offsets);
                writer.vector("x.indices", indices);
                writer.vector("x.counts", counts);
            }
        }
        writer.vector("y", &data.y);
        writer.vector("noise", data.noise.as_deref().unwrap_or_default());
        writer.vector("support", &conditioned.support);
        writer.vector("support.noise", &functions.system.noise);
        writer.matrix("rhs", &conditioned.rhs);
        writer.matrix("weights", &functions.weights);
        if let Features::Fourier(frequencies, amplitudes) = &functions.prior.features {
            writer.matrix("frequencies", frequencies.real());
            writer.vector("amplitudes", amplitudes);
        }
        Ok(writer)
    }
}

fn decode(path: &Path, bytes: &[u8]) -> Result<Posterior> {
    let (reader, header): (_, Header) = Reader::open(FORMAT, path, bytes)?;
    let Header { rows, inputs, samples, features, seed, .. } = header;
    let (KernelNode::Base { family, lengthscales, centre, signal_variance }, MeanNode::Constant { constant }) =
        (header.kernel, header.mean);
    let sizes = limits::ROWS.check(rows).and(limits::INPUTS.check(inputs)).and(limits::COLUMNS.check(samples));
    sizes.map_err(|error| reader.damaged(&error.to_string()))?;
    let scaled_inputs = if family.is_stationary() { inputs } else { 0 };
    let named = header.labels.inputs.as_ref().is_none_or(|names| names.len() == inputs);
    reader.require(
        rows > 0
            && inputs > 0
            && features <= MOST_FEATURES
            && named
            && [lengthscales.len(), centre.len()] == [scaled_inputs; 2],
        "its sizes disagree",
    )?;

    let (y, noise) =
        (reader.vector::<f64>("y")?, Some(reader.vector::<f64>("noise")?).filter(|noise| !noise.is_empty()));
    let x = if family.is_stationary() {
        Points::Real(reader.matrix("x", (rows, inputs))?)
    } else {
        let counts = Counts::from_parts(
            inputs,
            reader.vector("x.offsets")?,
            reader.vector("x.indices")?,
            reader.vector("x.counts")?,
        );
        Points::Counts(counts.ok_or_else(|| reader.damaged("its fingerprints are malformed"))?)
    };
    let sound_noise = noise.as_ref().is_none_or(|noise| mean_noise(noise, rows).is_ok());
    reader.require(
        [x.len(), y.len()] == [rows; 2] && y.iter().all(|y| y.is_finite()) && sound_noise,
        "its observations are malformed",
    )?;

    let values = Hyperparameters {
        lengthscales: lengthscales.iter().map(|own| own.value).collect(),
        signal_variance: signal_variance.value,
        noise_variance: header.noise_variance.value,
        prior_mean: constant.value,
    };
    let settings = Settings {
        lengthscales: lengthscales.iter().map(Value::setting).collect(),
        signal_variance: signal_variance.setting(),
        noise_variance: header.noise_variance.setting(),
        prior_mean: constant.setting(),
    };
    let kernel = Kernel::new(family)
        .with_lengthscales(values.lengthscales.iter().copied())
        .with_signal_variance(values.signal_variance);
    let ordered = lengthscales
        .iter()
        .chain([&signal_variance, &header.noise_variance, &constant])
        .all(|own| own.bounds.is_none_or(|(low, high)| low <= high));
    reader.require(
        kernel.validate(inputs).is_ok() && values.noise_variance >= 0.0 && ordered,
        "its hyperparameters are invalid",
    )?;

    let (support, merged_noise) = (reader.vector::<u32>("support")?, reader.vector::<f64>("support.noise")?);
    let placed = (1..=rows).contains(&support.len()) && support.iter().all(|&row| (row as usize) < rows);
    reader.require(
        placed
            && merged_noise.len() == support.len()
            && merged_noise.iter().all(|&noise| noise > 0.0 && noise.is_finite()),
        "its support is malformed",
    )?;
    let [rhs, weights]: [Result<Array2<f64>>; 2] =
        ["rhs", "weights"].map(|name| reader.matrix(name, (support.len(), 1 + samples)));
    let (rhs, weights, scaling) = (rhs?, weights?, Scaling { centre, lengthscales: values.lengthscales.clone() });
    let system = Arc::new(System {
        family,
        points: scaling.apply(x.select(&support)),
        noise: merged_noise,
        signal_variance: values.signal_variance,
    });

    limits::check_memory((features * samples) as f64, &format!("opening {}", path.display()), "use a larger machine")?;
    let features = match header.typical_size {
        Some(typical_size) if !family.is_stationary() && typical_size >= 1.0 => {
            Features::Hashed { count: features, typical_size }
        }
        _ => {
            let amplitudes = reader.vector::<f64>("amplitudes")?;
            reader.require(
                family.is_stationary() && amplitudes.len() == features && amplitudes.iter().all(|a| a.abs() <= 2.0),
                "its features are malformed",
            )?;
            Features::Fourier(Points::Real(reader.matrix("frequencies", (features, inputs + 1))?), amplitudes)
        }
    };
    let functions = Arc::new(Functions::new(
        system,
        Prior::new(family, inputs, features, samples, seed),
        weights,
        header.report.precision,
    ));
    let (data, conditioned) = (Data { family, x, y, noise }, Conditioned { scaling, support, rhs, functions });
    let model = Model {
        data,
        settings,
        values,
        conditioned,
        refinement: header.refinement,
        seed,
        report: header.report,
        variance: Default::default(),
    };
    Ok(Posterior { model: Arc::new(model), labels: header.labels, runtime: Default::default() })
}
