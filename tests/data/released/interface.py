"""Describes the public interface as facts, one a line.

They are worded so that an addition only adds facts, and a change that could break a caller takes
one away.
"""

import argparse
import ast
import importlib.metadata
import inspect
import re
import typing
from pathlib import Path
from unittest import mock

import httpx
import tritonclient.grpc as grpcclient

import tritone
import tritone_backend
from helpers.serving import KEY
from helpers.support import ROOT

SOURCE_FOLDERS = "client", "python_backend", "build", "gateway", "loadtest", "cli"
PUBLIC_MODELS = "tts", "voices"
PROTOCOL_METHODS = {"__enter__", "__exit__", "__iter__", "__next__"}
PROTOCOL_METHODS |= {"__aenter__", "__aexit__", "__aiter__", "__anext__"}


def commands():
    return list(_command_facts("tritone", _root_parser()))


def _root_parser():
    """Stops the installed command as it starts to parse, whichever module has the parser."""
    (script,) = importlib.metadata.entry_points(group="console_scripts", name="tritone")
    stop = mock.patch.object(
        argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit
    )
    with stop as parse:
        try:
            script.load()()
        except SystemExit:
            return parse.call_args.args[0]


def _command_facts(command, parser):
    yield command
    positionals = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from _command_facts(f"{command} {name}", subparser)
        elif action.option_strings:
            for flag in action.option_strings:
                yield from _flag_facts(f"{command} {flag}", action)
        else:
            positionals.append(action)
    if not any(action.required and action.option_strings for action in parser._actions):
        least = sum(action.required for action in positionals)
        for count in range(least, len(positionals) + 1):
            yield f"{command} takes {count} arguments"


def _flag_facts(flag, action):
    if action.nargs in (0, "?", "*"):
        yield f"{flag} stands alone"
    if action.nargs != 0:
        yield f"{flag} takes a value"
    if action.nargs in ("+", "*"):
        yield f"{flag} takes several values"
    if isinstance(action, argparse._AppendAction):
        yield f"{flag} can be repeated"
    for choice in action.choices or ():
        yield f"{flag} accepts {choice}"
    chosen_later = action.default in (None, "", [])
    if action.nargs != 0 and not chosen_later:
        yield f"{flag} defaults to {_shown(action.default)}"


def _shown(default):
    if isinstance(default, float):
        return f"{default:g}"  # 30 and 30.0 are one default
    return repr(default)


def imports():
    facts = []
    for package in (tritone, tritone_backend):
        for name in package.__all__:
            facts += _object_facts(f"{package.__name__}.{name}", getattr(package, name))
    return facts


def _object_facts(name, value):
    yield name
    if inspect.isfunction(value):
        yield from _signature_facts(name, value)
    if not inspect.isclass(value):
        return
    if issubclass(value, Exception):
        for base in value.__mro__[1:-1]:
            yield f"{name} is caught as {base.__name__}"
        yield f"{name}.kind is {value.kind}"
        return
    yield from _signature_facts(name, value)
    yield from _member_facts(name, value)
    if hasattr(value, "stream"):
        stream_class = typing.get_type_hints(value.stream)["return"]
        yield from _member_facts(f"{name}.stream()", stream_class)


def _member_facts(owner, cls):
    for name, member in inspect.getmembers(cls):
        if name in PROTOCOL_METHODS:
            yield f"{owner}.{name}"
        elif name.startswith("_"):
            continue
        elif inspect.isfunction(member):
            as_bound = member.__get__(cls)  # leaves `self` out of the signature
            yield from _signature_facts(f"{owner}.{name}", as_bound)
        else:
            yield f"{owner}.{name}"


def _signature_facts(name, function):
    signature = inspect.signature(function)
    if inspect.iscoroutinefunction(function):
        yield f"{name} is awaited"
    else:
        yield f"{name} is called"
    for place, parameter in enumerate(signature.parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"{name} takes any keyword"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name} takes {parameter.name} in place {place}"
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            yield f"{name} takes {parameter.name} by keyword"
        if parameter.default is not parameter.empty:
            yield f"{name} defaults {parameter.name} to {_shown(parameter.default)}"
    for count in range(len(signature.parameters) + 1):
        try:
            signature.bind(*range(count))
        except TypeError:
            continue
        yield f"{name} takes {count} arguments"


def variables():
    """The environment variables that the source names. `Settings` derives others from fields."""
    paths = [path for folder in SOURCE_FOLDERS for path in Path(ROOT, folder).rglob("*.py")]
    names = set()
    for path in paths:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Constant) and re.fullmatch(r"TRITONE_\w+", str(node.value)):
                names.add(node.value)
    return sorted(names)


def tensors(running):
    facts = []
    with grpcclient.InferenceServerClient(running.grpc) as triton:
        for model in PUBLIC_MODELS:
            config = triton.get_model_config(model, as_json=True)["config"]
            for side in ("input", "output"):
                for tensor in config[side]:
                    shape = ", ".join(tensor["dims"])
                    facts.append(
                        f"{model} has the {side} {tensor['name']}: {tensor['data_type']} [{shape}]"
                    )
            required = sorted(
                tensor["name"] for tensor in config["input"] if not tensor.get("optional")
            )
            facts.append(f"{model} needs only the inputs {required}")
    return facts


def metrics(running):
    page = httpx.get(f"http://{running.metrics}/metrics", trust_env=False).text
    facts = set()
    for name, kind in re.findall(r"^# TYPE (tritone_\w+) (\w+)$", page, re.MULTILINE):
        facts.add(f"{name} is a {kind}")
    for name, labels in re.findall(r"^(tritone_\w+)\{(.*)\} ", page, re.MULTILINE):
        for label, value in re.findall(r'(\w+)="([^"]*)"', labels):
            facts.add(f"{name} has the label {label}")
            if label in ("reason", "stage"):
                facts.add(f"{name} has {label}={value}")
    return sorted(facts)


def get(running, path):
    return httpx.get(
        running.url + path, headers={"authorization": f"Bearer {KEY}"}, trust_env=False
    )


def routes(running):
    """The routes in the gateway's OpenAPI document, with their parameters and bodies' fields."""
    document = get(running, "/openapi.json").json()
    facts = []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            facts.append(route)
            for parameter in operation.get("parameters", []):
                facts.append(f"{route} takes {parameter['name']} in its {parameter['in']}")
            for field in _body_fields(operation, document):
                facts.append(f"{route} takes {field} in its body")
    return facts


def _body_fields(operation, document):
    try:
        reference = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
    except KeyError:
        return []
    schema_name = reference.rpartition("/")[2]
    return document["components"]["schemas"][schema_name]["properties"]
