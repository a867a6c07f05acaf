import pytest
import torch

from models import REGISTRY
from models.baselines.dilated import depth, paired
from models.graph_convolution import Chebyshev, Diffusion, adjacency
from models.hydrogat.ablations import proximity
from models.interface import Inputs, Network
from pipeline.conf.basin import Window
from pipeline.conf.learning import Model
from pipeline.training.building import build_model, trait

DOWNSTREAM = torch.tensor([2, 2, 3, 4, -1])
EDGES = torch.tensor([[0, 1, 2, 3], [2, 2, 3, 4]])
ABLATIONS = [
    {"edge_weights": "distance"},
    {"encoder": "naive"},
    {"convolution": "chebyshev"},
    {"catchment_edges": False},
    {"fusion": "mlp"},
]


def case(**settings):
    torch.manual_seed(0)
    settings, to_outlet_km = (
        Model(**{"name": "hydrogat", "dropout": 0, "anchor": False} | settings),
        torch.tensor([9.0, 7, 6, 2, 0]),
    )
    network = Network(
        DOWNSTREAM, torch.tensor([2, 4]), torch.tensor([1, -1]), to_outlet_km, {"river": torch.ones(2, 2)}
    )
    shapes = [(11, 2 if trait(settings, "lumped") else 5, 2), (11, 2), (11, 2), (4, 2)]
    inputs = Inputs(*(torch.rand(3, *shape, requires_grad=True) for shape in shapes))
    return build_model(settings, network, 2, Window(past=11, future=4)), inputs


@pytest.mark.parametrize(
    "settings",
    [{"name": name} for name in REGISTRY if name not in ("persistence", "hydrogat_stream")] + ABLATIONS,
    ids=str,
)
def test_a_model_uses_every_weight_and_input_and_keeps_samples_apart(settings):
    model, inputs = case(**settings)
    model(inputs)[0, :, 2].sum().backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []
    for series in inputs[:3]:
        assert series.grad[0].flatten(1).any(1).all()
        assert not series.grad[1:].any()
    assert inputs.future_rain.grad[0].any(1).tolist() == [True, True, True, False]
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(inputs)
    torch.testing.assert_close(rounded, model(inputs), atol=0.08, rtol=0.05)


@pytest.mark.parametrize("settings", ABLATIONS, ids=str)
def test_an_ablation_changes_the_function(settings):
    (full, inputs), (ablated, _) = case(name="hydrogat"), case(**settings)
    ablated.load_state_dict({k: v for k, v in full.state_dict().items() if k in ablated.state_dict()}, strict=False)
    assert not torch.allclose(full(inputs), ablated(inputs), atol=1e-5)


def test_nearer_senders_weigh_more():
    torch.testing.assert_close(
        proximity(DOWNSTREAM, torch.tensor([9.0, 7, 6, 3, 0])), torch.tensor([0.05, 1, 0.05, 0.05, 1])
    )


def test_the_chebyshev_convolution_is_that_of_pytorch_geometric():
    from torch_geometric.nn import ChebConv

    ours, theirs, x = Chebyshev(adjacency(DOWNSTREAM), 3, 4), ChebConv(3, 4, K=3), torch.rand(5, 3)
    ours.linear.weight.data, ours.linear.bias.data = torch.cat([part.weight for part in theirs.lins], 1), theirs.bias
    torch.testing.assert_close(ours(x), theirs(x, torch.cat([EDGES, EDGES.flip(0)], 1), lambda_max=2.0))


def test_diffusion_walks_two_steps_each_way():
    layer = Diffusion(adjacency(DOWNSTREAM), 1, 5)
    layer.linear = torch.nn.Identity()
    terms = layer(torch.tensor([[1.0], [3], [5], [7], [9]])).T.tolist()
    assert terms[1:] == [[0, 0, 2, 5, 7], [0, 0, 0, 2, 5], [5, 5, 7, 9, 0], [7, 7, 9, 0, 0]]


@pytest.mark.parametrize("past", [1, 2, 7, 16, 17])
def test_halving_gives_the_last_step_of_a_dilated_stack(past):
    halved = dilated = torch.rand(past, 1)
    for layer in range(depth(past)):
        halved = (paired(halved) @ torch.tensor([[0.5], [2.0]])).tanh()
        earlier = torch.nn.functional.pad(dilated, (0, 0, 2**layer, 0))[:past]
        dilated = (0.5 * earlier + 2 * dilated).tanh()
    torch.testing.assert_close(halved, dilated[-1:])
