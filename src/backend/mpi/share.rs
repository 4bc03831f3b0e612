//! The back end whose state is spread over the ranks' own back ends.

use std::rc::Rc;
use std::sync::Arc;

use ndarray::{Array2, ArrayRef2};

use super::pipeline::{Pipeline, Shared};
use super::world::World;
use crate::backend::descent::Stepwise;
use crate::backend::{
    Backend, Batch, Descent, Expansion, Field, Iterate, Iterates, Matrix, Patches, Plan, Rule, Space, Term,
};
use crate::error::Result;
use crate::points::{Points, place_rows, select_rows};

/// The least blocks that each rank factors at a time. The pipeline runs empty between such groups.
const LEAST_BLOCKS: usize = 8;

pub(super) struct Distributed {
    pub world: Rc<World>,
    pub local: Rc<dyn Backend>,
}

/// This rank's share of a field or of iterates.
struct Share<T: ?Sized> {
    world: Rc<World>,
    rows: Vec<u32>,
    columns: usize,
    local: Box<T>,
}

impl Distributed {
    fn share<T: ?Sized>(
        &self,
        points: &Points,
        columns: usize,
        make: impl FnOnce(&Points) -> Result<Box<T>>,
    ) -> Result<Box<Share<T>>> {
        let rows = self.world.own_rows(points.len());
        Ok(Box::new(Share { local: make(&points.select(&rows))?, world: self.world.clone(), rows, columns }))
    }
}

impl Backend for Distributed {
    fn field(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Field>> {
        Ok(self.share(points, columns, |share| self.local.field(space, share, columns))?)
    }

    fn iterates(&self, space: Space, points: &Points, columns: usize) -> Result<Box<dyn Iterates>> {
        Ok(self.share(points, columns, |share| self.local.iterates(space, share, columns))?)
    }

    fn patches(&self, patches: Patches<'_>) -> Result<Vec<Array2<f64>>> {
        self.local.patches(patches)
    }

    fn expansion(&self, space: Space, term: Term<'_>) -> Result<Arc<dyn Expansion>> {
        self.local.expansion(space, term)
    }

    fn descent<'a>(&self, matrix: Matrix<'a>, start: &Iterate, plan: Plan<'_>) -> Result<Box<dyn Descent + 'a>> {
        let columns = start.weights.ncols();
        let field = self.share(matrix.points, columns, |share| self.local.field(matrix.space, share, columns))?;
        let each = self.world.meet(rayon::current_num_threads().max(LEAST_BLOCKS) as u64, None)? as usize;
        let pipeline = Pipeline { world: self.world.clone(), local: self.local.clone(), field };
        Ok(Box::new(Stepwise::new(pipeline, matrix, plan, each * self.world.size)))
    }
}

impl<T: ?Sized> Share<T> {
    fn read_all(
        &mut self,
        out: &mut ArrayRef2<f64>,
        read: fn(&mut T, &mut ArrayRef2<f64>) -> Result<()>,
    ) -> Result<()> {
        let mut part = Array2::zeros((self.rows.len(), self.columns));
        read(&mut self.local, &mut part)?;
        self.world.meet(0, None)?;
        out.fill(0.0);
        place_rows(&part, &self.rows, out);
        self.world.sum(out);
        Ok(())
    }
}

impl Shared for Share<dyn Field> {
    fn own_values(&mut self, rows: &[u32]) -> Result<Array2<f64>> {
        let (slots, local) = self.world.locate(rows);
        let mut out = Array2::zeros((rows.len(), self.columns));
        place_rows(&self.local.gather(&local)?, &slots, &mut out);
        Ok(out)
    }
}

impl Field for Share<dyn Field> {
    fn write(&mut self, values: &ArrayRef2<f64>) -> Result<()> {
        self.local.write(&select_rows(values, &self.rows))
    }

    fn add(&mut self, term: Term<'_>, sign: f64) -> Result<()> {
        self.local.add(term, sign)
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        self.read_all(out, |field, out| field.read(out))
    }

    fn gather(&mut self, rows: &[u32]) -> Result<Array2<f64>> {
        let mut values = self.own_values(rows)?;
        self.world.meet(0, None)?;
        self.world.sum(&mut values);
        Ok(values)
    }
}

impl Iterates for Share<dyn Iterates> {
    fn image(&mut self, points: &Points) -> Result<Array2<f64>> {
        let mut image = self.local.image(points)?;
        self.world.meet(0, None)?;
        self.world.sum(&mut image);
        Ok(image)
    }

    fn update(&mut self, batch: &Batch, rule: Rule) -> Result<()> {
        let (slots, rows) = self.world.locate(&batch.rows);
        let noise = slots.iter().map(|&slot| batch.noise[slot as usize]).collect();
        self.local.update(
            &Batch { rows, points: batch.points.select(&slots), noise, offsets: select_rows(&batch.offsets, &slots) },
            rule,
        )
    }

    /// Each gradient needs the whole of the step before it, so these sums cannot overlap with the work.
    fn steps(&mut self, batches: Vec<Batch>, rule: Rule) -> Result<()> {
        self.world.meet(0, None)?;
        let mut outcome = Ok(());
        for mut batch in batches {
            let mut image = Array2::zeros(batch.offsets.dim());
            outcome = outcome.and_then(|()| self.local.image(&batch.points).map(|local_image| image = local_image));
            self.world.sum(&mut image);
            batch.offsets += &image;
            outcome = outcome.and_then(|()| self.update(&batch, rule));
        }
        outcome
    }

    fn read(&mut self, out: &mut ArrayRef2<f64>) -> Result<()> {
        self.read_all(out, |iterates, out| iterates.read(out))
    }
}
