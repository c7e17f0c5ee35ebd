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
mod steps;
mod upload;

pub use minio::{Bucket, environment};
pub use proxy::{Fault, Proxy};
