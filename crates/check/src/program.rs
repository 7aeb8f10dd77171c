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
        let count = |word: String| {
            texts
                .iter()
                .map(|text| text.matches(&word).count())
                .sum::<usize>()
        };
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
                Effect::Set(Setting::Device) => {
                    mentions.several_devices |=
                        count(format!("{name}(")) > count(format!("{name}(0)"));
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
    definers: HashMap<Name, Option<usize>>,
}

impl SourceProgram {
    pub(crate) fn new(units: Vec<Arc<LoweredUnit>>, texts: &[&str]) -> Self {
        let mentions = Mentions::of(texts);
        let mut places = HashMap::new();
        for (index, unit) in units.iter().enumerate() {
            let functions = unit.functions.iter().map(|(key, it)| (key, &it.at));
            let globals = unit
                .globals
                .iter()
                .filter(|(_, it)| !it.is_volatile)
                .map(|(key, it)| (key, &it.at));
            for (key, at) in functions.chain(globals) {
                let place = places.entry(key.clone()).or_insert(Some((index, at)));
                *place = place.filter(|(_, first)| *first == at);
            }
        }
        let definers = places
            .into_iter()
            .map(|(key, place)| (key, place.map(|it| it.0)))
            .collect();
        Self {
            has_code_before_main: units.iter().any(|it| it.has_code_before_main),
            units,
            mentions,
            definers,
        }
    }

    fn definer(&self, key: &Name) -> Option<usize> {
        *self.definers.get(key)?
    }

    pub(crate) fn function(&self, user: usize, key: &Name) -> Option<(usize, &Function)> {
        [Some(user), self.definer(key)]
            .into_iter()
            .flatten()
            .find_map(|unit| Some((unit, self.units[unit].functions.get(key)?)))
    }

    pub(crate) fn global(&self, user: usize, key: &Name) -> Option<(usize, &Declaration)> {
        let all = [Some(user), self.definer(key)]
            .into_iter()
            .flatten()
            .filter_map(|unit| Some((unit, self.units[unit].globals.get(key)?)));
        all.min_by_key(|(_, it)| it.is_volatile)
    }
}
