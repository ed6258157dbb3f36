//! Made-up weather and flights, written as an application would write them.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::postgres::PgPool;

const AIRPORTS: [&str; 3] = ["JFK", "LGA", "EWR"];
const HISTORY_HOURS: i64 = 60 * 24;
const BEAT: Duration = Duration::from_millis(500);
/// A storm lasts a few beats, and then there is calm until the next, at another airport.
const STORM_BEATS: usize = 3;
const CYCLE_BEATS: usize = 14;

const TABLES: &str = "
    CREATE TABLE public.weather (origin text, time_hour timestamptz DEFAULT now(), wind_speed float8, visib float8);
    CREATE TABLE public.flights (origin text, sched_dep timestamptz DEFAULT now(), flight int, dep_delay int)";

pub struct Feed {
    pool: PgPool,
    random: StdRng,
}

/// One airport at one time: its weather, and a flight that leaves in it.
struct Moment {
    origin: &'static str,
    time: DateTime<Utc>,
    wind: f64,
    visibility: f64,
    flight: i32,
    delay: i32,
}

impl Feed {
    pub fn new(pool: PgPool) -> Self {
        Self { pool, random: StdRng::seed_from_u64(1998) }
    }

    /// Creates the tables and fills them with a past to cluster. Gives the rows of each.
    pub async fn history(&mut self) -> sqlx::Result<usize> {
        sqlx::raw_sql(TABLES).execute(&self.pool).await?;
        let mut moments = Vec::new();
        for hours in 1..=HISTORY_HOURS {
            for origin in AIRPORTS {
                // Most hours are calm, and few are wild.
                let roughness = self.random.r#gen::<f64>().powi(5);
                moments.push(self.moment(origin, Utc::now() - TimeDelta::hours(hours), roughness));
            }
        }
        self.insert(&moments).await?;
        Ok(moments.len())
    }

    /// Writes a few rows at each beat, for ever.
    pub async fn live(&mut self) -> sqlx::Result<()> {
        for beat in 0.. {
            let stormy = Some(AIRPORTS[beat / CYCLE_BEATS % AIRPORTS.len()])
                .filter(|_| beat % CYCLE_BEATS < STORM_BEATS);
            let moments = AIRPORTS.map(|origin| {
                let range = if stormy == Some(origin) { 0.9..1.0 } else { 0.0..0.3 };
                let roughness = self.random.gen_range(range);
                self.moment(origin, Utc::now(), roughness)
            });
            self.insert(&moments).await?;
            tokio::time::sleep(BEAT).await;
        }
        Ok(())
    }

    /// `roughness` runs from 0 for a still, clear day to 1 for the worst storm.
    fn moment(&mut self, origin: &'static str, time: DateTime<Utc>, roughness: f64) -> Moment {
        let tenths = |value: f64| (value * 10.0).round() / 10.0;
        Moment {
            origin,
            time,
            wind: tenths(36.0 * roughness + self.random.gen_range(2.0..9.0)),
            visibility: tenths(
                (10.2 - 10.0 * roughness + self.random.gen_range(0.0..0.6)).min(10.0),
            ),
            flight: self.random.gen_range(10..2000),
            delay: (190.0 * roughness) as i32 + self.random.gen_range(-8..12),
        }
    }

    async fn insert(&self, moments: &[Moment]) -> sqlx::Result<()> {
        fn column<T>(moments: &[Moment], field: impl Fn(&Moment) -> T) -> Vec<T> {
            moments.iter().map(field).collect()
        }
        let (origins, times) = (column(moments, |m| m.origin), column(moments, |m| m.time));
        sqlx::query("INSERT INTO public.weather SELECT * FROM unnest($1, $2, $3, $4)")
            .bind(&origins)
            .bind(&times)
            .bind(column(moments, |m| m.wind))
            .bind(column(moments, |m| m.visibility))
            .execute(&self.pool)
            .await?;
        sqlx::query("INSERT INTO public.flights SELECT * FROM unnest($1, $2, $3, $4)")
            .bind(origins)
            .bind(times)
            .bind(column(moments, |m| m.flight))
            .bind(column(moments, |m| m.delay))
            .execute(&self.pool)
            .await
            .map(drop)
    }
}
