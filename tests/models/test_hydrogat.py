import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from models import kernels
from models.dropout import Dropout
from models.hydrogat import HydroGat
from models.hydrogat.encoder import TemporalEncoder
from models.interface import Inputs, Network
from models.kernels import blocking
from pipeline.terrain.graph import first_gauge_below

needs_dgl = pytest.mark.skipif(sys.version_info >= (3, 12), reason="DGL 1.1 has no wheel for Python 3.12")


def random_case(seed, nodes, dtype=torch.float64, past=7, future=3, batch=2):
    rng = np.random.default_rng(seed)
    outlets = min(nodes, 2)
    downstream = np.array([rng.integers(max(n + 1, nodes - 6), nodes) for n in range(nodes - outlets)] + [-1] * outlets)
    sites = rng.permutation(np.union1d(rng.integers(nodes, size=3), np.arange(nodes - outlets, nodes)))
    links = np.where(downstream[sites] < 0, -1, first_gauge_below(downstream, sites)[downstream[sites]])
    torch.manual_seed(seed)
    shapes = [(past, nodes, 2), (past, len(sites)), (past, len(sites)), (future, len(sites))]
    inputs = Inputs(*(torch.rand(batch, *shape, dtype=dtype) for shape in shapes))
    return Network(*map(torch.as_tensor, (downstream, sites, links))), inputs


def shaken(network, kind=HydroGat, **options):
    module = kind(network, 2, 7, 3, width=12, heads=3, attention_window=4, dropout=0, **options)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return module


@needs_dgl
@pytest.mark.parametrize("choice", ["auto", "plain"])
@pytest.mark.parametrize(
    ("seed", "nodes", "block", "anchor"), [(0, 17, 10**6, False), (1, 30, 130, True), (2, 1, 5, True)]
)
def test_outputs_and_gradients_match_the_literal_dgl_model(seed, nodes, block, anchor, choice, monkeypatch):
    from models.hydrogat.literal import LiteralHydroGat

    monkeypatch.setattr(blocking, "CPU_BLOCK", block)
    monkeypatch.setattr(kernels, "_choice", choice)
    network, inputs = random_case(seed, nodes)
    fast, literal = (shaken(network, kind, anchor=anchor).double() for kind in (HydroGat, LiteralHydroGat))
    literal.load_state_dict(fast.state_dict())
    outputs = [module(inputs) for module in (fast, literal)]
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
    output = module(inputs)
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
    network, inputs = random_case(5, 20)
    module = shaken(replace(network, to_outlet_km=torch.rand(20)), **ablation).double()
    fast = outputs_and_gradients(module, inputs)
    monkeypatch.setattr(kernels, "_choice", "plain")
    torch.testing.assert_close(fast, outputs_and_gradients(module, inputs), rtol=1e-8, atol=1e-10)


def test_a_big_basins_plain_path_keeps_little_and_gives_the_same(monkeypatch):
    monkeypatch.setattr(kernels, "_choice", "plain")
    monkeypatch.setattr(blocking, "CPU_BLOCK", 150)
    network, inputs = random_case(6, 30)
    module, found, kept = HydroGat(network, 2, 7, 3, dropout=0.2).double(), [], []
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
    from models.hydrogat.literal import heterograph

    graph = heterograph(Network(torch.tensor([2, 2, 3, -1]), torch.tensor([3, 0]), torch.tensor([-1, 0])))
    assert [side.tolist() for side in graph.edges(etype="flow")] == [[0, 1, 2], [2, 2, 3]]
    assert [side.tolist() for side in graph.edges(etype="catchment")] == [[0], [3]]


def test_a_step_sees_only_its_window():
    encoder, series = TemporalEncoder(2, 10, 8, 2, 16, window=3, dropout=0), torch.rand(1, 10, 2)
    changed = series.clone()
    changed[0, 4] += 1
    assert (encoder(series) != encoder(changed)).any(-1)[0].nonzero()[:, 0].tolist() == [4, 5, 6]


def test_rain_moves_downstream_only_and_forecast_rain_forward_only():
    network = Network(torch.tensor([1, 2, -1]), torch.tensor([0, 2]), torch.tensor([1, -1]))
    module = shaken(network)
    inputs = Inputs(torch.rand(1, 7, 3, 2), torch.rand(1, 7, 2), torch.ones(1, 7, 2), torch.rand(1, 3, 2))
    before = module(inputs)
    inputs.forcing[:, :, 1] += 1
    between = module(inputs)
    assert (before != between).any(-1).tolist() == [[False, True]]
    inputs.future_rain[:, 1] += 1
    assert (between != module(inputs)).any(1).tolist() == [[False, True, True]]


def test_bf16_autocast_stays_near_float32():
    network, inputs = random_case(3, 20, torch.float32)
    module = shaken(network)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = module(inputs)
    rounded.sum().backward()
    assert rounded.dtype == torch.float32
    assert 0 < (rounded - module(inputs)).norm() / rounded.norm() < 0.03
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_huge_attention_scores_stay_finite():
    network, inputs = random_case(4, 20, torch.float32)
    module = shaken(network)
    module.flow.update.source.data *= 1e4
    assert module(inputs).isfinite().all()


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
