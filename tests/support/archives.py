"""Editing saved archives."""

import json
import zipfile

import torch

PROGRAM = "models/model.json"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write(path, contents, compression=zipfile.ZIP_STORED, root="model/"):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in contents.items():
            archive.writestr(root + name, data)
    return path


def edited(source, target, change, member=PROGRAM):
    """A copy in which `change` has edited one JSON member in place."""
    contents = members(source)
    document = json.loads(contents[member])
    change(document)
    return write(target, contents | {member: json.dumps(document).encode()})


def labelled_cuda(source, target, index=0):
    """The file as a GPU host would have saved it: the same bytes, with every device in its JSON changed."""
    writer = torch._C.PyTorchFileWriter(str(target))
    for name, data in members(source).items():
        if name.endswith(".json"):
            data = data.replace(b'{"type": "cpu", "index": null}', b'{"type": "cuda", "index": %d}' % index)
            data = data.replace(b'{"as_string": "cpu"}', b'{"as_string": "cuda"}')  # the device of an autocast region
        if not name.startswith((".data/", "byteorder")):
            writer.write_record(name, data, len(data))
    writer.write_end_of_file()
    assert b'"cuda"' in members(target)[PROGRAM]
    return target
