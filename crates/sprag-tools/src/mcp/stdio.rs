//! The stdio transport, as the calls to a local server see it.

use sprag_core::{Error, Value};
use sprag_runtime::Context;
use tokio::sync::{mpsc, oneshot, watch};

use super::child::Processes;
use super::desk;
use super::message::{Reply, Trouble};
use super::server::Program;

/// Dropping it ends the server.
pub struct Stdio {
    orders: mpsc::UnboundedSender<Order>,
    pub life: Life,
    pub trace: Value,
}

pub enum Order {
    Request(u64, Vec<u8>, oneshot::Sender<Reply>),
    Notify(Vec<u8>),
    Forget(u64),
    /// End the server, without waiting for this request.
    Halt(Option<u64>),
}

#[derive(Clone)]
pub struct Life(watch::Receiver<Stage>);

#[derive(Clone)]
pub enum Stage {
    Serving,
    Ending,
    Ended(End),
}

#[derive(Clone)]
pub struct End {
    /// What became of the server, as in "exited with code 1".
    pub how: String,
    /// The end of its log, as a clause to add to a message.
    pub last_words: String,
    pub by_halt: bool,
    /// Why some of its processes may be left.
    pub leftover: Option<Error>,
}

impl End {
    pub fn said(&self) -> String {
        format!("{}{}", self.how, self.last_words)
    }
}

impl Life {
    pub fn is_serving(&self) -> bool {
        matches!(*self.0.borrow(), Stage::Serving)
    }

    pub fn end_so_far(&self) -> Option<End> {
        if let Stage::Ended(end) = &*self.0.borrow() { Some(end.clone()) } else { None }
    }

    /// Returns when the server's processes are gone, and each request has its reply.
    pub async fn end(&self) -> End {
        let mut stage = self.0.clone();
        while self.end_so_far().is_none() && stage.changed().await.is_ok() {}
        let how = "was lost, as sprag shuts down".into();
        self.end_so_far().unwrap_or(End { how, last_words: String::new(), by_halt: false, leftover: None })
    }
}

impl Stdio {
    pub fn start(context: &Context, program: &Program) -> Result<Self, String> {
        let processes = Processes::start(context, program)?;
        let ((orders, queue), (stage, life)) = (mpsc::unbounded_channel(), watch::channel(Stage::Serving));
        let trace = processes.trace();
        desk::open(processes, context.secrets(), queue, stage)?;
        Ok(Self { orders, life: Life(life), trace })
    }

    pub async fn request(&self, id: u64, message: Vec<u8>) -> Reply {
        let (to, reply) = oneshot::channel();
        if self.orders.send(Order::Request(id, message, to)).is_err() {
            return Err(Trouble::Stale(self.life.end().await.said()));
        }
        match reply.await {
            Ok(reply) => reply,
            Err(_) => Err(Trouble::Lost(self.life.end().await.said())),
        }
    }

    pub fn notify(&self, message: Vec<u8>) {
        self.order(Order::Notify(message));
    }

    pub fn forget(&self, id: u64) {
        self.order(Order::Forget(id));
    }

    pub async fn halt(&self, id: Option<u64>) -> End {
        self.order(Order::Halt(id));
        self.life.end().await
    }

    /// A server that has ended has nothing to act on.
    fn order(&self, order: Order) {
        drop(self.orders.send(order));
    }
}
