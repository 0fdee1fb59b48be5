//! One transition of the No-U-Turn sampler (Hoffman and Gelman 2014), with multinomial sampling and the generalised
//! criterion (Betancourt 2017), which is checked across each pair of subtrees too, as in Stan.

use multiversion::multiversion;
use rand::RngExt;

use super::metric::Metric;
use crate::fault::{FaultKind, Result};
use crate::infer::posterior::{Height, Posterior};
use crate::math::{exp, standard_normal, striped_dot};
use crate::random::Rng;

/// A trajectory whose energy has risen by this has diverged.
const DIVERGENCE: f64 = 1000.0;
/// One whose energy has risen by this has met a stiff place, and nearly diverged.
const STRAIN: f64 = 6.0;
/// A place on the way to a fault that is this much lower than the chain's holds nothing of the posterior.
const NEGLIGIBLE: f64 = 20.0;
const BISECTIONS: usize = 16;

#[derive(Clone, Default)]
pub struct Point {
    pub position: Vec<f64>,
    pub gradient: Vec<f64>,
    pub log_density: f64,
}

/// How a trajectory is made.
#[derive(Clone, Copy)]
pub struct Settings<'m> {
    pub metric: &'m Metric,
    pub step_size: f64,
    /// It takes at most 2 to this power of steps, less one.
    pub most_depth: usize,
    /// Whether a fault of the program's only ends it, as in warm-up, when the chain may be far from the posterior.
    pub is_lenient: bool,
}

/// Why a trajectory has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    UTurn,
    Depth,
    Divergence,
    /// It has met a run that is impossible.
    Boundary,
    /// As for [`Height::Refused`] and [`Height::Outside`].
    Refused,
    Outside,
}

pub struct Transition {
    pub end: End,
    pub has_moved: bool,
    pub is_strained: bool,
    pub depth: usize,
    pub step_size: f64,
    /// The mean probability with which a plain Hamiltonian move would have accepted each step.
    pub acceptance: f64,
    /// That of the point that was picked.
    pub energy: f64,
}

/// An end of the trajectory. The momentum and the force are in the metric's own coordinates, in which it is the identity.
#[derive(Default)]
struct Edge {
    point: Point,
    momentum: Vec<f64>,
    force: Vec<f64>,
}

/// Some steps in a row, by the momenta at their ends and the sum of all.
#[derive(Default)]
struct Span {
    first: Vec<f64>,
    last: Vec<f64>,
    sum: Vec<f64>,
}

/// The memory of a transition.
#[derive(Default)]
pub struct Trajectory {
    /// The one that lies back in time, and the one ahead.
    edges: [Edge; 2],
    /// The trajectory so far, and then the finished subtrees of the tree that is to double it.
    spans: Vec<Span>,
    /// The point that has been picked from that tree.
    candidate: Point,
    /// The last step's change of position.
    shift: Vec<f64>,
    scratch: Vec<f64>,
}

/// What a transition has found so far. A weight is the density in phase space, over that at the start.
struct Tally {
    start_energy: f64,
    steps: usize,
    acceptances: f64,
    tree_weight: f64,
    candidate_energy: f64,
    is_strained: bool,
}

impl Point {
    /// None unless the height is finite.
    pub fn at(posterior: &mut Posterior, position: Vec<f64>) -> Result<Option<Point>> {
        let mut gradient = vec![0.0; position.len()];
        let height = posterior.evaluate_leniently(&position, &mut gradient)?;
        let Height::Finite { log_density, .. } = height else { return Ok(None) };
        Ok(Some(Point { position, gradient, log_density }))
    }

    fn copy(&mut self, other: &Point) {
        self.position.clone_from(&other.position);
        self.gradient.clone_from(&other.gradient);
        self.log_density = other.log_density;
    }
}

impl Span {
    fn start(&mut self, momentum: &Vec<f64>) {
        [&mut self.first, &mut self.last, &mut self.sum].into_iter().for_each(|own| own.clone_from(momentum));
    }
}

/// Adds `later` to the end of `earlier`, and says whether the result makes a U-turn.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
fn join(earlier: &mut Span, later: &mut Span, are_single: bool, scratch: &mut [f64]) -> bool {
    let mut has_turned = false;
    // Each half with the nearest step of the other. If the halves are single steps, that is the whole.
    let across = [(&earlier.sum, &later.first, &earlier.first), (&later.sum, &earlier.last, &later.last)];
    for (sum, near, far) in across.into_iter().filter(|_| !are_single) {
        scratch.iter_mut().zip(sum).zip(near).for_each(|((total, sum), near)| *total = sum + near);
        has_turned |= striped_dot(scratch, near) <= 0.0 || striped_dot(scratch, far) <= 0.0;
    }
    earlier.sum.iter_mut().zip(&later.sum).for_each(|(sum, more)| *sum += more);
    std::mem::swap(&mut earlier.last, &mut later.last);
    has_turned || striped_dot(&earlier.sum, &earlier.first) <= 0.0 || striped_dot(&earlier.sum, &earlier.last) <= 0.0
}

impl Edge {
    fn energy(&self) -> f64 {
        0.5 * striped_dot(&self.momentum, &self.momentum) - self.point.log_density
    }

    fn kick(&mut self, time: f64) {
        self.momentum.iter_mut().zip(&self.force).for_each(|(momentum, force)| *momentum += time * force);
    }
}

impl Trajectory {
    /// Moves `current` in a way that leaves the density invariant.
    pub fn transition(
        &mut self,
        posterior: &mut Posterior,
        settings: Settings,
        current: &mut Point,
        rng: &mut Rng,
    ) -> Result<Transition> {
        self.begin(settings, current, rng);
        let start_energy = self.edges[0].energy();
        let mut tally = Tally {
            start_energy,
            steps: 0,
            acceptances: 0.0,
            tree_weight: 0.0,
            candidate_energy: 0.0,
            is_strained: false,
        };
        let mut found = Transition {
            end: End::Depth,
            step_size: settings.step_size,
            has_moved: false,
            is_strained: false,
            depth: 0,
            acceptance: 0.0,
            energy: start_energy,
        };
        let (mut weight, mut last_side) = (1.0, 0);
        while found.depth < settings.most_depth {
            let side = usize::from(rng.random::<bool>());
            if std::mem::replace(&mut last_side, side) != side {
                let Span { first, last, .. } = &mut self.spans[0];
                std::mem::swap(first, last);
            }
            if let Some(end) = self.grow_tree(posterior, settings, side, found.depth, &mut tally, rng)? {
                found.end = end;
                break;
            }
            // Favouring the new tree leaves the density invariant too, and moves further.
            if rng.random::<f64>() * weight < tally.tree_weight {
                std::mem::swap(current, &mut self.candidate);
                (found.has_moved, found.energy) = (true, tally.candidate_energy);
            }
            weight += tally.tree_weight;
            found.depth += 1;
            if self.join(1, found.depth == 1) {
                found.end = End::UTurn;
                break;
            }
        }
        Ok(Transition {
            acceptance: tally.acceptances / tally.steps.max(1) as f64,
            is_strained: tally.is_strained,
            ..found
        })
    }

    fn begin(&mut self, settings: Settings, current: &Point, rng: &mut Rng) {
        let [back, ahead] = &mut self.edges;
        for own in [&mut self.shift, &mut self.scratch, &mut back.momentum, &mut back.force] {
            own.resize(current.position.len(), 0.0);
        }
        back.momentum.fill_with(|| standard_normal(rng));
        settings.metric.force(&current.gradient, &mut self.scratch, &mut back.force);
        back.point.copy(current);
        ahead.point.copy(current);
        ahead.momentum.clone_from(&back.momentum);
        ahead.force.clone_from(&back.force);
        self.spans.resize_with(self.spans.len().max(settings.most_depth + 2), Span::default);
        self.spans[0].start(&back.momentum);
    }

    /// Joins the span at `place` to the one before.
    fn join(&mut self, place: usize, are_single: bool) -> bool {
        let (earlier, later) = self.spans.split_at_mut(place);
        join(&mut earlier[place - 1], &mut later[0], are_single, &mut self.scratch)
    }

    /// Takes 2 to the power `depth` of steps from one side, and picks a candidate among them. Says why if it stops short.
    fn grow_tree(
        &mut self,
        posterior: &mut Posterior,
        settings: Settings,
        side: usize,
        depth: usize,
        tally: &mut Tally,
        rng: &mut Rng,
    ) -> Result<Option<End>> {
        tally.tree_weight = 0.0;
        let mut top = 0;
        for count in 1..=1_usize << depth {
            let end = self.leapfrog(posterior, settings, side)?;
            let edge = &self.edges[side];
            let rise = edge.energy() - tally.start_energy;
            let end = end.or((rise.is_nan() || rise > DIVERGENCE).then_some(End::Divergence));
            // No step size avoids a wall, so that says nothing of it.
            tally.steps += usize::from(!matches!(end, Some(End::Boundary | End::Outside)));
            tally.is_strained |= end.map_or(rise > STRAIN, |end| end == End::Divergence);
            if end.is_some() {
                return Ok(end);
            }
            let weight = exp((-rise).min(600.0));
            tally.acceptances += weight.min(1.0);
            tally.tree_weight += weight;
            if count == 1 || rng.random::<f64>() * tally.tree_weight < weight {
                self.candidate.copy(&edge.point);
                tally.candidate_energy = tally.start_energy + rise;
            }
            top += 1;
            self.spans[top].start(&edge.momentum);
            for level in 0..count.trailing_zeros() {
                if self.join(top, level == 0) {
                    return Ok(Some(End::UTurn));
                }
                top -= 1;
            }
        }
        Ok(None)
    }

    /// Takes one step from an edge, and says why if there is no finite height there.
    fn leapfrog(&mut self, posterior: &mut Posterior, settings: Settings, side: usize) -> Result<Option<End>> {
        let (edge, time) = (&mut self.edges[side], if side == 0 { -settings.step_size } else { settings.step_size });
        edge.kick(0.5 * time);
        settings.metric.shift(&edge.momentum, time, &mut self.shift);
        edge.point.position.iter_mut().zip(&self.shift).for_each(|(position, shift)| *position += shift);
        edge.point.log_density = match posterior.evaluate(&edge.point.position, &mut edge.point.gradient) {
            Ok(Height::Finite { log_density, .. }) => log_density,
            Ok(Height::Impossible) => return Ok(Some(End::Boundary)),
            Ok(Height::Refused) => return Ok(Some(End::Refused)),
            Ok(Height::Outside) => return Ok(Some(End::Outside)),
            Err(fault) => {
                let is_excused = fault.kind == FaultKind::Program
                    && (settings.is_lenient || has_overshot(posterior, &edge.point, &self.shift));
                return if is_excused { Ok(Some(End::Refused)) } else { Err(fault) };
            }
        };
        settings.metric.force(&edge.point.gradient, &mut self.scratch, &mut edge.force);
        edge.kick(0.5 * time);
        Ok(None)
    }
}

/// Whether the step that has come to a fault by `shift` left the posterior far behind on its way. `end` still has the log
/// density of the step's start.
#[cold]
fn has_overshot(posterior: &mut Posterior, end: &Point, shift: &[f64]) -> bool {
    let (mut sound, mut faulty) = (1.0_f64, 0.0);
    let mut gradient = end.gradient.clone();
    for _ in 0..BISECTIONS {
        let back = sound.midpoint(faulty);
        let position: Vec<f64> = end.position.iter().zip(shift).map(|(end, shift)| end - back * shift).collect();
        match posterior.evaluate(&position, &mut gradient) {
            Ok(Height::Finite { log_density, .. }) if log_density > end.log_density - NEGLIGIBLE => sound = back,
            Ok(Height::Outside) => sound = back,
            Ok(_) => return true,
            Err(_) => faulty = back,
        }
    }
    false
}
