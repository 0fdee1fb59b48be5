//! The loadings of Gaussian numbers on independent standard normal sources: a square root of their covariance.
//!
//! They change only by reflections of the sources and by scaling one down, so the covariance stays positive semidefinite.

use smallvec::SmallVec;

/// Rows are padded with zeros to a multiple of this, and summed in so many parts.
const LANES: usize = 4;
/// A square below this has lost digits to underflow, and counts as zero.
const LEAST_SQUARE: f64 = 1e-290;
/// A row depends on those before it once they leave less than this share of its length.
const ROUNDING: f64 = 1e-14;
/// So many rows at most are zeroed before they are needed.
const EAGER_ROWS: usize = 32;

/// The loadings of one number.
pub type Row = SmallVec<[f64; 32]>;

#[derive(Default)]
pub struct Loadings {
    entries: Vec<f64>,
    rows: usize,
    sources: usize,
    stride: usize,
}

#[inline(always)]
fn padded(length: usize) -> usize {
    length.next_multiple_of(LANES)
}

/// The dot product of two padded rows.
#[inline(always)]
fn product(a: &[f64], b: &[f64]) -> f64 {
    let mut parts = [0.0; LANES];
    for (a, b) in a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0) {
        parts = std::array::from_fn(|lane| parts[lane] + a[lane] * b[lane]);
    }
    (parts[0] + parts[2]) + (parts[1] + parts[3])
}

/// Adds a multiple of one padded row to another.
#[inline(always)]
fn add_multiple(sum: &mut [f64], factor: f64, row: &[f64]) {
    for (sum, row) in sum.as_chunks_mut::<LANES>().0.iter_mut().zip(row.as_chunks::<LANES>().0) {
        *sum = std::array::from_fn(|lane| sum[lane] + factor * row[lane]);
    }
}

/// Has the compiler unroll `work` for the commonest widths.
#[inline(always)]
fn by_width<T>(width: usize, work: impl FnOnce(usize) -> T) -> T {
    match width {
        4 => work(4),
        8 => work(8),
        12 => work(12),
        16 => work(16),
        20 => work(20),
        _ => work(width),
    }
}

/// Adds to `sum` the first rows of `entries`, each times its factor.
#[inline(always)]
fn add_rows(entries: &[f64], stride: usize, factors: &[f64], sum: &mut [f64]) {
    by_width(
        sum.len(),
        #[inline(always)]
        |width| {
            for (index, &factor) in factors.iter().enumerate() {
                if factor != 0.0 {
                    add_multiple(&mut sum[..width], factor, &entries[index * stride..][..width]);
                }
            }
        },
    );
}

/// Reflects the sources so that `direction` becomes one of them (Householder 1958), and gives that one.
///
/// The direction has this `length`, and is left with length 1. Each row's loading on it goes through `change`.
#[inline(always)]
fn reflect(
    rows: &mut [f64],
    stride: usize,
    direction: &mut [f64],
    length: f64,
    mut change: impl FnMut(usize, f64) -> f64,
) -> usize {
    let is_used = |lanes: &[f64; LANES]| *lanes != [0.0; LANES];
    let strips = direction.as_chunks::<LANES>().0;
    let start = strips.iter().position(is_used).unwrap_or(0) * LANES;
    let end = strips.iter().rposition(is_used).map_or(LANES, |last| (last + 1) * LANES);
    by_width(
        end - start,
        #[inline(always)]
        |width| {
            let direction = &mut direction[start..][..width];
            direction.iter_mut().for_each(|entry| *entry /= length);
            let (mut pivot, mut greatest) = (0, 0.0);
            for (source, entry) in direction.iter().enumerate() {
                if entry.abs() > greatest {
                    (pivot, greatest) = (source, entry.abs());
                }
            }
            let (sign, scale) = (direction[pivot].signum(), 1.0 / (1.0 + greatest));
            for (index, row) in rows.chunks_exact_mut(stride).enumerate() {
                let row = &mut row[start..][..width];
                let along = product(row, direction);
                add_multiple(row, -(along + sign * row[pivot]) * scale, direction);
                row[pivot] = change(index, along);
            }
            start + pivot
        },
    )
}

/// The standard deviation of the number that has this padded row.
#[inline(always)]
pub fn length(row: &[f64]) -> f64 {
    let square = product(row, row);
    if square < LEAST_SQUARE { 0.0 } else { square.sqrt() }
}

impl Clone for Loadings {
    fn clone(&self) -> Loadings {
        Loadings { entries: self.entries.clone(), ..*self }
    }

    fn clone_from(&mut self, other: &Loadings) {
        self.entries.clone_from(&other.entries);
        (self.rows, self.sources, self.stride) = (other.rows, other.sources, other.stride);
    }
}

impl Loadings {
    /// Drops every row, and has so many sources, with room for `spare` more.
    pub fn reset(&mut self, sources: usize, spare: usize) {
        self.entries.clear();
        (self.rows, self.sources, self.stride) = (0, sources, padded((sources + spare).max(1)));
        self.entries.resize(self.stride * self.stride.min(EAGER_ROWS), 0.0);
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn sources(&self) -> usize {
        self.sources
    }

    /// The length of a padded row.
    #[inline]
    pub fn width(&self) -> usize {
        padded(self.sources)
    }

    #[inline]
    pub fn row(&self, index: usize) -> &[f64] {
        &self.entries[index * self.stride..][..self.width()]
    }

    #[inline]
    pub fn row_mut(&mut self, index: usize) -> &mut [f64] {
        let width = self.width();
        &mut self.entries[index * self.stride..][..width]
    }

    /// Adds a row of zeros, and gives it.
    #[inline]
    pub fn push_row(&mut self) -> &mut [f64] {
        self.rows += 1;
        if self.rows * self.stride > self.entries.len() {
            self.entries.resize((self.rows + LANES) * self.stride, 0.0);
        }
        self.row_mut(self.rows - 1)
    }

    /// Adds sources that nothing depends on yet, and gives the first.
    #[inline]
    pub fn add_sources(&mut self, count: usize) -> usize {
        self.sources += count;
        if self.sources > self.stride {
            self.widen();
        }
        self.sources - count
    }

    #[cold]
    fn widen(&mut self) {
        let stride = padded(self.sources + self.sources / 2 + LANES);
        let mut entries = vec![0.0; self.rows * stride];
        for (new, old) in entries.chunks_mut(stride).zip(self.entries.chunks(self.stride.max(1))) {
            new[..old.len()].copy_from_slice(old);
        }
        (self.entries, self.stride) = (entries, stride);
    }

    /// Adds to `sum` the rows from `first` on, each times its factor.
    #[inline]
    pub fn add_rows(&self, first: usize, factors: &[f64], sum: &mut [f64]) {
        add_rows(&self.entries[first * self.stride..], self.stride, factors, sum);
    }

    /// Adds a row that is a sum of those from `first` on, each times its factor, and gives it.
    #[inline]
    pub fn push_sum(&mut self, first: usize, factors: &[f64]) -> &mut [f64] {
        self.push_row();
        let (stride, width) = (self.stride, self.width());
        let (earlier, last) = self.entries.split_at_mut((self.rows - 1) * stride);
        add_rows(&earlier[first * stride..], stride, factors, &mut last[..width]);
        &mut last[..width]
    }

    /// Takes in evidence on the number whose loadings are `row`, which has this `length`.
    ///
    /// Each of the `means` gains `shift` times its row's loading on that direction, which is then scaled by `shrinkage`.
    pub fn narrow(&mut self, (row, length): (&mut [f64], f64), means: &mut [f64], shift: f64, shrinkage: f64) {
        narrow(&mut self.entries[..self.rows * self.stride], self.stride, (row, length), means, [shift, shrinkage]);
    }

    /// Turns the sources so that the first `count` rows make a lower triangle with a positive diagonal, and gives its rank.
    ///
    /// That triangle depends on their covariance alone. The sources after it are independent of those rows.
    pub fn triangulate(&mut self, count: usize) -> usize {
        let width = self.width();
        triangulate(&mut self.entries[..self.rows * self.stride], self.stride, width, count)
    }
}

#[multiversion::multiversion(targets("x86_64+avx2+fma"))]
fn narrow(rows: &mut [f64], stride: usize, direction: (&mut [f64], f64), means: &mut [f64], changes: [f64; 2]) {
    let [shift, shrinkage] = changes;
    reflect(
        rows,
        stride,
        direction.0,
        direction.1,
        #[inline(always)]
        |index, loading| {
            means[index] += loading * shift;
            loading * shrinkage
        },
    );
}

#[multiversion::multiversion(targets("x86_64+avx2+fma"))]
fn triangulate(entries: &mut [f64], stride: usize, width: usize, count: usize) -> usize {
    let mut known = Row::new();
    let mut rank = 0;
    for index in 0..count {
        let (row, later) = entries[index * stride..].split_at_mut(stride);
        let row = &mut row[..width];
        let whole = length(row);
        known.clear();
        known.extend_from_slice(&row[..rank]);
        row[..rank].fill(0.0);
        let left = length(row);
        if left > ROUNDING * whole {
            let pivot = reflect(later, stride, row, left, |_, loading| loading);
            if pivot != rank {
                later.chunks_exact_mut(stride).for_each(|row| row.swap(pivot, rank));
            }
            known.push(left);
            rank += 1;
        }
        row[..rank].copy_from_slice(&known);
        row[rank..].fill(0.0);
    }
    rank
}
