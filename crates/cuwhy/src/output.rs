//! Where a report goes.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cuwhy_report::{Destination, Format, Stream, editor, markdown, share, terminal};
use cuwhy_rules::Report;

use crate::cli;

/// The files, each found to be writable before any work is done.
pub(crate) struct Outputs {
    files: Vec<Destination>,
    is_shared: bool,
    is_for_an_editor: bool,
    is_quiet: bool,
    /// Of the files that the streams go to, before anything was built or run.
    first_sizes: [Option<u64>; 2],
}

const STREAMS: [Stream; 2] = [Stream::Output, Stream::Error];
const NOT_A_POST: &str = "that file holds the program's or the compiler's own output, so it is \
    not safe to post, and the shared report was left out of it; `--share --markdown post.md` \
    saves only the post";

/// `None` unless the stream goes to a plain file.
fn size_of_file(stream: Stream) -> Option<u64> {
    let file = stream.file().and_then(|file| file.metadata()).ok()?;
    file.is_file().then_some(file.len())
}

/// Fills in `%p` and `%r`. Without `%r`, a rank goes before the extension, so that ranks don't
/// share a file.
fn expand(pattern: &Path, rank: Option<u32>) -> PathBuf {
    let mut rest = pattern.as_os_str().as_bytes();
    let mut filled = Vec::new();
    // `%p` does not count, since process numbers repeat from one machine to the next.
    let mut has_rank = false;
    loop {
        match rest {
            [] => break,
            [b'%', b'p', after @ ..] => {
                filled.extend(std::process::id().to_string().bytes());
                rest = after;
            }
            [b'%', b'r', after @ ..] => {
                filled.extend(rank.unwrap_or(0).to_string().bytes());
                has_rank = true;
                rest = after;
            }
            [b'%', byte @ b'%', after @ ..] | [byte, after @ ..] => {
                filled.push(*byte);
                rest = after;
            }
        }
    }
    let path = PathBuf::from(OsString::from_vec(filled));
    if let Some(rank) = rank
        && !has_rank
        && !names_a_stream(&path)
    {
        let extension = path.extension().unwrap_or_default();
        return path
            .with_extension(format!("rank{rank}"))
            .with_added_extension(extension);
    }
    path
}

fn names_a_stream(path: &Path) -> bool {
    let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    is_device || path == Path::new("-") || path.starts_with("/proc/self")
}

impl Outputs {
    /// Earlier reports in those files are removed, but for the `inputs`.
    pub(crate) fn check(
        options: &cli::OutputOptions,
        rank: Option<u32>,
        inputs: &[PathBuf],
    ) -> Result<Self> {
        let wanted = [
            (&options.json, Format::Json),
            (&options.html, Format::Html),
            (&options.sarif, Format::Sarif),
            (&options.markdown, Format::Markdown),
        ];
        let mut checked = Vec::new();
        let mut paths = Vec::new();
        for (path, format) in wanted {
            if let Some(path) = path {
                let path = expand(path, rank);
                checked.push(Destination::check(&path, format));
                paths.push(path);
            }
        }
        // An old report goes even if another of the paths is refused.
        for file in checked.iter().flatten() {
            if !inputs.iter().any(|input| file.is_file(input)) {
                file.remove_old()?;
            }
        }
        let files = checked.into_iter().collect::<Result<Vec<_>, _>>()?;
        for (index, path) in paths.iter().enumerate() {
            ensure!(
                !paths[..index].contains(path),
                "`{}` is given for two formats",
                path.display()
            );
        }
        for stream in STREAMS {
            let takers = files.iter().filter(|file| file.takes(stream)).count();
            ensure!(
                takers <= 1,
                "two formats would go to one stream; give one of them a file"
            );
        }
        let first_sizes = STREAMS.map(size_of_file);
        Ok(Self {
            files,
            is_shared: options.share,
            is_for_an_editor: options.editor,
            is_quiet: options.quiet,
            first_sizes,
        })
    }

    pub(crate) fn streams(&self) -> Vec<PathBuf> {
        self.files
            .iter()
            .filter(|file| file.is_stream())
            .map(|file| file.path().into())
            .collect()
    }

    /// Whether a post there would stand beside text that is not safe to post.
    fn would_mix(&self, stream: Stream) -> bool {
        self.is_shared && size_of_file(stream) != self.first_sizes[stream as usize]
    }

    /// Whether one of the formats goes to that stream, which must then carry nothing else.
    pub(crate) fn takes(&self, stream: Stream) -> bool {
        self.files.iter().any(|file| file.takes(stream))
    }

    fn as_given_out<'r>(&self, report: &'r Report) -> Cow<'r, Report> {
        if self.is_shared {
            Cow::Owned(share::redacted(report))
        } else {
            Cow::Borrowed(report)
        }
    }

    /// Saves what is known so far, where a later report can replace it.
    pub(crate) fn save_early(&self, report: &Report) {
        let report = self.as_given_out(report);
        for destination in self.files.iter().filter(|file| !file.is_stream()) {
            // The final save tries again, and tells of a failure.
            destination.write(&report).ok();
        }
    }

    /// A file that can't be written does not keep the others from it.
    pub(crate) fn save(&self, report: &Report) -> Result<()> {
        let report = self.as_given_out(report);
        // A stream may have no reader, so the files come first.
        let (streams, files): (Vec<_>, Vec<_>) =
            self.files.iter().partition(|file| file.is_stream());
        let mut outcome = Ok(());
        for destination in files.into_iter().chain(streams) {
            let result = destination.write(&report);
            if outcome.is_ok() {
                outcome = result;
            }
        }
        Ok(outcome?)
    }

    pub(crate) fn text(&self, report: &Report) -> String {
        if self.is_for_an_editor {
            return editor::render(report, self.is_quiet);
        }
        if !self.is_shared {
            return terminal::render(report, self.is_quiet);
        }
        if self.is_quiet && report.findings.is_empty() && report.abandoned.is_none() {
            return String::new();
        }
        markdown::render(&share::redacted(report))
    }

    /// With stderr closed, the exit status and the saved report still tell the result.
    pub(crate) fn deliver(&self, report: &Report) -> Result<u8> {
        let is_spoilt = |stream| self.takes(stream) && self.would_mix(stream);
        ensure!(
            !STREAMS.into_iter().any(is_spoilt),
            "the report was to go to a standard stream; {NOT_A_POST}"
        );
        if !self.takes(Stream::Error) {
            self.show(report)?;
        }
        self.save(report)?;
        Ok(report.exit_status())
    }

    fn show(&self, report: &Report) -> Result<()> {
        let mut text = self.text(report);
        if !text.is_empty() && self.would_mix(Stream::Error) {
            text = format!("cuwhy: stderr goes to a file; {NOT_A_POST}\n");
        }
        // In one piece, so that the reports of several ranks don't mix.
        let mut styled = anstream::AutoStream::new(Vec::new(), anstream::stderr().current_choice());
        styled.write_all(text.as_bytes())?;
        _ = std::io::stderr().write_all(&styled.into_inner());
        Ok(())
    }
}
