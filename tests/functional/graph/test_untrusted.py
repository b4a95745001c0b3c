"""An audit runs no code from the file. Each hostile file here would only create a marker in the test's own folder."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import splitcheck
from splitcheck.graph.archive import bounds, container, text_rules
from splitcheck.graph.archive.load import open_model
from tests.support import archives
from tests.support.models import export

WEIGHTS = "data/weights/model_weights_config.json"
TOUCH = "__import__('pathlib').Path('marker').touch()"


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


@pytest.fixture(autouse=True)
def marker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("planted.py").write_text(f"{TOUCH}\nthing = list\n")
    return Path("marker")


def substituted(source, old, new):
    contents = archives.members(source)
    assert old.encode() in contents[archives.PROGRAM]
    changed = {
        name: data.replace(old.encode(), json.dumps(new)[1:-1].encode()) if name.endswith(".json") else data
        for name, data in contents.items()
    }
    return archives.write(Path("hostile.pt2"), changed)


def torch_pickle(value):
    torch.save(value, "pickled.pt")
    return Path("pickled.pt").read_bytes()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("dynamic_batch", "Symbol(", f"{TOUCH} or Symbol("),
        ("dynamic_batch", "Symbol(", f'Add("{TOUCH}", 1) + Symbol('),
        ("dynamic_batch", "Symbol(", "Pow(Integer(9), Pow(Integer(9), Integer(60))) + Symbol("),
        ("whole", "torch.ops.aten.sin.default", "torch.os.system"),
        ("whole", "torch.ops.aten.sin.default", "torch.hub.load"),
        ("whole", "torch.ops.aten.sin.default", "_operator.methodcaller"),
        ("whole", "torch.ops.aten.sin.default", "torch.ops.debugprims.load_tensor.default"),
        ("whole", "torch.ops.aten.sin.default", "torch.ops.aten.sin.op"),
        ("whole", "inputs_0", f"x={TOUCH}"),
        ("thumbnailer", "conv.weight", f'conv") or {TOUCH} or ("'),
        ("thumbnailer", "conv.weight", "__class__.weight"),
    ],
)
def test_code_in_a_name_or_an_expression_is_refused(name, old, new, pt2, marker):
    with pytest.raises(splitcheck.SplitcheckError, match="allow-list"):
        splitcheck.audit(substituted(pt2(name), old, new))
    assert not marker.exists()


def test_torchs_own_loader_does_run_such_an_expression(pt2, marker):
    torch.export.load(substituted(pt2("dynamic_batch"), "Symbol(", f"{TOUCH} or Symbol("))
    assert marker.exists()


def signature(document):
    return document["graph_module"]["module_call_graph"][0]["signature"]


@pytest.mark.parametrize(
    "change",
    [
        lambda d: signature(d).update(in_spec=signature(d)["in_spec"].replace("left", f"a'] or {TOUCH} or L['")),
        lambda d: signature(d).update(
            in_spec=signature(d)["in_spec"].replace("mode", "a=exit()"), forward_arg_names=None
        ),
        lambda d: signature(d).update(forward_arg_names=[f"a={TOUCH}", "b", "c"]),
        lambda d: next(given for given in d["graph_module"]["graph"]["inputs"] if "as_string" in given).update(
            as_string=f"' or {TOUCH} or '"
        ),
    ],
)
def test_code_in_an_input_is_refused(change, pt2, marker):
    with pytest.raises(splitcheck.SplitcheckError, match="allow-list"):
        splitcheck.audit(archives.edited(pt2("keywords"), Path("hostile.pt2"), change))
    assert not marker.exists()


@pytest.mark.parametrize("filename", [{"as_string": "marker"}, {"as_tensor": {"name": "inputs_0"}}])
def test_an_operator_that_touches_files_is_refused(filename, marker):
    torch.export.save(export(lambda x: x + torch.ones(4), torch.rand(4)), "plain.pt2")

    def reads_a_file(document):
        given = {"filename": filename, "shared": {"as_bool": True}, "size": {"as_int": 4}}
        document["graph_module"]["graph"]["nodes"][0].update(
            target="torch.ops.aten.from_file.default",
            inputs=[{"name": name, "arg": arg, "kind": 1} for name, arg in given.items()],
        )

    with pytest.raises(splitcheck.SplitcheckError, match=r"from_file.*allow-list"):
        splitcheck.audit(archives.edited("plain.pt2", Path("hostile.pt2"), reads_a_file))
    assert not marker.exists()


def out_spec(kind, context):
    spec = {"type": kind, "context": context, "children_spec": [{"type": None, "context": None, "children_spec": []}]}
    return lambda document: signature(document).update(out_spec=json.dumps([1, spec]))


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document.update(guards_code=[TOUCH]),
        out_spec(
            "collections.defaultdict",
            {"default_factory_module": "planted", "default_factory_name": "thing", "dict_context": ["a"]},
        ),
        out_spec("builtins.dict", json.dumps([{"__enum__": True, "fqn": "planted:thing", "name": "a"}])),
        lambda document: document["graph_module"]["graph"]["nodes"][0]["metadata"].update(
            stack_trace=f'"""\n{TOUCH}\n"""'
        ),
    ],
)
def test_code_that_an_audit_does_not_need_is_left_unread(change, pt2, marker):
    assert (
        splitcheck.audit(archives.edited(pt2("whole"), Path("hostile.pt2"), change)).models[0].results[0].engines == 1
    )
    assert not marker.exists()


@pytest.mark.parametrize("command", [["audit"], ["fix", "--output", "fixed.pt2"]])
def test_sample_inputs_run_no_code(command, pt2, marker, cli):
    extra = {
        "data/sample_inputs/model.pt": torch_pickle(Touches()),
        "data/aotinductor/model/model.so": b"not a library",
    }
    assert cli(*command, archives.write(Path("hostile.pt2"), archives.members(pt2("thumbnailer")) | extra)).code == 0
    assert not marker.exists()


def test_a_pickled_weight_needs_the_flag(pt2, marker, cli):
    contents = archives.members(pt2("thumbnailer"))
    config = json.loads(contents[WEIGHTS])
    config["config"]["conv.bias"] |= {"use_pickle": True, "path_name": "pickled"}
    contents[WEIGHTS] = json.dumps(config).encode()
    run = cli(archives.write(Path("hostile.pt2"), contents | {"data/weights/pickled": pickle.dumps(Touches())}))
    assert run.code == 3
    assert "--allow-pickle" in run.err
    assert not (marker.exists())
    honest = contents | {"data/weights/pickled": torch_pickle(torch.nn.Parameter(torch.ones(4)))}
    assert cli(archives.write(Path("honest.pt2"), honest), "--allow-pickle").code == 0


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("MEMBERS", 3),
        ("JSON_BYTES", 1000),
        ("JSON_VALUES", 100),
        ("NESTING", 4),
        ("NODES", 2),
        ("EXPRESSION_CHARS", 10),
    ],
)
def test_each_limit_refuses(limit, value, pt2, monkeypatch):
    path = pt2("dynamic_width")
    monkeypatch.setattr(bounds, limit, value)
    text_rules.size_expression.cache_clear()
    with pytest.raises(splitcheck.SplitcheckError, match="over the limit"):
        splitcheck.audit(path)


def test_a_huge_zip_directory_is_refused(pt2, monkeypatch):
    monkeypatch.setattr("splitcheck.graph.archive.container.MOST_DIRECTORY_BYTES", 100)
    with pytest.raises(splitcheck.SplitcheckError, match="bytes of zip directory"):
        splitcheck.audit(pt2("dynamic_width"))


def test_deep_json_and_a_weight_bomb_are_refused(pt2, monkeypatch):
    contents = archives.members(pt2("thumbnailer"))
    with pytest.raises(splitcheck.SplitcheckError, match="nesting"):
        splitcheck.audit(archives.write(Path("deep.pt2"), contents | {archives.PROGRAM: b"[" * 200_000}))
    monkeypatch.setattr(bounds, "UNPACKED_BYTES", 0)
    with pytest.raises(splitcheck.SplitcheckError, match="unpack"):
        splitcheck.audit(
            archives.write(
                Path("bomb.pt2"), contents | {"data/weights/weight_0": bytes(9_000_000)}, zipfile.ZIP_DEFLATED
            )
        )


@pytest.mark.parametrize(("compression", "says"), [(zipfile.ZIP_DEFLATED, "100 times"), (zipfile.ZIP_STORED, "values")])
def test_json_that_would_take_a_gigabyte_is_refused_unparsed(compression, says, pt2, cli, monkeypatch):
    contents = archives.members(pt2("whole"))
    contents[archives.PROGRAM] = contents[archives.PROGRAM][:-1] + b', "junk": [' + b"[]," * 15_000_000 + b"0]}"
    monkeypatch.setattr(container, "json", None)
    run = cli(archives.write(Path("bomb.pt2"), contents, compression))
    assert run.code == 3
    assert "over the limit" in run.err
    assert says in run.err


def test_a_weight_that_is_cut_short_is_refused(pt2):
    with pytest.raises(splitcheck.SplitcheckError, match="cut short"):
        splitcheck.audit(
            archives.write(
                Path("short.pt2"), archives.members(pt2("thumbnailer")) | {"data/weights/weight_0": bytes(16)}
            )
        )


def opens_or_is_refused(path):
    try:
        with open_model(path) as model:
            return len(model.program.graph.nodes) > 0
    except splitcheck.SplitcheckError as error:
        return "\n" not in str(error) and "Traceback" not in str(error)


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_damaged_bytes(pt2, random):
    data = bytearray(pt2("thumbnailer").read_bytes())
    for _ in range(random.randint(1, 4)):
        data[-random.randint(1, random.choice([900, len(data)]))] = random.randrange(256)
    Path("damaged.pt2").write_bytes(data[: random.choice([len(data), len(data), random.randrange(len(data))])])
    assert opens_or_is_refused(Path("damaged.pt2"))


@settings(max_examples=150)
@given(
    st.randoms(use_true_random=True), st.sampled_from([None, -1, 2**70, 0.5, "", TOUCH, [], {}, [[]], {"as_int": "x"}])
)
def test_damaged_json(pt2, marker, random, junk):
    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    def damage(document):
        holder, key = random.choice(list(places(document)))
        holder[key] = junk

    name, member = random.choice(
        [("dynamic_batch", archives.PROGRAM), ("keywords", archives.PROGRAM), ("tied", WEIGHTS)]
    )
    assert opens_or_is_refused(archives.edited(pt2(name), Path("damaged.pt2"), damage, member))
    assert not marker.exists()
