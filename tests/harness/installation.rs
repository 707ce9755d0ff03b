//! A private copy of a PostgreSQL installation, with the extension added.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, OnceLock};

use crate::Run;

/// PostgreSQL refuses to run as root, so root's servers belong to `nobody`.
const NOBODY: u32 = 65534;

/// Waits for the end of its input, which comes however our process ends, and then cleans up.
const JANITOR: &str = r#"read -r _
for file in "$1"/servers/*/data/postmaster.pid; do
    read -r pid < "$file" && grep -qF "$1" "/proc/$pid/cmdline" && kill -QUIT "$pid"
done
rm -rf "$1" || { sleep 2; rm -rf "$1"; }"#;

pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate lies in the project")
}

/// Where `cargo build --release` leaves the extension and the loader.
pub fn release_directory() -> PathBuf {
    project_root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into())).join("release")
}

pub(crate) fn pg_config() -> PathBuf {
    env::var_os("PG_CONFIG").unwrap_or("pg_config".into()).into()
}

pub struct Installation {
    root: PathBuf,
    binaries: PathBuf,
    libraries: PathBuf,
    major: u32,
    as_root: bool,
    empty_cluster: OnceLock<PathBuf>,
    _janitor: Child,
}

impl Installation {
    /// The installation that `PG_CONFIG` names, with the library that was built last.
    pub fn current() -> Arc<Self> {
        static CURRENT: LazyLock<Arc<Installation>> =
            LazyLock::new(|| Installation::stage(&pg_config(), &release_directory().join("libpg_ao.so")));
        CURRENT.clone()
    }

    /// PostgreSQL finds its files relative to its executable, so the copy keeps the original's directory structure.
    pub fn stage(pg_config: &Path, library: &Path) -> Arc<Self> {
        let root = tempfile::Builder::new().prefix("pg_ao-").tempdir().expect("a temporary directory").keep();
        let janitor = Command::new("sh")
            .args(["-c", JANITOR, "janitor"])
            .arg(&root)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("sh runs");
        create_public_directory(&root);
        create_public_directory(&root.join("servers"));

        let ask = |flag: &str| Command::new(pg_config).arg(flag).run().trim().to_owned();
        let [binaries, libraries, shared] = ["--bindir", "--pkglibdir", "--sharedir"].map(|flag| {
            let original = ask(flag);
            let copy = root.join("installation").join(original.trim_start_matches('/'));
            copy.ancestors().take_while(|directory| *directory != root).for_each(create_public_directory);
            mirror(original.as_ref(), &copy);
            copy
        });
        if Path::new(Command::new(binaries.join("pg_config")).arg("--sharedir").run().trim()) != shared {
            repoint(&binaries.join("postgres"), [(ask("--pkglibdir"), &libraries), (ask("--sharedir"), &shared)]);
        }
        install(library, &libraries.join("pg_ao.so"));
        let scripts =
            fs::read_dir(project_root().join("sql")).into_iter().flatten().flatten().map(|entry| entry.path());
        for file in scripts.chain([project_root().join("pg_ao.control")]) {
            install(&file, &shared.join("extension").join(file.file_name().expect("a file has a name")));
        }

        let version = ask("--version");
        let major = version.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());
        Arc::new(Self {
            as_root: root.metadata().expect("it was just made").uid() == 0,
            major: major.expect("pg_config prints a version"),
            empty_cluster: OnceLock::new(),
            _janitor: janitor,
            root,
            binaries,
            libraries,
        })
    }

    pub fn major(&self) -> u32 {
        self.major
    }

    pub fn binaries(&self) -> &Path {
        &self.binaries
    }

    pub fn libraries(&self) -> &Path {
        &self.libraries
    }

    /// Runs as the caller, and hears of no other server. A bare name means one of PostgreSQL's programs.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.binaries.join(program));
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        // The loader runs `pg_dump`, which must be no older than the server.
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([self.binaries.clone()].into_iter().chain(env::split_paths(&inherited)));
        command.env("PATH", path.expect("no directory's name has a colon"));
        command.env("LC_ALL", "C.UTF-8").env("PGUSER", "postgres");
        command
    }

    pub(crate) fn run_as_owner(&self, command: &mut Command, directory: &Path) {
        command.current_dir(directory).env("HOME", directory);
        if self.as_root {
            command.uid(NOBODY).gid(NOBODY);
        }
    }

    /// A new directory that only the servers' owner can enter.
    pub(crate) fn private_directory(&self) -> PathBuf {
        let mut builder = tempfile::Builder::new();
        builder.prefix("").permissions(Permissions::from_mode(0o700));
        let directory = builder.tempdir_in(self.root.join("servers")).expect("a directory for a server").keep();
        if self.as_root {
            chown(&directory, Some(NOBODY), Some(NOBODY)).expect("root may give a directory away");
        }
        directory
    }

    /// A data directory fresh from `initdb`, which is quicker to copy than to make again.
    pub(crate) fn empty_cluster(&self) -> &Path {
        self.empty_cluster.get_or_init(|| {
            let directory = self.private_directory();
            let mut initdb = self.command("initdb");
            self.run_as_owner(&mut initdb, &directory);
            initdb.args(["--pgdata=data", "--username=postgres", "--auth=trust", "--no-sync"]);
            initdb.args(["--locale=C", "--encoding=UTF8", "--data-checksums"]).run();
            directory.join("data")
        })
    }
}

fn create_public_directory(path: &Path) {
    let made = fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)));
    made.unwrap_or_else(|error| panic!("cannot create {}: {error}", path.display()));
}

/// Symbolic links would lead PostgreSQL back to the original, which the server's owner may not even be able to read.
fn mirror(from: &Path, to: &Path) {
    create_public_directory(to);
    for entry in fs::read_dir(from).unwrap_or_else(|error| panic!("cannot read {}: {error}", from.display())).flatten()
    {
        let Ok(source) = entry.path().canonicalize() else { continue };
        let target = to.join(entry.file_name());
        if source.is_dir() {
            if !entry.path().is_symlink() || entry.file_name() == OsStr::new("timezone") {
                mirror(&source, &target);
            }
        } else if !target.exists() && fs::hard_link(&source, &target).is_err() {
            fs::copy(&source, &target).unwrap_or_else(|error| panic!("cannot copy {}: {error}", source.display()));
        }
    }
}

/// conda-forge's builds do not find their files relative to themselves. They hold absolute paths, padded with zero
/// bytes so that they can be rewritten for a new place, as conda did when it installed them.
fn repoint(program: &Path, moves: [(String, &PathBuf); 2]) {
    let mut bytes = fs::read(program).expect("the server was copied");
    for (old, new) in moves {
        let [mut old, mut new] = [old.into_bytes(), new.as_os_str().as_encoded_bytes().to_vec()];
        new.push(0);
        old.resize(new.len(), 0);
        let places: Vec<usize> = memchr::memmem::find_iter(&bytes, &old).collect();
        assert!(!places.is_empty(), "this PostgreSQL installation does not work from a copy");
        places.into_iter().for_each(|at| bytes[at..at + new.len()].copy_from_slice(&new));
    }
    replace(program, &bytes);
}

fn install(source: &Path, target: &Path) {
    let content = fs::read(source);
    replace(
        target,
        &content.unwrap_or_else(|error| panic!("cannot read {} (`make` builds it): {error}", source.display())),
    );
}

/// The target may be a hard link into the real installation, which must not be written through.
fn replace(target: &Path, content: &[u8]) {
    fs::remove_file(target).ok();
    let written = fs::write(target, content).and_then(|()| fs::set_permissions(target, Permissions::from_mode(0o755)));
    written.unwrap_or_else(|error| panic!("cannot write {}: {error}", target.display()));
}
