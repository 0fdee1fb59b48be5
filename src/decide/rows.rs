//! A list of lists in two flat arrays.

use std::ops::{Index, Range};

/// Rows of any lengths, built one after another.
#[derive(Clone, Debug)]
pub struct Rows<T> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T> Default for Rows<T> {
    fn default() -> Rows<T> {
        Rows { starts: vec![0], items: Vec::new() }
    }
}

impl<T> Rows<T> {
    /// No rows yet, but room for the items of `other`.
    pub fn with_room_of(other: &Rows<T>) -> Rows<T> {
        Rows { items: Vec::with_capacity(other.items.len()), ..Rows::default() }
    }

    /// The number of closed rows.
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn clear(&mut self) {
        self.starts.truncate(1);
        self.items.clear();
    }

    /// Adds `item` to the open row.
    #[inline]
    pub fn add(&mut self, item: T) {
        self.items.push(item);
    }

    /// Closes the open row, and gives its number.
    #[inline]
    pub fn close(&mut self) -> usize {
        self.starts.push(self.items.len() as u32);
        self.count() - 1
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = T>) -> usize {
        self.items.extend(row);
        self.close()
    }

    /// Where the items of `rows` lie among [`Rows::items`].
    #[inline(always)]
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        self.starts[rows.start] as usize..self.starts[rows.end] as usize
    }

    /// Where the items of each of `rows` end.
    #[inline(always)]
    pub fn ends(&self, rows: Range<usize>) -> impl Iterator<Item = usize> {
        self.starts[rows.start + 1..rows.end + 1].iter().map(|&end| end as usize)
    }

    #[inline(always)]
    pub fn items(&self) -> &[T] {
        &self.items
    }

    #[inline(always)]
    pub fn each(&self, rows: Range<usize>) -> impl Iterator<Item = &[T]> {
        self.starts[rows.start..=rows.end].windows(2).map(|ends| &self.items[ends[0] as usize..ends[1] as usize])
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.starts.as_slice()) + size_of_val(self.items.as_slice())
    }
}

impl<T: Clone + Default> Rows<T> {
    /// So many rows, of the items that `pairs` gives with the number of a row. It is called twice.
    pub fn grouped<I: Iterator<Item = (usize, T)>>(count: usize, pairs: impl Fn() -> I) -> Rows<T> {
        let mut starts = vec![0_u32; count + 2];
        pairs().for_each(|(row, _)| starts[row + 2] += 1);
        (2..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
        let mut items = vec![T::default(); starts[count + 1] as usize];
        // Each row's start, one place on, moves to its end.
        pairs().for_each(|(row, item)| {
            items[starts[row + 1] as usize] = item;
            starts[row + 1] += 1;
        });
        starts.pop();
        Rows { starts, items }
    }
}

impl<T> Index<usize> for Rows<T> {
    type Output = [T];

    #[inline(always)]
    fn index(&self, row: usize) -> &[T] {
        &self.items[self.span(row..row + 1)]
    }
}
