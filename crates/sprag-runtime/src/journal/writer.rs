//! The one thread that commits. Whatever all runs have asked for while a commit was under way goes into the next.

use std::sync::{Arc, mpsc};

use sprag_core::{Code, Error};
use tokio::sync::oneshot;

use crate::store::{Append, Conflict, Store};

pub(crate) enum Commit {
    Done,
    Refused(Conflict),
    /// The append comes back, for another try.
    Failed(Error, Box<Append>),
}

#[derive(Clone)]
pub(crate) struct Writer(mpsc::Sender<(Append, oneshot::Sender<Commit>)>);

impl Writer {
    /// The thread ends when the last clone is dropped.
    pub fn spawn(store: Arc<dyn Store>) -> Result<Self, Error> {
        let (sender, queue) = mpsc::channel();
        let work = move || {
            while let Ok(first) = queue.recv() {
                let (appends, replies) = std::iter::once(first).chain(queue.try_iter()).unzip();
                commit(&*store, appends, replies);
            }
        };
        match std::thread::Builder::new().name("sprag-journal".into()).spawn(work) {
            Ok(_) => Ok(Self(sender)),
            Err(error) => Err(Error::new(Code::StoreFailed, format!("cannot start the journal's thread: {error}"))),
        }
    }

    pub fn submit(&self, append: Append) -> oneshot::Receiver<Commit> {
        let (reply, commit) = oneshot::channel();
        // Without the thread the reply is dropped, which the receiver reports.
        drop(self.0.send((append, reply)));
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

fn commit(store: &dyn Store, appends: Vec<Append>, replies: Vec<oneshot::Sender<Commit>>) {
    let commits: Vec<Commit> = match store.append(&appends) {
        Ok(outcomes) => {
            outcomes.into_iter().map(|outcome| outcome.map_or_else(Commit::Refused, |()| Commit::Done)).collect()
        }
        Err(error) => appends.into_iter().map(|append| Commit::Failed(error.clone(), Box::new(append))).collect(),
    };
    // Nobody listens if the run's task was dropped meanwhile.
    replies.into_iter().zip(commits).for_each(|(reply, commit)| drop(reply.send(commit)));
}
