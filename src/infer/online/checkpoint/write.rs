//! From a population to its checkpoint.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::places::{Frame, Places};
use super::values::{Writer, reference};
use super::{CELLS, COUNTS, Contents, Header, OpenPrediction, Place, STORE, SavedFilter, SavedMembers, SavedState};
use crate::compile::{Holder, Slot};
use crate::fault::{Fault, Result};
use crate::infer::history::{Labels, OpenTallies, Slot as Predicted};
use crate::infer::population::{Population, Run};
use crate::library::Stream;
use crate::source::Source;
use crate::value::{Heap, Value};

/// What a value takes as text, in a string that may have room for as much again.
const BYTES_PER_VALUE: usize = 24;
/// The compiler's constants are written for a release that may not know them, unless they have more values than this.
const LARGEST_CONSTANT: usize = 1 << 10;

/// The checkpoint of the latest snapshot that `population` can go back to, with the rows since.
pub fn write<M: SavedMembers>(population: &Population<M>, stream: &Stream, header: Header) -> Result<SavedFilter> {
    let job = population.job;
    let feed = population.feed.as_ref().ok_or_else(|| Fault::new("the filter's states have been lost"))?;
    let snapshot = &feed.snapshots[feed.recent()];
    let writer =
        &mut Writer::new(population.heap(), &job.code.program, job.options.limits.max_memory / BYTES_PER_VALUE);
    let mut places = Places::of(&job.code.program);
    let mut contents = Contents::default();
    let mut states = Vec::new();
    if snapshot.is_start() {
        // States that could not be written later are refused at once.
        let has_started = feed.waiting.iter().all(|run| !run.frozen.is_nil());
        write_states(writer, &mut places, if has_started { &feed.waiting } else { &[] }, &mut Vec::new())?;
    } else {
        contents = Contents {
            states_after_rows: Some(snapshot.rows),
            are_particles: M::ARE_PARTICLES,
            was_truncated: snapshot.diagnostics.is_truncated,
            was_pruned: snapshot.diagnostics.states.mass_pruned.is_some(),
            ended_log_weight: Some(snapshot.ended.log()).filter(|log_weight| log_weight.is_finite()),
            tuning: snapshot.tuning.map(|figure| figure.to_string()).join(" "),
            places: write_states(writer, &mut places, &snapshot.runs, &mut states)?,
            open_predictions: write_open(writer, &snapshot.open, &population.history.labels)?,
            ..contents
        };
    }
    for row in stream.rows(snapshot.first_row(&writer.heap).max(stream.first())..header.rows) {
        let row = writer.heap.unpack(&row);
        contents.kept_rows.push(writer.write(row).map_err(|fault| unwritable("a row", fault))?);
    }
    let text = document(&header, &contents, &states);
    Ok(SavedFilter { source: Source::new("checkpoint", text), header })
}

/// One JSON object, in which each item of an array has a line.
fn document(header: &Header, contents: &Contents, states: &[String]) -> String {
    let entries = [to_json(header), to_json(contents)].into_iter().flat_map(|part| match part {
        Json::Object(entries) => entries,
        _ => Map::new(),
    });
    let lines =
        |items: &[String]| if items.is_empty() { "[]".into() } else { format!("[\n  {}]", items.join(",\n  ")) };
    let mut text = String::from("{\n");
    for (key, value) in entries {
        let value = value
            .as_array()
            .map_or(value.to_string(), |items| lines(&Vec::from_iter(items.iter().map(Json::to_string))));
        text += &format!(" \"{key}\": {value},\n");
    }
    text + " \"states\": " + &lines(states) + "\n}\n"
}

fn to_json(part: &impl Serialize) -> Json {
    serde_json::to_value(part).expect("its keys are strings")
}

fn unwritable(holder: &str, held: Fault) -> Fault {
    held.reworded(|held| format!("a checkpoint cannot be written, since {holder} holds {held}"))
        .help("keep plain data in the state, and work out the rest at the top level")
}

/// What the states at one place have in their registers, and then in the rest of their runs.
struct Columns<'p> {
    frames: Vec<Frame<'p>>,
    names: Vec<String>,
    /// The value of each, if all the states have the same.
    shared: Vec<Option<Value>>,
}

/// Adds a line to `states` for each of `runs`, and gives the places where they wait.
fn write_states<'a, M: SavedMembers>(
    writer: &mut Writer<'a>,
    places: &mut Places<'a>,
    runs: &'a [Run<M>],
    states: &mut Vec<String>,
) -> Result<Vec<Place>> {
    let mut stacks: IndexMap<Vec<usize>, Columns, FxBuildHasher> = IndexMap::default();
    for run in runs {
        let (stack, values) = take_apart(&writer.heap, run.frozen);
        let columns = stacks.entry(stack).or_insert_with_key(|stack| Columns::new(places.frames(stack), &values));
        for (shared, value) in columns.shared.iter_mut().zip(values) {
            shared.take_if(|shared| !shared.same(value) || writer.heap.holds_symbolic(value));
        }
    }
    for run in runs {
        let (stack, values) = take_apart(&writer.heap, run.frozen);
        let (place, _, columns) = stacks.get_full(&stack).expect("every run has been seen");
        let own = values.into_iter().zip(&columns.shared).map(|(value, shared)| shared.is_none().then_some(value));
        writer.block = run.members.block();
        let variables = columns.write(writer, own)?;
        let state = SavedState { place, log_weight: run.log_weight, variables, ..run.members.save() };
        states.push(serde_json::to_string(&state).expect("its keys are strings"));
    }
    writer.block = None;
    let place = |(stack, columns): (&Vec<usize>, &Columns)| {
        let waits_in = places.sites(stack);
        if places.stack(&waits_in).is_none_or(|found| found != *stack) {
            return Err(Fault::new(
                "a checkpoint cannot be written, since it could not say where the program waits for its next row",
            )
            .help("go through the rows with `reduce` or `doseq`, or in a `loop` by `first` and `rest`"));
        }
        let mut shared = columns.write(writer, columns.shared.iter().copied())?;
        columns.frames.iter().for_each(|frame| write_the_rest(writer, frame, &mut shared));
        Ok(Place { waits_in, shared })
    };
    stacks.iter().map(place).collect()
}

/// The instruction of each frame of a run, from the outermost, and the values of them all.
fn take_apart(heap: &Heap, run: Value) -> (Vec<usize>, Vec<Value>) {
    let mut frames = Vec::from_iter(std::iter::successors(Some(run), |&frame| {
        Some(heap.caller(frame)).filter(|caller| !caller.is_nil())
    }));
    frames.reverse();
    let values = frames.iter().flat_map(|&frame| heap.registers(frame)).copied().collect();
    (frames.into_iter().map(Value::frame_pc).collect(), values)
}

impl<'p> Columns<'p> {
    /// `values` are those of the first state.
    fn new(frames: Vec<Frame<'p>>, values: &[Value]) -> Columns<'p> {
        let registers =
            frames.iter().flat_map(|frame| frame.live.iter().filter_map(|&live| name_in(frame, Slot::register(live))));
        let names = registers.chain([STORE, CELLS, COUNTS]).map(String::from).collect();
        Columns { frames, names, shared: values.iter().copied().map(Some).collect() }
    }

    /// Each of `values` that is there, under its name.
    fn write(&self, writer: &mut Writer, values: impl Iterator<Item = Option<Value>>) -> Result<Map<String, Json>> {
        let named = self.names.iter().zip(values).filter_map(|(name, value)| Some((name, value?)));
        let holder = |name: &str| format!("`{}`", name.rsplit('/').next().unwrap_or(name));
        named
            .map(|(name, value)| {
                Ok((name.clone(), writer.write(value).map_err(|fault| unwritable(&holder(name), fault))?))
            })
            .collect()
    }
}

/// The first name of `slot`, if it is a live register.
fn name_in<'f>(frame: &'f Frame, slot: Slot) -> Option<&'f str> {
    slot.as_register().filter(|register| frame.live.contains(register))?;
    frame.variables.iter().find(|(_, holder)| holder.slot == slot).map(|(name, _)| name.as_str())
}

/// Adds the other names of the registers, and the variables that are in none. Another compiler may give them registers.
fn write_the_rest(writer: &mut Writer, frame: &Frame, shared: &mut Map<String, Json>) {
    for (name, holder) in frame.variables.iter().filter(|(name, holder)| name_in(frame, holder.slot) != Some(name)) {
        let room = std::mem::replace(&mut writer.room, LARGEST_CONSTANT);
        if let Ok(Some(json)) = describe(writer, frame, holder) {
            shared.insert(name.clone(), json);
        }
        writer.room = room;
    }
}

/// None for a value that has no future.
fn describe(writer: &mut Writer, frame: &Frame, holder: &Holder) -> Result<Option<Json>> {
    if let Some(name) = name_in(frame, holder.slot) {
        return Ok(Some(reference(name)));
    }
    if let Some(constant) = holder.slot.as_constant() {
        return writer.constant(constant).map(Some);
    }
    let Some((lambda, captures)) = &holder.closure else { return Ok(None) };
    let captures = captures.iter().map(|capture| Ok(describe(writer, frame, capture)?.unwrap_or_default()));
    let captures = captures.collect::<Result<_>>()?;
    Ok(Some(writer.function(*lambda, captures)))
}

fn write_open(writer: &mut Writer, open: &OpenTallies, labels: &Labels) -> Result<Vec<OpenPrediction>> {
    let mut write = |value| writer.write(value).map_err(|fault| unwritable("a prediction", fault));
    let mut predictions = Vec::new();
    for (&slot, tally) in open.iter() {
        let label = (slot != Predicted::RESULT).then(|| write(labels.handle(slot))).transpose()?;
        let possible = tally.entries.iter().filter(|entry| entry.weight.is_finite());
        let values = possible.map(|entry| Ok((write(entry.value)?, entry.weight, entry.ess))).collect::<Result<_>>()?;
        predictions.push(OpenPrediction {
            label: label.map(|label| [label]),
            index: slot.index,
            is_missed: tally.is_missed,
            values,
        });
    }
    Ok(predictions)
}
