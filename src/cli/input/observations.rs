//! Reading a whole file of inputs and targets.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::Array2;

use super::batch::Batch;
use super::{ReadArgs, Record, Refusal, Source};
use crate::calendar::Zone;
use crate::cli::console;
use crate::cli::raster::common_crs;
use crate::error::refuse;
use crate::likelihood::{TargetOptions, exposure_refusal, weight_refusal};
use crate::observations::group_of;
use crate::table::{Classes, Column, Crs, Encoder, Faults, Schema, grow};
use crate::text::listed;
use crate::{Posteriors, Result, names};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Targets")]
pub struct TargetArgs {
    /// The target's column. In a file without a header, its number, from 1. For several, repeat it or write FIRST..LAST
    #[arg(long, value_name = "COLUMN")]
    pub target: Vec<String>,
    /// The targets, as a .npy array or a table, where the inputs are an array or fingerprints
    #[arg(long, value_name = "FILE")]
    pub target_file: Option<PathBuf>,
    /// A column with a known noise variance for each row
    #[arg(long, value_name = "COLUMN")]
    pub noise_variance_column: Option<String>,
    /// A column, such as a time or a population, that multiplies the rate of a count
    #[arg(long, value_name = "COLUMN")]
    pub exposure: Option<String>,
    /// A column of weights. A row of weight 2 counts as two
    #[arg(long, value_name = "COLUMN")]
    pub weights: Option<String>,
    /// Observed derivatives of the target: each input, with the column of the derivative in it. An empty cell is not observed
    #[arg(long, value_name = "INPUT=COLUMN,…", value_delimiter = ',', value_parser = pair)]
    pub gradient_columns: Vec<(String, String)>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let names = text.split_once('=').map(|(input, column)| (input.trim().into(), column.trim().into()));
    names.ok_or("write each as INPUT=COLUMN, such as radius=dflow_dradius")
}

/// The inputs. Fingerprint counts are held as u16 until the library packs them further.
pub enum Matrix {
    Real(Array2<f64>),
    Counts(Array2<u16>),
}

pub struct Observations {
    pub schema: Arc<Schema>,
    pub targets: Vec<String>,
    pub x: Matrix,
    /// A column for each target. Where there are several, NaN is a missing value.
    pub y: Array2<f64>,
    pub noise: Option<Vec<f64>>,
    pub exposures: Option<Vec<f64>>,
    pub weights: Option<Vec<f64>>,
    /// As [`group_of`] keys them.
    pub groups: Option<Vec<f64>>,
    /// Inputs by name, with the target's derivative in each.
    pub gradients: Vec<(String, Vec<f64>)>,
}

/// Where the targets, noise variances, exposures, weights and groups are: in the inputs' file, or in one of their own.
struct Targets {
    /// The targets' own file, if they have one.
    file: Option<Source>,
    /// The latest record of `file`.
    record: Record,
    names: Vec<String>,
    at: Vec<usize>,
    /// The places of the noise variances, the exposures, the weights and the groups.
    others: [Option<usize>; 4],
    /// The inputs that have derivatives, with the places of those.
    gradients: Vec<(String, usize)>,
    /// The latest record's targets, then those four, and then its derivatives.
    values: Vec<f64>,
}

/// The column with this name, or those that `FIRST..LAST` stands for.
fn span(source: &Source, name: &str) -> Result<std::ops::RangeInclusive<usize>> {
    match (source.column(name), name.split_once("..")) {
        (Err(_), Some((first, last))) => {
            let (first, last) = (source.column(first)?, source.column(last)?);
            Ok(first.min(last)..=first.max(last))
        }
        (found, _) => found.map(|at| at..=at),
    }
}

impl Targets {
    /// Finds the columns that the arguments name. By default they are the `usual` targets and the `schema`'s other
    /// columns, of which only the exposures must be present.
    fn find(source: &Source, args: &TargetArgs, options: &ReadArgs, usual: &[String], schema: &Schema) -> Result<Self> {
        let wanted: Vec<&str> =
            if args.target.is_empty() { usual } else { &args.target }.iter().map(String::as_str).collect();
        let file = args.target_file.as_deref().map(|path| Source::open(path, options, &wanted)).transpose()?;
        let holder = file.as_ref().unwrap_or(source);
        let named: Vec<usize> = (0..holder.names.len()).filter(|&at| !holder.names[at].is_empty()).collect();
        let (names, at): (Vec<String>, Vec<usize>) = match (holder.width, &wanted[..]) {
            (Some(_), _) if file.is_none() => {
                refuse!("{} holds only inputs; give the targets with --target-file", source.name)
            }
            (Some(1), []) => (vec!["y".into()], vec![0]),
            (Some(width), _) if width == wanted.len() => {
                (wanted.iter().map(|&name| name.into()).collect(), (0..width).collect())
            }
            (Some(width), _) => refuse!(
                "{} has {width} values in a row; give one target for each row, or name each with --target",
                holder.name
            ),
            (None, [] | [_]) if file.is_some() && named.len() == 1 && args.target.is_empty() => {
                (vec![holder.names[named[0]].clone()], named)
            }
            (None, []) => {
                refuse!("name the target's column with --target. {} has {}", holder.name, listed(&holder.names))
            }
            (None, _) => {
                let spans: Vec<_> = wanted.iter().map(|name| span(holder, name)).collect::<Result<_>>()?;
                spans.into_iter().flatten().map(|at| (holder.names[at].clone(), at)).unzip()
            }
        };
        let noise = args.noise_variance_column.as_deref();
        let exposure = args.exposure.as_deref().or(schema.exposure.as_deref());
        if (noise.or(exposure).or(args.weights.as_deref()).is_some() || !args.gradient_columns.is_empty())
            && holder.width.is_some()
        {
            refuse!(
                "{} has no named columns; for --noise-variance-column, --exposure, --weights or --gradient-columns, give them with the targets as a table",
                holder.name
            );
        }
        let place = |given: Option<&str>, usual: &Option<String>| {
            let usual = usual.as_deref().filter(|_| holder.width.is_none()).and_then(|name| holder.column(name).ok());
            given.map(|name| holder.column(name)).transpose().map(|given| given.or(usual))
        };
        let weights = place(args.weights.as_deref(), &schema.weights)?;
        let others = [place(noise, &schema.noise)?, place(exposure, &None)?, weights, place(None, &schema.group)?];
        let given = args.gradient_columns.iter().map(|(input, name)| Ok((input.clone(), holder.column(name)?)));
        let usual = schema.gradients.iter().filter(|_| args.gradient_columns.is_empty() && holder.width.is_none());
        let usual = usual.filter_map(|(input, name)| Some(Ok((input.clone(), holder.column(name).ok()?))));
        let gradients: Vec<(String, usize)> = given.chain(usual).collect::<Result<_>>()?;
        let all = Vec::from_iter(
            at.iter().copied().chain(others.into_iter().flatten()).chain(gradients.iter().map(|pair| pair.1)),
        );
        if let Some(k) = (0..all.len()).find(|&k| all[..k].contains(&all[k])) {
            refuse!(
                "'{}' cannot be both the target and its noise variance, its exposure, its weight, its group, its derivative or another target; name another column",
                holder.names[all[k]]
            );
        }
        Ok(Self { file, record: Record::default(), names, at, others, gradients, values: Vec::new() })
    }

    /// The columns that the targets and what goes with them occupy in the inputs' file.
    fn taken(&self) -> Vec<usize> {
        if self.file.is_none() { self.columns() } else { Vec::new() }
    }

    fn columns(&self) -> Vec<usize> {
        let derivatives = self.gradients.iter().map(|pair| pair.1);
        self.at.iter().copied().chain(self.others.into_iter().flatten()).chain(derivatives).collect()
    }

    /// Reads this record's targets and what goes with them. Returns whether it has at least one target, and none of the
    /// others is missing.
    fn read(
        &mut self,
        (source, record): (&Source, &Record),
        encoder: &mut Encoder,
        faults: &mut Faults,
    ) -> Result<bool> {
        if let Some(file) = &mut self.file
            && !file.next_filled(&mut self.record)?
        {
            refuse!("{} has fewer rows than {}; give one target for each row", file.name, source.name);
        }
        let (holder, record) = self.file.as_ref().map_or((source, record), |file| (file, &self.record));
        let mut or_fault = |at: usize, value: Result<Option<f64>>| {
            value.or_else(|fault| faults.add(&format!("target {at}"), || fault).map(|()| None))
        };
        self.values.clear();
        for &at in &self.at {
            let target = encoder.target(holder.cell(record, at)).map_err(|reason| holder.fault(record, at, &reason));
            self.values.push(or_fault(at, target)?.unwrap_or(f64::NAN));
        }
        let mut is_whole = self.values.iter().any(|value| !value.is_nan());
        let negative: Refusal =
            |noise| (noise < 0.0).then(|| "a noise variance cannot be negative; correct the cell".into());
        for (at, refusal) in self.others.into_iter().zip([negative, exposure_refusal, weight_refusal]) {
            let read = |at| or_fault(at, holder.checked_number(record, at, encoder, refusal));
            let value = at.map_or(Ok(Some(0.0)), read)?;
            is_whole &= value.is_some();
            self.values.push(value.unwrap_or(0.0));
        }
        self.values.push(self.others[3].map_or(0.0, |at| group_of(&holder.passed(record, at))));
        for &(_, at) in &self.gradients {
            let derivative =
                encoder.optional_number(holder.cell(record, at)).map_err(|reason| holder.fault(record, at, &reason));
            self.values.push(or_fault(at, derivative)?.unwrap_or(f64::NAN));
        }
        Ok(is_whole)
    }
}

/// What the options of a fit say of its rows.
pub struct Expected<'a> {
    /// Whether the inputs are the counts of fingerprints.
    pub counts: bool,
    pub domain: TargetOptions,
    /// Whether a target of words may be classes, and the names of the columns that are declared to hold levels.
    pub takes_classes: bool,
    pub categorical: &'a [String],
    pub time_zone: Option<Zone>,
    pub group: Option<String>,
    pub crs: Option<&'a Crs>,
}

impl Observations {
    /// Reads a training file. `choose` gives the inputs' positions and columns, from the file and the columns that are taken.
    pub fn training(
        path: &Path,
        args: &TargetArgs,
        options: &ReadArgs,
        expected: Expected<'_>,
        choose: impl FnOnce(&Source, &[usize]) -> Result<Vec<(usize, Column)>>,
    ) -> Result<Self> {
        let expects: Vec<&str> =
            args.target.iter().map(String::as_str).filter(|_| args.target_file.is_none()).collect();
        let source = Source::open(path, options, &expects)?;
        let targets =
            Targets::find(&source, args, options, &[], &Schema { group: expected.group.clone(), ..Schema::default() })?;
        expected.group.iter().try_for_each(|name| targets.file.as_ref().unwrap_or(&source).column(name).map(drop))?;
        let of_raster = source.layout.as_ref().and_then(|layout| layout.crs.as_ref());
        let crs = common_crs([(of_raster, &source.name), (expected.crs, "--crs")])?;
        let names = source.width.map_or_else(|| source.names.clone(), |width| names::numbered(width).collect());
        let (positions, columns): (Vec<usize>, _) = choose(&source, &targets.taken())?.into_iter().unzip();
        if let Some(file) = &targets.file
            && (!args.target.is_empty() || (file.named && file.width.is_none()))
            && let Some(&at) = positions.iter().find(|&&at| targets.names.contains(&names[at]))
        {
            refuse!(
                "the target '{0}' is among the inputs of {1} too; leave it out with --ignore '{0}', or rename one",
                names[at],
                source.name
            );
        }
        let holder = targets.file.as_ref().unwrap_or(&source);
        let [noise, exposure, weights, group] = targets.others.map(|at| Some(holder.names[at?].clone()));
        let schema = Schema {
            columns,
            noise,
            exposure,
            weights,
            group,
            gradients: targets.gradients.iter().map(|(input, at)| (input.clone(), holder.names[*at].clone())).collect(),
            crs,
            header: if source.width.is_some() { Vec::new() } else { names },
            missing: options.missing.clone(),
            unseen: options.unseen.unwrap_or_default(),
            counts: expected.counts,
            has_days: true,
            time_zone: expected.time_zone,
            ..Schema::default()
        };
        let is_declared =
            expected.categorical.iter().any(|name| holder.column(name).is_ok_and(|at| targets.at == [at]));
        let classes = (is_declared && expected.takes_classes).then(|| Classes::new(&targets.names[0], Vec::new()));
        let encoder =
            Encoder::training(schema, options.drop_missing).with_domain(expected.domain).with_classes(classes);
        Self::read(source, encoder, &positions, targets, Some(expected.takes_classes))
    }

    /// Reads rows of a model's inputs and target, to be scored.
    pub fn of_model(path: &Path, args: &TargetArgs, options: &ReadArgs, models: &Posteriors) -> Result<Self> {
        Self::under(options.schema(&models.targets()[0])?, path, args, options, models)
    }

    /// Reads rows that a model is to take in. It has no input for a new level.
    pub fn for_update(path: &Path, args: &TargetArgs, options: &ReadArgs, models: &Posteriors) -> Result<Self> {
        Self::under(options.schema(&models.targets()[0])?.of_observations().into(), path, args, options, models)
    }

    fn under(
        mut schema: Arc<Schema>,
        path: &Path,
        args: &TargetArgs,
        options: &ReadArgs,
        models: &Posteriors,
    ) -> Result<Self> {
        let model = &models.targets()[0];
        let mut source = Source::open(path, options, &schema.names())?;
        source.align_raster(model)?;
        let positions = source.locate(&mut schema)?;
        let classes = model.class_names().filter(|classes| classes.target_names().len() == models.targets().len());
        let named = models.targets().iter().filter_map(|target| target.target_name().map(String::from));
        let usual: Vec<String> =
            classes.as_ref().map_or_else(|| named.collect(), |classes| vec![classes.target.clone()]);
        let targets = Targets::find(&source, args, options, &usual, &schema)?;
        if targets.at.len() != if classes.is_some() { 1 } else { models.targets().len() } {
            refuse!(
                "the model's targets are {}; name a column for each with --target, in that order",
                listed(&models.names())
            );
        }
        let is_alike = models.targets().iter().all(|target| target.domain() == model.domain());
        let domain = if is_alike { model.domain() } else { TargetOptions::default() };
        let encoder = Encoder::new(schema, options.drop_missing).with_domain(domain).with_classes(classes);
        let encoder = encoder.with_positions(&positions);
        Self::read(source, encoder, &positions, targets, None)
    }

    /// `finds_classes` is given for a training file, and says whether a target that has only words is a class.
    fn read(
        mut source: Source,
        mut encoder: Encoder,
        positions: &[usize],
        mut targets: Targets,
        finds_classes: Option<bool>,
    ) -> Result<Self> {
        let taken = targets.taken();
        if let Some(&at) = positions.iter().find(|at| taken.contains(at)) {
            refuse!(
                "'{}' is an input, so it cannot be the target or its noise too; name another column",
                source.names[at]
            );
        }
        source.prepare(&encoder.schema, positions, &taken, false)?;
        let columns = targets.columns();
        if let Some(file) = &mut targets.file {
            file.prepare(&Schema::default(), &[], &columns, false)?;
        }
        let counts = encoder.schema.counts;
        let mut batch = Batch::default();
        let mut real = Vec::<f64>::new();
        let mut whole = Vec::<u16>::new();
        let mut y = Vec::new();
        let mut others = targets.others.map(|at| at.map(|_| Vec::new()));
        let mut gradients = Vec::from_iter(targets.gradients.iter().map(|(input, _)| (input.clone(), Vec::new())));
        let mut faults = Faults::default();
        let mut survey = finds_classes;
        loop {
            // A line that cannot be read ends the list of faults.
            let found = batch.next(&mut source, &encoder, positions);
            let records = found.or_else(|fault| faults.add("", || fault).map(|()| Default::default()))?;
            if records.is_empty() {
                break;
            }
            if let Some(finds_classes) = survey.take() {
                source.decide_kinds(records, &mut encoder, positions);
                if let ([at], None, true) = (&targets.at[..], &targets.file, finds_classes)
                    && source.survey(records, (*at, &encoder.schema.missing), |found| found.has_only_words())
                        == Some(true)
                {
                    encoder.classes = Some(Classes::new(&targets.names[0], Vec::new()));
                }
            }
            for record in &*records {
                let is_measured = targets.read((&source, record), &mut encoder, &mut faults)?;
                let codes = encoder.row(|k| source.cell(record, positions[k]), is_measured).or_else(|found| {
                    let add = |(k, reason): (usize, String)| {
                        faults.add(&k.to_string(), || source.fault(record, positions[k], &reason))
                    };
                    found.into_iter().try_for_each(add).map(|()| None)
                });
                let Some(codes) = codes? else { continue };
                if counts {
                    grow(&mut whole, codes.len(), &source.name)?;
                    whole.extend(codes.iter().map(|&code| code as u16));
                } else {
                    grow(&mut real, codes.len(), &source.name)?;
                    real.extend_from_slice(codes);
                }
                let (of_targets, rest) = targets.values.split_at(targets.at.len());
                grow(&mut y, of_targets.len(), &source.name)?;
                y.extend_from_slice(of_targets);
                others.iter_mut().zip(rest).for_each(|(all, &value)| all.iter_mut().for_each(|all| all.push(value)));
                gradients.iter_mut().zip(&rest[others.len()..]).for_each(|((_, all), &value)| all.push(value));
            }
        }
        faults.conclude()?;
        if let Some(file) = &mut targets.file
            && file.next_filled(&mut Record::default())?
        {
            refuse!("{} has more rows than {}; give one target for each row", file.name, source.name);
        }
        let dropped = encoder.conclude(&source.name, y.len() / targets.at.len())?;
        dropped.into_iter().chain(encoder.warnings()).for_each(|warning| console::warn(&warning));
        encoder.admit_missing(&real);
        let y = encoder.targets(y, targets.at.len())?;
        let schema = encoder.schema;
        let x = if counts { Matrix::Counts(schema.expand(whole)?) } else { Matrix::Real(schema.expand(real)?) };
        let [noise, exposures, weights, groups] = others;
        Ok(Self { schema, targets: targets.names, x, y, noise, exposures, weights, groups, gradients })
    }
}
