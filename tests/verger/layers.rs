//! The modules of `src/` depend one way, as the map in `docs/architecture.md` has them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{assert_none, root};

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn a_module_uses_only_its_own_row_and_those_above() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let map = page.split("\n## ").find(|section| section.starts_with("The map")).unwrap();
    let cells = map.lines().filter_map(|line| line.split('|').nth(1));
    let rows: BTreeMap<&str, usize> = cells
        .enumerate()
        .flat_map(|(row, cell)| cell.split('`').skip(1).step_by(2).map(move |name| (name, row)))
        .collect();
    let mut problems = Vec::new();
    for entry in fs::read_dir(root().join("src")).unwrap().map(|entry| entry.unwrap().path()) {
        let module = entry.file_stem().unwrap().to_str().unwrap();
        let Some(own) = rows.get(module) else {
            problems.extend((!["lib", "main"].contains(&module)).then(|| format!("the map lacks {module}")));
            continue;
        };
        for file in files_under(&entry) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            let used =
                code.flat_map(|line| line.split("crate::").skip(1)).filter_map(|path| path.split([':', ';']).next());
            let below = used.filter(|name| rows.get(name).is_some_and(|row| row > own));
            problems.extend(below.map(|name| format!("{} uses {name}", file.display())));
        }
    }
    assert_none(&problems);
}
