//! Added and removed columns, and the parts of the id.

use std::sync::Arc;

use serde_json::{Value, json};
use shardctl::arrow_array::types::Int64Type;
use shardctl::arrow_array::{Array, ArrayRef, Int64Array, ListArray, RecordBatch, StructArray};
use shardctl::arrow_schema::{DataType, Field};
use shardctl::{WriteOptions, Writer};

use super::{convert, dataset_id, heavy, light, only, run_all, with_dataset, with_scores, write_scores};
use crate::support::Sandbox;

fn scored(samples: &[Value]) -> Sandbox {
    let sandbox = with_dataset(samples);
    write_scores(&sandbox, 0..1000);
    sandbox.run("add-columns ds scores.jsonl --on id").ok();
    sandbox
}

#[test]
fn copies_keep_the_parts_and_folding_gives_the_plain_id() {
    for samples in [heavy(0..200), light(0..200)] {
        let sandbox = scored(&samples);
        let (id, plain) = (dataset_id(&sandbox, "ds"), convert(&sandbox, "plain", &with_scores(samples), ""));
        assert_ne!(id, plain["id"]);
        for command in [
            "convert ds -o copy",
            "convert ds -o copy --layout rows",
            "convert ds -o copy --separate score",
            "dedup ds -o copy",
            "upload ds copy",
            "download ds copy",
            "index ds -o copy",
        ] {
            sandbox.run(command).ok();
            assert_eq!(sandbox.json("verify copy --deep")["id"], id, "{command}");
            assert!(sandbox.samples("copy --shuffle") == sandbox.samples("ds --shuffle"), "{command}");
            std::fs::remove_dir_all(sandbox.path("copy")).unwrap();
        }
        assert_eq!(sandbox.json("convert ds -o folded --fold")["id"], plain["id"]);
        assert_eq!(sandbox.json("upload ds plain --overwrite")["id"], id);
        assert_eq!(sandbox.json("upload folded ds --overwrite")["id"], plain["id"]);
        run_all(&sandbox, &["verify ds --deep", "verify plain --deep"]);
    }
}

#[test]
fn appended_samples_are_hashed_in_the_parts_of_the_dataset() {
    let (grown, whole) = (scored(&heavy(0..100)), scored(&heavy(0..300)));
    convert(&grown, "ds", &with_scores(heavy(100..200)), "--append");
    convert(&grown, "more", &with_scores(heavy(200..300)), "");
    grown.run("upload more ds --append").ok();
    assert_eq!(grown.json("verify ds --deep")["id"], dataset_id(&whole, "ds"));
}

#[test]
fn removing_columns_gives_the_id_of_a_dataset_that_never_had_them() {
    for samples in [heavy(0..200), light(0..200)] {
        let sandbox = scored(&samples);
        sandbox.run("remove ds --where id%9=0").ok();
        let left = with_scores(only(&samples, |id| id % 9 != 0));
        sandbox.write("left.jsonl", crate::support::to_lines(&left));
        for (removed, kept) in [
            ("score", "id,label,text"),
            ("score,text", "id,label"),
            ("label,score", "id,text"),
            ("id,label,text", "score"),
        ] {
            let never = sandbox.json(&format!("convert left.jsonl -o never --overwrite --columns {kept}"));
            let result = sandbox.json(&format!("remove ds --columns {removed} --name less --overwrite"));
            assert_eq!(result["id"], never["id"], "{removed}");
            assert_eq!(sandbox.json("verify ds@less --deep")["id"], never["id"], "{removed}");
        }
        sandbox.run("remove ds --columns id,label,text,score").exits(2, &["at least one column"]);
        sandbox.run("remove ds --columns lable").exits(2, &["lable"]);
    }
}

#[test]
fn a_removed_column_does_not_come_back_with_its_name() {
    for (samples, column) in [(heavy(0..50), "text"), (heavy(0..50), "label"), (light(0..50), "text")] {
        let sandbox = with_dataset(&samples);
        sandbox.run(&format!("remove ds --columns {column}")).ok();
        convert(&sandbox, "ds", &samples[..1], "--append");
        let values = sandbox.samples(&format!("ds --columns {column}"));
        assert_eq!(
            values,
            [vec![json!({ column: null }); 50], vec![json!({ column: samples[0][column] })]].concat()
        );
        sandbox.run("verify ds --deep").ok();
    }
}

#[test]
fn an_update_gives_the_id_of_the_corrected_input() {
    for mut samples in [heavy(0..300), light(0..300)] {
        let sandbox = with_dataset(&samples);
        let fixes =
            "{\"id\":0,\"label\":9}\n{\"id\":299,\"text\":\"new\"}\n{\"id\":150,\"label\":8,\"text\":\"\"}\n";
        sandbox.write("fixes.jsonl", fixes);
        (samples[0]["label"], samples[299]["text"]) = (9.into(), "new".into());
        (samples[150]["label"], samples[150]["text"]) = (8.into(), "".into());
        let updated = sandbox.run("update ds fixes.jsonl --on id --json").exits(0, &["2 nulls"]).json();
        assert_eq!(updated["id"], convert(&sandbox, "corrected", &samples, "")["id"]);
        assert!(sandbox.samples("ds") == samples);
        assert_eq!(sandbox.json("update ds fixes.jsonl --on id")["new_version"], false);
    }
}

#[test]
fn an_update_never_leaves_a_null_where_the_schema_forbids_one() {
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![0, 1]));
    let required = |name: &str| Arc::new(Field::new(name, DataType::Int64, false));
    let pairs = StructArray::from(vec![(required("a"), numbers.clone()), (required("b"), numbers.clone())]);
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(0)]), Some([Some(1)])]);
    let lists =
        ListArray::new(required("item"), lists.offsets().clone(), numbers.clone(), lists.nulls().cloned());
    let columns = [("id", numbers), ("pair", Arc::new(pairs) as ArrayRef), ("list", Arc::new(lists))];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    for fix in [json!({ "id": 1, "list": [5, null] }), json!({ "id": 1, "pair": { "a": 5 } })] {
        let sandbox = Sandbox::new();
        let mut writer = Writer::create(sandbox.path("ds"), WriteOptions::new()).unwrap();
        writer.write(&batch).unwrap();
        writer.finish().unwrap();
        sandbox.write("fix.jsonl", fix.to_string());
        // It may refuse the value, or allow nulls there from now on.
        assert!([0, 1].contains(&sandbox.run("update ds fix.jsonl --on id").code));
        run_all(&sandbox, &["verify ds --deep", "export ds -o all.parquet"]);
    }
}
