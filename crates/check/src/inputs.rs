//! Which files to check, and with which flags.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::{CheckError, Options};

pub(crate) const SOURCE_LIMIT: u64 = 16 << 20;
const DATABASE_LIMIT: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Language {
    C,
    Cpp,
    Cuda,
}

pub(crate) struct Input {
    pub path: PathBuf,
    pub language: Language,
    pub flags: Vec<String>,
    /// A header that was found in a folder, and that may well not be meant to stand alone.
    pub is_optional: bool,
}

#[derive(Deserialize)]
struct Compilation {
    directory: PathBuf,
    file: PathBuf,
    command: Option<String>,
    arguments: Option<Vec<String>>,
}

/// A header may hold anything, so it is read as CUDA.
pub(crate) fn language(path: &Path) -> Option<Language> {
    match path.extension()?.to_str()? {
        "c" => Some(Language::C),
        "cc" | "cpp" | "cxx" | "c++" | "C" => Some(Language::Cpp),
        "cu" | "CU" | "cuh" | "h" | "hh" | "hpp" | "hxx" | "inl" => Some(Language::Cuda),
        _ => None,
    }
}

pub(crate) fn is_header(path: &Path) -> bool {
    language(path) == Some(Language::Cuda)
        && !path
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("cu"))
}

impl Input {
    /// As the report has it.
    pub(crate) fn name(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }
}

pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>, CheckError> {
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| CheckError::Unreadable(path.into(), error))?;
    if bytes.len() as u64 > limit {
        Err(CheckError::TooLarge(path.into(), limit >> 20))
    } else {
        Ok(bytes)
    }
}

/// As a report names a file.
pub(crate) fn shown(path: impl AsRef<Path>) -> String {
    let path = path.as_ref().canonicalize().unwrap_or(path.as_ref().into());
    cuwhy_evidence::file_name(&path, &std::env::current_dir().unwrap_or_default())
}

/// Only what changes the meaning of the text is kept, so that a build's flags can't make clang load or write anything.
fn understood_flags(words: &[String], folder: &Path, may_read_files: bool) -> Vec<String> {
    const SPELLINGS: [(&str, &str); 14] = [
        ("--include-path", "-I"),
        ("--system-include", "-isystem"),
        ("--pre-include", "-include"),
        ("--define-macro", "-D"),
        ("--undefine-macro", "-U"),
        ("--options-file", "@"),
        ("--std", "-std="),
        ("-isystem", "-isystem"),
        ("-include", "-include"),
        ("-optf", "@"),
        ("-std", "-std="),
        ("-I", "-I"),
        ("-D", "-D"),
        ("-U", "-U"),
    ];
    let (mut words, mut flags) = (words.iter(), Vec::new());
    while let Some(word) = words.next() {
        let spelled = SPELLINGS
            .iter()
            .chain([&("@", "@")])
            .find_map(|(spelling, flag)| Some((*flag, word.strip_prefix(spelling)?)));
        let Some((flag, rest)) = spelled else {
            continue;
        };
        let Some(value) = (if rest.is_empty() {
            words.next().map(String::as_str)
        } else {
            Some(rest.trim_start_matches('='))
        }) else {
            break;
        };
        let path = folder.join(value);
        match flag {
            "@" if may_read_files => {
                let text = read(&path, SOURCE_LIMIT)
                    .ok()
                    .and_then(|bytes| shlex::split(&String::from_utf8_lossy(&bytes)));
                flags.extend(understood_flags(&text.unwrap_or_default(), folder, false));
            }
            "-D" | "-U" => flags.push(format!("{flag}{value}")),
            "-std="
                if ["c++", "gnu", "c1", "c2", "c8", "c9"]
                    .iter()
                    .any(|start| value.starts_with(start)) =>
            {
                flags.push(format!("{flag}{value}"))
            }
            // CUDA's own functions must not be taken for the user's.
            "-I" if path.join("cuda_runtime_api.h").exists() => {
                flags.extend(["-isystem".into(), path.to_string_lossy().into()])
            }
            "-I" | "-isystem" | "-include" => {
                flags.extend([flag.into(), path.to_string_lossy().into()])
            }
            _ => {}
        }
    }
    flags
}

fn from_database(path: &Path) -> Result<Vec<Input>, CheckError> {
    let path = if path.is_dir() {
        path.join("compile_commands.json")
    } else {
        path.into()
    };
    let text = String::from_utf8_lossy(&read(&path, DATABASE_LIMIT)?).into_owned();
    let entries: Vec<Compilation> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| CheckError::BadDatabase(path.clone(), error))?;
    let input = |entry: Compilation| {
        let folder = path.parent().unwrap_or(Path::new("")).join(entry.directory);
        let words = entry.arguments.or_else(|| shlex::split(&entry.command?))?;
        let is_cuda = words
            .windows(2)
            .any(|pair| pair[0] == "-x" && pair[1].starts_with("cu"));
        let language = if is_cuda {
            Language::Cuda
        } else {
            language(&entry.file)?
        };
        Some(Input {
            path: shown(folder.join(entry.file)).into(),
            language,
            flags: understood_flags(&words, &folder, true),
            is_optional: false,
        })
    };
    Ok(entries.into_iter().filter_map(input).collect())
}

/// Hidden folders, links to folders and CMake's own files are passed over.
fn files_in(top: &Path) -> Result<Vec<PathBuf>, CheckError> {
    const PASSED_OVER: [&str; 3] = ["CMakeFiles", "_deps", "site-packages"];
    let mut folders = vec![top.to_owned()];
    let mut files = Vec::new();
    while let Some(folder) = folders.pop() {
        let entries =
            fs::read_dir(&folder).map_err(|error| CheckError::Unreadable(folder.clone(), error))?;
        for entry in entries.flatten() {
            let name = entry.file_name();
            let is_hidden = name.as_encoded_bytes().starts_with(b".");
            if is_hidden || PASSED_OVER.iter().any(|passed_over| name == *passed_over) {
                continue;
            }
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            } else if language(&path).is_some() && path.is_file() {
                files.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}

/// With no build to ask, `#include "..."` may mean a header in any of the folders.
fn guessed_flags(top: &Path, files: &[PathBuf]) -> Vec<String> {
    const FOLDER_LIMIT: usize = 200;
    let mut flags = Vec::new();
    for usual in [top.into(), top.join("include"), top.join("inc")] {
        flags.push(format!("-I{}", usual.display()));
    }
    let mut folders_with_headers = BTreeSet::new();
    for file in files {
        // As `.h`, `.hpp` and `.cuh` do.
        if file
            .extension()
            .is_some_and(|extension| extension.as_encoded_bytes().contains(&b'h'))
        {
            folders_with_headers.extend(file.parent());
        }
    }
    for folder in folders_with_headers.into_iter().take(FOLDER_LIMIT) {
        flags.push(format!("-iquote{}", folder.display()));
    }
    flags
}

/// With no paths, all that the database lists.
pub(crate) fn sources(paths: &[PathBuf], options: &Options) -> Result<Vec<Input>, CheckError> {
    let mut database = match &options.database {
        Some(path) => from_database(path)?,
        None => Vec::new(),
    };
    let mut inputs = Vec::new();
    if paths.is_empty() {
        inputs.append(&mut database);
    }
    for path in paths {
        let name = PathBuf::from(shown(path));
        let is_meant =
            |input: &mut Input| input.path.starts_with(&name) || lies_in(&input.path, path);
        let listed: Vec<_> = database.extract_if(.., is_meant).collect();
        if !listed.is_empty() || inputs.iter().any(|input| input.path == name) {
            inputs.extend(listed);
        } else if path.is_dir() {
            inputs.extend(from_folder(path)?);
        } else {
            inputs.push(from_file(path)?);
        }
    }
    let mut seen = HashSet::new();
    inputs.retain(|input| seen.insert(input.path.clone()));
    let given = understood_flags(&options.flags, Path::new(""), false);
    for input in &mut inputs {
        input.flags.extend(given.iter().cloned());
    }
    Ok(inputs)
}

fn lies_in(file: &Path, place: &Path) -> bool {
    match (file.canonicalize(), place.canonicalize()) {
        (Ok(file), Ok(place)) => file.starts_with(place),
        _ => false,
    }
}

fn from_folder(folder: &Path) -> Result<Vec<Input>, CheckError> {
    let files = files_in(folder)?;
    let flags = guessed_flags(folder, &files);
    let mut inputs = Vec::new();
    for file in files {
        let (Some(language), Some(extension)) = (language(&file), file.extension()) else {
            continue;
        };
        // A header is checked where it is included. Only a `.cuh` is also tried alone, if nothing includes it.
        let is_optional = extension == "cuh";
        let is_source = language != Language::Cuda || extension.eq_ignore_ascii_case("cu");
        if is_source || is_optional {
            inputs.push(Input {
                path: shown(&file).into(),
                language,
                flags: flags.clone(),
                is_optional,
            });
        }
    }
    Ok(inputs)
}

fn from_file(path: &Path) -> Result<Input, CheckError> {
    let file = path
        .metadata()
        .map_err(|error| CheckError::Unreadable(path.into(), error))?;
    match language(path) {
        Some(language) if file.is_file() => Ok(Input {
            path: shown(path).into(),
            language,
            flags: Vec::new(),
            is_optional: false,
        }),
        _ => Err(CheckError::UnknownType(path.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvccs_flags_become_clangs() {
        let words = "nvcc -Iinc -isystem=/x --define-macro N=2 -DM -std c++20 -Xclang -load evil.so -arch=sm_90 -c a.cu -o a.o";
        let words: Vec<_> = words.split(' ').map(String::from).collect();
        assert_eq!(
            understood_flags(&words, Path::new("/build"), true).join(" "),
            "-I /build/inc -isystem /x -DN=2 -DM -std=c++20"
        );
    }
}
