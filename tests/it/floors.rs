//! No import goes up a floor of the program, or closes a circle between modules of one parent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// From the top down, as in `docs/architecture.md`.
const FLOORS: [&[&str]; 9] = [
    &["cli", "service"],
    &["api", "console"],
    &[
        "trigger",
        "action",
        "notification",
        "backtest",
        "stream",
        "site",
        "status",
        "scenario",
        "suggest",
        "trace",
    ],
    &["definitions"],
    &["firing", "catalog", "runner"],
    &["source"],
    &["store"],
    &["postgres", "embedded"],
    &[
        "failpoint",
        "health",
        "json",
        "keyring",
        "maps",
        "memory",
        "period",
        "setting",
        "task",
        "text",
        "zones",
    ],
];

/// A module's path within its crate.
type Module = Vec<String>;
type Crate = BTreeMap<Module, String>;

fn read(folder: &Path, module: &[String], into: &mut Crate) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        let is_parent = matches!(name.as_str(), "mod" | "main" | "lib");
        let child = [module, &[name][..usize::from(!is_parent)]].concat();
        if path.is_dir() {
            read(&path, &child, into);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            into.insert(child, std::fs::read_to_string(path).unwrap());
        }
    }
}

/// Adds every path of the tree at the start of `text`, such as `a::{b, c::d}`, and gives the rest.
fn tree<'t>(text: &'t str, mut path: Module, paths: &mut Vec<Module>) -> &'t str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = tree(rest, path.clone(), paths);
            let end = rest.find([',', '}']).unwrap();
            let (separator, after) = rest[end..].split_at(1);
            if separator == "}" {
                return after;
            }
            rest = after;
        }
    }
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    match &text[..end] {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" | "" => {}
        name => path.push(name.into()),
    }
    match text[end..].strip_prefix("::") {
        Some(rest) => tree(rest, path, paths),
        None => {
            paths.push(path);
            &text[end..]
        }
    }
}

/// All that a module names through `crate::` or `super::`.
fn imports(module: &Module, text: &str) -> Vec<Module> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = Vec::from_iter(code).join("\n").replace("pub(in crate::", "pub(in ");
    let (code, tests) = code.split_once("mod tests {").unwrap_or((&code, ""));
    let mut paths = Vec::new();
    for (mut rest, from) in
        [(code, module.clone()), (tests, [module, &["tests".into()][..]].concat())]
    {
        while let Some(at) = ["crate::", "super::"].iter().filter_map(|root| rest.find(root)).min()
        {
            rest = tree(&rest[at..], from.clone(), &mut paths);
        }
    }
    paths
}

/// For each module, the modules of the same parent that it or its children import.
fn siblings(modules: &Crate) -> BTreeMap<Module, BTreeSet<Module>> {
    let mut edges = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, text) in modules {
        for path in imports(module, text) {
            let shared = module.iter().zip(&path).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (module.get(..=shared), path.get(..=shared))
                && modules.contains_key(to)
            {
                edges.entry(from.to_vec()).or_default().insert(to.to_vec());
            }
        }
    }
    edges
}

fn circles(modules: &Crate) -> Vec<String> {
    let edges = siblings(modules);
    let mut faults = Vec::new();
    for (from, to) in edges.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to))) {
        let (mut reached, mut next) = (BTreeSet::new(), vec![to]);
        while let Some(module) = next.pop() {
            next.extend(edges.get(module).into_iter().flatten().filter(|it| reached.insert(*it)));
        }
        if reached.contains(from) {
            faults.push(format!("{} imports {} in a circle", from.join("::"), to.join("::")));
        }
    }
    faults
}

fn climbs(modules: &Crate) -> Vec<String> {
    let floor = |name: &str| FLOORS.iter().position(|floor| floor.contains(&name));
    let tops = modules.keys().filter(|module| module.len() == 1).map(|module| &module[0]);
    let homeless = tops.filter(|name| floor(name).is_none());
    let mut faults = Vec::from_iter(homeless.map(|name| format!("{name} is on no floor")));
    for (from, all) in siblings(modules).iter().filter(|(from, _)| from.len() == 1) {
        let above = all.iter().filter(|to| floor(&to[0]) < floor(&from[0]));
        faults.extend(above.map(|to| format!("{} imports {} from above", from[0], to[0])));
    }
    faults
}

fn of_folder(folder: &str) -> Crate {
    let mut modules = Crate::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &[], &mut modules);
    modules
}

#[test]
fn no_import_goes_up_a_floor() {
    assert_eq!(climbs(&of_folder("src")).join("\n"), "");
}

#[test]
fn no_import_closes_a_circle() {
    for folder in ["src", "engine/src", "tah/src"] {
        assert_eq!(circles(&of_folder(folder)).join("\n"), "", "in {folder}");
    }
}

#[test]
fn faults_are_found_however_an_import_is_written() {
    let modules = [
        ("api", "// crate::cli is only mentioned\nuse crate::{store::{self as s, rules}, json};"),
        ("cli", ""),
        ("extra", ""),
        ("json", ""),
        ("store", ""),
        ("store/locks", "mod tests { use super::*; use super::super::rules::Rule; }"),
        ("store/rules", "use super::{KIND, locks}; fn f() { super::super::api::serve::<u8>() }"),
    ];
    let modules =
        modules.map(|(path, text)| (path.split('/').map(Into::into).collect(), text.into()));
    let modules = Crate::from(modules);
    assert_eq!(climbs(&modules), ["extra is on no floor", "store imports api from above"]);
    let circles = circles(&modules);
    assert_eq!(
        Vec::from_iter(circles.iter().map(|fault| fault.trim_end_matches(" in a circle"))),
        [
            "api imports store",
            "store imports api",
            "store::locks imports store::rules",
            "store::rules imports store::locks"
        ]
    );
}
