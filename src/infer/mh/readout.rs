//! Reports a tape's predictions. What only they depend on is recomputed here, and not in each of the moves between.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::node::{Node, Operation, indices};
use super::tape::Tape;
use super::trace::{self, Trace};
use crate::fault::Result;
use crate::infer::chain::Record;
use crate::vm::Predicted;

/// The deferred nodes whose inputs have changed since the last report.
#[derive(Default)]
pub struct Backlog {
    /// The earliest comes first.
    nodes: BinaryHeap<Reverse<u32>>,
    is_listed: Vec<bool>,
    /// Whether the record has had every prediction of this tape.
    has_reported: bool,
}

impl Backlog {
    pub fn among(nodes: usize) -> Backlog {
        Backlog { is_listed: vec![false; nodes], ..Backlog::default() }
    }

    /// Adds the deferred ones among the `dependents` of `node`.
    #[inline]
    pub fn add_dependents(&mut self, node: &Node, dependents: &[u32]) {
        for &dependent in &dependents[indices(&(node.first_deferred..node.dependents.end))] {
            if !std::mem::replace(&mut self.is_listed[dependent as usize], true) {
                self.nodes.push(Reverse(dependent));
            }
        }
    }
}

impl Tape {
    /// Tells `record` how the predictions have changed. False if one cannot be computed, which spoils the tape.
    #[inline]
    pub fn report(&mut self, trace: &mut Trace, record: &mut Record) -> Result<bool> {
        let cx = &mut trace.machine.cx;
        while let Some(Reverse(number)) = self.backlog.nodes.pop() {
            let (number, top) = (number as usize, cx.heap.top());
            let node = &self.nodes[number];
            self.backlog.is_listed[number] = false;
            trace.work += 20;
            if let Operation::Predict(prediction) = node.operation {
                if self.backlog.has_reported {
                    let value = self.fill(&mut cx.heap, self.predictions[prediction as usize].value);
                    record.update(prediction as usize, cx.heap.export(value)?);
                    cx.heap.release(top);
                }
                continue;
            }
            let Ok(value) = self.compute(cx, node.operation, &self.inputs[indices(&node.inputs)]) else {
                return Ok(false);
            };
            if !std::mem::replace(&mut self.values[number], value).same(value) {
                self.backlog.add_dependents(node, &self.dependents);
            }
        }
        if !std::mem::replace(&mut self.backlog.has_reported, true) {
            let (top, heap) = (cx.heap.top(), &mut cx.heap);
            let filled: Vec<_> =
                self.predictions.iter().map(|&one| Predicted { value: self.fill(heap, one.value), ..one }).collect();
            record.splice(0..usize::MAX, trace::export(heap, filled.into_iter())?.into_iter());
            heap.release(top);
        }
        trace.report_anew();
        Ok(true)
    }
}
