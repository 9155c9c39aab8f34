from .dsm.config import EMBEDDING as EMBEDDING  # ALIAS
