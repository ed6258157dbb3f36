//! What scenarios need from outside the engine: their files, and databases in the private PostgreSQL.

mod database;
mod files;
mod load;
mod provide;
mod server;
mod statement;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::runtime::Handle;
use watchword_engine::scenario::{
    self, Databases, Failure, Host, Loaded, Mode, Outcome, Private, Rejected, Sql,
};

use self::database::Stage;
pub use self::load::Note;
use self::load::{Base, Unloaded};
use self::server::Server;

/// Runs scenario files. It starts PostgreSQL when the first one needs it, and stops it when dropped.
#[derive(Default)]
pub struct Tester {
    /// The file that is being run.
    path: PathBuf,
    /// Files that follow each other mostly have one schema, so it is loaded once.
    base: Option<Arc<Base>>,
    stage: Option<Arc<Stage>>,
    server: Option<Result<Arc<Server>, String>>,
    /// What has been passed over in schemas.
    pub notes: Vec<Note>,
}

impl Tester {
    /// It blocks, and needs a runtime.
    pub fn run(&mut self, path: &Path, source: &str) -> Result<Vec<Outcome>, Box<Failure>> {
        self.path = path.into();
        scenario::run(source, self, crate::zones::MACHINE, Mode::Plain)
    }

    async fn stage(&mut self, schema: &[Arc<Sql>]) -> Result<Arc<Stage>, Unloaded> {
        let server = match self.server.take() {
            Some(server) => server,
            None => Server::start().await.map(Arc::new).map_err(|error| {
                format!("this needs the private PostgreSQL, which cannot be started: {error:#}")
            }),
        };
        let server = self.server.insert(server).clone()?;
        let base = self.base.clone().filter(|base| base.is_of(schema));
        if let Some(stage) = self.stage.take() {
            if base.is_some() && stage.is_unused() {
                return Ok(self.stage.insert(stage).clone());
            }
            server.drop_database(&stage.name).await?;
        }
        let base = match base {
            Some(base) => base,
            None => {
                if let Some(old) = self.base.take() {
                    server.drop_database(&old.name).await?;
                }
                let base = Base::load(&server, schema, &self.path).await?;
                let new = base.notes.iter().filter(|note| !self.notes.contains(note));
                self.notes.extend(Vec::from_iter(new.cloned()));
                self.base.insert(base.into()).clone()
            }
        };
        Ok(self.stage.insert(Stage::open(server, base).await?.into()).clone())
    }
}

impl Host for Tester {
    fn load(&mut self, name: &str) -> Result<Loaded, String> {
        files::load(&self.path, name)
    }

    fn databases(&mut self) -> Option<&mut dyn Databases> {
        Some(self)
    }
}

impl Databases for Tester {
    fn open(&mut self, schema: &[Arc<Sql>]) -> Result<Arc<dyn Private>, (Option<usize>, Rejected)> {
        match Handle::current().block_on(self.stage(schema)) {
            Ok(stage) => Ok(stage),
            Err(Unloaded(place, why)) => Err((place, why)),
        }
    }
}
