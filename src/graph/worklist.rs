//! A set of nodes that gives up its earliest first, so that each is recomputed once, after its arguments.

use super::NodeId;

#[derive(Default)]
pub struct Worklist {
    /// A bit for each node, and a bit for each of those words that is not zero.
    words: Vec<u64>,
    summary: Vec<u64>,
    /// Bounds on the words of the summary that are not zero.
    start: usize,
    end: usize,
}

impl Worklist {
    pub fn among(nodes: usize) -> Worklist {
        let words = nodes.div_ceil(64);
        Worklist { words: vec![0; words], summary: vec![0; words.div_ceil(64)], start: usize::MAX, end: 0 }
    }

    #[inline(always)]
    pub fn insert(&mut self, node: NodeId) {
        let word = node as usize / 64;
        self.words[word] |= 1 << (node % 64);
        self.summary[word / 64] |= 1 << (word % 64);
        self.start = self.start.min(word / 64);
        self.end = self.end.max(word / 64 + 1);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<NodeId> {
        while self.start < self.end {
            let summary = self.summary[self.start];
            if summary == 0 {
                self.start += 1;
                continue;
            }
            let word = 64 * self.start + summary.trailing_zeros() as usize;
            let bits = self.words[word];
            self.words[word] = bits & (bits - 1);
            if self.words[word] == 0 {
                self.summary[self.start] = summary & (summary - 1);
            }
            return Some(64 * word as NodeId + bits.trailing_zeros());
        }
        (self.start, self.end) = (usize::MAX, 0);
        None
    }

    pub fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}
