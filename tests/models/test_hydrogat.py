import sys

import numpy as np
import pytest
import torch

from models import kernels
from models.hydrogat.encoder import TemporalEncoder
from models.hydrogat.literal import heterograph
from models.kernels import blocking
from models.layers.dropout import Dropout
from pipeline.terrain.graph import first_gauge_below
from tests.models.cases import batch_of, model_of, network_of, point, shaken

needs_dgl = pytest.mark.skipif(sys.version_info >= (3, 12), reason="DGL 1.1 has no wheel for Python 3.12")
SMALL = {"width": 12, "heads": 3, "attention_window": 4, "dropout": 0, "anchor": False}


def random_case(seed, nodes, dtype=torch.float64, **options):
    """A model of 7 past and 3 future steps, and a batch on a forest with two outlets."""
    rng = np.random.default_rng(seed)
    outlets = min(nodes, 2)
    downstream = np.array([rng.integers(max(n + 1, nodes - 6), nodes) for n in range(nodes - outlets)] + [-1] * outlets)
    sites = rng.permutation(np.union1d(rng.integers(nodes, size=3), np.arange(nodes - outlets, nodes)))
    links = np.where(downstream[sites] < 0, -1, first_gauge_below(downstream, sites)[downstream[sites]])
    torch.manual_seed(seed)
    network = network_of(downstream, sites, links, dtype=dtype)
    model = shaken(model_of("hydrogat", network, 7, 3, **SMALL | options))
    return model, batch_of(model, network)


@needs_dgl
@pytest.mark.parametrize("choice", ["auto", "plain"])
@pytest.mark.parametrize(
    ("seed", "nodes", "block", "anchor"), [(0, 17, 10**6, False), (1, 30, 130, True), (2, 1, 5, True)]
)
def test_outputs_and_gradients_match_the_literal_dgl_model(seed, nodes, block, anchor, choice, monkeypatch):
    from tests.models.dgl_twin import DglHydroGat

    monkeypatch.setattr(blocking, "CPU_BLOCK", block)
    monkeypatch.setattr(kernels, "_choice", choice)
    fast, inputs = random_case(seed, nodes, anchor=anchor)
    literal = DglHydroGat(fast.config, fast.shape).double()
    literal.load_state_dict(fast.state_dict())
    outputs = [point(module, inputs) for module in (fast, literal)]
    torch.testing.assert_close(*outputs, rtol=1e-9, atol=1e-10)
    weight = torch.randn_like(outputs[0])
    for output in outputs:
        (output * weight).sum().backward()
    for (name, one), other in zip(fast.named_parameters(), literal.parameters(), strict=True):
        torch.testing.assert_close(one.grad, other.grad, rtol=1e-7, atol=1e-10, msg=name)
    assert fast.encoder.rain_bias.grad.abs().min() > 0
    assert fast.alpha.grad.abs().min() > 0


def outputs_and_gradients(module, inputs):
    torch.manual_seed(0)
    output = point(module, inputs)
    return output, torch.autograd.grad(output.square().sum(), list(module.parameters()))


@pytest.mark.parametrize(
    "ablation",
    [
        {"edge_weights": "distance"},
        {"encoder": "naive"},
        {"convolution": "chebyshev"},
        {"catchment_edges": False},
        {"fusion": "mlp"},
    ],
)
def test_an_ablation_is_the_same_on_the_fast_and_the_plain_path(ablation, monkeypatch):
    module, inputs = random_case(5, 20, **ablation)
    fast = outputs_and_gradients(module, inputs)
    monkeypatch.setattr(kernels, "_choice", "plain")
    torch.testing.assert_close(fast, outputs_and_gradients(module, inputs), rtol=1e-8, atol=1e-10)


def test_a_big_basins_plain_path_keeps_little_and_gives_the_same(monkeypatch):
    monkeypatch.setattr(kernels, "_choice", "plain")
    monkeypatch.setattr(blocking, "CPU_BLOCK", 150)
    module, inputs = random_case(6, 30, width=32, heads=2, dropout=0.2)
    found, kept = [], []
    for limit in (10**9, 0):
        monkeypatch.setattr(blocking, "RECOMPUTE_ABOVE", limit)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, to=sizes: to.append(x.numel()) or x, lambda x: x):
            found.append(outputs_and_gradients(module, inputs))
        kept.append(sum(sizes))
    torch.testing.assert_close(*found)
    assert kept[1] < kept[0] / 10


def test_the_fused_encoder_drops_in_training_only_and_as_much_as_the_plain_one():
    torch.manual_seed(0)
    encoder, series = TemporalEncoder(2, 10, 8, 2, 16, window=3, dropout=0.3), torch.rand(2000, 10, 2)
    calm = encoder.eval()(series)
    torch.testing.assert_close(encoder.fused(series[:, :, None])[:, :, 0], calm)
    plain, fused = encoder.train()(series), encoder.fused(series[:, :, None])[:, :, 0]
    torch.testing.assert_close((fused - calm).std((0, 1)), (plain - calm).std((0, 1)), rtol=0.05, atol=0)
    assert not torch.equal(fused, encoder.fused(series[:, :, None])[:, :, 0])


@needs_dgl
def test_heterograph_has_both_edge_types():
    graph = heterograph(network_of([2, 2, 3, -1], [3, 0], [-1, 0]))
    assert [side.tolist() for side in graph.edges(etype="flow")] == [[0, 1, 2], [2, 2, 3]]
    assert [side.tolist() for side in graph.edges(etype="catchment")] == [[0], [3]]


def test_a_step_sees_only_its_window():
    encoder, series = TemporalEncoder(2, 10, 8, 2, 16, window=3, dropout=0), torch.rand(1, 10, 2)
    changed = series.clone()
    changed[0, 4] += 1
    assert (encoder(series) != encoder(changed)).any(-1)[0].nonzero()[:, 0].tolist() == [4, 5, 6]


def test_rain_moves_downstream_only_and_forecast_rain_forward_only():
    network = network_of([1, 2, -1], [0, 2], [1, -1])
    module = shaken(model_of("hydrogat", network, 7, 3, **SMALL))
    inputs = batch_of(module, network, 1)
    before = point(module, inputs)
    inputs.forcing[:, :, 1] += 1
    between = point(module, inputs)
    assert (before != between).any(-1).tolist() == [[False, True]]
    inputs.future_rain[:, 1] += 1
    assert (between != point(module, inputs)).any(1).tolist() == [[False, True, True]]


def test_bf16_autocast_stays_near_float32():
    module, inputs = random_case(3, 20, torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = point(module, inputs)
    rounded.sum().backward()
    assert rounded.dtype == torch.float32
    assert 0 < (rounded - point(module, inputs)).norm() / rounded.norm() < 0.03
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_huge_attention_scores_stay_finite():
    module, inputs = random_case(4, 20, torch.float32)
    module.flow.update.source.data *= 1e4
    assert point(module, inputs).isfinite().all()


def test_dropout_drops_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.1), torch.ones(1001, 203)
    dropped = dropout(ones)
    for lane in range(4):  # each quarter of a 64-bit draw
        assert (dropped.flatten()[lane::4] == 0).float().mean() == pytest.approx(0.1, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.005)
    assert torch.equal(dropout.eval()(ones), ones)


def test_the_fused_feed_forward_block_is_the_plain_one_with_dropout_on():
    dropout, expand, contract, x = Dropout(0.3), torch.nn.Linear(5, 9), torch.nn.Linear(9, 5), torch.randn(7, 5)
    results = []
    for block in (lambda: dropout.feed_forward(x, expand, contract), lambda: contract(dropout(expand(x).relu()))):
        torch.manual_seed(0)
        out = block()
        results.append([out, *torch.autograd.grad(out.square().sum(), [*expand.parameters(), *contract.parameters()])])
    torch.testing.assert_close(*results)
