//! The order in which nodes are eliminated, and the moves that eliminating them adds.

use crate::decide::rows::Rows;

/// For each move, the most entries and products that an elimination may take. A map takes far fewer, and the states of a
/// puzzle far more.
const MOST_ENTRIES: usize = 40;
const MOST_PRODUCTS: usize = 20_000;

/// The entries of the factors, whatever the weights. An entry joins two nodes, and stands for the moves both ways.
pub struct Pattern {
    /// The place of each node in the order.
    places: Vec<u32>,
    /// For each place, the later ones that it has entries with, in order.
    pub later: Rows<u32>,
    /// For each place, the earlier ones that it has entries with, and the numbers of those entries.
    pub earlier: Vec<Vec<(u32, u32)>>,
    /// Where each move belongs.
    pub slots: Vec<Slot>,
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
    /// Orders `size` nodes by approximate minimum degree, and renames the ends of `moves` by their places. None if
    /// elimination would cost too much.
    pub fn of(size: usize, moves: &mut [[u32; 2]]) -> Option<Pattern> {
        let places = minimum_degree(size, moves)?;
        let mut neighbours = vec![Vec::new(); size];
        for ends in &mut *moves {
            *ends = ends.map(|node| places[node as usize]);
            neighbours[ends[0].min(ends[1]) as usize].push(ends[0].max(ends[1]));
        }

        // Eliminating a node joins all its later neighbours, which the first of them then inherits.
        let mut later = Rows::default();
        let mut products = 0;
        for place in 0..size {
            let mut joined = std::mem::take(&mut neighbours[place]);
            joined.retain(|&other| other as usize != place);
            joined.sort();
            joined.dedup();
            if let Some((&first, rest)) = joined.split_first() {
                neighbours[first as usize].extend(rest);
            }
            products += joined.len() * joined.len();
            later.push(joined);
            if later.items().len() > MOST_ENTRIES * moves.len() || products > MOST_PRODUCTS * moves.len() {
                return None;
            }
        }

        let mut earlier = vec![Vec::new(); size];
        for place in 0..size {
            for entry in later.span(place..place + 1) {
                earlier[later.items()[entry] as usize].push((place as u32, entry as u32));
            }
        }
        let entry = |low: u32, high: u32| {
            let low = low as usize;
            (later.span(low..low + 1).start + later[low].partition_point(|&other| other < high)) as u32
        };
        let slot = |&[from, to]: &[u32; 2]| match from.cmp(&to) {
            std::cmp::Ordering::Less => Slot::Up(entry(from, to)),
            std::cmp::Ordering::Greater => Slot::Down(entry(to, from)),
            std::cmp::Ordering::Equal => Slot::Loop(from),
        };
        let slots = moves.iter().map(slot).collect();
        Some(Pattern { places, later, earlier, slots })
    }

    pub fn size(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn place(&self, node: usize) -> usize {
        self.places[node] as usize
    }
}

/// The place of each node. `moves` are sorted by where they start.
fn minimum_degree(size: usize, moves: &[[u32; 2]]) -> Option<Vec<u32>> {
    let mut starts = vec![0];
    let mut ends = Vec::with_capacity(size + moves.len());
    let mut moves = moves.iter().peekable();
    for node in 0..size {
        // The crate takes a matrix to have its diagonal.
        ends.push(node);
        ends.extend(std::iter::from_fn(|| moves.next_if(|ends| ends[0] as usize == node)).map(|ends| ends[1] as usize));
        starts.push(ends.len());
    }
    let (_, places, _) = amd::order(size, &starts, &ends, &amd::Control::default()).ok()?;
    Some(places.into_iter().map(|place| place as u32).collect())
}
