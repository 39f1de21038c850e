//! What a node remembers of its gate, its op, its items and its children.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hasher};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Answer;
use super::node::{Id, Soft};
use super::stream::LogAt;
use crate::journal::{ChildRequest, Fingerprint, Round, Writes};
use crate::value::hash_into;
use crate::{Error, Value};

/// For so many items, a producer that starts again is found to differ at the very item where it does.
const CHECKED_SINGLY: usize = 1024;

/// What a step remembers of the gate and of its op. Plain blocks and `set` have none.
#[derive(Debug, Default)]
pub(super) struct Work {
    /// The arguments of a call of a tool, once the gate has admitted it.
    pub call_args: Option<Value>,
    pub approved_args: Option<Value>,
    pub is_replay_approved: bool,
    /// The op's arguments as last recorded.
    pub args: Option<Value>,
    pub key: Option<Arc<str>>,
    /// The next start takes the place of one that spent a write already.
    pub is_repeat: bool,
    pub was_repeat: bool,
    /// It was cut, and its op has not yet said what became of the write.
    pub is_unsure: bool,
    pub is_verified: bool,
    /// How often `verify` has found the write absent, apart from crashes.
    pub absences: u32,
    pub memo: Option<Value>,
    pub answer: Option<Answer>,
    /// Its work is at a provider and charged for, so no limit on models keeps it from fetching the result.
    pub is_committed: bool,
    /// What its present start has consumed is on record, or it has sent nothing yet.
    pub is_metered: bool,
    /// Its owner died during a request to a model.
    pub has_lost_usage: bool,
    pub checkpoint: Option<Value>,
    pub returned: Option<Value>,
    pub is_reused: bool,
    /// A failure in it was handled or collected, so its value is not one for the cache.
    pub holds_failure: bool,
    /// Its `once` write ran and then failed in this way, so the retry of a block around it must not repeat it.
    pub failed_after_write: Option<Box<Error>>,
    /// How many items it has recorded in all.
    pub emitted: u64,
    pub recorded: Recorded,
    pub last_item: Option<Value>,
    /// Why its stream is not whole although it may get a value.
    pub cut: Option<Box<Error>>,
    pub reads: Option<LogAt>,
    pub children: BTreeMap<Arc<str>, Child>,
    pub live_children: u32,
    /// For a hook, the node of the workflow that declares it.
    pub home: Option<Id>,
    pub role: Role,
    /// For a call that a model chose, the writes inside it.
    pub writes: Option<Box<Writes>>,
    /// For a job, its waits.
    pub rounds: Vec<Round>,
    pub op: Soft<LiveOp>,
}

/// What a node is to the agent or the job whose child it is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Role {
    /// It is no agent's child, or a hook.
    #[default]
    Plain,
    /// A call that the model chose.
    Chosen,
    /// The model's reply, whose items are the agent's.
    Voice,
    /// Other work of the agent's.
    Errand,
    /// Work of a job's.
    Part,
    /// What a job's worker asks permission for.
    Relayed,
}

/// Made when it is first looked at, which a replay may not do. So none prints like an empty one.
#[derive(Default)]
pub(super) struct LazyWork(Option<Box<Work>>);

impl Deref for LazyWork {
    type Target = Option<Box<Work>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for LazyWork {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl std::fmt::Debug for LazyWork {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.as_deref().unwrap_or(&Work::default()).fmt(f)
    }
}

/// What holds for one start of an op.
#[derive(Default)]
pub(super) struct LiveOp {
    /// How many of the recorded items it has produced again, and those items for as long as a reset could need them.
    pub matched: usize,
    pub matched_items: Vec<Value>,
    pub matched_hash: u64,
    /// How many items it has read since its checkpoint.
    pub read: u64,
    pub wants_room: bool,
    pub wants_item: bool,
    /// Its own stream, or the one that it reads, is broken. It fails with this whatever it returns.
    pub broken: Option<Box<Error>>,
    /// Whether a stop was sent, and if so whether it interrupts.
    pub stop_sent: Option<bool>,
    /// What it has asked the cache for.
    pub looked_for: Option<Fingerprint>,
    pub asked_for: BTreeSet<Arc<str>>,
    /// How many of those have not ended.
    pub awaited: u32,
}

#[derive(Debug)]
pub(super) struct Child {
    pub request: ChildRequest,
    /// Asking for it again with other arguments is an error.
    pub is_bound: bool,
    /// Kept while it runs, and after a failure for a retry.
    pub node: Option<Id>,
    /// With the number of the event that ended it.
    pub outcome: Option<(Result<Value, Error>, u64)>,
}

/// The items that an op has recorded since its checkpoint, in a bounded form that tells whether it repeats them.
#[derive(Debug, Default)]
pub(super) struct Recorded {
    pub count: usize,
    /// A hash of the items up to each of the first ones, and one of them all.
    first: Vec<u64>,
    all: u64,
}

/// The hash of some items and one more.
pub(super) fn chained(before: u64, item: &Value) -> u64 {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    hasher.write_u64(before);
    hash_into(item, &mut hasher);
    hasher.finish()
}

impl Recorded {
    pub fn push(&mut self, item: &Value) {
        (self.count, self.all) = (self.count + 1, chained(self.all, item));
        self.first.extend((self.count <= CHECKED_SINGLY).then_some(self.all));
    }

    /// Whether the items up to `index`, which have this hash, may be the recorded ones. At the last, it is sure.
    pub fn agrees(&self, index: usize, hash: u64) -> bool {
        self.first.get(index).map_or(index + 1 < self.count || hash == self.all, |known| hash == *known)
    }
}
