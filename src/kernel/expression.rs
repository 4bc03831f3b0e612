//! A kernel as the user wrote it: leaves joined by sums and products. `parse` is the inverse of its text.

use std::fmt::{self, Display};

use super::{Profile, Setting};
use crate::calendar::MONTH;
use crate::points::Overlap;
use crate::text::exact;

/// The name of [`Node::tabular`].
pub(super) const TABULAR: &str = "tabular";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Stationary(Profile),
    Similarity(Overlap),
    Rational,
    Periodic,
    Oscillator,
    Walk,
    Linear,
    Categorical,
    Coregion,
    Fidelity,
}

impl Family {
    pub fn all() -> impl Iterator<Item = Self> {
        let others = [Self::Rational, Self::Periodic, Self::Oscillator, Self::Walk, Self::Linear, Self::Categorical];
        let others = others.into_iter().chain([Self::Coregion, Self::Fidelity]);
        Profile::ALL.map(Self::Stationary).into_iter().chain(others).chain(Overlap::ALL.map(Self::Similarity))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Stationary(profile) => profile.name(),
            Self::Similarity(overlap) => overlap.name(),
            Self::Rational => "rq",
            Self::Periodic => "periodic",
            Self::Oscillator => "sho",
            Self::Walk => "walk",
            Self::Linear => "linear",
            Self::Categorical => "categorical",
            Self::Coregion => "coregion",
            Self::Fidelity => "fidelity",
        }
    }

    /// Whether it relates the levels of one column by learned vectors.
    pub fn is_of_tasks(self) -> bool {
        matches!(self, Self::Coregion | Self::Fidelity)
    }

    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Stationary(_) => &["lengthscale", "angle", "variance", "warp", "directions", "loadings"],
            Self::Categorical => &["lengthscale", "variance"],
            Self::Similarity(_) | Self::Linear | Self::Walk => &["variance"],
            Self::Coregion => &["rank", "weights", "diagonal", "variance"],
            Self::Fidelity => &["level", "multiples", "variance"],
            Self::Oscillator => &["period", "quality", "variance"],
            Self::Rational => &["lengthscale", "angle", "shape", "variance"],
            Self::Periodic => &["period", "lengthscale", "variance"],
        }
    }
}

/// One column, or all from the first to the last.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Span {
    pub first: String,
    pub last: Option<String>,
}

/// Whether a leaf's numbers go through a learned warp. Its categories are then one coordinate each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Warping {
    #[default]
    None,
    Own,
    /// It has the warp and the directions of the last leaf before it that has its own.
    Shared,
}

/// The direction of a leaf's first axis on a map, in degrees from east towards north.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Angle {
    /// Its axes are its inputs.
    #[default]
    None,
    Own(Setting),
    /// It has the axes of the last leaf before it that has an angle of its own.
    Shared,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Leaf {
    pub family: Family,
    /// Empty for all.
    pub columns: Vec<Span>,
    /// Empty, one for all, one for each column, or one for each input.
    pub lengthscales: Vec<Setting>,
    /// Whether one lengthscale is learned for all its inputs.
    pub shares_lengthscale: bool,
    pub angle: Angle,
    pub variance: Setting,
    pub period: Setting,
    /// Whether the period counts calendar months, each as [`MONTH`] days.
    pub is_monthly: bool,
    pub shape: Setting,
    pub quality: Setting,
    pub warping: Warping,
    pub directions: usize,
    /// The factors of a warp's rises, and the loadings of its directions. Each list is whole and fixed, or empty.
    pub rises: Vec<f64>,
    pub loadings: Vec<f64>,
    /// The columns of a `coregion` leaf's W, then W by rows, and κ.
    pub rank: Option<usize>,
    pub weights: Vec<f64>,
    pub diagonal: Vec<f64>,
    /// A `fidelity` leaf's level, from 1, and each later level's multiple of the one below it.
    pub level: Option<usize>,
    pub multiples: Vec<f64>,
    /// Whether a value was written with a unit of time.
    pub timed: bool,
}

impl Leaf {
    pub fn new(family: Family) -> Self {
        Self {
            family,
            columns: Vec::new(),
            lengthscales: Vec::new(),
            shares_lengthscale: false,
            angle: Angle::None,
            variance: Setting::Free,
            period: Setting::Free,
            is_monthly: false,
            shape: Setting::Free,
            quality: Setting::Free,
            warping: Warping::None,
            directions: 0,
            rises: Vec::new(),
            loadings: Vec::new(),
            rank: None,
            weights: Vec::new(),
            diagonal: Vec::new(),
            level: None,
            multiples: Vec::new(),
            timed: false,
        }
    }

    pub fn on(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: columns.into_iter().map(|name| Span { first: name.into(), last: None }).collect(), ..self }
    }

    /// The leaf with its columns and no values.
    pub fn bare(&self) -> Self {
        Self {
            columns: self.columns.clone(),
            angle: if let Angle::Own(_) = self.angle { Angle::Own(Setting::Free) } else { self.angle.clone() },
            warping: self.warping,
            directions: self.directions,
            is_monthly: self.is_monthly,
            rank: self.rank,
            level: self.level,
            ..Self::new(self.family)
        }
    }

    /// The keys of positive numbers that have been given, with their values.
    pub fn given(&self) -> impl Iterator<Item = (&'static str, &[Setting])> {
        let one = std::slice::from_ref;
        let all = [
            ("period", one(&self.period)),
            ("lengthscale", &self.lengthscales[..]),
            ("shape", one(&self.shape)),
            ("quality", one(&self.quality)),
            ("variance", one(&self.variance)),
        ];
        all.into_iter().filter(|(_, values)| values.iter().any(|value| *value != Setting::Free))
    }
}

/// A sum or a product has two or more parts, none of its own kind.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "most nodes are leaves")]
pub(crate) enum Node {
    Leaf(Leaf),
    Sum(Vec<Node>),
    Product(Vec<Node>),
}

impl Node {
    /// The kernel for a table: a smooth scale and a rough one, on one warp of these columns.
    pub fn tabular(columns: &[Span]) -> Self {
        let leaf = |profile, warping, directions| {
            Self::Leaf(Leaf {
                columns: columns.to_vec(),
                warping,
                directions,
                ..Leaf::new(Family::Stationary(profile))
            })
        };
        leaf(Profile::Matern32, Warping::Own, 3).plus(leaf(Profile::Matern12, Warping::Shared, 0))
    }

    pub fn has_warp(&self) -> bool {
        self.leaves().iter().any(|leaf| leaf.warping != Warping::None)
    }

    pub fn has_angle(&self) -> bool {
        self.leaves().iter().any(|leaf| leaf.angle != Angle::None)
    }

    pub fn has(&self, family: Family) -> bool {
        self.leaves().iter().any(|leaf| leaf.family == family)
    }

    pub fn plus(self, other: Self) -> Self {
        Self::Sum([self, other].iter().flat_map(Self::summands).cloned().collect())
    }

    pub fn times(self, other: Self) -> Self {
        let factors = |node| if let Self::Product(parts) = node { parts } else { vec![node] };
        Self::Product([self, other].into_iter().flat_map(factors).collect())
    }

    pub fn summands(&self) -> &[Self] {
        if let Self::Sum(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    /// From left to right.
    pub fn leaves(&self) -> Vec<&Leaf> {
        match self {
            Self::Leaf(leaf) => vec![leaf],
            Self::Sum(parts) | Self::Product(parts) => parts.iter().flat_map(Self::leaves).collect(),
        }
    }

    pub fn leaves_mut(&mut self) -> Vec<&mut Leaf> {
        match self {
            Self::Leaf(leaf) => vec![leaf],
            Self::Sum(parts) | Self::Product(parts) => parts.iter_mut().flat_map(Self::leaves_mut).collect(),
        }
    }

    /// The kernel times this factor. Where its variances are free, nothing changes.
    pub fn with_variances_times(self, factor: f64) -> Self {
        match self {
            Self::Leaf(leaf) => Self::Leaf(Leaf { variance: leaf.variance.scaled(factor), ..leaf }),
            Self::Sum(parts) => Self::Sum(parts.into_iter().map(|part| part.with_variances_times(factor)).collect()),
            Self::Product(mut parts) => {
                parts[0] = parts[0].clone().with_variances_times(factor);
                Self::Product(parts)
            }
        }
    }

    /// The tree with its columns and no values.
    pub fn bare(&self) -> Self {
        let mut bare = self.clone();
        bare.leaves_mut().into_iter().for_each(|leaf| *leaf = leaf.bare());
        bare
    }

    /// The products that it multiplies out to, as the numbers of their leaves. `next` is the number of its first leaf,
    /// and is advanced past its last.
    pub fn terms(&self, next: &mut usize) -> Vec<Vec<usize>> {
        match self {
            Self::Leaf(_) => vec![vec![std::mem::replace(next, *next + 1)]],
            Self::Sum(parts) => parts.iter().flat_map(|part| part.terms(next)).collect(),
            Self::Product(parts) => parts.iter().fold(vec![Vec::new()], |so_far, part| {
                let of_part = part.terms(next);
                so_far.iter().flat_map(|left| of_part.iter().map(move |right| [&left[..], right].concat())).collect()
            }),
        }
    }
}

/// Whether a name may hold this character outside backticks.
pub(super) fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

pub(super) fn quoted(name: &str) -> String {
    let plain = !name.is_empty() && name.chars().all(is_plain) && name.split('.').all(|part| !part.is_empty());
    if plain { name.into() } else { format!("`{}`", name.replace('`', "``")) }
}

fn written(setting: &Setting) -> String {
    match *setting {
        Setting::Free => "auto".into(),
        Setting::Within(low, high) if low == high => exact(low),
        Setting::Within(low, f64::MAX) => format!("{}:inf", exact(low)),
        Setting::Within(low, high) => format!("{}:{}", exact(low), exact(high)),
    }
}

impl Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.columns.iter().map(|Span { first, last }| match last {
            Some(last) => format!("{}..{}", quoted(first), quoted(last)),
            None => quoted(first),
        });
        let values = self.given().map(|(key, values)| match values {
            [Setting::Within(days, _)] if key == "period" && self.is_monthly => {
                format!("{key}={}mo", exact(days / MONTH))
            }
            [one] => format!("{key}={}", written(one)),
            _ => format!("{key}=[{}]", values.iter().map(written).collect::<Vec<_>>().join(", ")),
        });
        let list = |values: &[f64]| format!("[{}]", Vec::from_iter(values.iter().copied().map(exact)).join(", "));
        let others = [
            match &self.angle {
                Angle::None => None,
                Angle::Own(setting) => Some(format!("angle={}", written(setting))),
                Angle::Shared => Some("angle=shared".into()),
            },
            match self.warping {
                Warping::None => None,
                Warping::Own if self.rises.is_empty() => Some("warp=auto".into()),
                Warping::Own => Some(format!("warp={}", list(&self.rises))),
                Warping::Shared => Some("warp=shared".into()),
            },
            (self.directions > 0).then(|| format!("directions={}", self.directions)),
            self.rank.map(|rank| format!("rank={rank}")),
            self.level.map(|level| format!("level={level}")),
        ];
        let lists = [
            ("loadings", &self.loadings),
            ("weights", &self.weights),
            ("diagonal", &self.diagonal),
            ("multiples", &self.multiples),
        ];
        let lists = lists.map(|(key, values)| (!values.is_empty()).then(|| format!("{key}={}", list(values))));
        let shared = self.shares_lengthscale.then(|| "lengthscale=shared".into());
        let arguments: Vec<String> =
            columns.chain(shared).chain(values).chain(others.into_iter().chain(lists).flatten()).collect();
        f.write_str(self.family.name())?;
        if arguments.is_empty() { Ok(()) } else { write!(f, "({})", arguments.join(", ")) }
    }
}

impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (parts, sign) = match self {
            Self::Leaf(leaf) => return leaf.fmt(f),
            Self::Sum(_) if *self == Self::tabular(&[]) => return f.write_str(TABULAR),
            Self::Sum(parts) => (parts, " + "),
            Self::Product(parts) => (parts, " * "),
        };
        let text = |part: &Self| if let Self::Sum(_) = part { format!("({part})") } else { part.to_string() };
        f.write_str(&parts.iter().map(text).collect::<Vec<_>>().join(sign))
    }
}
