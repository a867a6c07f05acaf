"""Causal linear filters along the last dimension, the steps. Each takes a few operators, however long the series is."""

import math

import torch
from torch import Tensor, nn


def fft_length(least: int) -> int:
    """The next length at which a Fourier transform is fast."""
    return min(factor * 2 ** math.ceil(math.log2(max(1, least / factor))) for factor in (2, 3, 5))


def summed_at(target: Tensor, by_pair: Tensor, targets: int) -> Tensor:
    return by_pair.new_zeros(targets, *by_pair.shape[1:]).index_add(0, target, by_pair)


def convolve(series: Tensor, kernels: Tensor, source: Tensor, target: Tensor, targets: int) -> Tensor:
    """Send series (sources, batch, kinds, steps) through kernels (pairs, kinds, taps), and sum them at the targets.

    The result is (targets, batch, steps). The kernels sum to one, and each series was steady before its first step.
    """
    steps = series.shape[-1]
    if not len(source):
        return series.new_zeros(targets, series.shape[1], steps)
    kernels = kernels[..., :steps]
    length = fft_length(steps + kernels.shape[-1])
    first = series[..., :1]
    spectra = torch.fft.rfft((series - first).to(kernels.dtype), length).index_select(0, source)
    sent = torch.view_as_real(spectra * torch.fft.rfft(kernels, length)[:, None]).sum(2)
    arrived = torch.fft.irfft(torch.view_as_complex(summed_at(target, sent, targets)), length)
    return arrived[..., :steps].to(series.dtype) + summed_at(target, first.sum(2).index_select(0, source), targets)


def from_each_issue(series: Tensor, issued: Tensor, future: int) -> Tensor:
    """From (..., steps and future) to (..., issues, 1 + future): the value at each issue time, and at its leads."""
    steps = issued[:, None] + torch.arange(future + 1, device=series.device)
    return series.index_select(-1, steps.flatten()).unflatten(-1, steps.shape)


def route_ahead(
    past: Tensor, coming: Tensor, issued: Tensor, kernels: Tensor, source: Tensor, target: Tensor, targets: int
) -> tuple[Tensor, Tensor]:
    """What arrives at the targets: (targets, batch, steps) so far, and (targets, batch, issues, future) ahead.

    `past` (sources, batch, steps) entered up to each issue time, and `coming` (sources, batch, issues, future) will
    enter after it. The kernels are (pairs, 1, taps).
    """
    future = coming.shape[-1]
    # The whole series is routed once. For each issue time, what entered later is then exchanged for what is forecast.
    entered = nn.functional.pad(past.to(kernels.dtype), (0, future))
    arrived = convolve(entered[:, :, None], kernels, source, target, targets)
    exchange = coming - from_each_issue(entered, issued, future)[..., 1:]
    lead = torch.arange(future, device=issued.device)
    shares = nn.functional.pad(kernels[:, 0], (future, future)).index_select(
        1, (future + lead - lead[:, None]).flatten()
    )
    moved = exchange.flatten(1, 2).index_select(0, source) @ shares.unflatten(1, (future, future))
    ahead = from_each_issue(arrived, issued, future)[..., 1:] + summed_at(target, moved, targets).unflatten(
        1, coming.shape[1:3]
    )
    return arrived[..., :-future].to(past.dtype), ahead.to(past.dtype)


def store_outflow(inflow: Tensor, store_steps: Tensor) -> Tensor:
    """The summed outflow (..., steps) of linear stores that start empty, from their inflow (..., stores, steps).

    It is computed in the precision of `store_steps`, the stores' time constants.
    """
    steps = inflow.shape[-1]
    age = torch.arange(steps, dtype=store_steps.dtype, device=inflow.device)
    # The limit keeps out denormal numbers, which are slow.
    response = -(-1 / store_steps[:, None]).expm1() * (-(age / store_steps[:, None]).clamp(max=40)).exp()
    length = fft_length(2 * steps)
    spectra = torch.fft.rfft(inflow.to(store_steps.dtype), length) * torch.fft.rfft(response, length)
    outflow = torch.fft.irfft(torch.view_as_complex(torch.view_as_real(spectra).sum(-3)), length)
    return outflow[..., :steps].to(inflow.dtype)


def running_mean(series: Tensor, memory_steps: float) -> Tensor:
    """An exponentially weighted mean of the steps so far."""
    step = torch.arange(series.shape[-1], dtype=series.dtype, device=series.device)
    age = step - step[:, None]
    weights = (-(age / memory_steps).clamp(0, 40)).exp() * (age >= 0)
    return series @ (weights / weights.sum(0))


def lagged(series: Tensor, steps: int = 1) -> Tensor:
    return nn.functional.pad(series, (steps, -steps))
