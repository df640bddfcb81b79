//! Changing the configuration of a hub that already has records.

use crate::harness::shop::{self, CUSTOMERS, MAPS, ORDERS, TABLES, TYPES, assert_both, assert_healthy};
use crate::harness::{Engine, Site, on_every_engine};

on_every_engine!(
    a_type_that_is_unmapped_and_mapped_again_catches_up,
    a_system_that_is_left_out_and_put_back_catches_up,
    a_property_may_change_its_type,
    another_key_is_refused,
    a_match_key_added_later_links_new_rows,
    a_hub_running_on_an_older_configuration_is_not_taken_for_in_step,
);

fn a_type_that_is_unmapped_and_mapped_again_catches_up(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("insert into orders (customer_id, order_no) values (1, 'x'), (1, 'y')");
    site.sync();
    let config = site.config();
    site.reconfigure("\norder.", "\n#order.");
    site.sync();
    a.execute("delete from orders where order_no = 'x'");
    b.execute("insert into orders (customer_id, order_no) values (70, 'z')");
    site.sync();
    assert_eq!(a.rows(ORDERS), ["y|Birch"]);
    site.configure(&config);
    site.sync();
    assert_both([&a, &b], ORDERS, &["y|Birch", "z|Birch"]);
    assert_healthy(&site, [&a, &b]);
}

fn a_system_that_is_left_out_and_put_back_catches_up(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    let config = site.config();
    site.configure(config.split_once("[systems.b]").unwrap().0);
    a.execute("update customers set phone = '222'");
    b.execute("update customers set city = 'Bergen'");
    site.sync();
    site.configure(&config);
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|222|Bergen"]);
    assert_healthy(&site, [&a, &b]);
}

fn a_property_may_change_its_type(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("update customers set phone = '222'");
    site.sync();
    site.reconfigure("phone = \"phone\"\n", "phone = 'integer'\n");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|222|Oslo"]);
    assert_eq!(site.json("get customer a:1")[0]["properties"]["phone"], 222);
    assert_healthy(&site, [&a, &b]);
}

fn another_key_is_refused(engine: Engine) {
    let (site, [a, b]) = shop::with_birch(engine);
    a.execute("insert into orders (customer_id, order_no) values (1, 'x')");
    site.sync();
    b.execute("create unique index one_number on orders (order_no)");
    let (config, before) = (site.config(), (a.dump(), b.dump()));
    site.configure(&format!("{config}order.key = ['order_no']"));
    site.morhub("sync").fails(1, &["other IDs", "map it as before"]);
    assert_eq!((a.dump(), b.dump()), before);
    site.configure(&config);
    assert_healthy(&site, [&a, &b]);
}

fn a_match_key_added_later_links_new_rows(engine: Engine) {
    let (site, [a]) = Site::new(engine, &TYPES.replace("match =", "#match ="), [(TABLES, MAPS)]);
    a.execute("insert into customers (name, email) values ('Birch', 'birch@x.no')");
    site.sync();
    site.reconfigure("#match", "match");
    let b = site.add(engine, "b", TABLES, MAPS);
    b.execute("insert into customers (email, city) values ('birch@x.no', 'Oslo')");
    site.sync();
    assert_both([&a, &b], CUSTOMERS, &["Birch|null|Oslo"]);
    assert_healthy(&site, [&a, &b]);
}

fn a_hub_running_on_an_older_configuration_is_not_taken_for_in_step(engine: Engine) {
    let (site, _apps) = shop::with_birch(engine);
    let hub = site.run();
    site.configure(&format!("# A comment changes nothing.\n{}", site.config()));
    site.sync();
    let c = site.add(engine, "c", TABLES, MAPS);
    site.morhub("sync").fails(1, &["another configuration", "restart"]);
    hub.terminate().exits(0);
    site.sync();
    assert_eq!(c.rows(CUSTOMERS), ["Birch|111|Oslo"]);
}
