"""What a build offers to scripts, as facts of one line each.

data/released holds the facts of each release, and a later build must have at least those. So a fact is
worded to stay true when something is added beside it.
"""

import ast
import dataclasses
import inspect
import json
import re
import subprocess
import typing

import h5py
import numpy as np
import tifffile

from helpers import (
    CENTER,
    DEGREES,
    SINORAY,
    answer,
    corrected,
    integrals,
    read_record,
    run,
    write_exchange,
    write_tiff_scan,
)

WRONG_USAGE = 2
FLAG_IN_HELP = re.compile(r"^ {2,6}(?:(-\w), )?(--[\w-]+)(\[=<| <)?", re.MULTILINE)
JSON_TYPES = {
    type(None): "null",
    bool: "a boolean",
    int: "an integer",
    float: "a float",
    str: "a string",
    list: "an array",
    dict: "an object",
}
#: Keys of `devices` that are null on some machines.
NULL_OR_STRING = ["driver", "cufft", "problem"]
CLASS_PROTOCOLS = ["__call__", "__cuda_array_interface__", "__dlpack__", "__dlpack_device__"]


def commands():
    listing = run("--help").stdout.partition("Commands:\n")[2].partition("\n\n")[0]
    return [name for name in re.findall(r"^  (\w+)", listing, re.MULTILINE) if name != "help"]


def flag_facts():
    """The flags of each command, as its help lists them."""
    facts = set()
    for command in [[], *([name] for name in commands())]:
        prefix = " ".join(["sinoray", *command])
        for short, flag, value in FLAG_IN_HELP.findall(run(*command, "--help").stdout):
            if short:
                facts.add(f"{prefix} {flag} is also {short}")
            if value == " <":
                facts.add(f"{prefix} {flag} takes a value")
            else:
                facts.add(f"{prefix} {flag} needs no value")
            if value == "[=<":
                facts.add(f"{prefix} {flag} takes a value after =")
    return facts


class Probe:
    """Runs commands on a small scan, to learn which values they accept."""

    def __init__(self, folder):
        self.folder = folder
        write_exchange(folder / "scan.h5")
        np.save(folder / "volume.npy", np.ones((1, 8, 8), "f4"))

    def run(self, command, option):
        # A flag that is given twice takes its last value.
        usual = {
            "recon": ["scan.h5", "-o", "made.npy", "--overwrite", "--resume=false", "--rows", "0"],
            "info": ["scan.h5"],
            "center": ["scan.h5"],
            "project": ["volume.npy", "-o", "made.npy", "--overwrite", "--views", "4", "--range", "180"],
        }
        arguments = [SINORAY, command, *usual[command], option]
        return subprocess.run(arguments, capture_output=True, text=True, timeout=300, cwd=self.folder)

    def accepts(self, command, flag, value):
        """A run may still fail for want of the hardware that the value names."""
        done = self.run(command, f"{flag}={value}")
        assert "panicked" not in done.stderr, done.stderr
        return done.returncode != WRONG_USAGE


def type_facts(prefix, path, value):
    facts = {f"{prefix}: {path or '.'} is {JSON_TYPES[type(value)]}"}
    if isinstance(value, dict):
        for key, inner in value.items():
            facts |= type_facts(prefix, f"{path}.{key}", inner)
    if isinstance(value, list):
        for inner in value:
            facts |= type_facts(prefix, f"{path}[]", inner)
    return facts


def json_facts(folder):
    """The keys and types of `--json` and of stored records, from runs that between them fill every key."""
    scan = write_exchange(folder / "scan.h5")
    with h5py.File(write_exchange(folder / "described.h5"), "a") as file:
        detector = "measurement/instrument/detector"
        file.create_dataset(f"{detector}/actual_pixel_size_x", data=2.0).attrs["units"] = "um"
        file.create_dataset("measurement/instrument/monochromator/energy", data=20.0).attrs["units"] = "keV"
        distance = "measurement/instrument/detector_motor_stack/setup/z"
        file.create_dataset(distance, data=10.0).attrs["units"] = "mm"
    tiffs = write_tiff_scan(folder / "tiffs")
    (tiffs / "p_7.tif").unlink()
    np.save(folder / "noise.npy", np.random.default_rng(0).random((4, len(DEGREES), 50), "f4"))
    leaning = [integrals(rows=1, center=CENTER + 0.05 * (row - 32))[:, 0] for row in range(64)]
    np.save(folder / "tilted.npy", np.array(leaning, "f4"))
    np.save(folder / "frame.npy", np.ones((1, *corrected().shape[::2]), "f4"))
    np.save(folder / "flat.npy", np.full((2, *corrected().shape[::2]), 3e4, "f4"))
    np.savetxt(folder / "angles.txt", DEGREES)

    on_cpu = ["--backend", "cpu"]
    recon = ["recon", scan, "--center", CENTER, *on_cpu]
    everything = [
        *("--angles", folder / "angles.txt", "--flats", folder / "flat.npy", "--skip-flats", 0),
        *("--skip-darks", 0, "--dataset", "/exchange/data", "--pixel-size", "2um", "--air", "0:3"),
        *("--outliers", 0.1, "--rings", "vo", "--paganin", 10, "--energy", "20keV", "--distance", "1mm"),
        *("--unsharp", "1,1", "--smooth", 1, "--size", 40, "--roi", "2:30,4:20", "--kernel", "cpu-portable"),
        *("--dtype", "u16", "--window", "0:100", "--shard", "0/1"),
    ]
    munch = ["--rings", "munch", "--darks", folder / "frame.npy"]
    arc = ["--range", 180]
    runs = {
        "recon": [*recon, "-o", folder / "plain.npy"],
        "recon with options": [*recon, "-o", folder / "full.npy", *everything],
        "recon to a folder": [*recon, "-o", folder / "slices", *munch],
        "merge": ["merge", folder / "full.npy"],
        "info": ["info", scan],
        "info with metadata": ["info", folder / "described.h5"],
        "info with a missing view": ["info", tiffs, *arc],
        "info without angles": ["info", folder / "noise.npy"],
        "center": ["center", scan, *on_cpu],
        "center with trials": ["center", scan, *on_cpu, "--try", "23:25:1", "-o", folder / "trials"],
        "center of noise": ["center", folder / "noise.npy", *on_cpu, *arc],
        "center with a tilt": ["center", folder / "tilted.npy", *on_cpu, *arc],
        "project": ["project", folder / "plain.npy", "-o", folder / "views.npy", "--views", 4, *arc, *on_cpu],
        "phantom": ["phantom", "-o", folder / "phantom.h5", "--views", 4, "--width", 8],
    }
    results = {name: answer(*arguments) for name, arguments in runs.items()}

    devices = answer("devices")
    for key in NULL_OR_STRING:
        if key in devices and devices[key] is None:
            devices[key] = ""
    # The entries of GPUs are left out, so that a snapshot holds on any machine.
    results["devices"] = devices | {"gpus": devices["gpus"][:0]}

    results["record"] = read_record(folder / "plain.npy")
    results["record of a shard with options"] = read_record(folder / "full.npy.shards/0-of-1.npy")
    results["record of a folder"] = read_record(folder / "slices")
    results["record of sinograms"] = read_record(folder / "views.npy")
    with tifffile.TiffFile(folder / "slices/slice_00000.tif") as file:
        results["record in a slice"] = json.loads(file.pages[0].description)
    return set().union(*(type_facts(name, "", result) for name, result in results.items()))


def literal_values(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [value for inner in typing.get_args(annotation) for value in literal_values(inner)]


def keyword_options(function, parameter):
    """The keys and types of the TypedDict in `**options: Unpack[...]`."""
    name = re.fullmatch(r"Unpack\[(.+)\]", parameter.annotation).group(1)
    return typing.get_type_hints(eval(name, function.__globals__))


def signature_facts(name, function):
    facts = set()
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_KEYWORD:
            for option, annotation in keyword_options(function, parameter).items():
                facts.add(f"{name} takes the keyword {option}")
                facts |= {f"{name} takes {option}={value!r}" for value in literal_values(annotation)}
            continue
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            facts.add(f"{name} takes the keyword {parameter.name}")
        if parameter.kind is not parameter.KEYWORD_ONLY:
            facts.add(f"{name} takes {parameter.name} in position {position}")
        if parameter.default is not parameter.empty:
            facts.add(f"{name} defaults to {parameter.name}={parameter.default!r}")
    needed = [one.name for one in parameters if one.default is one.empty and one.kind is not one.VAR_KEYWORD]
    # An argument that gains a default breaks no call that gives it.
    spare = [
        one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD and one.name not in needed
    ]
    for count in range(len(spare) + 1):
        facts.add(f"{name} needs only ({', '.join(needed + spare[:count])})")
    return facts


def assigned_attributes(method):
    """The names that a method assigns as `self.name`."""
    tree = ast.parse(inspect.getsource(method).strip())
    stores = [n for n in ast.walk(tree) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
    return {node.attr for node in stores if ast.unparse(node.value) == "self"}


def class_facts(name, cls):
    if issubclass(cls, BaseException):
        return {f"{name} is a {base.__name__}" for base in cls.__mro__[1:-1]}
    facts = set()
    if dataclasses.is_dataclass(cls):
        # These are results, so their constructors are no part of the interface.
        attributes = {field.name for field in dataclasses.fields(cls)}
        facts |= {f"{name} has the field {field}" for field in attributes if not field.startswith("_")}
    else:
        attributes = assigned_attributes(cls.__init__)
        facts |= signature_facts(name, cls.__init__)
    facts |= {f"{name} has {attribute}" for attribute in attributes if not attribute.startswith("_")}
    for attribute in dir(cls):
        if attribute.startswith("_") and attribute not in CLASS_PROTOCOLS:
            continue
        facts.add(f"{name} has {attribute}")
        if inspect.isfunction(getattr(cls, attribute)):
            facts |= signature_facts(f"{name}.{attribute}", getattr(cls, attribute))
    return facts


def python_facts(module):
    """The public names of a module and its public submodules, and how each is called."""
    facts = set()
    if hasattr(module, "__version__"):
        facts.add(f"{module.__name__} has __version__")
    for public in module.__all__:
        name = f"{module.__name__}.{public}"
        value = getattr(module, public)
        facts.add(f"{module.__name__} has {public}")
        if inspect.ismodule(value):
            facts |= python_facts(value)
        elif inspect.isclass(value):
            facts |= class_facts(name, value)
        elif inspect.isfunction(value):
            facts |= signature_facts(name, value)
    return facts
