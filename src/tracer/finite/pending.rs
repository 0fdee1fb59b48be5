//! Collections whose members differ from run to run. One table of n optional members would have 2^n cases.
//!
//! Such a collection is left *pending*: a base with a log of edits, each made only where its guard holds. A look-up, a
//! count and the like are answered from the log. For any other use, the calls and choices that made it are done after all.

use rustc_hash::FxHashMap;

use super::{Attempt, FiniteTracer, Obstacle, is_finite};
use crate::library::{Builtin, Context, Operator};
use crate::tracer::Tracer;
use crate::value::{Holds, Identity, Items, Tag, Value};

/// A collection stays one table while it has at most this many cases, or holds at most the next many finite values.
const FEW_CASES: usize = 32;
pub(super) const FEW_PARTS: usize = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Set,
    Map,
    Vector,
    List,
}

#[derive(Clone, Copy)]
enum Change {
    /// At the front of a sequence or at its back.
    Add {
        is_first: bool,
    },
    /// `keys` is the set of the one key.
    Put {
        key: Value,
        keys: Value,
    },
    Remove {
        key: Value,
        keys: Value,
    },
    /// The item is another collection, which takes the place of the whole.
    Replace,
}

#[derive(Clone, Copy)]
struct Edit {
    previous: Option<usize>,
    guard: Value,
    change: Change,
    item: Value,
}

#[derive(Clone, Copy)]
struct Log {
    kind: Kind,
    base: Value,
    last: Option<usize>,
}

#[derive(Clone)]
enum Origin {
    Call(&'static Builtin, Box<[Value]>),
    Choice([Value; 3]),
    Done(Value),
}

/// A call of a built-in on a collection, with its other arguments.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Question {
    Get { key: Identity, default: Option<Identity> },
    Contains(Identity),
    Count,
    IsEmpty,
    End { is_first: bool },
}

#[derive(Default)]
pub(super) struct Pending {
    collections: FxHashMap<Identity, (Log, Origin)>,
    /// An edit comes after those before it in its log, and belongs to one base.
    edits: Vec<Edit>,
    answers: FxHashMap<(usize, Question), Value>,
}

impl Pending {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.collections.is_empty()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.collections.len() * 2 * size_of::<Origin>() + (self.edits.len() + self.answers.len()) * size_of::<Edit>()
    }

    fn log(&self, value: Value) -> Option<Log> {
        self.collections.get(&value.identity()).map(|collection| collection.0)
    }

    /// The table of `value` if that has been made, and otherwise `value`.
    fn current(&self, value: Value) -> Value {
        if let Some(&(_, Origin::Done(done))) = self.collections.get(&value.identity()) { done } else { value }
    }

    fn edit(&mut self, log: &mut Log, guard: Value, change: Change, item: Value) {
        self.edits.push(Edit { previous: log.last.replace(self.edits.len()), guard, change, item });
    }

    /// The edits from `last` back.
    fn backward(&self, last: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(last, |&edit| self.edits[edit].previous)
    }
}

impl FiniteTracer {
    /// `value` with a table for each pending collection in it.
    pub(super) fn resolved(&mut self, cx: &mut Context, value: Value) -> Attempt<Value> {
        let mut found = Items::new();
        cx.heap.search(value, Holds::Symbolic, |part| found.extend(self.pending.log(part).map(|_| part)));
        for &part in &found {
            let origin = self.pending.collections[&part.identity()].1.clone();
            let done = stacker::maybe_grow(64 << 10, 4 << 20, || {
                let done = match origin {
                    Origin::Call(builtin, arguments) => self.call_now(cx, builtin, &arguments)?,
                    Origin::Choice([test, yes, no]) => self.select_whole(cx, test, yes, no)?,
                    Origin::Done(done) => return Ok(done),
                };
                self.flattened(cx, done)
            })?;
            self.pending.collections.entry(part.identity()).and_modify(|collection| collection.1 = Origin::Done(done));
        }
        Ok(if found.is_empty() { value } else { cx.heap.replace_symbolic(value, &mut |one| self.pending.current(one)) })
    }

    /// The result of a call, if that is a pending collection or can be read from one.
    pub(super) fn call_on_log(
        &mut self,
        cx: &mut Context,
        builtin: &'static Builtin,
        arguments: &[Value],
    ) -> Attempt<Option<Value>> {
        use Operator::*;
        let (operator, holder, rest) = match (builtin.operator, arguments) {
            (Some(Cons), [item, holder]) => (Cons, *holder, std::slice::from_ref(item)),
            (Some(Invoke), [key, holder]) if key.is(Tag::Keyword) => (Get, *holder, std::slice::from_ref(key)),
            (Some(operator), [holder, rest @ ..]) => (operator, *holder, rest),
            _ => return Ok(None),
        };
        let holder = self.pending.current(holder);
        let log = match (self.pending.log(holder), operator, rest) {
            (Some(log), Get | Invoke | Contains | Count | IsEmpty | First | Last | Peek, _) => {
                return question(log.kind, operator, rest).map(|question| self.answer(cx, log, question)).transpose();
            }
            (Some(_), IsReduced, []) => return Ok(Some(Value::FALSE)),
            (Some(_), IsNil | Not, []) if self.is_surely_there(holder) => return Ok(Some(Value::FALSE)),
            (Some(log), Reversed | ReversedVector | Vec | Items | Set, []) => self.converted(cx, log, operator)?,
            (None, Set | Frequencies, []) => self.tallied(cx, holder, operator)?,
            (log, Conj | Cons | Assoc | Disj | Dissoc, _) => match log.or_else(|| self.log_of_table(holder)) {
                Some(log) => self.edited(cx, log, operator, rest)?,
                None => None,
            },
            _ => None,
        };
        Ok(log.map(|log| self.postpone(log, Origin::Call(builtin, arguments.into()))))
    }

    /// The choice between two collections as a pending one, unless one table would do as well.
    pub(super) fn select_by_log(&mut self, cx: &mut Context, test: Value, pair: [Value; 2]) -> Attempt<Option<Value>> {
        let [yes, no] = pair.map(|value| self.pending.current(value));
        let logs = match [yes, no].map(|value| self.pending.log(value)) {
            [Some(one), Some(other)] if one.base.same(other.base) => [one, other],
            [Some(one), None] if one.base.same(no) => [one, Log { last: None, ..one }],
            [None, Some(other)] if other.base.same(yes) => [Log { last: None, ..other }, other],
            [_, other]
                if self.postpones_any_choice
                    && let Some(kind) = self.kind_of(no).filter(|&kind| self.kind_of(yes) == Some(kind))
                    && (self.is_bulky(cx, yes) || self.is_bulky(cx, no)) =>
            {
                let mut log = other.unwrap_or(Log { kind, base: no, last: None });
                self.pending.edit(&mut log, test, Change::Replace, yes);
                return Ok(Some(self.postpone(log, Origin::Choice([test, yes, no]))));
            }
            _ => return Ok(None),
        };
        let (mut ends, mut own) = (logs.map(|log| log.last), Vec::new());
        while let Some(edit) = ends[0].max(ends[1]).filter(|_| ends[0] != ends[1]) {
            let side = usize::from(ends[1] > ends[0]);
            own.push((side, self.pending.edits[edit]));
            ends[side] = self.pending.edits[edit].previous;
        }
        let (mut log, tests) = (Log { last: ends[0], ..logs[0] }, [test, self.not(cx, test)?]);
        self.tabulator.spend(own.len())?;
        for (side, edit) in own.into_iter().rev() {
            let guard = self.and(cx, tests[side], edit.guard)?;
            self.pending.edit(&mut log, guard, edit.change, edit.item);
        }
        Ok(Some(self.postpone(log, Origin::Choice([test, yes, no]))))
    }

    fn postpone(&mut self, log: Log, origin: Origin) -> Value {
        let value = self.tabulator.tables.placeholder();
        self.pending.collections.insert(value.identity(), (log, origin));
        self.tabulator.has_new_values = true;
        value
    }

    fn kind_of(&self, value: Value) -> Option<Kind> {
        if let Some(log) = self.pending.log(value) {
            return Some(log.kind);
        }
        let mut kinds = self.tables().rows(&value).0.iter().map(|case| match case.tag() {
            Tag::Nil | Tag::List | Tag::Cons | Tag::View => Some(Kind::List),
            _ if case.is_set() => Some(Kind::Set),
            _ if case.is_map() => Some(Kind::Map),
            _ => case.is_vector().then_some(Kind::Vector),
        });
        kinds.next()?.filter(|&first| kinds.all(|kind| kind == Some(first)))
    }

    /// An empty log on a table of many collections, unless they are all of one size, as the states of a chain often are.
    fn log_of_table(&self, base: Value) -> Option<Log> {
        let cases = self.tables().rows(&base).0;
        let is_varied = cases.len() > FEW_CASES && cases.iter().any(|case| case.width() != cases[0].width());
        Some(Log { kind: is_varied.then(|| self.kind_of(base))??, base, last: None })
    }

    fn put(&mut self, cx: &mut Context, key: Value) -> Attempt<Change> {
        Ok(Change::Put { key, keys: self.call_now(cx, Operator::HashSet.builtin(), &[key])? })
    }

    fn removal(&mut self, cx: &mut Context, key: Value) -> Attempt<Change> {
        Ok(Change::Remove { key, keys: self.call_now(cx, Operator::HashSet.builtin(), &[key])? })
    }

    fn edited(&mut self, cx: &mut Context, mut log: Log, operator: Operator, rest: &[Value]) -> Attempt<Option<Log>> {
        let (change, item) = match (log.kind, operator, rest) {
            (Kind::List, Operator::Conj | Operator::Cons, &[item]) | (Kind::Vector, Operator::Conj, &[item]) => {
                (Change::Add { is_first: log.kind == Kind::List }, item)
            }
            (Kind::Set, Operator::Conj, &[member]) => (self.put(cx, member)?, member),
            // Counts by a random key would each depend on all the earlier ones.
            (Kind::Map, Operator::Assoc, &[key, value]) if !cx.heap.holds_symbolic(key) => (self.put(cx, key)?, value),
            (Kind::Set, Operator::Disj, &[key]) | (Kind::Map, Operator::Dissoc, &[key]) => {
                (self.removal(cx, key)?, Value::NIL)
            }
            _ => return Ok(None),
        };
        self.pending.edit(&mut log, Value::TRUE, change, item);
        Ok(Some(log))
    }

    /// The log of what `operator` makes of a sequence.
    fn converted(&mut self, cx: &mut Context, log: Log, operator: Operator) -> Attempt<Option<Log>> {
        if matches!(log.kind, Kind::Set | Kind::Map) {
            return Ok(None);
        }
        let base = self.call_now(cx, operator.builtin(), &[log.base])?;
        let Some(kind) = self.kind_of(base) else { return Ok(None) };
        let (edits, mut converted) = (Vec::from_iter(self.pending.backward(log.last)), Log { kind, base, last: None });
        self.tabulator.spend(edits.len())?;
        for edit in edits.into_iter().rev() {
            let Edit { guard, change, mut item, .. } = self.pending.edits[edit];
            let change = match (operator, change) {
                (_, Change::Replace) => {
                    item = self.ask(cx, operator, &[item])?;
                    if self.kind_of(item) != Some(kind) {
                        return Ok(None);
                    }
                    change
                }
                (Operator::Set, _) => self.put(cx, item)?,
                (Operator::Reversed | Operator::ReversedVector, Change::Add { is_first }) => {
                    Change::Add { is_first: !is_first }
                }
                _ => change,
            };
            self.pending.edit(&mut converted, guard, change, item);
        }
        Ok(Some(converted))
    }

    /// The log of the set or the frequencies of a sequence of many finite atoms.
    fn tallied(&mut self, cx: &mut Context, sequence: Value, operator: Operator) -> Attempt<Option<Log>> {
        let Some(items) = Tracer::items(cx, sequence, usize::MAX) else { return Ok(None) };
        let mut members = Items::new();
        for &case in items.iter().flat_map(|item| self.tables().rows(item).0) {
            if !matches!(case.tag(), Tag::Int | Tag::Bool | Tag::Keyword) || members.len() > FEW_CASES {
                return Ok(None);
            }
            if !members.iter().any(|member| member.unmarked().same(case.unmarked())) {
                members.push(case);
            }
        }
        if items.iter().filter(|&&item| is_finite(item)).count() <= FEW_PARTS {
            return Ok(None);
        }
        let (kind, base) =
            if operator == Operator::Set { (Kind::Set, Value::EMPTY_SET) } else { (Kind::Map, Value::EMPTY_MAP) };
        let mut log = Log { kind, base, last: None };
        for member in members {
            let (change, mut count) = (self.put(cx, member)?, Value::int(0));
            for &item in &items {
                let more = if kind == Kind::Map {
                    self.call_now(cx, Operator::Inc.builtin(), &[count])?
                } else {
                    Value::int(1)
                };
                let is_member = self.call_now(cx, Operator::Equal.builtin(), &[item, member])?;
                count = self.select(cx, is_member, more, count)?;
            }
            let guard = self.call_now(cx, Operator::NotEqual.builtin(), &[count, Value::int(0)])?;
            self.pending.edit(&mut log, guard, change, if kind == Kind::Map { count } else { member });
        }
        Ok(Some(log))
    }

    /// Whether `value` is pending, or holds so many finite values that its table would be large.
    fn is_bulky(&self, cx: &Context, value: Value) -> bool {
        let mut parts = 0;
        cx.heap.search(value, Holds::Symbolic, |part| parts += usize::from(is_finite(part)));
        parts > FEW_PARTS || self.pending.log(value).is_some()
    }

    /// Whether `value` is a pending collection that is nil in no run.
    pub(super) fn is_surely_there(&self, value: Value) -> bool {
        self.pending.log(value).is_some_and(|log| log.kind != Kind::List)
    }

    /// It goes on from the last time that the question was asked of a beginning of the log.
    fn answer(&mut self, cx: &mut Context, log: Log, question: Question) -> Attempt<Value> {
        if let Question::Get { key, .. } | Question::Contains(key) = question
            && cx.heap.holds_symbolic(key.value())
        {
            return self.answer_for_each_key(cx, log, question, key.value());
        }
        let known = |edit: usize| self.pending.answers.get(&(edit, question)).copied();
        let edits = Vec::from_iter(self.pending.backward(log.last).take_while(|&edit| known(edit).is_none()));
        let before = edits.last().map_or(log.last, |&oldest| self.pending.edits[oldest].previous);
        let mut answer = before.and_then(known).map_or_else(|| self.ask_whole(cx, log.base, question), Ok)?;
        self.tabulator.spend(1 + edits.len())?;
        for edit in edits.into_iter().rev() {
            answer = self.answer_after(cx, log, self.pending.edits[edit], question, answer)?;
        }
        self.pending.answers.extend(log.last.map(|last| ((last, question), answer)));
        self.tabulator.has_new_values = true;
        Ok(answer)
    }

    fn answer_for_each_key(&mut self, cx: &mut Context, log: Log, question: Question, key: Value) -> Attempt<Value> {
        let (key, mut answer) = (self.flattened(cx, key)?, None);
        for case in Items::from_slice(self.tables().rows(&key).0) {
            if cx.heap.holds_symbolic(case) {
                return Err(Obstacle::Unsupported);
            }
            let question = match question {
                Question::Get { default, .. } => Question::Get { key: case.identity(), default },
                _ => Question::Contains(case.identity()),
            };
            let (own, test) = (self.answer(cx, log, question)?, self.is_case(cx, key, case)?);
            answer = Some(self.select(cx, test, own, answer.unwrap_or(own))?);
        }
        Ok(answer.unwrap_or_default())
    }

    fn ask_whole(&mut self, cx: &mut Context, collection: Value, question: Question) -> Attempt<Value> {
        let (operator, rest) = match question {
            Question::Get { key, default } => (Operator::Get, [Some(key), default]),
            Question::Contains(key) => (Operator::Contains, [Some(key), None]),
            Question::Count => (Operator::Count, [None; 2]),
            Question::IsEmpty => (Operator::IsEmpty, [None; 2]),
            Question::End { is_first } => (if is_first { Operator::First } else { Operator::Last }, [None; 2]),
        };
        let arguments: Items =
            [collection].into_iter().chain(rest.into_iter().flatten().map(Identity::value)).collect();
        self.ask(cx, operator, &arguments)
    }

    /// A call on a part of a log, which may be pending in its turn.
    fn ask(&mut self, cx: &mut Context, operator: Operator, arguments: &[Value]) -> Attempt<Value> {
        stacker::maybe_grow(64 << 10, 4 << 20, || self.call(cx, operator.builtin(), arguments))
    }

    /// The answer after `edit`, given the one before it.
    fn answer_after(
        &mut self,
        cx: &mut Context,
        log: Log,
        edit: Edit,
        question: Question,
        before: Value,
    ) -> Attempt<Value> {
        let (earlier, is_removal) = (Log { last: edit.previous, ..log }, matches!(edit.change, Change::Remove { .. }));
        let (matters, after) = match (question, edit.change) {
            (_, Change::Replace) => (Value::TRUE, self.ask_whole(cx, edit.item, question)?),
            (Question::Get { key, default }, Change::Put { keys, .. } | Change::Remove { keys, .. }) => {
                let found =
                    if log.kind == Kind::Set && !edit.item.is_symbolic() { edit.item.trusted() } else { edit.item };
                (
                    self.has(cx, keys, key.value())?,
                    if is_removal { default.map_or(Value::NIL, Identity::value) } else { found },
                )
            }
            (Question::Contains(key), Change::Put { keys, .. } | Change::Remove { keys, .. }) => {
                (self.has(cx, keys, key.value())?, Value::bool(!is_removal))
            }
            (Question::Count, Change::Put { key, .. } | Change::Remove { key, .. }) => {
                let had = self.answer(cx, earlier, Question::Contains(key.identity()))?;
                let step = if is_removal { Operator::Dec } else { Operator::Inc };
                (if is_removal { had } else { self.not(cx, had)? }, self.call_now(cx, step.builtin(), &[before])?)
            }
            (Question::Count, _) => (Value::TRUE, self.call_now(cx, Operator::Inc.builtin(), &[before])?),
            (Question::IsEmpty, Change::Remove { .. }) => {
                let count = self.answer(cx, earlier, Question::Count)?;
                let count = self.answer_after(cx, log, edit, Question::Count, count)?;
                return self.call_now(cx, Operator::Equal.builtin(), &[count, Value::int(0)]);
            }
            (Question::IsEmpty, _) => (Value::TRUE, Value::FALSE),
            (Question::End { is_first }, Change::Add { is_first: side }) if side == is_first => {
                (Value::TRUE, edit.item)
            }
            _ => (self.answer(cx, earlier, Question::IsEmpty)?, edit.item),
        };
        let test = self.and(cx, matters, edit.guard)?;
        self.select(cx, test, after, before)
    }

    fn has(&mut self, cx: &mut Context, keys: Value, key: Value) -> Attempt<Value> {
        let (contains, key) = (Operator::Contains.builtin(), if key.is(Tag::Keyword) { key.unmarked() } else { key });
        if keys.is_symbolic() {
            self.call_now(cx, contains, &[keys, key])
        } else {
            Ok((contains.run)(cx, &[keys, key])?)
        }
    }
}

/// What a call of `operator` on a collection and the `rest` asks, if a log can answer that.
fn question(kind: Kind, operator: Operator, rest: &[Value]) -> Option<Question> {
    let has_keys = matches!(kind, Kind::Set | Kind::Map);
    Some(match (operator, rest) {
        (Operator::Get | Operator::Invoke, [key] | [key, _]) if has_keys => {
            Question::Get { key: key.identity(), default: rest.get(1).map(|default| default.identity()) }
        }
        (Operator::Contains, [key]) if has_keys => Question::Contains(key.identity()),
        (Operator::Count, []) => Question::Count,
        (Operator::IsEmpty, []) => Question::IsEmpty,
        (Operator::First | Operator::Last, []) if !has_keys => Question::End { is_first: operator == Operator::First },
        (Operator::Peek, []) if !has_keys => Question::End { is_first: kind == Kind::List },
        _ => return None,
    })
}
