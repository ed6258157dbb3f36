//! Generates a tree, or counts the rows of one. Nothing here stores anything or takes a lock.

use ulid::Ulid;
use watchword_tah::{Density, Drift, Histogram, Method, Node, Options, Tah, generate as methods};

use super::data::{self, MOST_PLACES, Raw, Rows};
use super::definition::{Definition, EditedGroup, Generate};
use super::progress::Progress;
use super::subject::Subject;
use super::{Error, decode, encode, groups, tree_of};
use crate::source::Sources;
use crate::store::tahs::{Content, StoredTah};
use crate::task::boxed;

impl Definition {
    /// Makes the tree that `generate` describes, and those of its groups. `before` is the version
    /// that this replaces.
    #[boxed]
    pub async fn generate_tree(
        &self,
        sources: &Sources,
        name: &str,
        before: Option<&Content>,
    ) -> Result<Content, Error> {
        let generate = self.generate.clone().unwrap_or_default();
        let progress = Progress::begin(name);
        let (reading, mut subject) = Subject::open(sources, self).await?;
        let (method, shape) = subject.plan(&reading, &generate, self.method_after(before)?).await?;
        if self.per.is_some() {
            progress.stage("reading the rows");
            let mut grouper = groups::read(reading, &subject, &generate).await?;
            progress.stage("clustering");
            let cut = blocking(move || {
                let tree = of_one_column(&grouper.histogram()?, method, &generate.options())?;
                Ok((tree, grouper.finish(method, &generate.options())))
            });
            let (tree, all) = cut.await?;
            let (cuts, new_groups) = (Some(Ulid::generate().to_string()), Some(all.into()));
            let (warnings, content) = (tree.warnings().into(), self.content(subject, &tree)?);
            return Ok(Content { generated: true, warnings, cuts, new_groups, ..content });
        }
        let raw = data::read(reading, &subject, shape, &progress).await?;
        progress.stage("clustering");
        let (tree, warnings) = blocking(move || cluster(raw, method, &generate)).await?;
        Ok(Content { generated: true, warnings, ..self.content(subject, &tree)? })
    }

    /// A stored `generate` keeps its method, and a tree that names none was made by `optimal`.
    fn method_after(&self, before: Option<&Content>) -> Result<Method, Error> {
        let Some(Content { definition, tree: Some(tree), .. }) = before else {
            return Ok(Method::Centred);
        };
        let stored: Definition = decode(definition)?;
        let is_same =
            stored.has_subject_of(self) && stored.generate == self.generate && self.per.is_none();
        let method = decode::<Tah>(tree)?.root().method;
        Ok(if is_same { method.unwrap_or(Method::Optimal) } else { Method::Centred })
    }

    /// Checks that a tree fits its columns, and gives it today's counts. One that only renames the
    /// nodes of a tree `before` it keeps that one's counts, and with them its drift.
    pub async fn count(
        &self,
        sources: &Sources,
        name: &str,
        tree: Tah,
        before: Option<&Tah>,
    ) -> Result<Content, Error> {
        let warnings = tree.warnings().to_vec();
        if before.is_some_and(|before| before.root().rows.is_some() && tree.is_renaming_of(before))
        {
            let (reading, mut subject) = Subject::open(sources, self).await?;
            reading.end().await?;
            subject.fit(&tree)?;
            return Ok(Content { warnings, ..self.content(subject, &tree)? });
        }
        let (raw, subject) = self.rows_for(sources, name, &tree, &[]).await?;
        let tree = blocking(move || Ok(tree.recount(&raw.parse()?)?)).await?;
        Ok(Content { warnings, ..self.content(subject, &tree)? })
    }

    /// Gives a group's tree today's counts.
    pub async fn count_group(
        &self,
        sources: &Sources,
        name: &str,
        EditedGroup { key, root }: EditedGroup,
    ) -> Result<EditedGroup, Error> {
        let (raw, _) = self.rows_for(sources, name, &root, &key).await?;
        let root = blocking(move || {
            Ok(Tah::new(Node { basis: None, ..root.recount(&raw.parse()?)?.into_root() })?)
        });
        Ok(EditedGroup { key, root: root.await? })
    }

    /// With no key for a `group`, they are those of all.
    #[boxed]
    async fn rows_for(
        &self,
        sources: &Sources,
        name: &str,
        tree: &Tah,
        group: &[Option<String>],
    ) -> Result<(Raw, Subject), Error> {
        let progress = Progress::begin(name);
        let (reading, mut subject) = Subject::open(sources, self).await?;
        subject.fit(tree)?;
        groups::narrow(&mut subject, group);
        Ok((data::read(reading, &subject, tree.shape(), &progress).await?, subject))
    }

    fn content(&self, subject: Subject, tree: &Tah) -> Result<Content, Error> {
        let (definition, tree) = (encode(self)?, Some(encode(tree)?));
        let of_groups = subject.per.iter().map(|field| field.name.clone()).collect();
        let (of_columns, of_table) = (subject.names(), subject.of_table);
        Ok(Content { definition, of_table, of_columns, of_groups, tree, ..Content::default() })
    }
}

/// A stored tree, and the rows that a recount of it would read.
pub(super) async fn today(
    sources: &Sources,
    stored: &StoredTah,
    group: &[Option<String>],
) -> Result<(Tah, Raw), Error> {
    let (definition, tree): (Definition, _) =
        (decode(&stored.content.definition)?, tree_of(stored)?);
    let (raw, _) = definition.rows_for(sources, &stored.name, &tree, group).await?;
    Ok((tree, raw))
}

/// Compares today's rows with the counts that a tree holds.
pub async fn drift(sources: &Sources, stored: &StoredTah) -> Result<Drift, Error> {
    let (tree, raw) = today(sources, stored, &[]).await?;
    blocking(move || Ok(tree.drift(&raw.parse()?)?)).await
}

fn of_one_column(
    data: &Histogram,
    method: Method,
    options: &Options,
) -> watchword_tah::Result<Tah> {
    match method {
        Method::Centred => methods::centred(data, options),
        Method::Disc => methods::disc(data, options),
        _ => methods::optimal(data, options),
    }
}

fn cluster(raw: Raw, method: Method, generate: &Generate) -> Result<(Tah, Vec<String>), Error> {
    let (options, places) = (generate.options(), raw.places());
    let tree = match (raw.parse()?, method) {
        (Rows::Histogram(data), _) => of_one_column(&data, method, &options),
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

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(sqlx::Error::PoolClosed.into()),
    }
}
