//! `watchword apply`, `export` and `suggest`, and a new user's first steps.

mod applying;
mod first_steps;
mod reading;
mod round_trip;
mod same_as_requests;
mod suggesting;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::{Database, Server};

/// The default terms cut `level` at 6, 26, 76 and 96.
const TABLES: &str =
    "CREATE TABLE readings (id serial, level int, note text, lat float8, lon float8);
    INSERT INTO readings (level, note, lat, lon)
        SELECT n, 'n' || n % 4, n / 10.0, n % 7 FROM generate_series(1, 100) n;
    CREATE TABLE alerts (id int, level int)";

async fn serve() -> (Database, Server) {
    let database = Database::migrated().await;
    database.execute(TABLES).await;
    let server = Server::start(&database).await;
    (database, server)
}

struct Dir(TempDir);

struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    #[track_caller]
    fn ok(self) -> Ran {
        assert_eq!(self.code, 0, "{}", self.err);
        self
    }

    #[track_caller]
    fn fails(self, cause: &str) -> Ran {
        assert!(self.code == 1 && self.err.contains(cause), "{}: {}", self.code, self.err);
        self
    }
}

impl Dir {
    fn with(files: &[(&str, &str)]) -> Dir {
        let dir = Dir(tempfile::tempdir().unwrap());
        files.iter().for_each(|(path, text)| dir.write(path, text));
        dir
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    fn remove(&self, path: &str) {
        std::fs::remove_file(self.0.path().join(path)).unwrap();
    }

    fn files(&self) -> BTreeMap<String, String> {
        files_in(self.0.path())
    }

    /// Runs a command such as `apply --prune` on the folder.
    async fn run(&self, server: &Server, words: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_watchword"));
        command.current_dir(&self.0).args(words.split(' ')).args([".", "--url", &server.url]);
        command.env("WATCHWORD_TOKEN", &server.token).env("NO_PROXY", "127.0.0.1");
        let output = command.output().await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }
}

fn files_in(dir: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let (name, path) = (entry.file_name().into_string().unwrap(), entry.path());
        match path.is_dir() {
            true => {
                files.extend(files_in(&path).into_iter().map(|f| (format!("{name}/{}", f.0), f.1)))
            }
            false => drop(files.insert(name, std::fs::read_to_string(path).unwrap())),
        }
    }
    files
}

async fn rule(server: &Server, name: &str) -> Value {
    server.get(&format!("/v1/rules/{name}")).await.expect(200)
}

async fn export(server: &Server) -> Value {
    server.get("/v1/export").await.expect(200)
}
