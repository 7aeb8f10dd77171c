//! The files that are checked together, and which definition a name has in them.

use std::collections::HashMap;
use std::sync::Arc;

use crate::ir::{Declaration, Function, Name, Unit};

/// What the text shows that the program may do in ways that are not followed.
#[derive(Default)]
pub(crate) struct Mentions {
    pub own_operator_new: bool,
    pub pageable_access: bool,
    pub host_register: bool,
    pub several_devices: bool,
}

pub(crate) struct Program {
    pub units: Vec<Arc<Unit>>,
    pub mentions: Mentions,
    pub has_code_before_main: bool,
    /// The unit that defines each name, unless several programs do.
    definers: HashMap<Name, Option<usize>>,
}

impl Program {
    pub(crate) fn new<'t>(
        units: Vec<Arc<Unit>>,
        texts: impl Iterator<Item = &'t str> + Clone,
    ) -> Self {
        let has = |words: &[&str]| {
            texts
                .clone()
                .any(|text| words.iter().any(|it| text.contains(it)))
        };
        let mentions = Mentions {
            own_operator_new: has(&["operator new"]),
            pageable_access: has(&["ageableMemoryAccess"]),
            host_register: has(&["HostRegister"]),
            several_devices: texts.clone().any(|text| {
                text.matches("cudaSetDevice(").count() > text.matches("cudaSetDevice(0)").count()
            }),
        };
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
