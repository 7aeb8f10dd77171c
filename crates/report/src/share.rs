//! A report that is safe to post.
//!
//! It is built anew, from numbers, from cuwhy's own sentences, and from names that are on a list here. No string of the
//! original is copied, even one that cuwhy wrote, since the report may have been read from a file. Each struct is
//! written out in full, so that a new field does not compile until it has been thought about.

use std::collections::HashMap;

use cuwhy_evidence::{Frame, Location, Stack};
use cuwhy_rules::{
    Finding, Kind, Label, PastCall, Picture, Report, Versions, is_result_name, plural,
};

use crate::phrases::caption;
use crate::share_numbers::{is_plain, rounded};

const EXTENSIONS: [&str; 10] = [
    ".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".py", ".f90",
];
const LIBRARIES: [&str; 15] = [
    "libc",
    "libstdc++",
    "libgomp",
    "libmpi",
    "libcuda",
    "libcudart",
    "libcublas",
    "libcublasLt",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcudnn",
    "libnccl",
    "libtorch_cuda",
];
/// Besides the calls that the agent knows.
const FUNCTIONS: [&str; 12] = [
    "main", "new", "delete", "memcpy", "memmove", "memset", "abort", "alloca", "fopen", "fread",
    "fwrite", "printf",
];
/// How a sentence about what was not checked starts, and what is said instead.
const GAPS: [(&str, &str); 6] = [
    (
        "lines and variables in",
        "lines and variables: there is no usable debug info",
    ),
    (
        "lines in the kernels",
        "lines in kernels: they were built without `-lineinfo`",
    ),
    (
        "CUDA runtime calls in",
        "CUDA runtime calls: the program is stripped",
    ),
    ("kernel `", "some kernels"),
    (
        "what came before the crash",
        "what came before the crash: this is from a core file",
    ),
    ("races", "some races and unset values"),
];

fn public_function(name: &str) -> Option<&'static str> {
    cuwhy_cuda::calls::all()
        .map(|function| function.public_name())
        .chain(FUNCTIONS)
        .find(|it| *it == name)
}

fn has_only_plain_numbers(picture: &Picture) -> bool {
    let numbers: Vec<u64> = match picture {
        // These are posted rounded.
        Picture::Stack { .. } => Vec::new(),
        Picture::Buffer {
            name: _,
            size,
            start,
            length,
            element,
        } => {
            // Just past the end of its buffer, it tells no more than the size does.
            let is_near_the_end = (*start as u64).abs_diff(*size) < 1 << 16;
            vec![
                *size,
                if is_near_the_end { 0 } else { *start as u64 },
                *length,
                *element,
            ]
        }
        Picture::Sides {
            name: _,
            points_to_gpu: _,
            size,
        }
        | Picture::Life {
            name: _,
            size,
            steps: _,
        } => Vec::from_iter(*size),
        Picture::Grid {
            grid,
            block,
            block_index,
            thread_index,
        } => [grid, block, block_index, thread_index]
            .into_iter()
            .flatten()
            .map(|&size| size.into())
            .collect(),
    };
    numbers.into_iter().all(is_plain)
}

/// The same name always gets the same stand-in.
#[derive(Default)]
struct Names(HashMap<&'static str, HashMap<String, usize>>);

impl Names {
    fn neutral(&mut self, noun: &'static str, name: &str) -> String {
        let numbers = self.0.entry(noun).or_default();
        let next = numbers.len() + 1;
        if name.is_empty() {
            String::new()
        } else {
            format!("{noun}_{}", numbers.entry(name.into()).or_insert(next))
        }
    }

    fn function(&mut self, name: &str) -> String {
        public_function(name).map_or_else(|| self.neutral("function", name), String::from)
    }

    fn location(&mut self, at: &Location) -> Location {
        let extension = EXTENSIONS
            .into_iter()
            .find(|it| at.file.ends_with(it))
            .unwrap_or_default();
        Location {
            file: self.neutral("file", &at.file) + extension,
            line: at.line,
        }
    }

    fn frame(&mut self, frame: &Frame) -> Frame {
        let library = LIBRARIES.into_iter().find(|it| {
            frame
                .module
                .strip_prefix(it)
                .is_some_and(|rest| rest.starts_with(".so"))
        });
        Frame {
            function: frame.function.as_ref().map(|it| self.function(it)),
            location: frame
                .location
                .as_ref()
                .filter(|_| frame.is_users)
                .map(|it| self.location(it)),
            module: library.map_or_else(|| self.neutral("module", &frame.module), String::from),
            // Outside any module it is a value that the program jumped to.
            offset: if frame.module.is_empty() {
                0
            } else {
                frame.offset
            },
            is_users: frame.is_users,
        }
    }

    fn picture(&mut self, picture: &Picture, functions: &[&str]) -> Picture {
        match picture.clone() {
            Picture::Stack {
                limit,
                needed,
                parts,
            } => {
                let part = |(name, bytes): (String, _)| {
                    let is_function = functions.contains(&name.as_str());
                    let name = if is_function {
                        self.function(&name)
                    } else {
                        self.neutral("variable", &name)
                    };
                    (name, rounded(bytes))
                };
                let parts = parts.into_iter().map(part).collect();
                Picture::Stack {
                    limit: rounded(limit),
                    needed: rounded(needed),
                    parts,
                }
            }
            Picture::Buffer {
                name,
                size,
                start,
                length,
                element,
            } => Picture::Buffer {
                name: self.neutral("variable", &name),
                size,
                start,
                length,
                element,
            },
            Picture::Sides {
                name,
                points_to_gpu,
                size,
            } => Picture::Sides {
                name: self.neutral("variable", &name),
                points_to_gpu,
                size,
            },
            Picture::Life { name, size, steps } => {
                let steps = steps
                    .into_iter()
                    .map(|(step, at)| (step, at.map(|it| self.location(&it))))
                    .collect();
                Picture::Life {
                    name: self.neutral("variable", &name),
                    size,
                    steps,
                }
            }
            Picture::Grid {
                grid,
                block,
                block_index,
                thread_index,
            } => Picture::Grid {
                grid,
                block,
                block_index,
                thread_index,
            },
        }
    }

    fn label(&mut self, finding: &Finding, label: &Label) -> Label {
        let role = match (
            finding.cause.as_ref() == Some(&label.at),
            finding.site.as_ref() == Some(&label.at),
        ) {
            (true, true) => "the line to change, and where it goes wrong",
            (true, false) => "the line to change",
            (false, true) => "where it goes wrong",
            (false, false) => "a line that plays a part",
        };
        let words = label
            .code
            .iter()
            .flat_map(|code| code.split(|it: char| !it.is_alphanumeric() && it != '_'));
        let call = words
            .filter_map(public_function)
            .find(|it| *it != "main")
            .map(|it| format!("; it has `{it}`"));
        Label {
            at: self.location(&label.at),
            text: role.to_owned() + &call.unwrap_or_default(),
            code: None,
            next_code: None,
            span: 0..0,
        }
    }

    fn call(&mut self, call: &PastCall) -> PastCall {
        PastCall {
            function: self.function(&call.function),
            result: if is_result_name(&call.result) {
                call.result.clone()
            } else {
                "an error".into()
            },
            site: call.site.as_ref().map(|it| self.location(it)),
            bytes: call.bytes.filter(|&bytes| is_plain(bytes)),
        }
    }

    fn finding(&mut self, finding: &Finding) -> Finding {
        // A name that this build does not know could be anything.
        let kind = if finding.kind.is_known() {
            finding.kind.clone()
        } else {
            Kind::Unknown("unknown".into())
        };
        let (cause, site) = (
            finding.cause.as_ref().map(|it| self.location(it)),
            finding.site.as_ref().map(|it| self.location(it)),
        );
        let stack = Stack(finding.stack.0.iter().map(|it| self.frame(it)).collect());
        let functions: Vec<_> = finding
            .stack
            .0
            .iter()
            .filter_map(|it| it.function.as_deref())
            .collect();
        let plain = finding
            .pictures
            .iter()
            .filter(|picture| has_only_plain_numbers(picture));
        let pictures: Vec<_> = plain
            .map(|picture| self.picture(picture, &functions))
            .collect();
        let recent_calls: Vec<_> = finding
            .recent_calls
            .iter()
            .map(|it| self.call(it))
            .collect();
        let failed = recent_calls
            .iter()
            .find(|it| it.result != "cudaSuccess")
            .map(|it| {
                format!(
                    "`{}`{} returned {}",
                    it.function,
                    it.bytes
                        .map(|it| format!(" of {}", plural(it, "byte")))
                        .unwrap_or_default(),
                    it.result
                )
            });
        Finding {
            kind: kind.clone(),
            severity: finding.severity,
            message: kind.summary().into(),
            notes: pictures.iter().map(caption).chain(failed).collect(),
            cause,
            site,
            function: finding.function.as_ref().map(|it| self.function(it)),
            kernel: finding.kernel.as_ref().map(|it| self.function(it)),
            labels: finding
                .labels
                .iter()
                .map(|it| self.label(finding, it))
                .collect(),
            help: kind
                .is_known()
                .then(|| format!("`cuwhy explain {kind}` shows the usual fixes")),
            // It has the source, and values that may be secret.
            trail: Vec::new(),
            edits: Vec::new(),
            fix: None,
            repairs: Vec::new(),
            stack,
            variables: Vec::new(),
            pictures,
            excerpts: Vec::new(),
            recent_calls,
            buffered_stdout: None,
            ended_the_run: finding.ended_the_run,
            ranks: finding.ranks.clone(),
            may_be_a_consequence: false,
            block: None,
        }
    }
}

pub fn redacted(report: &Report) -> Report {
    let (mut names, versions) = (Names::default(), &report.versions);
    // The user's own functions get the first numbers.
    for frame in report.findings.iter().flat_map(|finding| &finding.stack.0) {
        if frame.is_users
            && let Some(function) = &frame.function
        {
            names.function(function);
        }
    }
    let gap = |sentence: &String| {
        GAPS.iter()
            .find(|it| sentence.starts_with(it.0))
            .map_or("something that only the whole report names", |it| it.1)
    };
    let parts: Option<Vec<u16>> = versions
        .cuwhy
        .split('.')
        .take(3)
        .map(|it| it.parse().ok())
        .collect();
    Report {
        schema: report.schema,
        program: "program".into(),
        ending: report.ending,
        totals: report.totals,
        was_emulated: report.was_emulated,
        lacked_a_gpu: report.lacked_a_gpu,
        survived_failures: Vec::new(),
        abandoned: report
            .abandoned
            .as_ref()
            .map(|_| "it uses something that is not emulated".into()),
        findings: report.findings.iter().map(|it| names.finding(it)).collect(),
        allowed: report.allowed,
        not_checked: report
            .not_checked
            .iter()
            .map(gap)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .map(String::from)
            .collect(),
        checked_files: report.checked_files,
        facts: Vec::new(),
        source_hashes: Default::default(),
        versions: Versions {
            cuwhy: parts
                .unwrap_or_default()
                .iter()
                .map(u16::to_string)
                .collect::<Vec<_>>()
                .join("."),
            driver: versions.driver,
            runtime: versions.runtime,
        },
        is_shared: true,
    }
}
