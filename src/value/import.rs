//! The one routine that copies values between regions, and each use of it: interning, evacuating and packing.

use rustc_hash::FxHashMap;

use super::collect::Collector;
use super::store::Digest;
use super::{Epoch, FLAT, Heap, Identity, Nursery, REGION, STORED, Store, Tag, Value, YOUNG};

/// Most copies are of a few spans, for which remembering each would cost more than it saves.
const SPANS_BEFORE_FORWARDING: usize = 48;

/// Where a copy goes.
trait Destination {
    /// Whether short sequences become plain lists, so that how one was built keeps no runs apart.
    const FLATTENS: bool = false;

    /// Whether all that is copied lies in one store, so that an offset names a span.
    const EVACUATES: bool = false;

    /// Whether `value` has a meaning there as it is.
    fn keeps(&self, value: Value) -> bool;

    /// A span there with these cells.
    fn place(&mut self, cells: &[Value]) -> Value;
}

/// Scratch space for copying. It walks on its own stack, so data may nest to any depth.
#[derive(Default)]
pub struct Importer {
    cells: Vec<Value>,
    open: Vec<Open>,
    forwarded: FxHashMap<Identity, Value>,
    unforwarded: usize,
    /// While a store is evacuated: by a span's old offset, one more than its new one.
    evacuated: Vec<u32>,
    /// That of the store to which it is evacuated.
    epoch: Epoch,
    collector: Collector,
}

/// A value whose cells, from `start` on in the scratch space, are copied as far as `next`.
struct Open {
    key: Identity,
    value: Value,
    start: usize,
    next: usize,
}

impl Importer {
    #[inline]
    fn begin(&mut self, unforwarded: usize) {
        if !self.forwarded.is_empty() {
            // Clearing costs the table's capacity, which one large copy may have left far too large.
            self.forwarded.clear();
            self.forwarded.shrink_to(1 << 9);
        }
        self.unforwarded = unforwarded;
    }

    #[inline(always)]
    fn import<D: Destination>(&mut self, heap: &Heap, to: &mut D, value: Value) -> Value {
        if stays(heap, to, value) { value } else { self.copy(heap, to, value) }
    }

    fn copy<D: Destination>(&mut self, heap: &Heap, to: &mut D, root: Value) -> Value {
        let mut finished = self.open(heap, to, root);
        while let Some(top) = self.open.last_mut() {
            if let Some(copy) = finished.take() {
                self.cells[top.next] = copy;
                top.next += 1;
            }
            if let Some(moving) = self.cells[top.next..].iter().position(|&cell| !stays(heap, to, cell)) {
                top.next += moving;
                let child = self.cells[top.next];
                finished = self.open(heap, to, child);
                continue;
            }
            let place = to.place(&self.cells[top.start..]);
            finished = Some(top.value.moved_to(place));
            self.cells.truncate(top.start);
            let key = top.key;
            self.open.pop();
            self.forward::<D>(key, place);
        }
        finished.unwrap_or(root)
    }

    #[inline(always)]
    fn forward<D: Destination>(&mut self, key: Identity, place: Value) {
        match self.unforwarded.checked_sub(1) {
            _ if D::EVACUATES => self.evacuated[key.value().offset()] = place.offset() as u32 + 1,
            Some(left) => self.unforwarded = left,
            None => _ = self.forwarded.insert(key, place),
        }
    }

    /// Starts to copy `value`. Gives the copy if it was made before, or if no part of it has to move first.
    #[inline(always)]
    fn open<D: Destination>(&mut self, heap: &Heap, to: &mut D, value: Value) -> Option<Value> {
        heap.check(value);
        let flattened = D::FLATTENS && is_short_view(heap, value);
        let key = if flattened { value.identity() } else { Identity(value.head & REGION, value.bits, value.epoch) };
        let shape = if flattened { Value::EMPTY_LIST } else { value };
        if D::EVACUATES
            && let Some(offset) = self.evacuated[value.offset()].checked_sub(1)
        {
            return Some(value.at_offset(offset as usize, self.epoch));
        }
        if !self.forwarded.is_empty()
            && let Some(&place) = self.forwarded.get(&key)
        {
            return Some(shape.moved_to(place));
        }
        let start = self.cells.len();
        if flattened && !value.is(Tag::List) {
            heap.for_each_run(value, |run| self.cells.extend(run.iter().copied()));
        } else {
            let cells = &heap.cells(value)[if flattened { value.extra() } else { 0 }..];
            if cells.iter().all(|&cell| stays(heap, to, cell)) {
                let place = to.place(cells);
                self.forward::<D>(key, place);
                return Some(shape.moved_to(place));
            }
            self.cells.extend_from_slice(cells);
        }
        self.open.push(Open { key, value: shape, start, next: start });
        None
    }

    /// Copies what is young in `value` to `outbox`, which another thread can [`Importer::deliver`].
    ///
    /// With `merging`, a part that the constants or the store already hold is not copied but found.
    #[inline(always)]
    pub fn post(&mut self, heap: &Heap, outbox: &mut Nursery, value: Value, merging: bool) -> Value {
        if !value.is_compound() {
            return value;
        }
        self.post_compound(heap, outbox, value, merging)
    }

    fn post_compound(&mut self, heap: &Heap, outbox: &mut Nursery, value: Value, merging: bool) -> Value {
        self.begin(SPANS_BEFORE_FORWARDING);
        if merging { self.import(heap, &mut Outbox { heap, outbox }, value) } else { self.import(heap, outbox, value) }
    }

    /// Moves a result of [`Importer::post`] to `store`. `outbox` is a heap whose nursery is the outbox.
    ///
    /// `store` may be a staging arena of the one that the post looked in, if `merging` is the same for both.
    #[inline]
    pub fn deliver(&mut self, outbox: &Heap, store: &mut Store, value: Value, merging: bool) -> Value {
        if !value.is_young() {
            return value;
        }
        self.begin(SPANS_BEFORE_FORWARDING);
        self.import(outbox, &mut Interning { store, merging }, value)
    }

    /// Collects a store: copies the values that `roots` offers from the store of `heap` to `fresh`.
    pub fn evacuate(&mut self, heap: &Heap, fresh: &mut Store, roots: impl FnOnce(&mut dyn FnMut(&mut Value))) {
        self.begin(0);
        self.epoch = fresh.epoch;
        self.evacuated = vec![0; heap.store.size()];
        roots(&mut |root| *root = self.import(heap, &mut Successor(fresh), *root));
        self.evacuated = Vec::new();
    }

    /// Collects the nursery above `floor`, keeping the values that `roots` offers. What lies below stays in place.
    pub fn collect(&mut self, heap: &mut Heap, floor: usize, roots: impl FnOnce(&mut dyn FnMut(&mut Value))) {
        self.collector.collect(heap, floor, roots);
    }
}

#[inline(always)]
fn stays<D: Destination>(heap: &Heap, to: &D, value: Value) -> bool {
    to.keeps(value) && !(D::FLATTENS && is_short_view(heap, value))
}

#[inline(always)]
fn is_short_view(heap: &Heap, value: Value) -> bool {
    (Tag::List as u8..=Tag::Cons as u8).contains(&value.tag_number())
        && !(value.is(Tag::List) && value.extra() == 0)
        && heap.length(value).is_some_and(|length| length <= FLAT)
}

impl Destination for Nursery {
    #[inline(always)]
    fn keeps(&self, value: Value) -> bool {
        !value.is_young()
    }

    #[inline]
    fn place(&mut self, cells: &[Value]) -> Value {
        self.alloc(Tag::Node, cells)
    }
}

struct Outbox<'a> {
    heap: &'a Heap<'a>,
    outbox: &'a mut Nursery,
}

impl Destination for Outbox<'_> {
    const FLATTENS: bool = true;

    #[inline(always)]
    fn keeps(&self, value: Value) -> bool {
        !value.is_young()
    }

    #[inline]
    fn place(&mut self, cells: &[Value]) -> Value {
        if cells.iter().any(|cell| cell.is_young()) {
            return self.outbox.alloc(Tag::Node, cells);
        }
        // The store holds nothing that the constants do, so the order of looking does not matter.
        let digest = Digest::of(cells);
        let constant = || (digest.marks & STORED == 0).then(|| self.heap.constants.find(cells, digest)).flatten();
        self.heap.store.find(cells, digest).or_else(constant).unwrap_or_else(|| self.outbox.alloc(Tag::Node, cells))
    }
}

struct Interning<'a> {
    store: &'a mut Store,
    merging: bool,
}

impl Destination for Interning<'_> {
    #[inline(always)]
    fn keeps(&self, value: Value) -> bool {
        !value.is_young()
    }

    #[inline]
    fn place(&mut self, cells: &[Value]) -> Value {
        self.store.has_copies |= !self.merging;
        if self.merging { self.store.intern(cells) } else { self.store.append(cells) }
    }
}

/// The constants, while data is added to them.
struct Loading<'a> {
    constants: &'a mut Store,
    interning: bool,
}

impl Destination for Loading<'_> {
    #[inline(always)]
    fn keeps(&self, value: Value) -> bool {
        !value.is_young()
    }

    #[inline]
    fn place(&mut self, cells: &[Value]) -> Value {
        if self.interning {
            return self.constants.intern(cells);
        }
        self.constants.find(cells, Digest::of(cells)).unwrap_or_else(|| {
            self.constants.has_copies = true;
            self.constants.append(cells)
        })
    }
}

/// The store that takes the place of another.
struct Successor<'a>(&'a mut Store);

impl Destination for Successor<'_> {
    const EVACUATES: bool = true;

    #[inline(always)]
    fn keeps(&self, value: Value) -> bool {
        value.is_constant()
    }

    #[inline]
    fn place(&mut self, cells: &[Value]) -> Value {
        self.0.intern(cells)
    }
}

/// A value packed with its parts, to go from one heap of a session to another. Identical values pack alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PackedValue {
    /// The cells, as if in a store, and then the value itself.
    pub(super) cells: Vec<Identity>,
}

impl PackedValue {
    /// The value that `build` allocates, which uses no constant. It is packed as it was built, so it is quick, and is no
    /// key to find an identical value by.
    pub fn of(build: impl FnOnce(&mut Heap) -> Value) -> PackedValue {
        let mut heap = Heap::over(Store::none(), Store::none());
        heap.young.cells.reserve(8);
        let value = build(&mut heap);
        heap.push(value);
        PackedValue {
            cells: heap.young.cells.into_iter().map(|cell| Identity::of_words(cell.head, cell.bits)).collect(),
        }
    }

    /// The number of cells.
    pub fn size(&self) -> usize {
        self.cells.len()
    }
}

struct Packing<'a> {
    store: Store,
    /// The constants, unless the packed value is to hold them too.
    constants: Option<&'a Store>,
    /// Whether identical values are to pack alike.
    is_canonical: bool,
}

impl Destination for Packing<'_> {
    const FLATTENS: bool = true;

    fn keeps(&self, value: Value) -> bool {
        !value.is_compound() || value.width() == 0 || self.constants.is_some() && value.is_constant()
    }

    fn place(&mut self, cells: &[Value]) -> Value {
        if !self.is_canonical {
            return self.store.append(cells);
        }
        let constant = self.constants.and_then(|constants| constants.find(cells, Digest::of(cells)));
        constant.unwrap_or_else(|| self.store.intern(cells))
    }
}

impl Heap<'_> {
    /// One cell of a result of [`Importer::post`].
    #[inline]
    pub fn posted_cell(&self, outbox: &Nursery, value: Value, index: usize) -> Value {
        if !value.is_young() {
            return self.cells(value)[index];
        }
        outbox.check(value);
        outbox.cells[value.offset() + index]
    }

    /// Packs `value`. Constants are not copied, so the cost is that of the rest.
    pub fn pack(&self, value: Value) -> PackedValue {
        self.pack_into(Packing { store: Store::for_runs(), constants: Some(self.constants), is_canonical: true }, value)
    }

    /// Packs `value` with its constants, so that the result does not depend on which of its parts are constant yet.
    pub fn pack_whole(&self, value: Value) -> PackedValue {
        self.pack_into(Packing { store: Store::for_runs(), constants: None, is_canonical: true }, value)
    }

    /// Packs `value` with no search for equal parts. That is quicker, but gives no key to find an identical value by.
    pub fn pack_as_it_is(&self, value: Value) -> PackedValue {
        self.pack_into(
            Packing { store: Store::for_runs(), constants: Some(self.constants), is_canonical: false },
            value,
        )
    }

    fn pack_into(&self, mut to: Packing, value: Value) -> PackedValue {
        let mut importer = Importer::default();
        importer.begin(SPANS_BEFORE_FORWARDING);
        let root = importer.import(self, &mut to, value);
        PackedValue {
            cells: to.store.cells.iter().chain([&root]).map(|cell| Identity::of_words(cell.head, cell.bits)).collect(),
        }
    }

    /// Copies the value in `packed` to the nursery.
    pub fn unpack(&mut self, packed: &PackedValue) -> Value {
        let start = self.top();
        let epoch = self.young.epochs.before(start + 1);
        self.young.cells.extend(packed.cells.iter().map(|cell| match cell.value() {
            cell if cell.is_constant() => cell,
            cell => Value { head: cell.head & !REGION | YOUNG, bits: cell.bits + start as u64, epoch },
        }));
        self.young.cells.pop().unwrap_or_default()
    }
}

impl Store {
    /// Makes the value that `build` allocates a constant. `self` must be the constants.
    pub fn constant<E>(&mut self, build: impl FnOnce(&mut Heap) -> Result<Value, E>) -> Result<Value, E> {
        let mut heap = Heap::over(self, Store::none());
        let value = build(&mut heap)?;
        let mut outbox = Nursery::default();
        let value = Importer::default().post(&heap, &mut outbox, value, true);
        drop(heap);
        Ok(self.take_posted(outbox, value))
    }

    /// Interns `value`, whose young parts are in `outbox` and whose others are in this store.
    pub fn take_posted(&mut self, outbox: Nursery, value: Value) -> Value {
        Importer::default().deliver(&Heap::new(Store::none(), Store::none(), outbox, usize::MAX), self, value, true)
    }

    /// As [`Store::constant`], for a `build` that works on a stack, and says how many values at its bottom it left alone.
    ///
    /// It must make no sequences but plain lists. Without `interning`, no later value will be found equal to the new ones at a glance.
    pub fn constants_on(
        &mut self,
        stack: &mut Vec<Value>,
        interning: bool,
        build: impl FnOnce(&mut Heap, &mut Vec<Value>) -> usize,
    ) {
        let mut heap = Heap::over(self, Store::none());
        let untouched = build(&mut heap, stack);
        let built = Heap::new(Store::none(), Store::none(), heap.into_nursery(), usize::MAX);
        let (mut importer, mut to) = (Importer::default(), Loading { constants: self, interning });
        for value in &mut stack[untouched..] {
            importer.begin(SPANS_BEFORE_FORWARDING);
            *value = importer.import(&built, &mut to, *value);
        }
    }
}
