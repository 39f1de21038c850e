//! The hand-out protocol: `step` and `report`. A release is a decision like any other.

use sprag_core::journal::Remark;
use sprag_core::{Address, Code, Error};

use super::Engine;
use crate::jobs::addressee;
use crate::request::{Action, Caller};
use crate::{DriveOptions, Driving};

const MAX_REMARK: usize = 16 << 10;

impl Engine {
    /// Judges the attempts that were handed out, and drives the run on. If it then parks as `waiting`, every `job`
    /// entry of its report that has no lease is handed out, in the commit that parks it.
    pub async fn step(&self, run: &str, by: &str, options: DriveOptions) -> Result<Driving, Error> {
        self.refuse_batch(run).await?;
        self.resume(run, DriveOptions { hands_out_for: Some(by.to_owned()), ..options }).await
    }

    /// Records what the driver of a run has to say, and changes nothing else. Returns the job that it concerns, or the
    /// root address for a stop of the whole run.
    pub async fn remark(&self, run: &str, job: Option<Address>, remark: Remark) -> Result<Address, Error> {
        if remark.text.as_ref().is_some_and(|text| text.len() > MAX_REMARK) {
            return Err(Error::new(Code::InvalidRequest, format!("the text is longer than {MAX_REMARK} bytes")));
        }
        self.refuse_batch(run).await?;
        let about = addressee(&self.standing(run).await?.summary, job, remark.kind)?;
        let by = Caller::named(&remark.by);
        Ok(self.ask(run, Action::Report { job: Some(about), remark }.by(&by)).await?.step)
    }

    async fn refuse_batch(&self, run: &str) -> Result<(), Error> {
        match self.creation(run).await?.batch {
            Some(_) => Err(Error::new(Code::InvalidRequest, format!("`{run}` is a batch"))
                .hint(format!("its jobs belong to its rows, such as `{run}.1`"))),
            None => Ok(()),
        }
    }
}
