//! Takes the funnel out of latent numbers that could fit all their noisy readings exactly, as in a deconvolution or a
//! model of measurement error. As the noise shrinks, each is pinned to its reading.
//!
//! A *reading* of a draw is an observation whose location is affine in that draw. Where a draw has nothing but a reading or
//! two, a Gaussian with their own noise stands in for them, and the draw is moved in units of that (Kleppe 2019).

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::dist::{self, Declared, LogNormal};
use crate::graph::tape::{Builder, LOG, Lowering, Real};
use crate::graph::{Graph, NodeId, Op, Type};
use crate::infer::mcmc::Transform;
use crate::library::{ADD, DIVIDE, MULTIPLY, SUBTRACT};
use crate::math::exp;
use crate::value::Heap;

/// With more, no value of the draw fits them all, unless each has a noise of its own.
const MOST_READINGS: u32 = 2;
/// The operations between a draw and its reading.
const LONGEST_PATH: usize = 8;

/// From the draw, through affine operations that nothing else reads, to the density of the observation.
type Path = SmallVec<[NodeId; 4]>;

#[derive(Default)]
pub struct Readings {
    by_draw: FxHashMap<NodeId, Vec<Path>>,
    /// The nodes that the readings take in beside their draws, and so are to be lowered first. It may be empty.
    is_early: Vec<bool>,
}

/// The Gaussian `exp(shift x - precision x² / 2)` that stands in for the likelihood of a draw x.
#[derive(Clone, Copy)]
pub struct StandIn {
    pub precision: Real,
    pub shift: Real,
    /// `shift / precision`, if that is surely finite.
    pub centre: Option<Real>,
}

impl Readings {
    /// `readers` says how often the density reads each node.
    pub fn of(graph: &Graph, readers: &[u32]) -> Readings {
        let mut by_draw = FxHashMap::<NodeId, Vec<Path>>::default();
        let weights = graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Weight));
        for density in weights.map(|weight| graph.arguments(weight)[0]) {
            if let Some(mut path) = location(graph, density).and_then(|at| path_to(graph, readers, at, LONGEST_PATH)) {
                path.push(density);
                by_draw.entry(path[0]).or_default().push(path);
            }
        }
        let noise = |path: &Path| graph.arguments(path[path.len() - 1]).last().copied().unwrap_or_default();
        by_draw.retain(|&draw, paths| {
            paths.len() == readers[draw as usize] as usize
                && paths.windows(2).all(|pair| noise(&pair[0]) != noise(&pair[1]))
                && paths.iter().any(|path| !matches!(graph.node(noise(path)).op, Op::Constant))
        });
        // A single draw narrows with the noise too, but too little to make a funnel.
        if by_draw.len() < 2 {
            return Readings::default();
        }
        let mut is_early = vec![false; graph.nodes.len()];
        for step in by_draw.values().flatten().flat_map(|path| path.windows(2)) {
            let beside = graph.arguments(step[1]).iter().filter(|&&argument| argument != step[0]);
            beside.for_each(|&argument| is_early[argument as usize] = true);
        }
        for node in graph.ids().rev() {
            if is_early[node as usize] {
                graph.arguments(node).iter().for_each(|&argument| is_early[argument as usize] = true);
            }
        }
        by_draw.retain(|&draw, _| !is_early[draw as usize]);
        Readings { by_draw, is_early }
    }

    pub fn is_empty(&self) -> bool {
        self.by_draw.is_empty()
    }

    /// The nodes of `graph`, in an order in which each draw comes after all that its readings take in.
    pub fn order(&self, graph: &Graph) -> impl Iterator<Item = NodeId> {
        let is_early = |node: &NodeId| self.is_early.get(*node as usize).is_some_and(|&is_early| is_early);
        (0..self.is_early.len() as NodeId).filter(is_early).chain(graph.ids().filter(move |node| !is_early(node)))
    }

    /// That of `draw` at the traced run, which is constant, and then the one that varies.
    pub fn stand_ins(&self, graph: &Graph, heap: &Heap, lowering: &mut Lowering, draw: NodeId) -> Option<[StandIn; 2]> {
        let paths = self.by_draw.get(&draw)?;
        let now = stand_in(graph, paths, lowering, |lowering, node| lowering.real(heap, graph.value(node)))?;
        Some([now, stand_in(graph, paths, lowering, |lowering, node| lowering.real(heap, lowering.shadow(node)))?])
    }
}

/// The location of an observation whose value is known and whose log `density` has a location and a scale.
fn location(graph: &Graph, density: NodeId) -> Option<NodeId> {
    let (Op::ScalarDensity(family), &[observed, .., location, _]) = (graph.node(density).op, graph.arguments(density))
    else {
        return None;
    };
    let is_fit = dist::numbered(family.into()).has_location_and_scale() || usize::from(family) == LogNormal.number();
    (is_fit && matches!(graph.node(observed).op, Op::Constant)).then_some(location)
}

/// The path to `node` from the latest draw that few others read, and in which it is affine.
fn path_to(graph: &Graph, readers: &[u32], node: NodeId, longest: usize) -> Option<Path> {
    let affine_in = match graph.node(node).op {
        Op::Draw(_) if graph.node(node).ty == Type::Real && readers[node as usize] <= MOST_READINGS => {
            return Some(Path::from_slice(&[node]));
        }
        _ if longest == 0 || readers[node as usize] > 1 => return None,
        Op::Primitive(primitive) if std::ptr::eq(primitive, &DIVIDE) => &graph.arguments(node)[..1],
        Op::Primitive(primitive) if [&ADD, &SUBTRACT, &MULTIPLY].iter().any(|&own| std::ptr::eq(primitive, own)) => {
            graph.arguments(node)
        }
        Op::Dot => graph.arguments(node),
        _ => return None,
    };
    let paths = affine_in.iter().filter_map(|&argument| path_to(graph, readers, argument, longest - 1));
    let mut path = paths.max_by_key(|path| path[0])?;
    path.push(node);
    Some(path)
}

/// `real` gives the double of a node that is on no path.
fn stand_in(
    graph: &Graph,
    paths: &[Path],
    lowering: &mut Lowering,
    real: impl Fn(&mut Lowering, NodeId) -> Option<Real>,
) -> Option<StandIn> {
    let mut sum = StandIn::FLAT;
    for path in paths {
        let (mut slope, mut offset) = (Real::ONE, Real::ZERO);
        for step in path.windows(2) {
            let arguments = graph.arguments(step[1]);
            let place = arguments.iter().position(|&argument| argument == step[0])?;
            let operand = |&argument| if argument == step[0] { Some(offset) } else { real(lowering, argument) };
            let operands: SmallVec<[Real; 4]> = arguments.iter().map(operand).collect::<Option<_>>()?;
            let builder = &mut lowering.builder;
            match graph.node(step[1]).op {
                Op::Dot => {
                    slope = builder.product(slope, operands[place ^ 1]);
                    offset = builder.sum(operands.as_chunks().0.iter().map(|&[a, b]| (1.0, a, b)));
                }
                Op::Primitive(primitive) => {
                    // A sum has the slope of its one term that varies.
                    let is_sum = std::ptr::eq(primitive, &ADD) || std::ptr::eq(primitive, &SUBTRACT);
                    let mut slopes = if is_sum { [Real::ZERO; 2] } else { [operands[0], operands[1]] };
                    slopes[place] = slope;
                    (slope, offset) = (builder.apply(primitive, &slopes), builder.apply(primitive, &operands));
                }
                Op::ScalarDensity(family) => {
                    let is_log = usize::from(family) == LogNormal.number();
                    let observed = if is_log { builder.apply(&LOG, &operands[..1]) } else { operands[0] };
                    let (gap, noise) = (builder.linear([(1.0, observed), (-1.0, offset)]), operands[place + 1]);
                    let [steepness, score] = [slope, gap].map(|own| builder.apply(&DIVIDE, &[own, noise]));
                    let is_steady = paths.len() == 1 && builder.known(slope).is_some_and(f64::is_normal);
                    sum = StandIn {
                        precision: builder.add_product(sum.precision, steepness, steepness),
                        shift: builder.add_product(sum.shift, steepness, score),
                        centre: is_steady.then(|| builder.apply(&DIVIDE, &[gap, slope])),
                    };
                }
                _ => return None,
            }
        }
    }
    Some(sum)
}

impl StandIn {
    pub const FLAT: StandIn = StandIn { precision: Real::ZERO, shift: Real::ZERO, centre: None };

    /// The same on the unconstrained scale of `transform`, unless that has a bound and the centre varies or lies beyond it.
    pub fn unconstrained(self, builder: &mut Builder, transform: Transform) -> Option<StandIn> {
        let width = transform.high - transform.low;
        if transform.is_identity() {
            return Some(self);
        }
        let centre = builder.known(self.centre?)?;
        let slope = exp(transform.log_jacobian(centre)?) / if width.is_finite() { width } else { 1.0 };
        let precision = builder.linear([(slope * slope, self.precision)]);
        let centre = builder.constant(transform.unconstrain(centre));
        Some(StandIn { precision, shift: builder.product(precision, centre), centre: Some(centre) })
    }
}
