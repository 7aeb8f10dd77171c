//! Has libclang read one file, and gives its IR, or the reason why it has none.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cuwhy_evidence::Location;
use cuwhy_rules::Draft;

use crate::inputs::{self, Input, Language};
use crate::{Error, clang, ir, lower, toolchain};

const PRELUDE: &str = "/cuwhy/prelude.h";
/// clang has no limit of its own, and would run out of stack.
const OPERATOR_LIMIT: usize = 20_000;
/// Later errors mostly follow from the first.
const ERROR_LIMIT: usize = 3;

/// Texts to read in place of files, by the files' names in the report.
pub(crate) type Overlays = BTreeMap<String, Vec<u8>>;

pub(crate) struct Parser {
    cuda: Option<PathBuf>,
    system: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Parsed {
    /// `None` if it has errors.
    pub unit: Option<Arc<ir::Unit>>,
    pub drafts: Vec<Draft>,
    /// The user's files that it includes.
    pub includes: Vec<String>,
    /// Errors of grammar in the system's headers, as one of the user's macros can make. An edit must add none.
    pub system_errors: usize,
    /// It is large, so whoever keeps many of these drops it.
    pub tree: Option<Arc<Mutex<clang::Unit>>>,
}

pub(crate) fn pointer_comparison(at: &Location) -> Draft {
    Draft::new(
        "pointer-comparison",
        "a pointer is compared with 0 as if it could be negative",
    )
    .mark(
        at,
        "",
        "no address is below 0, so this test always gives the same answer",
    )
    .help("test the index, or the value that it points to; to test for no pointer, write `== NULL`")
}

fn syntax_error(at: &Location, message: &str, text: &str) -> Draft {
    let draft = Draft::new(
        "syntax-error",
        format!("this file could not be checked: {message}"),
    )
    .mark(at, message.split('\'').nth(1).unwrap_or_default(), "");
    let mangled = [
        "global",
        "device",
        "shared",
        "host",
        "constant",
        "syncthreads",
    ]
    .into_iter()
    .find(|word| {
        [
            format!("'{word}'"),
            format!("'_{word}_'"),
            format!("'_{word}'"),
        ]
        .iter()
        .any(|it| message.contains(it))
    });
    match mangled {
        Some(word) => draft.help(format!(
            "write `__{word}{}`; forums often eat the underscores",
            if word == "syncthreads" { "" } else { "__" }
        )),
        None if let Some(library) = ["cublas", "cufft", "curand", "cusolver", "cusparse"]
            .iter()
            .find(|it| message.starts_with(&format!("'{it}")) && message.ends_with("file not found")) =>
        {
            draft.help(format!(
                "install that part of the toolkit, as with `pip install nvidia-{library}`, or name its folder with `-I`"
            ))
        }
        None if message.ends_with("file not found") => {
            draft.help("name the header's folder with `-I`, or give `-p compile_commands.json`")
        }
        None if text.contains('\0') => draft.help("save it as UTF-8"),
        None => draft,
    }
}

impl Parser {
    pub(crate) fn new(inputs: &[Input]) -> Result<Self, Error> {
        toolchain::libclang()?;
        let cuda = toolchain::cuda_headers();
        if cuda.is_none() && inputs.iter().any(|it| it.language == Language::Cuda) {
            return Err(Error::NoHeaders);
        }
        Ok(Self {
            cuda,
            system: toolchain::system_headers()?,
        })
    }

    fn flags(&self, input: &Input) -> Vec<String> {
        const CPP: &str = "-std=gnu++17 -Wno-c++11-narrowing -Wno-register -Wno-reserved-user-defined-literal -Wno-non-pod-varargs";
        let own = match input.language {
            Language::C => "-x c -Wno-implicit-function-declaration -Wno-implicit-int -Wno-int-conversion -Wno-incompatible-pointer-types".into(),
            Language::Cpp => format!("-x c++ {CPP}"),
            Language::Cuda => format!("-x cuda --cuda-host-only -nocudainc -nocudalib --cuda-path=/cuwhy {CPP} -Xclang -fcuda-allow-variadic-functions -include {PRELUDE}"),
        };
        let cuda = self
            .cuda
            .iter()
            .flat_map(|it| [it.clone(), it.join("cccl")])
            .map(|it| it.to_string_lossy().into_owned());
        let system = self
            .system
            .iter()
            .filter(|it| input.language != Language::C || !it.contains("/c++/"))
            .cloned();
        // Debian keeps CUDA's headers among the system's, whose order must not change.
        let folders = cuda
            .filter(|it| !self.system.contains(it))
            .chain(system)
            .flat_map(|it| ["-isystem".into(), it]);
        let fits = |flag: &&String| {
            !flag.starts_with("-std=")
                || flag.contains("++") == (input.language != Language::C)
                    && !flag.ends_with("++11")
                    && !flag.ends_with("++14")
        };
        format!("{own} -w -ferror-limit=0 -fbracket-depth=256 -nostdinc")
            .split(' ')
            .map(String::from)
            .chain(input.flags.iter().filter(fits).cloned())
            .chain(folders)
            .collect()
    }

    pub(crate) fn parse(&self, input: &Input, overlays: &Overlays) -> Result<Parsed, Error> {
        let name = input.path.to_string_lossy().into_owned();
        let text =
            String::from_utf8_lossy(&inputs::read(&input.path, inputs::SOURCE_LIMIT)?).into_owned();
        let read = |file: &str| {
            overlays
                .get(&inputs::shown(file))
                .cloned()
                .or_else(|| inputs::read(file.as_ref(), inputs::SOURCE_LIMIT).ok())
                .unwrap_or_default()
        };
        let given = overlays
            .iter()
            .map(|(name, bytes)| (name.as_str(), &bytes[..]));
        let given: Vec<_> = given
            .chain([(PRELUDE, &include_bytes!("prelude.h")[..])])
            .collect();
        let start = Location {
            file: name.clone(),
            line: 1,
        };
        let operators = |part: &str| part.bytes().filter(|it| b"!~-+*&<?=.".contains(it)).count();
        if text
            .split([';', ',', '{', '"'])
            .any(|part| operators(part) > OPERATOR_LIMIT)
        {
            return Ok(Parsed {
                drafts: vec![syntax_error(
                    &start,
                    "it has an expression of over 20,000 operators",
                    "",
                )],
                ..Parsed::default()
            });
        }
        let Some(unit) = clang::Unit::parse(
            &Path::new(".").join(&name).to_string_lossy(),
            &self.flags(input),
            &given,
        ) else {
            return Ok(Parsed {
                drafts: vec![syntax_error(&start, "clang gave up on it", &text)],
                ..Parsed::default()
            });
        };
        let mut parsed = Parsed {
            includes: unit.users_includes().iter().map(inputs::shown).collect(),
            ..Parsed::default()
        };
        let mut errors = Vec::new();
        let respelled = |file: &String| Some((file.clone(), with_joined_chevrons(read(file))?));
        let respelled: Overlays = parsed
            .includes
            .iter()
            .chain([&name])
            .filter_map(respelled)
            .collect();
        if !respelled.is_empty() {
            drop(unit);
            return self.parse(
                input,
                &overlays.clone().into_iter().chain(respelled).collect(),
            );
        }
        // The headers of gcc and CUDA hold things that only those compilers take.
        let (own, system): (Vec<_>, Vec<_>) = unit
            .errors()
            .into_iter()
            .partition(|it| it.is_fatal || !it.at.is_in_system_header);
        parsed.system_errors = system.iter().filter(|error| error.is_in_parsing).count();
        for error in own {
            let is_placed = !error.at.file.is_empty() && !error.at.is_in_system_header;
            let at = if is_placed {
                Location {
                    file: inputs::shown(&error.at.file),
                    line: error.at.line,
                }
            } else {
                start.clone()
            };
            if error
                .message
                .starts_with("ordered comparison between pointer and zero")
            {
                let line = String::from_utf8_lossy(
                    read(&error.at.file)
                        .get(error.at.offset..)
                        .unwrap_or_default(),
                )
                .chars()
                .take(2)
                .collect::<String>();
                parsed.drafts.extend(
                    (line.starts_with('<') && line != "<=" || line == ">=")
                        .then(|| pointer_comparison(&at)),
                );
            } else if !is_allowed_by_nvcc(&error.message) {
                errors.push(syntax_error(&at, &error.message, &text));
            }
        }
        if errors.is_empty() {
            let lowered = lower::lower(&unit, &read);
            parsed.drafts.extend(
                lowered
                    .pointer_comparisons
                    .iter()
                    .map(|at| pointer_comparison(at)),
            );
            parsed.unit = Some(lowered.into());
            parsed.tree = Some(Arc::new(Mutex::new(unit)));
        }
        parsed.drafts.extend(errors.into_iter().take(ERROR_LIMIT));
        Ok(parsed)
    }
}

/// Visual Studio's formatter writes a launch as `<< <...>> >`, which nvcc takes and clang does not. No byte moves.
fn with_joined_chevrons(mut text: Vec<u8>) -> Option<Vec<u8>> {
    let (mut is_changed, mut is_in_launch) = (false, false);
    for at in 0..text.len() {
        let (mark, rest) = (text[at], &text[at + 1..]);
        let is_split = matches!(rest, [first, b' ', last, ..] if [*first, *last] == [mark; 2]);
        let opens = mark == b'<'
            && (rest.starts_with(b"<<")
                || is_split && !text[..at].trim_ascii_end().ends_with(b"operator"));
        let closes = mark == b'>'
            && is_in_launch
            && is_split
            && rest[3..].trim_ascii_start().starts_with(b"(");
        is_in_launch = (is_in_launch || opens) && !closes && mark != b';';
        if is_split && (opens || closes) {
            text.swap(at + 2, at + 3);
            is_changed = true;
        }
    }
    is_changed.then_some(text)
}

/// clang goes on after these, and at worst leaves an expression opaque.
fn is_allowed_by_nvcc(message: &str) -> bool {
    [
        "variable-sized object may not be initialized",
        "reference to __global__ function",
        "main function cannot be",
        "kernel launch from",
        "'device' and 'global' attributes",
        "'global' and 'host' attributes",
        "'global' and 'device' attributes",
        "'host' and 'global' attributes",
    ]
    .iter()
    .any(|it| message.starts_with(it))
}

impl Parsed {
    pub(crate) fn without_tree(self) -> Self {
        Self { tree: None, ..self }
    }
}
