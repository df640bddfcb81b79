//! The shortest stories that break a promise when one rule is taken out.

use super::app::{PICKY, ROUNDING, UNIQUE, table_of};
use super::hub::{Hub, Setup};
use super::play;
use crate::simulation::cluster::{MASTER, Message};

/// The two systems of most stories.
const HERE: usize = ROUNDING;
const THERE: usize = UNIQUE;

/// Plays a story on a quiet, empty hub, once for each batch size.
fn check_skewed(app_skews: [i64; 3], story: impl Fn(&mut Hub)) {
    for batch in [50, 1] {
        let played = play(&Setup { batch, app_skews, ..Setup::default() }, |hub| {
            hub.settle();
            story(hub);
        });
        played.unwrap_or_else(|failure| panic!("{failure}"));
    }
}

fn check(story: impl Fn(&mut Hub)) {
    check_skewed([0; 3], story);
}

/// With a clock here that is behind by more than it takes the hub to settle.
fn check_slow(story: impl Fn(&mut Hub)) {
    check_skewed([0, -600_000, 0], story);
}

impl Hub {
    fn must(&mut self, system: usize, sql: &str) {
        self.wait(10);
        assert!(self.run(system, sql), "{sql}");
    }

    fn add(&mut self, system: usize, name: &str) {
        self.must(system, &format!("INSERT INTO {} (name) VALUES ('{name}')", table_of(name)));
    }

    fn set(&mut self, system: usize, name: &str, change: &str) {
        self.must(system, &format!("UPDATE {} SET {change} WHERE name = '{name}'", table_of(name)));
    }

    fn remove(&mut self, system: usize, name: &str) {
        self.must(system, &format!("DELETE FROM {} WHERE name = '{name}'", table_of(name)));
    }

    /// Gives every system these rows.
    fn share(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.add(THERE, name));
        self.settle();
    }

    fn capture(&mut self, system: usize) {
        while self.step(system, &[]) {}
    }

    fn sync(&mut self, system: usize) {
        self.exchange(&[system, MASTER], 100);
    }

    /// Brings the edits there to the master, and holds back the feed that would bring them here.
    fn news(&mut self) -> Vec<Message> {
        self.sync(THERE);
        let feed = self.take(HERE);
        assert!(!feed.is_empty());
        feed
    }

    /// Delivers a feed once the edits here are captured, and before the master has heard of them.
    fn give(&mut self, feed: &[Message]) {
        self.capture(HERE);
        self.step(HERE, feed);
    }
}

#[test]
fn a_lost_feed_is_asked_for_again() {
    check(|hub| {
        hub.share(&["o"]);
        hub.set(THERE, "o", "a = 13");
        hub.news();
    });
}

#[test]
fn a_repeated_feed_is_not_applied_again() {
    check(|hub| {
        hub.share(&["o"]);
        hub.set(THERE, "o", "a = 13");
        let old = hub.news();
        hub.give(&old);
        hub.set(THERE, "o", "a = 23");
        hub.settle();
        hub.give(&old);
    });
}

#[test]
fn change_batches_are_taken_once_and_in_order() {
    check(|hub| {
        hub.share(&["o"]);
        for change in ["a = 13", "a = 23"] {
            hub.set(HERE, "o", change);
            hub.capture(HERE);
        }
        let sent = hub.take(MASTER);
        hub.step(MASTER, &Vec::from_iter(sent.iter().rev().chain(&sent).cloned()));
    });
}

#[test]
fn an_edit_on_its_way_holds_its_field() {
    check(|hub| {
        hub.share(&["o"]);
        hub.set(THERE, "o", "a = 13");
        let feed = hub.news();
        hub.set(HERE, "o", "a = 23");
        hub.give(&feed);
    });
}

#[test]
fn an_edit_on_its_way_holds_a_delete() {
    check(|hub| {
        hub.share(&["o"]);
        hub.remove(THERE, "o");
        let feed = hub.news();
        hub.set(HERE, "o", "a = 23");
        hub.give(&feed);
    });
}

#[test]
fn a_rounded_value_does_not_echo() {
    check(|hub| {
        hub.share(&["p"]);
        hub.set(THERE, "p", "b = 13");
    });
}

#[test]
fn a_future_time_is_cut_and_then_lifted() {
    check_skewed([0, 60_000, 4000], |hub| {
        hub.share(&["o"]);
        hub.set(THERE, "o", "a = 13");
        let feed = hub.news();
        hub.give(&feed);
        hub.set(HERE, "o", "a = 23");
    });
}

#[test]
fn a_delete_is_lifted_past_its_row() {
    check_slow(|hub| {
        hub.share(&["o"]);
        hub.remove(HERE, "o");
    });
}

#[test]
fn a_new_row_is_lifted_past_the_last_delete() {
    check_slow(|hub| {
        hub.share(&["o"]);
        hub.remove(THERE, "o");
        hub.settle();
        hub.add(HERE, "o");
    });
}

#[test]
fn a_new_time_for_the_same_value_reaches_every_system() {
    check_slow(|hub| {
        hub.share(&["o"]);
        for changes in [&["a = 13"][..], &["a = 23", "a = 13"]] {
            changes.iter().for_each(|change| hub.set(THERE, "o", change));
            hub.settle();
        }
        hub.set(HERE, "o", "a = 33");
    });
}

#[test]
fn an_old_link_does_not_claim_a_new_row_with_its_id() {
    check(|hub| {
        hub.share(&["o"]);
        hub.set(THERE, "o", "a = 13");
        let feed = hub.news();
        hub.remove(HERE, "o");
        hub.add(HERE, "o2");
        hub.give(&feed);
    });
}

#[test]
fn a_delete_ends_a_row_whose_id_is_in_use_again() {
    check(|hub| {
        hub.share(&["o"]);
        hub.remove(HERE, "o");
        hub.add(HERE, "o2");
    });
}

#[test]
fn an_insert_may_get_the_id_of_a_row_just_deleted() {
    check(|hub| {
        hub.share(&["o"]);
        hub.add(THERE, "o2");
        let feed = hub.news();
        hub.remove(HERE, "o");
        hub.step(HERE, &feed);
    });
}

#[test]
fn the_hubs_own_delete_closes_the_link() {
    check(|hub| {
        hub.share(&["o"]);
        hub.remove(THERE, "o");
        hub.settle();
        hub.add(HERE, "o2");
    });
}

#[test]
fn a_row_does_not_come_back_while_its_delete_is_on_the_way() {
    check(|hub| {
        hub.add(THERE, "o");
        let feed = hub.news();
        hub.give(&feed);
        // The master hears the next pull but not of the new row, so its answer has no link.
        hub.net.retain(|message| !message.body.starts_with(r#"{"parcel""#));
        hub.set(THERE, "o", "a = 13");
        let feed = hub.news();
        hub.remove(HERE, "o");
        hub.give(&feed);
    });
}

#[test]
fn an_uncaptured_twin_stops_an_insert() {
    check(|hub| {
        hub.add(THERE, "o");
        let feed = hub.news();
        hub.add(HERE, "o");
        hub.step(HERE, &feed);
    });
}

#[test]
fn an_unanswered_twin_stops_an_insert() {
    check(|hub| {
        hub.add(THERE, "o");
        let feed = hub.news();
        hub.add(HERE, "o");
        hub.give(&feed);
    });
}

#[test]
fn a_row_put_back_under_another_id_keeps_its_record() {
    check(|hub| {
        hub.share(&["o2", "o"]);
        hub.remove(HERE, "o2");
        hub.sync(HERE);
        hub.remove(HERE, "o");
        hub.add(HERE, "o");
    });
}

#[test]
fn a_parent_is_captured_before_a_reference_to_it() {
    check(|hub| {
        hub.share(&["p", "o"]);
        hub.remove(HERE, "o");
        hub.add(HERE, "o2");
        hub.set(HERE, "p", "org = 1");
    });
}

#[test]
fn a_reference_is_not_written_to_a_stranger_with_the_parents_id() {
    check(|hub| {
        hub.share(&["o", "p"]);
        hub.set(THERE, "p", "org = 1");
        let feed = hub.news();
        hub.remove(HERE, "o");
        hub.add(HERE, "o2");
        hub.step(HERE, &feed);
    });
}

#[test]
fn a_missing_parent_holds_back_only_the_reference() {
    check(|hub| {
        hub.share(&["o"]);
        hub.remove(HERE, "o");
        hub.must(THERE, "INSERT INTO person (name, org) VALUES ('p', 1)");
    });
}

#[test]
fn a_default_makes_no_claim_and_gives_way_to_null() {
    check(|hub| {
        hub.share(&["p", "p2"]);
        hub.set(PICKY, "p", "b = NULL");
        hub.set(THERE, "p2", "b = 13");
        hub.set(THERE, "p2", "b = NULL");
    });
}

#[test]
fn a_reference_is_no_edit_while_it_means_the_same_row() {
    check(|hub| {
        hub.add(HERE, "o");
        hub.must(HERE, "INSERT INTO person (name, org) VALUES ('p', 1)");
        hub.capture(HERE);
        hub.set(HERE, "o", "id = 7");
        hub.capture(HERE);
        hub.settle();
        // The parent's record becomes known before the reference is answered.
        hub.add(HERE, "o2");
        hub.capture(HERE);
        hub.turn(MASTER);
        hub.set(HERE, "p", "org = 8");
        hub.capture(HERE);
        hub.turn(HERE);
        hub.must(HERE, "REPLACE INTO person (id, name, org) VALUES (1, 'p', 8)");
    });
}

#[test]
fn a_row_that_was_edited_and_then_replaced_is_not_deleted() {
    check(|hub| {
        hub.share(&["o"]);
        hub.set(UNIQUE, "o", "a = 13");
        hub.must(UNIQUE, "REPLACE INTO org (name, a) VALUES ('o', 23)");
    });
}

#[test]
fn a_reference_does_not_overtake_the_first_scan_of_its_parent() {
    let before = ["o", "o2"].map(|name| (HERE, format!("INSERT INTO org (name) VALUES ('{name}')"))).into();
    let played = play(&Setup { batch: 1, before, ..Setup::default() }, |hub| {
        hub.must(HERE, "INSERT INTO person (name, a, org) VALUES ('p', 13, 2)");
        hub.exchange(&[HERE, MASTER], 2);
        hub.set(HERE, "p", "a = 23");
        hub.set(HERE, "o2", "id = 7");
    });
    played.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn a_reference_that_loses_while_it_waits_for_its_row_stays_in_the_history() {
    check(|hub| {
        hub.must(HERE, "INSERT INTO person (id, name, boss) VALUES (1, 'p', 1)");
        hub.add(THERE, "p2");
        hub.must(THERE, "INSERT INTO person (name, boss) VALUES ('p', 1)");
        hub.sync(THERE);
    });
}

#[test]
fn a_parent_in_the_same_table_is_captured_with_its_child() {
    check(|hub| {
        hub.must(HERE, "INSERT INTO person (id, name, a, boss) VALUES (2, 'p2', 0, NULL), (1, 'p', 13, 2)");
        hub.step(HERE, &[]);
        hub.set(HERE, "p", "a = 23");
        hub.set(HERE, "p2", "id = 7");
    });
}

#[test]
fn a_row_made_again_after_a_lost_delete_gets_no_twin() {
    check(|hub| {
        hub.back_up(MASTER);
        hub.share(&["p"]);
        hub.remove(HERE, "p");
        hub.capture(HERE);
        hub.net.clear();
        hub.restore(MASTER);
        hub.set(THERE, "p", "a = 5");
        hub.add(HERE, "p");
        hub.wait(20_000);
        hub.sync(HERE);
    });
}
