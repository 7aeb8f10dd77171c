//! Compiled checked kernels, kept between runs in a folder that only the user can reach.
//!
//! A file is named by a hash of all that went into it, starts with a hash of its own content, and appears by a rename.
//! So runs may share the folder, and a damaged file is just a miss.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

const SIZE_LIMIT: u64 = 512 << 20;

pub(crate) struct Cache {
    folder: PathBuf,
    limit: u64,
    /// The bytes that have been put since old files were last removed.
    unswept: AtomicU64,
}

pub(super) fn hash(parts: &[&[u8]]) -> String {
    format!(
        "{:x}",
        parts
            .iter()
            .fold(Sha256::new(), |hash, part| hash
                .chain_update(part.len().to_le_bytes())
                .chain_update(part))
            .finalize()
    )
}

/// It changes when the file does.
pub(super) fn stamp(path: &Path) -> Option<[i64; 3]> {
    let file = path.metadata().ok()?;
    Some([file.len() as i64, file.mtime(), file.mtime_nsec()])
}

impl Cache {
    pub(super) fn open() -> Option<&'static Self> {
        static USERS: OnceLock<Option<Cache>> = OnceLock::new();
        USERS.get_or_init(Self::of_the_user).as_ref()
    }

    fn of_the_user() -> Option<Self> {
        let folder = |name| {
            std::env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        Self::at(
            &folder("XDG_CACHE_HOME")
                .or_else(|| Some(folder("HOME")?.join(".cache")))?
                .join("cuwhy"),
            SIZE_LIMIT,
        )
    }

    /// Its files are run on the GPU, so a folder that others can write to is not used.
    fn at(folder: &Path, limit: u64) -> Option<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .ok()?;
        let (metadata, user) = (
            folder.metadata().ok()?,
            fs::metadata("/proc/self").ok()?.uid(),
        );
        (metadata.uid() == user && metadata.mode() & 0o022 == 0).then(|| Self {
            folder: folder.into(),
            limit,
            unswept: limit.into(),
        })
    }

    pub(super) fn get(&self, key: &str) -> Option<Vec<u8>> {
        let path = self.folder.join(key);
        let bytes = fs::read(&path).ok()?;
        let (sum, content) = bytes.split_at_checked(64)?;
        _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        (sum == hash(&[content]).as_bytes()).then(|| content.into())
    }

    /// A failure costs only the next run's time.
    pub(super) fn put(&self, key: &str, content: &[u8]) -> Option<()> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder).ok()?;
        draft
            .write_all(&[hash(&[content]).as_bytes(), content].concat())
            .ok()?;
        draft.persist(self.folder.join(key)).ok()?;
        let size = content.len() as u64;
        if self.unswept.fetch_add(size, Relaxed) + size > self.limit / 8 {
            self.unswept.store(0, Relaxed);
            self.remove_oldest()?;
        }
        Some(())
    }

    /// An entry is one line of JSON, and then any bytes.
    pub(super) fn keep(key: &str, head: &impl Serialize, bytes: &[u8]) {
        if let (Some(cache), Ok(line)) = (Self::open(), serde_json::to_vec(head)) {
            cache.put(key, &[&line[..], b"\n", bytes].concat());
        }
    }

    pub(super) fn recall<Head: DeserializeOwned>(key: &str) -> Option<(Head, Vec<u8>)> {
        let entry = Self::open()?.get(key)?;
        let line_end = entry.iter().position(|&byte| byte == b'\n')?;
        let (line, bytes) = entry.split_at(line_end + 1);
        Some((serde_json::from_slice(line).ok()?, bytes.to_vec()))
    }

    fn remove_oldest(&self) -> Option<()> {
        let is_ours = |name: &str| {
            name.len() == 64 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
                || name.starts_with(".tmp")
        };
        let describe = |entry: fs::DirEntry| {
            Some((
                entry.metadata().ok()?.modified().ok()?,
                entry.metadata().ok()?.len(),
                entry.path(),
            ))
        };
        let entries = fs::read_dir(&self.folder)
            .ok()?
            .flatten()
            .filter(|entry| entry.file_name().to_str().is_some_and(is_ours));
        let mut files: Vec<_> = entries.filter_map(describe).collect();
        files.sort();
        let mut total: u64 = files.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in files {
            if total > self.limit {
                _ = fs::remove_file(path);
            }
            total -= size;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_goes_and_damage_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(&folder.path().join("cuwhy"), 2500).unwrap();
        let [a, b, c] = [b"a", b"b", b"c"].map(|name| hash(&[name]));
        for (key, age) in [(&a, 200), (&b, 100)] {
            cache.put(key, &[7; 1000]).unwrap();
            File::open(cache.folder.join(key))
                .unwrap()
                .set_modified(SystemTime::now() - Duration::from_secs(age))
                .unwrap();
        }
        assert_eq!(cache.get(&a), Some(vec![7; 1000]));
        cache.put(&c, &[8; 1000]).unwrap();
        assert_eq!(
            [&a, &b, &c].map(|key| cache.get(key).is_some()),
            [true, false, true]
        );
        File::options()
            .write(true)
            .open(cache.folder.join(&a))
            .unwrap()
            .set_len(500)
            .unwrap();
        assert_eq!(cache.get(&a), None);
    }

    #[test]
    fn concurrent_writers_never_show_a_mixed_file() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key) = (&Cache::at(folder.path(), SIZE_LIMIT).unwrap(), &hash(&[]));
        std::thread::scope(|scope| {
            for byte in 0..4 {
                scope.spawn(move || {
                    for _ in 0..20 {
                        cache.put(key, &[byte; 50_000]).unwrap();
                        assert!(
                            cache.get(key).is_some_and(|read| read.len() == 50_000
                                && read.iter().all(|&byte| byte == read[0]))
                        );
                    }
                });
            }
        });
    }

    #[test]
    fn a_folder_that_others_can_write_to_is_not_used() {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        assert!(Cache::at(folder.path(), SIZE_LIMIT).is_none());
    }
}
