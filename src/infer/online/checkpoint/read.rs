//! From a checkpoint to a population.

use rustc_hash::FxHashMap;
use serde_json::Value as Json;

use super::places::{Frame, Places, capture_names};
use super::values::{Reader, Variables, malformed};
use super::{CELLS, COUNTS, Contents, OpenPrediction, STORE, SavedFilter, SavedMembers, SavedState};
use crate::belief::{belief_in, is_sound};
use crate::compile::{Holder, Program};
use crate::fault::{Fault, Result};
use crate::infer::history::{Entry, OpenTallies, OpenTally, RESULT};
use crate::infer::population::{Population, Run, Snapshot, Tuning};
use crate::infer::weights::LogSum;
use crate::library::{RunState, Stream};
use crate::value::{Heap, Importer, Nursery, Store, Tag, Value};

/// Gives a `population` that has yet to start the snapshot of `saved`, and `stream` the rows that were kept.
///
/// It gives the rows that the snapshot's runs had been shown, unless they are at the start.
pub fn read<M: SavedMembers>(
    saved: &SavedFilter,
    contents: &Contents,
    population: &mut Population<M>,
    stream: &Stream,
) -> Result<Option<u64>> {
    let job = population.job;
    let heap = Heap::new(job.constants, Store::none(), Nursery::default(), job.options.limits.max_memory);
    let reader = &mut Reader::new(heap, &job.code.program, saved);
    let first_row = saved.rows().checked_sub(contents.kept_rows.len() as u64);
    let has_rows = |&first: &u64| (first..=saved.rows()).contains(&contents.states_after_rows.unwrap_or(0));
    let first_row = first_row.filter(has_rows).ok_or_else(|| Fault::new("its numbers of rows disagree"))?;
    let mut rows = Vec::new();
    for row in &contents.kept_rows {
        let row = reader.read(row, Variables::default())?;
        rows.push(reader.heap.pack_whole(row));
    }
    let Some(rows_shown) = contents.states_after_rows else {
        stream.restore(first_row, rows);
        population.take_snapshot(0, true, Tuning::default());
        return Ok(None);
    };

    let mut runs = read_states::<M>(reader, &job.code.program, contents)?;
    let mut values: Vec<Value> = runs.iter().map(|run| run.frozen).collect();
    for OpenPrediction { label, values: entries, .. } in &contents.open_predictions {
        values.push(label.as_ref().map_or(Ok(RESULT), |[label]| reader.read(label, Variables::default()))?);
        for (value, ..) in entries {
            values.push(reader.read(value, Variables::default())?);
        }
    }
    if !reader.columns.is_empty() {
        return Err(Fault::new("it has particles outside its states"));
    }
    // What the states share is copied once, since they go to the store as one value.
    let (all, mut posted) = (reader.heap.alloc(Tag::Node, &values), Nursery::default());
    let mut all = Importer::default().post(&reader.heap, &mut posted, all, true);
    population.memory.intern(posted, &mut all);
    let heap = Heap::over(job.constants, &population.memory.store);
    let mut values = heap.cells(all).iter().copied();
    runs.iter_mut().zip(&mut values).for_each(|(run, frozen)| run.frozen = frozen);
    let mut open = Vec::new();
    for prediction in &contents.open_predictions {
        let label = values.next().unwrap_or_default();
        let slot = population.history.labels.slot(job.options, label, &heap, label, prediction.index as usize)?;
        let entries =
            prediction.values.iter().zip(&mut values).map(|(&(_, weight, ess), value)| Entry::new(value, weight, ess));
        let tally = OpenTally { entries: entries.collect(), is_missed: prediction.is_missed };
        open.extend(slot.map(|slot| (slot, tally)));
    }
    let mut diagnostics = population.diagnostics.clone();
    diagnostics.is_truncated = contents.was_truncated;
    diagnostics.states.mass_pruned = contents.was_pruned.then_some(0.0);
    let tuning: Vec<u64> = contents.tuning.split(' ').filter_map(|figure| figure.parse().ok()).collect();
    drop(heap);
    population.feed().snapshots.push_back(Snapshot {
        rows: rows_shown,
        runs,
        open: OpenTallies::of(open, contents.ended_log_weight.is_some()),
        ended: contents.ended_log_weight.map(LogSum::of).unwrap_or_default(),
        diagnostics,
        tuning: tuning.try_into().unwrap_or_default(),
        is_clear: true,
        is_settled: true,
        ..Snapshot::default()
    });
    stream.restore(first_row, rows);
    Ok(Some(rows_shown))
}

/// Their frozen runs are in the reader's heap.
fn read_states<M: SavedMembers>(reader: &mut Reader, program: &Program, contents: &Contents) -> Result<Vec<Run<M>>> {
    let places = Places::of(program);
    let stacks = contents.places.iter().map(|place| Some(places.frames(&places.stack(&place.waits_in)?)));
    let stacks = stacks
        .collect::<Option<Vec<_>>>()
        .ok_or_else(|| Fault::new("the program has no such place as its runs wait at"))?;
    let mut runs = Vec::new();
    let mut shared = vec![Shared::default(); stacks.len()];
    for (number, text) in contents.states.iter().enumerate() {
        let state: SavedState = serde_json::from_str(&text.0).map_err(|error| Fault::new(error.to_string()))?;
        let unsound = || Fault::new(format!("its state {} is malformed", number + 1));
        let frames = stacks.get(state.place).ok_or_else(unsound)?;
        let variables = Variables { own: Some(&state.variables), shared: Some(&contents.places[state.place].shared) };
        let mut own = StateReader { reader, program, variables, shared: &mut shared[state.place] };
        let frozen = own.run(frames)?;
        let has_belief = belief_in(&reader.heap, reader.heap.state_of(frozen).store).is_some();
        if !(if reader.columns.is_empty() { is_sound(&reader.heap, frozen) } else { !has_belief }) {
            return Err(unsound());
        }
        let members = M::restore(&state, number, std::mem::take(&mut reader.columns)).ok_or_else(unsound)?;
        runs.push(Run { frozen, log_weight: state.log_weight, ..Run::at_start(members) });
    }
    if runs.is_empty() { Err(Fault::new("it has no states")) } else { Ok(runs) }
}

/// The values that the states at one place share, by the address of their JSON, so that each is read once.
type Shared = FxHashMap<*const Json, Value>;

struct StateReader<'s, 'a> {
    reader: &'s mut Reader<'a>,
    program: &'s Program,
    variables: Variables<'s>,
    shared: &'s mut Shared,
}

impl<'s> StateReader<'s, '_> {
    fn run(&mut self, frames: &[Frame]) -> Result<Value> {
        let [store, cells, counts] = [STORE, CELLS, COUNTS].map(|name| {
            let json = self.variables.get(name).ok_or_else(|| lacks(name))?;
            let value = self.value(json)?;
            let has_belief = name == STORE && belief_in(&self.reader.heap, value).is_some();
            let map = if has_belief { self.reader.heap.cells(value)[0] } else { value };
            if map.is_map() { Ok(value) } else { Err(malformed(json)) }
        });
        let state = RunState { store: store?, cells: cells?, counts: counts? };
        let mut frozen = Value::NIL;
        for (depth, frame) in frames.iter().enumerate() {
            let mut registers = vec![None; frame.live.len()];
            for (name, holder) in &frame.variables {
                if let Some(json) = self.variables.get(name) {
                    self.bind(frame, holder, json, &mut registers)?;
                }
            }
            let name_of =
                |register| frame.variables.iter().find(|(_, holder)| holder.slot.as_register() == Some(register));
            let value = |(value, &register): (Option<Value>, _)| {
                value.ok_or_else(|| lacks(name_of(register).map_or("", |found| &found.0)))
            };
            let registers = registers.into_iter().zip(frame.live).map(value).collect::<Result<Vec<_>>>()?;
            frozen = self.reader.heap.frame(frozen, frame.pc, &registers, (depth + 1 == frames.len()).then_some(state));
        }
        Ok(frozen)
    }

    /// Gives the live `registers` that `holder` is or captures their parts of `json`, unless they have values already.
    fn bind(&mut self, frame: &Frame, holder: &Holder, json: &'s Json, registers: &mut [Option<Value>]) -> Result<()> {
        let json = self.variables.resolve(json);
        let place = frame.live.iter().position(|&register| Some(register) == holder.slot.as_register());
        if let Some(place) = place.filter(|&place| registers[place].is_none()) {
            registers[place] = Some(self.value(json)?);
        }
        let Some((lambda, captures)) = &holder.closure else { return Ok(()) };
        for (name, capture) in capture_names(&self.program.sources[*lambda]).iter().zip(captures) {
            if let Some(json) = json["function"][1].get(name) {
                self.bind(frame, capture, json, registers)?;
            }
        }
        Ok(())
    }

    fn value(&mut self, json: &'s Json) -> Result<Value> {
        if let Some(&value) = self.shared.get(&std::ptr::from_ref(json)) {
            return Ok(value);
        }
        // A shared value that refers to none of the state's own is the same in all.
        let is_shared =
            self.variables.shared.into_iter().flat_map(|shared| shared.values()).any(|one| std::ptr::eq(one, json));
        let columns = self.reader.columns.len();
        if is_shared
            && let Ok(value) = self.reader.read(json, Variables { own: None, ..self.variables })
            && self.reader.columns.len() == columns
        {
            self.shared.insert(std::ptr::from_ref(json), value);
            return Ok(value);
        }
        self.reader.read(json, self.variables)
    }
}

fn lacks(name: &str) -> Fault {
    Fault::new(format!("it has no value for {name}"))
}
