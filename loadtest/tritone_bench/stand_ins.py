from .random_models.stand_ins import *  # noqa: F403  # ALIAS
