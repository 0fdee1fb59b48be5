//! The hosts in `examples/` run to their end.

#[path = "../../examples/host_function.rs"]
mod host_function;
#[path = "../../examples/online_filter.rs"]
mod online_filter;
#[path = "../../examples/own_backend.rs"]
mod own_backend;

#[test]
fn each_example_runs() {
    let examples = [host_function::main, online_filter::main, own_backend::main];
    assert_eq!(std::fs::read_dir(crate::support::root().join("examples")).unwrap().count(), examples.len());
    examples.into_iter().for_each(|main| main().unwrap());
}
