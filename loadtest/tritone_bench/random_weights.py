from .random_models.random_weights import *  # noqa: F403  # ALIAS
