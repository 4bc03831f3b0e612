//! Vecchia's approximation on sites by times. Sites and times each have their own order and groups. A *box* is a group of
//! sites at a group of times: the rows that are new in both are conditioned on all its others.
//!
//! For one product kernel with no noise and no gaps, this is the Kronecker product of the two approximations. Neighbours by
//! distance would do far worse, since under a product a near row does not screen those behind it unless it shares their
//! site or their time.

use ndarray::Array2;
use rand::seq::SliceRandom;

use super::{Group, Layer, SparseInverse, Vecchia};
use crate::dense::OnProgress;
use crate::error::Result;
use crate::points::Panel;
use crate::random::Generator;

pub(crate) struct Boxes<'a> {
    panel: &'a Panel,
    sites: Vecchia<'a>,
    times: Vecchia<'a>,
}

impl<'a> Boxes<'a> {
    /// Boxes of up to about this many rows. Sites take the larger side, since they have more dimensions.
    pub fn new(panel: &'a Panel, rows: usize) -> Self {
        let cells = rows as f64 / panel.fill();
        let most_sites = (1.6 * cells.sqrt()).max(cells / panel.times.len() as f64);
        let sites = (most_sites as usize).min(panel.sites.len());
        let of = |points, width: usize| Vecchia { points, group: 1 << (width / 3).max(1).ilog2(), width };
        // A layer in one dimension fills only some of its width.
        let times = ((1.4 * cells) as usize / sites).max(10);
        Self { panel, sites: of(&panel.sites.geometry.points, sites), times: of(&panel.times.geometry.points, times) }
    }

    fn group(&self, sites: &Group, times: &Group) -> Group {
        let (mut rows, mut new_rows) = (Vec::new(), Vec::new());
        for (i, &site) in sites.rows.iter().enumerate() {
            for (j, &time) in times.rows.iter().enumerate() {
                let list = if i >= sites.given && j >= times.given { &mut new_rows } else { &mut rows };
                list.extend(self.panel.row(site, time));
            }
        }
        Group { given: rows.len(), rows: [rows, new_rows].concat() }
    }

    /// About `count` boxes that stand for all, each with its weight. The heaviest weighs 1.
    pub fn sample(&self, count: usize, generator: &mut Generator) -> Result<Vec<(Group, f64)>> {
        let mut sampled = |side: Vecchia<'_>| {
            let mut all = side.sample(count, generator, &mut |_| Ok(()), |group, weight| (group.clone(), weight))?;
            all.shuffle(generator);
            Ok(all)
        };
        let (sites, times): (Vec<_>, Vec<_>) = (sampled(self.sites)?, sampled(self.times)?);
        // Each round of the longer list meets the shorter one at another offset, so that no pair repeats.
        let longer = sites.len().max(times.len());
        let pair = |number: usize| {
            let (round, place) = (number / longer, number % longer);
            let (i, j) = if sites.len() == longer { (place, place + round) } else { (place + round, place) };
            let (site, time) = (&sites[i % sites.len()], &times[j % times.len()]);
            (self.group(&site.0, &time.0), site.1 * time.1)
        };
        let rounds = (count / longer).clamp(1, sites.len().min(times.len()));
        let mut all =
            Vec::from_iter((0..rounds * longer).map(pair).filter(|(group, _)| group.given < group.rows.len()));
        let heaviest = all.iter().map(|pair| pair.1).fold(0.0, f64::max);
        all.iter_mut().for_each(|pair| pair.1 /= heaviest);
        Ok(all)
    }

    /// [`Vecchia::inverse`], from every box.
    pub fn inverse(
        &self,
        gram: impl Fn(&[u32]) -> Array2<f64> + Sync,
        on_progress: &mut OnProgress<'_>,
    ) -> Result<SparseInverse> {
        let of_layer = |layer: Layer| (0..layer.groups()).map(move |number| layer.group(number));
        let [sites, times] = [self.sites, self.times].map(|side| Vec::from_iter(side.layers().flat_map(of_layer)));
        let group = |number: usize| self.group(&sites[number % sites.len()], &times[number / sites.len()]);
        let mut inverse = SparseInverse::default();
        inverse.extend(sites.len() * times.len(), self.sites.width * self.times.width, group, &gram, on_progress)?;
        Ok(inverse)
    }
}
