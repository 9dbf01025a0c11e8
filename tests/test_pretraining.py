import collections
import dataclasses
import json
import pickle
import signal
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from s2bt import bands
from s2bt.errors import S2btError
from s2bt.inference.forward import WHOLE_CHIP
from s2bt.inference.frozen import frozen_network
from s2bt.models.folder import load_model
from s2bt.models.networks import build_encoder, build_projector
from s2bt.models.spec import EncoderSpec
from s2bt.models.weights import assign, weights_of
from s2bt.records.augment import augment
from s2bt.records.options import Augmentation
from s2bt.training import loop, pretrain
from s2bt.training.barlow import barlow_loss
from s2bt.training.optimizers import build_optimizer
from s2bt.training.recipes import Schedule
from tests.makers import SMALL

random = np.random.default_rng(0)


def test_the_loss_is_that_of_the_full_correlation_matrix():
    a = random.normal(size=(16, 40))
    b = a + random.normal(size=a.shape)
    x, y = ((z - z.mean(0)) / np.sqrt(z.var(0) + 1e-5) for z in (a, b))
    c = x.T @ y / 16
    expected = ((np.diag(c) - 1) ** 2).sum() + 0.0051 * (c[~np.eye(40, dtype=bool)] ** 2).sum()
    assert float(barlow_loss(a, b, 0.0051)) == pytest.approx(expected, rel=1e-5)


def test_lars_and_its_schedule_match_numpy():
    schedule = Schedule(
        epochs=6, batch_size=512, optimizer="lars", learning_rate=0.2, weight_decay=0.1, warmup_epochs=2
    )
    values = [random.normal(size=(3, 4)), random.normal(size=4)]
    variables = [keras.Variable(value.astype("float32")) for value in values]
    optimizer, velocities = build_optimizer(schedule, 1, variables), [0, 0]
    for step in range(6):
        gradients = [random.normal(size=value.shape) for value in values]
        optimizer.apply([tf.constant(gradient, tf.float32) for gradient in gradients], variables)
        factor = 2 * (step / 2 if step < 2 else 0.001 + 0.999 * (1 + np.cos(np.pi * (step - 2) / 4)) / 2)
        decayed = gradients[0] + 0.1 * values[0]
        updates = [decayed * 0.001 * np.linalg.norm(values[0]) / np.linalg.norm(decayed), gradients[1]]
        for i, rate in enumerate((0.2, 0.0048)):
            velocities[i] = 0.9 * velocities[i] + updates[i]
            values[i] = values[i] - factor * rate * velocities[i]
            np.testing.assert_allclose(variables[i].numpy(), values[i], atol=1e-6)


def test_two_replicas_give_one_replicas_loss_and_gradients(tiny):
    model, views = load_model(tiny), tuple(random.uniform(0.01, 0.3, (2, 8, 32, 32, 3)).astype("float32"))
    weights = {name: w + 0.5 * name.endswith("bn3/gamma") for name, w in model.weights.items()}
    results = []
    for devices in (["CPU:0"], ["CPU:0", "CPU:1"]):
        strategy = loop.mirrored(*devices)
        with loop.replicas(Schedule(precision="float32"), strategy):
            encoder = build_encoder(model.encoder, bands.RGB)
            projector = build_projector(encoder.output.shape[-1], (16, 16))
            weights = weights_of(projector) | weights
            assign(encoder, weights)
            assign(projector, weights)
            learning = encoder.trainable_weights + projector.trainable_weights
            before = [variable.numpy() for variable in learning]
            optimizer = keras.optimizers.SGD(1.0)  # So each weight moves by exactly its gradient.
            optimizer.build(learning)
            step = loop.step_function(
                loop.Task(learning, pretrain.twin_loss(encoder, projector, 0.0051), None, 1, None), optimizer
            )
            (batch,) = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices(views).batch(8))
            results.append(
                (
                    float(step(batch)),
                    np.concatenate([(b - v.numpy()).ravel() for b, v in zip(before, learning, strict=True)]),
                )
            )
    (loss, gradients), (loss2, gradients2) = results
    assert loss2 == pytest.approx(loss, rel=1e-4)
    assert np.linalg.norm(gradients2 - gradients) < 2e-3 * np.linalg.norm(gradients)
    assert np.linalg.norm(gradients) > 1


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_pretraining_runs_mirrored_in_mixed_precision(valley_records, tiny, precision):
    recipe = pretrain.Pretraining(init=str(tiny), projector=(16, 16))
    schedule = Schedule(epochs=3, batch_size=32, optimizer="lars", learning_rate=4, precision=precision)
    strategy = loop.mirrored("CPU:0", "CPU:1")
    history = pretrain.pretrain(
        [valley_records], "m", recipe, schedule, Augmentation(view_size=16), strategy=strategy
    ).made_from["history"]
    assert history[-1]["loss"] < history[0]["loss"]


def test_views_are_the_chips_own_pixels_with_the_mask_moved_alike():
    chips = random.uniform(0.1, 0.3, (16, 64, 64, 13)).astype("float32")
    exact = Augmentation(view_size=64, min_area=1, max_area=1, aspect=1, jitter_chance=0)
    views, masks = augment(chips, chips[..., :1], tf.constant([1, 2]), exact, bands.ALL)
    np.testing.assert_allclose(masks, views[..., :1], atol=1e-6)
    kinds = set()
    for chip, view in zip(chips, views.numpy(), strict=True):
        (kind,) = [(k, f) for k in range(4) for f in (1, -1) if np.allclose(np.rot90(chip, k)[::f], view, atol=1e-4)]
        kinds.add(kind)
    assert len(kinds) > 4
    dropped = augment(
        chips,
        None,
        tf.constant([1, 2]),
        dataclasses.replace(exact, band_dropout=1, haze=0.05, jitter_chance=1),
        bands.ALL,
    )[0]
    assert set(dropped.numpy().any(axis=(1, 2)).sum(axis=1)) == {3, 4, 10, 12}


def test_a_killed_run_resumes_to_the_same_weights(valley_records, cli):
    flags = [f"--records={valley_records}", *SMALL, "--epochs=8"]
    whole = cli("pretrain", *flags, "--out=whole", "--json").json["history"]
    with subprocess.Popen(
        [sys.executable, "-m", "s2bt", "pretrain", *flags, "--out=killed"], stderr=subprocess.PIPE, text=True
    ) as run:
        next(line for line in run.stderr if line.startswith("Epoch 2/"))
        run.send_signal(signal.SIGKILL)
    assert "other records or settings" in cli("pretrain", *flags, "--seed=1", "--out=killed", status=1).err
    assert "Resuming after epoch" in cli("pretrain", *flags, "--out=killed").err
    for name, expected in load_model("whole").weights.items():
        np.testing.assert_allclose(load_model("killed").weights[name], expected, atol=1e-4)
    assert whole[-1]["loss"] < whole[0]["loss"]
    events = tf.compat.v1.train.summary_iterator(str(next(Path("whole/logs").iterdir())))
    assert {value.tag for event in events for value in event.summary.value} == {"loss", "knn", "rank", "learning_rate"}
    assert not Path("killed", loop.CHECKPOINT).exists()


def test_a_nan_loss_stops_with_the_last_good_weights(valley_records, cli):
    assert (
        "last good state"
        in cli("pretrain", f"--records={valley_records}", *SMALL, "--learning_rate=1e30", "--out=m", status=1).err
    )
    assert all(np.abs(weights).max() < 100 for weights in load_model("m").weights.values())


def test_a_collapse_stops_and_spares_an_earlier_encoder(valley_records, cli, monkeypatch):
    flags = [f"--records={valley_records}", *SMALL, "--out=m"]
    cli("pretrain", *flags, "--epochs=0")
    before = load_model("m").identity
    monkeypatch.setattr(
        pretrain,
        "whole_chip",
        lambda encoder, chips, training, real=pretrain.whole_chip: real(encoder, chips, training) * training,
    )
    assert "collapsed" in cli("pretrain", *flags, "--seed=3", status=1).err
    assert load_model("m").identity == before


def test_the_paper_config_is_the_papers_recipe_and_later_flags_win(cli, monkeypatch):
    seen = []
    monkeypatch.setattr(
        pretrain, "pretrain", lambda *args: seen.extend(args) or types.SimpleNamespace(made_from={"history": []})
    )
    cli("pretrain", "--epochs=5", "--config=paper", "--seed", "7", "--records=r", "--out=m")
    _, _, recipe, schedule, _, _ = seen
    assert (recipe.init, recipe.stages, recipe.projector, recipe.off_diagonal) == ("random", (4,), (8192,) * 3, 0.0051)
    assert schedule == Schedule(1000, 256, "lars", 0.2, 0.0048, 1e-6, 0.9, 0.001, 10, seed=7)


def test_the_network_is_resnet50_and_folding_keeps_its_outputs(tiny):
    network = build_encoder(EncoderSpec(bands.RGB, (0,) * 3, (1,) * 3), bands.RGB)
    assert sum(np.prod(w.shape) for w in network.trainable_weights) == 23_508_032  # torchvision's, less its last layer.
    model = load_model(tiny)
    model = dataclasses.replace(
        model,
        weights={n: w + random.uniform(0, 0.5, w.shape).astype("f4") * (w.ndim == 1) for n, w in model.weights.items()},
    )
    plain, inputs = (
        build_encoder(model.encoder, bands.ALL),
        [random.uniform(0, 0.3, (2, 64, 64, 13)).astype("f4"), WHOLE_CHIP],
    )
    assign(plain, model.weights)
    np.testing.assert_allclose(
        frozen_network(model, bands.ALL, policy="float32")(inputs), plain(inputs), rtol=1e-4, atol=1e-5
    )


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def torch_save(path, tensors, monkeypatch):
    """PyTorch's archive layout, written without PyTorch, with a payload that must not run."""
    torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    torch.FloatStorage = type("FloatStorage", (), {"__module__": "torch"})
    utils._rebuild_tensor_v2 = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch._utils", utils)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, memoryview):
                stored.append(value)
                return "storage", torch.FloatStorage, str(len(stored) - 1), "cpu", value.nbytes // 4
            return None

        def reducer_override(self, value):
            if isinstance(value, np.ndarray):
                return utils._rebuild_tensor_v2, (
                    value.data,
                    0,
                    value.shape,
                    tuple(s // 4 for s in value.strides),
                    False,
                    {},
                )
            return NotImplemented

    stored = []
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("archive/data.pkl", "w") as file:
            Pickler(file, 2).dump({"args": Payload(), "state_dict": collections.OrderedDict(tensors)})
        for key, content in enumerate(stored):
            archive.writestr(f"archive/data/{key}", content.tobytes())


def test_an_ssl4eo_checkpoint_is_imported_without_running_it(monkeypatch):
    weights = weights_of(build_encoder(EncoderSpec(bands.ALL, (0,) * 13, (1,) * 13), bands.ALL))
    spelled = {
        "kernel": "weight",
        "gamma": "weight",
        "beta": "bias",
        "moving_mean": "running_mean",
        "moving_variance": "running_var",
    }
    tensors = {"module.encoder_k.layer1.0.conv3.weight": np.zeros(1, "f4")}
    for name, array in weights.items():
        layer, variable = name.split("/")
        tensors[f"module.encoder_q.{layer}.{spelled[variable]}"] = np.ascontiguousarray(
            array.transpose(3, 2, 0, 1) if array.ndim == 4 else array
        )
    with monkeypatch.context() as patch:
        torch_save("moco.pth", tensors, patch)
    model = load_model("moco.pth")
    assert not Path("ran").exists()
    assert (model.encoder.bands[8], model.encoder.resize, model.encoder.ceiling, model.encoder.std[0]) == (
        "B8A",
        224,
        1,
        1,
    )
    assert all(np.array_equal(model.weights[name], array) for name, array in weights.items())
    assert frozen_network(model, bands.EUROSAT)([np.full((1, 64, 64, 13), 0.1, "f4"), WHOLE_CHIP]).shape == (1, 1, 2048)
    with pytest.raises(S2btError, match="needs B10"):
        model.input_bands(bands.L2A, "an L2A scene")
    Path("junk.pth").write_text(json.dumps({}))
    with pytest.raises(S2btError, match="PyTorch"):
        load_model("junk.pth")
