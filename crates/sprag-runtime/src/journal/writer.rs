//! The one thread that commits. Whatever all runs have asked for while a commit was under way goes into the next.

use std::sync::{Arc, mpsc};

use sprag_core::{Code, Error};
use tokio::sync::oneshot;

use crate::store::{Append, Conflict, Fence, RunChange, Scope, Store};

/// Events of one run that this process has put on disk.
pub struct Committed<'a> {
    pub run: &'a str,
    /// The owner. Nobody else commits between two commits that have the same.
    pub fence: Fence,
    pub first: u64,
    pub last: u64,
}

/// It is told of each commit before the run is. All runs wait for it, so it must not block.
pub type Observer = Box<dyn Fn(Committed<'_>) + Send>;

pub(crate) enum Commit {
    Done,
    Refused(Conflict),
    /// The append comes back, for another try.
    Failed(Error, Box<Append>),
}

#[derive(Clone)]
pub(crate) struct Writer {
    queue: mpsc::Sender<(Append, oneshot::Sender<Commit>)>,
    scope: Scope,
}

impl Writer {
    /// The thread ends when the last clone is dropped.
    pub fn spawn(store: Arc<dyn Store>, observer: Option<Observer>) -> Result<Self, Error> {
        let (sender, queue) = mpsc::channel();
        let work = move || {
            while let Ok(first) = queue.recv() {
                let (appends, replies) = std::iter::once(first).chain(queue.try_iter()).unzip();
                commit(&*store, appends, replies, observer.as_ref());
            }
        };
        match std::thread::Builder::new().name("sprag-journal".into()).spawn(work) {
            Ok(_) => Ok(Self { queue: sender, scope: Scope::All }),
            Err(error) => Err(Error::new(Code::StoreFailed, format!("cannot start the journal's thread: {error}"))),
        }
    }

    /// The same thread, for one tenant's appends.
    pub fn within(&self, scope: Scope) -> Self {
        Self { queue: self.queue.clone(), scope }
    }

    pub fn submit(&self, mut append: Append) -> oneshot::Receiver<Commit> {
        self.scope.confine(&mut append);
        self.submit_again(append)
    }

    /// For an append that came back with `Commit::Failed`.
    pub fn submit_again(&self, append: Append) -> oneshot::Receiver<Commit> {
        let (reply, commit) = oneshot::channel();
        // Without the thread the reply is dropped, which the receiver reports.
        drop(self.queue.send((append, reply)));
        commit
    }

    pub async fn commit(&self, append: Append) -> Result<Result<(), Conflict>, Error> {
        match self.submit(append).await.map_err(|_| gone())? {
            Commit::Done => Ok(Ok(())),
            Commit::Refused(conflict) => Ok(Err(conflict)),
            Commit::Failed(error, _) => Err(error),
        }
    }
}

pub(super) fn gone() -> Error {
    Error::new(Code::StoreFailed, "the journal's thread has ended")
}

fn committed(append: &Append) -> Option<Committed<'_>> {
    let (run, fence, events) = match append.run.as_ref()? {
        RunChange::Create { row, events, own } => (&row.id, Fence((*own).into()), events),
        RunChange::Append { run, fence, events, .. } => (run, *fence, events.as_ref()?),
    };
    Some(Committed { run, fence, first: events.first_seq, last: events.last_seq })
}

fn commit(store: &dyn Store, appends: Vec<Append>, replies: Vec<oneshot::Sender<Commit>>, observer: Option<&Observer>) {
    let commits: Vec<Commit> = match store.append(&appends) {
        Ok(outcomes) => {
            if let Some(observer) = observer {
                let kept = appends.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
                kept.filter_map(|(append, _)| committed(append)).for_each(observer);
            }
            let refused = |conflict: Conflict| Commit::Refused(conflict.inner());
            outcomes.into_iter().map(|outcome| outcome.map_or_else(refused, |()| Commit::Done)).collect()
        }
        Err(error) => appends.into_iter().map(|append| Commit::Failed(error.clone(), Box::new(append))).collect(),
    };
    // Nobody listens if the run's task was dropped meanwhile.
    replies.into_iter().zip(commits).for_each(|(reply, commit)| drop(reply.send(commit)));
}
