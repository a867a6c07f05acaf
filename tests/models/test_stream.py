import numpy as np
import pytest
import torch

from models.hydrogat_stream import HydroGatStream
from models.hydrogat_stream.forcing import distance_bands
from models.interface import Network, Statics, StreamInputs

# Nodes 0 -> 1 -> 3 <- 2, with gauges on 1 and 3.
CATCHMENTS = torch.tensor([[0.5, 0.5, 0, 0], [0.25] * 4])
TO_OUTLET_KM = torch.tensor([9.0, 4, 5, 0])


def case(**options):
    torch.manual_seed(0)
    statics = Statics(("rain", "pet"), CATCHMENTS, torch.randn(4, 4), torch.randn(2, 3), -torch.ones(2))
    network = Network(
        torch.tensor([1, 3, 3, -1]), torch.tensor([1, 3]), torch.tensor([1, -1]), TO_OUTLET_KM, {}, statics
    )
    model = HydroGatStream(network, 2, 1, 3, width=8, dropout=0, members=2, **options).double()
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    observed = (torch.rand(2, 12, 2) < 0.8).double()
    observed[:, 6] = 1
    forcing, discharge = torch.rand(2, 15, 4, 2).double(), torch.rand(2, 12, 2) * observed
    return model, StreamInputs(
        forcing.requires_grad_(), discharge.requires_grad_(), observed, torch.tensor([[6, 11]] * 2)
    )


@pytest.mark.parametrize("graph", [True, False])
def test_a_forecast_reads_forcing_up_to_its_target_and_discharge_up_to_its_issue_time(graph):
    model, inputs = case(graph=graph)
    model(inputs)[0, 0, 0, 1].sum().backward()  # issued at step 6 for step 8, at the upper gauge
    assert inputs.forcing.grad[0].flatten(1).any(1).tolist() == [True] * 9 + [False] * 6
    assert inputs.discharge.grad[0].any(1).nonzero().max() == 6
    assert inputs.discharge.grad[0, :, 1].any() == graph
    assert not inputs.forcing.grad[1].any()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_without_the_graph_only_the_catchments_means_count():
    for graph in (True, False):
        model, inputs = case(graph=graph)
        swapped = inputs._replace(forcing=inputs.forcing[:, :, [1, 0, 3, 2]])
        assert torch.allclose(model(inputs), model(swapped)) != graph


def test_quantiles_never_cross_and_members_average():
    model, inputs = case()
    each, combined = model(inputs), model.eval()(inputs)
    assert (each.shape, combined.shape) == ((2, 2, 2, 3, 2, 6), (2, 2, 2, 3, 1, 6))
    torch.testing.assert_close(combined[..., 0, 0], each[..., 0].mean(-1))
    assert (each[..., 1:].diff() > 0).all()
    assert (combined[..., 0, 1:].diff() >= 0).all()
    assert (combined[..., 0, 5] - combined[..., 0, 1] > (each[..., 5] - each[..., 1]).mean(-1)).all()


def test_bands_hold_equal_areas_in_order_of_distance():
    bands = distance_bands(CATCHMENTS, TO_OUTLET_KM)
    np.testing.assert_allclose(bands[1], [[0, 0.25, 0, 0.75], [0, 0.5, 0.5, 0], [0.75, 0, 0.25, 0]])
    np.testing.assert_allclose(bands.mean(1), CATCHMENTS)
