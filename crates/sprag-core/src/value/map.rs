//! The fields of an object.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::Value;

/// Up to so many fields are found by going through them, which is quicker than hashing and takes no memory.
const FEW: usize = 16;

/// Values by name, in the order in which they were inserted.
#[derive(Clone, Default)]
pub struct Map {
    fields: Vec<(Arc<str>, Value)>,
    /// Only if there are more than `FEW`.
    index: Option<Box<Index>>,
}

#[derive(Clone)]
struct Index(HashMap<Arc<str>, usize, foldhash::fast::RandomState>);

impl Map {
    /// No fields.
    pub fn new() -> Self {
        Self::default()
    }

    fn place(&self, key: &str) -> Option<usize> {
        match &self.index {
            Some(index) => index.0.get(key).copied(),
            None => self.fields.iter().position(|(name, _)| **name == *key),
        }
    }

    fn make_index(&mut self) {
        let places = self.fields.iter().enumerate().map(|(at, (name, _))| (name.clone(), at));
        self.index = (self.fields.len() > FEW).then(|| Box::new(Index(places.collect())));
    }

    /// The field `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        Some(&self.fields[self.place(key)?].1)
    }

    /// Sets a field and returns what it held. A field that exists keeps its place.
    pub fn insert(&mut self, key: impl Into<Arc<str>>, value: impl Into<Value>) -> Option<Value> {
        let (key, value, end) = (key.into(), value.into(), self.fields.len());
        if let Some(at) = self.place(&key) {
            return Some(std::mem::replace(&mut self.fields[at].1, value));
        }
        if let Some(index) = &mut self.index {
            index.0.insert(key.clone(), end);
        }
        // A list's first allocation has room for four, and many objects never get a second field.
        self.fields.reserve_exact(usize::from(end == 0));
        self.fields.push((key, value));
        if end == FEW {
            self.make_index();
        }
        None
    }

    /// Takes a field out. The others keep their order.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let (_, value) = self.fields.remove(self.place(key)?);
        self.make_index();
        Some(value)
    }

    /// The fields in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Arc<str>, &Value)> + ExactSizeIterator {
        self.fields.iter().map(|(name, value)| (name, value))
    }

    /// The names in order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(name, _)| &**name)
    }

    /// The number of fields.
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// Whether there is no field.
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }
}

/// The order of the fields does not count.
impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().all(|(name, value)| other.get(name) == Some(value))
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<K: Into<Arc<str>>> FromIterator<(K, Value)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(entries: I) -> Self {
        let entries = entries.into_iter();
        let mut map = Self { fields: Vec::with_capacity(entries.size_hint().0), index: None };
        entries.for_each(|(key, value)| drop(map.insert(key, value)));
        map
    }
}
