//! Logins that may do little, that expire, that are traded for others, or that are late.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::json;

use super::http::Reply;
use super::servers::{Cloud, KEY, SECRET};
use super::steps::{SMALL, convert};
use super::{Bucket, Proxy, gcs};
use crate::support::{Output, documents};

fn with_data(bucket: Bucket) -> Bucket {
    convert(&bucket.sandbox, "data", &documents(0..500), SMALL);
    bucket.put_folder("data");
    bucket
}

#[test]
fn the_right_to_get_is_enough_to_read_a_dataset_in_every_way() {
    // Without the right to list, S3 does not let on that a key is missing.
    let bucket = with_data(Bucket::new().behind(|request, pass_on| {
        let is_get = matches!(&*request.method, "GET" | "HEAD") && !request.path.contains("list-type");
        let reply = is_get.then(|| pass_on(&request)).flatten().filter(|reply| reply.status() != 404);
        reply.or(Some(Reply::refusal(&request, 403, "AccessDenied")))
    }));
    for command in [
        "convert s3:data s3:data@1 s3:data/ -o thrice",
        "dedup s3:data --against s3:data --dry-run",
        "cat s3:data --shuffle",
        "verify s3:data --deep",
        "upload s3:data copy",
        "export s3:data -o out.jsonl",
        "diff s3:data data",
    ] {
        bucket.run(command).exits(0, &[]);
    }
    assert_eq!(bucket.json("info thrice")["samples"], 1500);
    bucket.run("convert s3:absent -o none").exits(3, &["access is denied"]);
}

#[test]
fn keys_that_have_expired_at_a_head_are_renewed() {
    let bucket =
        with_data(Bucket::new().behind(|request, pass_on| match request.header("x-amz-security-token") {
            Some(_) => Some(Reply::refusal(&request, 400, "ExpiredToken")),
            None => pass_on(&request),
        }));
    let mut keys = json!({"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET});
    bucket.sandbox.write("next", keys.to_string());
    keys["SessionToken"] = "old".into();
    bucket.sandbox.write("keys", keys.to_string());
    bucket.sandbox.write("issue", "cat keys; cp next keys\n");
    bucket.sandbox.write("config", "[profile lab]\ncredential_process = sh issue\n");
    bucket.put("a.jsonl", "{\"n\":1}");
    let mut renewing = bucket.command("convert s3:a.jsonl -o ds --profile lab");
    Output::from(renewing.env("AWS_CONFIG_FILE", "config").output().unwrap()).ok();
    let mut stuck = bucket.command("convert s3:a.jsonl -o other");
    Output::from(stuck.env("AWS_SESSION_TOKEN", "old").output().unwrap())
        .exits(3, &["the login has expired"]);
}

#[test]
fn an_external_account_is_traded_for_a_token() {
    let bucket = with_data(Bucket::on(Cloud::Gcs));
    let google = Proxy::answering(|request| {
        let answer = match &*request.path {
            "/token" if String::from_utf8_lossy(&request.body).contains("subject_token=from-ci") => json!({
                "access_token": "traded", "token_type": "Bearer", "expires_in": 3600,
                "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
            }),
            _ if request.header("authorization") == Some("Bearer traded") => {
                json!({"accessToken": gcs::TOKEN, "expireTime": "2099-01-01T00:00:00Z"})
            }
            _ => return Some(Reply::new(400, "", r#"{"error": "invalid_grant"}"#)),
        };
        Some(Reply::new(200, "Content-Type: application/json\r\n", answer.to_string()))
    });
    let account = json!({
        "type": "external_account",
        "audience": "//iam.invalid/pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": google.url() + "/token",
        "service_account_impersonation_url": google.url() + "/v1/projects/-/serviceAccounts/ci:generateAccessToken",
        "credential_source": {"file": bucket.sandbox.path("token")},
    });
    bucket.sandbox.write("account.json", account.to_string());
    let verify = |token: &str| {
        bucket.sandbox.write("token", token);
        let mut command = bucket.command("verify s3:data");
        command.env_remove("GOOGLE_BEARER_TOKEN").env("GOOGLE_APPLICATION_CREDENTIALS", "account.json");
        Output::from(command.output().unwrap())
    };
    verify("from-ci").ok();
    assert!(!verify("made-up-other").exits(3, &["cannot log in"]).stderr.contains("made-up"));
}

#[test]
fn the_identity_of_a_machine_may_fail_at_first() {
    let manifest = with_data(Bucket::new()).get("data/manifest.json");
    let store = Proxy::answering(move |request| {
        let headers = "ETag: \"1\"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n";
        Some(match request.header("authorization") {
            Some("Bearer late") => Reply::new(200, headers, manifest.clone()),
            _ if request.path.starts_with("/lab/") => Reply::refusal(request, 404, "ResourceNotFound"),
            _ => Reply::refusal(request, 403, "AccessDenied"),
        })
    });
    for (url, failures, code) in
        [("gs://test/ds", 3, 0), ("az://test/ds", 3, 0), ("az://test/ds", u32::MAX, 3)]
    {
        let asked = AtomicU32::new(0);
        let identity = Proxy::answering(move |_| {
            let token = json!({"access_token": "late", "expires_in": 3600, "expires_on": "4000000000"});
            let status = if asked.fetch_add(1, Relaxed) < failures { 503 } else { 200 };
            Some(Reply::new(status, "", token.to_string()))
        });
        let bucket = Bucket::new();
        let mut command = bucket.command(&format!("info {url}"));
        command.env("HOME", bucket.sandbox.path("")).env("GOOGLE_BASE_URL", store.url());
        command.env("AZURE_STORAGE_ENDPOINT", store.url() + "/lab").env("AZURE_STORAGE_ACCOUNT", "lab");
        command
            .env("GCE_METADATA_HOST", identity.address.to_string())
            .env("IDENTITY_ENDPOINT", identity.url());
        Output::from(command.output().unwrap())
            .exits(code, &[if code == 0 { "500" } else { "no login was found" }]);
    }
}
