//! Runs an encoder that was exported to ONNX, with the host's ONNX Runtime.

use std::env::{self, consts};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use candle_core::{Device, Tensor};
use ort::environment::Environment;
use ort::session::Session;

use super::tokens::Sequence;
use crate::error::{Error, Result};
use crate::files::{self, Files, damaged};

/// A process can have only one, ever.
static ENVIRONMENT: Mutex<Option<Environment>> = Mutex::new(None);

pub struct Onnx {
    session: Mutex<Session>,
    inputs: Vec<String>,
    output: &'static str,
}

impl Onnx {
    pub fn find(files: &Files) -> Result<Option<PathBuf>> {
        files.find("onnx/model.onnx")?.map_or_else(|| files.find("model.onnx"), |path| Ok(Some(path)))
    }

    pub fn load(path: &Path) -> Result<Self> {
        files::open(path)?;
        // Threads that spin between runs would take the cores from the next model.
        let builder = Session::builder(&environment()?).map_err(failed)?.with_intra_op_spinning(false);
        let session = builder.map_err(failed)?.commit_from_file(path).map_err(|error| damaged(path, error))?;
        let is_output = |name: &&str| session.outputs().iter().any(|output| output.name() == *name);
        let output = ["last_hidden_state", "token_embeddings"].into_iter().find(is_output);
        let output = output.ok_or_else(|| Error::unsupported("an ONNX model that gives no state for each token"))?;
        let inputs = session.inputs().iter().map(|input| input.name().to_owned()).collect();
        Ok(Self { session: Mutex::new(session), inputs, output })
    }

    /// Gives a row for each token.
    pub fn run(&self, sequence: &Sequence) -> Result<Tensor> {
        let tokens = sequence.ids.len();
        let input = |name: &String| {
            let numbers: Vec<i64> = match name.as_str() {
                "input_ids" => sequence.ids.iter().copied().map(i64::from).collect(),
                "token_type_ids" => sequence.segments.iter().copied().map(i64::from).collect(),
                "attention_mask" => vec![1; tokens],
                other => return Err(Error::unsupported(format_args!("the ONNX input `{other}`"))),
            };
            Ok((name.clone(), ort::value::Tensor::from_array(([1, tokens], numbers)).map_err(failed)?))
        };
        let inputs = self.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let outputs = session.run(inputs).map_err(failed)?;
        let states = outputs.get(self.output).ok_or_else(|| failed("it gave no states"))?;
        let (shape, numbers) = states.try_extract_tensor::<f32>().map_err(failed)?;
        match shape[..] {
            [1, rows, width] if rows == tokens as i64 && width > 0 => {
                Ok(Tensor::from_slice(numbers, (tokens, width as usize), &Device::Cpu)?)
            }
            _ => Err(failed(format_args!("it gave the shape {shape} for {tokens} tokens"))),
        }
    }
}

/// The library is loaded here, since `ort` panics if it has to do that by itself and cannot.
fn environment() -> Result<Environment> {
    let mut environment = ENVIRONMENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(environment) = &*environment {
        return Ok(environment.clone());
    }
    let system = format!("{}onnxruntime{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    let builder = match env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()) {
        Some(path) => ort::init_from(path),
        // Without its development package, a system has only the name with the version.
        None => ort::init_from(&system).or_else(|error| ort::init_from(format!("{system}.1")).map_err(|_| error)),
    };
    let missing = |why: String| {
        Error::unavailable(format!("it has only ONNX weights, and ONNX Runtime cannot be loaded: {why}"))
            .hint(format!("install ONNX Runtime 1.{} or later, and set ORT_DYLIB_PATH to {system}", ort::MINOR_VERSION))
    };
    let builder = builder.map_err(|error| missing(error.to_string()))?;
    let built = builder.with_telemetry(false).build().map_err(|error| missing(error.to_string()))?;
    Ok(environment.insert(built).clone())
}

fn failed(why: impl std::fmt::Display) -> Error {
    Error::unusable(format!("the ONNX model failed: {why}"))
}
