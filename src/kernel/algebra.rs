//! The public kernel: leaves, their settings, and `+` and `*`.

use std::ops::{Add, Mul, RangeInclusive};

use super::{Angle, Family, Leaf, Node, Profile, Setting, parse};
use crate::error::{Error, Result};
use crate::points::Overlap;

/// A covariance function. A hyperparameter that is given stays fixed, and one that is omitted is learned.
///
/// Hyperparameters are in the data's own units. Below, r = ‖(x − x′)/ℓ‖ and σ² is the signal variance.
/// Kernels join by `+` and `*`, and each reads from and prints as text:
///
/// ```
/// use dualgp::Kernel;
///
/// let seasons = Kernel::rbf() * Kernel::periodic().with_period(1.0);
/// let kernel = (seasons + Kernel::matern32()).with_columns(["year"]);
/// assert_eq!(kernel, "rbf(year) * periodic(year, period=1) + matern32(year)".parse()?);
/// # Ok::<(), dualgp::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Kernel {
    /// The expression. Under `auto`, it is where the search starts.
    node: Node,
    is_auto: bool,
    name: String,
    /// Why it cannot be fitted. Setters and operators have no way to say so themselves.
    fault: Option<&'static str>,
}

const SEARCH_FAULT: &str =
    "auto chooses the whole kernel, so it takes no columns, values or other kernels; omit them, or name a kernel";
const LEAF_FAULT: &str =
    "a sum or product has no single lengthscale or variance; give each leaf its own, as in rbf(lengthscale=2)";

impl Kernel {
    pub(crate) fn new(node: Node) -> Self {
        let name = if let Node::Leaf(leaf) = &node { leaf.family.name().into() } else { node.to_string() };
        Self { node, is_auto: false, name, fault: None }
    }

    fn leaf_of(family: Family) -> Self {
        Self::new(Node::Leaf(Leaf::new(family)))
    }

    /// σ² exp(−r²/2), also called squared exponential.
    pub fn rbf() -> Self {
        Self::leaf_of(Family::Stationary(Profile::Rbf))
    }

    /// σ² exp(−r).
    pub fn matern12() -> Self {
        Self::leaf_of(Family::Stationary(Profile::Matern12))
    }

    /// σ² (1 + √3 r) exp(−√3 r). The default.
    pub fn matern32() -> Self {
        Self::leaf_of(Family::Stationary(Profile::Matern32))
    }

    /// σ² (1 + √5 r + 5r²/3) exp(−√5 r).
    pub fn matern52() -> Self {
        Self::leaf_of(Family::Stationary(Profile::Matern52))
    }

    /// σ² x·x′ / (‖x‖² + ‖x′‖² − x·x′), on fingerprints of bits or counts.
    pub fn tanimoto() -> Self {
        Self::leaf_of(Family::Similarity(Overlap::Tanimoto))
    }

    /// σ² Σ min(x, x′) / Σ max(x, x′), on fingerprints. On bits it equals [`Kernel::tanimoto`].
    pub fn minmax() -> Self {
        Self::leaf_of(Family::Similarity(Overlap::Minmax))
    }

    /// σ² (1 + r²/2α)^−α, the rational quadratic: RBFs of many lengthscales. α is its shape.
    pub fn rq() -> Self {
        Self::leaf_of(Family::Rational)
    }

    /// σ² exp(−2 sin²(π(x − x′)/period) / ℓ²), on one column. This ℓ has no unit.
    pub fn periodic() -> Self {
        Self::leaf_of(Family::Periodic)
    }

    /// A damped oscillator that noise drives, on one column: celerite2's `SHOTerm`, with `rho` as the period, `Q` as the
    /// quality and `sigma`² as σ². It keeps its phase for about quality/π cycles, and below a quality of ½ it does not ring.
    pub fn sho() -> Self {
        Self::leaf_of(Family::Oscillator)
    }

    /// σ² min(t, t′), a random walk on one column, where t counts from the first row. σ² is for each unit of t.
    pub fn walk() -> Self {
        Self::leaf_of(Family::Walk)
    }

    /// σ² x·x′. For a slope in the mean, [`Gp::with_trend`](crate::Gp::with_trend) is quicker and needs no origin.
    pub fn linear() -> Self {
        Self::leaf_of(Family::Linear)
    }

    /// σ² times exp(−1/ℓ²) for each column in which the levels differ.
    pub fn categorical() -> Self {
        Self::leaf_of(Family::Categorical)
    }

    /// σ² B, on one column, where B = WWᵀ + diag(κ) is a learned covariance between its levels, of either sign. Times
    /// another kernel, it lets each level's function inform the others'. Leaves that name no columns leave that column out.
    pub fn coregion() -> Self {
        Self::leaf_of(Family::Coregion)
    }

    /// The kernel for a table: a Matérn-3/2 and a Matérn-1/2 scale, on learned monotone warps of the numbers and three
    /// learned directions among them, with one lengthscale for each category. It is learned by the leave-one-out loss.
    pub fn tabular() -> Self {
        Self::new(Node::tabular(&[]))
    }

    /// Searches for the smoothness, a second scale, periods and a trend, and on a table tries [`Kernel::tabular`]. [`Posterior::kernel`](crate::Posterior::kernel)
    /// and [`Posterior::trend`](crate::Posterior::trend) give the choice.
    pub fn auto() -> Self {
        Self { is_auto: true, name: "auto".into(), ..Self::default() }
    }

    /// Changes its one leaf.
    fn set(mut self, change: impl FnOnce(&mut Leaf)) -> Self {
        match &mut self.node {
            _ if self.is_auto => self.fault = Some(SEARCH_FAULT),
            Node::Leaf(leaf) => change(leaf),
            Node::Sum(_) | Node::Product(_) => self.fault = Some(LEAF_FAULT),
        }
        self
    }

    /// Changes each of its leaves.
    pub(crate) fn map(mut self, change: impl FnMut(&mut Leaf)) -> Self {
        self.node.leaves_mut().into_iter().for_each(change);
        if self.is_auto { self } else { Self { fault: self.fault, ..Self::new(self.node) } }
    }

    /// Acts on these columns and not on all. In a sum or product, leaves that have their own keep them.
    /// The columns of an array are `column_1`, `column_2`, …
    pub fn with_columns(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let columns = Leaf::new(Family::Linear).on(columns).columns;
        match self.node {
            Node::Leaf(_) => self.set(|leaf| leaf.columns = columns),
            Node::Sum(_) | Node::Product(_) => self.map(|leaf| {
                if leaf.columns.is_empty() {
                    leaf.columns.clone_from(&columns);
                }
            }),
        }
    }

    /// Fixes one lengthscale for all inputs.
    pub fn with_lengthscale(self, lengthscale: f64) -> Self {
        self.with_lengthscales([lengthscale])
    }

    /// Fixes a lengthscale for each input.
    pub fn with_lengthscales(self, lengthscales: impl IntoIterator<Item = f64>) -> Self {
        self.with_lengthscale_settings(lengthscales.into_iter().map(Setting::at).collect(), false)
    }

    /// Learns one lengthscale for all inputs, as suits those that have one unit, such as a map's.
    pub fn with_shared_lengthscale(self) -> Self {
        self.with_lengthscale_settings(Vec::new(), true)
    }

    fn with_lengthscale_settings(self, settings: Vec<Setting>, is_shared: bool) -> Self {
        self.set(|leaf| (leaf.lengthscales, leaf.shares_lengthscale) = (settings, is_shared))
    }

    /// Learns the lengthscales within bounds: one range for all inputs, or one for each.
    /// A range with equal ends fixes that input's lengthscale, and an end at zero or infinity is open.
    pub fn with_lengthscale_bounds(self, bounds: impl IntoIterator<Item = RangeInclusive<f64>>) -> Self {
        self.with_lengthscale_settings(bounds.into_iter().map(Setting::within).collect(), false)
    }

    /// Turns the leaf's two axes on a map. Its first lengthscale is then along this angle, and its second is across that.
    /// The angle is in degrees from east towards north, or where no names say which those are, from the first column
    /// towards the second. On the globe the longitude's lengthscale is the one along it.
    pub fn with_angle(self, degrees: f64) -> Self {
        self.with_angle_bounds(degrees..=degrees)
    }

    /// Learns the angle within bounds. Those that span 180 degrees or more leave it free.
    pub fn with_angle_bounds(self, bounds: RangeInclusive<f64>) -> Self {
        let (low, high) = bounds.into_inner();
        let setting = if high - low >= 180.0 { Setting::Free } else { Setting::Within(low, high) };
        self.set(|leaf| leaf.angle = Angle::Own(setting))
    }

    /// Fixes σ², in the target's unit squared. That of a product is the product of its leaves'.
    pub fn with_signal_variance(self, variance: f64) -> Self {
        self.with_signal_variance_bounds(variance..=variance)
    }

    /// Learns σ² within bounds.
    pub fn with_signal_variance_bounds(self, bounds: RangeInclusive<f64>) -> Self {
        self.set(|leaf| leaf.variance = Setting::within(bounds))
    }

    /// Fixes the period of [`Kernel::periodic`] or [`Kernel::sho`], in its column's unit, or in days on dates.
    pub fn with_period(self, period: f64) -> Self {
        self.with_period_bounds(period..=period)
    }

    /// Learns the period within bounds.
    pub fn with_period_bounds(self, bounds: RangeInclusive<f64>) -> Self {
        self.set(|leaf| (leaf.period, leaf.is_monthly) = (Setting::within(bounds), false))
    }

    /// Fixes the α of [`Kernel::rq`].
    pub fn with_shape(self, shape: f64) -> Self {
        self.with_shape_bounds(shape..=shape)
    }

    /// Learns α within bounds.
    pub fn with_shape_bounds(self, bounds: RangeInclusive<f64>) -> Self {
        self.set(|leaf| leaf.shape = Setting::within(bounds))
    }

    /// Fixes the quality of [`Kernel::sho`].
    pub fn with_quality(self, quality: f64) -> Self {
        self.with_quality_bounds(quality..=quality)
    }

    /// Learns the quality within bounds.
    pub fn with_quality_bounds(self, bounds: RangeInclusive<f64>) -> Self {
        self.set(|leaf| leaf.quality = Setting::within(bounds))
    }

    /// The number of columns in the W of [`Kernel::coregion`]. By default it is one fewer than the levels, or 1 if there are over five.
    pub fn with_rank(self, rank: usize) -> Self {
        self.set(|leaf| leaf.rank = Some(rank))
    }

    /// A name that [`str::parse`] accepts: a leaf's, such as `matern32`, or the whole text of a sum or product.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn leaf(&self) -> Option<&Leaf> {
        if let Node::Leaf(leaf) = &self.node { Some(leaf) } else { None }
    }

    /// The lengthscales of a single leaf, if all are fixed. A fitted model's has one for each input.
    /// Linear and fingerprint kernels have none, and give an empty list.
    pub fn lengthscales(&self) -> Option<Vec<f64>> {
        let leaf = self.leaf()?;
        let unset = leaf.lengthscales.is_empty() && leaf.family.keys().contains(&"lengthscale");
        leaf.lengthscales.iter().map(Setting::fixed).collect::<Option<_>>().filter(|_| !unset)
    }

    /// σ² of a single leaf, if it is fixed.
    pub fn signal_variance(&self) -> Option<f64> {
        self.leaf()?.variance.fixed()
    }

    pub(crate) fn node(&self) -> Result<&Node> {
        self.fault.map_or(Ok(&self.node), |fault| Err(Error::InvalidInput(fault.into())))
    }

    pub(crate) fn is_auto(&self) -> bool {
        self.is_auto
    }

    /// Whether every input is a count, and is held as one.
    pub(crate) fn takes_counts(&self) -> bool {
        self.leaf().is_some_and(|leaf| matches!(leaf.family, Family::Similarity(_)) && leaf.columns.is_empty())
    }

    /// The columns that only `categorical` and `coregion` leaves name.
    pub(crate) fn categories(&self) -> Vec<String> {
        let named = |categorical: bool| {
            let leaves = self.node.leaves().into_iter();
            let leaves =
                leaves.filter(move |leaf| matches!(leaf.family, Family::Categorical | Family::Coregion) == categorical);
            leaves.flat_map(|leaf| &leaf.columns).filter(|span| span.last.is_none()).map(|span| span.first.clone())
        };
        named(true).filter(|name| named(false).all(|other| other != *name)).collect()
    }

    fn join(self, other: Self, how: fn(Node, Node) -> Node) -> Self {
        let fault = self.fault.or(other.fault).or((self.is_auto || other.is_auto).then_some(SEARCH_FAULT));
        Self { fault, ..Self::new(how(self.node, other.node)) }
    }
}

impl Add for Kernel {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.join(other, Node::plus)
    }
}

impl Mul for Kernel {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        self.join(other, Node::times)
    }
}

impl Default for Kernel {
    fn default() -> Self {
        Self::matern32()
    }
}

impl std::fmt::Display for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_auto { f.write_str(&self.name) } else { self.node.fmt(f) }
    }
}

impl std::str::FromStr for Kernel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("auto") { Ok(Self::auto()) } else { parse(text).map(Self::new) }
    }
}
