"""Fixed-weight convolutions on a sparse graph. Tensors are node-major: (nodes, ..., features)."""

import warnings
from typing import Literal

import torch
from torch import Tensor, nn

from models.interface import Network


def adjacency(downstream: Tensor, weight: Tensor | None = None) -> Tensor:
    """A forest as a sparse matrix. A[i, j] is the weight of the edge from node j down to node i."""
    sender = (downstream >= 0).nonzero()[:, 0]
    values = torch.ones(len(sender)) if weight is None else weight[sender]
    return _sparse(torch.stack([downstream[sender], sender]), values, len(downstream))


def basin_adjacency(network: Network) -> Tensor:
    """Flow and catchment edges together."""
    by_gauge = network.gauge_node[adjacency(network.gauge_downstream).indices()]
    edges = torch.cat([adjacency(network.downstream).indices(), by_gauge], 1).unique(dim=1)
    return _sparse(edges, torch.ones(edges.shape[1]), len(network.downstream))


def _sparse(indices: Tensor, values: Tensor, size: int) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse invariant checks")
        return torch.sparse_coo_tensor(indices, values, (size, size), check_invariants=True).coalesce()


class Propagate(nn.Module):
    """Multiplies by a normalised adjacency matrix: `walk` is D^-1 A, `symmetric` is D^-1/2 (A + A') D^-1/2."""

    edges: Tensor
    weight: Tensor

    def __init__(self, graph: Tensor, kind: Literal["walk", "symmetric"], self_loops: bool = False) -> None:
        super().__init__()
        size = len(graph)
        if kind == "symmetric":
            graph = graph + graph.t()
        if self_loops:
            graph = graph + _sparse(torch.arange(size).expand(2, -1), torch.ones(size), size)
        graph = graph.coalesce()
        edges = graph.indices()
        degree = torch.zeros(size).index_add(0, edges[0], graph.values())[edges]
        divisor = degree[0] if kind == "walk" else degree.prod(0).sqrt()
        self.register_buffer("edges", edges)
        self.register_buffer("weight", graph.values() / divisor)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(1)
        sent = rows.index_select(0, self.edges[1]) * self.weight[:, None].to(x.dtype)
        return torch.zeros_like(rows).index_add_(0, self.edges[0], sent).view_as(x)


def symmetric_graph(network: Network, self_loops: bool = False) -> Propagate:
    """The basin's edges in both directions."""
    return Propagate(basin_adjacency(network), "symmetric", self_loops)


def random_walks(network: Network) -> nn.ModuleList:
    """One step of a random walk along the basin's edges, and one against them."""
    graph = basin_adjacency(network)
    return nn.ModuleList([Propagate(graph, "walk"), Propagate(graph.t(), "walk")])


class Chebyshev(nn.Module):
    """Defferrard et al. (2016), with three terms and 2 as the Laplacian's largest eigenvalue."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(3 * inputs, outputs)

    def forward(self, x: Tensor, symmetric: Propagate) -> Tensor:
        first = -symmetric(x)
        second = -2 * symmetric(first) - x
        return self.linear(torch.cat([x, first, second], -1))


class Diffusion(nn.Module):
    """Li et al. (2018): two steps of a random walk downstream and upstream, and optionally on one dense graph."""

    def __init__(self, inputs: int, outputs: int, dense: bool = False) -> None:
        super().__init__()
        graphs = 3 if dense else 2
        self.linear = nn.Linear((1 + 2 * graphs) * inputs, outputs)

    def forward(self, x: Tensor, walks: nn.ModuleList, dense: Tensor | None = None) -> Tensor:
        terms = [x]
        for walk in walks:
            once = walk(x)
            terms += [once, walk(once)]
        if dense is not None:
            once = torch.tensordot(dense, x, 1)
            terms += [once, torch.tensordot(dense, once, 1)]
        return self.linear(torch.cat(terms, -1))
