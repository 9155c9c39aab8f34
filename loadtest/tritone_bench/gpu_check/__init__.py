"""`./run gpu-check`: checks and times the GPU path, on random weights.

It installs nothing and uses no network, so it may import only what a machine for GPU work usually
has. `./run` lists those packages.

The check is made of parts (`plan`). The command (`__main__`) runs each in a process of its own
(`part_process`). That process does the work (`part`) and tells what it finds as it goes (`news`).
The command saves the news, and prints it in words (`report`).
"""
