//! Lets more rows start while some only wait for their calls to be gathered into a provider's batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::watch;

/// How many rows of a batch have stepped aside.
pub(crate) type Vacancies = watch::Sender<usize>;

/// One run's place among the rows that run at once.
#[derive(Clone)]
pub(crate) struct Slot {
    vacancies: Option<Vacancies>,
    /// How many of its ops have stepped aside.
    waiting: Arc<AtomicUsize>,
}

pub(crate) struct Aside(Slot);

impl Slot {
    pub fn new(vacancies: Option<Vacancies>) -> Self {
        Self { vacancies, waiting: Arc::default() }
    }

    pub fn step_aside(&self) -> Aside {
        if self.waiting.fetch_add(1, Ordering::AcqRel) == 0 {
            self.vacancies.iter().for_each(|vacancies| vacancies.send_modify(|count| *count += 1));
        }
        Aside(self.clone())
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        if self.0.waiting.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.0.vacancies.iter().for_each(|vacancies| vacancies.send_modify(|count| *count -= 1));
        }
    }
}
