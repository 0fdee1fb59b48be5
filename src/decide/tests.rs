//! The mathematics on agents that are made by hand, against plain value iteration and differences of the loss.

use super::graph::{Agent, Graph, Scope};
use super::learn::{Capacity, GraphLoss, Group, Loss, Problem, Uncertainty, estimate, uncertainty};
use super::linear::{LinearLoss, Regulator, System, stacked};
use super::rows::Rows;
use super::settings::{Backup, Learning, Objective, Planning};
use super::solve::{Choice, Solution, Source};
use crate::datum::Datum;
use crate::fault::Result;
use crate::infer::{Ending, Pending, PendingId, RunId};
use crate::math::dot;
use crate::random::derive;

/// A probability, the amounts of features 0, 1 and so on, and the next state if the run goes on.
type Transition = (f64, Vec<f64>, Option<usize>);

/// The transitions of each action of each state. Runs start in state 0.
#[derive(Clone)]
struct Mdp(Vec<Vec<Vec<Transition>>>);

impl Mdp {
    fn ending(&self, (probability, amounts, next): &Transition) -> Ending {
        let features = (0..).map(Datum::Int).zip(amounts.iter().copied()).collect();
        Ending { probability: *probability, features, next: next.map(|state| state as PendingId) }
    }

    fn graph(&self, horizon: Option<usize>) -> Graph {
        Graph::of(&mut self.clone(), Scope { horizon, has_outcomes: true, has_goals: false }, 4 << 30, &()).unwrap()
    }

    /// Two to six actions in each state, which cost about 2.5 under `WEIGHTS` and end the run now and then.
    fn random(seed: u64, states: usize) -> Mdp {
        let mut draws = (0..).map(|draw| derive(seed, &[draw]));
        let mut below = move |bound: usize| draws.next().unwrap() as usize % bound;
        let mut mdp = vec![Vec::new(); states];
        for actions in &mut mdp {
            for _ in 0..2 + below(5) {
                let mut transition = |probability| {
                    let amounts = vec![1.0, below(3) as f64, below(100) as f64 / 100.0];
                    (probability, amounts, (below(20) > 0).then(|| below(states)))
                };
                actions.push([0.6, 0.3, 0.1].map(&mut transition).to_vec());
            }
        }
        Mdp(mdp)
    }

    /// V of state 0 after so many plain backups.
    fn iterated(&self, weights: &[f64], planning: Planning, backups: usize) -> f64 {
        let mut values = vec![0.0; self.0.len()];
        for _ in 0..backups {
            let worth = |(_, amounts, next): &Transition| {
                dot(weights, amounts) + planning.discount * next.map_or(0.0, |next| values[next])
            };
            let soft = |terms: Vec<f64>| crate::math::log_sum_exp(&terms);
            let q = |action: &Vec<Transition>| match planning.backup {
                Backup::LatentCrf => soft(action.iter().map(|way| way.0.ln() + worth(way)).collect()),
                _ => action.iter().map(|way| way.0 * worth(way)).sum(),
            };
            let value = |actions: &Vec<Vec<Transition>>| match planning.backup {
                Backup::Optimal => actions.iter().map(q).fold(f64::NEG_INFINITY, f64::max),
                _ => soft(actions.iter().map(q).collect()),
            };
            values = self.0.iter().map(value).collect();
        }
        values[0]
    }
}

impl Agent for Mdp {
    fn start(&mut self) -> Result<Vec<Ending>> {
        Ok(vec![self.ending(&(1.0, Vec::new(), Some(0)))])
    }

    fn step(&mut self, run: RunId, action: usize) -> Result<Vec<Ending>> {
        Ok(self.0[run as usize][action].iter().map(|transition| self.ending(transition)).collect())
    }

    fn take_pending(&mut self, state: PendingId) -> Pending {
        let options = (0..self.0[state as usize].len() as i64).map(Datum::Int).collect();
        Pending { run: state, seen: Datum::Int(state.into()), options }
    }
}

const WEIGHTS: [f64; 3] = [-2.5, 0.3, -0.7];

fn plannings() -> impl Iterator<Item = Planning> {
    let limits = [(Some(7), 1.0), (Some(7), 0.8), (None, 0.9), (None, 1.0)];
    let backups = [Backup::Causal, Backup::Optimal, Backup::LatentCrf];
    limits.into_iter().flat_map(move |(horizon, discount)| backups.map(|backup| Planning { horizon, discount, backup }))
}

fn solved(graph: &Graph, weights: &[f64], planning: Planning) -> Option<Solution> {
    let mut solution = Solution::new(graph, planning, None);
    solution.solve(graph, weights).ok().map(|()| solution)
}

fn value(mdp: &Mdp, weights: &[f64], planning: Planning) -> Option<f64> {
    let graph = mdp.graph(planning.horizon);
    solved(&graph, weights, planning).map(|solution| solution.value(&graph, graph.beginning()))
}

#[track_caller]
fn assert_close(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance * (1.0 + expected.abs()), "{found} is not {expected}");
}

/// Walks of up to six steps that take every option and edge in turn.
fn walks(graph: &Graph) -> Rows<Choice> {
    let mut walks = Rows::default();
    for walk in 0..12 {
        let mut place = graph.beginning();
        for step in 0..6 {
            let pick = |count: usize| derive(walk, &[step, count as u64]) as usize % count;
            let edges: Vec<_> = graph.edges_from(place).collect();
            let node = edges[pick(edges.len())].node as usize;
            if node == graph.nodes() {
                break;
            }
            let pairs = graph.pairs_of(node);
            let choice = Choice { layer: place.layer, node, pair: pairs.start + pick(pairs.len()) };
            walks.add(choice);
            place = choice.place(graph);
        }
        walks.close();
    }
    walks
}

fn loss_of<'a>(graph: &'a Graph, episodes: Rows<Choice>, learning: &Learning) -> GraphLoss<'a> {
    let capacity = Capacity { threads: Some(1), max_memory: 4 << 30 };
    GraphLoss::new(graph, None, vec![Group::new(graph, None, episodes, learning)], learning, capacity).unwrap()
}

fn assert_gradient_is_exact(loss: &mut dyn Loss, weights: &[f64]) {
    let (value, gradient) = loss.evaluate(weights).unwrap();
    assert_close(loss.episode_losses().unwrap().iter().sum(), value, 1e-10);
    for (index, &slope) in gradient.iter().enumerate() {
        let [above, below] = [1e-5, -1e-5].map(|step| {
            let mut moved = weights.to_vec();
            moved[index] += step;
            loss.evaluate(&moved).unwrap().0
        });
        assert_close(slope, (above - below) / 2e-5, 1e-5);
    }
}

#[test]
fn the_fast_exponential_is_good_to_two_places() {
    let logs: Vec<f64> = (0..70_000).map(|step| f64::from(step) * -0.0101).collect();
    let mut found = [&logs[..], &[f64::NEG_INFINITY, f64::NAN]].concat();
    crate::math::exp_each_negative(&mut found);
    logs.iter().zip(&found).for_each(|(log, found)| assert_close(found / log.exp(), 1.0, f64::EPSILON));
    assert!(found[logs.len()] == 0.0 && found[logs.len() + 1].is_nan());
}

#[test]
fn every_backup_agrees_with_value_iteration() {
    // The largest is too wide to eliminate, and the smallest have several components.
    for (seed, states) in [(1, 1), (2, 3), (3, 8), (4, 40), (5, 700)] {
        let mdp = Mdp::random(seed, states);
        for planning in plannings() {
            let expected =
                mdp.iterated(&WEIGHTS, planning, planning.horizon.unwrap_or(if states < 100 { 3000 } else { 600 }));
            assert_close(value(&mdp, &WEIGHTS, planning).unwrap(), expected, 1e-10);
        }
    }
}

#[test]
fn a_value_is_expected_utility_plus_causal_entropy() {
    for (mdp, planning) in
        [8, 700].into_iter().flat_map(|states| plannings().map(move |planning| (Mdp::random(6, states), planning)))
    {
        let graph = mdp.graph(planning.horizon);
        let solution = solved(&graph, &WEIGHTS, planning).unwrap();
        for place in [graph.beginning(), walks(&graph)[1][1].place(&graph)] {
            let expected = solution.expected(&graph, place).unwrap();
            let (utility, value) = (dot(&WEIGHTS, &expected.features), solution.value(&graph, place));
            match planning.backup {
                Backup::Causal => assert_close(utility + expected.entropy, value, 1e-10),
                Backup::Optimal => assert_close(utility, value, 1e-10),
                Backup::LatentCrf => assert!(utility + expected.entropy < value, "it counts on luck"),
            }
        }
    }
}

#[test]
fn the_gradients_of_both_objectives_are_exact() {
    let mdp = Mdp::random(7, 12);
    for planning in plannings().filter(|planning| planning.backup != Backup::Optimal) {
        let graph = mdp.graph(planning.horizon);
        for objective in [Objective::Likelihood, Objective::FeatureMatching] {
            let learning = Learning { planning, objective, ..Learning::default() };
            assert_gradient_is_exact(&mut loss_of(&graph, walks(&graph), &learning), &WEIGHTS);
        }
    }
}

#[test]
fn second_derivatives_agree_with_differences_of_the_gradient() {
    // Each state has a feature of its own too, so the weights fill more than one vector.
    let mut mdp = Mdp::random(10, 20);
    for (state, actions) in mdp.0.iter_mut().enumerate() {
        actions.iter_mut().flatten().for_each(|way| way.1.extend((0..20).map(|other| f64::from(other == state))));
    }
    let weights: Vec<f64> = WEIGHTS.into_iter().chain((0..20).map(|state| f64::from(state).sin() / 4.0)).collect();
    for planning in plannings().filter(|planning| planning.backup == Backup::Causal) {
        let graph = mdp.graph(planning.horizon);
        for objective in [Objective::Likelihood, Objective::FeatureMatching] {
            let mut loss = loss_of(&graph, walks(&graph), &Learning { planning, objective, ..Learning::default() });
            loss.evaluate(&weights).unwrap();
            let found = loss.second_order(&()).unwrap();
            assert_eq!(found.slopes.nrows(), if objective == Objective::Likelihood { 0 } else { 12 });
            for index in 0..weights.len() {
                let [above, below] = [1e-5, -1e-5].map(|step| {
                    let mut moved = weights.clone();
                    moved[index] += step;
                    [loss.evaluate(&moved).unwrap().1, loss.episode_losses().unwrap()]
                });
                for (part, matrix) in [&found.curvature, &found.slopes].into_iter().enumerate() {
                    for (row, &entry) in matrix.column(index).iter().enumerate() {
                        assert_close(entry, (above[part][row] - below[part][row]) / 2e-5, 1e-6);
                    }
                }
            }
        }
    }
}

#[test]
fn information_is_the_expected_square_of_the_score() {
    let mdp = Mdp::random(8, 12);
    for discount in [1.0, 0.8] {
        let planning = Planning { horizon: Some(7), discount, backup: Backup::Causal };
        let graph = mdp.graph(planning.horizon);
        let log_probability = |choice, feature: usize, step: f64| {
            let weights: [f64; 3] = std::array::from_fn(|at| WEIGHTS[at] + if at == feature { step } else { 0.0 });
            solved(&graph, &weights, planning).unwrap().log_probability(&graph, choice)
        };
        let score =
            |choice, feature| (log_probability(choice, feature, 1e-5) - log_probability(choice, feature, -1e-5)) / 2e-5;
        let walk = walks(&graph)[1].to_vec();
        let visits: Vec<_> = walk.iter().map(|step| Source { layer: step.layer, at: step.node, runs: 2.0 }).collect();
        let found = solved(&graph, &WEIGHTS, planning).unwrap().information(&graph, &visits).unwrap();
        for (row, column) in (0..9).map(|entry| (entry / 3, entry % 3)) {
            let choices =
                walk.iter().flat_map(|&step| graph.pairs_of(step.node).map(move |pair| Choice { pair, ..step }));
            let term =
                |choice| 2.0 * log_probability(choice, 0, 0.0).exp() * score(choice, row) * score(choice, column);
            assert_close(found[(row, column)], choices.map(term).sum(), 1e-5);
        }
    }
}

/// Stay and count feature 0, or leave.
fn loiterer() -> Mdp {
    Mdp(vec![vec![vec![(1.0, vec![1.0], Some(0))], vec![(1.0, vec![0.0], None)]]])
}

#[test]
fn a_cycle_has_a_value_exactly_when_it_costs_something() {
    for cost in [10.0, 0.5, 1e-3, 1e-6] {
        let expected = -(-f64::exp_m1(-cost)).ln();
        assert_close(value(&loiterer(), &[-cost], Planning::default()).unwrap(), expected, 1e-8);
    }
    for reward in [0.0, 1e-6, 0.1, 50.0] {
        assert_eq!(value(&loiterer(), &[reward], Planning::default()), None, "{reward}");
    }
    let optimal = Planning { backup: Backup::Optimal, ..Planning::default() };
    assert_eq!([-1.0, 0.0, 1e-3].map(|weight| value(&loiterer(), &[weight], optimal)), [Some(0.0), Some(0.0), None]);
}

#[test]
fn a_run_that_never_ends_has_a_value_only_if_it_earns_nothing() {
    let prisoner = Mdp(vec![vec![vec![(1.0, vec![3.0, 0.0], Some(1))]], vec![vec![(1.0, vec![0.0, 1.0], Some(1))]]]);
    let values = [-1e-3, 0.0, 1e-3].map(|weight| value(&prisoner, &[1.0, weight], Planning::default()));
    assert_eq!(values, [None, Some(3.0), None]);
    let graph = prisoner.graph(None);
    let expected =
        solved(&graph, &[1.0, 0.0], Planning::default()).unwrap().expected(&graph, graph.beginning()).unwrap();
    assert_eq!(expected.features, [3.0, f64::INFINITY]);
}

#[test]
fn a_discount_near_one_is_solved_precisely() {
    let idler = Mdp(vec![vec![vec![(1.0, vec![1.0], Some(0))], vec![(1.0, vec![0.0], Some(0))]]]);
    let found = value(&idler, &[-1.0], Planning { discount: 0.9999, ..Planning::default() }).unwrap();
    assert_close(found, (-1_f64).exp().ln_1p() / (1.0 - 0.9999), 1e-11);
}

#[test]
fn the_way_out_is_found_though_chance_would_never_find_it() {
    // One wrong move in three hundred sends the agent back to the start.
    let onwards = |state: usize| vec![(1.0, vec![1.0], (state < 299).then_some(state + 1))];
    let lock = Mdp((0..300).map(|state| vec![vec![(1.0, vec![0.5], Some(0))], onwards(state)]).collect());
    let returning = (-0.5_f64).exp() / -f64::exp_m1(-1.0);
    for (backup, expected) in [(Backup::Causal, -300.0 - (-returning).ln_1p()), (Backup::Optimal, -300.0)] {
        assert_close(value(&lock, &[-1.0], Planning { backup, ..Planning::default() }).unwrap(), expected, 1e-10);
    }
}

/// A square of cells, in which a move fails one time in five, and the far corner ends the run. Feature 0 is a toll that
/// leaves many cheap cycles, and feature 1 counts the arrival.
fn field(side: usize) -> Mdp {
    let actions = |cell: usize| {
        let (x, y) = (cell / side, cell % side);
        let toll = 1.0 + (derive(8, &[cell as u64]) % 3) as f64;
        let neighbours = [(x + 1, y), (x, y + 1), (x.saturating_sub(1), y), (x, y.saturating_sub(1))];
        neighbours.map(|(x, y)| {
            let to = Some(x.min(side - 1) * side + y.min(side - 1)).filter(|&to| to + 1 < side * side);
            vec![(0.8, vec![toll, f64::from(to.is_none())], to), (0.2, vec![toll, 0.0], Some(cell))]
        })
    };
    Mdp((0..side * side).map(|cell| actions(cell).to_vec()).collect())
}

#[test]
fn a_large_field_of_cheap_cycles_is_crossed() {
    let field = field(30);
    for planning in plannings().filter(|planning| planning.horizon.is_none()) {
        let planning = Planning { discount: if planning.discount < 1.0 { 0.9999 } else { 1.0 }, ..planning };
        let graph = field.graph(None);
        // The second solution starts from the first, whose values are far too high.
        let mut solution = solved(&graph, &[-1.5, 0.0], planning).unwrap();
        solution.solve(&graph, &[-20.0, 0.0]).unwrap();
        let expected = field.iterated(&[-20.0, 0.0], planning, 350);
        assert_close(solution.value(&graph, graph.beginning()), expected, 1e-10);
        assert_close(value(&field, &[-20.0, 0.0], planning).unwrap(), expected, 1e-10);
    }
}

#[test]
fn where_steps_are_free_the_best_run_takes_a_prize_and_puts_off_a_fine() {
    let optimal = Planning { backup: Backup::Optimal, ..Planning::default() };
    assert_close(value(&field(30), &[0.0, 7.0], optimal).unwrap(), 7.0, 1e-10);
    assert_close(value(&field(30), &[0.0, -7.0], optimal).unwrap(), 0.0, 1e-10);
}

#[test]
fn a_fit_finds_a_finite_start_and_the_closed_form() {
    // Staying has probability exp(w), so six stays and two exits give exp(w) = 3/4, with information 6 / (1 - 3/4).
    let graph = loiterer().graph(None);
    let mut episodes = Rows::default();
    for stays in [1, 5] {
        episodes.push(std::iter::repeat_n(0, stays).chain([1]).map(|pair| Choice { layer: 0, node: 0, pair }));
    }
    let learning = Learning { l2: Some(0.0), ..Learning::default() };
    let mut loss = loss_of(&graph, episodes, &learning);
    let problem = Problem { learning: &learning, actions: 8, max_memory: 4 << 30, watcher: &() };
    let mut found = estimate(&mut loss, problem).unwrap();
    let Uncertainty { standard_errors: errors, undetermined, .. } = uncertainty(&mut loss, problem, &mut found);
    assert!(found.converged && found.warnings(&learning).is_empty() && undetermined.all().is_empty());
    assert_close(found.weights[0], 0.75_f64.ln(), 1e-7);
    assert_close(errors[0].unwrap(), 24_f64.sqrt().recip(), 1e-5);
}

#[test]
fn the_penalty_shares_a_weight_between_twin_features() {
    // Only w₀ + 2w₁ matters, and of the pairs with one such sum the shortest has w₁ = 2w₀.
    let mut mdp = Mdp::random(9, 6);
    mdp.0.iter_mut().flatten().flatten().for_each(|way| way.1 = vec![1000.0 * way.1[1], 2000.0 * way.1[1]]);
    let (planning, graph) = (Planning { horizon: Some(7), ..Planning::default() }, mdp.graph(Some(7)));
    let learning = Learning { planning, l2: Some(0.1), ..Learning::default() };
    let episodes = walks(&graph);
    let problem = Problem { learning: &learning, actions: episodes.items().len(), max_memory: 4 << 30, watcher: &() };
    let found = estimate(&mut loss_of(&graph, episodes, &learning), problem).unwrap();
    assert!(found.converged);
    assert_close(found.weights[1] / found.weights[0], 2.0, 1e-3);
}

fn datum(text: &str) -> Datum {
    crate::syntax::read_datum(&crate::source::Source::new("test", text)).unwrap()
}

#[test]
fn a_linear_agent_agrees_with_quadrature() {
    let system = System::read(&datum("{:A [[0.9]], :B [[0.5]], :noise [[0.2]], :mean [1]}")).unwrap();
    let utility = system.utility(&datum("{:Q [[-1]], :R [[-0.3]]}")).unwrap();
    let integral =
        |integrand: &dyn Fn(f64) -> f64| (-400..=400).map(|at| integrand(f64::from(at) / 20.0) / 20.0).sum::<f64>();
    for backup in [Backup::Causal, Backup::LatentCrf] {
        let last = |state: f64| 0.95 * (-state * state + (std::f64::consts::PI / 0.3).ln() / 2.0);
        let noise = |by: f64| (-by * by / 0.4).exp() / (0.4 * std::f64::consts::PI).sqrt();
        let ahead = |mean: f64| match backup {
            Backup::LatentCrf => integral(&|by| noise(by) * last(mean + by).exp()).ln(),
            _ => integral(&|by| noise(by) * last(mean + by)),
        };
        let expected = integral(&|action| (-1.0 - 0.3 * action * action + ahead(0.9 + 0.5 * action)).exp()).ln();
        let regulator =
            Regulator::solve(&system, &utility, 2, Planning { horizon: Some(2), discount: 0.95, backup }).unwrap();
        assert_close(regulator.stages[0].value.at(&system.mean), expected, 1e-11);
    }
}

#[test]
fn the_gradients_of_a_linear_agent_are_exact() {
    let system = "{:A [[1 0.5] [0 0.9]], :B [[0.1] [0.5]], :noise [[0.02 0.01] [0.01 0.05]], :mean [1 0]}";
    let system = System::read(&datum(system)).unwrap();
    let step = |at: i32| {
        stacked(&vec![f64::from(at).cos(), f64::from(at).sin()].into(), &vec![f64::from(at * at).sin()].into())
    };
    let episodes: Vec<Vec<_>> = [0..5, 5..10, 10..13].map(|steps| steps.map(step).collect()).into();
    let (likelihood, matching) = (Objective::Likelihood, Objective::FeatureMatching);
    for (backup, objective) in
        [(Backup::Causal, likelihood), (Backup::LatentCrf, likelihood), (Backup::Causal, matching)]
    {
        let planning = Planning { horizon: Some(5), discount: 0.9, backup };
        let learning = Learning { planning, objective, ..Learning::default() };
        let mut loss = LinearLoss::new(&system, episodes.clone(), 5, &learning).unwrap();
        assert_gradient_is_exact(&mut loss, &[-1.0, 0.2, -0.5, -0.4]);
    }
}
