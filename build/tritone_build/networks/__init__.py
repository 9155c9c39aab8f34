"""The models in torch: the single source of every graph. They import nothing else of Tritone.

A stage's operation is a method of a network. It is a function of named tensors, the inputs and the
state together, with a row for each stream. `catalog.py` says which network runs each stage. A
network also has these, for the exporter and the torch runtime:

- `state(rows)` gives the state of fresh streams, which is zeros.
- `example(method, rows)` gives inputs of the right names, shapes and types.
- `open_ended`, if present, names the inputs whose second axis can have any length.
- `fusible()`, if present, lists the functions that are worth compiling.

Parameters are named as in the makers' weight files, which explains most of the odd names here.

In shapes, B is the batch, T the time, C the channels, H the attention heads, D the size of a head,
S the length of a KV cache, and Q the codebooks.
"""
