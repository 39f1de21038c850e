//! Reads tensors from safetensors files as 32-bit floats.
//!
//! They are read one at a time and not mapped, so loading needs little more memory than the model, and a file that
//! changes later cannot crash the process.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use candle_nn::Linear;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::files::{self, Files, damaged, unreadable};
use crate::worker::Cancel;

const MAX_HEADER: u64 = 16 << 20;
const MAX_SHARDS: usize = 256;

pub struct Weights {
    tensors: BTreeMap<String, (PathBuf, Entry)>,
    cancel: Cancel,
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    /// From the start of the file, once the header has been read.
    data_offsets: (u64, u64),
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Weights {
    /// `None` if the model has no safetensors.
    pub fn open(files: &Files) -> Result<Option<Self>> {
        let paths = if let Some(path) = files.find("model.safetensors")? {
            vec![path]
        } else if let Some(index) = files.json_if_any::<Index>("model.safetensors.index.json")? {
            let shards: BTreeSet<String> = index.weight_map.into_values().collect();
            if shards.len() > MAX_SHARDS {
                return Err(Error::unsupported(format_args!("a model of more than {MAX_SHARDS} files")));
            }
            shards.iter().map(|name| files.path(name)).collect::<Result<_>>()?
        } else {
            return Ok(None);
        };
        let mut tensors = BTreeMap::new();
        for path in paths {
            tensors.extend(header(&path)?.into_iter().map(|(name, entry)| (name, (path.clone(), entry))));
        }
        check_memory(tensors.values().map(|(_, entry)| entry.size_in_memory()).fold(0, u64::saturating_add))?;
        Ok(Some(Self { tensors, cancel: files.cancel.clone() }))
    }

    pub fn require(files: &Files) -> Result<Self> {
        Self::open(files)?.ok_or_else(|| Error::unsupported("a model without safetensors weights"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.cancel.check()?;
        let (path, entry) =
            self.tensors.get(name).ok_or_else(|| Error::unusable(format!("its weights lack `{name}`")))?;
        if entry.shape != shape {
            let found = &entry.shape;
            return Err(Error::unusable(format!("`{name}` has the shape {found:?}, but config.json means {shape:?}")));
        }
        let dtype = match entry.dtype.as_str() {
            "F32" => DType::F32,
            "F16" => DType::F16,
            "BF16" => DType::BF16,
            other => return Err(Error::unsupported(format_args!("a weight of type {other}"))),
        };
        let (start, end) = entry.data_offsets;
        let size = shape.iter().try_fold(dtype.size_in_bytes(), |size, length| size.checked_mul(*length));
        let size = size.filter(|size| *size as u64 == end - start);
        let mut bytes = vec![0; size.ok_or_else(|| damaged(path, format_args!("`{name}` has the wrong size")))?];
        let (mut file, _) = files::open(path)?;
        let read = file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut bytes));
        read.map_err(|error| unreadable(path, &error))?;
        Ok(Tensor::from_raw_buffer(&bytes, dtype, shape, &Device::Cpu)?.to_dtype(DType::F32)?)
    }

    pub fn linear(&self, name: &str, inputs: usize, outputs: usize, has_bias: bool) -> Result<Linear> {
        let bias = has_bias.then(|| self.get(&format!("{name}.bias"), &[outputs])).transpose()?;
        Ok(Linear::new(self.get(&format!("{name}.weight"), &[outputs, inputs])?, bias))
    }
}

impl Entry {
    fn size_in_memory(&self) -> u64 {
        self.shape.iter().fold(4, |size, length| size.saturating_mul(*length as u64))
    }
}

fn header(path: &Path) -> Result<Vec<(String, Entry)>> {
    let (mut file, size) = files::open(path)?;
    let mut length = [0; 8];
    file.read_exact(&mut length).map_err(|error| unreadable(path, &error))?;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER {
        return Err(damaged(path, "it is not in the safetensors format"));
    }
    let mut text = vec![0; length as usize];
    file.read_exact(&mut text).map_err(|error| unreadable(path, &error))?;
    let mut entries: BTreeMap<String, serde_json::Value> =
        serde_json::from_slice(&text).map_err(|error| damaged(path, error))?;
    entries.remove("__metadata__");
    let base = 8 + length;
    let place = |(name, entry): (String, serde_json::Value)| {
        let entry: Entry = serde_json::from_value(entry).map_err(|error| damaged(path, error))?;
        let (start, end) = entry.data_offsets;
        if start > end || end.saturating_add(base) > size {
            return Err(damaged(path, format_args!("it ends before `{name}` does")));
        }
        Ok((name, Entry { data_offsets: (base + start, base + end), ..entry }))
    };
    entries.into_iter().map(place).collect()
}

/// Otherwise the kernel would end the process without a word. Only Linux tells how much there is.
fn check_memory(needed: u64) -> Result<()> {
    let available = || {
        let text = fs::read_to_string("/proc/meminfo").ok()?;
        let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
        line.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
    };
    match available() {
        Some(available) if available < needed => {
            let (needed, available) = (needed / 1_000_000, available / 1_000_000);
            Err(Error::unavailable(format!("it needs {needed} MB of memory, and {available} MB are available"))
                .hint("choose a smaller model, or run a quantised copy behind a server such as llama.cpp"))
        }
        _ => Ok(()),
    }
}
