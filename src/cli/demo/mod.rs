//! `demo`: three small applications, real conflicting edits, and the real hub.

mod apps;

use super::output::{print, table};
use super::run::serve;
use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::service::records;
use crate::service::sync::settle;
use crate::wording::{harmless, shown};
use apps::{Apps, Customer};
use morhub_master_adapter::query::versions;
use morhub_schemas::{json, to_json};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

const EDITS: [(&str, &str); 3] = [
    ("crm", "UPDATE Contact SET Phone = '555 0111' WHERE First = 'Birch'"),
    ("shop", "UPDATE users SET mobile = '555 0222' WHERE name = 'Birch Ltd'"),
    ("billing", "UPDATE ACCOUNT SET PLACE = 'Bergen' WHERE CODE = 'A-0077'"),
];

pub fn run(dir: Option<PathBuf>, once: bool, json: bool) -> Result<()> {
    let temporary =
        dir.is_none().then(|| tempfile::Builder::new().prefix("morhub-demo-").tempdir()).transpose()?;
    let folder = dir.as_deref().or(temporary.as_ref().map(AsRef::as_ref)).unwrap_or(Path::new("."));
    let (project, apps) = build(folder)?;
    let before = apps.customers()?;
    settle(&project, Vec::new())?;
    for (app, sql) in EDITS {
        // Edits are dated to the millisecond.
        std::thread::sleep(Duration::from_millis(10));
        apps.execute(app, sql)?;
    }
    settle(&project, Vec::new())?;
    let after = apps.customers()?;
    let (store, birch) = records::find(&project, "customer", "crm:1")?;
    let mut phones = versions::history(&store, &project.config, birch.id)?;
    phones.retain(|line| line.property == "phone");
    if json {
        let edits = EDITS.map(|(system, sql)| json!({ "system": system, "sql": sql }));
        print(to_json(
            &json!({ "dir": folder, "before": before, "edits": edits, "after": after, "history": phones }),
        ))?;
    } else {
        print(format!("1. Three applications, each with its own schema and IDs:\n{}", customers(&before)))?;
        print("\n2. morhub syncs them. Then it is stopped, and all three edit the same customer:")?;
        EDITS.iter().try_for_each(|(app, sql)| print(format!("{app}: {sql}")))?;
        print(format!(
            "\n3. It syncs again. The newest phone wins, and the city survives:\n{}",
            customers(&after)
        ))?;
        let phones = phones.iter().map(|line| format!("{} ({})", shown(&line.value), line.system));
        print(format!("\nThe phone's history: {}", Vec::from_iter(phones).join(", ")))?;
    }
    if once { Ok(()) } else { play(&project, &apps, folder, after, json) }
}

fn build(folder: &Path) -> Result<(Project, Apps)> {
    let unusable = |cause: String| {
        Failure::Usage(format!("{}: {cause}; give --dir a new or empty folder", folder.display()))
    };
    let mut entries = fs::create_dir_all(folder)
        .and_then(|()| fs::read_dir(folder))
        .map_err(|error| unusable(error.to_string()))?;
    if entries.next().is_some() {
        return Err(unusable("the folder is not empty".into()));
    }
    let file = folder.join("morhub.toml");
    fs::write(&file, include_str!("morhub.toml"))?;
    // The environment may name a real store or broker, which the demo must not touch.
    Ok((Project::load_as_written(&file)?, Apps::build(folder)?))
}

fn customers(customers: &[Customer]) -> String {
    let row = |customer: &Customer| {
        let Customer { system, id, name, phone, city, orders } = customer.clone();
        vec![system.to_owned(), id, name, phone, city, orders]
    };
    table(&["system", "id", "name", "phone", "city", "orders"], customers.iter().map(row))
}

/// Runs the hub, runs the SQL that the reader types, and shows the customers whenever they have changed.
fn play(project: &Project, apps: &Apps, folder: &Path, mut shown: Vec<Customer>, json: bool) -> Result<()> {
    let (sender, lines) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        io::stdin().lines().map_while(io::Result::ok).try_for_each(|line| sender.send(line))
    });
    let invite = |event: &str, _: &str| {
        if event == "ready" {
            eprintln!(
                "\nThe hub is ready in {} (Ctrl-C ends it). Type an edit of your own, like:\nshop: UPDATE users SET town = 'Malmö' WHERE id = 1",
                folder.display()
            );
            eprintln!("The console's token is in {}", folder.join(".morhub/token").display());
        }
        Ok(())
    };
    let mut last = shown.clone();
    let mut looked = Instant::now();
    serve(project, crate::runtime::Parts::all(project), invite, || {
        for line in lines.try_iter().filter(|line| !line.trim().is_empty()) {
            let (app, sql) = line.split_once(':').unwrap_or_default();
            if let Err(failure) = apps.execute(app.trim(), sql) {
                eprintln!("{}", harmless(failure.message()));
            }
        }
        if looked.elapsed() < Duration::from_millis(250) {
            return Ok(());
        }
        // The reader may have broken a table, which the hub reports. An edit is shown once it has stopped spreading.
        let now = apps.customers().unwrap_or_else(|_| last.clone());
        if now == last && now != shown {
            print(if json { to_json(&json!({ "after": now })) } else { format!("\n{}", customers(&now)) })?;
            shown.clone_from(&now);
        }
        last = now;
        looked = Instant::now();
        Ok(())
    })
}
