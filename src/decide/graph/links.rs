//! The edges of four pairs at once, by the node that they lead to.

use std::ops::Range;

use super::explore::{Bytes, Numbered};
use super::{Edge, LANES, Quad, Quads};
use crate::decide::rows::Rows;

/// Where no quad leads to more nodes than this, as on a grid, each is padded to as many.
const FEW: usize = 4;

/// How the pairs of a quad lead to one node.
#[derive(Clone, Copy)]
pub struct Link {
    /// The place of their probabilities in [`Links::probabilities`].
    pub probabilities: u32,
    pub node: u32,
}

/// The links of each quad.
#[derive(Default)]
pub struct Links {
    pub rows: Rows<Link>,
    /// Each distinct quad of probabilities. A regular world has so few that they stay in the nearest cache.
    pub probabilities: Quads,
    is_padded: bool,
}

/// Runs `$work` with `$rows` as the links of each of `$quads`. It is compiled twice, so that padding spares it a loop.
macro_rules! with_links {
    ($links:expr, $quads:expr, |$rows:pat_param| $work:expr) => {
        match $links.padded($quads) {
            Some($rows) => $work,
            None => {
                let $rows = $links.rows.each($quads);
                $work
            }
        }
    };
}

pub(crate) use with_links;

impl Links {
    /// From the `edges` of every pair.
    pub fn of(edges: &Rows<Edge>) -> Links {
        Links::gathered(edges, true).or_else(|| Links::gathered(edges, false)).unwrap_or_default()
    }

    fn gathered(edges: &Rows<Edge>, is_padded: bool) -> Option<Links> {
        let (mut rows, mut arrivals, mut links) = (Rows::default(), Vec::new(), Vec::new());
        let mut distinct: Numbered<[Bytes; LANES]> = Numbered::default();
        let mut number = |probabilities: Quad| distinct.insert_full(probabilities.map(f64::to_be_bytes)).0 as u32;
        let never = number([0.0; LANES]);
        for quad in 0..edges.count() / LANES {
            arrivals.clear();
            for (lane, edges) in edges.each(quad * LANES..(quad + 1) * LANES).enumerate() {
                arrivals.extend(edges.iter().map(|edge| (edge.node, lane, edge.probability)));
            }
            arrivals.sort_by_key(|arrival| arrival.0);
            links.extend(arrivals.chunk_by(|a, b| a.0 == b.0).map(|group| {
                let mut probabilities = [0.0; LANES];
                group.iter().for_each(|&(_, lane, probability)| probabilities[lane] += probability);
                Link { probabilities: number(probabilities), node: group[0].0 }
            }));
            if is_padded {
                let node = links.first().filter(|_| links.len() <= FEW)?.node;
                links.resize(FEW, Link { probabilities: never, node });
            }
            rows.push(links.drain(..));
        }
        let probabilities: Vec<Quad> = distinct.iter().map(|bytes| bytes.map(f64::from_be_bytes)).collect();
        Some(Links { rows, probabilities: Quads::of(&probabilities), is_padded })
    }

    pub fn bytes(&self) -> usize {
        self.rows.bytes() + size_of_val(&self.probabilities[..])
    }

    #[inline(always)]
    pub fn padded(&self, quads: Range<usize>) -> Option<impl Iterator<Item = &[Link]>> {
        self.is_padded.then(|| self.rows.items().as_chunks::<FEW>().0[quads].iter().map(|links| &links[..]))
    }
}
