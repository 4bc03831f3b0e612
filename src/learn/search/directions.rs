//! The search's moves on a map: one lengthscale for both of its inputs, or two along and across a learned angle.

use ndarray::Array1;

use super::{Parameters, Proposal, Searcher};
use crate::columnwise::moments;
use crate::error::Result;
use crate::kernel::{Angle, Family, Leaf, Nature, Node, Role, Setting};
use crate::learn::objective::evaluate;
use crate::learn::starts::directions;
use crate::observations::Observations;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// A lengthscale for each input, which on the globe may be those east and north.
    Separate {
        is_eastward: bool,
    },
    Shared,
    /// With a learned angle, which is now this.
    Turned(f64),
}

/// What all of a proposal's leaves in space have in common.
#[derive(Clone)]
pub(super) struct Axes {
    form: Form,
    /// The first leaf of the search's first kernel. Leaves in space have its columns.
    space: Leaf,
    /// Whether those are two numbers that may well have one unit.
    is_map: bool,
}

impl Axes {
    pub fn of(data: &Observations) -> Self {
        let (inputs, space) = (&data.structure.inputs, data.structure.node.leaves()[0].clone());
        let is_map = match inputs.of(&space).unwrap_or_default()[..] {
            [east, north] if [east.nature, north.nature] == [Nature::Number; 2] => {
                let [first, second] = [east, north].map(|column| column.places.start);
                let spread = |k: usize| moments(data.x.coordinates.column(k)).1;
                match [first, second].map(|k| inputs.is_on_globe(k)) {
                    [false, false] => (0.05..=20.0).contains(&(spread(first) / spread(second))),
                    [east, north] => east && north,
                }
            }
            _ => false,
        };
        Self { form: Form::Separate { is_eastward: space.angle != Angle::None }, space, is_map }
    }

    pub fn is_learned(&self) -> bool {
        matches!(self.form, Form::Turned(_))
    }

    fn is_in_space(&self, leaf: &Leaf) -> bool {
        matches!(leaf.family, Family::Stationary(_)) && leaf.columns == self.space.columns
    }

    /// The expression with these axes, whose angle is fixed if it is `valued`.
    pub fn applied(&self, mut node: Node, valued: bool) -> Node {
        for (place, leaf) in node.leaves_mut().into_iter().filter(|leaf| self.is_in_space(leaf)).enumerate() {
            leaf.shares_lengthscale = self.form == Form::Shared && !valued;
            leaf.angle = match self.form {
                Form::Separate { is_eastward: false } | Form::Shared => Angle::None,
                Form::Separate { is_eastward: true } => Angle::Own(Setting::at(0.0)),
                Form::Turned(_) if place > 0 => Angle::Shared,
                Form::Turned(degrees) => Angle::Own(if valued { Setting::at(degrees) } else { Setting::Free }),
            };
        }
        node
    }

    /// Takes the angle that learning has moved to.
    pub fn follow(&mut self, learned: &Node) {
        for leaf in learned.leaves() {
            if let (Form::Turned(degrees), Angle::Own(setting)) = (&mut self.form, &leaf.angle) {
                *degrees = setting.clamp(*degrees);
            }
        }
    }
}

impl Searcher<'_> {
    /// The best proposal with other axes, and with each of its leaves in space the same in all directions.
    fn with_form(&self, form: Form) -> Proposal {
        let mut proposal = self.best.proposal.clone();
        let axes = Axes { form, ..proposal.axes.clone() };
        for leaf in proposal.leaves_mut().filter(|leaf| axes.is_in_space(leaf)) {
            let mean = leaf.lengthscales.iter().map(|lengthscale| lengthscale.clamp(1.0).sqrt()).product();
            leaf.lengthscales.fill(Setting::at(mean));
        }
        Proposal { axes, ..proposal }
    }

    /// The likeliest direction to start from, if these parameters have an angle to learn.
    pub(super) fn turned(&self, parameters: &Parameters, theta: Array1<f64>) -> Array1<f64> {
        let Some((.., slot)) = parameters.of_kernel().find(|&(_, role, _)| role == Role::Angle) else { return theta };
        let score = |theta: Array1<f64>| {
            (evaluate(&self.blocks, parameters, &theta, false).map_or(f64::INFINITY, |at| at.value), theta)
        };
        let scored = directions(parameters, &theta, slot).into_iter().map(score);
        scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(theta, |best| best.1)
    }

    pub(super) fn try_directions(&mut self, fraction: f64) -> Result<()> {
        if self.best.proposal.axes.is_map {
            self.offer([Form::Shared, Form::Turned(0.0)].map(|form| self.with_form(form)), fraction)?;
        }
        Ok(())
    }
}
