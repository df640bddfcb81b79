//! Mass deletes and blankings are held before any of them spreads.

use crate::harness::people::{self, POLL, crowd};
use crate::harness::{App, Engine, Site, on_every_engine, on_rest, shop, wait_until};

on_every_engine!(
    a_mass_loss_by_trigger_is_held_whole,
    a_mass_loss_by_poll_is_held_whole,
    discard_puts_rows_back_under_their_children,
    a_cascade_is_held_with_its_cause,
    the_hold_clears_when_the_rows_return,
    small_losses_add_up,
    a_loss_that_a_write_meets_first_is_held_with_the_rest,
    discard_puts_back_rows_that_create_would_not_make,
);

on_rest!(a_mass_loss_by_poll_is_held_whole, the_hold_clears_when_the_rows_return, small_losses_add_up);

const HELD: &str = "brake|a|null";
const WHOLE: &str = "select count(*) from people where active = 1 and city <> ''";

fn crowded(engine: Engine, keys: &str, count: usize) -> (Site, [App; 2]) {
    let (site, [a, b]) = people::empty(engine, [keys, ""]);
    a.execute(&crowd(1..=count));
    site.sync();
    (site, [a, b])
}

/// Each loss is of more rows than one batch.
fn mass_losses(engine: Engine, capture: &str) {
    let (site, [a, b]) = crowded(engine, &format!("on_delete.set.active = 0\n{capture}"), 1100);
    let losses = ["update people set city = null", "update people set active = 0", "delete from people"];
    for (round, loss) in losses.into_iter().enumerate() {
        let hub = site.run();
        a.execute(&format!("{loss} where id > 50; update people set phone = '{round}' where id = 1"));
        wait_until("the brake holds", || !site.problems().is_empty());
        hub.kill();
        b.execute(&format!("update people set phone = '{round}' where name in ('P2', 'P99')"));
        assert!(site.sync_with_problems(&[HELD]).contains("1050 of the 1100 rows"), "{loss}");
        assert_eq!(b.rows(WHOLE), ["1100"], "{loss}");
        site.morhub("problems discard --all").exits(0);
        shop::assert_both([&a, &b], WHOLE, &["1100"]);
        let edited = format!("select name from people where phone = '{round}' order by name");
        shop::assert_both([&a, &b], &edited, &["P1", "P2", "P99"]);
        assert_eq!(a.rows("select count(*) from people where name = concat('P', id)"), ["1100"]);
    }
    for (loss, left) in [(losses[0], "1100"), (losses[2], "50")] {
        a.execute(&format!("{loss} where id > 50"));
        site.sync_with_problems(&[HELD]);
        site.morhub("problems approve --all").exits(0);
        assert_eq!([b.rows(WHOLE), b.rows("select count(*) from people")], [["50"], [left]]);
    }
}

fn a_mass_loss_by_trigger_is_held_whole(engine: Engine) {
    mass_losses(engine, "");
}

fn a_mass_loss_by_poll_is_held_whole(engine: Engine) {
    mass_losses(engine, POLL);
}

/// Customers with the IDs 1 to `count`, of whom the last has an order.
fn customers(count: usize) -> String {
    let rows = Vec::from_iter((1..=count).map(|id| format!("({id}, 'C{id}', '{id}@x.no')"))).join(", ");
    format!(
        "insert into customers (id, name, email) values {rows};
         insert into orders (customer_id, order_no) values ({count}, 'last'), (1, 'first')"
    )
}

fn discard_puts_rows_back_under_their_children(engine: Engine) {
    let loose = shop::TABLES
        .replace("foreign key (customer_id) references customers (id) on update cascade", "x integer");
    let (site, [a, b]) = Site::new(engine, shop::TYPES, [(&loose, shop::MAPS), (shop::TABLES, shop::MAPS)]);
    a.execute(&customers(20));
    site.sync();
    let before = (a.rows("select id, name from customers order by id"), b.dump());
    a.execute("delete from customers");
    site.sync_with_problems(&[HELD]);
    site.morhub("problems discard --all").exits(0);
    assert_eq!((a.rows("select id, name from customers order by id"), b.dump()), before);
    shop::assert_both([&a, &b], shop::ORDERS, &["first|C1", "last|C20"]);
}

/// A scan of the few children ends long before that of their many parents.
fn a_cascade_is_held_with_its_cause(engine: Engine) {
    let polled = format!("{}\ncustomer.capture = 'poll'\norder.capture = 'poll'", shop::MAPS);
    let (site, [a, b]) =
        Site::new(engine, shop::TYPES, [(shop::TABLES, &polled), (shop::TABLES, shop::MAPS)]);
    a.execute(&customers(1400));
    site.sync();
    a.execute("delete from orders where order_no = 'last'; delete from customers where id > 1050");
    site.sync_with_problems(&[HELD]);
    assert_eq!(b.count("orders"), 2);
    site.morhub("problems discard --all").exits(0);
    shop::assert_both([&a, &b], shop::ORDERS, &["first|C1", "last|C1400"]);
}

fn the_hold_clears_when_the_rows_return(engine: Engine) {
    for capture in ["", POLL] {
        let (site, [a, b]) = crowded(engine, capture, 30);
        b.execute("update people set kind = 'mine'");
        a.execute("delete from people");
        site.sync_with_problems(&[HELD]);
        b.execute("update people set city = 'Bern' where name = 'P5'");
        site.sync_with_problems(&[HELD]);
        a.execute(&crowd(1..=28));
        site.sync();
        assert_eq!(b.rows("select kind, count(*) from people group by kind"), ["mine|28"]);
        shop::assert_both([&a, &b], "select name from people where city = 'Bern'", &["P5"]);
        a.execute("update people set name = ''");
        site.sync_with_problems(&[HELD]);
        a.execute("update people set name = email");
        site.sync();
        assert_eq!(b.rows("select count(*) from people where name = email"), ["28"]);
    }
}

fn a_loss_that_a_write_meets_first_is_held_with_the_rest(engine: Engine) {
    for loss in ["delete from people", "update people set city = null"] {
        let (site, [a, b]) = crowded(engine, "capture = 'poll'\nevery = '1h'", 30);
        let _hub = site.run();
        site.sync();
        a.execute(loss);
        b.execute("update people set phone = '7' where name = 'P5'");
        wait_until("the brake holds", || !site.problems().is_empty());
        assert!(site.sync_with_problems(&[HELD]).contains("30 of the 30 rows"), "{loss}");
        assert_eq!(b.rows(WHOLE), ["30"]);
    }
}

fn discard_puts_back_rows_that_create_would_not_make(engine: Engine) {
    let (site, [a, _b]) = crowded(engine, "create = false", 30);
    a.execute("delete from people");
    site.sync_with_problems(&[HELD]);
    site.morhub("problems discard --all").exits(0);
    assert_eq!(a.rows(WHOLE), ["30"]);
}

fn small_losses_add_up(engine: Engine) {
    let (site, [a, b]) = crowded(engine, "brake = { rows = 3, share = 0.1 }", 20);
    a.execute("delete from people where id <= 3");
    site.sync();
    a.execute("delete from people where id = 4");
    site.sync_with_problems(&[HELD]);
    assert_eq!(b.count("people"), 17);
    site.reconfigure("{ rows = 3, share = 0.1 }", "false");
    site.sync();
    assert_eq!(b.count("people"), 16);
}
