//! An arena in which equal spans are one span.

use hashbrown::HashTable;

use super::{Epoch, REGION, STORED, TRAITS, Tag, Value, YOUNG};

/// An entry of the table, which is between half full and full.
const BYTES_PER_SPAN: usize = size_of::<Interned>() * 3 / 2;
/// The most that an empty staging arena keeps room for.
const MOST_SPARE_CELLS: usize = 1 << 21;
const SMALL_CELLS: usize = 1 << 10;
const LARGE_CELLS: usize = 1 << 14;

/// The constants of a session, by default, or the interned values of one inference.
#[derive(Clone, Default)]
pub struct Store {
    pub(super) cells: Vec<Value>,
    table: HashTable<Interned>,
    region: u64,
    pub(super) epoch: Epoch,
    /// For a staging arena, the cells and the spans of the store that it continues.
    before: (usize, usize),
    /// Whether any span has been added with no search for an equal one.
    pub(super) has_copies: bool,
}

#[derive(Clone, Copy)]
struct Interned {
    offset: u32,
    width: u32,
    hash: u32,
}

/// What one pass over some cells finds out about them.
#[derive(Clone, Copy)]
pub(super) struct Digest {
    hash: u32,
    /// The regions that the cells point at, and what they hold.
    pub(super) marks: u64,
}

impl Digest {
    #[inline]
    pub(super) fn of(cells: &[Value]) -> Digest {
        let (mut hash, mut marks) = (cells.len() as u64, 0);
        for cell in cells {
            marks |= cell.head;
            // The product does not wait for `hash`, so cells are mixed in parallel.
            let product = u128::from(cell.head ^ 0x243f_6a88_85a3_08d3) * u128::from(cell.bits ^ 0x1319_8a2e_0370_7344);
            hash = (hash.rotate_left(23) ^ product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        Digest { hash: (hash >> 32) as u32, marks: marks & (REGION | TRAITS) }
    }
}

/// A table takes its tag from the high bits of a hash, and its bucket from the low ones.
#[inline(always)]
pub fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Store {
    /// A store with nothing in it, for heaps that need none.
    pub fn none() -> &'static Store {
        static NONE: Store = Store {
            cells: Vec::new(),
            table: HashTable::new(),
            region: STORED,
            epoch: Epoch::FOR_EVER,
            before: (0, 0),
            has_copies: false,
        };
        &NONE
    }

    /// The store of a new inference.
    pub fn for_runs() -> Store {
        Store { region: STORED, epoch: Epoch::fresh(), ..Store::default() }
    }

    /// Empties the store, and keeps the memory for it to grow as large again.
    pub fn clear(&mut self) {
        let (cells, spans) = (self.cells.len(), self.table.len());
        self.epoch = Epoch::fresh();
        self.cells.clear();
        self.cells.shrink_to(2 * cells);
        self.table.clear();
        self.table.shrink_to(2 * spans, |entry| widen(entry.hash));
    }

    /// Makes this empty store a staging arena of `store`: it takes spans at the offsets that they will have there, so
    /// `store` can be read meanwhile. Its own cannot be, until [`Store::take_in`].
    #[inline]
    pub fn continue_from(&mut self, store: &Store) {
        debug_assert!(self.cells.is_empty(), "the last staging arena has been taken in");
        // Nothing points into an empty store, so it will take the epoch of its staging arena.
        self.epoch = if store.cells.is_empty() { Epoch::fresh() } else { store.epoch };
        (self.region, self.before) = (store.region, (store.cells.len(), store.table.len()));
    }

    /// Moves the spans of a staging arena of this store here.
    #[inline]
    pub fn take_in(&mut self, staging: &mut Store) {
        debug_assert_eq!(staging.before.0, self.size(), "a store does not grow while it has a staging arena");
        self.epoch = staging.epoch;
        let spans = staging.table.len();
        // Each doubling of a small list copies it to fresh pages, where a large one is moved with no copy.
        if (SMALL_CELLS..LARGE_CELLS).contains(&(self.cells.len() + staging.cells.len())) {
            self.cells.reserve(LARGE_CELLS - self.cells.len());
        }
        self.cells.append(&mut staging.cells);
        staging.cells.shrink_to(MOST_SPARE_CELLS);
        if spans == 0 {
            return;
        }
        let rehash = |entry: &Interned| widen(entry.hash);
        self.table.reserve(spans, rehash);
        staging.table.drain().for_each(|entry| _ = self.table.insert_unique(rehash(&entry), entry, rehash));
        // Emptying a table costs its size.
        if staging.table.capacity() > 64 * spans {
            staging.table = HashTable::new();
        }
    }

    /// The number of cells in use.
    pub fn size(&self) -> usize {
        self.before.0 + self.cells.len()
    }

    /// The number of spans that can be found again.
    pub fn spans(&self) -> usize {
        self.before.1 + self.table.len()
    }

    /// Makes room for `cells` more, if the system has it. A large store grows by an eighth, and does not double.
    pub fn try_reserve(&mut self, cells: usize) -> Option<()> {
        u32::try_from(self.size() + cells).ok()?;
        if self.cells.capacity() - self.cells.len() < 2 * cells {
            self.cells.try_reserve_exact(2 * cells + self.cells.len() / 8).ok()?;
        }
        Some(())
    }

    pub fn bytes(&self) -> usize {
        self.size() * Value::BYTES + self.spans() * BYTES_PER_SPAN
    }

    #[inline]
    pub(super) fn find(&self, cells: &[Value], digest: Digest) -> Option<Value> {
        let found = self.table.find(widen(digest.hash), |entry| {
            entry.hash == digest.hash
                && entry.width as usize == cells.len()
                && self.cells[entry.offset as usize - self.before.0..].iter().zip(cells).all(|(a, b)| a.same(*b))
        })?;
        Some(Value::span(
            Tag::Node,
            self.region | digest.marks & TRAITS,
            found.offset as usize,
            cells.len(),
            self.epoch,
        ))
    }

    #[inline]
    pub(super) fn intern(&mut self, cells: &[Value]) -> Value {
        let digest = Digest::of(cells);
        self.find(cells, digest).unwrap_or_else(|| {
            let entry = Interned { offset: self.size() as u32, width: cells.len() as u32, hash: digest.hash };
            self.table.insert_unique(widen(digest.hash), entry, |entry| widen(entry.hash));
            self.append(cells)
        })
    }

    /// Adds `cells` where no later value will find them. That is safe, and can only miss a merge.
    #[inline]
    pub(super) fn append(&mut self, cells: &[Value]) -> Value {
        debug_assert!(
            cells.iter().all(|cell| cell.head & (YOUNG | STORED & !self.region) == 0),
            "a value points only at its own region or an older one"
        );
        let offset = self.size();
        self.cells.extend_from_slice(cells);
        let traits = cells.iter().fold(0, |marks, cell| marks | cell.head) & TRAITS;
        Value::span(Tag::Node, self.region | traits, offset, cells.len(), self.epoch)
    }
}
