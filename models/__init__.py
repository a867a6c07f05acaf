"""Torch modules: tensors in, tensors out.

Dimensions, named alike everywhere: `batch` (issue times), `past` and `future` (steps), `nodes`,
`gauges`, `channels` (inputs), `heads` and `width` (hidden features).
"""

# Named as text so that checking a configuration does not import torch.
REGISTRY = {
    "hydrogat": "models.hydrogat:HydroGat",
    "hydrogat_stream": "models.hydrogat_stream:HydroGatStream",
    "pestgcn": "models.pestgcn:PestGcn",
    "persistence": "models.baselines.persistence:Persistence",
    "lstm": "models.baselines.lstm:SequenceLstm",
    "dcrnn": "models.baselines.dcrnn:Dcrnn",
    "graph_wavenet": "models.baselines.graph_wavenet:GraphWaveNet",
    "rgcn": "models.baselines.rgcn:Rgcn",
    "gcrnn": "models.baselines.gcrnn:Gcrnn",
    "stgcn_wave": "models.baselines.stgcn_wave:StgcnWave",
}
