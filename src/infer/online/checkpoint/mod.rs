//! Checkpoints: a filter between two rows, as versioned JSON in the terms of its source.
//!
//! A checkpoint has the states of one snapshot, and the rows since, which a restart takes again. `places` names where a run
//! waits and what its variables are called, and `values` writes what they hold. Stored checkpoints must open in every later
//! release, so whatever changes those names or forms has to go on reading the old ones.

mod places;
mod read;
mod values;
mod write;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value as Json};

use self::places::Site;
pub use self::read::read;
pub use self::write::write;
use crate::answer::{Ancestry, Status};
use crate::fault::{Fault, Result};
use crate::graph::Type;
use crate::infer::marginal::State;
use crate::infer::population::Members;
use crate::infer::smc::{Block, Cohort};
use crate::options::Options;
use crate::source::{Source, Span};

const FORMAT: &str = "verger checkpoint";
const VERSION: u32 = 1;

/// The names of the parts of a run that are in no variable.
const STORE: &str = "(store)";
const CELLS: &str = "(atoms and mem tables)";
const COUNTS: &str = "(predictions made)";

/// A checkpoint: a filter on a stream, as it was between two rows. It is plain JSON, which every later release opens.
#[derive(Clone, Debug)]
pub struct SavedFilter {
    source: Arc<Source>,
    header: Header,
}

/// What every version starts with.
#[derive(Deserialize)]
struct Kind {
    format: String,
    version: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    format: String,
    version: u32,
    /// A digest of the program and its inputs.
    program: String,
    seed: u64,
    lag: Option<usize>,
    /// The rows that had been answered, and the filter's status then.
    rows: u64,
    log_evidence: f64,
    exact: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    /// The last rows, for as far back as the states have yet to take them or may still read them.
    kept_rows: Vec<Json>,
    /// The rows that the states had taken. There are no states if the program is to be run from its start.
    states_after_rows: Option<u64>,
    are_particles: bool,
    was_truncated: bool,
    was_pruned: bool,
    /// That of the runs which had ended, if any had.
    ended_log_weight: Option<f64>,
    /// What the filter had measured of its shortcuts. Any release may ignore it.
    #[serde(default)]
    tuning: String,
    /// The predictions that some runs had made, and others could still make.
    open_predictions: Vec<OpenPrediction>,
    places: Vec<Place>,
    /// They are written after the rest, each on a line.
    #[serde(skip_serializing)]
    states: Vec<Compact>,
}

#[derive(Serialize, Deserialize)]
struct OpenPrediction {
    /// None for the query's own value.
    label: Option<[Json; 1]>,
    index: u32,
    is_missed: bool,
    /// Each value with its log weight, and the particles that it is worth.
    values: Vec<(Json, f64, f64)>,
}

/// Where some states wait.
#[derive(Serialize, Deserialize)]
struct Place {
    /// The calls that are under way, from the outermost.
    waits_in: Vec<Site>,
    /// The variables that all these states have alike.
    shared: Map<String, Json>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SavedState {
    place: usize,
    log_weight: f64,
    /// The log of the share of that weight which came by the edge of a cut.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    log_share_at_cut: Option<f32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    particles: Option<u32>,
    /// A name for the particle that they descend from, once they have made a continuous draw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ancestor: Option<u32>,
    /// Where its particles differ in some doubles, the weight of each, on a scale of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    log_weights: Vec<f64>,
    /// And the `ancestor` of each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ancestors: Vec<u32>,
    variables: Map<String, Json>,
}

/// A state as text, which takes a small part of the memory that its tree would.
struct Compact(String);

impl<'de> Deserialize<'de> for Compact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Compact, D::Error> {
        Json::deserialize(deserializer).map(|json| Compact(json.to_string()))
    }
}

/// What a run stands for, as a checkpoint holds it.
pub trait SavedMembers: Members {
    const ARE_PARTICLES: bool;

    fn save(&self) -> SavedState;

    fn block(&self) -> Option<&Block> {
        None
    }

    /// Those of the state with this `number`, whose variables have these `columns`, unless the two disagree.
    fn restore(state: &SavedState, number: usize, columns: Vec<(Type, Vec<f64>)>) -> Option<Self>;
}

impl SavedMembers for State {
    const ARE_PARTICLES: bool = false;

    fn save(&self) -> SavedState {
        SavedState {
            log_share_at_cut: Some(self.log_share_at_cut).filter(|log| log.is_finite()),
            ..SavedState::default()
        }
    }

    fn restore(state: &SavedState, _: usize, columns: Vec<(Type, Vec<f64>)>) -> Option<State> {
        columns.is_empty().then(|| State { log_share_at_cut: state.log_share_at_cut.unwrap_or(f32::NEG_INFINITY) })
    }
}

impl SavedMembers for Cohort {
    const ARE_PARTICLES: bool = true;

    fn save(&self) -> SavedState {
        let log_weights = self.block().map(|block| block.rows.log_weights.clone()).unwrap_or_default();
        let ancestors = self.block().iter().flat_map(|block| &block.ancestors).map(|one| one.first()).collect();
        let ancestor = self.ancestor.map(Ancestry::first);
        SavedState { particles: Some(self.count), ancestor, log_weights, ancestors, ..SavedState::default() }
    }

    fn block(&self) -> Option<&Block> {
        self.block.as_deref()
    }

    fn restore(state: &SavedState, number: usize, columns: Vec<(Type, Vec<f64>)>) -> Option<Cohort> {
        let count = state.particles.filter(|&count| count > 0)?;
        let ancestry = |first: Option<u32>, row: u32| {
            let bits = crate::random::derive(number as u64, &[row.into()]);
            first.map_or(Ancestry::new(bits), |first| Ancestry::with_first(first, bits))
        };
        let cohort = Cohort { ancestor: state.ancestor.map(|first| ancestry(Some(first), 0)), ..Cohort::of(count) };
        if state.log_weights.is_empty() {
            return columns.is_empty().then_some(cohort);
        }
        let lengths = columns.iter().map(|column| column.1.len());
        if lengths.chain([state.log_weights.len()]).any(|length| length != count as usize) {
            return None;
        }
        let ancestors = (0..count).map(|row| ancestry(state.ancestors.get(row as usize).copied(), row));
        let mut block = Block { columns, ..Block::even(ancestors.collect()) };
        block.rows.log_weights.clone_from(&state.log_weights);
        block.reweigh();
        Some(Cohort { block: Some(Box::new(block)), ..cohort })
    }
}

impl Header {
    pub fn new(program: &str, options: &Options, status: &Status) -> Header {
        let Status { rows, log_evidence, exact, .. } = *status;
        let (format, program) = (FORMAT.into(), program.into());
        Header { format, version: VERSION, program, seed: options.seed, lag: options.lag, rows, log_evidence, exact }
    }
}

impl Contents {
    /// None if the program is to be run from its start.
    pub fn has_particles(&self) -> Option<bool> {
        self.states_after_rows.map(|_| self.are_particles)
    }
}

impl SavedFilter {
    /// Reads the [`SavedFilter::text`] of one.
    pub fn parse(source: &Arc<Source>) -> Result<SavedFilter> {
        let kind: Kind = parse(source)?;
        if kind.format != FORMAT {
            return Err(Fault::new(format!("{} is not a checkpoint", source.name())));
        }
        if kind.version != VERSION {
            let message = format!("{} has version {} of the format of checkpoints", source.name(), kind.version);
            return Err(
                Fault::new(message).help(format!("this release reads version {VERSION}: open it with a later one"))
            );
        }
        Ok(SavedFilter { source: source.clone(), header: parse(source)? })
    }

    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<SavedFilter> {
        SavedFilter::parse(&crate::data::read_source(path)?)
    }

    /// Writes the file at `path`, which changes only once its contents are complete.
    pub fn write(&self, path: &Path) -> Result<()> {
        let target = path.canonicalize().unwrap_or_else(|_| path.into());
        let folder = target.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let written = tempfile::NamedTempFile::new_in(folder).and_then(|mut draft| {
            draft.write_all(self.text().as_bytes())?;
            draft.as_file().sync_data()?;
            draft.persist(&target).map(drop).map_err(|refusal| refusal.error)
        });
        written.map_err(|error| Fault::new(format!("cannot write {}: {error}", path.display())))
    }

    /// Its JSON.
    pub fn text(&self) -> &str {
        self.source.text()
    }

    /// The rows that the filter had answered. One that starts from here is given those that follow.
    pub fn rows(&self) -> u64 {
        self.header.rows
    }

    /// The seed that the filter had. A program that rests on made-up data needs the same one again.
    pub fn seed(&self) -> u64 {
        self.header.seed
    }

    pub(super) fn status(&self) -> Status {
        let Header { rows, log_evidence, exact, .. } = self.header;
        Status { rows, log_evidence, exact, warnings: Vec::new() }
    }

    /// Checks that it is of this `program`, run as these `options` say.
    pub(super) fn check(&self, program: &str, options: &Options) -> Result<()> {
        let name = self.source.name();
        if self.header.program != program {
            return Err(Fault::new(format!("the checkpoint {name} is of another program, or of other inputs to it"))
                .help("run the program as it was, with the same --arg, --data and --only; or remove the file to start afresh"));
        }
        if self.header.lag != options.lag {
            let lag = self.header.lag.map_or("no --lag".into(), |lag| format!("--lag {lag}"));
            return Err(Fault::new(format!("the checkpoint {name} was written with {lag}"))
                .help("go on with the same, or remove the file to start afresh"));
        }
        Ok(())
    }

    pub(super) fn contents(&self) -> Result<Contents> {
        parse(&self.source)
    }

    /// Its fault, for a `reason` that shows only as its states are read.
    pub(super) fn unusable(&self, reason: Fault) -> Fault {
        reason.reworded(|reason| format!("the checkpoint {} cannot be used: {reason}", self.source.name()))
    }

    pub(super) fn start(&self) -> Span {
        Span::new(&Source::new(self.source.name(), ""), 0..0)
    }
}

fn parse<'a, T: Deserialize<'a>>(source: &'a Source) -> Result<T> {
    serde_json::from_str(source.text()).map_err(|error| {
        Fault::new(format!("{} is not a whole checkpoint: {error}", source.name()))
            .help("name another file, or remove this one to start afresh")
    })
}
