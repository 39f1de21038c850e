//! What a job gives to its children that start processes, and what they give back. All of it is journalled.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sprag_core::catalog::{Arguments, Reach, Signature, Site};
use sprag_core::value::{from_serde, to_serde};
use sprag_core::{Address, Code, Effect, Error, Map, Type, Value};

/// The op that runs a job's validator. It takes a [`Validation`] and gives a [`Validated`].
pub const VALIDATE: &str = "job-validate";

/// One launch of a worker.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub worker: String,
    pub job: Address,
    pub attempt: u32,
    pub effect: Effect,
    pub launch: Map,
    /// The attempt's own.
    pub folder: String,
    pub prompt_path: String,
    pub output_path: String,
    pub problem_path: String,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "ended", rename_all = "snake_case")]
pub enum Launched {
    /// The worker says that it is done, so its output is to be judged.
    Finished,
    /// It set to work and did not finish, which spends the attempt.
    Failed { reason: String },
    /// It could not work, or reached a usage limit, which says nothing about the job.
    NotLaunched { reason: String },
}

#[derive(Serialize, Deserialize)]
pub struct Validation {
    pub job: Address,
    pub attempt: u32,
    /// With the path of the copy as its last argument.
    pub command: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
pub struct Validated {
    pub refusal: Option<String>,
}

/// The signature of a job's child. It is a read unless its arguments name an `effect`, and no rerun reuses it.
pub fn part(name: &str) -> Signature {
    fn refine(site: &mut Site<'_>) {
        if let Some(Ok(effect)) = site.known.get("effect").map(to_serde) {
            site.effect = effect;
        }
    }
    let signature = Signature::new(name, Arguments::Typed(Type::Any), Effect::Read, Type::Any);
    Signature { reach: Reach::Agent, reads_files: true, refine: Some(refine), ..signature }
}

pub fn encode(data: &impl Serialize) -> Result<Value, Error> {
    from_serde(data).map_err(|why| Error::new(Code::Internal, format!("a job's data cannot be recorded: {why}")))
}

pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    to_serde(value).map_err(|why| Error::new(Code::InvalidValue, format!("a job's record does not fit: {why}")))
}
