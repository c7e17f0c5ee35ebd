//! S3 and the stores like it, where they differ from MinIO as it comes.

use std::process::Command;
use std::sync::{Arc, Mutex};

use super::http::{Reply, Request, forward};
use super::servers::{self, Cloud, KEY, REGION, SECRET};
use super::steps::{Paused, SMALL, convert, convert_large, finish, is_commit};
use super::{Bucket, Proxy};
use crate::support::{Output, documents};

fn with_data(bucket: Bucket) -> Bucket {
    convert(&bucket.sandbox, "data", &documents(0..500), SMALL);
    bucket
}

fn run(command: &mut Command) -> Output {
    command.output().unwrap().into()
}

#[test]
fn a_store_that_wants_no_quotes_in_if_match_still_lets_only_one_writer_win() {
    let bucket = with_data(Bucket::new().behind(|request, pass_on| match request.header("if-match") {
        Some(tag) if tag.starts_with('"') => Some(Reply::refusal(&request, 412, "PreconditionFailed")),
        _ => pass_on(&request),
    }));
    bucket.run("upload data s3:ds").ok();
    let is_unquoted = |request: &Request| {
        is_commit(request) && request.header("if-match").is_some_and(|tag| !tag.starts_with('"'))
    };
    let slow = Paused::start(&bucket, "convert in.jsonl -o s3:ds --append --where id<5", is_unquoted);
    assert_eq!(bucket.run("upload data s3:ds --append").exits(0, &[]).stderr, "");
    finish(slow.release()).exits(3, &["another writer"]);
    assert_eq!(bucket.json("gc s3:ds --keep 1")["dropped_versions"][0], 1);
    assert_eq!(bucket.json("info s3:ds")["samples"], 1000);
}

#[test]
fn a_store_that_ignores_conditions_is_noticed() {
    let bucket = with_data(Bucket::on(Cloud::Gcs).behind(|mut request, pass_on| {
        request.headers.retain(|(name, _)| name != "x-goog-if-generation-match");
        pass_on(&request)
    }));
    for command in ["upload data s3:ds --quiet", "convert in.jsonl -o s3:ds --append --quiet"] {
        bucket.run(command).exits(0, &["ignores conditional writes"]);
    }
    bucket.run("verify s3:ds --expect-samples 1000").ok();
}

#[test]
fn a_bucket_with_object_lock_gets_checksums() {
    let bucket = Bucket::new().behind(|request, pass_on| {
        if request.method == "PUT" && request.header("x-amz-checksum-sha256").is_none() {
            let message = "Content-MD5 OR x-amz-checksum- HTTP header is required with Object Lock";
            return Some(Reply::new(
                400,
                "",
                format!("<Error><Code>InvalidRequest</Code><Message>{message}</Message></Error>"),
            ));
        }
        pass_on(&request)
    });
    convert_large(&bucket.sandbox, "data", 18);
    for command in [
        "upload data s3:ds",
        "upload data s3:ds --overwrite --no-reuse",
        "export data -o s3:out.jsonl",
        "verify s3:ds",
    ] {
        bucket.run(command).ok();
    }
}

#[test]
fn the_bucket_goes_into_the_name_of_the_host_if_the_profile_or_the_environment_says_so() {
    let bucket = with_data(Bucket::new());
    bucket.put_folder("data");
    let manifest = bucket.get("data/manifest.json");
    // As an HTTP proxy it gets every request, so that no name is looked up.
    let proxy = Proxy::answering(move |request| {
        let headers = "ETag: \"1\"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n";
        let is_virtual = request.path == "http://test.store.invalid/ds/manifest.json";
        Some(if is_virtual {
            Reply::new(200, headers, manifest.clone())
        } else {
            Reply::refusal(request, 403, "SecondLevelDomainForbidden")
        })
    });
    bucket.sandbox.write("config", "[default]\ns3 =\n  max_queue_size = 9\n  addressing_style = virtual\n");
    let info = |endpoint: &str, variable: &str, value: &str| {
        let mut command = bucket.command(&format!("info s3://test/ds --endpoint http://{endpoint}"));
        run(command.env("HTTP_PROXY", proxy.url()).env(variable, value))
    };
    info("store.invalid", "UNRELATED", "").exits(3, &["SecondLevelDomainForbidden"]);
    info("store.invalid", "AWS_CONFIG_FILE", "config").ok();
    info("store.invalid", "AWS_S3_ADDRESSING_STYLE", "virtual").ok();
    info("store.invalid", "AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true").ok();
    info("test.store.invalid", "AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true").ok();
    // An address has no room for a bucket.
    run(bucket.command("info s3:data").env("AWS_CONFIG_FILE", "config")).ok();
}

#[test]
fn directory_buckets_and_china_have_hosts_of_their_own() {
    let (bucket, asked) = (Bucket::new(), Arc::new(Mutex::new(String::new())));
    let seen = asked.clone();
    // It refuses to connect, so nothing leaves the machine.
    let proxy = Proxy::answering(move |request| {
        seen.lock().unwrap().clone_from(&request.path);
        Some(Reply::new(403, "", ""))
    });
    for (name, region, host) in [
        ("plain", "eu-north-1", "s3.eu-north-1.amazonaws.com:443"),
        ("plain", "cn-north-1", "s3.cn-north-1.amazonaws.com.cn:443"),
        (
            "a--use1-az4--x-s3",
            "us-east-1",
            "a--use1-az4--x-s3.s3express-use1-az4.us-east-1.amazonaws.com:443",
        ),
    ] {
        let mut command = bucket.command(&format!("info s3://{name}/ds --retry-for 0s"));
        run(command.env_remove("AWS_ENDPOINT_URL").env("HTTPS_PROXY", proxy.url()).env("AWS_REGION", region))
            .exits(3, &[]);
        assert_eq!(*asked.lock().unwrap(), host);
    }
}

#[test]
fn a_url_can_name_a_profile_of_its_own() {
    let bucket = with_data(Bucket::new());
    bucket.put_folder("data");
    let other = Proxy::answering(|request| forward(Cloud::S3.address(), request));
    let keys = format!("aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\nregion = {REGION}");
    bucket.sandbox.write("config", format!("[profile r2]\n{keys}\nendpoint_url = {}\n", other.url()));
    let source = bucket.url("data@1").replace("s3://", "s3://r2@");
    run(bucket.command(&format!("upload {source} s3:copy")).env("AWS_CONFIG_FILE", "config")).ok();
    for (server, folder) in [(&other, "/data/"), (&bucket.proxy, "/copy/")] {
        let shards = Vec::from_iter(server.take_log().into_iter().filter(|request| request.is_shard()));
        assert!(!shards.is_empty() && shards.iter().all(|request| request.path.contains(folder)));
    }
    let mut without_keys = bucket.command(&format!("convert {source} -o local"));
    run(without_keys.env("AWS_CONFIG_FILE", "config").env("AWS_SECRET_ACCESS_KEY", "wrong")).ok();
    bucket.run(&format!("info {source}")).exits(3, &["cannot log in"]);
}

#[test]
fn https_works_with_a_certificate_that_is_trusted_and_with_no_other() {
    let bucket = with_data(Bucket::new());
    bucket.sandbox.write("certs/CAs/.keep", "");
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout private.key -out public.crt -days 2 -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    run(Command::new("openssl").args(request.split_whitespace()).current_dir(bucket.sandbox.path("certs")))
        .ok();
    let server = servers::minio(Some(&bucket.sandbox.path("certs")));
    let url = format!("https://{}", server.address);
    let trusting = |arguments: &str| {
        let mut command = bucket.command(&format!("{arguments} --endpoint {url} --retry-for 60s"));
        run(command.env("AWS_CA_BUNDLE", "certs/public.crt"))
    };
    trusting("upload data s3:ds").ok();
    trusting("verify s3:ds --deep").ok();
    trusting(&format!("info {url}/test/ds")).exits(3, &["access is denied"]);
    bucket.run(&format!("info s3:ds --endpoint {url}")).exits(3, &["certificate"]);
}
