//! Under a steady load, memory and tables level off.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::setting;
use super::workload::{HOME, Workload};
use crate::harness::{Database, Launch, Server};

const SAMPLE_EVERY: Duration = Duration::from_secs(5);

/// The bytes of the server's memory, of the log and of each table.
async fn sample(server: &Server) -> Vec<(String, u64)> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let resident = status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap();
    let page = server.get("/metrics").await.text;
    let sizes = page.lines().filter(|line| !line.starts_with('#') && line.contains("_bytes"));
    let sizes = sizes.map(|line| line.rsplit_once(' ').unwrap());
    let mut sizes: Vec<_> =
        sizes.map(|(name, bytes)| (name.into(), bytes.parse().unwrap())).collect();
    sizes.push(("memory".into(), resident.parse::<u64>().unwrap() * 1024));
    sizes
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes 20 minutes, or WATCHWORD_TEST_MINUTES"]
async fn memory_and_tables_level_off() {
    let seconds = setting("WATCHWORD_TEST_MINUTES", 20) * 60;
    let database = Database::new().await;
    let server = Launch::on(&database.url).env("WATCHWORD_RETENTION", "30 seconds").start().await;
    let mut workload = Workload::new([(HOME, database)].into(), &server, "20 seconds").await;
    workload.start(1, Duration::from_millis(400));
    let mut peaks = BTreeMap::<String, [u64; 4]>::new();
    let began = Instant::now();
    while let quarter @ 0..4 = (began.elapsed().as_secs() * 4 / seconds) as usize {
        tokio::time::sleep(SAMPLE_EVERY).await;
        for (name, bytes) in sample(&server).await {
            let peak = &mut peaks.entry(name).or_default()[quarter];
            *peak = bytes.max(*peak);
        }
    }
    workload.stop().await;
    let effects = workload.home().count("SELECT count(*) FROM effects").await;
    println!("{effects} firings; the peak of each quarter, in kB:");
    peaks.iter().for_each(|(name, peaks)| println!("{name} {:?}", peaks.map(|bytes| bytes / 1000)));
    assert!(effects as u64 > seconds, "the rules fired");
    // Steady growth would double from the first half to the second.
    peaks.retain(|_, [a, b, c, d]| *c.max(d) > *a.max(b) * 5 / 4 + (512 << 10));
    let deliveries = &server.get("/v1/status").await.json["deliveries"];
    assert!(peaks.is_empty(), "these keep growing: {peaks:?}; deliveries: {deliveries}");
}
