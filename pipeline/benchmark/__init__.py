"""What `thalweg bench` and `thalweg scaling` measure."""
