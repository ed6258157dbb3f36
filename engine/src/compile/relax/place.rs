//! `NEAR-TO`.

use watchword_tah::{EARTH_RADIUS_KM, Shape};

use super::choose::{self, Subject};
use super::nearness::{FACTORS, bad_value, number, size};
use super::region::{self, outwards};
use super::{Meaning, Site};
use crate::compile::{Compiler, NamedTah};
use crate::diagnostic::{Fallible, Fault};
use crate::syntax::expr::{Expr, ExprKind, Unit};
use crate::syntax::{parse_expr, quote_text};

const FORMS: &str =
    "write (lat, lon) NEAR-TO 'name', (lat, lon) NEAR-TO (37.3, 9.9), or place NEAR-TO 'name'";

impl<'a> Compiler<'a> {
    pub(super) fn near_to(
        &mut self,
        subject: &Expr,
        target: &Expr,
        within: Option<&(Expr, Unit)>,
        site: Site<'_, 'a>,
    ) -> Fallible<Meaning<'a>> {
        let subjects = self.subjects(subject, site.scope)?;
        let misformed =
            |expr: &Expr| Fault::new("type", expr.span, format!("{expr} is no place")).hint(FORMS);
        let is_point = subjects.len() == 2;
        let fits = |one: &Subject<'_>| one.kind().is_none_or(|kind| kind.is_number() == is_point);
        if subjects.len() > 2 || !subjects.iter().all(fits) {
            return Err(misformed(subject));
        }
        let given = within.map(|(far, unit)| size(far, "a distance").map(|far| far * unit.km));
        let given = given.transpose()?;
        let (name, point) = match (target.parts(), given) {
            ([Expr { kind: ExprKind::Text(name), .. }], _) => (Some(name.as_str()), None),
            ([lat, lon], _) if let Some((lat, lon)) = number(lat).zip(number(lon)) => {
                (None, Some(on_earth([lat, lon], target)?))
            }
            (to @ [_, _], Some(km)) if is_point => {
                let exact = parse_expr(&moving(&subjects, to, km), Some(site.span))?;
                return Ok(Meaning::new(exact, []));
            }
            ([_, _], _) => {
                let message = format!("{target} is no constant, so no TAH can say what is near it");
                return Err(Fault::new("type", target.span, message)
                    .hint("write (lat, lon) NEAR-TO (…) +- 50 km"));
            }
            _ => return Err(misformed(target)),
        };
        let (point, radius, named) = match (point, given) {
            (Some(point), Some(km)) if is_point => (point, km, None),
            _ => {
                let named = self.places(&subjects, name, target, site)?;
                let (tree, bad) = (&named.tree, bad_value(named, target.span));
                let point = point.map_or_else(|| tree.place(name.unwrap_or_default()), Ok);
                let point = point.map_err(&bad)?;
                let radius = given.map_or_else(|| tree.near_radius(point).map(outwards), Ok);
                (point, radius.map_err(&bad)?, Some(named))
            }
        };
        let inside = |km: f64| match named.filter(|_| !is_point) {
            Some(named) => {
                let near = named.tree.places_within(point, km);
                let mut seen = std::collections::BTreeSet::new();
                let names =
                    near.into_iter().map(|(name, _)| name).filter(|name| seen.insert(*name));
                region::one_of(&subjects[0], &names.collect::<Vec<_>>()).to_string()
            }
            None => format!("{} <= {km}", region::kilometres(&subjects, &point)),
        };
        let mut meaning = Meaning::new(parse_expr(&inside(radius), Some(site.span))?, named);
        let radii = if site.widen { wider_radii(named, point, radius) } else { Vec::new() };
        meaning.distance = Some(match named.filter(|_| !is_point) {
            Some(named) => {
                let near = named.tree.places_within(point, *radii.last().unwrap_or(&radius));
                let near = near.into_iter().rev().map(|(name, km)| (name.to_owned(), km.into()));
                let table = serde_json::Value::Object(near.collect()).to_string();
                format!("{}::jsonb ->> {}::text", quote_text(&table), region::operand(subject))
            }
            None => region::kilometres(&subjects, &point),
        });
        meaning.wider = radii.into_iter().map(inside).collect();
        Ok(meaning)
    }

    /// A `USE-TAH` of places; else, of those that know the name, the one nearest to the subject.
    fn places(
        &mut self,
        subjects: &[Subject<'a>],
        name: Option<&str>,
        target: &Expr,
        site: Site<'_, 'a>,
    ) -> Fallible<&'a NamedTah> {
        let is_places = |tah: &&NamedTah| tah.tree.shape() == Shape::Places;
        let knows = |tah: &NamedTah| {
            let found = name.map(|name| tah.tree.place(name));
            !matches!(found, Some(Err(watchword_tah::Error::UnknownValue { .. })))
        };
        let chosen = self.named_tahs(site.vocabulary)?.into_iter().filter(is_places);
        if let Some(named) = chosen.min_by_key(|tah| (!knows(tah), !choose::is_over(tah, subjects)))
        {
            return Ok(named);
        }
        let merit = |tah: &NamedTah| {
            let is_of_subjects = subjects.iter().all(|subject| subject.is_of(tah));
            (is_of_subjects && choose::is_over(tah, subjects), is_of_subjects, tah.table.is_some())
        };
        let all = self.catalog.tahs.iter().filter(is_places);
        let knowing = all.clone().filter(|tah| knows(tah));
        let found = self.best_tah(knowing, merit, &target.to_string(), site.span)?;
        // One that lacks the name can at least suggest another.
        let fitting = all.filter(|tah| self.fit(&tah.profile, &tah.context).is_some());
        found.or(fitting.max_by_key(|tah| merit(tah))).ok_or_else(|| {
            Fault::new("no_tah", site.span, format!("no TAH of places says what is near {target}"))
                .hint(
                    "generate one from columns of latitude and longitude, or write \
                       (lat, lon) NEAR-TO (37.3, 9.9) +- 50 km",
                )
        })
    }
}

fn on_earth([lat, lon]: [f64; 2], target: &Expr) -> Fallible<[f64; 2]> {
    let message = match (lat, lon) {
        (-90.0..=90.0, -180.0..=360.0) => return Ok([lat, lon]),
        (-90.0..=90.0, _) => format!("longitude {lon} is outside -180 to 360"),
        _ => format!("latitude {lat} is outside -90 to 90"),
    };
    Err(Fault::new("type", target.span, message).hint("give latitude first, in degrees"))
}

/// The radii of the nodes above, and then one that reaches across the whole tree.
fn wider_radii(named: Option<&NamedTah>, point: [f64; 2], radius: f64) -> Vec<f64> {
    let mut radii = named.and_then(|named| named.tree.radii(point).ok()).unwrap_or_default();
    radii.extend(radii.last().map(|widest| 2.0 * widest));
    radii = radii.into_iter().map(outwards).filter(|wider| *wider > radius).collect();
    if radii.is_empty() { FACTORS.map(|factor| radius * f64::from(factor)).into() } else { radii }
}

/// The law of cosines, in which each function reads one point, and so one event.
fn moving(subjects: &[Subject<'_>], to: &[Expr], km: f64) -> String {
    let both = |function: &str, index: usize| {
        format!("{function}({}) * {function}({})", subjects[index].expr, to[index])
    };
    let across = format!("{} * ({} + {})", both("cosd", 0), both("cosd", 1), both("sind", 1));
    let km = km.min(EARTH_RADIUS_KM * std::f64::consts::PI);
    format!("{} + {across} >= cos({km} / {EARTH_RADIUS_KM})", both("sind", 0))
}
