//! A junction tree, as a list of products of two tables. Each gives a *message*, which one later product uses.
//!
//! A variable is summed out in the last product that has it. A plan holds no numbers, so its cost is known before any work.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::kernel::{Kernel, Pattern};
use super::network::{Factor, Network, Role};
use crate::tracer::finite::{Scope, Variable};

/// What a product costs beside its multiplications, in as many of them.
const COST_PER_STEP: u64 = 32;
/// A query is read from a message only if that is at most so many times as large.
const LARGEST_COVER: usize = 8;
/// A message that only the next step reads, and that has at most this many entries, takes one of two places at the start.
const TRANSIENT_ENTRIES: usize = 256;
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub enum Operand {
    /// One in each entry.
    One,
    Potential(u32),
    /// It comes second, and only one operand of a product is a function.
    Function(u32),
    /// That of the step with this number.
    Message(u32),
}

pub struct Step {
    pub operands: [Operand; 2],
    kernel: u32,
    /// Where its message starts.
    pub start: u32,
    /// The last of the readings of its message.
    reading: u32,
    /// Whether a reading, or a potential that varies, lies at it or beneath it.
    pub is_wanted: bool,
}

/// A query, which is a marginal of some message.
struct Reading {
    query: u32,
    kernel: u32,
    earlier: u32,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    readings: Vec<Reading>,
    kernels: IndexMap<Pattern, Kernel, FxBuildHasher>,
    /// The steps whose messages have no variables left. Their product is the evidence.
    pub roots: Vec<u32>,
    /// The number of entries of all the messages and of the largest, and the multiplications of the upward pass.
    pub entries: usize,
    pub largest: usize,
    pub cost: u64,
}

/// The most that a plan may have of each of those.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub entries: usize,
    pub largest: usize,
    pub cost: u64,
}

/// A table that has yet to go into a product.
struct Pending {
    scope: Scope,
    operand: Operand,
}

/// One side of a product, with its variables.
type Side<'s> = (&'s [Variable], Operand);

const UNIT: Side = (&[], Operand::One);

struct Builder<'n> {
    network: &'n Network,
    sizes: &'n [u32],
    bounds: Bounds,
    /// For each variable, how many pending tables and unread queries have it.
    uses: Vec<u32>,
    /// Those of the product in hand. Its variables are from the last.
    pattern: Pattern,
    kept: Vec<Variable>,
    /// The kernels that were wanted last. The steps of a chain take turns with a few.
    recent: [usize; 3],
    plan: Plan,
}

impl Step {
    /// Those of its function, if it has one.
    #[inline]
    pub fn picks<'f>(&self, functions: &'f [Box<[u32]>]) -> &'f [u32] {
        if let Operand::Function(function) = self.operands[1] { &functions[function as usize] } else { &[] }
    }

    /// The potential of each operand that is one.
    pub fn potentials(&self) -> impl Iterator<Item = u32> {
        let potential = |operand| if let Operand::Potential(potential) = operand { Some(potential) } else { None };
        self.operands.into_iter().filter_map(potential)
    }
}

impl Plan {
    #[inline]
    pub fn kernel(&self, step: &Step) -> &Kernel {
        &self.kernels[step.kernel as usize]
    }

    /// The queries that are read from the message of `step`, each with the kernel that sums down to it.
    #[inline]
    pub fn readings(&self, step: &Step) -> impl Iterator<Item = (u32, &Kernel)> {
        let first = self.readings.get(step.reading as usize);
        let all = std::iter::successors(first, |reading| self.readings.get(reading.earlier as usize));
        all.map(|reading| (reading.query, &self.kernels[reading.kernel as usize]))
    }

    /// Takes the `factors` as the run met them: the forward algorithm, on each part that is independent so far.
    ///
    /// A message that a query is read from then holds just the evidence before it.
    pub fn in_program_order(network: &Network, sizes: &[u32], factors: &[&Factor], bounds: Bounds) -> Option<Plan> {
        let mut builder = Builder::new(network, sizes, factors, bounds);
        // A part with no variables is free.
        let (mut parts, mut free) = (Vec::<Pending>::new(), Vec::new());
        let mut part_of = vec![NONE; sizes.len()];
        let mut touched = Vec::new();
        for factor in factors {
            touched.clear();
            for part in factor.scope.iter().map(|&variable| part_of[variable as usize]) {
                touched.extend((part != NONE && !touched.contains(&(part as usize))).then_some(part as usize));
            }
            if touched.len() > 1 {
                touched.sort_unstable_by_key(|&part| builder.size(&parts[part].scope));
                let tables = touched.iter().map(|&part| std::mem::replace(&mut parts[part], Pending::unit()));
                parts[touched[0]] = builder.fold(tables)?;
                free.extend(touched.drain(1..));
            }
            let part = touched.first().copied().or_else(|| free.pop()).unwrap_or(parts.len());
            if part == parts.len() {
                parts.push(Pending::unit());
            }
            let table = &mut parts[part];
            if touched.is_empty() {
                *table = Pending::of(factor)?;
            } else if let Some(operand) = Operand::of(factor) {
                builder.multiply(table, (&factor.scope, operand))?;
            }
            if let Role::Query(query) = factor.role {
                builder.make_message(table)?;
                builder.read(table, query, &factor.scope)?;
            }
            table.scope.iter().for_each(|&variable| part_of[variable as usize] = part as u32);
            free.extend(table.scope.is_empty().then_some(part));
        }
        for table in parts.iter_mut().filter(|table| !table.scope.is_empty()) {
            builder.sum_out(table)?;
        }
        Some(builder.plan)
    }

    /// Bucket elimination (Dechter 1999), for an `order` of all the variables of `factors`.
    pub fn in_order(
        network: &Network,
        sizes: &[u32],
        factors: &[&Factor],
        order: &[Variable],
        bounds: Bounds,
    ) -> Option<Plan> {
        let mut builder = Builder::new(network, sizes, factors, bounds);
        let mut places = vec![0; sizes.len()];
        order.iter().zip(0..).for_each(|(&variable, place)| places[variable as usize] = place);
        let bucket_of = |scope: &Scope| scope.iter().map(|&variable| places[variable as usize]).min();
        let mut buckets = Vec::from_iter(order.iter().map(|_| (Vec::new(), Vec::new())));
        for &factor in factors {
            let (tables, queries) = &mut buckets[bucket_of(&factor.scope)?];
            tables.extend(Pending::of(factor));
            if let Role::Query(query) = factor.role {
                queries.push((query, &factor.scope));
            }
        }
        for (place, variable) in order.iter().enumerate() {
            let (mut tables, queries) = std::mem::take(&mut buckets[place]);
            for (query, scope) in queries {
                builder.read_among(&mut tables, query, scope)?;
            }
            if tables.is_empty() {
                continue;
            }
            tables.sort_by_key(|table| builder.size(&table.scope));
            let mut table = builder.fold(tables.into_iter())?;
            if table.scope.contains(variable) {
                builder.sum_out(&mut table)?;
            }
            bucket_of(&table.scope).into_iter().zip([table]).for_each(|(next, table)| buckets[next].0.push(table));
        }
        Some(builder.plan)
    }

    /// Frees the place of the last message, unless a query reads it.
    #[inline]
    fn make_last_transient(&mut self) {
        let place = self.steps.len() % 2 * TRANSIENT_ENTRIES;
        let is_small =
            |step: &&mut Step| step.reading == NONE && self.entries - step.start as usize <= TRANSIENT_ENTRIES;
        if let Some(step) = self.steps.last_mut().filter(is_small) {
            self.entries = std::mem::replace(&mut step.start, place as u32) as usize;
        }
    }

    pub fn bytes(&self) -> usize {
        self.entries * size_of::<f64>() + size_of_val(&self.steps[..]) + size_of_val(&self.readings[..])
    }
}

impl Operand {
    #[inline]
    fn of(factor: &Factor) -> Option<Operand> {
        match factor.role {
            Role::Draw(potential) | Role::Weight(potential) => Some(Operand::Potential(potential)),
            Role::Function(function) => Some(Operand::Function(function)),
            Role::Query(_) => None,
        }
    }
}

impl Pending {
    fn unit() -> Pending {
        Pending { scope: Scope::new(), operand: Operand::One }
    }

    #[inline]
    fn of(factor: &Factor) -> Option<Pending> {
        Some(Pending { scope: Scope::from_slice(&factor.scope), operand: Operand::of(factor)? })
    }

    #[inline]
    fn side(&self) -> Side<'_> {
        (&self.scope, self.operand)
    }
}

impl<'n> Builder<'n> {
    fn new(network: &'n Network, sizes: &'n [u32], factors: &[&Factor], bounds: Bounds) -> Builder<'n> {
        let mut uses = vec![0; sizes.len()];
        factors.iter().flat_map(|factor| &factor.scope).for_each(|&variable| uses[variable as usize] += 1);
        let steps = Vec::with_capacity(factors.len());
        Builder {
            network,
            sizes,
            bounds,
            uses,
            pattern: Pattern::default(),
            kept: Vec::new(),
            recent: [0; 3],
            plan: Plan { steps, entries: 2 * TRANSIENT_ENTRIES, ..Plan::default() },
        }
    }

    #[inline]
    fn size(&self, scope: &[Variable]) -> usize {
        scope.iter().fold(1, |size, &variable| size.saturating_mul(self.sizes[variable as usize] as usize))
    }

    #[inline]
    fn fold(&mut self, mut tables: impl Iterator<Item = Pending>) -> Option<Pending> {
        let mut product = tables.next()?;
        tables.try_for_each(|table| self.multiply(&mut product, table.side()))?;
        Some(product)
    }

    /// Makes `table` a message, which a query can be read from.
    #[inline]
    fn make_message(&mut self, table: &mut Pending) -> Option<()> {
        if let Operand::Message(_) = table.operand { Some(()) } else { self.sum_out(table) }
    }

    /// Sums out the variables of `table` that nothing else has.
    fn sum_out(&mut self, table: &mut Pending) -> Option<()> {
        self.add_step([UNIT, table.side()]).map(|()| self.take_message(table))
    }

    /// Replaces `table` by its product with `other`.
    #[inline]
    fn multiply(&mut self, table: &mut Pending, other: Side) -> Option<()> {
        if let (Operand::Function(_), Operand::Function(_)) = (table.operand, other.1) {
            self.sum_out(table)?;
        }
        let is_function = matches!(table.operand, Operand::Function(_));
        self.add_step(if is_function { [other, table.side()] } else { [table.side(), other] })?;
        self.take_message(table);
        Some(())
    }

    /// Makes `table` the message of the last step.
    #[inline(always)]
    fn take_message(&mut self, table: &mut Pending) {
        table.operand = Operand::Message(self.plan.steps.len() as u32 - 1);
        table.scope.clear();
        self.kept.iter().rev().for_each(|&variable| table.scope.push(variable));
    }

    /// Adds the step that multiplies two tables, unless that passes the bounds.
    #[inline(always)]
    fn add_step(&mut self, [first, second]: [Side; 2]) -> Option<()> {
        let (mut left, operands) = ([first.0, second.0], [first.1, second.1]);
        let are_held = operands.map(|operand| !matches!(operand, Operand::One));
        let determined = second.0.last().filter(|_| matches!(second.1, Operand::Function(_)));
        self.kept.clear();
        self.pattern.clear();
        while let Some(&variable) = left[0].last().max(left[1].last()) {
            let uses = &mut self.uses[variable as usize];
            let has = [left[0].last() == Some(&variable), left[1].last() == Some(&variable)];
            for (scope, _) in left.iter_mut().zip(has).filter(|pair| pair.1) {
                *scope = &scope[..scope.len() - 1];
                *uses -= 1;
            }
            let is_kept = *uses > 0;
            if is_kept {
                *uses += 1;
                self.kept.push(variable);
            }
            let is_determined = determined == Some(&variable);
            let moves = [has[0] && are_held[0], has[1] && are_held[1] && !is_determined, is_kept];
            self.pattern.push(self.sizes[variable as usize], moves, is_determined)?;
        }

        let are_wanted = operands.map(|operand| match operand {
            Operand::Message(step) => self.plan.steps[step as usize].is_wanted,
            Operand::Potential(potential) => self.network.potentials.varies(potential),
            Operand::One | Operand::Function(_) => false,
        });
        let (number, kernel) = (self.plan.steps.len() as u32, self.kernel()?);
        let (length, reduces) =
            (self.plan.kernels[kernel as usize].length, self.plan.kernels[kernel as usize].reduces());
        let plan = &mut self.plan;
        for (side, operand) in operands.into_iter().enumerate() {
            // Downward, a message is read for its sibling's adjoint, and to draw the variables that are summed out.
            if matches!(operand, Operand::Message(step) if step + 1 == number)
                && !are_wanted[1 - side]
                && !(are_wanted[side] && reduces)
            {
                plan.make_last_transient();
            }
        }
        let (start, is_wanted) = (plan.entries as u32, are_wanted != [false; 2]);
        plan.steps.push(Step { operands, kernel, start, reading: NONE, is_wanted });
        plan.roots.extend(self.kept.is_empty().then_some(number));
        plan.entries += length;
        plan.largest = plan.largest.max(length);
        let fits = plan.entries <= self.bounds.entries && plan.largest <= self.bounds.largest;
        fits.then_some(())
    }

    /// The number of the kernel of the pattern, whose cost it counts.
    #[inline]
    fn kernel(&mut self) -> Option<u32> {
        let kernels = &mut self.plan.kernels;
        let is_wanted = |&number: &usize| kernels.get_index(number).is_some_and(|known| *known.0 == self.pattern);
        let recent = self.recent.into_iter().find(is_wanted);
        let number = match recent.or_else(|| kernels.get_index_of(&self.pattern)) {
            Some(known) => known,
            None => kernels.insert_full(self.pattern.clone(), Kernel::new(&self.pattern)?).0,
        };
        if recent.is_none() {
            self.recent = [number, self.recent[0], self.recent[1]];
        }
        self.plan.cost += COST_PER_STEP + kernels[number].points.max(kernels[number].length) as u64;
        (self.plan.cost <= self.bounds.cost).then_some(number as u32)
    }

    /// Reads a query of the variables of `scope` from `message`, which has them all.
    fn read(&mut self, message: &Pending, query: u32, scope: &[Variable]) -> Option<()> {
        let Operand::Message(step) = message.operand else { return None };
        self.pattern.clear();
        for variable in message.scope.iter().rev() {
            self.pattern.push(self.sizes[*variable as usize], [true, true, scope.contains(variable)], false)?;
        }
        scope.iter().for_each(|&variable| self.uses[variable as usize] -= 1);
        let kernel = self.kernel()?;
        let step = &mut self.plan.steps[step as usize];
        step.is_wanted = true;
        let earlier = std::mem::replace(&mut step.reading, self.plan.readings.len() as u32);
        self.plan.readings.push(Reading { query, kernel, earlier });
        Some(())
    }

    /// Reads a query from a small message among `tables`, which it adds if there is none.
    fn read_among(&mut self, tables: &mut Vec<Pending>, query: u32, scope: &Scope) -> Option<()> {
        let largest = LARGEST_COVER.saturating_mul(self.size(scope));
        let covers = |table: &&Pending| {
            matches!(table.operand, Operand::Message(_))
                && scope.iter().all(|variable| table.scope.contains(variable))
                && self.size(&table.scope) <= largest
        };
        if let Some(table) = tables.iter().rev().take(LARGEST_COVER).find(covers) {
            return self.read(table, query, scope);
        }
        scope.iter().for_each(|&variable| self.uses[variable as usize] += 1);
        let mut ones = Pending { scope: scope.clone(), operand: Operand::One };
        self.sum_out(&mut ones)?;
        self.read(&ones, query, scope)?;
        tables.push(ones);
        Some(())
    }
}
