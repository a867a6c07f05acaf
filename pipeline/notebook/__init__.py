"""What the Python API adds to the commands: data in memory, and a trained run as an object."""
