//! Where a run waits, in an order by which short branches wait for long ones.
//!
//! A place is the stack of instructions that a run is at, with recursive cycles cut out. If the least place goes first, a
//! recursion goes breadth first, and a loop's exits wait until it drains.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::compile::{Join, Program};
use crate::value::{Heap, Identity, Value};

/// For each frame from the outermost, twice its instruction, plus one once that is under way.
pub type Place = SmallVec<[u32; 4]>;

/// Why a run waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stop {
    Draw,
    /// At the join with this place.
    Join(Join, usize),
    /// It has parted from the others that it ran with, and waits to join like ones.
    Parted,
    /// For the next row of the stream.
    Await,
}

/// The places of the frames that wait for a call, by number.
#[derive(Default)]
pub struct Contexts {
    places: IndexSet<Place, FxBuildHasher>,
    of_frame: FxHashMap<Identity, usize>,
    /// That of a frame, by that of its caller and its instruction.
    after: FxHashMap<(usize, usize), usize>,
}

impl Contexts {
    /// The number of the place of `frame`, which is nil under the outermost call.
    pub fn number(&mut self, program: &Program, heap: &Heap, mut frame: Value, young_frames_last: bool) -> usize {
        let mut unknown: SmallVec<[Value; 4]> = SmallVec::new();
        if self.places.is_empty() {
            self.places.insert(Place::new());
        }
        let mut context = loop {
            if frame.is_nil() {
                break 0;
            }
            if let Some(&context) = self.of_frame.get(&frame.identity()) {
                break context;
            }
            unknown.push(frame);
            frame = heap.caller(frame);
        };
        for frame in unknown.into_iter().rev() {
            context = *self.after.entry((context, frame.frame_pc())).or_insert_with(|| {
                let mut place = within(program, &self.places[context], frame.frame_pc());
                place.push(2 * frame.frame_pc() as u32 + 1);
                self.places.insert_full(place).0
            });
            if young_frames_last || !frame.is_young() {
                self.of_frame.insert(frame.identity(), context);
            }
        }
        context
    }

    /// The place of a run that waits at instruction `pc`, called from the `context` with this number.
    pub fn place(&self, program: &Program, context: usize, pc: usize, stop: Stop) -> Place {
        let mut place = within(program, &self.places[context], pc);
        match stop {
            Stop::Draw => place.push(2 * pc as u32 + 1),
            Stop::Parted => place.push(2 * pc as u32),
            Stop::Join(_, join) => place.push(u32::try_from(join).map_or(u32::MAX, |join| 2 * join + 1)),
            Stop::Await => place = Place::from_slice(&[u32::MAX, u32::MAX]),
        }
        place
    }

    /// To be called when the frames that it has seen are freed or moved.
    pub fn forget_frames(&mut self) {
        if !self.of_frame.is_empty() {
            self.of_frame = FxHashMap::default();
        }
    }
}

/// `context` up to any frame of the function that `pc` is in.
fn within(program: &Program, context: &Place, pc: usize) -> Place {
    let function = &program.function_at(pc).code;
    context.iter().copied().take_while(|&frame| !function.contains(&(frame as usize / 2))).collect()
}
