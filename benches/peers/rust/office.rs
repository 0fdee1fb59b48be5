//! The exact filter for programs/office.ppl, written for that one model: `office READINGS AGENTS`.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::time::Instant;

const DOOR: u64 = 0;
const PRINTER: u64 = 1;
const MACHINE: u64 = 2;
const OUTSIDE: u64 = 6;
const MATS: u8 = 0b11_1111;
const REPEATS: usize = 15;

// Paper, water and ground coffee are items 1 to 3. Item k comes from place k + 2, and flag k says it is stocked.
const NOTHING: u64 = 0;
const PAPER: u64 = 1;
const COFFEE: u64 = 4;
const JAMMED: u8 = 0b0001;
const HAS_PAPER: u8 = 0b0010;
const CAN_BREW: u8 = 0b1100;
const JOBS: u8 = 0b111_0000;

/// Three bits an agent in each word, which is room for 21.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct State {
    places: u64,
    hands: u64,
    flags: u8,
}

#[derive(Default)]
struct FoldHasher(u64);

impl Hasher for FoldHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

type Belief = HashMap<State, f64, BuildHasherDefault<FoldHasher>>;

fn field(word: u64, agent: usize) -> u64 {
    word >> (3 * agent) & 7
}

fn with_field(word: u64, agent: usize, value: u64) -> u64 {
    word & !(7 << (3 * agent)) | value << (3 * agent)
}

/// Offers every applicable action to `emit` as its weight, the mats pressed afterwards, and the next state.
fn successors(state: State, agents: usize, mut emit: impl FnMut(f64, u8, State)) {
    let State { places, hands, flags } = state;
    let (mut occupied, mut shared) = (0u8, 0u8);
    for agent in 0..agents {
        let place = 1 << field(places, agent);
        shared |= occupied & place;
        occupied |= place;
    }
    let pressed = occupied & MATS;
    for agent in 0..agents {
        let (at, hand) = (field(places, agent), field(hands, agent));
        let others = occupied & (shared | !(1 << at));
        let exits = match at {
            OUTSIDE => DOOR..PRINTER,
            DOOR => PRINTER..OUTSIDE + 1,
            _ => DOOR..OUTSIDE,
        };
        for to in exits.filter(|&to| to != at) {
            emit(1.0, (others | 1 << to) & MATS, State { places: with_field(places, agent, to), ..state });
        }
        let holding = |item| State { hands: with_field(hands, agent, item), ..state };
        match (hand, at) {
            (NOTHING, 3..=5) => emit(2.0, pressed, holding(at - 2)),
            (NOTHING, PRINTER) if flags & JAMMED != 0 => emit(2.0, pressed, State { flags: flags ^ JAMMED, ..state }),
            (NOTHING, MACHINE) if flags & CAN_BREW == CAN_BREW => emit(4.0, pressed, holding(COFFEE)),
            (PAPER, PRINTER) | (2 | 3, MACHINE) if flags & 1 << hand == 0 => {
                emit(2.0, pressed, State { flags: flags | 1 << hand, ..holding(NOTHING) })
            }
            _ => {}
        }
    }
    if flags & JAMMED == 0 {
        emit(0.25, pressed, State { flags: flags | JAMMED, ..state });
        if flags & HAS_PAPER != 0 {
            for job in [0x10, 0x20, 0x40].into_iter().filter(|job| flags & job != 0) {
                emit(3.0, pressed, State { flags: flags ^ job, ..state });
            }
        }
    }
}

/// The log evidence, and the expected number of jobs left.
fn filter(agents: usize, readings: &[u8]) -> (f64, f64) {
    let places = (0..agents).fold(0, |word, agent| with_field(word, agent, OUTSIDE));
    let mut belief = vec![(State { places, hands: 0, flags: JAMMED | JOBS }, 1.0)];
    let (mut joint, mut fitting, mut log_evidence) = (Belief::default(), Vec::new(), 0.0);
    for &reading in readings {
        for &(state, probability) in &belief {
            let mut total = 0.0;
            successors(state, agents, |weight, pressed, next| {
                total += weight;
                if pressed == reading {
                    fitting.push((next, weight));
                }
            });
            let scale = probability / total;
            for (next, weight) in fitting.drain(..) {
                *joint.entry(next).or_default() += scale * weight;
            }
        }
        let evidence: f64 = joint.values().sum();
        log_evidence += evidence.ln();
        belief.clear();
        belief.extend(joint.drain().map(|(state, mass)| (state, mass / evidence)));
    }
    let jobs = belief.iter().map(|(state, p)| p * f64::from((state.flags & JOBS).count_ones()));
    (log_evidence, jobs.sum())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().collect();
    let [_, path, agents] = &args[..] else { return Err("usage: office READINGS AGENTS".into()) };
    let agents: usize = agents.parse()?;
    let pressed = |line: &str| line.rsplit(',').fold(0, |mats, cell| mats << 1 | u8::from(cell == "true"));
    let readings: Vec<u8> = std::fs::read_to_string(path)?.lines().skip(1).map(pressed).collect();

    // A run takes milliseconds, so the median of several is reported.
    let mut runs: Vec<_> = (0..REPEATS)
        .map(|_| {
            let start = Instant::now();
            let answer = std::hint::black_box(filter(agents, std::hint::black_box(&readings)));
            (start.elapsed(), answer)
        })
        .collect();
    runs.sort_by_key(|run| run.0);
    let (time, (log_evidence, jobs)) = runs[REPEATS / 2];
    let seconds = time.as_secs_f64();
    let answer = format!(r#"{{"log_evidence": {log_evidence}, "result": {jobs}}}"#);
    println!(r#"{{"seconds": {seconds}, "repeats": {REPEATS}, "chains": [{answer}]}}"#);
    Ok(())
}
