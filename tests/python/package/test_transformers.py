"""`shardctl.transformers`, with Hugging Face's Trainer and with TRL's SFTTrainer."""

import json
import warnings

import pytest
import shardctl
import tiny_model
import transformers
import trl
from launcher import Journal, launch
from package_support import write, write_numbers
from shardctl.transformers import Trainer, TrainerMixin
from training import BATCH_SIZE, EPOCHS, SAMPLES, SEED, check_training, error_of, expected_batches

ACCUMULATION = 5


class SFTTrainer(TrainerMixin, trl.SFTTrainer):
    pass


def tokenize(sample):
    tokens = [tiny_model.WORDS.index("sample"), sample["n"]]
    return {"input_ids": tokens, "labels": tokens, "unused": "is left out"}


def make_trainer(kind, data, folder, journal=None, eval_dataset=None, loader_options=None, **settings):
    """It notes the batches that it trains on. The second token of a sample is its number."""

    class Noting(kind):
        def training_step(self, model, inputs, *more):
            journal.note(int(self.state.epoch), inputs["input_ids"][:, 1])
            return super().training_step(model, inputs, *more)

    settings = {"num_train_epochs": EPOCHS, "data_seed": SEED, "save_strategy": "no"} | settings
    settings |= {"per_device_train_batch_size": BATCH_SIZE, "use_cpu": True, "report_to": [], "disable_tqdm": True}
    options = {"train_dataset": data, "eval_dataset": eval_dataset}
    if issubclass(kind, TrainerMixin):
        options["loader_options"] = loader_options
    if issubclass(kind, trl.SFTTrainer):
        config = trl.SFTConfig(str(folder), bf16=False, gradient_checkpointing=False, **settings)
        return Noting(tiny_model.model(), config, processing_class=tiny_model.tokenizer(), **options)
    return Noting(tiny_model.model(), transformers.TrainingArguments(str(folder), **settings), **options)


def train(data, folder, journal, kind):
    read = []

    def transform(sample):
        read.append(sample["n"])
        return tokenize(sample) if kind is Trainer else sample

    # Five steps make an epoch of two ranks, and the last of them has fewer batches.
    settings = {"gradient_accumulation_steps": ACCUMULATION, "save_strategy": "steps", "save_steps": 8}
    trainer = make_trainer(kind, data, folder, journal, loader_options={"transform": transform}, **settings)
    read.clear()
    trainer.train(resume_from_checkpoint=(folder / "checkpoint-8").exists())
    assert len(read) == journal.count * BATCH_SIZE, "samples were read and dropped"
    assert (trainer.state.epoch, trainer.args.ignore_data_skip) == (EPOCHS, False)
    return trainer.state.global_step, [weights.tolist() for weights in trainer.model.parameters()]


@pytest.mark.parametrize(("kind", "other_ranks"), [(Trainer, [1, 3]), (SFTTrainer, [1])], ids=["Trainer", "SFTTrainer"])
def test_two_ranks_train_and_resume(small_data, tmp_path, kind, other_ranks):
    unbroken, resumed = check_training(train, small_data, tmp_path, other_ranks, kind=kind)
    assert unbroken[0][0] == 15
    assert unbroken == resumed
    state = json.loads((tmp_path / "second/checkpoint-8/trainer_state.json").read_text())["stateful_callbacks"]
    assert (state["shardctl"]["epoch"], state["shardctl"]["position"]) == (1, 60)


def resume_at_epoch_ends(data, folder):
    def run(name, checkpoint=None):
        settings = {"save_strategy": "epoch", "max_steps": 25, "gradient_accumulation_steps": ACCUMULATION}
        journal, options = Journal(folder, name), {"transform": tokenize}
        make_trainer(
            Trainer, data, folder, journal, loader_options=options, dataloader_num_workers=2, **settings
        ).train(checkpoint)
        return journal.batches()

    return run("unbroken"), run("rest", str(folder / "checkpoint-10"))


def test_a_run_of_max_steps_resumes_at_the_end_of_an_epoch(small_data, tmp_path):
    expected = expected_batches(small_data)[: 2 * 48 + 5 * ACCUMULATION]
    assert launch(1, resume_at_epoch_ends, small_data, tmp_path) == [(expected, expected[48:])]


def evaluate(data, folder):
    settings = {"per_device_eval_batch_size": 4, "eval_strategy": "epoch", "num_train_epochs": 1}
    trainer = make_trainer(
        Trainer, data, folder, Journal(folder, "run"), {"own": data}, {"transform": tokenize}, **settings
    )
    trainer.compute_metrics = lambda prediction: {"samples": len(prediction.label_ids)}
    trainer.train()
    return trainer.state.log_history[0]["eval_own_samples"], trainer.predict(data).label_ids[:, 1].tolist()


def test_evaluation_has_each_sample_once_in_stored_order(tmp_path):
    assert launch(2, evaluate, write_numbers(tmp_path / "data", range(19)), tmp_path) == [(19, list(range(19)))] * 2


def train_on_stream(data, folder, journal):
    stream = shardctl.torch.StreamingDataset(data, BATCH_SIZE, shuffle=True, seed=SEED, transform=tokenize)
    error = error_of(make_trainer(transformers.Trainer, stream, folder, journal).train)
    make_trainer(Trainer, stream, folder, journal).train()
    return error


def test_a_stream_is_refused_by_the_trainer_that_would_split_it_again(small_data, tmp_path):
    journal = Journal(tmp_path, "run")
    for rank, error in enumerate(launch(2, train_on_stream, small_data, tmp_path, journal)):
        assert "shardctl.transformers.Trainer in place of Trainer" in error
        assert journal.batches(rank) == expected_batches(small_data, rank, 2)


def train_without_mixin(data, folder, journal):
    trainer = make_trainer(trl.SFTTrainer, data.to_hf(), folder, journal, max_steps=SAMPLES // 4)
    trainer.train()


def test_trl_takes_what_to_hf_gives(small_data, tmp_path):
    journal = Journal(tmp_path, "run")
    launch(2, train_without_mixin, small_data, tmp_path, journal)
    assert sorted(n for _, step in journal.steps() for n in step) == list(range(SAMPLES))


def train_on_prompts(data, folder, journal):
    trainer = make_trainer(
        SFTTrainer, data, folder, journal, data, max_length=4, num_train_epochs=1, dataloader_num_workers=1
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.train()
    first = next(iter(trainer.get_eval_dataloader()))
    return first["labels"][0, :4].tolist(), [str(one.message) for one in caught if "shardctl" in str(one.message)]


def test_trl_formats_the_samples_and_one_that_it_filters_out_is_replaced(tmp_path):
    samples = [{"prompt": f"sample {n} " * (3 if n == 5 else 1), "completion": "9"} for n in range(8)]
    journal = Journal(tmp_path, "run")
    [(labels, [warning])] = launch(1, train_on_prompts, write(tmp_path / "data", samples), tmp_path, journal)
    assert labels == [-100, -100, 9, tiny_model.WORDS.index("<end>")]
    assert "skipped sample 5 of" in warning
    seen = [n for _, step in journal.steps() for n in step]
    assert (len(seen), set(seen)) == (8, set(range(8)) - {5})


def misuse(data, folder):
    class OwnSampler(Trainer):
        def _get_train_sampler(self, *_):
            pass

    class OwnLoader(Trainer):
        def get_train_dataloader(self):
            return [{}]

    return [
        error_of(type, "Wrong", (trl.SFTTrainer, TrainerMixin), {}),
        error_of(make_trainer, SFTTrainer, data, folder, packing=True),
        error_of(make_trainer, Trainer, data, folder, loader_options={"world_size": 1}),
        error_of(make_trainer(OwnSampler, data, folder).train),
        error_of(make_trainer(OwnLoader, data, folder).train),
        error_of(make_trainer(transformers.Trainer, shardctl.Loader(data, 2), folder).train),
    ]


def test_what_would_not_have_our_order_is_refused(small_data, tmp_path):
    advice = [
        "must come before",
        "shardctl.Packed",
        "cannot have world_size",
        "a sampler of its own",
        "a loader of its own",
        "whole batches",
    ]
    for error, expected in zip(launch(1, misuse, small_data, tmp_path)[0], advice, strict=True):
        assert expected in error
