"""A module for each command of `tritone`. `tritone_cli.parser` lists them.

Each has a `SUMMARY`, an `add_arguments(parser)` that declares its flags, and a `run(args)`.

Every one of them is imported to build the parser, and `--help` must be quick on a bare install,
which has only the client. So a command imports anything heavy inside the function that uses it.
"""
