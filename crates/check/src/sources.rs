//! Checks source files together: parses each, follows the programs in them, and puts the findings in order.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use cuwhy_evidence::Source;
use cuwhy_rules::{Draft, Finding, Repair, Report, Severity, plural};

use crate::inputs::{self, Input};
use crate::ir::Function;
use crate::mend::Mender;
use crate::parse::{Overlays, Parsed, Parser};
use crate::program::Program;
use crate::{Error, Options, clang, evaluate};

/// For clang's recursion, and the evaluator's. Only what is used of it costs memory.
const STACK: usize = 512 << 20;

/// With more files than this, one is parsed again to mend it.
const KEPT_TREES: usize = 4;

fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>, Error> {
    let (queue, results, library) = (
        Mutex::new(items.iter().enumerate()),
        Mutex::new(BTreeMap::new()),
        clang::library(),
    );
    let worker = || {
        clang::use_library(library.clone());
        while let Some((index, item)) = queue.lock().ok().and_then(|mut it| it.next()) {
            let result = work(item);
            results
                .lock()
                .iter_mut()
                .zip([result])
                .for_each(|(results, result)| _ = results.insert(index, result));
        }
    };
    let workers = thread::available_parallelism()
        .map_or(1, usize::from)
        .min(items.len());
    thread::scope(|scope| {
        (0..workers).try_for_each(|_| {
            thread::Builder::new()
                .stack_size(STACK)
                .spawn_scoped(scope, worker)
                .map(drop)
        })
    })
    .map_err(Error::NoThread)?;
    Ok(results
        .into_inner()
        .unwrap_or_default()
        .into_values()
        .collect())
}

pub(crate) struct Checker<'a> {
    options: &'a Options,
    inputs: Vec<Input>,
    parser: Parser,
    parsed: Vec<Parsed>,
}

impl<'a> Checker<'a> {
    pub(crate) fn new(inputs: Vec<Input>, options: &'a Options) -> Result<Self, Error> {
        let (parser, (optional, mut inputs)): (_, (Vec<_>, Vec<_>)) = (
            Parser::new(&inputs)?,
            inputs.into_iter().partition(|it| it.is_optional),
        );
        let keeps_trees = inputs.len() + optional.len() <= KEPT_TREES;
        let parse_one = |input: &Input| {
            let parsed = parser.parse(input, &Overlays::new())?;
            Ok(if keeps_trees {
                parsed
            } else {
                parsed.without_tree()
            })
        };
        let parse = |inputs: &[Input]| {
            in_parallel(inputs, parse_one)?
                .into_iter()
                .collect::<Result<Vec<_>, Error>>()
        };
        let mut parsed = parse(&inputs)?;
        let included: HashSet<_> = parsed.iter().flat_map(|it| it.includes.clone()).collect();
        let is_included = |input: &Input| included.contains(&*input.path.to_string_lossy());
        let optional: Vec<_> = optional.into_iter().filter(|it| !is_included(it)).collect();
        parsed.extend(parse(&optional)?);
        inputs.extend(optional);
        // A file that another includes is checked there, where it has what it needs.
        let (inputs, parsed) = inputs
            .into_iter()
            .zip(parsed)
            .filter(|(input, parsed)| parsed.unit.is_some() || !is_included(input))
            .unzip();
        Ok(Self {
            options,
            inputs,
            parser,
            parsed,
        })
    }

    /// Gives each finding the edits that the syntax tree yields for its repairs, in place of any that it had.
    pub(crate) fn mend(&self, findings: &mut [Finding]) -> Result<(), Error> {
        let unit_of = |finding: &Finding| {
            let file = &finding
                .cause
                .as_ref()
                .filter(|_| finding.repairs.iter().any(Repair::needs_syntax))?
                .file;
            let own = self
                .inputs
                .iter()
                .position(|input| input.path == Path::new(file));
            own.or_else(|| {
                self.parsed
                    .iter()
                    .position(|parsed| parsed.includes.contains(file))
            })
        };
        let mut by_unit = BTreeMap::<usize, Vec<usize>>::new();
        for (index, finding) in findings.iter().enumerate() {
            if let Some(unit) = unit_of(finding) {
                by_unit.entry(unit).or_default().push(index);
            }
        }
        let work = Vec::from_iter(by_unit);
        let mend_unit = |(unit, indices): &(usize, Vec<usize>)| {
            let input = &self.inputs[*unit];
            let tree = self.parsed[*unit]
                .tree
                .clone()
                .or_else(|| self.parser.parse(input, &Overlays::new()).ok()?.tree)?;
            let tree = tree.lock().ok()?;
            let mut mender = Mender::new(&tree, input.language);
            Some(
                indices
                    .iter()
                    .map(|&index| (index, mender.mend(&findings[index])))
                    .collect::<Vec<_>>(),
            )
        };
        for (index, fix) in in_parallel(&work, mend_unit)?
            .into_iter()
            .flatten()
            .flatten()
        {
            findings[index].fix = fix.as_ref().map(|fix| fix.grade);
            findings[index].edits = fix.map(|fix| fix.edits).unwrap_or_default();
        }
        Ok(())
    }

    fn files_of(&self, index: usize) -> impl Iterator<Item = String> {
        self.parsed[index]
            .includes
            .clone()
            .into_iter()
            .chain([self.inputs[index].path.to_string_lossy().into_owned()])
    }

    /// Reads these texts in place of their files. `None` if a file that compiled no longer does.
    pub(crate) fn parse_with(&self, overlays: &Overlays) -> Result<Option<Vec<Parsed>>, Error> {
        let again = |&index: &usize| match self
            .files_of(index)
            .any(|file| overlays.contains_key(&file))
        {
            true => self
                .parser
                .parse(&self.inputs[index], overlays)
                .map(Parsed::without_tree),
            false => Ok(self.parsed[index].clone()),
        };
        let parsed = in_parallel(&Vec::from_iter(0..self.inputs.len()), again)?;
        let parsed = parsed.into_iter().collect::<Result<Vec<_>, _>>()?;
        let is_broken = |(before, after): (&Parsed, &Parsed)| {
            before.unit.is_some() && after.unit.is_none()
                || after.system_errors > before.system_errors
        };
        Ok((!self.parsed.iter().zip(&parsed).any(is_broken)).then_some(parsed))
    }

    pub(crate) fn report(&self) -> Result<Report, Error> {
        self.report_of(self.parsed.clone(), &Overlays::new())
    }

    pub(crate) fn report_of(
        &self,
        parsed: Vec<Parsed>,
        overlays: &Overlays,
    ) -> Result<Report, Error> {
        let mut texts = BTreeMap::new();
        for file in (0..self.inputs.len()).flat_map(|index| self.files_of(index)) {
            let bytes = || {
                overlays
                    .get(&file)
                    .cloned()
                    .or_else(|| inputs::read(file.as_ref(), inputs::SOURCE_LIMIT).ok())
            };
            texts
                .entry(file.clone())
                .or_insert_with(|| Source::of_bytes(&bytes().unwrap_or_default()));
        }
        let plain = texts.values().filter_map(|it| {
            if let Source::Text(text) = it {
                Some(text.as_str())
            } else {
                None
            }
        });
        let program = Program::new(
            parsed.iter().filter_map(|it| it.unit.clone()).collect(),
            plain,
        );
        let (mut drafts, not_checked) = self.follow(&program)?;
        drafts.splice(0..0, parsed.into_iter().flat_map(|it| it.drafts));
        drafts.extend(self.unchecked_calls(&program));
        Ok(Report {
            not_checked,
            ..Report::of_drafts(
                in_order(drafts),
                &texts,
                self.inputs.len() as u64,
                &self.options.allowances,
            )
        })
    }

    /// From each `main` first, where most is known; then from what nothing calls; then whatever is still left.
    fn follow(&self, program: &Program) -> Result<(Vec<Draft>, Vec<String>), Error> {
        let given: HashSet<_> = self
            .inputs
            .iter()
            .map(|it| it.path.to_string_lossy())
            .collect();
        let is_users = |function: &Function| {
            !function.at.file.starts_with('/') || given.contains(function.at.file.as_str())
        };
        let all =
            program.units.iter().enumerate().flat_map(|(index, unit)| {
                unit.functions.iter().map(move |(key, it)| (index, key, it))
            });
        let mut all: Vec<_> = all.filter(|it| is_users(it.2)).collect();
        all.sort_by_key(|it| &it.2.at);
        let called: HashSet<_> = program.units.iter().flat_map(|it| &it.called).collect();
        let (mut reached, mut drafts, mut gaps) = (HashSet::new(), Vec::new(), Vec::new());
        for stage in 0..3 {
            let is_due =
                |key, function: &Function| [function.is_main(), !called.contains(key), true][stage];
            let roots: Vec<_> = all
                .iter()
                .filter(|(_, key, it)| is_due(*key, it) && reached.insert(it.identity()))
                .collect();
            for (outcome, root) in in_parallel(&roots, |it| {
                evaluate::follow(program, it.0, it.2, called.contains(it.1))
            })?
            .into_iter()
            .zip(roots)
            {
                reached.extend(outcome.reached);
                drafts.extend(outcome.drafts);
                gaps.extend(
                    outcome.was_cut_short.then(|| {
                        format!("the end of `{}`, which is too long to follow", root.2.name)
                    }),
                );
            }
        }
        let passed_over = program
            .units
            .iter()
            .flat_map(|it| &it.passed_over)
            .filter(|(at, _)| !at.file.starts_with('/'));
        gaps.extend(
            passed_over.map(|(_, name)| format!("`{name}`, which has a `goto` that goes back")),
        );
        gaps.dedup();
        Ok((drafts, gaps))
    }

    fn unchecked_calls(&self, program: &Program) -> Vec<Draft> {
        const SHOWN: usize = 3;
        let mut calls: Vec<_> = program
            .units
            .iter()
            .flat_map(|it| &it.unchecked_calls)
            .collect();
        calls.sort();
        calls.dedup();
        let advice =
            |message: String| Draft::new("unchecked-call", message).graded(Severity::Advice);
        if self.options.lists_advice {
            let each = calls.iter().map(|(at, name)| {
                let draft = advice(format!("the result of `{name}` is not looked at")).mark(
                    at,
                    name,
                    "if this fails, the program goes on",
                );
                draft.help("test it").repair(Repair::TestResult {
                    function: name.to_string(),
                })
            });
            return each.collect();
        }
        let summary = advice(format!(
            "{} can fail unnoticed",
            plural(calls.len() as u64, "CUDA call")
        ));
        let summary = calls.iter().take(SHOWN).fold(summary, |draft, (at, name)| {
            draft.mark(at, name, "its result is dropped")
        });
        Vec::from_iter(
            (!calls.is_empty())
                .then(|| summary.help("`--advice` lists them all, with a test for each")),
        )
    }
}

/// One finding for each kind and cause, in its gravest and fullest form, with errors first.
fn in_order(drafts: Vec<Draft>) -> Vec<Draft> {
    let (mut kept, mut places, mut sites) = (Vec::<Draft>::new(), HashMap::new(), HashSet::new());
    for draft in drafts {
        let cause = draft
            .marks
            .first()
            .map(|it| (it.at.file.clone(), it.at.line, it.word.clone()));
        // However many accesses show that one array is too small, and however many ways one access misses, it is one mistake.
        let is_overrun = draft.kind.ends_with("out-of-bounds") || draft.kind == "copy-overrun";
        if is_overrun && !sites.insert((draft.site.clone(), draft.kind, draft.severity as u8)) {
            continue;
        }
        match *places
            .entry((if is_overrun { "overrun" } else { draft.kind }, cause))
            .or_insert(kept.len())
        {
            place if place == kept.len() => kept.push(draft),
            place
                if (draft.severity, kept[place].repairs.len())
                    < (kept[place].severity, draft.repairs.len()) =>
            {
                kept[place] = draft
            }
            _ => {}
        }
    }
    kept.sort_by_key(|it| it.severity);
    kept
}
