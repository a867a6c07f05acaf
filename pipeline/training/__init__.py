"""The training loop, and what it needs: a plan, an optimiser step, losses and a run's folder."""
