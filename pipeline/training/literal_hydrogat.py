"""The speed baseline: HydroGAT's equations written the direct way, on PyTorch Geometric.

One GATConv call per gate, branch and hour, as Algorithm 1 reads. It times a full training
step (forward, loss, backward, AdamW) on a random D8 tree of a paper basin's size.
It leaves out the precipitation-aware attention bias, which could only make it slower.

    python -m pipeline.training.literal_hydrogat --basin crb --batch 8 --device cuda
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv

from hpc.memory import peak_gib
from models.interface import Network
from pipeline.training.benchmark import SIZES, random_basin

HOURS_IN = HOURS_OUT = 72
WINDOW, WIDTH, HEADS, FEED_FORWARD, DROPOUT = 24, 32, 2, 128, 0.1


def replicate(edges: Tensor, count: int, batch: int) -> Tensor:
    """Add self-loops and lay `batch` copies of the graph side by side."""
    edges = torch.cat([edges, torch.arange(count).expand(2, -1)], 1)
    return torch.cat([edges + i * count for i in range(batch)], 1)


class GruGat(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.update, self.reset, self.candidate = (
            GATConv(size, WIDTH // HEADS, heads=HEADS, add_self_loops=False) for size in (WIDTH, WIDTH, 2 * WIDTH)
        )

    def forward(self, e: Tensor, h: Tensor, edges: Tensor) -> Tensor:
        z = self.update(e, edges).sigmoid()
        r = self.reset(e, edges).sigmoid()
        c = self.candidate(torch.cat([e, r * h], -1), edges).tanh()
        return (1 - z) * h + z * c


class LiteralHydroGat(nn.Module):
    sites: Tensor
    position: Tensor

    def __init__(self, network: Network, batch: int) -> None:
        super().__init__()
        down, sites = network.downstream, network.gauge_node
        links = torch.stack([torch.arange(1, len(sites)), network.gauge_downstream[1:]])
        nodes = len(down)
        flow = torch.stack([torch.arange(1, nodes), down[1:]])
        self.register_buffer("flow_edges", replicate(flow, nodes, batch))
        self.register_buffer("gauge_edges", replicate(links, len(sites), batch))
        self.register_buffer("sites", torch.cat([sites + i * nodes for i in range(batch)]))
        hour = torch.arange(HOURS_IN)
        angle = hour[:, None] / 10000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
        self.register_buffer("position", torch.stack([angle.sin(), angle.cos()], -1).flatten(1))
        age = hour[:, None] - hour
        self.register_buffer("hidden", (age < 0) | (age >= WINDOW))
        self.embed = nn.Linear(2, WIDTH)
        self.encoder = nn.TransformerEncoderLayer(WIDTH, HEADS, FEED_FORWARD, DROPOUT, batch_first=True)
        self.encoder.self_attn.dropout = 0.0
        self.flow, self.catchment = GruGat(), GruGat()
        self.alpha = nn.Parameter(torch.zeros(HEADS))
        self.rain = nn.Conv1d(1, WIDTH, HOURS_OUT)
        self.lead = nn.Parameter(torch.randn(WIDTH, HOURS_OUT))
        self.head = nn.Sequential(nn.Conv1d(2 * WIDTH, WIDTH, 1), nn.ReLU(), nn.Conv1d(WIDTH, 1, 1))

    def encode(self, past: Tensor) -> Tensor:
        return self.encoder(self.embed(past) + self.position, src_mask=self.hidden)

    def predict(self, state: Tensor, rain: Tensor) -> Tensor:
        state = state[:, :, None].expand(-1, -1, HOURS_OUT)
        ahead = self.rain(nn.functional.pad(rain[:, None], (HOURS_OUT - 1, 0))) + self.lead
        return self.head(torch.cat([state, ahead], 1))[:, 0]

    def forward(self, past: Tensor, rain: Tensor) -> Tensor:
        """past: (batch * nodes, hours in, 2); rain: (batch * gauges, hours out)."""
        alpha = self.alpha.sigmoid().repeat_interleave(WIDTH // HEADS)
        h = past.new_zeros(len(past), WIDTH)
        for e in self.encode(past).unbind(1):
            by_flow = self.flow(e, h, self.flow_edges)
            by_gauge = self.catchment(e[self.sites], h[self.sites], self.gauge_edges)
            h = by_flow.index_copy(0, self.sites, alpha * by_flow[self.sites] + (1 - alpha) * by_gauge)
        return self.predict(h[self.sites], rain)


def training_step(model: nn.Module, basin: str, batch: int, device: str) -> Callable[[], Tensor]:
    """Return a function that runs one optimiser step on fixed random data."""
    nodes, gauges = SIZES[basin]
    past = torch.rand(batch * nodes, HOURS_IN, 2, device=device)
    rain, target = torch.rand(2, batch * gauges, HOURS_OUT, device=device)
    gpu = device == "cuda"
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=1e-4, fused=gpu, capturable=gpu)

    def step() -> Tensor:
        optimiser.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=gpu, cache_enabled=False):
            loss = nn.functional.mse_loss(model(past, rain).float(), target)
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def median_ms(step: Callable[[], object], device: str, warmup: int, runs: int) -> float:
    times = []
    for _ in range(warmup + runs):
        start = time.perf_counter()
        step()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[warmup:])


def captured(step: Callable[[], object]) -> Callable[[], object]:
    """The same step, replayed from one CUDA graph."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--basin", choices=SIZES, default="crb")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--cuda-graph", action="store_true")
    args = parser.parse_args()
    model = LiteralHydroGat(random_basin(*SIZES[args.basin]), args.batch).to(args.device)
    step = training_step(model, args.basin, args.batch, args.device)
    ms = median_ms(captured(step) if args.cuda_graph else step, args.device, 2, args.runs)
    result = vars(args) | {"ms_per_step": round(ms, 2), "windows_per_s": round(1e3 * args.batch / ms, 2)}
    result["peak_gib"] = round(peak_gib(torch.device(args.device)), 2)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
