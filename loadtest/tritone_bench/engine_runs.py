from .reference.int8_error import int8_error as int8_error  # ALIAS
