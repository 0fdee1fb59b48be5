//! Finds the old site with the address of each site of a proposed run.
//!
//! An address is an instruction, and how often the run has drawn there. So a draw that comes or goes hands each later value
//! at its instruction to a neighbour. That suits clusters, which are numbered as they are met, but not the rows of a loop.
//! For those, every other move goes *by round*: the address also says how many rounds of loops the run has made, and the
//! counts start anew in each. Either way, the move back pairs the same sites.

use rustc_hash::FxHashMap;

use super::proposal::Site;

pub struct Matcher {
    by_round: bool,
    /// The rounds by which the new run is ahead of the last old site before `end`.
    lead: u64,
    /// Where the old sites of the present round end.
    end: usize,
    /// The next old site, while the new run has drawn at the same instructions as the old.
    in_step: usize,
    /// After that, for each instruction, the old site from which to look for it.
    cursors: Option<FxHashMap<u32, usize>>,
    matched: usize,
    matched_end: usize,
}

impl Matcher {
    /// For runs that are the same up to the draw of site `first`.
    pub fn new(old: &[Site], first: usize, by_round: bool) -> Matcher {
        let end = if by_round { first } else { old.len() };
        Matcher { by_round, lead: 0, end, in_step: first, cursors: None, matched: first, matched_end: first }
    }

    /// The old site for the next new one, which comes so many `rounds` after the last.
    #[inline]
    pub fn next(&mut self, old: &[Site], pc: u32, rounds: u32) -> Option<usize> {
        if self.by_round && (rounds > 0 || self.end == self.in_step && self.lead == 0) {
            self.enter_round(old, rounds);
        }
        let old = &old[..self.end];
        let found = if self.cursors.is_none() && old.get(self.in_step).is_some_and(|site| site.pc == pc) {
            self.in_step += 1;
            self.in_step - 1
        } else {
            let cursor = self.cursors.get_or_insert_default().entry(pc).or_insert(self.in_step);
            let found = old.get(*cursor..)?.iter().position(|site| site.pc == pc).map(|ahead| *cursor + ahead);
            *cursor = found.unwrap_or(old.len()) + 1;
            found?
        };
        (self.matched, self.matched_end) = (self.matched + 1, self.matched_end.max(found + 1));
        Some(found)
    }

    /// Passes the old sites of earlier rounds, and takes in those of this one.
    fn enter_round(&mut self, old: &[Site], rounds: u32) {
        (self.lead, self.in_step, self.cursors) = (self.lead + u64::from(rounds), self.end, None);
        while let Some(lead) = old.get(self.end).and_then(|site| self.lead.checked_sub(site.rounds.into())) {
            (self.lead, self.end) = (lead, self.end + 1);
            self.in_step = if lead > 0 { self.end } else { self.in_step };
        }
    }

    /// Whether the first `count` sites of the two runs have the same addresses.
    pub fn agrees_up_to(&self, count: usize) -> bool {
        self.matched == count && self.matched_end == count
    }
}
