//! The files that are checked together, and which definition a name has in them.

use std::collections::HashMap;
use std::sync::Arc;

use cuwhy_cuda::effect::{MemoryMapping, Setting};
use cuwhy_cuda::{Effect, calls};

use crate::ir::{Declaration, Function, LoweredUnit, Name};

/// What the text shows that the program may do in ways that are not followed.
#[derive(Default)]
pub(crate) struct Mentions {
    pub own_operator_new: bool,
    pub pageable_access: bool,
    pub host_register: bool,
    pub several_devices: bool,
    /// A pool of memory that the CPU can use.
    pub host_pools: bool,
}

impl Mentions {
    fn of(texts: &[&str]) -> Self {
        let has = |word: &str| texts.iter().any(|text| text.contains(word));
        let count =
            |word: &str| -> usize { texts.iter().map(|text| text.matches(word).count()).sum() };
        let host_locations = [
            "LocationTypeHost",
            "LOCATION_TYPE_HOST",
            "AllocationTypeManaged",
            "ALLOCATION_TYPE_MANAGED",
        ];
        let mut mentions = Self {
            own_operator_new: has("operator new"),
            pageable_access: has("ageableMemoryAccess") || has("PAGEABLE_MEMORY_ACCESS"),
            host_pools: host_locations.into_iter().any(has),
            ..Self::default()
        };
        for function in calls::all() {
            let name = function.public_name();
            match function.effect {
                Effect::Map(MemoryMapping::Register { .. }) => mentions.host_register |= has(name),
                Effect::Set(Setting::Device(_)) => {
                    let choices = count(&format!("{name}("));
                    let choices_of_the_first = count(&format!("{name}(0)"));
                    mentions.several_devices |= choices > choices_of_the_first;
                }
                _ => {}
            }
        }
        mentions
    }
}

pub(crate) struct SourceProgram {
    pub units: Vec<Arc<LoweredUnit>>,
    pub mentions: Mentions,
    pub has_code_before_main: bool,
    /// The unit that defines each name, unless several programs do.
    definers: HashMap<Name, usize>,
}

/// Leaves out a name that is defined on different lines. A header's definition is on the same line
/// in each unit.
fn find_definers(units: &[Arc<LoweredUnit>]) -> HashMap<Name, usize> {
    let mut definitions = Vec::new();
    for (index, unit) in units.iter().enumerate() {
        for (key, function) in &unit.functions {
            definitions.push((index, key, &function.at));
        }
        for (key, global) in &unit.globals {
            // A global that is only declared counts as volatile.
            if !global.is_volatile {
                definitions.push((index, key, &global.at));
            }
        }
    }

    let mut definers = HashMap::new();
    let mut first_lines = HashMap::new();
    for (index, key, at) in definitions {
        match first_lines.get(key) {
            None => {
                first_lines.insert(key, at);
                definers.insert(key.clone(), index);
            }
            Some(&first) if first != at => {
                definers.remove(key);
            }
            Some(_) => {}
        }
    }
    definers
}

impl SourceProgram {
    pub(crate) fn new(units: Vec<Arc<LoweredUnit>>, texts: &[&str]) -> Self {
        Self {
            mentions: Mentions::of(texts),
            has_code_before_main: units.iter().any(|unit| unit.has_code_before_main),
            definers: find_definers(&units),
            units,
        }
    }

    /// The one that the unit `user` means by this key, with the unit that it is in.
    pub(crate) fn function(&self, user: usize, key: &Name) -> Option<(usize, &Function)> {
        if let Some(own) = self.units[user].functions.get(key) {
            return Some((user, own));
        }
        let definer = *self.definers.get(key)?;
        let function = self.units[definer].functions.get(key)?;
        Some((definer, function))
    }

    /// As for a function, but another unit's definition is better than a mere declaration.
    pub(crate) fn global(&self, user: usize, key: &Name) -> Option<(usize, &Declaration)> {
        let own = self.units[user].globals.get(key);
        if own.is_none_or(|own| own.is_volatile)
            && let Some(&definer) = self.definers.get(key)
            && let Some(defined) = self.units[definer].globals.get(key)
            && (own.is_none() || !defined.is_volatile)
        {
            return Some((definer, defined));
        }
        Some((user, own?))
    }
}
