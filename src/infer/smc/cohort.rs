//! What a run of a particle filter stands for: particles that are copies of each other, or that differ only in doubles.

use super::block::{BLOCK_ROWS, Block};
use super::propagate::Scratch;
use crate::answer::Ancestry;
use crate::infer::population::{Diagnostics, FamilyWeights, Members, Next, Rows, Run};
use crate::infer::weights::LogSum;
use crate::math::{exp_each, ln};
use crate::value::Heap;

#[derive(Clone, Default)]
pub struct Cohort {
    /// The number of particles. Without a block, they are alike and share the weight equally.
    pub count: u32,
    /// Once they have made a continuous draw, the names of the particles that they descend from.
    pub ancestor: Option<Ancestry>,
    /// In conditional SMC, if one of them is the retained particle.
    pub retained: Option<Retained>,
    pub block: Option<Box<Block>>,
}

#[derive(Clone, Copy)]
pub struct Retained {
    /// Its place in the block, if there is one.
    pub row: u32,
    /// How many of its draws it has made again.
    pub drawn: u32,
}

impl Cohort {
    pub fn of(count: u32) -> Cohort {
        Cohort { count, ..Cohort::default() }
    }

    /// So many of its particles, which have no block, with the retained one if it is `among` them.
    #[inline]
    pub fn part(&self, count: u32, among: bool) -> Cohort {
        Cohort { count, ancestor: self.ancestor, retained: self.retained.filter(|_| among), block: None }
    }

    pub fn ancestries_mut(&mut self) -> &mut [Ancestry] {
        self.block.as_mut().map_or(self.ancestor.as_mut_slice(), |block| &mut block.ancestors)
    }

    /// Adds its `log_weight` to the families of its particles.
    pub fn weigh_families(&self, log_weight: f64, families: &mut FamilyWeights) {
        if let Some(Block { rows, ancestors, .. }) = self.block.as_deref() {
            let mut shares = Vec::from_iter(rows.log_weights.iter().map(|own| own - rows.log_total));
            exp_each(&mut shares);
            families.add(log_weight, ancestors.iter().copied().zip(shares));
        } else if let Some(ancestry) = self.ancestor {
            families.add(log_weight, [(ancestry, 1.0)].into_iter());
        }
    }
}

impl Members for Cohort {
    type Scratch = Scratch;

    const SHARES_EDGES: bool = false;

    #[inline]
    fn cost(&self) -> usize {
        let count = self.count as usize;
        if self.block.is_some() { 1 + count / 16 } else { (count / 4).clamp(1, 64) }
    }

    #[inline]
    fn ess(&self) -> f64 {
        self.block.as_ref().map_or(f64::from(self.count), |block| block.ess)
    }

    #[inline]
    fn is_unique(&self) -> bool {
        self.ancestor.is_some() && self.block.is_none()
    }

    #[inline]
    fn ancestries(&self) -> &[Ancestry] {
        self.block.as_ref().map_or(self.ancestor.as_slice(), |block| &block.ancestors)
    }

    #[inline]
    fn rows(&self) -> Option<&Rows> {
        self.block.as_ref().map(|block| &block.rows)
    }

    #[inline]
    fn rows_mut(&mut self) -> Option<&mut Rows> {
        self.block.as_mut().map(|block| &mut block.rows)
    }

    fn bytes(&self) -> usize {
        self.block.as_ref().map_or(0, |block| 8 * BLOCK_ROWS.min(2 * block.len()) * (2 + block.columns.len()))
    }

    fn first_alone(&self, heap: &mut Heap, run: &Run<Cohort>) -> Run<()> {
        let mut alone = |value| self.block.as_ref().map_or(value, |block| block.in_row(heap, value, 0));
        let next = if let Next::Draw(dist) = run.next { Next::Draw(alone(dist)) } else { Next::Resume };
        Run { frozen: alone(run.frozen), next, ..run.with((), 0.0) }
    }

    #[inline]
    fn has_room_for(&self, other: &Cohort) -> bool {
        match (&self.block, &other.block) {
            (Some(own), Some(other)) => own.len() + other.len() <= BLOCK_ROWS && own.has_types_of(other),
            (own, other) => own.is_none() && other.is_none(),
        }
    }

    #[inline]
    fn merge(run: &mut Run<Cohort>, total: LogSum, other: Run<Cohort>) {
        let (own, added) = (&mut run.members, other.members);
        own.retained =
            own.retained.or(added.retained.map(|retained| Retained { row: own.count + retained.row, ..retained }));
        own.count += added.count;
        if let (Some(block), Some(more)) = (&mut own.block, added.block) {
            block.append([run.node, other.node], [total.log(), other.log_weight], *more);
        }
    }

    fn note_end(&self, log_weight: f64, diagnostics: &mut Diagnostics) {
        let particles = diagnostics.particles.get_or_insert_default();
        particles.ended += u64::from(self.count);
        particles.squares.add(2.0 * log_weight - ln(self.ess()));
        let families = self.ancestries().chunk_by(|a, b| a.first() == b.first());
        particles.ancestors.extend(families.map(|family| family[0].first()));
        if particles.genealogy.has_begun() {
            self.weigh_families(log_weight, &mut particles.genealogy.ended);
        }
    }
}
