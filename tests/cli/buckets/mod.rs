//! Buckets and web servers, and the servers that other tests borrow for them.

mod bucket;
mod changes;
mod classes;
mod clouds;
mod compatibles;
mod diff;
mod faults;
mod gc;
mod gcs;
pub mod http;
mod identities;
mod listings;
mod login;
pub mod proxy;
mod reading;
mod repair;
mod servers;
pub mod steps;
mod unfinished;
mod upload;

pub use bucket::Bucket;
pub use proxy::{Fault, Proxy};
pub use servers::{KEY, REGION, SECRET, environment};
