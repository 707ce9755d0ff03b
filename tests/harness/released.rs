//! The library of release 0.1.0, built from the project's history.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::{env, fs};

use crate::installation::pg_config;
use crate::{Installation, Run, project_root, release_directory};

const COMMIT: &str = "a2c72e0be9e4458fff39b4c03f67e1e7f82c480e";

/// As an example, the library gets a file name of its own, and dependencies with the features that the tests' have.
const EXAMPLE: &str = "\n[[example]]\nname = \"released\"\npath = \"src/lib.rs\"\ncrate-type = [\"cdylib\"]\n";

fn git(arguments: &[&str]) -> Option<Vec<u8>> {
    let output = Command::new("git").current_dir(project_root()).args(arguments).output().ok()?;
    output.status.success().then_some(output.stdout)
}

/// A file as it was released. `None` where there is no git history.
pub fn released_file(path: &str) -> Option<Vec<u8>> {
    git(&["show", &format!("{COMMIT}:{path}")])
}

impl Installation {
    /// The installation that `PG_CONFIG` names, with the released library. `None` where there is no git history.
    pub fn released() -> Option<Arc<Self>> {
        static RELEASED: LazyLock<Option<Arc<Installation>>> =
            LazyLock::new(|| Some(Installation::stage(&pg_config(), &library()?)));
        RELEASED.clone()
    }
}

/// It is built once for each major, and kept in the target directory.
fn library() -> Option<PathBuf> {
    let (directory, major) = (release_directory().join(COMMIT), Installation::current().major());
    let library = directory.join(format!("libpg_ao-{major}.so"));
    if !library.exists() {
        let archive = git(&["archive", COMMIT])?;
        fs::create_dir_all(&directory).expect("the target directory is writable");
        Command::new("tar").args(["--extract", "--directory"]).arg(&directory).run_on(&archive);
        fs::rename(build(&directory, major), &library).expect("Cargo has built the library");
    }
    Some(library)
}

/// Compiles only the project's own crates, unoptimized. The target directory has their dependencies already.
fn build(source: &Path, major: u32) -> PathBuf {
    let path = source.join("Cargo.toml");
    let manifest = fs::read_to_string(&path).expect("the release has a manifest");
    // Cargo would take a crate of the same name, version and place in its workspace for today's.
    let manifest = manifest.replace("version = \"0.1.0\"", "version = \"0.1.0-released\"") + EXAMPLE;
    fs::write(path, manifest).expect("the target directory is writable");

    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(source).args(["build", "--release", "--workspace", "--example", "released"]);
    cargo.arg("--target-dir").arg(release_directory().parent().expect("it lies in the target directory"));
    cargo.args(["--no-default-features", "--features", &format!("pg_ao/pg{major}")]);
    for name in ["pg_ao", "ao-format", "ao-vector"] {
        cargo.arg(format!("--config=profile.release.package.{name}.opt-level=0"));
    }
    cargo.run();
    release_directory().join("examples/libreleased.so")
}
