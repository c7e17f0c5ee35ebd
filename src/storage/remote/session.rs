//! What one process knows of one bucket or server, shared by all its stores there.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use super::address::Service;
use super::backend::Backend;
use super::concurrency::Gate;
use super::failure::{Refusal, Tried};
use super::hedge::Hedging;
use super::retry::Outage;
use super::web::Web;
use super::{aws, clouds};
use crate::base::process::{PerProcess, Registry, lock};
use crate::storage::StoreOptions;

type Key = (Service, StoreOptions);

/// Logins and connections, by bucket or server.
pub(crate) struct Sessions(PerProcess<Mutex<HashMap<Key, Arc<Session>>>>);

impl Sessions {
    /// Keys, endpoints and proxies come from the environment, so only what is opened under the same
    /// environment shares its sessions.
    pub fn shared() -> Arc<Self> {
        static SESSIONS: Registry<Vec<(OsString, OsString)>, Sessions> = Registry::new();
        SESSIONS.get(std::env::vars_os().collect(), || Self(PerProcess::new()))
    }

    pub(super) fn get(&self, service: &Service, options: &StoreOptions) -> Arc<Session> {
        let sessions = self.0.get(Mutex::default);
        let start = |(service, options): &Key| {
            Arc::new(Session {
                service: service.clone(),
                options: options.clone(),
                login: Default::default(),
                gate: Gate::new(),
                hedging: Mutex::new(Hedging::new()),
                answered: AtomicBool::new(false),
                outage: Mutex::default(),
            })
        };
        lock(sessions).entry((service.clone(), options.clone())).or_insert_with_key(start).clone()
    }
}

pub(super) struct Session {
    pub service: Service,
    pub options: StoreOptions,
    login: tokio::sync::Mutex<Login>,
    pub gate: Gate,
    pub hedging: Mutex<Hedging>,
    /// Whether the store has ever answered. Until then, a failure more likely means a wrong address than an outage.
    pub answered: AtomicBool,
    pub outage: Mutex<Option<Outage>>,
}

#[derive(Default)]
struct Login {
    backend: Option<Arc<dyn Backend>>,
    /// Where the store said that the bucket is.
    region: Option<String>,
}

impl Session {
    pub async fn backend(&self) -> Tried<Arc<dyn Backend>> {
        let mut login = self.login.lock().await;
        if let Some(backend) = &login.backend {
            return Ok(backend.clone());
        }
        let backend: Arc<dyn Backend> = match &self.service {
            Service::S3(bucket) => {
                Arc::new(Box::pin(aws::connect(bucket, &self.options, login.region.clone())).await?)
            }
            Service::Gcs(bucket) => Arc::new(clouds::gcs(bucket).await?),
            Service::Azure(container) => Arc::new(clouds::azure(container).await?),
            Service::Web(_) => Arc::new(Web::new()?),
        };
        Ok(login.backend.insert(backend).clone())
    }

    /// Starts afresh if `refusal` says that another region or newer keys would do. Says whether so.
    pub async fn log_in_again(&self, refusal: &Refusal) -> bool {
        let misplaced = matches!(refusal.status.as_u16(), 301 | 400) && refusal.region.is_some();
        let may_help = matches!(self.service, Service::S3(_)) && (misplaced || refusal.has_expired_keys());
        if may_help {
            let mut login = self.login.lock().await;
            *login = Login { backend: None, region: refusal.region.clone().or(login.region.take()) };
        }
        may_help
    }
}
