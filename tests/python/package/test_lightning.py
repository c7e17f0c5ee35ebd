import os
import warnings
from functools import partial

import lightning
import pytest
import shardctl
import torch
from launcher import Journal, launch
from lightning.pytorch.strategies import DDPStrategy
from package_support import flat, numbers, write_numbers
from torchdata.stateful_dataloader import StatefulDataLoader
from training import BATCH_SIZE, EPOCHS, SAVE_AT, SEED, check_training, expected_batches, make_loader

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)


class Model(lightning.LightningModule):
    def __init__(self, journal=None, estimates_steps=False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.journal, self.estimates_steps, self.validations = journal, estimates_steps, 0

    def training_step(self, batch):
        self.journal.note(self.current_epoch, batch["n"])
        return self.weight * 0

    def validation_step(self, batch):
        pass

    def on_validation_end(self):
        self.validations += not self.trainer.sanity_checking

    def predict_step(self, batch):
        return batch["n"].tolist()

    def configure_optimizers(self):
        if self.estimates_steps:
            assert self.trainer.estimated_stepping_batches > 0
        return torch.optim.SGD(self.parameters(), 0.1)


class Save(lightning.Callback):
    """Saves as ModelCheckpoint would, but only at given steps, and under the name of the hook."""

    def __init__(self, folder, *steps):
        self.folder, self.steps = folder, steps

    def save(self, trainer, moment):
        if trainer.global_step in self.steps:
            trainer.save_checkpoint(self.folder / f"{moment}-{trainer.global_step}.ckpt")

    def on_train_batch_end(self, trainer, *_):
        self.save(trainer, "batch")

    def on_validation_end(self, trainer, _):
        self.save(trainer, "validation")

    def on_train_epoch_end(self, trainer, _):
        self.save(trainer, "epoch")


def make_trainer(**options):
    return lightning.Trainer(accelerator="cpu", **QUIET | options)


def plain_loader(data):
    return shardctl.Loader(data, BATCH_SIZE, shuffle=True, seed=SEED)


def stream_loader(data, kind=torch.utils.data.DataLoader, **options):
    return kind(shardctl.torch.StreamingDataset(data, BATCH_SIZE, shuffle=True, seed=SEED), BATCH_SIZE, **options)


stateful_stream_loader = partial(stream_loader, kind=StatefulDataLoader)


def train(data, folder, journal, make=make_loader):
    loader, model, checkpoint = make(data), Model(journal), folder / f"batch-{SAVE_AT}.ckpt"
    ranks = {"devices": int(os.environ["WORLD_SIZE"]), "strategy": "ddp"} if "WORLD_SIZE" in os.environ else {}
    trainer = make_trainer(max_epochs=EPOCHS, callbacks=Save(folder, SAVE_AT), **ranks)
    trainer.fit(
        model, loader, shardctl.torch.DataLoader(data, 16), ckpt_path=checkpoint if checkpoint.exists() else None
    )
    assert model.validations == EPOCHS - (journal.name != "unbroken")


@pytest.mark.parametrize(
    ("make", "other_ranks"),
    [(make_loader, [1, 3]), (plain_loader, [])],
    ids=["DataLoader", "Loader"],
)
def test_two_ranks_train_and_resume(small_data, tmp_path, make, other_ranks):
    check_training(train, small_data, tmp_path, other_ranks, make=make, sets_rank=False)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=["here", "in workers"])
def test_a_stream_follows_the_ranks_and_epochs_of_lightning(small_data, tmp_path, options):
    journal = Journal(tmp_path, "unbroken")
    launch(2, train, small_data, tmp_path, journal, partial(stream_loader, **options), sets_rank=False)
    assert [journal.batches(rank) for rank in range(2)] == [expected_batches(small_data, rank, 2) for rank in range(2)]


@pytest.mark.parametrize("estimates_steps", [False, True], ids=["", "estimated_stepping_batches"])
@pytest.mark.parametrize("end", [{"max_epochs": EPOCHS}, {"max_steps": 4 * EPOCHS}], ids=["max_epochs", "max_steps"])
@pytest.mark.parametrize(
    "make",
    [make_loader, plain_loader, stream_loader, stateful_stream_loader],
    ids=["DataLoader", "Loader", "stream", "stateful"],
)
def test_every_kind_of_checkpoint_resumes_or_is_refused(tmp_path, make, end, estimates_steps):
    data = write_numbers(tmp_path / "data", range(4 * BATCH_SIZE))
    expected = [batch for _, batch in expected_batches(data)]

    def fit(name, checkpoint=None, **options):
        model = Model(Journal(tmp_path, name), estimates_steps)
        make_trainer(**end, **options).fit(model, make(data), make_loader(data), ckpt_path=checkpoint)
        return [batch for _, batch in model.journal.batches()]

    assert fit("unbroken", callbacks=Save(tmp_path, 4, 6, 8)) == expected
    for name in "batch-4", "validation-4", "epoch-4", "batch-6", "batch-8", "epoch-8":
        if (make, name) == (stream_loader, "batch-6"):
            with pytest.raises(shardctl.UsageError, match=r"middle of an epoch.*shardctl\.torch\.DataLoader"):
                fit(name, tmp_path / f"{name}.ckpt")
        else:
            assert fit(name, tmp_path / f"{name}.ckpt") == expected[int(name[-1]) :], name


@pytest.mark.parametrize("make", [make_loader, plain_loader])
def test_a_run_that_max_steps_ended_can_be_extended_again_and_again(tmp_path, make):
    data = write_numbers(tmp_path / "data", range(4 * BATCH_SIZE))
    model, checkpoint = Model(Journal(tmp_path, "run")), None
    for steps in 2, 4, 7, 12:
        trainer = make_trainer(max_steps=steps)
        trainer.fit(model, make(data), ckpt_path=checkpoint)
        trainer.save_checkpoint(checkpoint := tmp_path / "last.ckpt")
    assert [batch for _, batch in model.journal.batches()] == [batch for _, batch in expected_batches(data)]


@pytest.mark.parametrize("make", [make_loader, plain_loader, stream_loader])
def test_a_loader_that_is_built_anew_each_epoch_has_that_epoch(small_data, tmp_path, make):
    class Reloading(Model):
        def train_dataloader(self):
            return make(small_data)

    model = Reloading(Journal(tmp_path, "run"))
    make_trainer(max_epochs=EPOCHS, reload_dataloaders_every_n_epochs=1).fit(model)
    assert model.journal.batches() == expected_batches(small_data)


def test_a_look_at_one_batch_does_not_count_as_an_epoch(small_data, tmp_path):
    loader, model = make_loader(small_data), Model(Journal(tmp_path, "run"))
    next(iter(loader))
    make_trainer(max_epochs=EPOCHS).fit(model, loader)
    assert model.journal.batches() == expected_batches(small_data)


def test_predictions_have_each_sample_once_or_a_warning(tmp_path):
    data = write_numbers(tmp_path / "data", range(10))

    class Predicting(Model):
        def predict_dataloader(self):
            return shardctl.torch.DataLoader(data, 4, tail="exact")

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "shardctl")
        assert flat(make_trainer().predict(Predicting())) == list(range(10))
    with pytest.warns(UserWarning, match="has 2 samples twice.*tail='exact'"):
        assert len(flat(make_trainer().predict(Model(), shardctl.torch.DataLoader(data, 4)))) == 12


class OneModelOnAllProcesses(DDPStrategy):
    """It says what the strategy for tensor parallelism says, which needs GPUs."""

    distributed_sampler_kwargs = {"num_replicas": 1, "rank": 0}  # noqa: RUF012


def train_one_model(data, journal):
    make_trainer(max_epochs=EPOCHS, devices=2, strategy=OneModelOnAllProcesses()).fit(Model(journal), make_loader(data))


def test_processes_that_share_a_model_read_the_same_batches(small_data, tmp_path):
    journal = Journal(tmp_path, "run")
    launch(2, train_one_model, small_data, journal, sets_rank=False)
    assert journal.batches(0) == journal.batches(1) == expected_batches(small_data)


def test_fabric_does_not_undo_a_loaded_state(small_data):
    loader = make_loader(small_data)
    loader.load_state_dict(loader.state_dict() | {"epoch": 1, "position": 10 * BATCH_SIZE})
    wrapped = lightning.Fabric(accelerator="cpu").setup_dataloaders(loader)
    assert numbers(wrapped) + numbers(wrapped) == [batch for _, batch in expected_batches(small_data)[58:]]
