//! A series against its true labels.

use super::{Align, Columns, Look, Tone, shorten};
use crate::Accuracy;
use crate::report::figures::{count, counted, rounded};

/// A matrix of more classes is left to the JSON.
const MOST_CLASSES: usize = 30;

/// The share that is right, and the confusion matrix, with a row for each true class.
pub fn accuracy_table(accuracy: &Accuracy, look: Look) -> String {
    let percent = |share: f64| if share.is_nan() { String::new() } else { format!("{:.1}%", 100.0 * share) };
    let mut text = format!(
        "{}  {} right of {}, log-loss {}\n",
        look.paint(Tone::Strong, &shorten(&accuracy.label.to_string(), look.width / 2)),
        percent(accuracy.share()),
        counted(accuracy.steps(), "labelled step"),
        rounded(accuracy.log_loss, 0.001),
    );
    let classes = accuracy.classes.len();
    if classes > MOST_CLASSES {
        return text + &format!("  --format json has the confusion matrix of its {classes} classes\n");
    }
    // Where the names do not fit across the page, the columns have the numbers of the rows.
    let names: Vec<String> = accuracy.classes.iter().map(|class| shorten(&class.to_string(), 20)).collect();
    let is_numbered = names.iter().map(|name| name.len().max(4) + 2).sum::<usize>() + 32 > look.width;
    let heading = |(class, name): (usize, &String)| if is_numbered { (class + 1).to_string() } else { name.clone() };
    let headings: Vec<String> = names.iter().enumerate().map(heading).collect();
    let counts = headings.iter().map(|heading| (heading.as_str(), Align::Right));
    let mut table = Columns::new([("true", Align::Left)].into_iter().chain(counts).chain([("recall", Align::Right)]));
    for (class, (name, row)) in names.iter().zip(&accuracy.confusion).enumerate() {
        let name = if is_numbered { format!("{} {name}", class + 1) } else { name.clone() };
        let cell = |&steps: &usize| (count(steps), if steps == 0 { Tone::Faint } else { Tone::Plain });
        let recall = (percent(row[class] as f64 / row.iter().sum::<usize>() as f64), Tone::Plain);
        table.row([(name, Tone::Strong)].into_iter().chain(row.iter().map(cell)).chain([recall]));
    }
    text += &table.render(look, &[]);
    text
}
