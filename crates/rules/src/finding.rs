//! The result of a diagnosis. Its JSON form is the saved report, so a field that is added needs a default.

use std::collections::BTreeMap;
use std::ops::Range;

use cuwhy_cuda::Address;
use cuwhy_evidence::{Ending, Local, Location, Stack, Totals, TrailTopic};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Kind, Picture, Repair, Text};

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    /// The command's first word. Empty for a check.
    pub program: String,
    pub ending: Ending,
    pub totals: Totals,
    #[serde(default)]
    pub was_emulated: bool,
    /// A CUDA call failed for want of a driver or a GPU.
    #[serde(default)]
    pub lacked_a_gpu: bool,
    /// The program was built without `-g` or `-lineinfo`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacked_lines: bool,
    /// The first few calls that failed, where that made no finding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub survived_failures: Vec<PastCall>,
    /// Why the run could not go on.
    #[serde(default)]
    pub abandoned: Option<String>,
    /// The root cause comes first.
    pub findings: Vec<Finding>,
    /// How many more `--allow` left out.
    pub allowed: u64,
    /// What could not be checked, and why.
    pub not_checked: Vec<Text>,
    /// Set by `cuwhy check`, which runs nothing.
    #[serde(default)]
    pub checked_files: Option<u64>,
    /// What a check has learnt that is no finding, such as the GPUs that a binary runs on.
    #[serde(default)]
    pub facts: Vec<String>,
    /// The SHA-256 of the text of each file that a fix is for, with line ends as LF.
    #[serde(default)]
    pub source_hashes: BTreeMap<String, String>,
    #[serde(default)]
    pub versions: Versions,
    /// It holds only what `--share` lets out.
    #[serde(default)]
    pub is_shared: bool,
    /// Which parts of each sentence are names, numbers or data, for `--share`. Its form may change.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub marks: BTreeMap<String, String>,
}

/// CUDA's are 1000 times the major version plus 10 times the minor, and are known only if something went wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Versions {
    pub cuwhy: String,
    pub driver: Option<u32>,
    pub runtime: Option<u32>,
}

impl Report {
    pub fn exit_status(&self) -> u8 {
        const TIMED_OUT: u8 = 124;
        const OWN_FAILURE: u8 = 125;
        if self.abandoned.is_some() {
            return OWN_FAILURE;
        }
        if self
            .findings
            .iter()
            .any(|finding| finding.kind == Kind::Timeout)
        {
            return TIMED_OUT;
        }
        let has_error = self
            .findings
            .iter()
            .any(|finding| finding.severity == Severity::Error);
        match self.ending.status() {
            0 if has_error => 1,
            status => status,
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Error,
    Warning,
    Advice,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    #[schemars(with = "String")]
    pub kind: Kind,
    pub severity: Severity,
    pub message: Text,
    pub notes: Vec<Text>,
    /// The line to change.
    pub cause: Option<Location>,
    /// The user's line where it went wrong.
    pub site: Option<Location>,
    /// The function that the site is in.
    pub function: Option<String>,
    /// The kernel that was running.
    #[serde(default)]
    pub kernel: Option<String>,
    /// The most important comes first.
    pub labels: Vec<Label>,
    /// Where the values behind it came from: for each topic, the latest line first.
    #[serde(default)]
    pub trail: Vec<TrailLine>,
    pub help: Option<Text>,
    pub edits: Vec<Edit>,
    /// Set if there are edits.
    #[serde(default)]
    pub fix: Option<Grade>,
    /// What is to be done, from which `cuwhy fix` works out the edits.
    #[serde(default)]
    pub repairs: Vec<Repair>,
    pub stack: Stack,
    #[serde(default)]
    pub variables: Vec<ShownVariable>,
    #[serde(default)]
    pub pictures: Vec<Picture>,
    /// The lines round the labels and the steps of the trail.
    #[serde(default)]
    pub excerpts: Vec<Excerpt>,
    /// Oldest first.
    pub recent_calls: Vec<PastCall>,
    /// Up to 64 KiB of output that the crash kept from appearing.
    pub buffered_stdout: Option<String>,
    /// The program was stopped before it could use what the kernel had half done.
    #[serde(default)]
    pub ended_the_run: bool,
    /// The processes of a parallel job in which it happened, in order.
    #[serde(default)]
    pub ranks: Vec<u32>,
    /// Wrong data from an earlier failure would lead to it as well.
    #[serde(skip)]
    pub may_be_a_consequence: bool,
    /// The address of the block that is too small: however many accesses show that, it is one mistake.
    #[serde(skip)]
    pub block: Option<Address>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Label {
    #[serde(flatten)]
    pub at: Location,
    pub text: Text,
    /// The source line, if it could be read.
    pub code: Option<String>,
    /// The line after it, which is shown if it is all that separates two labels.
    pub next_code: Option<String>,
    /// In bytes of the labelled line.
    pub span: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrailLine {
    #[serde(flatten)]
    pub at: Location,
    pub topic: TrailTopic,
    /// The source line without its indentation, if it could be read.
    pub code: Option<String>,
    /// What it did, with the run's own values. It may be empty.
    pub text: Text,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    /// Every run that was correct stays the same.
    Safe,
    NeedsReview,
}

/// A suggested new text for one line, which may be several lines. Two edits may change different parts of a line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    #[serde(flatten)]
    pub at: Location,
    pub old: String,
    pub new: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PastCall {
    pub function: String,
    pub result: String,
    pub site: Option<Location>,
    /// What it allocates, copies or sets.
    #[serde(default)]
    pub bytes: Option<u64>,
    /// The one that it launches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// It launched the kernel that went wrong.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub went_wrong: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Variable")]
pub struct ShownVariable {
    /// An index into the finding's stack.
    pub frame: usize,
    #[serde(flatten)]
    pub local: Local,
}

/// Lines that follow one another, from this one on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Excerpt {
    #[serde(flatten)]
    pub at: Location,
    pub lines: Vec<String>,
}

impl Edit {
    /// The characters of the old line that change, and what takes their place.
    pub fn change(&self) -> (Range<usize>, String) {
        let (old, new): (Vec<_>, Vec<_>) = (self.old.chars().collect(), self.new.chars().collect());
        let suffix = old
            .iter()
            .rev()
            .zip(new.iter().rev())
            .take_while(|(a, b)| a == b)
            .count();
        let (old, new) = (&old[..old.len() - suffix], &new[..new.len() - suffix]);
        let prefix = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        (prefix..old.len(), new[prefix..].iter().collect())
    }
}

impl Finding {
    /// The line by which it is listed.
    pub fn main_line(&self) -> Option<&Location> {
        let labelled = self.labels.first().map(|label| &label.at);
        self.cause.as_ref().or(self.site.as_ref()).or(labelled)
    }

    /// From its excerpts.
    pub fn source_line(&self, at: &Location) -> Option<&str> {
        let mut of_file = self
            .excerpts
            .iter()
            .filter(|excerpt| excerpt.at.file == at.file);
        let line = of_file.find_map(|excerpt| {
            excerpt
                .lines
                .get(at.line.checked_sub(excerpt.at.line)? as usize)
        })?;
        Some(line)
    }

    pub(crate) fn texts_mut(&mut self) -> Vec<&mut Text> {
        let mut texts = vec![&mut self.message];
        texts.extend(&mut self.notes);
        texts.extend(&mut self.help);
        texts.extend(self.labels.iter_mut().map(|label| &mut label.text));
        texts.extend(self.trail.iter_mut().map(|step| &mut step.text));
        for picture in &mut self.pictures {
            texts.extend(picture.texts_mut());
        }
        texts
    }

    /// For a wording, which does not know where the program was.
    pub(crate) fn unplaced(kind: Kind, message: Text) -> Self {
        Self {
            kind,
            message,
            ..Self::default()
        }
    }

    pub(crate) fn new(kind: Kind, message: Text, stack: &Stack) -> Self {
        Self::unplaced(kind, message).seen_at(stack)
    }

    /// Says that it went wrong in a run, with this stack. What the source only makes likely is then an error.
    pub(crate) fn seen_at(self, stack: &Stack) -> Self {
        Self {
            severity: Severity::Error,
            site: stack.user_location().cloned(),
            function: stack.user_frame().and_then(|frame| frame.function.clone()),
            stack: stack.clone(),
            ..self
        }
    }

    pub(crate) fn graded(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub(crate) fn note(&mut self, note: impl Into<Text>) {
        self.notes.push(note.into());
    }

    /// Replaces any earlier help.
    pub(crate) fn advise(&mut self, help: impl Into<Text>) {
        self.help = Some(help.into());
    }

    pub(crate) fn helped(mut self, help: impl Into<Text>) -> Self {
        self.advise(help);
        self
    }

    pub(crate) fn draw(&mut self, picture: Option<Picture>) {
        self.pictures.extend(picture);
    }

    /// Names the line to change. Its label takes the place of any other for the same words.
    pub(crate) fn blame(&mut self, label: Option<Label>) {
        if let Some(label) = label {
            self.cause = Some(label.at.clone());
            self.labels.retain(|other| !other.is_on_same_words(&label));
            self.labels.insert(0, label);
        }
    }

    pub(crate) fn blame_first_label(&mut self) {
        self.cause = self.labels.first().map(|label| label.at.clone());
    }

    /// Leaves out a second label for the same words.
    pub(crate) fn mark(&mut self, label: Option<Label>) {
        if let Some(label) = label
            && !self
                .labels
                .iter()
                .any(|other| other.is_on_same_words(&label))
        {
            self.labels.push(label);
        }
    }
}

impl Label {
    fn is_on_same_words(&self, other: &Self) -> bool {
        self.at == other.at && self.span == other.span
    }
}
