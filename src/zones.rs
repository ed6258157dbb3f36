//! The machine's time zone data, which is used unless it is older than what is built in.

use std::path::PathBuf;
use std::sync::LazyLock;

use watchword_engine::ZoneData;

pub const MACHINE: ZoneData = ZoneData(read);

static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let folder = std::env::var_os("TZDIR").filter(|folder| !folder.is_empty());
    let folder = PathBuf::from(folder.unwrap_or("/usr/share/zoneinfo".into()));
    let text = ["+VERSION", "tzdata.zi"].map(|name| std::fs::read_to_string(folder.join(name)));
    let line = text.iter().flatten().find_map(|text| text.lines().next());
    let release = line.map(|line| line.trim_start_matches("# version").trim());
    release.is_none_or(|release| release >= ZoneData::built_in()).then_some(folder)
});

/// The name comes from a rule, so it must not lead out of the folder, nor to `localtime`.
fn read(name: &str) -> Option<Vec<u8>> {
    let is_name = name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "/_+-".contains(c));
    std::fs::read(FOLDER.as_ref().filter(|_| is_name)?.join(name)).ok()
}
