from .random_models.published import *  # noqa: F403  # ALIAS
