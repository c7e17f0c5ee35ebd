//! Buckets and web servers, and the servers that other tests borrow for them.

mod diff;
mod faults;
mod gc;
pub mod http;
mod login;
mod minio;
pub mod proxy;
mod reading;
mod repair;
mod servers;
mod steps;
mod upload;

pub use minio::Bucket;
pub use proxy::{Fault, Proxy};
pub use servers::environment;
