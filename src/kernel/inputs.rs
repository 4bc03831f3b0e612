//! What a kernel's columns are: their names and kinds, which of them lie on the globe, and the trend over them.

use std::ops::Range;

use ndarray::ArrayRef2;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::expression::quoted;
use super::{Family, Knots, Leaf, Node, Outputs, Tasks};
use crate::calendar::Zone;
use crate::choice::named;
use crate::error::{Result, invalid, require};
use crate::names::{bearing, find, numbered};

named! {
    /// A polynomial in the inputs that is added to the Gaussian process. Its coefficients have a flat prior, so
    /// their uncertainty is in the standard deviations and the samples.
    ///
    /// ```
    /// # use dualgp::{*, ndarray::*};
    /// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
    /// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
    /// let posterior = Gp::default().with_trend(Trend::Linear).fit(&x, &(y + 2.0 * &x.column(0)))?;
    /// assert!((posterior.predict_mean(&array![[50.0]])?[0] - 100.0).abs() < 15.0);
    /// # Ok::<(), Error>(())
    /// ```
    Trend, "trend" {
        /// A level, as in ordinary kriging.
        Constant = "constant",
        /// A level, and a slope for each input.
        Linear = "linear",
        /// Those, with the inputs' squares and products.
        Quadratic = "quadratic"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Nature {
    Number,
    Logarithm,
    Date,
    /// 1 where the number before it is missing, and otherwise 0.
    Indicator,
    /// An input for each level.
    OneHot,
    Code,
}

impl Nature {
    pub fn is_category(self) -> bool {
        matches!(self, Self::OneHot | Self::Code)
    }
}

/// A column of the user's, and the model's inputs that hold it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Input {
    pub name: String,
    pub places: Range<usize>,
    pub nature: Nature,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Inputs {
    /// In the order of their places.
    pub columns: Vec<Input>,
    /// The RMS of each input that is no count, when the model was first fitted.
    pub sizes: Vec<f64>,
    /// The inputs that are longitude and latitude.
    pub sphere: Option<[usize; 2]>,
    /// The longitude and the latitude at which an angle's axes are east and north, from the rows of the first fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frame: Option<[f64; 2]>,
    pub trend: Option<Trend>,
    /// The columns that the trend is on, if they were chosen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trend_columns: Vec<String>,
    /// One for each input if the kernel has a warp, placed when the model was first fitted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub knots: Vec<Knots>,
    /// If the kernel has a walk: each input's least value when the model was first fitted, and its mean above that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starts: Vec<[f64; 2]>,
    /// The clock that the seasons of dates follow, if it is not UTC's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<Zone>,
    /// The columns whose levels are tasks, with the levels of the first fit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Tasks>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs: Option<Outputs>,
}

impl Inputs {
    /// The inputs of an array, whose last inputs may be level codes.
    pub fn numbered(count: usize, levels: usize) -> Self {
        let input = |(k, name)| Input {
            name,
            places: k..k + 1,
            nature: if k + levels < count { Nature::Number } else { Nature::Code },
        };
        Self { columns: numbered(count).enumerate().map(input).collect(), sizes: vec![1.0; count], ..Self::default() }
    }

    /// These inputs, with knots for a warp of these rows.
    pub fn with_knots(self, x: &ArrayRef2<f64>) -> Self {
        let of = |k: usize| if self.owner(k).nature.is_category() { Knots::default() } else { Knots::new(x.column(k)) };
        Self { knots: (0..x.ncols()).into_par_iter().map(of).collect(), ..self }
    }

    /// These inputs, with the starts of a walk on these rows.
    pub fn with_starts(self, x: &ArrayRef2<f64>) -> Self {
        let of = |column: ndarray::ArrayView1<'_, f64>| {
            let least = column.iter().copied().reduce(f64::min).unwrap_or(0.0);
            [least, (&column - least).mean().filter(|size| size.is_normal()).unwrap_or(1.0)]
        };
        Self { starts: x.columns().into_iter().map(of).collect(), ..self }
    }

    /// These inputs, with the tasks of this kernel's leaves on these rows.
    pub fn with_tasks(mut self, node: &Node, x: &ArrayRef2<f64>) -> Result<Self> {
        for leaf in node.leaves().into_iter().filter(|leaf| leaf.family.is_of_tasks()) {
            if let [column] = self.of(leaf)?[..]
                && !self.is_task(column.places.start)
            {
                self.tasks.push(Tasks::new(column, x)?);
            }
        }
        Ok(self)
    }

    pub fn is_task(&self, k: usize) -> bool {
        self.tasks.iter().any(|tasks| tasks.places.contains(&k))
    }

    /// A value of input `k`, on the clock that its seasons follow.
    pub fn wall_clock(&self, k: usize, value: f64) -> f64 {
        match &self.time_zone {
            Some(zone) if self.owner(k).nature == Nature::Date => zone.wall_clock(value),
            _ => value,
        }
    }

    pub fn len(&self) -> usize {
        self.columns.last().map_or(0, |column| column.places.end)
    }

    /// Whether it can describe this many inputs, as one from a file may not.
    pub fn is_sound(&self, count: usize) -> bool {
        let starts = std::iter::once(0).chain(self.columns.iter().map(|column| column.places.end));
        let follows = |(column, start): (&Input, usize)| {
            let widths = if column.nature == Nature::OneHot { 1..=count } else { 1..=1 };
            column.places.start == start && widths.contains(&column.places.len())
        };
        self.columns.iter().zip(starts).all(follows)
            && self.len() == count
            && self.sizes.len() == count
            && self.sizes.iter().all(|&size| size > 0.0)
            && self.knots.iter().all(Knots::is_sound)
            && self.tasks.iter().all(|tasks| tasks.is_sound(count))
            && self.outputs.as_ref().is_none_or(|outputs| {
                self.tasks
                    .first()
                    .is_some_and(|tasks| [0, tasks.len()].contains(&outputs.noises.len()) && !tasks.values.is_empty())
            })
            && self.sphere.iter().flatten().all(|&k| k < count)
    }

    /// The column that input `k` belongs to.
    pub fn owner(&self, k: usize) -> &Input {
        &self.columns[self.columns.partition_point(|column| column.places.end <= k)]
    }

    fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub fn is_on_globe(&self, k: usize) -> bool {
        self.sphere.is_some_and(|both| both.contains(&k))
    }

    /// The inputs that point east and north, where the globe or their names say so.
    pub fn compass(&self) -> Option<[usize; 2]> {
        let named = |axis: usize| {
            let is_it = |column: &&Input| bearing(&column.name).is_some_and(|bearing| bearing.0 == axis);
            let mut found = self.columns.iter().filter(|column| column.nature == Nature::Number).filter(is_it);
            found.next().filter(|_| found.next().is_none()).map(|column| column.places.start)
        };
        self.sphere.or_else(|| Some([named(0)?, named(1)?]))
    }

    /// The trend as it is written, with any chosen columns.
    pub fn trend_text(&self) -> Option<String> {
        let columns = Vec::from_iter(self.trend_columns.iter().map(|name| quoted(name))).join(", ");
        self.trend.map(|trend| if columns.is_empty() { trend.to_string() } else { format!("{trend}({columns})") })
    }

    /// The inputs of the columns that were chosen for the trend. A category has all its levels but the first, which the
    /// others are measured against.
    pub fn of_trend(&self) -> Result<Vec<usize>> {
        let mut chosen = Vec::new();
        for name in &self.trend_columns {
            let column = &self.columns[find(&self.names(), name)
                .map_err(|reason| invalid!("in the trend, {reason}. A trend's columns must be among the inputs"))?];
            require!(
                column.nature != Nature::Code,
                "'{name}' has too many levels for a trend; give it a categorical leaf"
            );
            require!(!chosen.contains(&(column.places.end - 1)), "the trend names '{name}' twice; name it once");
            chosen.extend(column.places.clone().skip(usize::from(column.nature == Nature::OneHot)));
        }
        Ok(chosen)
    }

    /// Takes these columns as longitude and latitude.
    pub fn put_on_globe(&mut self, names: &[String; 2]) -> Result<()> {
        let place = |name: &String| {
            let at = find(&self.names(), name).map_err(|reason| invalid!("in the sphere, {reason}"))?;
            let column = &self.columns[at];
            require!(
                column.nature == Nature::Number,
                "'{name}' is on the sphere, so it must hold plain degrees; take it as no date, category or logarithm"
            );
            Ok(column.places.start)
        };
        let both = [place(&names[0])?, place(&names[1])?];
        require!(both[0] != both[1], "the sphere names '{}' twice; give the longitude and then the latitude", names[0]);
        self.sphere = Some(both);
        Ok(())
    }

    /// The columns that a leaf acts on.
    pub fn of(&self, leaf: &Leaf) -> Result<Vec<&Input>> {
        if leaf.columns.is_empty() {
            let open =
                || self.columns.iter().filter(|column| leaf.family.is_of_tasks() || !self.is_task(column.places.start));
            let only_categories = matches!(leaf.family, Family::Categorical | Family::Coregion)
                && open().any(|column| column.nature.is_category());
            return Ok(open().filter(|column| !only_categories || column.nature.is_category()).collect());
        }
        let names = self.names();
        let family = leaf.family.name();
        let place = |name: &str| find(&names, name).map_err(|reason| invalid!("in the kernel's {family}, {reason}"));
        let mut chosen = Vec::new();
        let mut taken = vec![false; names.len()];
        for span in &leaf.columns {
            let first = place(&span.first)?;
            let last = span.last.as_deref().map_or(Ok(first), place)?;
            require!(
                first <= last,
                "in the kernel's {family}, '{}' comes before '{}'; swap them",
                names[last],
                names[first]
            );
            for at in first..=last {
                require!(!taken[at], "the kernel's {family} names '{}' twice; name it once", names[at]);
                taken[at] = true;
                chosen.push(&self.columns[at]);
            }
            // A distance needs to know where a number is missing.
            let indicator = self.columns.get(last + 1).filter(|column| column.nature == Nature::Indicator);
            if let (Some(indicator), Family::Stationary(_) | Family::Rational) = (indicator, leaf.family) {
                taken[last + 1] = true;
                chosen.push(indicator);
            }
        }
        Ok(chosen)
    }
}
