//! The collectors keep what their roots hold, and whatever they free is refused afterwards.

use proptest::prelude::*;

use super::{FLAT, Heap, Importer, Nursery, Store, Value};
use crate::datum::Datum;

/// One thing that a program does. A number picks one of the values made so far.
#[derive(Clone, Debug)]
enum Step {
    Integer(i64),
    Vector(Vec<usize>),
    List(Vec<usize>),
    /// Adds the second to the first so many times, if that is a vector. The newest one grows in place.
    Push(usize, usize, usize),
    Forget(usize),
    Pin,
    Collect,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pick = || 0..8_usize;
    let picks = || prop::collection::vec(pick(), 0..4);
    let step = prop_oneof![
        (0..3_i64).prop_map(Step::Integer),
        picks().prop_map(Step::Vector),
        picks().prop_map(Step::List),
        (0..2_usize, pick(), prop_oneof![4 => 1..3_usize, 1 => Just(FLAT + 1)])
            .prop_map(|(vector, item, times)| Step::Push(vector, item, times)),
        pick().prop_map(Step::Forget),
        Just(Step::Pin),
        Just(Step::Collect),
    ];
    prop::collection::vec(step, 0..40)
}

/// A value, with what it should be. That is built beside it, without the heap.
#[derive(Clone)]
struct Held {
    value: Value,
    expected: Datum,
    parts: usize,
}

impl Held {
    fn integer(number: i64) -> Held {
        Held { value: Value::int(number), expected: Datum::Int(number), parts: 1 }
    }
}

/// Takes the steps, and gives the values that are still held. Those that were pinned are never offered as roots.
fn perform(heap: &mut Heap, steps: &[Step]) -> Vec<Held> {
    let (mut importer, mut floor) = (Importer::default(), 0);
    let (mut held, mut pinned) = (vec![Held::integer(0)], Vec::new());
    for step in steps {
        let pick = |back: usize| &held[held.len() - 1 - back % held.len()];
        let made = match step {
            Step::Integer(number) => Held::integer(*number),
            Step::Vector(picks) | Step::List(picks) => {
                let values: Vec<_> = picks.iter().map(|&back| pick(back).value).collect();
                let items = picks.iter().map(|&back| pick(back).expected.clone()).collect();
                let parts = 1 + picks.iter().map(|&back| pick(back).parts).sum::<usize>();
                match step {
                    Step::Vector(_) => Held { value: heap.vector(&values), expected: Datum::Vector(items), parts },
                    _ => Held { value: heap.list(&values), expected: Datum::List(items), parts },
                }
            }
            &Step::Push(vector, item, times) => {
                let (vector, item) = (pick(vector), pick(item));
                let Datum::Vector(items) = &vector.expected else { continue };
                let items = items.iter().chain(std::iter::repeat_n(&item.expected, times)).cloned().collect();
                let value = (0..times).fold(vector.value, |so_far, _| heap.vector_push(so_far, item.value));
                Held { value, expected: Datum::Vector(items), parts: vector.parts + times * item.parts }
            }
            Step::Forget(back) => {
                if held.len() > 1 {
                    held.remove(held.len() - 1 - back % held.len());
                }
                continue;
            }
            Step::Pin => {
                floor = heap.top();
                pinned.extend_from_slice(&held);
                continue;
            }
            Step::Collect => {
                importer.collect(heap, floor, |relocate| held.iter_mut().for_each(|one| relocate(&mut one.value)));
                continue;
            }
        };
        // Shared parts would make the expected value exponentially large.
        if made.parts < 2000 {
            held.push(made);
        }
    }
    [held, pinned].concat()
}

fn assert_intact(heap: &Heap, held: &[Held]) {
    for one in held {
        assert_eq!(heap.export(one.value).unwrap().to_string(), one.expected.to_string());
    }
}

/// Moves a young value to `store`, as a population does.
fn stored(heap: &Heap, store: &mut Store, value: Value) -> Value {
    let (mut importer, mut outbox) = (Importer::default(), Nursery::default());
    let posted = importer.post(heap, &mut outbox, value, true);
    importer.deliver(&Heap::new(Store::none(), Store::none(), outbox, 0), store, posted, true)
}

fn collect_store(store: &mut Store, roots: &mut [Held]) {
    let mut staging = Store::default();
    staging.continue_from(Store::none());
    Importer::default().evacuate(&Heap::over(Store::none(), store), &mut staging, |relocate| {
        roots.iter_mut().for_each(|root| relocate(&mut root.value));
    });
    store.clear();
    store.take_in(&mut staging);
}

fn empty_heap() -> Heap<'static> {
    Heap::over(Store::none(), Store::none())
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_nursery_keeps_its_roots_and_what_is_pinned(steps in steps()) {
        let mut heap = empty_heap();
        let held = perform(&mut heap, &steps);
        assert_intact(&heap, &held);
    }

    #[test]
    fn a_nursery_keeps_each_reachable_span_once_and_nothing_else(steps in steps()) {
        let mut heap = empty_heap();
        let mut held = perform(&mut heap, &steps);
        // The spans that a vector has grown through end at different cells, so each is copied.
        let mut spans = std::collections::BTreeSet::new();
        let mut pending: Vec<_> = held.iter().map(|one| one.value).collect();
        while let Some(value) = pending.pop() {
            if value.is_young() && spans.insert((value.offset(), value.width())) {
                pending.extend(heap.cells(value));
            }
        }
        Importer::default().collect(&mut heap, 0, |relocate| held.iter_mut().for_each(|one| relocate(&mut one.value)));
        prop_assert_eq!(heap.top(), spans.iter().map(|span| span.1).sum::<usize>());
        assert_intact(&heap, &held);
    }

    #[test]
    fn a_store_keeps_its_roots_interned_and_nothing_else(steps in steps(), kept in 0..8_usize) {
        let (mut heap, mut store, mut only_kept) = (empty_heap(), Store::for_runs(), Store::for_runs());
        let mut held = perform(&mut heap, &steps);
        for one in held.iter().rev().take(kept) {
            stored(&heap, &mut only_kept, one.value);
        }
        for one in &mut held {
            one.value = stored(&heap, &mut store, one.value);
        }
        let mut roots = held.split_off(held.len().saturating_sub(kept));
        collect_store(&mut store, &mut roots);
        assert_intact(&Heap::over(Store::none(), &store), &roots);
        prop_assert_eq!(store.size(), only_kept.size());
        for one in &roots {
            for other in &roots {
                prop_assert_eq!(one.value.same(other.value), one.expected.to_string() == other.expected.to_string());
            }
        }
    }
}

/// In each of these the cells are used again for the very same contents, so only the epoch can tell.
#[cfg(debug_assertions)]
mod stale {
    use super::*;
    use crate::value::Tag;

    fn pair(heap: &mut Heap) -> Value {
        heap.alloc(Tag::Vector, &[Value::int(1), Value::int(2)])
    }

    #[test]
    #[should_panic(expected = "a stale value")]
    fn after_its_region() {
        let mut heap = empty_heap();
        let stale = heap.region(pair);
        pair(&mut heap);
        heap.cells(stale);
    }

    #[test]
    #[should_panic(expected = "a stale value")]
    fn that_grew_in_place_during_a_region() {
        let mut heap = empty_heap();
        let short = pair(&mut heap);
        let stale = heap.region(|heap| heap.vector_push(short, Value::NIL));
        heap.vector_push(short, Value::NIL);
        heap.cells(stale);
    }

    #[test]
    #[should_panic(expected = "a stale value")]
    fn as_the_key_of_a_table() {
        let mut heap = empty_heap();
        let seen = rustc_hash::FxHashSet::from_iter([heap.region(pair).identity()]);
        seen.contains(&pair(&mut heap).identity());
    }

    #[test]
    #[should_panic(expected = "a stale value")]
    fn after_a_collection_of_the_nursery() {
        let mut heap = empty_heap();
        let stale = pair(&mut heap);
        Importer::default().collect(&mut heap, 0, |relocate| relocate(&mut stale.clone()));
        heap.cells(stale);
    }

    #[test]
    #[should_panic(expected = "a stale value")]
    fn after_a_collection_of_the_store() {
        let (mut heap, mut store) = (empty_heap(), Store::for_runs());
        let young = pair(&mut heap);
        let stale = stored(&heap, &mut store, young);
        collect_store(&mut store, &mut [Held { value: stale, ..Held::integer(0) }]);
        Heap::over(Store::none(), &store).cells(stale);
    }

    #[test]
    #[should_panic(expected = "a stale value")]
    fn in_another_nursery() {
        let (mut one, mut other) = (empty_heap(), empty_heap());
        pair(&mut other);
        other.cells(pair(&mut one));
    }
}
