"""Fixed-weight convolutions on a sparse graph. Tensors are node-major: (nodes, ..., features)."""

import warnings

import torch
from torch import Tensor, nn

from models.interface import Network


def adjacency(downstream: Tensor, weight: Tensor | None = None) -> Tensor:
    """A forest as a sparse matrix whose row i lists the nodes that flow into i."""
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

    def __init__(self, graph: Tensor, kind: str, self_loops: bool = False) -> None:
        super().__init__()
        size = len(graph)
        if kind == "symmetric":
            graph = graph + graph.t()
        if self_loops:
            graph = graph + _sparse(torch.arange(size).expand(2, -1), torch.ones(size), size)
        edges, weight = graph.coalesce().indices(), graph.coalesce().values()
        degree = torch.zeros(size).index_add(0, edges[0], weight)[edges]
        self.register_buffer("edges", edges, persistent=False)
        self.register_buffer("weight", weight / (degree[0] if kind == "walk" else degree.prod(0).sqrt()), False)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(1)
        sent = rows.index_select(0, self.edges[1]) * self.weight[:, None].to(x.dtype)
        return torch.zeros_like(rows).index_add_(0, self.edges[0], sent).view_as(x)


class Chebyshev(nn.Module):
    """Defferrard et al. (2016), with three terms and 2 as the Laplacian's largest eigenvalue."""

    def __init__(self, graph: Tensor, inputs: int, outputs: int) -> None:
        super().__init__()
        self.propagate, self.linear = Propagate(graph, "symmetric"), nn.Linear(3 * inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        first = -self.propagate(x)
        return self.linear(torch.cat([x, first, -2 * self.propagate(first) - x], -1))


class Diffusion(nn.Module):
    """Li et al. (2018): two steps of a random walk downstream and upstream, and optionally on one dense graph."""

    def __init__(self, graph: Tensor, inputs: int, outputs: int, dense: bool = False) -> None:
        super().__init__()
        self.walks = nn.ModuleList([Propagate(graph, "walk"), Propagate(graph.t(), "walk")])
        self.linear = nn.Linear((7 if dense else 5) * inputs, outputs)

    def forward(self, x: Tensor, dense: Tensor | None = None) -> Tensor:
        terms = [x]
        for walk in self.walks:
            terms += [once := walk(x), walk(once)]
        if dense is not None:
            terms += [once := torch.tensordot(dense, x, 1), torch.tensordot(dense, once, 1)]
        return self.linear(torch.cat(terms, -1))
