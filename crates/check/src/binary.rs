//! Checks a built program or library: its stack frames, and the GPU code that it holds.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use cuwhy_debuginfo::x86_64::Outline;
use cuwhy_debuginfo::{
    CodeAddress, DebugVariable, ElfModule, KnownCode, Line, Loaded, MachineFrame, NoMemory, Space,
    demangle, is_users,
};
use cuwhy_evidence::{Location, Source};
use cuwhy_ptx::fatbin;
use cuwhy_rules::{Draft, Picture, Severity, plural, short_name, size};

use crate::lints::{STACK_LIMIT, STACK_SLACK};
use crate::{Error, inputs};

/// The GPU code of a binary.
#[derive(Default)]
pub struct GpuCode {
    /// 90 for `sm_90`: those that every part of it has machine code for.
    pub machine_code: BTreeSet<u32>,
    /// The oldest GPU for which every part has PTX.
    pub ptx: Option<u32>,
    pub kernels_without_ptx: BTreeSet<String>,
    /// Its PTX has source lines.
    pub has_lines: bool,
}

impl GpuCode {
    /// `None` if it has none.
    pub fn of(module: &ElfModule) -> Option<Self> {
        let containers = |name| fatbin::in_section(module.section(name).unwrap_or_default());
        let (linked, relocatable) = (containers(".nv_fatbin"), containers("__nv_relfatbin"));
        // Linking adds a part with no kernels.
        let kernels_of = |part: &[fatbin::FatbinEntry]| {
            part.iter()
                .find_map(fatbin::FatbinEntry::register_counts)
                .unwrap_or_default()
                .into_keys()
        };
        let parts: Vec<_> = linked
            .iter()
            .filter(|it| it.iter().any(|it| it.is_ptx) || kernels_of(it).len() > 0)
            .collect();
        let architectures = |part: &[fatbin::FatbinEntry], is_ptx| {
            part.iter()
                .filter(|it| it.is_ptx == is_ptx)
                .map(|it| it.architecture)
                .collect::<BTreeSet<_>>()
        };
        let texts: Vec<_> = relocatable
            .iter()
            .filter_map(|it| fatbin::newest_ptx(it)?.text().ok())
            .collect();
        let bare = parts
            .iter()
            .filter(|it| architectures(it, true).is_empty())
            .flat_map(|it| kernels_of(it));
        let first_texts = parts
            .iter()
            .take(4)
            .filter_map(|it| fatbin::newest_ptx(it)?.text().ok());
        Some(Self {
            has_lines: first_texts
                .chain(texts.iter().cloned())
                .any(|it| it.contains(".file")),
            machine_code: parts
                .iter()
                .map(|it| architectures(it, false))
                .reduce(|a, b| &a & &b)?,
            ptx: parts
                .iter()
                .map(|it| architectures(it, true).first().copied())
                .collect::<Option<Vec<_>>>()
                .and_then(|it| it.into_iter().max()),
            kernels_without_ptx: bare
                .filter(|name| !texts.iter().any(|it| it.contains(name)))
                .map(|it| short_name(&demangle(it.as_bytes())))
                .collect(),
        })
    }

    /// A driver that is older than the toolkit does not take its PTX.
    pub fn runs_on(&self, gpu: u32, takes_ptx: bool) -> bool {
        takes_ptx && self.ptx.is_some_and(|it| it <= gpu)
            || self
                .machine_code
                .iter()
                .any(|&it| it / 10 == gpu / 10 && it <= gpu)
    }

    /// "GPUs of compute capability 7.5 or later"
    pub fn gpus(&self) -> String {
        let shown = |it: u32| format!("{}.{}", it / 10, it % 10);
        let mut majors = BTreeMap::new();
        for &it in self
            .machine_code
            .iter()
            .filter(|&&it| self.ptx.is_none_or(|ptx| it < ptx))
        {
            majors
                .entry(it / 10)
                .or_insert_with(|| format!("{} to {}.x", shown(it), it / 10));
        }
        let ranges: Vec<_> = majors
            .into_values()
            .chain(self.ptx.map(|it| shown(it) + " or later"))
            .collect();
        if ranges.is_empty() {
            "no GPU, since its parts were built for different ones".into()
        } else {
            format!("GPUs of compute capability {}", ranges.join(", and "))
        }
    }
}

struct Frames<'a> {
    space: Space<'a>,
    outlines: BTreeMap<CodeAddress, Outline>,
    texts: &'a mut BTreeMap<String, Source>,
}

impl Frames<'_> {
    /// For each function, the most stack that it and its callees take, and the callee that takes it. Recursion counts once.
    fn deepest(&self) -> HashMap<CodeAddress, (u64, Option<CodeAddress>)> {
        let (mut deepest, mut work) = (
            HashMap::new(),
            self.outlines
                .keys()
                .map(|&it| (it, false))
                .collect::<Vec<_>>(),
        );
        while let Some((start, has_callees)) = work.pop() {
            let Some(outline) = self.outlines.get(&start) else {
                continue;
            };
            if has_callees {
                let below = outline
                    .callees
                    .iter()
                    .filter_map(|it| Some((deepest.get(it).map(|it: &(u64, _)| it.0)?, *it)))
                    .filter(|it| it.0 > 0)
                    .max();
                deepest.insert(
                    start,
                    (
                        outline.frame.saturating_add(below.map_or(0, |it| it.0)),
                        below.map(|it| it.1),
                    ),
                );
            } else if let std::collections::hash_map::Entry::Vacant(entry) = deepest.entry(start) {
                entry.insert((0, None));
                work.push((start, true));
                work.extend(outline.callees.iter().map(|&it| (it, false)));
            }
        }
        deepest
    }

    fn name(&self, start: CodeAddress) -> String {
        self.space
            .symbol_at(start)
            .map_or(format!("the function at {start:#x}"), |it| {
                format!("`{}`", short_name(&demangle(it.name)))
            })
    }

    fn locate(&mut self, line: Option<&Line>) -> Option<Location> {
        let line = line.filter(|it| is_users(KnownCode::in_source(&it.path)))?;
        let file = inputs::shown(&line.path);
        if let Some(bytes) = Path::new(&file)
            .is_file()
            .then(|| inputs::read(file.as_ref(), inputs::SOURCE_LIMIT).ok())
            .flatten()
        {
            self.texts.insert(file.clone(), Source::of_bytes(&bytes));
        }
        Some(Location {
            file,
            line: line.number,
        })
    }

    /// Those on the stack, whose places can't be worked out with no frame.
    fn variables(&self, pc: CodeAddress) -> Vec<DebugVariable> {
        self.space
            .variables(&MachineFrame::default(), pc)
            .into_iter()
            .filter(|it| it.home.is_none())
            .collect()
    }

    fn too_deep(&mut self) -> Vec<Draft> {
        let deepest = self.deepest();
        let mut starts: Vec<_> = deepest
            .iter()
            .filter(|it| it.1.0 > STACK_LIMIT - STACK_SLACK)
            .map(|(&start, it)| (it.0, start))
            .collect();
        starts.sort_unstable();
        let (mut drafts, mut blamed) = (Vec::new(), BTreeSet::new());
        for (total, start) in starts {
            let chain: Vec<_> = std::iter::successors(Some(start), |it| deepest.get(it)?.1)
                .take(self.outlines.len())
                .collect();
            let large: Vec<_> = chain
                .into_iter()
                .filter(|it| self.outlines[it].frame >= total / 32)
                .collect();
            if large.iter().any(|it| blamed.contains(it)) || large.is_empty() {
                continue;
            }
            blamed.extend(large.iter().copied());
            let names: Vec<_> = large.iter().map(|&it| self.name(it)).collect();
            let mut variables: Vec<_> = large
                .iter()
                .flat_map(|&it| self.variables(it))
                .filter_map(|it| Some((it.size.filter(|&size| size >= total / 32)?, it)))
                .collect();
            variables.sort_by_key(|it| std::cmp::Reverse(it.0));
            let message = format!(
                "{} needs {} of stack, and a program usually has {} in all",
                names.join(" with "),
                size(total),
                size(STACK_LIMIT)
            );
            let mut draft =
                Draft::new("stack-overflow", message).help("put the large arrays on the heap");
            let parts = large
                .iter()
                .map(|&it| (self.name(it).replace('`', ""), self.outlines[&it].frame))
                .collect();
            draft = draft.drawn(Some(Picture::Stack {
                limit: STACK_LIMIT,
                needed: total,
                parts,
            }));
            for (bytes, variable) in &variables {
                draft = draft.note(format!("`{}` takes {}", variable.name, size(*bytes)));
                if let Some(at) = self.locate(variable.declared.as_ref()) {
                    draft = draft.mark(&at, &variable.name, size(*bytes));
                }
            }
            drafts.push(if variables.is_empty() {
                draft.note("build with `-g` to have the variables named")
            } else {
                draft
            });
        }
        drafts
    }

    fn sized_at_run_time(&mut self) -> Vec<Draft> {
        let growing: Vec<_> = self
            .outlines
            .values()
            .flat_map(|it| it.grows_at)
            .flat_map(|pc| self.variables(pc))
            .filter(DebugVariable::is_sized_at_run_time)
            .collect();
        let draft = |variable: DebugVariable| {
            let draft = Draft::new(
                "stack-overflow",
                format!(
                    "the size of `{}` on the stack is known only when the program runs",
                    variable.name
                ),
            );
            let draft = draft.mark(
                &self.locate(variable.declared.as_ref())?,
                &variable.name,
                format!("this crashes if it gets to about {}", size(STACK_LIMIT)),
            );
            Some(
                draft
                    .help("`cuwhy check` on the source can often tell its size")
                    .graded(Severity::Advice),
            )
        };
        growing.into_iter().filter_map(draft).collect()
    }
}

/// Gives findings, and a sentence on where it runs.
pub(crate) fn check(
    path: &Path,
    module: ElfModule,
    texts: &mut BTreeMap<String, Source>,
) -> Result<(Vec<Draft>, String), Error> {
    let modules = [Loaded {
        module: Rc::new(module),
        path: path.into(),
        bias: 0,
    }];
    let outlines = modules[0]
        .outlines()
        .filter(|it| !it.is_empty())
        .ok_or_else(|| Error::NotLinked(path.into()))?;
    let mut frames = Frames {
        space: Space {
            modules: &modules,
            memory: &NoMemory,
        },
        outlines,
        texts,
    };
    let mut drafts = [frames.too_deep(), frames.sized_at_run_time()].concat();
    let Some(code) = GpuCode::of(&modules[0].module) else {
        return Ok((
            drafts,
            format!("`{}` has no GPU code of its own", path.display()),
        ));
    };
    if !code.kernels_without_ptx.is_empty() {
        let names: Vec<_> = code
            .kernels_without_ptx
            .iter()
            .take(8)
            .map(|it| format!("`{it}`"))
            .collect();
        let draft = Draft::new(
            "unchecked-kernel",
            format!(
                "`{}` has no PTX for {}",
                path.display(),
                plural(code.kernels_without_ptx.len() as u64, "kernel")
            ),
        );
        let draft = draft.note(format!(
            "{} can't be checked or emulated, and will not run on newer GPUs",
            names.join(", ")
        ));
        drafts.push(
            draft
                .help("build with `-arch=native`, or add `code=compute_NN` to a `-gencode`")
                .graded(Severity::Warning),
        );
    }
    Ok((
        drafts,
        format!("`{}` runs on {}", path.display(), code.gpus()),
    ))
}
