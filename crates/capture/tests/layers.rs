//! Each module imports only from the layers that `lib.rs` lists before its own.
#![cfg(test)]

use std::collections::HashMap;
use std::fs;
use std::path::Path;

/// The text of a module's file, or of all the files in its folder.
fn text_of(module: &Path) -> String {
    let Ok(entries) = fs::read_dir(module) else {
        return fs::read_to_string(module.with_extension("rs")).unwrap();
    };
    entries
        .map(|entry| text_of(&entry.unwrap().path()))
        .collect()
}

fn first_word(text: &str) -> &str {
    let mut words = text
        .trim()
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().unwrap()
}

/// The names that come straight after `crate::`.
fn imports(text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for path in text.split("crate::").skip(1) {
        match path.strip_prefix('{').and_then(|list| list.split_once('}')) {
            Some((list, _)) => names.extend(list.split(',').map(first_word)),
            None => names.push(first_word(path)),
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn each_module_imports_only_from_lower_layers() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let listing = fs::read_to_string(sources.join("lib.rs")).unwrap();
    let mut layers = HashMap::new();
    for (layer, paragraph) in listing.split("\n\n").enumerate() {
        for line in paragraph.lines() {
            if let Some(declaration) = line.strip_prefix("mod ") {
                layers.insert(first_word(declaration), layer);
            }
        }
    }
    assert!(layers["run"] > layers["os"]);
    for (module, layer) in &layers {
        for import in imports(&text_of(&sources.join(module))) {
            let is_lower = layers.get(import).is_some_and(|other| other < layer);
            assert!(is_lower || import == *module, "{module} imports {import}");
        }
    }
}
