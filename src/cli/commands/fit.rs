//! `dualgp fit`.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::cli::{console, maybe};
use crate::error::refuse;
use crate::likelihood::TargetOptions;
use crate::solver::Options as SolverOptions;
use crate::table::{Column, Crs, Kind, Schema};
use crate::{Error, Gp, Kernel, Likelihood, Noise, Result, Transform, Unseen, names};

use super::saving::SavingArgs;
use crate::cli::input::{Expected, Observations, ReadArgs, Source, TargetArgs};
use crate::cli::options::{self, DeviceArgs, Lengthscale};

#[derive(clap::Args)]
pub struct Args {
    /// A text table, a workbook, Parquet, a GeoTIFF, a .npy array or an FPS file of molecules. - is standard input
    train: PathBuf,
    #[command(flatten)]
    saving: SavingArgs,
    #[command(flatten)]
    on: DeviceArgs,
    /// Choose whatever is not given, by how well it predicts left-out rows. Start with this
    ///
    /// It chooses the kernel, trend, transform and noise, the likelihood of a target of 0 and 1, and whether targets share a
    /// kernel or are correlated.
    #[arg(long)]
    auto: bool,
    /// Share the solve between the ranks of mpirun
    #[arg(long)]
    distributed: bool,
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    form: LikelihoodArgs,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    model: PriorArgs,
    #[command(flatten)]
    solver: SolverOptions,
    #[command(flatten)]
    read: ReadArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Targets")]
struct LikelihoodArgs {
    /// gaussian, student-t for wild readings, bernoulli for 0 and 1, poisson for counts, or negative-binomial for counts
    /// that vary more [default: gaussian]
    #[arg(long)]
    likelihood: Option<Likelihood>,
    /// log, logit, power or auto: model a transformed target. Results come back in its own unit
    #[arg(long)]
    transform: Option<Transform>,
    /// constant, or varying to learn the noise variance as a function of the inputs, where that predicts better
    /// [default: constant]
    #[arg(long)]
    noise: Option<Noise>,
    /// Learn a kernel for each of several targets. By default they share one
    #[arg(long)]
    separate_targets: bool,
    /// Let several targets inform each other. They may be empty in different rows, or be the hundreds of a curve or a field
    #[arg(long, conflicts_with = "separate_targets")]
    correlate_targets: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
struct InputArgs {
    /// The input columns. By default all but the target
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "ignore")]
    features: Vec<String>,
    /// Columns that are not inputs
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Columns of numbers that are only labels, such as postcodes. For the target, they are classes
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    categorical: Vec<String>,
    /// Inputs to use on a log scale
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    log: Vec<String>,
    /// Seasons follow this clock, such as Europe/Berlin, and times with no offset are in it [default: UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Keep each row's station, track or year, for validate --group. It is no input. On a map, --auto then judges by whole groups
    #[arg(long, value_name = "COLUMN")]
    group: Option<String>,
    /// The input that is each row's fidelity: a number that is higher for a better simulation. A query without it gets the best
    #[arg(long, value_name = "COLUMN")]
    fidelity: Option<String>,
    /// The CRS of a table's coordinates, for the rasters that predict writes. One in degrees implies --sphere
    #[arg(long, value_name = "EPSG:CODE")]
    crs: Option<Crs>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model (a value is fixed, LOW:HIGH bounds it, and an omitted one is learned)")]
struct PriorArgs {
    /// auto, a name, or a formula such as "rbf * periodic(period=1y)" [default: matern32]
    ///
    /// The names are rbf, matern12, matern32, matern52, rq, periodic, sho, walk, linear, categorical, coregion, tanimoto and minmax.
    /// Join them by + and *, and give each its columns, as in "rbf(t) + matern32(x, y)". tabular suits a table of many inputs, and
    /// matern32(angle=auto) a map with a direction.
    #[arg(long, value_parser = options::KernelParser)]
    kernel: Option<Kernel>,
    /// constant, linear or quadratic: a polynomial mean, estimated with its uncertainty. "linear(A, B)" is on those columns alone
    #[arg(long, conflicts_with = "prior_mean")]
    trend: Option<String>,
    /// These inputs are degrees on the globe. Their lengthscales are then in km
    #[arg(long, value_name = "LON,LAT", value_delimiter = ',')]
    sphere: Vec<String>,
    /// One for all inputs or one for each, in the input's unit (days for dates). auto leaves one free, and shared
    /// learns one for all
    #[arg(long, value_name = "L[,L…]", value_delimiter = ',', value_parser = options::lengthscale, allow_hyphen_values = true)]
    lengthscale: Vec<Lengthscale>,
    /// In the target's unit, squared
    #[arg(long, value_name = "V", value_parser = options::setting, allow_hyphen_values = true)]
    signal_variance: Option<RangeInclusive<f64>>,
    /// In the target's unit, squared
    #[arg(long, value_name = "V", value_parser = options::setting, allow_hyphen_values = true, conflicts_with = "noise_variance_column")]
    noise_variance: Option<RangeInclusive<f64>>,
    /// Added to each row's own noise variance. auto learns it
    #[arg(long, value_name = "V", value_parser = options::setting_or_auto, allow_hyphen_values = true, requires = "noise_variance_column")]
    extra_noise_variance: Option<RangeInclusive<f64>>,
    /// The constant prior mean
    #[arg(long, value_name = "M", value_parser = options::setting, allow_hyphen_values = true)]
    prior_mean: Option<RangeInclusive<f64>>,
    /// Posterior function samples to keep. With 0, a large model that is no series predicts only the mean [default: 64]
    #[arg(long, value_name = "S")]
    samples: Option<usize>,
    /// Refine learned hyperparameters on all the data, in 10 steps or this many
    #[arg(long, value_name = "STEPS", default_value_t = 0, default_missing_value = "10", num_args = 0..=1, require_equals = true)]
    refinement: usize,
    /// Refine a large model's log likelihood, at the cost of a few solves
    #[arg(long)]
    refine_likelihood: bool,
    /// Learn by plain maximum likelihood, without the weak priors that few rows get
    #[arg(long)]
    no_priors: bool,
}

impl InputArgs {
    /// Chooses the input columns and their positions. `categories` are the columns that the kernel treats as
    /// categorical.
    fn choose(&self, source: &Source, taken: &[usize], categories: &[String]) -> Result<Vec<(usize, Column)>> {
        let lists = [&self.features, &self.ignore, &self.categorical];
        if let Some(width) = source.width {
            if lists.iter().any(|list| !list.is_empty()) {
                refuse!(
                    "{} has no named columns, so --features, --ignore and --categorical do not apply; omit them",
                    source.name
                );
            }
            let numbered: Vec<String> = names::numbered(width).collect();
            let logged = names::find_all(&numbered, &self.log).map_err(Error::InvalidInput)?;
            let column = |(at, name)| (at, Column { log: logged.contains(&at), ..Column::new(name, Kind::Number) });
            return Ok(numbered.into_iter().enumerate().map(column).collect());
        }
        // A name may itself hold commas.
        let [features, ignored, categorical, logged] = [&self.features, &self.ignore, &self.categorical, &self.log]
            .map(|list| match source.column(&list.join(",")) {
                Ok(at) if list.len() > 1 => Ok(vec![at]),
                _ => list.iter().map(|name| source.column(name)).collect::<Result<Vec<usize>>>(),
            });
        let mut chosen = features?;
        let ignored = ignored?;
        // A target that is categorical is a class.
        let categorical = Vec::from_iter(categorical?.into_iter().filter(|at| taken.first() != Some(at)));
        let logged = logged?;
        if let Some(&at) =
            chosen.iter().chain(&categorical).chain(&logged).find(|at| taken.contains(at) || ignored.contains(at))
        {
            refuse!(
                "'{}' is the target, its noise or ignored, so it cannot be an input too; name it once",
                source.names[at]
            );
        }
        if chosen.is_empty() {
            chosen = (0..source.names.len()).filter(|at| !taken.contains(at) && !ignored.contains(at)).collect();
            for at in chosen.extract_if(.., |at| crate::cli::input::header::is_index(&source.names[*at])) {
                console::warn(&format!(
                    "{}: column {} has no name, as a saved row index has none, and was left out",
                    source.name,
                    at + 1
                ));
            }
        }
        let fidelity = self.fidelity.as_ref().map(|name| source.column(name)).transpose()?;
        chosen.extend(
            categorical.iter().chain(&logged).chain(&fidelity).filter(|at| !chosen.contains(at)).collect::<Vec<_>>(),
        );
        if chosen.is_empty() {
            refuse!("{} has no input column beside the target; give at least one", source.name);
        }
        let mut seen = std::collections::HashSet::new();
        if let Some(&at) = chosen.iter().find(|&&at| !seen.insert(&source.names[at])) {
            refuse!("{}: two inputs are both named '{}'; rename one, or list it once", source.name, source.names[at]);
        }
        let categories: Vec<usize> =
            categories.iter().filter_map(|name| source.column(name).ok()).chain(categorical).collect();
        let column = |at: usize| {
            let column = Column::new(source.names[at].clone(), Kind::Undecided);
            let column = column.chosen(categories.contains(&at), logged.contains(&at));
            Ok((at, column.map_err(Error::InvalidInput)?))
        };
        chosen.into_iter().map(column).collect()
    }
}

impl PriorArgs {
    /// The longitude and the latitude: those that are given, or that a CRS in degrees implies.
    fn sphere(&self, schema: &Schema) -> Result<Option<[String; 2]>> {
        let given = self.sphere.clone().try_into().ok();
        let named =
            |axis| schema.names().into_iter().find(|name| names::bearing(name).is_some_and(|found| found.0 == axis));
        let in_degrees = |axis| named(axis).filter(|name| names::bearing(name) == Some((axis, true)));
        match (&schema.crs, [0, 1].map(in_degrees)) {
            (None, [Some(east), Some(north)]) if given.is_none() => console::note(&format!(
                "'{east}' and '{north}' are taken as plain numbers; for distances on the globe, use --sphere {east},{north}"
            )),
            (Some(crs), [Some(east), Some(north)]) if !crs.is_degrees() => console::warn(&format!(
                "{crs} is a projection, and '{east}' and '{north}' sound like degrees, which are never converted; for degrees, give --crs EPSG:4326"
            )),
            _ => {}
        }
        let Some(crs) = &schema.crs else { return Ok(given) };
        if given.is_some() && !crs.is_degrees() {
            refuse!("{crs} is a projection, so its coordinates are no degrees; omit --sphere");
        }
        if given.is_some() || !crs.is_degrees() {
            return Ok(given);
        }
        match [named(0), named(1)] {
            [Some(longitude), Some(latitude)] => {
                console::note(&format!(
                    "{crs} is in degrees, so the model is on the globe, and its lengthscales are in km"
                ));
                Ok(Some([longitude.into(), latitude.into()]))
            }
            // A model of some bands on others has no place.
            _ if schema.names().iter().all(|name| name.starts_with("band_")) => Ok(None),
            _ => refuse!("{crs} is in degrees; name the longitude and the latitude with --sphere LON,LAT"),
        }
    }
}

impl Args {
    pub fn run(&self) -> Result<()> {
        if self.distributed {
            return self.run_distributed();
        }
        let (gp, data) = self.prepare()?;
        self.saving.finish(&with_matrix!(&data.x, x => gp.fit_targets(x, &data.y))?, &self.solver)
    }

    #[cfg(not(feature = "mpi"))]
    fn run_distributed(&self) -> Result<()> {
        refuse!(
            "this build has no MPI. Install an MPI library and libclang (on Debian: openmpi-bin, libopenmpi-dev and libclang-dev), and build with: cargo install --path . --features mpi"
        )
    }

    #[cfg(feature = "mpi")]
    fn run_distributed(&self) -> Result<()> {
        let cluster = crate::Cluster::join();
        if cluster.rank() > 0 {
            console::silence();
        }
        let outcome = cluster.agree(self.prepare()).and_then(|(gp, data)| {
            let model = with_matrix!(&data.x, x => gp.fit_targets_distributed(&cluster, x, &data.y))?;
            if cluster.rank() == 0 { self.saving.finish(&model, &self.solver) } else { Ok(()) }
        });
        // Rank 0 prints its error before MPI ends, because mpirun kills the other ranks once one exits with an error.
        console::conclude(&outcome);
        console::silence();
        outcome
    }

    fn prepare(&self) -> Result<(Gp, Observations)> {
        let inputs: Vec<&Path> = [&*self.train].into_iter().chain(self.targets.target_file.as_deref()).collect();
        self.saving.probe(&inputs)?;
        let prior = &self.model;
        let kernel = &prior.kernel.clone().unwrap_or_default();
        if ![0, 2].contains(&prior.sphere.len()) {
            refuse!("--sphere takes two columns; give LON,LAT");
        }
        // A group that is an input needs no keeping.
        let is_input = |name: &String| {
            [&self.inputs.features, &self.inputs.categorical].iter().any(|list| names::find(list, name).is_ok())
        };
        let LikelihoodArgs { likelihood, transform, noise, separate_targets, correlate_targets } = self.form;
        let target_options =
            TargetOptions { likelihood: likelihood.unwrap_or_default(), transform, ..Default::default() };
        let kinds = Expected {
            counts: kernel.takes_counts(),
            domain: target_options,
            takes_classes: likelihood.is_none_or(|given| given == Likelihood::Bernoulli),
            categorical: &self.inputs.categorical,
            time_zone: self.inputs.time_zone.clone().map(TryInto::try_into).transpose()?,
            group: self.inputs.group.clone().filter(|name| !is_input(name)),
            crs: self.inputs.crs.as_ref(),
        };
        let mut read = self.read.clone();
        read.unseen = read.unseen.or(self.auto.then_some(Unseen::Prior));
        let data = Observations::training(&self.train, &self.targets, &read, kinds, |source, taken| {
            self.inputs.choose(source, taken, &kernel.categories())
        })?;

        let bounds =
            |one: &Lengthscale| if let Lengthscale::Within(bounds) = one { Some(bounds.clone()) } else { None };
        let kernel = match (&prior.lengthscale[..], prior.lengthscale.iter().map(bounds).collect::<Option<Vec<_>>>()) {
            ([], _) => kernel.clone(),
            (_, Some(bounds)) => kernel.clone().with_lengthscale_bounds(bounds),
            ([_], None) => kernel.clone().with_shared_lengthscale(),
            (_, None) => refuse!("--lengthscale shared is one lengthscale for all inputs; give it alone"),
        };
        let kernel = maybe(kernel, prior.signal_variance.clone(), Kernel::with_signal_variance_bounds);
        let gp = if prior.kernel.is_none() && kernel == Kernel::default() { Gp::default() } else { Gp::new(kernel) };
        let gp = maybe(gp, prior.noise_variance.clone(), Gp::with_noise_variance_bounds);
        let gp = maybe(gp, data.noise.clone(), Gp::with_noise_variances);
        let gp = maybe(maybe(gp, data.exposures.clone(), Gp::with_exposures), data.weights.clone(), Gp::with_weights);
        let gp = maybe(gp, transform, Gp::with_transform).with_auto(self.auto).with_separate_targets(separate_targets);
        let gp = maybe(maybe(gp, likelihood, Gp::with_likelihood), noise, Gp::with_noise);
        let gp = maybe(gp, prior.extra_noise_variance.clone(), Gp::with_extra_noise_variance_bounds);
        let gp = prior.trend.iter().try_fold(gp, |gp, text| gp.with_trend_text(text))?;
        let gp = maybe(gp.with_correlate_targets(correlate_targets), self.inputs.fidelity.as_ref(), Gp::with_fidelity);
        let gp = data
            .gradients
            .iter()
            .fold(gp, |gp, (input, derivatives)| gp.with_gradient(input, derivatives.iter().copied()));
        let gp = maybe(gp, data.groups.clone(), Gp::with_group_keys);
        let gp =
            maybe(gp, prior.sphere(&data.schema)?, |gp, [longitude, latitude]| gp.with_sphere(longitude, latitude));
        let gp = maybe(gp, prior.samples, Gp::with_samples);
        let gp = maybe(gp, prior.prior_mean.clone(), Gp::with_prior_mean_bounds)
            .with_refinement(prior.refinement)
            .with_refine_likelihood(prior.refine_likelihood)
            .with_priors(!prior.no_priors)
            .describing(data.schema.clone(), &data.targets);
        let gp = gp.with_seed(self.on.seed).with_device(self.on.device()?).with_progress(console::progress);
        Ok((gp.with_solver(self.saving.solver(&self.solver)), data))
    }
}
