from dataclasses import replace

import numpy as np
import pytest
import torch

from models.hydrogat_stream.forcing import distance_bands
from tests.models.cases import batch_of, model_of, network_of, shaken

# Nodes 0 -> 1 -> 3 <- 2, with gauges on 1 and 3.
NETWORK = network_of([1, 3, 3, -1], [1, 3], [1, -1], [9.0, 4, 5, 0], torch.float64, attributes=2)


def case(**options):
    """12 steps, of which 6 and 11 are issue times, and 3 ahead."""
    torch.manual_seed(0)
    sizes = {"width": 8, "dropout": 0, "members": 2, "warm_up": 6, "chunk": 6}
    model = shaken(model_of("hydrogat_stream", NETWORK, 1, 3, **sizes | options))
    observed = (torch.rand(2, 12, 2) < 0.8).double()
    observed[:, 6] = 1
    batch = replace(batch_of(model, NETWORK), observed=observed, issued=torch.tensor([6, 11]))
    return model, batch.map(lambda x: x.requires_grad_(x.is_floating_point()))


@pytest.mark.parametrize("graph", [True, False])
def test_a_forecast_reads_forcing_up_to_its_target_and_discharge_up_to_its_issue_time(graph):
    model, inputs = case(graph=graph)
    model(inputs).details[:, :, 0, 0, 0, 1].sum().backward()  # issued at step 6 for step 8, at the upper gauge
    assert inputs.forcing.grad[0].flatten(1).any(1).tolist() == [True] * 9 + [False] * 3
    assert not inputs.ahead.grad.any()
    assert inputs.discharge.grad[0].any(1).nonzero().max() == 6
    assert not inputs.discharge.grad[inputs.observed == 0].any()
    assert inputs.discharge.grad[0, :, 1].any() == graph
    assert not inputs.forcing.grad[1].any()
    assert all(parameter.grad.any() for name, parameter in model.named_parameters() if "attributes" in name)


def test_without_the_graph_only_the_catchments_means_count():
    for graph in (True, False):
        model, inputs = case(graph=graph)
        swapped = replace(inputs, forcing=inputs.forcing[:, :, [1, 0, 3, 2]])
        assert torch.allclose(model(inputs).point, model(swapped).point) != graph


def test_quantiles_never_cross_and_members_average():
    model, inputs = case()
    each, combined = model(inputs).details, model.eval()(inputs)
    assert (each.shape, combined.quantiles.shape) == ((2, 6, 2, 2, 2, 3), (2, 2, 2, 3, 5))
    torch.testing.assert_close(combined.point, each[:, 0].mean(0))
    assert (each[:, 1:].diff(dim=1) > 0).all()
    assert (combined.quantiles.diff() >= 0).all()
    assert (combined.quantiles[..., 4] - combined.quantiles[..., 0] > (each[:, 5] - each[:, 1]).mean(0)).all()


def test_bands_hold_equal_areas_in_order_of_distance():
    bands = distance_bands(NETWORK.catchments, NETWORK.to_outlet_km)
    np.testing.assert_allclose(bands[1], [[0, 0.25, 0, 0.75], [0, 0.5, 0.5, 0], [0.75, 0, 0.25, 0]], atol=1e-9)
    np.testing.assert_allclose(bands.mean(1), NETWORK.catchments)
