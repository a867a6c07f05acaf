"""HydroGAT: a temporal transformer per node, then GRU-GAT routing on flow and catchment edges."""
