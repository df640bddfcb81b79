//! Two unrelated public databases, Chinook and Northwind, as one company's CRM and ERP.

mod proposed;
mod sakila;
mod spectrum;
mod three_way;
mod two_way;

use std::path::PathBuf;

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("MORHUB_SAMPLE_DATA").expect("MORHUB_SAMPLE_DATA is not set")).join(name)
}
