//! Reading a whole file of inputs and targets.

use std::path::{Path, PathBuf};

use dualgp::ndarray::{Array1, Array2};
use dualgp::{Error, Posterior, Result};

use super::text::is_blank;
use super::{Column, Kind, ReadArgs, Record, Schema, Source, names};
use crate::console;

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

/// Evaluates `$body` with `$x` as the matrix, whatever its type.
#[macro_export]
macro_rules! with_matrix {
    ($matrix:expr, $x:ident => $body:expr) => {
        match $matrix {
            $crate::input::Matrix::Real($x) => $body,
            $crate::input::Matrix::Counts($x) => $body,
        }
    };
}

pub struct Observations {
    pub schema: Schema,
    pub target: String,
    pub x: Matrix,
    pub y: Array1<f64>,
    pub noise: Option<Vec<f64>>,
}

/// Where the targets and noise variances are: in the inputs' file, or in one of their own.
struct Targets {
    own: Option<Source>,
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
                refuse!("name the target's column with --target. {} has {}", holder.name, names::listed(&holder.names))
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
        Ok(Self { own, name, at, noise_at })
    }

    /// The target and noise variance that go with this record, unless one is missing.
    fn read(&mut self, source: &Source, record: &Record) -> Result<Option<(f64, f64)>> {
        let mut beside = Record::default();
        if let Some(own) = &mut self.own
            && !next_filled(own, &mut beside)?
        {
            refuse!("{} has fewer rows than {}; give one target for each row", own.name, source.name);
        }
        let (holder, record) = self.own.as_ref().map_or((source, record), |own| (own, &beside));
        let cell = |at: usize| holder.code(record, at, &mut Column::new(String::new(), Kind::Number), false);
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
        if !is_blank(record) || source.names.len() == 1 {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Appends to a vector that may not fit in memory.
fn grow<T>(values: &mut Vec<T>, more: impl Iterator<Item = T>, count: usize, file: &str) -> Result<()> {
    if values.try_reserve(count).is_err() {
        let size = size_of::<T>() as f64 * (values.len() + count) as f64 / 1e9;
        return Err(Error::TooLarge(format!(
            "{file} needs more than {size:.1} GB of memory, which this process may not allocate; use fewer rows or inputs"
        )));
    }
    values.extend(more);
    Ok(())
}

impl Observations {
    /// Reads a training file. `choose` gives the inputs' positions and kinds, from the file and the columns that are taken.
    pub fn training(
        path: &Path,
        args: &TargetArgs,
        options: &ReadArgs,
        counts: bool,
        choose: impl FnOnce(&Source, &[usize]) -> Result<Vec<(usize, Kind)>>,
    ) -> Result<Self> {
        let expects: Vec<&str> = args.target.as_deref().filter(|_| args.target_file.is_none()).into_iter().collect();
        let source = Source::open(path, options, &expects)?;
        let targets = Targets::find(&source, args, options, [None; 2])?;
        let taken: Vec<usize> =
            [targets.at].into_iter().chain(targets.noise_at).filter(|_| targets.own.is_none()).collect();
        let names = source.width.map_or_else(|| source.names.clone(), |width| names::numbered(width).collect());
        let (positions, columns): (Vec<usize>, _) =
            choose(&source, &taken)?.into_iter().map(|(at, kind)| (at, Column::new(names[at].clone(), kind))).unzip();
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
        Self::read(source, Schema { columns, noise, header, counts }, &positions, targets, true)
    }

    /// Reads rows of a model's inputs and target.
    pub fn of_model(path: &Path, args: &TargetArgs, options: &ReadArgs, model: &Posterior) -> Result<Self> {
        let schema = Schema::of(model)?;
        let mut source = Source::open(path, options, &schema.names())?;
        let positions = schema.locate(&mut source)?;
        let targets = Targets::find(&source, args, options, [model.target_name(), schema.noise.as_deref()])?;
        Self::read(source, schema, &positions, targets, false)
    }

    fn read(
        mut source: Source,
        mut schema: Schema,
        positions: &[usize],
        mut targets: Targets,
        training: bool,
    ) -> Result<Self> {
        if let Some(&at) =
            positions.iter().find(|&&at| targets.own.is_none() && (at == targets.at || Some(at) == targets.noise_at))
        {
            refuse!(
                "'{}' is an input, so it cannot be the target or its noise too; name another column",
                source.names[at]
            );
        }
        let mut record = Record::default();
        let mut codes = Vec::new();
        let mut dropped = 0;
        let mut real = Vec::<f64>::new();
        let mut whole = Vec::<u16>::new();
        let mut y = Vec::new();
        let mut noise = Vec::new();
        while next_filled(&mut source, &mut record)? {
            let known: Vec<usize> = schema
                .columns
                .iter()
                .take(if source.drop_missing { usize::MAX } else { 0 })
                .map(Column::width)
                .collect();
            let complete = source.codes(&record, &mut schema, positions, training, &mut codes)?;
            let Some((target, variance)) = targets.read(&source, &record)?.filter(|_| complete) else {
                // A dropped row adds no category.
                for (column, known) in schema.columns.iter_mut().zip(known) {
                    if let Kind::Categories(names) = &mut column.kind {
                        names.truncate(known);
                    }
                }
                dropped += 1;
                continue;
            };
            if schema.counts {
                grow(&mut whole, codes.iter().map(|&code| code as u16), codes.len(), &source.name)?;
            } else {
                grow(&mut real, codes.iter().copied(), codes.len(), &source.name)?;
            }
            grow(&mut y, [target].into_iter(), 1, &source.name)?;
            noise.extend(targets.noise_at.map(|_| variance));
        }
        if let Some(own) = &mut targets.own
            && next_filled(own, &mut record)?
        {
            refuse!("{} has more rows than {}; give one target for each row", own.name, source.name);
        }
        let emptiest = schema.columns.iter().max_by_key(|column| column.missing).filter(|column| column.missing > 0);
        let cause =
            emptiest.map_or("the target".into(), |column| format!("'{}', which lacks {}", column.name, column.missing));
        if y.is_empty() && dropped > 0 {
            refuse!(
                "all {dropped} rows of {} have a missing value, as in {cause}; fill it in, or leave an empty input out with --ignore",
                source.name
            );
        } else if y.is_empty() {
            refuse!("{} has no rows of data; give at least one", source.name);
        } else if dropped > 0 {
            console::warn(&format!(
                "{}: dropped {dropped} of {} rows for missing values, as in {cause}",
                source.name,
                dropped + y.len()
            ));
        }
        let x = if schema.counts {
            Matrix::Counts(expand(&schema, whole, |value| value as u16, &source.name)?)
        } else {
            Matrix::Real(expand(&schema, real, |value| value, &source.name)?)
        };
        Ok(Self { schema, target: targets.name, x, y: y.into(), noise: targets.noise_at.map(|_| noise) })
    }
}

/// The matrix of inputs, from rows of codes.
fn expand<T: Copy + Into<f64>>(
    schema: &Schema,
    mut flat: Vec<T>,
    narrow: fn(f64) -> T,
    file: &str,
) -> Result<Array2<T>> {
    let shape = (flat.len() / schema.columns.len(), schema.inputs());
    if schema.columns.iter().any(|column| matches!(column.kind, Kind::Categories(_))) {
        for row in std::mem::take(&mut flat).chunks(schema.columns.len()) {
            let codes: Vec<f64> = row.iter().map(|&code| code.into()).collect();
            grow(&mut flat, schema.expand(&codes).map(narrow), shape.1, file)?;
        }
    }
    Ok(Array2::from_shape_vec(shape, flat).expect("whole rows"))
}
