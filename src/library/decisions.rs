//! Policies and the weights behind them. The work is done above the library, by `decide`.

use super::{Context, Request, Role, builtins};
use crate::fault::Result;
use crate::value::Value;

/// The built-in that a [`Request::Policy`] comes from. Its arguments are that built-in's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyRequest {
    SoftPolicy,
    LearnWeights,
    LinearAgent,
    Ask(Question),
}

/// A built-in whose first argument is a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    SoftValue,
    ExpectedFeatures,
    CausalEntropy,
    SeenDist,
    ActionDist,
    Advance,
    LogLoss,
    LogLikelihood,
    ErrorRate,
    LogEpisode,
    CanEnd,
}

#[inline]
fn serve(cx: &mut Context, request: PolicyRequest, arguments: &[Value]) -> Result<Value> {
    cx.server.serve(Request::Policy(request), cx, arguments)
}

#[inline]
fn ask(cx: &mut Context, question: Question, arguments: &[Value]) -> Result<Value> {
    serve(cx, PolicyRequest::Ask(question), arguments)
}

builtins! {
    /// The maximum causal entropy policy of `agent`, a function of no arguments that calls `decide` and `feature`, for a
    /// map from each feature to its weight. In `options`, `:horizon` bounds the number of decisions, `:discount` scales
    /// each later step, `:goal` ends a run when the agent sees it, and `:backup` is `:causal`, `:optimal` or `:latent-crf`.
    #[example("(let [shopper (fn [] (feature :price (decide :shop [3 5])))] (soft-value (soft-policy shopper {:price -1} {:backup :optimal})))" => "-3.0")]
    Effect "soft-policy"(cx, agent: Value, weights: Value, options: Option<Value>) [role: Some(Role::NestsFirst)] {
        serve(cx, PolicyRequest::SoftPolicy, &[agent, weights, options.unwrap_or_default()])
    }

    /// The value of the rest of the run: its expected utility plus, but for `:optimal`, its causal entropy.
    #[example("(exp (soft-value (soft-policy (fn [] (decide :fork [:left :right])) {})))" => "2.0")]
    Effect "soft-value"(cx, policy: Value) {
        ask(cx, Question::SoftValue, &[policy])
    }

    /// A map from each key of the policy's weights to its expected count over the rest of the run, discounted.
    #[example("(expected-features (soft-policy (fn [] (feature :price (decide :shop [3 5]))) {:price 0}))" => "{:price 4.0}")]
    Effect "expected-features"(cx, policy: Value) {
        ask(cx, Question::ExpectedFeatures, &[policy])
    }

    /// The entropy of the remaining actions, each given what the agent knows by then, discounted and in nats.
    #[example("(exp (causal-entropy (soft-policy (fn [] (decide :fork [:left :right])) {})))" => "2.0")]
    Effect "causal-entropy"(cx, policy: Value) {
        ask(cx, Question::CausalEntropy, &[policy])
    }

    /// The distribution of what the agent sees at its next decision, with `:end` for the run ending first.
    #[example("(probabilities (seen-dist (soft-policy (fn [] (when (sample (flip 0.25)) (decide :fork [:left]))) {})))" => "{:end 0.75, :fork 0.25}")]
    Effect "seen-dist"(cx, policy: Value) {
        ask(cx, Question::SeenDist, &[policy])
    }

    /// The distribution over the options of the next decision, if the agent sees `seen` there. With no horizon, a policy
    /// that has not been advanced also takes any later state of an MDP.
    #[example("(probabilities (action-dist (soft-policy (fn [] (decide :fork [:left :right])) {}) :fork))" => "{:left 0.5, :right 0.5}")]
    Effect "action-dist"(cx, policy: Value, seen: Value) {
        ask(cx, Question::ActionDist, &[policy, seen])
    }

    /// The policy for the rest of the run once the agent has seen `seen` and taken `action`, that step included. It is
    /// equal for equal belief, action and time left, so it can be part of a filter's state.
    #[example("(soft-value (advance (soft-policy (fn [] (feature :price (decide :shop [3 5]))) {:price -1}) :shop 5))" => "-5.0")]
    Effect "advance"(cx, policy: Value, seen: Value, action: Value) {
        ask(cx, Question::Advance, &[policy, seen, action])
    }

    /// The mean over the actions in `episodes` of minus the log probability of each, given what the agent knew. An
    /// episode is a vector of `[seen action]` pairs, and may stop early.
    #[example("(exp (log-loss (soft-policy (fn [] (decide :fork [:left :right])) {}) [[[:fork :left]]]))" => "2.0")]
    Effect "log-loss"(cx, policy: Value, episodes: Value) {
        ask(cx, Question::LogLoss, &[policy, episodes])
    }

    /// The sum over the actions in `episodes` of the log probability of each, given what the agent knew: for `factor`.
    #[example("(exp (log-likelihood (soft-policy (fn [] (decide :fork [:left :right])) {}) [[[:fork :left]]]))" => "0.5")]
    Effect "log-likelihood"(cx, policy: Value, episodes: Value) {
        ask(cx, Question::LogLikelihood, &[policy, episodes])
    }

    /// The share of the actions in `episodes` that a guess of the policy's likeliest action would miss. Ties share a guess.
    #[example("(error-rate (soft-policy (fn [] (feature :price (decide :shop [3 5]))) {:price -1}) [[[:shop 3]] [[:shop 5]]])" => "0.5")]
    Effect "error-rate"(cx, policy: Value, episodes: Value) {
        ask(cx, Question::ErrorRate, &[policy, episodes])
    }

    /// The weights under which `agent` best explains `episodes`. `options` takes those of `soft-policy`; `:objective`,
    /// which is `:likelihood` or `:feature-matching`; `:l2`, the penalty on squared weights, by default too weak to move
    /// one that the data determine; `:init`, weights to start from; `:fixed`, weights to hold; and `:goals`, one for each
    /// episode. With `:errors true` it gives a map of the `:weights` and their `:standard-errors`.
    #[example("(let [shopper (fn [] (feature :price (decide :shop [3 4])))] (format \"%.4f\" (:price (learn-weights shopper [[[:shop 3]] [[:shop 3]] [[:shop 4]]] {:l2 0}))))" => "\"-0.6931\"")]
    Effect "learn-weights"(cx, agent: Value, episodes: Value, options: Option<Value>) [role: Some(Role::NestsFirst)] {
        serve(cx, PolicyRequest::LearnWeights, &[agent, episodes, options.unwrap_or_default()])
    }

    /// An agent that sees a vector s, picks a vector a, and moves to `:A` s + `:B` a plus noise of covariance `:noise`. It
    /// starts at `:mean`, with covariance `:cov` if that is given. Its weights are the symmetric matrices `:Q` and `:R`,
    /// a step's utility is s'Qs + a'Ra, and it needs a `:horizon`.
    #[example("(let [cart (linear-agent {:A [[1]] :B [[1]] :noise [[0]] :mean [2]})] (soft-value (soft-policy cart {:Q [[-1]] :R [[-3]]} {:horizon 2 :backup :optimal})))" => "-7.0")]
    Effect "linear-agent"(cx, system: Value) {
        serve(cx, PolicyRequest::LinearAgent, &[system])
    }

    /// The log probability that the rest of the run is `episode`.
    Effect "%log-episode"(cx, policy: Value, episode: Value) {
        ask(cx, Question::LogEpisode, &[policy, episode])
    }

    /// Whether any run of the policy's agent ends.
    Effect "%can-end?"(cx, policy: Value) {
        ask(cx, Question::CanEnd, &[policy])
    }
}
