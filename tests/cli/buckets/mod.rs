//! Buckets and web servers, and the servers that other tests borrow for them.

pub mod http;
mod minio;
pub mod proxy;
mod reading;

pub use minio::{Bucket, environment};
pub use proxy::{Fault, Proxy};
