"""What a TensorBoard that stays open shows of a run that replaces another."""

import subprocess

import grpc
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.data.grpc_provider import GrpcDataProvider, make_stub
from tensorboard.util.tensor_util import make_ndarray

from lambda_discrepancy.agent.run.events import EventFile, read_points
from tests.agent.study.support import wait_for


def log(run, steps, value):
    file = EventFile(run, 0)
    for step in steps:
        file.log(step, {"return": value})


def test_pythons_reader_shows_the_new_curve_alone(tmp_path):
    log(tmp_path, [1, 2, 3, 4], 1.0)
    reader = EventAccumulator(str(tmp_path)).Reload()
    log(tmp_path, [2, 3], 7.0)
    shown = [(each.step, make_ndarray(each.tensor_proto)) for each in reader.Reload().Tensors("return")]
    assert shown == [(2, 7), (3, 7)]
    assert read_points(tmp_path) == {2: {"return": 7}, 3: {"return": 7}}


def test_the_fast_server_shows_the_new_curve_alone(tmp_path):
    binary = pytest.importorskip("tensorboard_data_server").server_binary()
    log(tmp_path / "logs", [1, 2, 3, 4], 1.0)
    port = tmp_path / "port"
    flags = ["--logdir", tmp_path / "logs", "--host", "127.0.0.1", "--port", "0", "--port-file", port]
    with subprocess.Popen([binary, *flags, "--reload", "0", "--die-after-stdin"], stdin=subprocess.PIPE):
        wait_for(lambda: port.exists() and port.read_text().endswith("\n"), 30)
        with grpc.insecure_channel(
            f"127.0.0.1:{int(port.read_text())}", [("grpc.enable_http_proxy", 0)]
        ) as channel:
            provider = GrpcDataProvider("", make_stub(channel))

            def shown():
                runs = provider.read_scalars(None, experiment_id="", plugin_name="scalars", downsample=99)
                return [(each.step, each.value) for each in runs.get(".", {}).get("return", ())]

            wait_for(lambda: len(shown()) == 4, 20)
            log(tmp_path / "logs", [2, 3], 7.0)
            wait_for(lambda: shown() == [(2, 7), (3, 7)], 20)
