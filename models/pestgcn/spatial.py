"""The multi-view dynamic graph convolution and the global branch, equations 16 to 24."""

import torch
from torch import Tensor, nn

GLOBAL_VIEW = "correlation"


def has_edges(view: Tensor) -> bool:
    return bool(view.clone().fill_diagonal_(0).any())


def normalised(view: Tensor) -> Tensor:
    """Equation 16, with one self-loop for each gauge."""
    looped = view.float().clone().fill_diagonal_(1)
    degree = looped.sum(1, keepdim=True)
    return looped / (degree * degree.T).sqrt() if torch.equal(looped, looped.T) else looped / degree


class MultiViewConvolution(nn.Module):
    """Maps (batch, gauges, steps, width) to the same. A view with no edge has no weights and no share in the fusion."""

    local: Tensor
    overall: Tensor | None

    def __init__(self, views: dict[str, Tensor], gauges: int, width: int) -> None:
        super().__init__()
        local = {name: normalised(view) for name, view in views.items() if has_edges(view)}
        overall = local.pop(GLOBAL_VIEW, None)
        local = local or {"own": torch.eye(gauges)}
        self.names = list(local)
        self.register_buffer("local", torch.stack(list(local.values())), persistent=False)
        self.register_buffer("overall", overall, persistent=False)
        self.weight = nn.Parameter(torch.randn(len(local), width, width) / width**0.5)
        self.tau = nn.Parameter(torch.zeros(len(local))) if len(local) > 1 else None
        self.global_weight = None if overall is None else nn.Linear(width, width, bias=False)
        self.alpha = None if overall is None else nn.Parameter(torch.zeros(()))

    def view_weights(self) -> dict[str, float]:
        """Each view's factor in the fusion. They sum to 1."""
        shares = [1.0] if self.tau is None else self.tau.softmax(0).tolist()
        alpha = 1 if self.alpha is None else self.alpha.sigmoid().item()
        local = {name: alpha * share for name, share in zip(self.names, shares, strict=True)}
        return local if self.alpha is None else local | {GLOBAL_VIEW: 1 - alpha}

    def forward(self, x: Tensor) -> Tensor:
        z = x.transpose(1, 2).flatten(0, 1)
        attention = (z @ z.mT / z.shape[-1] ** 0.5).softmax(-1)  # equation 17
        mixed = ((self.local * attention[:, None]).flatten(1, 2) @ z).unflatten(1, self.local.shape[:2])
        by_view = (mixed.transpose(0, 1).flatten(1, 2) @ self.weight).relu()  # equations 19 to 21
        fused = (by_view if self.tau is None else self.tau.softmax(0) @ by_view.flatten(1)).view_as(z)
        if self.global_weight is not None and self.alpha is not None and self.overall is not None:
            alpha = self.alpha.sigmoid()
            fused = alpha * fused + (1 - alpha) * self.global_weight(self.overall @ z).relu()  # equations 23 and 24
        return fused.unflatten(0, (len(x), -1)).transpose(1, 2)
