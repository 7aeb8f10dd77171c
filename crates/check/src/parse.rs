//! Has libclang read one file, and gives its IR, or the reason why it has none.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cuwhy_evidence::mistakes::{ParseObstacle, PointerComparison, Unparsed};
use cuwhy_evidence::{Gap, Incident, Location, Work, contain};

use crate::clang::{AtFatalError, Diagnostic};
use crate::inputs::{self, Input, Language};
use crate::missing::{self, Dependents};
use crate::{CheckError, clang, ir, lower, toolchain};

const PRELUDE: &str = "/cuwhy/prelude.h";
/// clang has no limit of its own, and would run out of stack.
const OPERATOR_LIMIT: usize = 20_000;
/// Later errors mostly follow from the first.
const ERROR_LIMIT: usize = 3;
/// How clang's error for `pointer < 0` begins.
const POINTER_BESIDE_ZERO: &str = "ordered comparison between pointer and zero";

const COMMON_FLAGS: &[&str] = &["-w", "-ferror-limit=0", "-fbracket-depth=256", "-nostdinc"];
// The `-Wno-` flags let through what gcc and nvcc take, and clang calls an error.
const C_FLAGS: &[&str] = &[
    "-Wno-implicit-function-declaration",
    "-Wno-implicit-int",
    "-Wno-int-conversion",
    "-Wno-incompatible-pointer-types",
];
const CPP_FLAGS: &[&str] = &[
    "-std=gnu++17",
    "-Wno-c++11-narrowing",
    "-Wno-register",
    "-Wno-reserved-user-defined-literal",
    "-Wno-non-pod-varargs",
];
const CUDA_FLAGS: &[&str] = &[
    "--cuda-host-only",
    "-nocudainc",
    "-nocudalib",
    "--cuda-path=/cuwhy",
    "-Xclang",
    "-fcuda-allow-variadic-functions",
];

/// Texts to read in place of files, by the files' names in the report.
pub(crate) type Overlays = BTreeMap<String, Vec<u8>>;

pub(crate) struct Parser {
    cuda: Option<PathBuf>,
    system: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Parsed {
    /// `None` if it has errors.
    pub unit: Option<Arc<ir::LoweredUnit>>,
    /// What the text alone shows.
    pub incidents: Vec<Incident>,
    /// What is left out for want of a header, or because of a bug in cuwhy.
    pub gap: Option<Gap>,
    /// The user's files that it includes.
    pub includes: Vec<String>,
    /// Errors of grammar in the system's headers, as one of the user's macros can make. An edit
    /// must add none.
    pub system_errors: usize,
    /// It is large, so whoever keeps many of these drops it.
    pub tree: Option<Arc<Mutex<clang::ClangUnit>>>,
}

impl Parser {
    pub(crate) fn new(inputs: &[Input]) -> Result<Self, CheckError> {
        toolchain::libclang()?;
        let cuda = toolchain::cuda_headers();
        let needs_cuda = inputs.iter().any(|input| input.language == Language::Cuda);
        if needs_cuda && cuda.is_none() {
            return Err(CheckError::NoHeaders);
        }
        Ok(Self {
            cuda,
            system: toolchain::system_headers()?,
        })
    }

    fn flags(&self, input: &Input) -> Vec<String> {
        let groups: &[&[&str]] = match input.language {
            Language::C => &[&["-x", "c"], C_FLAGS],
            Language::Cpp => &[&["-x", "c++"], CPP_FLAGS],
            Language::Cuda => &[
                &["-x", "cuda"],
                CUDA_FLAGS,
                CPP_FLAGS,
                &["-include", PRELUDE],
            ],
        };
        let mut flags = Vec::new();
        for &flag in groups.concat().iter().chain(COMMON_FLAGS) {
            flags.push(flag.to_owned());
        }
        for flag in &input.flags {
            if suits(flag, input.language) {
                flags.push(flag.clone());
            }
        }
        for folder in self.system_folders(input.language) {
            flags.extend(["-isystem".into(), folder]);
        }
        flags
    }

    fn system_folders(&self, language: Language) -> Vec<String> {
        let mut folders = Vec::new();
        if let Some(cuda) = &self.cuda {
            folders.push(cuda.to_string_lossy().into_owned());
            folders.push(cuda.join("cccl").to_string_lossy().into_owned());
        }
        // Debian keeps CUDA's headers among the system's, whose order must not change.
        folders.retain(|folder| !self.system.contains(folder));
        for folder in &self.system {
            if language != Language::C || !folder.contains("/c++/") {
                folders.push(folder.clone());
            }
        }
        folders
    }

    pub(crate) fn parse(&self, input: &Input, overlays: &Overlays) -> Result<Parsed, CheckError> {
        let text = inputs::read(&input.path, inputs::SOURCE_LIMIT)?;
        let parsed = contain(Work::File(input.name()), || {
            self.parse_text(input, &text, overlays)
        });
        Ok(parsed.unwrap_or_else(|gap| Parsed {
            gap: Some(gap),
            ..Parsed::default()
        }))
    }

    fn syntax_tree(&self, input: &Input, overlays: &Overlays) -> Option<clang::ClangUnit> {
        let mut texts = Vec::new();
        for (name, bytes) in overlays {
            texts.push((name.as_str(), bytes.as_slice()));
        }
        texts.push((PRELUDE, include_bytes!("prelude.h")));
        let path = Path::new(".").join(input.name());
        let path = path.to_string_lossy();
        let flags = self.flags(input);
        let tree = clang::ClangUnit::parse(&path, &flags, &texts, AtFatalError::Stop)?;
        // The other fatal errors are limits, which keep clang's time and stack in bounds.
        if !tree
            .errors()
            .iter()
            .any(|error| missing::header_of(error).is_some())
        {
            return Some(tree);
        }
        drop(tree);
        clang::ClangUnit::parse(&path, &flags, &texts, AtFatalError::GoOn)
    }

    fn parse_text(&self, input: &Input, text: &[u8], overlays: &Overlays) -> Parsed {
        let first_line = Location {
            file: input.name(),
            line: 1,
        };
        let has_zero_bytes = text.contains(&0);
        let unparsed = |line, obstacle| {
            Incident::anywhere(Unparsed {
                line,
                obstacle,
                has_zero_bytes,
            })
        };
        let refusal = |obstacle| Parsed {
            incidents: vec![unparsed(first_line.clone(), obstacle)],
            ..Parsed::default()
        };
        if has_too_long_an_expression(text) {
            return refusal(ParseObstacle::MoreOperatorsThan(OPERATOR_LIMIT as u64));
        }
        let Some(tree) = self.syntax_tree(input, overlays) else {
            return refusal(ParseObstacle::ClangGaveUp);
        };
        let includes: Vec<_> = tree.users_includes().iter().map(inputs::shown).collect();
        let read = |file: &str| match overlays.get(&inputs::shown(file)) {
            Some(bytes) => bytes.clone(),
            None => inputs::read(file.as_ref(), inputs::SOURCE_LIMIT).unwrap_or_default(),
        };

        let mut respelled = Overlays::new();
        for file in includes.iter().chain([&first_line.file]) {
            if let Some(joined) = with_joined_chevrons(read(file)) {
                respelled.insert(file.clone(), joined);
            }
        }
        if !respelled.is_empty() {
            drop(tree);
            let mut all = overlays.clone();
            all.extend(respelled);
            return self.parse_text(input, text, &all);
        }

        let mut parsed = Parsed {
            includes,
            ..Parsed::default()
        };
        let line_of = |error: &Diagnostic| {
            if error.at.file.is_empty() || error.at.is_in_system_header {
                return first_line.clone();
            }
            Location {
                file: inputs::shown(&error.at.file),
                line: error.at.line,
            }
        };
        let mut missing_headers = Vec::new();
        let mut errors = Vec::new();
        for error in tree.errors() {
            if let Some(header) = missing::header_of(&error) {
                missing_headers.push(header.to_owned());
            } else if error.at.is_in_system_header && !error.is_fatal {
                // The headers of gcc and CUDA hold things that only those compilers take.
                parsed.system_errors += usize::from(error.is_in_parsing);
            } else if error.message.starts_with(POINTER_BESIDE_ZERO) {
                let file = read(&error.at.file);
                let operator = file.get(error.at.offset..).unwrap_or_default();
                if asks_if_negative(operator) {
                    let incident = Incident::anywhere(PointerComparison {
                        line: line_of(&error),
                    });
                    parsed.incidents.push(incident);
                }
            } else if !is_allowed_by_nvcc(&error.message) {
                errors.push(error);
            }
        }
        let mut dependents = None;
        if !missing_headers.is_empty() {
            let found = Dependents::find(&tree, &errors, &read);
            errors = found.own_errors(errors);
            dependents = Some(found);
        }
        if !errors.is_empty() {
            for error in errors.into_iter().take(ERROR_LIMIT) {
                let line = line_of(&error);
                parsed
                    .incidents
                    .push(unparsed(line, ParseObstacle::Error(error.message)));
            }
            return parsed;
        }
        let lowered = lower::lower(&tree, &read, dependents.as_ref());
        for at in &lowered.pointer_comparisons {
            parsed.incidents.push(Incident::anywhere(PointerComparison {
                line: Location::clone(at),
            }));
        }
        parsed.unit = Some(lowered.into());
        match dependents.map(|dependents| dependents.functions()) {
            // With parts of the tree missing, no edit could be shown to be safe.
            Some(functions) => {
                parsed.gap = Some(Gap::MissingHeaders {
                    file: input.name(),
                    headers: missing_headers,
                    functions,
                })
            }
            None => parsed.tree = Some(Arc::new(Mutex::new(tree))),
        }
        parsed
    }
}

/// A build's `-std=` may be for the other language, or older than C++17, which files are read as at
/// the least.
fn suits(flag: &str, language: Language) -> bool {
    let Some(standard) = flag.strip_prefix("-std=") else {
        return true;
    };
    let is_too_old = standard.ends_with("++11") || standard.ends_with("++14");
    let is_for_c = !standard.contains("++");
    is_for_c == (language == Language::C) && !is_too_old
}

fn has_too_long_an_expression(text: &[u8]) -> bool {
    let operators = |part: &[u8]| {
        part.iter()
            .filter(|byte| b"!~-+*&<?=.".contains(byte))
            .count()
    };
    let mut parts = text.split(|byte| b";,{\"".contains(byte));
    parts.any(|part| operators(part) > OPERATOR_LIMIT)
}

/// `p > 0` and `p <= 0` are odd ways to test for NULL, but they work.
fn asks_if_negative(operator: &[u8]) -> bool {
    operator.starts_with(b">=") || (operator.starts_with(b"<") && !operator.starts_with(b"<="))
}

/// Visual Studio's formatter writes a launch as `<< <...>> >`, which nvcc takes and clang does not.
/// The space changes places with the last chevron, so all else keeps its offset. `None` if there is
/// no such launch.
fn with_joined_chevrons(mut text: Vec<u8>) -> Option<Vec<u8>> {
    let mut is_changed = false;
    let mut is_in_launch = false;
    for at in 0..text.len() {
        let (before, rest) = text.split_at(at);
        let mut is_split = false;
        if rest.starts_with(b"<<<") {
            is_in_launch = true;
        } else if rest.starts_with(b"<< <") && !before.trim_ascii_end().ends_with(b"operator") {
            is_in_launch = true;
            is_split = true;
        } else if is_in_launch
            && let Some(after) = rest.strip_prefix(b">> >")
            && after.trim_ascii_start().starts_with(b"(")
        {
            is_in_launch = false;
            is_split = true;
        } else if rest.starts_with(b";") {
            is_in_launch = false;
        }
        if is_split {
            text.swap(at + 2, at + 3);
            is_changed = true;
        }
    }
    is_changed.then_some(text)
}

/// clang goes on after these, and at worst leaves an expression opaque.
fn is_allowed_by_nvcc(message: &str) -> bool {
    const ALLOWED: [&str; 8] = [
        "variable-sized object may not be initialized",
        "reference to __global__ function",
        "main function cannot be",
        "kernel launch from",
        "'device' and 'global' attributes",
        "'global' and 'host' attributes",
        "'global' and 'device' attributes",
        "'host' and 'global' attributes",
    ];
    ALLOWED.iter().any(|start| message.starts_with(start))
}

impl Parsed {
    pub(crate) fn without_tree(self) -> Self {
        Self { tree: None, ..self }
    }
}
