"""The models in torch: the single source of every graph. Imports nothing else of Tritone."""
