"""Torch modules: tensors in, tensors out.

Dimensions, named alike everywhere: `batch` (issue times), `past` and `future` (steps), `nodes`,
`gauges`, `channels` (inputs), `heads` and `width` (hidden features).
"""

# Named as text so that checking a configuration does not import torch.
REGISTRY = {
    "hydrogat": "models.hydrogat:HydroGat",
}
