from .random_models.hollow import hollow_bundle as hollow_bundle  # ALIAS
