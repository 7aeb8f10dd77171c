//! Checks a built program or library: its stack frames, and the GPU code that it holds.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use cuwhy_cuda::Bytes;
use cuwhy_debuginfo::x86_64::Outline;
use cuwhy_debuginfo::{
    CodeAddress, DebugVariable, ElfModule, KnownCode, Loaded, MachineFrame, NoMemory, Space,
    demangle, is_users,
};
use cuwhy_evidence::mistakes::{
    FullStack, GrowingArray, KernelsWithoutPtx, StackLimit, USUAL_STACK,
};
use cuwhy_evidence::{
    Frame, Incident, InspectedBinary, Inspection, Location, Source, StackUser, Storage, Variable,
};
use cuwhy_rules::short_name;

use crate::lints::STACK_SLACK;
use crate::{CheckError, GpuCode, inputs};

/// A frame with less than this share of a chain of calls is not to blame for it.
const NOTABLE_SHARE: u64 = 32;

pub(crate) fn inspect(path: &Path, module: ElfModule) -> Result<Inspection, CheckError> {
    let modules = [Loaded {
        module: Rc::new(module),
        path: path.into(),
        bias: 0,
    }];
    let outlines = modules[0].outlines().unwrap_or_default();
    if outlines.is_empty() {
        return Err(CheckError::NotLinked(path.into()));
    }
    let mut frames = Frames {
        space: Space {
            modules: &modules,
            memory: &NoMemory,
        },
        outlines,
        sources: BTreeMap::new(),
    };
    let mut incidents = frames.too_deep();
    incidents.extend(frames.sized_at_run_time());

    let path = path.display().to_string();
    let code = GpuCode::of(&modules[0].module);
    if let Some(code) = &code
        && !code.kernels_without_ptx.is_empty()
    {
        let kernels = code.kernels_without_ptx.iter().cloned().collect();
        incidents.push(Incident::anywhere(KernelsWithoutPtx {
            binary: path.clone(),
            kernels,
        }));
    }
    Ok(Inspection {
        files: 1,
        incidents,
        binaries: vec![InspectedBinary {
            path,
            targets: code.map(|code| code.targets),
        }],
        gaps: Vec::new(),
        sources: frames.sources,
    })
}

struct Frames<'a> {
    space: Space<'a>,
    outlines: BTreeMap<CodeAddress, Outline>,
    /// Those that a variable is declared in.
    sources: BTreeMap<String, Source>,
}

/// The most stack that a function and its callees take.
#[derive(Clone, Copy, Default)]
struct Depth {
    bytes: u64,
    /// The callee on the way to that.
    through: Option<CodeAddress>,
}

impl Frames<'_> {
    /// Recursion counts once.
    fn depths(&self) -> HashMap<CodeAddress, Depth> {
        enum Visit {
            Enter(CodeAddress),
            Leave(CodeAddress),
        }
        let mut depths = HashMap::new();
        let mut visits: Vec<_> = self.outlines.keys().copied().map(Visit::Enter).collect();
        while let Some(visit) = visits.pop() {
            match visit {
                Visit::Enter(function) => {
                    if let Some(outline) = self.outlines.get(&function)
                        && let Entry::Vacant(entry) = depths.entry(function)
                    {
                        entry.insert(Depth::default());
                        visits.push(Visit::Leave(function));
                        visits.extend(outline.callees.iter().copied().map(Visit::Enter));
                    }
                }
                Visit::Leave(function) => {
                    let outline = &self.outlines[&function];
                    let mut deepest = Depth::default();
                    for callee in &outline.callees {
                        if let Some(below) = depths.get(callee)
                            && below.bytes > deepest.bytes
                        {
                            deepest = Depth {
                                bytes: below.bytes,
                                through: Some(*callee),
                            };
                        }
                    }
                    deepest.bytes = deepest.bytes.saturating_add(outline.frame);
                    depths.insert(function, deepest);
                }
            }
        }
        depths
    }

    fn too_deep(&mut self) -> Vec<Incident> {
        let depths = self.depths();
        let mut too_deep = BTreeSet::new();
        for (&function, depth) in &depths {
            if Bytes(depth.bytes) > USUAL_STACK - STACK_SLACK {
                too_deep.insert((depth.bytes, function));
            }
        }
        let mut incidents = Vec::new();
        let mut blamed = BTreeSet::new();
        // The shortest chain comes first, so that its callers are not blamed as well.
        for (needed, start) in too_deep {
            let chain =
                std::iter::successors(Some(start), |function| depths.get(function)?.through);
            let mut large: Vec<_> = chain.take(self.outlines.len()).collect();
            large.retain(|function| self.outlines[function].frame >= needed / NOTABLE_SHARE);
            if large.is_empty() || large.iter().any(|function| blamed.contains(function)) {
                continue;
            }
            blamed.extend(large.iter().copied());
            let mut frames: Vec<_> = large
                .into_iter()
                .map(|function| self.stack_user(function))
                .collect();
            frames
                .sort_by_key(|frame| Reverse(frame.variables.first().map(|largest| largest.size)));
            let mistake = FullStack {
                limit: StackLimit::Usual,
                needed: Bytes(needed),
                frames,
                byte_lengths: Vec::new(),
            };
            incidents.push(Incident::anywhere(mistake));
        }
        incidents
    }

    fn stack_user(&mut self, function: CodeAddress) -> StackUser {
        let mut variables = Vec::new();
        for variable in self.variables(function) {
            if variable.size.is_some() {
                variables.push(Variable {
                    declared: self.declaration(&variable),
                    name: variable.name,
                    storage: Storage::Stack,
                    size: variable.size.map(Bytes),
                    type_name: None,
                    is_pointer: false,
                    elements: None,
                    is_sized_at_run_time: false,
                });
            }
        }
        variables.sort_by_key(|variable| Reverse(variable.size));
        let name = match self.space.symbol_at(function) {
            Some(symbol) => short_name(&demangle(symbol.name)),
            None => format!("{function:#x}"),
        };
        StackUser {
            frame: Frame {
                function: Some(name),
                ..Frame::default()
            },
            count: 1,
            bytes: Bytes(self.outlines[&function].frame),
            variables,
            grown_at: None,
        }
    }

    fn sized_at_run_time(&mut self) -> Vec<Incident> {
        let places = self.outlines.values().flat_map(|outline| outline.grows_at);
        let variables: Vec<_> = places.flat_map(|place| self.variables(place)).collect();
        let mut incidents = Vec::new();
        for variable in variables {
            if variable.is_sized_at_run_time()
                && let Some(declared) = self.declaration(&variable)
            {
                let mistake = GrowingArray {
                    name: variable.name,
                    declared,
                    byte_length: None,
                    is_from_binary: true,
                };
                incidents.push(Incident::anywhere(mistake));
            }
        }
        incidents
    }

    /// Those on the stack, whose places can't be worked out with no frame.
    fn variables(&self, place: CodeAddress) -> Vec<DebugVariable> {
        let mut variables = self.space.variables(&MachineFrame::default(), place);
        variables.retain(|variable| variable.home.is_none());
        variables
    }

    /// `None` unless it is in the user's code. Its file is read for the report.
    fn declaration(&mut self, variable: &DebugVariable) -> Option<Location> {
        let line = variable.declared.as_ref()?;
        if !is_users(KnownCode::in_source(&line.path)) {
            return None;
        }
        let file = inputs::shown(&line.path);
        if !self.sources.contains_key(&file)
            && Path::new(&file).is_file()
            && let Ok(bytes) = inputs::read(file.as_ref(), inputs::SOURCE_LIMIT)
        {
            self.sources.insert(file.clone(), Source::of_bytes(&bytes));
        }
        Some(Location {
            file,
            line: line.number,
        })
    }
}
