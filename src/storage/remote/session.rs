//! What one process knows of one bucket or server, shared by all its stores there.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::address::Service;
use super::backend::Backend;
use super::concurrency::Gate;
use super::failure::{Refusal, Tried, no_login};
use super::hedge::Hedging;
use super::hub::Hub;
use super::retry::Outage;
use super::web::Web;
use super::{aws, clouds};
use crate::base::error::Result;
use crate::base::process::{PerProcess, Registry, lock};
use crate::storage::StoreOptions;

/// After a login was sought again in vain, denials are believed for this long.
const SEEK_EVERY: Duration = Duration::from_secs(30);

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
                warned_of_limit: Mutex::default(),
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
    /// When the user was last told of a wait for the rate limit.
    pub warned_of_limit: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Login {
    backend: Option<Arc<dyn Backend>>,
    learned: aws::Learned,
    /// When a denial last made us look for a login again.
    sought: Option<Instant>,
}

impl Session {
    pub async fn backend(&self) -> Tried<Arc<dyn Backend>> {
        let mut login = self.login.lock().await;
        if let Some(backend) = &login.backend {
            return Ok(backend.clone());
        }
        let backend: Arc<dyn Backend> = match &self.service {
            Service::S3 { bucket, profile } => Arc::new(
                Box::pin(aws::connect(bucket, profile.as_deref(), &self.options, &login.learned)).await?,
            ),
            Service::Gcs(bucket) => Arc::new(clouds::gcs(bucket, login.sought.is_some()).await?),
            Service::Azure(container) => Arc::new(clouds::azure(container, login.sought.is_some()).await?),
            Service::Web(_) => Arc::new(Web::new()?),
            Service::Hub => Arc::new(Hub::new()?),
        };
        Ok(login.backend.insert(backend).clone())
    }

    /// Starts afresh if `refusal`, of a try that began at `tried`, says that other settings would do. Says whether so.
    pub async fn log_in_again(&self, refusal: &Refusal, tried: Instant) -> bool {
        let mut login = self.login.lock().await;
        if refusal.is_denial() && !refusal.has_expired_keys() {
            // A machine's identity may not have been ready, so being anonymous is never final.
            let is_anonymous = login.backend.as_ref().is_some_and(|backend| backend.is_anonymous());
            if is_anonymous
                && login.sought.is_none_or(|sought| sought < tried && sought.elapsed() > SEEK_EVERY)
            {
                (login.backend, login.sought) = (None, Some(Instant::now()));
            }
            return login.sought.is_some_and(|sought| sought >= tried);
        }
        let misplaced = matches!(refusal.status.as_u16(), 301 | 400) && refusal.region.is_some();
        let may_help = matches!(self.service, Service::S3 { .. })
            && (misplaced || refusal.has_expired_keys() || refusal.wants_checksum);
        if may_help {
            login.learned.region = refusal.region.clone().or(login.learned.region.take());
            login.learned.needs_checksums |= refusal.wants_checksum;
            login.backend = None;
        }
        may_help
    }

    /// Fails if `refusal` is best explained by our having no login.
    pub async fn check_login(&self, refusal: &Refusal) -> Result<()> {
        let is_anonymous =
            self.login.lock().await.backend.as_ref().is_some_and(|backend| backend.is_anonymous());
        if is_anonymous && refusal.is_denial() { Err(no_login()) } else { Ok(()) }
    }
}
