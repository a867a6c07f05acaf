"""The settings of a model and of its training."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from models import REGISTRY
from pipeline.conf.section import Section
from pipeline.conf.series import ForcingName


class Views(Section):
    meta_paths: bool = True
    """pestgcn: the three meta-path graphs."""
    dynamic: bool = True
    """pestgcn: the graph of DTW similarity."""
    kernel_quantile: float = Field(default=0.5, ge=0, le=1)
    """The Gaussian kernel's width, as a quantile of the river distances between gauges."""
    kernel_km: PositiveFloat | None = None
    """That width outright."""
    dtw_quantile: float = Field(default=0.3, ge=0, le=1)
    """The share of gauge pairs that DTW links."""
    dtw_threshold: PositiveFloat | None = None
    """In its place, the largest linked distance: per step, in standard deviations."""
    dtw_band_hours: float = Field(default=72, ge=0, le=1000)
    """How far DTW may shift a series."""
    correlation_threshold: float = Field(default=0.7, ge=0, le=1)
    """The Pearson correlation above which the global graph links two gauges."""


class Model(Section):
    name: str = Field(default="hydrogat_stream", json_schema_extra={"enum": list(REGISTRY)})
    """Also written as model=NAME. The default is hydrogat for recipe=paper and for pipeline.scaling."""
    width: PositiveInt = 32
    """Hidden features."""
    heads: PositiveInt = 2
    """Attention heads."""
    feed_forward: PositiveInt = 128
    """Width of the encoder's feed-forward block."""
    attention_window: PositiveInt = 24
    """Steps that a query attends to."""
    layers: PositiveInt = 2
    """Of pestgcn's encoder and decoder, and of gcrnn's convolutions."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """Share of features dropped in training."""
    anchor: bool = True
    """Mix a learned share of the latest discharge into each lead."""
    future_rain: Literal["catchment", "cell", "none"] = "catchment"
    """Whose forecast rain a gauge gets: its catchment's mean, its own node's, or none."""
    forcing: tuple[ForcingName, ...] | None = None
    """Forcings that the model reads besides rain; by default all of the basin's."""
    physics: bool = False
    """Also read the runoff model's channels."""
    edge_weights: Literal["none", "distance"] = "none"
    """hydrogat: weigh messages by the nearness of their sender."""
    encoder: Literal["transformer", "naive"] = "transformer"
    """hydrogat: `naive` is attention alone."""
    convolution: Literal["gat", "chebyshev"] = "gat"
    """hydrogat: the graph convolution inside the GRUs."""
    catchment_edges: bool = True
    """hydrogat: the branch on edges between gauges."""
    fusion: Literal["alpha", "mlp"] = "alpha"
    """hydrogat: how the two branches join."""
    temporal: Literal["attention", "lstm", "convolution", "none"] = "attention"
    """pestgcn: the temporal module."""
    teacher_forcing: bool = False
    """pestgcn: in training, decode from the observed flow and not from the model's own."""
    views: Views = Views()
    pixel_width: PositiveInt = 8
    """hydrogat_stream: hidden features at each node; `width` is that at the gauges."""
    members: PositiveInt = 4
    """hydrogat_stream: how many gauge models are trained side by side and averaged."""
    graph: bool = True
    """hydrogat_stream: false leaves catchment means, and no edges."""
    warm_up: PositiveInt = 128
    """hydrogat_stream: steps before a chunk's first issue time."""
    chunk: PositiveInt = 128
    """hydrogat_stream: issue times in a chunk."""
    outages: float = Field(default=0.25, ge=0, le=1)
    """hydrogat_stream: the chance that training hides a gauge for part or all of a chunk."""

    @field_validator("name")
    @classmethod
    def _registered(cls, name: str) -> str:
        if name not in REGISTRY:
            raise ValueError(f"is not a model; choose from {', '.join(REGISTRY)}")
        return name

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        if self.name == "hydrogat_stream" and (self.pixel_width % self.heads or self.width < 2):
            raise ValueError(f"pixel_width must be a multiple of heads {self.heads}, and width 2 or more")
        return self


class Train(Section):
    epochs: PositiveInt = 20
    """Each ends with a validation and a checkpoint."""
    epoch_steps: PositiveInt | None = 100
    """Most optimiser steps in an epoch, spread evenly over the period; null takes every window."""
    stride: PositiveInt = 1
    """Take every n-th issue time."""
    order: Literal["random", "sequential"] = "random"
    """Order of the windows within a lane."""
    batch: PositiveInt | None = None
    """Global batch, a multiple of the ranks; by default the least from 8 up, or for `paper` 8 per rank."""
    micro_batch: PositiveInt | None = None
    """Most windows in one pass; by default what fits the device."""
    loss: Literal["mse", "mae", "huber"] = "mse"
    """On the scaled discharge."""
    scaling: Literal["log", "linear", "standard"] = "log"
    """log1p and then to [0, 1], straight to [-1, 1], or by mean and standard deviation."""
    lr: PositiveFloat = 0.01
    """Peak learning rate of AdamW."""
    schedule: Literal["cosine", "constant"] = "cosine"
    weight_decay: float = Field(default=1e-4, ge=0)
    """Of AdamW."""
    clip_norm: PositiveFloat | None = 1.0
    """Largest gradient norm."""
    patience: PositiveInt | None = None
    """Stop after this many epochs without a better validation loss."""
    val_windows: PositiveInt | None = 512
    """Most validation windows, spread evenly; null takes all."""
    impute: bool = False
    """Fill the training period's discharge gaps by the paper's two steps."""
    withhold: tuple[str, ...] = ()
    """Gauges whose records the run never sees, so that they score as ungauged."""
    start_from: Path | None = None
    """A checkpoint or a run's folder whose weights to fine-tune; it may be of another basin."""
    checkpoint_minutes: float = Field(default=3, ge=0)
    """Time between checkpoints inside an epoch."""
