//! Generates a tree, or counts the rows of one. Nothing here stores anything or takes a lock.

use std::time::Duration;

use watchword_engine::row::Table;
use watchword_tah::{Density, Drift, Method, Node, Tah, generate as methods};

use super::data::{self, MOST_PLACES, Raw, Rows};
use super::definition::{Definition, Generate};
use super::progress::Progress;
use super::subject::Subject;
use super::{Error, encode, names};
use crate::source::{Reading, Sources};
use crate::store::tahs::Content;

/// The longest that the source may take to give a TAH's rows.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Makes the tree that the definition's `generate` describes.
pub async fn generate(
    sources: &Sources,
    name: &str,
    definition: &Definition,
) -> Result<Content, Error> {
    let generate = definition.generate.clone().unwrap_or_default();
    let progress = Progress::begin(name);
    let (reading, mut subject, table) = open(sources, definition).await?;
    let (method, shape) = subject.plan(&reading, &generate).await?;
    let raw = data::read(&reading, &subject, shape, &progress).await?;
    reading.end().await?;
    progress.stage("clustering");
    let (tree, warnings) = blocking(move || cluster(raw, method, &generate)).await?;
    Ok(Content { generated: true, warnings, ..content(definition, &subject, table, &tree)? })
}

/// Checks that a tree fits its columns, and gives it today's counts.
pub async fn count(
    sources: &Sources,
    name: &str,
    definition: &Definition,
    tree: Tah,
) -> Result<Content, Error> {
    let (raw, subject, table) = rows_for(sources, name, definition, &tree).await?;
    let warnings = tree.warnings().to_vec();
    let tree = blocking(move || Ok(tree.recount(&raw.parse()?)?)).await?;
    Ok(Content { warnings, ..content(definition, &subject, table, &tree)? })
}

/// Compares today's rows with the counts that a tree holds.
pub async fn drift(
    sources: &Sources,
    name: &str,
    definition: &Definition,
    tree: Tah,
) -> Result<Drift, Error> {
    let (raw, ..) = rows_for(sources, name, definition, &tree).await?;
    blocking(move || Ok(tree.drift(&raw.parse()?)?)).await
}

pub(super) async fn rows_for(
    sources: &Sources,
    name: &str,
    definition: &Definition,
    tree: &Tah,
) -> Result<(Raw, Subject, Option<String>), Error> {
    let progress = Progress::begin(name);
    let (reading, mut subject, table) = open(sources, definition).await?;
    subject.fit(tree)?;
    let raw = data::read(&reading, &subject, tree.shape(), &progress).await?;
    reading.end().await?;
    Ok((raw, subject, table))
}

/// Also gives the table whose terms the TAH explains without `USE-TAH`.
async fn open(
    sources: &Sources,
    definition: &Definition,
) -> Result<(Reading, Subject, Option<String>), Error> {
    let table = match &definition.table {
        Some(name) => Some(names::table(sources, name).await?),
        None => None,
    };
    // What a query calls its results says nothing of the table's own columns.
    let names_columns = definition.column.is_some() || definition.columns.is_some();
    let of_table = table.as_ref().filter(|_| names_columns);
    let of_table = of_table.map(Table::full_name);
    let source = table.as_ref().and_then(|table| table.source.as_deref());
    let reading = sources.reading(source, TIME_LIMIT).await?;
    let subject = Subject::resolve(&reading, table, definition).await?;
    Ok((reading, subject, of_table))
}

fn content(
    definition: &Definition,
    subject: &Subject,
    of_table: Option<String>,
    tree: &Tah,
) -> Result<Content, Error> {
    Ok(Content {
        definition: encode(definition)?,
        of_table,
        of_columns: subject.names(),
        tree: Some(encode(tree)?),
        generated: false,
        warnings: Vec::new(),
    })
}

fn cluster(raw: Raw, method: Method, generate: &Generate) -> Result<(Tah, Vec<String>), Error> {
    let (options, places) = (generate.options(), raw.places());
    let tree = match (raw.parse()?, method) {
        (Rows::Histogram(data), Method::Disc) => methods::disc(&data, &options),
        (Rows::Histogram(data), _) => methods::optimal(&data, &options),
        (Rows::Tally(data), _) => methods::pattern(&data, &options),
        (Rows::Points(mut data), _) => {
            if let Some(weights) = &generate.weights {
                data = data.weighted(weights)?;
            }
            let min_rows = generate.min_rows.unwrap_or(Density::default().min_rows);
            let density = Density { radius: generate.radius, min_rows };
            match method {
                Method::Disc => methods::disc_boxes(&data, &options),
                Method::Dbscan => methods::dbscan(&data, density, &options),
                _ => methods::kmeans(&data, &options),
            }
        }
    }?;
    let mut warnings = tree.warnings().to_vec();
    let places = places.unwrap_or_else(|| {
        warnings.push(format!("over {MOST_PLACES} places have names, so no name is kept"));
        Vec::new()
    });
    Ok((Tah::new(Node { places, ..tree.into_root() })?, warnings))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(sqlx::Error::PoolClosed.into()),
    }
}
