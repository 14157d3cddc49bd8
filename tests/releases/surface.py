"""All that a program can name: commands, routes and functions, each with its options or arguments."""

import inspect

from typer.main import get_command

import machine_core
from machine_api import cli, sdk
from machine_api.service import RESOURCES
from machine_api.service.endpoints import endpoints_of
from machine_core import loop, plugins


def surface():
    commands = (name for word in cli.COMMANDS for name in _command(get_command(cli.build(word)).commands[word], word))
    return sorted({*commands, *_routes(), *_python(machine_core), *_python(sdk), *_python(loop), *_python(plugins)})


def _command(command, words):
    yield f"machine {words}"
    yield from (f"machine {words} {flag}" for one in command.params for flag in one.opts if flag.startswith("-"))
    for verb, below in getattr(command, "commands", {}).items():
        yield from _command(below, f"{words} {verb}")


def _routes():
    for resource in RESOURCES.values():
        for endpoint in endpoints_of(resource).values():
            yield (route := f"{endpoint.method} {endpoint.path}")
            parameters = endpoint.signature.parameters
            body = parameters[endpoint.body].annotation.model_fields if endpoint.body else ()
            yield from (f"{route} {name}" for name in (*parameters, *body) if name != endpoint.body)


def _python(module):
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    for name in getattr(module, "__all__", own):
        yield from _member(f"{module.__name__}.{name}", getattr(module, name))


def _member(name, value):
    yield name
    if inspect.isfunction(value):
        yield from (f"{name}({argument})" for argument in inspect.signature(value).parameters if argument != "self")
    elif inspect.isclass(value):
        for attribute in (*vars(value), *inspect.get_annotations(value)):
            if not attribute.startswith(("_", "model_config")):
                yield from _member(f"{name}.{attribute}", vars(value).get(attribute))
