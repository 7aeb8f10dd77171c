//! Checks source files together: parses each, follows the programs in them, and mends their findings.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use cuwhy_evidence::mistakes::{CallSite, UncheckedCall, UncheckedCalls};
use cuwhy_evidence::{Gap, Incident, Inspection, Location, Source, Work, contain};
use cuwhy_rules::{Finding, Repair, Report};

use crate::follow::follow_all;
use crate::inputs::{self, Input};
use crate::mend::{Fix, Mender};
use crate::parallel::in_parallel;
use crate::parse::{Overlays, Parsed, Parser};
use crate::program::SourceProgram;
use crate::{CheckError, Options, evaluate};

/// With more files than this, one is parsed again to mend it.
const KEPT_TREES: usize = 4;

pub(crate) struct SourceChecker<'a> {
    options: &'a Options,
    inputs: Vec<Input>,
    parser: Parser,
    /// One for each input.
    parsed: Vec<Parsed>,
}

impl<'a> SourceChecker<'a> {
    pub(crate) fn new(inputs: Vec<Input>, options: &'a Options) -> Result<Self, CheckError> {
        let parser = Parser::new(&inputs)?;
        let keeps_trees = inputs.len() <= KEPT_TREES;
        let parse_one = |input: &Input| -> Result<Parsed, CheckError> {
            let parsed = parser.parse(input, &Overlays::new())?;
            Ok(if keeps_trees {
                parsed
            } else {
                parsed.without_tree()
            })
        };
        let parse_all = |inputs: &[Input]| -> Result<Vec<Parsed>, CheckError> {
            in_parallel(inputs, parse_one)?.into_iter().collect()
        };

        let (mut optional, mut inputs): (Vec<_>, Vec<_>) =
            inputs.into_iter().partition(|input| input.is_optional);
        let mut parsed = parse_all(&inputs)?;
        // A file that another includes is checked there, where it has what it needs.
        let included: HashSet<_> = parsed
            .iter()
            .flat_map(|parsed| parsed.includes.clone())
            .collect();
        optional.retain(|input| !included.contains(&input.name()));
        parsed.extend(parse_all(&optional)?);
        inputs.extend(optional);

        let pairs = inputs.into_iter().zip(parsed);
        let (inputs, parsed) = pairs
            .filter(|(input, parsed)| parsed.unit.is_some() || !included.contains(&input.name()))
            .unzip();
        Ok(Self {
            options,
            inputs,
            parser,
            parsed,
        })
    }

    /// Gives each finding the edits that the syntax tree yields for its repairs, in place of any that it had.
    /// Returns what could not be mended for a bug in cuwhy.
    pub(crate) fn mend(&self, findings: &mut [Finding]) -> Result<Vec<Gap>, CheckError> {
        let mut by_unit = BTreeMap::<usize, Vec<usize>>::new();
        for (index, finding) in findings.iter().enumerate() {
            if finding.repairs.iter().any(Repair::needs_syntax)
                && let Some(cause) = &finding.cause
                && let Some(unit) = self.unit_with(&cause.file)
            {
                by_unit.entry(unit).or_default().push(index);
            }
        }
        let groups = Vec::from_iter(by_unit);
        let results = in_parallel(&groups, |(unit, indices)| {
            let chosen = indices.iter().map(|&index| &findings[index]);
            contain(Work::Fixes(self.inputs[*unit].name()), || {
                self.fixes_in(*unit, chosen)
            })
        })?;

        let mut gaps = Vec::new();
        for ((_, indices), result) in groups.iter().zip(results) {
            match result {
                Ok(fixes) => {
                    for (&index, fix) in indices.iter().zip(fixes.unwrap_or_default()) {
                        findings[index].fix = fix.as_ref().map(|fix| fix.grade);
                        findings[index].edits = fix.map(|fix| fix.edits).unwrap_or_default();
                    }
                }
                Err(gap) => gaps.push(gap),
            }
        }
        Ok(gaps)
    }

    /// The input that is this file, or else the first that includes it.
    fn unit_with(&self, file: &String) -> Option<usize> {
        let own = self
            .inputs
            .iter()
            .position(|input| input.path == Path::new(file));
        own.or_else(|| {
            self.parsed
                .iter()
                .position(|parsed| parsed.includes.contains(file))
        })
    }

    /// One for each finding. `None` if the unit has no syntax tree.
    fn fixes_in<'f>(
        &self,
        unit: usize,
        findings: impl Iterator<Item = &'f Finding>,
    ) -> Option<Vec<Option<Fix>>> {
        let input = &self.inputs[unit];
        let tree = match &self.parsed[unit].tree {
            Some(kept) => kept.clone(),
            None => self.parser.parse(input, &Overlays::new()).ok()?.tree?,
        };
        let tree = tree.lock().ok()?;
        let mut mender = Mender::new(&tree, input.language);
        Some(findings.map(|finding| mender.mend(finding)).collect())
    }

    fn files_of(&self, unit: usize) -> Vec<String> {
        let mut files = self.parsed[unit].includes.clone();
        files.push(self.inputs[unit].name());
        files
    }

    /// Reads these texts in place of their files. `None` if a file that compiled no longer does.
    pub(crate) fn parse_with(
        &self,
        overlays: &Overlays,
    ) -> Result<Option<Vec<Parsed>>, CheckError> {
        let units = Vec::from_iter(0..self.inputs.len());
        let results = in_parallel(&units, |&unit| {
            if self
                .files_of(unit)
                .iter()
                .any(|file| overlays.contains_key(file))
            {
                self.parser
                    .parse(&self.inputs[unit], overlays)
                    .map(Parsed::without_tree)
            } else {
                Ok(self.parsed[unit].clone())
            }
        })?;
        let parsed = results.into_iter().collect::<Result<Vec<_>, _>>()?;
        let is_broken = self.parsed.iter().zip(&parsed).any(|(before, after)| {
            before.unit.is_some() && after.unit.is_none()
                || after.system_errors > before.system_errors
        });
        Ok((!is_broken).then_some(parsed))
    }

    pub(crate) fn inspect(&self) -> Result<Inspection, CheckError> {
        self.inspect_with(self.parsed.clone(), &Overlays::new())
    }

    pub(crate) fn inspect_with(
        &self,
        parsed: Vec<Parsed>,
        overlays: &Overlays,
    ) -> Result<Inspection, CheckError> {
        let mut inspection = Inspection {
            files: self.inputs.len() as u64,
            sources: self.texts(overlays),
            ..Inspection::default()
        };
        let mut units = Vec::new();
        for parsed in parsed {
            units.extend(parsed.unit);
            inspection.incidents.extend(parsed.incidents);
            inspection.gaps.extend(parsed.gap);
        }
        let mut texts = Vec::new();
        for source in inspection.sources.values() {
            if let Source::Text(text) = source {
                texts.push(text.as_str());
            }
        }
        let program = SourceProgram::new(units, &texts);
        let given = self.inputs.iter().map(Input::name).collect();
        let gathered = follow_all(&program, &given, |root| {
            evaluate::follow(&program, root.unit, root.function, root.is_called)
        })?;
        inspection.incidents.extend(gathered.incidents);
        inspection.incidents.extend(self.unchecked_calls(&program));
        inspection.gaps.extend(gathered.gaps);
        Ok(inspection)
    }

    pub(crate) fn review(&self, inspection: &Inspection) -> Report {
        cuwhy_rules::review(inspection, &self.options.allowances)
    }

    fn texts(&self, overlays: &Overlays) -> BTreeMap<String, Source> {
        let files: BTreeSet<_> = (0..self.inputs.len())
            .flat_map(|unit| self.files_of(unit))
            .collect();
        let mut texts = BTreeMap::new();
        for file in files {
            let source = match overlays.get(&file) {
                Some(bytes) => Source::of_bytes(bytes),
                None => Source::of_bytes(
                    &inputs::read(file.as_ref(), inputs::SOURCE_LIMIT).unwrap_or_default(),
                ),
            };
            texts.insert(file, source);
        }
        texts
    }

    fn unchecked_calls(&self, program: &SourceProgram) -> Vec<Incident> {
        // A header's calls are in every unit that includes it.
        let distinct: BTreeSet<_> = program
            .units
            .iter()
            .flat_map(|unit| &unit.unchecked_calls)
            .collect();
        let calls = distinct.into_iter().map(|(at, name)| CallSite {
            function: name.to_string(),
            line: Some(Location::clone(at)),
        });
        if self.options.lists_advice {
            return calls
                .map(|call| Incident::anywhere(UncheckedCall { call }))
                .collect();
        }
        let calls: Vec<_> = calls.collect();
        if calls.is_empty() {
            return Vec::new();
        }
        vec![Incident::anywhere(UncheckedCalls { calls })]
    }
}
