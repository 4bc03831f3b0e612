//! From the data's units to the covariance's, in f64, so that a large offset is gone before anything is rounded to
//! f32. An input becomes (x − centre) / lengthscale, a point on a circle or on the globe, a level's code, or a count.
//! The numbers that a sum needs, such as its weights, ride along as coordinates that are the same in every row.

use std::f64::consts::TAU;
use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, ArrayView1, Axis};

use super::{Covariance, Input, Nature, Role, Scale, Source, Structure};
use crate::columnwise::{in_runs, median, of_columns};
use crate::error::{Result, require};
use crate::points::{CODE_UNIT, Counts, MOST_LEVELS, Points, level_gap};

/// Coordinates are clamped here, where every kernel is zero and a square still fits f32.
const FARTHEST: f64 = 1e15;
/// The mean radius, in km.
pub(crate) const EARTH_RADIUS: f64 = 6371.0;

/// The point at these degrees, in km. Each place has one, however its longitude is written.
pub(crate) fn on_globe(longitude: f64, latitude: f64) -> [f64; 3] {
    let (east, out) = longitude.rem_euclid(360.0).to_radians().sin_cos();
    let (across, _) = (90.0 - latitude.abs()).to_radians().sin_cos();
    [across * out, across * east, latitude.to_radians().sin()].map(|unit| EARTH_RADIUS * unit)
}

#[derive(Clone, Debug)]
pub(crate) struct Embedding {
    pub structure: Arc<Structure>,
    /// One for each input that is held as a real number.
    pub centre: Vec<f64>,
    /// One for each of the structure's hyperparameters.
    pub values: Vec<f64>,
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
        Self { structure: structure.clone(), centre, values }
    }

    fn globe(&self, x: ArrayView1<'_, f64>) -> [f64; 3] {
        self.structure.inputs.sphere.map_or([0.0; 3], |[longitude, latitude]| on_globe(x[longitude], x[latitude]))
    }

    /// The angle of a periodic input, in turns.
    pub fn turns(&self, x: f64, input: usize, period: usize) -> f64 {
        (x - self.centre[input]) / self.values[period]
    }

    fn divisor(&self, scale: Scale) -> f64 {
        match scale {
            Scale::Learned(at) => self.values[at],
            Scale::Norm(size) | Scale::Faint(size) => size,
        }
    }

    /// The coordinates between the leaves' and the codes.
    fn constants(&self) -> Vec<f64> {
        let structure = &*self.structure;
        let Covariance::Sum(_) = structure.covariance else { return Vec::new() };
        let shapes = structure.hyperparameters.iter().zip(&self.values).filter(|(own, _)| own.role == Role::Shape);
        let weights = structure.weights(&self.values);
        let total: f64 = weights.iter().sum();
        shapes.flat_map(|(_, &shape)| [0.5 / shape, shape]).chain(weights.iter().map(|weight| weight / total)).collect()
    }

    /// The points must have passed [`Structure::check`].
    pub fn apply(&self, mut points: Points) -> Points {
        let structure = &*self.structure;
        if structure.is_simple && structure.inputs.sphere.is_none() && structure.levels.is_empty() {
            in_runs(&mut points.coordinates, |_, mut run| {
                for mut row in run.rows_mut() {
                    for ((value, centre), lengthscale) in row.iter_mut().zip(&self.centre).zip(&self.values) {
                        *value = ((*value - centre) / lengthscale).clamp(-FARTHEST, FARTHEST);
                    }
                }
            });
            return points;
        }
        let middle = self.globe(ndarray::aview1(&self.centre));
        let constants = self.constants();
        let gaps: Vec<f64> = structure.levels.iter().map(|level| level_gap(self.values[level.1])).collect();
        let embed = |x: ArrayView1<'_, f64>, flat: &mut Vec<f64>| {
            let globe = self.globe(x);
            flat.extend(structure.coordinates.iter().map(|&(source, scale)| {
                let (value, centre) = match source {
                    Source::Input(k) => (x[k], self.centre[k]),
                    Source::Globe(axis) => (globe[axis], middle[axis]),
                    Source::Wave { input, period, sine } => {
                        let angle =
                            TAU * self.turns(x[input], input, period).clamp(-FARTHEST, FARTHEST).rem_euclid(1.0);
                        (if sine { angle.sin() } else { angle.cos() }, 0.0)
                    }
                };
                let origin = if let Scale::Norm(_) = scale { 0.0 } else { centre };
                ((value - origin) / self.divisor(scale)).clamp(-FARTHEST, FARTHEST)
            }));
            flat.extend(&constants);
            flat.extend(structure.levels.iter().map(|level| code(&level.0, x) * CODE_UNIT));
            flat.extend(&gaps);
        };
        let mut coordinates = Array2::zeros((points.len(), structure.width()));
        in_runs(&mut coordinates, |rows, mut run| {
            let mut flat = Vec::with_capacity(run.len());
            rows.for_each(|row| embed(points.coordinates.row(row), &mut flat));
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

    /// Moves points that were made up from others back onto each circle and onto the globe. Off those, a model's
    /// variance is far above that of any real query.
    pub fn project(&self, points: &mut Points) {
        let coordinates = &self.structure.coordinates;
        let middle = self.globe(ndarray::aview1(&self.centre));
        let origin = |axis: usize, scale| if let Scale::Norm(_) = scale { 0.0 } else { middle[axis] };
        for mut z in points.coordinates.rows_mut() {
            let mut place = [f64::NAN; 3];
            for (k, &(source, scale)) in coordinates.iter().enumerate() {
                match source {
                    Source::Wave { sine: true, .. } => {
                        let (sin, cos) = z[k].atan2(z[k - 1]).sin_cos();
                        z[k - 1] = cos / self.divisor(scale);
                        z[k] = sin / self.divisor(scale);
                    }
                    Source::Globe(axis) => place[axis] = z[k] * self.divisor(scale) + origin(axis, scale),
                    Source::Wave { .. } | Source::Input(_) => {}
                }
            }
            // Unless all three axes are read, any point will do.
            let stretch = EARTH_RADIUS / place[0].hypot(place[1]).hypot(place[2]);
            for (k, &(source, scale)) in coordinates.iter().enumerate().filter(|_| stretch.is_finite()) {
                if let Source::Globe(axis) = source {
                    z[k] = (stretch * place[axis] - origin(axis, scale)) / self.divisor(scale);
                }
            }
        }
    }

    /// A gradient in the inputs at `x`, from that in the coordinates. That of a level is zero.
    pub fn pull_back(&self, x: ArrayView1<'_, f64>, gradient: &ArrayRef1<f64>) -> Array1<f64> {
        let mut out = Array1::zeros(x.len());
        for (&(source, scale), derivative) in self.structure.coordinates.iter().zip(gradient) {
            let derivative = derivative / self.divisor(scale);
            match source {
                Source::Input(k) => out[k] += derivative,
                Source::Globe(axis) => {
                    let [longitude, latitude] = self.structure.inputs.sphere.expect("a globe has its inputs");
                    let (east, away) = x[longitude].to_radians().sin_cos();
                    let (up, across) = x[latitude].to_radians().sin_cos();
                    let step = derivative * EARTH_RADIUS.to_radians();
                    out[longitude] += step * [-across * east, across * away, 0.0][axis];
                    out[latitude] += step * [-up * away, -up * east, across][axis];
                }
                Source::Wave { input, period, sine } => {
                    let angle = TAU * self.turns(x[input], input, period).fract();
                    out[input] +=
                        derivative * TAU / self.values[period] * if sine { angle.cos() } else { -angle.sin() };
                }
            }
        }
        out
    }

    /// The spread below which a coordinate differs only by the rounding of a little arithmetic.
    pub fn resolution(&self, coordinate: usize) -> f64 {
        let (source, scale) = self.structure.coordinates[coordinate];
        let size = match source {
            Source::Input(k) => self.centre[k].abs(),
            Source::Globe(_) => EARTH_RADIUS,
            Source::Wave { .. } => 1.0,
        };
        8.0 * f64::EPSILON * size / self.divisor(scale)
    }

    /// For each real input, the shortest change in its own unit that matters much: for a simple kernel, its lengthscale.
    pub fn scales(&self) -> Vec<f64> {
        let structure = &*self.structure;
        let mut least = vec![f64::INFINITY; self.centre.len()];
        for (at, (own, &value)) in structure.hyperparameters.iter().zip(&self.values).enumerate() {
            let (k, scale) = match own.role {
                Role::Length(k) | Role::Gap(k) => (k, value),
                Role::Chord(k) => (k, value / EARTH_RADIUS.to_radians()),
                Role::Period(k) => (k, value * self.values[at - 1].min(1.0) / TAU),
                Role::Width | Role::Shape | Role::Variance => continue,
            };
            least[k] = least[k].min(scale);
        }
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
        Nature::Number | Nature::Logarithm | Nature::Date | Nature::Code => x[column.places.start],
    }
}

impl Structure {
    /// Refuses rows, called `name` in messages, that have no embedding.
    pub fn check(&self, x: &ArrayRef2<f64>, name: &str) -> Result<()> {
        let check = |k: usize, is_valid: &dyn Fn(f64) -> bool, rule: &str| {
            let Some((row, value)) = x.index_axis(Axis(1), k).into_iter().enumerate().find(|own| !is_valid(*own.1))
            else {
                return Ok(());
            };
            let column = &self.inputs.owner(k).name;
            Err(crate::Error::InvalidInput(format!(
                "{name} has {value} in '{column}' at row {row} (counting from 0), and {rule}"
            )))
        };
        if let Some([longitude, latitude]) = self.inputs.sphere {
            let rule = "a latitude is from −90 to 90 degrees; name the longitude first, and check the unit";
            check(latitude, &|value| value.abs() <= 90.0, rule)?;
            check(longitude, &|value| value.abs() <= 720.0, "a longitude is from −720 to 720 degrees; check the unit")?;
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
