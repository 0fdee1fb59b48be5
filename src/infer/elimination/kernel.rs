//! The one operation of elimination: to multiply two tables, and sum some of their variables out.
//!
//! Nothing underflows. A table is kept as scaled weights while those lie close enough together that any product of two is
//! a normal double, and otherwise as logs.

use std::f64::consts::LN_2;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use multiversion::multiversion;
use smallvec::SmallVec;

use crate::math::{add_product, exp, exp_each_negative, greatest, ln, ln_each, max_product};

/// The least weight above zero in a table that is no logs, and its log. The greatest lies between the next two.
const LEAST: f64 = 1e-140;
const LEAST_LOG: f64 = -322.0;
const SCALES: [f64; 2] = [1e-20, 1e20];
/// A sum this large has lost nothing with the terms that were below [`LEAST`].
const SAFE_SUM: f64 = 1e-90;
/// An axis this long is worth a loop of its own. Shorter ones go by a list of offsets, of at most the next.
const LONG_AXIS: u32 = 8;
const LARGEST_BLOCK: usize = 128;

/// The places of a kernel's three tables.
pub const FIRST: usize = 0;
pub const SECOND: usize = 1;
pub const RESULT: usize = 2;

#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub numbers: &'a [f64],
    pub are_logs: bool,
}

/// How a table that has just been made is held.
#[derive(Clone, Copy)]
pub struct Scale {
    pub are_logs: bool,
    /// The log of what has been divided out. It is minus infinity if every weight is zero.
    pub log_factor: f64,
}

/// What is taken of the products over a variable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Max,
}

/// One or more adjacent variables, and how far a step along them moves in each table.
#[derive(Clone, Copy)]
struct Axis {
    size: u32,
    strides: [u32; 3],
}

/// The loops of a product.
#[derive(Default)]
struct Loops {
    /// The innermost comes first.
    axes: SmallVec<[Axis; 4]>,
    /// If the second table is a function, the variable that it determines. That needs no loop.
    determined: Option<Axis>,
}

/// What a kernel is known by: a word for each axis, with its size, a bit for each table that has it, and [`DETERMINED`].
#[derive(Clone, Default, Eq)]
pub struct Pattern(Vec<u64>);

const DETERMINED: u64 = 1 << 3;

pub struct Kernel {
    loops: Loops,
    pub points: usize,
    /// The number of entries of the result.
    pub length: usize,
    pub is_vector_times_matrix: bool,
    is_elementwise: bool,
    /// How many of the inner axes go by offsets, and those offsets.
    block: OnceLock<(usize, Vec<[u32; 3]>)>,
}

pub type Scratch = [Vec<f64>; 3];

impl Scale {
    const UNCHANGED: Scale = Scale { are_logs: false, log_factor: 0.0 };

    /// What weights have been divided by, which is a power of two.
    #[inline]
    pub fn factor(self) -> f64 {
        if self.log_factor == 0.0 { 1.0 } else { exp(self.log_factor) }
    }
}

impl Weights<'_> {
    pub const ONE: Weights<'static> = Weights { numbers: &[1.0], are_logs: false };

    #[inline]
    pub fn log(self, entry: usize) -> f64 {
        if self.are_logs { self.numbers[entry] } else { ln(self.numbers[entry]) }
    }

    pub fn is_possible(self, entry: usize) -> bool {
        self.numbers[entry] > if self.are_logs { f64::NEG_INFINITY } else { 0.0 }
    }

    /// The same as logs, or as weights of which the faintest are lost.
    fn converted<'b>(self, to_logs: bool, space: &'b mut Vec<f64>) -> &'b [f64]
    where
        Self: 'b,
    {
        if self.are_logs == to_logs {
            return self.numbers;
        }
        space.clear();
        if to_logs {
            space.extend_from_slice(self.numbers);
            ln_each(space);
        } else {
            space.extend(self.numbers.iter().map(|&log| if log < LEAST_LOG { f64::NEG_INFINITY } else { log }));
            exp_each_negative(space);
        }
        space
    }
}

/// A pattern is a word or two, which have just been written. Taken as a block of bytes, they would be slow to read.
impl Hash for Pattern {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|&word| hasher.write_u64(word));
    }
}

impl PartialEq for Pattern {
    #[inline(always)]
    fn eq(&self, other: &Pattern) -> bool {
        self.0.iter().eq(&other.0)
    }
}

impl Pattern {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds a variable outside the others, which `moves` in some of the tables, unless a table would be too large.
    #[inline(always)]
    pub fn push(&mut self, size: u32, moves: [bool; 3], is_determined: bool) -> Option<()> {
        let tables = u64::from(moves[FIRST]) | u64::from(moves[SECOND]) << SECOND | u64::from(moves[RESULT]) << RESULT;
        let kind = if is_determined { tables | DETERMINED } else { tables };
        match self.0.last_mut().filter(|inner| **inner as u32 == kind as u32) {
            Some(inner) => *inner = u64::from(((*inner >> 32) as u32).checked_mul(size)?) << 32 | kind,
            None => self.0.push(u64::from(size) << 32 | kind),
        }
        Some(())
    }
}

impl Kernel {
    /// None if a table would be too large.
    pub fn new(pattern: &Pattern) -> Option<Kernel> {
        let (mut loops, mut strides, mut points) = (Loops::default(), [1_u32; 3], 1_u32);
        for &word in &pattern.0 {
            let mut axis = Axis { size: (word >> 32) as u32, strides: [0; 3] };
            for table in (0..3).filter(|table| word >> table & 1 == 1) {
                axis.strides[table] = strides[table];
                strides[table] = strides[table].checked_mul(axis.size)?;
            }
            if word & DETERMINED == 0 {
                points = points.checked_mul(axis.size)?;
                loops.axes.push(axis);
            } else {
                loops.determined = Some(axis);
            }
        }
        let (points, length) = (points as usize, strides[RESULT] as usize);
        let (axes, is_plain) = (&loops.axes[..], loops.determined.is_none());
        let is_vector_times_matrix = is_plain
            && matches!(axes, [columns, rows] if columns.strides == [0, 1, 1] && rows.strides == [1, columns.size, 0]);
        let is_elementwise = is_plain && matches!(axes, [only] if only.strides == [1; 3]);
        Some(Kernel { loops, points, length, is_vector_times_matrix, is_elementwise, block: OnceLock::new() })
    }

    /// Whether an entry of the result may have several terms.
    pub fn reduces(&self) -> bool {
        self.points > self.length || self.loops.determined.is_some()
    }

    /// Fills the table at place `OUT` from those at `X` and `Y`. `picks` are those of the function, if there is one.
    #[inline(always)]
    pub fn multiply<const X: usize, const Y: usize, const OUT: usize>(
        &self,
        [x, y]: [Weights; 2],
        picks: &[u32],
        reduction: Reduction,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Scale {
        if x.are_logs || y.are_logs {
            return self.multiply_logs::<X, Y, OUT>([x, y], picks, reduction, out, scratch);
        }
        if self.is_elementwise {
            return multiply_each(x.numbers, y.numbers, out);
        }
        self.accumulate::<X, Y, OUT>(x.numbers, y.numbers, picks, reduction, out);
        normalise(out)
    }

    /// Tries weights first, since the faint terms that those lose seldom matter.
    fn multiply_logs<const X: usize, const Y: usize, const OUT: usize>(
        &self,
        [x, y]: [Weights; 2],
        picks: &[u32],
        reduction: Reduction,
        out: &mut [f64],
        scratch: &mut Scratch,
    ) -> Scale {
        let [x_space, y_space, sums] = scratch;
        let reduces = self.points > out.len() || self.loops.determined.is_some();
        if reduces {
            self.accumulate::<X, Y, OUT>(
                x.converted(false, x_space),
                y.converted(false, y_space),
                picks,
                reduction,
                out,
            );
            if out.iter().all(|&sum| sum >= SAFE_SUM) {
                return normalise(out);
            }
        }
        let (x, y) = (x.converted(true, x_space), y.converted(true, y_space));
        out.fill(f64::NEG_INFINITY);
        self.for_each(picks, |at| out[at[OUT]] = out[at[OUT]].max(x[at[X]] + y[at[Y]]));
        if reduces && reduction == Reduction::Sum {
            sums.clear();
            sums.resize(out.len(), 0.0);
            self.for_each(picks, |at| match x[at[X]] + y[at[Y]] - out[at[OUT]] {
                0.0 => sums[at[OUT]] += 1.0,
                gap if gap > -50.0 => sums[at[OUT]] += exp(gap),
                _ => {}
            });
            ln_each(sums);
            out.iter_mut().zip(&*sums).for_each(|(greatest, log_sum)| *greatest += log_sum);
        }
        normalise_logs(out)
    }

    #[inline]
    fn accumulate<const X: usize, const Y: usize, const OUT: usize>(
        &self,
        x: &[f64],
        y: &[f64],
        picks: &[u32],
        reduction: Reduction,
        out: &mut [f64],
    ) {
        out.fill(0.0);
        let (axes, is_plain) = (&self.loops.axes[..], self.loops.determined.is_none());
        match (axes, reduction) {
            _ if self.is_vector_times_matrix && OUT == RESULT => {
                if reduction == Reduction::Sum {
                    add_product(x, y, out)
                } else {
                    max_product(x, y, out)
                }
            }
            (_, Reduction::Max) => self.for_each(picks, |at| out[at[OUT]] = out[at[OUT]].max(x[at[X]] * y[at[Y]])),
            _ if !is_plain => self.for_each(picks, |at| out[at[OUT]] += x[at[X]] * y[at[Y]]),
            ([inner, ..], _) if inner.size >= LONG_AXIS => add_lines::<X, Y, OUT>(axes, x, y, out),
            _ => {
                let (inner, offsets) = self.block.get_or_init(|| self.inner_offsets());
                walk(&axes[*inner..], [0; 3], |start| {
                    let (x, y, out) = (&x[start[X]..], &y[start[Y]..], &mut out[start[OUT]..]);
                    for at in offsets {
                        out[at[OUT] as usize] += x[at[X] as usize] * y[at[Y] as usize];
                    }
                });
            }
        }
    }

    fn inner_offsets(&self) -> (usize, Vec<[u32; 3]>) {
        let mut points = 1;
        let is_inner = |axis: &&Axis| {
            points *= axis.size as usize;
            points <= LARGEST_BLOCK
        };
        let inner = self.loops.axes.iter().take_while(is_inner).count();
        let mut offsets = Vec::new();
        walk(&self.loops.axes[..inner], [0; 3], |at| offsets.push(at.map(|offset| offset as u32)));
        (inner, offsets)
    }

    /// Adds the adjoint of the second operand times `factor` to `slopes`, from the first operand and the adjoint of the
    /// result, if that is quick and cannot overflow. It says whether it has.
    #[inline]
    pub fn add_slopes(&self, [first, adjoint]: [&[f64]; 2], factor: f64, slopes: &mut [f64]) -> bool {
        let is_quick = (self.is_vector_times_matrix || self.is_elementwise) && factor < 1.0 / LEAST;
        if is_quick && self.is_elementwise {
            slopes.iter_mut().zip(first.iter().zip(adjoint)).for_each(|(slope, (x, y))| *slope += factor * x * y);
        } else if is_quick {
            add_outer_product(factor, first, adjoint, slopes);
        }
        is_quick
    }

    /// Visits the entries of the three tables at each point.
    #[inline(always)]
    fn for_each(&self, picks: &[u32], mut visit: impl FnMut([usize; 3])) {
        match self.loops.determined {
            None => walk(&self.loops.axes, [0; 3], visit),
            Some(axis) => walk(&self.loops.axes, [0; 3], |at| visit(determine(at, axis, picks))),
        }
    }

    /// Visits the entries of the two operands whose products go into one `entry` of the result.
    pub fn for_each_term(&self, entry: usize, picks: &[u32], mut visit: impl FnMut([usize; 2])) {
        let (mut start, mut summed) = ([0; 3], SmallVec::<[Axis; 4]>::new());
        for &axis in &self.loops.axes {
            match entry.checked_div(axis.strides[RESULT] as usize) {
                Some(steps) => start = moved(start, axis, steps % axis.size as usize),
                None => summed.push(axis),
            }
        }
        walk(&summed, start, |at| {
            let at = self.loops.determined.map_or(at, |axis| determine(at, axis, picks));
            if at[RESULT] == entry {
                visit([at[FIRST], at[SECOND]]);
            }
        });
    }

    /// The entry of the result that an `entry` of the first operand goes into, if that operand has every variable.
    #[inline]
    pub fn project(&self, entry: usize) -> usize {
        let steps = |axis: &Axis| entry / axis.strides[FIRST] as usize % axis.size as usize;
        self.loops.axes.iter().map(|axis| steps(axis) * axis.strides[RESULT] as usize).sum()
    }
}

#[inline(always)]
fn moved(at: [usize; 3], axis: Axis, steps: usize) -> [usize; 3] {
    std::array::from_fn(|table| at[table] + steps * axis.strides[table] as usize)
}

/// Moves to the outcome that the function gives. Its own weight there is the one entry of [`Weights::ONE`].
#[inline(always)]
fn determine(at: [usize; 3], axis: Axis, picks: &[u32]) -> [usize; 3] {
    let [first, _, result] = moved(at, axis, picks[at[SECOND]] as usize);
    [first, 0, result]
}

/// Visits each point of `axes`, from `start`.
#[inline(always)]
fn walk(axes: &[Axis], mut start: [usize; 3], mut visit: impl FnMut([usize; 3])) {
    let (inner, outer) = axes.split_first().unwrap_or((&Axis { size: 1, strides: [0; 3] }, &[]));
    let mut counts = [0; u32::BITS as usize];
    loop {
        for step in 0..inner.size as usize {
            visit(moved(start, *inner, step));
        }
        let mut place = 0;
        loop {
            let Some(&axis) = outer.get(place) else { return };
            counts[place] += 1;
            if counts[place] < axis.size {
                start = moved(start, axis, 1);
                break;
            }
            counts[place] = 0;
            start = std::array::from_fn(|table| start[table] - ((axis.size - 1) * axis.strides[table]) as usize);
            place += 1;
        }
    }
}

/// Adds the products a line at a time. Along the innermost axis, each table either runs on or stands still.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
fn add_lines<const X: usize, const Y: usize, const OUT: usize>(axes: &[Axis], x: &[f64], y: &[f64], out: &mut [f64]) {
    let (length, runs) = (axes[0].size as usize, axes[0].strides.map(|stride| stride != 0));
    // One function does both orders of the operands.
    let (x, y, [own, other]) = if runs[Y] { (x, y, [X, Y]) } else { (y, x, [Y, X]) };
    let outer = &axes[1..];
    match [runs[own], runs[other], runs[OUT]] {
        [true, _, true] => walk(
            outer,
            [0; 3],
            #[inline(always)]
            |at| {
                let pairs = x[at[own]..][..length].iter().zip(&y[at[other]..][..length]);
                out[at[OUT]..][..length].iter_mut().zip(pairs).for_each(|(sum, (x, y))| *sum += x * y);
            },
        ),
        [false, true, true] => walk(
            outer,
            [0; 3],
            #[inline(always)]
            |at| {
                let (x, line) = (x[at[own]], &y[at[other]..][..length]);
                out[at[OUT]..][..length].iter_mut().zip(line).for_each(|(sum, y)| *sum += x * y);
            },
        ),
        [true, _, false] => walk(
            outer,
            [0; 3],
            #[inline(always)]
            |at| out[at[OUT]] += dot(&x[at[own]..][..length], &y[at[other]..][..length]),
        ),
        _ => walk(axes, [0; 3], |at| out[at[OUT]] += x[at[own]] * y[at[other]]),
    }
}

/// Several running sums let it be vectorised, with the same bits on every machine.
#[inline(always)]
fn dot(x: &[f64], y: &[f64]) -> f64 {
    let ((x_blocks, x_rest), (y_blocks, y_rest)) = (x.as_chunks::<4>(), y.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (x, y) in x_blocks.iter().zip(y_blocks) {
        sums = std::array::from_fn(|at| sums[at] + x[at] * y[at]);
    }
    x_rest.iter().zip(y_rest).fold((sums[0] + sums[2]) + (sums[1] + sums[3]), |sum, (x, y)| sum + x * y)
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
fn add_outer_product(factor: f64, x: &[f64], y: &[f64], sums: &mut [f64]) {
    let mut start = 0;
    add_outer_strips::<8>(factor, [x, y], sums, &mut start);
    add_outer_strips::<4>(factor, [x, y], sums, &mut start);
    add_outer_strips::<2>(factor, [x, y], sums, &mut start);
    add_outer_strips::<1>(factor, [x, y], sums, &mut start);
}

/// Does as many columns from `start` on as fill strips of `N`, each of which is one vector.
#[inline(always)]
fn add_outer_strips<const N: usize>(factor: f64, [x, y]: [&[f64]; 2], sums: &mut [f64], start: &mut usize) {
    while let Some(&strip) = y[*start..].first_chunk::<N>() {
        for (row, x) in x.iter().enumerate() {
            let first = row * y.len() + *start;
            let (x, sums) = (factor * x, &mut sums[first..first + N]);
            for at in 0..N {
                sums[at] += x * strip[at];
            }
        }
        *start += N;
    }
}

/// Adds to `sums` the share that each entry has of the product of two tables. `products` is any space.
pub fn add_shares([x, y]: [Weights; 2], sums: &mut [f64], products: &mut Vec<f64>) {
    products.clear();
    if x.are_logs || y.are_logs {
        products.extend((0..sums.len()).map(|entry| x.log(entry) + y.log(entry)));
        let scale = greatest(products);
        products.iter_mut().for_each(|log| *log -= scale);
        exp_each_negative(products);
    } else {
        products.extend(x.numbers.iter().zip(y.numbers).map(|(x, y)| x * y));
    }
    let factor = 1.0 / products.iter().sum::<f64>();
    sums.iter_mut().zip(&*products).for_each(|(sum, product)| *sum += factor * product);
}

pub fn vector_times_matrix(vector: &[f64], matrix: &[f64], out: &mut [f64]) -> Scale {
    out.fill(0.0);
    add_product(vector, matrix, out);
    normalise(out)
}

/// Whether some weights can stay as they are, as they nearly always can.
#[inline(always)]
fn are_in_range(weights: impl Iterator<Item = f64>) -> bool {
    let (mut any_stray, mut any_large) = (0, 0);
    for weight in weights {
        any_stray |= u64::from((weight > 0.0) & (weight < LEAST) | (weight >= SCALES[1]));
        any_large |= u64::from(weight >= SCALES[0]);
    }
    any_stray == 0 && any_large != 0
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
fn multiply_each(x: &[f64], y: &[f64], out: &mut [f64]) -> Scale {
    let products = out.iter_mut().zip(x.iter().zip(y)).map(|(product, (x, y))| {
        *product = x * y;
        *product
    });
    if are_in_range(products) { Scale::UNCHANGED } else { rescale(out) }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
fn normalise(weights: &mut [f64]) -> Scale {
    if are_in_range(weights.iter().copied()) { Scale::UNCHANGED } else { rescale(weights) }
}

/// Scales weights by a power of two, which rounds nothing.
#[inline(always)]
fn rescale(weights: &mut [f64]) -> Scale {
    // The bits of weights have the order of the weights. Less one, those of zero come last.
    let least = weights.iter().fold(u64::MAX, |least, weight| least.min(weight.to_bits().wrapping_sub(1)));
    let (least, most) = (least.wrapping_add(1), weights.iter().fold(0, |most, weight| weight.to_bits().max(most)));
    if most == 0 {
        return Scale { are_logs: false, log_factor: f64::NEG_INFINITY };
    }
    let exponent = (most >> 52) as i64 - 1022;
    let factor = f64::from_bits(((1023 - exponent) as u64) << 52);
    weights.iter_mut().for_each(|weight| *weight *= factor);
    let are_logs = f64::from_bits(least) * factor < LEAST;
    if are_logs {
        ln_each(weights);
    }
    Scale { are_logs, log_factor: exponent as f64 * LN_2 }
}

/// Makes the greatest of some log weights zero, and then makes them weights if none is too faint.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn normalise_logs(logs: &mut [f64]) -> Scale {
    let log_factor = greatest(logs);
    let (shift, mut are_logs) = (log_factor.max(f64::MIN), false);
    for log in logs.iter_mut() {
        *log -= shift;
        are_logs |= (*log < LEAST_LOG) & (*log > f64::NEG_INFINITY);
    }
    if !are_logs {
        exp_each_negative(logs);
    }
    Scale { are_logs, log_factor }
}
