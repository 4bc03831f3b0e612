//! From the data's units to the covariance's, in f64, so that a large offset is gone before anything is rounded to f32.
//! An input becomes (x − centre) / lengthscale, a point on a circle or on the globe, a level's code, or a count. The
//! numbers that a sum needs, such as its weights, are stored as coordinates that are the same in every row.

use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, ArrayView1, Axis};

use super::maps::{EARTH_RADIUS, FARTHEST};
use super::temporal::oscillator_constants;
use super::{Covariance, Family, Input, Nature, Role, Scale, Structure};
use crate::columnwise::{in_runs, median, of_columns};
use crate::error::{Result, invalid, refuse, require};
use crate::points::{CODE_UNIT, Counts, MOST_LEVELS, Points, level_gap};
use crate::text::{exact, listed};

#[derive(Clone, Debug)]
pub(crate) struct Embedding {
    pub structure: Arc<Structure>,
    /// One for each input that is held as a real number.
    pub centre: Vec<f64>,
    /// One for each of the structure's hyperparameters.
    pub values: Vec<f64>,
    /// If it is that of one of several hidden outputs, that output's number. Rows then come without it.
    pub output: Option<usize>,
}

impl Embedding {
    /// Centres each input on its median, which an outlier cannot drag away from the bulk.
    pub fn new(structure: &Arc<Structure>, points: &Points, values: Vec<f64>) -> Self {
        let x = &points.coordinates;
        let mut centre: Vec<f64> = of_columns(x, |column| median(column.iter().copied()));
        if let Some([longitude, _]) = structure.inputs.sphere {
            let angles = x.column(longitude).mapv(f64::to_radians);
            centre[longitude] = angles.sin().sum().atan2(angles.cos().sum()).to_degrees();
        }
        Self { structure: structure.clone(), centre, values, output: None }
    }

    /// Every map's features of one row.
    fn features(&self, x: &[f64], all: &mut [f64]) {
        self.structure.maps.iter().for_each(|(map, features)| map.apply(self, x, &mut all[features.clone()]));
    }

    /// For each real coordinate: its feature, what is taken from that, and what it is then divided by.
    pub fn scaling(&self) -> Vec<(usize, f64, f64)> {
        let structure = &*self.structure;
        let mut centres = vec![0.0; structure.features()];
        self.features(&self.centre, &mut centres);
        let of = |&(feature, scale): &(usize, Scale)| {
            let origin = match scale {
                Scale::Since(start, _) => start,
                Scale::Learned(_) | Scale::Faint(_) if !structure.map_of(feature).wraps() => centres[feature],
                Scale::Learned(_) | Scale::Faint(_) | Scale::Norm(_) => 0.0,
            };
            (feature, origin, self.divisor(scale))
        };
        structure.coordinates.iter().map(of).collect()
    }

    pub fn divisor(&self, scale: Scale) -> f64 {
        match scale {
            Scale::Learned(at) => self.values[at],
            Scale::Norm(size) | Scale::Faint(size) | Scale::Since(_, size) => size,
        }
    }

    /// The coordinates between the leaves' and the codes.
    fn constants(&self) -> Vec<f64> {
        let structure = &*self.structure;
        let Covariance::Sum(_) = structure.covariance else { return Vec::new() };
        let shapes = structure.hyperparameters.iter().zip(&self.values).filter_map(|(of, &shape)| match of.role {
            Role::Shape => Some([0.5 / shape, shape]),
            Role::Quality => Some(oscillator_constants(shape)),
            _ => None,
        });
        let weights = structure.weights(&self.values);
        let total: f64 = weights.iter().sum();
        shapes.flatten().chain(weights.iter().map(|weight| weight / total)).collect()
    }

    /// The points must have passed [`Structure::check`].
    pub fn apply(&self, mut points: Points) -> Points {
        let structure = &*self.structure;
        if let Some(output) = self.output {
            points = points.with_last(|_| output as f64);
        }
        if structure.is_simple && structure.maps.len() == 1 && structure.levels.is_empty() {
            in_runs(&mut points.coordinates, |_, mut run| {
                for mut row in run.rows_mut() {
                    for ((value, centre), lengthscale) in row.iter_mut().zip(&self.centre).zip(&self.values) {
                        *value = ((*value - centre) / lengthscale).clamp(-FARTHEST, FARTHEST);
                    }
                }
            });
            return points;
        }
        let scaling = self.scaling();
        let constants = self.constants();
        let gaps: Vec<f64> = structure.levels.iter().map(|level| level_gap(self.values[level.1])).collect();
        let mut coordinates = Array2::zeros((points.len(), structure.width()));
        in_runs(&mut coordinates, |rows, mut run| {
            let mut flat = Vec::with_capacity(run.len());
            let mut features = vec![0.0; structure.features()];
            for x in rows.map(|row| points.coordinates.row(row)) {
                self.features(x.as_standard_layout().as_slice().expect("in standard layout"), &mut features);
                let scaled = scaling.iter().map(|&(feature, origin, divisor)| (features[feature] - origin) / divisor);
                flat.extend(scaled.map(|z| z.clamp(-FARTHEST, FARTHEST)));
                flat.extend(&constants);
                flat.extend(structure.levels.iter().map(|level| code(&level.0, x) * CODE_UNIT));
                flat.extend(&gaps);
            }
            run.as_slice_mut().expect("a new array").copy_from_slice(&flat);
        });
        let counts = match structure.counted[..] {
            [] => Counts::default(),
            _ => Counts::of_columns(&points.coordinates, &structure.counted),
        };
        Points { coordinates, counts, levels: gaps.len() }
    }

    /// Embeds training rows, which may not be clamped: that would merge distinct rows.
    pub fn apply_checked(&self, points: Points) -> Result<Points> {
        require!(
            self.structure.total(&self.values).is_none_or(f64::is_normal),
            "the kernel's variances multiply to more or less than f64 holds; check their units"
        );
        let embedded = self.apply(points);
        require!(
            embedded.reach() < FARTHEST,
            "the inputs span more than {FARTHEST:e} lengthscales; check the lengthscale's unit, and look for outliers"
        );
        Ok(embedded)
    }

    /// Projects synthetic points back onto each circle and onto the globe. Off those, a model's variance is far above
    /// that of any real query.
    pub fn project(&self, points: &mut Points) {
        if self.structure.maps.len() == 1 {
            return;
        }
        let scaling = self.scaling();
        for mut z in points.coordinates.rows_mut() {
            let mut all = vec![f64::NAN; self.structure.features()];
            scaling.iter().zip(&z).for_each(|(&(feature, origin, divisor), z)| all[feature] = z * divisor + origin);
            for (map, features) in &self.structure.maps {
                if map.project(&mut all[features.clone()]) {
                    let read = scaling.iter().zip(&mut z).filter(|((feature, ..), _)| features.contains(feature));
                    read.for_each(|(&(feature, origin, divisor), z)| *z = (all[feature] - origin) / divisor);
                }
            }
        }
    }

    /// A gradient in the inputs at `x`, from that in the coordinates. That of a level is zero.
    pub fn pull_back(&self, x: ArrayView1<'_, f64>, gradient: &ArrayRef1<f64>) -> Array1<f64> {
        let mut all = vec![0.0; self.structure.features()];
        for (&(feature, scale), derivative) in self.structure.coordinates.iter().zip(gradient) {
            all[feature] += derivative / self.divisor(scale);
        }
        let inputs = x.len();
        let x = Vec::from_iter(x.iter().copied().chain(self.output.map(|output| output as f64)));
        let mut out = vec![0.0; x.len()];
        for (map, features) in &self.structure.maps {
            map.pull_back(self, &x, &all[features.clone()], &mut out);
        }
        out.truncate(inputs);
        out.into()
    }

    /// Adds a gradient in the hyperparameters to `out`, from that in the real coordinates of each row of `x`, which are
    /// `points`. The function must not change when all rows move alike.
    pub fn pull_back_to_parameters(
        &self,
        x: &ArrayRef2<f64>,
        points: &Points,
        gradient: &ArrayRef2<f64>,
        out: &mut [f64],
    ) {
        let structure = &*self.structure;
        let mut all = vec![0.0; structure.features()];
        for ((x, z), gradient) in x.rows().into_iter().zip(points.coordinates.rows()).zip(gradient.rows()) {
            all.fill(0.0);
            for ((&(feature, scale), derivative), z) in structure.coordinates.iter().zip(gradient).zip(z) {
                all[feature] += derivative / self.divisor(scale);
                if let Scale::Learned(lengthscale) = scale {
                    out[lengthscale] -= derivative * z;
                }
            }
            let x = x.to_vec();
            structure
                .maps
                .iter()
                .for_each(|(map, features)| map.pull_back_to_parameters(self, &x, &all[features.clone()], out));
        }
    }

    /// For each of these coordinates and each parameter of its map: the coordinate, the parameter's number, and the
    /// coordinate's derivative in that parameter's logarithm at each row of `x`.
    pub fn tangents(&self, x: &ArrayRef2<f64>, coordinates: Range<usize>) -> Vec<(usize, usize, Array1<f64>)> {
        let mut found = Vec::new();
        for (map, features) in &self.structure.maps {
            for k in coordinates.clone().filter(|&k| features.contains(&self.structure.coordinates[k].0)) {
                let (feature, scale) = self.structure.coordinates[k];
                let gradient =
                    Vec::from_iter(features.clone().map(|at| f64::from(at == feature) / self.divisor(scale)));
                for parameter in map.parameters() {
                    let at_row = |x: ArrayView1<'_, f64>| {
                        let mut out = vec![0.0; self.values.len()];
                        map.pull_back_to_parameters(self, &x.to_vec(), &gradient, &mut out);
                        out[parameter]
                    };
                    found.push((k, parameter, x.map_axis(Axis(1), at_row)));
                }
            }
        }
        found
    }

    /// The spread below which a coordinate differs only by the rounding of a little arithmetic.
    pub fn resolution(&self, coordinate: usize) -> f64 {
        let (feature, scale) = self.structure.coordinates[coordinate];
        8.0 * f64::EPSILON * self.structure.map_of(feature).size(self, feature) / self.divisor(scale)
    }

    /// For each real input, the shortest change in its own unit that matters much: for a simple kernel, its lengthscale.
    pub fn scales(&self) -> Vec<f64> {
        let structure = &*self.structure;
        let mut least = vec![f64::INFINITY; self.centre.len()];
        for (at, (of, &value)) in structure.hyperparameters.iter().zip(&self.values).enumerate() {
            let (k, scale) = match of.role {
                Role::Length(k) | Role::Gap(k) => (k, value),
                Role::Chord(k) => (k, value / EARTH_RADIUS.to_radians()),
                Role::Period(k) if structure.parts[of.leaf].family == Family::Oscillator => (k, value / TAU),
                Role::Period(k) => (k, value * self.values[at - 1].min(1.0) / TAU),
                Role::Warped(k) => (k, value * structure.inputs.knots[k].unit().unwrap_or(1.0)),
                Role::Width
                | Role::Angle
                | Role::Shape
                | Role::Quality
                | Role::Variance
                | Role::Direction(_)
                | Role::Rise(..)
                | Role::Loading(..)
                | Role::Weight(..)
                | Role::Diagonal(_)
                | Role::Multiple(_)
                | Role::Noise(_) => continue,
            };
            least[k] = least[k].min(scale);
        }
        least.truncate(least.len() - usize::from(self.output.is_some()));
        least
            .iter()
            .zip(&structure.inputs.sizes)
            .map(|(&least, &size)| if least.is_finite() { least } else { size })
            .collect()
    }
}

/// One-hot inputs that are not those of a known level get the code after the last.
fn code(column: &Input, x: ArrayView1<'_, f64>) -> f64 {
    match column.nature {
        Nature::OneHot => column.places.clone().take_while(|&k| x[k] != 1.0).count() as f64,
        Nature::Number | Nature::Logarithm | Nature::Date | Nature::Indicator | Nature::Code => x[column.places.start],
    }
}

impl Structure {
    /// Refuses rows, called `name` in messages, that have no embedding.
    pub fn check(&self, x: &ArrayRef2<f64>, name: &str) -> Result<()> {
        let check = |k: usize, is_valid: &dyn Fn(f64) -> bool, rule: &str| {
            let Some((row, value)) = x.index_axis(Axis(1), k).into_iter().enumerate().find(|entry| !is_valid(*entry.1))
            else {
                return Ok(());
            };
            let column = &self.inputs.owner(k).name;
            Err(invalid!("{name} has {value} in '{column}' at row {row} (counting from 0), and {rule}"))
        };
        if let Some([longitude, latitude]) = self.inputs.sphere {
            let rule = "a latitude is from −90 to 90 degrees; name the longitude first, and check the unit";
            check(latitude, &|value| value.abs() <= 90.0, rule)?;
            check(longitude, &|value| value.abs() <= 720.0, "a longitude is from −720 to 720 degrees; check the unit")?;
        }
        for tasks in self.inputs.tasks.iter().filter(|tasks| !tasks.values.is_empty()) {
            if let Some(row) = tasks.of_rows(x).iter().position(|&task| task == tasks.len()) {
                let (k, levels) = (tasks.places.start, Vec::from_iter(tasks.values.iter().copied().map(exact)));
                refuse!(
                    "{name} has {} in '{}' at row {row} (counting from 0), and the model's levels are {}; give one of those",
                    x[(row, k)],
                    self.inputs.owner(k).name,
                    listed(&levels)
                );
            }
        }
        for &k in &self.counted {
            let rule = "fingerprint kernels need whole counts from 0 to 65535; name only the fingerprint's columns, as in minmax(FIRST..LAST)";
            check(k, &|value| f64::from(value as u16) == value, rule)?;
        }
        for (column, _) in self.levels.iter().filter(|level| !level.0.nature.is_category()) {
            let rule = "the categorical kernel needs whole numbers of up to a million; mark the column as categorical, or number its levels";
            check(column.places.start, &|value| value.fract() == 0.0 && value.abs() <= MOST_LEVELS as f64, rule)?;
        }
        Ok(())
    }
}
