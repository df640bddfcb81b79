//! The shortest stories that break a promise when one rule is taken out.

use super::application::Application;
use super::application::Statement::{self, Blank, Delete, Update};
use super::database::Session;
use super::operator::{self, RowName};
use super::row::Place;
use super::schema::Column::{self, City, Email, Note, Stock, Street};
use super::schema::{Schema, Table};
use super::site::{Interruptions, Site};
use super::{Hub, start};
use crate::simulation::cluster::MASTER;
use crate::simulation::trace::Trace;
use fastrand::Rng;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// It deletes softly.
const CRM: usize = 0;
const SHOP: usize = 1;
const BOOKS: usize = 2;

/// Enough to pass the brake's limits. Each has the same key in every system.
const CUSTOMERS: RangeInclusive<i64> = 1..=12;

/// With one of these seeds the first question is approved, and with the other it is discarded.
const SEEDS: [u64; 2] = [0, 1];

/// With this one the first two are discarded.
const DISCARDING_TWICE: u64 = 1;

struct Story {
    hub: Hub,
    random: Rng,
}

/// Plays a story on a hub at rest, whose customers have all their values, and judges it. The seed decides the answers.
fn play(seed: u64, tell: impl FnOnce(&mut Story)) {
    let trace = Trace::default();
    let played = trace.play(|| {
        let schema = Schema::for_stories();
        let mut site = Site::new(schema, &trace);
        for key in CUSTOMERS {
            site.transact(BOOKS, Table::Customer, |application| {
                application.insert_new(1).unwrap();
                for column in [Note, Street, City] {
                    application.change_at(key, Update, column).unwrap();
                }
            });
        }
        let mut story = Story { hub: start(site, &schema, seed, 50, &trace), random: Rng::with_seed(seed) };
        story.settle();
        tell(&mut story);
        story.settle();
    });
    played.unwrap_or_else(|failure| panic!("{failure}"));
}

fn check(tell: impl Fn(&mut Story)) {
    for seed in SEEDS {
        play(seed, &tell);
    }
}

/// Plays a story once for each call of the shop's adapter before which its application could interrupt.
fn check_interrupted(tell: impl Fn(&mut Story), interrupt: fn(&mut Site)) {
    check_interrupted_in(tell, interrupt, |story| story.sync(SHOP));
}

/// The same for each call that any adapter makes in `scene`.
fn check_interrupted_in(tell: impl Fn(&mut Story), interrupt: fn(&mut Site), scene: fn(&mut Story)) {
    let mut has_more_calls = true;
    let mut calls = 0;
    while has_more_calls {
        for seed in SEEDS {
            play(seed, |story| {
                tell(story);
                story.hub.systems.lock().interruptions = Interruptions::Planned { calls, interrupt };
                scene(story);
                has_more_calls = matches!(story.hub.systems.lock().interruptions, Interruptions::None);
            });
        }
        calls += 1;
    }
    assert!(calls > 10, "the adapter had nothing to do");
}

impl Story {
    /// One transaction on these customers.
    fn change(&mut self, system: usize, keys: RangeInclusive<i64>, statement: Statement, column: Column) {
        self.hub.systems.lock().transact(system, Table::Customer, |application| {
            for key in keys {
                application.change_at(key, statement, column).unwrap();
            }
        });
    }

    fn set(&mut self, system: usize, key: i64, column: Column) {
        self.change(system, key..=key, Update, column);
    }

    fn delete(&mut self, system: usize, keys: RangeInclusive<i64>) {
        self.change(system, keys, Delete, Note);
    }

    /// An order of the first customer, which the master hears of.
    fn order_in(&mut self, system: usize) {
        self.hub.systems.lock().transact(system, Table::Order, |application| {
            application.insert_at(1).unwrap();
            application.refer(1, 1).unwrap();
        });
        self.sync(system);
    }

    fn sync(&mut self, system: usize) {
        self.hub.exchange(&[system, MASTER], 20);
    }

    fn answer(&mut self) {
        assert!(operator::answer(&mut self.hub, &mut self.random), "nothing is asked");
    }

    /// The operator leaves most of these questions open, so this asks many times.
    fn approve_cascade(&mut self) {
        assert!((0..100).any(|_| operator::answer(&mut self.hub, &mut self.random)), "nothing is asked");
    }

    fn merge(&mut self, whole: i64, part: i64) {
        let row = |key| RowName { system: BOOKS, place: Place { table: Table::Customer, key } };
        operator::merge(&mut self.hub, row(whole), row(part));
    }

    fn undo(&mut self, system: usize) {
        operator::undo(&mut self.hub, system, &mut self.random);
    }

    fn settle(&mut self) {
        operator::settle(&mut self.hub, &mut self.random);
    }
}

fn fill_first_key(site: &mut Site) {
    site.transact(SHOP, Table::Customer, |shop| shop.insert_at(1)).unwrap();
}

fn replace_first_customer(site: &mut Site) {
    if site.transact(SHOP, Table::Customer, |shop| shop.change_at(1, Delete, Note)).is_ok() {
        fill_first_key(site);
    }
}

#[test]
fn a_stranger_who_takes_a_key_at_any_moment_gets_none_of_the_old_rows_values() {
    let edit = |story: &mut Story| {
        story.set(BOOKS, 1, Note);
        story.sync(BOOKS);
    };
    check_interrupted(edit, replace_first_customer);
}

#[test]
fn an_order_that_is_placed_at_any_moment_does_not_go_with_its_customer() {
    let order = |site: &mut Site| {
        let _refused = site.transact(SHOP, Table::Order, |shop| {
            shop.insert_at(1)?;
            shop.refer(1, 1)
        });
    };
    let delete = |story: &mut Story| {
        story.delete(BOOKS, 1..=1);
        story.sync(BOOKS);
    };
    check_interrupted(delete, order);
}

#[test]
fn an_edit_from_before_a_soft_delete_keeps_its_time_when_the_row_comes_back() {
    check(|story| {
        story.set(CRM, 1, Note);
        story.set(CRM, 1, Stock);
        story.delete(CRM, 1..=1);
        story.sync(CRM);
        story.set(SHOP, 1, Note);
    });
}

#[test]
fn a_held_soft_delete_does_not_beat_a_later_edit() {
    check(|story| {
        story.delete(CRM, CUSTOMERS);
        story.set(SHOP, 1, Note);
    });
}

#[test]
fn a_held_blanking_ends_although_its_row_is_soft_deleted() {
    check(|story| {
        story.change(CRM, CUSTOMERS, Blank, Note);
        story.sync(CRM);
        story.delete(CRM, 1..=1);
    });
}

#[test]
fn a_group_stays_whole_while_the_brake_holds_part_of_it() {
    check(|story| {
        story.change(SHOP, CUSTOMERS, Blank, City);
        story.set(BOOKS, 1, Street);
        story.set(BOOKS, 2, City);
        story.sync(BOOKS);
        story.set(SHOP, 2, Street);
    });
}

#[test]
fn a_discard_covers_a_deleted_row_whose_key_has_been_used_again() {
    check(|story| {
        story.delete(SHOP, CUSTOMERS);
        story.sync(SHOP);
        story.answer();
        story.hub.systems.lock().transact(SHOP, Table::Customer, |shop| shop.insert_at(1)).unwrap();
    });
}

#[test]
fn an_edit_of_a_held_field_is_a_new_edit() {
    check(|story| {
        story.change(SHOP, CUSTOMERS, Update, Email);
        story.sync(SHOP);
        story.answer();
        story.set(BOOKS, 1, Email);
        story.set(SHOP, 1, Email);
    });
}

#[test]
fn an_undo_after_a_merge_brings_back_the_parts_earlier_value() {
    check(|story| {
        story.set(BOOKS, 2, Note);
        story.set(SHOP, 2, Note);
        story.sync(BOOKS);
        story.sync(SHOP);
        story.merge(1, 2);
        story.undo(SHOP);
    });
}

#[test]
fn a_withdrawn_value_leaves_its_row_although_the_record_is_merged_first() {
    check(|story| {
        for key in [13, 14] {
            story.hub.systems.lock().transact(BOOKS, Table::Customer, |books| books.insert_at(key)).unwrap();
        }
        story.settle();
        story.set(BOOKS, 14, Note);
        story.undo(BOOKS);
        story.merge(13, 14);
    });
}

#[test]
fn a_discard_covers_a_row_that_was_late_when_the_others_were_counted() {
    let blank = |story: &mut Story| story.change(SHOP, CUSTOMERS, Blank, Note);
    let edit = |site: &mut Site| {
        let _locked = site.transact(SHOP, Table::Customer, |shop| shop.change_at(1, Update, Stock));
        let _locked = site.begin(SHOP, Table::Customer, |shop| shop.change_at(1, Update, Stock));
    };
    check_interrupted(blank, edit);
}

#[test]
fn a_reference_that_follows_a_merged_row_to_another_key_is_no_edit() {
    check(|story| {
        story.hub.systems.lock().transact(SHOP, Table::Order, |shop| shop.insert_at(1)).unwrap();
        story.settle();
        story.hub.systems.lock().transact(SHOP, Table::Order, |shop| shop.refer(1, 2)).unwrap();
        story.merge(1, 2);
        story.settle();
        story
            .hub
            .systems
            .lock()
            .transact(BOOKS, Table::Order, |books| books.change_at(1, Delete, Note))
            .unwrap();
        story.change(SHOP, 2..=2, Statement::Rekey, Note);
    });
}

#[test]
fn the_seeds_give_both_answers() {
    assert_eq!(SEEDS.map(|seed| Rng::with_seed(seed).bool()), [true, false]);
    let mut random = Rng::with_seed(DISCARDING_TWICE);
    assert_eq!([random.bool(), random.bool()], [false, false]);
}

#[test]
fn a_row_that_comes_back_is_edited_and_goes_again_between_two_looks_stays_deleted() {
    check(|story| {
        story.delete(CRM, 1..=1);
        story.settle();
        story.hub.systems.lock().transact(CRM, Table::Customer, |crm| crm.run(Statement::Undelete, None));
        story.set(CRM, 1, Note);
        story.delete(CRM, 1..=1);
        story.settle();
        let site = story.hub.systems.lock();
        assert!(site.databases[SHOP].committed_rows().all(|row| row.place.key != 1));
    });
}

#[test]
fn a_stranger_who_takes_a_key_at_any_moment_gets_none_of_the_old_rows_orders() {
    check_interrupted(|story| story.order_in(BOOKS), replace_first_customer);
}

#[test]
fn a_reference_is_not_pointed_at_a_stranger_under_the_key_of_a_held_delete() {
    let order = |story: &mut Story| {
        story.delete(SHOP, CUSTOMERS);
        story.sync(SHOP);
        story.order_in(BOOKS);
    };
    check_interrupted(order, fill_first_key);
}

#[test]
fn an_undo_takes_back_the_edits_that_wait_in_a_soft_deleted_row() {
    check(|story| {
        story.set(CRM, 1, Note);
        story.set(CRM, 1, Stock);
        story.delete(CRM, 1..=1);
        story.undo(CRM);
    });
}

#[test]
fn an_order_that_is_moved_to_a_stranger_at_any_moment_does_not_go_to_the_old_row() {
    let edit = |story: &mut Story| {
        story.hub.systems.lock().transact(SHOP, Table::Order, |shop| shop.insert_at(1)).unwrap();
        story.settle();
        story
            .hub
            .systems
            .lock()
            .transact(SHOP, Table::Order, |shop| shop.change_at(1, Update, Note))
            .unwrap();
    };
    check_interrupted(edit, |site| {
        replace_first_customer(site);
        let _locked = site.transact(SHOP, Table::Order, |shop| shop.refer(1, 1));
    });
}

#[test]
fn discarding_a_cascade_lets_no_child_go_whose_last_move_was_not_seen() {
    check(|story| {
        story.hub.systems.lock().transact(SHOP, Table::Customer, |shop| shop.insert_at(13)).unwrap();
        for key in CUSTOMERS {
            let order = |shop: &mut Application| {
                shop.insert_at(key).unwrap();
                shop.refer(key, if key == 1 { 13 } else { key }).unwrap();
            };
            story.hub.systems.lock().transact(SHOP, Table::Order, order);
        }
        story.settle();
        story.hub.systems.lock().transact(SHOP, Table::Order, |shop| shop.refer(1, 1)).unwrap();
        story.delete(SHOP, CUSTOMERS);
        // The adapter hears the answer about the customers before that about the orders.
        story.random = Rng::with_seed(DISCARDING_TWICE);
    });
}

#[test]
fn a_row_that_passes_through_a_key_at_any_moment_is_not_taken_for_the_one_that_is_put_back_there() {
    let discard = |story: &mut Story| {
        story.delete(SHOP, CUSTOMERS);
        story.sync(SHOP);
        story.answer();
    };
    check_interrupted(discard, |site| {
        let _taken = site.transact(SHOP, Table::Customer, |shop| {
            shop.insert_at(1)?;
            shop.change_at(1, Statement::Rekey, Note)
        });
    });
}

#[test]
fn a_discarded_member_of_a_group_is_put_back_although_another_is_edited_at_any_moment() {
    let discard = |story: &mut Story| {
        story.change(SHOP, CUSTOMERS, Blank, City);
        story.sync(SHOP);
        story.answer();
    };
    check_interrupted(discard, |site| {
        let _locked = site.transact(SHOP, Table::Customer, |shop| shop.change_at(1, Update, Street));
    });
}

/// Waits for the end of morhub's transaction. The customer's orders go with it, which the brake holds.
fn replace_new_customer(site: &mut Site) {
    if site.databases[SHOP].is_open(Session::Morhub) {
        site.interruptions = Interruptions::Planned { calls: 0, interrupt: replace_new_customer };
        return;
    }
    site.transact(SHOP, Table::Customer, |shop| shop.change_at(13, Delete, Note)).unwrap();
    site.transact(SHOP, Table::Customer, |shop| shop.insert_at(13)).unwrap();
}

#[test]
fn an_order_of_a_customer_that_morhub_never_saw_does_not_go_to_a_stranger_under_that_key() {
    let edit = |story: &mut Story| {
        for key in CUSTOMERS {
            story.hub.systems.lock().transact(SHOP, Table::Order, |shop| shop.insert_at(key)).unwrap();
        }
        story.settle();
        story
            .hub
            .systems
            .lock()
            .transact(BOOKS, Table::Order, |books| books.change_at(1, Update, Note))
            .unwrap();
        story.sync(BOOKS);
    };
    check_interrupted(edit, |site| {
        site.transact(SHOP, Table::Customer, |shop| shop.insert_at(13)).unwrap();
        for key in CUSTOMERS {
            let _locked = site.transact(SHOP, Table::Order, |shop| shop.refer(key, 13));
        }
        replace_new_customer(site);
    });
}

#[test]
fn a_row_that_is_renumbered_at_any_moment_does_not_lose_its_record_to_a_new_row_with_its_match_key() {
    let enter_again = |story: &mut Story| {
        story.hub.systems.lock().transact(SHOP, Table::Customer, |shop| shop.insert_twin_of(1)).unwrap();
    };
    check_interrupted(enter_again, |site| {
        let _locked = site.transact(SHOP, Table::Customer, |shop| shop.change_at(1, Statement::Rekey, Note));
    });
}

/// The shop deletes its first customer, and enters them anew under key 13.
fn save_anew(story: &mut Story) {
    story.hub.systems.lock().transact(SHOP, Table::Customer, |shop| {
        shop.insert_twin_of(1).unwrap();
        shop.change_at(1, Delete, Note).unwrap();
    });
}

/// A row that is deleted, even for a moment, takes along what the application keeps under it.
fn sync_without_deletes(story: &mut Story) {
    let serials = |story: &Story| {
        BTreeSet::from_iter(story.hub.systems.lock().databases[BOOKS].committed_rows().map(|row| row.serial))
    };
    let before = serials(story);
    story.hub.exchange(&[SHOP, MASTER, BOOKS], 20);
    assert!(before.is_subset(&serials(story)), "a row of the books has been deleted");
}

#[test]
fn a_stranger_who_at_any_moment_takes_the_key_that_a_row_has_left_is_not_overlooked() {
    check_interrupted(save_anew, fill_first_key);
}

#[test]
fn a_row_that_is_saved_anew_is_not_deleted_although_another_moves_to_its_old_key_at_any_moment() {
    let renumber =
        |site: &mut Site| site.transact(SHOP, Table::Customer, |shop| shop.renumber(2, 1)).unwrap();
    check_interrupted_in(save_anew, renumber, sync_without_deletes);
}

#[test]
fn an_order_that_is_saved_anew_is_not_deleted_although_its_customer_is_late() {
    let save_both_anew = |story: &mut Story| {
        story.hub.systems.lock().transact(SHOP, Table::Order, |shop| {
            shop.insert_new(1).unwrap();
            shop.refer(1, 1).unwrap();
        });
        story.settle();
        story.hub.systems.lock().transact(SHOP, Table::Order, |shop| {
            shop.insert_twin_of(1).unwrap();
            shop.refer(2, 2).unwrap();
        });
        save_anew(story);
        story.hub.systems.lock().transact(SHOP, Table::Order, |shop| shop.refer(2, 13)).unwrap();
    };
    check_interrupted_in(save_both_anew, fill_first_key, sync_without_deletes);
}

#[test]
fn an_order_that_waits_for_its_new_customer_is_not_inserted_a_second_time() {
    let order_twice = |story: &mut Story| {
        story.order_in(BOOKS);
        let mut site = story.hub.systems.lock();
        let known = site.oracle.offer_match_key(SHOP, Table::Order);
        site.transact(SHOP, Table::Order, |shop| shop.insert_known(known)).unwrap();
    };
    check_interrupted(order_twice, |site| {
        site.transact(SHOP, Table::Customer, |shop| shop.insert_at(13)).unwrap();
        let _locked = site.transact(SHOP, Table::Order, |shop| shop.refer(1, 13));
    });
}

#[test]
fn an_order_that_is_new_by_an_update_and_waits_for_its_customer_is_not_inserted_a_second_time() {
    let order_twice = |story: &mut Story| {
        story.hub.systems.lock().transact(CRM, Table::Order, |crm| {
            crm.insert_new(1).unwrap();
            crm.change_at(1, Delete, Note).unwrap();
        });
        story.sync(CRM);
        let known = story.hub.systems.lock().oracle.offer_match_key(BOOKS, Table::Order);
        story.hub.systems.lock().transact(BOOKS, Table::Order, |books| books.insert_known(known)).unwrap();
        story.sync(BOOKS);
        story.hub.systems.lock().transact(CRM, Table::Order, |crm| crm.run(Statement::Undelete, None));
    };
    let refer_to_new_customer = |site: &mut Site| {
        site.transact(CRM, Table::Customer, |crm| crm.insert_at(13)).unwrap();
        let _locked = site.transact(CRM, Table::Order, |crm| crm.refer(1, 13));
    };
    check_interrupted_in(order_twice, refer_to_new_customer, |story| {
        story.sync(CRM);
        assert_eq!(story.hub.systems.lock().databases[CRM].rows(Session::Morhub, Table::Order).len(), 1);
    });
}

#[test]
fn an_approved_delete_does_not_take_along_an_order_that_arrives_after_the_answer() {
    check(|story| {
        story.delete(BOOKS, 1..=1);
        story.sync(BOOKS);
        story.order_in(SHOP);
        story
            .hub
            .systems
            .lock()
            .transact(SHOP, Table::Order, |shop| shop.change_at(1, Delete, Note))
            .unwrap();
        story.approve_cascade();
        story.order_in(CRM);
        story.settle();
        let site = story.hub.systems.lock();
        for db in &site.databases {
            assert_eq!(
                db.rows(Session::Morhub, Table::Order).iter().filter(|row| !row.is_soft_deleted()).count(),
                1
            );
        }
    });
}

#[test]
fn an_undo_of_the_edit_that_beat_a_delete_deletes_again_although_an_older_sale_was_counted_after_it() {
    check(|story| {
        story.set(BOOKS, 1, Stock);
        story.delete(SHOP, 1..=1);
        story.set(CRM, 1, Stock);
        story.sync(CRM);
        story.undo(CRM);
    });
}
