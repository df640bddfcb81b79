//! Trees of `owner` references.

use crate::harness::desk::{Desk, START};
use crate::harness::shop::assert_both;
use crate::harness::{App, Engine, Site, columns, on_every_engine};
use morhub_master_adapter::{Command, Split};
use morhub_schemas::Timestamp;
use morhub_schemas::wire::Window;
use serde_json::{Value, json};

on_every_engine!(two_moves_make_no_cycle_and_a_node_goes_with_its_owner);

const TYPES: &str = "[types.node.properties]\nname = 'string'\nparent = { ref = 'node', owner = true }";

#[test]
fn random_changes_leave_no_cycle_and_nothing_alive_under_a_deleted_owner() {
    for seed in 0..60 {
        let mut desk = Desk::new(TYPES, seed);
        let nodes = Vec::from_iter(
            (0..6).map(|n| desk.send("node", json!({ "changes": { "name": n } }))["record"].clone()),
        );
        for step in 0..50 {
            desk.clock.now += 10;
            let (now, random) = (desk.clock.now, &mut desk.clock.random);
            let [node, other] = [(); 2].map(|()| random.choice(&nodes).unwrap());
            let [one, two] = [node, other].map(|id| id.as_str().unwrap().parse().unwrap());
            let (system, time) =
                (random.choice(["web", "till"]).unwrap(), Timestamp(now - random.i64(0..60)));
            let mut document = json!({ "system": system, "record": node, "time": time });
            match random.u8(..20) {
                0 => _ = desk.run(Command::Merge(one, two)),
                1 => _ = desk.run(Command::Unmerge(one, Split::Record(two))),
                2..5 => {
                    let (since, until) = (time.max(Timestamp(START + 5)), Timestamp(now));
                    _ = desk.run(Command::Undo(Window {
                        system: system.into(),
                        since,
                        until,
                        type_name: None,
                        property: None,
                    }));
                }
                roll => {
                    match roll {
                        5 => document["deleted"] = true.into(),
                        6..9 => document["changes"] = json!({ "name": step }),
                        _ => document["changes"] = json!({ "parent": other }),
                    }
                    desk.send("node", document);
                }
            }
            for node in nodes.iter().map(|id| desk.udm(id)).filter(|udm| udm.get("merged_into").is_none()) {
                let owner = |udm: &Value| {
                    udm["properties"]["parent"].as_str().map(|_| desk.udm(&udm["properties"]["parent"]))
                };
                let path = Vec::from_iter(std::iter::successors(Some(node.clone()), owner).take(9));
                assert!(path.len() < 9, "seed {seed}, step {step}: a cycle above {node}");
                assert!(
                    node["deleted"] == true || path.iter().all(|udm| udm["deleted"] == false),
                    "seed {seed}, step {step}: {path:?}"
                );
            }
        }
    }
}

fn two_moves_make_no_cycle_and_a_node_goes_with_its_owner(engine: Engine) {
    let (site, [a, b]) = grove(engine, "('root', null), ('x', 1), ('y', 1), ('other', null)");
    site.morhub("pause b").exits(0);
    a.execute("update nodes set parent = 3 where name = 'x'");
    let x = b.rows("select id from nodes where name = 'x'").remove(0);
    b.execute(&format!("update nodes set parent = {x} where name = 'y'"));
    site.morhub("sync");
    site.morhub("resume b").exits(0);
    let y = b.rows("select id from nodes where name = 'y'").remove(0);
    site.sync_with_problems(&[&format!("rule|b|{y}")]);
    let tree = ["other|null", "root|null", "x|y", "y|root"];
    assert_both([&a, &b], EDGES, &tree);
    site.morhub("problems discard --all").exits(0);

    let before = Timestamp::now();
    crate::harness::tick();
    b.execute("delete from nodes where name = 'root'");
    site.sync();
    assert_both([&a, &b], EDGES, &["other|null"]);
    let past = site.json(&format!("get node a:1 --tree --at {before}"));
    assert_eq!(columns(&past, &["depth", "record.properties.name"]), ["0|root", "1|y", "2|x"]);
    site.morhub(&format!("undo --system b --since {before} --yes")).exits(0);
    assert_both([&a, &b], EDGES, &tree);
    site.morhub("erase node a:1 --yes").exits(0);
    assert_eq!(site.json("get node a:2")[0]["erased"], true);
}

const EDGES: &str = "select n.name, p.name from nodes n left join nodes p on p.id = n.parent order by 1";

fn grove(engine: Engine, rows: &str) -> (Site, [App; 2]) {
    let table = "create table nodes (id {id}, name varchar(9), parent bigint)";
    let map = "node = { table = 'nodes', brake = false, fields = { name = 'name', parent = 'parent' } }";
    let (site, apps) = Site::new(engine, TYPES, [(table, map); 2]);
    apps[0].execute(&format!("insert into nodes (name, parent) values {rows}"));
    site.sync();
    (site, apps)
}

fn put_under(app: &App, child: &str, parent: &str) {
    app.execute(&format!(
        "update nodes set parent = (select id from nodes where name = '{parent}') where name = '{child}'"
    ));
}

const FAMILY: &str = "('old', null), ('new', null), ('kid', 1), ('grand', 3)";

#[test]
fn what_was_moved_out_does_not_go_with_its_former_owner() {
    let (site, [a, b]) = grove(Engine::Sqlite, FAMILY);
    site.morhub("pause b").exits(0);
    put_under(&b, "kid", "new");
    a.execute("delete from nodes where name = 'old'");
    site.sync();
    site.morhub("resume b").exits(0);
    site.sync();
    assert_both([&a, &b], EDGES, &["grand|kid", "kid|new", "new|null"]);
}

#[test]
fn an_undo_keeps_a_new_owner_that_others_have_put_something_under() {
    let (site, [a, b]) = grove(Engine::Sqlite, FAMILY);
    let since = Timestamp::now();
    b.execute("insert into nodes (name) values ('folder')");
    site.sync();
    put_under(&a, "kid", "folder");
    site.morhub(&format!("undo --system b --since {since} --yes")).exits(0);
    assert_eq!([a.count("nodes"), b.count("nodes")], [5, 5]);
}

#[test]
fn a_tree_can_be_turned_over_and_a_cycle_at_its_root_is_put_back() {
    let (site, [a, b]) = grove(Engine::Sqlite, FAMILY);
    put_under(&a, "grand", "nothing");
    put_under(&a, "kid", "grand");
    put_under(&a, "old", "kid");
    site.sync();
    let turned = ["grand|null", "kid|grand", "new|null", "old|kid"];
    assert_both([&a, &b], EDGES, &turned);
    put_under(&a, "new", "new");
    site.sync_with_problems(&["rule|a|2"]);
    assert_both([&a, &b], EDGES, &turned);
}
