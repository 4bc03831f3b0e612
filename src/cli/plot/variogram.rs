//! The semivariance γ = ½ E(yᵢ − yⱼ)² against distance, of the data and of the model, on the latent scale and less any trend.
//!
//! The model's is averaged over the very pairs that the data's is. So the two agree under any kernel that suits the data,
//! whatever its directions and its other inputs.

use ndarray::{Array1, Array2};
use plotters::prelude::*;

use super::axis::{Axis, chart};
use super::canvas::{Area, Drawn, GROUPS, INK, MODEL, Underlay, canvas, key};
use super::subject::Subject;
use crate::cli::raster::map_columns;
use crate::cli::settings::thinned;
use crate::error::refuse;
use crate::kernel::on_globe;
use crate::points::{Points, first_occurrences};
use crate::{Likelihood, Posterior, Result};

/// The most pairs in a picture. Its bins reach a third of the data's diagonal, as gstat's do.
const PAIRS: usize = 4_000_000;
const BINS: usize = 15;
/// The nearest bin is halved up to this often, so that the nugget can be judged, as long as each part keeps this many pairs.
const HALVINGS: usize = 5;
const LEAST_PAIRS: f64 = 100.0;
const DIRECTIONS: [&str; 4] = ["0°, east", "45°", "90°, north", "135°"];

/// Sums over the pairs at about one distance.
#[derive(Clone, Copy, Default)]
struct Bin {
    pairs: f64,
    distance: f64,
    data: f64,
    model: f64,
}

/// The bins of all pairs, and then those of each direction.
struct Variogram {
    bins: [[Bin; HALVINGS + BINS]; 5],
    nugget: f64,
}

/// Rows by their places.
struct Places {
    coordinates: Array2<f64>,
    is_globe: bool,
}

impl Places {
    /// The distance between two rows, and on a map its direction in degrees from east.
    fn between(&self, i: usize, j: usize) -> (f64, f64) {
        let (a, b) = (self.coordinates.row(i), self.coordinates.row(j));
        let length = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum::<f64>().sqrt();
        match (a.as_slice().unwrap_or_default(), b.as_slice().unwrap_or_default()) {
            (&[lon, lat], &[to_lon, to_lat]) if self.is_globe => {
                let east =
                    ((to_lon - lon + 180.0).rem_euclid(360.0) - 180.0) * (0.5 * (lat + to_lat)).to_radians().cos();
                (length(&on_globe(lon, lat), &on_globe(to_lon, to_lat)), (to_lat - lat).atan2(east).to_degrees())
            }
            (a @ [x, y], b @ [to_x, to_y]) => (length(a, b), (to_y - y).atan2(to_x - x).to_degrees()),
            (a, b) => (length(a, b), 0.0),
        }
    }

    fn diagonal(&self) -> f64 {
        let in_space =
            || Array2::from(Vec::from_iter(self.coordinates.rows().into_iter().map(|at| on_globe(at[0], at[1]))));
        let points = Points::from(if self.is_globe { in_space() } else { self.coordinates.clone() });
        points.ranges().iter().map(|(low, high)| (high - low).powi(2)).sum::<f64>().sqrt()
    }
}

impl Variogram {
    /// From the pairs within each set of rows, up to this distance.
    fn new(model: &Posterior, places: &Places, sets: &[Vec<usize>], reach: f64) -> Result<Self> {
        let (latent, rows) = (model.latent(), model.training_rows());
        let (covariance, warp) = (model.functions().system.covariance, model.warped().warp);
        let variance = model.model.signal_std().powi(2);
        let mut found = Self {
            bins: Default::default(),
            nugget: rows.iter().map(|row| row.noise).sum::<f64>() / rows.len() as f64,
        };
        for set in sets {
            let x = model.inputs_of(set);
            let points = model.model.embed(&x, "x")?;
            let values =
                Array1::from_iter(set.iter().map(|&row| warp.apply(model.y()[row]))) - latent.predict_trend(&x)?;
            let own =
                covariance.variances(&points) * variance + Array1::from_iter(set.iter().map(|&row| rows[row].noise));
            for (i, j) in (0..set.len()).flat_map(|i| (0..i).map(move |j| (i, j))) {
                let (distance, direction) = places.between(set[i], set[j]);
                if distance > reach {
                    continue;
                }
                let expected = 0.5 * (own[i] + own[j]) - variance * covariance.pair(&points, i, &points, j).0;
                let steps = distance / reach * BINS as f64;
                let halved = (-steps.log2()).clamp(0.0, HALVINGS as f64) as usize;
                let at = HALVINGS - halved + (steps.ceil() as usize).clamp(1, BINS) - 1;
                for kind in [0, 1 + (direction / 45.0).round().rem_euclid(4.0) as usize] {
                    let bin = &mut found.bins[kind][at];
                    bin.pairs += 1.0;
                    bin.distance += distance;
                    bin.data += 0.5 * (values[i] - values[j]).powi(2);
                    bin.model += expected;
                }
            }
        }
        for bins in &mut found.bins {
            for at in 0..HALVINGS {
                if bins[at].pairs < LEAST_PAIRS {
                    let Bin { pairs, distance, data, model } = std::mem::take(&mut bins[at]);
                    let next = &mut bins[at + 1];
                    (next.pairs, next.distance) = (next.pairs + pairs, next.distance + distance);
                    (next.data, next.model) = (next.data + data, next.model + model);
                }
            }
        }
        Ok(found)
    }

    /// Dots for the data, whose areas follow their pairs, and a line for the model.
    fn draw(
        &self,
        area: &Area<'_>,
        under: &mut Underlay,
        [title, across, up]: [&str; 3],
        kinds: &[(usize, RGBColor)],
    ) -> Drawn {
        let filled = |kind: usize| self.bins[kind].iter().filter(|bin| bin.pairs > 0.0);
        let all = || kinds.iter().flat_map(|kind| filled(kind.0));
        let mut across = Axis::over(across, all().map(|bin| bin.distance / bin.pairs).chain([0.0]), 0.04);
        let mut up =
            Axis::over(up, all().flat_map(|bin| [bin.data / bin.pairs, bin.model / bin.pairs]).chain([0.0]), 0.08);
        (across.low, up.low) = (0.0, 0.0);
        let mut plot = chart(area, title, &across, &up)?;
        let most = all().map(|bin| bin.pairs).fold(1.0, f64::max);
        for &(kind, colour) in kinds {
            let line = filled(kind).map(|bin| (bin.distance / bin.pairs, bin.model / bin.pairs));
            under.curve(&plot, &Vec::from_iter([(0.0, self.nugget)].into_iter().chain(line)), colour.stroke_width(2));
            let style = if kind == 0 { INK } else { colour }.mix(0.8).filled();
            let dot = |bin: &Bin| {
                Circle::new(
                    (bin.distance / bin.pairs, bin.data / bin.pairs),
                    2.0 + 3.0 * (bin.pairs / most).sqrt(),
                    style,
                )
            };
            plot.draw_series(filled(kind).map(dot))?;
        }
        let names = kinds.iter().flat_map(|&(kind, colour)| match kind {
            0 => vec![("data".into(), INK), ("model".into(), colour)],
            _ => vec![(DIRECTIONS[kind - 1].to_owned(), colour)],
        });
        key(area, (area.dim_in_pixel().0 as i32 - 130, area.dim_in_pixel().1 as i32 - 125), names)
    }
}

/// Sets of rows that are alike in these columns, thinned to about [`PAIRS`] pairs in all. A set that runs `along`
/// a column is cut short instead, so that it keeps its shortest lags.
fn sets(codes: &Array2<f64>, alike: &[usize], along: Option<usize>) -> Vec<Vec<usize>> {
    let firsts = if alike.is_empty() {
        vec![0; codes.nrows()]
    } else {
        first_occurrences(&Points::from(codes.clone()).columns(alike))
    };
    let mut order = Vec::from_iter(0..codes.nrows());
    along.into_iter().for_each(|at| order.sort_by(|&a, &b| codes[(a, at)].total_cmp(&codes[(b, at)])));
    order.sort_by_key(|&row| firsts[row]);
    let all = Vec::from_iter(order.chunk_by(|&a, &b| firsts[a] == firsts[b]));
    let most_rows = ((2 * PAIRS / all.len().min(8)) as f64).sqrt() as usize;
    let pairs: usize = all.iter().map(|set| set.len().min(most_rows).pow(2) / 2).sum();
    let some = |at: usize| match along {
        Some(_) => all[at]
            .iter()
            .copied()
            .skip(all[at].len().saturating_sub(most_rows) * at / all.len())
            .take(most_rows)
            .collect(),
        None => thinned(all[at].len(), most_rows).into_iter().map(|place| all[at][place]).collect(),
    };
    thinned(all.len(), (all.len() * PAIRS).div_ceil(pairs.max(1))).into_iter().map(some).collect()
}

/// `space` has the columns that distances are in. By default they are the map's, or the only one.
pub fn variogram(subject: &Subject<'_>, mut space: Vec<usize>) -> Result<String> {
    let (model, columns) = (subject.model, &subject.schema.columns);
    if !matches!(model.likelihood(), Likelihood::Gaussian | Likelihood::StudentT) || subject.test.is_some() {
        refuse!(
            "a variogram is of the training rows of a continuous target; for classes, counts or test rows, draw diagnostics"
        );
    }
    if model.model.reduced.is_some() {
        refuse!(
            "this target is a sum of principal components, which has no one kernel; for its variogram, fit it alone"
        );
    }
    if space.is_empty() {
        space = if columns.len() == 1 { vec![0] } else { map_columns(model)?.into() };
    }
    if let Some(&at) = space.iter().find(|&&at| columns[at].levels().is_some()) {
        refuse!("'{}' is a category, and has no distances; name the coordinates as inputs", columns[at].name);
    }
    let codes = subject.training(usize::MAX).codes;
    if codes.nrows() < model.rows() {
        refuse!("this model has too many rows and inputs for a variogram; draw that of a part of them");
    }
    let places_in = |chosen: &[usize]| Places {
        coordinates: Points::from(codes.clone()).columns(chosen).coordinates,
        is_globe: model.sphere().is_some_and(|names| chosen.iter().map(|&at| &*columns[at].name).eq(names)),
    };
    let places = places_in(&space);
    // Stations are compared with each other at one time, and with themselves at another.
    let at_places = sets(&codes, &space, None);
    let is_station = at_places.iter().map(Vec::len).sum::<usize>() >= 4 * at_places.len();
    let varies =
        |&at: &usize| at_places.iter().any(|set| set.iter().any(|&row| codes[(row, at)] != codes[(set[0], at)]));
    let others =
        subject.others(&space).into_iter().filter(|&at| is_station && columns[at].levels().is_none()).filter(varies);
    let at_times =
        others.map(|at| (at, sets(&codes, &[at], None))).filter(|(_, sets)| sets.iter().any(|set| set.len() > 2));
    let time = at_times.max_by_key(|&(at, _)| columns[at].is_date());
    let all = time.as_ref().map_or_else(|| sets(&codes, &[], None), |time| time.1.clone());
    let in_space = Variogram::new(model, &places, &all, places.diagonal() / 3.0)?;
    if in_space.bins[0].iter().all(|bin| bin.distance == 0.0) {
        refuse!("no two rows are within a third of the map's diagonal of each other; a variogram needs more rows");
    }
    let by_lag = |&(at, _): &(usize, _)| {
        let times = places_in(&[at]);
        // Three times the kernel's shortest scale in time shows its rise, which the whole span would hide.
        let runs = sets(&codes, &space, Some(at));
        let steps = runs.iter().flat_map(|run| run.windows(2)).map(|pair| times.between(pair[0], pair[1]).0);
        let step = crate::columnwise::median(steps.filter(|&step| step > 0.0).chain([times.diagonal()]));
        let scale = model.scales()[subject.schema.places()[at].start];
        let reach = (3.0 * scale).max(BINS as f64 * step).min(times.diagonal() / 3.0);
        Variogram::new(model, &times, &runs, reach).map(|found| (format!("lag in {}", columns[at].name), found))
    };
    let in_time = time.as_ref().map(by_lag).transpose()?;
    let scale = model.warped().warp.transform().map_or(String::new(), |transform| format!("{transform} "));
    let up = &format!(
        "semivariance of {scale}{}{}",
        subject.target,
        if model.trend().is_some() { ", less the trend" } else { "" }
    );
    let across = if places.is_globe { "distance in km" } else { "distance" };
    let panels = 1 + usize::from(space.len() == 2) + usize::from(in_time.is_some());
    canvas((520 * panels as u32, 440), |area, under| {
        let areas = area.split_evenly((1, panels));
        in_space.draw(&areas[0], under, ["Variogram", across, up], &[(0, MODEL)])?;
        if space.len() == 2 {
            let kinds = Vec::from_iter((1..).zip([MODEL].into_iter().chain(GROUPS)));
            in_space.draw(&areas[1], under, ["By direction", across, up], &kinds)?;
        }
        in_time.iter().try_for_each(|(lag, found)| {
            found.draw(&areas[panels - 1], under, ["At one place", lag, up], &[(0, MODEL)])
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Gp, Kernel};

    #[test]
    fn bins_hold_the_semivariances_of_their_pairs() {
        let x = ndarray::array![[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [9.0, 9.0]];
        let kernel = Kernel::matern12().with_lengthscales([2.0, 4.0]).with_signal_variance(3.0);
        let model = Gp::new(kernel).with_noise_variance(0.5).fit(&x, &ndarray::array![1.0, 3.0, 0.0, 7.0]).unwrap();
        let found =
            Variogram::new(&model, &Places { coordinates: x, is_globe: false }, &[vec![0, 1, 2, 3]], 1.6).unwrap();
        let [all, east, _, north, north_west] = found.bins.each_ref().map(|bins| &bins[HALVINGS..]);
        assert_eq!(
            [all[9].pairs, all[9].data, east[9].data, north[9].data, north_west[13].data],
            [2.0, 2.5, 2.0, 0.5, 4.5]
        );
        assert_eq!(all.iter().map(|bin| bin.pairs).sum::<f64>(), 3.0);
        for (bin, distance) in [(east[9], 0.5f64), (north[9], 0.25)] {
            assert!((bin.model - (0.5 + 3.0 * (1.0 - (-distance).exp()))).abs() < 1e-12);
        }
    }
}
