//! Finding the keys, the region and the server, and saying so when one is wrong.

use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use super::http::Reply;
use super::servers::{KEY, REGION, SECRET};
use super::steps::{SMALL, convert};
use super::{Bucket, Proxy};
use crate::support::{Output, documents};

fn bucket_with_data() -> Bucket {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..1000), SMALL);
    bucket.put_folder("data");
    bucket
}

/// Runs a command that must end soon and print no secret.
fn run(command: &mut Command) -> Output {
    let (start, output) = (Instant::now(), Output::from(command.output().unwrap()));
    assert!(start.elapsed() < Duration::from_secs(15));
    assert!(!output.stdout.contains("made-up") && !output.stderr.contains("made-up"), "{}", output.stderr);
    output
}

/// A command that has only the file `config` to go by.
fn with_profiles(bucket: &Bucket, arguments: &str, config: &str) -> Command {
    bucket.sandbox.write("config", config);
    let mut command = bucket.command(arguments);
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY").env_remove("AWS_REGION");
    command.env("AWS_CONFIG_FILE", bucket.sandbox.path("config"));
    command
}

#[test]
fn a_wrong_key_bucket_or_endpoint_is_named_within_seconds() {
    let bucket = bucket_with_data();
    let upload = || bucket.command("upload data s3:copy");
    run(upload().env("AWS_ACCESS_KEY_ID", "made-up-too")).exits(3, &["does not know this access key"]);
    run(upload().env("AWS_SECRET_ACCESS_KEY", "made-up-too")).exits(3, &["the secret key is wrong"]);
    run(upload().env("AWS_SESSION_TOKEN", "made-up-token")).exits(3, &["s3://test/"]);
    run(&mut with_profiles(&bucket, "info s3:data", "")).exits(3, &["no login was found"]);
    run(&mut bucket.command("upload data s3://absent/data")).exits(3, &["there is no such bucket"]);
    run(upload().args(["--endpoint", "http://127.0.0.1:9"]))
        .exits(3, &["cannot connect to http://127.0.0.1:9"]);
    let web = Proxy::web(bucket.sandbox.path(""), true).url();
    run(upload().args(["--endpoint", &web])).exits(3, &["does not answer as a bucket does"]);
    run(upload().args(["--profile", "absent"])).exits(3, &["cannot log in"]);
    assert!(bucket.list("copy").is_empty());
}

#[test]
fn secrets_in_urls_are_not_repeated() {
    let bucket = bucket_with_data();
    let web = Proxy::web(bucket.sandbox.path(""), true);
    let signed = |path| format!("{}/{path}?signature=made-up", web.url().replace("//", "//me:made-up@"));
    run(&mut bucket.command(&format!("upload {} copy", signed("data")))).ok();
    assert!(web.take_log().iter().all(|request| request.path.ends_with("?signature=made-up")));
    run(&mut bucket.command(&format!("info {}", signed("absent")))).exits(2, &["/absent"]);
    run(&mut bucket.command("info http://me:made-up@127.0.0.1:9/data?made-up")).exits(3, &["cannot connect"]);
    run(&mut bucket.command("info s3://me:made-up@test/data")).exits(2, &["not the name of a bucket"]);
    run(&mut bucket.command("info s3:data --endpoint http://me:made-up@127.0.0.1:9")).exits(2, &["endpoint"]);
}

#[test]
fn the_region_that_the_store_names_is_used() {
    let bucket = bucket_with_data();
    run(bucket.command("upload data s3:copy").env("AWS_REGION", "ap-south-1")).ok();
    let stubborn = Proxy::answering(|_| Some(Reply::new(301, "", "<Code>PermanentRedirect</Code>"))).url();
    run(bucket.command("info s3:data").args(["--endpoint", &stubborn])).exits(3, &["in another region"]);
}

#[test]
fn a_profile_gives_keys_and_endpoint_and_goes_before_the_environment() {
    let bucket = bucket_with_data();
    let config = format!(
        "[profile lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\nregion = {REGION}\nendpoint_url = {}\n",
        bucket.proxy.url()
    );
    run(with_profiles(&bucket, "info s3:data", &config)
        .env("AWS_PROFILE", "lab")
        .env_remove("AWS_ENDPOINT_URL"))
    .ok();
    let mut named = with_profiles(&bucket, "info s3:data --profile lab", &config);
    run(named.env("AWS_ACCESS_KEY_ID", "other").env("AWS_SECRET_ACCESS_KEY", "other")).ok();
}

#[test]
fn temporary_keys_are_renewed() {
    let bucket = bucket_with_data();
    let keys = |key: &str, life| {
        let end = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(life));
        format!(r#"{{"Version":1,"AccessKeyId":"{key}","SecretAccessKey":"{SECRET}","Expiration":"{end}"}}"#)
    };
    bucket.sandbox.write("keys", keys("expired", 0));
    bucket.sandbox.write("next", keys(KEY, 3600));
    bucket.sandbox.write("issue", "cat keys; cp next keys; echo >>calls\n");
    run(&mut with_profiles(
        &bucket,
        "verify s3:data",
        "[default]\ncredential_process = sh issue\nregion = eu-north-1\n",
    ))
    .ok();
    assert_eq!(bucket.sandbox.read("calls").len(), 2);
}

#[test]
fn without_keys_requests_are_unsigned() {
    let bucket = bucket_with_data();
    let manifest = bucket.get("data/manifest.json");
    let public = Proxy::answering(move |request| {
        let headers = "ETag: \"1\"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n";
        Some(Reply::new(
            if request.header("authorization").is_some() { 403 } else { 200 },
            headers,
            manifest.clone(),
        ))
    });
    run(with_profiles(&bucket, "info s3://open/data", "").args(["--endpoint", &public.url()]))
        .exits(0, &["1,000"]);

    let google = [("GOOGLE_BASE_URL", public.url()), ("GOOGLE_SKIP_SIGNATURE", "true".into())];
    run(bucket.command("info gs://open/data").envs(google)).exits(0, &["1,000"]);
    let azure = [("AZURE_STORAGE_ENDPOINT", public.url()), ("AZURE_SKIP_SIGNATURE", "true".into())];
    run(bucket.command("info az://open/data").env("AZURE_STORAGE_ACCOUNT", "lab").envs(azure))
        .exits(0, &["1,000"]);
}
