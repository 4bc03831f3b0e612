//! Reading a whole file of inputs and targets.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::{Array1, Array2};

use super::{ReadArgs, Record, Source};
use crate::cli::console;
use crate::table::{Column, Encoder, Schema, grow, names};
use crate::text::listed;
use crate::{Posterior, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Targets")]
pub struct TargetArgs {
    /// The target's column. In a file without a header, its number, from 1
    #[arg(long, value_name = "COLUMN")]
    pub target: Option<String>,
    /// The targets, as a .npy array or a table, where the inputs are an array or fingerprints
    #[arg(long, value_name = "FILE")]
    pub target_file: Option<PathBuf>,
    /// A column with a known noise variance for each row
    #[arg(long, value_name = "COLUMN")]
    pub noise_variance_column: Option<String>,
}

/// Fingerprints take two bytes a count on their way to the library, which packs them further.
pub enum Matrix {
    Real(Array2<f64>),
    Counts(Array2<u16>),
}

pub struct Observations {
    pub schema: Arc<Schema>,
    pub target: String,
    pub x: Matrix,
    pub y: Array1<f64>,
    pub noise: Option<Vec<f64>>,
}

/// Where the targets and noise variances are: in the inputs' file, or in one of their own.
struct Targets {
    own: Option<Source>,
    /// The latest record of that file.
    beside: Record,
    name: String,
    at: usize,
    noise_at: Option<usize>,
}

impl Targets {
    /// The names in `usual` apply where the arguments give none. A usual noise column may be absent.
    fn find(source: &Source, args: &TargetArgs, options: &ReadArgs, usual: [Option<&str>; 2]) -> Result<Self> {
        let wanted = args.target.as_deref().or(usual[0]);
        let noise = args.noise_variance_column.as_deref();
        let own = args.target_file.as_deref().map(|path| Source::open(path, options, wanted.as_slice())).transpose()?;
        let holder = own.as_ref().unwrap_or(source);
        let named: Vec<usize> = (0..holder.names.len()).filter(|&at| !holder.names[at].is_empty()).collect();
        let (name, at) = match (holder.width, wanted) {
            (Some(_), _) if own.is_none() => {
                refuse!("{} holds only inputs; give the targets with --target-file", source.name)
            }
            (Some(1), _) => (wanted.unwrap_or("y").to_owned(), 0),
            (Some(width), _) => refuse!("{} has {width} values in a row; give one target for each row", holder.name),
            (None, _) if own.is_some() && named.len() == 1 && args.target.is_none() => {
                (holder.names[named[0]].clone(), named[0])
            }
            (None, Some(wanted)) => holder.column(wanted).map(|at| (holder.names[at].clone(), at))?,
            (None, None) => {
                refuse!("name the target's column with --target. {} has {}", holder.name, listed(&holder.names))
            }
        };
        if noise.is_some() && holder.width.is_some() {
            refuse!(
                "{} has no named columns; for --noise-variance-column, give the targets and variances as a table",
                holder.name
            );
        }
        let noise_at = noise
            .map(|name| holder.column(name))
            .transpose()?
            .or(usual[1].filter(|_| holder.width.is_none()).and_then(|name| holder.column(name).ok()));
        if noise_at == Some(at) {
            refuse!("'{name}' cannot be both the target and its noise variance; name another column");
        }
        Ok(Self { own, beside: Record::default(), name, at, noise_at })
    }

    /// Their columns in the inputs' file.
    fn taken(&self) -> Vec<usize> {
        if self.own.is_none() { self.columns() } else { Vec::new() }
    }

    fn columns(&self) -> Vec<usize> {
        [self.at].into_iter().chain(self.noise_at).collect()
    }

    /// The target and noise variance that go with this record, unless one is missing.
    fn read(&mut self, source: &Source, record: &Record, encoder: &Encoder) -> Result<Option<(f64, f64)>> {
        if let Some(own) = &mut self.own
            && !next_filled(own, &mut self.beside)?
        {
            refuse!("{} has fewer rows than {}; give one target for each row", own.name, source.name);
        }
        let (holder, record) = self.own.as_ref().map_or((source, record), |own| (own, &self.beside));
        let cell =
            |at: usize| encoder.target(holder.cell(record, at)).map_err(|reason| holder.fault(record, at, &reason));
        let target = cell(self.at)?;
        let noise = self.noise_at.map_or(Ok(Some(0.0)), cell)?;
        if let (Some(at), Some(..0.0)) = (self.noise_at, noise) {
            return Err(holder.fault(record, at, "a noise variance cannot be negative; correct the cell"));
        }
        Ok(target.zip(noise))
    }
}

fn next_filled(source: &mut Source, record: &mut Record) -> Result<bool> {
    while source.next(record)? {
        if !record.is_blank() || source.names.len() == 1 {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Observations {
    /// Reads a training file. `choose` gives the inputs' positions and columns, from the file and the columns that are taken.
    pub fn training(
        path: &Path,
        args: &TargetArgs,
        options: &ReadArgs,
        counts: bool,
        choose: impl FnOnce(&Source, &[usize]) -> Result<Vec<(usize, Column)>>,
    ) -> Result<Self> {
        let expects: Vec<&str> = args.target.as_deref().filter(|_| args.target_file.is_none()).into_iter().collect();
        let source = Source::open(path, options, &expects)?;
        let targets = Targets::find(&source, args, options, [None; 2])?;
        let names = source.width.map_or_else(|| source.names.clone(), |width| names::numbered(width).collect());
        let (positions, columns): (Vec<usize>, _) = choose(&source, &targets.taken())?.into_iter().unzip();
        let by_name = args.target.is_some() || targets.own.as_ref().is_some_and(|own| own.named && own.width.is_none());
        if by_name && targets.own.is_some() && positions.iter().any(|&at| names[at] == targets.name) {
            refuse!(
                "the target '{0}' is among the inputs of {1} too; leave it out with --ignore '{0}', or rename one",
                targets.name,
                source.name
            );
        }
        let noise = targets.noise_at.map(|at| targets.own.as_ref().unwrap_or(&source).names[at].clone());
        let header = if source.width.is_some() { Vec::new() } else { names };
        let missing = options.missing.clone();
        let unseen = options.unseen.unwrap_or_default();
        let schema = Schema { columns, noise, header, missing, unseen, counts, unnamed: false };
        Self::read(source, Encoder::training(schema, options.drop_missing), &positions, targets)
    }

    /// Reads rows of a model's inputs and target.
    pub fn of_model(path: &Path, args: &TargetArgs, options: &ReadArgs, model: &Posterior) -> Result<Self> {
        let mut schema = options.schema(model)?;
        let mut source = Source::open(path, options, &schema.names())?;
        let positions = source.locate(&mut schema)?;
        let targets = Targets::find(&source, args, options, [model.target_name(), schema.noise.as_deref()])?;
        Self::read(source, Encoder::new(schema, options.drop_missing), &positions, targets)
    }

    fn read(mut source: Source, mut encoder: Encoder, positions: &[usize], mut targets: Targets) -> Result<Self> {
        let taken = targets.taken();
        if let Some(&at) = positions.iter().find(|at| taken.contains(at)) {
            refuse!(
                "'{}' is an input, so it cannot be the target or its noise too; name another column",
                source.names[at]
            );
        }
        source.prepare(&encoder.schema, positions, &taken, false)?;
        let columns = targets.columns();
        targets.own.as_mut().map_or(Ok(()), |own| own.prepare(&Schema::default(), &[], &columns, false))?;
        let counts = encoder.schema.counts;
        let mut record = Record::default();
        let mut real = Vec::<f64>::new();
        let mut whole = Vec::<u16>::new();
        let mut y = Vec::new();
        let mut noise = Vec::new();
        while next_filled(&mut source, &mut record)? {
            // A fault in the inputs is the first to be told.
            let measured = targets.read(&source, &record, &encoder);
            let codes = source.codes(&record, &mut encoder, positions, matches!(measured, Ok(Some(_))))?;
            let Some((codes, (target, variance))) = codes.zip(measured?) else { continue };
            if counts {
                grow(&mut whole, codes.len(), &source.name)?;
                whole.extend(codes.iter().map(|&code| code as u16));
            } else {
                grow(&mut real, codes.len(), &source.name)?;
                real.extend_from_slice(codes);
            }
            grow(&mut y, 1, &source.name)?;
            y.push(target);
            noise.extend(targets.noise_at.map(|_| variance));
        }
        if let Some(own) = &mut targets.own
            && next_filled(own, &mut record)?
        {
            refuse!("{} has more rows than {}; give one target for each row", own.name, source.name);
        }
        encoder.conclude(&source.name, y.len())?.iter().for_each(|warning| console::warn(warning));
        let schema = encoder.schema;
        let x = if counts { Matrix::Counts(schema.expand(whole)?) } else { Matrix::Real(schema.expand(real)?) };
        Ok(Self { schema, target: targets.name, x, y: y.into(), noise: targets.noise_at.map(|_| noise) })
    }
}
