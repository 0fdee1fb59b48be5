//! `verger compare`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use verger::report::{self, Case};
use verger::{Backend, Comparison, Model, Options, Plan};

use super::failure::{Failure, Outcome};
use super::files::OutputFile;
use super::flags::{BackendName, Format, InferenceFlags, positive};
use super::inputs::{Binding, Program, binding};
use super::monitor::Monitor;
use super::terminal;

#[derive(Args)]
#[command(mut_arg("backend", |flag| flag.help("The algorithm that gives the reference")))]
pub struct Compare {
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    plan: PlanFlags,
    /// Repeat the comparison for each expression or data file; several sweeps move together
    #[arg(long, value_name = "NAME=A,B,C", value_parser = sweep, help_heading = "Comparison")]
    sweep: Vec<Sweep>,
    #[command(flatten)]
    inference: InferenceFlags,
    /// The shape of the results; table and jsonl print each row as it ends
    #[arg(long, short, value_enum, default_value_t, help_heading = "Output")]
    format: Format,
    /// Write a page of plots that works offline
    #[arg(long, value_name = "FILE.html", value_hint = ValueHint::FilePath, help_heading = "Output")]
    report: Option<PathBuf>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Comparison")]
pub struct PlanFlags {
    /// The backends to try [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = BackendName)]
    backends: Vec<Backend>,
    /// Particles for smc and marginal, particles times sweeps for pimh and pgibbs, and otherwise samples
    /// [default: 100,1000,10000,100000]
    #[arg(long, value_name = "N,M", value_delimiter = ',', value_parser = positive)]
    sizes: Vec<usize>,
    /// The most runs for each row
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = Plan::default().repeats)]
    repeats: usize,
    /// The time for each row [default: 2, or 20 with --sizes]
    #[arg(long, value_name = "SECONDS", value_parser = above_zero)]
    time_limit: Option<f64>,
    /// The mean divergence that counts as mixed
    #[arg(long, value_name = "X", value_parser = above_zero, default_value_t = Plan::default().epsilon)]
    epsilon: f64,
}

#[derive(Clone, Debug)]
struct Sweep {
    name: String,
    values: Vec<String>,
}

impl Compare {
    pub fn execute(self) -> Outcome {
        let points = self.points()?;
        let (options, plan, monitor) = (self.inference.options(), self.plan.plan(), Arc::new(Monitor::new()));
        // A slip in the last point of a sweep shows before the first takes its minutes.
        let compiled =
            points.iter().map(|(_, program)| program.compile(&options, &monitor)).collect::<Outcome<Vec<_>>>()?;

        let files = || compiled.iter().flat_map(|each| each.files());
        let page = self.report.as_deref().map(|path| OutputFile::new(path, files())).transpose()?;

        let (mut cases, mut outcome) = (Vec::new(), Ok(()));
        for ((setting, program), compiled) in points.iter().zip(&compiled) {
            let command = run_command(program, &self.inference);
            if !cases.is_empty() && self.format == Format::Table {
                terminal::print("\n")?;
            }
            match compare(&compiled.model, &options, &plan, setting, command, self.format, &monitor) {
                Ok(case) => {
                    outcome = if case.comparison.interrupted { Err(Failure::Interrupted) } else { Ok(()) };
                    cases.push(case);
                }
                Err(Failure::Fault(fault)) => outcome = Err(compiled.explain(fault).into()),
                Err(failure) => outcome = Err(failure),
            }
            if outcome.is_err() {
                break;
            }
        }
        if cases.is_empty() {
            return outcome;
        }
        let shown = show_cases(&cases, self.format);
        if matches!(self.format, Format::Csv | Format::Jsonl) {
            self.inference.engine.tell_drawn_seed(options.seed);
        }
        page.map_or(Ok(()), |file| {
            file.spare(files())?.write(|out| report::write_comparison_page(out, &cases, &compiled[0].source))
        })?;
        outcome.and(shown)
    }

    /// The setting at each point of the sweep, and the program as it is called there.
    fn points(&self) -> Outcome<Vec<(Vec<Binding>, Program)>> {
        let count = self.sweep.first().map_or(1, |sweep| sweep.values.len());
        if let Some(Sweep { name, values }) = self.sweep.iter().find(|sweep| sweep.values.len() != count) {
            let (first, found) = (&self.sweep[0].name, values.len());
            return Err(Failure::Usage(format!(
                "sweeps move together, but `{first}` has {count} values and `{name}` has {found}"
            )));
        }
        if self.program.inputs.streams() {
            return Err(Failure::Usage("compare reads its data many times, so it needs a file and not `-`".to_owned()));
        }
        let point = |place: usize| {
            let setting: Vec<Binding> =
                self.sweep.iter().map(|sweep| (sweep.name.clone(), sweep.values[place].clone())).collect();
            let mut program = self.program.clone();
            for binding in &setting {
                if is_data_file(&binding.1) { &mut program.inputs.data } else { &mut program.inputs.arg }
                    .push(binding.clone());
            }
            (setting, program)
        };
        Ok((0..count).map(point).collect())
    }
}

impl PlanFlags {
    pub fn plan(&self) -> Plan {
        let PlanFlags { repeats, time_limit, epsilon, .. } = *self;
        let backends = if self.backends.is_empty() { Plan::default().backends } else { self.backends.clone() };
        Plan {
            backends,
            sizes: Some(self.sizes.clone()).filter(|sizes| !sizes.is_empty()),
            repeats,
            time_limit,
            epsilon,
        }
    }
}

/// Compares backends on `model`, and prints as much as `format` can while it goes. `command` would run the model.
pub fn compare(
    model: &Model,
    options: &Options,
    plan: &Plan,
    setting: &[Binding],
    command: String,
    format: Format,
    monitor: &Monitor,
) -> Outcome<Case> {
    super::run::tell_made_up(model, format);
    let look = terminal::look();
    let mut progress = |comparison: &Comparison| match format {
        Format::Table => monitor.output(|| terminal::print(&report::comparison_progress(setting, comparison, look))),
        Format::Jsonl => monitor.output(|| terminal::write_out(|out| report::write_last_row(out, setting, comparison))),
        Format::Json | Format::Csv => {}
    };
    let comparison = model.compare(options, plan, monitor, &mut progress);
    monitor.finish()?;
    let case = Case { setting: setting.to_vec(), command, comparison: comparison? };
    if format == Format::Table {
        terminal::print(&report::comparison_conclusion(&case, look))?;
    }
    Ok(case)
}

/// Prints what `format` could not print as the comparisons went.
pub fn show_cases(cases: &[Case], format: Format) -> Outcome {
    match format {
        Format::Table if cases.len() > 1 => {
            terminal::print(&format!("\n{}", report::sweep_summary(cases, terminal::look())))
        }
        Format::Table | Format::Jsonl => Ok(()),
        Format::Json => terminal::write_out(|out| report::write_comparison_json(out, cases)),
        Format::Csv => terminal::write_out(|out| report::write_comparison_csv(out, cases)),
    }
}

/// The `verger run` that asks the same question, as a shell reads it.
fn run_command(program: &Program, flags: &InferenceFlags) -> String {
    let mut words = vec!["verger".to_owned(), "run".to_owned(), program.file.display().to_string()];
    let mut add = |flag: &str, value: String| words.extend([flag.to_owned(), value]);
    program.query.iter().for_each(|query| add("--query", query.clone()));
    program.inputs.arg.iter().for_each(|(name, value)| add("--arg", format!("{name}={value}")));
    program.inputs.data.iter().for_each(|(name, file)| add("--data", format!("{name}={file}")));
    flags.only.labels.iter().for_each(|label| add("--only", label.to_string()));
    flags.engine.max_memory.iter().for_each(|bytes| add("--max-memory", bytes.to_string()));
    flags.engine.max_steps.iter().for_each(|steps| add("--max-steps", steps.to_string()));
    words.extend(flags.filtering.then(|| "--filtering".to_owned()));
    let is_plain = |word: &str| word.chars().all(|letter| letter.is_alphanumeric() || "-_=:./,+".contains(letter));
    let quoted = |word: String| if is_plain(&word) { word } else { format!("'{}'", word.replace('\'', r"'\''")) };
    words.into_iter().map(quoted).collect::<Vec<_>>().join(" ")
}

fn is_data_file(value: &str) -> bool {
    let path = Path::new(value);
    path.extension().is_some() && verger::data::Format::of(path).is_ok()
}

/// Commas inside brackets or strings are part of a value.
fn sweep(text: &str) -> Result<Sweep, String> {
    let (name, list) = binding(text)?;
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    let is_separator = |letter: char| {
        match letter {
            _ if std::mem::take(&mut escaped) => return false,
            '\\' => escaped = in_string,
            '"' => in_string = !in_string,
            '(' | '[' | '{' if !in_string => depth += 1,
            ')' | ']' | '}' if !in_string => depth -= 1,
            _ => {}
        }
        letter == ',' && depth == 0 && !in_string
    };
    let values: Vec<String> = list.split(is_separator).map(|value| value.trim().to_owned()).collect();
    if values.iter().any(String::is_empty) {
        Err("one of the values is empty".to_owned())
    } else {
        Ok(Sweep { name, values })
    }
}

fn above_zero(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|&number| number > 0.0).ok_or_else(|| "expected a number above 0".to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sweep_splits_only_between_values() {
        let sweep = super::sweep(r#"x=3, {:a 1, :b [2,3]},"a,\",(",data/b.csv"#).unwrap();
        assert_eq!(sweep.values, ["3", "{:a 1, :b [2,3]}", r#""a,\",(""#, "data/b.csv"]);
    }
}
