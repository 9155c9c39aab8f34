"""All that touches Triton: the models' adapters, which run inside it, and the launcher."""
