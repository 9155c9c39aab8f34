"""`./run gpu-check`: proves and times the GPU path on random weights, with nothing installed and no network."""
