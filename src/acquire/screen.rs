//! Thompson sampling over a stream of candidates.
//!
//! Members choose in order, each its best candidate that no earlier one took. So member j needs
//! only its best j + 1, and the picks do not depend on how the stream was cut.

use std::collections::HashSet;
use std::sync::Arc;

use ndarray::ArrayRef2;

use super::Thompson;
use crate::backend::Workload;
use crate::condition::Functions;
use crate::error::{Result, refuse};
use crate::limits;
use crate::model::Posterior;
use crate::points::ranges;
use crate::progress::{Progress, Stage};

/// A choice among candidates that is under way. `T` is what identifies a candidate to the caller,
/// such as its row number or its whole record. See [`Thompson::screen`].
///
/// ```
/// # use dualgp::{*, ndarray::*};
/// # let x = Array2::from_shape_fn((40, 1), |(i, _)| i as f64 / 4.0);
/// # let y = x.column(0).mapv(|x| x.sin() + 0.1 * (50.0 * x).cos());
/// # let posterior = Gp::default().fit(&x, &y)?;
/// let mut screen = Thompson::maximize().screen(&posterior)?;
/// screen.push(&array![[4.6], [1.6]], |row| ["trough", "peak"][row])?;
/// screen.push(&array![[3.1]], |_| "between")?;
/// assert_eq!(screen.finish()?, ["peak"]);
/// # Ok::<(), Error>(())
/// ```
pub struct Screen<T> {
    posterior: Posterior,
    sign: f64,
    groups: Vec<Functions>,
    taken: HashSet<u128>,
    lists: Vec<Shortlist<T>>,
    seen: usize,
}

struct Candidate<T> {
    digest: u128,
    label: T,
}

/// One member's best distinct candidates.
struct Shortlist<T> {
    size: usize,
    /// No value below this can make the list.
    bar: f64,
    held: Vec<(f64, Arc<Candidate<T>>)>,
}

impl<T> Shortlist<T> {
    fn trim(&mut self) {
        // The sort is stable, so of equal rows the first stays.
        self.held.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.digest.cmp(&b.1.digest)));
        self.held.dedup_by_key(|entry| entry.1.digest);
        self.held.truncate(self.size);
        self.bar = self.held.get(self.size - 1).map_or(f64::NEG_INFINITY, |last| last.0);
    }
}

impl<T: Clone> Screen<T> {
    pub(super) fn new(options: &Thompson, posterior: &Posterior) -> Result<Self> {
        let taken = options.taken(posterior)?;
        let members = options.batch_size as f64;
        limits::check_memory(
            members * (3.0 * members + 1.5 * (posterior.rows() as f64 + 2048.0)),
            "this batch",
            "ask for a smaller one",
        )?;
        let lists =
            (1..=options.batch_size).map(|size| Shortlist { size, bar: f64::NEG_INFINITY, held: Vec::new() }).collect();
        Ok(Self {
            posterior: posterior.clone(),
            sign: options.sign,
            groups: options.groups(posterior).collect::<Result<_>>()?,
            taken,
            lists,
            seen: 0,
        })
    }

    /// Offers more candidates. `label` is called with the row numbers in `x` of those that may be chosen.
    pub fn push<A: Copy + Into<f64>>(&mut self, x: &ArrayRef2<A>, mut label: impl FnMut(usize) -> T) -> Result<()> {
        let model = &*self.posterior.model;
        let runtime = &self.posterior.runtime;
        let all = model.read(x, "the candidate set")?;
        let call = runtime.call(Workload { columns: self.groups[0].draws(), ..self.posterior.workload() })?;
        for rows in ranges(all.len(), self.groups[0].chunk_rows(&call.engine)) {
            runtime.observer.tell(&Progress::new(Stage::Evaluating, rows.start as f64 / all.len() as f64))?;
            let open: Vec<u32> =
                rows.filter(|&row| !self.taken.contains(&all.digest(row))).map(|row| row as u32).collect();
            let points = model.conditioned.embedding.apply(all.select(&open));
            let mut candidates = vec![None; open.len()];
            let mut lists = &mut self.lists[..];
            for functions in &self.groups {
                let of_group = lists.split_off_mut(..functions.draws()).expect("a list for each sample");
                let values = functions.samples(&call.engine, &points)?;
                for ((values, &row), candidate) in values.rows().into_iter().zip(&open).zip(&mut candidates) {
                    let signed = values.iter().map(|value| self.sign * value);
                    for (list, value) in of_group.iter_mut().zip(signed).filter(|(list, value)| *value >= list.bar) {
                        let candidate = candidate.get_or_insert_with(|| {
                            Arc::new(Candidate { digest: all.digest(row as usize), label: label(row as usize) })
                        });
                        list.held.push((value, candidate.clone()));
                        if list.held.len() > list.size + list.size / 2 + 8 {
                            list.trim();
                        }
                    }
                }
            }
        }
        self.seen += all.len();
        Ok(())
    }

    /// The labels of the batch.
    pub fn finish(mut self) -> Result<Vec<T>> {
        let wanted = self.lists.len();
        let mut batch = Vec::new();
        for list in &mut self.lists {
            list.trim();
            let Some((_, best)) = list.held.iter().find(|(_, candidate)| self.taken.insert(candidate.digest)) else {
                refuse!(
                    "a batch of {wanted} was asked for, but only {} of the {} candidates are distinct and neither observed nor pending; ask for fewer, or add candidates",
                    batch.len(),
                    self.seen
                );
            };
            batch.push(best.label.clone());
        }
        Ok(batch)
    }
}

impl<T> std::fmt::Debug for Screen<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Screen")
            .field("batch_size", &self.lists.len())
            .field("seen", &self.seen)
            .finish_non_exhaustive()
    }
}
