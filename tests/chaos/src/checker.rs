//! Holds the facts against the promises. The players themselves check each byte.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use anyhow::{Result, anyhow, ensure};

use crate::counters::CounterChecker;
use crate::fact::{CounterFact, Deed, Fact, Id, JournalFact, Life, Stream};
use crate::journals::JournalChecker;

#[derive(Default)]
pub struct Checker {
    /// The host of each player that has started.
    hosts: HashMap<Life, usize>,
    living: BTreeSet<Life>,
    owners: HashMap<Id, Life>,
    streams: HashMap<Stream, Account>,
    /// By sender, receiver and priority: the latest epoch that has arrived.
    epochs: HashMap<(Life, Id, u8), u32>,
    buried: HashSet<(Life, Id)>,
    /// The monitors that have had no notice.
    watches: HashSet<(Life, Id)>,
    published: HashMap<Life, u64>,
    /// The last number, by what it is of, sender and receiver.
    last: HashMap<(Deed, Life, Life), u64>,
    actors: HashMap<Id, Trail>,
    journals: HashMap<usize, JournalChecker>,
    counters: HashMap<usize, CounterChecker>,
    outages: u32,
    /// `outages` at the end of the last calm. One since then may still be going on.
    outages_over: u32,
    calms: u32,
    /// Since the calm began: what was done, by whom and to whom.
    deeds: HashSet<(Deed, Life, Life)>,
    broken: Option<String>,
    pub totals: Totals,
}

#[derive(Debug, Default)]
struct Account {
    sent: u64,
    received: u64,
    /// `sent`, when the calm began.
    due: u64,
    is_cut: bool,
    outages_over: u32,
}

#[derive(Default)]
struct Trail {
    systems: HashSet<Id>,
    count: u64,
    last: HashMap<Stream, u64>,
    outages_over: u32,
}

#[derive(Default)]
pub struct Totals([u64; 11]);

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names =
            "messages,calls,published,lossy,updates,tallied,flushes,saved cursors,compare-and-sets,moves,forwarded blobs".split(',');
        let counts = self.0.iter().zip(names).map(|(count, name)| format!("{count} {name}"));
        f.write_str(&Vec::from_iter(counts).join(", "))
    }
}

/// That `number` may follow `last`.
pub fn check_turn(last: u64, number: u64, may_skip: bool) -> Result<()> {
    ensure!(number != last, "duplicate: {number} came again");
    ensure!(number > last, "reordering: {number} came after {last}");
    ensure!(
        number == last + 1 || may_skip,
        "unreported loss or reordering: {number} came after {last}"
    );
    Ok(())
}

impl Checker {
    pub fn take(&mut self, fact: Fact) {
        if let Err(error) = self.judge(&fact) {
            self.broken.get_or_insert_with(|| format!("{error}, at {fact:?}"));
        }
    }

    pub fn verdict(&self) -> Result<()> {
        self.broken.as_ref().map_or(Ok(()), |broken| Err(anyhow!("{broken}")))
    }

    fn judge(&mut self, fact: &Fact) -> Result<()> {
        match *fact {
            Fact::Starting { life, host } => {
                self.hosts.insert(life, host);
                self.living.insert(life);
            }
            Fact::Killing(life) => _ = self.living.remove(&life),
            Fact::Outage => self.outages += 1,
            Fact::Calm => self.begin_calm(),
            Fact::Opened { life, worker } => _ = self.owners.insert(worker, life),
            Fact::Sent { stream, number } => self.account(stream).sent = number,
            Fact::Received { stream, number } => self.receive(stream, number)?,
            Fact::Cut { stream, finished, has_died } => self.cut(stream, finished, has_died)?,
            Fact::Watching { watcher, sender, is_on: true } => {
                _ = self.watches.insert((sender, watcher))
            }
            Fact::Watching { watcher, sender, is_on: false } => {
                ensure!(
                    self.crosses(sender, self.owner(watcher)),
                    "a neighbour was reported unreachable"
                );
                self.watches.remove(&(sender, watcher));
            }
            Fact::Published { by, number } => _ = self.published.insert(by, number),
            Fact::Unanswered { by, callee } => self.check_cause(by, callee, self.outages_over)?,
            Fact::Buried { watcher, sender } => self.bury(watcher, sender)?,
            Fact::Heard { by, from, number, missed, gap_is_told } => {
                let deed =
                    if missed.is_some() { Deed::LossyPublication } else { Deed::Publication };
                ensure!(
                    !gap_is_told || self.crosses(from, by),
                    "a neighbour was reported unreachable"
                );
                if let Some(last) = self.last.insert((deed, from, by), number) {
                    let missed = if gap_is_told { 0 } else { missed.unwrap_or(0) };
                    check_turn(last + missed, number, gap_is_told)?;
                }
                self.count(deed, from, by);
            }
            Fact::Updated { by, from, sequence } => {
                let last = self.last.insert((Deed::Write, from, by), sequence);
                check_turn(last.unwrap_or(0), sequence, true)?;
                self.count(Deed::Write, from, by);
            }
            Fact::Answered { by, callee } => self.count(Deed::Call, by, self.owner(callee)),
            Fact::Placed { actor, system } => _ = self.trail(actor).systems.insert(system),
            Fact::Tallied { stream, number, count } => self.tally(stream, number, count)?,
            Fact::Moved => self.totals.0[9] += 1,
            Fact::Forwarded => self.totals.0[10] += 1,
            Fact::Journal { journal, slot, by, fact } => {
                self.journals.entry(journal).or_default().judge(slot, by, fact)?;
                match fact {
                    JournalFact::Confirmed { .. } => self.count(Deed::Flush, by, 0),
                    JournalFact::Saved { .. } => self.count(Deed::CursorSave, by, 0),
                    _ => {}
                }
            }
            Fact::Counter { counter, by, fact } => {
                self.counters.entry(counter).or_default().judge(by, fact)?;
                if let CounterFact::Won { .. } | CounterFact::Lost(_) = fact {
                    self.count(Deed::CompareAndSet, by, 0);
                }
            }
            Fact::Broken(_) => return Err(anyhow!("a player has found a fault")),
        }
        Ok(())
    }

    /// It is zero for a worker whose process was killed before it could tell of it.
    fn owner(&self, worker: Id) -> Life {
        self.owners.get(&worker).copied().unwrap_or(0)
    }

    fn lives(&self, worker: Id) -> bool {
        self.living.contains(&self.owner(worker))
    }

    fn account(&mut self, stream: Stream) -> &mut Account {
        let outages_over = self.outages_over;
        self.streams.entry(stream).or_insert_with(|| Account { outages_over, ..Account::default() })
    }

    fn trail(&mut self, actor: Id) -> &mut Trail {
        let outages_over = self.outages_over;
        self.actors.entry(actor).or_insert_with(|| Trail { outages_over, ..Trail::default() })
    }

    fn count(&mut self, deed: Deed, from: Life, to: Life) {
        self.totals.0[deed as usize] += 1;
        self.deeds.insert((deed, from, to));
    }

    fn crosses(&self, from: Life, to: Life) -> bool {
        self.hosts.get(&from) != self.hosts.get(&to)
    }

    /// That a send or a call has failed for a reason.
    fn check_cause(&self, from: Life, to: Id, outages_over: u32) -> Result<()> {
        let is_cut_off = self.crosses(from, self.owner(to)) && outages_over < self.outages;
        ensure!(!self.lives(to) || is_cut_off, "a link has ended for no reason");
        Ok(())
    }

    /// What a sender left with a bridge that then failed is reported to the operator and to monitors.
    fn is_excused(&self, stream: &Stream, account: &Account) -> bool {
        let is_orphaned = !self.living.contains(&stream.from);
        account.is_cut
            || is_orphaned
                && self.crosses(stream.from, self.owner(stream.to))
                && account.outages_over < self.outages
    }

    fn receive(&mut self, stream: Stream, number: u64) -> Result<()> {
        let Stream { from, to, priority, epoch } = stream;
        ensure!(
            !self.buried.contains(&(from, to)),
            "reordering: a message after its sender's death"
        );
        let latest = self.epochs.insert((from, to, priority), epoch).unwrap_or(0);
        ensure!(latest <= epoch, "reordering: a message from before a cut, after later ones");
        self.count(Deed::Message, from, self.owner(to));
        check_turn(std::mem::replace(&mut self.account(stream).received, number), number, false)
    }

    fn cut(&mut self, stream: Stream, finished: u64, has_died: bool) -> Result<()> {
        ensure!(!has_died || !self.lives(stream.to), "a living receiver was reported dead");
        let is_exact = has_died && !self.crosses(stream.from, self.owner(stream.to));
        let outages_over = self.account(stream).outages_over;
        self.check_cause(stream.from, stream.to, outages_over)?;
        let account = self.account(stream);
        account.is_cut = true;
        ensure!(finished <= account.received, "unreported loss: {account:?}");
        ensure!(!is_exact || account.received <= finished + 1, "a wrong report: {account:?}");
        Ok(())
    }

    fn bury(&mut self, watcher: Id, sender: Life) -> Result<()> {
        ensure!(!self.living.contains(&sender), "a living sender was reported dead");
        self.buried.insert((sender, watcher));
        self.watches.remove(&(sender, watcher));
        let its = self.streams.iter().filter(|(it, _)| (it.from, it.to) == (sender, watcher));
        for (stream, account) in its.filter(|(stream, account)| !self.is_excused(stream, account)) {
            ensure!(account.sent <= account.received, "unreported loss: {stream:?}, {account:?}");
        }
        Ok(())
    }

    /// What is inside a process that is killed after a move is lost, as is what is on a bridge.
    fn tally(&mut self, stream: Stream, number: u64, count: u64) -> Result<()> {
        self.count(Deed::Tally, stream.from, 0);
        let trail = self.trail(stream.to);
        let before = std::mem::replace(&mut trail.count, count);
        ensure!(
            count == before + 1,
            "an actor ran twice or lost its state: its count was {before}"
        );
        let last = trail.last.insert(stream, number).unwrap_or(0);
        let trail = &self.actors[&stream.to];
        let is_hurt = !trail.systems.iter().all(|&system| self.lives(system));
        let crosses =
            trail.systems.iter().any(|&system| self.crosses(stream.from, self.owner(system)));
        check_turn(last, number, is_hurt || crosses && trail.outages_over < self.outages)
    }

    fn begin_calm(&mut self) {
        let mut streams = std::mem::take(&mut self.streams);
        streams.retain(|stream, account| {
            account.due = account.sent;
            self.lives(stream.to) || self.living.contains(&stream.from) && !account.is_cut
        });
        self.last.retain(|(_, _, to), _| self.living.contains(to));
        (self.streams, self.calms) = (streams, self.calms + 1);
        self.deeds.clear();
        self.journals.values_mut().for_each(JournalChecker::begin_calm);
        self.counters.values_mut().for_each(CounterChecker::begin_calm);
    }

    pub fn end_calm(&mut self) {
        self.outages_over = self.outages;
    }

    /// Something that has yet to happen in this calm.
    pub fn outstanding(&self, calm: u32) -> Option<String> {
        if self.calms < calm {
            return Some("the checker has not caught up".into());
        }
        let others =
            |from| self.living.iter().filter(move |&&to| to != from).map(move |&to| (from, to));
        let deeds =
            [Deed::Message, Deed::Call, Deed::Publication, Deed::LossyPublication, Deed::Write];
        let pairs = self.living.iter().flat_map(|&from| others(from));
        let own_deeds = [Deed::Tally, Deed::Flush, Deed::CursorSave, Deed::CompareAndSet];
        let mut wanted = (pairs.flat_map(|(from, to)| deeds.map(|deed| (deed, from, to))))
            .chain(self.living.iter().flat_map(|&from| own_deeds.map(|deed| (deed, from, 0))));
        if let Some((deed, from, to)) = wanted.find(|deed| !self.deeds.contains(deed)) {
            return Some(format!("no {deed:?} from the life {from} to {to}, of {:?}", self.living));
        }
        if let Some(unread) = self.journals.values().find_map(JournalChecker::outstanding) {
            return Some(unread);
        }
        if let Some((counter, _)) = self.counters.iter().find(|(_, it)| !it.has_risen()) {
            return Some(format!("the counter {counter} has not risen"));
        }
        let is_unheard =
            |&&(sender, watcher): &&_| !self.living.contains(&sender) && self.lives(watcher);
        if let Some(watch) = self.watches.iter().find(is_unheard) {
            return Some(format!("a monitor has had no notice: {watch:?}"));
        }
        let is_short = |&(&(deed, from, to), last): &(&_, &u64)| {
            let is_due = !self.living.contains(&from)
                && self.living.contains(&to)
                && !self.crosses(from, to);
            is_due
                && deed == Deed::Publication
                && self.published.get(&from).is_some_and(|it| it > last)
        };
        if let Some(short) = self.last.iter().find(is_short) {
            return Some(format!("the last of a dead publisher have not come: {short:?}"));
        }
        let is_open = |(stream, account): &(&Stream, &Account)| {
            account.received < account.due
                && !self.is_excused(stream, account)
                && (self.lives(stream.to) || self.living.contains(&stream.from))
        };
        self.streams
            .iter()
            .find(is_open)
            .map(|open| format!("neither received nor reported: {open:?}"))
    }
}
