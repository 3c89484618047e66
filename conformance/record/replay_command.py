"""The command that runs a case again, from any directory."""

import os
import shlex
from functools import cache

from conformance.adapter.registry import locate
from conformance.execute.executor import Executor

# Reading the entry points takes longer than running a small case.
_locate = cache(locate)


def replay_command(executor: Executor, what: str, seed: int) -> str:
    options, target = executor.options, executor.target
    words = ["collconf", "replay", what, "--backend", absolute_spec(target.spec), "--seed", str(seed)]
    for option, values in (
        ("--preload", map(_absolute_module, options.preload)),
        ("--expect", map(os.path.abspath, options.expect)),
        ("--require", options.require),
        ("--scenarios", options.scenarios if what.startswith("user/") else ()),
    ):
        words += [word for value in values for word in (option, value)]
    words += ["--capabilities", os.path.abspath(options.capabilities)] if options.capabilities else []
    words += ["--share-devices"] if options.share_devices else []
    words += ["--timeout-scale", f"{options.timeout_scale:g}"] if options.timeout_scale != 1 else []
    settings = [f"{name}={shlex.quote(value)}" for name, value in target.description.library.settings.items()]
    module, _, argument = _locate(target.spec)
    modules = [module, *(part.rpartition(":")[0] for part in argument.split("+")), *options.preload]
    if any(map(_is_in_working_directory, modules)):
        settings.append(f'PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{shlex.quote(os.getcwd())}')
    return " ".join([*settings, shlex.join(words)])


def absolute_spec(spec: str) -> str:
    """A backend's spec with the full path of each adapter file, also of those in `hierarchy:INNER+OUTER`."""
    module, name, argument = _locate(spec)
    if not argument:
        return f"{_absolute_module(module)}:{name}" if module.endswith(".py") else spec
    parts = [absolute_spec(part) if ".py:" in part else part for part in argument.split("+")]
    return spec.removesuffix(argument) + "+".join(parts)


def _absolute_module(name: str) -> str:
    return os.path.abspath(name) if name.endswith(".py") else name


def _is_in_working_directory(module: str) -> bool:
    package = module.partition(".")[0]
    return not module.endswith(".py") and (os.path.isdir(package) or os.path.isfile(f"{package}.py"))
