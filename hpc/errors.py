class ClusterError(Exception):
    """The job cannot go on, for a reason that the message gives in full."""
