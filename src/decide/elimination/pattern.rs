//! The order in which nodes are eliminated, and the moves that eliminating them adds.

use std::ops::Range;

use crate::decide::rows::Rows;

/// So few nodes are eliminated in the order that they have.
const FEW_NODES: usize = 12;
/// The most places of a panel.
pub const PANEL: usize = 4;

/// The entries of the factors, whatever the weights. An entry joins two nodes, and stands for the moves both ways.
pub struct Pattern {
    /// The place of each node in the order.
    places: Vec<u32>,
    /// For each place, the later ones that it has entries with, in order.
    pub later: Rows<u32>,
    /// Neighbouring places with the same entries, which are updated together, one in each lane of a vector.
    pub panels: Vec<Range<u32>>,
    /// For each panel, the earlier places that it has entries with.
    pub earlier: Rows<Supernode>,
    /// Where each move belongs.
    pub slots: Vec<Slot>,
    /// The multiplications that an elimination takes.
    pub products: usize,
}

/// Neighbouring places that have the same entries from some later panel on, so that they update it as one dense block
/// (Ng and Peyton 1993).
#[derive(Clone, Default)]
pub struct Supernode {
    pub places: Range<u32>,
    /// The number of those entries, which are the last of each place.
    pub entries: u32,
}

#[derive(Clone, Copy)]
pub enum Slot {
    /// An entry, from its earlier place to its later one.
    Up(u32),
    Down(u32),
    /// A place that the move stays at.
    Loop(u32),
}

impl Pattern {
    /// For `size` nodes, and `moves` from one to another. None if there would be more than `most_entries`.
    pub fn of(size: usize, moves: &[[u32; 2]], most_entries: usize) -> Option<Pattern> {
        let places: Vec<u32> =
            if size <= FEW_NODES { (0..size as u32).collect() } else { minimum_degree(size, moves, most_entries)? };
        let placed = || moves.iter().map(|ends| ends.map(|node| places[node as usize]));
        let neighbours = Rows::grouped(size, || placed().map(|[from, to]| (from.min(to) as usize, from.max(to))));
        let later = filled(&neighbours);
        let entry = |low: u32, high: u32| {
            let low = low as usize;
            (later.span(low..low + 1).start + later[low].partition_point(|&other| other < high)) as u32
        };
        let slot = |[from, to]: [u32; 2]| match from.cmp(&to) {
            std::cmp::Ordering::Less => Slot::Up(entry(from, to)),
            std::cmp::Ordering::Greater => Slot::Down(entry(to, from)),
            std::cmp::Ordering::Equal => Slot::Loop(from),
        };
        let slots = placed().map(slot).collect();
        let products = later.each(0..size).map(|others| others.len() * others.len()).sum();
        let (panels, earlier) = panels_and_supernodes(&later);
        Some(Pattern { places, later, panels, earlier, slots, products })
    }

    pub fn size(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn place(&self, node: usize) -> usize {
        self.places[node] as usize
    }

    #[inline(always)]
    pub fn entries_of(&self, place: usize) -> Range<usize> {
        self.later.span(place..place + 1)
    }
}

/// The place of each node, by approximate minimum degree.
fn minimum_degree(size: usize, moves: &[[u32; 2]], most_entries: usize) -> Option<Vec<u32>> {
    // The crate takes a matrix to have its diagonal, and no entry twice.
    let ends = Rows::grouped(size, || moves.iter().map(|&[from, to]| (from as usize, to as usize)));
    let (mut columns, mut column) = (Rows::with_room_of(&ends), Vec::<usize>::new());
    for node in 0..size {
        column.extend(ends[node].iter().chain([&node]));
        column.sort_unstable();
        column.dedup();
        columns.push(column.drain(..));
    }
    let starts: Vec<usize> = (0..=size).map(|node| columns.span(0..node).end).collect();
    let (_, places, info) = amd::order(size, &starts, columns.items(), &amd::Control::default()).ok()?;
    (info.lnz <= most_entries).then(|| places.into_iter().map(|place| place as u32).collect())
}

/// Eliminating a place joins all its later `neighbours`, which the first of them then inherits.
fn filled(neighbours: &Rows<u32>) -> Rows<u32> {
    let mut later: Rows<u32> = Rows::default();
    // The places that each inherits from, as a linked list.
    let mut last_child = vec![None; neighbours.count()];
    let mut sibling = vec![None; neighbours.count()];
    let mut joined = Vec::new();
    for place in 0..neighbours.count() {
        for child in std::iter::successors(last_child[place], |&child: &usize| sibling[child]) {
            joined.extend_from_slice(&later[child][1..]);
        }
        joined.extend(neighbours[place].iter().filter(|&&other| other as usize != place));
        joined.sort();
        joined.dedup();
        if let Some(&parent) = joined.first() {
            sibling[place] = last_child[parent as usize].replace(place);
        }
        later.push(joined.drain(..));
    }
    later
}

fn panels_and_supernodes(later: &Rows<u32>) -> (Vec<Range<u32>>, Rows<Supernode>) {
    let continues = |&place: &u32, &next: &u32| {
        let (own, nexts) = (&later[place as usize], &later[next as usize]);
        own.first() == Some(&next) && own.len() == nexts.len() + 1
    };
    let places: Vec<u32> = (0..later.count() as u32).collect();
    let groups: Vec<&[u32]> = places.chunk_by(continues).collect();
    let range = |all: &[u32]| all[0]..all[0] + all.len() as u32;
    let panels: Vec<Range<u32>> = groups.iter().flat_map(|group| group.chunks(PANEL)).map(range).collect();
    let panel_of: Vec<u32> =
        panels.iter().zip(0..).flat_map(|(panel, number)| panel.clone().map(move |_| number)).collect();
    let mut updates = Vec::new();
    for group in groups.into_iter().map(range) {
        let mut others = &later[group.start as usize];
        while let Some(&first) = others.first() {
            let number = panel_of[first as usize] as usize;
            let places = group.start..group.end.min(panels[number].start);
            updates
                .extend((!places.is_empty()).then_some((number, Supernode { places, entries: others.len() as u32 })));
            others = &others[others.iter().take_while(|&&other| other < panels[number].end).count()..];
        }
    }
    let earlier = Rows::grouped(panels.len(), || updates.iter().cloned());
    (panels, earlier)
}
