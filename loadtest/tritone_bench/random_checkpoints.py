from .random_models.random_checkpoints import *  # noqa: F403  # ALIAS
